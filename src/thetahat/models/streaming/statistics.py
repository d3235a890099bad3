"""OLD"""

from thetahat.models.sufficient import title_of  # noqa: F401
