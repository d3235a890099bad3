"""Rounded values. Each is held as the interval of half a step either side, with the step in the column "resolution".

An interval may reach beyond the support or a truncation window. `censoring.split` cuts it there.
"""

from collections.abc import Mapping

import numpy as np

from thetahat.data.rows import Rows, is_constant


def as_intervals(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the columns with each exact value widened into "x" and "upper". Censored rows keep their ends."""
    recorded = columns["x"].astype(float)
    if "upper" in columns:
        upper = columns["upper"]
    elif "event" in columns:
        upper = np.where(columns["event"] != 0, recorded, np.inf)
    else:
        upper = recorded
    half_step = np.where(upper == recorded, columns["resolution"].astype(float) / 2, 0.0)
    others = {name: column for name, column in columns.items() if name != "event"}
    return others | {"x": recorded - half_step, "upper": upper + half_step}


def are_rounded(rows: Rows) -> np.ndarray:
    """Return which rows stand for a rounded value: those whose interval is one step wide."""
    last_digits = 4 * np.spacing(abs(rows["x"]))
    return abs(rows["upper"] - rows["x"] - rows["resolution"]) <= 1e-6 * rows["resolution"] + last_digits


def as_recorded(rows: Rows) -> Rows:
    """Undo `as_intervals`: a rounded row has its recorded value in both "x" and "upper"."""
    if "resolution" not in rows.columns:
        return rows
    is_rounded = are_rounded(rows)
    middle = rows["x"] / 2 + rows["upper"] / 2
    return rows.replacing(x=np.where(is_rounded, middle, rows["x"]), upper=np.where(is_rounded, middle, rows["upper"]))


def grid_points(recorded: Rows) -> np.ndarray:
    """Return, for each row of `as_recorded`, one of the values that it could have been rounded to."""
    is_rounded = recorded["upper"] == recorded["x"]
    shared = np.full(len(recorded), recorded["x"][is_rounded.argmax()])
    if is_constant(recorded["resolution"]):  # one point for all, so that equal values tie to the last digit
        return shared
    return np.where(is_rounded, recorded["x"], shared)


def rounded(values: np.ndarray, step: np.ndarray, grid_point: np.ndarray) -> np.ndarray:
    """Return the values at the nearest whole number of steps from `grid_point`."""
    return grid_point + step * np.round((values - grid_point) / step)


def ties_merged(rows: Rows) -> Rows:
    """Return one weighted row for each distinct row of a group. Rows with covariates are left as they are."""
    if "row" in rows.columns or not len(rows):
        return rows
    codes, count = rows.owners, len(rows.sizes)
    for name, column in rows.columns.items():
        if name == "w" or is_constant(column):
            continue
        levels = np.unique(column)
        codes, count = _renumbered(codes * len(levels) + np.searchsorted(levels, column), count * len(levels))
    examples = np.zeros(count, np.intp)
    examples[codes] = np.arange(len(rows))
    weights = np.bincount(codes, rows.columns.get("w"), count).astype(float)
    examples, weights = examples[weights > 0], weights[weights > 0]
    starts = np.searchsorted(rows.owners[examples], np.arange(len(rows.starts)))
    return rows.take(examples, starts).replacing(w=weights)


def _renumbered(codes: np.ndarray, count: int) -> tuple[np.ndarray, int]:
    """Close the gaps among codes below `count`, keeping their order. Return the new codes and how many there are."""
    if count > 4 * len(codes):
        used, codes = np.unique(codes, return_inverse=True)
        return codes, len(used)
    is_used = np.bincount(codes, minlength=count) > 0
    return (np.cumsum(is_used) - 1)[codes], int(is_used.sum())
