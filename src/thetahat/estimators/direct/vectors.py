"""Groups of rows."""

from thetahat.estimators.direct.elliptical import each_group  # noqa: F401


def estimate(family, sample, fixed, debias, gaps):  # type: ignore[no-untyped-def]
    from thetahat.data.selection import Selection
    from thetahat.estimators.vectors import MultivariateNormal, NormalWithGaps
    from thetahat.models.problem import Problem
    from thetahat.models.specification import Specification

    problem = Problem(Specification(family, Selection(), debias, fixed=fixed), sample)
    return (NormalWithGaps() if gaps else MultivariateNormal()).fit(problem)
