"""A delimited text file as a Table."""

import math
import re
from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import islice
from typing import IO

import numpy as np

from thetahat.data.database import Database, position, quoted, quoted_path, tidy
from thetahat.data.layout import Row, find_layout, split, unaligned
from thetahat.data.spelling import GROUPING, MISSING, NUMBER, TRUTHS, is_number, mostly, readings
from thetahat.errors import DataError

SAMPLE = 500  # lines or cells that settle a layout or a spelling; every row is then held to it
MAX_STORED_COLUMNS = 8  # wider files are scanned again for each column, not kept in memory
PADDING = quoted("".join(filter(str.isspace, map(chr, range(0x3001)))))  # what str.strip removes
TOTAL = r"(?i)\W*(grand |sub-? ?)?totals?\W*"
LABEL_COLUMNS = 20  # how far to the right every row is searched for TOTAL
LAST_ROW_SUMMARY = re.compile(r"(?i)totals?\b.*|.* total|(sum|summe|somme|suma|gesamt|totaal|totale|mean|average):?")
END_MARK = "\x1d"  # a last row of our own: DuckDB silently drops all that follows an unclosed quotation mark
DATA, END, EMPTY, RAGGED, SUMMARY = range(5)
DATA_ONLY = f"WHERE kind = {DATA}"


class TextFile:
    def __init__(self, database: Database, text: IO[str], decimal: str | None) -> None:
        head = list(islice(text, SAMPLE))
        head[:1] = [line.lstrip("\ufeff") for line in head[:1]]
        if any("\0" in line for line in head):
            raise DataError(f"{database.title} has NUL bytes, so it is not text. If it is UTF-16, use --encoding.")
        self._database, self._decimal = database, decimal
        self._layout = layout = find_layout(head, decimal)
        self._head = [row.cells for row in split(head[layout.skip :], layout.separator)]
        if not self._head:
            raise DataError(f"{database.title} has no rows of data.")
        used = {index for cells in self._head for index, cell in enumerate(cells) if cell}
        self._fields = [index for index, name in enumerate(layout.header) if name or index in used]
        self.names: list[Hashable] = [tidy(layout.header[index]) or f"column{index + 1}" for index in self._fields]

        # DuckDB gets the data alone, in UTF-8 with one kind of line end.
        self._body = database.folder / "body"
        with self._body.open("w", encoding="utf-8", newline="") as body:
            chunk = "".join(head[layout.skip :])
            while chunk:
                body.write(unaligned(chunk, layout.separator))
                chunk = text.read(1 << 18) + text.readline()
            body.write(f"\n{END_MARK}\n")
        self._load()

    def __len__(self) -> int:
        return self._length

    def find(self, name: Hashable) -> Hashable:
        return self.names[position(name, self.names)]

    def numbers(self, name: Hashable) -> np.ndarray:
        column = self._column(name)
        if mostly(cell.lower() in TRUTHS for cell in self._sample(column)):
            cast, requirement = _truth(column), "true or false"
        else:
            decimal = self._decimal or self._decimal_mark(name)
            cast, requirement = _number(column, decimal), f"a number like 12{decimal}5"
        values = self._database.column(cast, DATA_ONLY)
        if np.ma.is_masked(values):
            index = int(np.ma.getmaskarray(values).argmax())
            cell = self._database.column(column, f"{DATA_ONLY} LIMIT 1 OFFSET {index}")[0].strip()
            hint = " Check the decimal mark, which --decimal sets." if is_number(cell) else ""
            where = f"Column {self.find(name)!r}, {self.locate(index)}"
            raise DataError(f"{where}: {cell!r} must be {requirement}, or empty.{hint}")
        values = np.ma.getdata(values)
        if _ends_with_its_sum(values):
            raise _total_row(self.locate(len(values) - 1), f"its {self.find(name)!r} is the sum of the rows above")
        return values

    def labels(self, name: Hashable) -> tuple[np.ndarray, np.ndarray]:
        return self._database.text_labels(self._column(name), DATA_ONLY)

    def is_numeric(self, name: Hashable) -> bool:
        cells = self._sample(self._column(name))
        return bool(cells) and not mostly(not (is_number(cell) or cell.strip().lower() in TRUTHS) for cell in cells)

    def locate(self, row: int) -> str:
        return f"line {next(islice(self._rows(), row, None)).start + 1}"

    def _column(self, name: Hashable) -> str:
        return f"c{self._fields[position(name, self.names)]}"

    def _rows(self, strict: bool = False) -> Iterator[Row]:
        """The slow way through the file, which knows line numbers. Only messages need it."""
        with self._body.open(encoding="utf-8") as body:
            yield from split(body, self._layout.separator, self._layout.skip, strict)

    def _sample(self, column: str, condition: str = "true") -> list[str]:
        clauses = f"{DATA_ONLY} AND {condition} AND lower({_trimmed(column)}) NOT IN {MISSING} LIMIT {SAMPLE}"
        return list(self._database.column(_trimmed(column), clauses))

    def _load(self) -> None:
        """Make `cells`, and check that each of its rows is data or empty."""
        width = len(self._layout.header)
        columns = [f"c{index}" for index in range(max(width, *map(len, self._head)) + 1)]
        total = " OR ".join(
            f"((contains({each}, 'otal') OR contains({each}, 'OTAL')) AND regexp_full_match({each}, '{TOTAL}'))"
            for each in columns[: min(width, LABEL_COLUMNS)]
        )
        kind = f"""CASE WHEN c0 = '{END_MARK}' THEN {END} WHEN {_all_empty(columns)} THEN {EMPTY}
            WHEN {total} THEN {SUMMARY}
            WHEN c{self._fields[-1]} IS NULL OR NOT ({_all_empty(columns[width:])}) THEN {RAGGED} ELSE {DATA} END"""
        for parallel in (True, False):  # DuckDB cannot pad rows in parallel once a cell has a line break
            # With a null string that never occurs, NULL means that a row ended early.
            source = f"""read_csv({quoted_path(self._body)}, columns = {dict.fromkeys(columns, "VARCHAR")},
                auto_detect = false, header = false, delim = {quoted(self._layout.separator)}, quote = '"',
                escape = '"', nullstr = '\x1e', null_padding = true, parallel = {parallel},
                hive_partitioning = false)"""
            try:
                self._database.run(f"""CREATE OR REPLACE {"TABLE" if width <= MAX_STORED_COLUMNS else "VIEW"} cells
                    AS SELECT {", ".join(columns[:width])}, ({kind})::TINYINT AS kind FROM {source}""")
                kinds = self._database.column("kind")
                break
            except DataError:
                if not parallel:
                    self._refuse_malformed_row(strict=True)
                    raise
        self._length = int(np.count_nonzero(kinds == DATA))
        if END not in kinds[-1:] or kinds.max() > EMPTY:
            self._refuse_malformed_row(strict=END not in kinds[-1:])
            raise DataError(f"Cannot split {self._database.title} into columns. Check its quotation marks.")
        self._refuse_closing_summary(columns[:width], int(np.flatnonzero(kinds == DATA)[-1]))

    def _refuse_malformed_row(self, strict: bool = False) -> None:
        width = len(self._layout.header)
        for start, _, cells in self._rows(strict):
            for label in filter(re.compile(TOTAL, re.ASCII).fullmatch, cells):
                raise _total_row(f"line {start + 1}", repr(label))
            if len(cells) <= self._fields[-1] or any(cells[width:]):
                raise DataError(
                    f"The table has {width} column(s), but line {start + 1} has {len(cells)}: {cells}. "
                    "Fix or delete that line; a value that contains the separator needs quotation marks."
                )

    def _refuse_closing_summary(self, columns: list[str], last: int) -> None:
        """Refuse "Mean" or "Total flow" in the last row, unless other rows show it to be an ordinary label."""
        for column, (cell,) in zip(columns, self._database.run(f"FROM cells LIMIT 1 OFFSET {last}"), strict=False):
            is_summary = isinstance(cell, str) and LAST_ROW_SUMMARY.fullmatch(cell.strip())
            if is_summary and len(self._sample(column, f"{column} = {quoted(cell)}")) == 1:
                raise _total_row(self.locate(self._length - 1), repr(cell.strip()))

    def _decimal_mark(self, name: Hashable) -> str:
        """The mark that the column shows, or else the rest of the file. 1.234 and 1,234 alone show none."""
        column, separator = self._column(name), self._layout.separator
        cells = self._sample(column, f"(contains({column}, '.') OR contains({column}, ','))")
        votes = Counter(map(readings, cells))
        doubtful = [cell for cell in cells if readings(cell) == ".,"]
        # Outside semicolon files 1.234 is ordinary, unless it stands among the likes of 987.
        if separator == "," or (separator != ";" and not any(re.fullmatch(r"\d{3}", c) for c in self._sample(column))):
            votes["."] += sum("." in cell for cell in doubtful)
        if votes["."] or votes[","] or not doubtful:
            return "," if votes[","] > votes["."] else "."
        shown = {readings(cell) for cells in self._head for cell in cells} & {".", ","}
        if len(shown) == 1:
            return shown.pop()
        cell = doubtful[0]
        line = self.locate(int(self._database.column(f"{_trimmed(column)} = {quoted(cell)}", DATA_ONLY).argmax()))
        mark, other = ".," if "." in cell else ",."
        raise DataError(
            f"Column {self.find(name)!r}, {line}: {cell!r} may be {cell.replace(mark, '')} or have three "
            f"decimals. Use --decimal '{other}' for the first reading or --decimal '{mark}' for the second."
        )


def _trimmed(column: str) -> str:
    return f"trim({column}, {PADDING})"


def _all_empty(columns: list[str]) -> str:
    # Trimming is slow, so the first two cases spare ordinary rows.
    joined = f"concat({', '.join(columns)})"
    return f"""CASE WHEN {columns[0]} BETWEEN '!' AND '~' THEN false WHEN {joined} = '' THEN true
        ELSE {_trimmed(joined)} = '' END"""


def _number(column: str, decimal: str) -> str:
    """SQL for a cell's value, NULL if it has none. DuckDB's cast goes first, but it would accept 1_0 and +-1."""
    plain = column if decimal == "." else f"replace({column}, ',', '.')"
    odd = " OR ".join(f"contains({column}, '{mark}')" for mark in ("_", "+-", *("." if decimal == "," else "")))
    cell = _trimmed(column)
    ungrouped = f"translate({cell}, {quoted(decimal + '−' + GROUPING[decimal])}, '.-')"
    grouped = f"CASE WHEN regexp_full_match({cell}, {quoted(NUMBER[decimal].pattern)}) THEN {ungrouped} END"
    return f"""coalesce(CASE WHEN NOT ({odd}) THEN try_cast({plain} AS DOUBLE) END,
        {_missing(column)}, try_cast({grouped} AS DOUBLE))"""


def _truth(column: str) -> str:
    return f"CASE lower({_trimmed(column)}) WHEN 'true' THEN 1 WHEN 'false' THEN 0 ELSE {_missing(column)} END"


def _missing(column: str) -> str:
    return f"""CASE WHEN {column} IN ('', 'NA') THEN 'NaN'::DOUBLE
        WHEN lower({_trimmed(column)}) IN {MISSING} THEN 'NaN'::DOUBLE END"""


def _ends_with_its_sum(values: np.ndarray) -> bool:
    """Whether the last value is an unlabelled total. Small counts add up by chance, so it needs four digits."""
    last, above = float(values[-1]), values[:-1]
    if len(f"{last:.12g}".replace(".", "").lstrip("-0")) < 4:
        return False
    with np.errstate(all="ignore"):
        return math.isclose(last, np.nansum(above), rel_tol=1e-12) and int(np.sum(np.abs(above) > 0)) > 2


def _total_row(line: str, evidence: str) -> DataError:
    return DataError(f"{line.capitalize()} looks like a total row ({evidence}), which is not data. Delete that line.")
