"""Burr's type XII."""

import numpy as np
import scipy

from thetahat.families.catalog.loglogistic import tails as loglogistic_tails
from thetahat.families.catalog.pareto import pareto
from thetahat.families.catalog.weibull import weibull
from thetahat.families.declaration import Guess
from thetahat.families.domains import ABOVE_ZERO, POSITIVE, SCALE
from thetahat.families.family import Family
from thetahat.families.limits import Extent, Limit
from thetahat.families.sketch import Sketch
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import Tails
from thetahat.typing import Floats, Numbers


def logpdf(x: Expr, c: Expr, d: Expr, scale: Expr) -> Expr:
    lower, upper = loglogistic_tails(x, c, scale)
    return lower + d * upper + (m.log(c) + m.log(d) - m.log(x))


def tails(x: Expr, c: Expr, d: Expr, scale: Expr) -> Tails:
    lower, upper = loglogistic_tails(x, c, scale)
    return m.where(lower < -600, lower + m.log(d), m.log1mexp(d * upper)), d * upper  # `upper` underflows to 0


def _moment(order: int, c: Floats, d: Floats, scale: Floats) -> Floats:
    """Return the mean of X to the power `order`."""
    return np.where(c * d > order, scale**order * d * scipy.special.beta(d - order / c, 1 + order / c), np.inf)


def quantile(p: Floats, c: Floats, d: Floats, scale: Floats) -> Floats:
    hazard = -np.log1p(-p) / d
    return scale * np.exp((hazard + np.log(-np.expm1(-hazard))) / c)


def start(s: Sketch) -> list[Guess]:
    """Guess the log-logistic, and a point near each of the two limits."""
    c = 1.3 / s.log.sd
    near_weibull, near_pareto = (c, 8, s.median * 11 ** (1 / c)), (30 * c, 0.025, s.min)
    return [(1.4 * c, 1, s.median), near_weibull, near_pareto]


def entropy(c: Floats, d: Floats, scale: Floats) -> Floats:
    harmonic = scipy.special.digamma(d + 1) + np.euler_gamma
    return np.log(scale) - np.log(c) - np.log(d) + (1 - 1 / c) * harmonic + 1 / (c * d) + 1


def _distance_to_weibull(extent: Extent, c: Floats, d: Floats, scale: Floats) -> Floats:
    return 1 / d


def _near_weibull(extent: Extent, distance: float, shape: Floats, scale: Floats) -> tuple[Numbers, ...]:
    return shape, 1 / distance, scale * distance ** (-1 / shape)


def _distance_to_pareto(extent: Extent, c: Floats, d: Floats, scale: Floats) -> Floats:
    return extent.corner_unit * d


def _near_pareto(extent: Extent, distance: float, shape: Floats, scale: Floats) -> tuple[Numbers, ...]:
    d = distance / extent.corner_unit
    return shape / d, d, scale * np.exp(-30 * d / shape)  # the rounded corner is clear of the data


_weibull = Limit(weibull, shapes={"scale": "scale"}, c="shape", d=m.inf, scale=m.inf)
_pareto = Limit(pareto, c=m.inf, d=0, scale="scale")


burr = Family(
    "burr",
    {"c": POSITIVE, "d": POSITIVE, "scale": SCALE},
    ABOVE_ZERO,
    logpdf,
    tails=tails,
    start=start,
    limits=[
        _weibull.approached(_distance_to_weibull, _near_weibull),
        _pareto.approached(_distance_to_pareto, _near_pareto),
    ],
    quantile=quantile,
    mean=lambda *params: _moment(1, *params),
    variance=lambda c, d, scale: np.where(c * d > 2, _moment(2, c, d, scale) - _moment(1, c, d, scale) ** 2, np.inf),
    priors={"d": "lognormal(0, 1.5)"},
    entropy=entropy,
    scipy=lambda stats, c, d, scale: stats.burr12(c, d, scale=scale),
)
