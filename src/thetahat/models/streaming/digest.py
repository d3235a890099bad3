"""OLD"""

# ruff: noqa: F401
from thetahat.data.digest import Digest
from thetahat.models.digesting import KINDS, SKETCHED, digest_of, merged, sample_from
from thetahat.models.problem import Problem


def problem_from(digest, spec):  # type: ignore[no-untyped-def]
    return Problem(spec, sample_from(digest, spec))
