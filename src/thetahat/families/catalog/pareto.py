"""The Pareto, type I: a power law above `scale`."""

from collections.abc import Collection

import numpy as np

from thetahat.families.catalog.lomax import lomax
from thetahat.families.domains import ABOVE_ZERO, POSITIVE, SCALE
from thetahat.families.family import Family
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.typing import Floats


def logsf(x: Expr, shape: Expr, scale: Expr) -> Expr:
    return m.where(x < scale, 0, -shape * m.log_ratio(x, scale))


def unbiased(n: Floats, fixed: Collection[str], shape: Floats, scale: Floats) -> tuple[Floats, Floats]:
    """Correct for complete data, where n over the estimated shape is gamma and independent of the least value."""
    df = n if "scale" in fixed else n - 1
    least = 1 - 1 / ((n if "shape" in fixed else df) * shape)
    return (
        shape if "shape" in fixed else np.where(df > 1, shape * (df - 1) / n, np.nan),
        scale if "scale" in fixed else np.where(least > 0, scale * least, np.nan),
    )


pareto = Family(
    "pareto",
    {"shape": POSITIVE, "scale": SCALE.at("min")},
    ABOVE_ZERO,
    lambda x, shape, scale: m.where(x < scale, -m.inf, logsf(x, shape, scale) + m.log(shape) - m.log(x)),
    logsf=logsf,
    start=lambda s: (1 / s.log.sd, s.min),
    single_peak=True,
    unbiased=unbiased,
    linear_in=np.log,
    quantile=lambda p, shape, scale: scale * np.exp(-np.log1p(-p) / shape),
    mean=lambda shape, scale: np.where(shape > 1, scale * shape / (shape - 1), np.inf),
    variance=lomax.variance,
    entropy=lomax.entropy,
    scipy=lambda stats, shape, scale: stats.pareto(shape, scale=scale),
)
