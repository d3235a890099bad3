"""The von Mises distribution of an angle in radians. Tails and moments are those of loc − π < X ≤ loc + π."""

import numpy as np
import scipy

from thetahat.families.declaration import Guess
from thetahat.families.domains import ANGLE, CIRCLE, NONNEGATIVE
from thetahat.families.family import Family
from thetahat.families.sketch import Sketch
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import Tails, from_smaller, log_integral
from thetahat.typing import Floats


def _log_density(angle: Expr, kappa: Expr) -> Expr:
    return -2 * kappa * m.sin(angle / 2) ** 2 - (m.log_i0e(kappa) + 2 * m.LOG_SQRT_2PI)


def tails(x: Expr, loc: Expr, kappa: Expr) -> Tails:
    away = abs(x - loc)
    tail = log_integral(lambda angle: _log_density(angle, kappa), away, sign=1, room=m.pi - away)
    return from_smaller(x - loc > 0, m.where(away < m.pi, tail, -m.inf))


def start(s: Sketch) -> Guess:
    """Guess from the mean resultant, by the approximation of Banerjee and others (2005)."""
    resultant = s.average(np.exp(1j * s.values))
    length = np.clip(abs(resultant), 0.05, 1 - 1e-15)  # so that κ is neither 0 nor infinite
    return np.angle(resultant), length * (2 - length**2) / (1 - length**2)


def entropy(loc: Floats, kappa: Floats) -> Floats:
    bessel = scipy.special.i0e(kappa)
    direct = kappa * (1 - scipy.special.i1e(kappa) / bessel)
    # For a large κ that difference cancels, and its asymptotic series in 1/κ serves.
    series = np.polynomial.polynomial.polyval(1 / kappa, [1 / 2, 1 / 8, 1 / 8, 25 / 128, 13 / 32, 1073 / 1024])
    return np.log(2 * np.pi * bessel) + np.where(kappa < 200, direct, series)


def kl(loc: Floats, kappa: Floats, other_loc: Floats, other_kappa: Floats) -> Floats:
    bessel = scipy.special.i0e(kappa)
    resultant_length = scipy.special.i1e(kappa) / bessel
    log_constants = np.log(scipy.special.i0e(other_kappa) / bessel) + other_kappa - kappa
    return log_constants + resultant_length * (kappa - other_kappa * np.cos(loc - other_loc))


von_mises = Family(
    "von_mises",
    {"loc": ANGLE, "kappa": NONNEGATIVE},
    CIRCLE,
    lambda x, loc, kappa: _log_density(x - loc, kappa),
    tails=tails,
    start=start,
    single_peak=True,
    mean=lambda loc, kappa: loc,
    sample=lambda rng, size, loc, kappa: loc + rng.vonmises(0, kappa, size),
    entropy=entropy,
    scipy=lambda stats, loc, kappa: stats.vonmises(kappa, loc),
    kl_divergence=kl,
)
