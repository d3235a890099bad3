"""A mixture of multivariate normal or t distributions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NoReturn, cast

import numpy as np

from thetahat.errors import DataError
from thetahat.families.calls import public_call, sample_shape
from thetahat.families.completion import same_patterns
from thetahat.families.elliptical import Elliptical
from thetahat.families.mixtures.clusters.rarity import Rarity
from thetahat.families.mixtures.components import WEIGHT, Components
from thetahat.families.multivariate import Multivariate
from thetahat.families.parametric import Parametric

if TYPE_CHECKING:
    from thetahat.families.distribution import Distribution
    from thetahat.families.family import Family
    from thetahat.families.vector import VectorFamily
    from thetahat.typing import Data, Floats, Ints, Numbers, Seed

CELLS = 2**17  # of the rows that one distribution scores at a time


class Clusters(Multivariate):
    """A mixture of multivariate normals or t's, or an array of them. A row's missing cells are left out.

    Attributes:
        weights: The probability of each component, as (…, components).
        parts: The distribution of each component.

    Example:
        >>> import thetahat as th
        >>> two = th.mixture("multivariate_normal", 2, shared=["cov"])
        >>> point = two(0.5, {"x": 0, "y": 0}, 0.5, {"x": 6, "y": 10}, cov=[[1, 0], [0, 1]])
        >>> point.membership({"x": 3, "y": 5}).tolist(), point.given({"x": 6}).mean().round(3).tolist()
        ([0.5, 0.5], [10.0])
    """

    def __init__(
        self,
        components: Components,
        maker: Callable[[Components], Family],
        weights: Floats,
        parts: Sequence[Elliptical],
    ) -> None:
        super().__init__(components.text, {}, parts[0].columns, parts[0].width)
        del self.params  # which are written out only if they are asked for
        self._components, self._maker = components, maker
        self.weights, self.parts = weights, list(parts)
        self.shape = np.broadcast_shapes(weights.shape[:-1], *(part.shape for part in parts))

    @property
    def family(self) -> VectorFamily[Multivariate]:
        return cast("VectorFamily[Multivariate]", self._maker(self._components))

    @cached_property
    def params(self) -> dict[str, Numbers]:  # type: ignore[override]
        """The parameters, by name."""
        names = self._components.families[0].params
        params: dict[str, Numbers] = {}
        for j, part in enumerate(self.parts):
            values = (part.df[()], part.loc, part.scatter)[-len(names) :]
            own = {WEIGHT: self.weights[..., j][()]} | dict(zip(names, values, strict=True))
            params |= {self._components.title(name, j): value for name, value in own.items()}
        return params

    def _log_terms(self, rows: Floats) -> list[Floats]:
        """Return the log of each component's weight times its density at the rows."""
        return [np.log(self.weights[..., j]) + part.logpdf(rows) for j, part in enumerate(self.parts)]

    def _in_stretches(self, function: Callable[[Floats], Floats], rows: Floats) -> Floats:
        """Return a function of each row. One distribution takes many rows a stretch at a time, to spare memory."""
        self._shape_with(rows)
        if self.shape or rows.ndim != 2 or rows.size <= CELLS:
            return function(rows)
        return np.concatenate([function(stretch) for stretch in np.array_split(rows, 1 + rows.size // CELLS)])

    def _log_density(self, rows: Floats) -> Floats:
        terms = np.array(np.broadcast_arrays(*self._log_terms(rows)))
        top = np.nan_to_num(terms.max(axis=0), neginf=0)
        return top + np.log(np.exp(terms - top).sum(axis=0))

    def _membership(self, rows: Floats) -> Floats:
        terms = np.array(np.broadcast_arrays(*self._log_terms(rows)))
        shares = np.exp(terms - terms.max(axis=0))
        return np.moveaxis(shares / shares.sum(axis=0), 0, -1)

    @public_call
    def logpdf(self, x: Data) -> Numbers:
        return self._in_stretches(self._log_density, self.as_rows(x))

    @public_call
    def membership(self, x: Data) -> Floats:
        """Return the probability that each row came from each component, as (…, components)."""
        return self._in_stretches(self._membership, self.as_rows(x))

    @public_call
    def pvalue(self, x: Data) -> Numbers:
        """Return the probability of a row with a lower density, over the cells that each row has."""
        rows = self.as_rows(x)
        shape = self._shape_with(rows)
        log_densities = self._in_stretches(self._log_density, rows).ravel()
        is_seen = np.broadcast_to(~np.isnan(rows), (*shape, self.width)).reshape(-1, self.width)
        entries = np.broadcast_to(np.arange(np.prod(self.shape, dtype=int)).reshape(self.shape), shape).ravel()
        arrays = self._arrays()

        tails = np.full(len(entries), np.nan)
        for alike in same_patterns(is_seen) if len(entries) else ():
            seen = np.flatnonzero(is_seen[alike[0]])
            alike = alike[np.argsort(entries[alike], kind="stable")]
            last, rarity = b"", None
            for own in np.split(alike, np.flatnonzero(np.diff(entries[alike])) + 1) if len(seen) else ():
                place = np.unravel_index(entries[own[0]], self.shape)
                weights, loc, scatter, df = (array[place] for array in arrays)
                marginal = weights, loc[:, seen], scatter[:, seen[:, None], seen], df
                key = b"".join(array.tobytes() for array in marginal)
                if key != last:  # the rows of one group have one distribution
                    last, rarity = key, Rarity.of(*marginal)
                tails[own] = rarity.tails(log_densities[own]) if rarity else np.nan
        return tails.reshape(shape)

    def unusual_places(self, rows: Floats, level: float) -> list[list[int]]:
        """Set aside, in turn, the cell without which a row is nearest to any component."""
        left, places = rows.copy(), [list[int]() for _ in rows]
        is_unusual = np.asarray(self.pvalue(left)) < level
        while is_unusual.any():
            asked = np.arange(len(rows)) if self.shape else np.flatnonzero(is_unusual)  # every entry needs its row
            distances = np.empty((self.width, len(asked)))
            for place in range(self.width):
                without = np.where(np.arange(self.width) == place, np.nan, left[asked])
                nearest = np.min([part.mahalanobis(without).squared for part in self.parts], axis=0)
                distances[place] = np.where(np.isnan(left[asked, place]), np.inf, np.fmin(nearest, 1e300))
            for row, place in zip(asked.tolist(), distances.argmin(axis=0).tolist(), strict=True):
                if is_unusual[row]:
                    left[row, place] = np.nan
                    places[row].append(place)
            is_unusual[asked] &= self.pvalue(left[asked]) < level
        return places

    def _arrays(self) -> list[Floats]:
        """Return the weights, centres, scatters and df, each with `shape` and then an axis of components."""
        size, width = len(self.parts), self.width
        arrays = [np.broadcast_to(self.weights, (*self.shape, size))]
        for name, own_shape in (("loc", (width,)), ("scatter", (width, width)), ("df", ())):
            values = np.broadcast_arrays(*(getattr(part, name) for part in self.parts))
            stacked = np.stack(values, axis=-1 - len(own_shape))
            arrays.append(np.broadcast_to(stacked, (*self.shape, size, *own_shape)))
        return arrays

    @public_call
    def sample(self, size: int | tuple[int, ...] = (), seed: Seed = None) -> Floats:
        self.require_whole_rows()
        rng, shape = np.random.default_rng(seed), sample_shape(size, self.shape)
        if self.shared and not self.shared.is_direct:
            return self.shared.sample(sample_shape(size, ()), self.shape, rng)
        rows, left = np.full((*shape, self.width), np.nan), rng.random(shape)
        for j, part in enumerate(self.parts):
            weight = self.weights[..., j]
            is_chosen = (left >= 0) & ((left < weight) | (j == len(self.parts) - 1))
            if not part.shape:
                rows[is_chosen] = part.sample(int(np.count_nonzero(is_chosen)), rng)
            else:
                loc = np.broadcast_to(part.loc, (*self.shape, self.width))
                whole = Elliptical(part.name, {}, None, loc, part.scatter, part.df)
                rows[is_chosen] = whole.sample(size, rng)[is_chosen]
            left = left - weight
        return rows

    def mean(self) -> Floats:
        self.require_whole_rows()
        return self._mean()

    def _mean(self) -> Floats:
        return self._average([part.mean() for part in self.parts], 1)

    @public_call
    def variance(self) -> Floats:
        """Return the mean of the components' covariances, plus the covariance of their means."""
        mean = self._mean()
        offsets = [(part.mean() - mean)[..., None] for part in self.parts]
        return self._average([part.variance() + d * d.mT for part, d in zip(self.parts, offsets, strict=True)], 2)

    def _average(self, values: Sequence[Floats], axes: int, weights: Floats | None = None) -> Floats:
        """Return the weighted sum of one value for each component. The values have `axes` axes of their own."""
        weights = self.weights if weights is None else weights
        total = np.zeros(())
        for j, value in enumerate(values):
            weight = weights[..., j].reshape(weights.shape[:-1] + (1,) * axes)
            total = total + weight * np.where(weight == 0, 0, value)
        return total

    def cdf(self, x: Data) -> Numbers:
        rows = self.as_rows(x)
        return self._average([np.asarray(part.cdf(rows)) for part in self.parts], 0)[()]

    def conditional(self, rows: Floats, kept: Ints) -> Clusters:
        """Return the mixture of the components' conditional distributions, weighted by the rows' memberships."""
        weights = self.weights if np.isnan(rows).all() and rows.ndim == 1 else self._membership(rows)
        parts = [part.conditional(rows, kept) for part in self.parts]
        return Clusters(Components(self._components.families), self._maker, weights, parts)

    def filled(self, rows: Floats) -> Floats:
        def of_stretch(stretch: Floats) -> Floats:
            means = self._average([part.filled(stretch) for part in self.parts], 1, self._membership(stretch))
            return np.where(np.isnan(stretch), means, stretch)

        return self._in_stretches(of_stretch, rows)

    def univariate(self) -> Distribution:
        singles = [cast(Parametric, part.univariate()) for part in self.parts]
        components = Components(tuple(single.family for single in singles))
        params: dict[str, Numbers] = {}
        for j, single in enumerate(singles):
            own = {WEIGHT: self.weights[..., j][()]} | single.params
            params |= {components.title(name, j): value for name, value in own.items()}
        return self._maker(components).make(params)

    def to_scipy(self) -> NoReturn:
        raise DataError(f"SciPy has no {self.name}. Each of its `parts` has to_scipy.")
