"""The estimators of a Gaussian in one dimension, from complete values with one variance."""

from thetahat.data.sample import Sample
from thetahat.estimators.base import BiasCorrection, Estimator
from thetahat.estimators.direct.gaussian import fit_normal
from thetahat.families.traits import Response
from thetahat.models.problem import Problem
from thetahat.models.regression import RegressionModel
from thetahat.models.specification import Specification
from thetahat.optimize.estimates import Estimates


class GaussianEstimator(Estimator):
    """An estimator whose estimates are means and sums of squares. With `debias` it divides the squares by N − p."""

    def bias_correction(self, spec: Specification) -> BiasCorrection:
        return BiasCorrection.DEGREES_OF_FREEDOM


class Normal(GaussianEstimator):
    """The sample mean and standard deviation."""

    name = "normal"

    def supports(self, spec: Specification) -> bool:
        return not spec.formulas and _is_univariate_normal(spec)

    def fit(self, problem: Problem) -> Estimates:
        return fit_normal(sample_with_moments(problem), problem.spec.fixed, problem.spec.debias)


class LeastSquares(GaussianEstimator):
    """Least squares, for a linear or nonlinear formula of the mean."""

    name = "least squares"

    def supports(self, spec: Specification) -> bool:
        return len(spec.formulas) == 1 and "mean" in spec.formulas and not spec.fixed and _is_univariate_normal(spec)

    def fit(self, problem: Problem) -> Estimates:
        from thetahat.estimators.direct.least_squares import fit_least_squares

        assert isinstance(problem.model, RegressionModel)
        return fit_least_squares(problem.model, problem.spec.debias)


def sample_with_moments(problem: Problem) -> Sample:
    """Return the sample, with a streamed file loaded if its moments could not be kept as it was read.

    That happens where its squares overflow, or its gaps have too many patterns.
    """
    sample = problem.sample
    return problem.whole.sample if sample.is_absent and not sample.rows.statistics else sample


def _is_univariate_normal(spec: Specification) -> bool:
    return spec.is_normal and spec.family.response is Response.NUMBER and spec.prior is None
