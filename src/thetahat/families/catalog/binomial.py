"""The number of successes in a known number of trials."""

import numpy as np

from thetahat.families import exact
from thetahat.families.catalog.bernoulli import bernoulli
from thetahat.families.catalog.poisson import log_factorial_excess, poisson
from thetahat.families.domains import COUNTS, PROBABILITY
from thetahat.families.family import Family
from thetahat.families.kl import bernoulli_kl
from thetahat.families.traits import Conjugate
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import ABOVE_ALL, Tails, beta_tails, choose
from thetahat.typing import Floats


def logpdf(x: Expr, p: Expr, trials: Expr) -> Expr:
    """Return the log probability of two Poisson counts given their sum, which is stable for any number of trials."""
    joint = poisson.logpdf(x, trials * p) + poisson.logpdf(trials - x, trials * (1 - p))
    return m.where(x <= trials, joint + log_factorial_excess(trials), -m.inf)


def tails(x: Expr, p: Expr, trials: Expr) -> Tails:
    a, b = x + 1, trials - x
    return choose(x < trials, beta_tails(a, b, m.log(p) - m.log1p(-p) + m.log(b / a))[::-1], ABOVE_ALL)


def kl(p: Floats, trials: Floats, other_p: Floats, other_trials: Floats) -> Floats | None:
    """Return the divergence, which has a closed form only for equal numbers of trials."""
    return trials * bernoulli_kl(p, other_p) if np.all(trials == other_trials) else None


binomial = Family(
    "binomial",
    {"p": PROBABILITY},
    COUNTS,
    logpdf,
    tails=tails,
    start=bernoulli.start,
    single_peak=True,
    known=("trials",),
    mean=lambda p, trials: trials * p,
    variance=lambda p, trials: trials * p * (1 - p),
    sample=lambda rng, size, p, trials: rng.binomial(trials.astype(np.int64), p, size),
    scipy=lambda stats, p, trials: stats.binom(trials.astype(np.int64), p),
    exact_bound=exact.clopper_pearson_bound,
    conjugate=Conjugate.BETA,
    debias_by_firth=True,
    kl_divergence=kl,
)
