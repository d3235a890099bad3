"""What a solve gives back: arrays with one entry for each group."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np


class Status(IntEnum):
    """The verdict on one group's fit, from best to worst. Up to `BOUNDARY` the estimates can be used."""

    CONVERGED = 0
    BOUNDARY = 1
    NO_MAXIMUM = 2
    NOT_IDENTIFIED = 3
    NOT_CONVERGED = 4


STATUSES = np.array([status.name.lower() for status in Status])
NO_ROWS = "No rows are left: each has a missing value or a weight of 0."


@dataclass(slots=True)
class Estimates:
    status: np.ndarray
    params: dict[str, np.ndarray]
    se: Mapping[str, np.ndarray]
    cov: Callable[[Any], np.ndarray]  # of the groups that it is given, since it can be large
    loglik: np.ndarray
    free: int  # the nominal number of parameters; see `degrees_of_freedom`
    messages: np.ndarray | None = None
    model: Any = None  # where one was searched
    points: np.ndarray | None = None  # in its coordinates
    # After debias: the estimates that distributions use, if not these; the bias; and why a group has none.
    uncorrected: Estimates | None = None
    bias: Any = None
    caveats: np.ndarray | None = None
    priors: dict[str, Any] | None = None  # of a mode, as they are shown
    # The limit that each `boundary` group reached: the Limit, a mask of groups, and the limit's own estimates.
    limits: list[tuple[Any, np.ndarray, Estimates]] = field(default_factory=list)
    # For each group, how many of the `free` parameters were not really estimated. None means 0 throughout.
    unestimated: np.ndarray | None = None

    @property
    def degrees_of_freedom(self) -> np.ndarray:
        """The number of parameters that each group really estimated, which is what AIC and tests must count.

        A collinear column, a level without rows, or a coefficient that a penalty holds at 0 does not count. One that
        a penalty shrinks counts as a fraction.
        """
        nominal = np.full(len(self.status), self.free)
        return nominal if self.unestimated is None else nominal - self.unestimated

    def discount(self, groups: np.ndarray | int, counts: np.ndarray | float) -> None:
        """Record how many of the `free` parameters these groups did not estimate."""
        if self.unestimated is None:
            self.unestimated = np.zeros(len(self.status))
        self.unestimated[groups] = counts

    def mark(self, groups: np.ndarray, status: Any, message: Any) -> None:
        if self.messages is None:
            self.messages = np.full(len(self.status), "", object)
        self.status[groups], self.messages[groups] = status, message
