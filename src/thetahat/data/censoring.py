"""Sorts rows by what is known of their value. Every censored row and truncation window becomes low < X ≤ high."""

from typing import NamedTuple

import numpy as np

from thetahat.data.rounding import ties_merged
from thetahat.data.rows import Rows, is_constant
from thetahat.families.domains import Range, just_below
from thetahat.typing import Bools, Floats

# The columns that say a value is not simply observed. `rows.replacing(**INCOMPLETE)` removes them.
INCOMPLETE = {"event": None, "upper": None, "low": None, "high": None, "resolution": None}


class Part(NamedTuple):
    """Rows that add the same formula to the log-likelihood."""

    kind: str  # X is "exact"ly x, "above" x, "below" x or at it, or "between" x and the column "end"
    rows: Rows
    sign: int = 1  # −1 for truncation windows, whose probability divides


def split(rows: Rows, support: Range) -> tuple[list[Part], Rows]:
    """Return the parts of the likelihood, and a typical value for each row to start from."""
    if rows.columns.keys().isdisjoint(INCOMPLETE):
        return [Part("exact", rows)], rows
    plain = rows.replacing(**INCOMPLETE)
    is_truncated = "low" in rows.columns or "high" in rows.columns
    first, last = window(rows.columns.get("low"), rows.columns.get("high"), len(rows), support.whole)
    if "event" in rows.columns and not is_truncated:
        parts, typical = _right_censored(rows, plain, support)
    elif "event" in rows.columns or "upper" in rows.columns:
        parts, typical = _interval_censored(rows, plain, support, first, last)
    else:
        parts, typical = [Part("exact", plain)], plain
    if is_truncated:
        windows = plain.replacing(x=first, end=last).collapsed()
        parts += [part._replace(sign=-1) for part in _by_kind(windows, support)]
    filled = [part for part in parts if len(part.rows)]
    shortened = [part if part.kind == "exact" else part._replace(rows=part.rows.collapsed()) for part in filled]
    return shortened, typical if len(typical) else plain


def _right_censored(rows: Rows, plain: Rows, support: Range) -> tuple[list[Part], Rows]:
    """Split the common case, which needs no columns of ends. To be above the support's start says nothing."""
    observed = rows["event"] != 0
    censored = ~observed if support.has_mass_at_low else ~observed & (rows["x"] > support.low)
    parts = [Part("exact", plain.where(observed)), Part("above", plain.where(censored))]
    return parts, plain.where(observed | censored)


def _interval_censored(rows: Rows, plain: Rows, support: Range, first: Floats, last: Floats) -> tuple[list[Part], Rows]:
    """Split rows with any kind of censoring. Their intervals are cut to the truncation window first < X ≤ last."""
    is_exact, low, high = bounds(rows, support.whole)
    low, high = np.maximum(low, first), np.minimum(high, last)
    intervals = plain.replacing(x=low, end=high).where(~is_exact)
    if "resolution" in rows.columns:
        intervals = ties_merged(intervals)
    parts = [Part("exact", plain.where(is_exact)), *_by_kind(intervals, support)]

    has_low, has_high = _informative(low, high, support)
    only_end = np.where(has_low, low, high)
    middle = np.where(has_low & has_high, low / 2 + high / 2, only_end)
    typical = plain.replacing(x=np.where(is_exact, rows["x"], middle))
    return parts, typical.where(is_exact | has_low | has_high)


def bounds(rows: Rows, whole: bool) -> tuple[Bools, Floats, Floats]:
    """Return which rows are exact, and for the others the ends of low < X ≤ high. `whole` says that X is a count."""
    x = rows["x"].astype(float)
    if "upper" not in rows.columns:
        is_exact = rows["event"] != 0 if "event" in rows.columns else ~np.isnan(x)
        return is_exact, x, np.full(len(x), np.inf)
    upper = rows["upper"].astype(float)
    if whole:
        return upper == x, np.ceil(x) - 1, np.floor(upper)
    return upper == x, just_below(x), upper


def window(low: np.ndarray | None, high: np.ndarray | None, length: int, whole: bool) -> tuple[Floats, Floats]:
    """Return the ends of first < X ≤ last, each of shape (length,), from a truncation's own. None is no limit."""
    first, last = _distinct_part(low, -np.inf), _distinct_part(high, np.inf)
    if whole:
        first, last = np.ceil(first) - 1, np.floor(last)
    else:
        first = just_below(first)
    return np.broadcast_to(first, length), np.broadcast_to(last, length)


def _distinct_part(column: np.ndarray | None, default: float) -> Floats:
    """Return the column as floats, with one entry if it is constant or missing."""
    if column is None:
        return np.array([default])
    return (column[:1] if is_constant(column) else column).astype(float)


def unified(rows: Rows, support: Range) -> tuple[Rows, tuple[tuple[str, int], ...]]:
    """Return every row once, and the kind and sign of each part, for sums that are not linear in the rows' terms.

    Part i has the columns "in i", which marks its rows, "x i" and "end i".
    """
    if rows.columns.keys().isdisjoint(INCOMPLETE):
        return rows, ()
    parts, _ = split(rows.replacing(row=np.arange(len(rows))), support)
    columns = {}
    for i, part in enumerate(parts):
        for name, values in {"in": 1.0, "x": part.rows["x"], "end": part.rows.columns.get("end", 0.0)}.items():
            columns[f"{name} {i}"] = np.zeros(len(rows))
            np.put(columns[f"{name} {i}"], part.rows["row"], np.asarray(values))
    return rows.replacing(**INCOMPLETE, **columns), tuple((part.kind, part.sign) for part in parts)


def _informative(low: np.ndarray, high: np.ndarray, support: Range) -> tuple[Bools, Bools]:
    """Return whether each end of low < X ≤ high excludes any of the support."""
    has_low = low >= support.low if support.has_mass_at_low else low > support.low
    return has_low, high < support.high


def _by_kind(intervals: Rows, support: Range) -> list[Part]:
    """Sort the intervals "x" < X ≤ "end" by which of their ends matter."""
    has_low, has_high = _informative(intervals["x"], intervals["end"], support)
    return [
        Part("above", intervals.replacing(end=None).where(has_low & ~has_high)),
        Part("below", intervals.replacing(x=intervals["end"], end=None).where(has_high & ~has_low)),
        Part("between", intervals.where(has_low & has_high)),
    ]
