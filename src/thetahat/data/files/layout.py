"""Find the table in the first lines of a text file.

The libraries' sniffers are not asked: they take rows that do not fit for titles, and 1,5 for two columns.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from statistics import mode
from typing import NamedTuple

from thetahat.data.files.cutting import LONGEST_CELL
from thetahat.data.files.units import describes_columns
from thetahat.data.text.spelling import bare_readings, has_mark, mostly, readings
from thetahat.errors import DataError

SEPARATORS = "\t;|, "
ONE_COLUMN = "\x1f"  # a separator that text does not contain
COMMENT = re.compile(r"#[\s#]|sep=.$|\s*$")
WORD_VALUE = re.compile(r"NA|N/A|n/a|#N/A|NaN|nan|null|NULL|(?i:true|false)")  # not Na, which is sodium
SPOILT_NUMBER = re.compile(r"[~≈(]+ ?-?[\d.,]+\)?|-?\d+[.,]\d+([.,]\d+|[*?]| ?[a-z]+)")  # no name for a lone column
HEADING_NUMBER = re.compile(r"\(\d+\)")
YEAR = re.compile(r"(19|20)\d\d")
MOST_DETAILS = 30  # rows
FEWEST_BELOW = 8  # rows of fractions, which make whole numbers above them suspect


def _is_value(cell: str) -> bool:
    """Return whether a cell is a number. Above the data, (1) and (2024) are more often headings than negative."""
    return bool(readings(cell)) and not HEADING_NUMBER.fullmatch(cell)


class Row(NamedTuple):
    """A row's cells, and the lines that it takes up: more than one if a quoted cell has a line break."""

    start: int  # the number of lines above it
    end: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


@dataclass(frozen=True)
class Layout:
    """How a text file's table is written."""

    separator: str
    header: list[str]  # "" for a column without a name
    skip: int  # lines above the data


def split(lines: Iterable[str], separator: str, start: int = 0) -> Iterator[Row]:
    """Yield the rows that are not empty, with their cells stripped of padding. `start` lines stand above these."""
    if separator == " ":
        lines = map(unaligned, lines)
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    first = start
    try:
        for cells in reader:
            end = first + reader.line_num
            if any(stripped := [cell.strip() for cell in cells]):
                yield Row(start, end, stripped)
            start = end
    except csv.Error as error:
        raise DataError(f"A row has a stray quotation mark or is not text ({error}).") from error


def unaligned(text: str) -> str:
    """Return columns that are lined up with runs of spaces, with one space between them."""
    return re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]+", " ", text))


def find_layout(lines: list[str], decimal: str | None) -> Layout:
    """Return the separator, the header and the start of the data, from a file's first lines."""
    top = next((index for index, line in enumerate(lines) if not COMMENT.match(line)), len(lines))
    separator = _separator(lines[top:], decimal)
    rows = list(split(lines[top:], separator, top))
    if not rows:
        return Layout(separator, [], top)
    if header := find_header(rows, may_count=not top):
        below = [row for row in rows if row.start >= header.end]
        unnamed = [""] if _has_row_names(header, below, lines, separator) else []
        return Layout(separator, unnamed + header.cells, header.end)
    width = len(rows[0].cells)
    for comment in split([line.removeprefix("# ") for line in lines[:top][-1:]], separator):
        if comment.filled == width > 1:  # as numpy.savetxt writes a header
            return Layout(separator, comment.cells, top)
    return Layout(separator, [""] * width, top)


def _has_row_names(header: Row, rows: list[Row], lines: list[str], separator: str) -> bool:
    """Return whether each row begins with a name that the header leaves out, as R's write.table has it."""
    names = [row.cells[0] for row in rows]
    if not rows or any(len(row.cells) != len(header.cells) + 1 for row in rows) or len(set(names)) < len(names):
        return False
    if not all(header.cells) or not any(row.cells[-1] for row in rows):  # a separator at the end of the line
        return False
    if all(lines[row.start].startswith('"') for row in rows):
        return True
    if separator == ",":  # the extra cell may come of a decimal comma
        return False
    if all(map(str.isdecimal, names)):
        return all(int(name) < int(following) for name, following in pairwise(names))
    return separator != " " and not any(map(_is_value, names))  # or it may come of a space in a label


def table_start(lines: list[str], layout: Layout) -> int | None:
    """Return how many lines stand above the table, if the layout does not fit and a table begins further down."""
    rows = [row.cells for row in split(lines[layout.skip :], layout.separator)]
    width = max((field + 1 for field, name in enumerate(layout.header) if name), default=len(layout.header))
    fits = all(len(cells) >= width and not any(cells[len(layout.header) :]) for cells in rows)
    if fits and any(_is_value(cell) for cells in rows[:MOST_DETAILS] for cell in cells):
        return None
    tables = [table for separator in SEPARATORS for table in _tables(lines, separator)]
    longest = max(tables, key=len, default=None)
    return longest[0].start if longest and longest[0].start >= layout.skip and len(longest) > 2 else None


def _tables(lines: list[str], separator: str) -> Iterator[list[Row]]:
    """Yield the runs of rows of one width that begin with a header, and have numbers below it."""
    try:
        rows = list(split(lines, separator))
    except DataError:
        return
    for width, alike in groupby(rows, key=lambda row: len(row.cells)):
        run = list(alike)
        first = next((index for index, row in enumerate(run) if _values(row)), 0)
        if width > 1 and first > 0 and mostly(bool(_values(row)) for row in run[first:]):
            yield run[first - 1 :]


def _separator(lines: list[str], decimal: str | None) -> str:
    """Return the separator, among those that split most rows, that leaves the most digits in readable numbers."""
    scores: dict[str, tuple[int, int]] = {}
    for separator in SEPARATORS:
        if separator == " " and scores:
            break
        try:
            rows = [row.cells for row in split(lines, separator)]
        except DataError:
            continue
        digits = sum(len(cell) for cells in rows for cell in cells if _is_value(cell))
        splits = [len(cells) > 1 for cells in rows]
        if mostly([*splits, True]) and any(splits) and (digits or separator != " "):
            scores[separator] = digits, sum(splits)
    best = max(scores, key=scores.__getitem__, default=ONE_COLUMN)
    return ONE_COLUMN if best in ", " and _is_inside_numbers(best, lines, decimal) else best


def _is_inside_numbers(mark: str, lines: list[str], decimal: str | None) -> bool:
    """Return whether lines such as 1,5 or 1 234 are one number each."""
    texts = [line.strip() for line in lines if line.strip()]
    first = next((index for index, text in enumerate(texts) if _is_value(text)), len(texts))
    if not mostly(map(_is_value, texts[first:])) or any(_is_value(text.split(mark)[0]) for text in texts[:first]):
        return False
    heading = texts[first - 1].rstrip(mark) if first else None
    if decimal == "," or (heading and mark not in heading):
        return True
    if heading and mark == "," and ", " not in heading:
        return False
    if not all(mark in text for text in texts[first:] if _is_value(text)):
        return True
    if decimal is None:
        raise DataError(
            f"A line such as {texts[first]!r} may be one number or several columns. "
            "Use --decimal ',' for one number or --decimal '.' for columns."
        )
    return False


def find_header(rows: list[Row], may_count: bool = True) -> Row | None:
    """Return the row of names, with its `end` beyond any rows of units that follow it, or None.

    With `may_count`, a first row of 0, 1, 2 may be a header.
    """
    header = _row_of_names(rows, may_count)
    if header is None:
        return None
    below = [row for row in rows if row.start >= header.end]
    while below[1:] and describes_columns(below[0].cells, [row.cells for row in below[1:MOST_DETAILS]]):
        header = header._replace(end=below.pop(0).end)
    return header


def _row_of_names(rows: list[Row], may_count: bool) -> Row | None:
    """Return the fullest row of words above the data. Titles are narrower than it, or set off by an empty line."""
    rows = rows[_details(rows) :]
    width, filled = mode(len(row.cells) for row in rows), mode(row.filled for row in rows)
    best: Row | None = None
    best_rank = (0, 0)
    paragraph = 0  # among equally full rows, one below an empty line wins
    for index, row in enumerate(rows):
        if index > 0 and row.start > rows[index - 1].end:
            paragraph += 1
        below = rows[index + 1].cells if index + 1 < len(rows) else []
        is_bare = width == 1 or (best is not None and not best.cells[0])  # so that a spoilt row could outrank it
        values = _values(row) or [cell for cell in row.cells if is_bare and SPOILT_NUMBER.fullmatch(cell)]
        only_titles_above = best is None or not any(best.cells[1:])
        if only_titles_above and _names_by_notation(row, values, rows[index + 1 :]):
            values = []
        if not values or (only_titles_above and _names_columns(row.cells, values, below)):
            if (rank := (min(row.filled, width), paragraph)) > best_rank:
                best, best_rank = row, rank
        elif row.filled >= filled and not row.cells[0].endswith(":"):
            return row if best is None and may_count and _counts_columns(row, rows[index + 1 :]) else best
    return max(rows, key=lambda row: _fullness(row, width)) if best else None


def _values(row: Row) -> list[str]:
    return [cell for cell in row.cells if _is_value(cell) or WORD_VALUE.fullmatch(cell)]


def _names_by_notation(row: Row, values: list[str], below: list[Row]) -> bool:
    """Return whether cells such as 95% or >=65 are names: others stand beside them, and bare numbers below."""
    if not values or any(bare_readings(cell) or not _is_value(cell) for cell in values):
        return False
    are_limits = all(cell.startswith(("<", "≤")) for cell in values)  # as those of a clean sample are
    if len(values) == row.filled and (are_limits or len(set(values)) < 2):
        return False
    fields = [field for field, cell in enumerate(row.cells) if cell in values]
    under = [each.cells[field] for each in below for field in fields if field < len(each.cells)]
    is_bare = [bool(bare_readings(cell)) for cell in under if _is_value(cell)]
    return bool(is_bare) and all(is_bare)


def _fullness(row: Row, width: int) -> int:
    """Return how many cells a row fills, allowing for the empty one that begins the header of a table with an index."""
    return width if width > 2 and len(row.cells) == width and all(row.cells[1:]) else min(row.filled, width)


def _details(rows: list[Row]) -> int:
    """Return how many rows such as "Station,12345" stand above an empty line and a header."""
    keys, has_begun = set(), False
    for index, (row, after, below) in enumerate(zip(rows[:MOST_DETAILS], rows[1:], rows[2:], strict=False)):
        is_key = row.cells[0] not in keys and not any(map(str.isdigit, row.cells[0]))  # unlike a group or a date
        is_detail = is_key and (has_begun or bool(_values(row)))
        if row.filled > 2 or _is_value(row.cells[0]) or (row.filled == 2 and not is_detail):
            break
        keys.add(row.cells[0])
        has_begun |= row.filled == 2
        if has_begun and after.start > row.end and not _values(after) and _names_columns(after.cells, [], below.cells):
            return index + 1
    return 0


def _counts_columns(row: Row, below: list[Row]) -> bool:
    """Return whether a first row of 0, 1, 2 is the header that pandas gives columns without names."""
    if row.cells != [*map(str, range(len(row.cells)))] or len(below) < FEWEST_BELOW:
        return False
    enough = mostly if len(row.cells) > 2 else all
    if not any(enough(map(has_mark, column)) for column in zip(*(each.cells for each in below), strict=False)):
        return False
    if len(row.cells) <= 2:
        raise DataError(
            f"The first row, {', '.join(row.cells)}, may be data or a header as pandas writes it. "
            "Put a row of names above it if it is data, or else in its place."
        )
    return True


def _names_columns(cells: list[str], values: list[str], below: list[str]) -> bool:
    """Return whether a row with numbers is a header all the same, as "id,10,20" and "site,2020,2021" are."""
    words = [cell not in values and cell != "" for cell in cells]
    if any(word and _is_value(under) for word, under in zip(words, below, strict=False)):
        return True
    pandas_default = cells == ["", *map(str, range(len(cells) - 1))] and any(below[:1])
    return pandas_default or (any(words) and len(set(values)) > 1 and all(map(YEAR.fullmatch, values)))
