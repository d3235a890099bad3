"""The Weibull above a threshold."""

from thetahat.families.catalog.gumbel import gumbel
from thetahat.families.catalog.weibull import weibull
from thetahat.families.limits import Extent, Limit
from thetahat.families.transforms import reflected, shifted
from thetahat.kernels import math as m
from thetahat.typing import Floats, Numbers


def _distance_to_gumbel(extent: Extent, shape: Floats, scale: Floats, loc: Floats) -> Floats:
    return 1 / shape


def _near_gumbel(extent: Extent, distance: float, loc: Floats, scale: Floats) -> tuple[Numbers, ...]:
    return 1 / distance, scale / distance, loc - scale / distance


_gumbel = Limit(reflected(gumbel), shape=m.inf, scale=m.inf, loc=-m.inf).approached(_distance_to_gumbel, _near_gumbel)
weibull3 = shifted(weibull, "weibull3", limits=[_gumbel])
