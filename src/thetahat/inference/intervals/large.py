"""What stands in for the likelihood's intervals in a large fit.

Wald's are taken where they are as good. Where the searches cannot be afforded, an adjusted form of them is.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.inference.intervals.wald import Pivot
from thetahat.inference.likelihood.batched import apply, log_determinant
from thetahat.inference.likelihood.optimum import LEAST_CURVATURE, Curvature
from thetahat.models.objective import definite, information
from thetahat.models.regression import RegressionModel
from thetahat.typing import Bools, Floats, Ints

if TYPE_CHECKING:
    from thetahat.inference.intervals.questions import Question
    from thetahat.inference.targets import Target
    from thetahat.models.likelihood import Likelihood

MANY_ROWS = 10_000
MANY_PARAMETERS = 25
MANY_CELLS = 1e6  # rows × parameters²
ROWS_A_PARAMETER = 100  # with fewer, the standard errors are too small
SMALL_MOVE = 0.1  # of a row's predictors, in units of what one row tells, when a quantity moves a standard error
SMALL_BEND = 0.02  # of the quantity itself over that move, in standard errors
BUDGET = 5e8  # for the searches of one table, each of which counts n·k² + 5·k³
FIRTH_BUDGET = 1e9  # the same for a separated fit, whose Wald intervals are poorer
LEVEL_COST = 10  # the levels of a wide factor may take only this small a part of it
USUAL_LABELS = 3  # up to which a row of labels costs no more than another
ALWAYS_SEARCHED = 4  # parameters, up to which the budget is ignored
MOST_SCREENED = 100  # parameters, beyond which even `is_quadratic` costs too much


def is_large(model: Likelihood, groups: Ints) -> Bools:
    """Return the groups whose searches would take noticeable time."""
    n, k = model.n[groups], model.size
    return (n > MANY_ROWS) | (k > MANY_PARAMETERS) | (n * k * k * _row_cost(model) > MANY_CELLS)


def _row_cost(model: Likelihood) -> float:
    """Return how many ordinary rows one costs. r* sums over every label that a row could have had."""
    return max(1.0, len(model.family.levels or ()) / USUAL_LABELS) ** 2


def is_quadratic(model: Likelihood, maxima: Floats, target: Target, is_coefficient: Bools) -> Bools:
    """Return the quantities for which Wald's interval is the likelihood's, to about a tenth of a standard error.

    The data must pin each row's predictors down so well that nothing bends within the interval. A subsample tells.
    """
    k, n = model.size, _informative_rows(model)[target.groups]
    curvature = Curvature((model.thinned() or model).sums, maxima, target.groups, k)
    cov = curvature.cov()
    _, gradient, hessian = target.jet(maxima[target.groups], target.steps(cov))
    move = apply(cov, gradient)  # of the coordinates; divided by `error`, it moves the quantity a standard error
    error = np.sqrt(np.vecdot(gradient, move))

    # The largest move and information among the coordinates of each predictor.
    diagonal = curvature.observed().diagonal(axis1=1, axis2=2)
    row_information = np.maximum.reduceat(diagonal, model.offsets, axis=1) / n[:, None]
    predictor_moves = np.maximum.reduceat(abs(move), model.offsets, axis=1) * np.sqrt(np.maximum(row_information, 1))
    moves_little = predictor_moves.max(axis=1) <= SMALL_MOVE * error

    axes = curvature.axes()
    bends_little = np.linalg.norm(axes.mT @ hessian @ axes, axis=(1, 2)) <= SMALL_BEND * error

    # A dispersion is biased by about k/√n standard errors.
    has_enough_rows = (n >= ROWS_A_PARAMETER * k) & (is_coefficient | (n >= 25 * k * k))
    if model.sample.rows.holds_excesses:  # the peaks alone must make a large fit
        has_enough_rows &= n > MANY_ROWS
    return has_enough_rows & moves_little & bends_little


def _informative_rows(model: Likelihood) -> Floats:
    """Return each group's number of rows, or under a threshold that of its peaks, which alone tell the tail."""
    if not model.sample.rows.holds_excesses:
        return model.n
    rows = model.sample.subsample.rows
    return np.maximum(rows.replacing(x=rows["x"] > 0).total("x"), 1)


def is_affordable(model: Likelihood, question: Question, is_coefficient: Bools) -> Bools:
    """Return the quantities that get a search of their own. The levels of wide factors are the first to go without."""
    if question.names is None or not isinstance(model, RegressionModel):
        return np.ones(len(question.groups), bool)
    k = model.size
    affordable_searches = BUDGET / (model.n[question.groups] * k**2 * _row_cost(model) + 5 * k**3)
    levels = _levels_of_wide_factors(model)
    is_level = np.array([name in levels for name in question.names])
    is_one_of_many = is_coefficient | np.isin(question.names, model.family.cuts)
    needed_searches = np.select([is_level, is_one_of_many], [LEVEL_COST * k, k - len(levels)], 1)
    return (affordable_searches >= needed_searches) | (k <= ALWAYS_SEARCHED)


def can_search_with_firth(model: Likelihood, groups: Ints) -> Bools:
    """Return the groups that can be searched under Jeffreys' penalty, whose Hessian costs k times the usual."""
    return np.asarray(model.n[groups] * float(model.size) ** 4 <= FIRTH_BUDGET)


def _levels_of_wide_factors(model: RegressionModel) -> set[str]:
    """Return the names of the coefficients whose columns are stored sparsely."""
    levels: set[str] = set()
    for name, basis in model.bases.items():
        titles = model.titles(name)
        for piece in basis.design.sparse:
            levels.update(titles[column] for column in piece.columns[piece.columns >= 0])
    return levels


def adjusted(model: Likelihood, maxima: Floats, question: Question, pivot: Pivot) -> Pivot:
    """Return Wald's pivot of some parameters, with an allowance for the many others.

    The errors widen as a Gaussian regression's do. A dispersion moves by Cox and Reid's (1987) adjustment.
    """
    assert question.names is not None
    estimate = pivot.estimate.copy()
    is_dispersion = ~question.are_coefficients(model) & (pivot.error > 0) & (model.family.levels is None)
    for at in np.flatnonzero(is_dispersion).tolist():
        shift = _cox_reid_shift(model, maxima, question.groups[at], model.names.index(question.names[at]))
        estimate[at] += pivot.error[at] * shift
    if len(model.coordinates.free) <= 1 or model.family.levels is not None:  # the family has no dispersion
        return Pivot(estimate, pivot.error)
    n = model.n[question.groups]
    residual_df = np.maximum(n - model.size + 1, 1)
    error = pivot.error * np.sqrt(n / residual_df) * np.where(pivot.on_log_scale, estimate / pivot.estimate, 1)
    return Pivot(estimate, error, residual_df, pivot.on_log_scale)


def _cox_reid_shift(model: Likelihood, maxima: Floats, group: int, place: int) -> float:
    """Return the slope of −½·log|information of the other coordinates|, as a parameter moves a standard error."""
    k, groups = model.size, np.array([group])
    _, jacobian = model.report(maxima[groups])
    gradient = jacobian[0, place]
    here = information(model.sums(maxima[groups], groups), k)[0]
    move = np.linalg.solve(definite(here[None], LEAST_CURVATURE)[0], gradient)

    step = 0.1  # standard errors
    ahead = maxima[groups]
    ahead[0, :k] += step * move / np.sqrt(gradient @ move)
    there = information(model.sums(ahead, groups), k)[0]
    others = np.ix_(gradient == 0, gradient == 0)
    return float(np.nan_to_num((log_determinant(here[others]) - log_determinant(there[others])) / (2 * step)))
