"""Exact bounds for a Gaussian's tail probability, or any other monotone function of (mean − limit)/sd.

The estimate of that ratio follows a noncentral t, so a bound is the noncentrality at which the estimate is a given
quantile. It is also the ratio's posterior quantile under a conjugate prior. Arguments are as in exact.py.
"""

from collections.abc import Callable

import numpy as np
import scipy

from thetahat.families.exact import interpolated, sd_bound, slopes
from thetahat.typing import Floats, Numbers

WIDE = 50.0  # times the sd, at which a probability is far from 0 and 1, and so shows where its limit is
PROBES = np.linspace(-4, 4, 9)[:, None]  # standard errors of the ratio
NEAR_ZERO = np.array([[-1.0], [1.0]])
LARGEST_T = 1000.0  # beyond it SciPy loses the noncentral t, and the approximation is as good
SECANT_STEPS = 7


def gaussian_tail_bound(
    function: Callable[[Floats, Floats], Floats], mean: Numbers, sd: Numbers, error: Numbers, df: Numbers, p: Floats
) -> Floats | None:
    """Return the bound for function(mean, sd), or None unless it is monotone in one ratio (mean − limit)/sd."""
    by_mean, by_sd = (each[0] for each in slopes(function, mean, WIDE * sd, error))
    ratio = -WIDE * by_sd / by_mean
    limit = mean - ratio * sd

    def at(ratios: Floats, own_sd: Numbers) -> Floats:
        return function(limit + ratios * own_sd, own_sd + 0 * ratios)

    # A function may be flat over the plausible ratios, so those near 0 are tried too, where it must not be.
    plausible = ratio + PROBES * np.sqrt((error / sd) ** 2 + ratio**2 / (2 * df))
    ratios = np.sort(np.vstack([plausible, NEAR_ZERO + 0 * ratio]), axis=0)
    values = at(ratios, sd)
    follows_ratio = np.all([np.isclose(at(ratios, each * sd), values, 1e-4, 1e-300) for each in (0.3, 5)], axis=(0, 1))
    rises = np.diff(values, axis=0) * np.sign(by_mean)
    is_monotone = np.all(rises >= -1e-12 * abs(values[1:]), axis=0) & np.any(rises > 0, axis=0)

    is_unfitted = ~np.isfinite(mean + sd)
    if not np.all((follows_ratio & is_monotone) | is_unfitted):
        return None
    shift = interpolated(_noncentrality, df, ratio * sd / error, np.where(by_mean > 0, p, 1 - p))
    return at(shift * error / sd, sd) if np.all(np.isfinite(shift) | is_unfitted) else None


def _noncentrality(df: Numbers, t: Floats, p: Numbers) -> Floats:
    """Return the p quantile of Z + t·√(χ²/df), or NaN. SciPy's own inverse is accurate to only a few digits."""
    score = scipy.special.ndtri(p)
    middle = t / sd_bound(1.0, df, np.array(0.5))
    from_sd = t / sd_bound(1.0, df, np.where(t > 0, 1 - p, p)) - middle
    guess = middle + np.sign(score) * np.hypot(from_sd, score)  # the MOVER of Zou and Donner (2008)
    moderate_t = np.where(abs(t) <= LARGEST_T, t, np.nan)

    def excess(shift: Floats) -> Floats:  # as a normal score, which is nearly linear, from the smaller tail
        side = np.where(score > 0, 1, -1)
        return -side * scipy.special.ndtri(scipy.special.nctdtr(df, side * shift, side * moderate_t)) - score

    earlier, shift = guess + 0.01, guess
    earlier_excess, now = excess(earlier), excess(shift)
    for _ in range(SECANT_STEPS):
        step = np.where(abs(now) < 1e-10, 0, now * (shift - earlier) / (now - earlier_excess))
        earlier, earlier_excess = shift, now
        shift = shift - step
        now = excess(shift)
    return np.where(abs(t) > LARGEST_T, guess, np.where(abs(now) < 1e-6, shift, np.nan))
