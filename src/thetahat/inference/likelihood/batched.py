"""Linear algebra on P problems at once: vectors are (P, k), and matrices (P, k, k)."""

import numpy as np

from thetahat.typing import Floats


def apply(matrices: Floats, vectors: Floats) -> Floats:
    """Return each matrix times its vector."""
    return (matrices @ vectors[..., None])[..., 0]


def along(gradients: Floats, axes: Floats) -> Floats:
    """Return the gradients in coordinates whose unit vectors are the columns of `axes`."""
    return (gradients[:, None] @ axes)[:, 0]


def quadratic_form(matrices: Floats, vectors: Floats) -> Floats:
    """Return vᵀ·M·v."""
    return (vectors[:, None] @ matrices @ vectors[..., None])[:, 0, 0]


def outer(vectors: Floats) -> Floats:
    """Return v·vᵀ."""
    return vectors[..., None] * vectors[:, None]


def norm(vectors: Floats) -> Floats:
    """Return the vectors' lengths, without overflow."""
    return np.hypot.reduce(vectors, axis=1, initial=0)


def log_determinant(matrices: Floats) -> Floats:
    """Return the log determinants, and NaN where one is not positive."""
    sign, value = np.linalg.slogdet(np.nan_to_num(matrices))
    return np.where(sign > 0, value, np.nan)
