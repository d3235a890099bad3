"""Former name, until its users have moved."""

from thetahat.families.index import *  # noqa: F403
