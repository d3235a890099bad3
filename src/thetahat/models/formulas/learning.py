"""What a formula's transforms learn from the data: centres, scales, polynomials and knots.

formulaic learns them from one unweighted array. Here its state is made right for rows that have weights, or that lie
in many blocks, so that a weight of 2 means exactly what a repeated row does.
"""

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from thetahat.data.sample import Sample
from thetahat.models.formulas.expression import Expression, parsed
from thetahat.models.formulas.factors import Evaluator, stateful_calls

T = TypeVar("T")
State = dict[str, Any]  # of one transform, as formulaic keeps it


class Column(ABC):
    """The values of an expression at all the fitted rows, with their weights, wherever those rows are."""

    @abstractmethod
    def fold(self, function: Callable[[Any, np.ndarray], T], merge: Callable[[list[T]], T]) -> T:
        """Return the merged results of `function(values, weights)` for each block of rows."""

    @abstractmethod
    def reaching(self, weights: np.ndarray) -> np.ndarray:
        """Return for each weight the least value at or below which that much weight lies."""

    @abstractmethod
    def distinct_quantiles(self, shares: np.ndarray, low: float, high: float) -> np.ndarray:
        """Return quantiles of the distinct values from `low` to `high`."""

    def total(self, function: Callable[[Any, np.ndarray], np.ndarray]) -> np.ndarray:
        """Return the sum over the rows of `function(values, weights)`, with weights that count rows."""
        return self.fold(partial(_with_tally, function), _added).rescaled()

    def quantiles(self, shares: np.ndarray, low: float, high: float) -> np.ndarray:
        """Return what np.quantile would for the repeated rows from `low` to `high`."""
        tally = self.fold(partial(_with_tally, partial(_below_and_inside, low, high)), _added)
        below, inside = tally.rescaled()
        ranks = shares * (inside - 1)
        wanted = below + 1 + np.concatenate([np.floor(ranks), np.ceil(ranks)])
        left, right = self.reaching((wanted - 1e-6) * tally.unit).reshape(2, -1)  # a hair less, against rounding
        return left + (right - left) * (ranks % 1)


class _Tally(NamedTuple):
    """A weighted sum, with what is needed to express it in rows."""

    total: np.ndarray
    rows: int
    weight: float
    is_whole: bool

    @property
    def unit(self) -> float:
        """The weight of one row. Fractions count no rows, and may add up to less than 1, so their mean serves."""
        return 1.0 if self.is_whole else self.weight / self.rows

    def rescaled(self) -> np.ndarray:
        return self.total / self.unit


def _with_tally(function: Callable[[Any, np.ndarray], np.ndarray], values: Any, weights: np.ndarray) -> _Tally:
    return _Tally(function(values, weights), len(weights), weights.sum(), not np.any(weights % 1))


def _added(tallies: list[_Tally]) -> _Tally:
    return _Tally(
        np.sum([tally.total for tally in tallies], axis=0),
        sum(tally.rows for tally in tallies),
        sum(tally.weight for tally in tallies),
        all(tally.is_whole for tally in tallies),
    )


def _below_and_inside(low: float, high: float, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.array([weights @ (values < low), weights @ ((values >= low) & (values <= high))])


class _InMemory(Column):
    def __init__(self, evaluator: Evaluator, weights: np.ndarray, expression: Expression) -> None:
        self._values, self._weights = evaluator.value(expression), weights

    def fold(self, function: Callable[[Any, np.ndarray], T], merge: Callable[[list[T]], T]) -> T:
        return function(self._values, self._weights)

    def reaching(self, weights: np.ndarray) -> np.ndarray:
        order = np.argsort(self._values)
        places = np.searchsorted(np.cumsum(self._weights[order]), weights)
        return self._values[order.take(places, mode="clip")]

    def distinct_quantiles(self, shares: np.ndarray, low: float, high: float) -> np.ndarray:
        distinct = np.unique(self._values)
        return np.quantile(distinct[(distinct >= low) & (distinct <= high)], shares)


def kept_weights(sample: Sample) -> np.ndarray:
    """Return the weights of a regression's rows in the order of their table, which is that of an `Evaluator`."""
    rows = sample.rows
    if "w" not in rows.columns:
        return np.ones(len(rows))
    return rows.weights[np.argsort(rows["row"], kind="stable")].astype(float)


def learn_with_weights(expressions: Iterable[Expression], evaluator: Evaluator, weights: np.ndarray) -> None:
    """Fill in what the evaluator has learnt, from its rows in memory. `weights` are of those that are not skipped."""
    learn(expressions, evaluator, partial(_InMemory, evaluator, weights))


def learn(expressions: Iterable[Expression], glimpse: Evaluator, column_of: Callable[[Expression], Column]) -> None:
    """Each transform first learns from the `glimpse`'s rows. Then the numbers in its state are made exact."""
    calls = {ast.unparse(call): call for expression in expressions for call in stateful_calls(expression)}
    for title in sorted(calls, key=len):  # inner ones first
        call = calls[title]
        glimpse.value(parsed(title))
        state, given = glimpse.learnt[title], glimpse.arguments(call)
        column = column_of(parsed(ast.unparse(call.args[0] if call.args else call.keywords[0].value)))
        if "knots" in state:
            _place_knots(state, given, column)
            if isinstance(given.get("constraints"), str):  # "center"
                state["constraints"] = None  # for a moment, so that the basis is whole
                state["constraints"] = _column_means(column_of(parsed(title)))[None]
        elif "alpha" in state:
            _orthogonal_polynomials(state, column)
        elif "center" in state:
            _centre_and_scale(state, given, column)


def _centre_and_scale(state: State, given: dict[str, Any], column: Column) -> None:
    near = 0.0 if state["center"] is None else state["center"]

    def moments(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        deviations = np.asarray(values, float) - near
        return np.array([weights @ deviations**power for power in range(3)])

    count, shift, squares = column.total(moments)
    if given.get("center", True) is True:
        state["center"] = near + shift / count
        squares = squares - shift**2 / count
    if state["scale"] is not None and given.get("scale", given.get("rescale", True)) is True:
        state["scale"] = np.sqrt(squares / (count - state["ddof"]))


def _orthogonal_polynomials(state: State, column: Column) -> None:
    """Stieltjes' recurrence, with a pass for each degree."""
    alpha: dict[int, float] = {}
    norms: dict[int, float] = {}

    def sums(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        previous, current = np.zeros(len(x)), np.ones(len(x))
        for k, centre in alpha.items():
            beta = norms[k] / norms[k - 1] if k else 0
            previous, current = current, (x - centre) * current - beta * previous
        return np.array([weights @ (x * current**2), weights @ current**2])

    for degree in range(len(state["norms2"])):
        moment, norms[degree] = column.total(sums)
        alpha[degree] = moment / norms[degree]
    state["alpha"] = {degree: alpha[degree] for degree in state["alpha"]}
    state["norms2"] = norms


def _place_knots(state: State, given: dict[str, Any], column: Column) -> None:
    extremes = column.fold(lambda x, _: np.array([x.min(), x.max()]), np.concatenate)
    low = float(extremes.min() if given.get("lower_bound") is None else given["lower_bound"])
    high = float(extremes.max() if given.get("upper_bound") is None else given["upper_bound"])
    is_natural = "cyclic" in state  # whose knots are quantiles of the distinct values
    repeats = 1 if is_natural else 1 + int(given.get("degree", 3))
    inner = np.array(state["knots"][repeats:-repeats])
    if given.get("df") and given.get("knots") is None and len(inner):
        shares = np.linspace(0, 1, len(inner) + 2)[1:-1]
        inner = (column.distinct_quantiles if is_natural else column.quantiles)(shares, low, high)
    state["lower_bound"], state["upper_bound"] = low, high
    state["knots"] = [*[low] * repeats, *inner.tolist(), *[high] * repeats]


def _column_means(basis: Column) -> np.ndarray:
    sums = basis.total(lambda columns, weights: np.array([weights.sum(), *(weights @ c for c in columns.values())]))
    return sums[1:] / sums[0]
