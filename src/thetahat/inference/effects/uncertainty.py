"""`Uncertainty`: all that intervals, tests and predictions need of one group's marginal fit, as plain data."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.inference.effects.degrees import Reference, VarianceEstimates, variance_estimates
from thetahat.inference.intervals.likelihood import has_free_spread
from thetahat.inference.intervals.wald import NORMAL_DF
from thetahat.models.effects.rows import RowEffects, Summary, seen_levels
from thetahat.optimize.estimates import Status
from thetahat.typing import Bools, Floats, Ints

if TYPE_CHECKING:
    from thetahat.estimators.refits import Refitter
    from thetahat.estimators.with_effects import Branch, Entries
    from thetahat.inference.effects.profile import Profile
    from thetahat.models.problem import Problem

FEWEST_LEVEL_DF = 3.0
LEVELS_FOR_EACH = 100  # parameter; with more, REML and maximum likelihood agree, and nothing is fitted again


class UncertainRows(NamedTuple):
    """What is known of some rows' q row coordinates, in terms of the m parameters."""

    centres: Floats  # (rows, q)
    offsets: Floats  # (rows, q): from the centres to where the errors are worked out, which adds to those
    jacobian: Floats  # (rows, q, m)
    cov: Floats  # (m, m)
    new_variances: Floats  # (rows, q)
    new_variance_slopes: Floats  # (rows, q, m)
    effects: RowEffects


@dataclass(eq=False)
class Uncertainty:
    """One group's fit, and the two others that its errors come from. Each is made when it is first needed.

    With few levels, maximum likelihood puts the spreads too low, so intervals come from the `restricted` fit. Both
    can put a spread at 0, where each level's effect would be known exactly. So the errors of effects come from the
    `adjusted` fit, which cannot (Li and Lahiri, 2010).
    """

    problem: Problem
    branch: Branch
    group: int

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in ("refitter", "profile")}

    @cached_property
    def own(self) -> Summary:
        """The fit as it is reported."""
        estimates = self.branch.estimates
        values = np.array([each[self.group] for each in estimates.params.values()])
        cov = np.nan_to_num(estimates.cov(self.group), posinf=0, neginf=0)
        return Summary([*estimates.params], values, cov, self.branch.fit(self.group))

    def has(self, names: Iterable[str]) -> Bools:
        """Return which of the family's parameters are estimated. A limiting family lacks some."""
        return np.isin([*map(self.branch.name_of, names)], self.own.names)

    def places(self, names: Iterable[str]) -> Ints:
        """Return the positions of some of the family's parameters in each summary."""
        names = [*names]
        if not (is_estimated := self.has(names)).all():
            raise DataError(f"{names[is_estimated.argmin()]} has no error in the limit at which this fit ends.")
        return self.own.places([*map(self.branch.name_of, names)])

    @cached_property
    def refitter(self) -> Refitter:
        """What fits the group again. It needs the rows."""
        from thetahat.estimators.refits import Refitter

        if self.own.fit.optimum is None:
            self.problem.sample.source.require_rows()
        return Refitter(self.branch, self.group)

    @cached_property
    def needs_refits(self) -> bool:
        """Whether some spread is on a boundary, or rests on few levels."""
        fit = self.own.fit
        if not fit.effects:
            return False
        is_inside = self.branch.estimates.status[self.group] == Status.CONVERGED
        fewest = min(seen_levels(each).sum() for each in fit.effects)
        return bool(not is_inside or fewest < LEVELS_FOR_EACH * len(self.own.names))

    @cached_property
    def restricted(self) -> Summary:
        """The fit by REML."""
        return self.refitter.restricted() if self.needs_refits and not self.own.fit.is_restricted else self.own

    @cached_property
    def profile(self) -> Profile:
        """The profiles of the restricted likelihood."""
        from thetahat.inference.effects.profile import Profile

        refitter = self.refitter
        return Profile(*(refitter.restricted_maximum if self.needs_refits else refitter.reported_maximum), self.group)

    @cached_property
    def adjusted(self) -> Summary:
        """The fit by REML under a penalty that keeps the spreads off 0, and that fades as they grow."""
        if self.own.fit.for_predictions is not None:  # of a fit without effects
            return Summary(self.own.names, *self.own.fit.for_predictions, self.own.fit)
        return self.refitter.adjusted() if self.needs_refits else self.own

    @cached_property
    def variances(self) -> VarianceEstimates:
        """What gives the degrees of freedom."""
        summary, moved = self.restricted, [np.zeros(len(each.root)) for each in self.own.fit.effects]
        if self.needs_refits:
            summary, moved = self.refitter.off_zero(summary)
        model = self.branch.model
        coefficients = summary.places([title for name in model.bases for title in model.titles(name)])
        is_correlated = [term.is_correlated for term in model.covariates.grouped]
        return variance_estimates(summary, coefficients, is_correlated, moved, self._residual_df)

    @property
    def _residual_df(self) -> float:
        """The rows that tell of a dispersion, less the coefficients. It is infinite if there is no dispersion."""
        model, fit, group = self.branch.model, self.own.fit, self.group
        if not has_free_spread(model):
            return np.inf
        told = sum(
            part.rows.n[group] for part in model.sample.parts if part.sign > 0 and part.kind in ("exact", "between")
        )
        spreads = sum(len(term.names) for term in model.covariates.grouped)
        spent = self.branch.estimates.degrees_of_freedom[group] - spreads - 1
        return float(max((told or model.n[group]) - spent, fit.edf[: len(fit.effects)].sum() + 1))

    @property
    def level_df(self) -> float:
        """About how many degrees of freedom the least well known spread has."""
        counts = [seen_levels(each).sum() - 1.0 for each in self.adjusted.fit.effects]
        return max(min(counts, default=NORMAL_DF), FEWEST_LEVEL_DF)

    def at(self, entries: Entries, places: Ints, is_prediction: bool = False) -> UncertainRows:
        """Return what is known of some entries, all of which are in this group.

        Intervals at new levels rest on the restricted fit, as the coefficients' do. Those at known levels, and all
        predictions, are centred on the reported effects, with the adjusted fit's errors.
        """
        adjusted = self.adjusted
        of_adjusted = entries.effects(adjusted.fit, places)
        slopes = of_adjusted.new_variance_slopes(adjusted)
        if is_prediction or of_adjusted.has_known_level:
            there = of_adjusted.fixed_part(adjusted) + of_adjusted.modes()
            reported = entries.fixed[places] + entries.effects(self.own.fit, places).modes()
            has_effects = np.isin(np.arange(there.shape[1]), [each.coordinate for each in of_adjusted.terms])
            centres = np.where(has_effects, reported, there)
            jacobian, variances = of_adjusted.jacobian(adjusted), of_adjusted.new_variances()
            return UncertainRows(centres, there - centres, jacobian, adjusted.cov, variances, slopes, of_adjusted)

        restricted = self.restricted
        effects = entries.effects(restricted.fit, places)
        is_spread = np.isin(restricted.names, [name for each in effects.terms for name in each.spread_names])
        cov = restricted.cov * np.outer(~is_spread, ~is_spread) + adjusted.cov * np.outer(is_spread, is_spread)
        centres = effects.fixed_part(restricted)
        jacobian, variances = effects.jacobian(restricted), effects.new_variances()
        return UncertainRows(centres, 0 * centres, jacobian, cov, variances, slopes, effects)


def multipliers(references: Iterable[Reference], p: Floats) -> Floats:
    """Return each bound less its estimate, by the widest reference. `p` is a column of probabilities."""
    margins = np.array([scipy.special.stdtrit(df, p) * np.sqrt(variances) for variances, df in references])
    return np.asarray(np.sign(p - 0.5) * abs(margins).max(axis=0))


def pvalues_of(estimates: Floats, references: Iterable[Reference]) -> Floats:
    """Return the two-sided p-values of the estimates' being 0 that agree with `multipliers`."""
    tails = [scipy.special.stdtr(df, -abs(estimates) / np.sqrt(variances)) for variances, df in references]
    return np.asarray(2 * np.fmax.reduce(tails))
