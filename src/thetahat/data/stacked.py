"""A fit's columns followed by new rows', as one table."""

from collections.abc import Hashable

import numpy as np

from thetahat.data.columns import Reference
from thetahat.data.labels import united
from thetahat.data.memory import Columns, as_table
from thetahat.data.table import Bounds, Table, data_columns
from thetahat.errors import CensoredCell


def in_place_of(names: list[Hashable], new: Table) -> dict[Hashable, Hashable] | None:
    """Return the new table's column for each of `names` if they go by position, and None if they go by name.

    A bare list of values has no name, and an array's columns have only their places.
    """
    theirs = data_columns(new)
    is_unnamed = names == ["data"] or theirs == ["data"] or theirs == list(range(len(theirs)))
    return dict(zip(names, theirs, strict=True)) if is_unnamed and len(theirs) == len(names) else None


class Stacked:
    """A `Table` of the `old` columns followed by the `new` table's. Each is joined when it is first read."""

    def __init__(self, old: dict[Hashable, Reference], new: Table) -> None:
        self.names = list(old)
        self._old = old
        self._new = new
        self._before = len(next(iter(old.values())).table)  # how many rows are old
        self._length = self._before + len(new)
        self._numeric = {name: each.table.is_numeric(each.name) for name, each in old.items()}
        self._logical = {name: each.table.is_logical(each.name) for name, each in old.items()}
        self._numbers: dict[Hashable, np.ndarray] = {}
        self._bounds: dict[Hashable, Bounds] = {}
        self._labels: dict[Hashable, tuple[np.ndarray, np.ndarray]] = {}

    def __len__(self) -> int:
        return self._length

    def find(self, name: Hashable) -> Hashable:
        return Columns(dict.fromkeys(self.names, np.empty(0)), 0).find(name)

    def _in_new(self, name: Hashable) -> Hashable:
        places = in_place_of(self.names, self._new)
        return places[name] if places else self._new.find(name)

    def numbers(self, name: Hashable) -> np.ndarray:
        if name in self._bounds and name not in self._old:  # all that `let_go` has kept of the column
            low, high = self._bounds[name]
            if np.any(low < high):
                raise CensoredCell(f"Column {name!r} has limits such as '<0.5', where numbers are needed.", name)
            return low
        if name not in self._numbers:
            self._numbers[name] = np.concatenate([self._old[name].numbers(), self._new.numbers(self._in_new(name))])
        return self._numbers[name]

    def bounds(self, name: Hashable) -> Bounds:
        if name not in self._bounds:
            old = self._old[name]
            low, high = old.bounds()
            more_low, more_high = self._new.bounds(self._in_new(name))
            self._bounds[name] = np.concatenate([low, more_low]), np.concatenate([high, more_high])
        return self._bounds[name]

    def labels(self, name: Hashable) -> tuple[np.ndarray, np.ndarray]:
        if name not in self._labels:
            old = self._old[name]
            old_codes, old_levels = old.table.labels(old.name)
            new_codes, new_levels = self._new.labels(self._in_new(name))
            recode, levels = united(old_levels, new_levels)
            from_old = np.append(recode[: len(old_levels)], -1)  # a missing cell's code of −1 stays so
            from_new = np.append(recode[len(old_levels) :], -1)
            self._labels[name] = np.concatenate([from_old[old_codes], from_new[new_codes]]), levels
        return self._labels[name]

    def is_numeric(self, name: Hashable) -> bool:
        return self._numeric[name]

    def is_logical(self, name: Hashable) -> bool:
        return self._logical[name]

    def locate(self, row: int) -> str:
        """Count rows from the start of the new table, since the old ones have passed their checks."""
        return self._new.locate(row - self._before) if row >= self._before else f"earlier row {row}"

    def let_go(self) -> None:
        """Keep a copy of what was read, and forget both tables, which their owners may now change."""
        copy = Columns(dict(self._numbers), self._length)
        self._before = self._length
        self._old = {name: Reference(copy, name) for name in self._numbers}
        self._new = as_table({name: np.zeros(0) for name in self.names})
