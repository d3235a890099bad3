"""What stands in for the likelihood's intervals in a large fit: where Wald's are as good, and where nothing else can
be afforded."""

import numpy as np

from thetahat.inference.intervals.questions import Question
from thetahat.inference.intervals.wald import NORMAL_DF, Pivot
from thetahat.inference.likelihood.corrections import log_determinant
from thetahat.inference.targets import Target
from thetahat.models.likelihood import Likelihood
from thetahat.models.objective import definite, information
from thetahat.models.regression import RegressionModel

MANY_ROWS, MANY_PARAMETERS, MANY_CELLS = 10_000, 25, 1e6  # the last of rows × parameters²
ROWS_A_PARAMETER = 100  # with fewer, the standard errors are too small
SMALL_MOVE = 0.1  # of a row's predictors, in units of what one row tells, when a quantity moves a standard error
SMALL_BEND = 0.02  # of the quantity itself over that move, in standard errors
BUDGET = 5e8  # for the searches of one table, each of which counts n·k² + 5·k³
LEVEL_COST = 10  # the levels of a wide factor may take only this small a part of it
MOST_SCREENED = 100  # parameters


def is_large(model: Likelihood, groups: np.ndarray) -> np.ndarray:
    n, k = model.n[groups], model.size
    return (n > MANY_ROWS) | (k > MANY_PARAMETERS) | (n * k * k > MANY_CELLS)


def is_quadratic(model: Likelihood, points: np.ndarray, target: Target, is_coefficient: np.ndarray) -> np.ndarray:
    """Return the quantities for which Wald's interval is the likelihood's, to about a tenth of a standard error.

    The data must pin each row's predictors down so well that nothing bends within the interval. A subsample tells.
    """
    k, n = model.size, model.n[target.groups]
    distinct, which = np.unique(target.groups, return_inverse=True)
    observed = information((model.thinned() or model).sums(points[distinct], distinct), k)
    cov = np.linalg.inv(definite(observed, 0.25))[which]
    _, gradient, hessian = target.jet(points[target.groups], target.steps(cov))
    move = (cov @ gradient[..., None])[..., 0]
    error = np.sqrt(np.vecdot(gradient, move))
    per_row = np.maximum.reduceat(observed.diagonal(axis1=1, axis2=2), model.offsets, axis=1)[which] / n[:, None]
    reach = np.maximum.reduceat(abs(move), model.offsets, axis=1) * np.sqrt(np.maximum(per_row, 1))
    bend = np.linalg.norm(np.linalg.cholesky(cov).mT @ hessian @ np.linalg.cholesky(cov), axis=(1, 2))
    # A dispersion is biased by about k/√n standard errors.
    has_rows = (n >= ROWS_A_PARAMETER * k) & (is_coefficient | (n >= 25 * k * k))
    return has_rows & (reach.max(axis=1) <= SMALL_MOVE * error) & (bend <= SMALL_BEND * error)


def is_affordable(model: Likelihood, question: Question, is_coefficient: np.ndarray) -> np.ndarray:
    """Return the quantities that get a search of their own. The levels of wide factors are the first to go without."""
    if question.names is None or not isinstance(model, RegressionModel):
        return np.ones(len(question.groups), bool)
    k = model.size
    searches = BUDGET / (model.n[question.groups] * k**2 + 5 * k**3)
    levels = {
        model.titles(name)[at]
        for name, basis in model.bases.items()
        for piece in basis.design.sparse
        for at in piece.columns[piece.columns >= 0]
    }
    is_level = np.array([name in levels for name in question.names])
    needed = np.select([is_level, is_coefficient], [LEVEL_COST * k, k - len(levels)], 1)
    return (searches >= needed) | (k <= 4)


def adjusted(model: Likelihood, points: np.ndarray, question: Question, pivot: Pivot) -> Pivot:
    """Return Wald's pivot with an allowance for the many other parameters.

    The errors widen as a Gaussian regression's do. A dispersion moves by Cox and Reid's (1987) adjustment.
    """
    groups = question.groups
    n, k = model.n[groups], model.size
    spare = np.maximum(n - k + 1, 1)
    has_dispersion = len(model.coordinates.free) > 1
    estimate, places = pivot.estimate.copy(), {name: at for at, name in enumerate(model.names)}
    for at in np.flatnonzero(~question.are_coefficients(model) & (pivot.error > 0)):
        slope = model.report(points[groups[at], None])[1][0, places[question.names[at]]]  # type: ignore[index]
        estimate[at] += pivot.error[at] * _adjustment(model, points, groups[at], slope)
    if not has_dispersion:
        return Pivot(estimate, pivot.error, NORMAL_DF)
    error = pivot.error * np.sqrt(n / spare) * np.where(pivot.is_positive, estimate / pivot.estimate, 1)
    return Pivot(estimate, error, spare, pivot.is_positive)


def _adjustment(model: Likelihood, points: np.ndarray, group: int, slope: np.ndarray) -> float:
    """Return the slope of −½·log|information of the other coordinates|, as a parameter moves a standard error."""
    k, groups = model.size, np.array([group])
    here = information(model.sums(points[groups], groups), k)[0]
    move = np.linalg.solve(definite(here[None], 0.25)[0], slope)
    step, ahead = 0.1, points[groups]
    ahead[0, :k] += step * move / np.sqrt(slope @ move)
    others = np.ix_(slope == 0, slope == 0)
    there = information(model.sums(ahead, groups), k)[0]
    return float(np.nan_to_num((log_determinant(here[others]) - log_determinant(there[others])) / (2 * step)))
