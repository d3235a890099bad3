"""The cells of some rows, as they are written. Columns go by their place in the row, their field."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np

from thetahat.data.files import arrow
from thetahat.data.text.spelling import GROUPING, MISSING, NUMBER, Cell, as_text, has_mark

if TYPE_CHECKING:
    import pyarrow as pa


class Cells(Protocol):
    """The columns in use of one block of a text file or a sheet, not yet read as numbers or labels."""

    def __len__(self) -> int: ...

    def spellings(self, field: int) -> tuple[np.ndarray, list[Cell]]:
        """Return codes, and the distinct cells in the order in which they first come."""

    def has_marks(self, field: int) -> bool:
        """Return whether a cell has a point or a comma, so that the decimal mark can matter."""

    def has(self, field: int, pattern: str) -> bool:
        """Return whether a cell matches the pattern."""

    def plain_numbers(self, field: int, decimal: str) -> np.ndarray | None:
        """Return the column as numbers if there is a quick way to them, and otherwise None."""


class ListedCells:
    """Cells in Python lists: slow, but any rows can be held."""

    def __init__(self, rows: Iterable[Sequence[Cell]], fields: Sequence[int]) -> None:
        self._columns: dict[int, list[Cell]] = {field: [] for field in fields}
        appends = [(field, column.append) for field, column in self._columns.items()]
        self._length = 0
        for cells in rows:
            self._length += 1
            for field, append in appends:
                append(cells[field])

    def __len__(self) -> int:
        return self._length

    def spellings(self, field: int) -> tuple[np.ndarray, list[Cell]]:
        code_of: dict[Cell, int] = {}
        codes = (code_of.setdefault(cell, len(code_of)) for cell in self._columns[field])
        return np.fromiter(codes, np.int32, len(self)), list(code_of)

    def has_marks(self, field: int) -> bool:
        return any(map(has_mark, self._columns[field]))

    def has(self, field: int, pattern: str) -> bool:
        return any(map(re.compile(pattern).search, map(as_text, self._columns[field])))

    def plain_numbers(self, field: int, decimal: str) -> None:
        return None


class ArrowCells:
    """Cells in Arrow's arrays of text: quick, for blocks whose rows are regular."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table

    @classmethod
    def parse(cls, text: bytes, separator: str, fields: Sequence[int], needed: int, width: int) -> ArrowCells | None:
        """Return the cells, or None unless all rows have one length, of at least `needed`, and none beyond `width`."""
        import pyarrow as pa
        from pyarrow import csv

        first = re.search(rb"[^\n]+", text)
        length = re.sub(rb'"[^"]*"', b"", first[0]).count(separator.encode()) + 1 if first else 0
        if length < needed:
            return None
        beyond = list(map(str, range(width, length)))
        wanted = [*map(str, fields or [0]), *beyond]
        try:
            table = csv.read_csv(
                pa.BufferReader(text),
                csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=[*map(str, range(length))]),
                csv.ParseOptions(delimiter=separator, newlines_in_values=True),
                csv.ConvertOptions(
                    check_utf8=False, include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string())
                ),
            )
        except pa.ArrowInvalid:
            return None
        extras = (cell for name in beyond for cell in table[name].unique().to_pylist())
        return None if any(map(str.strip, extras)) else cls(table)

    def __len__(self) -> int:
        return self._table.num_rows

    def spellings(self, field: int) -> tuple[np.ndarray, list[Cell]]:
        codes, distinct = arrow.encoded(self._column(field))
        return codes, [cell.strip() for cell in distinct.to_pylist()]

    def has_marks(self, field: int) -> bool:
        return self._contains(field, b".") or self._contains(field, b",")

    def has(self, field: int, pattern: str) -> bool:
        import pyarrow.compute as pc

        return bool(pc.any(pc.match_substring_regex(self._column(field), pattern)).as_py())

    def plain_numbers(self, field: int, decimal: str) -> np.ndarray | None:
        import pyarrow as pa
        import pyarrow.compute as pc

        for cells in self._cleanings(field, decimal):
            try:
                values = arrow.floats(cells if decimal == "." else pc.replace_substring(cells, ",", "."))
            except pa.ArrowInvalid:
                continue
            # Arrow takes more for NaN than we do, such as nan(1).
            if np.count_nonzero(np.isnan(values)) == cells.null_count:
                return values
        return None

    def _cleanings(self, field: int, decimal: str) -> Iterator[pa.Array]:
        """Yield the column as it is, without gaps, and without thousands marks. Each costs more than the last."""
        import pyarrow.compute as pc

        cells = self._column(field)
        could_mislead = decimal == "," and self._contains(field, b".")
        if not could_mislead:
            yield cells
        cells = _without_gaps(cells)
        if not could_mislead:
            yield cells
        if pc.all(pc.match_substring_regex(cells, f"^(?:{NUMBER[decimal].pattern})$")).as_py():
            for mark in GROUPING[decimal]:
                cells = pc.replace_substring(cells, mark, "") if self._contains(field, mark.encode()) else cells
            yield cells

    def _column(self, field: int) -> pa.Array:
        return arrow.joined(self._table[str(field)])

    def _contains(self, field: int, mark: bytes) -> bool:
        return mark in self._column(field).buffers()[2].to_pybytes()


def _without_gaps(column: pa.Array) -> pa.Array:
    """Return cells without padding, and null where they say that a value is missing."""
    import pyarrow as pa
    import pyarrow.compute as pc

    cells = pc.ascii_trim_whitespace(column)
    offsets = np.cumsum([0, *map(len, MISSING)], dtype=np.int32)  # pa.array would import pandas
    words = pa.StringArray.from_buffers(len(MISSING), pa.py_buffer(offsets), pa.py_buffer("".join(MISSING).encode()))
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), words), pa.nulls(len(cells), pa.string()), cells)
