"""A fit's table and printout, and the intervals that they can afford."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from thetahat.errors import DataError, RowsNeeded
from thetahat.estimators.modes import with_learnt_prior
from thetahat.families.calls import public_call
from thetahat.kernels import threads
from thetahat.report import fits, tables, wide
from thetahat.report.posteriors import prior_notes
from thetahat.results.base import Number, Same, Text
from thetahat.results.fit_inference import FitInference

if TYPE_CHECKING:
    import pandas as pd

    from thetahat.inference.error_check import Shortfall
    from thetahat.inference.intervals import Interval
    from thetahat.report.page import Page
    from thetahat.report.protocols import Quantity
    from thetahat.typing import Data

Answer = TypeVar("Answer")

SAMPLED_AT_ONCE = 25  # parameters; a table does not wait for a larger posterior to be sampled
SAMPLED_ROWS, GAUSSIAN_ROWS = 10_000, 400  # in all, and for each parameter
UNSAMPLED = "The intervals are left out, since this posterior is slow to sample. `interval` works them out."
WALD_STANDS_IN = "A saved model lacks the rows that its default intervals need, so Wald's stand in."
TOO_SMALL = (
    "The rows vary more than this family allows: the robust error of {} is {:.1f} times the one shown. "
    'Pass cov="robust", or choose another family.'
)


class FitPrintout(FitInference[Number, Text, Same]):
    """The part of `Fit` and `Fits` that `report/` and the command line call."""

    _wald_stood_in = False  # in the table that is being made

    @public_call
    def table(
        self, quantiles: Sequence[float] = (), interval_options: tables.IntervalOptions = tables.DEFAULT_INTERVALS
    ) -> tables.Table:
        """Return the numbers of the printout as plain columns.

        Args:
            quantiles: Probabilities whose quantiles are added, with their intervals.
            interval_options: The level and side of the intervals.

        Returns:
            The `columns` by title, and the `notes` that go with them.

        Example:
            >>> th.fit([1.0, 2.0, 6.0]).table([0.9]).columns["parameter"]
            ['mean', 'sd', 'quantile(0.9)']
        """
        self._wald_stood_in = False
        tabulate = tables.of_fit if isinstance(self.group_index, int) else tables.of_groups
        columns, notes = tabulate(self, quantiles, interval_options)
        return tables.Table(columns, [*notes, WALD_STANDS_IN] if self._wald_stood_in else notes)

    @public_call
    def to_frame(self, level: float | None = None, exponentiate: bool = False) -> pd.DataFrame:
        """Return the numbers of the printout as a pandas table: a row for each parameter, or for each group.

        Args:
            level: Of the intervals, by default 0.95. A table of groups has intervals only if it is given.
            exponentiate: Turns the coefficients of logarithms into ratios, such as odds ratios.

        Example:
            >>> fit = th.fit({"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson", formula="y ~ x")
            >>> fit.to_frame(exponentiate=True).set_index("parameter")["estimate"].round(3).to_dict()
            {'exp(mean:Intercept)': 2.0, 'exp(mean:x)': 3.0}
        """
        import pandas as pd

        from thetahat.report.ratios import exponentiated

        table = tables.at_level(self, self._parameter_names, level)
        return pd.DataFrame((exponentiated(self, table) if exponentiate else table).columns)

    @property
    def _parameter_names(self) -> list[str]:
        return [*self.params]

    @public_call
    def page(
        self, table: tables.Table | None = None, interval_options: tables.IntervalOptions = tables.DEFAULT_INTERVALS
    ) -> Page:
        """Return the printout.

        Args:
            table: What `table` gave, if it is at hand or has quantiles.
            interval_options: Those of the table.

        Returns:
            A page, which has `text()` and `html()`.

        Example:
            >>> th.fit({"x": [1.0, 2.0, 6.0]}).page().text().splitlines()[0]
            'normal fit of x, n = 3'
        """
        if wide.is_summarised(self):
            return wide.fit_summary(self, interval_options)
        columns, notes = table or self.table((), interval_options)
        notes = [*notes, *prior_notes(self.estimates.priors or {}), *fits.fit_notes(self), *self._error_notes()]
        if self.spec.has_grouped_terms:
            from thetahat.report.effects import effect_notes

            notes += effect_notes(self)
        if self.problem.shrunk_terms:
            from thetahat.report.shrunk_terms import shrunk_page

            return shrunk_page(self, columns, notes, interval_options)
        if isinstance(self.group_index, int):
            return fits.fit_page(self, columns, notes, interval_options)
        return fits.groups_page(self, "fit", columns, notes)

    def _error_notes(self) -> list[str]:
        """Return the hint that robust errors are much larger than the model's, if they are."""
        found = self._shortfall_of_errors()
        return [] if found is None else [TOO_SMALL.format(*found)]

    def _shortfall_of_errors(self) -> Shortfall | None:
        if self.kept is not None:
            return self.kept.shortfall
        if not self.spec.formulas or not isinstance(self.group_index, int):
            return None
        from thetahat.inference.error_check import shortfall

        with threads.one_blas_thread():
            return shortfall(self.intervals, self.group_index)

    def table_interval(
        self, of: Quantity, interval_options: tables.IntervalOptions, rows: Data = None
    ) -> Interval[Number]:
        """Return the interval that a table shows."""
        return self.or_wald(lambda method: self.interval(of, *interval_options, rows=rows, method=method))

    def or_wald(self, answer: Callable[[str | None], Answer]) -> Answer:
        """Return `answer(method)` for a table: by its usual method, or by Wald's if that needs rows which are gone."""
        try:
            return answer(self._table_method)
        except RowsNeeded:
            if self.kept is None:
                raise
            self._wald_stood_in = True
            return answer("wald")

    def posterior_lack(self, group: int) -> str:
        """Return why a table under a prior has no intervals for this group, or nothing if it has."""
        is_large = self.estimates.free > SAMPLED_AT_ONCE
        if self.kept is not None and (is_large or not self.kept.has_posterior(self.problem)):
            return ""  # what was kept answers, or else Wald's intervals stand in
        try:
            if self._table_method == "wald":
                return ""
            if is_large and not self._has_exact_posterior(group):
                return UNSAMPLED
            self.parameter_posterior  # noqa: B018 (finding it raises if there is none)
        except DataError as error:
            return f"There are no intervals. {error}"
        return ""

    @cached_property
    def _table_method(self) -> str | None:
        """Under a prior, a table does not sample from so many rows that the posterior is Gaussian."""
        if not self.has_credible_intervals or self.kept is not None:
            return None
        rows = self.problem.sample.rows.sizes[self.group_index].min()
        is_gaussian = rows > max(SAMPLED_ROWS, GAUSSIAN_ROWS * self.estimates.free)
        return "wald" if is_gaussian and not self._has_exact_posterior(int(self._groups[0])) else None

    def _has_exact_posterior(self, group: int) -> bool:
        from thetahat.estimators.posteriors import is_quick

        with threads.one_blas_thread():
            return is_quick(with_learnt_prior(self.problem), group)
