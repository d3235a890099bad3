"""The keys of `by=`."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.data.columns import Reference
from thetahat.data.memory import factorize


@dataclass
class Keys:
    columns: dict[Hashable, np.ndarray]  # one entry for each group

    @cached_property
    def listed(self) -> list[Any]:
        """A value for one column, and a tuple for several."""
        values = [column.tolist() for column in self.columns.values()]
        return values[0] if len(values) == 1 else list(zip(*values, strict=True))

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return {key: position for position, key in enumerate(self.listed)}

    def position(self, key: Any) -> int:
        """Or −1. A file's labels are text, so 7 finds "7"."""
        found = self._positions.get(key)
        return (
            self._positions.get(tuple(map(str, key)) if isinstance(key, tuple) else str(key), -1)
            if found is None
            else found
        )

    def subset(self, keep: Any) -> "Keys":
        return Keys({name: column[keep] for name, column in self.columns.items()})


def encode(by: list[Reference], labels: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, Keys]:
    """A code for each row, in the keys' sorted order. Some keys may have no row."""
    codes, first = labels[0]
    columns = {by[0].name: first}
    for reference, (more, levels) in zip(by[1:], labels[1:], strict=True):
        codes, pairs = factorize(codes * len(levels) + more)
        columns = {name: column[pairs // len(levels)] for name, column in columns.items()}
        columns[reference.name] = levels[pairs % len(levels)]
    return codes, Keys(columns)
