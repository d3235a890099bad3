"""Passes over a problem's blocks, once the first has found its groups and levels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain
from operator import add, attrgetter
from typing import Any

import numpy as np

from thetahat.data.blocks import Blocks
from thetahat.data.groups import Keys
from thetahat.data.merging import stacked
from thetahat.data.ranks import reaching
from thetahat.data.rows import THINNEST, Rows
from thetahat.data.sample import Sample
from thetahat.data.source import REMOTE
from thetahat.errors import DataError, RowsNeeded
from thetahat.kernels.lazy import cached_property
from thetahat.models.formulas.predictors import Predictors
from thetahat.models.problem import CHANGED, Problem, selected
from thetahat.models.specification import Specification
from thetahat.models.streaming import subsample

BUCKET_CELLS = 2**21
FEWEST_NEAR = 256  # rows of the subsample that a group needs to start from


@dataclass
class Reader:
    """Makes a block into a problem with the groups and levels of the whole data. It travels to the workers."""

    spec: Specification
    keys: Keys | None = None
    predictors: Predictors | None = None

    def sample(self, table: Any) -> Sample | None:
        if not len(table):
            return None
        sample = selected(table, self.spec, is_block=True)[0]
        if self.keys is not None and len(sample.rows):
            places = self.keys.positions(sample.keys)  # type: ignore[arg-type]
            if places.min() < 0:
                raise DataError(CHANGED)
            sample = replace(sample, rows=sample.rows.placed(places, len(self.keys)), keys=self.keys)
        sample.is_checked = True
        return sample if len(sample.rows) else None

    def __call__(self, function: Callable[[Problem], Any], table: Any, number: int) -> tuple[np.ndarray, Any] | None:
        if (sample := self.sample(table)) is None:
            return None
        covariates = self.predictors.on(table, sample.skipped) if self.predictors else None
        return fingerprint(sample.rows), function(Problem(self.spec, sample, covariates))

    def pieces(self, buckets: np.ndarray, table: Any, number: int) -> list[tuple[int, tuple]]:
        """For each bucket, the block's number, the groups, and their rows."""
        if (sample := self.sample(table)) is None:
            return []
        carried, rows, pieces = subsample.Carried(sample, self.predictors), sample.rows, []
        groups = np.flatnonzero((rows.sizes > 0) & (buckets >= 0))
        for own in np.split(groups, 1 + np.flatnonzero(np.diff(buckets[groups]))) if len(groups) else ():
            pieces.append((int(buckets[own[0]]), (number, own, carried.onto(_of_groups(rows, own)))))
        return pieces

    def on_buckets(self, function: Callable, wanted: np.ndarray, buckets: list[list], number: int) -> list[Any]:
        results = []
        for pieces in buckets:
            _, held, tables = zip(*sorted(pieces, key=lambda piece: piece[0]), strict=True)
            every = np.unique(np.concatenate(held))
            if not wanted[every].any():
                continue
            rows = stacked(tables, [np.searchsorted(every, own) for own in held], len(every))
            rows, covariates = _of_groups(rows, np.flatnonzero(wanted[every])), None
            if self.predictors:
                table = subsample.Excerpt(rows)
                rows, covariates = table.rows, self.predictors.on(table)
            sample = Sample(rows, self.spec.family.support, is_checked=True)
            results.append(function(Problem(self.spec, sample, covariates), every[wanted[every]]))
        return results


def fingerprint(rows: Rows) -> np.ndarray:
    """How many rows there are, and the squares of the first response. A collection cannot say that it has changed."""
    x = next(iter(rows.columns.values()))
    squares = float(np.einsum("i,i", x, x, dtype=float, casting="unsafe"))
    return np.array([len(rows), squares if squares < np.inf else 0])


def _of_groups(rows: Rows, groups: np.ndarray) -> Rows:
    starts = np.append(0, np.cumsum(rows.sizes[groups]))
    return rows.take(np.arange(starts[-1]) + np.repeat(rows.starts[groups] - starts[:-1], rows.sizes[groups]), starts)


@dataclass
class Stream:
    source: Blocks
    reader: Reader
    sizes: np.ndarray  # of the groups
    width: int  # columns in use
    survey: Any  # the first pass, for an update to go on from

    reason = REMOTE

    def fold(self, function: Callable[[Problem], Any], merge: Callable[[list], Any]) -> Any:
        """One pass."""
        found, result = self.source.fold(partial(self.reader, function), partial(_counted, merge)) or ([0, 0], None)
        if found[0] != self.sizes.sum() or not np.isclose(found[1], self.survey.squares, 1e-11, 0):
            raise DataError(CHANGED)
        return result

    def total(self, function: Callable[[Problem], Any]) -> Any:
        return self.fold(function, partial(reduce, add))

    def medians(self, rough: np.ndarray, n: np.ndarray) -> np.ndarray:
        """As `Rows.medians`. Small groups keep the `rough` ones, since their own are found where they lie."""
        groups, medians = np.flatnonzero((self.sizes > 0) & ~self.is_small), rough.copy()
        if len(groups):
            halves = np.concatenate([n[groups] * (0.5 + side * 1e-12) for side in (-1, 1)])
            ends = reaching(self, attrgetter("sample.typical"), np.tile(groups, 2), halves)
            medians[groups] = ends.reshape(2, -1).mean(axis=0)
        return medians

    def table(self) -> Any:
        """All the rows, in memory."""
        if self.source.whole is None:
            raise RowsNeeded(self.reason)
        return self.source.whole()

    @cached_property
    def is_small(self) -> np.ndarray:
        """The groups that are fitted where they lie: the subsample has little of them, and a bucket has room."""
        few = max(4 * THINNEST, FEWEST_NEAR * self.sizes.sum() / subsample.SUBSAMPLE)
        return (self.sizes <= min(few, BUCKET_CELLS // self.width)) & (self.reader.keys is not None)

    @cached_property
    def _buckets(self) -> Blocks:
        cells = np.cumsum(self.sizes * self.is_small) * self.width
        size = min(BUCKET_CELLS, cells[-1] // len(self.source.loaders) + 1)  # as many as blocks, to keep workers busy
        return self.source.shuffled(partial(self.reader.pieces, np.where(self.is_small, cells // size, -1)))

    def each_bucket(self, function: Callable[[Problem, np.ndarray], Any], groups: np.ndarray) -> list[Any]:
        """`function(problem, which groups it has)` for each bucket with any of these small groups."""
        wanted = np.isin(np.arange(len(self.sizes)), groups)
        return self._buckets.fold(partial(self.reader.on_buckets, function, wanted), _chained) or []


def _counted(merge: Callable[[list], Any], results: list[tuple[Any, Any]]) -> tuple[Any, Any]:
    return sum(count for count, _ in results), merge([result for _, result in results])


def _chained(results: list[list]) -> list:
    return [*chain.from_iterable(results)]
