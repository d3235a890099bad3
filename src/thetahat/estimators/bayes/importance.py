"""Adaptive importance sampling, with quasi-random points from an equal mixture of Student t's.

The mixture starts with one component at each mode. Small pilot rounds move each component to the weighted moments of
its share of the draws (Cappé and others, 2008), and add components where the posterior is curved. A final round then
takes as many draws as are needed. The answer is reliable if its weights pass two checks: see `Weighted.is_reliable`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy

from thetahat.estimators.bayes.weights import normalised, pareto_shape, worst_ess
from thetahat.typing import Floats

DF = 8.0  # of the proposal's components
ENOUGH, HOPELESS = 4000, 400  # effective draws
LARGEST_SHAPE = 0.7  # Pareto k̂, above which weights cannot be trusted
PILOT_DRAWS, FEWEST_FINAL_DRAWS, MOST_DRAWS = 2**11, 2**13, 2**18
ROUNDS = 16
GOOD, EXCELLENT = 0.3, 0.6  # efficiencies, or shares of draws that are effective: enough to finish, and to not adapt
PROGRESS = 1.3  # the factor by which a round must beat the best efficiency so far, or else it has stalled
CURVE_COMPONENTS, MOST_COMPONENTS = 6, 18  # that are added along a curved posterior, and in all
FEW_DIMENSIONS = 8  # beyond them, more components do not help
CHECKED, HARMLESS = 22, 0.005  # draws, and an error in their log weights: a third of what 4,000 draws leave in doubt

LogDensity: TypeAlias = Callable[[Floats], Floats]  # from points (draws, k) to (draws,), up to a constant


@lru_cache(maxsize=32)
def standard_points(k: int, count: int, seed: int) -> Floats:
    """Return Sobol points of a standard multivariate t, as (k, count), since NumPy is slow along short rows."""
    uniform = scipy.stats.qmc.Sobol(k + 1, rng=seed).random(count).clip(1e-12, 1 - 1e-12)
    normal = scipy.special.ndtri(uniform[:, 1:])
    chi_square = scipy.special.chdtri(DF, uniform[:, :1])
    return (normal / np.sqrt(chi_square / DF)).T.copy()


def log_student(points: Floats, centre: Floats, root: Floats) -> Floats:
    """Return the log density at each point of the multivariate t whose scatter has the Cholesky factor `root`."""
    k = len(centre)
    whitened = np.linalg.inv(root) @ (points - centre).T
    distances = (whitened * whitened).sum(axis=0)
    constant = scipy.special.gammaln((DF + k) / 2) - scipy.special.gammaln(DF / 2) - k / 2 * np.log(DF * np.pi)
    return constant - np.log(root.diagonal()).sum() - (DF + k) / 2 * np.log1p(distances / DF)


class Proposal(NamedTuple):
    """An equal mixture of multivariate t's."""

    centres: Floats  # (components, k)
    roots: Floats  # (components, k, k): the Cholesky factors of their scatters

    def points(self, at_least: float, seed: int) -> Floats:
        """Return points as (draws, k). Each component gives the same power of 2 of them, as Sobol's sequence needs."""
        components, k = self.centres.shape
        each = 2 ** int(np.ceil(np.log2(at_least / components)))
        return np.hstack(list(self.centres[..., None] + self.roots @ standard_points(k, each, seed))).T

    def log_densities(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the mixture's log density at each point, and each component's, as (components, draws)."""
        each = np.array([log_student(points, centre, root) for centre, root in zip(*self, strict=True)])
        if len(each) == 1:
            return each[0], each
        largest = each.max(axis=0)
        return largest + np.log(np.exp(each - largest).mean(axis=0)), each

    def adapted(self, points: Floats, log_weights: Floats, log_shares: Floats) -> Proposal:
        """Move each component to the moments of its share of the draws. `log_shares` is (components, draws)."""
        centres, roots = self.centres.copy(), self.roots.copy()
        k = points.shape[1]
        for component, log_share in enumerate(log_shares):
            # Where a few points have all the weight, it is tempered until enough of them count to give a covariance.
            for power in 0.6 ** np.arange(40):
                weights = normalised(power * log_weights + log_share)
                if weights @ weights < 1 / (20 * k + 50):
                    break
            centres[component] = weights @ points
            whitened = np.linalg.inv(roots[component]) @ (points - centres[component]).T
            trust = 1 / (1 + 2 * k * (weights @ weights))  # in the new covariance; the old one is worth 2k draws
            cov = trust * (whitened * weights) @ whitened.T + (1 - trust + 1e-9) * np.eye(k)
            roots[component] = roots[component] @ np.linalg.cholesky(cov)
        return Proposal(centres, roots)

    def with_outliers(self, points: Floats, log_weights: Floats) -> Proposal:
        """Add wide components at the two heaviest draws, which have found a region that was missed."""
        heaviest = points[np.argsort(-log_weights)[:2]]
        return Proposal(np.vstack([self.centres, heaviest]), np.vstack([self.roots, 2 * self.roots[[0, 0]]]))

    def along_curve(self, points: Floats, log_weights: Floats, rng: np.random.Generator) -> Proposal:
        """Add narrow components at typical draws, and widen the present ones to cover the gaps between them."""
        typical = points[rng.choice(len(points), CURVE_COMPONENTS, p=normalised(0.7 * log_weights))]
        narrow = 0.7 * self.roots[[0] * CURVE_COMPONENTS]
        return Proposal(np.vstack([self.centres, typical]), np.vstack([1.5 * self.roots, narrow]))


class Weighted(NamedTuple):
    """One round's draws."""

    points: Floats  # (draws, k)
    weights: Floats  # which sum to 1
    log_mass: float  # the log of the integral of the target's density
    ess: float  # the effective sample size of the worst coordinate
    pareto_k: float
    log_densities: Floats  # the target's
    log_proposal: Floats
    proposal: Proposal
    has_far_tails: bool = False  # whether `far_tails.extended` has added to them

    @property
    def is_reliable(self) -> bool:
        """Whether there are enough effective draws, and the weights' tail is light enough to believe that."""
        return self.ess >= ENOUGH and self.pareto_k < LARGEST_SHAPE


def weighed(log_density: LogDensity, proposal: Proposal, points: Floats, log_proposal: Floats) -> Weighted:
    """Weigh a proposal's points. If the target allows none of them, the weights and `ess` are 0."""
    log_densities = log_density(points)
    log_weights = log_densities - log_proposal
    if log_weights.max() == -np.inf:
        return Weighted(points, np.zeros(len(points)), np.nan, 0.0, np.inf, log_densities, log_proposal, proposal)
    weights = normalised(log_weights)
    log_mass = log_weights.max() - np.log(weights.max() * len(points))
    ess, pareto_k = worst_ess(points, weights), pareto_shape(weights)
    return Weighted(points, weights, log_mass, ess, pareto_k, log_densities, log_proposal, proposal)


@dataclass
class _Schedule:
    """The size of the next round, and how well adapting has gone so far."""

    draws: float
    is_final: bool = False  # whether the round is large enough to be the answer, or only a pilot
    best_efficiency: float = 0.0
    stalls: int = 0  # rounds without progress

    def note(self, efficiency: float) -> None:
        """Count a round as a stall unless it clearly beat the earlier ones."""
        if efficiency < PROGRESS * self.best_efficiency:
            self.stalls += 1
        self.best_efficiency = max(self.best_efficiency, efficiency)

    def return_to_pilots(self, forgiven_stalls: int) -> None:
        """Give new components some rounds in which to settle."""
        self.draws = 4 * PILOT_DRAWS
        self.is_final = False
        self.stalls = -forgiven_stalls

    def plan_final(self, efficiency: float, will_extend: bool) -> None:
        """Take as many draws as this efficiency calls for, and after a final round that failed, at least double."""
        margin = 0.75 if will_extend and not self.is_final else 1.3  # draws in the tails add to the effective size
        fewest = max(FEWEST_FINAL_DRAWS, 2 * self.draws) if self.is_final else FEWEST_FINAL_DRAWS
        self.draws = min(MOST_DRAWS, max(fewest, ENOUGH * margin / efficiency))
        self.is_final = True


def sample(
    log_density: LogDensity,
    centres: Floats,
    covs: Floats,
    seed: int,
    least_efficiency: float = 0.0,
    extend: Callable[[Weighted], Weighted] | None = None,
) -> Weighted:
    """Return the last round of draws from a target, whether or not they are reliable.

    Args:
        log_density: The target's.
        centres: Its modes, as (modes, k), the heaviest first.
        covs: The covariances of its normal approximations there, as (modes, k, k).
        seed: Fixes all draws.
        least_efficiency: A share of effective draws below which to give up at once.
        extend: Adds draws in the tails to a final round, which may be all that it lacks to be reliable.
    """
    k = centres.shape[1]
    rng = np.random.default_rng(seed)
    proposal = Proposal(centres, np.linalg.cholesky(covs).astype(float))
    schedule = _Schedule(draws=max(PILOT_DRAWS, 100 * k))
    for round_number in range(ROUNDS):
        points = proposal.points(schedule.draws, seed + round_number % 2)
        log_proposal, of_components = proposal.log_densities(points)
        drawn = weighed(log_density, proposal, points, log_proposal)
        log_weights = drawn.log_densities - log_proposal
        if log_weights.max() == -np.inf:  # every draw fell outside the target's support
            proposal = Proposal(proposal.centres, proposal.roots / 10)
            continue

        # Stop if this round will do, or if nothing better can be had.
        if schedule.is_final and extend and drawn.ess > ENOUGH / 2:
            extended = extend(drawn)
            if extended.is_reliable:
                return extended
        components, rounds_left = len(proposal.centres), ROUNDS - 1 - round_number
        may_add_components = k <= FEW_DIMENSIONS and components < MOST_COMPONENTS and rounds_left >= 3
        is_at_most_draws = schedule.draws >= MOST_DRAWS
        if schedule.is_final and (drawn.is_reliable or (is_at_most_draws and not may_add_components)):
            break
        efficiency = max(drawn.ess, 1e-3) / len(points)
        if efficiency < least_efficiency:
            break

        schedule.note(efficiency)
        if efficiency < EXCELLENT:
            try:
                proposal = proposal.adapted(points, log_weights, of_components - log_proposal)
            except np.linalg.LinAlgError:  # the weight has run off to where floats end
                break

        # Choose the next round. If none of these applies, it is another pilot like this one.
        misses_a_region = schedule.is_final and (drawn.pareto_k >= LARGEST_SHAPE or is_at_most_draws)
        seems_curved = efficiency < GOOD and (schedule.stalls != 0 or round_number > 2)
        is_done_adapting = efficiency > GOOD or schedule.stalls > 1 or rounds_left <= 3
        if misses_a_region and may_add_components:
            proposal = proposal.with_outliers(points, log_weights)
            schedule.return_to_pilots(forgiven_stalls=1)
        elif seems_curved and components < CURVE_COMPONENTS and k <= FEW_DIMENSIONS:
            proposal = proposal.along_curve(points, log_weights, rng)
            schedule.return_to_pilots(forgiven_stalls=2)
        elif schedule.is_final and efficiency * MOST_DRAWS < HOPELESS:
            break
        elif schedule.is_final or is_done_adapting:
            schedule.plan_final(efficiency, will_extend=extend is not None)
    return drawn


def densities_agree(rough: LogDensity, exact: LogDensity, drawn: Weighted) -> bool:
    """Return whether two log densities agree, at draws spread evenly over the weight from its middle to its fringe."""
    whitened = np.linalg.qr(drawn.points - drawn.weights @ drawn.points).Q
    from_the_middle = np.argsort(np.vecdot(whitened, whitened))
    levels = np.append((np.arange(CHECKED) + 0.5) / CHECKED, [0.995, 0.999])
    picked = from_the_middle[np.searchsorted(np.cumsum(drawn.weights[from_the_middle]), levels)]
    errors = rough(drawn.points[picked]) - exact(drawn.points[picked])
    return bool(np.sqrt(np.mean(errors**2)) < HARMLESS)
