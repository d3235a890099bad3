"""The covariance matrices of each group's estimates, stored or computed on demand."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from thetahat.typing import Bools, Floats, GroupIndex, Ints

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Covariance(ABC):
    """One m × m matrix for each group. It is asked for by group, since all of them together can be very large.

    Subclasses hold arrays and other plain data only, so that they pickle.
    """

    __slots__ = ()

    @abstractmethod
    def __call__(self, groups: GroupIndex | Ints | Bools) -> Floats:
        """Return the matrices of these groups: (m, m) for one integer, and otherwise (groups, m, m)."""

    def sparse_root(self) -> csr_array | None:
        """Return an R for which R·Rᵀ is the matrix, if there is one group and it has thousands of levels."""
        return None


@dataclass(slots=True, eq=False)
class DenseCovariance(Covariance):
    """Matrices that are stored, as (groups, m, m)."""

    matrices: Floats

    def __call__(self, groups: GroupIndex | Ints | Bools) -> Floats:
        return self.matrices[groups]


@dataclass(eq=False)
class LazyCovariance(Covariance):
    """Matrices that are computed when they are asked for. A subclass defines `compute`."""

    count: int  # of groups

    @abstractmethod
    def compute(self, groups: Ints) -> Floats:
        """Return the matrices of the groups with these numbers, as (groups, m, m)."""

    def __call__(self, groups: GroupIndex | Ints | Bools) -> Floats:
        numbers = np.arange(self.count)[groups]
        matrices = self.compute(np.atleast_1d(numbers))
        return matrices if np.ndim(numbers) else matrices[0]


class NoCovariance(Covariance):
    """Stands in where only the values matter, as for posterior draws."""

    __slots__ = ()

    def __call__(self, groups: GroupIndex | Ints | Bools) -> Floats:
        raise LookupError("These estimates have values only, and no covariance.")
