"""Tables of summaries, merged within each group. A column's name says how its entries combine."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from thetahat.data.memory import factorize
from thetahat.data.rows import Rows

RULES: dict[str, tuple[Any, float]] = {
    **dict.fromkeys(("n", "w", "size", "sum", "total", "linear", "square"), (np.add, 0.0)),
    "least": (np.minimum, np.inf),
    "most": (np.maximum, -np.inf),
}


def rule_of(name: str) -> Any:
    """By its first word. None for a column that tells rows apart."""
    return RULES.get(name.partition(" ")[0])


def one_each(columns: dict[str, np.ndarray], filled: np.ndarray) -> Rows:
    """From an entry for each group, of which the `filled` count."""
    return Rows({name: values[filled] for name, values in columns.items()}, np.append(0, np.cumsum(filled)))


def stacked(tables: Sequence[Rows], places: Sequence[np.ndarray], count: int) -> Rows:
    """The rows of several tables in `count` groups, where group g of tables[i] is places[i][g]."""
    groups = np.concatenate([np.repeat(at, rows.sizes) for rows, at in zip(tables, places, strict=True)])
    order = np.argsort(groups, kind="stable")
    columns = {name: np.concatenate([rows[name] for rows in tables])[order] for name in tables[0].columns}
    return Rows(columns, np.searchsorted(groups[order], np.arange(count + 1)))


def added(tables: Sequence[Rows], places: Sequence[np.ndarray], count: int) -> Rows:
    """As `pooled` of `stacked`, where a group has at most one row in each table."""
    columns, filled = {name: np.full(count, rule_of(name)[1]) for name in tables[0].columns}, np.zeros(count, bool)
    for rows, at in zip(tables, places, strict=True):
        filled[at := at[rows.sizes > 0]] = True
        for name, column in columns.items():
            column[at] = rule_of(name)[0](column[at], rows[name])
    return one_each(columns, filled)


def alike(rows: Rows, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """A code for each row, which those of a group share if they agree in these columns; and a row for each code."""
    codes = rows.owners
    for name in names:
        for column in rows[name].reshape(len(rows), int(np.prod(rows[name].shape[1:]))).T:
            if np.any(column != column[:1]):
                more, levels = factorize(column)
                codes = codes * len(levels) + more
                codes = codes if codes.max() < 4 * len(codes) else np.unique(codes, return_inverse=True)[1]
    codes = (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
    example = np.empty(codes.max(initial=-1) + 1, np.intp)
    example[codes] = np.arange(len(codes))
    return codes, example


def pooled(rows: Rows) -> Rows:
    """With rows that nothing tells apart made one, by adding their sums."""
    codes, example = alike(rows, [name for name in rows.columns if not rule_of(name)])
    columns = {}
    for name, column in rows.columns.items():
        if rule_of(name):
            flat = column.reshape(len(rows), int(np.prod(column.shape[1:]))).T
            sums = [np.bincount(codes, each, len(example)) for each in flat]
            columns[name] = np.array(sums).T.reshape(len(example), *column.shape[1:])
        else:
            columns[name] = column[example]
    return Rows(columns, np.searchsorted(rows.owners[example], np.arange(len(rows.starts))))


def for_each_group(rows: Rows) -> dict[str, np.ndarray]:
    """Undoes `one_each`. A group without a row gets what changes no sum or extreme, or else NaN."""
    columns = {}
    for name, column in rows.columns.items():
        columns[name] = np.full((len(rows.sizes), *column.shape[1:]), (rule_of(name) or (0, np.nan))[1])
        columns[name][rows.sizes > 0] = column
    return columns
