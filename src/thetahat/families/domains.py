"""The values that parameters and observations may take."""

from dataclasses import dataclass, replace
from enum import Enum, auto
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


class DomainKind(Enum):
    """The form of a parameter's value."""

    SCALAR = auto()
    VECTOR = auto()
    POSITIVE_VECTOR = auto()
    SIMPLEX = auto()  # probabilities that sum to 1
    COVARIANCE = auto()  # a symmetric, positive definite matrix


_OLD = dict(zip(DomainKind, ["positive", "vector", "positive vector", "shares", "covariance"], strict=True))


@dataclass(frozen=True)
class Domain:
    """A parameter's range, and its role, from which the solver takes its working scale.

    A maximum on a closed end of the range is a `boundary` fit. With `corner`, the likelihood is not smooth in the
    parameter, and for complete data peaks at that statistic.
    """

    range: Range
    role: Literal["shape", "scale", "location", "threshold", "ceiling"] = "shape"
    corner: Literal["min", "max", "median"] | None = None
    kind: DomainKind = DomainKind.SCALAR

    def __eq__(self, other: object) -> bool:
        return (
            _OLD[self.kind] == other
            if isinstance(other, str)
            else isinstance(other, Domain) and vars(self) == vars(other)
        )

    def __hash__(self) -> int:
        return hash(_OLD[self.kind])

    def startswith(self, text: str) -> bool:
        return _OLD[self.kind].startswith(text)

    @property
    def ndim(self) -> int:
        """The number of axes of one value: 0 for a number, 1 for a vector and 2 for a matrix."""
        return {DomainKind.SCALAR: 0, DomainKind.COVARIANCE: 2}.get(self.kind, 1)

    def free_entries(self, width: int) -> int:
        """Return how many numbers of one value can vary freely, for data of `width` columns or labels."""
        if self.kind is DomainKind.COVARIANCE:
            return width * (width + 1) // 2
        if self.kind is DomainKind.SIMPLEX:
            return width - 1
        return width if self.ndim else 1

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
VECTOR = Domain(REAL_LINE, kind=DomainKind.VECTOR)
POSITIVE_VECTOR = Domain(ABOVE_ZERO, kind=DomainKind.POSITIVE_VECTOR)
SIMPLEX = Domain(PROBABILITY.range, kind=DomainKind.SIMPLEX)
COVARIANCE = Domain(REAL_LINE, kind=DomainKind.COVARIANCE)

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
