"""A table whose cells are written out, as in a text file or a sheet: what its columns hold, and their values."""

import json
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

import numpy as np

from thetahat.data.files import totals
from thetahat.data.files.blocked import TEXT, Block, FileTable, Loader, text_labels
from thetahat.data.files.cells import Cells
from thetahat.data.files.options import MissingCodes, advice_on_code
from thetahat.data.files.source import NoRows, Source
from thetahat.data.sentinels import refuse_sentinels
from thetahat.data.table import Bounds, Labels
from thetahat.data.text.notation import notation
from thetahat.data.text.parsing import WrittenColumn, holds_numbers
from thetahat.data.text.spelling import (
    TRUTHS,
    Cell,
    as_text,
    has_decimal_comma,
    has_mark,
    is_missing,
    is_number,
    mostly,
    readings,
    tidy,
    truth,
)
from thetahat.errors import DataError

Span = tuple[int, int]  # where some rows start and stop, in the file's own units

SAMPLE = 500  # lines or cells that settle a layout or a spelling; every row is then held to it
ENOUGH = 50  # with fewer cells than this in the first lines, the sample goes further down
TOP_ROWS = 3  # that each of several files keeps, to compare their units without reading them again
THREE_DIGITS = r"^\s*[-+]?[0-9]{3}\s*$"
SMALL_BYTES = 2**24  # a file that is quick to read again


class _Kind(NamedTuple):
    """What a column holds, judged from a sample of its cells."""

    is_numeric: bool
    is_logical: bool


@lru_cache(256)
def _findings(opening: str) -> tuple[dict[Hashable, str], dict[Hashable, _Kind]]:
    """Return this process's record of the columns' decimal marks and kinds, for one opening of a file."""
    return {}, {}


def with_advice_to_skip(message: str, unit: str, above: int) -> DataError:
    """Return an error that suggests --skip. `unit` is "line" or "row", of which `above` stand above the table."""
    sentence = message if message.endswith((".", "?")) else f"{message}."
    return DataError(
        f"{sentence} The table seems to begin on {unit} {above + 1}: "
        f"use --skip {above}, or in Python th.open_file(path, skip={above})."
    )


class WrittenTable(FileTable):
    """A file without types, whose columns' kinds and decimal marks must be judged from their cells.

    A field is a column's position in a row as written. Columns that have neither a name nor cells are left out.
    """

    def __init__(self, source: Source, header: list[str]) -> None:
        self.source = source
        self.title = source.title
        self.decimal = source.options.decimal
        if not self.head:
            raise NoRows(f"{self.title} has no rows of data.")
        used = {index for cells in self.head for index, cell in enumerate(cells) if cell != ""}
        self.fields = [index for index, name in enumerate(header) if name or index in used]
        self.names = [tidy(header[index]) or f"column{index + 1}" for index in self.fields]
        named = [bool(tidy(header[index])) for index in self.fields]
        only_first_is_unnamed = len(named) > 1 and not named[0] and all(named[1:])
        self.indexes = self.names[:1] if only_first_is_unnamed else []
        columns = ([cell for cell in column if cell != ""] for column in zip_longest(*self.head, fillvalue=""))
        self.has_decimal_commas = any(mostly(map(has_decimal_comma, column)) for column in columns)
        self._top = self.head[:TOP_ROWS] if source.suffix else []
        self._marks: dict[Hashable, str] = {}
        self._kinds: dict[Hashable, _Kind] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Share the findings, which can take a pass, among the copies that a worker unpickles with its loaders."""
        vars(self).update(state)
        self._marks, self._kinds = _findings(self.source.scratch.name)
        self._marks.update(state["_marks"])
        self._kinds.update(state["_kinds"])

    @property
    @abstractmethod
    def head(self) -> Sequence[Sequence[Cell]]:
        """The first rows of data."""

    @property
    @abstractmethod
    def head_is_whole(self) -> bool:
        """Whether `head` has all the rows."""

    @abstractmethod
    def spans(self, names: Sequence[Hashable]) -> list[Span]:
        """Return the span of each block for these columns. The last one holds the last row of data."""

    @abstractmethod
    def parse(self, span: Span, fields: Sequence[int]) -> Cells:
        """Return these columns of a span's rows, all of which are checked to be data."""

    @abstractmethod
    def place(self, span: Span, row: int) -> str:
        """Return where the user finds a row of a span, such as "line 5"."""

    @abstractmethod
    def last_rows(self, span: Span) -> Sequence[Sequence[Cell]]:
        """Return the last few rows of a span, among which a summary may stand."""

    @abstractmethod
    def takes_point_for_decimal(self, has_three_digit_cells: Callable[[], bool]) -> bool:
        """Return whether 1.234 is an ordinary decimal in this kind of file."""

    def field(self, name: Hashable) -> int:
        return self.fields[self.position(name)]

    def missing_codes(self, name: Hashable) -> MissingCodes:
        return self.source.options.missing.of(self.find(name))

    def require_readable(self, name: Hashable) -> None:
        """Refuse a column that has cells whose content is not in the file."""

    def unit(self, name: Hashable) -> str | None:
        field, missing = self.field(name), self.missing_codes(name)
        for text in (as_text(row[field]) for row in self._top if field < len(row)):
            if is_number(text) and text not in missing and set(text) & set("123456789"):
                return notation(text).unit
        return None

    def loaders(self, names: Sequence[Hashable]) -> list[Loader]:
        spans = self.spans(names)
        return [partial(WrittenBlock, self, span, names, spans[:-1] if span == spans[-1] else None) for span in spans]

    def start_caching(self) -> None:
        self.source.scratch.start_caching()

    def level_type(self, name: Hashable) -> np.dtype:
        return TEXT

    def is_numeric(self, name: Hashable) -> bool:
        return self._kind(name).is_numeric

    def is_logical(self, name: Hashable) -> bool:
        return self._kind(name).is_logical

    def decimal_mark(self, name: Hashable, cells: Cells) -> str:
        """Return the column's decimal mark. Whole numbers need none, which spares them a search of the file."""
        if not (self.decimal or name in self._marks or cells.has_marks(self.field(name))):
            return "."
        if name not in self._marks:
            self._marks[name] = self.decimal or self._shown_mark(name)
        return self._marks[name]

    def _kind(self, name: Hashable) -> _Kind:
        if name not in self._kinds:
            texts = [as_text(cell) for cell in self._sample(name, lambda cell: not is_missing(cell))]
            self._kinds[name] = _Kind(holds_numbers(texts), mostly(text.lower() in TRUTHS for text in texts))
        return self._kinds[name]

    def _sample(self, name: Hashable, condition: Callable[[Cell], bool]) -> list[Cell]:
        """Return some of the column's cells that meet a condition: from the first rows, if those have enough."""
        field, missing = self.field(name), self.missing_codes(name)

        def is_wanted(cell: Cell) -> bool:
            return condition(cell) and cell not in missing

        cells = [row[field] for row in self.head if field < len(row) and is_wanted(row[field])]
        if len(cells) >= min(ENOUGH, len(self.head)) or self.head_is_whole:
            return cells
        return [cell for cell, _ in islice(self._search(name, is_wanted), ENOUGH)]

    def _search(self, name: Hashable, is_wanted: Callable[[Cell], bool]) -> Iterator[tuple[Cell, Callable[[], str]]]:
        """Yield the wanted cells of the whole column, each with a function that gives its place."""
        for block in self._blocks_of(name):
            codes, spellings = block.cells.spellings(self.field(name))
            for row in np.flatnonzero(np.array([is_wanted(cell) for cell in spellings], dtype=bool)[codes]):
                yield spellings[codes[row]], partial(block.locate, int(row))

    def _has(self, name: Hashable, pattern: str) -> bool:
        """Return whether a cell matches anywhere in the column, since sorted rows keep the small values for last."""
        return any(block.cells.has(self.field(name), pattern) for block in self._blocks_of(name))

    def _blocks_of(self, name: Hashable) -> Iterator["WrittenBlock"]:
        for block in self.stream([self.find(name)]):
            assert isinstance(block, WrittenBlock)
            yield block

    def _shown_mark(self, name: Hashable) -> str:
        """Return the mark that the column shows, or else the rest of the file. 1.234 and 1,234 show none."""
        cells = [as_text(cell) for cell in self._sample(name, has_mark)]
        votes = Counter(map(readings, cells))
        for_point, for_comma = votes["."], votes[","]
        doubtful = [cell for cell in cells if readings(cell) == ".,"]
        if for_point > for_comma or not doubtful:
            return "," if for_comma > for_point else "."

        in_file = {readings(cell) for row in self.head for cell in row if isinstance(cell, str)} & {".", ","}
        if in_file == {"."} and not for_comma:
            return "."
        doubtful_points = sum("." in cell for cell in doubtful)
        point_is_usual = doubtful_points > 0 and self.takes_point_for_decimal(partial(self._has, name, THREE_DIGITS))
        if for_comma:
            if point_is_usual:
                for_point += doubtful_points
            return "," if for_comma > for_point else "."
        if point_is_usual and ("." in in_file or not self.has_decimal_commas):
            return "."
        if in_file == {","} and not point_is_usual:
            return ","
        raise self._doubtful_mark(name, doubtful[0])

    def _doubtful_mark(self, name: Hashable, cell: str) -> DataError:
        _, place = next(self._search(name, lambda each: each == cell))
        mark, other = (".", ",") if "." in cell else (",", ".")
        return DataError(
            f"Column {name!r}, {place()}: {cell!r} may be {cell.replace(mark, '')} or have three "
            f"decimals. Use --decimal '{other}' for the first reading or --decimal '{mark}' for the second."
        )


class WrittenBlock(Block):
    """One span of a written file, as a `Table`. What it parses is kept in the file's temporary folder.

    `above` is given to the last block alone: the other blocks' spans, which a total would sum up.
    """

    def __init__(self, file: WrittenTable, span: Span, names: Sequence[Hashable], above: list[Span] | None) -> None:
        super().__init__(file)
        file.source.check()
        self._file = file
        self._span = span
        self._wanted = names
        self._above = above
        self._cells: Cells | None = None
        self._length = int(self._cached("rows", self._count_rows)[0][0])

    @property
    def cells(self) -> Cells:
        if self._cells is None:
            self._cells = self._file.parse(self._span, [self._file.field(name) for name in self._wanted])
        return self._cells

    def __len__(self) -> int:
        return self._length

    def numbers(self, name: Hashable) -> np.ndarray:
        ends = self._ends(name)
        if len(ends) > 1:
            raise self._column(self.find(name)).censored_cell(*ends)
        return ends[0]

    def bounds(self, name: Hashable) -> Bounds:
        ends = self._ends(name)
        return ends[0], ends[-1]

    def labels(self, name: Hashable) -> Labels:
        self._file.require_readable(name)
        field = self._file.field(name)

        def coded() -> list[np.ndarray]:
            codes, spellings = self.cells.spellings(field)
            codes, levels = text_labels(codes, [as_text(cell) for cell in spellings])
            codes, levels = self._file.missing_codes(name).without_labels(codes, levels)
            return [codes, np.frombuffer(json.dumps(levels.tolist()).encode(), np.uint8)]

        codes, levels = self._cached(f"labels {field}", coded)
        return codes.astype(np.intp), np.array(json.loads(levels.tobytes()), dtype=TEXT)

    def stored(self, name: Hashable) -> np.ndarray:
        """Return a column's cells as they are written, to be copied to another file. An empty one is None."""
        self._file.require_readable(name)
        codes, spellings = self.cells.spellings(self._file.field(name))
        return np.array([as_text(cell) or None for cell in spellings], dtype=TEXT)[codes]

    def locate(self, row: int) -> str:
        return self._file.place(self._span, row)

    def _cached(self, what: str, compute: Callable[[], list[np.ndarray]]) -> list[np.ndarray]:
        return self._file.source.scratch.cached(f"{self._span[0]} {self._span[1]} {what}", compute)

    def _blocks_above(self, name: Hashable) -> Iterator["WrittenBlock"]:
        return (WrittenBlock(self._file, span, [name], None) for span in self._above or [])

    def _count_rows(self) -> list[np.ndarray]:
        length = len(self.cells)
        if self._above is not None and length:
            self._refuse_closing_summary(length)
        return [np.array([length])]

    def _refuse_closing_summary(self, length: int) -> None:
        """Refuse "Mean" or "Total flow" at the end, unless other rows show it to be an ordinary label."""
        for row, field, labels in totals.footer_labels(self._file.last_rows(self._span), self._file.fields):
            count = 0
            for span in [self._span, *(self._above or [])]:
                codes, spellings = self._file.parse(span, [field]).spellings(field)
                count += int(np.array([each in labels for each in spellings], dtype=bool)[codes].sum())
                if count > len({*labels}):
                    break
            if count == len({*labels}):
                raise totals.total_row(self.locate(max(length + row, 0)), repr(labels[0]), row == -1)

    def _ends(self, name: Hashable) -> list[np.ndarray]:
        """Return the values alone, or their low and high ends if some cells are inequalities."""
        self._file.require_readable(name)
        return self._cached(f"numbers {self._file.field(name)}", partial(self._read_ends, self.find(name)))

    def _read_ends(self, name: Hashable) -> list[np.ndarray]:
        if self._file.is_logical(name):
            return [self._truths(name)]
        decimal = self._file.decimal_mark(name, self.cells)
        missing = self._file.missing_codes(name)
        values = self.cells.plain_numbers(self._file.field(name), decimal)
        low, high = self._column(name).bounds(decimal) if values is None else (values, values)
        is_exact = low is high
        low = missing.without_values(low)
        if not missing.is_complete:
            exact = low if is_exact else np.where(low == high, low, np.nan)
            refuse_sentinels(exact, lambda row: f"Column {name!r}, {self.locate(row)}", partial(advice_on_code, name))
        if not is_exact:
            return [low, np.where(np.isnan(low), np.nan, high)]
        self._refuse_closing_sum(name, low)
        return [low]

    def _refuse_closing_sum(self, name: Hashable, values: np.ndarray) -> None:
        """Refuse a last row that is the sum of those above. A large file is read again only if that is likely."""
        is_last = self._above is not None and len(values) > 0
        if is_last and (not self._above or self._file.source.size <= SMALL_BYTES or totals.stands_out(values)):
            above = chain((block.bounds(name)[0] for block in self._blocks_above(name)), [values[:-1]])
            if totals.is_sum(float(values[-1]), above):
                raise totals.total_row(self.locate(len(values) - 1), f"its {name!r} is the sum of the rows above")

    def _column(self, name: Hashable) -> WrittenColumn:
        codes, spellings = self.cells.spellings(self._file.field(name))
        missing = self._file.missing_codes(name)
        if missing.texts:
            spellings = ["" if cell in missing else cell for cell in spellings]
        return WrittenColumn(name, codes, spellings, self.locate)

    def _truths(self, name: Hashable) -> np.ndarray:
        column = self._column(name)
        values = [truth(cell) for cell in column.cells]
        if None in values:
            raise column.error(values.index(None), "must be true or false, or empty.")
        return np.array(values, dtype=float)[column.codes]
