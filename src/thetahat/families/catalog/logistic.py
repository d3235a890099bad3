"""The logistic distribution."""

import numpy as np
import scipy

from thetahat.families.domains import LOCATION, REAL_LINE, SCALE
from thetahat.families.family import Family
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import Tails


def tails(x: Expr, loc: Expr, scale: Expr) -> Tails:
    return m.log_expits((x - loc) / scale)


def logpdf(x: Expr, loc: Expr, scale: Expr) -> Expr:
    lower, upper = tails(x, loc, scale)
    return lower + upper - m.log(scale)


logistic = Family(
    "logistic",
    {"loc": LOCATION, "scale": SCALE},
    REAL_LINE,
    logpdf,
    tails=tails,
    start=lambda s: (s.median, 0.55 * s.sd),
    single_peak=True,
    not_for_binary='For logistic regression, use the family "bernoulli".',
    quantile=lambda p, loc, scale: loc + scale * scipy.special.logit(p),
    mean=lambda loc, scale: loc,
    variance=lambda loc, scale: (np.pi * scale) ** 2 / 3,
    entropy=lambda loc, scale: np.log(scale) + 2,
    scipy=lambda stats, loc, scale: stats.logistic(loc, scale),
    is_common=True,
)
