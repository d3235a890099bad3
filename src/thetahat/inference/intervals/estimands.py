"""`Estimand`: what an interval is of. It finds the estimate, the standard error and p-values on demand."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from thetahat.errors import DataError
from thetahat.inference.intervals import inversion
from thetahat.inference.intervals.interval import Interval
from thetahat.typing import Numbers


class Estimand(ABC):
    """One quantity, or an array of them. Its numbers have the shape of the interval's ends."""

    side: str
    is_simulated = False  # whether the interval is a bootstrap's

    @abstractmethod
    def ends(self, level: float) -> tuple[Numbers, Numbers]:
        """Return the two-sided interval at any level, by the same method."""

    @abstractmethod
    def estimate(self) -> Numbers:
        """Return the estimate."""

    @abstractmethod
    def se(self) -> Numbers:
        """Return the standard error."""

    def pvalue(self, value: Numbers) -> Numbers:
        """Return the p-value of the quantity's being `value`."""
        return inversion.pvalues(self.ends, value, self.side, self.is_simulated)

    def require_unchanged(self, interval: Interval) -> None:  # noqa: B027
        """Raise `DataError` if what the user passed has changed, so that it no longer gives this interval."""


@dataclass
class Exponential(Estimand):
    """The exponential of a quantity, such as the ratio that a difference of logarithms stands for."""

    logarithm: Estimand

    def ends(self, level: float) -> tuple[Numbers, Numbers]:
        low, high = np.exp(np.array(self.logarithm.ends(level)))
        return low, high

    def estimate(self) -> Numbers:
        return np.exp(self.logarithm.estimate())

    def se(self) -> Numbers:
        return self.estimate() * self.logarithm.se()

    def pvalue(self, value: Numbers) -> Numbers:
        if np.any(np.less_equal(value, 0)):
            raise DataError("A ratio is above 0, so test it against such a value: pvalue(1) tests for no effect.")
        return self.logarithm.pvalue(np.log(value))


def exponentiated(interval: Interval[float]) -> Interval[float]:
    """Return the interval of the exponential of a single quantity."""
    low, high = np.exp(interval).tolist()
    return Interval(low, high, interval.method, interval.estimand and Exponential(interval.estimand))


@dataclass
class Stacked(Estimand):
    """The quantities of several intervals along a new first axis. One that is None gives NaN."""

    intervals: Sequence[Interval | None]
    shape: tuple[int, ...]  # of each

    def ends(self, level: float) -> tuple[Numbers, Numbers]:
        low, high = np.moveaxis(self._stacked(lambda _, each: _estimand(each).ends(level), (2, *self.shape)), 1, 0)
        return low, high

    def estimate(self) -> Numbers:
        return self._stacked(lambda _, each: each.estimate, self.shape)

    def se(self) -> Numbers:
        return self._stacked(lambda _, each: each.se, self.shape)

    def pvalue(self, value: Numbers) -> Numbers:
        values = np.broadcast_to(value, (len(self.intervals), *self.shape))
        return self._stacked(lambda at, each: each.pvalue(values[at]), self.shape)

    def _stacked(self, read: Callable[[int, Interval], object], shape: tuple[int, ...]) -> np.ndarray:
        blank = np.full(shape, np.nan)
        return np.array([read(at, each) if each else blank for at, each in enumerate(self.intervals)])


def _estimand(interval: Interval) -> Estimand:
    assert interval.estimand is not None
    return interval.estimand
