"""The lognormal: log X is normal."""

import numpy as np
import scipy

from thetahat.families.catalog.normal import normal
from thetahat.families.domains import ABOVE_ZERO, POSITIVE, REAL
from thetahat.families.family import Family
from thetahat.families.kl import normal_kl
from thetahat.families.special import NORMAL_ENTROPY
from thetahat.families.traits import Gaussian
from thetahat.kernels import math as m
from thetahat.kernels.tails import normal_tails

lognormal = Family(
    "lognormal",
    {"meanlog": REAL, "sdlog": POSITIVE},
    ABOVE_ZERO,
    lambda x, meanlog, sdlog: normal.logpdf(m.log(x), meanlog, sdlog) - m.log(x),
    tails=lambda x, meanlog, sdlog: normal_tails((m.log(x) - meanlog) / sdlog),
    start=lambda s: (s.log.mean, s.log.sd),
    single_peak=True,
    quantile=lambda p, meanlog, sdlog: np.exp(meanlog + sdlog * scipy.special.ndtri(p)),
    mean=lambda meanlog, sdlog: np.exp(meanlog + sdlog**2 / 2),
    variance=lambda meanlog, sdlog: np.expm1(sdlog**2) * np.exp(2 * meanlog + sdlog**2),
    sample=lambda rng, size, meanlog, sdlog: rng.lognormal(meanlog, sdlog, size),
    log_link="identity",
    priors={"meanlog": "flat", "sdlog": "jeffreys"},
    entropy=lambda meanlog, sdlog: meanlog + np.log(sdlog) + NORMAL_ENTROPY,
    scipy=lambda stats, meanlog, sdlog: stats.lognorm(sdlog, scale=np.exp(meanlog)),
    gaussian=Gaussian.LOGS,
    special_case_of=("generalized_gamma", "log_pearson3"),
    is_common=True,
    kl_divergence=normal_kl,
)
