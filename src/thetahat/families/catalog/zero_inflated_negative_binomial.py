"""A negative binomial count with extra zeros. `mean` is the count part's."""

from thetahat.families.catalog.negative_binomial import negative_binomial
from thetahat.families.catalog.zero_inflated_poisson import zero_inflated_poisson
from thetahat.families.limits import Limit
from thetahat.families.transforms import zero_inflated
from thetahat.kernels import math as m

zero_inflated_negative_binomial = zero_inflated(
    negative_binomial, limits=[Limit(zero_inflated_poisson, mean="mean", size=m.inf, zero="zero")]
)
