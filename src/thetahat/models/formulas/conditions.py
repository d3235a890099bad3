"""A comparison in the place of a column of ones and zeros, as in `event="state == 'F'"`."""

import ast
from collections.abc import Hashable

import numpy as np

from thetahat.data.columns import either
from thetahat.data.labels import level_key
from thetahat.data.table import Table
from thetahat.errors import DataError
from thetahat.models.formulas.expression import Expression, name_of, parsed
from thetahat.models.formulas.factors import Evaluator, columns_among, gaps, stateful_calls


def condition_of(argument: object, table: Table) -> Expression | None:
    """Return the comparison that an argument spells, or None if it is a column's name or an array."""
    if not isinstance(argument, str) or argument in table.names or not any(sign in argument for sign in "=<>"):
        return None
    condition = parsed(argument)
    if stateful_calls(condition):
        raise DataError(f"{argument!r} would depend on the other rows. Compare a column with a fixed value.")
    return condition


def columns_of(condition: Expression, table: Table) -> list[Hashable]:
    """Return the table's columns that a comparison reads."""
    return [table.find(name) for name in columns_among(condition.names, table)]


def indicator(condition: Expression, table: Table) -> np.ndarray:
    """Return 1 where the comparison holds, 0 where it does not, and NaN where one of its columns has a gap."""
    missing = either(*gaps(table, condition.names))
    values = np.full(len(table), np.nan)
    if missing is not None and missing.all():
        return values
    _refuse_near_misses(condition, table)
    evaluator = Evaluator(table, {}, missing)
    holds = np.asarray(evaluator.value(condition))
    if holds.dtype != bool or holds.ndim != 1:
        raise DataError(f"{condition.text!r} must be true or false for each row, as \"state == 'F'\" is.")
    values[evaluator.kept] = holds
    return values


def _refuse_near_misses(condition: Expression, table: Table) -> None:
    """Refuse a label in another case, type or length. It matches no row, which would pass for no events."""
    for node in ast.walk(condition.tree):
        if not (isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq | ast.NotEq)):
            continue
        for column, constant in ((node.left, node.comparators[0]), (node.comparators[0], node.left)):
            name = name_of(column)
            if name is not None and isinstance(constant, ast.Constant) and columns_among([name], table):
                _require_comparable(table, table.find(name), constant.value)


def _require_comparable(table: Table, name: Hashable, value: object) -> None:
    """Refuse a value that is nearly, but not quite, one of the column's labels, or is text among numbers."""
    if table.is_numeric(name):
        if isinstance(value, str):
            raise DataError(f"Column {name!r} holds numbers, so none of its rows equals the text {value!r}.")
        return
    wanted = str(value).strip().lower()
    labels = table.labels(name)[1].tolist()
    is_absent = value not in labels
    for label in labels:
        found = str(label).strip().lower()
        is_respelt = label != value and level_key(found) == level_key(wanted)
        if is_respelt or (is_absent and _is_abbreviation(*sorted((found, wanted), key=len))):
            raise DataError(
                f"Column {name!r} has the label {label!r}, which does not equal {value!r}. Spell them alike."
            )


def _is_abbreviation(short: str, long: str) -> bool:
    """Return whether two labels are as F and Failed are. Codes such as A and AB, or A1 and A10, are not."""
    return short.isalpha() and long.isalpha() and long.startswith(short) and len(long) > len(short) + 1
