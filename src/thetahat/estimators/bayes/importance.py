"""Adaptive importance sampling, with quasi-random points from an equal mixture of Student t's.

The mixture starts with one component at each mode. Small pilot rounds move each component to the weighted moments of
its share of the draws (Cappé and others, 2008), and add components where the posterior is curved. A final round then
takes as many draws as are needed. The answer is reliable if its weights pass two checks: see `Weighted.is_reliable`.

Each group follows a schedule of its own. Those whose next rounds have the same shape take them together, as one batch
of arrays, which changes nothing for any of them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from thetahat.estimators.bayes.proposals import CURVE_COMPONENTS, Proposal, log_sum
from thetahat.estimators.bayes.weights import pareto_shape, worst_ess
from thetahat.typing import Bools, Floats, Ints

ENOUGH, HOPELESS = 4000, 400  # effective draws
LARGEST_SHAPE = 0.7  # Pareto k̂, above which weights cannot be trusted
PILOT_DRAWS, FEWEST_FINAL_DRAWS, MOST_DRAWS = 2**11, 2**13, 2**18
ROUNDS = 16
GOOD, EXCELLENT = 0.3, 0.6  # efficiencies, or shares of draws that are effective: enough to finish, and to not adapt
PROGRESS = 1.3  # the factor by which a round must beat the best efficiency so far, or else it has stalled
MOST_COMPONENTS = 18
FEW_DIMENSIONS = 8  # beyond them, more components do not help
BATCH_DRAWS = 2**17  # of all the groups that take a round together, whose arrays should stay in the cache
CHECKED = 22  # draws, at which a rough density is compared with the exact one

LogDensity: TypeAlias = Callable[[Floats], Floats]  # from points (…, draws, k) to (…, draws), up to a constant
Targets: TypeAlias = Callable[[Ints], LogDensity]  # gives the log density of some groups, by their places
Extension: TypeAlias = Callable[["Weighted", LogDensity], "Weighted"]  # adds draws in the tails of some groups


class Weighted(NamedTuple):
    """One round's draws, of one group or with a leading axis of groups."""

    points: Floats  # (…, draws, k)
    weights: Floats  # which sum to 1
    log_mass: Floats  # the log of the integral of the target's density
    ess: Floats  # the effective sample size of the worst coordinate
    pareto_k: Floats
    log_densities: Floats  # the target's
    log_proposal: Floats
    proposal: Proposal
    has_far_tails: Bools  # whether `far_tails.extended` has added to them

    @property
    def is_reliable(self) -> Bools:
        """Whether there are enough effective draws, and the weights' tail is light enough to believe that."""
        return (self.ess >= ENOUGH) & (self.pareto_k < LARGEST_SHAPE)

    def pick(self, groups: int | Ints | Bools | None) -> Weighted:
        """Return the draws at an index of the leading axis. None adds that axis."""
        if isinstance(groups, np.ndarray) and groups.dtype == bool and groups.all():
            return self
        return Weighted(
            self.points.mT[groups].mT,
            self.weights[groups],
            self.log_mass[groups],
            self.ess[groups],
            self.pareto_k[groups],
            self.log_densities[groups],
            self.log_proposal[groups],
            self.proposal.pick(groups),
            self.has_far_tails[groups],
        )


def weights_and_mass(log_weights: Floats) -> tuple[Floats, Floats]:
    """Return weights that sum to 1, and the log of their former sum. Where all are 0, they stay so and it is NaN."""
    largest = log_weights.max(axis=-1, keepdims=True)
    is_possible = largest > -np.inf
    weights = log_weights - np.where(is_possible, largest, 0)
    total = np.exp(weights, out=weights).sum(axis=-1, keepdims=True)
    weights *= 1 / np.where(is_possible, total, 1)
    return weights, (largest + np.log(np.where(is_possible, total, np.nan)))[..., 0]


def weighed(log_density: LogDensity, proposal: Proposal, points: Floats, log_proposal: Floats) -> Weighted:
    """Weigh a proposal's points. If the target allows none of them, the weights and `ess` are 0."""
    log_densities = log_density(points)
    weights, log_total = weights_and_mass(log_densities - log_proposal)
    log_mass = log_total - np.log(weights.shape[-1])
    ess, pareto_k = worst_ess(points.mT, weights), pareto_shape(weights)
    has_far_tails = np.zeros(ess.shape, bool)
    return Weighted(points, weights, log_mass, ess, pareto_k, log_densities, log_proposal, proposal, has_far_tails)


@dataclass
class _Schedule:
    """One group's proposal, the size of its next round, and how well adapting has gone so far."""

    place: int  # among the groups
    proposal: Proposal
    needs_tails: bool
    seed: int
    draws: float
    round_number: int = 0
    is_final: bool = False  # whether the round is large enough to be the answer, or only a pilot
    best_efficiency: float = 0.0
    stalls: int = 0  # rounds without progress

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The next round's components, the draws of each, and its seed. Groups that agree in them can share it."""
        components = self.proposal.components
        each = 2 ** int(np.ceil(np.log2(self.draws / components)))
        return components, each, self.seed + self.round_number % 2

    @property
    def rounds_left(self) -> int:
        return ROUNDS - 1 - self.round_number

    @property
    def may_add_components(self) -> bool:
        components, k = self.proposal.centres.shape
        return k <= FEW_DIMENSIONS and components < MOST_COMPONENTS and self.rounds_left >= 3

    def ends_with(self, is_reliable: bool) -> bool:
        """Return whether a round will do, or nothing better can be had."""
        if not self.rounds_left:
            return True
        if not self.is_final:
            return False
        is_at_most_draws = self.draws >= MOST_DRAWS
        return is_reliable or (is_at_most_draws and not self.may_add_components)

    def plan(self, drawn: Weighted, efficiency: float) -> bool:
        """Choose the round after this one, from which the proposal has learnt. Return False if none would help."""
        if efficiency < PROGRESS * self.best_efficiency:
            self.stalls += 1
        self.best_efficiency = max(self.best_efficiency, efficiency)

        components, k = self.proposal.centres.shape
        misses_a_region = self.is_final and (drawn.pareto_k >= LARGEST_SHAPE or self.draws >= MOST_DRAWS)
        seems_curved = efficiency < GOOD and (self.stalls != 0 or self.round_number > 2)
        is_done_adapting = efficiency > GOOD or self.stalls > 1 or self.rounds_left <= 3
        if misses_a_region and self.may_add_components:
            self.proposal = self.proposal.with_outliers(drawn.points, drawn.log_densities - drawn.log_proposal)
            self._return_to_pilots(forgiven_stalls=1)
        elif seems_curved and components < CURVE_COMPONENTS and k <= FEW_DIMENSIONS:
            self.proposal = self.proposal.along_curve(drawn.points, drawn.log_densities - drawn.log_proposal, self.rng)
            self._return_to_pilots(forgiven_stalls=2)
        elif self.is_final and efficiency * MOST_DRAWS < HOPELESS:
            return False
        elif self.is_final or is_done_adapting:
            self._plan_final(efficiency)
        return True  # if none of those applied, it is another pilot like this one

    def _return_to_pilots(self, forgiven_stalls: int) -> None:
        """Give new components some rounds in which to settle."""
        self.draws = 4 * PILOT_DRAWS
        self.is_final = False
        self.stalls = -forgiven_stalls

    def _plan_final(self, efficiency: float) -> None:
        """Take as many draws as this efficiency calls for, and after a final round that failed, at least double."""
        margin = 0.75 if self.needs_tails and not self.is_final else 1.3  # draws in the tails add to the effective size
        fewest = max(FEWEST_FINAL_DRAWS, 2 * self.draws) if self.is_final else FEWEST_FINAL_DRAWS
        self.draws = min(MOST_DRAWS, max(fewest, ENOUGH * margin / efficiency))
        self.is_final = True


class Sampler(NamedTuple):
    """Samples the targets of some groups."""

    targets: Targets
    seed: int  # which fixes all draws
    least_efficiency: float = 0.0  # a share of effective draws below which to give up at once
    extend: Extension | None = None  # for a final round, which may then have all that it lacked to be reliable

    def last_rounds(
        self, modes: Sequence[tuple[Floats, Floats]], needs_tails: Bools | bool = False
    ) -> Iterator[tuple[Ints, Weighted]]:
        """Yield the places of a few groups at a time, with their last round of draws, whether reliable or not.

        Args:
            modes: For each group, the centres of its normal approximations, as (modes, k) with the heaviest first,
                and their covariances.
            needs_tails: For each group, whether to `extend` its final round.
        """
        unfinished = []
        for place, ((centres, covs), tails) in enumerate(zip(modes, np.resize(needs_tails, len(modes)), strict=True)):
            proposal = Proposal(centres, np.linalg.cholesky(covs).astype(float))
            unfinished.append(_Schedule(place, proposal, tails, self.seed, max(PILOT_DRAWS, 100 * centres.shape[1])))
        while unfinished:
            by_shape = defaultdict(list)
            for schedule in unfinished:
                by_shape[schedule.shape].append(schedule)
            unfinished = []
            for (components, each, _), alike in by_shape.items():
                most = max(1, BATCH_DRAWS // (components * each))
                for first in range(0, len(alike), most):
                    yield from self._round(alike[first : first + most], unfinished)

    def _round(self, schedules: list[_Schedule], unfinished: list[_Schedule]) -> Iterator[tuple[Ints, Weighted]]:
        """Take one round in groups of one shape. Yield those that it ends, and add the others to `unfinished`."""
        components, each, seed = schedules[0].shape
        places = np.array([schedule.place for schedule in schedules])
        proposal = Proposal(*map(np.array, zip(*(schedule.proposal for schedule in schedules), strict=True)))
        points, of_components = proposal.points(each, seed)
        log_total = log_sum(of_components)
        drawn = weighed(self.targets(places), proposal, points, log_total - np.log(components))

        is_extended = np.array([schedule.is_final and schedule.needs_tails for schedule in schedules])
        is_extended &= drawn.ess > ENOUGH / 2
        if self.extend is not None and is_extended.any():
            extended = self.extend(drawn.pick(is_extended), self.targets(places[is_extended]))
            is_extended[is_extended] = extended.is_reliable
            if is_extended.any():
                yield places[is_extended], extended.pick(extended.is_reliable)

        efficiency = np.maximum(drawn.ess, 1e-3) / (components * each)
        is_outside = np.isnan(drawn.log_mass)  # every draw fell outside the target's support
        is_last = np.array([*map(_Schedule.ends_with, schedules, drawn.is_reliable)])
        is_last |= (efficiency < self.least_efficiency) & ~is_outside
        goes_on = ~(is_last | is_extended)

        adapts = goes_on & ~is_outside & (efficiency < EXCELLENT)
        centres, roots = proposal.centres.copy(), proposal.roots.copy()
        if adapts.any():
            own, log_shares = drawn.pick(adapts), of_components[adapts] - log_total[adapts, None]
            moved = own.proposal.adapted(own.points, own.log_densities - own.log_proposal, log_shares)
            centres[adapts], roots[adapts] = moved
        roots[is_outside] /= 10
        goes_on &= np.isfinite(roots).all(axis=(1, 2, 3))

        for at in np.flatnonzero(goes_on).tolist():
            schedule = schedules[at]
            schedule.proposal = Proposal(centres[at], roots[at])
            goes_on[at] = is_outside[at] or schedule.plan(drawn.pick(at), efficiency[at])
            schedule.round_number += 1
            if goes_on[at]:
                unfinished.append(schedule)
        is_last = ~(goes_on | is_extended)
        if is_last.any():
            yield places[is_last], drawn.pick(is_last)


def sample(
    log_density: LogDensity, centres: Floats, covs: Floats, seed: int, least_efficiency: float = 0.0
) -> Weighted:
    """Return the last round of draws from one target, as a batch of one. `log_density` takes points as (draws, k)."""
    sampler = Sampler(lambda _: lambda points: log_density(points[0])[None], seed, least_efficiency)
    ((_, drawn),) = sampler.last_rounds([(centres, covs)])
    return drawn.pick(0)


def error_of_density(rough: LogDensity, exact: LogDensity, drawn: Weighted) -> float:
    """Return the typical gap between two log densities, at draws spread over the weight from middle to fringe."""
    whitened = np.linalg.qr(drawn.points - drawn.weights @ drawn.points).Q
    from_the_middle = np.argsort(np.vecdot(whitened, whitened))
    levels = np.append((np.arange(CHECKED) + 0.5) / CHECKED, [0.995, 0.999])
    picked = from_the_middle[np.searchsorted(np.cumsum(drawn.weights[from_the_middle]), levels)]
    errors = rough(drawn.points[picked]) - exact(drawn.points[picked])
    return float(np.sqrt(np.mean(errors**2)))
