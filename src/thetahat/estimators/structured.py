"""The estimators of a multivariate normal and t whose matrix has a structure. They import their arithmetic late."""

from __future__ import annotations

from copy import copy
from typing import TYPE_CHECKING

import numpy as np

from thetahat.errors import DataError
from thetahat.estimators.base import BiasCorrection, Estimator
from thetahat.estimators.gaussian import sample_with_moments
from thetahat.estimators.vectors import NO_DEBIAS_WITH_GAPS, TOO_LARGE, require_fixed_shapes
from thetahat.models.moments import moments

if TYPE_CHECKING:
    from thetahat.families.structures.base import Structure
    from thetahat.models.problem import Problem
    from thetahat.models.specification import Specification
    from thetahat.optimize.estimates import Estimates


class StructuredEstimator(Estimator):
    """What the estimators of a structured matrix share."""

    def supports(self, spec: Specification) -> bool:
        return spec.has_structured_matrix

    def checked_structure(self, problem: Problem) -> Structure:
        """Return the structure, once it and the fixed parameters are known to suit the number of columns."""
        structure = problem.spec.structure
        assert structure is not None
        structure.check(len(problem.sample.labels))
        require_fixed_shapes(problem)
        return structure


class StructuredNormal(StructuredEstimator):
    """The multivariate normal: from the moments of complete rows, and by EM from rows with gaps."""

    name = "structured normal"

    def supports(self, spec: Specification) -> bool:
        return super().supports(spec) and spec.is_normal

    def bias_correction(self, spec: Specification) -> BiasCorrection:
        return BiasCorrection.DEGREES_OF_FREEDOM

    def fit(self, problem: Problem) -> Estimates:
        from thetahat.estimators.direct.structured import fit_structured_normal

        spec, sample, structure = problem.spec, sample_with_moments(problem), self.checked_structure(problem)
        summary = moments(sample.rows)
        if np.isfinite(summary.scatter[sample.rows.n > 0]).all():  # bad values and gaps show in the sums
            return fit_structured_normal(summary, structure, spec.fixed, spec.debias, sample.labels)
        allows_gaps = spec.selection.missing == "use"
        sample.check_for(spec.family, gaps=allows_gaps)
        if not allows_gaps:
            raise DataError(TOO_LARGE)
        if spec.debias:
            raise DataError(NO_DEBIAS_WITH_GAPS)

        from thetahat.estimators.direct.structured_gaps import fit_structured_with_gaps

        return fit_structured_with_gaps(sample.rows, structure, spec.fixed, sample.labels, problem.drawn_from)


class StructuredT(StructuredEstimator):
    """The multivariate t, by EM."""

    name = "structured t"

    def fit(self, problem: Problem) -> Estimates:
        from thetahat.estimators.direct.elliptical import ONTO_TIES, groups_to_solve
        from thetahat.estimators.direct.structured import MaximizationStep, estimates_of_em
        from thetahat.estimators.direct.student import solve_group

        spec, sample, structure = problem.spec, problem.sample, self.checked_structure(problem)
        if spec.debias:
            raise DataError(f"debias is not available for {spec.family.name} with a structure. Leave debias out.")
        sample.check_for(spec.family)
        held = {name: np.asarray(value) for name, value in spec.fixed.items()}
        solved = []
        for group in groups_to_solve(sample.rows):
            step = MaximizationStep(structure, sample.rows.n[group] - ("loc" not in held))
            solution = solve_group(sample, group, held, sample.labels, step)
            again = copy(step)  # the first search was of the unweighted rows, where another maximum may have won
            if solution.information is not None and again.has_found_better():
                other = solve_group(sample, group, held, sample.labels, again)
                if other.information is not None and other.loglik > solution.loglik:
                    solution, step = other, again
            if solution.message == ONTO_TIES:
                solution.message = _collapse_message(structure.factors, sample.rows.n[group], len(sample.labels))
            solved.append((solution, step))
        return estimates_of_em(solved, list(spec.family.params), sample.rows.n, held, sample.labels)


def _collapse_message(factors: int, n: float, width: int) -> str:
    """Return why a t has collapsed. Heavy tails can give up all rows but those that the factors fit exactly."""
    from thetahat.estimators.direct.elliptical import ONTO_TIES

    least_df = (width * (factors + 1) - factors * n) / max(n - factors - 1, 1)  # Kent and Tyler (1991)
    if least_df < 1:
        return ONTO_TIES
    return (
        "With so few rows for the columns, the likelihood grows without bound as the scatter shrinks onto some of "
        f"them. Fix df above {np.ceil(least_df):g}, or use multivariate_normal."
    )
