"""The posterior of a pooled prior's own parameters, by importance sampling about its mode.

The first coordinates are *strengths*: the logarithm of what the prior is worth, as a multiple of a typical group's
data. Each other coordinate is a *centre*, such as the mean of the groups' means, and belongs to one of the strengths.
A normal has two strengths, one for its mean and one for its variance. Counts have one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy

from thetahat.kernels import math as m
from thetahat.kernels.calculus import jet
from thetahat.kernels.expr import Expr, symbol
from thetahat.kernels.kernel import Kernel
from thetahat.models.objective import Packed, definite, information
from thetahat.optimize.newton import maximize
from thetahat.typing import Floats

KEPT = 256  # draws, of equal weight
FEWEST, MOST = 128, 2048  # points in a round
ROUNDS, BUDGET = 6, 2**23  # the budget counts a point once for each number that the groups bring to it
GOOD = 0.3  # the share of points that are effective
DF = 6.0  # of the proposal
TIGHT = 0.1  # the sd of a log strength below which its posterior is as good as normal
FURTHEST = 40.0  # in logarithms


def log_hyperprior(strength: Expr) -> Expr:
    """Return the log prior density of a strength. The share by which a typical group is shrunk is beta(½, 1)."""
    log_share, log_rest = m.log_expits(strength)
    return log_share / 2 + log_rest


@cache
def hyperprior_kernel() -> Kernel:
    """Return `log_hyperprior` and its two derivatives, for arrays."""
    strength = symbol("strength")
    return Kernel(jet(log_hyperprior(strength), [strength]), ["strength"], ())


class Peak(NamedTuple):
    """A hyperposterior's mode, and minus the Hessian of its log density there."""

    mode: Floats
    information: Floats


def find_peak(sums: Callable[[Floats], Packed], start: Floats, groups: int) -> Peak:
    """Maximise a log density by Newton's method. `sums` gives it with its derivatives, at each row of an array."""
    k = len(start)
    only_problem, reach = np.zeros(1, int), np.full(k, FURTHEST)
    run = maximize(lambda points, _: sums(points), start[None, None], only_problem, np.array([groups]), reach)
    return Peak(run.points[0, 0], information(run.sums[0, 0], k))


@dataclass
class Hyperposterior:
    """What the sampler needs to know of a pooled prior's posterior."""

    log_density: Callable[[Floats], Floats]  # at each row of an array of coordinates
    peak: Peak
    owners: list[int]  # for each centre, its strength
    least_worth: list[float]  # for each strength, what a group tells of the centres even where the strength is 0
    groups: int
    cost: int  # of one point: see BUDGET

    @property
    def strength_count(self) -> int:
        return len(self.least_worth)

    def widths(self, points: Floats) -> Floats:
        """Return about how the sd of each coordinate changes, from the mode's strengths to those of each point.

        The weaker the prior, the more the groups differ, and the less they tell of their centre. Proposals that follow
        this funnel stay efficient with a handful of groups.
        """
        strengths = points[:, : self.strength_count]
        variance = 1 + 1 / (np.exp(strengths) + self.least_worth)
        variance_at_mode = 1 + 1 / (np.exp(self.peak.mode[: self.strength_count]) + self.least_worth)
        of_centres = np.sqrt(variance / variance_at_mode)[:, self.owners]
        return np.hstack([np.ones(strengths.shape), of_centres])


class Sampled(NamedTuple):
    """Points of a hyperposterior."""

    # As (1 + KEPT, coordinates). The first is the summary: the one prior that gives a group about the mean and variance
    # that the draws give it. The others are the draws.
    points: Floats
    ess: float


def sample(target: Hyperposterior) -> Sampled:
    """Draw from `target`. The seed is fixed, so that the same data always gives the same intervals."""
    rng = np.random.default_rng(0)
    cov = definite(np.linalg.inv(definite(target.peak.information[None], 1e-3)).astype(float), 0)[0]
    is_costly = target.cost * MOST > BUDGET
    is_nearly_normal = cov.diagonal()[: target.strength_count].max() < TIGHT**2
    if is_costly and is_nearly_normal:
        noise = rng.standard_normal((KEPT // 2, len(cov))) @ np.linalg.cholesky(cov).T
        draws = target.peak.mode + np.vstack([noise, -noise])
        ess = float(KEPT)
    else:
        points, weights = _weighted_points(target, cov, rng)
        draws = _resampled(points, weights, target.widths(points))
        ess = float(1 / (weights @ weights))
    return Sampled(np.vstack([_summary(target, draws), rng.permutation(draws)]), ess)


def _summary(target: Hyperposterior, draws: Floats) -> Floats:
    """Return the coordinates of the one prior that stands best for the draws.

    Not knowing the centre, or the shrinkage itself, adds to a group's variance as less shrinkage would (Morris, 1983).
    """
    shrinkages = scipy.special.expit(draws[:, : target.strength_count])
    mean = shrinkages.mean(axis=0)
    relative_variance = shrinkages.var(axis=0) / mean**2
    shrinkage = mean * (1 - 1 / target.groups) / (1 + relative_variance)
    summary = np.average(draws, axis=0, weights=target.widths(draws) ** -2)
    summary[: target.strength_count] = scipy.special.logit(shrinkage)
    return summary


def _weighted_points(target: Hyperposterior, cov: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return the best round's points and weights, from a Student t that is moved to each round's moments.

    The t is a distribution of *steps* from the mode, which `widths` then stretches along the funnel.
    """
    k, mode = len(cov), target.peak.mode
    pairs = int(np.clip(BUDGET // (4 * target.cost), FEWEST, MOST * (1 + k // 8))) // 2  # of opposite points
    size = 2 * pairs
    affordable_rounds = int(np.clip(BUDGET // (size * target.cost), 1, ROUNDS))
    centre, rounds = np.zeros(k), []
    for _ in range(affordable_rounds):
        standard = rng.standard_normal((pairs, k)) / np.sqrt(rng.chisquare(DF, (pairs, 1)) / DF)
        standard = np.vstack([standard, -standard])
        steps = centre + standard @ np.linalg.cholesky(cov).T
        strengths = (mode + steps)[:, : target.strength_count]
        widths = target.widths(strengths.clip(-FURTHEST, FURTHEST))
        points = mode + widths * steps

        log_student = -(DF + k) / 2 * np.log1p(np.vecdot(standard, standard) / DF)
        log_proposal = log_student - np.log(widths).sum(axis=1)
        log_weights = target.log_density(points) - log_proposal
        is_too_far = (abs(strengths) > FURTHEST).any(axis=1)
        log_weights[is_too_far | ~np.isfinite(log_weights)] = -np.inf
        weights = scipy.special.softmax(log_weights)
        rounds.append((points, weights))
        if GOOD * size * (weights @ weights) < 1:
            break

        weights = _tempered(log_weights, least_ess=min(10 * k, size / 4))
        centre = weights @ steps
        trust = 1 / (1 + 2 * k * (weights @ weights))  # in the new covariance; the old one is worth 2k draws
        cov = trust * ((steps - centre).T * weights) @ (steps - centre) + (1 - trust) * cov
    return rounds[int(np.argmin([weights @ weights for _, weights in rounds]))]


def _tempered(log_weights: Floats, least_ess: float) -> Floats:
    """Return the weights, raised to a power that is small enough to give them this effective size."""
    for power in 0.7 ** np.arange(30):
        weights = scipy.special.softmax(power * log_weights)
        if weights @ weights < 1 / least_ess:
            break
    return weights


def _resampled(points: Floats, weights: Floats, widths: Floats) -> Floats:
    """Return KEPT points of equal weight, spread evenly along the first strength and shifted to the weighted mean."""
    order = np.argsort(points[:, 0])
    levels = (np.arange(KEPT) + 0.5) / KEPT
    picked = order[np.searchsorted(np.cumsum(weights[order]), levels)]
    precisions = widths**-2
    mean_of_all = np.average(points, axis=0, weights=weights[:, None] * precisions)
    mean_of_picked = np.average(points[picked], axis=0, weights=precisions[picked])
    return points[picked] + mean_of_all - mean_of_picked
