"""The ordered list of estimators. The first that supports a specification fits it."""

from thetahat.errors import DataError
from thetahat.estimators.base import Estimator
from thetahat.estimators.clusters.estimator import NormalMixture, VectorMixtureEM
from thetahat.estimators.gaussian import LeastSquares, Normal
from thetahat.estimators.least_absolute import LeastAbsoluteErrors
from thetahat.estimators.marginal import MarginalLikelihood
from thetahat.estimators.modes import PosteriorMode, VectorPosteriorMode
from thetahat.estimators.newton import Newton
from thetahat.estimators.shrinkage.estimator import Shrinkage
from thetahat.estimators.structured import StructuredNormal, StructuredT
from thetahat.estimators.vector_regression import VectorLeastSquares
from thetahat.estimators.vectors import Categorical, Dirichlet, MultivariateNormal, MultivariateT, NormalWithGaps
from thetahat.models.problem import Problem
from thetahat.models.specification import Specification
from thetahat.optimize.estimates import Estimates


def maximum_likelihood(problem: Problem) -> Estimates:
    """Return the maximum-likelihood estimates, whatever prior or bias correction the problem asks for."""
    plain = problem.with_changes(prior=None, debias=False)
    return choose_estimator(plain.spec).fit(plain)


# A new estimator goes anywhere above Newton, which takes every family of one number that is left. Its `supports` must
# refuse whatever it would ignore, such as a prior or censoring: `base.is_plain` rules all of those out.
ESTIMATORS: list[Estimator] = [
    MarginalLikelihood(),
    Normal(),
    Shrinkage(),
    LeastSquares(),
    MultivariateNormal(),
    Categorical(),
    NormalWithGaps(),
    MultivariateT(),
    StructuredNormal(),
    StructuredT(),
    Dirichlet(),
    VectorLeastSquares(),
    LeastAbsoluteErrors(),
    PosteriorMode(maximum_likelihood),
    VectorPosteriorMode(maximum_likelihood),
    VectorMixtureEM(),
    NormalMixture(),
    Newton(),
]


def choose_estimator(spec: Specification) -> Estimator:
    """Return the first estimator that supports the specification.

    The data plays no part, so a loaded fit finds the estimator that made it.
    """
    for estimator in ESTIMATORS:
        if estimator.supports(spec):
            return estimator
    raise DataError(f"No estimator supports {spec.family.name} with these arguments.")
