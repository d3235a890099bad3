"""A table whose cells are written out, as in a text file or a sheet: what its columns hold, and their values."""

import json
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np

from thetahat.data.files import totals
from thetahat.data.files.blocked import TEXT, Block, FileTable, Labels, Loader, text_labels
from thetahat.data.files.cells import Cells
from thetahat.data.files.source import NoRows, Source
from thetahat.data.files.spelling import (
    TRUTHS,
    Cell,
    as_text,
    has_decimal_comma,
    has_mark,
    is_missing,
    is_number,
    mostly,
    number,
    readings,
    tidy,
    truth,
)
from thetahat.errors import DataError

Span = tuple[int, int]  # where some rows start and stop, in the file's own units

SAMPLE = 500  # lines or cells that settle a layout or a spelling; every row is then held to it
ENOUGH = 50  # with fewer cells than this in the first lines, the sample goes further down
THREE_DIGITS = r"^\s*[-+]?[0-9]{3}\s*$"
SMALL_BYTES = 2**24  # a file that is quick to read again


@lru_cache(256)
def _findings(opening: str) -> tuple[dict, dict]:
    return {}, {}


class WrittenTable(FileTable):
    def __init__(self, source: Source, header: list[str], decimal: str | None) -> None:
        self.source, self.title, self.decimal = source, source.title, decimal
        if not self.head:
            raise NoRows(f"{self.title} has no rows of data.")
        used = {index for cells in self.head for index, cell in enumerate(cells) if cell != ""}
        self.fields = [index for index, name in enumerate(header) if name or index in used]
        self.names = [tidy(header[index]) or f"column{index + 1}" for index in self.fields]
        named = [bool(tidy(header[index])) for index in self.fields]
        self.indexes = self.names[:1] if named[1:] and all(named[1:]) and not named[0] else []
        columns = ([cell for cell in column if cell != ""] for column in zip_longest(*self.head, fillvalue=""))
        self.has_decimal_commas = any(mostly(map(has_decimal_comma, column)) for column in columns)
        self._marks: dict[Hashable, str] = {}
        self._kinds: dict[Hashable, tuple[bool, bool]] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A worker unpickles the file with every loader. The copies share their findings, which can take a pass."""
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
    def head_is_whole(self) -> bool: ...

    @abstractmethod
    def spans(self, names: Sequence[Hashable]) -> list[Span]:
        """The blocks for these columns. The last one holds the last row of data."""

    @abstractmethod
    def parse(self, span: Span, fields: Sequence[int]) -> Cells:
        """These columns of some rows, all of which are checked to be data."""

    @abstractmethod
    def place(self, span: Span, row: int) -> str: ...

    @abstractmethod
    def last_rows(self, span: Span) -> Sequence[Sequence[Cell]]: ...

    @abstractmethod
    def takes_point_for_decimal(self, has_three_digit_cells: Callable[[], bool]) -> bool:
        """Whether 1.234 is an ordinary decimal in this kind of file."""

    def field(self, name: Hashable) -> int:
        return self.fields[self.position(name)]

    def loaders(self, names: Sequence[Hashable]) -> list[Loader]:
        spans = self.spans(names)
        return [partial(WrittenBlock, self, span, names, spans[:-1] if span == spans[-1] else None) for span in spans]

    def start_caching(self) -> None:
        self.source.scratch.start_caching()

    def level_type(self, name: Hashable) -> np.dtype:
        return TEXT

    def is_numeric(self, name: Hashable) -> bool:
        return self._kind(name)[0]

    def holds_truths(self, name: Hashable) -> bool:
        return self._kind(name)[1]

    def decimal_mark(self, name: Hashable, cells: Cells) -> str:
        """The column's mark. Whole numbers need none, which spares them a search of the file."""
        if not (self.decimal or name in self._marks or cells.has_marks(self.field(name))):
            return "."
        if name not in self._marks:
            self._marks[name] = self.decimal or self._shown_mark(name)
        return self._marks[name]

    def _kind(self, name: Hashable) -> tuple[bool, bool]:
        if name not in self._kinds:
            texts = [as_text(cell) for cell in self._sample(name, lambda cell: not is_missing(cell))]
            truths = [text.lower() in TRUTHS for text in texts]
            words = (not (is_truth or is_number(text)) for is_truth, text in zip(truths, texts, strict=True))
            self._kinds[name] = bool(texts) and not mostly(words), mostly(truths)
        return self._kinds[name]

    def _sample(self, name: Hashable, is_wanted: Callable[[Cell], bool]) -> list[Cell]:
        field = self.field(name)
        cells = [row[field] for row in self.head if field < len(row) and is_wanted(row[field])]
        if len(cells) >= min(ENOUGH, len(self.head)) or self.head_is_whole:
            return cells
        return [cell for cell, _ in islice(self._search(name, is_wanted), ENOUGH)]

    def _search(self, name: Hashable, is_wanted: Callable[[Cell], bool]) -> Iterator[tuple[Cell, Callable[[], str]]]:
        """The wanted cells of the whole column, each with a way to its place."""
        for block in self.stream([self.find(name)]):
            assert isinstance(block, WrittenBlock)
            codes, spellings = block.cells.spellings(self.field(name))
            for row in np.flatnonzero(np.array([is_wanted(cell) for cell in spellings], dtype=bool)[codes]):
                yield spellings[codes[row]], partial(block.locate, int(row))

    def _has(self, name: Hashable, pattern: str) -> bool:
        """Anywhere in the column, since sorted rows keep the small values for last."""
        blocks: Iterator[Any] = self.stream([self.find(name)])
        return any(block.cells.has(self.field(name), pattern) for block in blocks)

    def _shown_mark(self, name: Hashable) -> str:
        """The mark that the column shows, or else the rest of the file. 1.234 and 1,234 alone show none."""
        cells = [as_text(cell) for cell in self._sample(name, has_mark)]
        votes = Counter(map(readings, cells))
        doubtful = [cell for cell in cells if readings(cell) == ".,"]

        if votes["."] > votes[","] or not doubtful:
            return "," if votes[","] > votes["."] else "."
        shown = {readings(cell) for row in self.head for cell in row if isinstance(cell, str)} & {".", ","}
        if shown == {"."} and not votes[","]:
            return "."
        points = sum("." in cell for cell in doubtful)
        is_usual = points > 0 and self.takes_point_for_decimal(partial(self._has, name, THREE_DIGITS))
        if votes[","]:
            return "," if votes[","] > votes["."] + is_usual * points else "."
        if is_usual and ("." in shown or not self.has_decimal_commas):
            return "."
        if shown == {","} and not is_usual:
            return ","
        cell = doubtful[0]
        _, place = next(self._search(name, lambda each: each == cell))
        mark, other = ".," if "." in cell else ",."
        raise DataError(
            f"Column {name!r}, {place()}: {cell!r} may be {cell.replace(mark, '')} or have three "
            f"decimals. Use --decimal '{other}' for the first reading or --decimal '{mark}' for the second."
        )


class WrittenBlock(Block):
    """`above` is given to the last block alone: the other blocks' spans, which a total would sum up."""

    def __init__(self, file: WrittenTable, span: Span, names: Sequence[Hashable], above: list[Span] | None) -> None:
        super().__init__(file)
        file.source.check()
        self._file, self._span, self._wanted, self._above = file, span, names, above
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
        return self._cached(f"numbers {self._file.field(name)}", partial(self._numbers, self.find(name)))[0]

    def labels(self, name: Hashable) -> Labels:
        field = self._file.field(name)

        def coded() -> list[np.ndarray]:
            codes, spellings = self.cells.spellings(field)
            codes, levels = text_labels(codes, [as_text(cell) for cell in spellings])
            return [codes, np.frombuffer(json.dumps(levels.tolist()).encode(), np.uint8)]

        codes, levels = self._cached(f"labels {field}", coded)
        return codes.astype(np.intp), np.array(json.loads(levels.tobytes()), dtype=TEXT)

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

    def _numbers(self, name: Hashable) -> list[np.ndarray]:
        if self._file.holds_truths(name):
            return [self._converted(name, truth, "true or false")]
        decimal = self._file.decimal_mark(name, self.cells)
        values = self.cells.plain_numbers(self._file.field(name), decimal)
        if values is None:
            values = self._converted(name, partial(number, decimal=decimal), f"a number like 12{decimal}5")
        is_last = self._above is not None and len(values) > 0
        if is_last and (not self._above or self._file.source.size <= SMALL_BYTES or totals.stands_out(values)):
            above = chain((block.numbers(name) for block in self._blocks_above(name)), [values[:-1]])
            if totals.is_sum(float(values[-1]), above):
                raise totals.total_row(self.locate(len(values) - 1), f"its {name!r} is the sum of the rows above")
        return [values]

    def _converted(self, name: Hashable, convert: Callable[[Cell], float | None], requirement: str) -> np.ndarray:
        codes, spellings = self.cells.spellings(self._file.field(name))
        values = np.empty(len(spellings))
        for code, cell in enumerate(spellings):
            if (value := convert(cell)) is None:
                text = as_text(cell)
                hint = " Check the decimal mark, which --decimal sets." if has_mark(cell) and is_number(text) else ""
                where = f"Column {name!r}, {self.locate(int((codes == code).argmax()))}"
                raise DataError(f"{where}: {text!r} must be {requirement}, or empty.{hint}")
            values[code] = value
        return values[codes]
