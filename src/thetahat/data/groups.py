"""The keys of `by=`."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from thetahat.data.memory import factorize
from thetahat.lazy import cached_property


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
    def _by_spelling(self) -> dict[Any, int]:
        return {_spelt(key): position for position, key in enumerate(self.listed)}

    def position(self, key: Any) -> int:
        """Or −1. A text file's labels are text, so 7 and "7" find each other."""
        found = self._positions.get(key)
        return self._by_spelling.get(_spelt(key), -1) if found is None else found

    def positions(self, other: "Keys") -> np.ndarray:
        """Of each of the other's keys, or −1."""
        (ours, theirs), both = joined([self, other])
        places = np.full(len(both), -1)
        places[ours] = np.arange(len(self))
        return places[theirs]

    def subset(self, keep: Any) -> "Keys":
        return Keys({name: column[keep] for name, column in self.columns.items()})


def _spelt(key: Any) -> Any:
    return tuple(map(str, key)) if isinstance(key, tuple) else str(key)


def encode(labels: dict[Hashable, tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, Keys]:
    """A code for each row, in the keys' sorted order. Some keys may have no row."""
    (name, (codes, first)), *others = labels.items()
    columns = {name: first}
    for name, (more, levels) in others:
        codes, pairs = factorize(codes * len(levels) + more)
        columns = {each: column[pairs // len(levels)] for each, column in columns.items()}
        columns[name] = levels[pairs % len(levels)]
    return codes, Keys(columns)


def united(levels: np.ndarray, added: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The codes of `levels` and then of `added`, among the levels of both. Without new ones the old order stands."""
    import pandas as pd

    from thetahat.data.files.spelling import level_order

    if levels.dtype.kind == added.dtype.kind and {*map(type, levels[:1])} == {*map(type, added[:1])}:
        both = np.concatenate([levels, added])
    else:
        spelt: dict[str, Any] = {str(level): level for level in levels.tolist()}  # a file's labels are text
        both = np.array([*levels.tolist(), *(spelt.get(str(level), level) for level in added.tolist())], object)
    codes, found = pd.factorize(both)
    if codes[: len(levels)].max(initial=-1) + 1 == len(found):
        return codes, levels[np.unique(codes[: len(levels)], return_index=True)[1]]
    recode, merged = factorize(found)
    old = found[: codes[: len(levels)].max(initial=-1) + 1].tolist()
    if all(isinstance(each, str) for each in found) and sorted(old) != old == level_order(old):  # as a file's are
        order = {level: at for at, level in enumerate(level_order(found.tolist()))}
        recode, merged = np.array([order[level] for level in found]), np.array([*order], object)
    return recode[codes], merged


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
