"""Arrays, dicts and data frames as a `Table`. Numeric columns are used where they lie."""

import numbers
import os
from collections.abc import Hashable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from thetahat.data.table import Table
from thetahat.errors import DataError, unknown


class Columns:
    """Each column is a NumPy array or a Narwhals series."""

    def __init__(self, columns: Mapping[Any, Any], length: int, index: Any = None) -> None:
        self._columns, self._length, self.index = columns, length, index  # pandas', if it has one

    @property
    def names(self) -> list[Hashable]:
        return list(self._columns)

    def __len__(self) -> int:
        return self._length

    def find(self, name: Hashable) -> Hashable:
        if name not in self._columns:
            raise unknown("column", name, self._columns)
        return name

    def locate(self, row: int) -> str:
        return f"row {row}"

    def is_numeric(self, name: Hashable) -> bool:
        column = self._columns[name]
        if not isinstance(column, np.ndarray) and str(column.dtype) != "Object":
            return bool(column.dtype.is_numeric() or column.dtype.is_temporal() or str(column.dtype) == "Boolean")
        values = _as_numpy(column)
        return values.dtype.kind in "biufmM" or (values.dtype.kind == "O" and any(map(_is_number, values[:100])))

    def numbers(self, name: Hashable) -> np.ndarray:
        values = _as_numpy(self._columns[name])
        if values.dtype.kind in "iuf":
            return values
        if values.dtype.kind == "b":
            return values.view(np.uint8)
        import pandas as pd

        gaps = pd.isna(values)
        for row in np.flatnonzero(~gaps).tolist():
            if values.dtype.kind != "O" or not isinstance(values[row], numbers.Real | Decimal | np.bool_):
                shown = str(values[row]) if values.dtype.kind != "O" else values[row]
                raise DataError(f"Column {name!r}, {self.locate(row)}: {shown!r} is not a number")
        return np.where(gaps, np.nan, values.astype(object)).astype(float)

    @staticmethod
    def ordered(name: Hashable, levels: np.ndarray) -> np.ndarray:
        """Distinct labels, as `labels` would list them."""
        return levels[np.argsort(factorize(levels)[0])]

    def labels(self, name: Hashable) -> tuple[np.ndarray, np.ndarray]:
        column = self._columns[name]
        if (
            isinstance(column, np.ndarray)
            or column.dtype.is_float()
            or (column.dtype.is_integer() and not column.null_count())
        ):
            return factorize(_as_numpy(column))
        if column.implementation.is_pandas_like():
            return factorize(column.to_native())
        import narwhals as nw

        if column.dtype in (nw.Categorical, nw.String):
            import pyarrow as pa

            coded = pa.chunked_array(column.cast(nw.String).to_arrow().dictionary_encode()).combine_chunks()
            recode, levels = factorize(coded.dictionary.to_numpy(zero_copy_only=False))
            return np.append(recode, -1)[coded.indices.fill_null(-1).to_numpy()], levels
        levels = column.unique().drop_nulls().sort()
        codes = column.replace_strict(levels.to_list(), range(len(levels)), default=-1, return_dtype=nw.Int64)
        return codes.fill_null(-1).to_numpy(), np.array(levels.to_list(), dtype=object)


def factorize(values: Any) -> tuple[np.ndarray, np.ndarray]:
    """Codes, and sorted levels. For integers that lie close together the levels are their whole range."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "iu" and len(values):
        low, high = values.min(), values.max()
        if int(high) - int(low) <= len(values) and high < 2**62:
            codes = values.astype(np.int64, copy=False)
            return codes - int(low) if low else codes, np.arange(int(low), int(high) + 1)
    import pandas as pd

    codes, levels = pd.factorize(values, sort=True)
    is_plain = isinstance(levels.dtype, np.dtype) and levels.dtype.kind not in "mM"
    return codes, np.asarray(levels) if is_plain else pd.Index(levels).to_numpy(object)


def as_table(data: Any) -> Table:
    if isinstance(data, np.ndarray | list | tuple):
        return _from_array(data)
    if isinstance(data, Mapping):
        columns = {name: as_column(values, name) for name, values in data.items()}
        lengths = {name: len(column) for name, column in columns.items()}
        if len(set(lengths.values())) > 1:
            raise DataError(f"The columns differ in length: {lengths}")
        return Columns(columns, max(lengths.values(), default=0))
    if isinstance(data, str | os.PathLike):
        from thetahat.data.files import open_file

        return open_file(data)
    if callable(getattr(data, "locate", None)):
        return data
    if hasattr(type(data), "__dask_graph__"):  # new rows, whose results are as many
        return as_table(data.compute())
    return _from_library(data)


def as_column(values: Any, name: Hashable) -> Any:
    table = as_table([values] if np.isscalar(values) or values is None else values)
    if not isinstance(table, Columns) or len(table.names) != 1:
        raise DataError(f"{name!r} must be one column of values")
    return table._columns[table.names[0]]


def _from_array(data: Any) -> Columns:
    try:
        array = np.asarray(data)
    except ValueError:
        raise DataError("The rows of the data differ in length") from None
    if array.dtype.kind in "US" and not isinstance(data, np.ndarray):
        array = np.array(data, dtype=object)  # or one word would turn the numbers beside it into text
    if type(data) is not np.ndarray and np.ma.is_masked(data):
        array = np.where(data.mask, np.nan if array.dtype.kind in "biuf" else None, array)  # type: ignore[arg-type]
    if array.dtype.names:
        return Columns({name: array[name] for name in array.dtype.names}, len(array))
    if array.ndim not in (1, 2):
        raise DataError(f"The data has {array.ndim} dimensions; it must be a column or a table")
    return Columns({"data": array} if array.ndim == 1 else dict(enumerate(array.T)), len(array))


def _from_library(data: Any) -> Columns:
    import narwhals as nw

    try:
        wrapped = nw.from_native(data, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise DataError(str(error)) from None
    if isinstance(wrapped, nw.LazyFrame):
        wrapped = wrapped.collect()
    if isinstance(wrapped, nw.DataFrame):
        return Columns(wrapped.to_dict(), len(wrapped), nw.maybe_get_index(wrapped))
    if isinstance(wrapped, nw.Series):
        return Columns({wrapped.name or "data": wrapped}, len(wrapped), nw.maybe_get_index(wrapped))
    if hasattr(data, "to_pylist"):  # an Arrow array, whose nulls NumPy would refuse
        return _from_array(data.to_numpy(zero_copy_only=False))
    if hasattr(data, "__array__") or hasattr(data, "__getitem__"):
        return _from_array(data)
    raise DataError(f"The data is a {type(data).__name__}; it must be an array, a list, a dict, a table or a path")


def _as_numpy(column: Any) -> np.ndarray:
    return column if isinstance(column, np.ndarray) else column.to_numpy()


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool) and value == value
