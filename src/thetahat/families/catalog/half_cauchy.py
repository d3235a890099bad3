"""The size of a Cauchy variable centred on 0."""

import numpy as np

from thetahat.families.catalog.cauchy import cauchy
from thetahat.families.domains import FROM_ZERO, SCALE
from thetahat.families.family import Family
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import Tails, from_smaller
from thetahat.typing import Floats


def tails(x: Expr, scale: Expr) -> Tails:
    return from_smaller(x > scale, m.log(m.arctan(m.where(x > scale, scale / x, x / scale)) * (2 / m.pi)))


def quantile(p: Floats, scale: Floats) -> Floats:
    tangent = np.tan(np.pi / 2 * np.minimum(p, 1 - p))  # of the smaller tail, which keeps its digits
    return scale * np.where(p > 0.5, 1 / tangent, tangent)


half_cauchy = Family(
    "half_cauchy",
    {"scale": SCALE},
    FROM_ZERO,
    lambda x, scale: cauchy.logpdf(x, 0, scale) + m.LOG_2,
    tails=tails,
    start=lambda s: (s.median,),
    single_peak=True,
    quantile=quantile,
    mean=lambda scale: np.inf,
    variance=lambda scale: np.inf,
    entropy=lambda scale: np.log(scale) + np.log(2 * np.pi),
    scipy=lambda stats, scale: stats.halfcauchy(scale=scale),
)
