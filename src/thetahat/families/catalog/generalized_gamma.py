"""The generalised gamma in Prentice's form: lognormal at q = 0, Weibull at q = 1, gamma at q = scale."""

from typing import Any

import numpy as np

from thetahat.families.catalog.pareto import logsf as pareto_logsf
from thetahat.families.catalog.pareto import pareto
from thetahat.families.domains import ABOVE_ZERO, POSITIVE, REAL, SCALE
from thetahat.families.family import Family, Limit
from thetahat.families.sketch import Sketch
from thetahat.families.special import digamma_gap, scaled_log_gamma_entropy
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import Tails, by_quadrature


def _standard(w: Expr, q: Expr) -> Expr:
    remainder = m.where(q * q < 1 / 9, m.stirling_series(q * q), m.stirling(1 / (q * q)))
    return -(w * w * m.exp_remainder(q * w)) - (m.LOG_SQRT_2PI + remainder)


def tails(x: Expr, loc: Expr, scale: Expr, q: Expr) -> Tails:
    return by_quadrature(lambda w: _standard(w, q), (m.log(x) - loc) / scale, width=1 / m.sqrt(1 + q * q))


def start(s: Sketch) -> list[tuple]:
    near_limits = [(end, s.log.sd / 6, q) for end, q in ((s.log.max, 6), (s.log.min, -6))]
    return [(s.log.mean, s.log.sd, 0), *near_limits]


def sample(rng: np.random.Generator, size: Any, loc: Any, scale: Any, q: Any) -> Any:
    shape = 1 / np.maximum(q * q, 1e-16)
    log_gamma = np.log(rng.standard_gamma(shape + 1, size) / shape) - rng.standard_exponential(size) / shape
    return np.exp(loc + scale * np.copysign(np.sqrt(shape), q) * log_gamma)


def as_scipy(stats: Any, loc: Any, scale: Any, q: Any) -> Any:
    if np.all(q == 0):
        return stats.lognorm(scale, scale=np.exp(loc))
    return stats.gengamma(q**-2, q / scale, scale=np.exp(loc + scale / q * np.log(q * q)))


_power_function = Family(
    "power_function",
    {"shape": POSITIVE, "scale": SCALE.at("max")},
    ABOVE_ZERO,
    lambda x, shape, scale: pareto.logpdf(1 / x, shape, 1 / scale) - 2 * m.log(x),
    logcdf=lambda x, shape, scale: pareto_logsf(1 / x, shape, 1 / scale),
    start=lambda s: (1 / s.log.sd, s.max),
    single_peak=True,
    quantile=lambda p, shape, scale: scale * p ** (1 / shape),
    scipy=lambda stats, shape, scale: stats.powerlaw(shape, scale=scale),
)


def entropy(loc: np.ndarray, scale: np.ndarray, q: np.ndarray) -> np.ndarray:
    shape = 1 / (q * q)
    mean_log = loc - scale * q * digamma_gap(shape)
    return mean_log + np.log(scale) + scaled_log_gamma_entropy(shape)


generalized_gamma = Family(
    "generalized_gamma",
    {"loc": REAL, "scale": POSITIVE, "q": REAL},
    ABOVE_ZERO,
    lambda x, loc, scale, q: _standard((m.log(x) - loc) / scale, q) - m.log(scale) - m.log(x),
    tails=tails,
    start=start,
    limits=[
        Limit(family, loc=lambda shape, scale: np.log(scale), scale=0, q=q)
        for family, q in ((_power_function, m.inf), (pareto, -m.inf))
    ],
    sample=sample,
    log_link="identity",
    priors={"loc": "flat", "scale": "jeffreys", "q": "normal(0, 1.5)"},
    entropy=entropy,
    scipy=as_scipy,
)
