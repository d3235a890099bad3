"""Student's t in p dimensions. The covariance is scatter·df/(df − 2)."""

from thetahat.families.domains import REAL_LINE
from thetahat.families.vector import Elliptical, VectorFamily

multivariate_t = VectorFamily(
    "multivariate_t",
    {"df": "positive", "loc": "vector", "scatter": "covariance"},
    REAL_LINE,
    lambda p, columns: Elliptical("multivariate_t", p, columns, p["loc"], p["scatter"], p["df"]),
)
