"""Anderson and Darling's (1952) statistic, for exact, whole, rounded, censored and truncated rows, and for vectors.

Under the right model a row's probability integral transform, P(X ≤ x), is uniform. A count, a rounded value or a
censored row only has a span of such probabilities, and is spread evenly over it. The statistic is the distance of all
the rows from the uniform. Probabilities are held as log odds, which stay accurate in both tails.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy

from thetahat.data import rounding
from thetahat.data.rows import Rows
from thetahat.families.distribution import Distribution
from thetahat.families.domains import wrapped
from thetahat.families.multivariate import AnyDistribution, Multivariate
from thetahat.families.numerics import log_between
from thetahat.families.traits import Response
from thetahat.inference.scoring import fitted_at, is_truncated, spans, values_of
from thetahat.typing import Floats, Ints

if TYPE_CHECKING:
    from thetahat.data.grids import Grid
    from thetahat.inference.multipliers import Terms
    from thetahat.models.problem import Problem
    from thetahat.optimize.estimates import Estimates

NARROW = 1e-5  # a span with less probability is a point
FAR = 1e6  # log odds
ODDS_STEP = 0.2


class Knots(NamedTuple):
    """The rows' distribution function F(t) = a + b·t, in pieces. At each knot, a and b grow by its entries."""

    odds: Floats
    intercepts: Floats
    slopes: Floats | None  # None where every row is a point


def statistics(problem: Problem, estimates: Estimates, rows: Rows, grid: Grid | None, group: int | None) -> Floats:
    """Return the statistic of each group of the rows, which are all of one size.

    Each is judged by its own estimates, or by those of `group`. With a `grid`, an exact value stands for its cell.
    """
    sample = problem.sample
    if not problem.covariates and (sample.support.whole or "resolution" in rows.columns):
        rows = _tallied(rows)
    by_group = (len(rows.sizes), -1)
    weights = rows.weights.reshape(by_group)
    if problem.spec.family.response is Response.VECTOR:
        groups: int | Ints | None = group
        x = values_of(sample, rows)
        if not problem.covariates:  # the rows of a group share one distribution
            groups = np.arange(len(rows.sizes))[:, None] if group is None else group
            x = x.reshape(*by_group, x.shape[-1])
        if isinstance(groups, np.ndarray) and np.isnan(x).any():  # gaps are far quicker under one matrix at a time
            each = [_vector_odds(fitted_at(problem, estimates, rows, at), own) for at, own in enumerate(x)]
            of_margins = np.stack(each, axis=1)
        else:
            of_margins = _vector_odds(fitted_at(problem, estimates, rows, groups), x)
        margins = [odds.reshape(by_group) for odds in of_margins]
        return np.sum([distance(odds, odds, weights) for odds in margins], axis=0)

    low, high = _fitted_odds(problem, estimates, rows, grid, group)
    return distance(low.reshape(by_group), high.reshape(by_group), weights)


def terms(problem: Problem, estimates: Estimates, rows: Rows, grid: Grid | None, group: int) -> Terms:
    """Return each unweighted row's share of F(t) − t, at even steps of log odds, over which its square is summed."""
    start, end = scipy.special.expit(_fitted_odds(problem, estimates, rows, grid, group))[..., None]
    farthest = np.log(len(rows))
    t = scipy.special.expit(np.arange(-farthest, farthest, ODDS_STEP))
    slopes = 1 / np.maximum(end - start, 1e-300)
    return lambda part: (((t - start[part]) * slopes[part]).clip(0, 1) - t) * np.sqrt(ODDS_STEP)


def _fitted_odds(
    problem: Problem, estimates: Estimates, rows: Rows, grid: Grid | None, group: int | None
) -> tuple[Floats, Floats]:
    distribution = fitted_at(problem, estimates, rows, group)
    if not isinstance(distribution, Distribution):
        (odds,) = _vector_odds(distribution, values_of(problem.sample, rows))
        return odds, odds
    distribution = distribution.of_positions()
    if problem.sample.support.circular:  # the circle is cut opposite the mode
        mode = sum(distribution.support_ends()) / 2
        rows = rows.replacing(x=mode + wrapped(rows["x"] - mode))
    return _span_odds(distribution, rows, grid)


def of_each_group(distribution: Distribution, rows: Rows) -> Floats:
    """Return the statistic of groups of any sizes, given each row's distribution. An empty group has 0."""
    low, high = _span_odds(distribution, rows, None)
    weights, found = rows.weights, np.zeros(len(rows.sizes))
    for size in np.unique(rows.sizes[rows.sizes > 0]).tolist():
        is_own = rows.sizes == size
        places = rows.starts[:-1][is_own, None] + np.arange(size)
        found[is_own] = distance(low[places], high[places], weights[places])
    return found


def distance(low: Floats, high: Floats, weights: Floats) -> Floats:
    """Return n·∫ (F(t) − t)² / (t·(1 − t)) dt for each group, where F spreads each row between two log odds.

    The arguments are (groups, rows). Between two knots F(t) − t is a line a + b·t, for which the integral is
    a²·log t − (a + b)²·log(1 − t) − b²·t.
    """
    n = weights.sum(axis=-1, keepdims=True)
    knots = _knots(low, high, weights, n)
    order = knots.odds.argsort(axis=-1) + knots.odds.shape[-1] * np.arange(len(n))[:, None]  # in the flat arrays
    odds = np.clip(knots.odds.take(order), -FAR, FAR)
    a = knots.intercepts.take(order).cumsum(axis=-1)[:, :-1]
    b = -1.0 if knots.slopes is None else knots.slopes.take(order).cumsum(axis=-1)[:, :-1] - 1

    log_t = _log_probability(odds)
    log_rest, t = log_t - odds, np.exp(log_t)
    between = a**2 * np.diff(log_t) - (a + b) ** 2 * np.diff(log_rest) - b**2 * np.diff(t)
    before_first = -(log_rest[:, 0] + t[:, 0])
    after_last = -(log_t[:, -1] + 1 - t[:, -1])
    return n[:, 0] * np.maximum(between.sum(axis=-1) + (before_first + after_last), 0)


def _knots(low: Floats, high: Floats, weights: Floats, n: Floats) -> Knots:
    """Return a knot for each row, at which F jumps, or if some rows are spans two, between which it rises evenly."""
    shares = weights / n
    # An estimated end of the support sits on a row, which would be infinitely far out: it is put where it is expected.
    is_on_end = np.isinf(low) & (low == high)
    expected_end = np.sign(low) * np.log(n)
    if not np.any(low < high):
        return Knots(np.where(is_on_end, expected_end, low), shares, None)

    start, end = scipy.special.expit(low), scipy.special.expit(high)
    is_span = end - start > NARROW
    log_below = np.logaddexp(_log_probability(low), _log_probability(high))
    log_above = np.logaddexp(_log_probability(-low), _log_probability(-high))
    point = np.where(is_on_end, expected_end, log_below - log_above)  # the middle of a narrow span
    slope = np.where(is_span, shares / (end - start), 0)
    return Knots(
        odds=np.hstack([np.where(is_span, low, point), np.where(is_span, high, point)]),
        intercepts=np.hstack([np.where(is_span, -slope * start, shares), slope * end]),
        slopes=np.hstack([slope, -slope]),
    )


def _span_odds(distribution: Distribution, rows: Rows, grid: Grid | None) -> tuple[Floats, Floats]:
    """Return the log odds of the two ends of each row's span, given that the row lies in its truncation window."""
    is_exact, low, high, window_low, window_high = spans(rows, distribution.discrete)
    if grid:
        half_cell = np.where(is_exact, grid.step / 2, 0)
        low, high = np.maximum(low - half_cell, window_low), np.minimum(high + half_cell, window_high)
    are_points = is_exact.all() and not (distribution.discrete or distribution.has_exact_zeros or grid)
    ends = [high] if are_points else [low, high]
    if is_truncated(rows):
        first, *tails, last = zip(*distribution.log_tails(np.array([window_low, *ends, window_high])), strict=True)
        odds = [log_between(first, each) - log_between(each, last) for each in tails]
    else:
        log_below, log_above = distribution.log_tails(np.array(ends))
        odds = list(log_below - log_above)
    return odds[0], odds[-1]


def _vector_odds(distribution: AnyDistribution, x: Floats) -> Floats:
    """Return the log odds of each share under its beta margin, or of the Mahalanobis distance, as (margins, …)."""
    assert isinstance(distribution, Multivariate)
    if not distribution.family.on_simplex:
        return -_clipped_logit(distribution.pvalue(x))[None]
    alpha = np.asarray(distribution.params["alpha"])
    below = scipy.special.betainc(alpha, alpha.sum(axis=-1, keepdims=True) - alpha, x)
    return np.moveaxis(_clipped_logit(below), -1, 0)


def _tallied(rows: Rows) -> Rows:
    """Return every group's frequencies of the same counts or intervals, if they are few, since tails are slow."""
    groups = len(rows.sizes)
    cells = rounding.ties_merged(Rows.single(rows.replacing(w=None, row=None).columns, len(rows)))
    # A row's cell is found by its x, unless censoring or trials tell rows with one x apart.
    if len(cells) >= rows.sizes[0] or len(np.unique(cells["x"])) < len(cells):
        return rows
    order = np.argsort(cells["x"])
    cell_of_row = np.searchsorted(cells["x"][order], rows["x"])
    frequencies = np.bincount(rows.owners * len(cells) + cell_of_row, rows.weights, groups * len(cells))
    return cells.take(np.tile(order, groups), len(cells) * np.arange(groups + 1)).replacing(w=frequencies)


def _clipped_logit(probability: float | Floats) -> Floats:
    return scipy.special.logit(np.clip(probability, 1e-300, 1 - 1e-16))


def _log_probability(odds: Floats) -> Floats:
    return np.minimum(odds, 0) - np.log1p(np.exp(-abs(odds)))
