"""The size of a normal variable with mean 0."""

import math

import numpy as np
import scipy

from thetahat.families.catalog.normal import normal
from thetahat.families.domains import FROM_ZERO, SCALE
from thetahat.families.family import Family
from thetahat.families.kl import ratio_kl
from thetahat.families.special import NORMAL_ENTROPY
from thetahat.kernels import math as m
from thetahat.kernels.calculus import polynomial
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import Tails, from_smaller


def tails(x: Expr, scale: Expr) -> Tails:
    z = x / scale
    series = [(-0.5) ** i / (math.factorial(i) * (2 * i + 1)) for i in range(12)]  # of erf, where 1 − sf would cancel
    lower = m.log(z * polynomial(z * z, series)) + (m.LOG_2 - m.LOG_SQRT_2PI)
    return from_smaller(z > 0.5, m.where(z > 0.5, m.log_ndtr(-z) + m.LOG_2, lower))


half_normal = Family(
    "half_normal",
    {"scale": SCALE},
    FROM_ZERO,
    lambda x, scale: normal.logpdf(x, 0, scale) + m.LOG_2,
    tails=tails,
    start=lambda s: (1.25 * s.mean,),
    single_peak=True,
    quantile=lambda p, scale: scale * np.sqrt(2) * scipy.special.erfinv(p),
    mean=lambda scale: scale * np.sqrt(2 / np.pi),
    variance=lambda scale: (1 - 2 / np.pi) * scale**2,
    entropy=lambda scale: np.log(scale / 2) + NORMAL_ENTROPY,
    scipy=lambda stats, scale: stats.halfnorm(scale=scale),
    kl_divergence=lambda scale, other_scale: ratio_kl((scale / other_scale) ** 2) / 2,
)
