"""The Gumbel distribution of maxima."""

import numpy as np

from thetahat.families.declaration import Guess
from thetahat.families.domains import LOCATION, REAL_LINE, SCALE
from thetahat.families.family import Family
from thetahat.families.sketch import Sketch
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import from_log_hazard


def logpdf(x: Expr, loc: Expr, scale: Expr) -> Expr:
    z = (x - loc) / scale
    return -(z + m.exp(-z)) - m.log(scale)


def start(s: Sketch) -> Guess:
    scale = np.maximum(0.78 * s.sd, (s.mean - s.min) / 10)  # a low outlier must not overflow
    return s.mean - np.euler_gamma * scale, scale


gumbel = Family(
    "gumbel",
    {"loc": LOCATION, "scale": SCALE},
    REAL_LINE,
    logpdf,
    tails=lambda x, loc, scale: from_log_hazard(-(x - loc) / scale)[::-1],
    start=start,
    single_peak=True,
    quantile=lambda p, loc, scale: loc - scale * np.log(-np.log(p)),
    mean=lambda loc, scale: loc + np.euler_gamma * scale,
    variance=lambda loc, scale: (np.pi * scale) ** 2 / 6,
    entropy=lambda loc, scale: np.log(scale) + np.euler_gamma + 1,
    scipy=lambda stats, loc, scale: stats.gumbel_r(loc, scale),
    special_case_of=("gev",),
    for_extremes=True,
)
