"""The negative binomial, with variance mean + mean²/size."""

import numpy as np

from thetahat.families.catalog.poisson import guess_mean, log_factorial_excess, poisson
from thetahat.families.declaration import Guess
from thetahat.families.domains import COUNTS, POSITIVE
from thetahat.families.family import Family
from thetahat.families.limits import Limit
from thetahat.families.logarithmic import logarithmic
from thetahat.families.sketch import Sketch
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import beta_tails


def logpdf(x: Expr, mean: Expr, size: Expr) -> Expr:
    """Return the log probability in a form that keeps its digits at large counts and sizes."""
    failures = size * m.log_ratio(size + x, size + mean, x - mean)
    successes = m.times(x, m.log_ratio((size + x) * mean, (size + mean) * x, size * (mean - x)))
    ways = (m.stirling(size + x) - m.stirling(size)) - 0.5 * m.log1p(x / size) - log_factorial_excess(x)
    return (failures + successes) + ways


def start(s: Sketch) -> Guess:
    """Guess by the method of moments, with at least a little overdispersion."""
    mean = guess_mean(s)
    return mean, np.maximum(mean / np.maximum(s.sd**2 / mean - 1, 0.1), 0.05)


negative_binomial = Family(
    "negative_binomial",
    {"mean": poisson.params["mean"], "size": POSITIVE},
    COUNTS,
    logpdf,
    tails=lambda x, mean, size: beta_tails(x + 1, size, m.log_ratio(mean, x + 1))[::-1],
    start=start,
    single_peak=True,
    limits=[Limit(poisson, mean="mean", size=m.inf)],
    limits_above_zero=[Limit(logarithmic, shapes={"mean": "odds"}, mean=0, size=0)],
    mean=lambda mean, size: mean,
    variance=lambda mean, size: mean + mean**2 / size,
    sample=lambda rng, shape, mean, size: rng.poisson(rng.gamma(size, mean / size, shape)),
    priors={"mean": 1},  # under the Poisson's 1/√mean, small sizes would leave every posterior improper
    scipy=lambda stats, mean, size: stats.nbinom(size, size / (size + mean)),
)
