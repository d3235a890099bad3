"""The estimator of a regression with several responses and correlated normal noise."""

from thetahat.estimators.gaussian import GaussianEstimator
from thetahat.models.problem import Problem
from thetahat.models.specification import Specification
from thetahat.optimize.estimates import Estimates


class VectorLeastSquares(GaussianEstimator):
    """Least squares for each response, or EM where some are missing. Under a conjugate prior it finds the mode."""

    name = "vector least squares"

    def supports(self, spec: Specification) -> bool:
        return spec.has_several_responses

    def fit(self, problem: Problem) -> Estimates:
        from thetahat.estimators.direct.vector_least_squares import fit_vector_least_squares
        from thetahat.estimators.vectors import require_fixed_shapes

        require_fixed_shapes(problem)
        if problem.spec.prior is not None and problem.spec.prior != "flat":
            from thetahat.estimators.bayes.matrix_normal import joint_mode

            return joint_mode(problem)
        if problem.cross_products.has_gaps:
            from thetahat.estimators.direct.regression_gaps import fit_regression_with_gaps

            return fit_regression_with_gaps(problem)
        return fit_vector_least_squares(problem)
