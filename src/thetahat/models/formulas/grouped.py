"""The random effects of a formula on the rows of one table: their columns, and each row's level."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from thetahat.data.labels import as_like, plainly, refuse_respelt
from thetahat.errors import DataError
from thetahat.models.formulas.design import design
from thetahat.models.formulas.factors import LEVELS
from thetahat.models.formulas.gaussian_terms import GroupedTerm

if TYPE_CHECKING:
    from thetahat.models.formulas.factors import Evaluator
    from thetahat.models.formulas.syntax import Linear, RandomTerm
    from thetahat.typing import Floats, Ints

MOST_EFFECTS = 20  # that one term gives to each level


@dataclass(frozen=True, eq=False)
class Grouped(GroupedTerm):
    """A grouped term of a formula, with the labels that users know it by.

    In new rows, the codes from `count` on stand for levels that the fit has not seen.
    """

    effects: tuple[str, ...]  # their names, such as "Intercept" and "Days"
    levels: list[Hashable]  # those of the fitted rows; a factor of several columns has tuples

    def dense(self, rows: Ints) -> Floats:
        """Return the columns at these rows of the table, as (rows, q)."""
        return np.column_stack([np.ones(len(rows)) if each is None else each[rows] for each in self.columns]) * 1.0


def spread_names(param: str, factor: str, effects: tuple[str, ...], is_correlated: bool) -> tuple[str, ...]:
    """Return the reported names of a term's spreads, such as "mean:sd(Days|Subject)"."""
    sds = (f"{param}:sd({effect}|{factor})" for effect in effects)
    pairs = combinations(effects, 2) if is_correlated else ()
    return (*sds, *(f"{param}:cor({one},{other}|{factor})" for one, other in pairs))


def names_a_spread(name: str) -> bool:
    """Return whether a name has the form of one of the `spread_names`."""
    return name.partition(":")[2].startswith("sd(") or names_a_correlation(name)


def names_a_correlation(name: str) -> bool:
    """Return whether a name has the form of a correlation among the `spread_names`."""
    return name.partition(":")[2].startswith("cor(")


def grouped_terms(param: str, formula: Linear, evaluator: Evaluator) -> list[Grouped]:
    """Return the random effects of one parameter's formula. The uncorrelated ones of each factor make one term."""
    terms: list[Grouped] = []
    spellings: dict[frozenset[str], tuple[str, ...]] = {}  # a:b and b:a are one factor
    for parsed in formula.random:
        columns = spellings.setdefault(frozenset(parsed.columns), parsed.columns)
        term = _evaluated(param, parsed._replace(columns=columns), evaluator)
        siblings = [each for each in terms if each.factor == term.factor]
        _refuse_repeats(term, siblings)
        partner = next((each for each in siblings if not (each.is_correlated or term.is_correlated)), None)
        if partner is None:
            terms.append(term)
            continue
        terms[terms.index(partner)] = replace(
            partner,
            columns=partner.columns + term.columns,
            names=partner.names + term.names,
            effects=partner.effects + term.effects,
        )
    return terms


def _evaluated(param: str, parsed: RandomTerm, evaluator: Evaluator) -> Grouped:
    built, factor = design(parsed.effects, evaluator), parsed.factor
    effects = tuple(built.names)
    if built.offset is not None:
        raise DataError(f"offset() has no coefficient that could vary by {factor}. Write it outside the brackets.")
    if not 0 < len(effects) <= MOST_EFFECTS:
        raise DataError(f"A term gives each level of {factor} {len(effects):,} effects, not 1 to {MOST_EFFECTS}.")
    columns = [built.numeric.get(place) for place in range(len(effects))]
    if built.coded or built.sparse:
        columns = [*built.dense(np.arange(len(evaluator.table)))]
    if built.intercept is not None:
        columns[built.intercept] = None
    codes, levels = coded_levels(evaluator, factor, parsed.columns)
    names = spread_names(param, factor, effects, parsed.is_correlated)
    return Grouped(param, factor, len(levels), codes, tuple(columns), names, effects, levels)


def _refuse_repeats(term: Grouped, siblings: list[Grouped]) -> None:
    for effect in term.effects:
        if any(effect in each.effects for each in siblings):
            raise DataError(
                f"The formula gives {term.factor} the random effect {effect} twice. A term has an intercept unless "
                f"it starts with 0, as in (1 | {term.factor}) + (0 + x | {term.factor})."
            )


def levels_key(factor: str) -> str:
    """Return the name under which a grouping factor's levels are learnt."""
    return f"(|{factor}){LEVELS}"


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
