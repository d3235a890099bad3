"""The algebra of one grouping factor, whose levels are independent. Each has small matrices, along the last axis."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.models.marginal.integral import LevelModes
from thetahat.typing import Floats

if TYPE_CHECKING:
    from thetahat.models.marginal.spreads import MatrixJet

DEPENDENT = 1e-11  # what is new in a column, as a share of its sum of squares


def product(left: Floats, right: Floats) -> Floats:
    """Return each level's matrix product, from (a, b, levels) and (b, c, levels)."""
    return np.asarray(np.einsum("abl,bcl->acl", left, right))


def premultiplied(matrix: Floats, right: Floats) -> Floats:
    """Return one matrix (a, b) times each level's, which are (b, …, levels)."""
    return (matrix @ right.reshape(len(right), -1)).reshape(len(matrix), *right.shape[1:])


def inverse_of_identity_plus(matrices: Floats) -> tuple[Floats, float]:
    """Return (I + M)⁻¹ for each semi-definite M, and the sum of the log determinants of I + M. It overwrites M."""
    q = len(matrices)
    determinants = np.ones(matrices.shape[2])
    for e in range(q):
        matrices[e, e] += 1
    for e in range(q):  # Gauss-Jordan elimination in place
        pivots = matrices[e, e].copy()
        determinants *= pivots
        matrices[e, e] = 1
        matrices[e] /= pivots
        for f in (f for f in range(q) if f != e):
            factors = matrices[f, e].copy()
            matrices[f, e] = 0
            matrices[f] -= factors * matrices[e]
    return matrices, float(np.log(determinants).sum())


def triangular(products: Floats) -> Floats:
    """Return the first q rows of each level's Cholesky factor, from those of its Gram matrix: (q, columns, levels).

    A column that earlier ones span has a row of zeros.
    """
    rows = products.copy()
    for e, row in enumerate(rows):
        is_new = row[e] > DEPENDENT * products[e, e]
        row *= is_new / np.sqrt(np.where(is_new, row[e], 1))
        row[:e] = 0
        for f in range(e + 1, len(rows)):
            rows[f] -= row[f] * row
    return rows


def level_modes(root: MatrixJet, information: Floats, scores: Floats, cross: Floats) -> LevelModes:
    """Return what is known of each level's effects, from the rows' derivatives at their modes.

    `information` (q, q, levels) and `scores` (q, levels) are in the effects before the `root` scales them, and `cross`
    (q, k, levels) is the information between those and the model's coordinates.
    """
    loaded = premultiplied(root.value.T, information)
    covariances, _ = inverse_of_identity_plus(premultiplied(root.value.T, loaded.swapaxes(0, 1)))
    modes = root.value.T @ scores
    slopes = -product(covariances, premultiplied(root.value.T, cross))
    direct = (root.slopes @ modes).swapaxes(0, 1)
    pulls = (root.slopes.mT @ scores).swapaxes(0, 1) - product(loaded, direct)
    drifts = direct + premultiplied(root.value, product(covariances, pulls))
    return LevelModes(*(np.moveaxis(each, -1, 0) for each in (modes, covariances, slopes, drifts)))
