"""The Pareto, type I: a power law above `scale`."""

import numpy as np

from thetahat.families.catalog.lomax import lomax
from thetahat.families.domains import ABOVE_ZERO, POSITIVE, SCALE
from thetahat.families.family import Family
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr


def logsf(x: Expr, shape: Expr, scale: Expr) -> Expr:
    return m.where(x < scale, 0, -shape * m.log_ratio(x, scale))


pareto = Family(
    "pareto",
    {"shape": POSITIVE, "scale": SCALE.at("min")},
    ABOVE_ZERO,
    lambda x, shape, scale: m.where(x < scale, -m.inf, logsf(x, shape, scale) + m.log(shape) - m.log(x)),
    logsf=logsf,
    start=lambda s: (1 / s.log.sd, s.min),
    single_peak=True,
    quantile=lambda p, shape, scale: scale * np.exp(-np.log1p(-p) / shape),
    mean=lambda shape, scale: np.where(shape > 1, scale * shape / (shape - 1), np.inf),
    variance=lomax.variance,
    scipy=lambda stats, shape, scale: stats.pareto(shape, scale=scale),
)
