"""Keeps a covariate apart from an array that goes by the same name, as one passed as `weights` goes by "weights"."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from thetahat.data.columns import refer, refer_many
from thetahat.data.labels import spelt_out
from thetahat.data.selection import ROLES
from thetahat.models.formulas import syntax

if TYPE_CHECKING:
    from collections.abc import Container, Mapping

    from thetahat.data.selection import Argument
    from thetahat.data.table import Table
    from thetahat.models.specification import Specification
    from thetahat.typing import Floats, Label


def with_arrays_named_apart(table: Table, spec: Specification) -> Specification:
    """Return the specification with an underscore after the name of each array that a formula's column has too.

    A dot leaves out the column that an array of its name was made from, so that array keeps the name.
    """
    selection = spec.selection
    for role in ROLES:
        values = getattr(selection, role)
        array = _array_named(role, values, table) if role in table.names else None
        if array is not None and _is_read_apart(table, spec, role, array):
            renamed: Mapping[str, np.ndarray] = {unused_name(role, table.names): values}
            selection = selection.with_roles({role: renamed})
    if spec.selection.upper is not None and spec.selection.upper is spec.selection.y:  # see `with_limits`
        selection = replace(selection, upper=selection.y)
    return spec if selection is spec.selection else replace(spec, selection=selection)


def unused_name(name: str, taken: Container[Label]) -> str:
    """Return the name, with as many underscores after it as set it apart."""
    while name in taken:
        name += "_"
    return name


def _array_named(role: str, given: Argument, table: Table) -> Table | None:
    """Return an argument as a table of one column, if it is an array that goes by the name of its role."""
    if given is None or role == "truncate" or np.isscalar(given) or isinstance(given, dict):
        return None
    references = refer_many(table, given, role) if role in ("y", "by") else [refer(table, given, role)]
    first, *others = references
    return first.table if first.name == role and first.table is not table and not others else None


def _is_read_apart(table: Table, spec: Specification, name: str, array: Table) -> bool:
    """Return whether a formula reads the table's column of this name, as something other than the array."""
    right_sides = " ".join(syntax.sides(text)[1] for text in spec.formulas.values())
    is_named = re.search(rf"\b{name}\b", right_sides) is not None
    if not (is_named or syntax.DOT.search(right_sides)):
        return False
    if not (table.is_numeric(name) and array.is_numeric(name)):
        return not np.array_equal(spelt_out(table, name), spelt_out(array, name))
    values, column = array.numbers(name), table.numbers(name)
    if np.array_equal(values, column, equal_nan=True):
        return False
    return is_named or not _is_made_from(values, column)


def _is_made_from(values: Floats, column: Floats) -> bool:
    """Return whether the values only rise, or only fall, with the column, as its logarithm or a cut of it does."""
    steps = np.diff(values[np.argsort(column)].astype(float))
    return bool((steps > 0).any() != (steps < 0).any())
