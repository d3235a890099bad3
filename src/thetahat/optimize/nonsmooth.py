"""Maximizes over parameters in which the likelihood has kinks or jumps, where Newton's method cannot be used.

It is a pattern search (Hooke and Jeeves, 1961) on the profile likelihood: a small grid follows the best point, and
grows or shrinks. At each point of the grid, Newton's method maximizes over the smooth coordinates.
"""

import itertools

import numpy as np

from thetahat.models.objective import Objective
from thetahat.optimize.newton import Runs, maximize, tolerance
from thetahat.optimize.step import State
from thetahat.typing import Bools, Floats, Ints

GRID = (-1, -0.3, 0, 0.3, 1)  # in each parameter, as shares of the grid's width

# In the units of the search.
NARROWEST, WIDEST = 1e-14, 1e9  # the widths at which the search ends
FARTHEST = 1e5  # beyond it, a peak is rounding on a rising ridge
HOPELESS = 4 * FARTHEST  # from where a search that doubles its steps cannot have passed a nearer peak


def pattern_search(model: Objective, runs: Runs, groups: Ints, units: Floats) -> Runs:
    """Return one run for each group, as (1, groups), found from the best of `runs`. `units` has each group's scale."""
    best = runs.highest(runs.value)
    grid = np.array([*itertools.product(GRID, repeat=len(model.nonsmooth))])
    width = np.ones(len(groups))
    distance = np.zeros(len(groups))
    is_unbounded = np.zeros(len(groups), bool)

    while len(live := np.flatnonzero((width > NARROWEST) & (width < WIDEST) & (distance < HOPELESS))):
        shifts = grid[:, None] * width[live, None] * units[live, None]
        on_grid = _profile(model, best.points[live], shifts, groups[live])
        winner = on_grid.highest(on_grid.value)._replace(origins=best.origins[live])
        value, n = best.value[live], model.n[groups[live]]
        is_better = winner.value > value + 1e-4 * tolerance(n, value)
        is_unbounded[live] |= (width[live] < 1e-7) & (winner.value > value + 0.01 * n)  # much gain from a tiny move
        for field, new in zip(best, winner, strict=True):
            field[live[is_better]] = new[is_better]

        is_on_rim = abs(grid[on_grid.value.argmax(axis=0)]).max(axis=1) == 1
        should_widen = np.where(is_better, is_on_rim, value == -np.inf)
        width[live] *= np.select([should_widen, is_better], [2, 0.5], 0.2)
        distance = np.nan_to_num(abs(best.travel)[:, _columns(model)].max(axis=1) / units)

    is_level = _is_level(model, best, groups, units)
    best.flat_nonsmooth[:] = 2 ** np.arange(len(model.nonsmooth)) @ is_level
    best.state[is_level.any(axis=0) & best.is_peak] = State.FLAT

    is_gone = ((width >= WIDEST) | (distance > FARTHEST)) & ~best.is_infeasible
    best.state[is_unbounded | is_gone] = State.ESCAPED
    return best.pick(None)


def _columns(model: Objective) -> slice:
    """Return where the non-smooth parameters lie in a point."""
    return slice(model.size, model.size + len(model.nonsmooth))


def _profile(model: Objective, points: Floats, shifts: Floats, groups: Ints) -> Runs:
    """Maximize over the smooth coordinates, with the others moved by each of `shifts` (shifts, groups, nonsmooth)."""
    starts = np.repeat(points[None], len(shifts), axis=0)
    starts[..., _columns(model)] += shifts
    return maximize(model.sums, starts, groups, model.n, model.reach)


def _is_level(model: Objective, best: Runs, groups: Ints, units: Floats) -> Bools:
    """Return whether the objective is as high on either side of the best point, as (nonsmooth, groups)."""
    probes = np.vstack([np.diag(model.probes), -np.diag(model.probes)])
    beside = _profile(model, best.points, probes[:, None] * units[:, None], groups)
    is_as_high = beside.value >= best.value - tolerance(model.n[groups], best.value)
    above, below = is_as_high.reshape(2, len(model.nonsmooth), -1)
    return above | below
