"""Solves with, and draws from, the joint normal of all grouped terms' effects, given the data and the parameters."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.families.matrices import scaled_eigh
from thetahat.typing import Floats, Ints

if TYPE_CHECKING:
    from scipy.sparse.linalg import SuperLU

    from thetahat.models.marginal.results import MarginalFit


def places_of(fit: MarginalFit) -> list[Ints]:
    """Return the place of each standard normal effect in the joint precision matrix, as (levels, q) for each term."""
    ends = np.cumsum([0, *(each.modes.size for each in fit.effects)])
    return [
        np.arange(first, first + each.modes.size).reshape(each.modes.shape, order="F")
        for first, each in zip(ends, fit.effects, strict=False)
    ]


def factorised(fit: MarginalFit) -> SuperLU:
    """Return the joint precision matrix, permuted alike in rows and columns, as L·U with U = D·Lᵀ."""
    assert fit.precision is not None
    rows, columns, values = fit.precision
    size = sum(each.modes.size for each in fit.effects)
    half = scipy.sparse.csc_array((np.where(rows == columns, values / 2, values), (rows, columns)), (size, size))
    return scipy.sparse.linalg.splu(half + half.T, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})


def drawn_effects(fit: MarginalFit, codes: list[Ints], count: int, rng: np.random.Generator) -> list[Floats]:
    """Return joint draws of some levels' effects about their modes, as (count, codes, q) for each term."""
    if fit.precision is None:
        (term,), (own,) = fit.effects, codes
        levels, places = np.unique(own, return_inverse=True)
        standard = rng.standard_normal((count, len(levels), len(term.root), 1))
        return [(square_root(term.covariances[levels]) @ standard)[..., 0][:, places]]
    factor = factorised(fit)
    standard = rng.standard_normal((factor.shape[0], count))
    with_precision_as_covariance = (factor.L @ (np.sqrt(factor.U.diagonal())[:, None] * standard))[factor.perm_r]
    drawn = factor.solve(with_precision_as_covariance).T
    return [
        drawn[:, places[own]] @ term.root.T
        for term, places, own in zip(fit.effects, places_of(fit), codes, strict=True)
    ]


def square_root(covariances: Floats) -> Floats:
    """Return R with R·Rᵀ equal to each matrix, which may be singular, and may have entries of very different sizes."""
    sizes, eigenvalues, axes = scaled_eigh(covariances)
    sizes = np.where(np.diagonal(covariances, axis1=-2, axis2=-1) > 0, sizes, 0)  # what is known stays exactly so
    return np.asarray(sizes[..., None] * axes * np.sqrt(np.maximum(eigenvalues, 0))[..., None, :])


def triangular_root(covariances: Floats) -> Floats:
    """Return the lower triangular square root of each matrix, which may be singular."""
    triangle = np.linalg.qr(square_root(covariances).mT).R.mT
    return np.asarray(triangle * np.where(np.diagonal(triangle, axis1=1, axis2=2) < 0, -1, 1)[:, None])
