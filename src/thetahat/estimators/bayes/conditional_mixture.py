"""`given`, `marginal` and `impute` for a predictive that averages normal or t distributions over draws.

The cells that a row has tell about the parameters too, so each draw is weighted by their density under it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NoReturn

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.families.calls import public_call, sample_shape
from thetahat.families.completion import same_patterns
from thetahat.families.multivariate import Multivariate
from thetahat.families.predictive import Predictive

if TYPE_CHECKING:
    from thetahat.estimators.bayes.row_mixture import RowMixture
    from thetahat.families.distribution import Distribution
    from thetahat.typing import Data, Floats, Ints, Numbers, Seed

CELLS = 2**10  # for each draw, at a time


def filled(mixture: RowMixture, rows: Floats) -> Floats:
    """Return `rows` with the predictive's conditional means in their gaps."""
    shape = np.broadcast_shapes(mixture.shape, rows.shape[:-1])
    result = np.array(np.broadcast_to(rows, (*shape, mixture.width))).reshape(-1, mixture.width)
    groups = np.broadcast_to(mixture.entry_groups, shape).ravel()
    for alike in same_patterns(np.isnan(result)):
        is_gap = np.isnan(result[alike[0]])
        for group in np.unique(groups[alike]) if is_gap.any() else ():
            components, of_group = mixture.components(group), alike[groups[alike] == group]
            for chunk in np.array_split(of_group, 1 + len(of_group) * mixture.width // CELLS):
                cells = result[chunk, None]
                weights = scipy.special.softmax(components.logpdf(cells), axis=1)
                means = (weights[:, None] @ components.filled(cells))[:, 0]
                result[chunk] = np.where(is_gap, means, result[chunk])
    return result.reshape(*shape, mixture.width)


class ConditionalMixture(Multivariate):
    """The columns `kept` of a predictive, given the cells of `known`, as (…, its width), that are not NaN."""

    def __init__(self, mixture: RowMixture, known: Floats, kept: Ints) -> None:
        super().__init__(mixture.name, {}, [mixture.names[place] for place in kept], len(kept))
        self.shape = np.broadcast_shapes(mixture.shape, known.shape[:-1])
        self._mixture, self._known, self._kept = mixture, known, kept

    def _with_known(self, rows: Floats) -> Floats:
        """Return rows of our columns as rows of the whole predictive's."""
        shape = np.broadcast_shapes(self.shape, rows.shape[:-1])
        whole = np.array(np.broadcast_to(self._known, (*shape, self._mixture.width)))
        whole[..., self._kept] = rows
        return whole

    def _entries(self) -> Iterator[tuple[Multivariate, Floats]]:
        """Yield each entry's components, as (draws,), and their weights."""
        known = np.broadcast_to(self._known, (*self.shape, self._mixture.width))
        groups = np.broadcast_to(self._mixture.entry_groups, self.shape)
        for entry in np.ndindex(self.shape):
            components = self._mixture.components(int(groups[entry]))
            weights = scipy.special.softmax(components.logpdf(known[entry]))
            yield components.conditional(known[entry], self._kept), weights

    def _for_entries(self, function: Callable[[Multivariate, Floats], Floats]) -> Floats:
        """Return `function(components, weights)` of every entry, as (*shape, …)."""
        results = np.array([function(*entry) for entry in self._entries()])
        return results.reshape(self.shape + results.shape[1:])

    @public_call
    def logpdf(self, x: Data) -> Numbers:
        return self._mixture.logpdf(self._with_known(self.as_rows(x))) - self._mixture.logpdf(self._known)

    @public_call
    def pvalue(self, x: Data) -> Numbers:
        rows = self.as_rows(x)
        shape = np.broadcast_shapes(self.shape, rows.shape[:-1])
        rows = np.broadcast_to(rows, (*shape, self.width)).reshape(-1, self.width)
        owners = np.broadcast_to(np.arange(np.prod(self.shape, dtype=int)).reshape(self.shape), shape).ravel()
        tails = np.empty(len(rows))
        for entry, (components, weights) in enumerate(self._entries()):
            own = np.flatnonzero(owners == entry)
            for alike in same_patterns(np.isnan(rows[own])):
                tails[own[alike]] = self._mixture.tail(components, rows[own[alike]], weights)
        return tails.reshape(shape)

    @public_call
    def sample(self, size: int | tuple[int, ...] = (), seed: Seed = None) -> Floats:
        rng, sizes = np.random.default_rng(seed), sample_shape(size, ())
        if self.shared and not self.shared.is_direct:
            return self.shared.sample(sizes, self.shape, rng)

        def draw(components: Multivariate, weights: Floats) -> Floats:
            if np.isnan(weights).any():  # a group without a posterior
                return np.full((*sizes, self.width), np.nan)
            picked = rng.choice(len(weights), sizes, p=weights)
            params = {name: np.asarray(value)[picked] for name, value in components.params.items()}
            return components.family.make(params).sample((), rng)

        entry_axes = range(len(self.shape))
        return np.moveaxis(self._for_entries(draw), entry_axes, [len(sizes) + axis for axis in entry_axes])

    @public_call
    def mean(self) -> Floats:
        return self.filled(np.full(self.width, np.nan))

    @public_call
    def variance(self) -> Floats:
        def total_variance(components: Multivariate, weights: Floats) -> Floats:
            deviations = components.mean() - weights @ components.mean()
            return np.tensordot(weights, components.variance(), 1) + (deviations.T * weights) @ deviations

        return self._for_entries(total_variance)

    def conditional(self, rows: Floats, kept: Ints) -> Multivariate:
        return ConditionalMixture(self._mixture, self._with_known(rows), self._kept[kept])

    def filled(self, rows: Floats) -> Floats:
        return self._mixture.filled(self._with_known(rows))[..., self._kept]

    def univariate(self) -> Distribution:
        first = self._mixture.components(0)
        columns = _OneColumn(self._mixture, self._known, self._kept, np.asarray(self._mixture.logpdf(self._known)))
        return Predictive(columns.components, first.shape[0], self.shape, columns.log_weights)

    def to_scipy(self) -> NoReturn:
        raise DataError(f"SciPy has no {self}, and there is no cdf for it. Use sample.")

    def __repr__(self) -> str:
        return f"the columns {self.names} of {self._mixture!r}"


class _OneColumn:
    """The components of one column's predictive, and their weights. Its methods take an array of draws' numbers."""

    def __init__(self, mixture: RowMixture, known: Floats, kept: Ints, log_density: Floats) -> None:
        self._mixture, self._known, self._kept = mixture, known, kept
        self._log_total = log_density + np.log(mixture.components(0).shape[0])

    def components(self, draws: Ints) -> Distribution:
        return self._mixture.at_draws(draws).conditional(self._known, self._kept).univariate()

    def log_weights(self, draws: Ints) -> Floats:
        return self._mixture.at_draws(draws).logpdf(self._known) - self._log_total
