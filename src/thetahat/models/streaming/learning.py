"""What a formula's transforms learn from the data (centres, scales, knots), taken from all the blocks."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from thetahat.data.ranks import reaching
from thetahat.data.rows import Rows
from thetahat.data.table import Table
from thetahat.models.formulas import learning
from thetahat.models.formulas.expression import Expression
from thetahat.models.formulas.factors import Evaluator
from thetahat.models.formulas.predictors import Predictors
from thetahat.models.problem import Problem
from thetahat.models.streaming.stream import Stream

T = TypeVar("T")
MOST_DISTINCT = 4096  # values; with more, a natural spline's knots are quantiles of the rows


def learn(predictors: Predictors, excerpt: Table, stream: Stream) -> None:
    """Fill in what the formulas have learnt: first from a subsample, and then exactly."""
    glimpse = Evaluator(excerpt, predictors.learnt)
    learning.learn(predictors.stateful, glimpse, partial(_Streamed, stream, predictors.learnt))


class _Streamed(learning.Column):
    def __init__(self, stream: Stream, learnt: dict[str, Any], expression: Expression, weighted: bool = True) -> None:
        self._stream, self._learnt, self._expression = stream, learnt, expression
        self._on_block = partial(_on_block, expression, learnt, weighted)

    def fold(self, function: Callable[[Any, np.ndarray], T], merge: Callable[[list[T]], T]) -> T:
        return self._stream.fold(partial(self._on_block, function), merge)

    def reaching(self, weights: np.ndarray) -> np.ndarray:
        return reaching(self._stream, partial(self._on_block, _as_rows), np.zeros(len(weights), int), weights)

    def distinct_quantiles(self, shares: np.ndarray, low: float, high: float) -> np.ndarray:
        distinct = self.fold(lambda values, _: _least_distinct([values]), _least_distinct)
        if len(distinct) <= MOST_DISTINCT:
            return np.quantile(distinct[(distinct >= low) & (distinct <= high)], shares)
        return _Streamed(self._stream, self._learnt, self._expression, weighted=False).quantiles(shares, low, high)


def _on_block(
    expression: Expression,
    learnt: dict[str, Any],
    weighted: bool,
    function: Callable[[Any, np.ndarray], T],
    block: Problem,
) -> T:
    sample = block.sample
    values = Evaluator(sample.table, learnt, sample.skipped).value(expression)
    return function(values, learning.kept_weights(sample) if weighted else np.ones(len(sample.rows)))


def _as_rows(values: np.ndarray, weights: np.ndarray) -> Rows:
    return Rows.single({"x": np.asarray(values, float), "w": weights}, len(weights))


def _least_distinct(arrays: list[np.ndarray]) -> np.ndarray:
    return np.unique(np.concatenate(arrays))[: MOST_DISTINCT + 1]
