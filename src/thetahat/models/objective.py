"""`Objective`, which is all that the solver knows of a model, and the packed form in which it returns derivatives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import numpy as np

from thetahat.typing import Bools, Floats, Ints, Numbers

if TYPE_CHECKING:
    from thetahat.families.limits import Limit

T = TypeVar("T")

Packed: TypeAlias = Floats
"""A function's value and first two derivatives in k coordinates, along the last axis of one array.

The value comes first, then the k entries of the gradient, then the Hessian's lower triangle row by row. In this form
the terms of a sum add with one `+`, and a compiled loop can fill them in. Make it with `packed`, and read it with
`value_of`, `gradient_of`, `hessian_entries` and `information`.
"""

Evaluate: TypeAlias = Callable[[Floats, Ints], Packed]  # a function like `Objective.sums`


class Objective(ABC):
    """A function to maximize, for each of many groups at once.

    A *point* is a row of `size` free coordinates followed by constants, which the solver carries along unchanged.
    The coordinates are unbounded and free of units, so that 1 is a large change in any of them. Wherever a method
    takes `points` and `groups`, their shapes are (P, columns) and (P,), and point i belongs to group `groups[i]`.

    A subclass sets `names`, `size`, `n` and `reach`, and defines `sums`, `starts` and `report`. The defaults of all
    other members describe a smooth function with one maximum.
    """

    names: list[str]  # of the reported parameters
    size: int  # the number of free coordinates
    n: Floats  # each group's total weight, to which the tolerances are proportional
    reach: Floats  # how far each coordinate may go before its parameter counts as 0 or infinite

    # How to search.
    most_steps: int = 150
    is_quadratic: bool = False  # whether one Newton step is exact
    is_summarised: bool = False  # whether a few statistics can stand for the rows, as in a saved model
    single_peak: bool = True  # whether a local maximum is sure to be the global one
    has_plain_peaks: bool = False  # whether two peaks of like height are sure to lie well apart
    has_many_levels: bool = False  # whether it is a regression whose factors' levels are better eliminated
    has_wide_starts: bool = False  # whether `wide_starts` finds any
    edges: Sequence[str] = ()  # the parameters that can be at an end of their range in some rows and not in others
    nonsmooth: Sequence[int] = ()  # the places in `names` of non-smooth parameters, which are the first constants
    probes: Sequence[float] = ()  # for each of those, how many `nonsmooth_units` away an equal value means a flat one
    is_stretched: Bools | None = None  # which coordinates are linear, and can follow a ridge to infinity
    approachable: Sequence[Limit] = ()  # the limits that `distances_to_limits` and `near_limit` know

    # How to explain a failure.
    is_bounded: bool = False  # whether the likelihood is a probability, and so cannot be infinite
    can_spike: bool = False  # whether an end of the distribution can close in on an observation
    advice: str = "Try fixing a parameter, a simpler model, or more data."  # where there is no maximum
    flat_advice: str = "Fix one of them, or choose a simpler family."  # where parameters are not identified

    @abstractmethod
    def sums(self, points: Floats, groups: Ints) -> Packed:
        """Return the value, gradient and Hessian at each point, as (P, `packed_width(size)`)."""

    @abstractmethod
    def starts(self, groups: Ints) -> Floats:
        """Return the starting points, as (starts, groups, columns)."""

    @abstractmethod
    def report(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the reported parameters, as (P, names), and their Jacobian, as (P, names, size)."""

    @property
    def mixture(self) -> Objective | None:
        """The likelihood within this objective if it is a mixture's, which has a search of its own."""
        return None

    def with_likelihood(self, likelihood: Objective) -> Objective:
        """Return the same objective with another likelihood, of other rows, in the place of its `mixture`."""
        return likelihood

    def restarts(self, groups: Ints) -> Floats:
        """Return more starts, for groups that the first ones leave in doubt."""
        return self.starts(groups)[:0]

    def needs_restarts(self, groups: Ints) -> Bools:
        """Return the groups in which agreement among the first starts is too little evidence."""
        return np.zeros(len(groups), bool)

    def wide_starts(self, groups: Ints) -> Floats:
        """Return starts that are found from the data, for groups in which the user's own proved poor."""
        return self.starts(groups)[:0]

    def thinned(self) -> Objective | None:
        """Return nearly the same objective from a subsample, or None if there are too few rows for that to pay."""
        return None

    def apart(self, groups: Ints) -> Bools | None:
        """Return which groups are better searched `where_they_lie`, or None if all rows are at hand."""
        return None

    def where_they_lie(self, function: Callable[[Objective, Ints], T], groups: Ints) -> list[T]:
        """Split the groups into batches, and return `function(objective of the batch alone, its groups)` for each."""
        return [function(self, groups)]

    def barrier_sums(self, points: Floats, groups: Ints) -> Packed:
        """Return the like of `sums` for the logarithm of each row's distance from the `edges`."""
        return np.zeros((len(points), packed_width(self.size)))

    def nonsmooth_units(self, groups: Ints) -> Floats | None:
        """Return each group's scale for searching the non-smooth parameters, or None if they start at their best."""
        return None

    def nonsmooth_se(self, points: Floats, groups: Ints) -> Floats:
        """Return the standard errors of the non-smooth parameters, as (P, nonsmooth)."""
        return np.empty((len(points), 0))

    def limits(self) -> Iterator[tuple[Limit, Objective]]:
        """Yield each limiting family that can be reached, with its objective for the same data."""
        return iter(())

    def distances_to_limits(self, points: Floats, groups: Ints) -> list[Floats]:
        """Return each point's distance from each of the `approachable` limits."""
        return []

    def near_limit(self, limit: Limit, theirs: Mapping[str, Floats], distance: float) -> Floats:
        """Return each group's point at this distance from an `approachable` limit whose parameters are `theirs`."""
        raise LookupError("The objective has no limit that it can approach.")

    def identity(self) -> Hashable | None:
        """Return a key that is equal for objectives that are the same, for as long as they live, if it has one."""
        return None

    def resting(self, values: Floats, jacobian: Floats) -> tuple[Floats, Bools]:
        """Return the limits of parameters that a run has drifted with, and which of those are values they may take.

        The arguments are what `report` returns.
        """
        return values, np.zeros(values.shape, bool)

    def lost_to_rounding(self, groups: Ints) -> np.ndarray:
        """Return for each failed group a sentence on why rounding, not the data, may be to blame, or else ""."""
        return np.full(len(groups), "")

    def causes(self, groups: Ints) -> np.ndarray:
        """Return for each group without a maximum a sentence on what in the data is to blame, or else ""."""
        return np.full(len(groups), "")


def packed_width(k: int) -> int:
    """Return how many numbers the value, gradient and Hessian in k coordinates take."""
    return (k + 1) * (k + 2) // 2


def packed(value: Numbers, gradient: Floats, hessian: Floats) -> Packed:
    """Pack values (…), gradients (…, k) and Hessians (…, k, k)."""
    lower = np.tri(gradient.shape[-1], dtype=bool)
    return np.concatenate([np.asarray(value)[..., None], gradient, hessian[..., lower]], axis=-1)


def value_of(sums: Packed) -> Floats:
    """Return a view of the values."""
    return sums[..., 0]


def gradient_of(sums: Packed, k: int) -> Floats:
    """Return a view of the gradients, as (…, k)."""
    return sums[..., 1 : 1 + k]


def hessian_entries(sums: Packed, k: int) -> Floats:
    """Return a view of the Hessians' lower triangles, as (…, k(k + 1)/2)."""
    return sums[..., 1 + k :]


def information(sums: Packed, k: int) -> Floats:
    """Return the observed information, which is minus the Hessian, as (…, k, k)."""
    return -sums.take(_hessian_places(k), axis=-1)


@cache
def _hessian_places(k: int) -> Ints:
    """Return where each entry of the k × k Hessian lies in the packed form."""
    row = np.maximum.outer(np.arange(k), np.arange(k))
    column = np.minimum.outer(np.arange(k), np.arange(k))
    return 1 + k + row * (row + 1) // 2 + column


def definite(matrices: Floats, floor: Numbers) -> Floats:
    """Return symmetric matrices (P, k, k) with every eigenvalue made positive, and at least each one's `floor`."""
    ridge = np.reshape(floor, (-1, 1, 1)) * np.eye(matrices.shape[-1])
    matrices = np.nan_to_num(matrices, posinf=0, neginf=0) + ridge
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        eigenvalues, axes = np.linalg.eigh(matrices)
        rounding = 1e-15 * abs(eigenvalues).max(axis=1, keepdims=True) + 1e-300
        least = np.maximum(np.reshape(floor, (-1, 1)), rounding)
        repaired = (axes * np.maximum(abs(eigenvalues), least)[:, None]) @ axes.mT
        is_definite = eigenvalues[:, :1, None] > least[..., None]
        return np.where(is_definite, matrices, repaired)
    return matrices
