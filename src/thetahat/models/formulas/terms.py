"""The kinds of term that a design matrix is made of. Each keeps its columns in the form that is cheapest to use."""

from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

Index: TypeAlias = int | slice | np.ndarray  # picks rows of a table, or the group of each


class Term(Protocol):
    """Some columns of a design matrix, which know their places among its coefficients."""

    def times(self, coefficients: np.ndarray, groups: Index, rows: Index) -> np.ndarray:
        """Return this term's part of the linear predictor at `rows` of the table.

        `coefficients` has shape (groups, all columns), and the i-th row takes coefficients[groups[i]].
        """

    def write(self, out: np.ndarray, rows: np.ndarray) -> None:
        """Write this term's columns into `out`, which is zero and has shape (all columns, len(rows))."""


class Intercept(NamedTuple):
    """A column of ones."""

    place: int

    def times(self, coefficients: np.ndarray, groups: Index, rows: Index) -> np.ndarray:
        return coefficients[groups, self.place]

    def write(self, out: np.ndarray, rows: np.ndarray) -> None:
        out[self.place] = 1


class NumericColumn(NamedTuple):
    """One column of numbers, in any dtype. It is often the table's own array."""

    place: int
    values: np.ndarray

    def times(self, coefficients: np.ndarray, groups: Index, rows: Index) -> np.ndarray:
        return coefficients[groups, self.place] * self.values[rows].astype(float, copy=False)

    def write(self, out: np.ndarray, rows: np.ndarray) -> None:
        out[self.place] = self.values[rows]


class Coded(NamedTuple):
    """The contrasts of a category: the columns coding[:, codes]·multiplier, written out a block of rows at a time."""

    places: np.ndarray  # (columns,)
    codes: np.ndarray  # (rows,): each row's level
    coding: np.ndarray  # (columns, levels)
    multiplier: np.ndarray | None  # (rows,): the numeric factors of an interaction

    def times(self, coefficients: np.ndarray, groups: Index, rows: Index) -> np.ndarray:
        level_effects = coefficients[:, self.places] @ self.coding
        return level_effects[groups, self.codes[rows]] * _at(self.multiplier, rows)

    def write(self, out: np.ndarray, rows: np.ndarray) -> None:
        out[self.places] = self.coding[:, self.codes[rows]] * _at(self.multiplier, rows)


class Sparse(NamedTuple):
    """The indicators of a category with many levels. Each row has its multiplier in one column, or in none."""

    columns: np.ndarray  # (levels,): the place of each level's column, or −1 for a baseline
    codes: np.ndarray  # (rows,): each row's level
    multiplier: np.ndarray | None  # (rows,): the numeric factors of an interaction

    def times(self, coefficients: np.ndarray, groups: Index, rows: Index) -> np.ndarray:
        level_effects = np.where(self.columns < 0, 0, coefficients[:, self.columns])
        return level_effects[groups, self.codes[rows]] * _at(self.multiplier, rows)

    def write(self, out: np.ndarray, rows: np.ndarray) -> None:
        places = self.columns[self.codes[rows]]
        with_column = np.flatnonzero(places >= 0)
        out[places[with_column], with_column] = _at(self.multiplier, rows[with_column])


def _at(multiplier: np.ndarray | None, rows: Index) -> np.ndarray | int:
    return 1 if multiplier is None else multiplier[rows]
