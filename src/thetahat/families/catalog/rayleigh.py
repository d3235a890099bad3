"""The Rayleigh distribution."""

import numpy as np

from thetahat.families.domains import ABOVE_ZERO, SCALE
from thetahat.families.family import Family
from thetahat.families.kl import ratio_kl
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import from_log_hazard


def logsf(x: Expr, scale: Expr) -> Expr:
    return -0.5 * (x / scale) ** 2


rayleigh = Family(
    "rayleigh",
    {"scale": SCALE},
    ABOVE_ZERO,
    lambda x, scale: logsf(x, scale) + m.log(x) - 2 * m.log(scale),
    logcdf=lambda x, scale: from_log_hazard(2 * m.log(x / scale) - m.LOG_2)[0],
    logsf=logsf,
    start=lambda s: (0.8 * s.mean,),
    single_peak=True,
    quantile=lambda p, scale: scale * np.sqrt(-2 * np.log1p(-p)),
    mean=lambda scale: scale * np.sqrt(np.pi / 2),
    variance=lambda scale: (2 - np.pi / 2) * scale**2,
    entropy=lambda scale: np.log(scale) + (np.euler_gamma - m.LOG_2) / 2 + 1,
    scipy=lambda stats, scale: stats.rayleigh(scale=scale),
    special_case_of=("weibull", "nakagami"),
    kl_divergence=lambda scale, other_scale: ratio_kl((scale / other_scale) ** 2),
)
