"""The likelihood's maximum with one coefficient held at 0, from which the coefficient's p-value follows."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.inference.likelihood.batched import along, apply, norm
from thetahat.inference.likelihood.corrections import largest_correction, log_nuisance_information, root_correction
from thetahat.models.objective import information, packed
from thetahat.optimize.newton import Runs, maximize
from thetahat.optimize.step import PEAK
from thetahat.typing import Floats, Ints

if TYPE_CHECKING:
    from thetahat.inference.likelihood.optimum import Optimum
    from thetahat.inference.likelihood.scores import Scores
    from thetahat.inference.targets import Target
    from thetahat.models.likelihood import Likelihood

NEAREST = 0.01  # standard errors: nearer to the maximum, the correction of r is rounding
MOST_STEPS, PRECISION = 60, 1e-4


class Roots(NamedTuple):
    """For each coefficient's being 0."""

    r: Floats  # never negative
    correction: Floats  # r* − r, or NaN


def roots_at_zero(model: Likelihood, optimum: Optimum, target: Target, scores: Scores | None) -> Roots:
    """Return r for each coefficient's being 0, and its correction, which is NaN without `scores` or where it fails."""
    groups, k = target.groups, model.size
    planes = _Planes(model, optimum, target)
    runs = planes.maximize(np.zeros((1, len(groups), k - 1)), np.arange(len(groups)))
    offsets, sums, is_peak = runs.points, runs.sums, runs.state == PEAK

    # Far from the maximum the quadratic misleads, so a search that was lost starts again from wide distributions.
    lost = np.flatnonzero(~is_peak & np.isfinite(planes.distance))
    if len(lost) and k > 1:
        runs = planes.maximize(np.concatenate([offsets[None, lost], planes.wide_starts(lost)]), lost)
        offsets[lost], sums[lost], is_peak[lost] = runs.points, runs.sums, runs.state == PEAK

    r = np.sqrt(optimum.statistic(sums, groups))
    correction = np.full(len(groups), np.nan)
    found = np.flatnonzero(is_peak)
    if scores is not None and len(found):
        correction[found] = planes.correction(scores, found, offsets[found], sums[found], r[found])
    return Roots(r * planes.wald_root / planes.distance, correction)


class _Planes:
    """For each of P coefficients, the plane of coordinates in which it is 0.

    A point in a plane is given by k − 1 whitened offsets from where a quadratic likelihood would have its maximum.

    Attributes:
        wald_root: How many standard errors the coefficient is from 0.
        distance: How many the plane is from the maximum. A plane that would be too near is moved out.
    """

    def __init__(self, model: Likelihood, optimum: Optimum, target: Target) -> None:
        assert target.jacobian is not None  # a coefficient is linear in the coordinates
        self._model = model
        self._optimum = optimum
        self._groups = target.groups
        self._slopes = target.jacobian[:, 0]
        self._curvature = optimum.curvature(target.groups, model.size)
        self._axes = self._curvature.axes()

        centres = optimum.points[target.groups]
        estimates = target.value(centres)
        gradient = along(self._slopes, self._axes)
        errors = norm(gradient)
        self.wald_root = abs(estimates) / errors
        self.distance = np.maximum(self.wald_root, NEAREST)
        self._normal = -np.copysign(1, estimates)[:, None] * gradient / errors[:, None]

        basis, _ = np.linalg.qr(self._normal[..., None], mode="complete")
        self._tangents = self._axes @ basis[..., 1:]  # (P, k, k − 1)
        self._origins = centres.copy()
        self._origins[:, : model.size] += self.distance[:, None] * apply(self._axes, self._normal)

    def maximize(self, starts: Floats, planes: Ints) -> Runs:
        """Return the best run in each of some planes, from (starts, planes, k − 1) offsets."""
        k = self._model.size
        n, reach = np.ones(len(self._groups)), np.full(k - 1, 1e15)
        radius = float(np.nanmax(self.distance, initial=k**0.5))
        runs = maximize(self._sums, starts, planes, n, reach, most_steps=MOST_STEPS, precision=PRECISION, radius=radius)
        return runs.highest(np.nan_to_num(runs.value, nan=-np.inf, neginf=-np.inf))

    def wide_starts(self, planes: Ints) -> Floats:
        """Return the offsets of the model's first start and its two widest, projected on some planes."""
        groups = self._groups[planes]
        points = np.concatenate([self._model.starts(groups)[:1], self._model.restarts(groups)[-2:]])
        moves = (points - self._origins[planes])[..., : self._model.size]
        across = self._slopes[planes] / norm(self._slopes[planes])[:, None]
        moves -= np.vecdot(moves, across)[..., None] * across
        return apply(np.linalg.pinv(self._tangents[planes]), moves)

    def correction(self, scores: Scores, planes: Ints, offsets: Floats, sums: Floats, r: Floats) -> Floats:
        """Return r* − r at the maxima of some planes."""
        k, groups, axes = self._model.size, self._groups[planes], self._axes[planes]
        covariances = scores.covariances(self._points(offsets, planes), groups).rotated(axes)
        observed = axes.mT @ self._curvature.observed()[planes] @ axes
        nuisance = log_nuisance_information(information(sums, k - 1))
        largest = largest_correction(self._model.n[groups], k)
        return root_correction(covariances, observed, nuisance, self._normal[planes], r).clip(-largest, largest)

    def _points(self, offsets: Floats, planes: Ints) -> Floats:
        points = self._origins[planes]
        points[:, : self._model.size] += apply(self._tangents[planes], offsets)
        return points

    def _sums(self, offsets: Floats, planes: Ints) -> Floats:
        """Return the log-likelihood with its derivatives in the offsets."""
        k, tangents = self._model.size, self._tangents[planes]
        sums = self._optimum.sums(self._points(offsets, planes), self._groups[planes])
        return packed(sums[:, 0], along(sums[:, 1 : 1 + k], tangents), -tangents.mT @ information(sums, k) @ tangents)
