"""Intervals and p-values from the fall of the log-likelihood: the signed root r, and its modified form r*.

This module decides how each quantity is searched and what r is compared with. The searches are in
inference/likelihood/, whose notation is used here.
"""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.inference.bias import end_powers
from thetahat.inference.firth import penalised_sums
from thetahat.inference.intervals.questions import Bounds, Question
from thetahat.inference.likelihood import profile
from thetahat.inference.likelihood.constrained import roots_at_zero
from thetahat.inference.likelihood.corrections import gaussian_root, gaussian_tail
from thetahat.inference.likelihood.edge_region import EdgeRegion
from thetahat.inference.likelihood.optimum import Optimum, with_ridge
from thetahat.inference.likelihood.region import extremes
from thetahat.inference.likelihood.scores import Scores
from thetahat.inference.likelihood.spikes import maximum_without_spikes
from thetahat.models.plain import PlainModel
from thetahat.optimize import verdict
from thetahat.optimize.estimates import Estimates, Status
from thetahat.optimize.newton import maximize
from thetahat.typing import Bools, Floats, Ints, Objects

if TYPE_CHECKING:
    from thetahat.inference.targets import Target
    from thetahat.models.likelihood import Likelihood
    from thetahat.models.problem import Problem

SHARP = 2  # the power of the density at a moving end, up to which the information is infinite
FAINT_RIDGE = 1e-4
CERTAIN = -1e-6  # a log-likelihood above this gives the data probability 1

# The methods' names, as users see them.
R_STAR = "r*"
PROFILE = "profile"
ADJUSTED_PROFILE = "adjusted profile"
PENALISED_PROFILE = "penalised profile"


def has_supremum(estimates: Estimates) -> Bools:
    """Return the groups whose likelihood has a known finite supremum, whether or not an estimate reaches it."""
    is_finite = (estimates.status < Status.NOT_CONVERGED) & np.isfinite(estimates.loglik)
    return (estimates.status <= Status.BOUNDARY) | is_finite


def has_free_spread(model: Likelihood) -> bool:
    """Return whether the model is of measurements with a fitted spread, for which r is judged as a Gaussian's is."""
    return not model.family.support.whole and len(model.coordinates.free) > 1


@dataclass(eq=False)
class LikelihoodIntervals:
    """Of one call's groups. `reported` are the estimates as shown, and `fitted` those at the maximum.

    The methods take a mask `corrects`, of the quantities in which a small sample is allowed for: by r*, or failing
    that as in a Gaussian regression.
    """

    problem: Problem
    reported: Estimates
    fitted: Estimates
    ridge: float = 0.0  # the weight with which every coordinate is drawn towards its estimate

    def __getstate__(self) -> dict[str, object]:
        """Leave out the caches, some of which hold closures."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def bounds(self, question: Question, p: Floats, corrects: Bools) -> Bounds:
        """Return the bounds of the question's quantities. `p` is a column."""
        groups, estimates = question.groups, self._estimates(question)
        if not self.problem.model.size:  # every parameter is fixed
            return Bounds(estimates + 0 * p, self._profile_names(groups, corrects))
        tail = min(p[0, 0], 1 - p[0, 0])
        sought = _Sought(
            target=self.target(question),
            sides=np.sign(p[:, 0] - 0.5),
            tail=tail,
            radii=self._radii(groups, tail, corrects, self._is_certain(groups, estimates)),
            corrects=corrects,
        )
        is_stepwise = self._is_stepwise(question, sought.target)

        found = self._search(sought, is_stepwise)
        if self.problem.model.edges:
            found = self._mend_at_edges(found, sought, estimates, ~is_stepwise)
        found = self._mend_at_spikes(found, sought, ~is_stepwise)

        is_fixed = np.isin(question.names or "", [*self.problem.spec.fixed])
        is_infinite_on_side = np.isinf(estimates) & (np.sign(estimates) == sought.sides[:, None])
        return Bounds(np.where(is_fixed | is_infinite_on_side, estimates, found.values), found.methods)

    def pvalues(self, question: Question, corrects: Bools) -> Floats:
        """Return the two-sided p-value of each coefficient's being 0, by the method of `bounds`."""
        model, groups, target = self.problem.model, question.groups, self.target(question)
        use_r_star = self._allows_r_star(groups) & corrects
        r, correction = roots_at_zero(model, self.optimum, target, self._scores(groups[use_r_star]))
        if model.edges:
            at_edges = EdgeRegion(model, self.optimum, target).roots_at_zero()
            is_cut = at_edges.touches | self._is_on_boundary(groups) | ~np.isfinite(r + correction)
            r = np.where(is_cut, at_edges.values, r)
            correction = np.where(is_cut, np.nan, correction)

        pvalues = 2 * scipy.special.ndtr(-r)
        if has_free_spread(model):
            pvalues = np.where(corrects, gaussian_tail(r * r, *self._gaussian_counterpart(groups)), pvalues)
        is_certain = self._is_certain(groups, self._estimates(question))
        pvalues = np.where(is_certain, np.minimum(2 * np.exp(-r * r / 2), 1), pvalues)
        has_r_star = use_r_star & np.isfinite(correction)
        return np.where(has_r_star, 2 * scipy.special.ndtr(-abs(r + correction)), pvalues)

    def determined(self) -> LikelihoodIntervals:
        """Return the intervals of the parameters that keep an estimate where others diverge or cannot be told apart.

        A faint ridge about the point reached makes the flat directions regular, and leaves the others as they are.
        """
        status = np.where(has_supremum(self.searched), Status.CONVERGED, self.searched.status)
        settled = replace(self.searched, status=status)
        return LikelihoodIntervals(self.problem, settled, settled, FAINT_RIDGE)

    def target(self, question: Question) -> Target:
        """Return the question's quantities as functions of the coordinates."""
        return question.target(self.problem.model, self.optimum.points, self.searched)

    # The maximum.

    @cached_property
    def searched(self) -> Estimates:
        """The maximum with its coordinates, which a closed form does not give."""
        return self.fitted if self.fitted.model else verdict.find_maximum(self.problem.model)

    @cached_property
    def optimum(self) -> Optimum:
        """Where each group's searches start. A group with only Firth's estimate has its penalised likelihood."""
        model, searched, is_firth = self.problem.model, self.searched, self._has_only_firth
        is_converged = searched.status == Status.CONVERGED
        columns = model.starts(np.arange(1)).shape[2]
        points = np.full((len(model.n), columns), np.nan)
        for estimates, is_own in ((searched, is_converged), (self.reported, is_firth)):
            if is_own.any():
                assert estimates.points is not None
                points[is_own] = estimates.points[is_own]
        unreached = np.flatnonzero(has_supremum(searched) & ~is_converged & ~is_firth)
        if len(unreached):
            points[unreached] = self._towards_supremum(unreached)

        loglik = np.where(is_firth, self.reported.loglik, searched.loglik)
        if self.ridge:
            return Optimum(points, loglik, with_ridge(model.sums, points, model.size, self.ridge))
        return Optimum(points, loglik, penalised_sums(model, is_firth) if is_firth.any() else model.sums)

    def _towards_supremum(self, groups: Ints) -> Floats:
        """Return a point a few steps on the way to each group's supremum, which has no coordinates itself."""
        model = self.problem.model
        runs = maximize(model.sums, model.starts(groups), groups, model.n, model.reach, most_steps=4)
        is_below = runs.value <= self.searched.loglik[groups] + 1e-6
        return runs.highest(np.where(is_below, runs.value, -np.inf)).points

    # The steps of `bounds`.

    def _search(self, sought: _Sought, is_stepwise: Bools) -> Bounds:
        """Search along the derivatives, or along rays for a quantity that moves in jumps and has none."""
        model, target, groups = self.problem.model, sought.target, sought.target.groups
        values = np.full((len(sought.sides), len(groups)), np.nan)
        names = self._profile_names(groups, sought.corrects)
        if not is_stepwise.all():
            use_r_star = self._allows_r_star(groups) & sought.corrects
            z, scores = -scipy.special.ndtri(sought.tail), self._scores(groups[use_r_star])
            aim = profile.Aim(z, sought.radii, use_r_star, scores, self._lacks_maximum[groups])
            values, has_r_star = profile.ends(model, self.optimum, target, sought.sides, aim)
            names[has_r_star & ~is_stepwise] = R_STAR
        if is_stepwise.any():
            on_rays = target.value(extremes(model, self.optimum, target, sought.sides, sought.radii))
            values = np.where(is_stepwise, on_rays, values)
        return Bounds(values, names)

    def _mend_at_edges(self, found: Bounds, sought: _Sought, estimates: Floats, is_smooth: Bools) -> Bounds:
        """Replace the ends at which the search stalled against an edge of the parameter space."""
        at_edges = EdgeRegion(self.problem.model, self.optimum, sought.target).ends(
            estimates, sought.radii, sought.tail
        )
        asked = (sought.sides > 0).astype(int)  # 0 for the low end, and 1 for the high
        is_stalled = at_edges.touches[asked] | self._is_on_boundary(sought.target.groups) | np.isnan(found.values)
        is_replaced = is_stalled & is_smooth
        values = np.where(is_replaced, at_edges.values[asked], found.values)
        return Bounds(values, np.where(is_replaced.any(axis=0), PROFILE, found.methods))

    def _mend_at_spikes(self, found: Bounds, sought: _Sought, is_smooth: Bools) -> Bounds:
        """Search again, with a penalty, where an end of the support can close in on an observation."""
        model, groups = self.problem.model, sought.target.groups
        has_moving_end = self._end_powers.min(axis=0)[groups] < np.inf
        is_lost = np.isnan(found.values).any(axis=0)
        is_spiked = sought.corrects & is_smooth & has_moving_end & (self.is_sharp[groups] | is_lost)
        if not (is_spiked.any() and isinstance(model, PlainModel)):
            return found
        at_low_end, at_high_end = self._end_powers
        optimum = maximum_without_spikes(model, self.optimum, np.unique(groups[is_spiked]), at_high_end < at_low_end)
        aim = profile.Aim(np.nan, sought.radii, np.zeros(len(groups), bool), None, self._lacks_maximum[groups])
        penalised = profile.ends(model, optimum, sought.target, sought.sides, aim).values
        values = np.where(is_spiked & ~np.isnan(penalised), penalised, found.values)
        return Bounds(values, np.where(is_spiked, PENALISED_PROFILE, found.methods))

    def _profile_names(self, groups: Ints, corrects: Bools) -> Objects:
        """Return the name of each quantity's method where that is not r*."""
        is_adjusted = corrects & has_free_spread(self.problem.model) & ~self._has_certain_data[groups]
        names = np.select([self._has_only_firth[groups], is_adjusted], [PENALISED_PROFILE, ADJUSTED_PROFILE], PROFILE)
        return names.astype(object)

    # What r is compared with.

    def _radii(self, groups: Ints, tail: float, corrects: Bools, is_certain: Bools) -> Floats:
        """Return the r at which an end lies where r* is not used."""
        radii = np.full(len(groups), -scipy.special.ndtri(tail))
        if has_free_spread(self.problem.model):
            radii = np.where(corrects, gaussian_root(2 * tail, *self._gaussian_counterpart(groups)), radii)
        return np.where(is_certain, np.sqrt(-2 * np.log(tail)), radii)

    def _gaussian_counterpart(self, groups: Ints) -> tuple[Floats, Floats, Floats]:
        """Return the tested degrees of freedom, the rows and the parameters of the regression that r is judged by.

        A limit that ends at an observation gains about twice as much likelihood as a smooth parameter does.
        """
        df = np.ones(len(groups))
        for limit, is_reached, _ in self.searched.limits:
            if any(domain.corner for domain in limit.family.params.values()):
                df += is_reached[groups]
        return df, self.problem.model.n[groups], self.searched.degrees_of_freedom[groups]

    def _is_certain(self, groups: Ints, estimates: Floats) -> Bools:
        """Return the quantities whose best value makes the rows that tell of them certain, as no failures do.

        The fall in likelihood is then itself the probability of so extreme a sample, and needs no χ² law.
        """
        is_diverging = (self.searched.status[groups] == Status.NO_MAXIMUM) & ~np.isfinite(estimates)
        return (self._has_certain_data[groups] | is_diverging) & ~self._has_only_firth[groups]

    def _allows_r_star(self, groups: Ints) -> Bools:
        """Return which groups have a regular maximum, and rows at hand for the scores."""
        is_regular = (self.searched.status[groups] == Status.CONVERGED) & ~self.is_sharp[groups]
        return is_regular & (not self.problem.sample.is_absent)

    def _scores(self, groups: Ints) -> Scores | None:
        return Scores(self.problem.model, self.optimum.points, groups, ridge=self.ridge) if len(groups) else None

    # Facts about the quantities and the groups.

    def _estimates(self, question: Question) -> Floats:
        return question.value(self.problem, self.reported if self._has_only_firth.any() else self.searched)

    def _is_stepwise(self, question: Question, target: Target) -> Bools:
        model, groups = self.problem.model, question.groups
        if question.function is None or not model.family.support.whole:
            return np.zeros(len(groups), bool)
        steps = target.steps(self.optimum.curvature(groups, model.size).cov())
        return target.is_stepwise(self.optimum.points[groups], steps)

    def _is_on_boundary(self, groups: Ints) -> Bools:
        return self.searched.status[groups] == Status.BOUNDARY

    @cached_property
    def is_sharp(self) -> Bools:
        """The groups whose fitted density ends too sharply for the likelihood to be regular."""
        return (self.searched.status == Status.CONVERGED) & (self._end_powers.min(axis=0) <= SHARP)

    @cached_property
    def _end_powers(self) -> Floats:
        """At the low and the high end of the support, as (2, groups). An end that does not move has infinity."""
        return end_powers(self.problem.model, self.optimum.points)

    @cached_property
    def _has_only_firth(self) -> Bools:
        """The groups that have Firth's estimate, but no maximum of the plain likelihood."""
        return (self.reported.status == Status.CONVERGED) & (self.searched.status > Status.BOUNDARY)

    @cached_property
    def _has_certain_data(self) -> Bools:
        return self.problem.model.is_bounded & (self.optimum.loglik > CERTAIN)

    @cached_property
    def _lacks_maximum(self) -> Bools:
        return ((self.searched.status > Status.BOUNDARY) | self._has_certain_data) & ~self._has_only_firth


@dataclass
class _Sought:
    """The ends that one call of `bounds` looks for."""

    target: Target
    sides: Floats  # −1 for the low end, and 1 for the high
    tail: float  # the probability beyond each
    radii: Floats  # each quantity's r there, unless r* is used
    corrects: Bools
