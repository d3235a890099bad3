"""The maximum that likelihood intervals and tests start from, and the log-likelihood's curvature there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from thetahat.models.objective import definite, information, packed
from thetahat.optimize.surrogate import Surrogate
from thetahat.typing import Floats, Ints

if TYPE_CHECKING:
    from thetahat.models.likelihood import Likelihood

Sums: TypeAlias = Callable[[Floats, Ints], Floats]  # of points and their groups, as `Objective.sums` is

LEAST_CURVATURE = 0.25  # added in every direction, so that a flat one gets a finite standard error
SURROGATE_TOLERANCE = 0.01  # in the log-likelihood


@dataclass
class Optimum:
    """For each group, the point where searches start, and the log-likelihood from which falls are measured.

    `sums` evaluates that log-likelihood, which may be a penalised one. Where no maximum exists, `loglik` is the
    supremum, and the point lies on the way to it.
    """

    points: Floats
    loglik: Floats
    sums: Sums

    def statistic(self, sums: Floats, groups: Ints) -> Floats:
        """Return w = 2·(ℓ̂ − ℓ) where the groups have these `sums`. It is never negative."""
        return 2 * np.maximum(self.loglik[groups] - sums[:, 0], 0)

    def curvature(self, groups: Ints, size: int) -> Curvature:
        """Return the curvature in `size` free coordinates, for problems of these groups."""
        return Curvature(self.sums, self.points, groups, size)

    def surrogate(self, model: Likelihood, groups: Ints) -> Surrogate | None:
        """Return a cheap stand-in for the likelihood of many rows. A penalised likelihood has none."""
        return Surrogate.at(model, self.points[groups], groups) if self.sums == model.sums else None


class Curvature:
    """The curvature at each group's point, as (P, k, k) matrices. Problems of one group share the work."""

    def __init__(self, sums: Sums, points: Floats, groups: Ints, size: int) -> None:
        distinct, self._which = np.unique(groups, return_inverse=True)
        self._observed = information(sums(points[distinct], distinct), size)
        self._cov = covariance(self._observed)

    def observed(self) -> Floats:
        """Return the observed information."""
        return self._observed[self._which]

    def cov(self) -> Floats:
        """Return the approximate covariance of the coordinates."""
        return self._cov[self._which]

    def axes(self) -> Floats:
        """Return the covariance's Cholesky factor, whose columns are the unit vectors of whitened coordinates."""
        return np.asarray(np.linalg.cholesky(self._cov), float)[self._which]


def covariance(observed: Floats, least_curvature: float = LEAST_CURVATURE) -> Floats:
    """Return the inverse of (P, k, k) information matrices, made positive definite. It sets the scale of a search."""
    return np.asarray(np.linalg.inv(definite(observed, least_curvature)), float)


def is_faithful(approximate: Floats, exact: Floats) -> bool:
    """Return whether a surrogate's sums give the log-likelihood of all the rows."""
    return bool(np.all(abs(approximate - exact)[:, 0] < SURROGATE_TOLERANCE))


def with_ridge(sums: Sums, centres: Floats, size: int, weight: float) -> Sums:
    """Return `sums` less half the weight times the squared distance from each group's centre."""

    def penalised(points: Floats, groups: Ints) -> Floats:
        offsets = (points - centres[groups])[:, :size]
        identity = np.broadcast_to(np.eye(size), (len(points), size, size))
        return sums(points, groups) - weight * packed(np.vecdot(offsets, offsets) / 2, offsets, identity)

    return penalised
