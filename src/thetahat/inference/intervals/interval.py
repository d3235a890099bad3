"""The interval that a user gets, and the tail probabilities that define one."""

from __future__ import annotations

from typing import Generic, Self, TypeVar

import numpy as np

from thetahat.errors import DataError, unknown
from thetahat.typing import Floats, Numbers

End = TypeVar("End", covariant=True)  # a float for one quantity, and an array for several

# The shares of 1 − level that lie below the low end and above the high end.
SIDES = {"both": (0.5, 0.5), "lower": (1.0, 0.0), "upper": (0.0, 1.0)}


class Interval(tuple[End, End], Generic[End]):
    """The pair `(low, high)`, which also knows the `method` that found it.

    The ends are floats for one quantity, and arrays where there is one for each group, row or entry.

    Example:
        >>> import thetahat as th
        >>> interval = th.fit([4.1, 5.2, 6.3, 4.4], "normal").interval("mean")
        >>> low, high = interval
        >>> round(interval.low, 2), round(high, 2), interval.method
        (3.44, 6.56, 'exact')
    """

    method: str

    def __new__(cls, low: End, high: End, method: str) -> Self:
        self = super().__new__(cls, (low, high))
        self.method = method
        return self

    def __getnewargs__(self) -> tuple[End, End, str]:
        return self.low, self.high, self.method

    @property
    def low(self) -> End:
        """The lower end."""
        return self[0]

    @property
    def high(self) -> End:
        """The upper end."""
        return self[1]

    def __repr__(self) -> str:
        return f"Interval(low={self.low!r}, high={self.high!r}, method={self.method!r})"


def from_ends(ends: np.ndarray, method: str) -> Interval:
    """Return the interval whose ends lie along the first axis of an array."""
    return Interval(ends[0], ends[1], method)


def tail_shares(level: float, side: str) -> Floats:
    """Return the probabilities that the truth is below the low end and below the high end.

    They are (0.025, 0.975) for a two-sided 95% interval. The open end of a one-sided interval has 0 or 1.
    """
    if side not in SIDES:
        raise unknown("side", side, SIDES)
    least = 0 if side == "both" else 0.5
    if not (isinstance(level, float | np.floating) and least < level < 1):
        more = "" if side == "both" else ", and above 0.5 for one side"
        raise DataError(f"level is {level!r}; it must be a probability such as 0.95{more}.")
    below, above = SIDES[side]
    return np.array([(1 - level) * below, 1 - (1 - level) * above])


def without_open_ends(p: Floats) -> Floats:
    """Return the two probabilities with 0.5 in place of a 0 or 1, so that any method can take them."""
    return np.where(p * (1 - p) == 0, 0.5, p)


def with_open_ends(ends: Floats, p: Floats, least: Numbers = -np.inf, most: Numbers = np.inf) -> Floats:
    """Return (2, …) ends within a range, with the open end of a one-sided interval at the end of that range."""
    column = p.reshape(2, *[1] * (ends.ndim - 1))
    is_open = (column * (1 - column) == 0) & ~np.isnan(ends)
    return np.where(is_open, np.copysign(np.inf, column - 0.5), ends).clip(least, most)
