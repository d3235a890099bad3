"""The uniform distribution on an interval."""

from collections.abc import Collection

import numpy as np

from thetahat.families.domains import LOCATION, REAL_LINE
from thetahat.families.family import Family
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import ABOVE_ALL, BELOW_ALL, Tails, choose
from thetahat.typing import Floats


def tails(x: Expr, low: Expr, high: Expr) -> Tails:
    inside = m.log((x - low) / (high - low)), m.log((high - x) / (high - low))
    return choose(low < high, choose(x <= low, BELOW_ALL, choose(x >= high, ABOVE_ALL, inside)), (m.nan, m.nan))


def unbiased(n: Floats, fixed: Collection[str], low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Move each free end out by one gap: the rows cut the range into n + 1 gaps, alike on average."""
    gap = (high - low) / (n - 1 + len(fixed))
    return (low if "low" in fixed else low - gap), (high if "high" in fixed else high + gap)


uniform = Family(
    "uniform",
    {"low": LOCATION.at("min"), "high": LOCATION.at("max")},
    REAL_LINE,
    lambda x, low, high: m.where((x >= low) & (x <= high), -m.log(high - low), -m.inf),
    tails=tails,
    start=lambda s: (s.min, s.max),
    single_peak=True,
    unbiased=unbiased,
    linear_in=lambda x: x,
    quantile=lambda p, low, high: low + p * (high - low),
    mean=lambda low, high: (low + high) / 2,
    variance=lambda low, high: (high - low) ** 2 / 12,
    entropy=lambda low, high: np.log(high - low),
    scipy=lambda stats, low, high: stats.uniform(low, high - low),
)
