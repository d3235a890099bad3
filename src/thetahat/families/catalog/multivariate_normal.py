"""The Gaussian in p dimensions."""

from thetahat.families.domains import REAL_LINE
from thetahat.families.vector import Elliptical, VectorFamily

multivariate_normal = VectorFamily(
    "multivariate_normal",
    {"mean": "vector", "cov": "covariance"},
    REAL_LINE,
    lambda params, columns: Elliptical("multivariate_normal", params, columns, params["mean"], params["cov"]),
)
