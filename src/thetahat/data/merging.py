"""Tables of summaries, merged within each group. The first word of a column's name says how its entries combine.

Those names are part of the saved format.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from thetahat.data.labels import factorize
from thetahat.data.rows import Rows
from thetahat.typing import Bools, Floats, Ints


class Rule(NamedTuple):
    """How two entries of a column become one."""

    combine: np.ufunc
    identity: float  # the entry that changes no other


RULES = {
    **dict.fromkeys(("n", "w", "size", "sum", "total", "linear", "square"), Rule(np.add, 0.0)),
    "least": Rule(np.minimum, np.inf),
    "most": Rule(np.maximum, -np.inf),
}


def rule_of(name: str) -> Rule | None:
    """Return a column's rule, or None for a column that tells rows apart."""
    return RULES.get(name.partition(" ")[0])


def one_each(columns: dict[str, np.ndarray], filled: Bools) -> Rows:
    """Return a table with one row for each `filled` group, from columns with an entry for every group."""
    return Rows({name: values[filled] for name, values in columns.items()}, np.append(0, np.cumsum(filled)))


def for_each_group(rows: Rows) -> dict[str, Floats]:
    """Undo `one_each`. A group without a row gets what changes no sum or extreme, or else NaN."""
    columns = {}
    for name, column in rows.columns.items():
        rule = rule_of(name)
        columns[name] = np.full((len(rows.sizes), *column.shape[1:]), rule.identity if rule else np.nan)
        columns[name][rows.sizes > 0] = column
    return columns


def stacked(tables: Sequence[Rows], places: Sequence[Ints], count: int) -> Rows:
    """Return the rows of several tables in `count` groups, where group g of tables[i] becomes places[i][g]."""
    groups = np.concatenate([np.repeat(at, rows.sizes) for rows, at in zip(tables, places, strict=True)])
    order = np.argsort(groups, kind="stable")
    columns = {name: np.concatenate([rows[name] for rows in tables])[order] for name in tables[0].columns}
    return Rows(columns, np.searchsorted(groups[order], np.arange(count + 1)))


def added(tables: Sequence[Rows], places: Sequence[Ints], count: int) -> Rows:
    """Return one row for each group, from tables that have at most one. Every column must have a rule."""
    rules = {name: rule for name in tables[0].columns if (rule := rule_of(name))}
    columns = {name: np.full(count, rules[name].identity) for name in tables[0].columns}
    filled = np.zeros(count, bool)
    for rows, own_places in zip(tables, places, strict=True):
        at = own_places[rows.sizes > 0]
        filled[at] = True
        for name, column in columns.items():
            column[at] = rules[name].combine(column[at], rows[name])
    return one_each(columns, filled)


def alike(rows: Rows, names: Sequence[str]) -> tuple[Ints, Ints]:
    """Return a code for each row, which those of a group share if they agree in these columns, and a row for each."""
    codes = rows.owners
    for name in names:
        for column in _flat_columns(rows[name]):
            if np.any(column != column[:1]):
                more, levels = factorize(column)
                codes = codes * len(levels) + more
                if codes.max() >= 4 * len(codes):  # too sparse to count
                    codes = np.unique(codes, return_inverse=True)[1]
    is_used = np.bincount(codes) > 0
    codes = (np.cumsum(is_used) - 1)[codes]
    examples = np.empty(codes.max(initial=-1) + 1, np.intp)
    examples[codes] = np.arange(len(codes))
    return codes, examples


def pooled(rows: Rows) -> Rows:
    """Return the table with rows that nothing tells apart made one, by adding their sums."""
    codes, examples = alike(rows, [name for name in rows.columns if not rule_of(name)])
    columns = {}
    for name, column in rows.columns.items():
        if rule_of(name):
            sums = [np.bincount(codes, each, len(examples)) for each in _flat_columns(column)]
            columns[name] = np.array(sums).T.reshape(len(examples), *column.shape[1:])
        else:
            columns[name] = column[examples]
    return Rows(columns, np.searchsorted(rows.owners[examples], np.arange(len(rows.starts))))


def _flat_columns(column: np.ndarray) -> np.ndarray:
    """Return a column of shape (rows, …) as (entries, rows)."""
    return column.reshape(len(column), prod(column.shape[1:])).T
