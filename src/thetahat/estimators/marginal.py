"""The estimator of a regression with random effects: the maximum of the likelihood with those integrated out."""

from thetahat.errors import DataError
from thetahat.estimators.base import BiasCorrection, Estimator
from thetahat.families.traits import Response
from thetahat.models.penalties import RIDGE, by_key, learnt_kind
from thetahat.models.problem import Problem
from thetahat.models.regression import RegressionModel
from thetahat.models.specification import Specification
from thetahat.optimize.estimates import Estimates


class MarginalLikelihood(Estimator):
    """Maximizes the marginal likelihood, or with `debias` the restricted one (REML)."""

    name = "marginal likelihood"

    def supports(self, spec: Specification) -> bool:
        return spec.has_grouped_terms and spec.family.response is Response.NUMBER

    def bias_correction(self, spec: Specification) -> BiasCorrection:
        return BiasCorrection.NONE  # `fit` itself does REML

    def has_gaussian_intervals(self, spec: Specification) -> bool:
        return False

    def fit(self, problem: Problem) -> Estimates:
        from thetahat.models.identification import require_identified
        from thetahat.models.marginal.making import works_in_blocks
        from thetahat.optimize.marginal.verdict import find_marginal_maximum

        _check(problem.spec)
        if not works_in_blocks(_model_of(problem), problem.penalties):
            problem = problem.whole
        require_identified(problem)
        return find_marginal_maximum(_model_of(problem), problem.penalties, problem.spec.debias)


def _model_of(problem: Problem) -> RegressionModel:
    assert isinstance(problem.model, RegressionModel)
    return problem.model


def _check(spec: Specification) -> None:
    """Refuse the arguments that do not go with random effects."""
    if spec.family.components is not None:
        raise DataError("Random effects need a regular likelihood, and that of a mixture is unbounded.")
    if spec.selection.weighting == "sampling":
        raise DataError('weighting="sampling" has no meaning with random effects: such weights give no likelihood.')
    if spec.cov == "robust":
        argument = 'cov="robust"' if spec.selection.cluster is None else "cluster"
        raise DataError(f"{argument} and random effects are two ways to allow for grouped rows. Use one of them.")
    kinds = {learnt_kind(prior) for prior in by_key(spec).values()}
    if spec.prior is not None and spec.prior != "flat" and kinds != {RIDGE}:
        raise DataError('With random effects, the only prior is "ridge". Leave prior out, or fix the parameter.')
