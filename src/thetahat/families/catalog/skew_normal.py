"""Azzalini's skew normal."""

from functools import partial

import numpy as np
import scipy

from thetahat.families.catalog.half_normal import half_normal
from thetahat.families.declaration import Guess
from thetahat.families.domains import LOCATION, REAL, REAL_LINE, SCALE
from thetahat.families.family import Family
from thetahat.families.limits import Extent, Limit
from thetahat.families.numerics import LogTails
from thetahat.families.sketch import Sketch
from thetahat.families.transforms import reflected, shifted
from thetahat.kernels import direct
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import Tails, by_quadrature, or_direct
from thetahat.typing import Floats, Numbers


def _standard(z: Expr, shape: Expr) -> Expr:
    """Return the log density of z = (x − loc)/scale."""
    return m.log_ndtr(shape * z) - 0.5 * z * z + (m.LOG_2 - m.LOG_SQRT_2PI)


def tails(x: Expr, shape: Expr, loc: Expr, scale: Expr) -> Tails:
    z = (x - loc) / scale
    integrated = by_quadrature(lambda t: _standard(t, shape), z, width=1 / m.sqrt(1 + shape * shape))
    return or_direct(integrated, _direct_tails, z, shape)


def _direct_tails(z: Floats, shape: Floats) -> LogTails:
    """Return the tails by Owen's T function, except on the thin side, where it cancels the normal's tail."""
    is_upper = z > 0
    of_normal = scipy.special.ndtr(-abs(z))
    tail = of_normal + np.where(is_upper, 2, -2) * scipy.special.owens_t(z, shape)
    return direct.from_tail(is_upper, tail, (tail > direct.LEAST_SHARE * of_normal) & (abs(z) < 6))


def _standard_mean(shape: Numbers) -> Floats:
    return np.sqrt(2 / np.pi) * shape / np.hypot(1, shape)


def start(s: Sketch) -> list[Guess]:
    """Guess on both sides of shape 0, which is always a stationary point, and near each limit."""
    scales = {shape: s.sd / np.sqrt(1 - _standard_mean(shape) ** 2) for shape in (2, -2)}
    guesses = [(shape, s.mean - scale * _standard_mean(shape), scale) for shape, scale in scales.items()]
    near_limits = [
        (side * 50, end - side * 0.03 * s.sd, np.hypot(s.sd, s.mean - end)) for side, end in ((1, s.min), (-1, s.max))
    ]
    return [*guesses, *near_limits]


def sample(rng: np.random.Generator, size: tuple[int, ...], shape: Floats, loc: Floats, scale: Floats) -> Floats:
    return loc + scale * (shape * abs(rng.standard_normal(size)) + rng.standard_normal(size)) / np.hypot(1, shape)


def _distance_to_half(side: int, extent: Extent, shape: Floats, loc: Floats, scale: Floats) -> Floats:
    return extent.corner_unit / np.maximum(side * shape, 0)


def _near_half(side: int, extent: Extent, distance: float, scale: Floats, loc: Floats) -> tuple[Numbers, ...]:
    shape = side * extent.corner_unit / distance
    return shape, loc - 8 * scale / shape, scale  # the rounded corner is clear of the data


def _half_limit(family: Family, side: int) -> Limit:
    """Return the limit of an infinite shape with this sign."""
    limit = Limit(family, shape=side * m.inf, loc="loc", scale="scale")
    return limit.approached(partial(_distance_to_half, side), partial(_near_half, side))


_half = shifted(half_normal, "shifted_half_normal", LOCATION.at("min"))
skew_normal = Family(
    "skew_normal",
    {"shape": REAL, "loc": LOCATION, "scale": SCALE},
    REAL_LINE,
    lambda x, shape, loc, scale: _standard((x - loc) / scale, shape) - m.log(scale),
    tails=tails,
    start=start,
    limits=[_half_limit(_half, 1), _half_limit(reflected(_half), -1)],
    mean=lambda shape, loc, scale: loc + scale * _standard_mean(shape),
    variance=lambda shape, loc, scale: scale**2 * (1 - _standard_mean(shape) ** 2),
    sample=sample,
    scipy=lambda stats, shape, loc, scale: stats.skewnorm(shape, loc, scale),
)
