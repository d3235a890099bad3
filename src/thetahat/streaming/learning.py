"""What a formula's transforms learn from the data (centres, scales, knots), taken from all the blocks."""

import ast
from functools import partial
from typing import Any

import numpy as np

from thetahat.data.rows import Rows
from thetahat.formulas.expression import Expression, parsed
from thetahat.formulas.factors import Evaluator, stateful_calls
from thetahat.formulas.predictors import Predictors
from thetahat.streaming.ranks import reaching

MOST_DISTINCT = 4096  # values; with more, a natural spline's knots are quantiles of the rows


def learn(predictors: Predictors, excerpt: Any, stream: Any) -> None:
    """Each transform first learns from the subsample. Then the numbers in its state are made exact."""
    factors = (each for linear in predictors.linear.values() for each in linear.factors.values())
    calls = {ast.unparse(call): call for factor in factors for call in stateful_calls(factor)}
    for title in sorted(calls, key=len):  # inner ones first
        call, learnt = calls[title], predictors.learnt
        Evaluator(excerpt, learnt).value(parsed(title))
        state, argument = learnt[title], parsed(ast.unparse(call.args[0] if call.args else call.keywords[0].value))
        given = Evaluator(excerpt, learnt).arguments(call)
        column = _Column(stream, partial(_values, argument, learnt))
        if "knots" in state:
            _spline(state, given, column, partial(_values, parsed(title), learnt))
        elif "alpha" in state:
            _polynomial(state, column)
        elif "center" in state:
            _scale(state, given, column)


def _values(expression: Expression, learnt: dict[str, Any], block: Any) -> Any:
    return Evaluator(block.sample.table, learnt, block.sample.skipped).value(expression)


class _Column:
    def __init__(self, stream: Any, values: Any) -> None:
        self.stream, self.values, self.length = stream, values, int(stream.sizes.sum())

    def fold(self, function: Any, merge: Any = sum) -> Any:
        return self.stream.fold(partial(_of_values, function, self.values), merge)

    def quantiles(self, shares: np.ndarray, low: float, high: float) -> np.ndarray:
        """As NumPy's, of the values from `low` to `high`."""
        below, inside = self.fold(lambda x: np.array([np.sum(x < low), np.sum((x >= low) & (x <= high))]))
        ranks = shares * (inside - 1)
        wanted = below + 1 + np.concatenate([np.floor(ranks), np.ceil(ranks)])
        rows_of = partial(_of_values, lambda x: Rows.single({"x": x}, len(x)), self.values)
        left, right = reaching(self.stream, rows_of, np.zeros(len(wanted), int), wanted).reshape(2, -1)
        return left + (right - left) * (ranks % 1)


def _of_values(function: Any, values: Any, block: Any) -> Any:
    return function(np.asarray(values(block), float))


def _scale(state: dict[str, Any], given: dict[str, Any], column: _Column) -> None:
    near = 0.0 if state["center"] is None else state["center"]
    shift, square = column.fold(lambda x: np.array([np.sum(x - near, axis=0), np.sum((x - near) ** 2, axis=0)]))
    if given.get("center", True) is True:
        state["center"], square = near + shift / column.length, square - shift**2 / column.length
    if state["scale"] is not None and given.get("scale", given.get("rescale", True)) is True:
        state["scale"] = np.sqrt(square / (column.length - state["ddof"]))


def _polynomial(state: dict[str, Any], column: _Column) -> None:
    """Stieltjes' recurrence, a pass for each degree."""
    alpha: dict[int, float] = {}
    norms: dict[int, float] = {}

    def sums(x: np.ndarray) -> np.ndarray:
        last, own = 0 * x, 1 + 0 * x
        for k, centre in alpha.items():
            last, own = own, (x - centre) * own - (norms[k] / norms[k - 1] * last if k else 0)
        return np.array([np.sum(x * own**2), np.sum(own**2)])

    for degree in range(len(state["norms2"])):
        moment, norms[degree] = column.fold(sums)
        alpha[degree] = moment / norms[degree]
    state["alpha"], state["norms2"] = {degree: alpha[degree] for degree in state["alpha"]}, norms


def _spline(state: dict[str, Any], given: dict[str, Any], column: _Column, basis: Any) -> None:
    def merge(each: list) -> tuple:
        lows, highs, distinct = zip(*each, strict=True)
        return min(lows), max(highs), np.unique(np.concatenate(distinct))[: MOST_DISTINCT + 1]

    is_natural = "cyclic" in state  # whose knots are quantiles of the distinct values
    least, most, distinct = column.fold(
        lambda x: (x.min(), x.max(), np.unique(x)[: MOST_DISTINCT + 1] if is_natural else x[:0]), merge
    )
    low = state["lower_bound"] = float(least if given.get("lower_bound") is None else given["lower_bound"])
    high = state["upper_bound"] = float(most if given.get("upper_bound") is None else given["upper_bound"])
    repeats = 1 if is_natural else 1 + int(given.get("degree", 3))
    inner = np.array(state["knots"][repeats:-repeats])
    if given.get("df") and len(inner):
        shares = np.linspace(0, 1, len(inner) + 2)[1:-1]
        if 0 < len(distinct) <= MOST_DISTINCT:
            inner = np.quantile(distinct[(distinct >= low) & (distinct <= high)], shares)
        else:
            inner = column.quantiles(shares, low, high)
    state["knots"] = [*[low] * repeats, *inner.tolist(), *[high] * repeats]
    if isinstance(given.get("constraints"), str):  # "center"
        state["constraints"] = None
        sums = column.stream.total(lambda block: np.sum([*basis(block).values()], axis=1))
        state["constraints"] = sums[None] / column.length
