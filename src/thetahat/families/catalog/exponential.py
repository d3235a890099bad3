"""The exponential, by its mean."""

import numpy as np

from thetahat.families.domains import FROM_ZERO, SCALE
from thetahat.families.family import Family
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
)
