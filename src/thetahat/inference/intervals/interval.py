"""The interval that a user gets, and the tail probabilities that define one."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Generic, Self, TypeVar, cast

import numpy as np

from thetahat.errors import DataError, unknown
from thetahat.families.calls import floats, public_call
from thetahat.typing import Floats, Numbers

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from thetahat.inference.intervals.estimands import Estimand

End = TypeVar("End", covariant=True)  # a float for one quantity, and an array for several

# The shares of 1 − level that lie below the low end and above the high end.
SIDES = {"both": (0.5, 0.5), "lower": (1.0, 0.0), "upper": (0.0, 1.0)}


class Interval(tuple[End, End], Generic[End]):
    """The pair `(low, high)`, which also knows the `method` that found it.

    The ends are floats for one quantity, and arrays where there is one for each group, row or entry. So are
    `estimate`, `se` and `pvalue()`, which are worked out only when they are asked for.

    Example:
        >>> import thetahat as th
        >>> interval = th.fit([4.1, 5.2, 6.3, 4.4], "normal").interval("mean")
        >>> low, high = interval
        >>> round(interval.low, 2), round(high, 2), interval.method
        (3.44, 6.56, 'exact')
    """

    method: str
    estimand: Estimand | None = None

    def __new__(cls, low: End, high: End, method: str, estimand: Estimand | None = None) -> Self:
        self = super().__new__(cls, (low, high))
        self.method = method
        self.estimand = estimand
        return self

    def __getstate__(self) -> dict[str, object]:
        """Leave out the estimand, which holds the data and may hold a lambda."""
        return {name: value for name, value in vars(self).items() if name != "estimand"}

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

    @cached_property
    @public_call
    def estimate(self) -> End:
        """The quantity's estimate, or in a posterior its mean.

        Example:
            >>> round(th.fit([1.0, 5.0]).interval(lambda d: d.quantile(0.975)).estimate, 2)
            6.92
        """
        return self._like_the_ends(self._checked_estimand().estimate())

    @cached_property
    @public_call
    def se(self) -> End:
        """The estimate's standard error, which for a function is the delta method's. In a posterior it is the sd.

        Example:
            >>> round(th.fit([1.0, 1.0, 5.0, 5.0]).interval(lambda d: 3 * d.mean()).se, 3)
            3.0
        """
        return self._like_the_ends(self._checked_estimand().se())

    @public_call
    def pvalue(self, value: ArrayLike = 0) -> End:
        """Test that the quantity is `value`, by the interval's own method and side.

        Args:
            value: A number, or an array that broadcasts against the ends.

        Returns:
            The p-value, which is below 1 − level just where the interval leaves the value out.

        Example:
            >>> round(th.fit([4.1, 5.2, 6.3, 4.4]).interval("mean").pvalue(4), 3)
            0.135
        """
        values = floats(value)
        if not np.isfinite(values).all():
            raise DataError(f"value is {value!r}; it must be a finite number.")
        try:
            np.broadcast_shapes(values.shape, self._shape)
        except ValueError:
            raise DataError(f"value has the shape {values.shape}, and the ends {self._shape}.") from None
        return cast(End, np.asarray(self._checked_estimand().pvalue(values)))

    @property
    def _shape(self) -> tuple[int, ...]:
        return np.asarray(self.low).shape

    def _checked_estimand(self) -> Estimand:
        if self.estimand is None:
            raise DataError(
                "A pickled or copied interval has lost its fit. It keeps an estimate and an se that were read before."
            )
        self.estimand.require_unchanged(self)
        self.estimand.is_simulated = "bootstrap" in self.method
        return self.estimand

    def _like_the_ends(self, values: Numbers) -> End:
        return cast(End, np.array(np.broadcast_to(values, self._shape), float))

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
