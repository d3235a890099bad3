"""Arrays, dicts and data frames as a `Table`. Numeric columns are used where they lie."""

from __future__ import annotations

import numbers
import os
from collections.abc import Collection, Hashable, Mapping, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.data.alignment import require_aligned
from thetahat.data.labels import factorize
from thetahat.data.native import SAMPLE, Column, plain_column, with_decimals
from thetahat.data.sentinels import SCREENED, refuse_sentinels
from thetahat.data.table import Bounds, Labels, Table
from thetahat.errors import DataError, unknown
from thetahat.typing import Data

if TYPE_CHECKING:
    import pandas as pd

    from thetahat.data.text.parsing import TextColumn


class Columns:
    """A table in memory, each of whose columns is a NumPy array or a Narwhals series.

    Attributes:
        index: pandas' index of the rows, if they have one.
        is_read: Set once a fit has read all that it needs, so that a pickle leaves the other columns out.
    """

    def __init__(self, columns: Mapping[Any, Column], length: int, index: pd.Index | None = None) -> None:
        self._columns = columns
        self._length = length
        self.index = index
        self.is_read = False
        self._plain: dict[Hashable, Column] = {}  # the columns that have been used, in their plain types
        self._screened: set[Hashable] = set()  # the columns that have been searched for codes such as -9999

    def __getstate__(self) -> dict[str, object]:
        """Leave out the converted columns, which can be made again, and once `is_read` also the unused ones."""
        columns = {name: column for name, column in self._columns.items() if name in self._plain or not self.is_read}
        return {**vars(self), "_columns": columns, "_plain": {}, "is_read": False}

    @property
    def names(self) -> list[Hashable]:
        return list(self._columns)

    def __len__(self) -> int:
        return self._length

    def find(self, name: Hashable) -> Hashable:
        if name in self._columns:
            return name
        for own in self._columns:  # a formula can only spell the column 0 as "0"
            if str(own) == name:
                return own
        raise unknown("column", name, self._columns)

    def stored(self, name: Hashable) -> Column:
        """Return a column as it was given, unconverted."""
        return self._columns[name]

    def renamed(self, name: Hashable) -> Columns:
        """Return a table of the first column alone, under another name."""
        return Columns({name: self._columns[self.names[0]]}, self._length, self.index)

    def locate(self, row: int) -> str:
        return f"row {row}"

    def is_numeric(self, name: Hashable) -> bool:
        column = self._column(name)
        if isinstance(column, np.ndarray):
            if column.dtype.kind not in "OUT":
                return column.dtype.kind in "biufmM"
        elif str(column.dtype) not in ("Object", "String"):
            return bool(column.dtype.is_numeric() or column.dtype.is_temporal() or str(column.dtype) == "Boolean")
        return _are_numbers(_first_cells(column))

    def is_logical(self, name: Hashable) -> bool:
        column = self._column(name)
        if isinstance(column, np.ndarray) and column.dtype.kind != "O":
            return column.dtype.kind == "b"
        if str(column.dtype) not in ("object", "Object"):
            return str(column.dtype) in ("bool", "Boolean")
        cells = _first_cells(column)
        return any(isinstance(cell, bool | np.bool_) for cell in cells) and not any(map(_is_number, cells))

    def numbers(self, name: Hashable) -> np.ndarray:
        values = _as_numpy(self._column(name))
        if values.dtype.kind == "b":
            return values.view(np.uint8)
        if values.dtype.kind not in "iuf":
            text = self._as_text(name, values)
            values = text.numbers(text.shown_mark())
        # A data frame is often a file's, codes and all.
        if not (isinstance(self._columns[name], np.ndarray) or name in self._screened):
            refuse_sentinels(values, lambda row: f"Column {name!r}, {self.locate(row)}", _advice_on_code, SCREENED)
            self._screened.add(name)
        return values

    def bounds(self, name: Hashable) -> Bounds:
        values = _as_numpy(self._column(name))
        if values.dtype.kind not in "biuf" and (limits := self._as_text(name, values).shown_limits()):
            return limits
        values = self.numbers(name)
        return values, values

    def _column(self, name: Hashable) -> Column:
        if name not in self._plain:
            self._plain[name] = plain_column(self._columns[name])
        return self._plain[name]

    def _as_text(self, name: Hashable, values: np.ndarray) -> TextColumn:
        """Return a column of objects, whose cells may be numbers or their text, ready to be parsed."""
        import pandas as pd

        from thetahat.data.text.parsing import TextColumn

        objects = pd.Index(values).to_numpy(object) if values.dtype.kind in "mM" else values.astype(object)
        try:
            codes, distinct = pd.factorize(objects)
        except TypeError:
            raise _nested(name) from None
        cells = [_as_cell(value) for value in distinct]
        return TextColumn(name, codes, cells, self.locate)

    @staticmethod
    def ordered(name: Hashable, levels: np.ndarray) -> np.ndarray:
        """Return distinct labels in the order in which `labels` would list them."""
        return levels[np.argsort(factorize(levels)[0])]

    def labels(self, name: Hashable) -> Labels:
        try:
            return self._labels(name)
        except TypeError:
            raise _nested(name) from None

    def _labels(self, name: Hashable) -> Labels:
        """Return codes and levels, by the quickest way that the column's library has."""
        column = self._column(name)
        if (
            isinstance(column, np.ndarray)
            or column.dtype.is_float()
            or (column.dtype.is_integer() and not column.null_count())
        ):
            return factorize(_as_numpy(column))
        if column.implementation.is_pandas_like():
            return factorize(column.to_native())
        import narwhals as nw

        if column.dtype in (nw.Datetime, nw.Duration):  # Python's own would lose their nanoseconds
            return factorize(column.to_pandas())
        if column.dtype in (nw.Categorical, nw.String):
            import pyarrow as pa

            coded = pa.chunked_array(column.cast(nw.String).to_arrow().dictionary_encode()).combine_chunks()
            recode, levels = factorize(coded.dictionary.to_numpy(zero_copy_only=False))
            return np.append(recode, -1)[coded.indices.fill_null(-1).to_numpy()], levels
        distinct = column.unique().drop_nulls().sort()
        codes = column.replace_strict(distinct.to_list(), range(len(distinct)), default=-1, return_dtype=nw.Int64)
        return codes.fill_null(-1).to_numpy(), np.array(distinct.to_list(), dtype=object)


def as_table(data: Data) -> Table:
    """Return any kind of data that a call takes as a table: an array, a list, a dict, a data frame or a path."""
    if isinstance(data, np.ndarray):
        return _from_array(data)
    if isinstance(data, list | tuple):
        return _from_records(data) if data and isinstance(data[0], Mapping) else _from_array(data)
    if isinstance(data, Mapping):
        return _from_dict(data)
    if isinstance(data, str | os.PathLike):
        from thetahat.data.files import open_file

        return open_file(data)
    return _from_object(data)


def _from_object(data: Any) -> Table:
    """Tell the other libraries' objects apart by their attributes, so that none of the libraries is imported."""
    kind = type(data)
    if callable(getattr(data, "locate", None)):  # a Table already
        return data
    if hasattr(kind, "magnitude") and hasattr(kind, "units"):  # Pint's
        raise DataError("A quantity with units cannot be data. Pass its numbers in one unit, as from .m_as('metre').")
    if hasattr(kind, "dims") and data.ndim in (1, 2):  # xarray's, whose coordinates become the index
        return _from_library(data.to_pandas())
    if hasattr(kind, "__dask_graph__") and data.__dask_graph__() is not None:  # new rows, with as many results
        return as_table(with_decimals(data).compute())
    return _from_library(data)


def as_rows(data: Data, names: Collection[Hashable]) -> Table:
    """Return new rows for a model that reads the columns `names`. One row may be a Series, as from `iloc[0]`."""
    if isinstance(data, tuple) and hasattr(data, "_asdict"):
        return _from_records([data._asdict()])
    table = as_table(data)
    index = getattr(table, "index", None)
    is_series = getattr(data, "ndim", None) == 1
    if is_series and index is not None and any(isinstance(name, str) and name in index for name in names):
        return _from_records([dict(zip(index, np.asarray(data, object), strict=True))])
    return table


def as_column(values: object, name: Hashable) -> Column:
    """Return one column of values as a NumPy array or a Narwhals series. `name` is for messages."""
    table = one_column(values, name)
    return table.stored(table.names[0])


def one_column(values: object, name: Hashable) -> Columns:
    """Return a table of these values alone, with their index if they have one. `name` is for messages."""
    is_one_value = np.isscalar(values) or values is None or isinstance(values, date | time | timedelta)
    table = as_table([values] if is_one_value else values)
    if not isinstance(table, Columns) or len(table.names) != 1:
        raise DataError(f"{name!r} must be one column of values")
    return table


def _from_dict(data: Mapping[Hashable, object]) -> Columns:
    """Return the table of a dict of columns, which must agree in length and index."""
    tables = {name: one_column(values, name) for name, values in data.items()}
    lengths = {name: len(table) for name, table in tables.items()}
    if len(set(lengths.values())) > 1:
        raise DataError(f"The columns differ in length: {lengths}")
    index = next((table.index for table in tables.values() if table.index is not None), None)
    for name, table in tables.items():
        require_aligned(index, table.index, f"Column {name!r}")
    columns = {name: table.stored(table.names[0]) for name, table in tables.items()}
    return Columns(columns, max(lengths.values(), default=0), index)


def _from_records(records: Sequence[Mapping[Hashable, object]]) -> Columns:
    """Return the table of a dict for each row. A key that a row lacks is a missing value."""
    if not all(isinstance(record, Mapping) for record in records):
        raise DataError("Some rows of the data are dicts, and others are not")
    names = dict.fromkeys(name for record in records for name in record)
    return _from_dict({name: [record.get(name) for record in records] for name in names})


def _from_array(data: Any) -> Columns:
    """Return the table of anything that NumPy takes. One column is named "data", and several 0, 1, …."""
    try:
        array = np.asarray(data)
    except ValueError:
        raise DataError("The rows of the data differ in length") from None
    if array.dtype.kind in "US" and not isinstance(data, np.ndarray):
        array = np.array(data, dtype=object)  # or one word would turn the numbers beside it into text
    if type(data) is not np.ndarray and np.ma.is_masked(data):
        gap: Any = np.nan if array.dtype.kind in "biuf" else None  # NumPy's stubs do not allow None
        array = np.where(data.mask, gap, array)
    if array.dtype.names:
        records = np.atleast_1d(array)  # one record is one row
        return Columns({name: records[name] for name in array.dtype.names}, len(records))
    if array.ndim not in (1, 2):
        advice = '. For a grid, pass an xarray DataArray and a dimension, as in dim="time"' if array.ndim else ""
        raise DataError(f"The data has {array.ndim} dimensions; it must be a column or a table{advice}")
    return Columns({"data": array} if array.ndim == 1 else dict(enumerate(array.T)), len(array))


def _from_library(data: Any) -> Columns:
    """Return the table of a data frame or a series, of any library that Narwhals knows."""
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
    if hasattr(data, "to_pylist"):  # an Arrow array or batch of rows, which Narwhals takes only in chunks
        import pyarrow as pa

        return _from_library(pa.chunked_array([data]) if hasattr(data, "type") else pa.table(data))
    if hasattr(data, "__array__") or hasattr(data, "__getitem__"):
        return _from_array(data)
    raise DataError(f"The data is a {type(data).__name__}; it must be an array, a list, a dict, a table or a path")


def _as_numpy(column: Column) -> np.ndarray:
    return column if isinstance(column, np.ndarray) else column.to_numpy()


def _as_cell(value: object) -> float | str:
    if isinstance(value, int):
        return float(Decimal(value))  # which is infinite where the integer is too large
    return float(value) if isinstance(value, numbers.Real | Decimal | np.bool_) else str(value).strip()


def _nested(name: Hashable) -> DataError:
    return DataError(f"Column {name!r} holds lists or other objects that are neither numbers nor labels.")


def _first_cells(column: Column) -> list[object]:
    return column[:SAMPLE].tolist() if isinstance(column, np.ndarray) else column.head(SAMPLE).to_list()


def _are_numbers(cells: list[object]) -> bool:
    """Return whether some objects are numbers, or text such as "$1,200" that stands for numbers."""
    distinct = set(filter(np.isscalar, cells))
    if any(map(_is_number, distinct)):
        return True
    if not any(isinstance(cell, str) and any(map(str.isdigit, cell)) for cell in distinct):
        return False
    from thetahat.data.text.parsing import holds_formatted_numbers

    return holds_formatted_numbers(cells)


def _advice_on_code(code: str) -> str:
    return (
        f"If it is one, replace it with NaN, as in table.replace({code}, np.nan). "
        "If it is data, pass the columns as a dict of NumPy arrays, which are taken as they are."
    )


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool) and value == value
