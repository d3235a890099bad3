"""Weighted draws of vector and matrix parameters, and the distribution of a new row that they give."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.estimators.bayes.posterior import COMPONENTS, distinct_groups
from thetahat.estimators.bayes.weighted_draws import WeightedDraws
from thetahat.estimators.predictions import Conditions
from thetahat.families.distribution import draws, public_call
from thetahat.families.vector import Elliptical, Multivariate
from thetahat.models.problem import Problem

AXES = {"positive": 0, "covariance": 2}  # the other kinds have one
REPLICATES = 10  # new rows for each draw, against which a Dirichlet row is ranked
MOST_DISTANCES = 128  # at which a tail is worked out; for more rows it is interpolated


def shaped(problem: Problem, flat: np.ndarray) -> dict[str, np.ndarray]:
    """The parameters whose entries lie side by side along the last axis."""
    shapes = shapes_of(problem)
    parts = np.split(flat, np.cumsum([int(np.prod(shape)) for shape in shapes.values()])[:-1], axis=-1)
    return {name: part.reshape(flat.shape[:-1] + shapes[name]) for name, part in zip(shapes, parts, strict=True)}


def shapes_of(problem: Problem) -> dict[str, tuple[int, ...]]:
    width = len(problem.sample.labels)
    return {name: (width,) * AXES.get(kind, 1) for name, kind in problem.spec.family.params.items()}


def owners(problem: Problem) -> list[str]:
    """For each entry, its parameter."""
    return [name for name, shape in shapes_of(problem).items() for _ in np.ndindex(shape)]


class VectorDraws(WeightedDraws):
    def by_parameter(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        return shaped(self.problem, flat)

    def marginal(self, at: Conditions) -> Any:
        groups, which = distinct_groups(at)
        return RowMixture(self.problem, self.even_draws(COMPONENTS, groups), which)


class RowMixture(Multivariate):
    """A family of rows, averaged over draws as (draws, groups, …). `which` gives each entry of `shape` its group."""

    def __init__(self, problem: Problem, drawn: dict[str, np.ndarray], which: np.ndarray) -> None:
        super().__init__(problem.spec.family.name, {}, problem.sample.labels, len(problem.sample.labels))
        self._drawn, self._which, self.shape = drawn, which, which.shape

    def _at(self, draw: Any, group: Any) -> Any:
        return self.family.make({name: value[draw, group] for name, value in self._drawn.items()}, self.columns)

    def _every(self) -> Any:
        return self._at(slice(None), slice(None))

    def _for_rows(self, function: Callable[[Any, np.ndarray], np.ndarray], x: Any) -> np.ndarray:
        """`function(components, rows)` of each set of rows that have the same group and the same missing cells."""
        x = self._rows(x)
        shape = np.broadcast_shapes(self.shape, x.shape[:-1])
        x, which = np.broadcast_to(x, (*shape, self._width)), np.broadcast_to(self._which, shape).ravel()
        x, found = x.reshape(-1, self._width), np.empty(len(which))
        patterns = np.unique(np.column_stack([which, np.isnan(x)]), axis=0, return_inverse=True)[1]
        for pattern in range(patterns.max(initial=-1) + 1):
            rows = np.flatnonzero(patterns == pattern)
            found[rows] = function(self._at(slice(None), which[rows[0]]), x[rows])
        return found.reshape(shape)[()]

    @public_call
    def logpdf(self, x: Any) -> Any:
        return self._for_rows(_log_density, x)

    @public_call
    def pvalue(self, x: Any) -> Any:
        """The probability of a new row that is further out, by the family's measure at the posterior's centre."""
        is_elliptical = isinstance(self._at(0, 0), Elliptical)
        return self._for_rows(_elliptical_tail if is_elliptical else _dirichlet_tail, x)

    @public_call
    def sample(self, size: int | tuple[int, ...] = (), seed: Any = None) -> Any:
        assert self.shared
        return self.shared.sample(draws(size, ()), self.shape, np.random.default_rng(seed))

    @public_call
    def mean(self) -> np.ndarray:
        return self._every().mean().mean(axis=0)[self._which]

    @public_call
    def variance(self) -> np.ndarray:
        """The covariance matrix."""
        gaps = (means := self._every().mean()) - means.mean(axis=0)
        return (self._every().variance() + gaps[..., None] * gaps[..., None, :]).mean(axis=0)[self._which]

    def to_scipy(self) -> Any:
        raise DataError(f"SciPy has no {self}, and there is no cdf for it. Use sample.")

    def __repr__(self) -> str:
        return f"{self.family}, averaged over {COMPONENTS:,} draws"


def _log_density(components: Any, x: np.ndarray) -> np.ndarray:
    chunks = np.array_split(x, 1 + len(x) * x.shape[1] ** 2 // 2048)
    totals = [scipy.special.logsumexp(components.logpdf(rows[:, None]), axis=1) for rows in chunks]
    return np.concatenate(totals) - np.log(COMPONENTS)


def _dirichlet_tail(components: Any, x: np.ndarray) -> np.ndarray:
    """The share of simulated new rows that have a lower density in log-ratios, at the posterior mean."""
    alpha = components.params["alpha"].mean(axis=0)
    simulated = np.sort(np.log(components.sample(REPLICATES, seed=0)) @ alpha, axis=None)
    heights = np.log(x) @ alpha
    tail = (np.searchsorted(simulated, heights) + 1) / (simulated.size + 1)
    return np.where(np.isnan(heights), np.nan, tail)


def _elliptical_tail(components: Elliptical, x: np.ndarray) -> np.ndarray:
    """The probability of a new row at a greater Mahalanobis distance, over the cells that these rows have.

    Each component draws a line through its centre. Where that line leaves the ellipse is a quadratic's root, and the
    probability of lying beyond is exact, so small p-values keep their digits.
    """
    seen = ~np.isnan(x[0])
    loc, scatter, df = components._loc[:, seen], components._scatter[:, seen][:, :, seen], components._df
    if not (seen.any() and np.isfinite(scatter).all()):
        return np.full(len(x), np.nan)
    width, centre = seen.sum(), np.median(loc, axis=0)
    whitening = np.linalg.cholesky(np.linalg.inv(scatter).mean(axis=0))
    directions = np.random.default_rng(0).standard_normal(loc.shape)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    offsets = (loc - centre) @ whitening
    steps = (np.linalg.cholesky(scatter) @ directions[..., None])[..., 0] @ whitening
    a, b, c = np.vecdot(steps, steps), np.vecdot(offsets, steps), np.vecdot(offsets, offsets)

    def beyond(radius: np.ndarray) -> np.ndarray:
        """The probability that a component's signed distance along its line exceeds this."""
        half = scipy.special.fdtrc(width, np.minimum(df, 1e7), radius**2 / width) / 2
        return np.where(radius > 0, half, 1 - half)

    distances = np.linalg.norm((x[:, seen] - centre) @ whitening, axis=1)
    is_finite = np.isfinite(distances)
    knots = np.unique(np.append(distances[is_finite], 0))
    if len(knots) > MOST_DISTANCES:
        knots = np.sinh(np.linspace(0, np.arcsinh(knots[-1]), MOST_DISTANCES))
    reach = np.sqrt(np.maximum(b**2 + a * (knots[:, None] ** 2 - c), 0))
    tails = (beyond((reach - b) / a) + beyond((reach + b) / a)).mean(axis=1)
    log_tails = np.interp(distances, knots, np.log(np.maximum(tails, 1e-300)))
    return np.where(is_finite, np.exp(log_tails), 0.0)
