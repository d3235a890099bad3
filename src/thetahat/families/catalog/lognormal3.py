"""The lognormal above a threshold."""

from thetahat.families.catalog.lognormal import lognormal
from thetahat.families.catalog.normal import normal
from thetahat.families.limits import Limit
from thetahat.families.transforms import shifted
from thetahat.kernels import math as m

lognormal3 = shifted(lognormal, "lognormal3", limits=[Limit(normal, meanlog=m.inf, sdlog=0, loc=-m.inf)])
