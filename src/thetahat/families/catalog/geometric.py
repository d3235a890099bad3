"""The number of failures before the first success, from 0."""

import numpy as np
import scipy

from thetahat.families.catalog.poisson import guess_mean
from thetahat.families.domains import COUNTS, Domain, Range
from thetahat.families.family import Family
from thetahat.families.kl import bernoulli_kl
from thetahat.kernels import math as m

geometric = Family(
    "geometric",
    {"p": Domain(Range(0, 1, closed=(1,)))},
    COUNTS,
    lambda x, p: m.log(p) + m.times(x, m.log1p(-p)),
    logsf=lambda x, p: (x + 1) * m.log1p(-p),
    start=lambda s: (1 / (1 + guess_mean(s)),),
    single_peak=True,
    log_link="logit",  # the mean is the odds of a failure
    mean=lambda p: (1 - p) / p,
    variance=lambda p: (1 - p) / p**2,
    sample=lambda rng, size, p: rng.geometric(p, size) - 1,
    entropy=lambda p: -np.log(p) - scipy.special.xlog1py(1 - p, -p) / p,
    scipy=lambda stats, p: stats.geom(p, loc=-1),
    special_case_of=("negative_binomial",),
    kl_divergence=lambda p, other_p: bernoulli_kl(p, other_p) / p,
)
