"""The values that parameters and observations may take."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from math import inf, pi
from typing import TYPE_CHECKING, Literal, TypeAlias, overload

import numpy as np

from thetahat.errors import DataError, unknown

if TYPE_CHECKING:
    from thetahat.typing import Bools, Floats, Numbers

# A threshold lies below all the data, and a ceiling above it. Both are in the data's units, as a location is.
Role: TypeAlias = Literal["shape", "scale", "location", "threshold", "ceiling"]
Corner: TypeAlias = Literal["min", "max", "median"]

SUM_TOLERANCE = 1e-5  # of shares that sum to 1: it allows those saved in single precision or to six decimals
_ROLE_OF_CORNER: dict[Corner, Role] = {"min": "threshold", "max": "ceiling", "median": "location"}


@dataclass(frozen=True)
class Range:
    """An interval of numbers. Its text completes the sentence "it must be …"."""

    low: float = -inf
    high: float = inf
    closed: tuple[float, ...] = ()  # the ends that belong to it
    whole: bool = False  # whether it holds only whole numbers
    circular: bool = False  # whether it holds angles, which repeat after 2π
    atom: float | None = None  # of measurements, an end with a probability of its own: 0, or infinity for "never"

    @overload
    def contains(self, x: np.ndarray) -> Bools: ...

    @overload
    def contains(self, x: float) -> bool: ...

    def contains(self, x: Numbers) -> bool | Bools:
        """Return whether each value lies in the range. NaN never does."""
        is_above_low = x >= self.low if self.low in self.closed else x > self.low
        is_below_high = x <= self.high if self.high in self.closed else x < self.high
        is_inside = is_above_low & is_below_high
        return is_inside & (np.floor(x) == x) if self.whole else is_inside

    @property
    def has_mass_at_low(self) -> bool:
        """Whether the least value has a probability of its own, so that X > low is not certain."""
        return self.whole or self.atom == self.low

    def __str__(self) -> str:
        bounds = []
        if np.isfinite(self.low):
            bounds.append(f"{'at least' if self.low in self.closed else 'greater than'} {self.low:g}")
        if np.isfinite(self.high):
            bounds.append(f"{'at most' if self.high in self.closed else 'less than'} {self.high:g}")
        kind = "a number" if len(bounds) == 2 else "a finite number"
        if self.whole:
            kind = "a whole number"
        return f"{kind} {' and '.join(bounds)}".replace("number at", "number of at").strip()


REAL_LINE = Range()
ABOVE_ZERO = Range(0)
FROM_ZERO = Range(0, closed=(0,))
AMOUNTS = Range(0, closed=(0,), atom=0)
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


@dataclass(frozen=True)
class Domain:
    """The values that a parameter may take.

    Attributes:
        range: That of each entry. A maximum on a closed end of it is a `boundary` fit.
        role: What the parameter does, from which the solver takes its working scale.
        corner: If the likelihood is not smooth in the parameter, the statistic at which it peaks for complete data.
        kind: Whether it is a number, or which kind of vector or matrix.
    """

    range: Range
    role: Role = "shape"
    corner: Corner | None = None
    kind: DomainKind = DomainKind.SCALAR

    @property
    def link(self) -> str:
        """The name of the link that maps the range onto the real line."""
        if self.range.low == -inf:
            return "identity"
        return "log" if self.range.high == inf else "logit"

    @property
    def ndim(self) -> int:
        """The number of axes of one value: 0 for a number, 1 for a vector and 2 for a matrix."""
        if self.kind is DomainKind.SCALAR:
            return 0
        return 2 if self.kind is DomainKind.COVARIANCE else 1

    def free_entries(self, width: int) -> int:
        """Return how many numbers of one value can vary freely, for data of `width` columns or labels."""
        if self.kind is DomainKind.COVARIANCE:
            return width * (width + 1) // 2
        if self.kind is DomainKind.SIMPLEX:
            return width - 1
        return width if self.ndim else 1

    def contains(self, values: Floats) -> bool:
        """Return whether an array is one allowed value, or a stack of them."""
        if values.ndim < self.ndim:
            return False
        if self.kind is DomainKind.COVARIANCE:
            return is_covariance(values)
        if self.kind is DomainKind.SIMPLEX:
            return bool((values >= 0).all() and np.allclose(values.sum(axis=-1), 1))
        return bool(self.range.contains(values).all())

    @property
    def requirement(self) -> str:
        """The words that complete the sentence "it must be …"."""
        return {
            DomainKind.SCALAR: str(self.range),
            DomainKind.VECTOR: "a vector of finite numbers",
            DomainKind.POSITIVE_VECTOR: "a vector of positive numbers",
            DomainKind.SIMPLEX: "probabilities that sum to 1",
            DomainKind.COVARIANCE: "a symmetric, positive definite matrix",
        }[self.kind]

    def at(self, corner: Corner) -> Domain:
        """Return the domain of a parameter whose estimate from complete data is this statistic."""
        return replace(self, corner=corner)

    def smoothed(self) -> Domain:
        """Return the domain without its corner, and with the role that keeps the parameter on its side of the data."""
        return Domain(self.range, _ROLE_OF_CORNER[self.corner]) if self.corner else self


REAL = Domain(REAL_LINE)
POSITIVE = Domain(ABOVE_ZERO)
NONNEGATIVE = Domain(FROM_ZERO)
PROBABILITY = Domain(Range(0, 1, closed=(0, 1)))
FRACTION = Domain(UNIT_INTERVAL)
LOCATION = Domain(REAL_LINE, "location")
SCALE = Domain(ABOVE_ZERO, "scale")
THRESHOLD = Domain(REAL_LINE, "threshold")
CEILING = Domain(REAL_LINE, "ceiling")
ANGLE = Domain(CIRCLE)
VECTOR = Domain(REAL_LINE, kind=DomainKind.VECTOR)
POSITIVE_VECTOR = Domain(ABOVE_ZERO, kind=DomainKind.POSITIVE_VECTOR)
SIMPLEX = Domain(PROBABILITY.range, kind=DomainKind.SIMPLEX)
COVARIANCE = Domain(REAL_LINE, kind=DomainKind.COVARIANCE)

BY_NAME = {  # as users write them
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


def as_domain(domain: Domain | str) -> Domain:
    """Return the domain that a user has named."""
    if isinstance(domain, Domain):
        return domain
    if domain not in BY_NAME:
        raise unknown("domain", domain, BY_NAME)
    return BY_NAME[domain]


def as_support(support: Range | Sequence[float | None] | str) -> Range:
    """Return the range that a user has given as "counts", or as (low, high) with None for no end."""
    if isinstance(support, Range):
        return support
    if support == "counts":
        return COUNTS
    if isinstance(support, tuple | list) and len(support) == 2:
        low = -inf if support[0] is None else support[0]
        high = inf if support[1] is None else support[1]
        if low < high:
            return Range(float(low), float(high))
    raise DataError(f'The support is {support!r}; it must be (low, high) or "counts"')


def is_covariance(matrix: Floats) -> bool:
    """Return whether a matrix, or each in a stack, is positive definite and symmetric to rounding."""
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2] or not np.isfinite(matrix).all():
        return False
    try:
        root = np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    sd = np.linalg.norm(root, axis=-1)
    return bool(np.all(abs(matrix - matrix.mT) <= 1e-10 * sd[..., None] * sd[..., None, :]))


def just_below(x: Numbers) -> Floats:
    """Return the measurement b for which X > b means X ≥ x. That is x, unless it is 0, which may be an atom."""
    return np.where(x == 0, -np.finfo(float).tiny, x)


def wrapped(angle: Numbers) -> Floats:
    """Return the same angle in (−π, π]."""
    return angle - 2 * pi * np.ceil(angle / (2 * pi) - 0.5)
