"""A sheet of a workbook. Its blocks are runs of rows."""

import datetime
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import python_calamine as calamine

from thetahat.data.files import totals
from thetahat.data.files.blocked import block_rows
from thetahat.data.files.cells import Cells, ListedCells
from thetahat.data.files.layout import Row, find_header
from thetahat.data.files.source import NoRows, Source
from thetahat.data.files.unsaved import Address, unsaved_formulas
from thetahat.data.files.written import SAMPLE, Span, WrittenTable, with_advice_to_skip
from thetahat.data.text.spelling import Cell, as_text, folded
from thetahat.errors import DataError, unknown


class Sheet(WrittenTable):
    """An open sheet. It is read whole, and a span counts its rows that are not empty."""

    def __init__(self, source: Source) -> None:
        self.source = source
        with _workbook(source) as book:
            self._sheet = _chosen(book, source.title, source.options.sheet)
        rows = [Row(index, index + 1, [*map(as_text, cells)]) for index, cells in self._filled[:SAMPLE]]
        if not rows:
            raise NoRows(f"Sheet {self._sheet!r} of {source.title} has no rows of data.")
        # The columns to the left and right of the table are not counted, and are not its own.
        left = min(next(field for field, cell in enumerate(row.cells) if cell) for row in rows)
        header = find_header([Row(row.start, row.end, row.cells[left:]) for row in rows])
        self._skip = sum(row.start < header.end for row in rows) if header else 0
        self._unsaved = self._first_unsaved(header.end if header else source.options.skip)
        if self._unsaved and not self.head:
            raise self._unsaved_error(min(self._unsaved.values()))
        names = next(row.cells for row in rows if row.start == header.start) if header else [""] * len(rows[0].cells)
        super().__init__(source, names)

    @cached_property
    def head(self) -> list[list[Cell]]:
        return [cells for _, cells in self._filled[self._skip : self._skip + SAMPLE]]

    @property
    def head_is_whole(self) -> bool:
        return len(self._filled) <= self._skip + SAMPLE

    def cells(self, names: Sequence[Hashable]) -> int:
        return (len(self._filled) - self._skip) * len(names)

    def spans(self, names: Sequence[Hashable]) -> list[Span]:
        size, stop = block_rows(names), len(self._filled)
        return [(start, min(start + size, stop)) for start in range(self._skip, stop, size)]

    def parse(self, span: Span, fields: Sequence[int]) -> Cells:
        rows = [cells for _, cells in self._filled[slice(*span)]]
        for row, cells in enumerate(rows):
            if label := totals.total_label(cells):
                raise totals.total_row(self.place(span, row), repr(label))
        return ListedCells(rows, fields)

    def place(self, span: Span, row: int) -> str:
        return f"row {self._filled[span[0] + row][0] + 1} of sheet {self._sheet!r}{self.source.suffix}"

    def last_rows(self, span: Span) -> list[list[Cell]]:
        return [cells for _, cells in self._filled[max(span[0], span[1] - totals.FOOTER_ROWS) : span[1]]]

    def no_column(self, name: Hashable) -> DataError:
        error = super().no_column(name)
        for above, cells in self._filled[self._skip : self._skip + SAMPLE]:
            if folded(name) in map(folded, cells):
                return with_advice_to_skip(str(error), "row", above)
        return error

    def require_readable(self, name: Hashable) -> None:
        if address := self._unsaved.get(self.field(name)):
            raise self._unsaved_error(address)

    def _first_unsaved(self, first_row: int) -> dict[int, Address]:
        """Return the first formula without a result, for each field that has any."""
        first: dict[int, Address] = {}
        with self.source.open() as stream:
            for address in unsaved_formulas(stream, self._sheet):
                if address.row >= first_row:
                    first.setdefault(address.field, address)
        return first

    def _unsaved_error(self, address: Address) -> DataError:
        return DataError(
            f"Cell {address.name} of sheet {self._sheet!r}{self.source.suffix} has a formula without a saved result. "
            "Open the workbook in a spreadsheet program, and save it."
        )

    def takes_point_for_decimal(self, has_three_digit_cells: Callable[[], bool]) -> bool:
        return not has_three_digit_cells()

    @cached_property
    def _filled(self) -> list[tuple[int, list[Cell]]]:
        """The rows that are not empty, each with the number of rows above it."""
        with _workbook(self.source) as book:
            try:
                sheet = book.get_sheet_by_name(self._sheet, load_merged_cells=True)
                merges = sheet.merged_cell_ranges
            except calamine.MergedCellsNotSupported:  # in ODS
                sheet, merges = book.get_sheet_by_name(self._sheet, load_merged_cells=False), []
            rows = self._values(sheet)
        converted = ([*map(_cell, row)] for row in rows)
        filled = {index: cells for index, cells in enumerate(converted) if cells.count("") < len(cells)}
        for (top, left), (bottom, right) in merges:  # a label that stands beside several rows is on each
            if left == right and top in filled and left < len(filled[top]):
                for index in filter(filled.__contains__, range(top + 1, bottom + 1)):
                    filled[index][left] = filled[top][left]
        return [(index, cells) for index, cells in filled.items() if index >= self.source.options.skip]

    def _values(self, sheet: calamine.CalamineSheet) -> Sequence[Sequence[object]]:
        try:
            return sheet.to_python(skip_empty_area=False, preserve_errors=True)
        except BaseException as error:
            if not isinstance(error, OverflowError) and type(error).__name__ != "PanicException":  # Rust's overflow
                raise
            raise DataError(
                f"Sheet {self._sheet!r} of {self.source.title} has a number that is too large for its format, a "
                "duration. Give the cells that show as #### the format General."
            ) from None


@contextmanager
def _workbook(source: Source) -> Iterator[calamine.CalamineWorkbook]:
    with source.open() as stream:
        try:
            with calamine.CalamineWorkbook.from_filelike(stream) as book:
                yield book
        except calamine.CalamineError as error:
            raise DataError(
                f"Cannot read {source.title} as a workbook ({error}). Unpack a zip archive, and remove a password."
            ) from error


def _chosen(book: calamine.CalamineWorkbook, title: str, sheet: str | int | None) -> str:
    """Return the name of the sheet that is meant. A name wins over a number, for sheets are often named after years."""
    names = book.sheet_names
    if sheet is None:
        shown = (each.name for each in book.sheets_metadata if _is_shown_worksheet(each))
        filled = [name for name in shown if book.get_sheet_by_name(name, load_merged_cells=False).start is not None]
        if len(filled) > 1:
            listed = ", ".join(map(repr, filled))
            raise DataError(f"{title} has {len(filled)} sheets with data: {listed}. Choose one with --sheet.")
        if not filled:
            raise NoRows(f"{title} has no rows of data.")
        return filled[0]
    for spell in (str, lambda name: str(name).strip().casefold()):
        for name in names:
            if spell(name) == spell(sheet):
                return name
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(names):
        return names[int(sheet) - 1]
    raise DataError(f"In {title}: {unknown('--sheet', sheet, names)}")


def _is_shown_worksheet(sheet: calamine.SheetMetadata) -> bool:
    return sheet.typ == calamine.SheetTypeEnum.WorkSheet and sheet.visible == calamine.SheetVisibleEnum.Visible


def _cell(value: object) -> Cell:
    """Return a cell as a float, or as the text that a CSV file would have for it."""
    if isinstance(value, float):
        return value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int):
        return float(value)
    if isinstance(value, calamine.CellError):
        return value.value
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value).strip()
