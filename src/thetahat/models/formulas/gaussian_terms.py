"""The terms whose coefficients have a Gaussian prior with a learnt spread: grouped effects, and penalised columns."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from thetahat.typing import Ints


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
    """A normal prior with a learnt spread σ, on each of some coordinates of a linear formula's `PenalisedBasis`.

    So σ is that of the coefficients of centred and scaled columns. No two penalties may share a coordinate.
    """

    param: str
    name: str  # under which σ is reported
    places: Ints  # in the parameter's `Design`
    is_smooth: bool = False  # whether they are a smooth's wiggles

    @property
    def names(self) -> tuple[str, ...]:
        """The names of its spreads, as a grouped term gives them."""
        return (self.name,)

    def renamed(self, param: str) -> Self:
        """Return the same penalty on another parameter."""
        return replace(self, param=param, name=param + self.name.removeprefix(self.param))
