"""Input that could be fitted, but not as the user means it."""

import numpy as np

from thetahat.data.columns import Reference, is_listing
from thetahat.data.sample import Sample
from thetahat.data.selection import ROLES, Selection, may_be_number
from thetahat.data.table import Table
from thetahat.errors import DataError
from thetahat.families.family import Family

UNUSED = (
    "y is an array and no argument names a column of the data, so the data would be left out. To regress y on it, "
    'put both in one table and give a formula, such as formula="y ~ x". To fit y alone, pass it as the data.'
)


def refuse_binary(sample: Sample, family: Family) -> None:
    """Refuse values that are all 0 or 1, for a family whose name suggests that it is meant for them."""
    rows = sample.subsample.rows
    least, most = rows.extremes
    if least.min() == 0 and most.max() == 1 and np.all((rows["x"] == 0) | (rows["x"] == 1)):
        raise DataError(
            f"Column {sample.responses[0].name!r} holds only 0 and 1, but {family.name} is a distribution of "
            f"measurements. {family.not_for_binary}"
        )


def names_no_column(selection: Selection) -> bool:
    """Return whether y was passed as an array, and no other argument picks from the data either."""
    if selection.y is None or np.isscalar(selection.y):
        return False
    for role in ROLES:
        given = getattr(selection, role)
        is_pair = role in ("by", "truncate") and is_listing(given) and len(given) <= 2
        for each in given if is_pair else [given]:
            if isinstance(each, str) or (np.isscalar(each) and not may_be_number(role)):
                return False
    return True


def refuse_unused_data(table: Table, selection: Selection, sample: Sample) -> None:
    """Refuse `fit(x, y=y)`, which looks like a regression. A y that was made from one of the columns passes."""
    if not names_no_column(selection) or any(each.table is table for each in (*sample.responses, *sample.by)):
        return
    labels = getattr(selection.y, "columns", [getattr(selection.y, "name", None)])
    if any(label in table.names for label in labels if isinstance(label, str)):
        return
    if not any(_are_equal(sample.responses[0], Reference(table, name)) for name in table.names):
        raise DataError(UNUSED)


def _are_equal(one: Reference, other: Reference) -> bool:
    """Return whether two columns have the same numbers, or the same pattern of labels."""
    if one.table.is_numeric(one.name) != other.table.is_numeric(other.name):
        return False
    if one.table.is_numeric(one.name):
        return np.array_equal(one.numbers(), other.numbers(), equal_nan=True)
    return np.array_equal(one.table.labels(one.name)[0], other.table.labels(other.name)[0])
