"""What the solver asks of a model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np


class Objective(ABC):
    """An objective for each group. A point has `size` free coordinates, then constants."""

    names: list[str]  # of the reported parameters
    size: int
    n: np.ndarray  # each group's total weight
    reach: np.ndarray  # how far each coordinate may go before its parameter counts as 0 or infinite
    most_steps = 150
    advice = "Try fixing a parameter, a simpler model, or more data."  # where there is no maximum
    flat_advice = "Fix one of them, or choose a simpler family."
    is_quadratic = False  # so that one Newton step is exact
    is_summarised = False  # whether a few statistics can stand for the rows, as in a saved model
    single_peak = True
    is_bounded = False  # whether the likelihood is a probability, and so cannot be infinite
    can_spike = False  # whether an end of the distribution can close in on an observation
    edges: Sequence[str] = ()  # the parameters that can be at an end of their range in some rows and not in others
    has_wide_starts = False  # whether `wide_starts` finds any
    nonsmooth: Sequence[int] = ()  # the parameters in which the objective is not smooth; they are the first constants
    probes: Sequence[float] = ()  # for each corner, how many `corner_units` away an equal objective means a flat one

    @abstractmethod
    def sums(self, points: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """At each point, over the rows of its group: the value, the gradient and the Hessian's lower triangle."""

    @abstractmethod
    def starts(self, groups: np.ndarray) -> np.ndarray:
        """An array of (starts, groups, columns)."""

    @abstractmethod
    def report(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The reported parameters at each point, and their Jacobian in the free coordinates."""

    def restarts(self, groups: np.ndarray) -> np.ndarray:
        """More starts, for groups that the first leave in doubt."""
        return self.starts(groups)[:0]

    def wide_starts(self, groups: np.ndarray) -> np.ndarray:
        """Starts that are found from the data, for groups in which the user's own proved poor."""
        return self.starts(groups)[:0]

    def barrier_sums(self, points: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Like `sums`, of the logarithm of each row's distance from the `edges`."""
        return np.zeros((len(points), (self.size + 1) * (self.size + 2) // 2))

    def needs_restarts(self, groups: np.ndarray) -> np.ndarray:
        """Where agreement among the first starts is too little evidence."""
        return np.zeros(len(groups), bool)

    def thinned(self) -> Objective | None:
        """Nearly the same objective from far fewer rows, if there are many."""
        return None

    def apart(self, groups: np.ndarray) -> np.ndarray | None:
        """Which groups are better searched `where_they_lie`, if their rows are elsewhere."""
        return None

    def where_they_lie(self, function: Callable, groups: np.ndarray) -> list[Any]:
        """The results of `function(model, groups)`, for models of some of these groups alone."""
        return [function(self, groups)]

    def nonsmooth_units(self, groups: np.ndarray) -> np.ndarray | None:
        """The scale on which to search for the corners, or None where they are already in place."""
        return None

    def nonsmooth_se(self, points: np.ndarray, groups: np.ndarray) -> np.ndarray:
        return np.empty((len(points), 0))

    def resting(self, values: np.ndarray, jacobian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For parameters that a run has drifted with: their limits, and which of those are values they may take."""
        return values, np.zeros(values.shape, bool)

    def limits(self) -> Iterator[tuple[Any, Objective]]:
        """Each `Limit` that can be reached, with its model of the same data."""
        return iter(())

    def lost_to_rounding(self, groups: np.ndarray) -> np.ndarray:
        """For groups in which the search failed, why rounding rather than the data may be to blame, or else ""."""
        return np.full(len(groups), "")

    def causes(self, groups: np.ndarray) -> np.ndarray:
        """For groups without a maximum, what in the data is to blame, where that is plain."""
        return np.full(len(groups), "")


@cache
def _triangle(k: int) -> np.ndarray:
    row, column = np.maximum.outer(*[np.arange(k)] * 2), np.minimum.outer(*[np.arange(k)] * 2)
    return 1 + k + row * (row + 1) // 2 + column


def information(sums: np.ndarray, k: int) -> np.ndarray:
    """Minus the Hessian, as a full matrix."""
    return -sums.take(_triangle(k), axis=-1)


def packed(value: np.ndarray, gradient: np.ndarray, hessian: np.ndarray) -> np.ndarray:
    """A row of sums for each problem."""
    lower = np.tri(gradient.shape[-1], dtype=bool)
    return np.concatenate([np.asarray(value)[..., None], gradient, hessian[..., lower]], axis=-1)


def definite(matrices: np.ndarray, floor: Any) -> np.ndarray:
    """With every curvature made positive, and at least `floor`."""
    matrices = np.nan_to_num(matrices, posinf=0, neginf=0) + np.reshape(floor, (-1, 1, 1)) * np.eye(matrices.shape[-1])
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        curvature, axes = np.linalg.eigh(matrices)
        least = np.maximum(np.reshape(floor, (-1, 1)), 1e-15 * abs(curvature).max(axis=1, keepdims=True) + 1e-300)
        return np.where(
            curvature[:, :1, None] > least[..., None],
            matrices,
            (axes * np.maximum(abs(curvature), least)[:, None]) @ axes.mT,
        )
    return matrices
