"""A few sorted values that stand for each group's data when a family guesses its starting point."""

import numpy as np

from thetahat.kernels.lazy import cached_property


class Sketch:
    """Every statistic is an array with one entry per group. `min` and `max` are exact, and the rest rough."""

    def __init__(self, values: np.ndarray, min: np.ndarray, max: np.ndarray) -> None:
        self.values, self.min, self.max = values, min, max

    def quantile(self, p: float) -> np.ndarray:
        return self.values[:, int(p * self.values.shape[1])]

    def average(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduce(values, axis=1) / values.shape[1]

    @property
    def median(self) -> np.ndarray:
        return self.quantile(0.5)

    @cached_property
    def mean(self) -> np.ndarray:
        return self.average(self.values)

    @cached_property
    def sd(self) -> np.ndarray:
        """Never zero, so that it can divide."""
        span = self.max - self.min
        if np.count_nonzero(span) < len(span):
            span = np.where(span > 0, span, np.where(self.max == 0, 1.0, abs(self.max)))
        deviations = (self.values - self.mean[:, None]) / span[:, None]
        sd = np.sqrt(np.vecdot(deviations, deviations) / self.values.shape[1])
        return span * np.where(sd > 1e-12, sd, 0.25)

    @cached_property
    def spread(self) -> np.ndarray:
        """The standard deviation of normal data, by a measure that heavy tails do not move."""
        spread = (self.quantile(0.75) - self.quantile(0.25)) / 1.349
        return spread if spread.all() else np.where(spread > 0, spread, self.sd)

    @cached_property
    def log(self) -> "Sketch":
        return Sketch(np.log(self.values), np.log(self.min), np.log(self.max))

    def above(self, origin: np.ndarray) -> "Sketch":
        return Sketch(self.values - origin[:, None], self.min - origin, self.max - origin)

    def __neg__(self) -> "Sketch":
        return Sketch(-self.values[:, ::-1], -self.max, -self.min)
