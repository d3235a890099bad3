"""Rows that are not in memory, since they are streamed or were never saved. What is known of them stands in."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NoReturn, cast

import numpy as np

from thetahat.data.rows import Rows
from thetahat.errors import RowsNeeded
from thetahat.typing import Floats


class Absent(Rows):
    """Rows that know their sizes, extremes and totals, but have no values.

    `facts` has an entry for each group: "size", "n", and for some columns their "least …", "most …" and "total …".
    Reading a column raises `RowsNeeded` with the `reason`, so nothing is ever worked out from the wrong rows.
    """

    def __init__(
        self, names: Sequence[str], facts: dict[str, Floats], statistics: Mapping[Hashable, Rows], reason: str
    ) -> None:
        starts = np.append(0, np.cumsum(facts["size"], dtype=np.int64))
        super().__init__(cast("dict[str, np.ndarray]", _UnreadableColumns(names, reason)), starts)
        self.facts = facts
        self.statistics = statistics
        self.reason = reason
        self.n = facts["n"]

    def __sizeof__(self) -> int:
        return sum(values.nbytes for values in self.facts.values())

    def __getstate__(self) -> dict[str, object]:
        return vars(self)

    def _fact(self, name: str) -> Floats:
        if name not in self.facts:
            raise RowsNeeded(self.reason)
        return self.facts[name]

    def total(self, name: str) -> Floats:
        return self._fact(f"total {name}")

    def range_of(self, name: str) -> tuple[Floats, Floats]:
        return self._fact(f"least {name}"), self._fact(f"most {name}")

    def only(self, group: int) -> Absent:
        facts = {name: values[group : group + 1] for name, values in self.facts.items()}
        statistics = {name: rows.only(group) for name, rows in self.statistics.items()}
        return Absent(list(self.columns), facts, statistics, self.reason)


class _UnreadableColumns(Mapping[str, np.ndarray]):
    """Columns that can be listed, but neither read nor added to."""

    def __init__(self, names: Sequence[str], reason: str) -> None:
        self._names = names
        self._reason = reason

    def __getitem__(self, name: str) -> NoReturn:
        raise RowsNeeded(self._reason) if name in self._names else KeyError(name)

    def __or__(self, other: object) -> NoReturn:
        raise RowsNeeded(self._reason)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
