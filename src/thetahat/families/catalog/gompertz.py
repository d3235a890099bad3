"""The Gompertz: the hazard is rate·exp(shape·x)."""

import numpy as np

from thetahat.families.catalog.exponential import exponential
from thetahat.families.declaration import Guess
from thetahat.families.domains import FROM_ZERO, NONNEGATIVE, POSITIVE
from thetahat.families.family import Family
from thetahat.families.limits import Extent, Limit
from thetahat.families.sketch import Sketch
from thetahat.families.special import scaled_exp1
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.typing import Floats, Numbers


def logsf(x: Expr, shape: Expr, rate: Expr) -> Expr:
    return -rate * x * m.expm1_ratio(m.minimum(shape * x, 1e100))


def start(s: Sketch) -> Guess:
    shape = 1 / np.maximum(s.sd, s.max / 200)
    return shape, shape / s.average(np.expm1(shape[:, None] * s.values))


def quantile(p: Floats, shape: Floats, rate: Floats) -> Floats:
    hazard = -np.log1p(-p) / rate
    return np.where(shape == 0, hazard, np.log1p(shape * hazard) / shape)


def _rate_in_limit(scale: Floats) -> Floats:
    return 1 / scale


def _distance_to_exponential(extent: Extent, shape: Floats, rate: Floats) -> Floats:
    return shape * extent.high


def _near_exponential(extent: Extent, distance: float, scale: Floats) -> tuple[Numbers, ...]:
    return distance / extent.high, 1 / scale


gompertz = Family(
    "gompertz",
    {"shape": NONNEGATIVE, "rate": POSITIVE},
    FROM_ZERO,
    lambda x, shape, rate: m.log(rate) + shape * x + logsf(x, shape, rate),
    logsf=logsf,
    start=start,
    single_peak=True,
    limits=[Limit(exponential, shape=0, rate=_rate_in_limit).approached(_distance_to_exponential, _near_exponential)],
    quantile=quantile,
    mean=lambda shape, rate: np.where(shape == 0, 1 / rate, scaled_exp1(rate / shape) / shape),
    priors={"shape": -1, "rate": "jeffreys"},
    entropy=lambda shape, rate: 1 - np.log(rate) - scaled_exp1(rate / shape),
    scipy=lambda stats, shape, rate: stats.gompertz(rate / shape, scale=1 / shape),
)
