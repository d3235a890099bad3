"""The generalised extreme value distribution. A positive shape is a heavy tail."""

from collections.abc import Callable

import numpy as np
import scipy

from thetahat.families.catalog.gumbel import start as gumbel_start
from thetahat.families.declaration import Guess
from thetahat.families.domains import LOCATION, REAL, REAL_LINE, SCALE
from thetahat.families.family import Family
from thetahat.families.sketch import Sketch
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import ABOVE_ALL, BELOW_ALL, Tails, choose, from_log_hazard
from thetahat.typing import Floats


def reduced(z: Expr, shape: Expr) -> Expr:
    """Return log(1 + shape·z)/shape, which is standard Gumbel."""
    return z * m.log1p_ratio(shape * z)


def logpdf(x: Expr, shape: Expr, loc: Expr, scale: Expr) -> Expr:
    z = (x - loc) / scale
    y = reduced(z, shape)
    return m.where(shape * z > -1, -((1 + shape) * y + m.exp(-y)) - m.log(scale), -m.inf)


def tails(x: Expr, shape: Expr, loc: Expr, scale: Expr) -> Tails:
    z = (x - loc) / scale
    return choose(shape * z > -1, from_log_hazard(-reduced(z, shape))[::-1], choose(z < 0, BELOW_ALL, ABOVE_ALL))


def start(s: Sketch) -> list[Guess]:
    """Guess the Gumbel, and a heavy tail. At any shape, `loc` is the quantile at 1/e."""
    loc = s.quantile(0.37)
    heavy = (0.5, loc, np.maximum(0.6 * s.spread, 0.7 * (loc - s.min)))
    return [(0, *gumbel_start(s)), heavy]


def _near_gumbel(moment: Callable[[Floats], Floats], shape: Floats) -> Floats:
    """Return moment(shape), interpolated across shape 0, where the formulas cancel."""
    nodes = 0.01 * np.array([-3, -2, -1, 1, 2, 3])
    return np.where(abs(shape) < 0.01, np.polyval(np.polyfit(nodes, moment(nodes), 5), shape), moment(shape))


def mean(shape: Floats, loc: Floats, scale: Floats) -> Floats:
    standard = _near_gumbel(lambda k: (scipy.special.gamma(1 - k) - 1) / k, shape)
    return np.where(shape < 1, loc + scale * standard, np.inf)


def variance(shape: Floats, loc: Floats, scale: Floats) -> Floats:
    standard = _near_gumbel(lambda k: (scipy.special.gamma(1 - 2 * k) - scipy.special.gamma(1 - k) ** 2) / k**2, shape)
    return np.where(shape < 0.5, scale**2 * standard, np.inf)


def unreduced(y: Floats, shape: Floats) -> Floats:
    """Invert `reduced`, on arrays."""
    return np.where(shape == 0, y, np.expm1(shape * y) / shape)


gev = Family(
    "gev",
    {"shape": REAL, "loc": LOCATION, "scale": SCALE},
    REAL_LINE,
    logpdf,
    tails=tails,
    start=start,
    quantile=lambda p, shape, loc, scale: loc + scale * unreduced(-np.log(-np.log(p)), shape),
    mean=mean,
    variance=variance,
    priors={"shape": "normal(0, 0.5)"},
    entropy=lambda shape, loc, scale: np.log(scale) + np.euler_gamma * (1 + shape) + 1,
    scipy=lambda stats, shape, loc, scale: stats.genextreme(-shape, loc, scale),
    for_extremes=True,
)
