"""A fit's columns followed by new rows', as one table."""

from collections.abc import Hashable

import numpy as np

from thetahat.data.columns import Reference
from thetahat.data.labels import united
from thetahat.data.memory import Columns, as_table
from thetahat.data.table import Bounds, Table, data_columns
from thetahat.errors import CensoredCell


def in_place_of(names: list[Hashable], new: Table) -> dict[Hashable, Hashable] | None:
    """A bare list of values has no name, and an array's columns have only their places."""
    theirs = data_columns(new)
    is_bare = len(theirs) == len(names) and (theirs in (["data"], [*range(len(theirs))]) or names == ["data"])
    return dict(zip(names, theirs, strict=True)) if is_bare else None


class Stacked:
    """Rows are located in the new table, since the old ones have passed their checks."""

    def __init__(self, old: dict[Hashable, Reference], new: Table) -> None:
        self._old, self._new, self._before = old, new, len(next(iter(old.values())).table)
        self.names, self._length = list(old), self._before + len(new)
        self._numeric = {name: each.table.is_numeric(each.name) for name, each in old.items()}
        self._logical = {name: each.table.is_logical(each.name) for name, each in old.items()}
        self._numbers: dict[Hashable, np.ndarray] = {}
        self._bounds: dict[Hashable, Bounds] = {}
        self._labels: dict[Hashable, tuple[np.ndarray, np.ndarray]] = {}

    def __len__(self) -> int:
        return self._length

    def find(self, name: Hashable) -> Hashable:
        return Columns(self._numeric, 0).find(name)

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
            (low, high), (more_low, more_high) = old.table.bounds(old.name), self._new.bounds(self._in_new(name))
            self._bounds[name] = np.concatenate([low, more_low]), np.concatenate([high, more_high])
        return self._bounds[name]

    def labels(self, name: Hashable) -> tuple[np.ndarray, np.ndarray]:
        if name not in self._labels:
            old = self._old[name]
            (codes, levels), (more, added) = old.table.labels(old.name), self._new.labels(self._in_new(name))
            recode, merged = united(levels, added)
            both = [np.append(recode[: len(levels)], -1)[codes], np.append(recode[len(levels) :], -1)[more]]
            self._labels[name] = np.concatenate(both), merged
        return self._labels[name]

    def is_numeric(self, name: Hashable) -> bool:
        return self._numeric[name]

    def is_logical(self, name: Hashable) -> bool:
        return self._logical[name]

    def locate(self, row: int) -> str:
        return self._new.locate(row - self._before) if row >= self._before else f"earlier row {row}"

    def let_go(self) -> None:
        """Keeps its own copy of what was read, and forgets both tables, which their owners may now change."""
        copy, self._before = Columns(dict(self._numbers), self._length), self._length
        self._old = {name: Reference(copy, name) for name in self._numbers}
        self._new = as_table({name: np.zeros(0) for name in self.names})
