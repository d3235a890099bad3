"""The Gaussian in p dimensions."""

from thetahat.families.domains import COVARIANCE, REAL_LINE, VECTOR
from thetahat.families.elliptical import Elliptical
from thetahat.families.traits import Gaussian
from thetahat.families.vector import VectorFamily

multivariate_normal = VectorFamily(
    "multivariate_normal",
    {"mean": VECTOR, "cov": COVARIANCE},
    REAL_LINE,
    member=lambda params, columns: Elliptical("multivariate_normal", params, columns, params["mean"], params["cov"]),
    single_peak=True,
    gaussian=Gaussian.VALUES,
    is_elliptical=True,
    has_covariance=True,
    allows_gaps=True,
    has_sufficient_statistics=True,
)
