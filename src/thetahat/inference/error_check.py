"""Whether a regression's rows vary so much more than its family says that the model's errors are too small."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy

from thetahat.families.traits import Response
from thetahat.inference import absolute_sandwich, robust
from thetahat.inference.intervals import Question, absolute
from thetahat.models.objective import definite, information
from thetahat.models.problem import Problem
from thetahat.optimize.estimates import Status

if TYPE_CHECKING:
    from thetahat.inference.intervals import Intervals
    from thetahat.models.likelihood import Likelihood

NOTABLE = 1.25  # times the model's error, at which a 95% interval misses 12% of the time
FALSE_ALARM = 0.05  # nominal, over all coefficients; in simulations of a true model the hint fires about 1% of the time
MOST_PARAMETERS = 100
ROWS_A_PARAMETER = 5  # with fewer, a sandwich tells nothing


class Shortfall(NamedTuple):
    """The coefficient whose robust error is the most times its model's error."""

    name: str
    ratio: float


def shortfall(intervals: Intervals, group: int) -> Shortfall | None:
    """Return the coefficient whose error is surely and notably too small, if there is one. A subsample tells."""
    if not _applies(intervals, group):
        return None
    model, searched, groups = _thinned(intervals.problem), intervals.likelihood.searched, np.array([group])
    kept = model.sample.rows.sizes[group]
    if searched.points is None or searched.status[group] != Status.CONVERGED or kept < ROWS_A_PARAMETER * model.size:
        return None
    points = searched.points[groups]
    cov = np.linalg.inv(definite(information(model.sums(points, groups), model.size), 0))[0]
    meat = -information(robust.score_products(model, points, groups, False), model.size)[0]
    gradients = model.report(points)[1][0]
    has_kinks = intervals.problem.spec.has_absolute_errors
    directions = gradients @ (np.linalg.inv(robust.curvature_of(model, points, groups)[0]) if has_kinks else cov)
    ratios = np.sqrt(np.vecdot(directions @ meat, directions) / np.vecdot(gradients @ cov, gradients))

    every = Question(groups.repeat(len(model.names)), model.names)
    is_coefficient = every.are_coefficients(model)
    excess = ratios / absolute.widening(intervals.problem, searched, every) if has_kinks else ratios
    suspects = np.flatnonzero(is_coefficient & (excess > NOTABLE))
    if not len(suspects):
        return None

    # A ratio that rests on a few rows may be chance. Its square is taken to follow χ²/df.
    question = Question(groups.repeat(len(suspects)), [model.names[at] for at in suspects])
    if has_kinks:
        df = absolute_sandwich.degrees_of_freedom(model)[question.groups] / 5  # a slope rests on fewer rows
    else:
        _, df = robust.jackknife(model, searched.points, question.target(model, searched.points, searched), False)
    df *= kept / intervals.problem.sample.rows.sizes[group]  # a row of a subsample only stands for many
    is_sure = scipy.special.chdtrc(df, df * excess[suspects] ** 2) < FALSE_ALARM / is_coefficient.sum()
    if not is_sure.any():
        return None
    worst = suspects[is_sure][ratios[suspects[is_sure]].argmax()]
    return Shortfall(model.names[worst], float(ratios[worst]))


def _applies(intervals: Intervals, group: int) -> bool:
    """Return whether the fit is a regression of moderate width that could have been asked for robust errors."""
    spec, estimates = intervals.problem.spec, intervals.reported
    is_plain = spec.cov == "model" and spec.prior is None and estimates.marginal is None
    is_regular = spec.family.response is Response.NUMBER and (spec.has_absolute_errors or not spec.family.irregular)
    has_estimates = estimates.status[group] == Status.CONVERGED and estimates.free <= MOST_PARAMETERS
    return bool(spec.formulas and is_plain and is_regular and has_estimates)


def _thinned(problem: Problem) -> Likelihood:
    """Return the model of a weighted subsample, or of all the rows if they are few."""
    sample = problem.sample.subsample
    is_whole = not sample.rows.is_large or problem.spec.has_absolute_errors  # few rows lie near a median
    if sample is problem.sample and is_whole:
        return problem.model
    rows = sample.rows.thinned() if sample is problem.sample else sample.rows
    return problem.model.recipe()(replace(problem, sample=sample.with_rows(rows, sample.keys)))
