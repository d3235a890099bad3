"""What fits and posteriors share: each shows one group of a problem, or all of them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, cast

import numpy as np

from thetahat.errors import DataError, unknown
from thetahat.families.calls import public_call
from thetahat.families.multivariate import Multivariate
from thetahat.models.streaming.updating import with_more_rows
from thetahat.report import tables
from thetahat.typing import Floats, Numbers

if TYPE_CHECKING:
    from collections.abc import Callable
    from os import PathLike

    import pandas as pd
    from matplotlib.figure import Figure

    from thetahat.data.groups import Keys
    from thetahat.estimators.bayes.posterior import ParameterPosterior
    from thetahat.estimators.predictions import Conditions
    from thetahat.families.family import Family
    from thetahat.families.filling import Rows
    from thetahat.families.multivariate import AnyDistribution
    from thetahat.inference.intervals import Interval
    from thetahat.models.problem import Problem
    from thetahat.optimize.estimates import Estimates
    from thetahat.report.page import Page
    from thetahat.report.protocols import Quantity
    from thetahat.results.kept import Kept, Parts
    from thetahat.typing import Data, GroupIndex, Ints, Label

Number = TypeVar("Number", bound=Numbers)  # a float for one group, and an array for all
Text = TypeVar("Text", bound=str | np.ndarray)  # a string for one group, and an array for all
Same = TypeVar("Same")  # the class of a result that is derived from this one
Member = TypeVar("Member")  # the result for one group


class Result(ABC, Generic[Number, Text, Same]):
    """The base of `Fit`, `Fits`, `Posterior` and `Posteriors`.

    Attributes:
        problem: The specification with its data.
        spec: The specification: what was asked for.
        group_index: The position of the group that is shown, or a slice of all groups.
        kept: None while the rows are at hand. In a loaded result, what was worked out from them before they went.
    """

    def __init__(self, problem: Problem, group_index: GroupIndex, kept: Kept | None) -> None:
        self.problem = problem
        self.spec = problem.spec
        self.group_index = group_index
        self.kept = kept

    @property
    def family(self) -> Family:
        """The family that was fitted.

        Example:
            >>> th.fit([1.0, 2.0, 6.0], "gamma").family.name
            'gamma'
        """
        return (self.spec.unbound or self.spec).family

    @property
    def fixed(self) -> dict[str, Numbers]:
        """The parameters that were held, with their values.

        Example:
            >>> th.fit([1.0, 2.0, 6.0], fixed={"mean": 0}).fixed
            {'mean': 0.0}
        """
        return dict(self.spec.fixed)

    @property
    def labels(self) -> list[Label]:
        """The columns or levels that the entries of a vector parameter stand for.

        Example:
            >>> th.fit(["b", "a", "b"], "categorical").labels
            ['a', 'b']
        """
        return self.problem.sample.labels

    @property
    def links(self) -> dict[str, str]:
        """The link function of each parameter that has a linear formula.

        Example:
            >>> th.fit({"x": [0, 1, 2], "y": [1, 2, 6]}, "poisson", formula="y ~ x").links
            {'mean': 'log'}
        """
        return self.spec.shown_links

    @property
    def dropped(self) -> int:
        """How many rows of the whole data `missing` left out.

        Example:
            >>> th.fit([1.0, np.nan, 6.0], missing="drop").dropped
            1
        """
        return self.problem.sample.dropped

    @property
    def n(self) -> Number:
        """The number of rows, or their total weight. Whole numbers are integers.

        Example:
            >>> th.fit([1.0, 2.0, 6.0], weights=[1, 1, 3]).n
            5
        """
        n = self.problem.sample.rows.n[self.group_index]
        is_whole = np.all((n == np.round(n)) & (n < 2**62))
        return plain(n.astype(np.int64) if is_whole else n)

    @property
    @abstractmethod
    def status(self) -> Text:
        """The verdict in one word."""

    @property
    @abstractmethod
    def message(self) -> str:
        """The verdict in words."""

    @abstractmethod
    def interval(self, of: Quantity, level: float = 0.95, side: str = "both", rows: Data = None) -> Interval[Number]:
        """Return an interval for a parameter, or for a function of the distribution."""

    @abstractmethod
    def predict(self, rows: Data = None) -> AnyDistribution:
        """Return the distribution of a new value."""

    @abstractmethod
    def distribution_at(self, conditions: Conditions) -> AnyDistribution:
        """Return what `impute` goes by: a fit's distribution at its estimates, or a posterior's predictive."""

    @abstractmethod
    def require_unchanged(self) -> None:
        """Raise `DataError` if the data has changed since the call. A result refers to it without copying it."""

    @abstractmethod
    def table(
        self, quantiles: Sequence[float] = (), interval_options: tables.IntervalOptions = tables.DEFAULT_INTERVALS
    ) -> tables.Table:
        """Return the numbers of the printout as plain columns, with notes."""

    @abstractmethod
    def page(
        self, table: tables.Table | None = None, interval_options: tables.IntervalOptions = tables.DEFAULT_INTERVALS
    ) -> Page:
        """Return the printout."""

    @property
    @abstractmethod
    def _parameter_names(self) -> list[str]: ...

    @abstractmethod
    def _parts(self) -> Parts:
        """Return what a file holds of this result."""

    def _like_this(
        self, problem: Problem, answer: Estimates | ParameterPosterior, group_index: GroupIndex, kept: Kept | None
    ) -> Same:
        """Return another result of this class. Every class is made from these arguments."""
        return cast("Callable[..., Same]", type(self))(problem, answer, group_index, kept)

    def _with_more_rows(self, rows: Data) -> tuple[Problem, Kept | None]:
        """Return the problem of the earlier rows and these, and what is kept in the place of absent ones."""
        self._require_all_groups("update")
        if self.kept is not None:
            return self.kept.with_more_rows(self.problem, rows)
        self.require_unchanged()
        return with_more_rows(self.problem, rows), None

    @public_call
    def impute(self, rows: Rows) -> Rows:
        """Fill each gap in a table of vectors with its mean, given the rest of its row.

        Args:
            rows: An array, a dict or a data frame with the fitted columns, and any covariates and groups.

        Returns:
            A copy of the same kind. Other cells and other columns are as they were.

        Example:
            >>> fit = th.fit({"x": [0, 0, 2, 2], "y": [0, 2, 4, 6]}, "multivariate_normal")
            >>> round(fit.impute({"x": 3, "y": None})["y"], 6)
            7.0
        """
        from thetahat.families import filling
        from thetahat.results import imputing

        imputing.require_vectors(self.problem)
        if filling.is_dask(rows):
            return filling.filled_lazily(rows, self.labels, cast(Self, self.without_data()).impute)
        return imputing.impute(self, rows)

    @public_call
    def membership(self, rows: Data = None) -> Floats:
        """Return each row's probability of having come from each component of a mixture.

        Args:
            rows: Values, or a table with the response and any covariates, groups and censoring. The default is the
                rows that were fitted.

        Returns:
            An array of (rows, components), in which each row sums to 1. A row without a value has NaN.

        Example:
            >>> fit = th.fit([0, 1, 1, 2, 8, 9, 10, 12], "mixture(poisson, 2)")
            >>> fit.membership([0, 4, 9]).round(1).tolist()
            [[1.0, 0.0], [0.4, 0.6], [0.0, 1.0]]
        """
        from thetahat.results.membership import membership

        return membership(self, rows)

    @public_call
    def plot(self, kind: str | None = None, **options: object) -> Figure:
        """Draw the result with Matplotlib.

        Args:
            kind: One panel, such as "qq". The default is the panels that suit the result.
            options: Those of the panels, such as `level`.

        Returns:
            The figure.

        Example:
            >>> len(th.fit([1.0, 2.0, 6.0, 4.0]).plot("qq").axes)
            1
        """
        from thetahat.report.plots import plot

        return plot(self, kind, **options)

    @public_call
    def save(self, path: str | PathLike[str]) -> None:
        """Write the result as JSON, for `th.load`. The file holds summaries in place of the rows.

        Args:
            path: The file, which is replaced whole or not at all.

        Example:
            >>> import tempfile
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     th.fit([1.0, 2.0, 6.0]).save(f"{folder}/fit.json")
            ...     th.load(f"{folder}/fit.json").params["mean"]
            3.0
        """
        from thetahat.results.saving import files

        files.write(self._parts(), path)

    @public_call
    def without_data(self) -> Same:
        """Return the result without its rows, so that it is small to keep, pickle or send.

        Returns:
            What `save` and then `th.load` would give. It answers from summaries, or says what it lacks.

        Example:
            >>> th.fit([1.0, 2.0, 6.0]).without_data().update([7.0]).params["mean"]
            4.0
        """
        from thetahat.results.saving import files

        return self._like_this(*files.as_if_saved(self._parts()))

    def to_frame(self, level: float | None = None) -> pd.DataFrame:
        """Return the numbers of the printout as a pandas table: a row for each parameter, or for each group.

        Args:
            level: Of the intervals, by default 0.95. A table of groups has intervals only if it is given.

        Example:
            >>> th.fit([1.0, 2.0, 6.0]).to_frame().columns.tolist()
            ['parameter', 'estimate', 'se', 'low', 'high']
        """
        import pandas as pd

        return pd.DataFrame(tables.at_level(self, self._parameter_names, level).columns)

    def __repr__(self) -> str:
        return self.page().text()

    def _repr_html_(self) -> str:
        return self.page().html()

    def _own(self, values: np.ndarray) -> Number:
        """Return this result's share of an array whose first axis is the groups'."""
        return plain(values[self.group_index])

    @property
    def _groups(self) -> Ints:
        """The positions of the groups that are shown."""
        return np.arange(len(self.problem.sample.rows.sizes))[self.group_index].reshape(-1)

    def _with_group_keys(self, distribution: AnyDistribution, rows: Data) -> AnyDistribution:
        """Tell a distribution of vectors its groups, so that rows in another order are not taken for one of each.

        Tell it also if the rows have gaps, so that its mean is not taken for their values.
        """
        keys = self.problem.sample.keys
        is_for_each_group = rows is None and not isinstance(self.group_index, int)
        if is_for_each_group and keys is not None and isinstance(distribution, Multivariate):
            distribution.groups = keys.columns
        if rows is not None and not self.spec.formulas and isinstance(distribution, Multivariate):
            from thetahat.results.imputing import has_partial_rows

            distribution.is_for_partial_rows = has_partial_rows(self.problem, rows)
        return distribution

    def _require_all_groups(self, purpose: str) -> None:
        if self.problem.sample.keys is not None and isinstance(self.group_index, int):
            raise DataError(f"{purpose} is for all the groups together, not for one of them.")


def plain(values: np.ndarray) -> Any:
    """Return a copy that the user may change, or a lone value as a Python scalar. Its type follows from its shape."""
    return values.copy() if values.ndim else values.item()


class ByKey(ABC, Generic[Member]):
    """A result for each group, as a mapping from the group's key."""

    problem: Problem

    @abstractmethod
    def at(self, position: int) -> Member:
        """Return the result of the group at this position of `keys()`."""

    def keys(self) -> list[Label]:
        """Return the groups' keys, in the order of every array of results. With several `by` columns they are tuples.

        Example:
            >>> th.fit([1, 2, 6, 4], "poisson", by=["b", "b", "a", "a"]).keys()
            ['a', 'b']
        """
        return list(self._keys.listed)

    def items(self) -> Iterator[tuple[Label, Member]]:
        """Return each group's key with its own result.

        Example:
            >>> fits = th.fit([1, 2, 6, 4], "poisson", by=["b", "b", "a", "a"])
            >>> {key: round(fit.params["mean"], 1) for key, fit in fits.items()}
            {'a': 5.0, 'b': 1.5}
        """
        return ((key, self.at(position)) for position, key in enumerate(self))

    def __len__(self) -> int:
        return len(self.problem.sample.rows.n)

    def __iter__(self) -> Iterator[Label]:
        return iter(self._keys.listed)

    def __contains__(self, key: object) -> bool:
        return self._keys.position(key) >= 0

    def __getitem__(self, key: Label) -> Member:
        if key not in self:
            raise KeyError(str(unknown("group", key, self._keys.listed[:1000])))
        return self.at(self._keys.position(key))

    @property
    def _keys(self) -> Keys:
        assert self.problem.sample.keys is not None
        return self.problem.sample.keys

    def _key_at(self, position: int) -> Label:
        """Return one key, without listing those of a million groups."""
        return self._keys.subset(np.array([position])).listed[0]
