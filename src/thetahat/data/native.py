"""Columns in the rarer types of NumPy and the data frame libraries, as their plain equivalents."""

from __future__ import annotations

from decimal import Decimal
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    import narwhals as nw
    import pyarrow as pa

Column: TypeAlias = "np.ndarray | nw.Series"

SAMPLE = 100  # cells that tell what a column of objects or text holds
RARE_TYPES = ("Unknown", "Int128", "UInt128", "Time", "Categorical", "Enum")


def plain_column(column: Column) -> Column:
    """Return the column itself, or a conversion if its type is one that the rest of the package does not know."""
    if isinstance(column, np.ndarray):
        return _plain_array(column)
    kind = type(column.dtype).__name__  # by name, so that Narwhals need not be imported
    if kind not in RARE_TYPES:
        return column
    is_arrow = column.implementation.is_pyarrow() or hasattr(column.to_native().dtype, "pyarrow_dtype")
    if is_arrow or kind == "Time":
        return _plain_arrow(column.to_arrow())
    if kind in ("Categorical", "Enum"):
        return column
    if column.implementation.is_pandas_like():  # sparse, big-endian or long numbers, periods and intervals
        return _plain_array(np.asarray(column.to_native()))
    return np.array(column.to_list(), dtype=object)


def _plain_array(array: np.ndarray) -> np.ndarray:
    """Return an array in this machine's byte order, with floats of at most 64 bits."""
    if array.dtype.kind == "f" and array.itemsize > 8:
        return array.astype(np.float64)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _plain_arrow(array: pa.Array) -> Column:
    """Return Arrow's dictionary as a pandas category, and any other array as Python objects."""
    import narwhals as nw
    import pyarrow as pa

    if pa.types.is_dictionary(array.type):
        category = array.to_pandas()
        if not array.type.ordered:  # its levels are in the order in which they came
            category = category.cat.reorder_categories(category.cat.categories.sort_values())
        return nw.from_native(category, series_only=True)
    return np.fromiter(_python_values(array), object, len(array))


def _python_values(array: pa.Array) -> list[object]:
    """Return an Arrow array as a list. A time of day with nanoseconds, which Python's cannot hold, becomes text."""
    if str(array.type) != "time64[ns]":
        return array.to_pylist()
    times, texts = array.cast("time64[us]", safe=False), array.cast("string").to_pylist()
    return times.to_pylist() if all(text is None or text.endswith("000") for text in texts) else texts


def with_decimals(collection: Any) -> Any:
    """Return a Dask frame whose Decimals are numbers again: `from_pandas` turns every column of objects to text."""
    import pandas as pd
    import pyarrow as pa

    expression = getattr(collection, "expr", None)
    if expression is None or not hasattr(collection, "columns"):
        return collection
    texts = [name for name, kind in collection.dtypes.items() if isinstance(kind, pd.StringDtype)]
    frames = [step.frame for step in expression.walk() if type(step).__name__ == "FromPandas" and step.frame.ndim == 2]
    types = {}
    for frame in frames:
        for name in frame.columns.intersection(texts):
            original = frame.get(name)
            if any(isinstance(cell, Decimal) for cell in original.head(SAMPLE)):
                types[name] = pd.ArrowDtype(pa.array(original, from_pandas=True).type)
    return collection.astype(types) if types else collection
