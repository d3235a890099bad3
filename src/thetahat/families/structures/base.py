"""What a covariance structure can do, and what fitting one returns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np

from thetahat.kernels.math import LOG_SQRT_2PI
from thetahat.typing import Bools, Floats, Numbers

SINGULAR = 1e-13  # an eigenvalue of the correlation matrix, for each column


def standardized(cov: Floats) -> tuple[Floats, Floats]:
    """Return the sds (…, p) and the correlations (…, p, p). A constant or unknown column has correlations of 0."""
    sd = np.sqrt(cov.diagonal(axis1=-2, axis2=-1))
    with np.errstate(all="ignore"):
        correlation = cov / sd[..., None] / sd[..., None, :]
    return sd, np.nan_to_num(correlation, posinf=0, neginf=0)


def diagonal_matrix(entries: Floats) -> Floats:
    """Return the matrices (…, p, p) that have these diagonals (…, p)."""
    return entries[..., None] * np.eye(entries.shape[-1])


def with_positive_sums(columns: Floats) -> Floats:
    """Return the matrices (…, p, k) with the sign of each column chosen so that its sum is not negative."""
    return np.where(columns.sum(axis=-2, keepdims=True) < 0, -columns, columns)


@dataclass(eq=False)
class Structured:
    """Covariance matrices that were fitted under a structure. Every array has the same leading axes.

    Attributes:
        cov: The matrices, as (…, p, p).
        free: The number of parameters in each. It is an effective number, and need not be whole, under shrinkage.
        extras: The structure's own parameters by name: `loadings` (…, p, k), and `noise` (…, p) or (…).
        is_boundary: Where a noise variance is best at 0. The matrix is positive definite all the same.
        is_settled: Where the search, if there is one, reached a maximum.
    """

    cov: Floats
    free: Numbers
    extras: dict[str, Floats] = field(default_factory=dict)
    is_boundary: Bools | bool = False
    is_settled: Bools | bool = True

    @cached_property
    def is_singular(self) -> Bools:
        """Where the matrix is singular or unknown, so that there is no estimate. It is judged without units."""
        _, correlation = standardized(self.cov)
        return np.asarray(np.linalg.eigvalsh(correlation)[..., 0] < SINGULAR * self.cov.shape[-1])

    @cached_property
    def whitening(self) -> Floats:
        """The lower triangular W, as (…, p, p), for which W·cov·Wᵀ is the identity. It is NaN where cov is singular."""
        sd, correlation = standardized(self.cov)
        is_singular = self.is_singular[..., None, None]
        root = np.linalg.cholesky(np.where(is_singular, np.eye(sd.shape[-1]), correlation))
        return np.tril(np.linalg.inv(root)) / np.where(is_singular, np.nan, sd[..., None, :])

    def logdet(self) -> Floats:
        """Return the log determinant of each matrix."""
        return -2 * np.log(self.whitening.diagonal(axis1=-2, axis2=-1)).sum(axis=-1)

    def solve(self, right: Floats) -> Floats:
        """Return cov⁻¹·right, for matrices (…, p, m)."""
        return self.whitening.mT @ (self.whitening @ right)

    def mean_log_density(self, mean_square: Floats) -> Floats:
        """Return the mean Gaussian log density of rows that have this mean square (…, p, p) about the centre."""
        distance = (self.whitening @ mean_square * self.whitening).sum(axis=(-2, -1))
        return -(self.logdet() + distance) / 2 - self.cov.shape[-1] * LOG_SQRT_2PI


@dataclass(frozen=True)
class Structure(ABC):
    """A shape that a covariance matrix is held to. It holds no data, and `str` gives the text that makes it."""

    name: ClassVar[str]
    extras: ClassVar[tuple[str, ...]] = ()  # the names of the parameters that it adds
    is_maximum_likelihood: ClassVar[bool] = True
    has_any_correlations: ClassVar[bool] = False  # whether every covariance matrix is within its reach
    shares_noise: ClassVar[bool] = False  # whether one variance serves all columns, so that their units matter

    def __str__(self) -> str:
        return self.name

    @property
    def factors(self) -> int:
        """The number of common factors."""
        return 0

    def extra_shapes(self, width: int) -> dict[str, tuple[int, ...]]:
        """Return the shape of each of the `extras`, for this many columns."""
        return {}

    def rows_spent(self, width: int) -> float:
        """Return what AICc takes from the number of rows: two, and as many as each column has coefficients."""
        return 2 + self.factors + (2 / width - 1 if self.shares_noise else 1)

    def contains(self, other: Structure) -> bool:
        """Return whether every matrix of the other structure is also one of this."""
        if self.has_any_correlations or other.has_any_correlations:
            return self.has_any_correlations
        return other.factors <= self.factors and (other.shares_noise or not self.shares_noise)

    def check(self, width: int) -> None:  # noqa: B027
        """Raise a DataError if it has no meaning for this many columns."""

    @abstractmethod
    def degrees_of_freedom(self, width: int) -> int:
        """Return the number of parameters in a matrix of this many columns, or under shrinkage the most."""

    @abstractmethod
    def fit(self, mean_square: Floats, dof: Numbers, start: Structured | None = None) -> Structured:
        """Return the covariances that suit rows with these mean squares about their centres.

        Args:
            mean_square: The centred scatter over the number of rows, as (…, p, p). It may be singular, or NaN.
            dof: The number of rows less the number of means that were fitted, as (…). Only shrinkage uses it.
            start: An earlier result of the same shape. A search then climbs from it alone, as a step of EM needs.
        """
