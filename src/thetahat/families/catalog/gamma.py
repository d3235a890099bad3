"""The gamma distribution."""

import numpy as np
import scipy

from thetahat.families.declaration import Form, Value
from thetahat.families.domains import ABOVE_ZERO, POSITIVE, SCALE
from thetahat.families.family import Family
from thetahat.families.kl import gamma_kl
from thetahat.families.sketch import Sketch
from thetahat.families.special import log_gamma_entropy
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import gamma_constant, gamma_tails
from thetahat.typing import Floats


def logpdf(x: Expr, shape: Expr, scale: Expr) -> Expr:
    return gamma_constant(shape) - shape * m.divergence(x / (shape * scale)) - m.log(x)


def guess_shape(log_values: Sketch, power: float = 1) -> Floats:
    """Guess the shape of a gamma X^power, from the variance of its logarithm, which is near 1/shape + 1/shape²."""
    variance = (power * log_values.sd) ** 2
    return (1 + np.sqrt(1 + 3 * variance)) / (2 * variance)


def from_mean(mean: Value, shape: Value) -> tuple[Value, Value]:
    return shape, mean / shape


def to_mean(shape: Value, scale: Value) -> tuple[Value, Value]:
    return shape * scale, shape


gamma = Family(
    "gamma",
    {"shape": POSITIVE, "scale": SCALE},
    ABOVE_ZERO,
    logpdf,
    tails=lambda x, shape, scale: gamma_tails(shape, m.log_ratio(x, shape * scale)),
    start=lambda s: (guess_shape(s.log), s.mean / guess_shape(s.log)),
    single_peak=True,
    mean_of=lambda count, shape, scale: (shape * count, scale / count),
    form=Form({"mean": SCALE, "shape": POSITIVE}, to_own=from_mean, from_own=to_mean),
    quantile=lambda p, shape, scale: scale * scipy.special.gammaincinv(shape, p),
    mean=lambda shape, scale: shape * scale,
    variance=lambda shape, scale: shape * scale**2,
    sample=lambda rng, size, shape, scale: rng.gamma(shape, scale, size),
    entropy=lambda shape, scale: np.log(scale) + log_gamma_entropy(shape) + scipy.special.digamma(shape),
    scipy=lambda stats, shape, scale: stats.gamma(shape, scale=scale),
    special_case_of=("generalized_gamma",),
    is_common=True,
    kl_divergence=lambda shape, scale, other_shape, other_scale: gamma_kl(shape, other_shape, scale / other_scale),
)
