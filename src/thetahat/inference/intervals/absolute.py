"""Intervals and tests of a Laplace regression, whose estimates near their Gaussian limit only as 1/√n."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.estimators.least_absolute import rows_for_scale
from thetahat.inference import absolute_sandwich, clustered
from thetahat.inference.intervals.wald import Pivot, wald

if TYPE_CHECKING:
    from thetahat.inference.intervals.questions import Question
    from thetahat.models.problem import Problem
    from thetahat.optimize.estimates import Estimates
    from thetahat.typing import Bools, Floats, Ints

METHOD = "adjusted wald"
BOOTSTRAPPED_ROWS = 200  # up to which a function gets the pivotal bootstrap

# A median's variance exceeds its limit by a share of order √(k/n), for k coefficients. The factor is from simulation.
EXCESS_VARIANCE = 2.2

# With a formula for the scale, the k residuals that are 0 mislead it, and it misleads the location in turn. These
# multiply k/n in a term's likelihood ratio and variance, and the terms' number over df in the location's variance.
EXCESS_GAIN, EXCESS_OF_SCALE, EXCESS_FROM_SCALE = 3.7, 6.5, 9.0


def is_bootstrapped(problem: Problem, question: Question) -> bool:
    """Return whether the pivotal bootstrap answers: for a function, which may be skewed, of few rows in memory."""
    sample = problem.sample
    is_small = sample.source.is_in_memory and sample.rows.n[question.groups].max() <= BOOTSTRAPPED_ROWS
    return bool(question.function is not None and is_small)


def pivot(problem: Problem, fitted: Estimates, question: Question) -> Pivot:
    """Return Wald's pivot, widened for the scale's bias and for the kinks."""
    plain = wald(problem, fitted, question)
    error = plain.error * widening(problem, fitted, question)
    return plain._replace(error=error, df=_spare_rows(problem, fitted, question))


def widening(problem: Problem, fitted: Estimates, question: Question) -> Floats:
    """Return by how much each quantity's error exceeds the one from the expected information."""
    n, df = problem.sample.rows.n[question.groups], _spare_rows(problem, fitted, question)
    k = _location_coefficients(problem, fitted, question)
    scale_ratio = 1 if "scale" in problem.spec.fixed else n / rows_for_scale(n, k)
    of_location = scale_ratio * np.sqrt(1 + EXCESS_VARIANCE * np.sqrt(k / n * (1 - k / n)))
    of_location *= np.sqrt(1 + EXCESS_FROM_SCALE * max(_scale_coefficients(problem) - 1, 0) / df)
    return np.where(_is_of_scale(question), np.sqrt(1 + EXCESS_OF_SCALE * k / n), of_location)


def _spare_rows(problem: Problem, fitted: Estimates, question: Question) -> Floats:
    return np.maximum(problem.sample.rows.n - fitted.degrees_of_freedom + 1, 1)[question.groups]


def robust_pivot(problem: Problem, question: Question, sandwich: Pivot) -> Pivot:
    """Return the sandwich's pivot with Student's t, for the few rows or clusters that its error rests on."""
    df = absolute_sandwich.degrees_of_freedom(problem.model)
    if problem.spec.selection.cluster is not None:
        df = 1 / (1 / df + 2 / (clustered.counts_of(problem.model) - 1))  # scores and density both vary by cluster
    return sandwich._replace(df=df[question.groups])


def bounds(problem: Problem, fitted: Estimates, question: Question, p: Floats) -> Floats:
    """Return the pivot's bounds. Those of a constant scale come from the gamma law of the sum of absolute errors."""
    adjusted = pivot(problem, fitted, question)
    if not question.names or "scale" in problem.spec.fixed:
        return adjusted.bounds(p)
    n = problem.sample.rows.n[question.groups]
    shape = rows_for_scale(n, _location_coefficients(problem, fitted, question))
    of_scale = adjusted.estimate * n / scipy.special.gammainccinv(shape, p)
    return np.where(np.array(question.names) == "scale", of_scale, adjusted.bounds(p))


def likelihood_ratio_tail(w: Floats, df: Ints, expected: Floats) -> Floats:
    """Return the p-values of likelihood ratios, by the scaled χ² that has their `expected` value and their variance.

    The kinks raise the mean by a share of order √(k/n). How much of that is a change of scale is from simulation.
    """
    scale = (expected / df) ** ((1 + 1 / df) / 2)
    return np.asarray(scipy.special.chdtrc(expected / scale, w / scale))


def expected_loglik(problem: Problem, parameters: Ints, n: Floats) -> Floats:
    """Return the mean of the highest log-likelihood of n rows that have the scale 1, plus n·log 2."""
    of_scale = _scale_coefficients(problem)
    k = np.asarray(parameters - of_scale, float)
    shape = rows_for_scale(n, k)  # of the gamma law of the sum of absolute errors
    if not of_scale:
        return -shape
    from_scale_terms = (of_scale - 1) / 2 * (1 + EXCESS_GAIN * k / n)
    return np.asarray(n * (np.log(n) - scipy.special.digamma(shape) - 1) + from_scale_terms)


def _scale_coefficients(problem: Problem) -> int:
    return 0 if "scale" in problem.spec.fixed else len(problem.model.titles("scale"))


def _location_coefficients(problem: Problem, fitted: Estimates, question: Question) -> Floats:
    return np.asarray(fitted.degrees_of_freedom[question.groups] - _scale_coefficients(problem), float)


def _is_of_scale(question: Question) -> Bools | bool:
    return np.char.startswith(question.names, "scale:") if question.names else False
