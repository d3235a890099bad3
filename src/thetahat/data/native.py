"""Columns in the rarer types of NumPy and the data frame libraries, as their plain equivalents."""

from __future__ import annotations

from decimal import Decimal
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import numpy as np

if TYPE_CHECKING:
    import narwhals as nw
    import pyarrow as pa

Column: TypeAlias = "np.ndarray | nw.Series"
Collection = TypeVar("Collection")

RARE_TYPES = ("Unknown", "Int128", "UInt128", "Time", "Categorical", "Enum")


def plain_column(column: Column) -> Column:
    """The column itself, unless its type is one that the rest of the package does not know."""
    if isinstance(column, np.ndarray):
        return _plain_array(column)
    if type(column.dtype).__name__ not in RARE_TYPES:
        return column
    if column.implementation.is_pyarrow() or hasattr(column.to_native().dtype, "pyarrow_dtype"):
        return _plain_arrow(column.to_arrow())
    if type(column.dtype).__name__ in ("Categorical", "Enum"):
        return column
    if column.implementation.is_pandas_like():  # sparse, big-endian or long numbers, periods and intervals
        return _plain_array(np.asarray(column.to_native()))
    return np.array(column.to_list(), dtype=object)


def _plain_array(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "f" and array.itemsize > 8:
        return array.astype(np.float64)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _plain_arrow(array: pa.Array) -> Column:
    import narwhals as nw
    import pyarrow as pa

    if pa.types.is_dictionary(array.type):
        category = array.to_pandas()
        if not array.type.ordered:  # its levels are in the order in which they came
            category = category.cat.reorder_categories(category.cat.categories.sort_values())
        return nw.from_native(category, series_only=True)
    if pa.types.is_time(array.type):
        array = array.cast(pa.time64("us"), safe=False)  # all that Python's times hold
    return np.fromiter(array.to_pylist(), object, len(array))


def with_decimals(collection: Collection) -> Collection:
    """A Dask frame whose columns of Decimals are numbers again. `from_pandas` turns every column of objects to text."""
    import pandas as pd
    import pyarrow as pa

    types = {}
    expression, present = getattr(collection, "expr", None), getattr(collection, "dtypes", {})
    for step in expression.walk() if expression is not None and hasattr(collection, "columns") else ():
        if type(step).__name__ != "FromPandas" or step.frame.ndim != 2:
            continue
        for name, kind in step.frame.dtypes.items():
            if kind == object and name in present and isinstance(present[name], pd.StringDtype):  # noqa: E721
                first = step.frame[name].head(1000).dropna()
                if len(first) and isinstance(first.iloc[0], Decimal):
                    types[name] = pd.ArrowDtype(pa.infer_type(step.frame[name], from_pandas=True))
    return collection.astype(types) if types else collection  # type: ignore[attr-defined]
