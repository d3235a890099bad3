"""The estimator of smooths, and of ridge and lasso priors. It imports its arithmetic when it is first used."""

from thetahat.estimators.base import BiasCorrection, Estimator
from thetahat.models.problem import Problem
from thetahat.models.specification import Specification
from thetahat.optimize.estimates import Estimates


class Shrinkage(Estimator):
    """The mode of the coefficients under priors whose strengths are learnt, in a model without random effects."""

    name = "penalised likelihood"

    def supports(self, spec: Specification) -> bool:
        return bool(spec.formulas) and (spec.has_penalties or spec.has_lasso) and not spec.has_grouped_terms

    def fit(self, problem: Problem) -> Estimates:
        from thetahat.estimators.shrinkage.fitting import fit_shrunk

        return fit_shrunk(problem)

    def bias_correction(self, spec: Specification) -> BiasCorrection:
        return BiasCorrection.NONE  # the spreads are REML's already

    def has_gaussian_intervals(self, spec: Specification) -> bool:
        return False
