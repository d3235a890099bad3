"""The intervals and p-values of a fit by marginal likelihood."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.estimators.unchanged import require_unchanged
from thetahat.estimators.with_effects import branch_of
from thetahat.inference.effects.functions import function_bounds
from thetahat.inference.effects.predictive import predictive
from thetahat.inference.effects.uncertainty import Uncertainty, multipliers, pvalues_of
from thetahat.inference.intervals.bootstrap import bootstrap
from thetahat.inference.intervals.methods import Intervals
from thetahat.inference.intervals.questions import Bounds, Question
from thetahat.inference.intervals.wald import wald
from thetahat.models.effects.margins import moved_within
from thetahat.optimize.estimates import Status
from thetahat.typing import Bools, Floats, Objects

if TYPE_CHECKING:
    from thetahat.estimators.predictions import Conditions
    from thetahat.families.distribution import Distribution
    from thetahat.families.family import Family
    from thetahat.inference.effects.degrees import Reference

# The methods' names, as users see them.
SATTERTHWAITE, RESTRICTED_PROFILE, CHI_SQUARED = "Satterthwaite t", "restricted profile", "Satterthwaite χ²"

PRECISE = 30  # standard errors from 0, beyond which a positive parameter's profile is as good as the χ² law
CLEAR = 2.5  # the same, where a profile is costly
COSTLY_ROWS, COSTLY_PARAMETERS = 20_000, 100


@dataclass(eq=False)
class MarginalIntervals(Intervals):
    """Coefficients and functions have Student's t, with Satterthwaite's degrees of freedom. Spreads have profiles."""

    uncertainties: dict[int, Uncertainty] = field(default_factory=dict, kw_only=True)  # by group, as far as known

    @cached_property
    def is_usable(self) -> Bools:
        return self.reported.status <= Status.BOUNDARY

    @property
    def is_gaussian_exact(self) -> bool:
        return False

    def uncertainty(self, group: int) -> Uncertainty:
        """Return what the errors of one group with estimates come from."""
        if group not in self.uncertainties:
            branch = branch_of(self.reported, group)
            assert branch is not None
            require_unchanged(self.problem, self.reported, group)
            self.uncertainties[group] = Uncertainty(self.problem, branch, group)
        return self.uncertainties[group]

    def predictive(self, at: Conditions) -> Distribution:
        """Return the distribution of a new value under each of the conditions."""
        return predictive(self.reported, self.uncertainty, at)

    def bounds(self, question: Question, p: Floats, method: str | None) -> Bounds:
        if method in ("exact", "r*") or (question.names is None and method not in (None, "wald")):
            what = "a function" if question.names is None else "a parameter"
            raise DataError(f"The {method} interval of {what} is not available under a learnt prior. Leave method out.")
        if method == "profile" and not self.problem.spec.has_grouped_terms:
            raise DataError(
                'The profile interval is not available with a smooth, "ridge" or "lasso". Leave method out.'
            )
        if question.names is None:
            found = function_bounds(self.reported, self.uncertainty, question, p, is_wald=method == "wald")
            return Bounds(found, method or SATTERTHWAITE)
        if method == "wald":
            return Bounds(wald(self.problem, self.reported, question).bounds(p).clip(*self._ranges(question)), "wald")
        if method == "bootstrap":
            return Bounds(bootstrap(self.problem, self.fitted, question, p, pivotal=False), "bootstrap")

        values, methods = np.full((len(p), len(question.groups)), np.nan), np.full(len(question.groups), "", object)
        for group in np.unique(question.groups[self.is_usable[question.groups]]).tolist():
            is_own = question.groups == group
            find = self._profiled if method == "profile" else self._by_default
            values[:, is_own], methods[is_own] = find(question.only(is_own), p)
        return Bounds(values, methods)

    def pvalues(self, question: Question, method: str | None = None) -> Floats:
        if method == "wald":
            return wald(self.problem, self.reported, question).pvalues()
        assert question.names is not None
        pvalues = np.full(len(question.groups), np.nan)
        for group in np.unique(question.groups[self.is_usable[question.groups]]).tolist():
            is_own = (question.groups == group) & self.uncertainty(group).has(question.names)
            if is_own.any():
                pvalues[is_own] = pvalues_of(*self._references(question.only(is_own)))
        return pvalues

    def _references(self, question: Question) -> tuple[Floats, tuple[Reference, ...]]:
        """Return the restricted estimates of some parameters of one group, and what they are judged by."""
        assert question.names is not None
        uncertainty = self.uncertainty(int(question.groups[0]))
        summary = uncertainty.restricted
        places = uncertainty.places(question.names)
        gradients = (places[:, None] == np.arange(len(summary.names))).astype(float)
        return summary.values[places], uncertainty.variances.references(gradients, summary.cov[places, places])

    def _by_default(self, question: Question, p: Floats) -> tuple[Floats, Objects]:
        """Return the bounds of some parameters of one group, with the name of each one's method."""
        assert question.names is not None
        uncertainty = self.uncertainty(int(question.groups[0]))
        values = np.full((len(p), len(question.names)), np.nan)
        methods = np.full(len(question.names), SATTERTHWAITE, object)
        is_estimated = uncertainty.has(question.names)
        is_coefficient = question.are_coefficients(self.problem.model) & is_estimated
        if is_coefficient.any():
            estimates, references = self._references(question.only(is_coefficient))
            values[:, is_coefficient] = estimates + multipliers(references, p)
        ranges = self._ranges(question).T
        for at in np.flatnonzero(is_estimated & ~is_coefficient):
            values[:, at], methods[at] = self._of_other(uncertainty, question.names[at], p[:, 0], *ranges[at])
        for at in np.flatnonzero(~is_estimated):
            values[:, at] = self._at_limit(uncertainty.group, question.names[at], p[:, 0], *ranges[at])
            methods[at] = "profile"
        return values, methods

    def _at_limit(self, group: int, name: str, p: Floats, least: float, most: float) -> Floats:
        """Return the bounds of a parameter that the limiting family lacks. They are NaN unless it is at an end."""
        from thetahat.inference.effects.limits import end_from_limit

        estimate, problem = self.reported.params[name][group], self.problem
        if least != 0 or estimate not in (least, most) or name not in problem.spec.family.working:
            return np.full(len(p), np.nan)
        problem.sample.source.require_rows()
        inwards, scores = 1 if estimate == least else -1, scipy.special.ndtri(p)
        return np.array(
            [
                end_from_limit(problem, self.fitted, group, name, z, most) if z * inwards > 0 else estimate
                for z in scores
            ]
        )

    def _of_other(
        self, uncertainty: Uncertainty, name: str, p: Floats, least: float, most: float
    ) -> tuple[Floats, str]:
        """Return the bounds of a spread or of a parameter without a formula, and their method."""
        summary = uncertainty.restricted
        (place,) = uncertainty.places([name])
        estimate, error = summary.values[place], np.sqrt(summary.cov[place, place])
        if name in self.problem.spec.fixed:
            return estimate + 0 * p, SATTERTHWAITE
        clearance = min(estimate - least, most - estimate) / error if error > 0 else 0.0
        rows = self.problem.sample.rows.sizes[uncertainty.group]
        is_costly = rows > COSTLY_ROWS or len(summary.names) > COSTLY_PARAMETERS
        is_of_penalty = name in self.problem.penalty_names  # which no printout shows
        if summary.fit.effects and not is_of_penalty and clearance < (CLEAR if is_costly else PRECISE):
            profile, own = uncertainty.profile, summary.names[place]
            return np.array([profile.end(own, z, least, most) for z in scipy.special.ndtri(p)]), RESTRICTED_PROFILE
        if not error > 0:
            return np.full(len(p), np.nan), SATTERTHWAITE
        if (least, most) == (0, np.inf) and _is_standard_deviation(
            uncertainty.branch.model.family, summary.names[place]
        ):
            df = estimate**2 / (2 * error**2)
            return estimate * np.sqrt(df / scipy.special.chdtri(df, p)), CHI_SQUARED
        return moved_within(estimate, scipy.special.ndtri(p) * error, least, most), "wald"

    def _profiled(self, question: Question, p: Floats) -> tuple[Floats, Objects]:
        """Return the bounds of one group's parameters from the profile of the likelihood itself, without REML."""
        from thetahat.inference.effects.profile import Profile

        assert question.names is not None
        group = int(question.groups[0])
        branch = branch_of(self.fitted, group)
        values = np.full((len(p), len(question.names)), np.nan)
        if branch is not None:
            profile = Profile(*Uncertainty(self.problem, branch, group).refitter.reported_maximum, group)
            for at, (name, ends) in enumerate(zip(question.names, self._ranges(question).T, strict=True)):
                if name in self.problem.spec.fixed:
                    values[:, at] = self.problem.spec.fixed[name]
                elif (own := branch.name_of(name)) in branch.estimates.params:
                    values[:, at] = [profile.end(own, z, *ends) for z in scipy.special.ndtri(p[:, 0])]
        return values, np.full(len(question.names), "profile", object)

    def _ranges(self, question: Question) -> Floats:
        ranges, covariates = super()._ranges(question), self.problem.covariates
        assert covariates is not None
        correlations = {name for term in covariates.grouped for name in term.names[len(term.columns) :]}
        for at, name in enumerate(question.names or ()):
            if name not in self.problem.model.names:
                ranges[:, at] = (-1, 1) if name in correlations else (0, np.inf)
        return ranges


def _is_standard_deviation(family: Family, name: str) -> bool:
    return name not in family.working or family.gaussian is not None
