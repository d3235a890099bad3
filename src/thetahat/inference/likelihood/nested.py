"""The small-sample correction of a likelihood-ratio statistic, where both models are smooth and of one family."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.inference.likelihood.batched import log_determinant
from thetahat.inference.likelihood.corrections import corrected_statistic, largest_correction, root_correction
from thetahat.inference.likelihood.optimum import covariance
from thetahat.inference.likelihood.scores import Scores
from thetahat.models.formulas import offsets
from thetahat.models.layout import each_block
from thetahat.models.objective import information
from thetahat.typing import Floats, Ints

if TYPE_CHECKING:
    from thetahat.models.likelihood import Likelihood

STEP = 1e-6  # of a row's coordinates, for differences
SMALLEST = 1e-4  # statistic, below which the correction is rounding


class Maximum(NamedTuple):
    """A model, and the point of its maximum for every group."""

    model: Likelihood
    points: Floats

    def information(self, groups: Ints) -> Floats:
        """Return the observed information of these groups."""
        return information(self.model.sums(self.points[groups], groups), self.model.size)


def corrected(small: Maximum, large: Maximum, groups: Ints, w: Floats) -> Floats:
    """Return a statistic that is χ² to a higher order than the groups' `w` is, or NaN.

    It is r*² for one constraint, and for several w* of Skovgaard (2001).
    """
    model, k, free = large.model, large.model.size, small.model.size
    constrained = large.points.copy()
    constrained[groups, :k], tangent = _embedded(small, large, groups)

    # Everything is taken to the larger model's whitened coordinates.
    observed = large.information(groups)
    axes = np.asarray(np.linalg.cholesky(covariance(observed)), float)
    observed = axes.mT @ observed @ axes
    gradient = axes.mT @ model.sums(constrained[groups], groups)[:, 1 : 1 + k, None]
    scores = Scores(model, large.points, groups, expected=k - free > 1)
    covariances = scores.covariances(constrained[groups], groups).rotated(axes)

    # The first `free` directions lie along the smaller model, and the others across it.
    directions, stretch = np.linalg.qr(np.nan_to_num(np.linalg.solve(axes, tangent)), mode="complete")
    nuisance = log_determinant(small.information(groups)) - log_determinant(stretch.mT @ stretch)

    r = np.sqrt(w)
    if k - free == 1:
        across = directions[..., -1]
        downhill = across * -np.sign(np.vecdot(across, gradient[..., 0]))[:, None]
        correction = root_correction(covariances, observed, nuisance, downhill, r)
    else:
        there = Scores(model, constrained, groups, expected=True).covariances(constrained[groups], groups)
        expected = there.rotated(axes).information
        w_star = corrected_statistic(covariances, observed, expected, gradient, directions[..., :free], nuisance, w)
        correction = np.sqrt(w_star) - r
        correction = np.where(w < 0.1 * (k - free), np.minimum(correction, 0), correction)  # it blows up near 0
    largest = largest_correction(model.n[groups], k)
    return np.where(w > SMALLEST, (r + correction.clip(-largest, largest)) ** 2, w)


def _embedded(small: Maximum, large: Maximum, groups: Ints) -> tuple[Floats, Floats]:
    """Return the smaller model's maximum in the larger's coordinates, and their Jacobian in the smaller's.

    The shapes are (groups, k) and (groups, k, the smaller's size). Both are found by least squares from the
    coordinates of the rows, which the two models share.
    """
    inner, outer = small.model, large.model
    k, q = outer.size, len(inner.coordinates.free)
    normal_equations = np.zeros((len(groups), k, k + 1 + inner.size))  # XᵀX, then Xᵀ of the two right-hand sides
    block_size = max(256, 2**20 // k)
    inner_blocks = each_block(inner.sample.rows, groups, block_size)
    outer_blocks = each_block(outer.sample.rows, groups, block_size)
    for inner_block, outer_block in zip(inner_blocks, outer_blocks, strict=True):
        at, inner_data = inner.at_rows(inner.sample.rows, inner_block, small.points[groups])
        _, outer_data = outer.at_rows(outer.sample.rows, outer_block, large.points[groups])
        constants = outer.at_level(large.points[groups][outer_block.owners])
        moves = STEP * np.eye(q + 1, at.shape[1], -1)  # none, and then one in each of the row's coordinates
        here, *beside = (_translated(inner, outer, at + move, constants, inner_data, outer_data) for move in moves)
        slopes = (np.reshape(beside, (q, *here.shape)) - here).transpose(1, 2, 0) / STEP
        inner_jacobian = inner.jacobian(inner_block)
        if inner_jacobian is not None:
            slopes = slopes @ inner_jacobian

        design = outer.jacobian(outer_block)
        if design is None:
            design = np.broadcast_to(np.eye(k), (len(at), k, k))
        right = np.concatenate([design, here[..., None], slopes], axis=-1)
        normal_equations[outer_block.problems] += outer_block.products(design, right)
    solution = np.linalg.pinv(normal_equations[..., :k], hermitian=True) @ normal_equations[..., k:]
    return solution[..., 0], solution[..., 1:]


def _translated(
    inner: Likelihood,
    outer: Likelihood,
    at: Floats,
    constants: Floats,
    inner_data: dict[str, Floats],
    outer_data: dict[str, Floats],
) -> Floats:
    """Return the outer model's free coordinates of rows whose coordinates in the inner are `at`.

    Each model's data has its offsets, which are no part of its coordinates.
    """
    coordinates = outer.coordinates
    params = inner.coordinates.parameters(list(at.T), inner_data)
    if coordinates.form:
        params = dict(zip(coordinates.form.params, coordinates.form.from_own(**params), strict=True))
    columns = dict(zip(coordinates.columns, constants.T, strict=True))
    frames = {name: (columns[f"origin {name}"], columns[f"unit {name}"]) for name in coordinates.framed}
    zeros = 0 * at[:, 0]  # give a fixed parameter an entry for each row
    translated = []
    for name in coordinates.free:
        _, unit = frames.get(name, (0.0, 1.0))
        offset = outer_data.get(offsets.column_name(name), zeros)
        translated.append(coordinates.coordinate(name, params, frames) - offset / unit)
    return np.column_stack(translated)
