"""A Poisson count with extra zeros. `mean` is the count part's."""

from thetahat.families.catalog.poisson import poisson
from thetahat.families.transforms import zero_inflated

zero_inflated_poisson = zero_inflated(poisson)
