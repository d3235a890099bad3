"""The von Mises distribution of an angle in radians. Tails and moments are those of loc − π < X ≤ loc + π."""

import numpy as np
import scipy

from thetahat.families.declaration import Guess
from thetahat.families.domains import ANGLE, CIRCLE, NONNEGATIVE
from thetahat.families.family import Family
from thetahat.families.numerics import LogTails
from thetahat.families.sketch import Sketch
from thetahat.kernels import direct
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import Tails, from_smaller, log_integral, or_direct
from thetahat.typing import Floats

CONCENTRATED = 30.0  # the κ from which the series about a normal serves, and Fourier's grows long
NORMAL_TERMS = 18
LEAST_FOURIER_TAIL = 2e-4  # since that series is exact to a share of 1, not of the tail


def _log_density(angle: Expr, kappa: Expr) -> Expr:
    return -2 * kappa * m.sin(angle / 2) ** 2 - (m.log_i0e(kappa) + 2 * m.LOG_SQRT_2PI)


def tails(x: Expr, loc: Expr, kappa: Expr) -> Tails:
    away = abs(x - loc)
    tail = log_integral(lambda angle: _log_density(angle, kappa), away, sign=1, room=m.pi - away)
    integrated = from_smaller(x - loc > 0, m.where(away < m.pi, tail, -m.inf))
    return or_direct(integrated, _direct_tails, x - loc, kappa)


def _direct_tails(angle: Floats, kappa: Floats) -> LogTails:
    away, is_concentrated = abs(angle), kappa >= CONCENTRATED
    tail = np.array(np.nan)
    if np.any(is_concentrated):
        tail = _tail_about_normal(away, kappa)
    if not np.all(is_concentrated):
        tail = np.where(is_concentrated, tail, _tail_by_fourier(away, np.fmin(kappa, CONCENTRATED)))
    return direct.from_tail(angle > 0, tail, away < np.pi)


def _tail_by_fourier(away: Floats, kappa: Floats) -> Floats:
    """Return (π − away)/2π − Σ Iₖ(κ)/I₀(κ)·sin(k·away)/kπ, or NaN where that is too small to have its digits.

    The sum is Horner's rule in exp(i·away), and the ratios of the Bessel functions come from their recurrence.
    """
    turn = np.exp(1j * away)
    ratio = 0 * kappa
    series = np.zeros(np.broadcast(turn, kappa).shape, complex)
    for k in range(int(9 + 8.5 * np.sqrt(np.max(kappa))), 0, -1):
        ratio = kappa / (2 * k + kappa * ratio)
        series += 1 / k
        series *= turn
        series *= ratio
    tail = (0.5 * (np.pi - away) - series.imag) / np.pi
    return np.where(tail > LEAST_FOURIER_TAIL, tail, np.nan)


def _tail_about_normal(away: Floats, kappa: Floats) -> Floats:
    """Return the tail from a normal's partial moments, or NaN where their series has not settled.

    The density of s = 2√κ·sin(away/2) is the standard normal's over √(1 − s²/4κ), which is expanded in powers of s².
    """
    sine = np.sin(away / 2)
    s, square = 2 * np.sqrt(kappa) * sine, sine * sine
    term = np.sqrt(np.pi / 2) * scipy.special.erfcx(s / np.sqrt(2))  # each is over the normal's density at s
    total, power = term, s / (4 * kappa)
    for k in range(1, NORMAL_TERMS):
        binomial_ratio = (2 * k - 1) / (2 * k)
        power = binomial_ratio * power
        term = power + binomial_ratio * (2 * k - 1) / (4 * kappa) * term
        total, power = total + term, power * square
    tail = total * np.exp(-0.5 * s * s) / (2 * np.pi * np.sqrt(kappa) * scipy.special.i0e(kappa))
    return np.where(term < 1e-14 * total, tail, np.nan)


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
