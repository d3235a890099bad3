"""The posterior of a pooled prior's own parameters, by importance sampling about its mode.

The first coordinates are strengths: the logarithm of what the prior is worth, as a multiple of a typical group's data.
Each other coordinate is a centre, such as the mean of the groups' means, and belongs to one of the strengths.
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
from thetahat.models.objective import definite

KEPT = 256  # draws, of equal weight
FEWEST, MOST = 128, 2048  # points in a round
ROUNDS, BUDGET = 6, 2**23  # the budget counts a point once for each number that the groups bring to it
GOOD = 0.3  # the share of points that are effective
DF = 6.0  # of the proposal
TIGHT = 0.1  # the sd of a log strength below which its posterior is as good as normal
FURTHEST = 40.0  # in logarithms


def log_hyperprior(strength: Expr) -> Expr:
    """The log prior density of a log strength. The share by which a typical group is shrunk is beta(½, 1)."""
    log_share, log_rest = m.log_expits(strength)
    return log_share / 2 + log_rest


@cache
def hyperprior_kernel() -> Kernel:
    """Return `log_hyperprior` and its two derivatives, for arrays."""
    strength = symbol("strength")
    return Kernel(jet(log_hyperprior(strength), [strength]), ["strength"], ())


@dataclass
class Hyperposterior:
    log_density: Callable[[np.ndarray], np.ndarray]  # at each row of an array of coordinates
    mode: np.ndarray
    information: np.ndarray  # at the mode
    owners: list[int]  # for each centre, its strength
    least_worth: list[float]  # for each strength, what a group tells of the centres even where the strength is 0
    groups: int
    cost: int  # of one point

    def widths(self, strengths: np.ndarray) -> np.ndarray:
        """Return about how the sd of each coordinate changes from the mode's strengths to these.

        The weaker the prior, the more the groups differ, and the less they tell of their centre. Proposals that follow
        this funnel stay efficient with a handful of groups.
        """
        count = len(self.least_worth)
        here, at_mode = (1 + 1 / (np.exp(each) + self.least_worth) for each in (strengths, self.mode[:count]))
        return np.hstack([np.ones(strengths.shape), np.sqrt(here / at_mode)[:, self.owners]])


class Sampled(NamedTuple):
    draws: np.ndarray  # (KEPT, coordinates)
    summary: np.ndarray  # the one prior that gives a group about the mean and variance that the draws give it
    ess: float


def sample(target: Hyperposterior) -> Sampled:
    """Draw from `target`. The seed is fixed, so that the same data always gives the same intervals."""
    rng, count = np.random.default_rng(0), len(target.least_worth)
    cov = definite(np.linalg.inv(definite(target.information[None], 1e-3)), 0)[0]
    if target.cost * MOST > BUDGET and cov.diagonal()[:count].max() < TIGHT**2:
        noise = rng.standard_normal((KEPT // 2, len(cov))) @ np.linalg.cholesky(cov).T
        draws, ess = target.mode + np.vstack([noise, -noise]), float(KEPT)
    else:
        points, weights = _weighted_points(target, cov, rng)
        draws, ess = _resampled(points, weights, target.widths(points[:, :count])), 1 / (weights @ weights)

    # Not knowing the centre, or the shrinkage itself, adds to the variance as less shrinkage would (Morris, 1983).
    shares = scipy.special.expit(draws[:, :count])
    shrinkage = shares.mean(axis=0) * (1 - 1 / target.groups) / (1 + shares.var(axis=0) / shares.mean(axis=0) ** 2)
    summary = np.average(draws, axis=0, weights=target.widths(draws[:, :count]) ** -2)
    summary[:count] = scipy.special.logit(shrinkage)
    return Sampled(rng.permutation(draws), summary, ess)


def _weighted_points(
    target: Hyperposterior, cov: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the best round's points and weights, from a Student t that is moved to each round's moments."""
    k, count = len(cov), len(target.least_worth)
    size = int(np.clip(BUDGET // (4 * target.cost), FEWEST, MOST * (1 + k // 8))) // 2 * 2
    centre, rounds = np.zeros(k), []
    for _ in range(int(np.clip(BUDGET // (size * target.cost), 1, ROUNDS))):
        white = rng.standard_normal((size // 2, k)) / np.sqrt(rng.chisquare(DF, (size // 2, 1)) / DF)
        white = np.vstack([white, -white])
        steps = centre + white @ np.linalg.cholesky(cov).T
        strengths = target.mode[:count] + steps[:, :count]
        widths = target.widths(strengths.clip(-FURTHEST, FURTHEST))
        points = target.mode + widths * steps
        log_proposal = -(DF + k) / 2 * np.log1p(np.vecdot(white, white) / DF) - np.log(widths).sum(axis=1)
        log_weights = target.log_density(points) - log_proposal
        log_weights[~np.isfinite(log_weights) | (abs(strengths) > FURTHEST).any(axis=1)] = -np.inf
        weights = scipy.special.softmax(log_weights)
        rounds.append((points, weights))
        if GOOD * size * (weights @ weights) < 1:
            break
        for temper in 0.7 ** np.arange(30):  # where a few points have all the weight, it is first spread out
            weights = scipy.special.softmax(temper * log_weights)
            if weights @ weights < 1 / min(10 * k, size / 4):
                break
        centre, trust = weights @ steps, 1 / (1 + 2 * k * (weights @ weights))
        cov = trust * ((steps - centre).T * weights) @ (steps - centre) + (1 - trust) * cov
    return min(rounds, key=lambda each: each[1] @ each[1])


def _resampled(points: np.ndarray, weights: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Return KEPT points of equal weight, spread evenly along the first strength and shifted to the weighted mean."""
    order = np.argsort(points[:, 0])
    picked = order[np.searchsorted(np.cumsum(weights[order]), (np.arange(KEPT) + 0.5) / KEPT)]
    precisions = widths**-2
    wanted = np.average(points, axis=0, weights=weights[:, None] * precisions)
    return points[picked] + wanted - np.average(points[picked], axis=0, weights=precisions[picked])
