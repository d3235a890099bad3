"""Intervals and tests of a Laplace regression, whose estimates near their Gaussian limit only as 1/√n."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.estimators.least_absolute import rows_for_scale
from thetahat.inference.intervals.wald import Pivot, wald

if TYPE_CHECKING:
    from thetahat.inference.intervals.questions import Question
    from thetahat.models.problem import Problem
    from thetahat.optimize.estimates import Estimates
    from thetahat.typing import Bools, Floats

METHOD = "adjusted wald"
BOOTSTRAPPED_ROWS = 200  # up to which a function gets the pivotal bootstrap

# A median's variance exceeds its limit by a share of order √(k/n), for k coefficients. The factor is from simulation.
EXCESS_VARIANCE = 2.2


def is_bootstrapped(problem: Problem, question: Question) -> bool:
    """Return whether the pivotal bootstrap answers: for a function, which may be skewed, of few rows in memory."""
    sample = problem.sample
    is_small = sample.source.is_in_memory and sample.rows.n[question.groups].max() <= BOOTSTRAPPED_ROWS
    return bool(question.function is not None and is_small)


def pivot(problem: Problem, fitted: Estimates, question: Question) -> Pivot:
    """Return Wald's pivot, widened for the scale's bias and, except in the scale's own coefficients, for the kinks."""
    plain, n = wald(problem, fitted, question), problem.sample.rows.n[question.groups]
    k = _location_coefficients(problem, fitted, question)
    scale_ratio = 1 if "scale" in problem.spec.fixed else n / rows_for_scale(n, k)
    of_location = scale_ratio * np.sqrt(1 + EXCESS_VARIANCE * np.sqrt(k / n * (1 - k / n)))
    widening = np.where(_is_of_scale(question), np.sqrt(scale_ratio), of_location)
    df = n - fitted.degrees_of_freedom[question.groups] + 1
    return plain._replace(error=plain.error * widening, df=np.maximum(df, 1))


def bounds(problem: Problem, fitted: Estimates, question: Question, p: Floats) -> Floats:
    """Return the pivot's bounds. Those of a constant scale come from the gamma law of the sum of absolute errors."""
    adjusted = pivot(problem, fitted, question)
    if not question.names or "scale" in problem.spec.fixed:
        return adjusted.bounds(p)
    n = problem.sample.rows.n[question.groups]
    shape = rows_for_scale(n, _location_coefficients(problem, fitted, question))
    of_scale = adjusted.estimate * n / scipy.special.gammainccinv(shape, p)
    return np.where(np.array(question.names) == "scale", of_scale, adjusted.bounds(p))


def _location_coefficients(problem: Problem, fitted: Estimates, question: Question) -> Floats:
    of_scale = 0 if "scale" in problem.spec.fixed else len(problem.model.titles("scale"))
    return np.asarray(fitted.degrees_of_freedom[question.groups] - of_scale, float)


def _is_of_scale(question: Question) -> Bools | bool:
    return np.char.startswith(question.names, "scale:") if question.names else False
