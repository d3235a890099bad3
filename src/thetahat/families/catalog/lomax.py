"""The Lomax: a Pareto moved to start at 0."""

import numpy as np

from thetahat.families.catalog.exponential import exponential
from thetahat.families.domains import FROM_ZERO, POSITIVE, SCALE
from thetahat.families.family import Family
from thetahat.families.limits import Extent, Limit
from thetahat.kernels import math as m
from thetahat.typing import Floats, Numbers


def variance(shape: Floats, scale: Floats) -> Floats:
    return np.where(shape > 2, (scale / (shape - 1)) ** 2 * shape / (shape - 2), np.inf)


def _distance_to_exponential(extent: Extent, shape: Floats, scale: Floats) -> Floats:
    return 1 / shape


def _near_exponential(extent: Extent, distance: float, scale: Floats) -> tuple[Numbers, ...]:
    return 1 / distance, scale / distance


_exponential = Limit(exponential, shapes={"scale": "scale"}, shape=m.inf, scale=m.inf)


lomax = Family(
    "lomax",
    {"shape": POSITIVE, "scale": SCALE},
    FROM_ZERO,
    lambda x, shape, scale: m.log(shape / scale) - (shape + 1) * m.log1p(x / scale),
    logsf=lambda x, shape, scale: -shape * m.log1p(x / scale),
    start=lambda s: [(1, np.where(s.median > 0, s.median, s.mean)), (10, 9 * s.mean)],
    limits=[_exponential.approached(_distance_to_exponential, _near_exponential)],
    quantile=lambda p, shape, scale: scale * np.expm1(-np.log1p(-p) / shape),
    mean=lambda shape, scale: np.where(shape > 1, scale / (shape - 1), np.inf),
    variance=variance,
    priors={"shape": "lognormal(1, 1.5)"},
    entropy=lambda shape, scale: np.log(scale) - np.log(shape) + 1 / shape + 1,
    scipy=lambda stats, shape, scale: stats.lomax(shape, scale=scale),
    special_case_of=("burr",),
)
