"""The intervals and p-values whose level is exact, for families of one number. exactness.py says where they apply."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from thetahat.estimators.unchanged import require_unchanged
from thetahat.families import exact
from thetahat.families.parametric import Parametric
from thetahat.inference import targets
from thetahat.inference.exactness import ExactTheory, exact_theory
from thetahat.inference.intervals.wald import Pivot, after_steps, parameter_steps, wald
from thetahat.optimize.estimates import Estimates, Status
from thetahat.typing import Floats, Ints, Numbers

if TYPE_CHECKING:
    from thetahat.inference.intervals.questions import Question
    from thetahat.models.problem import Problem

GRID_POINTS = 65  # across one parameter's interval, at which a function of it is read


def exact_bounds(problem: Problem, fitted: Estimates, question: Question, p: Floats) -> Floats | None:
    """Return the bounds, or None unless exact ones are known for all the quantities. `p` is a column."""
    match exact_theory(problem.spec):
        case ExactTheory.GAUSSIAN_LINEAR:
            return _gaussian_bounds(problem, fitted, question, p)
        case ExactTheory.SUFFICIENT_TOTAL:
            return _bounds_from_total(problem, fitted, question, p)
    return None


def pvalues_from_total(problem: Problem, groups: Ints, value: Numbers) -> Floats:
    """Return each group's two-sided p-value for a `value` of the only parameter. It agrees with the exact interval."""
    bound = problem.spec.family.exact_bound
    assert bound is not None
    at_most, at_least = exact.TAILS[bound](*_total_and_size(problem, groups), value)
    return np.minimum(2 * np.minimum(at_most, at_least), 1)


def student(problem: Problem, fitted: Estimates, question: Question) -> Pivot:
    """Return the exact pivot of quantities that are linear in a Gaussian's mean."""
    pivot = wald(problem, fitted, question)
    _, sd_name = problem.spec.family.params
    if sd_name in problem.spec.fixed:
        return pivot
    n, df = _rows_and_residual_df(problem, fitted, question)
    return Pivot(pivot.estimate, pivot.error * np.sqrt(n / df), df)


def _rows_and_residual_df(problem: Problem, fitted: Estimates, question: Question) -> tuple[Floats, Floats]:
    n = problem.sample.rows.n[question.groups]
    return n, n - fitted.degrees_of_freedom[question.groups] + 1


def _gaussian_bounds(problem: Problem, fitted: Estimates, question: Question, p: Floats) -> Floats | None:
    """Return bounds from Student's t for the mean, χ² for the sd, and the noncentral t for a quantile."""
    spec, function = problem.spec, question.function
    mean_name, sd_name = spec.family.params
    n, df = _rows_and_residual_df(problem, fitted, question)
    if function is None:
        pivot = student(problem, fitted, question)
        is_sd = (np.array(question.names) == sd_name) & (sd_name not in spec.fixed)
        return np.where(is_sd, exact.sd_bound(pivot.estimate * np.sqrt(n / df), df, p), pivot.bounds(p))
    if question.joined_rows and spec.formulas and _is_linear(problem, fitted, question):
        return student(problem, fitted, question).bounds(p)
    if question.joined_rows or spec.fixed:
        return None

    def of_mean_and_sd(mean: Floats, sd: Floats) -> Floats:
        mean, sd = np.broadcast_arrays(mean, sd)
        return np.asarray(function(Parametric(spec.family, {mean_name: mean, sd_name: sd})))

    mean = student(problem, fitted, replace(question, function=lambda d: d.params[mean_name]))
    sd = replace(question, function=lambda d: d.params[sd_name]).value(problem, fitted)
    return exact.gaussian_function_bound(of_mean_and_sd, mean.estimate, sd * np.sqrt(n / df), mean.error, df, p)


def _is_linear(problem: Problem, fitted: Estimates, question: Question) -> bool:
    """Return whether a function of several rows is linear in the coefficients and free of the sd, as a contrast is.

    It is tried with the sd doubled, and some standard errors to either side in three random directions.
    """
    axes = parameter_steps(fitted, question) / targets.STEP
    directions = np.tensordot(np.random.default_rng(0).normal(size=(3, len(axes))), axes, axes=1)
    directions[..., -1] = 0  # the sd is the last parameter
    wider = np.zeros_like(directions[:1])
    wider[..., -1] = [*fitted.params.values()][-1][question.groups[0]]
    values = after_steps(problem, fitted, question, np.concatenate([0 * wider, wider, 3 * directions, -3 * directions]))
    changes = values[1:] - values[0]
    by_sd, ahead, behind = np.split(changes, [1, 4])
    departures = np.vstack([by_sd, ahead + behind])
    return bool(np.all(abs(departures) <= 1e-7 * abs(changes).max(axis=0)))


def _bounds_from_total(problem: Problem, fitted: Estimates, question: Question, p: Floats) -> Floats:
    """Return the bounds of the only parameter, or the range of a function over that parameter's interval."""
    require_unchanged(problem, fitted)
    (name,), bound = problem.spec.family.params, problem.spec.family.exact_bound
    assert bound is not None
    total, size = _total_and_size(problem, question.groups)
    if question.function is None:
        return bound(total, size, p)
    tail = min(p.min(), 1 - p.max())
    low, high = bound(total, size, np.array([[tail], [1 - tail]]))
    grid = np.linspace(low, high, GRID_POINTS)
    status = np.where(np.isnan(grid), Status.NO_MAXIMUM, Status.CONVERGED).ravel()
    on_grid = replace(fitted, params={name: grid.ravel()}, status=status, limits=[])
    values = question.read(problem, on_grid, np.arange(grid.size).reshape(grid.shape))
    return np.where(p < 0.5, values.min(axis=0), values.max(axis=0))


def _total_and_size(problem: Problem, groups: Ints) -> tuple[Floats, Floats]:
    """Return the total of the values, and that of the trials, the exposure or the rows."""
    rows = problem.sample.rows
    size = next((rows.total(role) for role in ("trials", "exposure") if role in rows.columns), rows.n)
    return rows.total("x")[groups], size[groups]
