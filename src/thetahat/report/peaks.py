"""What a printout says of a threshold, or of the lack of one."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.data.rows import THRESHOLD

if TYPE_CHECKING:
    from thetahat.models.problem import Problem
    from thetahat.report.protocols import Result

RARE = 1e-6  # the chance that true excesses are taken for something else
NOT_EXCESSES = (
    "generalized_pareto describes excesses, which start at 0, but {}. For peaks over a threshold u, "
    "pass all the values as they are, with threshold=u."
)


def threshold_notes(result: Result) -> list[str]:
    """Return the note on what the parameters of a fit with a threshold mean."""
    problem = result.problem
    if problem.spec.selection.threshold is None:
        return [doubt] if (doubt := missing_threshold(problem)) else []
    lows, highs = problem.sample.rows.range_of(THRESHOLD)
    low, high = np.min(lows[result.group_index]), np.max(highs[result.group_index])
    threshold = f"the threshold {low:g}" if low == high else f"thresholds from {low:g} to {high:g}"
    notes = [f"share is the chance of a value above {threshold}; shape and scale describe the excess."]
    if grid := problem.spec.selection.peak_grid:
        notes.append(f"The values are rounded to steps of {grid.step:g}, so the threshold is put halfway between two.")
    return [
        *notes,
        "The intervals take the values as independent. If peaks come in runs, keep the highest of each run.",
    ]


def missing_threshold(problem: Problem) -> str:
    """Return advice if a family of excesses was fitted to values that plainly are none, in most groups. Else ""."""
    spec, rows = problem.spec, problem.sample.rows
    if not spec.family.for_excesses or spec.selection.is_incomplete or spec.formulas:
        return ""
    sketch = problem.sample.typical.sketch
    if np.mean(sketch.quantile(0.25) == 0) > 0.5:
        return NOT_EXCESSES.format("a quarter or more of these values are exactly 0")
    # The density falls, so each value is below the least one with a chance of at least gap / 2.
    with np.errstate(all="ignore"):
        gap = sketch.min / sketch.median
        starts_late = (gap > 0.2) & ((1 - gap / 2) ** rows.n < RARE)
    if np.mean(starts_late) > 0.5:
        return NOT_EXCESSES.format(f"these values start at {sketch.min[starts_late].min():g}")
    return ""
