"""The keys of `by=`."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from thetahat.data.labels import level_key, united
from thetahat.data.memory import factorize
from thetahat.kernels.lazy import cached_property


@dataclass
class Keys:
    columns: dict[Hashable, np.ndarray]  # one entry for each group

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __reduce__(self) -> tuple:
        return Keys, (self.columns,)

    @cached_property
    def listed(self) -> list[Any]:
        """A value for one column, and a tuple for several."""
        values = [column.tolist() for column in self.columns.values()]
        return values[0] if len(values) == 1 else list(zip(*values, strict=True))

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return {key: position for position, key in enumerate(self.listed)}

    @cached_property
    def _by_value(self) -> dict[Any, int]:
        """Two spellings of one number, as "7" and "007" are, go by their text."""
        spelt = {_each(str, key): position for position, key in enumerate(self.listed)}
        return {_each(level_key, key): position for position, key in enumerate(self.listed)} | spelt

    def position(self, key: Any) -> int:
        """Or −1. A key of another type than ours is found by its text or its value."""
        found = self._positions.get(key)
        if found is not None or _each(type, key) == _each(type, self.listed[0]):
            return -1 if found is None else found
        return self._by_value.get(_each(str, key), self._by_value.get(_each(level_key, key), -1))

    def positions(self, other: "Keys") -> np.ndarray:
        """Of each of the other's keys, or −1."""
        (ours, theirs), both = joined([self, other])
        places = np.full(len(both), -1)
        places[ours] = np.arange(len(self))
        return places[theirs]

    def subset(self, keep: Any) -> "Keys":
        return Keys({name: column[keep] for name, column in self.columns.items()})


def _each(function: Callable, key: Any) -> Any:
    return tuple(map(function, key)) if isinstance(key, tuple) else function(key)


def encode(labels: dict[Hashable, tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, Keys]:
    """A code for each row, in the keys' sorted order. Some keys may have no row."""
    (name, (codes, first)), *others = labels.items()
    columns = {name: first}
    for name, (more, levels) in others:
        codes, pairs = factorize(codes * len(levels) + more)
        columns = {each: column[pairs // len(levels)] for each, column in columns.items()}
        columns[name] = levels[pairs % len(levels)]
    return codes, Keys(columns)


def joined(many: Sequence[Keys]) -> tuple[list[np.ndarray], Keys]:
    """The places of each one's groups among the groups of all."""
    first, *others = many
    labels: dict[Hashable, tuple[np.ndarray, np.ndarray]] = {}
    for name, column in first.columns.items():
        # Only the first column lists its levels in their order.
        codes, levels = factorize(column) if labels else (np.arange(len(column)), column)
        recode, merged = united(levels, np.concatenate([each.columns[name] for each in others] or [column[:0]]))
        labels[name] = np.append(recode[codes], recode[len(levels) :]), merged
    codes, keys = encode(labels)
    used = np.bincount(codes, minlength=len(keys)) > 0
    places = np.split((np.cumsum(used) - 1)[codes], np.cumsum([*map(len, many)])[:-1])
    if used.sum() == len(first):  # without new groups the old order stands
        back = np.argsort(places[0])
        return [back[each] for each in places], first
    return places, keys.subset(used)
