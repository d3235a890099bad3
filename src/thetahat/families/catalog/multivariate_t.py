"""Student's t in p dimensions. The covariance is scatter·df/(df − 2)."""

from thetahat.families.domains import COVARIANCE, POSITIVE, REAL_LINE, VECTOR
from thetahat.families.vector import Elliptical, VectorFamily

multivariate_t = VectorFamily(
    "multivariate_t",
    {"df": POSITIVE, "loc": VECTOR, "scatter": COVARIANCE},
    REAL_LINE,
    lambda p, columns: Elliptical("multivariate_t", p, columns, p["loc"], p["scatter"], p["df"]),
    is_elliptical=True,
)
