"""The log-logistic, or Fisk distribution."""

import numpy as np

from thetahat.families.domains import ABOVE_ZERO, POSITIVE, SCALE
from thetahat.families.family import Family
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import Tails
from thetahat.typing import Floats


def tails(x: Expr, shape: Expr, scale: Expr) -> Tails:
    return m.log_expits(shape * (m.log(x) - m.log(scale)))


def logpdf(x: Expr, shape: Expr, scale: Expr) -> Expr:
    lower, upper = tails(x, shape, scale)
    return lower + upper + (m.log(shape) - m.log(x))


def variance(shape: Floats, scale: Floats) -> Floats:
    return np.where(shape > 2, scale**2 * (1 / np.sinc(2 / shape) - 1 / np.sinc(1 / shape) ** 2), np.inf)


loglogistic = Family(
    "loglogistic",
    {"shape": POSITIVE, "scale": SCALE},
    ABOVE_ZERO,
    logpdf,
    tails=tails,
    start=lambda s: (1.8 / s.log.sd, s.median),
    single_peak=True,
    quantile=lambda p, shape, scale: scale * (p / (1 - p)) ** (1 / shape),
    mean=lambda shape, scale: np.where(shape > 1, scale / np.sinc(1 / shape), np.inf),
    variance=variance,
    entropy=lambda shape, scale: np.log(scale) - np.log(shape) + 2,
    scipy=lambda stats, shape, scale: stats.fisk(shape, scale=scale),
    special_case_of=("burr",),
)
