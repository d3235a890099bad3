"""Tests a fitted family against its data.

The statistic is in anderson_darling.py. Its p-value comes from a parametric bootstrap: samples are drawn from the fit
and refitted, which allows for the parameters' having been estimated. With many rows, multipliers.py does that without
refits. Values that look rounded are treated as such, so that their ties do not count against the family.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.data import grids, rounding
from thetahat.data.grids import Grid, is_exact
from thetahat.data.rows import Rows, constant
from thetahat.errors import DataError
from thetahat.estimators import predictions
from thetahat.estimators.modes import with_learnt_prior
from thetahat.estimators.unchanged import require_unchanged
from thetahat.families.calls import generator, generator_apart, public_call
from thetahat.families.traits import Response
from thetahat.inference import anderson_darling, cumulative_residuals, multipliers
from thetahat.inference.divergences import Measure, measure
from thetahat.inference.estimation import estimate
from thetahat.inference.exactness import is_saturated
from thetahat.inference.resampling import MOST_ROWS, climbed_from_truth, in_batches, near_their_truth, replicas
from thetahat.inference.scoring import fitted_at, regrouped
from thetahat.kernels import threads
from thetahat.optimize.estimates import Estimates, Status
from thetahat.typing import Bools, Floats, GroupIndex, Ints, Numbers

if TYPE_CHECKING:
    from thetahat.models.problem import Problem
    from thetahat.models.specification import Specification

ENOUGH_ROWS, ROWS_AT_A_GLANCE = 5000, 500  # observed ones; with more, the statistic's distribution hardly changes
ROWS_FOR_EACH = 100  # parameter or column
FEW_REPEATS, MORE_REPEATS = 39, 199  # at a glance
GLARING = 4  # beyond the statistic's 1% point even for a model that was not fitted
FEW_TIES = 5  # pairs of rows, beyond those that a grid explains
TIED = 1e-7  # statistics that differ by less are equal, as those of counts can be


class Goodness(NamedTuple):
    """A test of fit. With `by`, the numbers are arrays, which are NaN for a group without an estimate."""

    statistic: Numbers
    pvalue: Numbers
    method: str
    repeats: int | Ints  # the simulated statistics: those of the refits that had an estimate


class _Case(NamedTuple):
    """One group's rows as they are tested, with the fit that they are tested against."""

    problem: Problem
    fitted: Estimates
    group: int
    rows: Rows
    grid: Grid | None  # a fine one that the rows lie on, to which the simulated rows are rounded too


class _Outcome(NamedTuple):
    statistic: float
    pvalue: float  # NaN if too few refits have an estimate
    repeats: int


@public_call
def goodness_of_fit(
    problem: Problem, fitted: Estimates, index: GroupIndex, repeats: int, enough_rows: int = ENOUGH_ROWS
) -> Goodness:
    """Test one group or all, each with `repeats` simulated samples of at most about `enough_rows` rows."""
    if isinstance(repeats, bool) or not isinstance(repeats, int | np.integer) or repeats < 1:
        raise DataError(f"repeats is {repeats!r}; it must be a whole number of at least 1.")
    if is_saturated(problem.spec):
        raise DataError(f"{problem.spec.family.name} can match any frequencies, so there is no fit to test.")
    require_unchanged(problem, fitted)
    method = cumulative_residuals.NAME if cumulative_residuals.applies(problem) else _method_name(problem.spec)
    problem = with_learnt_prior(problem)

    if isinstance(index, slice):
        outcomes = [
            _test(problem, fitted, group, repeats, enough_rows) if status <= Status.BOUNDARY else (np.nan, np.nan, 0)
            for group, status in enumerate(fitted.status)
        ]
        statistics, pvalues, counts = np.array(outcomes)[index].T
        return Goodness(statistics, pvalues, method, counts.astype(int))
    statistic, pvalue, count = _test(problem, fitted, index, repeats, enough_rows)
    if np.isnan(pvalue):
        raise DataError(
            f"Only {count} of {repeats} samples drawn from the fit have an estimate: too few for a p-value."
        )
    return Goodness(statistic, pvalue, method, count)


def at_a_glance(problem: Problem, fitted: Estimates, group: int) -> Goodness:
    """Test one group quickly. A few refits settle most cases, and only a doubtful one gets more."""
    first = goodness_of_fit(problem, fitted, group, FEW_REPEATS, ROWS_AT_A_GLANCE)
    is_clear = first.pvalue > 0.15 or (first.pvalue < 0.03 and first.statistic > GLARING)
    return first if is_clear else goodness_of_fit(problem, fitted, group, MORE_REPEATS, ROWS_AT_A_GLANCE)


def _method_name(spec: Specification) -> str:
    family, selection = spec.family, spec.selection
    if spec.has_clusters:
        return "Anderson-Darling of the rows' p-values"
    if family.response is Response.VECTOR:
        return "Anderson-Darling of each share" if family.on_simplex else "Anderson-Darling of Mahalanobis distances"
    if selection.resolution is not None:
        return "Anderson-Darling for rounded data"
    if family.support.whole:
        return "Anderson-Darling for counts"
    if selection.event is not None or selection.upper is not None:
        return "Anderson-Darling for censored data"
    return "Anderson-Darling"


def _test(problem: Problem, fitted: Estimates, group: int, repeats: int, enough_rows: int) -> _Outcome:
    """Set one group's statistic against those of samples from its fit."""
    case = _allowing_for_rounding(problem, fitted, group)
    observed = float(_statistics(case.problem, case.fitted, case.rows, case.grid, case.group)[0])

    # With the seed alone, all tests of a family would share one set of draws, and all err the same way.
    rng = generator([int(generator(problem.spec.seed).integers(2**32)), *f"{observed:.4g}".encode()])
    with threads.one_blas_thread():
        simulated = _by_multipliers(case, repeats, rng)
    if simulated is None:
        simulated = _by_refits(case, repeats, enough_rows, rng)

    if len(simulated) < repeats / 5 or np.isnan(observed):
        return _Outcome(observed, np.nan, len(simulated))
    as_large = np.count_nonzero(simulated >= observed - TIED)
    return _Outcome(observed, float((1 + as_large) / (1 + len(simulated))), len(simulated))


def _statistics(problem: Problem, estimates: Estimates, rows: Rows, grid: Grid | None, group: int | None) -> Floats:
    if cumulative_residuals.applies(problem):
        return cumulative_residuals.statistics(problem, estimates, rows, group)
    return anderson_darling.statistics(problem, estimates, rows, grid, group)


# Rounding that the user did not declare.


def _allowing_for_rounding(problem: Problem, fitted: Estimates, group: int) -> _Case:
    """Return what to test: the rows as they are, on their fine grid, or restated and refitted if rounding is coarse."""
    _, rows = predictions.own_rows(problem, group)
    if measure(problem.spec.family) is not Measure.DENSITY or "resolution" in rows.columns:
        return _Case(problem, fitted, group, rows, None)
    grid = grids.grid_of(grids.apart_from_atom(rows, problem.sample.support))
    if restated := _restated(_Case(problem, fitted, group, rows, grid)):
        refitted = estimate(restated)
        if refitted.status[0] <= Status.BOUNDARY:
            return _Case(restated, refitted, 0, restated.sample.rows, None)
    if grid:
        rows = grids.on_grid(rows, problem.sample.support, grid)
    return _Case(problem, fitted, group, rows, grid)


def _restated(case: _Case) -> Problem | None:
    """Return one group's problem anew, if taking its rounded values as exact would pass for a fault of the family.

    Ties that no grid explains are broken at random. Values on a coarse grid become intervals.
    """
    problem, fitted, group, rows, grid = case
    some = grids.glimpse(grids.apart_from_atom(rows.where(is_exact(rows)), problem.sample.support))
    cell_probability = 0.0  # by the fit, since covariates hide coarse rounding from a count of ties
    if grid:
        densities = fitted_at(problem, fitted, some, group).pdf(some["x"])
        cell_probability = grid.step * float(np.average(densities, weights=some.weights))
    (tied_pairs,), (pairs,) = grids.ties(some)

    spec = replace(problem.spec, debias=False)
    if tied_pairs > 2 * cell_probability * pairs + FEW_TIES and _can_be_untied(rows):
        rows = grids.untied(rows, problem.sample.support, generator_apart(spec.seed))
    elif grid and cell_probability > grids.COARSE:
        x = np.where(is_exact(rows), grid.nearest(rows["x"]), rows["x"])
        columns = rows.columns | {"x": x, "resolution": constant(grid.step, len(rows))}
        rows = Rows(rounding.as_intervals(columns), rows.starts)
        spec = replace(spec, selection=replace(spec.selection, resolution=grid.step))
    else:
        return None
    return regrouped(replace(problem, spec=spec), rows)


def _can_be_untied(rows: Rows) -> bool:
    """Return whether the rows can be written out one by one, and have values enough to show a shape."""
    weights = rows.weights
    is_small_table = np.all(weights == np.round(weights)) and weights.sum() <= max(len(rows), MOST_ROWS)
    return bool(is_small_table and len(np.unique(rows["x"][is_exact(rows)])) >= 5)


# Simulation.


def _by_refits(case: _Case, repeats: int, enough_rows: int, rng: np.random.Generator) -> Floats:
    problem, fitted, group, rows, grid = case
    template = at_most(problem, rows, fitted, enough_rows, rng)
    by_batch = []
    for count in batch_sizes(repeats, template):
        batch = drawn_like(problem, template, fitted, group, count, rng, grid)
        if (climbed := climbed_from_truth(batch, fitted, group)) is not None:
            by_batch.append(_of_usable(batch, climbed, grid))
            batch = _some_groups(batch, climbed.status != Status.CONVERGED)
        if len(batch.sample.rows):
            by_batch.append(_of_usable(batch, estimate(near_their_truth(batch, fitted, group)), grid))
    return np.concatenate(by_batch)


def _of_usable(batch: Problem, refits: Estimates, grid: Grid | None) -> Floats:
    """The data had an estimate, so it is set against the statistics of samples that have one."""
    statistics = _statistics(batch, refits, batch.sample.rows, grid, group=None)
    return statistics[(refits.status <= Status.BOUNDARY) & ~np.isnan(statistics)]


def _some_groups(batch: Problem, is_kept: Bools) -> Problem:
    rows = batch.sample.rows
    starts = np.append(0, np.cumsum(rows.sizes[is_kept]))
    return regrouped(batch, rows.take(np.flatnonzero(is_kept[rows.owners]), starts))


def _by_multipliers(case: _Case, repeats: int, rng: np.random.Generator) -> Floats | None:
    """Return statistics from the large-sample law, or None where that cannot be trusted."""
    problem, fitted, _, rows, _ = case
    if not multipliers.applies(problem, fitted, rows.n[0]):
        return None
    size = ENOUGH_ROWS
    while size <= MOST_ROWS // 8:
        law = _law_from_a_sample(case, size, rng)
        if law is None or law.carriers * rows.n[0] / law.rows < multipliers.carriers_needed(problem, fitted):
            return None
        if law.carriers >= multipliers.SURE_CARRIERS:
            return law.sample(repeats, rng)
        size = int(1.5 * law.rows * multipliers.SURE_CARRIERS / law.carriers)
    return None


def _law_from_a_sample(case: _Case, size: int, rng: np.random.Generator) -> multipliers.Law | None:
    """Return the law that a sample of `size` rows or more shows, or None if the fit is not regular."""
    problem, fitted, group, rows, grid = case
    template = at_most(problem, rows, fitted, size, rng)
    if template.n[0] > MOST_ROWS:
        return None
    copies = drawn_like(problem, template, fitted, group, int(np.ceil(size / template.n[0])), rng, grid).sample.rows
    drawn = regrouped(problem, Rows.single(copies.columns, len(copies)))
    scores = multipliers.scores_of(drawn, fitted, group)
    if scores is None:
        return None
    if cumulative_residuals.applies(problem):
        return multipliers.law_of(cumulative_residuals.terms(problem, fitted, drawn.sample.rows, group), scores)
    return multipliers.law_of(anderson_darling.terms(problem, fitted, drawn.sample.rows, grid, group), scores)


def at_most(problem: Problem, rows: Rows, fitted: Estimates, enough_rows: int, rng: np.random.Generator) -> Rows:
    """Return one group's rows, or some of them where there are more than it takes to near the large-sample limit."""
    if problem.spec.has_grouped_terms:  # the statistic's distribution depends on how many rows each level has
        return rows
    weights, width = rows.weights, len(problem.sample.responses)
    size = float(max(enough_rows, ROWS_FOR_EACH * (width if width > 1 else fitted.free)))
    if "x" in rows.columns:  # rows that are censored, or zeros, say little
        is_informative = is_exact(rounding.as_recorded(rows))
        if problem.sample.support.has_mass_at_low:
            is_informative = is_informative & (rows["x"] != 0)
        size /= np.average(is_informative, weights=weights)
    if size >= rows.n[0] or np.any(weights != np.round(weights)):
        return rows
    counts = rng.multinomial(int(size), weights / rows.n[0])
    return rows.replacing(w=counts.astype(float)).where(counts > 0)


def batch_sizes(repeats: int, *templates: Rows) -> list[int]:
    """Return how many samples like the templates to draw at a time: all, unless they would crowd the memory."""
    cells = max(int(rows.n[0] + 1) * len(rows.columns) for rows in templates)
    return in_batches(repeats, cells)


def drawn_like(
    problem: Problem,
    template: Rows,
    fitted: Estimates,
    group: int,
    count: int,
    rng: np.random.Generator,
    grid: Grid | None = None,
) -> Problem:
    """Return a batch of `count` samples like the `template`, drawn from one group's fit."""
    starts = np.where(np.arange(len(fitted.status) + 1) > group, len(template), 0)  # the other groups are empty
    alone = regrouped(problem, Rows(template.columns, starts))
    (batch,) = replicas(alone, fitted, group, count, rng, "Simulating the fit")
    if grid:
        rounded = grids.on_grid(batch.sample.rows, batch.sample.support, grid)
        batch = replace(batch, sample=replace(batch.sample, rows=rounded))
    return batch
