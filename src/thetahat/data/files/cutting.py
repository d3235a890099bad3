"""Cut delimited text between rows. A line break inside quotation marks is not between rows."""

import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import IO

LONGEST_CELL = 2**21  # bytes; a quotation mark that stays open for longer was not meant to open
CHUNK = 2**20


class StrayQuote(Exception):
    """The quotation mark at this offset in the file is not closed at the end of its cell."""

    def __init__(self, offset: int) -> None:
        self.offset = offset


def cuts(stream: IO[bytes], start: int, stop: int, size: int, separator: str) -> Iterator[int]:
    """Yield the ends of runs of whole rows, each of about `size` bytes, and `stop` last."""
    quotes = _Quotes(separator)
    while start < stop:
        length = size if stop - start > size * 1.5 else stop - start
        while True:
            stream.seek(start)
            text = stream.read(min(length, stop - start))
            is_last = len(text) < length or start + len(text) == stop
            end = len(text) if is_last else _last_line_end(text)
            opening = quotes.unclosed(text, end, start)
            if end and opening is None:
                break
            if opening is not None and (is_last or end - opening > LONGEST_CELL):
                raise StrayQuote(start + opening)
            if is_last:
                return
            length += min(length, CHUNK) // 8 + 1
        start += end
        yield start


def end_of_data(stream: IO[bytes], start: int, size: int, separator: str) -> int:
    """Return where the last row that is not empty ends."""
    stop = size
    while stop > start:
        low = max(start, stop - 4096)
        stream.seek(low)
        stop = low + len(stream.read(stop - low).rstrip(b" \t\r\n\x1a" + separator.encode()))
        if stop > low:
            break
    stream.seek(stop)
    return stop + len(re.split(rb"[\r\n\x1a]", stream.read(CHUNK), maxsplit=1)[0])


def lines_above(stream: IO[bytes], offset: int) -> int:
    """Return how many lines end before an offset, whichever line ends they have."""
    stream.seek(0)
    count, previous = 0, b""
    for start in range(0, offset, CHUNK):
        text = stream.read(min(CHUNK, offset - start))
        count += text.count(b"\n") + text.count(b"\r") - (previous + text).count(b"\r\n")
        previous = text[-1:]
    return count


def end_of_lines(stream: IO[bytes], count: int) -> int:
    """Return where the first `count` lines end, whatever their encoding and line ends."""
    lines = io.TextIOWrapper(stream, "latin-1", newline="")  # one character for each byte
    length = sum(map(len, islice(lines, count)))
    lines.detach()
    return length


def _last_line_end(text: bytes) -> int:
    newline = text.rfind(b"\n")
    return max(newline, text.rfind(b"\r", newline + 1, -1)) + 1  # a final \r may be half of \r\n


class _Quotes:
    """Finds open quotations. As in `csv`, a mark opens one only at the start of a cell, so that 5" is plain text."""

    def __init__(self, separator: str) -> None:
        self._borders = (" \r\n\t" if separator == " " else separator + "\r\n").encode()
        border = re.escape(self._borders)
        quotation = rb'"[^"]*+(?:""[^"]*+)*+"'
        closed = quotation + rb"(?=[ \t]*(?:[" + border + rb"]|\Z))"
        opens = rb"(?:(?<![^" + border + rb"])|(?<=[" + border + rb"] ))"
        self._quotation = re.compile(quotation)
        self._closed = re.compile(closed)  # a quotation that ends its cell
        # As much text as has only whole quoted cells, and marks in the middle of a cell.
        self._plain = re.compile(rb'[^"]*+(?:(?:' + opens + closed + rb"|(?<=[^ " + border + rb'])")[^"]*+)*+')

    def unclosed(self, text: bytes, end: int, offset: int) -> int | None:
        """Return where a quotation opens that is still open at `end`. `offset` is that of the text in the file."""
        position = text.find(b'"', 0, end)
        while position >= 0 and (plain := self._plain.match(text, position, end)) and plain.end() < end:
            position = cell_start = plain.end()
            while cell_start and text[cell_start - 1] == ord(" ") and text[cell_start - 1] not in self._borders:
                cell_start -= 1
            if cell_start and text[cell_start - 1] not in self._borders:
                position += 1
            elif closed := self._closed.match(text, position, end):
                position = closed.end()
            elif self._quotation.match(text, position, end):
                raise StrayQuote(offset + position)
            else:
                return position
        return None
