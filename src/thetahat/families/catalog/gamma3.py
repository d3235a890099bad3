"""The gamma above a threshold: Pearson's type III."""

from thetahat.families.catalog.gamma import gamma
from thetahat.families.catalog.normal import normal
from thetahat.families.limits import Extent, Limit
from thetahat.families.transforms import shifted
from thetahat.kernels import math as m
from thetahat.typing import Floats, Numbers


def _distance_to_normal(extent: Extent, shape: Floats, scale: Floats, loc: Floats) -> Floats:
    return shape**-0.5


def _near_normal(extent: Extent, distance: float, mean: Floats, sd: Floats) -> tuple[Numbers, ...]:
    return distance**-2, sd * distance, mean - sd / distance


_normal = Limit(normal, shape=m.inf, scale=0, loc=-m.inf).approached(_distance_to_normal, _near_normal)
gamma3 = shifted(gamma, "gamma3", limits=[_normal])
