"""Weighted draws of vector and matrix parameters, and the distribution of a new row that they give."""

from typing import Any

import numpy as np
import scipy

from thetahat.bayes.belief import COMPONENTS, Cloud, resampled
from thetahat.errors import DataError
from thetahat.families.distribution import draws, quiet
from thetahat.families.vector import Multivariate
from thetahat.predictions import Place
from thetahat.problem import Problem

AXES = {"positive": 0, "covariance": 2}  # the other kinds have one


def shaped(problem: Problem, flat: np.ndarray) -> dict[str, np.ndarray]:
    """The parameters whose entries lie side by side along the last axis."""
    shapes = shapes_of(problem)
    parts = np.split(flat, np.cumsum([int(np.prod(shape)) for shape in shapes.values()])[:-1], axis=-1)
    return {name: part.reshape(flat.shape[:-1] + shapes[name]) for name, part in zip(shapes, parts, strict=True)}


def shapes_of(problem: Problem) -> dict[str, tuple[int, ...]]:
    width = len(problem.sample.labels)
    return {name: (width,) * AXES.get(kind, 1) for name, kind in problem.asked.family.params.items()}


def owners(problem: Problem) -> list[str]:
    """For each entry, its parameter."""
    return [name for name, shape in shapes_of(problem).items() for _ in np.ndindex(shape)]


class VectorCloud(Cloud):
    def moments(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        return shaped(self.problem, self.means), shaped(self.problem, self.sds)

    def draws(self, count: int, groups: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        picked = [resampled(self.values[g], self.weights[g], count, rng) for g in groups]
        return shaped(self.problem, np.stack(picked, axis=1))

    def quantile(self, name: str, p: np.ndarray, groups: np.ndarray) -> np.ndarray:
        own = [(shaped(self.problem, self.values[g])[name], self.weights[g]) for g in groups]
        return np.stack([np.quantile(x, p, axis=0, weights=w, method="inverted_cdf") for x, w in own], axis=1)

    def marginal(self, at: Place) -> Any:
        groups, which = np.unique(at.groups, return_inverse=True)
        drawn = self.draws(COMPONENTS, groups, np.random.default_rng(0))
        return RowMixture(self.problem, drawn, which.reshape(np.shape(at.groups)))


class RowMixture(Multivariate):
    """A family of rows, averaged over draws as (draws, groups, …). `which` gives each entry of `shape` its group."""

    def __init__(self, problem: Problem, drawn: dict[str, np.ndarray], which: np.ndarray) -> None:
        super().__init__(problem.asked.family.name, {}, problem.sample.labels, len(problem.sample.labels))
        self._drawn, self._which, self.shape = drawn, which, which.shape

    def _at(self, draw: Any, group: Any) -> Any:
        return self.family.make({name: value[draw, group] for name, value in self._drawn.items()}, self.columns)

    def _every(self) -> Any:
        return self._at(slice(None), slice(None))

    def _for_rows(self, function: Any, x: Any) -> np.ndarray:
        """`function(components, rows)` of each group's rows, a few at a time."""
        x = self._rows(x)
        shape = np.broadcast_shapes(self.shape, x.shape[:-1])
        x, which = np.broadcast_to(x, (*shape, self._width)), np.broadcast_to(self._which, shape).ravel()
        x, found = x.reshape(-1, self._width), np.empty(len(which))
        patterns = np.unique(np.column_stack([which, np.isnan(x)]), axis=0, return_inverse=True)[1]
        for pattern in range(patterns.max(initial=-1) + 1):
            rows = np.flatnonzero(patterns == pattern)
            components = self._at(slice(None), which[rows[0]])
            for some in np.array_split(rows, 1 + len(rows) * self._width**2 // 2048):
                found[some] = function(components, x[some, None])
        return found.reshape(shape)[()]

    @quiet
    def logpdf(self, x: Any) -> Any:
        return self._for_rows(lambda each, x: scipy.special.logsumexp(each.logpdf(x), axis=1), x) - np.log(COMPONENTS)

    @quiet
    def pvalue(self, x: Any) -> Any:
        """The family's own, averaged over the draws."""

        def tail(each: Any, x: np.ndarray) -> np.ndarray:
            if self.name != "dirichlet":
                return each.pvalue(x).mean(axis=1)
            alpha = each.params["alpha"]  # whose own p-value takes 20,000 rows for each draw; ten each do here
            heights, others = np.log(x[:, 0]) @ alpha.T, np.vecdot(np.log(each.sample(10, seed=0)), alpha)
            lower = (others < heights[:, None]).sum(axis=(1, 2))
            return np.where(np.isnan(heights[:, 0]), np.nan, (lower + 1) / (others.size + 1))

        return self._for_rows(tail, x)

    @quiet
    def sample(self, size: int | tuple[int, ...] = (), seed: Any = None) -> Any:
        rng = np.random.default_rng(seed)
        return self._at(rng.integers(COMPONENTS, size=draws(size, self.shape)), self._which).sample(seed=rng)

    @quiet
    def mean(self) -> np.ndarray:
        return self._every().mean().mean(axis=0)[self._which]

    @quiet
    def variance(self) -> np.ndarray:
        """The covariance matrix."""
        gaps = (means := self._every().mean()) - means.mean(axis=0)
        return (self._every().variance() + gaps[..., None] * gaps[..., None, :]).mean(axis=0)[self._which]

    def to_scipy(self) -> Any:
        raise DataError(f"SciPy has no {self}, and there is no cdf for it. Use sample.")

    def __repr__(self) -> str:
        return f"{self.family}, averaged over {COMPONENTS:,} draws"
