"""Maxima at which some row's parameter is at an end of its range, as a probability under an identity link can be.

Newton's method stalls against such an edge. So the likelihood gets a logarithmic barrier, which is made weaker step by
step: the interior-point method (Boyd and Vandenberghe, Convex Optimization, 2004, section 11.3).
"""

from functools import partial

import numpy as np

from thetahat.models.objective import Evaluate, Objective, Packed, information, value_of
from thetahat.optimize.newton import Runs, maximize
from thetahat.optimize.step import State
from thetahat.typing import Bools, Floats, Ints

STRENGTHS = 10.0 ** -np.arange(2, 11)  # of the barrier, for each row. The estimates are off by about the last one.
WEAK_ENOUGH = 1e-6  # from here on, rounding may end the path
HELD = 0.4  # the barrier's share in a parameter's variance, above which the edge holds it in place


def with_barrier(model: Objective, strength: float) -> Evaluate:
    """Return a function like `model.sums` whose value falls smoothly to minus infinity at the edges."""
    return partial(_barred_sums, model, strength)


def _barred_sums(model: Objective, strength: float, points: Floats, groups: Ints) -> Packed:
    return model.sums(points, groups) + strength * model.barrier_sums(points, groups)


def with_edge_runs(model: Objective, runs: Runs, groups: Ints) -> Runs:
    """Add a run along the barrier's path, for the groups whose best run found no peak."""
    _demote_peaks_outside(model, runs, groups, runs.walled)
    best = runs.highest(runs.value)
    if best.is_peak.all():
        return runs
    takes_first_start = model.single_peak | best.is_infeasible
    starts = np.where(takes_first_start[:, None], model.starts(groups)[0], best.origins)
    starts[best.is_peak] = np.nan
    path = _follow_path(model, starts, groups)
    path.on_edge[:] = True

    # The first run may only have met an edge on its way to a peak inside.
    inside = maximize(model.sums, path.points[None], groups, model.n, model.reach, most_steps=5)
    _demote_peaks_outside(model, inside, groups, True)
    path.take_from(inside.pick(0), inside.is_peak[0])
    return runs.joined(path._replace(origins=starts).pick(None))


def _demote_peaks_outside(model: Objective, runs: Runs, groups: Ints, is_suspect: Bools | bool) -> None:
    """Mark as stuck the suspect peaks that lie beyond an edge, which a run's last, unchecked step may have crossed."""
    run, place = np.nonzero(runs.is_peak & is_suspect)
    if len(run):
        is_outside = ~np.isfinite(value_of(model.sums(runs.points[run, place], groups[place])))
        runs.state[run[is_outside], place[is_outside]] = State.STUCK


def _follow_path(model: Objective, starts: Floats, groups: Ints) -> Runs:
    """Return the last good run of each group. It has the likelihood's own value, and the barrier's derivatives."""
    path, points = None, starts.copy()
    for strength in STRENGTHS:
        sums = with_barrier(model, strength)
        runs = maximize(sums, points[None], groups, model.n, model.reach, model.most_steps).pick(0)
        is_live = ~runs.is_infeasible
        if is_live.any():
            runs.value[is_live] = value_of(model.sums(runs.points[is_live], groups[is_live]))
        if path is None:
            path = runs
        is_good = np.isfinite(runs.value) & (runs.is_stationary | ~path.is_stationary)
        if strength < WEAK_ENOUGH:
            is_good &= runs.state == path.state
        path.take_from(runs, is_good)
        points = np.where(is_good[:, None], runs.points, np.nan)
    assert path is not None
    return path


def moved_inside(model: Objective, runs: Runs, groups: Ints) -> Runs:
    """Return the runs with each peak on an edge moved in by about a standard error, where a sampler can start."""
    run, place = np.nonzero(runs.on_edge)
    if not len(run):
        return runs

    def sums(points: Floats, own: Ints) -> Packed:
        return model.sums(points, own) + model.barrier_sums(points, own) / model.n[own, None]

    inside = maximize(sums, runs.points[None, run, place], groups[place], model.n, model.reach).pick(0)
    for field, moved in zip(runs, inside, strict=True):
        field[run, place] = moved
    return runs


def held_by_edges(model: Objective, runs: Runs, groups: Ints) -> Bools:
    """Return which reported parameters the edges hold in place: those whose variance is largely the barrier's doing."""
    total = information(runs.sums, model.size)
    barrier = total - information(model.sums(runs.points, groups), model.size)
    _, jacobian = model.report(runs.points)
    directions = np.linalg.solve(total, jacobian.mT).mT
    variance = np.vecdot(jacobian, directions)
    return np.vecdot(directions @ barrier, directions) > HELD * variance
