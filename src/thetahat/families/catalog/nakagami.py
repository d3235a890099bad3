"""The Nakagami: X² is gamma with mean scale²."""

import numpy as np
import scipy

from thetahat.families.catalog.gamma import guess_shape
from thetahat.families.domains import ABOVE_ZERO, POSITIVE, SCALE
from thetahat.families.family import Family
from thetahat.families.kl import gamma_kl
from thetahat.families.special import digamma_gap, log_gamma_entropy
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import gamma_constant, gamma_tails
from thetahat.typing import Floats


def logpdf(x: Expr, shape: Expr, scale: Expr) -> Expr:
    ratio = x / scale
    divergence = (ratio - 1) * (ratio + 1) - 2 * m.log(ratio)
    return (gamma_constant(shape) + m.LOG_2) - shape * divergence - m.log(x)


def _mean_ratio(shape: Floats) -> Floats:
    """Return the mean over the scale."""
    return scipy.special.poch(shape, 0.5) / np.sqrt(shape)


def kl(shape: Floats, scale: Floats, other_shape: Floats, other_scale: Floats) -> Floats:
    return gamma_kl(shape, other_shape, (scale / other_scale) ** 2 * other_shape / shape)


nakagami = Family(
    "nakagami",
    {"shape": POSITIVE, "scale": SCALE},
    ABOVE_ZERO,
    logpdf,
    tails=lambda x, shape, scale: gamma_tails(shape, 2 * m.log_ratio(x, scale)),
    start=lambda s: (guess_shape(s.log, power=2), np.hypot(s.mean, s.sd)),
    single_peak=True,
    quantile=lambda p, shape, scale: scale * np.sqrt(scipy.special.gammaincinv(shape, p) / shape),
    mean=lambda shape, scale: scale * _mean_ratio(shape),
    variance=lambda shape, scale: scale**2 * (1 - _mean_ratio(shape) ** 2),
    sample=lambda rng, size, shape, scale: scale * np.sqrt(rng.standard_gamma(shape, size) / shape),
    entropy=lambda shape, scale: np.log(scale / 2) + log_gamma_entropy(shape) - digamma_gap(shape) / (2 * shape),
    scipy=lambda stats, shape, scale: stats.nakagami(shape, scale=scale),
    kl_divergence=kl,
)
