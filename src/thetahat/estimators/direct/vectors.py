"""Groups of rows."""

from thetahat.estimators.direct.elliptical import each_group  # noqa: F401
