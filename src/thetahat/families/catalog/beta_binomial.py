"""A binomial whose probability varies from row to row as a beta."""

import numpy as np

from thetahat.families.catalog.beta import BY_MEAN
from thetahat.families.catalog.beta import start as beta_start
from thetahat.families.catalog.binomial import binomial
from thetahat.families.catalog.poisson import log_factorial_excess, poisson
from thetahat.families.domains import COUNTS, POSITIVE
from thetahat.families.family import Family
from thetahat.families.limits import Limit
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import ABOVE_ALL, Tails, choose, from_smaller, log_total


def logpdf(x: Expr, a: Expr, b: Expr, trials: Expr) -> Expr:
    """Return a binomial's log probability at the mean of the beta, plus what the mixing adds."""
    joint = poisson.logpdf(x, trials * (a / (a + b))) + poisson.logpdf(trials - x, trials * (b / (a + b)))
    mixing = m.log_rising(a, x) + m.log_rising(b, trials - x) - m.log_rising(a + b, trials)
    return m.where(x <= trials, joint + log_factorial_excess(trials) + mixing, -m.inf)


def tails(x: Expr, a: Expr, b: Expr, trials: Expr) -> Tails:
    """Add up the probabilities on each side of x, and keep the smaller sum, which is the accurate one."""
    last = m.maximum(m.minimum(x, trials - 1), 0)
    lower = log_total(lambda j: logpdf(last - j, a, b, trials), last + 1)
    upper = log_total(lambda j: logpdf(last + 1 + j, a, b, trials), trials - last)
    return choose(x < trials, from_smaller(upper < lower, m.minimum(lower, upper)), ABOVE_ALL)


beta_binomial = Family(
    "beta_binomial",
    {"a": POSITIVE, "b": POSITIVE},
    COUNTS,
    logpdf,
    tails=tails,
    start=lambda s: [beta_start(s), tuple(30 * value for value in beta_start(s))],
    limits=[Limit(binomial, a=m.inf, b=m.inf, mean="p", precision=m.inf)],
    form=BY_MEAN,
    known=("trials",),
    mean=lambda a, b, trials: trials * a / (a + b),
    variance=lambda a, b, trials: trials * a * b * (a + b + trials) / ((a + b) ** 2 * (a + b + 1)),
    sample=lambda rng, size, a, b, trials: rng.binomial(trials.astype(np.int64), rng.beta(a, b, size)),
    scipy=lambda stats, a, b, trials: stats.betabinom(trials.astype(np.int64), a, b),
)
