"""A printout: a title, a verdict, tables and notes, as text or as HTML. Users' text stays text."""

import html
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from thetahat.report.symbols import printable

Cell: TypeAlias = object  # a number, or anything that can be shown as text
WIDTH = 100
MOST_DIGITS = 16


def number(value: Cell, digits: int = 6) -> str:
    """Return a number with so many significant digits. Anything else becomes text, with control characters escaped."""
    if isinstance(value, str | bool) or not hasattr(value, "__float__"):
        return "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(value))
    if isinstance(value, int):
        return str(value)
    is_long_whole = 10**digits <= abs(float(value)) < 1e12
    return format(value, ".0f" if is_long_whole else f".{digits}g")


def significant(value: float, error: float, digits: int = 6) -> str:
    """Return an estimate as text, with more digits where those would not show a change of one standard error."""
    ratio = abs(value) / error if 0 < error < math.inf else 1
    if 0 < ratio < math.inf:
        needed = 3 + math.ceil(math.log10(ratio))
        digits = min(max(digits, needed), MOST_DIGITS)
    return number(value, digits)


@dataclass
class Grid:
    """A table. Its first `labels` columns are words and stand to the left; numbers stand to the right."""

    header: Sequence[Cell]
    rows: Sequence[Sequence[Cell]]
    labels: int = 1

    def cells(self) -> list[list[str]]:
        """Return the header and the rows as text."""
        return [[number(cell) for cell in row] for row in (self.header, *self.rows)]

    def text(self) -> str:
        lines = [[printable(cell) for cell in row] for row in self.cells()]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]

        def padded(cell: str, at: int) -> str:
            return cell.ljust(widths[at]) if at < self.labels else cell.rjust(widths[at])

        return "\n".join("  ".join(padded(cell, at) for at, cell in enumerate(line)).rstrip() for line in lines)

    def html(self) -> str:
        header, *rows = self.cells()
        body = "".join(self._html_row(row, "td") for row in rows)
        return f"<table><thead>{self._html_row(header, 'th')}</thead><tbody>{body}</tbody></table>"

    def _html_row(self, row: Sequence[str], tag: str) -> str:
        cells = []
        for at, cell in enumerate(row):
            side = "left" if at < self.labels else "right"
            cells.append(f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>')
        return f"<tr>{''.join(cells)}</tr>"


@dataclass
class Page:
    """All that a printout shows, in the order of the fields."""

    title: str
    verdict: str
    grids: list[Grid]
    notes: list[str] = field(default_factory=list)

    def text(self) -> str:
        parts = [_wrapped([self.title, self.verdict]), *(grid.text() for grid in self.grids), _wrapped(self.notes)]
        return "\n\n".join(part for part in parts if part)

    def html(self) -> str:
        head = f"<p><b>{html.escape(self.title)}</b><br>{html.escape(self.verdict)}</p>"
        notes = "<br>".join(map(html.escape, self.notes))
        return f"<div>{head}{''.join(grid.html() for grid in self.grids)}<p>{notes}</p></div>"


def _wrapped(paragraphs: Sequence[str]) -> str:
    return "\n".join(textwrap.fill(printable(number(paragraph)), WIDTH) for paragraph in paragraphs)
