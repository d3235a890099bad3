"""Both log tails from SciPy's special functions, as the direct kind of shortcut that `shortcuts` describes.

Each function takes arrays that broadcast, and gives NaN outside the range in which it keeps about twelve digits.
"""

from collections.abc import Callable

import numpy as np
import scipy

from thetahat.typing import Bools, Floats

HAS_BOOST_DISTRIBUTIONS = np.lib.NumpyVersion(scipy.__version__) >= "1.17.0"  # for the t and the noncentral χ²
LEAST = 1e-280  # a probability or an argument below it may have passed through the subnormals
LEAST_COMPLEMENT = 0.02  # a tail below it is not taken as 1 less the other
LEAST_SHARE = 0.01  # of its terms, below which a difference has lost too many digits
LARGEST_GAMMA_SHAPE = 1e5
LARGEST_BETA_SHAPES = 3e4  # their sum, with which the error grows
LEAST_MIRRORED = 3e-4  # of x and 1/b, since the rounding of 1 − x is divided by them


def from_tail(is_upper: Bools, tail: Floats, is_trusted: Bools | bool = True) -> tuple[Floats, Floats]:
    """Return both log tails from one probability, which is the upper tail where `is_upper` holds."""
    tail = np.where(is_trusted & (tail > LEAST) & (tail <= 1 - LEAST_COMPLEMENT), tail, np.nan)
    own, other = np.log(tail), np.log1p(-tail)
    return np.where(is_upper, other, own), np.where(is_upper, own, other)


def one_tail(first: Callable[..., Floats], second: Callable[..., Floats], *arguments: Floats) -> tuple[Bools, Floats]:
    """Return where the second of two tails is given, and that tail. It is only needed where the first is near 1."""
    tail = np.asarray(first(*arguments))
    is_second = tail > 1 - LEAST_COMPLEMENT
    if is_second.any():
        tail[is_second] = second(*(_picked(argument, is_second) for argument in arguments))
    return is_second, tail


def _picked(values: Floats, mask: Bools) -> Floats:
    return np.broadcast_to(values, mask.shape)[mask] if np.ndim(values) else values


def gamma_tails(shape: Floats, log_over_mean: Floats) -> tuple[Floats, Floats]:
    """Return the tails of a standard gamma at shape·exp(log_over_mean)."""
    ratio = np.exp(log_over_mean)
    x = np.where((shape < LARGEST_GAMMA_SHAPE) & (ratio > LEAST), shape * ratio, np.nan)
    return from_tail(*one_tail(scipy.special.gammainc, scipy.special.gammaincc, shape, x), x > LEAST)


def beta_tails(a: Floats, b: Floats, log_odds_over_mean: Floats) -> tuple[Floats, Floats]:
    """Return the tails of a beta at the x with the odds a/b·exp(log_odds_over_mean)."""
    odds = a / b * np.exp(log_odds_over_mean)
    is_mirrored = odds > 1  # so that x is at most ½, and keeps its digits
    x = np.minimum(odds, 1) / (1 + odds)
    x = np.where((a + b < LARGEST_BETA_SHAPES) & (x > LEAST), x, np.nan)
    near, far = np.where(is_mirrored, b, a), np.where(is_mirrored, a, b)
    is_far, tail = one_tail(scipy.special.betainc, _beta_upper_tail, near, far, x)
    return from_tail(is_far != is_mirrored, tail)


def _beta_upper_tail(a: Floats, b: Floats, x: Floats) -> Floats:
    """Return it as the lower tail of 1 − X. SciPy's `betaincc` is slower than a quadrature."""
    is_trusted = (b < 1 / LEAST_MIRRORED) & (x > LEAST_MIRRORED)
    return scipy.special.betainc(b, a, np.where(is_trusted, 1 - x, np.nan))
