"""A few sorted values that stand for each group's data when a family guesses its starting point."""

from __future__ import annotations

import numpy as np

from thetahat.kernels.lazy import cached_property
from thetahat.typing import Floats

NORMAL_IQR = 1.349  # the interquartile range of a standard normal


class Sketch:
    """Rough statistics of the data. Each is an array with one entry for each group.

    Attributes:
        values: Evenly spaced quantiles of each group, as (groups, quantiles).
        min, max: The extremes, which are exact.
    """

    def __init__(self, values: Floats, min: Floats, max: Floats) -> None:
        self.values = values
        self.min = min
        self.max = max

    def quantile(self, p: float) -> Floats:
        """Return the quantile at a probability below 1."""
        return self.values[:, int(p * self.values.shape[1])]

    def average(self, values: np.ndarray) -> Floats:
        """Return each group's mean of an array that was computed from `self.values`."""
        return np.add.reduce(values, axis=1) / values.shape[1]

    @property
    def median(self) -> Floats:
        return self.quantile(0.5)

    @cached_property
    def mean(self) -> Floats:
        return self.average(self.values)

    @cached_property
    def sd(self) -> Floats:
        """The standard deviation. It is never zero, so that it can divide."""
        span = self.max - self.min
        if np.count_nonzero(span) < len(span):
            size = np.where(self.max == 0, 1.0, abs(self.max))
            span = np.where(span > 0, span, size)
        deviations = (self.values - self.mean[:, None]) / span[:, None]  # scaled, so that no square overflows
        sd = np.sqrt(np.vecdot(deviations, deviations) / self.values.shape[1])
        return span * np.where(sd > 1e-12, sd, 0.25)

    @cached_property
    def spread(self) -> Floats:
        """The standard deviation of normal data, by a measure that heavy tails do not move."""
        spread = (self.quantile(0.75) - self.quantile(0.25)) / NORMAL_IQR
        return spread if spread.all() else np.where(spread > 0, spread, self.sd)

    @cached_property
    def log(self) -> Sketch:
        """The sketch of the values' logarithms."""
        return Sketch(np.log(self.values), np.log(self.min), np.log(self.max))

    @cached_property
    def positive(self) -> Sketch:
        """The sketch of the values above 0. The greatest value stands in where it has none, or else 1."""
        width = self.values.shape[1]
        zeros = np.count_nonzero(self.values <= 0, axis=1, keepdims=True)
        places = np.minimum(zeros + np.arange(width) * (width - zeros) // width, width - 1)
        greatest = np.where(self.max > 0, self.max, 1.0)
        values = np.take_along_axis(self.values, places, axis=1)
        values = np.where(values > 0, values, greatest[:, None])
        return Sketch(values, np.where(self.min > 0, self.min, values[:, 0]), greatest)

    def first(self, share: float) -> Sketch:
        """Return the sketch of the lowest `share` of the values."""
        values = self.values[:, : 1 + int(share * self.values.shape[1])]
        return Sketch(values, self.min, values[:, -1])

    def above(self, origin: Floats) -> Sketch:
        """Return the sketch of the values less each group's `origin`."""
        return Sketch(self.values - origin[:, None], self.min - origin, self.max - origin)

    def __neg__(self) -> Sketch:
        return Sketch(-self.values[:, ::-1], -self.max, -self.min)
