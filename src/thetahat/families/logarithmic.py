"""Fisher's logarithmic series: what the positive counts of a negative binomial tend to as its size falls to 0.

`odds` is the limit of mean/size. With θ = odds/(1 + odds), the probability of x is proportional to θˣ/x.
"""

import numpy as np

from thetahat.families.domains import COUNTS, SCALE
from thetahat.families.family import Family
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import log_integral
from thetahat.typing import Floats


def logpdf(x: Expr, odds: Expr) -> Expr:
    return m.where(x > 0, -x * m.log1p(1 / odds) - m.log(x * m.log1p(odds)), -m.inf)


def logsf(x: Expr, odds: Expr) -> Expr:
    """Return the log of the mean of (1 − e⁻ᵘ)ˣ for u up to log(1 + odds), by quadrature in log u."""
    end = m.log(m.log1p(odds))
    return m.where(x > 0, log_integral(lambda t: x * m.log1mexp(-m.exp(t)) + t, end, -1) - end, 0)


def mean(odds: Floats) -> Floats:
    return odds / np.log1p(odds)


logarithmic = Family(
    "logarithmic",
    {"odds": SCALE},
    COUNTS,
    logpdf,
    logsf=logsf,
    start=lambda s: (s.mean * np.log1p(s.mean),),
    mean=mean,
    variance=lambda odds: mean(odds) * (1 + odds - mean(odds)),
    sample=lambda rng, size, odds: rng.logseries(odds / (1 + odds), size),
    sum_of=lambda exposure, odds: (odds * exposure,),
)
