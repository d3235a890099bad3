"""The intervals whose coverage is exact, and where they apply."""

from dataclasses import replace

import numpy as np

from thetahat.families import exact
from thetahat.families.parametric import Parametric
from thetahat.inference import targets
from thetahat.inference.intervals.questions import Question
from thetahat.inference.intervals.wald import Pivot, directions, moved, wald
from thetahat.models.problem import Problem
from thetahat.optimize.estimates import Estimates, Status


def is_gaussian_linear(problem: Problem) -> bool:
    """Whether the values, or their logarithms, are complete and Gaussian, with a linear mean and one sd."""
    spec = problem.spec
    return spec.family.name in ("normal", "lognormal") and spec.is_linear and not spec.selection.is_incomplete


def exact_bounds(problem: Problem, fitted: Estimates, question: Question, p: np.ndarray) -> np.ndarray | None:
    """Return the bounds as (probabilities, quantities), or None if no exact ones are known for them all."""
    if is_gaussian_linear(problem):
        return _gaussian(problem, fitted, question, p)
    return _of_one_parameter(problem, fitted, question, p) if has_exact_total(problem) else None


def has_exact_total(problem: Problem) -> bool:
    """Whether there is one parameter, and the total of the values has a known distribution that tells all of it."""
    spec = problem.spec
    return spec.family.name in exact.BY_FAMILY and not (spec.fixed or spec.formulas or spec.selection.is_incomplete)


def exact_pvalues(problem: Problem, groups: np.ndarray, value: float) -> np.ndarray:
    """Return the p-values of that one parameter's `value`, which agree with its exact interval."""
    tails = exact.TAILS[exact.BY_FAMILY[problem.spec.family.name]]
    at_most, at_least = tails(*_totals(problem, groups), value)
    return np.minimum(2 * np.minimum(at_most, at_least), 1)


def _totals(problem: Problem, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the total of the values, and that of the trials, the exposure or the rows."""
    rows = problem.sample.rows
    size = next((rows.total(role) for role in ("trials", "exposure") if role in rows.columns), rows.n)
    return rows.total("x")[groups], size[groups]


def student(problem: Problem, fitted: Estimates, question: Question) -> Pivot:
    """Return the exact pivot of quantities that are linear in a Gaussian's mean."""
    estimate, error, *_ = wald(problem, fitted, question)
    n, df = _rows_and_df(problem, fitted, question)
    _, spread = problem.spec.family.params
    return Pivot(estimate, error) if spread in problem.spec.fixed else Pivot(estimate, error * np.sqrt(n / df), df)


def _rows_and_df(problem: Problem, fitted: Estimates, question: Question) -> tuple[np.ndarray, np.ndarray]:
    n = problem.sample.rows.n[question.groups]
    return n, n - fitted.degrees_of_freedom[question.groups] + 1


def _gaussian(problem: Problem, fitted: Estimates, question: Question, p: np.ndarray) -> np.ndarray | None:
    family, function = problem.spec.family, question.function
    centre, spread = family.params
    n, df = _rows_and_df(problem, fitted, question)
    if function is None:
        pivot = student(problem, fitted, question)
        is_spread = (np.array(question.names) == spread) & (spread not in problem.spec.fixed)
        return np.where(is_spread, exact.sd(pivot.estimate * np.sqrt(n / df), df, p), pivot.bounds(p))
    if question.joined and problem.spec.formulas:
        return student(problem, fitted, question).bounds(p) if _is_linear(problem, fitted, question) else None
    if problem.spec.fixed or question.joined:
        return None

    def of(mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
        return function(Parametric(family, dict(zip(family.params, np.broadcast_arrays(mean, sd), strict=True))))

    mean = student(problem, fitted, replace(question, function=lambda d: d.params[centre]))
    sd = replace(question, function=lambda d: d.params[spread]).read(problem, fitted, question.groups[None])[0]
    return exact.of_gaussian(of, mean.estimate, sd * np.sqrt(n / df), mean.error, df, p)


def _is_linear(problem: Problem, fitted: Estimates, question: Question) -> bool:
    """Whether a function of several rows is linear in the coefficients and free of the sd, as their total mean is."""
    steps = directions(fitted, question) / targets.STEP
    mixes = np.random.default_rng(0).normal(size=(3, len(steps)))
    steps = np.tensordot(mixes, steps, axes=1)
    steps[..., -1] = 0
    wider = np.zeros_like(steps[:1])
    wider[..., -1] = [*fitted.params.values()][-1][question.groups[0]]
    values = moved(problem, fitted, question, np.concatenate([0 * wider, wider, 3 * steps, -3 * steps]))
    rises = values[1:] - values[0]
    bends = np.vstack([rises[:1], rises[1:4] + rises[4:]])
    return bool(np.all(abs(bends) <= 1e-7 * abs(rises).max(axis=0)))


def _of_one_parameter(problem: Problem, fitted: Estimates, question: Question, p: np.ndarray) -> np.ndarray:
    family = problem.spec.family
    problem.require_unchanged(fitted)
    bound = exact.BY_FAMILY[family.name]
    total, size = _totals(problem, question.groups)
    if question.function is None:
        return bound(total, size, p)
    # Any function of one parameter ranges over that parameter's interval.
    tail = min(p.min(), 1 - p.max())
    low, high = bound(total, size, np.array([[tail], [1 - tail]]))
    values = np.linspace(low, high, 65)
    status = np.where(np.isnan(values), Status.BOUNDARY + 1, Status.CONVERGED).ravel()
    each = replace(fitted, params={next(iter(family.params)): values.ravel()}, status=status, limits=[])
    found = question.read(problem, each, np.arange(values.size).reshape(values.shape))
    return np.where(p < 0.5, found.min(axis=0), found.max(axis=0))
