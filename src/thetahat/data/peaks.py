"""Rows under a `threshold`, which hold their excess over it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.data.grids import Grid, glimpse, grid_of
from thetahat.data.rows import THRESHOLD, Rows, constant, is_constant
from thetahat.families.domains import REAL_LINE

if TYPE_CHECKING:
    from thetahat.data.columns import Reference
    from thetahat.typing import Bools, Floats

NOTABLE_BIAS = 0.2  # in standard errors; a 95% interval then misses 5.5% of the time
ON_A_VALUE = 1e-3  # steps: a threshold so little below a value is taken to be on it, as floating point may put it


def as_excesses(
    response: Reference, columns: dict[str, np.ndarray], grid: Grid | None, skipped: Bools | None
) -> dict[str, Floats]:
    """Return the thresholds, and as "x" how far each value is above its own: 0 where it is not."""
    values, threshold = columns["x"], columns[THRESHOLD]
    response.require(values, REAL_LINE, "", skipped)
    if "event" in columns:
        is_undecided = (columns["event"] == 0) & (values < threshold)
        response.refuse(is_undecided, values, "at least the threshold if it is censored", skipped)
    threshold = between_values(threshold, grid)
    excess = np.subtract(values, threshold, dtype=float)
    if values.dtype == np.float32:  # a threshold of 0.1 is not exceeded by the single-precision value nearest to it
        excess[values == threshold.astype(np.float32)] = 0
    return {"x": np.maximum(excess, 0, out=excess), THRESHOLD: threshold}


def between_values(thresholds: Floats, grid: Grid | None) -> Floats:
    """Return the thresholds that the true values exceed when those rounded to the grid exceed the given ones.

    A whole number is above 20 if it was rounded from above 20.5. Without a grid, nothing changes.
    """
    if grid is None:
        return thresholds
    if len(thresholds) > 1 and is_constant(thresholds):
        return constant(between_values(thresholds[:1], grid), len(thresholds))
    steps = np.floor((thresholds.astype(float) - grid.origin) / grid.step + ON_A_VALUE)
    return grid.origin + (steps + 0.5) * grid.step


def grid_of_peaks(rows: Rows) -> Grid | None:
    """Return the grid that the peaks were rounded to, if their thresholds are so placed on it as to bias a fit.

    To move all of k exponential excesses by a share d of their mean moves the estimates by about d·√k of their errors.
    """
    peaks = rows.where(rows["x"] > 0)
    values = Rows.single(peaks.replacing(x=peaks["x"] + peaks[THRESHOLD]).columns, len(peaks))
    grid = grid_of(glimpse(values)) if len(peaks) else None
    if grid is None:
        return None
    moves = peaks.replacing(x=abs(between_values(peaks[THRESHOLD], grid) - peaks[THRESHOLD])).total("x")
    return grid if np.any(moves * np.sqrt(peaks.n) > NOTABLE_BIAS * peaks.total("x")) else None


def with_zeros_merged(rows: Rows) -> Rows:
    """Return the rows with each group's zeros as one weighted row, if nothing else tells them apart."""
    if not rows.columns.keys() <= {"x", "w", THRESHOLD}:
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
