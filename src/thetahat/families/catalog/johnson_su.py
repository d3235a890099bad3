"""Johnson's SU: a + b·arcsinh((x − loc)/scale) is standard normal."""

from functools import partial

import numpy as np
import scipy

from thetahat.families.catalog.lognormal3 import lognormal3, normal_limit
from thetahat.families.catalog.normal import normal
from thetahat.families.domains import LOCATION, POSITIVE, REAL, REAL_LINE, SCALE
from thetahat.families.family import Family
from thetahat.families.limits import Extent, Limit
from thetahat.families.special import log1p_square
from thetahat.families.transforms import reflected
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import normal_tails
from thetahat.typing import Floats, Numbers


def logpdf(x: Expr, a: Expr, b: Expr, loc: Expr, scale: Expr) -> Expr:
    z = (x - loc) / scale
    w = a + b * m.arcsinh(z)
    return -0.5 * (w * w + log1p_square(z)) + (m.log(b) - m.log(scale) - m.LOG_SQRT_2PI)


def variance(a: Floats, b: Floats, loc: Floats, scale: Floats) -> Floats:
    return scale**2 / 2 * np.expm1(b**-2) * (np.exp(b**-2) * np.cosh(2 * a / b) + 1)


def _b_in_limit(meanlog: Floats, sdlog: Floats, loc: Floats) -> Floats:
    return 1 / sdlog


def _distance_to_lognormal(side: int, extent: Extent, a: Floats, b: Floats, loc: Floats, scale: Floats) -> Floats:
    """Return about how far the arcsinh is from a logarithm at the nearest value."""
    return (scale / np.maximum(side * (loc - extent.end(side)), 0)) ** 2


def _near_lognormal(
    side: int, extent: Extent, distance: float, meanlog: Floats, sdlog: Floats, loc: Floats
) -> tuple[Numbers, ...]:
    """Return the parameters that keep the median, and the density there."""
    scale = np.sqrt(distance) * side * (loc - extent.end(side))
    at_median = np.exp(meanlog) / scale
    b = np.hypot(1, 1 / at_median) / sdlog
    return side * b * np.arcsinh(at_median), b, loc, scale


def _lognormal_limit(family: Family, side: int) -> Limit:
    """Return the limit at an infinite `a` with this sign, where the arcsinh becomes a logarithm."""
    limit = Limit(family, a=side * m.inf, b=_b_in_limit, loc="loc", scale=0)
    return limit.approached(partial(_distance_to_lognormal, side), partial(_near_lognormal, side))


johnson_su = Family(
    "johnson_su",
    {"a": REAL, "b": POSITIVE, "loc": LOCATION, "scale": SCALE},
    REAL_LINE,
    logpdf,
    tails=lambda x, a, b, loc, scale: normal_tails(a + b * m.arcsinh((x - loc) / scale)),
    start=lambda s: [(0, 1, s.median, 0.9 * s.spread), (0, 3, s.mean, 2.8 * s.sd)],
    limits=[
        Limit(normal, shapes={"loc": "mean"}, a=m.nan, b=m.inf, loc=m.nan, scale=m.inf),
        _lognormal_limit(lognormal3, -1),
        _lognormal_limit(reflected(lognormal3, [normal_limit(1)]), 1),
    ],
    quantile=lambda p, a, b, loc, scale: loc + scale * np.sinh((scipy.special.ndtri(p) - a) / b),
    mean=lambda a, b, loc, scale: loc - scale * np.exp(0.5 / b**2) * np.sinh(a / b),
    variance=variance,
    priors={"a": "normal(0, 1.5)", "b": "lognormal(0.5, 1)"},
    scipy=lambda stats, a, b, loc, scale: stats.johnsonsu(a, b, loc, scale),
)
