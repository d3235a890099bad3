"""The lognormal above a threshold."""

from functools import partial

import numpy as np

from thetahat.families.catalog.lognormal import lognormal
from thetahat.families.catalog.normal import normal
from thetahat.families.limits import Extent, Limit
from thetahat.families.transforms import shifted
from thetahat.kernels import math as m
from thetahat.typing import Floats, Numbers


def _distance_to_normal(extent: Extent, meanlog: Floats, sdlog: Floats, loc: Floats) -> Floats:
    return sdlog


def _near_normal(side: int, extent: Extent, distance: float, mean: Floats, sd: Floats) -> tuple[Numbers, ...]:
    return np.log(sd / distance), distance, mean + side * sd / distance


def normal_limit(side: int) -> Limit:
    """Return the limit in which the end of the support moves away: to minus infinity for a side of −1."""
    limit = Limit(normal, meanlog=m.inf, sdlog=0, loc=side * m.inf)
    return limit.approached(_distance_to_normal, partial(_near_normal, side))


lognormal3 = shifted(lognormal, "lognormal3", limits=[normal_limit(-1)])
