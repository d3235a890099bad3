"""What every distribution of rows can do, and how it reads rows from arrays and tables."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeAlias, cast

import numpy as np

from thetahat.errors import DataError, unknown
from thetahat.families.calls import floats, public_call
from thetahat.families.distribution import Distribution
from thetahat.families.labelled import are_names, labels_of
from thetahat.families.registry import built_in

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from thetahat.families.sharing import SharedParameters
    from thetahat.families.vector import VectorFamily
    from thetahat.typing import Data, Floats, Label, Numbers, Seed


class _Table(Protocol):
    """A table, or one labelled row, whose columns are taken by name."""

    def __getitem__(self, name: Label, /) -> ArrayLike: ...


class Multivariate(ABC):
    """A distribution of rows, or an array of them. Rows are arrays, or tables with the columns that it was fitted to.

    It has the public methods of a `Distribution`, but those that need an order raise a DataError.

    Attributes:
        name: Its family's name.
        params: The parameters, by name.
        columns: The names of the columns, if it has any.
        width: The number of columns.
        shape: The shape of the array of distributions, or () for one.

    Example:
        >>> import thetahat as th
        >>> point = th.multivariate_normal({"x": 0, "y": 5}, [[1, 0], [0, 4]])
        >>> point.pvalue({"y": 5, "x": 0}), point.sample(3, seed=0).shape
        (1.0, (3, 2))
    """

    shape: tuple[int, ...]
    groups: Mapping[Label, np.ndarray] = {}  # the keys, if there is one distribution for each group
    shared: SharedParameters | None = None  # in a predictive whose entries depend on the same uncertain parameters

    def __init__(self, name: str, params: dict[str, Numbers], columns: Sequence[Label] | None, width: int) -> None:
        self.name = name
        self.params = params
        self.columns = columns
        self.width = width

    @property
    def family(self) -> VectorFamily[Multivariate]:
        """The family that it is a member of, or whose members it averages."""
        return cast("VectorFamily[Multivariate]", built_in(self.name))

    @abstractmethod
    def logpdf(self, x: Data) -> Numbers:
        """Return the log density of each row."""

    @public_call
    def pdf(self, x: Data) -> Numbers:
        """Return the density of each row."""
        return np.exp(self.logpdf(x))

    @abstractmethod
    def pvalue(self, x: Data) -> Numbers:
        """Return, for each row, the probability of a more unusual one."""

    @abstractmethod
    def sample(self, size: int | tuple[int, ...] = (), seed: Seed = None) -> Floats:
        """Return random rows, as (*size, *shape, width). Without a seed they are fresh at each call."""

    @abstractmethod
    def mean(self) -> Floats:
        """Return the mean, as (*shape, width)."""

    @abstractmethod
    def variance(self) -> Floats:
        """Return the covariance matrix, as (*shape, width, width)."""

    def cdf(self, x: Data) -> Numbers:
        """Return the probability that every value is at or below x's, by SciPy's numerical integration."""
        frozen = self.to_scipy()
        if not hasattr(frozen, "cdf"):
            self._refuse_order()
        return frozen.cdf(self.as_rows(x))

    def quantile(self, p: ArrayLike) -> NoReturn:
        """Raise a DataError, since rows have no order."""
        self._refuse_order()

    def sf(self, x: Data) -> NoReturn:
        """Raise a DataError, since rows have no order."""
        self._refuse_order()

    def logcdf(self, x: Data) -> NoReturn:
        """Raise a DataError, since rows have no order."""
        self._refuse_order()

    def logsf(self, x: Data) -> NoReturn:
        """Raise a DataError, since rows have no order."""
        self._refuse_order()

    def given(self, above: ArrayLike | None = None, below: ArrayLike | None = None) -> NoReturn:
        """Raise a DataError, since rows have no order."""
        self._refuse_order()

    def _refuse_order(self) -> NoReturn:
        raise DataError(f"Rows have no order, so {self.name} has no quantiles or one-sided tails. Use `pvalue`.")

    def to_scipy(self) -> Any:
        """Return the same distribution, frozen, from `scipy.stats`, or raise NotImplementedError."""
        raise NotImplementedError

    def as_rows(self, x: Data) -> Floats:
        """Return a user's array, table or labelled row as (…, width), with the columns in our order."""
        names = _column_names(x)
        if names is not None:
            table = cast(_Table, x)
            wanted = self._columns_among(names, is_one_row=getattr(x, "ndim", 2) == 1)
            self._require_same_groups(table, names)
            x = np.stack([floats(table[name]) for name in wanted], axis=-1)
        rows = floats(x)
        if rows.shape[-1:] != (self.width,):
            raise DataError(f"The rows have the shape {rows.shape}; each must have {self.width} values")
        return rows

    def _columns_among(self, names: list[Label], is_one_row: bool) -> Sequence[Label]:
        """Return which of a table's columns to read: ours by name, or all in order if either side has only places."""
        if self.columns is None:
            return names
        missing = [name for name in self.columns if name not in names]
        if not missing:
            return self.columns
        needs_names = isinstance(self.columns[0], str) and not is_one_row
        if are_names(self.columns) and (needs_names or are_names(names)):
            raise unknown("column", missing[0], names)
        return names

    def _require_same_groups(self, table: _Table, names: list[Label]) -> None:
        """Refuse rows that name their groups in another order than ours, since they would be matched by position."""
        for name, keys in self.groups.items():
            if name in names and _as_text(table[name]) != _as_text(keys):
                raise DataError(
                    f"These distributions go by group, and the rows' {name!r} does not list the groups in their order. "
                    "For each row's own, pass the rows to predict or distribution too."
                )

    def __repr__(self) -> str:
        shown = (
            f"{name}={np.array2string(floats(value), precision=6, threshold=16)}" for name, value in self.params.items()
        )
        return f"{self.name}({', '.join(shown)})".replace("\n", "")


AnyDistribution: TypeAlias = Distribution | Multivariate  # what `distribution` and `predict` return


def _column_names(x: Data) -> list[Label] | None:
    """Return the names in an Arrow table, a data frame, a Series or a dict, and None for a plain array."""
    names = getattr(x, "column_names", getattr(x, "columns", None))
    return labels_of(x) if names is None else list(names)


def _as_text(keys: ArrayLike) -> list[str]:
    return [str(key) for key in np.ravel(keys).tolist()]
