"""The estimator of a regression with random effects: the maximum of the likelihood with those integrated out."""

from thetahat.errors import DataError
from thetahat.estimators.base import BiasCorrection, Estimator
from thetahat.families.traits import Response
from thetahat.models.penalties import by_key
from thetahat.models.problem import Problem
from thetahat.models.regression import RegressionModel
from thetahat.models.specification import Specification
from thetahat.optimize.estimates import Estimates
from thetahat.typing import Ints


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

        _check(problem)
        if not works_in_blocks(_model_of(problem), problem.penalties):
            problem = problem.whole
        require_identified(problem)
        return marginal_maximum(problem, problem.spec.debias)


def marginal_maximum(problem: Problem, is_restricted: bool, groups: Ints | None = None) -> Estimates:
    """Return the estimates of some `groups`, or of all, under the problem's learnt and given priors."""
    from thetahat.optimize.marginal.verdict import find_marginal_maximum

    model = _model_of(problem)
    if problem.spec.prior is None:
        return find_marginal_maximum(model, problem.penalties, is_restricted, groups)
    from thetahat.estimators.bayes.penalised import Penalised
    from thetahat.estimators.given_priors import prior_given_in_full, shown

    prior = prior_given_in_full(problem)
    given = None if prior.is_flat else Penalised(model, prior)
    estimates = find_marginal_maximum(model, problem.penalties, is_restricted, groups, given)
    estimates.priors = shown(prior, model.names)
    return estimates


def _model_of(problem: Problem) -> RegressionModel:
    assert isinstance(problem.model, RegressionModel)
    return problem.model


def _check(problem: Problem) -> None:
    """Refuse the arguments that do not go with random effects."""
    spec = problem.spec
    if spec.family.components is not None:
        raise DataError("Random effects need a regular likelihood, and that of a mixture is unbounded.")
    if spec.selection.weighting == "sampling":
        raise DataError('weighting="sampling" has no meaning with random effects: such weights give no likelihood.')
    if spec.cov == "robust":
        argument = 'cov="robust"' if spec.selection.cluster is None else "cluster"
        raise DataError(f"{argument} and random effects are two ways to allow for grouped rows. Use one of them.")
    if spec.prior is not None and spec.prior != "flat" and not by_key(spec):
        raise DataError('With random effects, prior must be "ridge", or a dict such as {"mean:*": "normal(0, 5)"}.')
    spreads = {name for term in _model_of(problem).covariates.grouped for name in term.names}
    for name in sorted(spreads.intersection(by_key(spec))):
        raise DataError(f"{name} is learnt from the levels, and takes no prior. Leave it out of prior.")
