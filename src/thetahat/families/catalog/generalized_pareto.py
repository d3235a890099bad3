"""The generalised Pareto distribution of excesses over a threshold. A positive shape is a heavy tail."""

import numpy as np

from thetahat.families.catalog.gev import reduced, unreduced
from thetahat.families.declaration import Guess
from thetahat.families.domains import FROM_ZERO, REAL, SCALE
from thetahat.families.family import Family
from thetahat.families.sketch import Sketch
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr


def logsf(x: Expr, shape: Expr, scale: Expr) -> Expr:
    """`reduced` is log(1 + shape·z) / shape, which here is a standard exponential."""
    return m.where(shape * (x / scale) > -1, -reduced(x / scale, shape), -m.inf)


def logpdf(x: Expr, shape: Expr, scale: Expr) -> Expr:
    return m.where(shape * (x / scale) > -1, -(1 + shape) * reduced(x / scale, shape) - m.log(scale), -m.inf)


def start(s: Sketch) -> list[Guess]:
    """Guess the exponential, and a tail so heavy that the scale is that of the smallest values."""
    low = np.where(s.quantile(0.1) > 0, s.quantile(0.1), s.mean / 10)
    shape_at_low = s.average(np.log1p(s.values / low[:, None]))  # for each group, which is a row of `values`
    return [(0, s.mean), (shape_at_low, low)]


generalized_pareto = Family(
    "generalized_pareto",
    {"shape": REAL, "scale": SCALE},
    FROM_ZERO,
    logpdf,
    logsf=logsf,
    start=start,
    quantile=lambda p, shape, scale: scale * unreduced(-np.log1p(-p), shape),
    mean=lambda shape, scale: np.where(shape < 1, scale / (1 - shape), np.inf),
    variance=lambda shape, scale: np.where(shape < 0.5, (scale / (1 - shape)) ** 2 / (1 - 2 * shape), np.inf),
    priors={"shape": "normal(0, 0.5)"},
    entropy=lambda shape, scale: np.log(scale) + shape + 1,
    scipy=lambda stats, shape, scale: stats.genpareto(shape, scale=scale),
    for_extremes=True,
    for_excesses=True,
)
