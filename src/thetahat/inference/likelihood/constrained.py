"""The likelihood's maximum with one coefficient held at 0, from which the coefficient's p-value follows."""

import numpy as np

from thetahat.inference.likelihood.corrections import largest_correction, log_determinant, root_correction
from thetahat.inference.likelihood.region import Optimum
from thetahat.inference.likelihood.scores import Scores
from thetahat.inference.targets import Target
from thetahat.models.likelihood import Likelihood
from thetahat.models.objective import definite, information, packed
from thetahat.optimize.newton import maximize
from thetahat.optimize.step import PEAK

NEAREST = 0.01  # standard errors: nearer to the maximum, the correction of r is rounding
MOST_STEPS = 60


def roots_at_zero(
    model: Likelihood, optimum: Optimum, target: Target, scores: Scores | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return r ≥ 0 for each coefficient's being 0, and r* − r, which is NaN without `scores` or where it fails."""
    groups, k = target.groups, model.size
    distinct, which = np.unique(groups, return_inverse=True)
    observed = information(optimum.sums(optimum.points[distinct], distinct), k)
    axes = np.linalg.cholesky(np.linalg.inv(definite(observed, 0.25)))[which]
    centres = optimum.points[groups]
    slopes = target.jacobian[:, 0]  # type: ignore[index]  # a coefficient is linear in the coordinates
    whitened = (slopes[:, None] @ axes)[:, 0]
    errors, values = np.hypot.reduce(whitened, axis=1), target.value(centres)
    normal = -np.copysign(1, values)[:, None] * whitened / errors[:, None]
    true_distance = abs(values) / errors
    distance = np.maximum(true_distance, NEAREST)
    tangent = axes @ np.linalg.qr(normal[..., None], mode="complete")[0][..., 1:]
    feet = centres.copy()  # where a quadratic likelihood would have its constrained maximum
    feet[:, :k] += distance[:, None] * (axes @ normal[..., None])[..., 0]

    def placed(offsets: np.ndarray, own: np.ndarray) -> np.ndarray:
        points = feet[own]
        points[:, :k] += (tangent[own] @ offsets[..., None])[..., 0]
        return points

    def along(offsets: np.ndarray, own: np.ndarray) -> np.ndarray:
        sums, directions = optimum.sums(placed(offsets, own), groups[own]), tangent[own]
        gradient = (sums[:, None, 1 : 1 + k] @ directions)[:, 0]
        return packed(sums[:, 0], gradient, -directions.mT @ information(sums, k) @ directions)

    def search(starts: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        reach, radius = np.full(k - 1, 1e15), float(np.nanmax(distance, initial=k**0.5))
        runs = maximize(along, starts, own, np.ones(len(groups)), reach, MOST_STEPS, 1e-4, radius)
        best = runs.highest(np.nan_to_num(runs.value, nan=-np.inf, neginf=-np.inf))
        return best.points, best.sums, best.state == PEAK

    every = np.arange(len(groups))
    offsets, sums, is_peak = search(np.zeros((1, len(groups), k - 1)), every)
    if len(lost := np.flatnonzero(~is_peak & np.isfinite(distance))) and k > 1:
        # Far from the maximum the quadratic misleads, so start again from wide distributions on the constraint.
        wide = np.concatenate([model.starts(groups[lost])[:1], model.restarts(groups[lost])[-2:]])
        moves = (wide - feet[lost])[..., :k]
        across = slopes[lost] / np.hypot.reduce(slopes[lost], axis=1)[:, None]
        moves -= np.vecdot(moves, across)[..., None] * across
        starts = (np.linalg.pinv(tangent[lost]) @ moves[..., None])[..., 0]
        offsets[lost], sums[lost], is_peak[lost] = search(np.concatenate([offsets[None, lost], starts]), lost)

    r = np.sqrt(2 * np.maximum(optimum.height[groups] - sums[:, 0], 0))
    correction = np.full(len(groups), np.nan)
    if scores is not None and len(own := np.flatnonzero(is_peak)):
        covariances = scores.covariances(placed(offsets[own], own), groups[own]).rotated(axes[own])
        nuisance = log_determinant(information(sums[own], k - 1))
        at_maximum = axes[own].mT @ observed[which[own]] @ axes[own]
        largest = largest_correction(model.n[groups[own]], k)
        correction[own] = root_correction(covariances, at_maximum, nuisance, normal[own], r[own]).clip(
            -largest, largest
        )
    return r * true_distance / distance, correction
