"""What every distribution of rows can do, and how it reads rows from arrays and tables."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, cast, overload

import numpy as np

from thetahat.errors import DataError, unknown
from thetahat.families import derived_sharing
from thetahat.families.calls import floats, public_call
from thetahat.families.distribution import Distribution
from thetahat.families.labelled import are_names
from thetahat.families.named_columns import NamedColumns, as_text, column_names
from thetahat.families.registry import built_in

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from thetahat.families.filling import Rows
    from thetahat.families.sharing import SharedParameters
    from thetahat.families.vector import VectorFamily
    from thetahat.typing import Bools, Data, Floats, Ints, Label, Numbers, Seed

NO_IMPUTATION = (
    "These rows have gaps, but this is the distribution of a whole new row: it ignores the cells that they have. "
    "To fill the gaps, use impute(rows) or given(values). For a new row, leave the model's columns out of the rows."
)


class Multivariate(ABC):
    """A distribution of rows, or an array of them. Rows are arrays, or tables with the columns that it was fitted to.

    It has the public methods of a `Distribution`, but those that need an order raise a DataError.

    For `given`, `marginal` and `impute`, a subclass defines three methods of arrays: `conditional`, `univariate` and
    `filled`.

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
    is_for_partial_rows = False  # whether it was asked for at rows with gaps, so that its mean could pass for theirs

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

    @public_call
    def given(
        self, values: Data = None, above: ArrayLike | None = None, below: ArrayLike | None = None
    ) -> Multivariate:
        """Return the distribution of the other columns, given the values of some.

        Args:
            values: A dict of one value for each known column, or a table of many rows. A table may have columns that
                are not the distribution's. A missing value tells nothing.
            above, below: Refused, since rows have no order. Truncate a `marginal` of one column.

        Returns:
            A distribution of the remaining columns, with an entry for each row of a table.

        Example:
            >>> import thetahat as th
            >>> point = th.multivariate_normal({"x": 0, "y": 5}, [[1, 1], [1, 4]])
            >>> point.given({"x": 2}).mean().tolist(), point.given({"x": [0, 2]}).mean().tolist()
            ([7.0], [[5.0], [7.0]])
        """
        if above is not None or below is not None:
            self._refuse_order()
        known = self._known_columns(values)
        kept = np.array([place for place in range(self.width) if place not in known], np.intp)
        if not len(kept):
            raise DataError("Every column is given, so none is left. Leave out those you want, or use `impute`.")
        return self._restricted_to(self._as_partial_rows(known), kept)

    @overload
    def marginal(self, columns: str | int) -> Distribution: ...  # type: ignore[overload-overlap]

    @overload
    def marginal(self, columns: Sequence[Label] | np.ndarray) -> Multivariate: ...

    @public_call
    def marginal(self, columns: str | int | Sequence[Label] | np.ndarray) -> Distribution | Multivariate:
        """Return the distribution of some columns, whatever the others hold.

        Args:
            columns: A list of names, or one name. Columns without names go by their places.

        Returns:
            For a list, a distribution of rows in that order. For one name, a distribution of one number, which has
            quantiles.

        Example:
            >>> import thetahat as th
            >>> point = th.multivariate_normal({"x": 0, "y": 5}, [[1, 1], [1, 4]])
            >>> point.marginal(["y"]).variance().tolist(), point.marginal("y").quantile(0.5)
            ([[4.0]], 5.0)
        """
        is_one = isinstance(columns, str) or not np.iterable(columns) or self._is_a_name(columns)
        places = [self._place_of(name) for name in ([columns] if is_one else cast("Sequence[Label]", columns))]
        if not places or len(set(places)) < len(places):
            raise DataError(f"marginal needs one or more different columns, not {columns!r}.")
        marginal = self._restricted_to(np.full(self.width, np.nan), np.array(places, np.intp))
        if not is_one:
            return marginal
        single = marginal.univariate()
        if marginal.shared:
            single.shared = derived_sharing.of_univariate(marginal.shared, marginal)
        return single

    @public_call
    def impute(self, rows: Rows) -> Rows:
        """Fill each gap with its mean, given the other cells of its row.

        Args:
            rows: An array, a dict or a data frame. Gaps are NaN, None or masked.

        Returns:
            A copy of the same kind. Other cells and other columns are as they were.

        Example:
            >>> import thetahat as th
            >>> point = th.multivariate_normal({"x": 0, "y": 5}, [[1, 1], [1, 4]])
            >>> point.impute({"site": ["a", "b"], "x": [2, 0], "y": [None, 1]})
            {'site': ['a', 'b'], 'x': [2, 0], 'y': [7.0, 1.0]}
        """
        from thetahat.families import filling

        if filling.is_dask(rows) and not self.shape:
            return filling.filled_lazily(rows, self.names, self.impute)
        names, cells = self._named_rows(rows)
        self._require_finite(cells)
        if self._shape_with(cells) != cells.shape[:-1]:
            raise DataError(f"There are distributions of the shape {self.shape}, so impute needs one row for each.")
        return filling.with_gaps_filled(rows, names, self.filled(cells), np.isnan(cells))

    @public_call
    def unusual_columns(self, x: Data, level: float = 0.01) -> list[Label] | list[list[Label]]:
        """Return the columns that make each row unusual, worst first.

        The cell furthest from what the rest of its row predicts is set aside, until the rest is no longer unusual.

        Args:
            x: One row, or a table of rows. They may have gaps.
            level: The p-value below which a row is unusual.

        Returns:
            A list of names for each row, which is empty for an ordinary one. For one row, just its list.

        Example:
            >>> import thetahat as th
            >>> point = th.multivariate_normal({"x": 0, "y": 5, "z": 0}, np.eye(3))
            >>> point.unusual_columns({"x": [0, 1], "y": [5, 11], "z": [1, 0]})
            [[], ['y']]
        """
        if not (isinstance(level, Real) and 0 < level < 1):
            raise DataError(f"level is {level!r}; it must be between 0 and 1.")
        given = self.as_rows(x)
        shape = self._shape_with(given)
        if len(shape) > 1:
            raise DataError(f"unusual_columns takes one row or one table of rows, not the shape {shape}.")
        rows, names = np.broadcast_to(given, (*shape, self.width)).reshape(-1, self.width), self.names
        found = [[names[place] for place in of_row] for of_row in self.unusual_places(rows, level)]
        return found if shape else found[0]

    def unusual_places(self, rows: Floats, level: float) -> list[list[int]]:
        """Return `unusual_columns` by their places, for (rows, width) that match an array of distributions."""
        from thetahat.families.unusual import unusual_cells

        centre, spread = self.centre_and_spread()
        centres, spreads = np.broadcast_to(centre, rows.shape), spread.reshape(-1, self.width, self.width)

        def is_unusual(some: Floats, positions: Ints) -> Bools:
            if not self.shape:
                return np.asarray(self.pvalue(some) < level)
            each = np.zeros(rows.shape)  # every entry needs its row
            each[positions] = some
            return np.asarray(self.pvalue(each) < level)[positions]

        return unusual_cells(rows, centres, spreads, np.arange(len(rows)) % len(spreads), is_unusual)

    def centre_and_spread(self) -> tuple[Floats, Floats]:
        """Return the centre (…, width) and a matrix (…, width, width), by which cells predict each other linearly."""
        raise DataError(f"unusual_columns is for the multivariate normal and t, not for {self}.")

    def conditional(self, rows: Floats, kept: Ints) -> Multivariate:
        """Return the distribution of the columns at the places `kept`, given the cells of `rows` that are not NaN.

        `rows` is (…, width), is NaN in the kept columns, and broadcasts against `shape`. All NaN gives the marginal.
        """
        self._refuse_conditioning()

    def univariate(self) -> Distribution:
        """Return a distribution of one column as a distribution of one number."""
        self._refuse_conditioning()

    def filled(self, rows: Floats) -> Floats:
        """Return `rows`, as (…, width) and broadcast against `shape`, with conditional means in place of NaN."""
        self._refuse_conditioning()

    @property
    def names(self) -> list[Label]:
        """The columns' names, or their places if they have none."""
        return list(range(self.width) if self.columns is None else self.columns)

    def require_whole_rows(self) -> None:
        """Refuse a `mean` or a `sample` that would look like the values of some rows' gaps."""
        if self.is_for_partial_rows:
            raise DataError(NO_IMPUTATION)

    def _refuse_conditioning(self) -> NoReturn:
        raise DataError(f"given, marginal and impute are for the multivariate normal and t, not for {self.name}.")

    def _restricted_to(self, rows: Floats, kept: Ints) -> Multivariate:
        """Return `conditional`, with our groups. Its entries share their parameters as ours do."""
        self._shape_with(rows)
        result = self.conditional(rows, kept)
        result.groups = self.groups
        if self.shared:
            is_direct = not result.shape or (self.shared.is_direct and result.shape == self.shape)
            result.shared = derived_sharing.of_conditional(self.shared, rows, kept, is_direct)
        return result

    def _shape_with(self, rows: Floats) -> tuple[int, ...]:
        """Return the shape that rows and distributions have together."""
        try:
            return np.broadcast_shapes(self.shape, rows.shape[:-1])
        except ValueError:
            raise DataError(
                f"Rows of the shape {rows.shape[:-1]} do not go with distributions of the shape {self.shape}. "
                "Pass the same rows to predict or distribution too."
            ) from None

    def _is_a_name(self, name: object) -> bool:
        return isinstance(name, Hashable) and name in self.names

    def _place_of(self, name: object) -> int:
        """Return the place of a column. A name also matches its own text."""
        texts = [str(each) for each in self.names]
        if str(name) not in texts:
            raise unknown("column", name, self.names)
        return texts.index(str(name))

    def _known_columns(self, values: Data) -> dict[int, Floats]:
        """Return the argument of `given` by the columns' places. In a dict, another name is taken for a slip."""
        names = column_names(values)
        if not names:
            raise DataError(f"given needs values by their columns' names, such as {{{self.names[0]!r}: 1.5}}.")
        table, texts = cast(NamedColumns, values), {str(name) for name in self.names}
        self._require_same_groups(table, names)
        ours = [name for name in names if str(name) in texts]
        if isinstance(values, Mapping) or not ours:
            ours = [name for name in names if name not in self.groups]
        return {self._place_of(name): floats(table[name]) for name in ours}

    def _as_partial_rows(self, known: Mapping[int, Floats]) -> Floats:
        """Return rows, as (…, width), that have the `known` columns and NaN in the others."""
        columns = [known.get(place, np.nan) for place in range(self.width)]
        try:
            rows = np.stack(np.broadcast_arrays(*columns), axis=-1)
        except ValueError:
            raise DataError("The given columns differ in length.") from None
        self._require_finite(rows)
        return rows

    def _require_finite(self, rows: Floats) -> None:
        is_infinite = np.isinf(rows).reshape(-1, self.width)
        if is_infinite.any():
            row, place = np.argwhere(is_infinite)[0]
            raise DataError(f"Column {self.names[place]!r}, row {row}: nothing follows from an infinite value.")

    def _refuse_order(self) -> NoReturn:
        raise DataError(f"Rows have no order, so {self.name} has no quantiles or one-sided tails. Use `pvalue`.")

    def to_scipy(self) -> Any:
        """Return the same distribution, frozen, from `scipy.stats`, or raise NotImplementedError."""
        raise NotImplementedError

    def as_rows(self, x: Data) -> Floats:
        """Return a user's array, table or labelled row as (…, width), with the columns in our order."""
        return self._named_rows(x)[1]

    def _named_rows(self, x: Data) -> tuple[Sequence[Label], Floats]:
        """Return `as_rows`, after the names or places that its columns have in `x`."""
        wanted: Sequence[Label] = range(self.width)
        if isinstance(x, list | tuple) and x and isinstance(x[0], Mapping):  # a dict for each row
            x = {name: [record.get(name) for record in x] for name in {name: 0 for record in x for name in record}}
        names = column_names(x)
        if names is not None:
            table = cast(NamedColumns, x)
            wanted = self._columns_among(names, is_one_row=getattr(x, "ndim", 2) == 1)
            self._require_same_groups(table, names)
            x = np.stack([floats(table[name]) for name in wanted], axis=-1)
        rows = floats(x)
        if rows.shape[-1:] != (self.width,):
            raise DataError(f"The rows have the shape {rows.shape}; each must have {self.width} values")
        return wanted, rows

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

    def _require_same_groups(self, table: NamedColumns, names: list[Label]) -> None:
        """Refuse rows that name their groups in another order than ours, since they would be matched by position."""
        for name, keys in self.groups.items():
            if name in names and as_text(table[name]) != as_text(keys):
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
