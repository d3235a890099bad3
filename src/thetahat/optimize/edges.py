"""Maxima at which some row's parameter is at an end of its range, as a probability under an identity link can be.

Newton's method stalls against such an edge. So the likelihood gets a logarithmic barrier, which is made weaker step by
step: the interior-point method (Boyd and Vandenberghe, Convex Optimization, 2004, section 11.3).
"""

from collections.abc import Callable

import numpy as np

from thetahat.models.objective import Objective, information
from thetahat.optimize.newton import Runs, maximize
from thetahat.optimize.step import FLAT, INFEASIBLE, PEAK, STUCK

STRENGTHS = 10.0 ** -np.arange(2, 11)  # of the barrier, for each row. The estimates are off by about the last one.
WEAK_ENOUGH = 1e-6  # from here on, rounding may end the path


def with_barrier(model: Objective, strength: float) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Return a function like `model.sums` whose value falls smoothly to minus infinity at the edges."""
    return lambda points, groups: model.sums(points, groups) + strength * model.barrier_sums(points, groups)


def with_edge_runs(model: Objective, runs: Runs, groups: np.ndarray) -> Runs:
    """Add a run along the barrier's path, for the groups whose best run found no peak."""
    _demote_peaks_outside(model, runs, groups, runs.walled)
    best = runs.highest(runs.value)
    is_stalled = best.state != PEAK
    if not is_stalled.any():
        return runs
    is_first_enough = model.single_peak | (best.state == INFEASIBLE)
    starts = np.where(is_first_enough[:, None], model.starts(groups)[0], best.origins)
    starts[~is_stalled] = np.nan
    path = _follow_path(model, starts, groups)
    # The first run may only have met an edge on its way to a peak inside.
    inside = maximize(model.sums, path.points[None], groups, model.n, model.reach, most_steps=5)
    _demote_peaks_outside(model, inside, groups, True)
    path.on_edge[:] = True
    path.take_from(inside.pick(0), inside.state[0] == PEAK)
    return runs.joined(path._replace(origins=starts).pick(None))


def _demote_peaks_outside(model: Objective, runs: Runs, groups: np.ndarray, suspect: np.ndarray | bool) -> None:
    """A climb takes its last, short step unchecked. Beside an edge that step may cross it."""
    run, place = np.nonzero((runs.state == PEAK) & suspect)
    if len(run):
        is_outside = ~np.isfinite(model.sums(runs.points[run, place], groups[place])[:, 0])
        runs.state[run[is_outside], place[is_outside]] = STUCK


def _follow_path(model: Objective, starts: np.ndarray, groups: np.ndarray) -> Runs:
    """Return the last good run of each group. It has the likelihood's own value, and the barrier's derivatives."""
    path, points = None, starts.copy()
    for strength in STRENGTHS:
        runs = maximize(
            with_barrier(model, strength), points[None], groups, model.n, model.reach, model.most_steps
        ).pick(0)
        if (is_live := runs.state != INFEASIBLE).any():
            runs.sums[is_live, 0] = model.sums(runs.points[is_live], groups[is_live])[:, 0]
        is_good = np.isfinite(runs.value)
        if path is None:
            path = runs
        is_good &= (runs.state <= FLAT) | (path.state > FLAT)
        if strength < WEAK_ENOUGH:
            is_good &= runs.state == path.state
        path.take_from(runs, is_good)
        points = np.where(is_good[:, None], runs.points, np.nan)
    assert path is not None
    return path


def moved_inside(model: Objective, runs: Runs, groups: np.ndarray) -> Runs:
    """Return the runs with each peak on an edge moved in by about a standard error, where a sampler can start."""
    run, place = np.nonzero(runs.on_edge)
    if not len(run):
        return runs

    def sums(points: np.ndarray, own: np.ndarray) -> np.ndarray:
        return model.sums(points, own) + model.barrier_sums(points, own) / model.n[own, None]

    inside = maximize(sums, runs.points[None, run, place], groups[place], model.n, model.reach).pick(0)
    for field, moved in zip(runs, inside, strict=True):
        field[run, place] = moved
    return runs


def held_by_edges(model: Objective, runs: Runs, groups: np.ndarray) -> np.ndarray:
    """Return which reported parameters the edges hold in place: those whose variance is mostly the barrier's doing."""
    total = information(runs.sums, model.size)
    barrier = total - information(model.sums(runs.points, groups), model.size)
    jacobian = model.report(runs.points)[1]
    directions = np.linalg.solve(total, jacobian.mT).mT
    return np.vecdot(directions @ barrier, directions) > 0.4 * np.vecdot(jacobian, directions)
