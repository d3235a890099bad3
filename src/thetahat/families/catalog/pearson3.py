"""Pearson's type III by its moments: a shifted gamma, its mirror image, or at skew 0 the normal."""

import numpy as np

from thetahat.families.catalog.generalized_gamma import standard_log_gamma, standard_quantile, standard_tails
from thetahat.families.declaration import Guess
from thetahat.families.domains import LOCATION, REAL, REAL_LINE, SCALE
from thetahat.families.family import Family
from thetahat.families.sketch import Sketch
from thetahat.families.special import digamma_gap, scaled_log_gamma_entropy
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import ABOVE_ALL, BELOW_ALL, Tails, choose
from thetahat.typing import Floats


def logpdf(x: Expr, mean: Expr, sd: Expr, skew: Expr) -> Expr:
    """Return the log density. With q = skew/2, 1 + q·z is a gamma of mean 1 and shape 1/q²."""
    z, q = (x - mean) / sd, skew / 2
    inside = standard_log_gamma(z * m.log1p_ratio(q * z), q) - m.log1p(q * z) - m.log(sd)
    return m.where(q * z > -1, inside, -m.inf)


def tails(x: Expr, mean: Expr, sd: Expr, skew: Expr) -> Tails:
    z, q = (x - mean) / sd, skew / 2
    inside = standard_tails(z * m.log1p_ratio(q * z), q)
    return choose(q * z > -1, inside, choose(z < 0, BELOW_ALL, ABOVE_ALL))


def frequency_factor(p: Floats, skew: Floats) -> Floats:
    """Return the quantile at mean 0 and sd 1."""
    q = skew / 2
    w = standard_quantile(p, q)
    return np.where(q == 0, w, np.expm1(q * w) / q)


def start(s: Sketch) -> list[Guess]:
    """Guess the normal, and the moments with the skew cut back until the support holds all the values."""
    skew = s.average(((s.values - s.mean[:, None]) / s.sd[:, None]) ** 3)
    to_the_end = np.where(skew > 0, s.mean - s.min, s.max - s.mean)
    most = np.minimum(1.8 * s.sd / to_the_end, 1.8)
    return [(s.mean, s.sd, 0), (s.mean, s.sd, skew.clip(-most, most))]


def sample(rng: np.random.Generator, size: tuple[int, ...], mean: Floats, sd: Floats, skew: Floats) -> Floats:
    root_shape = 1 / np.maximum(abs(skew) / 2, 1e-8)
    standard = rng.standard_gamma(root_shape**2, size) / root_shape - root_shape
    return mean + sd * np.where(skew < 0, -standard, standard)


def entropy(mean: Floats, sd: Floats, skew: Floats) -> Floats:
    """Return the entropy of a gamma, in a form that is smooth through skew 0."""
    shape = 4 / (skew * skew)
    return np.log(sd) + scaled_log_gamma_entropy(shape) - digamma_gap(shape) / shape


pearson3 = Family(
    "pearson3",
    {"mean": LOCATION, "sd": SCALE, "skew": REAL},
    REAL_LINE,
    logpdf,
    tails=tails,
    start=start,
    quantile=lambda p, mean, sd, skew: mean + sd * frequency_factor(p, skew),
    mean=lambda mean, sd, skew: mean,
    variance=lambda mean, sd, skew: sd**2,
    sample=sample,
    entropy=entropy,
    priors={"skew": "normal(0, 1)"},
    scipy=lambda stats, mean, sd, skew: stats.pearson3(skew, mean, sd),
    for_extremes=True,
)
