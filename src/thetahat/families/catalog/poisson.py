"""The Poisson distribution."""

import numpy as np
import scipy

from thetahat.families import exact
from thetahat.families.domains import COUNTS, FROM_ZERO, Domain
from thetahat.families.family import Family
from thetahat.families.sketch import Sketch
from thetahat.families.traits import Conjugate
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import gamma_tails
from thetahat.typing import Floats


def log_factorial_excess(x: Expr) -> Expr:
    """Return log x! − (x·log x − x)."""
    return m.where(x == 0, 0, 0.5 * m.log(x) + m.LOG_SQRT_2PI + m.stirling(x))


def logpdf(x: Expr, mean: Expr) -> Expr:
    return (m.times(x, m.log_ratio(mean, x)) - (mean - x)) - log_factorial_excess(x)


def guess_mean(s: Sketch) -> Floats:
    """Guess the mean of counts, kept above 0."""
    return np.maximum(s.mean, 0.01)


poisson = Family(
    "poisson",
    {"mean": Domain(FROM_ZERO, "scale")},
    COUNTS,
    logpdf,
    tails=lambda x, mean: gamma_tails(x + 1, m.log_ratio(mean, x + 1))[::-1],
    start=lambda s: (guess_mean(s),),
    single_peak=True,
    mean=lambda mean: mean,
    variance=lambda mean: mean,
    sample=lambda rng, size, mean: rng.poisson(mean, size),
    scipy=lambda stats, mean: stats.poisson(mean),
    exact_bound=exact.garwood_bound,
    conjugate=Conjugate.GAMMA,
    debias_by_firth=True,
    kl_divergence=lambda mean, other_mean: scipy.special.kl_div(mean, other_mean),
)
