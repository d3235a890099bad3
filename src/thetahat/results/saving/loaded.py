"""Results without their rows. They answer from what was saved, or say what they lack."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from thetahat.errors import DataError, FitWarning, RowsNeeded
from thetahat.estimators.bayes import choice
from thetahat.estimators.bayes.posterior import ParameterPosterior
from thetahat.estimators.direct.least_squares import EXACT
from thetahat.estimators.registry import estimate
from thetahat.families.distribution import public_call
from thetahat.inference import residuals as checks
from thetahat.inference.intervals import Intervals
from thetahat.kernels import threads
from thetahat.kernels.lazy import cached_property
from thetahat.models.problem import Problem
from thetahat.models.streaming.digest import digest_of, problem_from
from thetahat.models.streaming.updating import require_same_spellings
from thetahat.optimize.estimates import Estimates, Status
from thetahat.report import tables
from thetahat.results import fit as results
from thetahat.results import posterior as posteriors
from thetahat.results.saving import regressions
from thetahat.results.saving.intervals import Kept, KeptIntervals
from thetahat.results.saving.squares import Factor, are_sufficient, stand_in, with_more

WALD = "A saved model lacks the rows that its default intervals need, so Wald's stand in."
ROUNDING = 1e-14  # an sd, as a share of the response's size


@dataclass(eq=False)
class Saved(Problem):
    """With what was worked out while the rows were at hand."""

    parameter_posterior: ParameterPosterior | str | None = None  # a fit's, or why it has none
    maximum: Estimates | None = None  # of a debiased fit
    squares: tuple[np.ndarray, np.ndarray] | None = None  # mse and r2
    factor: Factor | None = None
    intervals: Kept | None = None

    @property
    def is_sufficient(self) -> bool:
        return self.factor is not None or digest_of(self).is_sufficient

    @cached_property
    def workbench(self) -> Problem:
        """With the same likelihood, where the statistics are sufficient."""
        return self if self.factor is None else stand_in(self, self.factor)

    def cov_again(self, groups: Any) -> np.ndarray:
        if not self.is_sufficient:
            raise RowsNeeded("The saved model lacks cov, which was too large to keep. Fit the data again.")
        return estimate(self.workbench).cov(groups)

    def require_updatable(self) -> None:
        """For the reasons that only a saved model has."""
        if self.spec.cov == "robust" and self.sample.is_absent:
            reason = "its statistics are not sufficient for robust errors"
        elif self.factor is None and are_sufficient(self):
            reason = "this regression's sufficient statistics were too many to keep"
        else:
            return
        raise RowsNeeded(f"A saved model does not hold its rows, and {reason}. Fit the old and new rows together.")

    def with_more(self, rows: Any) -> Saved:
        """Of a Gaussian linear regression."""
        assert self.factor and self.covariates
        digest, factor = with_more(self, self.factor, rows)
        more = Saved(self.spec, problem_from(digest, self.spec).sample, self.covariates, factor=factor)
        require_same_spellings(self.sample, more.sample)
        more.model = regressions.outlined(more, {})
        return more


class _Fitted(results._Result):
    problem: Saved

    @property
    def has_squares(self) -> bool:
        return self.problem.squares is not None

    @cached_property
    def _squares(self) -> Any:
        if self.problem.squares is None:
            raise AttributeError("mse and r2 are for a Gaussian regression of complete data")
        return self.problem.squares

    @cached_property
    def intervals(self) -> Intervals:
        problem, kept = self.problem, self.problem.intervals
        intervals = KeptIntervals(problem, self.estimates, kept) if kept else Intervals(problem, self.estimates)
        if problem.maximum is not None:
            intervals.fitted = problem.maximum
        return intervals

    @cached_property
    def parameter_posterior(self) -> Any:
        problem, found = self.problem, self.problem.parameter_posterior
        if isinstance(found, str) and not problem.is_sufficient:
            raise RowsNeeded(found)
        if not isinstance(found, ParameterPosterior):
            groups = np.arange(len(self.estimates.status))[self.group_index].reshape(-1)
            with threads.one_blas_thread():
                found = choice.parameter_posterior(problem.workbench, groups=groups)
            found.problem = problem  # so that no stand-in is taken for a row
        if isinstance(self.group_index, int) and found.faults[self.group_index]:
            raise DataError(found.faults[self.group_index])
        return found

    def require_unchanged(self) -> None:
        """There are no rows to change."""

    def interval(
        self, of: Any, level: float = 0.95, side: str = "both", rows: Any = None, method: str | None = None
    ) -> Any:
        try:
            return super().interval(of, level, side, rows, method)
        except RowsNeeded as lack:
            if method == "wald" or (callable(of) and rows is None and self.spec.formulas):
                raise
            raise RowsNeeded(f'{lack} The interval with method="wald" needs no rows.') from None

    def or_wald(self, answer: Callable[[str | None], results.T]) -> results.T:
        try:
            return answer(None)
        except RowsNeeded:
            self._has_fallen_back = True
            return answer("wald")

    def posterior_lack(self, group: int) -> str:
        is_drawn = isinstance(self.problem.parameter_posterior, ParameterPosterior) or self.problem.is_sufficient
        return super().posterior_lack(group) if is_drawn and self.estimates.free <= results.SAMPLED_AT_ONCE else ""

    @public_call
    def table(
        self, quantiles: Sequence[float] = (), interval_options: tables.IntervalOptions = tables.DEFAULT_INTERVALS
    ) -> tables.Table:
        self._has_fallen_back = False
        columns, notes = super().table(quantiles, interval_options)
        return tables.Table(columns, notes + [WALD] * self._has_fallen_back)

    @public_call
    def update(self, rows: Any) -> Any:
        self._require_whole("update")
        self.problem.require_updatable()
        if self.problem.factor is None:
            found = super().update(rows)
            return fit_of(Saved(found.spec, found.source), found.estimates)
        with threads.one_blas_thread():
            problem = self.problem.with_more(rows)
            estimates = _least_squares(problem.workbench, problem)
            if self.debiased:
                problem.maximum = _least_squares(problem.workbench.with_changes(debias=False), problem)
            problem.squares = checks.squares(problem.workbench.model, estimates.params, self.debiased)
        result = fit_of(problem, estimates)
        if estimates.status.max() > Status.BOUNDARY:
            warnings.warn(result.message, FitWarning, stacklevel=3)
        return result


def _least_squares(workbench: Problem, problem: Problem) -> Estimates:
    """Stand-ins are more than a few rows were, and are rounded, so an exact fit would pass for a close one."""
    found, rows = estimate(workbench), problem.sample.rows
    if problem.spec.prior is None and not problem.spec.fixed:
        is_exact = (rows.sizes < found.free) | (found.params["sd"] <= ROUNDING * np.maximum(*map(abs, rows.extremes)))
        if (is_exact := is_exact & (found.status == Status.CONVERGED)).any():
            found.mark(is_exact, Status.NO_MAXIMUM, EXACT)
            for values in (found.params["sd"], *found.se.values()):
                values[is_exact] = np.nan
            found.loglik[is_exact] = np.inf
    return replace(found, model=problem.model, points=None)


class LoadedFit(_Fitted, results.Fit):
    """A `Fit` from a file."""


class LoadedFits(_Fitted, results.Fits):
    """`Fits` from a file."""

    def _at(self, index: int) -> results.Fit:
        return LoadedFit(self.problem, self.estimates, index)


def fit_of(problem: Saved, estimates: Estimates, is_one: bool = False) -> Any:
    return LoadedFit(problem, estimates, 0) if is_one or problem.sample.keys is None else LoadedFits(problem, estimates)


class _Believed(posteriors._Result):
    problem: Saved

    @public_call
    def update(self, rows: Any) -> Any:
        self._require_whole("update")
        self.problem.require_updatable()
        if self.problem.factor is None:
            found = super().update(rows)
            return posterior_of(Saved(found.spec, found.source), found.parameter_posterior)
        problem = self.problem.with_more(rows)
        parameter_posterior = posteriors._solved(problem.workbench, None).parameter_posterior
        parameter_posterior.problem = problem  # so that no stand-in is taken for a row
        return posterior_of(problem, parameter_posterior)


class LoadedPosterior(_Believed, posteriors.Posterior):
    """A `Posterior` from a file."""


class LoadedPosteriors(_Believed, posteriors.Posteriors):
    """`Posteriors` from a file."""

    def _at(self, index: int) -> posteriors.Posterior:
        return LoadedPosterior(self.problem, self.parameter_posterior, index)


def posterior_of(problem: Saved, parameter_posterior: ParameterPosterior, is_one: bool = False) -> Any:
    parameter_posterior.fingerprint = problem.totals()
    is_one = is_one or problem.sample.keys is None
    return (
        LoadedPosterior(problem, parameter_posterior, 0) if is_one else LoadedPosteriors(problem, parameter_posterior)
    )
