"""Runs Newton's method from many starting points at once, and drops each run as it finishes."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from thetahat.kernels import jit, threads
from thetahat.models.objective import Evaluate, Objective, Packed, hessian_entries, packed_width, value_of
from thetahat.optimize import step
from thetahat.optimize.stretching import Stretch
from thetahat.typing import Bools, Floats, Ints

FINE, COARSE = 2e-7, 2e-5  # precisions: a last Newton step this short leaves an error of about its square
FRAIL = 1e-8  # the least firmness of a peak that needs no second look
NEEDLE = 1e13  # curvature per row that can only be rounding
RECENT_STEPS = 12
STRETCH_AFTER = 12  # steps, by when most runs have found their peak
FEWEST_TO_JOIN = 8  # runs, below which looking for twins costs more than it saves
SLIGHT = 1e-7  # a gain per row that is not worth a step farther out, where rounding would soon hide it

_advance = jit.loop(step.advance, "i1 f2 wi1 wf2 wf2 wf2 wf2 wf2 f2 f1 i0 f0")
_join = jit.loop(step.join_twins, "wi1 wi1 f2 f2 f2 i0 i0")


class Runs(NamedTuple):
    """Where the runs ended. The leading axes of each field are (starts, groups), until `pick` removes some."""

    state: Ints  # values of `step.State`
    points: Floats
    origins: Floats  # the starts
    sums: Packed
    steps: Floats  # the last one tried
    walled: Bools  # whether a recent step left the region where the data is possible
    firmness: Floats  # how far a peak's Hessian is from singular
    spent: Bools  # whether it ran out of steps
    flat_nonsmooth: Ints  # bit i says that the objective is flat in the non-smooth parameter i
    on_edge: Bools  # whether it ended against a barrier, whose derivatives its sums then include
    at_limit: Bools  # whether it was ended near a limit that is a local maximum, whose value on all rows it then has

    @property
    def value(self) -> Floats:
        """The objective where each run ended."""
        return value_of(self.sums)

    @property
    def peak_value(self) -> Floats:
        """The same, but minus infinity for a run that found no peak."""
        return np.where(self.is_peak, self.value, -np.inf)

    @property
    def travel(self) -> Floats:
        """The way from each run's start to its end."""
        return self.points - self.origins

    @property
    def frail(self) -> Bools:
        """Whether the Hessian is so near singular that a peak may be rounding on a ridge."""
        return self.firmness < FRAIL

    @property
    def is_peak(self) -> Bools:
        return self.state == step.PEAK

    @property
    def is_flat(self) -> Bools:
        return self.state == step.FLAT

    @property
    def is_stationary(self) -> Bools:
        """Whether the gradient vanishes: at a peak, or on a ridge or plateau."""
        return self.state <= step.FLAT

    @property
    def is_escaped(self) -> Bools:
        return self.state == step.ESCAPED

    @property
    def is_stuck(self) -> Bools:
        return self.state == step.STUCK

    @property
    def is_infeasible(self) -> Bools:
        return self.state == step.INFEASIBLE

    def pick(self, *index: int | slice | np.ndarray | list[int] | None) -> Runs:
        """Return the runs at an index of the leading axes."""
        return Runs._make([field[index] for field in self])

    def of_groups(self, places: Ints | Bools) -> Runs:
        """Return all the runs of some groups."""
        places = places.nonzero()[0] if places.dtype == bool else places
        return Runs._make([field.take(places, axis=1) for field in self])  # several times quicker than indexing

    def highest(self, scores: Floats) -> Runs:
        """Return for each group the run with the highest of `scores`, which is (starts, groups)."""
        if len(scores) == 1:
            return self.pick(0)
        places = scores.argmax(axis=0) * scores.shape[1] + np.arange(scores.shape[1])
        return Runs._make([field.reshape(scores.size, *field.shape[2:]).take(places, axis=0) for field in self])

    def take_from(self, others: Runs, where: Bools) -> None:
        """Replace some of these runs, in place."""
        for field, other in zip(self, others, strict=True):
            field[where] = other[where]

    def joined(self, *more: Runs, axis: int = 0) -> Runs:
        """Return these runs followed by more: of more starts along axis 0, or of more groups along axis 1."""
        return Runs._make(np.concatenate(fields, axis) for fields in zip(self, *more, strict=True))


class Endings(NamedTuple):
    """What becomes of the runs that a `Watch` has looked at."""

    state: Ints  # RUNNING for those that go on
    value: Floats
    at_limit: Bools


class Watch(NamedTuple):
    """Looks at the unfinished runs now and then, and ends those whose outcome it knows."""

    interval: int  # steps between looks. The first comes after two intervals.
    endings: Callable[[Floats, Floats, Floats, Ints], Endings]  # from their points, trial points, values and groups


def maximize(
    sums: Evaluate,
    starts: Floats,
    groups: Ints,
    n: Floats,
    reach: Floats,
    most_steps: int = Objective.most_steps,
    precision: float = FINE,
    radius: float | None = None,
    watch: Watch | None = None,
    is_stretched: Bools | None = None,
    joins_twins: bool = False,
) -> Runs:
    """Maximize `sums(points, groups)` from every start, with one call of it for each step of all unfinished runs.

    Args:
        sums: Gives the packed value, gradient and Hessian.
        starts: Of shape (starts, groups, columns). A start of NaNs is skipped.
        groups: The number of each group on the second axis of `starts`.
        n: The total weight of every group, by number.
        reach: How far each free coordinate may go. The columns after the first `len(reach)` stay as they are.
        most_steps: After how many steps a run gives up.
        precision: The length of a Newton step at which a run has converged.
        radius: The longest first step.
        watch: What may end a run early.
        is_stretched: Which coordinates move by factors once they are far out. See `stretching`.
        joins_twins: Whether runs that meet go on as one. The starts of a group must then have the same constants.
    """
    shape, k = starts.shape[:2], len(reach)
    count = shape[0] * shape[1]
    groups = np.concatenate([groups] * shape[0]) if shape[0] else groups[:0]  # of each run
    origins = np.ascontiguousarray(starts, float).reshape(count, starts.shape[2])
    points, trials = origins.copy(), origins.copy()
    steps = np.zeros((count, k))
    best = np.empty((count, packed_width(k)))
    best.fill(-np.inf)

    memory = np.zeros((count, step.MEMORY_WIDTH))
    memory[:, step.RADIUS] = radius or max(k, 2) ** 0.5
    memory[:, step.N] = n.take(groups)
    memory[:, step.WALL] = -np.inf

    state = np.zeros(count, np.int64)  # all are running
    if origins.shape[1]:
        state[np.isnan(origins[:, 0])] = step.INFEASIBLE
    active = (state == step.RUNNING).nonzero()[0]
    seconds = 1e-7 + 5e-9 * k * k + 5e-11 * k**3  # for one compiled step

    def move(s: slice) -> None:
        advance(active[s], new[s], state, trials, points, best, steps, memory, origins, reach, most_steps, precision)

    def own(each: Floats) -> Floats:
        """Return the model's own points for the active runs' `points` or `trials`."""
        chosen = each.take(active, axis=0)
        return stretch.own(chosen, stretch.excess(chosen, active), active) if stretch else chosen

    at_limit = np.zeros(count, bool)
    leaders = np.arange(count) if joins_twins and shape[0] > 1 and count >= FEWEST_TO_JOIN else None
    stretch, taken = None, 0
    while len(active):
        if taken == STRETCH_AFTER and is_stretched is not None and is_stretched.any():
            stretch = Stretch(origins, is_stretched, np.maximum(abs(points - origins), abs(trials - origins))[:, :k])
        tried, theirs = (trials, groups) if len(active) == count else (trials.take(active, axis=0), groups.take(active))
        is_far = stretch and np.count_nonzero(excess := stretch.excess(tried, active))
        if stretch and is_far:
            new = stretch.solvers_sums(sums(stretch.own(tried, excess, active), theirs), excess, active)
        else:
            new = sums(tried, theirs)
        advance = _advance(100 * len(active), 300 * seconds * len(active))
        threads.share(move, len(active), seconds * len(active))
        if stretch and is_far:
            _end_far_runs(stretch, state, points, steps, memory, reach)
        if leaders is not None and taken and not stretch:
            _join(10 * count, 2e-6 * count)(leaders, state, trials, best, memory, shape[1], k)
        active = (state == step.RUNNING).nonzero()[0]
        taken += 1
        if watch and len(active) and taken > watch.interval and taken % watch.interval == 0:
            endings = watch.endings(own(points), own(trials), value_of(best)[active], groups[active])
            state[active], value_of(best)[active], at_limit[active] = endings
            active = active[endings.state == step.RUNNING]

    if stretch and np.count_nonzero(excess := stretch.excess(points, slice(None))):
        points, best = stretch.own(points, excess, slice(None)), stretch.own_sums(best, excess)
        steps *= np.exp(abs(excess))
    if leaders is not None:
        ends = (state, points, best, steps, memory, at_limit)
        state, points, best, steps, memory, at_limit = (each.take(leaders, axis=0) for each in ends)
    walled = memory[:, step.STEPS] - memory[:, step.WALL] < RECENT_STEPS
    if np.count_nonzero(walled):  # within rounding of an end of the support, the gradient is noise
        is_needle = abs(hessian_entries(best, k)).max(axis=1, initial=0) > NEEDLE * n[groups]
        state[walled & is_needle & (state == step.PEAK)] = step.STUCK
    return Runs(
        state=state.reshape(shape),
        points=points.reshape(starts.shape),
        origins=origins.reshape(starts.shape),
        sums=best.reshape(*shape, best.shape[1]),
        steps=steps.reshape(*shape, k),
        walled=walled.reshape(shape),
        firmness=memory[:, step.FIRMNESS].reshape(shape),
        spent=(memory[:, step.STEPS] > most_steps).reshape(shape),
        flat_nonsmooth=np.zeros(shape, int),
        on_edge=np.zeros(shape, bool),
        at_limit=at_limit.reshape(shape),
    )


def _end_far_runs(stretch: Stretch, state: Ints, points: Floats, steps: Floats, memory: Floats, reach: Floats) -> None:
    """End the runs that have levelled off far out, or that are beyond their reach in the model's own coordinates."""
    runs = (state == step.RUNNING).nonzero()[0]
    excess = stretch.excess(points[runs], runs)
    is_level = memory[runs, step.PREDICTED] < SLIGHT * memory[runs, step.N]
    if np.count_nonzero(is_level):
        state[runs[is_level & stretch.is_leaving(excess, steps[runs], runs)]] = step.FLAT
    state[runs[(stretch.travel(excess, runs) > reach).any(axis=1)]] = step.ESCAPED


def tolerance(n: Floats, value: Floats) -> Floats:
    """Return how close two log-likelihoods near `value`, of rows with total weight `n`, must be to count as equal."""
    return 2e-11 * (n + np.where(np.isfinite(value), abs(value), 0))
