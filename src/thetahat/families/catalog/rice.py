"""The Rice: the length of a point in the plane, `nu` from the origin, with normal noise of sd `scale`."""

import numpy as np
import scipy

from thetahat.families.catalog.rayleigh import rayleigh
from thetahat.families.domains import ABOVE_ZERO, FROM_ZERO, SCALE, Domain
from thetahat.families.family import Family
from thetahat.families.limits import Limit
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import Tails, by_quadrature
from thetahat.typing import Floats


def _log_kernel(z: Expr, centre: Expr) -> Expr:
    """Return the log density of z = x/scale, less log z."""
    return m.log_i0e(z * centre) - 0.5 * (z - centre) ** 2


def tails(x: Expr, nu: Expr, scale: Expr) -> Tails:
    return by_quadrature(lambda t: 2 * t + _log_kernel(m.exp(t), nu / scale), m.log(x / scale))


def mean(nu: Floats, scale: Floats) -> Floats:
    t = (nu / scale) ** 2 / 4
    laguerre = (1 + 2 * t) * scipy.special.i0e(t) + 2 * t * scipy.special.i1e(t)
    return scale * np.sqrt(np.pi / 2) * laguerre


rice = Family(
    "rice",
    {"nu": Domain(FROM_ZERO, "scale"), "scale": SCALE},
    ABOVE_ZERO,
    lambda x, nu, scale: _log_kernel(x / scale, nu / scale) + m.log(x) - 2 * m.log(scale),
    tails=tails,
    start=lambda s: [(s.mean, s.sd), (0.3 * s.mean, 0.78 * s.mean)],
    limits=[Limit(rayleigh, nu=0, scale="scale")],
    mean=mean,
    sample=lambda rng, size, nu, scale: np.hypot(rng.normal(nu, scale, size), rng.normal(0, scale, size)),
    priors={"nu": 1},
    scipy=lambda stats, nu, scale: stats.rice(nu / scale, scale=scale),
)
