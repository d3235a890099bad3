"""Many Markov chains at once, for a mixture's posterior where importance sampling fails its checks.

Such a posterior has a long arm wherever a component may be empty, which NUTS seldom enters or leaves. Importance draws
are roughly right there, so walkers start on those. Each steps along the difference of two others, in some of the
coordinates and at a random scale (ter Braak, 2006; Vrugt and others, 2009), until they have forgotten their starts.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy

from thetahat.estimators.bayes.nuts import ENOUGH, Outcome

if TYPE_CHECKING:
    from thetahat.estimators.bayes.importance import LogDensity, Weighted
    from thetahat.typing import Bools, Floats

METHOD = "ensemble sampling"
WALKERS = 2048
ROUNDS = (32, 32, 64, 128, 256, 512, 1024)  # of steps; each doubles the total
MOST_DRIFT = 0.06  # Kolmogorov's distance between the walkers before and after a round; chance gives 0.04
FEW_WALKERS = 512  # which are enough for predictions
LAP, FEWEST_LAPS, MOST_LAPS = 16, 3, 24  # steps between two looks at those, and how many looks they get
MOST_CLIMB = 0.1  # the like of `MOST_DRIFT` for their log densities; chance gives 0.07
LEAST_EFFICIENCY = 0.05  # of importance sampling, below which those are the quicker way
LEAST_SCALE = 0.02  # of a step, as a share of the difference that it follows


class Start(NamedTuple):
    """Where the walkers begin."""

    points: Floats  # (walkers, k)
    ess: float  # of the draws from which they were picked


def start_from(drawn: Weighted, mode: Floats, cov: Floats, seed: int) -> Start:
    """Return walkers on importance draws. If few of those count, half begin in the normal approximation instead."""
    rng = np.random.default_rng(seed)
    points = rng.multivariate_normal(mode, cov, WALKERS, method="cholesky")
    count = WALKERS if drawn.ess > ENOUGH else WALKERS // 2 if drawn.ess else 0
    if count:
        points[:count] = drawn.points[rng.choice(len(drawn.points), count, p=drawn.weights)]
    return Start(rng.permutation(points), float(drawn.ess) if count == WALKERS else 1.0)


def sample(log_density: LogDensity, start: Start, seed: int) -> Outcome:
    """Move the walkers until their spread has settled, and they are worth enough independent draws."""
    rng = np.random.default_rng([seed, 1])
    points, values = start.points.copy(), log_density(start.points)
    for steps in ROUNDS:
        before = points.copy()
        for _ in range(steps):
            _step(log_density, points, values, rng)
        drift = float(scipy.stats.ks_2samp(before, points, method="asymp").statistic.max())

        # What the walkers remember of their starts is worth only as much as those were.
        ess = 1 / (1 / WALKERS + _memory(start.points, points) / start.ess)
        forgets_each_round = _memory(before, points) < 0.1
        if drift < MOST_DRIFT and (ess >= ENOUGH or forgets_each_round) and np.isfinite(values).all():
            return Outcome(points, max(ess, ENOUGH), "")
    fault = (
        f"after {sum(ROUNDS):,} steps the walkers have drifted by {drift:.2f}, and their effective size is {ess:.0f}"
    )
    return Outcome(points, ess, fault)


def sample_for_predictions(
    log_density: LogDensity, has_collapsed: Callable[[Floats], Bools], start: Start, seed: int
) -> Outcome:
    """Move a few walkers until their log densities have settled, although their parameters may not have.

    Along the posterior's long arms the components trade rows, and the distribution of a new value hardly changes.
    Walkers that stray onto a spike of the likelihood are put back among the others.
    """
    rng = np.random.default_rng([seed, 1])
    points = start.points[:FEW_WALKERS].copy()
    values = log_density(points)
    earlier: list[Floats] = []
    for number in range(MOST_LAPS):
        _replace_lost(points, values, has_collapsed(points), rng)
        if number >= FEWEST_LAPS and np.isfinite(values).all():
            climb = scipy.stats.ks_2samp(earlier[number // 2], values, method="asymp").statistic
            if climb < MOST_CLIMB:
                return Outcome(points, FEW_WALKERS, "")
        earlier.append(values.copy())
        for _ in range(LAP):
            _step(log_density, points, values, rng)
    return Outcome(points, 0.0, f"after {LAP * MOST_LAPS} steps the walkers' log densities have not settled")


def _replace_lost(points: Floats, values: Floats, is_collapsed: Bools, rng: np.random.Generator) -> None:
    """Put the walkers that have collapsed, or lie far below the rest, on some of the others. It works in place."""
    is_sound = ~is_collapsed & np.isfinite(values)
    if is_sound.any():
        depth = scipy.stats.chi2.isf(1e-6, points.shape[1]) / 2  # to which a normal posterior reaches
        is_sound &= values > np.quantile(values[is_sound], 0.75) - depth
        others = rng.choice(np.flatnonzero(is_sound), np.count_nonzero(~is_sound))
        points[~is_sound], values[~is_sound] = points[others], values[others]


def _step(log_density: LogDensity, points: Floats, values: Floats, rng: np.random.Generator) -> None:
    """Give each half of the walkers in turn one Metropolis step, guided by the other half. It works in place."""
    half, k = len(points) // 2, points.shape[1]
    for moving, guiding in ((slice(half), slice(half, None)), (slice(half, None), slice(half))):
        first, second = points[guiding][rng.integers(half, size=(2, half))]
        is_moved = rng.random((half, k)) < rng.choice([1.5 / k, 0.5, 1.0], (half, 1))
        trials = points[moving] + LEAST_SCALE ** (rng.random((half, 1)) ** 2) * (first - second) * is_moved
        tried = log_density(trials)
        is_taken = np.log(rng.random(half)) < tried - values[moving]
        points[moving][is_taken] = trials[is_taken]
        values[moving][is_taken] = tried[is_taken]


def _memory(before: Floats, after: Floats) -> float:
    """Return the largest squared rank correlation of a coordinate with its earlier self."""
    earlier, later = (scipy.stats.rankdata(each, axis=0) for each in (before, after))
    return float(np.nanmax(scipy.stats.pearsonr(earlier, later).statistic ** 2))
