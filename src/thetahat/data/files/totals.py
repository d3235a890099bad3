"""Rows that sum up the data and are not part of it."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from thetahat.data.text.spelling import Cell, as_text
from thetahat.errors import DataError

TOTAL = re.compile(r"(?i)\W*(grand |sub-? ?)?totals?\W*")
LABEL_COLUMNS = 20  # how far to the right every row is searched for TOTAL
LAST_ROW_SUMMARY = re.compile(r"(?i)totals?\b.*|.* total|(sum|summe|somme|suma|gesamt|totaal|totale|mean|average):?")
STATISTIC = re.compile(
    r"(?i)(sum|mean|average|avg|median|mode|min(imum)?|max(imum)?|range|count|n|var(iance)?|cv|sd|sem?"
    r"|std|(std?|standard)\.? ?(dev(iation)?|err(or)?)(\.[sp])?)[.:]*"
)
FOOTER_SUMMARY = re.compile(r"(?i)(sum|summe|somme|suma|gesamt|totaal|totale|mean):?")  # "Average" may be a rating
FOOTER_ROWS = 12


def total_row(place: str, evidence: str, is_last: bool = True) -> DataError:
    """Return the error for a row that looks like a total."""
    return DataError(
        f"{place[0].upper()}{place[1:]} looks like a total row ({evidence}), which is not data. "
        f"Delete that {place.split()[0]}{'' if is_last else ', and any summaries below it'}."
    )


def total_label(cells: Sequence[Cell]) -> str | None:
    """Return a row's cell that says "Total" or the like, if it has one."""
    for cell in cells[:LABEL_COLUMNS]:
        if isinstance(cell, str) and ("otal" in cell or "OTAL" in cell) and TOTAL.fullmatch(cell):
            return cell
    return None


def footer_labels(rows: Sequence[Sequence[Cell]], fields: Iterable[int]) -> Iterator[tuple[int, int, list[str]]]:
    """Yield the labels among a table's last rows that may name a summary: (row from the end, field, labels).

    "Max" or "SD" alone may be anybody's label, so those need a second one below.
    """
    for field in fields:
        labels = [as_text(cells[field]) if field < len(cells) else "" for cells in rows]
        for row, (label, below) in enumerate(pairwise(labels), -len(rows)):
            if STATISTIC.fullmatch(label) and STATISTIC.fullmatch(below) and max(len(label), len(below)) > 2:
                yield row, field, [label, below]
            elif FOOTER_SUMMARY.fullmatch(label):
                yield row, field, [label]
        if labels and LAST_ROW_SUMMARY.fullmatch(labels[-1]):
            yield -1, field, labels[-1:]


def may_have_total(text: bytes, separator: str) -> bool:
    """Return whether some cell ends as a total's label does. It is a quick test of a whole block."""
    ending = rb"[sS]?\W*?(?:[\n\x80-\xff" + re.escape(separator.encode()) + rb"]|$)"
    # The search for one byte is many times quicker than that for four.
    return any(word[3:] in text and re.search(word + ending, text) for word in (b"otal", b"OTAL"))


def stands_out(values: np.ndarray) -> bool:
    """Return whether the last value is large enough to be the sum of very many like those above it."""
    return bool(abs(values[-1]) / 2 > np.fmax.reduce(np.abs(values[:-1]), initial=0))


def is_sum(last: float, above: Iterable[np.ndarray]) -> bool:
    """Return whether a value is an unlabelled total. Small counts add up by chance, so it needs four digits."""
    if len(f"{last:.12g}".replace(".", "").lstrip("-0")) < 4:
        return False
    total, terms = 0.0, 0
    with np.errstate(all="ignore"):
        for values in above:
            total += float(np.nansum(values))
            terms += int(np.count_nonzero(np.abs(values) > 0))
    return math.isclose(last, total, rel_tol=1e-12) and terms > 2
