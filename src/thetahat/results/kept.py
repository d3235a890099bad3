"""What a result keeps of its rows when they go, and how it answers from that."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.errors import RowsNeeded
from thetahat.estimators.bayes.posterior import ParameterPosterior
from thetahat.estimators.direct.least_squares import EXACT
from thetahat.estimators.direct.vector_least_squares import mse_and_r2
from thetahat.estimators.posteriors import parameter_posterior
from thetahat.inference import residuals
from thetahat.inference.effects.intervals import MarginalIntervals
from thetahat.inference.estimation import estimate
from thetahat.inference.intervals import Bounds, Intervals, Question, tail_shares
from thetahat.kernels import threads
from thetahat.models.digesting import digest_of, sample_from
from thetahat.models.problem import Problem
from thetahat.models.regression import RegressionModel
from thetahat.models.streaming.updating import require_same_spellings, with_more_rows
from thetahat.optimize.covariance import Covariance
from thetahat.optimize.estimates import Estimates, Status
from thetahat.report.tables import DEFAULT_INTERVALS
from thetahat.results import squares
from thetahat.results.outline import outlined
from thetahat.results.squares import Factor

if TYPE_CHECKING:
    from thetahat.inference.effects.uncertainty import Uncertainty
    from thetahat.inference.error_check import Shortfall
    from thetahat.typing import Bools, Data, Floats, GroupIndex, Ints, Objects

KEPT_TAILS = tail_shares(*DEFAULT_INTERVALS)[:, None]  # the probabilities of the bounds that are kept
ROUNDING = 1e-14  # an sd, as a share of the response's size


class Parts(NamedTuple):
    """A result taken apart, as saving writes and reads it."""

    problem: Problem
    answer: Estimates | ParameterPosterior  # a fit's, or a posterior's
    group_index: GroupIndex
    kept: Kept


class KeptBounds(NamedTuple):
    """The 95% interval and the p-value of each parameter of one fit."""

    bounds: Floats  # (2, parameters)
    methods: Objects
    pvalues: Floats


@dataclass(frozen=True, eq=False)
class Kept:
    """What was worked out while the rows were at hand. Their counts and sufficient statistics are in the row source.

    Attributes:
        factor: The sufficient statistics of a Gaussian linear regression.
        posterior: What a fit's `predict` uses, or why there is none.
        maximum: The estimates of a debiased fit before their correction, for intervals.
        squares: A Gaussian regression's `mse` and `r2`, for each group.
        intervals: Those of a small fit's parameters.
        widths: What widens the robust errors of a regression with several responses.
        uncertainties: Under a learnt prior, what each group's errors come from.
        shortfall: The coefficient whose robust error is much larger than the model's, if there is one.
    """

    factor: Factor | None = None
    posterior: ParameterPosterior | str | None = None
    maximum: Estimates | None = None
    squares: tuple[Floats, Floats] | None = None
    intervals: KeptBounds | None = None
    widths: tuple[Floats, Floats] | None = None
    uncertainties: dict[int, Uncertainty] | None = None
    shortfall: Shortfall | None = None

    def is_sufficient(self, problem: Problem) -> bool:
        """Return whether the whole likelihood is known without the rows."""
        return self.factor is not None or digest_of(problem).is_sufficient

    def solvable(self, problem: Problem) -> Problem:
        """Return a problem with the same likelihood that estimators can work on, given sufficient statistics."""
        return problem if self.factor is None else squares.stand_in(problem, self.factor)

    def intervals_of(self, problem: Problem, estimates: Estimates) -> Intervals:
        """Return what works out a fit's intervals, starting from those that were kept."""
        intervals: Intervals
        if self.uncertainties is not None and self.intervals is not None:
            intervals = KeptMarginalIntervals(problem, estimates, self.intervals, uncertainties=self.uncertainties)
        elif self.uncertainties is not None:
            intervals = MarginalIntervals(problem, estimates, uncertainties=self.uncertainties)
        elif self.intervals is None:
            intervals = Intervals(problem, estimates)
        else:
            intervals = KeptIntervals(problem, estimates, self.intervals)
        if self.maximum is not None:
            intervals.fitted = self.maximum
        if self.widths is not None:
            intervals.responses.widths = self.widths
        return intervals

    def has_posterior(self, problem: Problem) -> bool:
        """Return whether a fit's posterior was kept, or can be found again."""
        return isinstance(self.posterior, ParameterPosterior) or self.is_sufficient(problem)

    def posterior_of(self, problem: Problem, groups: Ints) -> ParameterPosterior:
        """Return a fit's posterior: the one that was kept, or else that of `groups` from the sufficient statistics."""
        if isinstance(self.posterior, ParameterPosterior):
            return self.posterior
        if self.posterior is not None and not self.is_sufficient(problem):
            raise RowsNeeded(self.posterior)
        posterior = parameter_posterior(self.solvable(problem), groups=groups)
        posterior.problem = problem  # so that no stand-in is taken for a row
        return posterior

    def with_more_rows(self, problem: Problem, rows: Data) -> tuple[Problem, Kept]:
        """Return the problem with more rows merged into its statistics, and what still holds of what was kept."""
        self._require_updatable(problem)
        if self.factor is None:
            return with_more_rows(problem, rows), Kept()
        with threads.one_blas_thread():
            digest, factor = squares.with_more(problem, self.factor, rows)
        both = Problem(problem.spec, sample_from(digest, problem.spec), problem.covariates)
        require_same_spellings(problem.sample, both.sample)
        if not problem.spec.has_several_responses:
            both.model = outlined(both, {})
        return both, Kept(factor)

    def _require_updatable(self, problem: Problem) -> None:
        if problem.spec.cov == "robust" and problem.sample.is_absent:
            reason = "its statistics are not sufficient for robust errors"
        elif self.factor is None and squares.are_sufficient(problem):
            reason = "this regression's sufficient statistics were too many to keep"
        else:
            return
        raise RowsNeeded(f"A saved model does not hold its rows, and {reason}. Fit the old and new rows together.")

    def least_squares(self, problem: Problem) -> tuple[Estimates, Kept]:
        """Fit a Gaussian linear regression from its `factor`. Return the estimates, and what is kept with them."""
        is_debiased = problem.spec.debias
        with threads.one_blas_thread():
            stand_in = self.solvable(problem)
            if problem.spec.has_several_responses:
                maximum = estimate(stand_in.with_changes(debias=False)) if is_debiased else None
                kept = Kept(self.factor, maximum=maximum, squares=None if problem.spec.prior else mse_and_r2(stand_in))
                return estimate(stand_in), kept
            estimates = _fitted_to_stand_in(problem, stand_in)
            maximum = _fitted_to_stand_in(problem, stand_in.with_changes(debias=False)) if is_debiased else None
            assert isinstance(stand_in.model, RegressionModel)
            found = residuals.squares(stand_in.model, estimates.params, is_debiased)
        return estimates, Kept(self.factor, maximum=maximum, squares=found)


def _fitted_to_stand_in(problem: Problem, stand_in: Problem) -> Estimates:
    """Return the estimates of `problem` from rows that have the same sufficient statistics.

    Those may be more than the real rows were, and are rounded, so an exact fit would pass for a close one.
    """
    estimates, rows = estimate(stand_in), problem.sample.rows
    if problem.spec.prior is None and not problem.spec.fixed:
        least, most = rows.extremes
        is_rounding = estimates.params["sd"] <= ROUNDING * np.maximum(abs(least), abs(most))
        has_too_few_rows = rows.sizes < estimates.free
        is_exact = (has_too_few_rows | is_rounding) & (estimates.status == Status.CONVERGED)
        if is_exact.any():
            estimates.mark(is_exact, Status.NO_MAXIMUM, EXACT)
            for values in (estimates.params["sd"], *estimates.se.values()):
                values[is_exact] = np.nan
            estimates.loglik[is_exact] = np.inf
    return replace(estimates, model=problem.model, points=None)


@dataclass(eq=False)
class KeptIntervals(Intervals):
    """Intervals that come from what was kept where they can, and otherwise as any fit's do."""

    kept: KeptBounds

    def bounds(self, question: Question, p: Floats, method: str | None) -> Bounds:
        if method is not None or not question.is_of_parameters or not np.array_equal(p, KEPT_TAILS):
            return super().bounds(question, p, method)
        places = question.places(self.reported)
        return Bounds(self.kept.bounds[:, places], self.kept.methods[places])

    def pvalues(self, question: Question, method: str | None = None) -> Floats:
        if method is not None or not question.is_of_parameters:
            return super().pvalues(question, method)
        return self.kept.pvalues[question.places(self.reported)]


@dataclass(eq=False)
class KeptMarginalIntervals(KeptIntervals, MarginalIntervals):
    """The same under a learnt prior."""


@dataclass(frozen=True, eq=False)
class RecomputedCovariance(Covariance):
    """A covariance that was too large to keep. It is found again from the sufficient statistics, if there are any."""

    problem: Problem
    kept: Kept

    def __call__(self, groups: GroupIndex | Ints | Bools) -> Floats:
        if not self.kept.is_sufficient(self.problem):
            raise RowsNeeded("The saved model lacks cov, which was too large to keep. Fit the data again.")
        return estimate(self.kept.solvable(self.problem)).cov(groups)
