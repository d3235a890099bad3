"""The generalised gamma in Prentice's form: lognormal at q = 0, Weibull at q = 1, gamma at q = scale."""

from functools import partial
from types import ModuleType

import numpy as np
import scipy

from thetahat.families.catalog.pareto import logsf as pareto_logsf
from thetahat.families.catalog.pareto import pareto
from thetahat.families.declaration import Guess
from thetahat.families.domains import ABOVE_ZERO, POSITIVE, REAL, SCALE
from thetahat.families.family import Family
from thetahat.families.limits import Extent, Limit
from thetahat.families.sketch import Sketch
from thetahat.families.special import digamma_gap, scaled_log_gamma_entropy, stirling_remainder
from thetahat.kernels import math as m
from thetahat.kernels.arrays import GAUSS_NODES, GAUSS_WEIGHTS
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import Tails, by_quadrature, choose, with_gamma_shortcuts
from thetahat.typing import Floats, Numbers

SLIGHT_Q = 0.003  # below it the series for a quantile is more exact than the inverse of the gamma function


def standard_log_gamma(w: Expr, q: Expr) -> Expr:
    """Return the log density of w = (log x − loc)/scale, in a form that is smooth through q = 0."""
    remainder = m.where(q * q < 1 / 9, m.stirling_series(q * q), m.stirling(1 / (q * q)))
    return -(w * w * m.exp_remainder(q * w)) - (m.LOG_SQRT_2PI + remainder)


def standard_tails(w: Expr, q: Expr) -> Tails:
    """Return the tails of w. They are those of the gamma exp(q·w), whose shape is 1/q², and swap where q < 0."""
    size, turned = m.where(q < 0, -q, q), m.where(q < 0, -w, w)
    tails = by_quadrature(lambda t: standard_log_gamma(t, size), turned, width=1 / m.sqrt(1 + q * q))
    tails = with_gamma_shortcuts(tails, 1 / (q * q), q * w)
    return choose(q < 0, tails[::-1], tails)


def standard_quantile(p: Floats, q: Floats) -> Floats:
    """Return the quantile of w. For a slight q it is from Cornish and Fisher's series for the gamma."""
    shape, z = 1 / (q * q), scipy.special.ndtri(p)
    of_gamma = np.nan * (p + q)
    for is_own, inverse in ((q > 0, scipy.special.gammaincinv), (q < 0, scipy.special.gammainccinv)):
        if np.any(is_own):
            of_gamma = np.where(is_own, inverse(shape, p), of_gamma)
    log_below = np.where(q > 0, np.log(p), np.log1p(-p))
    as_a_power = (log_below + scipy.special.gammaln(shape + 1)) / shape - np.log(shape)  # where the gamma underflows
    w = np.where(of_gamma < 1e-100, as_a_power, np.log(of_gamma / shape)) / q
    is_slight = abs(q) < SLIGHT_Q
    if not np.any(is_slight):
        return w
    terms = (
        z,
        (z**2 - 1) / 3,
        (z**3 - 7 * z) / 36,
        -(3 * z**4 + 7 * z**2 - 16) / 810,
        (9 * z**5 + 256 * z**3 - 433 * z) / 38880,
    )
    series = sum(term * q**order for order, term in enumerate(terms))
    return np.select([(q == 0) | np.isinf(z), is_slight], [z, np.log1p(q * series) / q], w)


def start(s: Sketch) -> list[Guess]:
    """Guess the lognormal, and a point near each of the two limits."""
    near_limits = [(end, s.log.sd / 6, q) for end, q in ((s.log.max, 6), (s.log.min, -6))]
    return [(s.log.mean, s.log.sd, 0), *near_limits]


def sample(rng: np.random.Generator, size: tuple[int, ...], loc: Floats, scale: Floats, q: Floats) -> Floats:
    """Draw a gamma's logarithm by way of the next shape up, so that it cannot underflow, and transform it."""
    shape = 1 / np.maximum(q * q, 1e-16)
    log_gamma = np.log(rng.standard_gamma(shape + 1, size) / shape) - rng.standard_exponential(size) / shape
    return np.exp(loc + scale * np.copysign(np.sqrt(shape), q) * log_gamma)


def as_scipy(stats: ModuleType, loc: Floats, scale: Floats, q: Floats) -> object:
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
    mean=lambda shape, scale: scale * shape / (shape + 1),
    variance=lambda shape, scale: (scale / (shape + 1)) ** 2 * shape / (shape + 2),
    scipy=lambda stats, shape, scale: stats.powerlaw(shape, scale=scale),
)


def _log_moment(scale: Floats, q: Floats) -> Floats:
    """Return log E exp(scale·w): a ratio of gamma functions, by Stirling's formula so that it is smooth at q = 0."""
    shape, u = 1 / (q * q), scale * q
    series = np.polynomial.polynomial.polyval(-u, [1 / ((i + 1) * (i + 2)) for i in range(8)])
    leading = np.where(abs(u) < 0.01, series, ((1 + u) * np.log1p(u) - u) / (u * u))
    remainders = stirling_remainder(shape * (1 + u)) - stirling_remainder(shape)
    return np.where(u <= -1, np.inf, scale**2 * leading - 0.5 * np.log1p(u) + remainders)


def variance(loc: Floats, scale: Floats, q: Floats) -> Floats:
    """Return the variance, from log E X² − 2·log E X, which is a second difference of log Γ.

    A short step would cancel, so there it is a weighted mean of the second derivative, by Gauss's rule.
    """
    first, second = _log_moment(scale, q), _log_moment(2 * scale, q)
    shape = 1 / np.maximum(q * q, 1e-100)
    step = (scale * q)[..., None]
    rising, falling = (
        scipy.special.zeta(2, shape[..., None] * (1 + step * at)) for at in (GAUSS_NODES, 2 - GAUSS_NODES)
    )
    integrated = scale**2 * shape * ((rising + falling) @ (GAUSS_NODES * GAUSS_WEIGHTS))
    difference = np.where(abs(scale * q) < 0.1, integrated, second - 2 * first)
    return np.where(second == np.inf, np.inf, np.exp(2 * (loc + first)) * np.expm1(difference))


def entropy(loc: Floats, scale: Floats, q: Floats) -> Floats:
    shape = 1 / (q * q)
    mean_log = loc - scale * q * digamma_gap(shape)
    return mean_log + np.log(scale) + scaled_log_gamma_entropy(shape)


def _loc_in_limit(shape: Floats, scale: Floats) -> Floats:
    return np.log(scale)


def _distance_to_power(side: int, extent: Extent, loc: Floats, scale: Floats, q: Floats) -> Floats:
    return extent.corner_unit / np.maximum(side * q, 0) ** 2


def _near_power(side: int, extent: Extent, distance: float, shape: Floats, scale: Floats) -> tuple[Numbers, ...]:
    size = np.sqrt(extent.corner_unit / distance)
    return np.log(scale), 1 / (shape * size), side * size


def _power_limit(family: Family, side: int) -> Limit:
    """Return the limit of an infinite q with this sign, where the density is a power of x."""
    limit = Limit(family, loc=_loc_in_limit, scale=0, q=side * m.inf)
    return limit.approached(partial(_distance_to_power, side), partial(_near_power, side))


generalized_gamma = Family(
    "generalized_gamma",
    {"loc": REAL, "scale": POSITIVE, "q": REAL},
    ABOVE_ZERO,
    lambda x, loc, scale, q: standard_log_gamma((m.log(x) - loc) / scale, q) - m.log(scale) - m.log(x),
    tails=lambda x, loc, scale, q: standard_tails((m.log(x) - loc) / scale, q),
    start=start,
    limits=[_power_limit(_power_function, 1), _power_limit(pareto, -1)],
    quantile=lambda p, loc, scale, q: np.exp(loc + scale * standard_quantile(p, q)),
    mean=lambda loc, scale, q: np.exp(loc + _log_moment(scale, q)),
    variance=variance,
    sample=sample,
    log_link="identity",
    priors={"loc": "flat", "scale": "jeffreys", "q": "normal(0, 1.5)"},
    entropy=entropy,
    scipy=as_scipy,
)
