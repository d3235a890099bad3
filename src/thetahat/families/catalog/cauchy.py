"""The Cauchy: Student's t with one degree of freedom."""

import numpy as np

from thetahat.families.domains import LOCATION, REAL_LINE, SCALE
from thetahat.families.family import Family
from thetahat.families.special import log1p_square
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import Tails, from_smaller
from thetahat.typing import Floats


def logpdf(x: Expr, loc: Expr, scale: Expr) -> Expr:
    z = (x - loc) / scale
    return -log1p_square(z) - (m.log(scale) + m.log(m.pi))


def tails(x: Expr, loc: Expr, scale: Expr) -> Tails:
    z = (x - loc) / scale
    angle = m.where(abs(z) < 1, m.pi / 2 - m.arctan(abs(z)), m.arctan(1 / abs(z)))
    return from_smaller(z > 0, m.log(angle / m.pi))


def quantile(p: Floats, loc: Floats, scale: Floats) -> Floats:
    return loc + scale * np.sin(np.pi * (p - 0.5)) / np.sin(np.pi * np.minimum(p, 1 - p))


cauchy = Family(
    "cauchy",
    {"loc": LOCATION, "scale": SCALE},
    REAL_LINE,
    logpdf,
    tails=tails,
    start=lambda s: (s.median, 0.67 * s.spread),
    quantile=quantile,
    mean=lambda loc, scale: np.nan,
    variance=lambda loc, scale: np.nan,
    entropy=lambda loc, scale: np.log(scale) + np.log(4 * np.pi),
    scipy=lambda stats, loc, scale: stats.cauchy(loc, scale),
    special_case_of=("student_t",),
)
