"""The inverse gamma: scale/X is gamma."""

import numpy as np
import scipy

from thetahat.families.catalog.gamma import guess_shape
from thetahat.families.domains import ABOVE_ZERO, POSITIVE, SCALE
from thetahat.families.family import Family
from thetahat.families.kl import gamma_kl
from thetahat.families.special import log_gamma_entropy
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import gamma_constant, gamma_tails


def logpdf(x: Expr, shape: Expr, scale: Expr) -> Expr:
    return gamma_constant(shape) - shape * m.divergence(scale / shape / x) - m.log(x)


inverse_gamma = Family(
    "inverse_gamma",
    {"shape": POSITIVE, "scale": SCALE},
    ABOVE_ZERO,
    logpdf,
    tails=lambda x, shape, scale: gamma_tails(shape, m.log_ratio(scale / shape, x))[::-1],
    start=lambda s: (guess_shape(s.log), guess_shape(s.log) / s.average(1 / s.values)),
    single_peak=True,
    quantile=lambda p, shape, scale: scale / scipy.special.gammainccinv(shape, p),
    mean=lambda shape, scale: np.where(shape > 1, scale / (shape - 1), np.inf),
    variance=lambda shape, scale: np.where(shape > 2, (scale / (shape - 1)) ** 2 / (shape - 2), np.inf),
    sample=lambda rng, size, shape, scale: scale / rng.standard_gamma(shape, size),
    entropy=lambda shape, scale: np.log(scale) + log_gamma_entropy(shape) - scipy.special.digamma(shape),
    scipy=lambda stats, shape, scale: stats.invgamma(shape, scale=scale),
    kl_divergence=lambda shape, scale, other_shape, other_scale: gamma_kl(shape, other_shape, other_scale / scale),
)
