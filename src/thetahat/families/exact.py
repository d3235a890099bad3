"""Intervals whose coverage is exact. Each gives the bound that the truth is below with probability p."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from thetahat.typing import Floats

ExactBound = Callable[[Floats, Floats, Floats], Floats]
SHIFT_KNOTS = 200


def student(estimate: Any, error: Any, df: Any, p: np.ndarray) -> np.ndarray:
    return estimate + scipy.special.stdtrit(df, p) * error


def sd(estimate: Any, df: Any, p: np.ndarray) -> np.ndarray:
    """From the unbiased variance's root."""
    return estimate * np.sqrt(df / scipy.special.chdtri(df, p))


def covariance(estimate: np.ndarray, df: np.ndarray, p: np.ndarray) -> np.ndarray:
    """Return bounds for each entry of an unbiased covariance matrix. Those of the variances are exact.

    A covariance is a difference of two variances: of the sum and of the difference of the two scaled columns. Their
    exact bounds are combined by the MOVER of Zou and Donner (2008).
    """
    sd = np.sqrt(np.diagonal(estimate, axis1=-2, axis2=-1))
    product = sd[..., :, None] * sd[..., None, :]
    of_sum, of_difference = (product + estimate) / 2, (product - estimate) / 2
    rise, fall = (df / scipy.special.chdtri(df, share) - 1 for share in (p, 1 - p))
    return estimate + np.sign(rise) * np.hypot(of_sum * rise, of_difference * fall)


def noncentral_t_quantile(df: Any, shift: Any, p: np.ndarray) -> np.ndarray:
    """SciPy's is slow, so where many entries have the same df and p it is interpolated in the shift."""

    def direct(df: Any, shift: Any, p: Any) -> np.ndarray:
        return np.where(shift == 0, scipy.special.stdtrit(df, p), scipy.special.nctdtrit(df, shift, p))

    df, shift, p = np.broadcast_arrays(df, shift, p)
    if shift.size <= 2 * SHIFT_KNOTS:
        return direct(df, shift, p)
    found, is_done = np.empty(shift.shape), np.zeros(shift.shape, bool)
    pairs, counts = np.unique(df + 1j * p, return_counts=True)
    for pair in pairs[counts > SHIFT_KNOTS]:
        own = (df == pair.real) & (p == pair.imag) & np.isfinite(shift)
        places = np.arcsinh(shift[own])
        knots = np.linspace(places.min(initial=0) - 0.1, places.max(initial=0) + 0.1, SHIFT_KNOTS)
        values = direct(pair.real, np.sinh(knots), pair.imag)
        if np.isfinite(values).all():
            found[own], is_done[own] = scipy.interpolate.CubicSpline(knots, values)(places), True
    found[~is_done] = direct(df[~is_done], shift[~is_done], p[~is_done])
    return found


def of_gaussian(function: Callable, mean: Any, s: Any, error: Any, df: Any, p: np.ndarray) -> np.ndarray | None:
    """For a function of (mean, sd) that depends only on the sd, or on one quantile mean + c·sd; otherwise None.

    `s` is the unbiased variance's root, and `error` the mean's standard error from it.
    """
    spots = np.array([[0, 1], [1.5, 1.7], [-2, 0.6]])[..., None]
    means, sds = mean + spots[:, 0] * error, s * spots[:, 1]
    h = 1e-4 * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])[..., None, None] * s
    up, down, wider, narrower = function(means + h[:, 0], sds + h[:, 1])
    by_mean, by_sd = up - down, wider - narrower
    known = np.isfinite(mean + s)
    if np.all((abs(by_mean) <= 1e-9 * abs(by_sd)) & (by_sd * by_sd[0] > 0) | ~known):
        return function(mean + 0 * p, sd(s, df, np.where(by_sd[0] > 0, p, 1 - p)))
    c = by_sd / by_mean
    if not np.all((abs(c - c[0]) < 1e-5 * (1 + abs(c[0]))) & (by_mean * by_mean[0] > 0) | ~known):
        return None
    p, shift = np.where(by_mean[0] > 0, p, 1 - p), c[0] * s / error
    # The quantile's estimate follows a noncentral t, which SciPy loses when the shift is in the thousands.
    t = noncentral_t_quantile(df, np.where(abs(shift) < 1e-7, 0, shift), p)
    return (
        function(mean + t * error - c[0] * s, s + 0 * t)
        if np.all(np.isfinite(t) | ~known | (p * (1 - p) == 0))
        else None
    )


def share(successes: Any, trials: Any, p: np.ndarray) -> np.ndarray:
    """Clopper and Pearson's."""
    a, b = successes + (p > 0.5), trials - successes + (p < 0.5)
    return np.where(a == 0, 0, np.where(b == 0, 1, scipy.special.betaincinv(a, b, p)))


def rate(events: Any, exposure: Any, p: np.ndarray) -> np.ndarray:
    """Garwood's, for a Poisson count."""
    shape = events + (p > 0.5)
    return np.where(shape == 0, 0, scipy.special.gammaincinv(shape, p)) / exposure


def mean_life(total: Any, n: Any, p: np.ndarray) -> np.ndarray:
    return total / scipy.special.gammainccinv(n, p)


# For families of one parameter and complete data, from the total of the values and that of trials or exposure.
BY_FAMILY = {"bernoulli": share, "binomial": share, "poisson": rate, "exponential": mean_life}


def _share_tails(successes: np.ndarray, trials: np.ndarray, p: float) -> tuple[np.ndarray, np.ndarray]:
    failures = trials - successes
    at_most = np.where(failures == 0, 1, scipy.special.betaincc(successes + 1, failures, p))
    return at_most, np.where(successes == 0, 1, scipy.special.betainc(successes, failures + 1, p))


def _rate_tails(events: np.ndarray, exposure: np.ndarray, mean: float) -> tuple[np.ndarray, np.ndarray]:
    at_least = np.where(events == 0, 1, scipy.special.gammainc(events, mean * exposure))
    return scipy.special.gammaincc(events + 1, mean * exposure), at_least


def _mean_life_tails(total: np.ndarray, n: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
    return scipy.special.gammainc(n, total / scale), scipy.special.gammaincc(n, total / scale)


# What each bound inverts: the probabilities of at most and at least that total, given the parameter.
TAILS = {share: _share_tails, rate: _rate_tails, mean_life: _mean_life_tails}
