"""The statistic by which a regression of labels is tested against its data (Su and Wei, 1991).

A row's residual for a label is 1 if it has that label, less its fitted probability. Under the right model the residuals
show no trend in that probability, so their running sum in its order stays near 0. A curved effect, or odds that are not
proportional, makes it stray. Unlike a test of the distribution function, this needs no order among the labels.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.inference.scoring import fitted_at

if TYPE_CHECKING:
    from thetahat.data.rows import Rows
    from thetahat.inference.multipliers import Terms
    from thetahat.models.problem import Problem
    from thetahat.optimize.estimates import Estimates
    from thetahat.typing import Floats

NAME = "cumulative residuals"
STOPS = 64  # of a running sum, at which its square is taken


def applies(problem: Problem) -> bool:
    """Return whether the problem is a regression of labels."""
    return problem.spec.family.levels is not None and bool(problem.spec.formulas)


def statistics(problem: Problem, estimates: Estimates, rows: Rows, group: int | None) -> Floats:
    """Return for each group of the rows, which are all of one size, the mean square of the running sums.

    Each label's is measured against the variance of its residuals' total. `group` is as in `anderson_darling`.
    """
    p = np.asarray(fitted_at(problem, estimates, rows, group).params["p"])
    by_group = (len(rows.sizes), -1)
    weights, positions = rows.weights.reshape(by_group), rows["x"].reshape(by_group)
    total = np.zeros(len(rows.sizes))
    for position in range(p.shape[-1]):
        fitted = p[..., position].reshape(by_group)
        squares = _mean_square_of_running_sum(fitted, weights * ((positions == position) - fitted), weights)
        total += squares / np.vecdot(weights, fitted * (1 - fitted))
    return total


def terms(problem: Problem, estimates: Estimates, rows: Rows, group: int) -> Terms:
    """Return each unweighted row's share of each label's running sum, at evenly spaced ranks."""
    p = np.asarray(fitted_at(problem, estimates, rows, group).params["p"])
    residuals = (rows["x"][:, None] == np.arange(p.shape[-1])) - p
    residuals /= np.sqrt(STOPS * np.mean(p * (1 - p), axis=0))
    stops = np.quantile(p, (np.arange(STOPS) + 0.5) / STOPS, axis=0, method="inverted_cdf").T
    return lambda part: (residuals[part, :, None] * (p[part, :, None] <= stops)).reshape(-1, stops.size)


def _mean_square_of_running_sum(fitted: Floats, residuals: Floats, weights: Floats) -> Floats:
    """All are (groups, rows). Rows with one fitted value enter together, so that their order plays no part."""
    order = fitted.argsort(axis=1)
    fitted, residuals, weights = (np.take_along_axis(each, order, axis=1) for each in (fitted, residuals, weights))
    ends_a_tie = np.diff(fitted, axis=1, append=np.inf) > 0
    weight_so_far = np.maximum.accumulate(np.where(ends_a_tie, weights.cumsum(axis=1), 0), axis=1)
    weight_of_tie = np.diff(weight_so_far, axis=1, prepend=0)
    return np.vecdot(weight_of_tie, residuals.cumsum(axis=1) ** 2) / weight_so_far[:, -1]
