"""Simple covariances of estimates that several estimators share."""

from dataclasses import dataclass

import numpy as np

from thetahat.optimize.covariance import Covariance, LazyCovariance
from thetahat.typing import Bools, Floats, GroupIndex, Ints


@dataclass(slots=True, eq=False)
class DiagonalCovariance(Covariance):
    """The covariance of uncorrelated estimates, from their standard errors, as (groups, m)."""

    errors: Floats

    def __call__(self, groups: GroupIndex | Ints | Bools) -> Floats:
        return self.errors[groups, :, None] ** 2 * np.eye(self.errors.shape[1])


@dataclass(eq=False)
class UnknownCovariance(LazyCovariance):
    """Matrices of NaN, with `size` rows."""

    size: int

    def compute(self, groups: Ints) -> Floats:
        return np.full((len(groups), self.size, self.size), np.nan)
