"""The exponential, by its mean."""

import numpy as np

from thetahat.families import exact
from thetahat.families.domains import FROM_ZERO, SCALE
from thetahat.families.family import Family
from thetahat.families.kl import ratio_kl
from thetahat.families.traits import Conjugate
from thetahat.kernels import math as m

exponential = Family(
    "exponential",
    {"scale": SCALE},
    FROM_ZERO,
    lambda x, scale: -x / scale - m.log(scale),
    logsf=lambda x, scale: -x / scale,
    start=lambda s: (s.mean,),
    single_peak=True,
    quantile=lambda p, scale: -scale * np.log1p(-p),
    mean=lambda scale: scale,
    variance=lambda scale: scale**2,
    entropy=lambda scale: np.log(scale) + 1,
    scipy=lambda stats, scale: stats.expon(scale=scale),
    exact_bound=exact.mean_life_bound,
    conjugate=Conjugate.INVERSE_GAMMA,
    special_case_of=("gamma", "weibull", "generalized_pareto", "generalized_gamma"),
    kl_divergence=lambda scale, other_scale: ratio_kl(scale / other_scale),
)
