"""The inverse Gaussian, or Wald distribution."""

import numpy as np
import scipy

from thetahat.families.catalog.inverse_gamma import inverse_gamma
from thetahat.families.domains import ABOVE_ZERO, SCALE
from thetahat.families.family import Family
from thetahat.families.kl import ratio_kl
from thetahat.families.limits import Limit
from thetahat.families.numerics import LogTails
from thetahat.families.special import NORMAL_ENTROPY, scaled_exp1
from thetahat.kernels import direct
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import Tails, by_quadrature, or_direct
from thetahat.typing import Floats


def logpdf(x: Expr, mean: Expr, shape: Expr) -> Expr:
    distance = m.divergence(x / mean) + m.divergence(mean / x)  # (x − mean)²/(x·mean)
    return (0.5 * m.log(shape) - m.LOG_SQRT_2PI) - 1.5 * m.log(x) - shape / mean / 2 * distance


def tails(x: Expr, mean: Expr, shape: Expr) -> Tails:
    ratio = shape / mean

    def log_density(t: Expr) -> Expr:  # of log(X/mean)
        return 0.5 * (m.log(ratio) - t + ratio * m.expm1(t) * m.expm1(-t)) - m.LOG_SQRT_2PI

    return or_direct(by_quadrature(log_density, m.log_ratio(x, mean)), _direct_tails, x, mean, shape)


def _direct_tails(x: Floats, mean: Floats, shape: Floats) -> LogTails:
    """Return the tails as two of a normal's, which are added below the mean and subtracted above it."""
    root = np.sqrt(shape / (2 * x))
    near, far = root * (abs(x - mean) / mean), root * ((x + mean) / mean)
    is_upper = x > mean
    first, second = scipy.special.erfcx(near), scipy.special.erfcx(far)
    both = first + np.where(is_upper, -second, second)
    return direct.from_tail(is_upper, 0.5 * np.exp(-near * near) * both, both > direct.LEAST_SHARE * first)


def entropy(mean: Floats, shape: Floats) -> Floats:
    mean_log = np.log(mean) - scaled_exp1(2 * shape / mean)
    return 1.5 * mean_log - 0.5 * np.log(shape) + NORMAL_ENTROPY


def kl(mean: Floats, shape: Floats, other_mean: Floats, other_shape: Floats) -> Floats:
    return (ratio_kl(other_shape / shape) + other_shape / mean * (mean / other_mean - 1) ** 2) / 2


def _shape_in_limit(shape: Floats, scale: Floats) -> Floats:
    return 2 * scale


inverse_gaussian = Family(
    "inverse_gaussian",
    {"mean": SCALE, "shape": SCALE},
    ABOVE_ZERO,
    logpdf,
    tails=tails,
    start=lambda s: (s.mean, s.median / s.log.sd**2),
    single_peak=True,
    mean_of=lambda count, mean, shape: (mean, shape * count),
    limits=[Limit(inverse_gamma, holding={"shape": 0.5}, mean=m.inf, shape=_shape_in_limit)],
    mean=lambda mean, shape: mean,
    variance=lambda mean, shape: mean**2 * (mean / shape),
    sample=lambda rng, size, mean, shape: rng.wald(mean, shape, size),
    priors={"mean": 1},
    entropy=entropy,
    scipy=lambda stats, mean, shape: stats.invgauss(mean / shape, scale=shape),
    kl_divergence=kl,
)
