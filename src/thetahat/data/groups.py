"""The keys of the groups that `by=` makes, and how the keys of several tables are matched."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from thetahat.data.labels import factorize, level_key, united
from thetahat.kernels.lazy import cached_property

if TYPE_CHECKING:
    from thetahat.typing import Bools, Ints, Label

Coded: TypeAlias = tuple[np.ndarray, np.ndarray]  # a column as integer codes, and the levels that they index


@dataclass
class Keys:
    """The value that each group has in each column of `by`."""

    columns: dict[Label, np.ndarray]

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __reduce__(self) -> tuple[type[Keys], tuple[dict[Label, np.ndarray]]]:
        """Leave out the look-up tables, which are larger than the keys."""
        return Keys, (self.columns,)

    @cached_property
    def listed(self) -> list[Label]:
        """Each group's key: a value for one column, and a tuple for several."""
        values = [column.tolist() for column in self.columns.values()]
        return values[0] if len(values) == 1 else list(zip(*values, strict=True))

    @cached_property
    def _positions(self) -> dict[Label, int]:
        return {key: position for position, key in enumerate(self.listed)}

    @cached_property
    def _by_text_or_value(self) -> dict[Label, int]:
        """Two spellings of one number, as "7" and "007" are, go by their text."""
        by_value = {_mapped(level_key, key): position for position, key in enumerate(self.listed)}
        by_text = {_mapped(str, key): position for position, key in enumerate(self.listed)}
        return by_value | by_text

    def position(self, key: Label) -> int:
        """Return the key's group, or −1. A key of another type than ours is found by its text or its value."""
        if key in self._positions:
            return self._positions[key]
        if _mapped(type, key) == _mapped(type, self.listed[0]):
            return -1
        by_value = self._by_text_or_value.get(_mapped(level_key, key), -1)
        return self._by_text_or_value.get(_mapped(str, key), by_value)

    def positions(self, other: Keys) -> Ints:
        """Return the group of each of the other's keys, or −1."""
        (ours, theirs), both = joined([self, other])
        places = np.full(len(both), -1)
        places[ours] = np.arange(len(self))
        return places[theirs]

    def subset(self, keep: Bools | Ints | slice) -> Keys:
        """Return the keys of some of the groups."""
        return Keys({name: column[keep] for name, column in self.columns.items()})


def _mapped(function: Callable[[Label], Label], key: Label) -> Label:
    """Return the function of a key, or of each of its entries if it has several."""
    return tuple(map(function, key)) if isinstance(key, tuple) else function(key)


def encode(labels: dict[Label, Coded]) -> tuple[Ints, Keys]:
    """Return each row's group, and the groups' keys, sorted by the columns' levels. Some keys may have no row."""
    first, *others = labels
    codes, levels = labels[first]
    columns = {first: levels}
    for name in others:
        more, levels = labels[name]
        codes, pairs = factorize(codes * len(levels) + more)
        columns = {each: column[pairs // len(levels)] for each, column in columns.items()}
        columns[name] = levels[pairs % len(levels)]
    return codes, Keys(columns)


def joined(many: Sequence[Keys]) -> tuple[list[Ints], Keys]:
    """Return the places that each one's groups have among the groups of all, and the keys of all."""
    first, *others = many
    labels: dict[Label, Coded] = {}
    for name, column in first.columns.items():
        # Only the first column lists its levels in their order.
        codes, levels = factorize(column) if labels else (np.arange(len(column)), column)
        added = np.concatenate([each.columns[name] for each in others]) if others else column[:0]
        recode, merged = united(levels, added)
        labels[name] = np.append(recode[codes], recode[len(levels) :]), merged
    codes, keys = encode(labels)
    is_used = np.bincount(codes, minlength=len(keys)) > 0
    boundaries = np.cumsum([len(each) for each in many])[:-1]
    places = np.split((np.cumsum(is_used) - 1)[codes], boundaries)
    if is_used.sum() == len(first):  # without new groups the old order stands
        back = np.argsort(places[0])
        return [back[each] for each in places], first
    return places, keys.subset(is_used)
