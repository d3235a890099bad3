"""What a formula's transforms learn from the data (centres, scales, knots), taken from all the blocks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from thetahat.data.ranks import reaching
from thetahat.data.rows import Rows
from thetahat.models.formulas import learning
from thetahat.models.formulas.factors import Evaluator

if TYPE_CHECKING:
    from thetahat.data.source import Passes, Result
    from thetahat.data.table import Table
    from thetahat.models.formulas.expression import Expression
    from thetahat.models.formulas.predictors import Predictors
    from thetahat.models.problem import Problem
    from thetahat.typing import Floats

MOST_DISTINCT = 4096  # values; with more, a natural spline's knots are quantiles of the rows


def learn(predictors: Predictors, excerpt: Table, stream: Passes) -> None:
    """Fill in what the formulas have learnt: first from a subsample, and then exactly."""

    def column_of(expression: Expression) -> _StreamedColumn:
        return _StreamedColumn(stream, _BlockValues(expression, predictors))

    learning.learn(predictors.stateful, Evaluator(excerpt, predictors.learnt), column_of)


@dataclass
class _BlockValues:
    """Evaluates an expression on a block. It travels to the workers."""

    expression: Expression
    predictors: Predictors  # for what inner transforms have learnt
    is_weighted: bool = True

    def apply(self, function: Callable[[np.ndarray, Floats], Result], block: Problem) -> Result:
        """Return `function(values, weights)`, of the block's rows that are kept."""
        sample = block.sample
        values = Evaluator(sample.table, self.predictors.learnt, sample.skipped).value(self.expression)
        return function(values, learning.kept_weights(sample) if self.is_weighted else np.ones(len(sample.rows)))


@dataclass
class _StreamedColumn(learning.Column):
    """An expression's values in all the blocks. Each question takes one pass or a few."""

    stream: Passes
    values: _BlockValues

    def fold(self, function: Callable[[np.ndarray, Floats], Result], merge: Callable[[list[Result]], Result]) -> Result:
        return self.stream.fold(partial(self.values.apply, function), merge)

    def reaching(self, weights: Floats) -> Floats:
        return reaching(self.stream, partial(self.values.apply, _as_rows), np.zeros(len(weights), int), weights)

    def distinct_quantiles(self, shares: Floats, low: float, high: float) -> Floats:
        distinct = self.fold(lambda values, _: _least_distinct([values]), _least_distinct)
        if len(distinct) <= MOST_DISTINCT:
            return np.quantile(distinct[(distinct >= low) & (distinct <= high)], shares)
        unweighted = _StreamedColumn(self.stream, replace(self.values, is_weighted=False))
        return unweighted.quantiles(shares, low, high)


def _as_rows(values: np.ndarray, weights: Floats) -> Rows:
    return Rows.single({"x": np.asarray(values, float), "w": weights}, len(weights))


def _least_distinct(arrays: list[np.ndarray]) -> np.ndarray:
    """Return the distinct values, or if there are too many, just enough of them to show that."""
    return np.unique(np.concatenate(arrays))[: MOST_DISTINCT + 1]
