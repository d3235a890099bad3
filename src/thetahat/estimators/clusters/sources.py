"""The rows that a mixture is fitted to: all of a group's, a stretch at a time, and subsamples to search on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import TypeAlias

import numpy as np

from thetahat.data.matrix import Matrix
from thetahat.data.rows import Rows
from thetahat.data.sample import Sample
from thetahat.data.source import Passes
from thetahat.estimators.clusters.expectation import Points, Result
from thetahat.kernels import threads
from thetahat.models.moments import responses
from thetahat.models.problem import Problem
from thetahat.typing import Bools, Floats, Ints

POOL = 32_768  # rows that subsamples are taken from
STRETCH_CELLS = 2**16  # copied at a time
STRETCHES_A_PIECE = 4  # which one thread merges
PIECES_AT_ONCE = 8


@dataclass(frozen=True, eq=False)
class Frame:
    """The origin and the unit in which rows are fitted. One unit serves all the columns, as some structures need."""

    origin: Floats
    unit: float  # a power of 2
    has_gaps: bool
    job_rows: int

    def points(self, rows: Rows, some: slice | Ints, matrix: Matrix | None = None) -> Points:
        """Return some of the rows, in this frame."""
        count = len(range(len(rows))[some]) if isinstance(some, slice) else len(some)
        x = np.empty((len(self.origin), count))
        (matrix or Matrix(responses(rows))).centred(some, self.origin, x)
        if self.unit != 1:
            x /= self.unit
        weights = rows["w"][some].astype(float) if "w" in rows.columns else np.ones(count)
        return Points(x, weights, self.has_gaps, self.job_rows)


@dataclass(eq=False)
class AllRows:
    """All the rows of one group: in memory, where they are never copied whole, or else in a stream's `passes`."""

    frame: Frame
    rows: Rows | None
    passes: Passes | None = None
    group: int = 0

    def fold(self, function: Callable[[Points], Result], merge: Callable[[Result, Result], Result]) -> Result:
        """Return a function of each stretch of the rows, merged in a fixed order."""
        if self.passes is None:
            assert self.rows is not None
            return _fold_rows(self.frame, self.rows, function, merge)
        of_block = partial(_fold_block, self.frame, self.group, function, merge)
        (result,) = self.passes.fold(of_block, partial(_merge_blocks, merge))
        return result

    def total(self, function: Callable[[Points], Result]) -> Result:
        """Return a sum over the rows."""
        return self.fold(function, add)


Source: TypeAlias = Points | AllRows


def _fold_block(
    frame: Frame,
    group: int,
    function: Callable[[Points], Result],
    merge: Callable[[Result, Result], Result],
    block: Problem,
) -> list[Result]:
    """Return the result of a block in a list, which is empty if the group has no rows there."""
    rows = block.sample.rows.only(group)
    return [_fold_rows(frame, rows, function, merge)] if len(rows) else []


def _merge_blocks(merge: Callable[[Result, Result], Result], blocks: list[list[Result]]) -> list[Result]:
    results = [result for block in blocks for result in block]
    return [reduce(merge, results)] if results else []


def _fold_rows(
    frame: Frame, rows: Rows, function: Callable[[Points], Result], merge: Callable[[Result, Result], Result]
) -> Result:
    matrix = Matrix(responses(rows))
    stretch = int(np.clip(STRETCH_CELLS // matrix.width, 8192, 32_768))
    piece = stretch * STRETCHES_A_PIECE
    results: dict[int, Result] = {}

    def work(firsts: range, some: slice) -> None:
        for first in firsts[some]:
            starts = range(first, min(first + piece, len(rows)), stretch)
            parts = (function(frame.points(rows, slice(start, start + stretch), matrix)) for start in starts)
            results[first] = reduce(merge, parts)

    for begin in range(0, len(rows), piece * PIECES_AT_ONCE):  # so that few results wait to be merged
        firsts = range(begin, min(begin + piece * PIECES_AT_ONCE, len(rows)), piece)
        threads.share(partial(work, firsts), len(firsts), 1e-3 * len(firsts), most=1)
        results = {0: reduce(merge, (results[first] for first in sorted(results)))}
    return results[0]


@dataclass(eq=False)
class Group:
    """One group's rows, in every form that a search needs.

    Attributes:
        frame: What they are measured from.
        pool: Distinct rows in sorted order: all of them, or else a random subsample with weights of about 1.
        everything: All the rows. This is the `pool` itself if that has them.
        spreads: (p,): the median absolute deviation of each column, or else the mean one.
        n: The total weight.
    """

    frame: Frame
    pool: Points
    everything: Source
    spreads: Floats
    n: float

    @classmethod
    def of(cls, sample: Sample, number: int, has_gaps: bool) -> Group:
        """Return the group of a sample that has this number. `has_gaps` says whether cells may be missing."""
        rows = (sample.subsample if sample.is_absent else sample).rows.only(number)
        job_rows = int(sample.rows.sizes.sum())
        as_given = Frame(np.zeros(len(rows.response_names)), 1.0, has_gaps, job_rows)
        if len(rows) <= POOL:
            pool = as_given.points(rows, slice(None))
        else:
            pool = replace(as_given.points(rows, _drawn(rows)), weights=np.ones(POOL))
        pool = _distinct(pool)
        is_whole = len(rows) <= POOL and not sample.is_absent
        if not is_whole:
            pool.weights *= min(len(rows), POOL) / pool.weights.sum()
        if not sample.is_absent and is_whole:
            has_gaps = has_gaps and bool(np.isnan(pool.x).any())

        origin, spreads = _centres_and_spreads(thinned(pool, 512))
        largest = spreads.max()
        unit = 1.0 if 1e-30 < largest < 1e30 or not largest else float(np.exp2(np.frexp(largest)[1] - 1))
        frame = Frame(origin, unit, has_gaps, job_rows)
        pool = Points((pool.x - origin[:, None]) / unit, pool.weights, has_gaps, job_rows)
        everything: Source = pool
        if not is_whole:
            everything = (
                AllRows(frame, None, sample.source.passes(), number) if sample.is_absent else AllRows(frame, rows)
            )
        return cls(frame, pool, everything, spreads / unit, float(sample.rows.n[number]))


def thinned(points: Points, count: int) -> Points:
    """Return about `count` of the rows, evenly spaced by weight, each with a weight of 1 for each time it is hit."""
    if len(points) <= 1.5 * count:
        return points
    cumulative = np.cumsum(points.weights)
    hit = np.searchsorted(cumulative, (np.arange(count) + 0.5) * (cumulative[-1] / count))
    rows, times = np.unique(hit, return_counts=True)
    return replace(points.take(rows), weights=times.astype(float))


def _drawn(rows: Rows) -> Ints:
    """Return a stratified sample of `POOL` rows, with probabilities in proportion to their weights."""
    positions = (np.arange(POOL) + np.random.default_rng(0).random(POOL)) / POOL
    if "w" not in rows.columns:
        return (positions * len(rows)).astype(np.intp)
    cumulative = np.cumsum(rows["w"], dtype=float)
    return np.searchsorted(cumulative, positions * cumulative[-1])


def _distinct(points: Points) -> Points:
    """Return each distinct row once, in sorted order, so that neither their order nor their repeats change a search."""
    order = np.argsort(points.x[0])
    first = points.x[0, order]
    ties = np.flatnonzero(~(first[1:] > first[:-1]))
    is_repeat = _are_same(points.x[:, order[ties]], points.x[:, order[ties + 1]])
    if not is_repeat.all():  # only then do the other columns matter
        order = np.lexsort(points.x[::-1])
        is_repeat = _are_same(points.x[:, order[ties]], points.x[:, order[ties + 1]])
    firsts = np.delete(np.arange(len(order)), ties[is_repeat] + 1)
    return replace(points.take(order[firsts]), weights=np.add.reduceat(points.weights[order], firsts))


def _are_same(x: Floats, y: Floats) -> Bools:
    return np.asarray(((x == y) | (np.isnan(x) & np.isnan(y))).all(axis=0))


def _centres_and_spreads(points: Points) -> tuple[Floats, Floats]:
    """Return each column's median, and its median distance from that among the values that differ from it."""
    centres = _middles(points.x)
    distances = abs(points.x - centres[:, None])
    return centres, _middles(np.where(distances > 0, distances, np.nan))


def _middles(x: Floats) -> Floats:
    """Return a median of each row of `x` without its NaNs, and 0 where there is nothing else."""
    counts = np.count_nonzero(~np.isnan(x), axis=1)
    return np.nan_to_num(np.sort(x, axis=1)[np.arange(len(x)), counts // 2])
