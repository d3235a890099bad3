"""The terms whose coefficients have a Gaussian prior with a learnt spread: grouped effects, and penalised columns."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from thetahat.typing import Floats, Ints


@dataclass(frozen=True, eq=False)
class GroupedTerm:
    """Random effects on the rows of one table: each level of a factor has q of them, with one covariance matrix.

    Row i adds Σ columns[e][i] · effects[codes[i], e] to the linear predictor of `param`. Terms are independent of each
    other. Those with the same `factor` must have the same codes.
    """

    param: str  # which must have a linear formula
    factor: str  # the name of the grouping factor
    count: int  # of levels in all the data, some of which this table may lack
    codes: np.ndarray  # (rows,): each row's level, from 0; arbitrary in a row that is not fitted
    columns: tuple[np.ndarray | None, ...]  # for each effect its (rows,) values, or None for an intercept
    names: tuple[str, ...]  # to report: q standard deviations, then any correlations (0, 1), (0, 2), …, (1, 2), …

    @property
    def is_correlated(self) -> bool:
        """Whether the covariance matrix is full, and not diagonal."""
        return len(self.names) > len(self.columns)

    def renamed(self, param: str) -> Self:
        """Return the same term on another parameter."""
        return replace(self, param=param, names=tuple(param + name.removeprefix(self.param) for name in self.names))


@dataclass(frozen=True, eq=False)
class Penalty:
    """A prior on some columns of a linear formula: their coefficients c add −cᵀ·matrix·c / 2σ² to the log density.

    The spread σ is learnt. What the matrix does not penalise, such as a smooth's straight line, has a flat prior. No
    two penalties may share a column.
    """

    param: str
    name: str  # under which σ is reported
    places: Ints  # (m,): the columns' places in the parameter's `Design`
    matrix: Floats  # (m, m), positive semi-definite, in the units of the reported coefficients
    rank: int  # of the matrix

    @property
    def names(self) -> tuple[str, ...]:
        """The names of its spreads, as a grouped term gives them."""
        return (self.name,)

    def renamed(self, param: str) -> Self:
        """Return the same penalty on another parameter."""
        return replace(self, param=param, name=param + self.name.removeprefix(self.param))
