"""The values that parameters and observations may take."""

from dataclasses import dataclass, replace
from math import inf, pi
from typing import Any, Literal

import numpy as np


@dataclass(frozen=True)
class Range:
    low: float = -inf
    high: float = inf
    closed: tuple[float, ...] = ()  # the ends that belong to it
    whole: bool = False
    circular: bool = False

    def contains(self, x: Any) -> Any:
        inside = (x >= self.low if self.low in self.closed else x > self.low) & (
            x <= self.high if self.high in self.closed else x < self.high
        )
        return inside & (np.floor(x) == x) if self.whole else inside

    def __str__(self) -> str:
        bounds = [
            f"{closed if end in self.closed else strict} {end:g}"
            for end, closed, strict in ((self.low, "at least", "greater than"), (self.high, "at most", "less than"))
            if np.isfinite(end)
        ]
        kind = "a whole number" if self.whole else "a number" if bounds[1:] else "a finite number"
        return f"{kind} {' and '.join(bounds)}".replace("number at", "number of at").strip()


REAL_LINE = Range()
ABOVE_ZERO = Range(0)
FROM_ZERO = Range(0, closed=(0,))
UNIT_INTERVAL = Range(0, 1)
COUNTS = Range(0, closed=(0,), whole=True)
CIRCLE = Range(circular=True)


@dataclass(frozen=True)
class Domain:
    """A parameter's range, and its role, from which the solver takes its working scale.

    A maximum on a closed end of the range is a `boundary` fit. With `corner`, the likelihood is not smooth in the
    parameter, and for complete data peaks at that statistic.
    """

    range: Range
    role: Literal["shape", "scale", "location", "threshold", "ceiling"] = "shape"
    corner: Literal["min", "max", "median"] | None = None

    @property
    def link(self) -> str:
        return "identity" if self.range.low == -inf else "log" if self.range.high == inf else "logit"

    def at(self, corner: Literal["min", "max", "median"]) -> "Domain":
        return replace(self, corner=corner)


REAL = Domain(REAL_LINE)
POSITIVE = Domain(ABOVE_ZERO)
NONNEGATIVE = Domain(FROM_ZERO)
PROBABILITY = Domain(Range(0, 1, closed=(0, 1)))
FRACTION = Domain(UNIT_INTERVAL)
LOCATION = Domain(REAL_LINE, "location")
SCALE = Domain(ABOVE_ZERO, "scale")
THRESHOLD = Domain(REAL_LINE, "threshold")  # lies below all the data
CEILING = Domain(REAL_LINE, "ceiling")  # lies above it
ANGLE = Domain(CIRCLE)

BY_NAME = {
    "real": REAL,
    "positive": POSITIVE,
    "probability": FRACTION,
    "location": LOCATION,
    "scale": SCALE,
    "threshold": THRESHOLD,
    "minimum": LOCATION.at("min"),
    "maximum": LOCATION.at("max"),
    "median": LOCATION.at("median"),
}


def wrapped(angle: Any) -> Any:
    """The same angle in (−π, π]."""
    return angle - 2 * pi * np.ceil(angle / (2 * pi) - 0.5)
