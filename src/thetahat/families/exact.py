"""Confidence bounds whose coverage is exact.

Each returns the bound that the truth is below with probability `p`, so p = 0.025 gives the lower end of a 95%
interval. Arguments broadcast.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import scipy

from thetahat.typing import Floats, Numbers

# For a family of one parameter and complete data: from the total of the values, that of trials or exposure, and p.
ExactBound: TypeAlias = Callable[[Numbers, Numbers, Floats], Floats]
ExactTails: TypeAlias = Callable[[Floats, Floats, Numbers], tuple[Floats, Floats]]

SHIFT_KNOTS = 200


def student_bound(estimate: Numbers, error: Numbers, df: Numbers, p: Floats) -> Floats:
    """Return the bound for a normal mean, from its standard error on `df` degrees of freedom."""
    return estimate + scipy.special.stdtrit(df, p) * error


def sd_bound(estimate: Numbers, df: Numbers, p: Floats) -> Floats:
    """Return the χ² bound for a normal standard deviation, from the root of the unbiased variance."""
    return estimate * np.sqrt(df / scipy.special.chdtri(df, p))


def covariance_bound(estimate: Floats, df: Numbers, p: Floats) -> Floats:
    """Return bounds for each entry of an unbiased covariance matrix. Those of the variances are exact.

    A covariance is a difference of two variances: of the sum and of the difference of the two scaled columns. Their
    exact bounds are combined by the MOVER of Zou and Donner (2008).
    """
    sd = np.sqrt(np.diagonal(estimate, axis1=-2, axis2=-1))
    product = sd[..., :, None] * sd[..., None, :]
    of_sum, of_difference = (product + estimate) / 2, (product - estimate) / 2
    rise, fall = (df / scipy.special.chdtri(df, share) - 1 for share in (p, 1 - p))
    return estimate + np.sign(rise) * np.hypot(of_sum * rise, of_difference * fall)


def gaussian_function_bound(
    function: Callable[[Floats, Floats], Floats], mean: Numbers, sd: Numbers, error: Numbers, df: Numbers, p: Floats
) -> Floats | None:
    """Return the bound for function(mean, sd), if it is monotone in the sd alone or in one quantile mean + c·sd.

    `sd` is the root of the unbiased variance, and `error` the mean's standard error from it. Any other function
    gives None.
    """
    by_mean, by_sd = slopes(function, mean, sd, error)
    is_unfitted = ~np.isfinite(mean + sd)
    follows_sd = (abs(by_mean) <= 1e-9 * abs(by_sd)) & (by_sd * by_sd[0] > 0)
    if np.all(follows_sd | is_unfitted):
        return function(mean + 0 * p, sd_bound(sd, df, np.where(by_sd[0] > 0, p, 1 - p)))

    ratios = by_sd / by_mean
    c = ratios[0]
    follows_quantile = (abs(ratios - c) < 1e-5 * (1 + abs(c))) & (by_mean * by_mean[0] > 0)
    if not np.all(follows_quantile | is_unfitted):
        return None

    # The quantile's estimate follows a noncentral t, which SciPy loses when the shift is in the thousands.
    p = np.where(by_mean[0] > 0, p, 1 - p)
    shift = c * sd / error
    t = noncentral_t_quantile(df, np.where(abs(shift) < 1e-7, 0, shift), p)
    if not np.all(np.isfinite(t) | is_unfitted | (p * (1 - p) == 0)):
        return None
    return function(mean + t * error - c * sd, sd + 0 * t)


def slopes(
    function: Callable[[Floats, Floats], Floats], mean: Numbers, sd: Numbers, error: Numbers
) -> tuple[Floats, Floats]:
    """Return central differences in the mean and in the sd, each (3, entries): at the estimate and two other points."""
    means = mean + np.array([[0], [1.5], [-2]]) * error
    sds = sd * np.array([[1], [1.7], [0.6]])
    steps = 1e-4 * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])[..., None, None] * sd
    higher, lower, wider, narrower = function(means + steps[:, 0], sds + steps[:, 1])
    return higher - lower, wider - narrower


def noncentral_t_quantile(df: Numbers, shift: Numbers, p: Floats) -> Floats:
    """Return quantiles of the noncentral t."""
    return interpolated(_direct_t_quantile, df, shift, p)


def interpolated(
    direct: Callable[[Numbers, Floats, Numbers], Floats], df: Numbers, shift: Numbers, p: Floats
) -> Floats:
    """Return direct(df, shift, p), which is slow and smooth, so that many with one df and p are interpolated."""
    dfs, shifts, levels = np.broadcast_arrays(df, shift, p)
    if shifts.size <= 2 * SHIFT_KNOTS:
        return direct(dfs, shifts, levels)
    quantiles = np.empty(shifts.shape)
    is_left = np.ones(shifts.shape, bool)
    pairs, counts = np.unique(dfs + 1j * levels, return_counts=True)  # as complex numbers, which sort quickly
    for pair in pairs[counts > SHIFT_KNOTS]:
        has_pair = (dfs == pair.real) & (levels == pair.imag) & np.isfinite(shifts)
        places = np.arcsinh(shifts[has_pair])
        knots = np.linspace(places.min(initial=0) - 0.1, places.max(initial=0) + 0.1, SHIFT_KNOTS)
        at_knots = direct(pair.real, np.sinh(knots), pair.imag)
        if np.isfinite(at_knots).all():
            quantiles[has_pair] = scipy.interpolate.CubicSpline(knots, at_knots)(places)
            is_left[has_pair] = False
    quantiles[is_left] = direct(dfs[is_left], shifts[is_left], levels[is_left])
    return quantiles


def _direct_t_quantile(df: Numbers, shift: Floats, p: Numbers) -> Floats:
    return np.where(shift == 0, scipy.special.stdtrit(df, p), scipy.special.nctdtrit(df, shift, p))


def clopper_pearson_bound(successes: Numbers, trials: Numbers, p: Floats) -> Floats:
    """Return the bound for a binomial proportion (Clopper and Pearson, 1934)."""
    a = successes + (p > 0.5)
    b = trials - successes + (p < 0.5)
    return np.select([a == 0, b == 0], [0, 1], scipy.special.betaincinv(a, b, p))


def garwood_bound(events: Numbers, exposure: Numbers, p: Floats) -> Floats:
    """Return the bound for a Poisson rate (Garwood, 1936)."""
    shape = events + (p > 0.5)
    return np.where(shape == 0, 0, scipy.special.gammaincinv(shape, p)) / exposure


def mean_life_bound(total: Numbers, n: Numbers, p: Floats) -> Floats:
    """Return the bound for an exponential mean, from the total of n values, which is gamma."""
    return total / scipy.special.gammainccinv(n, p)


def _binomial_tails(successes: Floats, trials: Floats, p: Numbers) -> tuple[Floats, Floats]:
    failures = trials - successes
    at_most = np.where(failures == 0, 1, scipy.special.betaincc(successes + 1, failures, p))
    at_least = np.where(successes == 0, 1, scipy.special.betainc(successes, failures + 1, p))
    return at_most, at_least


def _poisson_tails(events: Floats, exposure: Floats, mean: Numbers) -> tuple[Floats, Floats]:
    at_most = scipy.special.gammaincc(events + 1, mean * exposure)
    at_least = np.where(events == 0, 1, scipy.special.gammainc(events, mean * exposure))
    return at_most, at_least


def _gamma_tails(total: Floats, n: Floats, scale: Numbers) -> tuple[Floats, Floats]:
    return scipy.special.gammainc(n, total / scale), scipy.special.gammaincc(n, total / scale)


# What each bound inverts: the probabilities of at most and at least that total, given the parameter.
TAILS: dict[ExactBound, ExactTails] = {
    clopper_pearson_bound: _binomial_tails,
    garwood_bound: _poisson_tails,
    mean_life_bound: _gamma_tails,
}
