"""Sorts rows by what is known of their value. Every censored row and truncation window becomes low < X ≤ high."""

from typing import NamedTuple

import numpy as np

from thetahat.data.rounding import ties_merged
from thetahat.data.rows import Rows, is_constant
from thetahat.families.domains import Range

INCOMPLETE = {"event": None, "upper": None, "low": None, "high": None, "resolution": None}


class Part(NamedTuple):
    """Rows that add the same formula to the log-likelihood."""

    kind: str  # X is "exact"ly x, "above" x, "below" x or at it, or "between" x and the column "end"
    rows: Rows
    sign: int = 1  # −1 for truncation windows, whose probability divides


def split(rows: Rows, support: Range) -> tuple[list[Part], Rows]:
    """The parts of the likelihood, and a typical value for each row to start from."""
    if rows.columns.keys().isdisjoint(INCOMPLETE):
        return [Part("exact", rows)], rows
    plain = rows.replacing(**INCOMPLETE)
    low, high = rows.columns.get("low"), rows.columns.get("high")
    if low is None and high is None and "event" in rows.columns:  # the common case, without copies
        observed = rows["event"] != 0
        hidden = ~observed if support.whole else ~observed & (rows["x"] > support.low)
        typical = plain.where(observed | hidden)
        return _filled([Part("exact", plain.where(observed)), Part("above", plain.where(hidden))]), typical or plain
    first, last = window(low, high, len(rows), support.whole)
    parts, typical = [Part("exact", plain)], plain
    if "event" in rows.columns or "upper" in rows.columns:
        x, (exact, above, end) = rows["x"], bounds(rows, support.whole)
        above, end = np.maximum(above, first), np.minimum(end, last)
        intervals = plain.replacing(x=above, end=end).where(~exact)
        if "resolution" in rows.columns:
            intervals = ties_merged(intervals)
        parts = [Part("exact", plain.where(exact)), *_by_kind(intervals, support)]
        has_low, has_high = _closed(above, end, support)
        middle = np.where(has_low & has_high, above / 2 + end / 2, np.where(has_low, above, end))
        typical = plain.replacing(x=np.where(exact, x, middle)).where(exact | has_low | has_high)
    if low is not None or high is not None:
        windows = plain.replacing(x=first, end=last).collapsed()
        parts += [Part(kind, window, -1) for kind, window, _ in _by_kind(windows, support)]
    return _filled(parts), typical or plain


def bounds(rows: Rows, whole: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which rows are exact, and for the others the ends of low < X ≤ high."""
    x = rows["x"].astype(float)
    if "upper" not in rows.columns:
        return rows["event"] != 0 if "event" in rows.columns else x == x, x, np.full(len(x), np.inf)
    upper = rows["upper"].astype(float)
    return upper == x, np.ceil(x) - 1 if whole else x, np.floor(upper) if whole else upper


def unified(rows: Rows, support: Range) -> tuple[Rows, tuple[tuple[str, int], ...]]:
    """For sums that are not linear in the rows' terms: every row once, and the kind and sign of each part.

    Part i has the columns "in i", which marks its rows, "x i" and "end i".
    """
    if rows.columns.keys().isdisjoint(INCOMPLETE):
        return rows, ()
    parts, columns = split(rows.replacing(row=np.arange(len(rows))), support)[0], {}
    for i, part in enumerate(parts):
        for name, values in {"in": 1.0, "x": part.rows["x"], "end": part.rows.columns.get("end", 0.0)}.items():
            columns[f"{name} {i}"] = np.zeros(len(rows))
            np.put(columns[f"{name} {i}"], part.rows["row"], np.asarray(values))
    return rows.replacing(**INCOMPLETE, **columns), tuple((part.kind, part.sign) for part in parts)


def window(low: np.ndarray | None, high: np.ndarray | None, length: int, whole: bool) -> list[np.ndarray]:
    ends = []
    for end, default, inward in ((low, -np.inf, lambda v: np.ceil(v) - 1), (high, np.inf, np.floor)):
        values = np.array([default]) if end is None else (end[:1] if is_constant(end) else end).astype(float)
        ends.append(np.broadcast_to(inward(values) if whole else values, length))
    return ends


def _closed(above: np.ndarray, end: np.ndarray, support: Range) -> tuple[np.ndarray, np.ndarray]:
    """Whether each end excludes any of the support."""
    return above >= support.low if support.whole else above > support.low, end < support.high


def _by_kind(rows: Rows, support: Range) -> list[Part]:
    has_low, has_high = _closed(rows["x"], rows["end"], support)
    return [
        Part("above", rows.replacing(end=None).where(has_low & ~has_high)),
        Part("below", rows.replacing(x=rows["end"], end=None).where(has_high & ~has_low)),
        Part("between", rows.where(has_low & has_high)),
    ]


def _filled(parts: list[Part]) -> list[Part]:
    filled = (part for part in parts if len(part.rows))
    return [part if part.kind == "exact" else part._replace(rows=part.rows.collapsed()) for part in filled]
