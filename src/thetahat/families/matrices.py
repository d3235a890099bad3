"""Decompositions of symmetric matrices whose rows have units of very different sizes."""

from typing import NamedTuple

import numpy as np

from thetahat.typing import Floats


class ScaledEigh(NamedTuple):
    """A matrix as D·axes·diag(eigenvalues)·axesᵀ·D, where D has the `sizes` on its diagonal."""

    sizes: Floats  # the roots of the matrix's diagonal, and 1 where that is 0 or not finite
    eigenvalues: Floats  # in ascending order, and without units
    axes: Floats  # as columns


def scaled_eigh(matrices: Floats) -> ScaledEigh:
    """Decompose matrices (…, k, k) as correlations, so that no unit decides which directions count as flat.

    An entry that is not finite counts as 0.
    """
    sizes = np.sqrt(abs(matrices.diagonal(axis1=-2, axis2=-1)))
    sizes = np.where((sizes > 0) & (sizes < np.inf), sizes, 1)
    scaled = matrices / sizes[..., None] / sizes[..., None, :]
    return ScaledEigh(sizes, *np.linalg.eigh(np.where(np.isfinite(scaled), scaled, 0)))
