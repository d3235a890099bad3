"""`Fit` and `Fits`: one set of estimates, seen for one group or for all.

Their methods are gathered from three modules, each of which builds on the one before: `fit_estimates`,
`fit_inference` and `fit_printout`. This one adds how a fit is made, updated and taken apart for saving.
"""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from thetahat.errors import FitWarning, RowsNeeded
from thetahat.families.calls import public_call
from thetahat.inference.estimation import estimate
from thetahat.kernels import threads
from thetahat.optimize.estimates import STATUSES, Estimates, Status
from thetahat.report.symbols import printable
from thetahat.results.base import ByKey, Number, Same, Text
from thetahat.results.capacity import require_holdable
from thetahat.results.fit_printout import FitPrintout
from thetahat.typing import Floats

if TYPE_CHECKING:
    from collections.abc import Mapping

    from thetahat.inference.intervals import Interval
    from thetahat.models.problem import Problem
    from thetahat.report.protocols import Quantity
    from thetahat.results.kept import Kept, Parts
    from thetahat.typing import Data, Label


class BaseFit(FitPrintout[Number, Text, Same]):
    """All that `Fit` and `Fits` share."""

    @public_call
    def update(self, rows: Data) -> Same:
        """Fit these rows and the earlier ones together.

        Args:
            rows: More data, with the same columns. It may bring new groups.

        Returns:
            A new result, equal to one fit of all the rows. This one stays as it is.

        Raises:
            DataError: The fit was loaded, and what it kept of its rows is not sufficient.

        Example:
            >>> th.fit([1.0, 2.0]).update([6.0]).params["mean"]
            3.0
        """
        problem, kept = self._with_more_rows(rows)
        if kept is not None and kept.factor is not None:
            estimates, kept = kept.least_squares(problem)
        else:
            require_holdable(problem)
            estimates = estimate(problem)
        warn_of_failure(fit_of(problem, estimates, kept))
        return self._like_this(problem, estimates, self.group_index, kept)

    def _parts(self) -> Parts:
        from thetahat.results import keeping
        from thetahat.results.kept import Kept, Parts

        with threads.one_blas_thread():
            self.require_unchanged()
            kept = Kept(
                factor=keeping.factor(self.problem, self.kept),
                posterior=keeping.posterior(self.problem, self.estimates, self._groups, self._posterior, self.kept),
                maximum=self.intervals.fitted if self.debiased else None,
                squares=self._squares_if_known(),
                intervals=keeping.intervals(self.intervals, self.group_index),
                widths=keeping.widths(self.intervals),
                uncertainties=keeping.uncertainties(self.intervals, self._groups),
                shortfall=self._shortfall_of_errors(),
            )
        return Parts(self.problem, self.estimates, self.group_index, kept)

    def _squares_if_known(self) -> tuple[Floats, Floats] | None:
        try:
            return self._squares if self.has_squares else None
        except RowsNeeded:
            return None


class Fit(BaseFit[float, str, "Fit"]):
    """The fit of one sample, as `th.fit` returns it. Print it for a summary.

    Example:
        >>> fit = th.fit([1.0, 2.0, 6.0], "gamma")
        >>> fit.status, round(fit.distribution().mean(), 3)
        ('converged', 3.0)
    """

    group_index: int

    @property
    def message(self) -> str:
        """The verdict in words. If there is no estimate, it says why and what to try.

        Example:
            >>> th.fit([1.0, 2.0, 6.0]).message
            'The maximum was verified.'
        """
        messages, caveats = self.estimates.messages, self.estimates.caveats
        verdict = "The maximum was verified."
        if messages is not None and messages[self.group_index]:
            verdict = messages[self.group_index]
        if caveats is not None:
            verdict = f"{verdict} {caveats[self.group_index]}".strip()
        return printable(verdict)

    @public_call
    def contrast(
        self,
        weights: Mapping[str, float],
        level: float = 0.95,
        side: str = "both",
        exponentiate: bool = False,
        method: str | None = None,
    ) -> Interval[float]:
        """Return the interval of a weighted sum of coefficients, such as the difference between two levels.

        Args:
            weights: By coefficient.
            level, side, method: As for `interval`.
            exponentiate: Gives the sum's exponential, which under a log or logit link is a ratio.

        Example:
            >>> fit = th.fit({"g": [*"aabbcc"], "y": [1.0, 2.0, 5.0, 6.0, 9.0, 10.0]}, formula="y ~ g")
            >>> difference = fit.contrast({"mean:g[T.c]": 1, "mean:g[T.b]": -1})
            >>> round(difference.estimate, 3), round(difference.pvalue(), 3)
            (4.0, 0.011)
        """
        from thetahat.results import contrasts

        return contrasts.of_coefficients(self, weights, level, side, exponentiate, method)


class Fits(ByKey[Fit], BaseFit[Floats, NDArray[np.str_], "Fits"]):
    """One fit for each group, as `th.fit` returns it with `by`.

    Its numbers are arrays in the order of `keys()`, and `fits[key]` is one group's `Fit`.

    Example:
        >>> fits = th.fit([1.0, 2.0, 6.0, 4.0], by=["a", "a", "b", "b"])
        >>> fits.params["mean"].tolist(), fits["b"].params["mean"]
        ([1.5, 5.0], 5.0)
    """

    def at(self, position: int) -> Fit:
        """Return the fit of the group at this position of `keys()`.

        Example:
            >>> th.fit([1.0, 2.0, 6.0, 4.0], by=["a", "a", "b", "b"]).at(1).params["mean"]
            5.0
        """
        return Fit(self.problem, self.estimates, position, self.kept)

    @property
    def message(self) -> str:
        """How many groups have each status, and why the first one without an estimate has none.

        Example:
            >>> th.fit([1.0, 2.0, 6.0, 4.0], by=["a", "a", "b", "b"]).message
            'Of 2 groups: 2 converged.'
        """
        status, caveats = self.estimates.status, self.estimates.caveats
        counts = [f"{count:,} {STATUSES[code]}" for code, count in enumerate(np.bincount(status).tolist()) if count]
        text = f"Of {len(self):,} groups: {', '.join(counts)}."
        if status.max() > Status.BOUNDARY:
            first = int(np.argmax(status > Status.BOUNDARY))
            text += f" In {self._key_at(first)!r}: {self.at(first).message}"
        if caveats is not None and (uncorrected := np.count_nonzero(caveats)):
            text += f" {uncorrected:,} could not be corrected for bias; their own messages say why."
        return text

    @public_call
    def contrast(
        self,
        weights: Mapping[Label, float],
        of: Quantity,
        level: float = 0.95,
        side: str = "both",
        rows: Data = None,
        ratio: bool = False,
    ) -> Interval:
        """Return the interval of a weighted sum of one quantity over some groups, such as a difference of two means.

        Args:
            weights: By the groups' keys.
            of, level, side, rows: As for `interval`.
            ratio: Takes the weights as powers, so that 1 and −1 give a quotient.

        Example:
            >>> fits = th.fit([1.0, 2.0, 3.0, 6.0, 4.0, 8.0], by=[*"aaabbb"])
            >>> difference = fits.contrast({"b": 1, "a": -1}, "mean")
            >>> round(difference.estimate, 3), round(difference.pvalue(), 3), difference.method
            (4.0, 0.055, 'Welch')
        """
        from thetahat.results import contrasts

        return contrasts.of_groups(self, weights, of, level, side, rows, ratio)


def fit_of(problem: Problem, estimates: Estimates, kept: Kept | None = None) -> Fit | Fits:
    """Return a `Fit`, or if the problem has groups a `Fits`."""
    if problem.sample.keys is None:
        return Fit(problem, estimates, 0, kept)
    return Fits(problem, estimates, kept=kept)


def warn_of_failure(result: Fit | Fits) -> None:
    """Warn the caller of a public call if a group has no estimate, or could not be corrected for bias."""
    estimates = result.estimates
    has_failed = estimates.messages is not None and estimates.status.max() > Status.BOUNDARY
    if has_failed or (estimates.caveats is not None and any(estimates.caveats)):
        warnings.warn(result.message, FitWarning, stacklevel=4)
