"""A marginal likelihood under a penalty that keeps the spreads off 0 (Li and Lahiri, 2010; Chung et al., 2013)."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.models.marginal.integral import Integral
from thetahat.models.marginal.spreads import MatrixJet, squared
from thetahat.models.marginal.tilted import Tilted
from thetahat.typing import Floats

if TYPE_CHECKING:
    from thetahat.models.marginal.split import Split

POWER = 0.5
NEAR_ZERO = 0.01  # a spread's coordinate at which the likelihood is that at 0, but its derivatives are not lost


class Adjusted(Tilted):
    """An integral times det(Σ·(N + Σ)⁻¹) to some `POWER`, for each grouped term's covariance Σ.

    N is the noise in a typical level's own estimate at the point `outer`, so that matrix is the share of the estimate
    that shrinkage leaves. The factor is 0 where a spread is, and nears 1 as the spread grows beyond the noise.
    """

    def __init__(self, integral: Integral, outer: Floats) -> None:
        super().__init__(integral)
        self._noises = _noises(integral, off_zero(integral.split, outer)[0])

    def log_density(self, outer: Floats) -> tuple[float, Floats, Floats]:
        value, gradient, hessian = 0.0, np.zeros(len(outer)), np.zeros((len(outer), len(outer)))
        for spread, span, noise in zip(self.split.grouped, self.split.spans, self._noises, strict=False):
            covariance = squared(spread.root(outer[span]))
            widened = covariance._replace(value=covariance.value + noise)
            for power, matrix in ((POWER, covariance), (-POWER, widened)):
                try:
                    log_determinant, slopes, curvatures = _log_determinant(matrix)
                except np.linalg.LinAlgError:
                    return -np.inf, gradient, hessian
                value += power * log_determinant
                gradient[span] += power * slopes
                hessian[span, span] += power * curvatures
        return value, gradient, hessian


def _noises(integral: Integral, outer: Floats) -> list[Floats]:
    """Return each grouped term's N, in its frame: what would shrink a level as much as its levels are on average."""
    noises, split = [], integral.split
    for spread, span, levels in zip(split.grouped, split.spans, integral.conditional(outer).levels, strict=False):
        has_rows = levels.slopes.any(axis=(1, 2))
        shrinkage, axes = np.linalg.eigh(levels.covariances[has_rows].mean(axis=0))
        loadings = spread.root(outer[span]).value @ axes
        noises.append((loadings * shrinkage / np.maximum(abs(1 - shrinkage), 1e-12)) @ loadings.T)
    return noises


def _log_determinant(matrix: MatrixJet) -> tuple[float, Floats, Floats]:
    """Return the log determinant of a positive definite matrix, with its gradient and Hessian."""
    value = 2 * np.log(np.linalg.cholesky(matrix.value).diagonal()).sum()
    inverse = np.linalg.inv(matrix.value)
    relative = inverse @ matrix.slopes
    hessian = (matrix.curvatures * inverse).sum(axis=(2, 3)) - np.einsum("iab,jba->ij", relative, relative)
    return float(value), np.einsum("iaa->i", relative), hessian


def off_zero(split: Split, outer: Floats, least: float = NEAR_ZERO) -> tuple[Floats, list[Floats]]:
    """Return the outer point with each grouped term's diagonal coordinates at least this far from 0.

    With it comes, for each term, the share of each standard normal effect's variance that the move added.
    """
    moved, shares = outer.copy(), []
    for spread, span in zip(split.grouped, split.spans, strict=False):
        diagonal = slice(span.start, span.start + spread.width)
        moved[diagonal] = np.copysign(np.maximum(abs(outer[diagonal]), least), outer[diagonal])
        shares.append(1 - np.square(np.sinh(outer[diagonal]) / np.sinh(moved[diagonal])))
    return moved, shares
