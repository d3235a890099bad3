"""The small-sample correction of a likelihood-ratio statistic, where both models are smooth and of one family."""

import numpy as np

from thetahat.inference.likelihood.corrections import (
    corrected_statistic,
    largest_correction,
    log_determinant,
    root_correction,
)
from thetahat.inference.likelihood.scores import Scores
from thetahat.models.layout import each_block
from thetahat.models.likelihood import Likelihood
from thetahat.models.objective import definite, information

STEP = 1e-6  # of a row's coordinates
SMALLEST = 1e-4  # statistic, below which the correction is rounding


def corrected(
    small: Likelihood, large: Likelihood, lows: np.ndarray, tops: np.ndarray, groups: np.ndarray, w: np.ndarray
) -> np.ndarray:
    """Return a statistic that is χ² to a higher order than `w`, or NaN: r*² for one constraint, and otherwise w*.

    `lows` and `tops` are the two models' maxima for every group, and `w` is of the given `groups`.
    """
    k, constrained = large.size, tops.copy()
    constrained[groups, :k], tangent = _embedded(small, large, lows, tops, groups)
    observed = information(large.sums(tops[groups], groups), k)
    axes = np.linalg.cholesky(np.linalg.inv(definite(observed, 0.25)))
    observed = axes.mT @ observed @ axes
    directions, stretch = np.linalg.qr(np.nan_to_num(np.linalg.solve(axes, tangent)), mode="complete")
    nuisance = log_determinant(information(small.sums(lows[groups], groups), small.size))
    nuisance -= log_determinant(stretch.mT @ stretch)
    gradient = axes.mT @ large.sums(constrained[groups], groups)[:, 1 : 1 + k, None]
    scores = Scores(large, tops, groups, expected=k > small.size + 1).covariances(constrained[groups], groups)
    scores, r = scores.rotated(axes), np.sqrt(w)
    if k == small.size + 1:
        normal = directions[..., -1] * -np.sign(np.vecdot(directions[..., -1], gradient[..., 0]))[:, None]
        correction = root_correction(scores, observed, nuisance, normal, r)
    else:
        there = Scores(large, constrained, groups, expected=True).covariances(constrained[groups], groups)
        expected, along = there.rotated(axes).information, directions[..., : small.size]
        correction = np.sqrt(corrected_statistic(scores, observed, expected, gradient, along, nuisance, w)) - r
        correction = np.where(w < 0.1 * (k - small.size), np.minimum(correction, 0), correction)  # it blows up near 0
    largest = largest_correction(large.n[groups], k)
    return np.where(w > SMALLEST, (r + correction.clip(-largest, largest)) ** 2, w)


def _embedded(
    small: Likelihood, large: Likelihood, lows: np.ndarray, tops: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the smaller model's maximum in the larger's coordinates, and their Jacobian in the smaller's.

    Both are found by least squares from the coordinates of the rows, which the two models share.
    """
    k, q = large.size, len(small.coordinates.free)
    sums, size = np.zeros((len(groups), k, k + 1 + small.size)), max(256, 2**20 // k)
    ours, theirs = (each_block(model.sample.rows, groups, size) for model in (small, large))
    for own, other in zip(ours, theirs, strict=True):
        at, frames = small.at_rows(small.sample.rows, own, lows[groups])[0], tops[groups][other.owners]
        moves = STEP * np.eye(q + 1, at.shape[1], -1)
        here, *beside = (_translated(small, large, at + move, large.at_level(frames)) for move in moves)
        slopes = (np.reshape(beside, (q, *here.shape)) - here).transpose(1, 2, 0) / STEP
        inner, outer = small.jacobian(own), large.jacobian(other)
        outer = np.broadcast_to(np.eye(k), (len(at), k, k)) if outer is None else outer
        right = np.concatenate([outer, here[..., None], slopes if inner is None else slopes @ inner], axis=-1)
        sums[other.problems] += other.products(outer, right)
    solved = np.linalg.pinv(sums[..., :k], hermitian=True) @ sums[..., k:]
    return solved[..., 0], solved[..., 1:]


def _translated(small: Likelihood, large: Likelihood, at: np.ndarray, constants: np.ndarray) -> np.ndarray:
    """Return the larger model's free coordinates of rows whose coordinates in the smaller are `at`."""
    coordinates = large.coordinates
    params = small.coordinates.parameters(list(at.T), {})
    if coordinates.form:
        params = dict(zip(coordinates.form.params, coordinates.form.from_own(**params), strict=True))
    columns = dict(zip(coordinates.columns, constants.T, strict=True))
    frames = {name: (columns[f"origin {name}"], columns[f"unit {name}"]) for name in coordinates.framed}
    return np.column_stack(
        [coordinates.working(name, params[name] + 0 * at[:, 0], frames) for name in coordinates.free]
    )
