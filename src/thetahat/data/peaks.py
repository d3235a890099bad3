"""Rows under a `threshold`, which hold their excess over it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.families.domains import REAL_LINE

if TYPE_CHECKING:
    from thetahat.data.columns import Reference
    from thetahat.data.rows import Rows
    from thetahat.typing import Bools, Floats


def excesses(response: Reference, columns: dict[str, np.ndarray], skipped: Bools | None) -> Floats:
    """Return how far each value is above its threshold, and 0 where it is not."""
    values, threshold = columns["x"], columns["threshold"]
    response.require(values, REAL_LINE, "", skipped)
    if "event" in columns:
        is_undecided = (columns["event"] == 0) & (values < threshold)
        response.refuse(is_undecided, values, "at least the threshold if it is censored", skipped)
    excess = np.subtract(values, threshold, dtype=float)
    if values.dtype == np.float32:  # a threshold of 0.1 is not exceeded by the single-precision value nearest to it
        excess[values == threshold.astype(np.float32)] = 0
    return np.maximum(excess, 0, out=excess)


def with_zeros_merged(rows: Rows) -> Rows:
    """Return the rows with each group's zeros as one weighted row, if nothing else tells them apart."""
    if not rows.columns.keys() <= {"x", "w", "threshold"}:
        return rows
    is_zero = rows["x"] == 0
    zeros = np.flatnonzero(is_zero)
    before = np.searchsorted(zeros, rows.starts)  # how many zeros precede each group
    has_zeros = before[1:] > before[:-1]
    first_zeros = zeros[before[:-1][has_zeros]]
    totals = rows.reduce(np.add, is_zero * rows["w"], 0.0) if "w" in rows.columns else np.diff(before)

    is_kept = ~is_zero
    is_kept[first_zeros] = True
    merged = rows.where(is_kept)
    weights = merged.weights
    weights[merged["x"] == 0] = totals[has_zeros]
    return merged.replacing(w=weights)
