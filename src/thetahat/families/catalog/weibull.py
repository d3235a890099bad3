"""The Weibull distribution."""

import numpy as np
import scipy

from thetahat.families.declaration import Guess
from thetahat.families.domains import ABOVE_ZERO, POSITIVE, SCALE
from thetahat.families.family import Family
from thetahat.families.sketch import Sketch
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import from_log_hazard
from thetahat.typing import Floats


def log_hazard(x: Expr, shape: Expr, scale: Expr) -> Expr:
    """Return the logarithm of the cumulative hazard."""
    return shape * (m.log(x) - m.log(scale))


def logpdf(x: Expr, shape: Expr, scale: Expr) -> Expr:
    z = log_hazard(x, shape, scale)
    return (z - m.exp(z)) + (m.log(shape) - m.log(x))


def start(s: Sketch) -> Guess:
    """Guess by the moments of the logarithms, which are Gumbel."""
    logs = s.log
    width = np.maximum(0.78 * logs.sd, (logs.max - logs.mean) / 10)  # a high outlier must not overflow
    return 1 / width, np.exp(logs.mean + np.euler_gamma * width)


def variance(shape: Floats, scale: Floats) -> Floats:
    first, second = (scipy.special.gammaln(1 + power / shape) for power in (1, 2))
    return scale**2 * np.exp(2 * first) * np.expm1(second - 2 * first)


weibull = Family(
    "weibull",
    {"shape": POSITIVE, "scale": SCALE},
    ABOVE_ZERO,
    logpdf,
    tails=lambda x, shape, scale: from_log_hazard(log_hazard(x, shape, scale)),
    start=start,
    single_peak=True,
    quantile=lambda p, shape, scale: scale * (-np.log1p(-p)) ** (1 / shape),
    mean=lambda shape, scale: scale * scipy.special.gamma(1 + 1 / shape),
    variance=variance,
    entropy=lambda shape, scale: np.log(scale) - np.log(shape) + np.euler_gamma * (1 - 1 / shape) + 1,
    scipy=lambda stats, shape, scale: stats.weibull_min(shape, scale=scale),
    special_case_of=("generalized_gamma",),
    for_lifetimes=True,
    is_common=True,
)
