"""Special functions that several families share, in forms that keep their digits at extreme arguments."""

from functools import partial

import numpy as np
import scipy
from numpy.typing import ArrayLike

from thetahat.kernels import math as m
from thetahat.kernels.calculus import primitive
from thetahat.kernels.expr import Expr
from thetahat.typing import Floats

NORMAL_ENTROPY = m.LOG_SQRT_2PI + 0.5
LARGE_SHAPE = 15  # from here on, asymptotic series are exact to rounding


@partial(primitive, slope=lambda z: 2 * z / (1 + z * z))
def log1p_square(z: Expr) -> Expr:
    """Return log(1 + z²), also where z² overflows. It takes one logarithm, since fits evaluate both branches."""
    square = z * z
    is_finite = square < m.inf
    return m.where(is_finite, 1, 2) * m.log1p(m.where(is_finite, square, abs(z)))


def digamma_gap(shape: ArrayLike) -> Floats:
    """Return shape·(log shape − ψ(shape)), which falls from 1 to ½."""
    shape = np.asarray(shape, float)
    coefficients = [1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760]
    series = 0.5 + np.polynomial.polynomial.polyval(shape**-2, coefficients) / shape
    direct = 1 + shape * (np.log(shape) - scipy.special.digamma(shape + 1))
    return np.where(shape < LARGE_SHAPE, direct, series)


def stirling_remainder(shape: ArrayLike) -> Floats:
    """Return what Stirling's formula leaves out of log Γ(shape): `th.math.stirling`, for arrays."""
    shape = np.asarray(shape, float)
    coefficients = [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360]
    series = np.polynomial.polynomial.polyval(shape**-2, coefficients) / shape
    direct = scipy.special.gammaln(shape) - (shape - 0.5) * np.log(shape) + shape - m.LOG_SQRT_2PI
    return np.where(shape < LARGE_SHAPE, direct, series)


def scaled_log_gamma_entropy(shape: ArrayLike) -> Floats:
    """Return the entropy of √shape·log G for a gamma variable G, which tends to the standard normal's."""
    return m.LOG_SQRT_2PI + stirling_remainder(shape) + digamma_gap(shape)


def log_gamma_entropy(shape: ArrayLike) -> Floats:
    """Return the entropy of log G for a gamma variable G. That of any power of G follows by a change of variable."""
    return scaled_log_gamma_entropy(shape) - 0.5 * np.log(shape)


def dirichlet_entropy(alpha: Floats) -> Floats:
    """Return the entropy of a Dirichlet distribution, whose shapes lie along the last axis."""
    total = alpha.sum(axis=-1)
    mean_logs = scipy.special.digamma(alpha) - scipy.special.digamma(total)[..., None]
    return (log_gamma_entropy(alpha) + mean_logs).sum(axis=-1) - log_gamma_entropy(total)


def scaled_exp1(x: ArrayLike) -> Floats:
    """Return eˣ·E₁(x), where E₁ is the exponential integral."""
    x = np.asarray(x, float)
    series = np.polynomial.polynomial.polyval(1 / x, [0, 1, -1, 2, -6, 24, -120, 720])
    return np.where(x < 500, np.exp(x) * scipy.special.exp1(x), series)
