"""Tests a fitted family against its data, with a p-value that allows for the fitting.

Under the right model a row's place in its own distribution, P(X ≤ x), is uniform. A count, a rounded value or a
censored row only has a span of places, and is spread evenly over it. The statistic is Anderson and Darling's distance
from the uniform.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy

from thetahat.data import rounding
from thetahat.data.censoring import bounds, window
from thetahat.data.rows import Rows, constant
from thetahat.errors import DataError
from thetahat.estimators import predictions
from thetahat.estimators.registry import estimate, with_prior
from thetahat.families.distribution import generator, generator_apart, public_call
from thetahat.families.domains import Range, wrapped
from thetahat.families.numerics import log_between
from thetahat.inference import grids
from thetahat.inference.divergences import A_DENSITY, measure
from thetahat.inference.grids import Grid
from thetahat.inference.resampling import MOST_ROWS, replicas
from thetahat.inference.scoring import fitted_at, regrouped, spans, values_of
from thetahat.models.problem import Problem
from thetahat.optimize.estimates import Estimates, Status

ENOUGH_ROWS, ROWS_AT_A_GLANCE = 5000, 500  # observed ones; with more, the statistic's distribution hardly changes
ROWS_FOR_EACH = 100  # parameter or column
GLARING = 4  # beyond the statistic's 1% point even for a model that was not fitted
FEW_TIES = 5  # pairs of rows, beyond those that a grid explains
NARROW = 1e-5  # a span with less probability is a point
FAR = 1e6  # log odds


class Goodness(NamedTuple):
    """With `by`, the numbers are arrays, which are NaN for a group without an estimate."""

    statistic: Any
    pvalue: Any
    method: str
    repeats: Any  # the refits that had an estimate


@public_call
def goodness_of_fit(
    problem: Problem, fitted: Estimates, index: int | slice, repeats: int, enough: int = ENOUGH_ROWS
) -> Goodness:
    spec, family = problem.spec, problem.spec.family
    if isinstance(repeats, bool) or not isinstance(repeats, int | np.integer) or repeats < 1:
        raise DataError(f"repeats is {repeats!r}; it must be a whole number of at least 1.")
    if family.name in ("categorical", "bernoulli") and not (spec.formulas or spec.fixed):
        raise DataError(f"{family.name} can match any frequencies, so there is no fit to test.")
    problem.require_unchanged(fitted)
    problem, method = with_prior(problem), "Anderson-Darling"
    if family.response == "vector":
        method += " of each share" if family.name == "dirichlet" else " of Mahalanobis distances"
    elif spec.selection.resolution is not None:
        method += " for rounded data"
    elif family.support.whole or not (spec.selection.event is spec.selection.upper is None):
        method += f" for {'counts' if family.support.whole else 'censored data'}"
    if isinstance(index, slice):
        found = np.tile([np.nan, np.nan, 0], (len(fitted.status), 1))
        for group in np.flatnonzero(fitted.status <= Status.BOUNDARY).tolist():
            found[group] = _test(problem, fitted, group, repeats, enough)
        return Goodness(found[index, 0], found[index, 1], method, found[index, 2].astype(int))
    statistic, pvalue, used = _test(problem, fitted, index, repeats, enough)
    if np.isnan(pvalue):
        raise DataError(f"Only {used} of {repeats} samples drawn from the fit have an estimate: too few for a p-value.")
    return Goodness(statistic, pvalue, method, used)


def at_a_glance(problem: Problem, fitted: Estimates, group: int) -> Goodness:
    """A few refits settle most cases. Only a doubtful one gets more."""
    first = goodness_of_fit(problem, fitted, group, 39, ROWS_AT_A_GLANCE)
    is_clear = first.pvalue > 0.15 or (first.pvalue < 0.03 and first.statistic > GLARING)
    return first if is_clear else goodness_of_fit(problem, fitted, group, 199, ROWS_AT_A_GLANCE)


def _test(problem: Problem, fitted: Estimates, group: int, repeats: int, enough: int) -> tuple[float, float, int]:
    rows = predictions.own_rows(problem, group)[1]
    is_measured = measure(problem.spec.family) == A_DENSITY and "resolution" not in rows.columns
    grid = grids.grid_of(rows) if is_measured else None
    if is_measured and (unrounded := _without_rounding(problem, fitted, group, rows, grid)):
        refitted = estimate(unrounded)
        if refitted.status[0] <= Status.BOUNDARY:
            problem, fitted, group, rows, grid = unrounded, refitted, 0, unrounded.sample.rows, None
    if grid:
        rows = _on_grid(rows, problem.sample.support, grid)
    observed = float(_statistics(problem, fitted, rows, grid, group)[0])
    # With the seed alone, all tests of a family would share one set of draws, and all err the same way.
    rng = generator([generator(problem.spec.seed).integers(2**32), *f"{observed:.4g}".encode()])
    design = at_most(problem, rows, fitted, enough, rng)
    batches = (refit(problem, design, fitted, group, count, rng, grid) for count in batch_sizes(repeats, design))
    drawn = np.concatenate(
        [np.where(e.status <= Status.BOUNDARY, _statistics(b, e, b.sample.rows, grid), np.nan) for b, e in batches]
    )
    drawn = drawn[~np.isnan(drawn)]  # the data had an estimate, so it is set against samples that have one
    pvalue = (1 + np.count_nonzero(drawn >= observed - 1e-7)) / (1 + len(drawn))  # counts can tie
    return observed, float(pvalue) if len(drawn) >= repeats / 5 and observed == observed else np.nan, len(drawn)


def _without_rounding(problem: Problem, fitted: Estimates, group: int, rows: Rows, grid: Grid | None) -> Problem | None:
    """Return one group's problem anew, if taking its rounded values as exact would pass for a fault of the family."""
    some = grids.glimpse(rows.where(bounds(rows, False)[0]))
    share_of_cell = 0.0  # by the fit, since covariates hide coarse rounding from a count of ties
    if grid:
        densities = fitted_at(problem, fitted, some, group).pdf(some["x"])
        share_of_cell = grid.step * float(np.average(densities, weights=some.weights))
    (tied,), (pairs,) = grids.ties(some)
    spec = replace(problem.spec, debias=False)
    if tied > 2 * share_of_cell * pairs + FEW_TIES and _can_be_untied(rows):
        rows = grids.untied(rows, problem.sample.support, generator_apart(spec.seed))
    elif grid and share_of_cell > grids.COARSE:
        x = np.where(bounds(rows, False)[0], grid.nearest(rows["x"]), rows["x"])
        columns = rows.columns | {"x": x, "resolution": constant(grid.step, len(rows))}
        rows = Rows(rounding.as_intervals(columns), rows.starts)
        spec = replace(spec, selection=replace(spec.selection, resolution=grid.step))
    else:
        return None
    return regrouped(replace(problem, spec=spec), rows)


def _can_be_untied(rows: Rows) -> bool:
    """Return whether the rows can be written out one by one, and have values enough to show a shape."""
    weights = rows.weights
    is_table = np.all(weights == np.round(weights)) and weights.sum() <= max(len(rows), MOST_ROWS)
    return bool(is_table and len(np.unique(rows["x"][bounds(rows, False)[0]])) >= 5)


def _on_grid(rows: Rows, support: Range, grid: Grid) -> Rows:
    """Return the rows with their exact values at the nearest point of the grid that could have been seen."""
    low, high = window(rows.columns.get("low"), rows.columns.get("high"), len(rows), False)
    low, high, hair = np.maximum(low, support.low), np.minimum(high, support.high), 1e-6
    first, last = np.ceil((low - grid.origin) / grid.step + hair), np.floor((high - grid.origin) / grid.step - hair)
    x = grid.origin + grid.step * np.clip(np.round((rows["x"] - grid.origin) / grid.step), first, last)
    return rows.replacing(x=np.where(bounds(rows, False)[0] & (first <= last), x, rows["x"]))


def at_most(problem: Problem, rows: Rows, fitted: Estimates, enough: int, rng: np.random.Generator) -> Rows:
    """One group's rows, or where there are more than it takes to be near the large-sample limit, some of them."""
    weights, width = rows.weights, len(problem.sample.responses)
    size = float(max(enough, ROWS_FOR_EACH * (width if width > 1 else fitted.free)))
    if "x" in rows.columns:  # rows that are censored, or a count's zeros, say little
        telling = bounds(rounding.as_recorded(rows), False)[0] & ~(problem.sample.support.whole & (rows["x"] == 0))
        size /= np.average(telling, weights=weights)
    if size >= rows.n[0] or np.any(weights != np.round(weights)):
        return rows
    counts = rng.multinomial(int(size), weights / rows.n[0])
    return rows.replacing(w=counts.astype(float)).where(counts > 0)


def batch_sizes(repeats: int, *designs: Rows) -> list[int]:
    """One batch, unless its cells would crowd the memory."""
    step = max(1, MOST_ROWS // max(int(rows.n[0] + 1) * len(rows.columns) for rows in designs))
    return [min(step, repeats - first) for first in range(0, repeats, step)]


def refit(
    problem: Problem,
    rows: Rows,
    fitted: Estimates,
    group: int,
    count: int,
    rng: np.random.Generator,
    grid: Grid | None = None,
) -> tuple[Problem, Estimates]:
    """A batch of samples like `rows`, drawn from one group's fit, with their estimates."""
    alone = Rows(rows.columns, np.where(np.arange(len(fitted.status) + 1) > group, len(rows), 0))
    (batch,) = replicas(regrouped(problem, alone), fitted, group, count, rng, "Simulating the fit")
    if grid:
        rounded = _on_grid(batch.sample.rows, batch.sample.support, grid)
        batch = replace(batch, sample=replace(batch.sample, rows=rounded))
    return batch, estimate(batch)


def _statistics(
    problem: Problem, estimates: Estimates, rows: Rows, grid: Grid | None, group: int | None = None
) -> np.ndarray:
    """For each group of the rows, which are all of one size."""
    if not problem.covariates and (problem.sample.support.whole or "resolution" in rows.columns):
        rows = _tallied(rows)
    shape, weights = (len(rows.sizes), -1), rows.weights.reshape(len(rows.sizes), -1)
    if problem.spec.family.response == "vector":
        groups = np.arange(len(rows.sizes))[:, None] if group is None else group
        x = values_of(problem.sample, rows)
        odds = _vector_odds(fitted_at(problem, estimates, rows, groups), x.reshape(*shape, x.shape[-1]))
        return np.sum([_distance(each, each, weights) for each in odds], axis=0)
    distribution = fitted_at(problem, estimates, rows, group)
    if problem.sample.levels is not None:  # the rows hold the labels' positions
        distribution = type(distribution)(distribution.params, None)
    if problem.sample.support.circular:  # the circle is cut opposite the mode
        rows = rows.replacing(x=distribution.params["loc"] + wrapped(rows["x"] - distribution.params["loc"]))
    exact, low, high, first, last = spans(rows, distribution.discrete)
    if grid:
        low, high = np.maximum(low - exact * grid.step / 2, first), np.minimum(high + exact * grid.step / 2, last)
    ends = [high] if exact.all() and not (distribution.discrete or grid) else [low, high]
    if rows.columns.keys() & {"low", "high"}:
        before, *tails, after = zip(*distribution.log_tails(np.array([first, *ends, last])), strict=True)
        odds = [log_between(before, each) - log_between(each, after) for each in tails]
    else:
        odds = [*np.subtract(*distribution.log_tails(np.array(ends)))]
    return _distance(odds[0].reshape(shape), odds[-1].reshape(shape), weights)


def _tallied(rows: Rows) -> Rows:
    """Return every group's frequencies of the same counts or intervals, if they are few, since tails are slow."""
    groups, columns = len(rows.sizes), rows.replacing(w=None, row=None)
    together = rounding.ties_merged(Rows.single(columns.columns, len(rows)))
    if len(together) >= rows.sizes[0]:
        return rows
    # A row's cell is found by its x, unless censoring or trials tell rows with one x apart.
    if len(np.unique(together["x"])) < len(together):
        return rows
    order = np.argsort(together["x"])
    cells = np.searchsorted(together["x"][order], rows["x"])
    weights = np.bincount(rows.owners * len(order) + cells, rows.weights, groups * len(order))
    return together.take(np.tile(order, groups), len(order) * np.arange(groups + 1)).replacing(w=weights)


def _vector_odds(distribution: Any, x: np.ndarray) -> Any:
    if distribution.name != "dirichlet":
        return [-scipy.special.logit(np.clip(distribution.pvalue(x), 1e-300, 1 - 1e-16))]
    alpha = distribution.params["alpha"]
    below = scipy.special.betainc(alpha, alpha.sum(axis=-1, keepdims=True) - alpha, x)
    return np.moveaxis(scipy.special.logit(np.clip(below, 1e-300, 1 - 1e-16)), -1, 0)


def _distance(low: np.ndarray, high: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """n ∫ (F(t) − t)² / (t(1 − t)) dt along the last axis, where F spreads each row between two log odds.

    Between the sorted ends F(t) − t is a line, a + bt, whose integral has a closed form.
    """
    n = weights.sum(axis=-1, keepdims=True)
    # An estimated end of the support sits on a row, which would be infinitely far out: it is put where it is expected.
    on_end = np.isinf(low) & (low == high)
    odds, jumps, slopes = np.where(on_end, np.sign(low) * np.log(n), low), weights / n, None
    if np.any(low < high):
        start, end = scipy.special.expit(low), scipy.special.expit(high)
        is_span = end - start > NARROW
        middle = np.logaddexp(_log_share(low), _log_share(high)) - np.logaddexp(_log_share(-low), _log_share(-high))
        odds = np.hstack([np.where(is_span, each, np.where(on_end, odds, middle)) for each in (low, high)])
        slope = np.where(is_span, jumps / (end - start), 0)
        jumps, slopes = np.hstack([np.where(is_span, -slope * start, jumps), slope * end]), np.hstack([slope, -slope])
    order = odds.argsort(axis=-1) + odds.shape[-1] * np.arange(len(odds))[:, None]
    odds = np.clip(odds.take(order), -FAR, FAR)
    a = jumps.take(order).cumsum(axis=-1)[:, :-1]
    b = -1.0 if slopes is None else slopes.take(order).cumsum(axis=-1)[:, :-1] - 1
    below = _log_share(odds)
    above, t = below - odds, np.exp(below)
    inside = a**2 * np.diff(below) - (a + b) ** 2 * np.diff(above) - b**2 * np.diff(t)
    outside = -(above[:, 0] + t[:, 0]) - (below[:, -1] + 1 - t[:, -1])
    return n[:, 0] * np.maximum(inside.sum(axis=-1) + outside, 0)


def _log_share(odds: np.ndarray) -> np.ndarray:
    return np.minimum(odds, 0) - np.log1p(np.exp(-abs(odds)))
