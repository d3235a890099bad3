"""The Rice: the length of a point in the plane, `nu` from the origin, with normal noise of sd `scale`."""

import numpy as np
import scipy

from thetahat.families.catalog.rayleigh import rayleigh
from thetahat.families.domains import ABOVE_ZERO, FROM_ZERO, SCALE, Domain
from thetahat.families.family import Family
from thetahat.families.limits import Extent, Limit
from thetahat.families.numerics import LogTails
from thetahat.kernels import direct
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import Tails, by_quadrature, or_direct
from thetahat.typing import Floats, Numbers

LARGEST_DIRECT_CENTRE = 25.0  # of nu/scale. The cost of SciPy's series grows with it, and a quadrature's does not
LEAST_DIRECT_TAIL = 1e-30
FAR_CENTRE = 12.0  # from which the variance cancels, and its asymptotic series is exact to rounding


def _log_kernel(z: Expr, centre: Expr) -> Expr:
    """Return the log density of z = x/scale, less log z."""
    return m.log_i0e(z * centre) - 0.5 * (z - centre) ** 2


def tails(x: Expr, nu: Expr, scale: Expr) -> Tails:
    z, centre = x / scale, nu / scale
    integrated = by_quadrature(lambda t: 2 * t + _log_kernel(m.exp(t), centre), m.log(z))
    return or_direct(integrated, _direct_tails, z, centre)


def _direct_tails(z: Floats, centre: Floats) -> LogTails:
    """Return the tails from those of z², which is a noncentral χ²."""
    z = np.where(direct.HAS_BOOST_DISTRIBUTIONS & (centre < LARGEST_DIRECT_CENTRE) & (z < centre + 15), z, np.nan)
    is_upper, tail = direct.one_tail(_lower_tail, _upper_tail, z, centre)
    return direct.from_tail(is_upper, tail, tail > LEAST_DIRECT_TAIL)


def _lower_tail(z: Floats, centre: Floats) -> Floats:
    return scipy.special.chndtr(z * z, 2, centre * centre)


def _upper_tail(z: Floats, centre: Floats) -> Floats:
    """Return Marcum's Q function by its symmetry in the two arguments, as a sum of positive terms."""
    return _lower_tail(centre, z) + np.exp(-0.5 * (z - centre) ** 2) * scipy.special.i0e(z * centre)


def mean(nu: Floats, scale: Floats) -> Floats:
    t = (nu / scale) ** 2 / 4
    laguerre = (1 + 2 * t) * scipy.special.i0e(t) + 2 * t * scipy.special.i1e(t)
    return scale * np.sqrt(np.pi / 2) * laguerre


def variance(nu: Floats, scale: Floats) -> Floats:
    centre = nu / scale
    by_moments = 2 + centre**2 - mean(centre, np.ones(())) ** 2
    # The mean is centre + excess/centre, where the excess is a series in 1/centre² (that of Kummer's function).
    orders = np.arange(14)
    coefficients = np.cumprod(2 * (orders - 0.5) ** 2 / (orders + 1))
    excess = np.polynomial.polynomial.polyval(centre**-2, coefficients)
    return scale**2 * np.where(centre < FAR_CENTRE, by_moments, 2 - 2 * excess - (excess / centre) ** 2)


def _distance_to_rayleigh(extent: Extent, nu: Floats, scale: Floats) -> Floats:
    """Return a fourth power, since a change of scale makes up for the second."""
    return 4 * (nu / scale) ** 4


def _near_rayleigh(extent: Extent, distance: float, scale: Floats) -> tuple[Numbers, ...]:
    ratio = (distance / 4) ** 0.25
    narrower = scale / np.sqrt(1 + ratio**2 / 2)  # which keeps the mean square
    return ratio * narrower, narrower


rice = Family(
    "rice",
    {"nu": Domain(FROM_ZERO, "scale"), "scale": SCALE},
    ABOVE_ZERO,
    lambda x, nu, scale: _log_kernel(x / scale, nu / scale) + m.log(x) - 2 * m.log(scale),
    tails=tails,
    start=lambda s: [(s.mean, s.sd), (0.3 * s.mean, 0.78 * s.mean)],
    limits=[Limit(rayleigh, nu=0, scale="scale").approached(_distance_to_rayleigh, _near_rayleigh)],
    mean=mean,
    variance=variance,
    sample=lambda rng, size, nu, scale: np.hypot(rng.normal(nu, scale, size), rng.normal(0, scale, size)),
    priors={"nu": 1},
    scipy=lambda stats, nu, scale: stats.rice(nu / scale, scale=scale),
)
