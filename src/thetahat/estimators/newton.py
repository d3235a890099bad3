"""The general estimator: Newton's method on the likelihood of any family of one number."""

from thetahat.estimators.base import Estimator
from thetahat.families.traits import Response
from thetahat.models.problem import Problem
from thetahat.models.specification import Specification
from thetahat.optimize import verdict
from thetahat.optimize.estimates import Estimates


class Newton(Estimator):
    """Maximizes the likelihood from several starts, and verifies the maximum or says why there is none."""

    name = "newton"

    def supports(self, spec: Specification) -> bool:
        return spec.family.response is Response.NUMBER and spec.prior is None

    def fit(self, problem: Problem) -> Estimates:
        return verdict.find_maximum(problem.model)
