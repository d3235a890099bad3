"""A delimited text file in UTF-8. Its blocks are ranges of bytes."""

import codecs
import io
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from itertools import islice

from thetahat.data.files import cutting, totals
from thetahat.data.files.blocked import block_rows, recently_cached
from thetahat.data.files.cells import ArrowCells, Cells, ListedCells
from thetahat.data.files.layout import Row, find_layout, split, table_start, unaligned
from thetahat.data.files.source import Source, reading
from thetahat.data.files.written import SAMPLE, Span, WrittenTable, with_advice_to_skip
from thetahat.data.progress import tracked
from thetahat.data.text.spelling import folded
from thetahat.errors import DataError

HEAD_BYTES = 2**19  # ends the sample of a very wide file early
FEWEST_LINES = 20  # but not before this
BLOCK_BYTES = 2**23  # bounds memory however many columns are not in use
ARROW_BYTES = 2**19  # a smaller file is parsed in less time than Arrow takes to import
KEPT_BYTES = 2**28
PROBES = 8  # places at which the length of a line is measured


class TextFile(WrittenTable):
    """An open text file. Its first lines settle the layout, to which every later row is held."""

    def __init__(self, source: Source) -> None:
        self.source = source
        start, lines = self._first_lines()
        if any(b"\0" in line for line in lines):
            raise DataError(f"{source.title} has NUL bytes, so it is not text. If it is UTF-16, use --encoding.")
        texts = self._decoded(lines)
        try:
            self._layout = find_layout(texts, source.options.decimal)
        except DataError as error:
            raise DataError(f"{source.title}: {error}") from None
        self._separator = self._layout.separator
        self._start = start + sum(map(len, lines[: self._layout.skip]))
        with source.open() as stream:
            self._stop = cutting.end_of_data(stream, self._start, source.size, self._separator)
        self._head_stop = start + sum(map(len, lines))
        super().__init__(source, self._layout.header)
        self._refuse_text_above(texts)

    @property
    @recently_cached
    def head(self) -> list[list[str]]:
        lines = self._decoded(self._first_lines()[1][self._layout.skip :])
        return [row.cells for row in split(lines, self._separator)]

    @property
    def head_is_whole(self) -> bool:
        return self._head_stop >= self._stop

    def cells(self, names: Sequence[Hashable]) -> int:
        return round((self._stop - self._start) / self._line_bytes) * len(names)

    @property
    def is_worth_keeping(self) -> bool:
        return self.source.size <= KEPT_BYTES and super().is_worth_keeping

    def spans(self, names: Sequence[Hashable]) -> list[Span]:
        size = min(BLOCK_BYTES, round(block_rows(names) * self._line_bytes))
        if size not in self._spans:
            with self.source.open() as stream:
                cuts = cutting.cuts(stream, self._start, self._stop, size, self._separator)
                try:
                    ends = list(tracked(cuts, (self._stop - self._start) // size + 1, f"Scanning {self.title}"))
                except cutting.StrayQuote as stray:
                    raise DataError(
                        f"The quotation mark on {self._line(cutting.lines_above(stream, stray.offset))} is not closed "
                        'at the end of its cell. Close it, and write any mark inside the cell as "".'
                    ) from None
            self._spans[size] = list(zip([self._start, *ends], ends, strict=False))
        return self._spans[size]

    def parse(self, span: Span, fields: Sequence[int]) -> Cells:
        text = self._bytes(span)
        with reading(self.title):
            if self.source.size >= ARROW_BYTES and (cells := self._parse_if_plain(text, fields)) is not None:
                return cells
            return ListedCells(self._checked_rows(text, span), fields)

    def place(self, span: Span, row: int) -> str:
        return self._line_in(span, next(islice(self._rows(self._bytes(span)), row, None)))

    def last_rows(self, span: Span) -> list[list[str]]:
        tail = self._bytes((max(span[0], span[1] - cutting.CHUNK), span[1])).decode(errors="ignore")
        lines = tail.rsplit("\n", 2 * totals.FOOTER_ROWS)[-2 * totals.FOOTER_ROWS :]  # some may be empty
        return [row.cells for line in lines for row in split([line], self._separator)][-totals.FOOTER_ROWS :]

    def takes_point_for_decimal(self, has_three_digit_cells: Callable[[], bool]) -> bool:
        return self._separator == "," or (self._separator != ";" and not has_three_digit_cells())

    def no_column(self, name: Hashable) -> DataError:
        error = super().no_column(name)
        for row in split(self._decoded(self._first_lines()[1]), self._separator):
            if row.start >= self._layout.skip and folded(name) in map(folded, row.cells):
                return with_advice_to_skip(str(error), "line", self.source.options.skip + row.start)
        return error

    def _refuse_text_above(self, lines: list[str]) -> None:
        """Refuse prose, or a section with other columns, that would be taken for the table."""
        start = table_start(lines, self._layout)
        if start is not None:
            message = f"{self.title} has other text above its table."
            raise with_advice_to_skip(message, "line", self.source.options.skip + start)

    def _parse_if_plain(self, text: bytes, fields: Sequence[int]) -> Cells | None:
        """Parse with Arrow, many times faster than `csv`, or return None if a row may need skipping or refusing."""
        if self._separator == " ":
            text = unaligned(text.decode()).encode()
        elif not text.isascii():
            text.decode()  # only to refuse what is not UTF-8
        separator = re.escape(self._separator.encode())
        blank = rb'[ \t\v\f\x1c-\x1f\x80-\xff"' + separator + rb"]+(?:\n|$)"
        has_empty_row = _has_line(blank, text)
        if has_empty_row and b'"' not in text:
            text = re.sub(rb"(?m)^[ \t" + separator + rb"]+$", b"", text)
            has_empty_row = _has_line(blank, text)
        has_padded_quote = b'"' in text and b' "' in text and re.search(b"(?m)(?:^|" + separator + b') +"', text)
        has_mark = text.startswith(codecs.BOM_UTF8)
        if has_empty_row or has_padded_quote or has_mark or totals.may_have_total(text, self._separator):
            return None
        return ArrowCells.parse(text, self._separator, fields, self.fields[-1] + 1, len(self._layout.header))

    def _checked_rows(self, text: bytes, span: Span) -> Iterator[list[str]]:
        """Yield each row's cells, and refuse a total or a row of another width."""
        width, needed = len(self._layout.header), self.fields[-1] + 1
        may_have_total = totals.may_have_total(text, self._separator)
        for row in self._rows(text):
            cells = row.cells
            if may_have_total and (label := totals.total_label(cells)):
                raise totals.total_row(self._line_in(span, row), repr(label))
            if len(cells) < needed or any(cells[width:]):
                raise DataError(
                    f"The table has {width} column(s), but {self._line_in(span, row)} has {len(cells)}: {cells[:20]}. "
                    "Fix or delete that line; a value that contains the separator needs quotation marks."
                )
            yield cells

    def _rows(self, text: bytes) -> Iterator[Row]:
        return split(io.TextIOWrapper(io.BytesIO(text), encoding="utf-8"), self._separator)

    def _bytes(self, span: Span) -> bytes:
        """Return a span's bytes, with one kind of line end."""
        with self.source.open() as stream:
            stream.seek(span[0])
            text = stream.read(span[1] - span[0])
        return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text

    def _line_in(self, span: Span, row: Row) -> str:
        with self.source.open() as stream:
            return self._line(cutting.lines_above(stream, span[0]) + row.start)

    def _line(self, lines_above: int) -> str:
        return f"line {lines_above + 1}{self.source.suffix}"

    def _first_lines(self) -> tuple[int, list[bytes]]:
        """Return where the text starts, below the lines that the user skips, and its first lines."""
        with self.source.open() as stream:
            start = cutting.end_of_lines(stream, self.source.options.skip)
            stream.seek(start)
            text = stream.read(HEAD_BYTES)
            while text.count(b"\n") + text.count(b"\r") < 2 * FEWEST_LINES and len(text) < BLOCK_BYTES:
                if not (more := stream.read(HEAD_BYTES)):
                    break
                text += more
        body = text.removeprefix(codecs.BOM_UTF8)
        lines = body.splitlines(keepends=True)
        is_whole = start + len(text) == self.source.size
        return start + len(text) - len(body), (lines if is_whole else lines[:-1])[:SAMPLE]

    def _decoded(self, lines: list[bytes]) -> list[str]:
        with reading(self.source.title):
            return [line.rstrip(b"\r\n\x1a").decode() + "\n" for line in lines]

    @cached_property
    def _spans(self) -> dict[int, list[Span]]:
        """The spans that have been found, by the size in bytes that was asked for."""
        return {}

    @cached_property
    def _line_bytes(self) -> float:
        """The mean length of a line, from a few places in the file."""
        size = self._stop - self._start
        lines = length = 0
        for probe in range(PROBES):
            start = self._start + size * probe // PROBES
            text = self._bytes((start, start + min(size // PROBES + 1, 2**16)))
            lines += text.count(b"\n")
            length += len(text)
        return max(1, length / (lines + 1))


def _has_line(pattern: bytes, text: bytes) -> bool:
    return bool(re.match(pattern, text) or re.search(b"\n" + pattern, text))  # many times quicker than (?m)^
