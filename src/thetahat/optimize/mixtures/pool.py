"""A few hundred weighted rows that stand for many in a mixture's search, and yet keep every small, far cluster.

The rows are sorted, and cut into cells. Cells hold equal shares of the weight, and get smaller towards each end and on
both sides of each wide gap, down to single rows. Each cell gives its middle row. So unlike a random subsample the
result has almost no noise, and does not depend on the order of the rows.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.data.merging import stacked
from thetahat.data.rows import Rows, is_constant
from thetahat.data.sample import Sample
from thetahat.data.selection import Selection
from thetahat.models.component_terms import log_terms, log_total
from thetahat.models.problem import Problem
from thetahat.models.regression import RegressionModel
from thetahat.models.specification import Specification
from thetahat.models.streaming.subsample import Carried, Excerpt

if TYPE_CHECKING:
    from thetahat.models.likelihood import Likelihood, Recipe
    from thetahat.typing import Bools, Floats, Ints

CELLS = 512  # of equal weight, in each group
NOISY_CELLS, CELLS_A_COORDINATE = 2048, 40  # where rows differ in more than their value, as in a regression
CELLS_A_LOGIT = 5  # towards an end
WIDE_GAP = 1 / 64  # as a share of the range
CHUNK = 2**18  # rows that are sorted at a time
FINER = 4  # times as many cells in a part that is yet to be merged with others


class Pool(NamedTuple):
    """The model of the rows that a search works on, in the coordinates of the model of all rows."""

    model: Likelihood
    noise: float  # the most by which it may misjudge two fits, in log-likelihood per row; 0 if it is exact


class Cells(NamedTuple):
    """How a group's rows are condensed."""

    size: int  # the number of cells of equal weight
    in_pairs: bool = False  # whether continuous values become two new ones, with their cell's first three moments

    @property
    def finer(self) -> Cells:
        """Those of a part that is yet to be merged with others."""
        return self._replace(size=FINER * self.size)


def has_noisy_pool(model: Likelihood) -> bool:
    """Return whether rows differ in more than their value, so that a cell's middle row is no better than any."""
    return isinstance(model, RegressionModel) or bool(model.sample.subsample.rows.known)


def pool_of(model: Likelihood, groups: Ints, fitted: Floats | None = None, cells: Cells | None = None) -> Pool:
    """Return the pool of these groups' rows.

    `fitted` has a point for every group. With it the rows are sorted by how well it fits them, and not by value, so
    that the pool keeps the rows that lie far from every component of a regression.
    """
    sample, covariates = model.sample, model.covariates if isinstance(model, RegressionModel) else None
    is_noisy = has_noisy_pool(model)
    cells = cells or Cells(max(NOISY_CELLS, CELLS_A_COORDINATE * model.size) if is_noisy else CELLS)
    is_small = not sample.is_absent and sample.rows.sizes[groups].max() <= 2 * cells.size
    if is_small and (covariates is not None or not sample.support.whole):
        return Pool(model, 0.0)

    is_wanted = np.isin(np.arange(len(model.n)), groups)
    if sample.is_absent:
        of_block = partial(_of_block, model.recipe(), is_wanted, fitted, cells.finer)
        rows = model.stream.fold(of_block, partial(_merged, cells.finer))
    else:
        rows = _of_sample(model, is_wanted, fitted, cells.finer)
    rows = _condensed(rows, cells).replacing(key=None)
    if covariates is not None and sample.is_absent:
        table = Excerpt(rows)
        rows, covariates = table.rows, covariates.predictors.on(table)
    elif covariates is not None:
        rows = rows.take(np.lexsort((rows["row"], rows.owners)), rows.starts)
    few = Problem(Specification(model.family, Selection()), Sample(rows, sample.support, is_checked=True), covariates)
    return Pool(model.recipe()(few), 0.0 if is_small else 0.02 if is_noisy else 1e-4)


def sort_key(rows: Rows) -> Floats:
    """Return each row's value, on the scale on which rows can be compared: a count as a share or as a rate."""
    key = rows["x"].astype(float)
    if "upper" in rows.columns:
        key = np.where(np.isfinite(key), key, rows["upper"])
    for role in rows.columns.keys() & {"trials", "exposure"}:
        key = key / rows[role]
    return np.nan_to_num(key, posinf=0, neginf=0)


def row_logliks(model: Likelihood, rows: Rows, points: Floats, groups: Ints) -> Floats:
    """Return the log density at each point of each row of its group, as if it were exact, laid end to end."""
    each = [log_total(terms.sum(axis=0)) for _, terms in log_terms(model, rows, "exact", points, groups)]
    return np.nan_to_num(np.concatenate([np.zeros(0), *each]), neginf=-1e300)


def _of_block(recipe: Recipe, is_wanted: Bools, fitted: Floats | None, cells: Cells, block: Problem) -> Rows:
    rows = _of_sample(recipe(block), is_wanted, fitted, cells)
    return Carried(block.sample, block.covariates.predictors).onto(rows) if block.covariates else rows


def _of_sample(model: Likelihood, is_wanted: Bools, fitted: Floats | None, cells: Cells) -> Rows:
    """Return the wanted groups of rows in memory, condensed a chunk at a time, with the column "key"."""
    rows, parts = model.sample.rows, []
    for first in range(0, len(rows), CHUNK):
        last = min(first + CHUNK, len(rows))
        chunk = rows.take(np.arange(first, last), rows.starts.clip(first, last) - first)
        chunk = chunk.where(np.repeat(is_wanted, chunk.sizes)).replacing(cluster=None)
        if not isinstance(model, RegressionModel):
            chunk = chunk.replacing(row=None)
        key = sort_key(chunk) if fitted is None else row_logliks(model, chunk, fitted, np.arange(len(fitted)))
        parts.append(_condensed(chunk.replacing(key=key, w=chunk.weights), cells))
    return _merged(cells, parts)


def _merged(cells: Cells, parts: list[Rows]) -> Rows:
    count = len(parts[0].sizes)
    return parts[0] if len(parts) == 1 else _condensed(stacked(parts, [np.arange(count)] * len(parts), count), cells)


def _condensed(rows: Rows, cells: Cells) -> Rows:
    """Return the rows sorted, with equal ones merged, and in a group that still has many, one for each cell."""
    if not len(rows):
        return rows
    strata = 8 * rows.owners + _censoring_codes(rows)
    order = np.argsort(rows["key"])
    if strata.min() < strata.max():
        order = order[np.argsort(strata[order], kind="stable")]
    rows, strata = rows.take(order, rows.starts), strata[order]

    is_new = _changes(strata)
    for name, column in rows.columns.items():
        if name != "w" and not is_constant(column):
            is_new |= _changes(column)
    if not is_new.all():
        rows, strata = _one_of_each(rows, is_new), strata[is_new]

    key, weights, n = rows["key"], rows["w"], np.repeat(rows.n, rows.sizes)
    low, high = rows.range_of("key")
    is_after_gap = np.diff(key, prepend=key[0]) > WIDE_GAP * np.repeat(high - low, rows.sizes)
    begins = _changes(strata) | is_after_gap  # a stretch, whose two ends get small cells
    stretch, firsts = np.cumsum(begins) - 1, np.flatnonzero(begins)
    passed = np.cumsum(weights / n) - weights / n
    below = passed - passed[firsts][stretch] + weights / n / 2
    above = np.add.reduceat(weights / n, firsts)[stretch] - below
    cell = np.floor(cells.size * below + CELLS_A_LOGIT * np.log(below / np.maximum(above, 1e-300)))
    begins |= _changes(cell) | np.repeat(rows.sizes <= 2 * cells.size, rows.sizes)
    return _two_of_each(rows, begins) if cells.in_pairs and "upper" not in rows.columns else _one_of_each(rows, begins)


def _censoring_codes(rows: Rows) -> Ints | int:
    """Return a number below 8 that tells apart the kinds of row, which must not share a cell."""
    if "upper" in rows.columns:
        return (rows["upper"] == rows["x"]) + 2 * np.isinf(rows["upper"]) + 4 * np.isinf(rows["x"])
    return (rows["event"] != 0).astype(int) if "event" in rows.columns else 0


def _changes(values: np.ndarray) -> Bools:
    """Return which entries differ from the one before. The first does."""
    return np.append(True, values[1:] != values[:-1])


def _one_of_each(rows: Rows, begins_cell: Bools) -> Rows:
    """Return the middle row of each cell, with the cell's weight."""
    firsts = np.flatnonzero(begins_cell)
    middles = (firsts + np.append(firsts[1:], len(rows)) - (np.arange(len(firsts)) % 2)) // 2  # no bias to one side
    kept = rows.take(middles, np.searchsorted(firsts, rows.starts))
    return kept.replacing(w=np.add.reduceat(rows["w"], firsts))


def _two_of_each(rows: Rows, begins_cell: Bools) -> Rows:
    """Return the two-point Gauss rule of each cell's values, or one row if they are all the same."""
    kept, firsts, cell = _one_of_each(rows, begins_cell), np.flatnonzero(begins_cell), np.cumsum(begins_cell) - 1
    offsets, shares = rows["x"] - kept["x"][cell], rows["w"] / kept["w"][cell]
    shift = np.add.reduceat(shares * offsets, firsts)
    variance, third = (np.add.reduceat(shares * (offsets - shift[cell]) ** power, firsts) for power in (2, 3))
    has_spread = variance > 0
    lean = np.where(has_spread, third / (2 * variance), 0)
    reach = np.sqrt(lean**2 + variance)
    upper_share = np.where(has_spread, (1 - lean / reach) / 2, 0)

    values = (kept["x"] + shift + lean + np.array([-reach, reach])).T.ravel()
    weights = (kept["w"] * np.array([1 - upper_share, upper_share])).T.ravel()
    pairs = kept.take(np.arange(len(kept)).repeat(2), 2 * kept.starts)
    return pairs.replacing(x=values, key=values, w=weights).where(weights > 0)
