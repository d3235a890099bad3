"""The Gaussian."""

import numpy as np
import scipy

from thetahat.families.domains import LOCATION, REAL_LINE, SCALE
from thetahat.families.family import Family
from thetahat.families.kl import normal_kl
from thetahat.families.special import NORMAL_ENTROPY
from thetahat.families.traits import Gaussian
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import normal_tails


def logpdf(x: Expr, mean: Expr, sd: Expr) -> Expr:
    z = (x - mean) / sd
    return -0.5 * (z * z) - (m.log(sd) + m.LOG_SQRT_2PI)


normal = Family(
    "normal",
    {"mean": LOCATION, "sd": SCALE},
    REAL_LINE,
    logpdf,
    tails=lambda x, mean, sd: normal_tails((x - mean) / sd),
    start=lambda s: (s.mean, s.sd),
    single_peak=True,
    mean_of=lambda count, mean, sd: (mean, sd / count**0.5),
    aliases={"variance": ("sd", 2)},
    quantile=lambda p, mean, sd: mean + sd * scipy.special.ndtri(p),
    mean=lambda mean, sd: mean,
    variance=lambda mean, sd: sd**2,
    sample=lambda rng, size, mean, sd: rng.normal(mean, sd, size),
    entropy=lambda mean, sd: np.log(sd) + NORMAL_ENTROPY,
    scipy=lambda stats, mean, sd: stats.norm(mean, sd),
    gaussian=Gaussian.VALUES,
    special_case_of=(
        "pearson3",
        "skew_normal",
    ),
    is_common=True,
    kl_divergence=normal_kl,
)
