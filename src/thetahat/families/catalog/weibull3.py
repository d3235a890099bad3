"""The Weibull above a threshold."""

from thetahat.families.catalog.gumbel import gumbel
from thetahat.families.catalog.weibull import weibull
from thetahat.families.limits import Limit
from thetahat.families.transforms import reflected, shifted
from thetahat.kernels import math as m

weibull3 = shifted(weibull, "weibull3", limits=[Limit(reflected(gumbel), shape=m.inf, scale=m.inf, loc=-m.inf)])
