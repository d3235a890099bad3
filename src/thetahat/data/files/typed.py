"""A block whose columns have Arrow types."""

import re
from collections.abc import Hashable
from functools import partial

import numpy as np
import pyarrow as pa

from thetahat.data.files import arrow
from thetahat.data.files.blocked import LONG_DECIMAL, TEXT, Block, FileTable, held_as, text_labels
from thetahat.data.files.options import MissingValues, advice_on_code
from thetahat.data.sentinels import SCREENED, refuse_sentinels
from thetahat.data.table import Bounds, Labels
from thetahat.data.text.parsing import TextColumn
from thetahat.errors import DataError

FLOAT_DIGITS = 15  # that a float is sure to keep


class TypedBlock(Block):
    """Some columns of a Parquet file at its `rows`, as a `Table`."""

    def __init__(
        self, file: FileTable, columns: dict[Hashable, pa.ChunkedArray], rows: range, missing: MissingValues
    ) -> None:
        super().__init__(file)
        self._file = file
        self._columns = columns
        self._rows = rows
        self._missing = missing

    def __len__(self) -> int:
        return len(self._rows)

    def numbers(self, name: Hashable) -> np.ndarray:
        column = self._columns[self.find(name)]
        if column.null_count == len(column):
            return np.full(len(column), np.nan)
        if _is_text(column.type):
            text = self._text(name)
            return self._without_codes(name, text.numbers(text.shown_mark()))
        if level_type(column.type).kind not in "biufc":
            row, cell = next((row, cell) for row, cell in enumerate(column) if cell.is_valid)
            raise DataError(
                f"Column {self.find(name)!r} must hold numbers, but its type is {_plain(column.type)} "
                f"({self.locate(row)} is {_spelled(cell.as_py())!r})."
            )
        return self._without_codes(name, arrow.floats(_decoded(column)))

    def bounds(self, name: Hashable) -> Bounds:
        if _is_text(self._columns[self.find(name)].type) and (limits := self._text(name).shown_limits()):
            return limits
        values = self.numbers(name)
        return values, values

    def stored(self, name: Hashable) -> pa.Array:
        """Return a column as the file has it, to be copied to another."""
        return self._columns[self.find(name)].combine_chunks()

    def _text(self, name: Hashable) -> TextColumn:
        codes, levels = self.labels(name)
        return TextColumn(self.find(name), codes, levels.tolist(), self.locate)

    def _without_codes(self, name: Hashable, values: np.ndarray) -> np.ndarray:
        """Return the values with NaN for the user's codes, and refuse what looks like another code."""
        name = self.find(name)
        missing = self._missing.of(name)
        values = missing.without_values(values)
        if not missing.is_complete:
            advice = partial(advice_on_code, name)
            refuse_sentinels(values, lambda row: f"Column {name!r}, {self.locate(row)}", advice, SCREENED)
        return values

    def labels(self, name: Hashable) -> Labels:
        column = self._columns[self.find(name)]
        kind = self._file.level_type(name)
        if column.null_count == len(column):
            return np.full(len(column), -1, dtype=np.intp), np.empty(0, held_as(kind))
        try:
            labels = _text_labels(column) if kind == TEXT else _typed_labels(column, kind)
        except pa.ArrowNotImplementedError:
            raise DataError(f"Column {self.find(name)!r} cannot be labels: its type is {column.type}.") from None
        return self._missing.of(self.find(name)).without_labels(*labels)

    def locate(self, row: int) -> str:
        return self._file.locate(self._rows[row])


def level_type(stored: pa.DataType) -> np.dtype:
    """Return the NumPy dtype for the levels of a column of this Arrow type."""
    kind = _plain(stored)
    if pa.types.is_boolean(kind) or pa.types.is_integer(kind):
        return np.dtype(str(kind))
    if pa.types.is_decimal(kind) and kind.precision > FLOAT_DIGITS:
        return LONG_DECIMAL
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return np.dtype(np.float32 if kind == pa.float32() else np.float64)
    if pa.types.is_date(kind):
        return np.dtype("datetime64[D]")
    if pa.types.is_duration(kind):
        return np.dtype(f"timedelta64[{kind.unit}]")
    return np.dtype(f"datetime64[{kind.unit}]") if pa.types.is_timestamp(kind) else TEXT


def _is_text(stored: pa.DataType) -> bool:
    return _plain(stored) in (pa.string(), pa.large_string(), pa.string_view())


def _plain(kind: pa.DataType) -> pa.DataType:
    """Return the type of a column's values, whichever way they are laid out."""
    if pa.types.is_dictionary(kind):
        return kind.value_type
    if isinstance(kind, pa.BaseExtensionType):
        return kind.storage_type
    return {"halffloat": pa.float32(), "date64[ms]": pa.date32()}.get(str(kind), kind)


def _decoded(column: pa.ChunkedArray) -> pa.Array:
    """Return a column as one array of its plain type, with decimals as floats."""
    kind = _plain(column.type)
    if pa.types.is_decimal(kind):
        return arrow.joined(column.cast(pa.string()).cast(pa.float64()))  # through text, a decimal is rounded once
    return arrow.joined(column if column.type == kind else column.cast(kind))


def _text_labels(column: pa.ChunkedArray) -> Labels:
    """Return the codes and levels of a column whose labels are taken as text."""
    if pa.types.is_dictionary(column.type):  # which may list values that these rows do not have
        coded = arrow.joined(column)
        codes, used = arrow.encoded(coded.indices)
        distinct = coded.dictionary.take(used)
    else:
        codes, distinct = arrow.encoded(_decoded(column))
    if distinct.type == pa.time64("ns"):  # which Python's times would round
        cells = [re.sub(r"(\.0{6})?000$", "", text) for text in distinct.cast(pa.string()).to_pylist()]
    else:
        cells = distinct.to_pylist()
    codes, levels = text_labels(codes, [_spelled(cell) for cell in cells])
    return codes.astype(np.intp), levels


def _typed_labels(column: pa.ChunkedArray, kind: np.dtype) -> Labels:
    """Return the codes and sorted levels of a column of numbers, truth values, dates or durations."""
    codes, distinct = arrow.encoded(arrow.joined(column) if kind == LONG_DECIMAL else _decoded(column))
    if getattr(distinct.type, "tz", None):  # Python's own times are equal in the hour that autumn repeats
        values = distinct.to_pandas().to_numpy(object)
    elif held_as(kind) == TEXT:
        values = np.array(distinct.to_pylist(), object)
    else:
        stored = np.uint8 if kind.kind == "b" else kind
        values = arrow.values_of(distinct.cast(pa.from_numpy_dtype(stored)), stored, 0).astype(kind)
    is_present = values == values  # not NaN
    recoding = np.full(len(values) + 1, -1, dtype=np.intp)
    levels, recoding[:-1][is_present] = np.unique(values[is_present], return_inverse=True)
    return recoding[codes], levels


def _spelled(cell: object) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return "" if cell is None else str(cell)
