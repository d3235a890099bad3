"""Moves the non-smooth parameters of a mixture's components, such as a Laplace's centre or a uniform's ends.

Each in turn is tried at the values of nearby rows, where the likelihood has its kinks and jumps, and Newton's method
follows with the smooth ones. A grid in all of them at once, as a single family has, would be too large.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.optimize.newton import Runs, maximize, tolerance

if TYPE_CHECKING:
    from thetahat.models.objective import Objective
    from thetahat.optimize.mixtures.seeds import Seeds
    from thetahat.typing import Floats, Ints

RANKS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128])  # how many rows away a parameter is tried
SHARES = 0.25 ** np.arange(18)  # of the gap to the next row: where it is tried if the peak may lie between two
MOST_SWEEPS = 40
NEWTON_STEPS = 30


def settled(objective: Objective, seeds: Seeds, runs: Runs, groups: Ints, precision: float, between: bool) -> Runs:
    """Return the runs, one for each of `groups`, moved until no change of one non-smooth parameter gains."""
    runs = runs.pick(np.arange(len(groups)))
    live = np.flatnonzero(np.isfinite(runs.value))
    for _ in range(MOST_SWEEPS):
        if not len(live):
            break
        before = runs.value[live].copy()
        own = groups[live]
        for column in range(objective.size, objective.size + len(objective.nonsmooth)):
            values = _trials(seeds, runs.points[live, column], own, between)
            starts = np.repeat(runs.points[None, live], len(values), axis=0)
            starts[..., column] = values
            tried = maximize(objective.sums, starts, own, objective.n, objective.reach, NEWTON_STEPS, precision)
            best = tried.highest(np.where(tried.is_stationary, tried.value, -np.inf))
            is_better = best.is_stationary & (best.value > runs.value[live])
            for field, new in zip(runs, best, strict=True):
                field[live[is_better]] = new[is_better]
        live = live[runs.value[live] > before + 1e-2 * tolerance(objective.n[own], before)]
    return runs


def _trials(seeds: Seeds, values: Floats, groups: Ints, between: bool) -> Floats:
    """Return where to try a parameter that now has these values, as (trials, groups)."""
    starts, ends = seeds.rows.starts[groups], seeds.rows.ends[groups]
    each = zip(starts, ends, values, strict=True)
    at = np.array([start + np.searchsorted(seeds.key[start:end], value) for start, end, value in each])
    near = seeds.key[np.clip(at + np.concatenate([[0], RANKS, -RANKS])[:, None], starts, ends - 1)]
    if not between:
        return near
    gap = near[1] - near[len(RANKS) + 1]
    return np.vstack([near, values + np.concatenate([SHARES, -SHARES])[:, None] * gap])
