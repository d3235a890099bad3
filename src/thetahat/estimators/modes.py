"""The estimators of a fit with a prior: the maximum a posteriori.

Each imports its arithmetic, from `bayes`, when it is first used.
"""

from collections.abc import Callable

from thetahat.errors import DataError
from thetahat.estimators.base import BiasCorrection, Estimator
from thetahat.families.traits import Response
from thetahat.models.problem import Problem
from thetahat.models.specification import Specification
from thetahat.optimize.estimates import Estimates

ALL_FIXED = "Every parameter is fixed, so there is no prior or posterior."


class ModeEstimator(Estimator):
    """An estimator of a posterior's mode.

    `maximum_likelihood` fits a problem without its prior. That is the mode under a flat prior, and a start otherwise.
    """

    def __init__(self, maximum_likelihood: Callable[[Problem], Estimates]) -> None:
        self.maximum_likelihood = maximum_likelihood

    def bias_correction(self, spec: Specification) -> BiasCorrection:
        return BiasCorrection.NONE


class PosteriorMode(ModeEstimator):
    """The mode for a family of one number, by Newton's method on the penalised likelihood."""

    name = "posterior mode"

    def supports(self, spec: Specification) -> bool:
        return spec.prior is not None and spec.family.response is Response.NUMBER

    def fit(self, problem: Problem) -> Estimates:
        from thetahat.estimators.bayes import defaults, mode, priors

        problem = with_learnt_prior(problem)
        prior = priors.given_prior(problem.spec.prior, problem.model)
        estimates = self.maximum_likelihood(problem) if prior.is_flat else mode.find_mode(problem.model, prior)
        estimates.priors = dict(defaults.described(prior, problem.model.names, None))
        return estimates


class VectorPosteriorMode(ModeEstimator):
    """The mode for a family of labels or vectors: in closed form under a conjugate prior, and otherwise by a search."""

    name = "vector posterior mode"

    def supports(self, spec: Specification) -> bool:
        return spec.prior is not None and spec.family.response is not Response.NUMBER

    def fit(self, problem: Problem) -> Estimates:
        from thetahat.estimators.bayes import conjugate_modes, shares, vector_search, wishart

        problem = with_learnt_prior(problem)
        if problem.spec.prior == "flat":
            return self.maximum_likelihood(problem)
        require_free_parameter(problem.spec)
        if shares.supports(problem):
            return conjugate_modes.dirichlet_mode(problem)
        if wishart.supports(problem):
            return conjugate_modes.wishart_mode(problem)
        return vector_search.search_mode(problem, self.maximum_likelihood)


def require_free_parameter(spec: Specification) -> None:
    """Refuse a prior or a posterior of a family of labels or vectors whose parameters are all fixed."""
    if spec.fixed.keys() == spec.family.params.keys():
        raise DataError(ALL_FIXED)


def is_pooled(spec: Specification) -> bool:
    """Return whether the prior is to be learnt from the groups."""
    return isinstance(spec.prior, str) and spec.prior == "pooled"


def with_learnt_prior(problem: Problem) -> Problem:
    """Return the problem with `prior="pooled"` replaced by the prior that its groups give, which is like any other."""
    if not is_pooled(problem.spec):
        return problem
    from thetahat.estimators.bayes.pooling import pooled

    return problem.with_changes(prior=pooled(problem))
