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

from thetahat.estimators.bayes.proposals import CURVE_COMPONENTS, DF, Proposal, log_sum
from thetahat.estimators.bayes.weights import pareto_shape, worst_ess
from thetahat.typing import Bools, Floats, Ints, Numbers

ENOUGH, HOPELESS = 4000, 400  # effective draws
LARGEST_SHAPE = 0.7  # Pareto k̂, above which weights cannot be trusted
LIGHT_SHAPE = 0.5  # and above which a proposal may not have lighter tails than at first
PILOT_DRAWS, MOST_DRAWS = 2**11, 2**18
ROUNDS = 16
GOOD, EXCELLENT = 0.3, 0.6  # efficiencies, or shares of draws that are effective: enough to finish, and to not adapt
PROMISING = 0.1  # and for a first round in many dimensions to be followed by a final one
PROGRESS = 1.3  # the factor by which a round must beat the best efficiency so far, or else it has stalled
DF_OF_FEW_ROWS = {3: 2.5, 8: 4.0}  # of the proposal, up to so many spare rows
MOST_COMPONENTS = 18
FEW_DIMENSIONS = 8  # beyond them, more components do not help
MANY_DIMENSIONS = 16  # from which the noise in adapting tells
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
    enough: float = ENOUGH  # effective draws

    @property
    def is_reliable(self) -> Bools:
        """Whether there are enough effective draws, and the weights' tail is light enough to believe that."""
        largest_shape = LARGEST_SHAPE if self.proposal.df <= DF else min(LARGEST_SHAPE, LIGHT_SHAPE)
        return (self.ess >= self.enough) & (self.pareto_k < largest_shape)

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
            self.enough,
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
    enough: float
    round_number: int = 0
    is_final: bool = False  # whether the round is large enough to be the answer, or only a pilot
    best_efficiency: float = 0.0
    stalls: int = 0  # rounds without progress
    has_heavy_tails: bool = False  # whether lighter ones than at first have been tried, and failed

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    @property
    def shape(self) -> tuple[int, int, int, float]:
        """The next round's components, the draws of each, its seed and its df. Groups that agree can share it."""
        components = self.proposal.components
        each = 2 ** int(np.ceil(np.log2(self.draws / components)))
        return components, each, self.seed + self.round_number % 2, self.proposal.df

    @property
    def rounds_left(self) -> int:
        return ROUNDS - 1 - self.round_number

    @property
    def may_add_components(self) -> bool:
        components, k = self.proposal.centres.shape
        return k <= FEW_DIMENSIONS and components < MOST_COMPONENTS and self.rounds_left >= 3

    def judge_tails(self, pareto_k: float, efficiency: float) -> None:
        """Note if a round shows that the proposal's tails were made too light for those of some coordinate."""
        if self.proposal.df > DF:
            self.has_heavy_tails = pareto_k >= LIGHT_SHAPE or efficiency < self.best_efficiency / PROGRESS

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
        self.is_final &= self.round_number > 0  # a first round that will not do was only a pilot
        if efficiency < PROGRESS * self.best_efficiency:
            self.stalls += 1
        self.best_efficiency = max(self.best_efficiency, efficiency)

        components, k = self.proposal.centres.shape
        is_wide = _is_wide(self.proposal)
        misses_a_region = self.is_final and (drawn.pareto_k >= LARGEST_SHAPE or self.draws >= MOST_DRAWS)
        seems_curved = efficiency < GOOD and (self.stalls != 0 or self.round_number > 2)
        is_done_adapting = efficiency > GOOD or self.stalls > 1 or self.rounds_left <= 3
        if misses_a_region and self.may_add_components:
            self.proposal = self.proposal.with_outliers(drawn.points, drawn.log_densities - drawn.log_proposal)
            self._return_to_pilots(forgiven_stalls=1)
        elif seems_curved and components < CURVE_COMPONENTS and k <= FEW_DIMENSIONS:
            self.proposal = self.proposal.along_curve(drawn.points, drawn.log_densities - drawn.log_proposal, self.rng)
            self._return_to_pilots(forgiven_stalls=2)
        elif self.has_heavy_tails and drawn.proposal.df > DF and self.rounds_left >= 3:
            self._return_to_pilots(forgiven_stalls=0)
        elif self.is_final and efficiency * MOST_DRAWS < (self.enough if is_wide else HOPELESS):
            return False
        elif is_wide and is_done_adapting and self.best_efficiency * MOST_DRAWS < self.enough:
            return False  # a pilot's efficiency errs high, and the largest round takes longer than NUTS
        elif is_wide and not self.round_number and efficiency > PROMISING:  # the first t's tails cost most of the rest
            self._plan_final(1.0)
        elif is_wide and not (self.is_final or is_done_adapting):  # a covariance that is far off takes more to learn
            self.draws = max(self.draws, 100 * k)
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
        fewest = 2 * (max(self.enough, self.draws) if self.is_final else self.enough)
        self.draws = min(MOST_DRAWS, max(fewest, self.enough * margin / efficiency))
        self.is_final = True


class Sampler(NamedTuple):
    """Samples the targets of some groups."""

    targets: Targets
    seed: int  # which fixes all draws
    least_efficiency: float = 0.0  # a share of effective draws below which to give up at once
    extend: Extension | None = None  # for a final round, which may then have all that it lacked to be reliable
    enough: float = ENOUGH  # effective draws

    def last_rounds(
        self, modes: Sequence[tuple[Floats, Floats]], needs_tails: Bools | bool = False, spare_rows: Numbers = np.inf
    ) -> Iterator[tuple[Ints, Weighted]]:
        """Yield the places of a few groups at a time, with their last round of draws, whether reliable or not.

        Args:
            modes: For each group, the centres of its normal approximations, as (modes, k) with the heaviest first,
                and their covariances.
            needs_tails: For each group, whether to `extend` its final round.
            spare_rows: For each group, its rows less its coordinates. The fewer, the heavier are its tails.
        """
        unfinished = []
        dfs = np.select([np.less_equal(spare_rows, most) for most in DF_OF_FEW_ROWS], [*DF_OF_FEW_ROWS.values()], DF)
        each_group = zip(modes, np.resize(needs_tails, len(modes)), np.resize(dfs, len(modes)).tolist(), strict=True)
        for place, ((centres, covs), tails, df) in enumerate(each_group):
            k = centres.shape[1]
            proposal = Proposal(centres, np.linalg.cholesky(covs).astype(float), df if k <= FEW_DIMENSIONS else DF)
            draws = max(PILOT_DRAWS, (40 if _is_wide(proposal) else 100) * k)
            is_final = df == DF and draws >= 2 * self.enough
            unfinished.append(_Schedule(place, proposal, tails, self.seed, draws, self.enough, is_final=is_final))
        while unfinished:
            by_shape = defaultdict(list)
            for schedule in unfinished:
                by_shape[schedule.shape].append(schedule)
            unfinished = []
            for (components, each, *_), alike in by_shape.items():
                most = max(1, BATCH_DRAWS // (components * each))
                for first in range(0, len(alike), most):
                    yield from self._round(alike[first : first + most], unfinished)

    def _round(self, schedules: list[_Schedule], unfinished: list[_Schedule]) -> Iterator[tuple[Ints, Weighted]]:
        """Take one round in groups of one shape. Yield those that it ends, and add the others to `unfinished`."""
        components, each, seed, df = schedules[0].shape
        places = np.array([schedule.place for schedule in schedules])
        centres = np.array([schedule.proposal.centres for schedule in schedules])
        proposal = Proposal(centres, np.array([schedule.proposal.roots for schedule in schedules]), df)
        points, of_components = proposal.points(each, seed)
        log_total = log_sum(of_components)
        drawn = weighed(self.targets(places), proposal, points, log_total - np.log(components))
        drawn = drawn._replace(enough=self.enough)

        is_extended = np.array([schedule.is_final and schedule.needs_tails for schedule in schedules])
        is_extended &= drawn.ess > self.enough / 2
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

        for schedule, pareto_k, own_efficiency in zip(schedules, drawn.pareto_k, efficiency, strict=True):
            schedule.judge_tails(pareto_k, own_efficiency)
        has_heavy_tails = np.array([schedule.has_heavy_tails for schedule in schedules])
        adapts = goes_on & ~is_outside & ((efficiency < EXCELLENT) | (has_heavy_tails & (df > DF)))
        following = [proposal.pick(at) for at in range(len(schedules))]
        if adapts.any():
            keeps_df = has_heavy_tails | (drawn.pareto_k >= LIGHT_SHAPE)
            moved = _adapted(drawn.pick(adapts), of_components[adapts] - log_total[adapts, None], keeps_df[adapts])
            for at, own in zip(np.flatnonzero(adapts).tolist(), moved, strict=True):
                following[at] = own
        goes_on &= [np.isfinite(own.roots).all() for own in following]

        for at in np.flatnonzero(goes_on).tolist():
            schedule, own = schedules[at], following[at]
            schedule.proposal = own._replace(roots=own.roots / 10) if is_outside[at] else own
            goes_on[at] = is_outside[at] or schedule.plan(drawn.pick(at), efficiency[at])
            schedule.round_number += 1
            if goes_on[at]:
                unfinished.append(schedule)
        is_last = ~(goes_on | is_extended)
        if is_last.any():
            yield places[is_last], drawn.pick(is_last)


def _adapted(drawn: Weighted, log_shares: Floats, keeps_df: Bools) -> list[Proposal]:
    """Return each group's proposal, having learnt from its draws. `log_shares` are those of the components."""
    proposal, log_weights = drawn.proposal, drawn.log_densities - drawn.log_proposal
    groups = range(len(log_weights))
    if _is_wide(proposal):
        own_proposals = map(proposal.pick, groups)
        return [*map(Proposal.fitted_in_many_dimensions, own_proposals, drawn.points, log_weights, keeps_df)]
    moved = proposal.adapted(drawn.points, log_weights, log_shares)
    return [moved.pick(at) for at in groups]


def _is_wide(proposal: Proposal) -> bool:
    return proposal.components == 1 and proposal.centres.shape[-1] >= MANY_DIMENSIONS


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
