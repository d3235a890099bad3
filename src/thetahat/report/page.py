"""A printout: a title, a verdict, tables and notes. Users' text stays text."""

import html
import math
import textwrap
from dataclasses import dataclass, field
from typing import Any

from thetahat.report.symbols import printable

WIDTH = 100


def number(value: Any, digits: int = 6) -> str:
    if isinstance(value, str) or not hasattr(value, "__float__") or isinstance(value, bool):
        return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))
    if isinstance(value, int):
        return str(value)
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e12 else f"{value:.{digits}g}"


def estimate(value: Any, error: float, digits: int = 6) -> str:
    """With more digits where those would not show a change of one standard error."""
    ratio = abs(value) / error if error > 0 else 1
    return number(value, min(16, max(digits, 3 + math.ceil(math.log10(ratio)))) if 0 < ratio < math.inf else digits)


@dataclass
class Grid:
    header: list[Any]
    rows: list[list[Any]]
    labels: int = 1  # how many of the first columns are words

    def cells(self) -> list[list[str]]:
        return [[number(cell) for cell in row] for row in (self.header, *self.rows)]

    def text(self) -> str:
        cells = [[printable(cell) for cell in row] for row in self.cells()]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        align = [str.ljust if i < self.labels else str.rjust for i in range(len(widths))]
        lines = (
            "  ".join(pad(cell, width) for pad, cell, width in zip(align, row, widths, strict=True)) for row in cells
        )
        return "\n".join(line.rstrip() for line in lines)

    def html(self) -> str:
        def line(row: list[str], tag: str) -> str:
            sides = ("left" if i < self.labels else "right" for i in range(len(row)))
            cells = (f'<{tag} style="text-align:{s}">{html.escape(c)}</{tag}>' for s, c in zip(sides, row, strict=True))
            return f"<tr>{''.join(cells)}</tr>"

        header, *rows = self.cells()
        return (
            f"<table><thead>{line(header, 'th')}</thead><tbody>{''.join(line(r, 'td') for r in rows)}</tbody></table>"
        )


@dataclass
class Page:
    title: str
    verdict: str
    grids: list[Grid]
    notes: list[str] = field(default_factory=list)

    def text(self) -> str:
        head, notes = (
            "\n".join(textwrap.fill(printable(number(line)), WIDTH) for line in lines)
            for lines in ((self.title, self.verdict), self.notes)
        )
        return "\n\n".join(filter(None, [head, *(grid.text() for grid in self.grids), notes]))

    def html(self) -> str:
        head = f"<p><b>{html.escape(self.title)}</b><br>{html.escape(self.verdict)}</p>"
        notes = "<br>".join(map(html.escape, self.notes))
        return f"<div>{head}{''.join(grid.html() for grid in self.grids)}<p>{notes}</p></div>"
