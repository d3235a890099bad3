"""Intervals and p-values from the fall of the log-likelihood: the signed root r, and its modified form r*."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from thetahat.inference.bias import end_powers
from thetahat.inference.firth import penalised_sums
from thetahat.inference.intervals.questions import Question
from thetahat.inference.likelihood import profile
from thetahat.inference.likelihood.constrained import roots_at_zero
from thetahat.inference.likelihood.corrections import gaussian_root, gaussian_tail
from thetahat.inference.likelihood.edge_region import EdgeRegion
from thetahat.inference.likelihood.region import Optimum, extremes, with_ridge
from thetahat.inference.likelihood.scores import Scores
from thetahat.inference.likelihood.spikes import without_spikes
from thetahat.inference.targets import Target
from thetahat.models.objective import definite, information
from thetahat.models.plain import PlainModel
from thetahat.models.problem import Problem
from thetahat.optimize import verdict
from thetahat.optimize.estimates import Estimates, Status
from thetahat.optimize.newton import maximize
from thetahat.optimize.step import PEAK

SHARP = 2  # an end's power, up to which the information is infinite
FAINT = 1e-4
CERTAIN = -1e-6  # a log-likelihood above this gives the data probability 1


def has_supremum(estimates: Estimates) -> np.ndarray:
    """Return the groups whose likelihood has a known finite height, whether or not an estimate reaches it."""
    return (estimates.status <= Status.BOUNDARY) | (
        (estimates.status < Status.NOT_CONVERGED) & np.isfinite(estimates.loglik)
    )


@dataclass(eq=False)
class LikelihoodIntervals:
    """Of one call's groups. `reported` are the estimates as shown, and `fitted` those at the maximum.

    Where `corrects` is true, small samples are allowed for: by r*, or failing that as in a Gaussian regression.
    """

    problem: Problem
    reported: Estimates
    fitted: Estimates
    ridge: float = 0.0  # the weight with which every coordinate is drawn towards its estimate

    def determined(self) -> LikelihoodIntervals:
        """Return the intervals of the parameters that keep an estimate where others diverge or cannot be told apart.

        A faint ridge about the point reached makes the flat directions regular, and leaves the others as they are.
        """
        status = np.where(has_supremum(self.searched), Status.CONVERGED, self.searched.status)
        settled = replace(self.searched, status=status)
        return LikelihoodIntervals(self.problem, settled, settled, FAINT)

    @cached_property
    def searched(self) -> Estimates:
        """The maximum with its coordinates, which a closed form does not give."""
        return self.fitted if self.fitted.model else verdict.estimate(self.problem.model)

    @cached_property
    def _is_rescued(self) -> np.ndarray:
        """The groups that have only Firth's estimate."""
        return (self.reported.status == Status.CONVERGED) & (self.searched.status > Status.BOUNDARY)

    @cached_property
    def optimum(self) -> Optimum:
        model, fitted, rescued = self.problem.model, self.searched, self._is_rescued
        points = np.full((len(model.n), model.starts(np.arange(1)).shape[2]), np.nan)
        for source, groups in ((fitted, fitted.status == Status.CONVERGED), (self.reported, rescued)):
            if groups.any():
                points[groups] = source.points[groups]  # type: ignore[index]
        unreached = np.flatnonzero(has_supremum(fitted) & (fitted.status != Status.CONVERGED) & ~rescued)
        if len(unreached):  # start from some way towards the supremum
            runs = maximize(model.sums, model.starts(unreached), unreached, model.n, model.reach, most_steps=4)
            heights = np.where(runs.value <= fitted.loglik[unreached] + 1e-6, runs.value, -np.inf)
            points[unreached] = runs.highest(heights).points
        height = np.where(rescued, self.reported.loglik, fitted.loglik)
        if self.ridge:
            return Optimum(points, height, with_ridge(model.sums, points, model.size, self.ridge))
        return Optimum(points, height, penalised_sums(model, rescued) if rescued.any() else model.sums)

    @cached_property
    def _end_powers(self) -> np.ndarray:
        return end_powers(self.problem.model, self.optimum.points)

    @cached_property
    def is_sharp(self) -> np.ndarray:
        """The groups whose fitted density ends too sharply for the likelihood to be regular."""
        return (self.searched.status == Status.CONVERGED) & (self._end_powers.min(axis=0) <= SHARP)

    def target(self, question: Question) -> Target:
        return question.target(self.problem.model, self.optimum.points, self.searched)

    def bounds(self, question: Question, p: np.ndarray, corrects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds as (probabilities, quantities), and the name of each quantity's method."""
        model, groups = self.problem.model, question.groups
        estimates = self._estimates(question)
        if not model.size:
            return estimates + 0 * p, self._names(groups, corrects, False)
        target, sides, tail = self.target(question), np.sign(p[:, 0] - 0.5), min(p[0, 0], 1 - p[0, 0])
        modified = self._is_modifiable(groups) & corrects
        radii = self._radii(groups, tail, corrects, self._is_certain(groups, estimates))
        is_unreached = self._is_unreached[groups]
        is_stepwise = self._is_stepwise(question, target)
        bounds, is_modified = np.full((len(p), len(groups)), np.nan), np.zeros(len(groups), bool)
        if not is_stepwise.all():
            aim = profile.Aim(-scipy.special.ndtri(tail), radii, modified, self._scores(groups[modified]), is_unreached)
            bounds, is_modified = profile.ends(model, self.optimum, target, sides, aim)
        if is_stepwise.any():
            bounds = np.where(is_stepwise, target.value(extremes(model, self.optimum, target, sides, radii)), bounds)
        names = self._names(groups, corrects, is_modified & ~is_stepwise)
        if model.edges:  # the search above stalls where it meets one
            ends, touches = EdgeRegion(model, self.optimum, target).ends(estimates, radii, tail)
            places = (sides > 0).astype(int)
            is_cut = (
                touches[places] | (self.searched.status[groups] == Status.BOUNDARY) | np.isnan(bounds)
            ) & ~is_stepwise
            bounds = np.where(is_cut, ends[places], bounds)
            names[is_cut.any(axis=0)] = "profile"
        has_moving_end = self._end_powers.min(axis=0)[groups] < np.inf
        is_spiked = corrects & has_moving_end & (self.is_sharp[groups] | np.isnan(bounds).any(axis=0)) & ~is_stepwise
        if is_spiked.any() and isinstance(model, PlainModel):
            plain = profile.Aim(np.nan, radii, np.zeros(len(groups), bool), None, is_unreached)
            guarded = profile.ends(model, self._off_spikes(model, np.unique(groups[is_spiked])), target, sides, plain)[
                0
            ]
            bounds = np.where(is_spiked & ~np.isnan(guarded), guarded, bounds)
            names[is_spiked] = "penalised profile"
        is_fixed = np.isin(question.names or "", [*self.problem.spec.fixed])
        is_reached = np.isinf(estimates) & (np.sign(estimates) == sides[:, None])
        return np.where(is_fixed | is_reached, estimates, bounds), names

    def pvalues(self, question: Question, corrects: np.ndarray) -> np.ndarray:
        """Return the two-sided p-value of each coefficient's being 0, by the method of `bounds`."""
        model, groups = self.problem.model, question.groups
        modified = self._is_modifiable(groups) & corrects
        r, correction = roots_at_zero(model, self.optimum, self.target(question), self._scores(groups[modified]))
        if model.edges:
            edge_r, touches = EdgeRegion(model, self.optimum, self.target(question)).roots_at_zero()
            is_cut = touches | (self.searched.status[groups] == Status.BOUNDARY) | ~np.isfinite(r + correction)
            r, correction = np.where(is_cut, edge_r, r), np.where(is_cut, np.nan, correction)
        is_certain = self._is_certain(groups, self._estimates(question))
        return np.select(
            [modified & np.isfinite(correction), is_certain, corrects & self._has_spread],
            [
                2 * scipy.special.ndtr(-abs(r + correction)),
                np.minimum(2 * np.exp(-r * r / 2), 1),
                gaussian_tail(r * r, *self._gaussian_shape(groups)),
            ],
            2 * scipy.special.ndtr(-r),
        )

    def _estimates(self, question: Question) -> np.ndarray:
        source = self.reported if self._is_rescued.any() else self.searched
        return question.read(self.problem, source, question.groups[None])[0]

    def _radii(self, groups: np.ndarray, tail: float, corrects: np.ndarray, is_certain: np.ndarray) -> np.ndarray:
        """Return the r at which an end lies where r* is not used."""
        radii = np.full(len(groups), -scipy.special.ndtri(tail))
        if self._has_spread:
            radii = np.where(corrects, gaussian_root(2 * tail, *self._gaussian_shape(groups)), radii)
        return np.where(is_certain, np.sqrt(-2 * np.log(tail)), radii)

    def _gaussian_shape(self, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the degrees of freedom, rows and parameters of the Gaussian regression that r is judged by.

        A limit that ends at an observation gains about twice as much likelihood as a smooth parameter does.
        """
        df = np.ones(len(groups))
        for limit, reached, _ in self.searched.limits:
            df += reached[groups] * any(domain.corner for domain in limit.family.params.values())
        return df, self.problem.model.n[groups], self.searched.degrees_of_freedom[groups]

    @property
    def _has_spread(self) -> bool:
        model = self.problem.model
        return not model.family.support.whole and len(model.coordinates.free) > 1

    def _is_certain(self, groups: np.ndarray, estimates: np.ndarray) -> np.ndarray:
        """Return the quantities whose best value makes the rows that tell of them certain, as no failures do.

        The fall in likelihood is then itself the probability of so extreme a sample, and needs no χ² law.
        """
        is_diverging = (self.searched.status[groups] == Status.NO_MAXIMUM) & ~np.isfinite(estimates)
        return (self._has_certain_data[groups] | is_diverging) & ~self._is_rescued[groups]

    @cached_property
    def _has_certain_data(self) -> np.ndarray:
        return self.problem.model.is_bounded & (self.optimum.height > CERTAIN)

    @cached_property
    def _is_unreached(self) -> np.ndarray:
        return ((self.searched.status > Status.BOUNDARY) | self._has_certain_data) & ~self._is_rescued

    def _is_modifiable(self, groups: np.ndarray) -> np.ndarray:
        is_regular = (self.searched.status[groups] == Status.CONVERGED) & ~self.is_sharp[groups]
        return is_regular & (not self.problem.sample.is_absent)

    def _scores(self, groups: np.ndarray) -> Scores | None:
        return Scores(self.problem.model, self.optimum.points, groups, ridge=self.ridge) if len(groups) else None

    def _names(self, groups: np.ndarray, corrects: np.ndarray, is_modified: np.ndarray | bool) -> np.ndarray:
        is_adjusted = corrects & self._has_spread & ~self._has_certain_data[groups]
        kinds = [is_modified & corrects, self._is_rescued[groups], is_adjusted]
        return np.select(kinds, ["r*", "penalised profile", "adjusted profile"], "profile").astype(object)

    def _is_stepwise(self, question: Question, target: Target) -> np.ndarray:
        model, groups = self.problem.model, question.groups
        if question.function is None or not model.family.support.whole:
            return np.zeros(len(groups), bool)
        distinct, which = np.unique(groups, return_inverse=True)
        observed = information(self.optimum.sums(self.optimum.points[distinct], distinct), model.size)
        cov = np.linalg.inv(definite(observed, 0.25))[which]
        return target.is_stepwise(self.optimum.points[groups], target.steps(cov))

    def _off_spikes(self, model: PlainModel, groups: np.ndarray) -> Optimum:
        """Return the maximum of the likelihood that is penalised at the moving end. Other groups get NaN."""
        sums = without_spikes(model, is_upper=self._end_powers[1] < self._end_powers[0])
        runs = maximize(sums, self.optimum.points[None, groups], groups, model.n, model.reach).pick(0)
        points, height = np.full_like(self.optimum.points, np.nan), np.full(len(model.n), np.nan)
        # Where the penalised maximum lies towards a limit, the search starts from the plain one.
        points[groups] = np.where((runs.state == PEAK)[:, None], runs.points, self.optimum.points[groups])
        height[groups] = runs.value
        return Optimum(points, height, sums)
