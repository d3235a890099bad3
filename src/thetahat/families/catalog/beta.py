"""The beta distribution."""

import numpy as np
import scipy

from thetahat.families.declaration import Form, Guess, Value
from thetahat.families.domains import FRACTION, POSITIVE, UNIT_INTERVAL
from thetahat.families.family import Family
from thetahat.families.kl import dirichlet_cross_entropy
from thetahat.families.sketch import Sketch
from thetahat.families.special import dirichlet_entropy
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import beta_constant, beta_tails
from thetahat.typing import Floats


def logpdf(x: Expr, a: Expr, b: Expr) -> Expr:
    """Return the log density as a distance from the mean, which keeps its digits at large shapes."""
    distance = a * m.divergence(x / (a / (a + b))) + b * m.divergence((1 - x) / (b / (a + b)))
    return beta_constant(a, b) - distance - m.log(x) - m.log1p(-x)


def start(s: Sketch) -> Guess:
    """Guess by the method of moments, with the mean kept off the ends."""
    mean = np.clip(s.mean, 1e-3 * s.max + 1e-300, 1 - 1e-3 * (1 - s.min) - 1e-16)
    precision = np.maximum(mean * (1 - mean) / s.sd**2 - 1, 0.1)
    return mean * precision, (1 - mean) * precision


def kl(a: Floats, b: Floats, other_a: Floats, other_b: Floats) -> Floats:
    shapes = np.stack(np.broadcast_arrays(a, b, other_a, other_b), axis=-1)
    own, other = np.split(shapes, 2, axis=-1)
    return dirichlet_cross_entropy(own, other) - dirichlet_cross_entropy(own, own)


def from_mean(mean: Value, precision: Value) -> tuple[Value, Value]:
    return mean * precision, (1 - mean) * precision


def to_mean(a: Value, b: Value) -> tuple[Value, Value]:
    return a / (a + b), a + b


BY_MEAN = Form({"mean": FRACTION, "precision": POSITIVE}, to_own=from_mean, from_own=to_mean)
beta = Family(
    "beta",
    {"a": POSITIVE, "b": POSITIVE},
    UNIT_INTERVAL,
    logpdf,
    tails=lambda x, a, b: beta_tails(a, b, m.log(x / (1 - x) * (b / a))),
    start=start,
    single_peak=True,
    form=BY_MEAN,
    quantile=lambda p, a, b: scipy.special.betaincinv(a, b, p),
    mean=lambda a, b: a / (a + b),
    variance=lambda a, b: a * b / ((a + b) ** 2 * (a + b + 1)),
    sample=lambda rng, size, a, b: rng.beta(a, b, size),
    entropy=lambda a, b: dirichlet_entropy(np.stack(np.broadcast_arrays(a, b), axis=-1)),
    scipy=lambda stats, a, b: stats.beta(a, b),
    kl_divergence=kl,
)
