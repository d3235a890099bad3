"""Climbs from many starting points at once, and drops each as it finishes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from thetahat.kernels import jit, threads
from thetahat.models.objective import Objective
from thetahat.optimize import step

FINE, COARSE = 2e-7, 2e-5  # a last Newton step this short leaves an error of about its square
FRAIL = 1e-8
NEEDLE = 1e13  # curvature a row

_advance = jit.loop(step.advance, "i1 f2 wi1 wf2 wf2 wf2 wf2 wf2 f2 f1 i0 f0")


class Runs(NamedTuple):
    """Where the climbs ended. Each field has the leading shape of the starts."""

    state: np.ndarray
    points: np.ndarray
    origins: np.ndarray
    sums: np.ndarray
    steps: np.ndarray  # the last one tried
    walled: np.ndarray  # whether a recent step left the region where the data is possible
    frail: np.ndarray  # whether the Hessian is so near singular that a peak may be rounding on a ridge
    spent: np.ndarray  # whether it ran out of steps
    flat_nonsmooth: np.ndarray  # one bit for each
    on_edge: np.ndarray  # whether it ended against a barrier, whose derivatives its sums then include

    @property
    def value(self) -> np.ndarray:
        return self.sums[..., 0]

    def pick(self, *index: Any) -> Runs:
        return Runs._make([field[index] for field in self])

    def highest(self, heights: np.ndarray) -> Runs:
        """One run for each group."""
        return self.pick(0) if len(heights) == 1 else self.pick(heights.argmax(axis=0), np.arange(heights.shape[1]))

    def take_from(self, others: Runs, where: np.ndarray) -> None:
        """Replace some of these runs, in place."""
        for field, other in zip(self, others, strict=True):
            field[where] = other[where]

    def joined(self, more: Runs) -> Runs:
        return Runs(*map(np.concatenate, zip(self, more, strict=True)))


def maximize(
    sums: Callable[[np.ndarray, np.ndarray], np.ndarray],
    starts: np.ndarray,
    groups: np.ndarray,
    n: np.ndarray,
    reach: np.ndarray,
    most_steps: int = Objective.most_steps,
    precision: float = FINE,
    radius: float | None = None,
) -> Runs:
    """Maximises `sums(points, groups)` over the first len(reach) columns of `starts`; the others stay as they are.

    `starts` has the shape (starts, groups, columns). A start of NaNs is skipped. `n` is indexed by group.
    `radius` bounds the first step.
    """
    shape, k = starts.shape[:2], len(reach)
    origins = np.ascontiguousarray(starts, float).reshape(shape[0] * shape[1], starts.shape[2])
    count, points, trials = len(origins), origins.copy(), origins.copy()
    groups = np.concatenate([groups] * shape[0] or [groups[:0]])
    best, steps, memory = np.empty((count, (k + 1) * (k + 2) // 2)), np.zeros((count, k)), np.zeros((count, 9))
    best.fill(-np.inf)
    memory[:, step.RADIUS], memory[:, step.N], memory[:, step.WALL] = (
        radius or max(k, 2) ** 0.5,
        n.take(groups),
        -np.inf,
    )
    state = np.isnan(origins[:, 0]) * np.int64(step.INFEASIBLE) if origins.shape[1] else np.zeros(count, np.int64)
    active = (state == step.RUNNING).nonzero()[0]
    seconds = 1e-7 + 5e-9 * k * k + 5e-11 * k**3  # for one compiled step

    arrays = state, trials, points, best, steps, memory, origins, reach, most_steps, precision

    def move(s: slice) -> None:
        advance(active[s], new[s], *arrays)

    while len(active):
        new = sums(trials, groups) if len(active) == count else sums(trials.take(active, axis=0), groups.take(active))
        advance = _advance(100 * len(active), 300 * seconds * len(active))
        threads.share(move, len(active), seconds * len(active))
        active = (state == step.RUNNING).nonzero()[0]
    walled = memory[:, step.STEPS] - memory[:, step.WALL] < 12
    if np.count_nonzero(walled):  # within rounding of an end of the support, the gradient is noise
        is_needle = abs(best[:, 1 + k :]).max(axis=1, initial=0) > NEEDLE * n[groups]
        state[walled & is_needle & (state == step.PEAK)] = step.STUCK
    frail, spent = memory[:, step.FIRMNESS] < FRAIL, memory[:, step.STEPS] > most_steps
    fields = state, points, origins, best, steps, walled, frail, spent, np.zeros(count, int), np.zeros(count, bool)
    return Runs(*[field.reshape(shape + field.shape[1:]) for field in fields])
