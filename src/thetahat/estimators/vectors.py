"""The maximum-likelihood estimators of the families of labels and of vectors.

Each imports its arithmetic, from `direct`, when it is first used.
"""

from collections.abc import Mapping

import numpy as np

from thetahat.data.sample import Sample
from thetahat.errors import DataError
from thetahat.estimators.base import BiasCorrection, Estimator
from thetahat.estimators.direct.gaussian import fit_multivariate_normal
from thetahat.estimators.gaussian import GaussianEstimator, sample_with_moments
from thetahat.families import catalog
from thetahat.families.traits import Response
from thetahat.models.moments import moments
from thetahat.models.problem import Problem
from thetahat.models.specification import Specification
from thetahat.optimize.estimates import Estimates
from thetahat.typing import Floats, Numbers

TOO_LARGE = "The data is too large for its covariance to be held in floating point. Change its units."
NO_DEBIAS_WITH_GAPS = "debias is not available for rows with missing cells. Drop those rows, or leave debias out."


class Categorical(Estimator):
    """Each label's share of the rows."""

    name = "categorical"

    def supports(self, spec: Specification) -> bool:
        return spec.family.response is Response.LABELS and not spec.formulas and spec.prior is None

    def fit(self, problem: Problem) -> Estimates:
        from thetahat.estimators.direct.categorical import fit_categorical

        require_fixed_shapes(problem)
        return fit_categorical(problem.sample.rows, len(problem.sample.labels), problem.spec.fixed)

    def bias_correction(self, spec: Specification) -> BiasCorrection:
        return BiasCorrection.NONE


class MultivariateNormal(GaussianEstimator):
    """The sample mean and covariance, from complete rows."""

    name = "multivariate normal"

    def supports(self, spec: Specification) -> bool:
        return _is_of_vectors(spec) and spec.is_normal and spec.selection.missing != "use"

    def fit(self, problem: Problem) -> Estimates:
        spec, sample = problem.spec, sample_with_moments(problem)
        require_fixed_shapes(problem)
        summary = moments(sample.rows)
        if np.isfinite(summary.scatter[sample.rows.n > 0]).all():  # bad values and gaps show in the sums
            return fit_multivariate_normal(summary, spec.fixed, spec.debias, sample.labels)
        return self._fit_without_moments(problem, sample)

    def _fit_without_moments(self, problem: Problem, sample: Sample) -> Estimates:
        """Raise the reason why the moments of complete rows are not finite."""
        sample.check_for(problem.spec.family, gaps=False)
        raise DataError(TOO_LARGE)


class NormalWithGaps(MultivariateNormal):
    """The multivariate normal from rows with missing cells, by EM. Rows that prove complete get the closed form."""

    name = "normal with gaps"

    def supports(self, spec: Specification) -> bool:
        return _is_of_vectors(spec) and spec.is_normal and spec.selection.missing == "use"

    def _fit_without_moments(self, problem: Problem, sample: Sample) -> Estimates:
        from thetahat.estimators.direct.gaps import fit_normal_with_gaps

        spec = problem.spec
        sample.check_for(spec.family, gaps=True)
        if spec.debias:
            raise DataError(NO_DEBIAS_WITH_GAPS)
        return fit_normal_with_gaps(sample.rows, spec.fixed, sample.labels, problem.drawn_from)


class MultivariateT(Estimator):
    """The multivariate t, by EM."""

    name = "multivariate t"

    def supports(self, spec: Specification) -> bool:
        return _is_of_vectors(spec) and spec.family is catalog.named("multivariate_t")

    def fit(self, problem: Problem) -> Estimates:
        from thetahat.estimators.direct.student import fit_multivariate_t

        require_fixed_shapes(problem)
        problem.sample.check_for(problem.spec.family)
        return fit_multivariate_t(problem.sample, problem.spec.fixed, problem.drawn_from)

    def bias_of_one_row(self, params: Mapping[str, Floats], fixed: Mapping[str, Numbers]) -> dict[str, Numbers]:
        from thetahat.estimators.direct.student_bias import multivariate_t_bias

        return multivariate_t_bias(params, fixed)


class Dirichlet(Estimator):
    """The Dirichlet, by Newton's method on the mean logarithms of the shares."""

    name = "dirichlet"

    def supports(self, spec: Specification) -> bool:
        return _is_of_vectors(spec) and spec.family.on_simplex

    def fit(self, problem: Problem) -> Estimates:
        from thetahat.estimators.direct.dirichlet import fit_dirichlet

        require_fixed_shapes(problem)
        problem.sample.check_for(problem.spec.family)
        return fit_dirichlet(problem.sample.rows, problem.spec.fixed)

    def bias_of_one_row(self, params: Mapping[str, Floats], fixed: Mapping[str, Numbers]) -> dict[str, Numbers]:
        from thetahat.estimators.direct.dirichlet import dirichlet_bias

        return dirichlet_bias(params, fixed)


def require_fixed_shapes(problem: Problem) -> None:
    """Refuse a fixed vector or matrix that does not have one entry for each of the data's columns or labels."""
    width = len(problem.sample.labels)
    for name, value in problem.spec.fixed.items():
        if np.shape(value) not in ((), (width,), (width, width)):
            raise DataError(f"The fixed {name} has the shape {np.shape(value)}, but the data has {width} of them.")


def _is_of_vectors(spec: Specification) -> bool:
    is_unconstrained = spec.prior is None and spec.structure is None
    return spec.family.response is Response.VECTOR and not spec.formulas and is_unconstrained
