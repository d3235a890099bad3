"""Finds the columns that a call's arguments refer to, and checks their values."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeGuard

import numpy as np

from thetahat.data.alignment import require_aligned
from thetahat.data.memory import Columns, as_table, one_column
from thetahat.data.rows import CHUNK, constant, is_constant
from thetahat.data.table import Bounds, Table
from thetahat.errors import DataError
from thetahat.families.domains import Range


@dataclass(slots=True)
class Reference:
    """A column of the data, or of a table made for an array that was passed in a name's place."""

    table: Table
    name: Hashable

    def numbers(self) -> np.ndarray:
        return self.table.numbers(self.name)

    def bounds(self) -> Bounds:
        return self.table.bounds(self.name)

    def place(self, row: int) -> str:
        """Return where the user finds a cell of this column, to begin a message with."""
        return f"Column {self.name!r}, {self.table.locate(row)}"

    def error(self, row: int, value: float, requirement: str) -> DataError:
        """Return the error for a cell that is missing, or whose value "must be" the requirement."""
        if value != value:  # NaN
            advice = 'Pass missing="drop" to leave such rows out of a fit.'
            return DataError(f"{self.place(row)}: the value is missing (NaN or empty). {advice}")
        return DataError(f"{self.place(row)}: the value {_shown(value)} must be {requirement}.")

    def refuse(self, bad: np.ndarray, values: np.ndarray, requirement: str, skipped: np.ndarray | None) -> None:
        """Raise the error for the first `bad` row that is not skipped, if there is one."""
        if skipped is not None:
            bad = bad & ~skipped
        if bad.any():
            row = int(bad.argmax())
            raise self.error(row, values[row], requirement)

    def require(self, values: np.ndarray, allowed: Range, purpose: str, skipped: np.ndarray | None) -> None:
        """Refuse a value outside the allowed range. `purpose` follows the range in the message."""
        if not all_within(values, allowed):
            self.refuse(~allowed.contains(values), values, f"{allowed}{purpose}", skipped)


def all_within(values: np.ndarray, allowed: Range, extremes: tuple[float, float] | None = None) -> bool:
    """Return whether all values are in a range, with no temporary array. Give their `extremes` if known."""
    values = values[:1] if is_constant(values) else values
    low, high = extremes or (values.min(), values.max())
    if not (allowed.contains(float(low)) and allowed.contains(float(high))):
        return False
    if allowed.whole and values.dtype.kind == "f":
        return all((np.floor(chunk) == chunk).all() for chunk in np.split(values, range(CHUNK, len(values), CHUNK)))
    return True


def refer(table: Table, argument: object, role: str, may_be_number: bool = False) -> Reference:
    """Return the column that an argument names or holds. `role` is the argument's own name, such as "weights".

    With `may_be_number`, a number stands for that value in every row.
    """
    if may_be_number and isinstance(argument, Real):
        return Reference(Columns({role: constant(float(argument), len(table))}, len(table)), role)
    if np.isscalar(argument):
        return Reference(table, table.find(argument))
    given = one_column(argument, role)
    if len(given) != len(table):
        raise DataError(f"{role} has {len(given)} values, but the data has {len(table)} rows")
    _require_same_rows(table, given, role)
    name = next(iter(argument)) if isinstance(argument, dict) else role
    return Reference(given.renamed(name), name)


def refer_many(table: Table, argument: object, role: str) -> list[Reference]:
    """Return the columns of an argument that names or holds one or several."""
    if np.isscalar(argument):
        return [refer(table, argument, role)]
    if is_listing(argument) and _lists_columns(table, argument):
        return [refer(table, each, f"{role}{i + 1}") for i, each in enumerate(argument)]
    given = as_table(argument)
    if len(given.names) > 1 and len(given) == len(table):
        _require_same_rows(table, given, role)
        return [Reference(given, name) for name in given.names]
    return [refer(table, argument, role)]


def _require_same_rows(table: Table, given: Table, role: str) -> None:
    """Refuse a column with other rows. Data without an index takes that of the first argument that has one."""
    ours = getattr(table, "index", None)
    theirs = getattr(given, "index", None)
    require_aligned(ours, theirs, role)
    if ours is None and isinstance(table, Columns):
        table.index = theirs


def is_listing(argument: object) -> TypeGuard[Sequence[Any]]:
    """Return whether an argument is of a type that may list names, as a data frame's `columns` is."""
    return isinstance(argument, list | tuple | range) or type(argument).__name__ == "Index"


def _lists_columns(table: Table, items: Sequence[Any]) -> bool:
    """Return whether a sequence holds names or whole columns, rather than one value for each row."""
    if len(items) == 0:
        return False
    first = items[0]
    if np.ndim(first):
        return len(first) == len(table)
    if len(items) == len(table):
        return isinstance(first, str) and first in table.names and len(set(items)) == len(items)
    return isinstance(first, str | int) and len(items) <= len(table.names) + 1


def _shown(value: float) -> str:
    return f"{value:.0f}" if abs(value) < 1e15 and value == int(value) else str(value)


def either(*masks: np.ndarray | None) -> np.ndarray | None:
    """Return where any of the masks holds, or None if all are None."""
    present = [mask for mask in masks if mask is not None]
    return np.logical_or.reduce(present) if present else None
