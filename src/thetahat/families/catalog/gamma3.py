"""The gamma above a threshold: Pearson's type III."""

from thetahat.families.catalog.gamma import gamma
from thetahat.families.catalog.normal import normal
from thetahat.families.limits import Limit
from thetahat.families.transforms import shifted
from thetahat.kernels import math as m

gamma3 = shifted(gamma, "gamma3", limits=[Limit(normal, shape=m.inf, scale=0, loc=-m.inf)])
