"""The predictive distribution of a new row, where the parameters of its family are known through draws."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NoReturn

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.estimators.bayes import conditional_mixture
from thetahat.estimators.bayes.posterior import COMPONENTS, ByParameter
from thetahat.families.calls import public_call
from thetahat.families.calls import sample_shape as draws
from thetahat.families.elliptical import Elliptical
from thetahat.families.multivariate import Multivariate
from thetahat.typing import Data, Floats, Ints, Label, Numbers, Seed

if TYPE_CHECKING:
    from thetahat.families.family import Family

REPLICATES = 10  # new rows for each draw, against which a Dirichlet row is ranked
MOST_DISTANCES = 128  # at which a tail is worked out; for more rows it is interpolated
CELLS = 2048  # for each draw, at a time


class RowMixture(Multivariate):
    """A family of rows, averaged over `COMPONENTS` draws of equal weight.

    Args:
        family: The family of each component.
        columns: The labels of a row's cells.
        drawn: The parameters, as (draws, groups, …).
        groups: The group of each entry. The distribution has this array's shape.
    """

    def __init__(self, family: Family, columns: Sequence[Label], drawn: ByParameter, groups: Ints) -> None:
        super().__init__(family.name, {}, columns, len(columns))
        self.shape = groups.shape
        self._drawn = drawn
        self.entry_groups = groups

    def components(self, group: int | slice = slice(None)) -> Multivariate:
        """Return the distribution at every draw, as (draws,) for one group and otherwise as (draws, groups)."""
        return self.family.make({name: value[:, group] for name, value in self._drawn.items()}, self.columns)

    def at_draws(self, draws: Ints) -> Multivariate:
        """Return each entry's distribution at some draws, whose numbers broadcast against `shape`."""
        params = {name: value[draws, self.entry_groups] for name, value in self._drawn.items()}
        return self.family.make(params, self.columns)

    def conditional(self, rows: Floats, kept: Ints) -> Multivariate:
        if not self.family.is_elliptical:
            self._refuse_conditioning()
        return conditional_mixture.ConditionalMixture(self, rows, kept)

    def filled(self, rows: Floats) -> Floats:
        return conditional_mixture.filled(self, rows)

    def centre_and_spread(self) -> tuple[Floats, Floats]:
        if not self.family.is_elliptical:
            return super().centre_and_spread()
        centres, spreads = self.components().centre_and_spread()
        return centres.mean(axis=0)[self.entry_groups], spreads.mean(axis=0)[self.entry_groups]

    @staticmethod
    def tail(components: Multivariate, rows: Floats, weights: Floats) -> Floats:
        """Return the `pvalue` of rows with the same gaps, under normal or t components that have these weights."""
        return _elliptical_tail(components, rows, weights)

    def _for_rows(self, function: Callable[[Multivariate, Floats], Floats], x: Data) -> Numbers:
        """Call `function(components, rows)` on each set of rows that have the same group and the same missing cells."""
        rows = self.as_rows(x)
        shape = np.broadcast_shapes(self.shape, rows.shape[:-1])
        rows = np.broadcast_to(rows, (*shape, self.width)).reshape(-1, self.width)
        groups = np.broadcast_to(self.entry_groups, shape).ravel()
        patterns = np.unique(np.column_stack([groups, np.isnan(rows)]), axis=0, return_inverse=True)[1]
        results = np.empty(len(rows))
        for pattern in range(patterns.max(initial=-1) + 1):
            alike = np.flatnonzero(patterns == pattern)
            results[alike] = function(self.components(groups[alike[0]]), rows[alike])
        return results.reshape(shape)[()]

    @public_call
    def logpdf(self, x: Data) -> Numbers:
        """Return the log density of each row."""
        return self._for_rows(_log_density, x)

    @public_call
    def pvalue(self, x: Data) -> Numbers:
        """Return the probability of a new row that is further out, by the family's measure at the posterior centre."""
        return self._for_rows(_elliptical_tail if self.family.is_elliptical else _dirichlet_tail, x)

    @public_call
    def sample(self, size: int | tuple[int, ...] = (), seed: Seed = None) -> Floats:
        """Draw new rows. The entries of one draw share their parameters."""
        self.require_whole_rows()
        assert self.shared
        return self.shared.sample(draws(size, ()), self.shape, np.random.default_rng(seed))

    @public_call
    def mean(self) -> Floats:
        """Return the expected row."""
        self.require_whole_rows()
        return self.components().mean().mean(axis=0)[self.entry_groups]

    @public_call
    def variance(self) -> Floats:
        """Return the covariance matrix: the components' average one, plus that of their means."""
        components = self.components()
        means = components.mean()
        deviations = means - means.mean(axis=0)
        about_overall_mean = components.variance() + deviations[..., None] * deviations[..., None, :]
        return about_overall_mean.mean(axis=0)[self.entry_groups]

    def to_scipy(self) -> NoReturn:
        raise DataError(f"SciPy has no {self}, and there is no cdf for it. Use sample.")

    def __repr__(self) -> str:
        return f"{self.family}, averaged over {COMPONENTS:,} draws"


def _log_density(components: Multivariate, rows: Floats) -> Floats:
    """Return the log of the components' average density at each row."""
    chunks = np.array_split(rows, 1 + len(rows) * rows.shape[1] ** 2 // CELLS)
    log_totals = [scipy.special.logsumexp(components.logpdf(chunk[:, None]), axis=1) for chunk in chunks]
    return np.concatenate(log_totals) - np.log(COMPONENTS)


def _dirichlet_tail(components: Multivariate, rows: Floats) -> Floats:
    """Return the share of simulated new rows that have a lower density in log-ratios, at the posterior mean."""
    alpha = np.mean(components.params["alpha"], axis=0)
    simulated = np.sort(np.log(components.sample(REPLICATES, seed=0)) @ alpha, axis=None)
    log_densities = np.log(rows) @ alpha
    tail = (np.searchsorted(simulated, log_densities) + 1) / (simulated.size + 1)
    return np.where(np.isnan(log_densities), np.nan, tail)


def _elliptical_tail(components: Multivariate, rows: Floats, weights: Floats | None = None) -> Floats:
    """Return the probability of a new row at a greater Mahalanobis distance, over the cells that these rows have.

    Each component draws a line through its centre. Where that line leaves the ellipse is a quadratic's root, and the
    probability of lying beyond is exact, so small p-values keep their digits.
    """
    assert isinstance(components, Elliptical)
    is_seen = ~np.isnan(rows[0])
    width = is_seen.sum()
    loc = components.loc[:, is_seen]
    scatter = components.scatter[:, is_seen][:, :, is_seen]
    if not (width and np.isfinite(scatter).all()):
        return np.full(len(rows), np.nan)

    # Distances are from the posterior's centre, under its average precision.
    centre = np.median(loc, axis=0)
    whitening = np.linalg.cholesky(np.linalg.inv(scatter).mean(axis=0))
    distances = np.linalg.norm((rows[:, is_seen] - centre) @ whitening, axis=1)
    is_finite = np.isfinite(distances)
    knots = np.unique(np.append(distances[is_finite], 0))
    if len(knots) > MOST_DISTANCES:
        knots = np.sinh(np.linspace(0, np.arcsinh(knots[-1]), MOST_DISTANCES))

    # At the signed radius r along its line, a component's row has the squared distance a·r² + 2b·r + c.
    directions = np.random.default_rng(0).standard_normal(loc.shape)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    offsets = (loc - centre) @ whitening
    steps = (np.linalg.cholesky(scatter) @ directions[..., None])[..., 0] @ whitening
    a, b, c = np.vecdot(steps, steps), np.vecdot(offsets, steps), np.vecdot(offsets, offsets)
    root = np.sqrt(np.maximum(b**2 + a * (knots[:, None] ** 2 - c), 0))

    def beyond(radius: Floats) -> Floats:
        """Return the probability that a component's signed radius exceeds this."""
        one_side = scipy.special.fdtrc(width, np.minimum(components.df, 1e7), radius**2 / width) / 2
        return np.where(radius > 0, one_side, 1 - one_side)

    tails = np.average(beyond((root - b) / a) + beyond((root + b) / a), axis=1, weights=weights)
    log_tails = np.interp(distances, knots, np.log(np.maximum(tails, 1e-300)))
    return np.where(is_finite, np.exp(log_tails), 0.0)
