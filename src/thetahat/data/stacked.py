"""A fit's columns followed by new rows', as one table."""

from collections.abc import Hashable

import numpy as np

from thetahat.data.columns import Reference
from thetahat.data.groups import united
from thetahat.data.table import Table
from thetahat.errors import unknown


class Stacked:
    """Rows are located in the new table, since the old ones have passed their checks."""

    def __init__(self, old: dict[Hashable, Reference], new: Table) -> None:
        self._old, self._new, self._before = old, new, len(next(iter(old.values())).table)

    @property
    def names(self) -> list[Hashable]:
        return list(self._old)

    def __len__(self) -> int:
        return self._before + len(self._new)

    def find(self, name: Hashable) -> Hashable:
        if name not in self._old:
            raise unknown("column", name, self._old)
        return name

    def _in_new(self, name: Hashable) -> Hashable:
        """A bare list of values has no name, and an array's columns have only their places."""
        theirs = self._new.names
        if len(theirs) == len(self._old) and (theirs in (["data"], [*range(len(theirs))]) or self.names == ["data"]):
            return theirs[self.names.index(name)]
        return self._new.find(name)

    def numbers(self, name: Hashable) -> np.ndarray:
        return np.concatenate([self._old[name].numbers(), self._new.numbers(self._in_new(name))])

    def labels(self, name: Hashable) -> tuple[np.ndarray, np.ndarray]:
        old = self._old[name]
        (codes, levels), (more, added) = old.table.labels(old.name), self._new.labels(self._in_new(name))
        recode, merged = united(levels, added)
        return np.concatenate(
            [np.append(recode[: len(levels)], -1)[codes], np.append(recode[len(levels) :], -1)[more]]
        ), merged

    def is_numeric(self, name: Hashable) -> bool:
        return self._old[name].table.is_numeric(self._old[name].name)

    def locate(self, row: int) -> str:
        return self._new.locate(row - self._before) if row >= self._before else f"earlier row {row}"
