"""The fit that won a comparison, whose intervals allow for the choice of family."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.errors import DataError, RowsNeeded
from thetahat.families.calls import public_call
from thetahat.inference.intervals import Interval
from thetahat.inference.scoring import design_effect
from thetahat.report import tables
from thetahat.results.fit import Fit

if TYPE_CHECKING:
    from thetahat.report.protocols import Quantity
    from thetahat.typing import Data, Floats

MOST_BELOW_ZERO = 0.05  # of the probability of a family that is fitted to truncated, positive values
LEAST_Z = 0.1  # standard errors; a family with less room is only just plausible, and is left out


class ChosenFit(Fit):
    """The best family's `Fit`. An interval for a function of the distribution also covers the other families.

    It is the profile-likelihood interval of all the families together: a value is inside if some family reaches it
    with a likelihood that is not too far below the best one's. So a rival adds the less, the worse it fits.
    """

    def __init__(self, fit: Fit, rivals: Sequence[Fit]) -> None:
        super().__init__(fit.problem, fit.estimates, fit.group_index, fit.kept)
        self._alone = fit  # whose intervals take the family as given
        self._rivals = rivals

    @public_call
    def interval(
        self, of: Quantity, level: float = 0.95, side: str = "both", rows: Data = None, method: str | None = None
    ) -> Interval:
        """Return a confidence interval, with the arguments of `Fit.interval`.

        That of a parameter takes the family as given, as only it has the parameter.

        Example:
            >>> best = th.compare([1.0, 2.0, 6.0, 4.0, 3.0, 2.5], ["gamma", "weibull"]).best
            >>> best.interval(lambda d: d.quantile(0.9)).method
            'r* over gamma, weibull'
        """
        own = super().interval(of, level, side, rows, method)
        if not (callable(of) and self._rivals):
            return own
        low, high = own
        if np.isinf(own).any() and _may_hide_negative_values(self._alone, level, rows):
            low, high = np.where(np.isinf(own), self._alone.interval(of, level, side, rows, "wald"), own)
        full_z = scipy.special.ndtri(1 - (1 - level) / (2 if side == "both" else 1))
        names = []
        for rival in self._rivals:
            squared_z = full_z**2 - self._shortfall(rival)
            if squared_z < min(LEAST_Z, full_z) ** 2:
                continue
            rival_level = float(2 * scipy.special.ndtr(np.sqrt(squared_z)) - 1)
            try:
                if _may_hide_negative_values(rival, rival_level, rows):
                    continue
                rival_low, rival_high = _closed_ends(rival, of, rival_level, rows, method)
            except RowsNeeded:
                if rival.kept is not None:  # to leave it out would narrow the interval
                    raise
                continue
            except (KeyError, NotImplementedError, DataError):  # such as a function of the best family's parameters
                continue
            low, high = np.fmin(low, rival_low), np.fmax(high, rival_high)
            names.append(rival.family.name)
        low, high = (end if np.ndim(end) else float(end) for end in (low, high))
        among = f" over {', '.join([self.family.name, *names])}" if names else ""
        return Interval(low, high, own.method + among, own.estimand)

    @public_call
    def table(
        self, quantiles: Sequence[float] = (), interval_options: tables.IntervalOptions = tables.DEFAULT_INTERVALS
    ) -> tables.Table:
        """Return the fit's table, with a note on what its intervals allow for."""
        columns, notes = super().table(quantiles, interval_options)
        note = "Intervals of quantiles and other functions allow for the choice of family; those of parameters cannot."
        return tables.Table(columns, [*notes, note] if self._rivals else notes)

    @cached_property
    def _design_effect(self) -> float:
        return design_effect(self.problem)[self.group_index]

    @cached_property
    def _leader(self) -> Fit:
        """The first fit with a regular maximum. One that puts an end on the data gains more than χ² allows for."""
        regular = (fit for fit in (self, *self._rivals) if fit.status == "converged" and not fit.family.irregular)
        return next(regular, self)

    def _shortfall(self, rival: Fit) -> float:
        """Return how much deviance the rival has spent before its interval begins.

        A simpler family gets AIC's credit for each parameter that it spares. A larger one is not charged: it may
        be the true one although it lost, and the far tail is where its extra parameters show.
        """
        leader = self._leader
        spared = max(_parameters(leader) - _parameters(rival), 0)
        deviance = 2 * (leader.loglik - rival.loglik) / self._design_effect
        return max(deviance - 2 * spared, 0)


def _parameters(fit: Fit) -> float:
    return fit.estimates.degrees_of_freedom[fit.group_index]


def _closed_ends(fit: Fit, of: Quantity, level: float, rows: Data, method: str | None) -> Floats:
    """Return a rival's ends, or NaN where it has none.

    Among many families some have a member without a mean, or with any tail at all. That alone should not open the
    interval, so an open end is replaced by Wald's.
    """
    ends = np.array(fit.interval(of, level, "both", rows, method))
    if not np.isfinite(ends).all():
        ends = np.where(np.isfinite(ends), ends, fit.interval(of, level, "both", rows, "wald"))
    return np.where(np.isfinite(ends), ends, np.nan)


def _may_hide_negative_values(fit: Fit, level: float, rows: Data) -> bool:
    """Return whether a family can fit positive values by putting negative ones where truncation hides them."""
    fitted = fit.problem.sample.subsample.rows
    if "low" not in fitted.columns or fit.family.support.low >= 0 or fitted["low"].min() <= 0:
        return False
    below_zero = fit.interval(lambda d: d.cdf(0), level, "both", rows)
    return bool(np.mean(below_zero.high) > MOST_BELOW_ZERO)
