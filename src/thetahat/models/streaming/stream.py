"""Passes over a problem's blocks, once the first has found its groups and levels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain
from operator import add, attrgetter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.data.merging import stacked
from thetahat.data.ranks import reaching
from thetahat.data.rows import THINNEST, Rows
from thetahat.data.sample import Sample
from thetahat.data.source import REMOTE, Result
from thetahat.errors import DataError, RowsNeeded
from thetahat.kernels.lazy import cached_property
from thetahat.models.problem import CHANGED, Problem
from thetahat.models.selecting import selected
from thetahat.models.streaming import subsample
from thetahat.models.streaming.levels import LevelBuckets

if TYPE_CHECKING:
    from thetahat.data.blocks import Blocks, TableBlocks
    from thetahat.data.groups import Keys
    from thetahat.data.table import Table
    from thetahat.models.formulas.predictors import Predictors
    from thetahat.models.specification import Specification
    from thetahat.models.streaming.survey import Survey
    from thetahat.typing import Bools, Floats, Ints

BUCKET_CELLS = 2**21
FEWEST_SUBSAMPLED = 256  # rows of the subsample that a group needs to start from
NO_BUCKET = -1


class Fingerprint(NamedTuple):
    """What each pass checks, since a Dask collection cannot say that it has changed."""

    length: int
    squares: float  # the sum of the squares of the first response

    @classmethod
    def of(cls, rows: Rows) -> Fingerprint:
        x = rows[rows.response_names[0]]
        squares = float(np.einsum("i,i", x, x, dtype=float, casting="unsafe"))
        return cls(len(rows), squares if squares < np.inf else 0.0)


class Piece(NamedTuple):
    """What one block has of the groups of one bucket."""

    block: int
    groups: Ints
    rows: Rows  # of those groups, with their covariates


@dataclass
class Reader:
    """Makes a block into a problem with the groups and levels of the whole data. It travels to the workers."""

    spec: Specification
    keys: Keys | None = None
    predictors: Predictors | None = None

    def sample(self, table: Table) -> Sample | None:
        """Return the block's rows among all the groups, or None if it has none."""
        if not len(table):
            return None
        sample, _ = selected(table, self.spec, is_block=True)
        if not len(sample.rows):
            return None
        if self.keys is not None and sample.keys is not None:
            places = self.keys.positions(sample.keys)
            if places.min() < 0:
                raise DataError(CHANGED)
            sample = replace(sample, rows=sample.rows.placed(places, len(self.keys)), keys=self.keys)
        sample.is_checked = True  # by the first pass
        return sample

    def on_block(
        self, function: Callable[[Problem], Result], table: Table, number: int
    ) -> tuple[Fingerprint, Result] | None:
        """Return the block's fingerprint, and the function of its problem."""
        sample = self.sample(table)
        if sample is None:
            return None
        covariates = self.predictors.on(table, sample.skipped) if self.predictors else None
        return Fingerprint.of(sample.rows), function(Problem(self.spec, sample, covariates))

    def pieces(self, buckets: Ints, table: Table, number: int) -> list[tuple[int, Piece]]:
        """Return the block's pieces, each with its bucket. `buckets` has each group's, and rises with the group."""
        sample = self.sample(table)
        if sample is None:
            return []
        carried = subsample.Carried(sample, self.predictors)
        groups = np.flatnonzero((sample.rows.sizes > 0) & (buckets != NO_BUCKET))
        if not len(groups):
            return []
        by_bucket = np.split(groups, 1 + np.flatnonzero(np.diff(buckets[groups])))
        return [
            (int(buckets[own[0]]), Piece(number, own, carried.onto(_of_groups(sample.rows, own)))) for own in by_bucket
        ]

    def on_buckets(
        self, function: Callable[[Problem, Ints], Result], wanted: Bools, buckets: list[list[Piece]], number: int
    ) -> list[Result]:
        """Return `function(problem, its groups)` for each of these buckets that has any `wanted` group."""
        results = []
        for pieces in buckets:
            pieces = sorted(pieces, key=attrgetter("block"))
            groups = np.unique(np.concatenate([piece.groups for piece in pieces]))
            if wanted[groups].any():
                places = [np.searchsorted(groups, piece.groups) for piece in pieces]
                rows = stacked([piece.rows for piece in pieces], places, len(groups))
                problem = self._problem_of(_of_groups(rows, np.flatnonzero(wanted[groups])))
                results.append(function(problem, groups[wanted[groups]]))
        return results

    def on_rows(self, function: Callable[[Problem], Result], rows: Rows) -> Result:
        """Return a function of the problem of rows that carry their covariates."""
        return function(self._problem_of(rows))

    def _problem_of(self, rows: Rows) -> Problem:
        """Return the problem of rows that carry their covariates."""
        covariates = None
        if self.predictors:
            table = subsample.Excerpt(rows)
            rows, covariates = table.rows, self.predictors.on(table)
        return Problem(self.spec, Sample(rows, self.spec.family.support, is_checked=True), covariates)


@dataclass
class Stream:
    """The `Passes` over a table's blocks.

    Large groups are summed block by block. Small ones are shuffled once into buckets, and fitted there in memory.
    """

    blocks: TableBlocks
    reader: Reader
    sizes: Ints  # of the groups
    width: int  # columns in use
    survey: Survey  # the first pass, for an update to go on from

    def __getstate__(self) -> dict[str, object]:
        """Leave out the buckets, which are in this process's temporary files or on its cluster."""
        return {name: value for name, value in vars(self).items() if name not in ("_buckets", "_level_buckets")}

    def fold(self, function: Callable[[Problem], Result], merge: Callable[[list[Result]], Result]) -> Result:
        """Return the function merged over the blocks, in one pass, which checks that the data has not changed."""
        found = self.blocks.fold(partial(self.reader.on_block, function), partial(_with_fingerprints, merge))
        if found is None:
            raise DataError(CHANGED)
        fingerprint, result = found
        has_same_squares = np.isclose(fingerprint.squares, self.survey.squares, rtol=1e-11, atol=0)
        if fingerprint.length != self.sizes.sum() or not has_same_squares:
            raise DataError(CHANGED)
        return result

    def total(self, function: Callable[[Problem], Result]) -> Result:
        """Return the sum of the function over the blocks."""
        return self.fold(function, partial(reduce, add))

    def medians(self, rough: Floats, n: Floats) -> Floats:
        """Return `Rows.medians`, given each group's weight. Small groups keep the `rough` ones, and find their own."""
        groups = np.flatnonzero((self.sizes > 0) & ~self.is_small)
        medians = rough.copy()
        if len(groups):
            halves = np.concatenate([n[groups] * (0.5 + side * 1e-12) for side in (-1, 1)])
            middles = reaching(self, attrgetter("sample.typical"), np.tile(groups, 2), halves)
            medians[groups] = middles.reshape(2, -1).mean(axis=0)
        return medians

    def table(self) -> Table:
        """Return all the rows as one table, unless they are on Dask."""
        if self.blocks.whole is None:
            raise RowsNeeded(REMOTE)
        return self.blocks.whole()

    @cached_property
    def is_small(self) -> Bools:
        """The groups that are fitted in buckets: the subsample has little of them, and a bucket has room."""
        if self.reader.keys is None:
            return np.zeros(len(self.sizes), bool)
        few = max(4 * THINNEST, FEWEST_SUBSAMPLED * self.sizes.sum() / subsample.SUBSAMPLE)
        return self.sizes <= min(few, BUCKET_CELLS // self.width)

    @cached_property
    def _buckets(self) -> Blocks[list[list[Piece]]]:
        cells = np.cumsum(self.sizes * self.is_small) * self.width
        size = min(BUCKET_CELLS, cells[-1] // len(self.blocks.loaders) + 1)  # as many as blocks, to keep workers busy
        buckets = np.where(self.is_small, cells // size, NO_BUCKET)
        return self.blocks.shuffled(partial(self.reader.pieces, buckets))

    @cached_property
    def _level_buckets(self) -> LevelBuckets:
        assert self.reader.predictors is not None
        count = max(len(self.blocks.loaders), int(self.sizes.sum()) * self.width // BUCKET_CELLS)
        return LevelBuckets(self.blocks, self.reader.sample, self.reader.predictors, count)

    def total_by_level(self, function: Callable[[Problem], Result]) -> Result:
        """Return the sum of the function over buckets that have whole levels of the one grouping factor."""
        return self._level_buckets.total(partial(self.reader.on_rows, function))

    def each_bucket(self, function: Callable[[Problem, Ints], Result], groups: Ints) -> list[Result]:
        """Return `function(problem, which groups it has)` for each bucket with any of these small groups."""
        wanted = np.isin(np.arange(len(self.sizes)), groups)
        return self._buckets.fold(partial(self.reader.on_buckets, function, wanted), _chained) or []


def _of_groups(rows: Rows, groups: Ints) -> Rows:
    """Return the rows of these groups alone."""
    sizes = rows.sizes[groups]
    starts = np.append(0, np.cumsum(sizes))
    return rows.take(np.arange(starts[-1]) + np.repeat(rows.starts[groups] - starts[:-1], sizes), starts)


def _with_fingerprints(
    merge: Callable[[list[Result]], Result], found: list[tuple[Fingerprint, Result]]
) -> tuple[Fingerprint, Result]:
    fingerprint = Fingerprint(sum(each.length for each, _ in found), sum(each.squares for each, _ in found))
    return fingerprint, merge([result for _, result in found])


def _chained(results: list[list[Result]]) -> list[Result]:
    return list(chain.from_iterable(results))
