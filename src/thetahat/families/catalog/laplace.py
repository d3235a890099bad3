"""The Laplace, or double exponential."""

from collections.abc import Collection

import numpy as np

from thetahat.families.domains import LOCATION, REAL_LINE, SCALE
from thetahat.families.family import Family
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import from_smaller
from thetahat.typing import Floats


def logpdf(x: Expr, loc: Expr, scale: Expr) -> Expr:
    return -abs(x - loc) / scale - (m.log(scale) + m.LOG_2)


def unbiased(n: Floats, fixed: Collection[str], loc: Floats, scale: Floats) -> tuple[Floats, Floats]:
    """Correct the scale, whose deviations from the median fall short by about half a row."""
    return loc, scale if fixed else scale * n / (n - 0.5)


laplace = Family(
    "laplace",
    {"loc": LOCATION.at("median"), "scale": SCALE},
    REAL_LINE,
    logpdf,
    tails=lambda x, loc, scale: from_smaller(x - loc > 0, -abs(x - loc) / scale - m.LOG_2),
    start=lambda s: (s.median, 0.7 * s.sd),
    single_peak=True,
    unbiased=unbiased,
    quantile=lambda p, loc, scale: loc + scale * np.where(p < 0.5, np.log(2 * p), -np.log(2 * (1 - p))),
    mean=lambda loc, scale: loc,
    variance=lambda loc, scale: 2 * scale**2,
    entropy=lambda loc, scale: np.log(scale) + m.LOG_2 + 1,
    scipy=lambda stats, loc, scale: stats.laplace(loc, scale),
    is_l1_penalty=True,
    has_absolute_loss=True,
)
