"""Rows that are not in memory, since they are streamed or were never saved. What is known of them stands in."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from thetahat.data.rows import Rows
from thetahat.data.source import UNSAVED  # noqa: F401  # OLD
from thetahat.errors import RowsNeeded


class Absent(Rows):
    """`facts` has an entry for each group: "size", "n", and for some columns their "least …", "most …" and "total …".

    Reading a column raises `RowsNeeded` with the `reason`, so nothing is ever worked out from the wrong rows.
    """

    def __init__(
        self, names: Sequence[str], facts: dict[str, np.ndarray], statistics: dict[Any, Rows], reason: str
    ) -> None:
        super().__init__(_Lacking(names, reason), np.append(0, np.cumsum(facts["size"], dtype=np.int64)))  # type: ignore[arg-type]
        self.facts, self.statistics, self.reason, self.n = facts, statistics, reason, facts["n"]

    def __sizeof__(self) -> int:
        return sum(values.nbytes for values in self.facts.values())

    def _fact(self, name: str) -> np.ndarray:
        if name not in self.facts:
            raise RowsNeeded(self.reason)
        return self.facts[name]

    def total(self, name: str) -> np.ndarray:
        return self._fact(f"total {name}")

    def range_of(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        return self._fact(f"least {name}"), self._fact(f"most {name}")

    def only(self, group: int) -> Absent:
        facts = {name: values[group : group + 1] for name, values in self.facts.items()}
        statistics = {name: rows.only(group) for name, rows in self.statistics.items()}
        return Absent(list(self.columns), facts, statistics, self.reason)


class _Lacking(Mapping):
    def __init__(self, names: Sequence[str], reason: str) -> None:
        self._names, self._reason = names, reason

    def __getitem__(self, name: str) -> np.ndarray:
        raise RowsNeeded(self._reason) if name in self._names else KeyError(name)

    def __or__(self, other: Any) -> Any:
        raise RowsNeeded(self._reason)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
