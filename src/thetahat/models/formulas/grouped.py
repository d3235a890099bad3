"""The random effects of a formula on the rows of one table: their columns, and each row's level."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from thetahat.data.labels import as_like, plainly, refuse_respelt
from thetahat.errors import DataError

if TYPE_CHECKING:
    from thetahat.models.formulas.factors import Evaluator
    from thetahat.models.formulas.terms import Index
    from thetahat.typing import Floats, Ints

MOST_EFFECTS = 20  # for each level of one factor


@dataclass(frozen=True, eq=False)
class Grouped:
    """All the effects that one formula gives to each level of one grouping factor.

    Attributes:
        factor: The grouping factor's title, such as "g" or "a:b".
        names: Of the q effects, such as "Intercept" and "Days".
        columns: What multiplies each effect in each row of the table, or None for 1.
        blocks: The places of the effects that are correlated with each other. Each effect is in one block.
        codes: Each row's position in `levels`. In new rows, codes from len(levels) on stand for new levels.
        levels: Those of the fitted rows. A factor of several columns has tuples.
    """

    factor: str
    names: list[str]
    columns: list[np.ndarray | None]
    blocks: tuple[tuple[int, ...], ...]
    codes: np.ndarray
    levels: list[Hashable]

    @property
    def spreads(self) -> list[tuple[int, int]]:
        """The entries of the effects' covariance that are parameters: for each block its sds, then its correlations."""
        return [pair for block in self.blocks for pair in (*zip(block, block, strict=True), *combinations(block, 2))]

    def spread_names(self, param: str) -> list[str]:
        """Return the reported names of the `spreads`, such as "mean:sd(Days|Subject)"."""
        names = self.names
        return [
            f"{param}:sd({names[i]}|{self.factor})" if i == j else f"{param}:cor({names[i]},{names[j]}|{self.factor})"
            for i, j in self.spreads
        ]

    def dense(self, rows: Index) -> Floats:
        """Return the columns at these rows of the table, as (*shape of the rows, q)."""
        ones = np.ones(np.shape(self.codes[rows]))
        return np.stack([ones if column is None else ones * column[rows] for column in self.columns], axis=-1)

    def joined(self, other: Grouped) -> Grouped:
        """Return these effects together with those of another term on the same factor, uncorrelated with them."""
        for name in other.names:
            if name in self.names:
                raise DataError(
                    f"The formula gives {self.factor} the random effect {name} twice. A term has an intercept unless "
                    f"it starts with 0, as in (1 | {self.factor}) + (0 + x | {self.factor})."
                )
        shifted = tuple(tuple(len(self.names) + place for place in block) for block in other.blocks)
        return replace(
            self, names=self.names + other.names, columns=self.columns + other.columns, blocks=self.blocks + shifted
        )

    def without_rows(self) -> Grouped:
        """Return the same effects and levels on a table without rows."""
        return replace(self, columns=[None] * len(self.names), codes=np.empty(0, np.int32))


def levels_key(factor: str) -> str:
    """Return the name under which a grouping factor's levels are learnt."""
    return f"(|{factor}) levels"


def coded_levels(evaluator: Evaluator, factor: str, columns: tuple[str, ...]) -> tuple[np.ndarray, list[Hashable]]:
    """Return the `codes` and `levels` of a `Grouped`. The first table decides the levels.

    In a later table, a row without a level is in a new level of its own. So are all rows if a column is absent.
    """
    table, key = evaluator.table, levels_key(factor)
    if key not in evaluator.learnt:
        codes, found = _combined([evaluator.labels(name) for name in columns], evaluator.kept)
        for name, labels in zip(columns, found, strict=True):
            if labels.dtype.kind in "OU":
                refuse_respelt(name, labels[:0], labels)
        levels = evaluator.learnt[key] = _listed(found)
        return np.maximum(codes, 0).astype(np.int32, copy=False), levels

    levels = evaluator.learnt[key]
    try:
        names = [table.find(name) for name in columns]
    except DataError:
        return len(levels) + np.arange(len(table)), levels
    codes, found = _combined([table.labels(name) for name in names], evaluator.kept)
    places = _places_among(levels, found)
    is_new = places < 0
    places[is_new] = len(levels) + np.arange(is_new.sum())
    recoded = np.append(places, 0).astype(np.int32)[codes]
    is_blank = codes < 0 if evaluator.skipped is None else (codes < 0) & ~evaluator.skipped
    recoded[is_blank] = len(levels) + is_new.sum() + np.arange(is_blank.sum())
    return recoded, levels


def _combined(columns: list[tuple[Ints, np.ndarray]], kept: slice | np.ndarray) -> tuple[Ints, list[np.ndarray]]:
    """Return each row's position among the combinations of labels that the kept rows have, and those combinations.

    They are given as one array for each column. A row with a blank, or with no such combination, has −1.
    """
    codes, labels = columns[0]
    found = [labels]
    for more_codes, more_labels in columns[1:]:
        is_blank = (codes < 0) | (more_codes < 0)
        pairs, places = np.unique(
            (codes.astype(np.int64) * len(more_labels) + more_codes)[~is_blank], return_inverse=True
        )
        codes = np.full(len(codes), -1)
        codes[~is_blank] = places
        earlier, last = np.divmod(pairs, max(len(more_labels), 1))
        found = [*(each[earlier] for each in found), more_labels[last]]

    is_used = np.zeros(len(found[0]) + 1, bool)  # the last entry takes the blanks
    is_used[codes[kept]] = True
    is_used[-1] = False
    if is_used[:-1].all():
        return codes, found
    renumbered = np.where(is_used, np.cumsum(is_used) - 1, -1)
    return renumbered[codes], [each[is_used[:-1]] for each in found]


def _listed(found: list[np.ndarray]) -> list[Hashable]:
    lists = [(each.astype("M8[us]") if each.dtype.kind == "M" else each).tolist() for each in found]
    return lists[0] if len(lists) == 1 else list(zip(*lists, strict=True))


def _places_among(levels: list[Hashable], found: list[np.ndarray]) -> Ints:
    """Return the position of each combination among the fitted levels, or −1. A file spells 7 as "7", or "7.0"."""
    position = {level: at for at, level in enumerate(levels)}
    places = np.array([position.get(level, -1) for level in _listed(found)], np.int64)
    missed = np.flatnonzero(places < 0)
    if not len(missed):
        return places
    known = np.fromiter(levels, object, len(levels))[:, None] if len(found) == 1 else np.array(levels, object)
    alike = [as_like(labels[missed].astype(object), known[:, at]) for at, labels in enumerate(found)]
    by_plain_spelling = {tuple(map(plainly, level)): at for at, level in enumerate(known.tolist())}
    spelt = zip(*(each.tolist() for each in alike), strict=True)
    places[missed] = [by_plain_spelling.get(tuple(map(plainly, level)), -1) for level in spelt]
    return places
