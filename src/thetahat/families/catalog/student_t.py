"""Student's t with a location and a scale."""

import numpy as np
import scipy

from thetahat.families.catalog.normal import normal
from thetahat.families.domains import LOCATION, POSITIVE, REAL_LINE, SCALE
from thetahat.families.family import Family
from thetahat.families.limits import Extent, Limit
from thetahat.families.numerics import LogTails
from thetahat.families.special import NORMAL_ENTROPY, digamma_gap, log1p_square, scaled_log_gamma_entropy
from thetahat.kernels import direct, fractions
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import Tails, by_quadrature, from_smaller, or_direct, or_quicker
from thetahat.typing import Floats, Numbers


def _log_height(df: Expr) -> Expr:
    """Return the standard log density at 0."""
    return m.log_rising(df / 2, 0.5) - m.LOG_SQRT_2PI


def logpdf(x: Expr, df: Expr, loc: Expr, scale: Expr) -> Expr:
    z = (x - loc) / scale
    return (_log_height(df) - m.log(scale)) - (df + 1) / 2 * log1p_square(z * (1 / m.sqrt(df)))


def tails(x: Expr, df: Expr, loc: Expr, scale: Expr) -> Tails:
    def log_density(t: Expr) -> Expr:  # of arcsinh(z/√df), whose tails are exponential
        grown = m.expm1(abs(t))
        log_cosh = m.where(abs(t) < 20, m.log1p(grown * grown / (2 + 2 * grown)), abs(t) - m.LOG_2)
        return _log_height(df) + 0.5 * m.log(df) - df * log_cosh

    z = (x - loc) / scale
    integrated = by_quadrature(log_density, m.arcsinh(z / m.sqrt(df)))
    return or_direct(or_quicker(integrated, _tails_by_fraction, df, z), _direct_tails, df, z)


def _direct_tails(df: Floats, z: Floats) -> LogTails:
    return direct.from_tail(z > 0, scipy.special.stdtr(df, -abs(z)), direct.HAS_BOOST_DISTRIBUTIONS)


def _tails_by_fraction(df: Expr, z: Expr) -> Tails:
    """Return the tails from those of df/(df + Z²), which is a beta."""
    square = z * z
    x, y = df / (df + square), square / (df + square)
    log_front = _log_height(df) + m.log(abs(z)) - (df + 1) / 2 * m.log1p(square / df)
    is_inner, log_share = fractions.beta_tail(df / 2, 0.5, x, y, (df * y - x) / 2, log_front)
    log_outer = m.where(is_inner, m.log1p(-m.exp(log_share)), log_share)
    return from_smaller(z > 0, log_outer - m.LOG_2)


def quantile(p: Floats, df: Floats, loc: Floats, scale: Floats) -> Floats:
    smaller = np.minimum(p, 1 - p)
    size = -scipy.special.stdtrit(df, smaller) if np.any(smaller) else 0 * df  # it is slow to find an infinity
    return loc + scale * np.sign(p - 0.5) * np.where(smaller == 0, np.inf, size)


def entropy(df: Floats, loc: Floats, scale: Floats) -> Floats:
    """Return the usual formula, regrouped so that no large terms cancel."""
    half = df / 2
    from_gammas = scaled_log_gamma_entropy(half) - scaled_log_gamma_entropy(half + 0.5)
    return np.log(scale) + NORMAL_ENTROPY + 0.5 * np.log1p(1 / df) + from_gammas + digamma_gap(half) / df


def _distance_to_normal(extent: Extent, df: Floats, loc: Floats, scale: Floats) -> Floats:
    return 1 / df


def _near_normal(extent: Extent, distance: float, mean: Floats, sd: Floats) -> tuple[Numbers, ...]:
    return 1 / distance, mean, sd


student_t = Family(
    "student_t",
    {"df": POSITIVE, "loc": LOCATION, "scale": SCALE},
    REAL_LINE,
    logpdf,
    tails=tails,
    start=lambda s: [(2.5, s.median, 0.8 * s.spread), (12, s.mean, 0.9 * s.sd)],
    limits=[Limit(normal, df=m.inf, loc="mean", scale="sd").approached(_distance_to_normal, _near_normal)],
    quantile=quantile,
    mean=lambda df, loc, scale: np.where(df > 1, loc, np.nan),
    variance=lambda df, loc, scale: np.where(df > 2, scale**2 * df / (df - 2), np.where(df > 1, np.inf, np.nan)),
    sample=lambda rng, size, df, loc, scale: loc + scale * rng.standard_t(df, size),
    priors={"df": "lognormal(2.3, 1.25)"},
    entropy=entropy,
    scipy=lambda stats, df, loc, scale: stats.t(df, loc, scale),
)
