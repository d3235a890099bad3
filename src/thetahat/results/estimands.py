"""What a call of `interval` was about, kept so that its estimate, standard error and p-values can follow later."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from types import CellType, FunctionType
from typing import TYPE_CHECKING

import numpy as np

from thetahat.errors import DataError, RowsNeeded
from thetahat.families.traits import Response
from thetahat.inference.intervals import Interval, Question, inversion, tail_shares
from thetahat.inference.intervals.estimands import Estimand
from thetahat.optimize.estimates import Status

if TYPE_CHECKING:
    from thetahat.inference.entrywise import Function
    from thetahat.report.protocols import Quantity
    from thetahat.results.fit_inference import FitInference
    from thetahat.results.posterior import BasePosterior
    from thetahat.typing import Data, Floats, Numbers

SMALL_STEP = 1e-3  # in standard errors
SAME_ENDS = 1e-4  # as a share of the ends' distance
CHANGED = (
    "The function or the rows of this interval have changed since it was made. "
    "Read its estimate, se and pvalue before changing them."
)


@dataclass
class Asked(Estimand):
    """The arguments of `interval`."""

    of: Quantity
    level: float
    side: str
    rows: Data
    is_checked: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        self.of = as_it_stands(self.of)
        self.rows = dict(self.rows) if isinstance(self.rows, dict) else self.rows

    @abstractmethod
    def interval(self, level: float, side: str) -> Interval:
        """Return what the call gives with another level and side."""

    def ends(self, level: float) -> Interval:
        return self.interval(level, "both")

    def require_unchanged(self, interval: Interval) -> None:
        if callable(self.of) and not self.is_checked:
            require_same(interval, self.interval(self.level, self.side))
            self.is_checked = True


@dataclass
class OfFit(Asked):
    """A parameter or a function in a fit."""

    fit: FitInference
    method: str | None

    def interval(self, level: float, side: str) -> Interval:
        return self.fit.interval(self.of, level, side, self.rows, self.method)

    def estimate(self) -> Numbers:
        if not callable(self.of):
            return self.fit.params[self.of]
        function: Function = self.of  # of a distribution of any class
        return np.asarray(function(self.fit.distribution(self.rows)), float) if self._has_estimates else np.nan

    def se(self) -> Numbers:
        if not callable(self.of):
            return self.fit.se[self.of]
        if not self._has_estimates:
            return np.nan
        fit, level = self.fit, inversion.level_of(SMALL_STEP)
        if fit.spec.family.response is Response.NUMBER or fit.spec.has_several_responses or fit.spec.has_clusters:
            p = tail_shares(level, "both")
            low, high = fit.intervals.of(fit.group_index, self.of, p, self.rows, "wald")  # which is the delta method
            return (high - low) / (2 * SMALL_STEP)
        _, sd = inversion.moments(self.ends)  # of the bootstrap, or of the posterior
        return sd

    def pvalue(self, value: Numbers) -> Numbers:
        fit, spec = self.fit, self.fit.spec
        is_usual = self.side == "both" and self.method is None and np.ndim(value) == 0 and value == 0
        is_in_table = spec.formulas and spec.family.response is Response.NUMBER and not fit.has_credible_intervals
        if is_usual and is_in_table and not callable(self.of) and self.of in fit.params:
            groups = np.arange(len(fit.estimates.status))[fit.group_index]
            question = Question(np.atleast_1d(groups), [self.of] * groups.size)
            if question.are_coefficients(fit.problem.model).all():  # one search gives the table's own p-value
                return fit.intervals.pvalues(question).reshape(groups.shape)
        if self.method is None:
            require_robust_rows(fit)
        return super().pvalue(value)

    @property
    def _has_estimates(self) -> bool:
        return bool(np.any(self.fit.estimates.status[self.fit.group_index] <= Status.BOUNDARY))


@dataclass
class OfPosterior(Asked):
    """A parameter or a function in a posterior. Its estimate is its mean, and its error its standard deviation."""

    posterior: BasePosterior

    def interval(self, level: float, side: str) -> Interval:
        return self.posterior.interval(self.of, level, side, self.rows)

    def estimate(self) -> Numbers:
        return self._moments[0]

    def se(self) -> Numbers:
        return self._moments[1]

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        if not callable(self.of) and self.of in self.posterior.mean:
            return self.posterior.mean[self.of], self.posterior.sd[self.of]
        return inversion.moments(self.ends)


def require_robust_rows(fit: FitInference) -> None:
    """Refuse a saved fit with robust errors, which without its rows could not be widened as its own intervals were."""
    if fit.kept is not None and fit.spec.cov == "robust" and fit.kept.widths is None:
        raise RowsNeeded("A saved model lacks the rows that a robust test needs. Fit the data again.")


def require_same(before: Interval, now: Interval) -> None:
    """Raise `DataError` unless two intervals have the same ends."""
    if np.shape(before) != np.shape(now):
        raise DataError(CHANGED)
    width = np.nan_to_num(np.subtract(before.high, before.low), posinf=0)
    if not np.isclose(before, now, rtol=1e-6, atol=SAME_ENDS * abs(width), equal_nan=True).all():
        raise DataError(CHANGED)


def as_it_stands(of: Quantity) -> Quantity:
    """Return a function that keeps the values which its outer variables have now.

    Python looks those up at each call, so the functions `lambda d: d.quantile(p)` of a loop would all get the last p.
    """
    if not isinstance(of, FunctionType):
        return of
    try:
        cells = tuple(CellType(cell.cell_contents) for cell in of.__closure__ or ())
    except ValueError:  # one has no value yet
        return of
    frozen = FunctionType(of.__code__, dict(of.__globals__), of.__name__, of.__defaults__, cells)
    frozen.__kwdefaults__ = of.__kwdefaults__
    return frozen
