"""Shuffles a stream's rows into buckets that each have whole levels of its one grouping factor."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from operator import add, itemgetter
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from thetahat.data.merging import stacked
from thetahat.models.formulas.factors import Evaluator
from thetahat.models.formulas.grouped import coded_levels
from thetahat.models.streaming import subsample

if TYPE_CHECKING:
    from thetahat.data.blocks import Blocks, TableBlocks
    from thetahat.data.rows import Rows
    from thetahat.data.sample import Sample
    from thetahat.data.source import Result
    from thetahat.data.table import Table
    from thetahat.models.formulas.predictors import Predictors

Piece: TypeAlias = "tuple[int, Rows]"  # a block's number, and its rows in one bucket with their covariates
Reading: TypeAlias = "Callable[[Table], Sample | None]"


class LevelBuckets:
    """The rows of some blocks in `count` buckets, which wait in temporary files or on the cluster."""

    def __init__(self, blocks: TableBlocks, read: Reading, predictors: Predictors, count: int) -> None:
        self._buckets: Blocks[list[list[Piece]]] = blocks.shuffled(partial(_pieces, read, predictors, count))

    def total(self, function: Callable[[Rows], Result]) -> Result:
        """Return the sum of a function of each bucket's rows, in a fixed order."""
        total = self._buckets.fold(partial(_on_buckets, function), partial(reduce, add))
        assert total is not None
        return total


def _pieces(read: Reading, predictors: Predictors, count: int, table: Table, number: int) -> list[tuple[int, Piece]]:
    """Return a block's pieces, each with its bucket."""
    sample = read(table)
    if sample is None:
        return []
    term = next(term for formula in predictors.linear.values() for term in formula.random)
    codes, _ = coded_levels(Evaluator(table, predictors.learnt, sample.skipped), term.factor, term.columns)
    buckets = codes[sample.rows["row"].astype(np.intp)] % count
    carried = subsample.Carried(sample, predictors)
    return [(own, (number, carried.onto(sample.rows.where(buckets == own)))) for own in np.unique(buckets).tolist()]


def _on_buckets(function: Callable[[Rows], Result], buckets: list[list[Piece]], number: int) -> Result | None:
    results = []
    for pieces in buckets:
        in_order = [rows for _, rows in sorted(pieces, key=itemgetter(0))]
        groups = np.arange(len(in_order[0].sizes))
        results.append(function(stacked(in_order, [groups] * len(in_order), len(groups))))
    return reduce(add, results) if results else None
