"""Climbs from many starting points at once, and drops each as it finishes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from thetahat.kernels import jit, threads
from thetahat.solve import step

MOST_STEPS = 150

_advance = jit.loop(step.advance, "i1 f2 wi1 wf2 wf2 wf2 wf2 wf2 f2 f1 i0")


class Runs(NamedTuple):
    """Where the climbs ended. Each field has the leading shape of the starts."""

    state: np.ndarray
    points: np.ndarray
    origins: np.ndarray
    sums: np.ndarray
    steps: np.ndarray  # the last one tried
    walled: np.ndarray  # whether a recent step left the region where the data is possible

    @property
    def value(self) -> np.ndarray:
        return self.sums[..., 0]

    def pick(self, *index: Any) -> Runs:
        return Runs(*(field[index] for field in self))

    def highest(self, heights: np.ndarray) -> Runs:
        """One run for each group."""
        return self.pick(0) if len(heights) == 1 else self.pick(heights.argmax(axis=0), np.arange(heights.shape[1]))

    def joined(self, more: Runs) -> Runs:
        return Runs(*map(np.concatenate, zip(self, more, strict=True)))


def climb(
    sums: Callable[[np.ndarray, np.ndarray], np.ndarray],
    starts: np.ndarray,
    groups: np.ndarray,
    n: np.ndarray,
    reach: np.ndarray,
    most_steps: int = MOST_STEPS,
) -> Runs:
    """Maximises `sums(points, groups)` over the first len(reach) columns of `starts`; the others stay as they are.

    `starts` has the shape (starts, groups, columns). A start of NaNs is skipped. `n` is indexed by group.
    """
    shape, k = starts.shape[:2], len(reach)
    origins = np.ascontiguousarray(starts, float).reshape(shape[0] * shape[1], -1)
    count, points, trials = len(origins), origins.copy(), origins.copy()
    groups = np.concatenate([groups] * shape[0])
    best, steps, memory = np.full((count, (k + 1) * (k + 2) // 2), -np.inf), np.zeros((count, k)), np.zeros((count, 8))
    memory[:, step.RADIUS], memory[:, step.N], memory[:, step.WALL] = max(k, 2) ** 0.5, n[groups], -np.inf
    state = np.isnan(origins[:, 0]) * np.int64(step.INFEASIBLE)
    active = (state == step.RUNNING).nonzero()[0]
    seconds = 1e-7 + 5e-9 * k * k + 5e-11 * k**3  # for one compiled step

    arrays = state, trials, points, best, steps, memory, origins, reach, most_steps

    def move(s: slice) -> None:
        advance(active[s], new[s], *arrays)

    while len(active):
        new = sums(trials, groups) if len(active) == count else sums(trials.take(active, axis=0), groups.take(active))
        advance = _advance(100 * len(active), 300 * seconds * len(active))
        threads.share(move, len(active), seconds * len(active))
        active = (state == step.RUNNING).nonzero()[0]
    walled = memory[:, step.STEPS] - memory[:, step.WALL] < 12
    return Runs(*(field.reshape(shape + field.shape[1:]) for field in (state, points, origins, best, steps, walled)))
