"""Weighted sums and quantiles of a column, from which transforms learn, wherever its rows are."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")
OfBlock = Callable[..., T]  # takes a block's values, which are an array or a basis's dict of them, and its weights


class Column(ABC):
    """The values of an expression at all the fitted rows, with their weights, in memory or in blocks."""

    @abstractmethod
    def fold(self, function: OfBlock[T], merge: Callable[[list[T]], T]) -> T:
        """Return the merged results of `function(values, weights)` for each block of rows."""

    @abstractmethod
    def reaching(self, weights: np.ndarray) -> np.ndarray:
        """Return for each weight the least value at or below which that much weight lies."""

    @abstractmethod
    def distinct_quantiles(self, shares: np.ndarray, low: float, high: float) -> np.ndarray:
        """Return quantiles of the distinct values from `low` to `high`."""

    def total(self, function: OfBlock[np.ndarray]) -> np.ndarray:
        """Return the sum over the rows of `function(values, weights)`, with weights that count rows."""
        return self.fold(partial(_with_tally, function), _added).in_rows()

    def quantiles(self, shares: np.ndarray, low: float, high: float) -> np.ndarray:
        """Return what np.quantile would for the repeated rows from `low` to `high`."""
        tally = self.fold(partial(_with_tally, partial(_below_and_inside, low, high)), _added)
        below, inside = tally.in_rows()
        ranks = shares * (inside - 1)
        wanted = below + 1 + np.concatenate([np.floor(ranks), np.ceil(ranks)])
        left, right = self.reaching((wanted - 1e-6) * tally.unit).reshape(2, -1)  # a hair less, against rounding
        return left + (right - left) * (ranks % 1)


class ColumnInMemory(Column):
    """A column whose rows are all at hand."""

    def __init__(self, values: np.ndarray, weights: np.ndarray) -> None:
        self._values = values
        self._weights = weights

    def fold(self, function: OfBlock[T], merge: Callable[[list[T]], T]) -> T:
        return function(self._values, self._weights)

    def reaching(self, weights: np.ndarray) -> np.ndarray:
        order = np.argsort(self._values)
        places = np.searchsorted(np.cumsum(self._weights[order]), weights)
        return self._values[order.take(places, mode="clip")]

    def distinct_quantiles(self, shares: np.ndarray, low: float, high: float) -> np.ndarray:
        distinct = np.unique(self._values)
        return np.quantile(distinct[(distinct >= low) & (distinct <= high)], shares)


class _Tally(NamedTuple):
    """A weighted sum, with what is needed to express it in rows."""

    total: np.ndarray
    rows: int
    weight: float
    has_whole_weights: bool

    @property
    def unit(self) -> float:
        """The weight of one row. Fractions count no rows, and may add up to less than 1, so their mean serves."""
        return 1.0 if self.has_whole_weights else self.weight / self.rows

    def in_rows(self) -> np.ndarray:
        return self.total / self.unit


def _with_tally(function: OfBlock[np.ndarray], values: object, weights: np.ndarray) -> _Tally:
    return _Tally(function(values, weights), len(weights), weights.sum(), not np.any(weights % 1))


def _added(tallies: list[_Tally]) -> _Tally:
    return _Tally(
        np.sum([tally.total for tally in tallies], axis=0),
        sum(tally.rows for tally in tallies),
        sum(tally.weight for tally in tallies),
        all(tally.has_whole_weights for tally in tallies),
    )


def _below_and_inside(low: float, high: float, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.array([weights @ (values < low), weights @ ((values >= low) & (values <= high))])
