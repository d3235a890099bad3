"""Student's t in p dimensions. The covariance is scatter·df/(df − 2)."""

from thetahat.families.domains import COVARIANCE, POSITIVE, REAL_LINE, VECTOR
from thetahat.families.elliptical import Elliptical
from thetahat.families.vector import VectorFamily

multivariate_t = VectorFamily(
    "multivariate_t",
    {"df": POSITIVE, "loc": VECTOR, "scatter": COVARIANCE},
    REAL_LINE,
    member=lambda params, columns: Elliptical(
        "multivariate_t", params, columns, params["loc"], params["scatter"], params["df"]
    ),
    is_elliptical=True,
    has_covariance=True,
)
