"""One trial that succeeds with probability p."""

import numpy as np
import scipy

from thetahat.families import exact
from thetahat.families.declaration import Guess
from thetahat.families.domains import PROBABILITY, Range
from thetahat.families.family import Family
from thetahat.families.kl import bernoulli_kl
from thetahat.families.sketch import Sketch
from thetahat.families.traits import Conjugate
from thetahat.kernels import math as m


def start(s: Sketch) -> Guess:
    return (np.clip(s.mean, 0.01, 0.99),)


bernoulli = Family(
    "bernoulli",
    {"p": PROBABILITY},
    Range(0, 1, closed=(0, 1), whole=True),
    lambda x, p: m.where(x == 0, m.log1p(-p), m.log(p)),
    tails=lambda x, p: (m.log1p(-p), m.log(p)),
    start=start,
    single_peak=True,
    quantile=lambda level, p: np.where(np.isnan(p), p, (level > 1 - p) | (p == 1)),
    mean=lambda p: p,
    variance=lambda p: p * (1 - p),
    entropy=lambda p: scipy.special.entr(p) - scipy.special.xlog1py(1 - p, -p),
    scipy=lambda stats, p: stats.bernoulli(p),
    exact_bound=exact.clopper_pearson_bound,
    conjugate=Conjugate.BETA,
    debias_by_firth=True,
    is_saturated=True,
    kl_divergence=bernoulli_kl,
)
