"""The log-Pearson III: the natural logarithm of X is `pearson3`. At skew 0 it is the lognormal."""

import numpy as np

from thetahat.families.catalog import pearson3
from thetahat.families.domains import ABOVE_ZERO, POSITIVE, REAL
from thetahat.families.family import Family
from thetahat.kernels import math as m
from thetahat.typing import Floats


def _log_moment(order: int, sdlog: Floats, skew: Floats) -> Floats:
    """Return the log of a moment at meanlog 0, from the gamma's generating function. It is smooth through skew 0."""
    u = order * sdlog * skew / 2
    series = np.polynomial.polynomial.polyval(u, [1 / (i + 2) for i in range(8)])
    factor = np.where(abs(u) < 0.01, series, -(np.log1p(-u) + u) / (u * u))
    return np.where(u >= 1, np.inf, (order * sdlog) ** 2 * factor)


def mean(meanlog: Floats, sdlog: Floats, skew: Floats) -> Floats:
    return np.exp(meanlog + _log_moment(1, sdlog, skew))


def variance(meanlog: Floats, sdlog: Floats, skew: Floats) -> Floats:
    first, second = _log_moment(1, sdlog, skew), _log_moment(2, sdlog, skew)
    return np.where(second == np.inf, np.inf, np.exp(2 * (meanlog + first)) * np.expm1(second - 2 * first))


log_pearson3 = Family(
    "log_pearson3",
    {"meanlog": REAL, "sdlog": POSITIVE, "skew": REAL},
    ABOVE_ZERO,
    lambda x, meanlog, sdlog, skew: pearson3.logpdf(m.log(x), meanlog, sdlog, skew) - m.log(x),
    tails=lambda x, meanlog, sdlog, skew: pearson3.tails(m.log(x), meanlog, sdlog, skew),
    start=lambda s: pearson3.start(s.log),
    quantile=lambda p, meanlog, sdlog, skew: np.exp(meanlog + sdlog * pearson3.frequency_factor(p, skew)),
    mean=mean,
    variance=variance,
    sample=lambda rng, size, *params: np.exp(pearson3.sample(rng, size, *params)),
    log_link="identity",
    priors={"meanlog": "flat", "sdlog": "jeffreys", "skew": "normal(0, 1)"},
    for_extremes=True,
)
