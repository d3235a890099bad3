"""The posterior density of one group of rows, as an objective for the solver and the sampler."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np

from thetahat.estimators.bayes.vector_priors import VectorPrior
from thetahat.families.catalog.dirichlet import log_normaliser
from thetahat.families.vector import radial, restricted
from thetahat.kernels.expr import symbol
from thetahat.kernels.kernel import kernel_of
from thetahat.kernels.math import LOG_SQRT_2PI
from thetahat.models.moments import by_pattern, logarithms, moments, responses
from thetahat.models.objective import Objective, packed
from thetahat.models.problem import Problem

STEP = 5e-3  # of the differences that stand in for derivatives; the coordinates have no units
FARTHEST = 3e3  # spreads from the data; a matrix stretched further has too few digits left for differences
CELLS = 2**20  # at a time

Params = dict[str, np.ndarray]  # with a first axis of points


class VectorModel(Objective):
    """Coordinates are logarithms of positive numbers, and for a location and the inverse of a Cholesky factor, their
    departures from the `first` guess in its own spreads. Under an inverse Wishart that inverse has independent entries
    with light tails. With `of_coordinates` the density is theirs, and not the parameters'."""

    advice = "Try th.posterior, or a prior on it."

    def __init__(
        self,
        problem: Problem,
        group: int,
        prior: VectorPrior,
        first: Params,
        fixed: Mapping[str, Any],
        of_coordinates: bool,
    ) -> None:
        self.prior, self.first, self.of_coordinates = prior, {**first, **fixed}, of_coordinates
        self.n, self.width = problem.sample.rows.n[[group]], len(problem.sample.labels)
        self.kinds = {name: kind for name, kind in prior.kinds.items() if name not in fixed}
        by_kind = {kind: self.first[name] for name, kind in problem.spec.family.params.items()}
        self.origin = by_kind.get("vector", np.zeros(self.width))
        self.root = np.linalg.cholesky(by_kind.get("covariance", np.eye(self.width)))
        self._centre = next((name for name, kind in problem.spec.family.params.items() if kind == "vector"), None)
        self._lower = np.tril_indices(self.width)
        self._follows = {"vector", "covariance"} <= {*self.kinds.values()} and not prior.joint
        counts = {name: entries(kind, self.width) for name, kind in self.kinds.items()}
        self.names = [name if count == 1 else f"{name}[{i}]" for name, count in counts.items() for i in range(count)]
        self.size, self._cuts = len(self.names), np.cumsum([*counts.values()])[:-1]
        self.reach = np.repeat([1e12 if kind == "vector" else 40.0 for kind in self.kinds.values()], [*counts.values()])
        self._loglik = LIKELIHOODS[problem.spec.family.name](problem, group, self.origin)

    def _placed(self, points: np.ndarray) -> tuple[Params, np.ndarray]:
        """The parameters, with the location taken from the origin so that offset data keeps its digits; and the log of
        the Jacobian."""
        p, params, stretch = self.width, dict(self.first), np.zeros(len(points))
        gap = np.zeros((1, p))
        params |= {self._centre: 0 * self.origin} if self._centre else {}
        params = {name: np.broadcast_to(value, (len(points), *np.shape(value))) for name, value in params.items()}
        for (name, kind), own in zip(self.kinds.items(), np.split(points, self._cuts, axis=1), strict=True):
            if kind == "vector":
                params[name], stretch = own @ self.root.T, stretch + np.log(self.root.diagonal()).sum()
                gap = own if self._follows else gap
            elif kind == "covariance":
                inverse, at = np.zeros((len(points), p, p)), np.arange(p)
                inverse[:, *self._lower] = own
                logs = inverse[:, at, at].clip(-700, 700)
                inverse[:, at, at] = np.exp(-logs)
                widening, growth = _widening(gap)
                factor = self.root @ widening @ np.linalg.inv(inverse.mT).mT  # an upper triangle needs no pivots
                params[name] = factor @ factor.mT
                log_size = np.log(self.root.diagonal()).sum() + np.log(growth)
                stretch = stretch + logs @ (2.0 * p - at) + (p + 1) * log_size + p * np.log(2)
            else:
                params[name] = params[name] * np.exp(own).reshape(params[name].shape)
                stretch = stretch + np.log(params[name]).reshape(own.shape).sum(axis=1)
        return params, stretch

    def _moved_back(self, params: Params) -> Params:
        return {name: value + self.origin if name == self._centre else value for name, value in params.items()}

    def params(self, points: np.ndarray) -> Params:
        return self._moved_back(self._placed(points)[0])

    def values(self, points: np.ndarray) -> np.ndarray:
        """Every entry of every parameter, side by side."""
        return np.column_stack([value.reshape(len(value), -1) for value in self.params(points).values()])

    def loglik(self, points: np.ndarray) -> np.ndarray:
        return self._loglik(**self._placed(points)[0])

    def log_densities(self, points: np.ndarray) -> np.ndarray:
        heights, stride = np.full(len(points), -np.inf), CELLS // self.width**2
        for first in range(0, len(points), stride):
            params, stretch = self._placed(points[first : first + stride])
            usable = np.all([_is_usable(value, self.root) for value in params.values()], axis=0)
            if usable.any():
                params = {name: value[usable] for name, value in params.items()}
                own = self._loglik(**params) + self.prior.log_density(self._moved_back(params))
                heights[first + np.flatnonzero(usable)] = own + self.of_coordinates * stretch[usable]
        return np.where(np.isfinite(heights), heights, -np.inf)

    def sums(self, points: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Central differences over one step and over two, whose leading errors cancel."""
        k, (a, b) = self.size, np.tril_indices(self.size, -1)
        heights = self.log_densities((points[:, None] + STEP * _stencil(k)).reshape(-1, k)).reshape(len(points), -1)
        up, down, far_up, far_down = np.split(heights[:, 1:] - heights[:, :1], 4, axis=1)
        slopes = (8 * (up - down) - (far_up - far_down)) / (12 * STEP)
        bends = (16 * (up + down) - (far_up + far_down)) / (12 * STEP**2)
        hessian = bends[:, :k, None] * np.eye(k)
        hessian[:, a, b] = (bends[:, k:] - bends[:, a] - bends[:, b]) / 2
        return packed(heights[:, 0], slopes[:, :k], hessian)

    def starts(self, groups: np.ndarray) -> np.ndarray:
        """The first guess, with any of its parameters moved to where a prior that disputes it may make a peak."""
        options = [[np.zeros(entries(kind, self.width)), *self._pulled(name)] for name, kind in self.kinds.items()]
        return np.array([np.concatenate(each) for each in product(*options)])[:, None]

    def _pulled(self, name: str) -> list[np.ndarray]:
        """A parameter's coordinates at its prior's centre."""
        prior, kind, white = self.prior.each[name], self.kinds[name], np.linalg.inv(self.root)
        if name in self.prior.improper:
            return []
        if kind.startswith("positive"):
            return [np.ravel(np.log(prior.quantile(0.5) / self.first[name]))]
        centre = prior.mean if self.prior.joint else prior.params.get("loc", prior.params.get("mean"))
        gap = white @ (centre - self.origin)
        if kind == "vector":
            return [gap]
        own = white @ prior.scale @ white.T / prior.df
        wide = np.eye(self.width) * (1 + gap @ gap / FARTHEST**2) + np.outer(gap, gap)
        inverses = np.linalg.inv(np.linalg.cholesky([own, own + wide]))
        at = np.arange(self.width)
        inverses[:, at, at] = -np.log(inverses[:, at, at])
        return [*inverses[:, *self._lower]]  # the second is wide enough to hold the data too

    def is_torn(self) -> bool:
        """Whether the location's prior may make a peak with mass, too far from the data to be examined."""
        if not (self._centre and self._follows) or self._centre in self.prior.improper:
            return False
        (gap,) = self._pulled(self._centre)
        here, there = self.prior.each[self._centre].logpdf([self.origin, self.origin + self.root @ gap])
        distance = np.linalg.norm(gap)
        return bool(distance > FARTHEST and there - here > (self.n[0] - self.width) * np.log(distance))

    def report(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        def flat(params: Params) -> np.ndarray:
            own = [params[name] for name in self.kinds]
            return np.column_stack([value[:, *self._lower] if value.ndim == 3 else value for value in own])

        steps = STEP / 100 * np.eye(self.size)
        rises = [flat(self._placed(points + step)[0]) - flat(self._placed(points - step)[0]) for step in steps]
        return flat(self.params(points)), np.stack(rises, axis=-1) / (STEP / 50)


def entries(kind: str, width: int) -> int:
    return {"positive": 1, "covariance": width * (width + 1) // 2}.get(kind, width)


def _widening(gap: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The square root of I + gap·gapᵀ, and its determinant. A spread measured in it holds the data wherever the
    location goes, which straightens the thin, curved ridge on which the two would otherwise lie."""
    growth = np.sqrt(1 + np.vecdot(gap, gap))
    return np.eye(gap.shape[1]) + gap[..., None] * gap[:, None] / (1 + growth)[:, None, None], growth


@cache
def _stencil(k: int) -> np.ndarray:
    axes, (a, b) = np.eye(k), np.tril_indices(k, -1)
    forward = np.vstack([axes, axes[a] + axes[b]])
    return np.vstack([np.zeros(k), forward, -forward, 2 * forward, -2 * forward])


def _is_usable(values: np.ndarray, root: np.ndarray) -> np.ndarray:
    """Far out, a matrix is singular to rounding."""
    is_finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
    if values.ndim < 3:
        return is_finite
    white = np.linalg.inv(root)
    spreads = np.linalg.eigvalsh(white @ np.where(is_finite[:, None, None], values, 0) @ white.T)
    return spreads[:, 0] > 1e-12 * spreads[:, -1]


def _dirichlet(problem: Problem, group: int, origin: np.ndarray) -> Callable:
    (n,), (mean_log,), _ = moments(logarithms(problem.sample.rows.only(group)))
    return lambda alpha: n * (log_normaliser(alpha) + (alpha - 1) @ mean_log)


def _normal(problem: Problem, group: int, origin: np.ndarray) -> Callable:
    patterns, cells = by_pattern(problem.sample.rows.only(group))

    def loglik(mean: np.ndarray, cov: np.ndarray) -> np.ndarray:
        total = np.zeros(len(mean))
        for seen, n, centre, scatter in zip(patterns, *cells, strict=True):
            own, gap = restricted(cov, seen), (centre - origin - mean) * seen
            squares = np.linalg.inv(own) * (scatter + n * gap[..., None] * gap[:, None])
            total -= (squares.sum(axis=(1, 2)) + n * np.linalg.slogdet(own)[1]) / 2 + n * seen.sum() * LOG_SQRT_2PI
        return total

    return loglik


def _student(problem: Problem, group: int, origin: np.ndarray) -> Callable:
    return lambda df, loc, scatter: problem.total(partial(_student_rows, group, origin, df, loc, scatter))


def _student_rows(
    group: int, origin: np.ndarray, df: np.ndarray, loc: np.ndarray, scatter: np.ndarray, block: Problem
) -> np.ndarray:
    rows, p, root = block.sample.rows.only(group), len(origin), np.linalg.cholesky(scatter)
    x, weights, white = np.array(responses(rows), float) - origin[:, None], rows.weights, np.linalg.inv(root)
    at_centre = kernel_of((radial(*map(symbol, "dvp")),), tuple("dvp"), ())(0 * df, df, p + 0 * df)[0]
    total = weights.sum() * (at_centre - np.log(root.diagonal(axis1=1, axis2=2)).sum(axis=1))
    centres, stride = white @ loc[..., None], 1 + CELLS // (len(df) * p)
    for first in range(0, len(rows), stride):
        z = (white.reshape(-1, p) @ x[:, first : first + stride]).reshape(len(df), p, -1) - centres
        falls = np.log1p(np.einsum("ijk,ijk->ik", z, z) / df[:, None])
        total -= (df + p) / 2 * (falls @ weights[first : first + stride])
    return total


LIKELIHOODS = {"dirichlet": _dirichlet, "multivariate_normal": _normal, "multivariate_t": _student}
