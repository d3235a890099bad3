"""A move between maxima that differ in only a few rows.

With few rows for its columns, a component stretches to fit each of its own rows, and so keeps any that it once had.
EM cannot undo that. Here each row is judged as if it were left out of every component, as in collapsed Gibbs sampling
(Liu, 1994), so that it can leave a component that fits it only because it is there.
"""

from __future__ import annotations

import numpy as np

from thetahat.estimators.clusters.ascent import Peak
from thetahat.estimators.clusters.expectation import Expected, Points, Sums
from thetahat.estimators.clusters.model import Model
from thetahat.estimators.clusters.runs import Runs
from thetahat.estimators.clusters.selection import best_peak, race
from thetahat.typing import Bools, Floats

RUNS, SWEEPS, LEAPS = 6, 5, 6
MOST_ROUNDS, PATIENCE = 8, 2  # in all, and in a row without a gain
SENSITIVE = 0.1  # the change of a row's membership, when it is left out, from which a maximum is worth shaking
SMALL = 5  # times the square of the rows that a component needs: with more, no row has a pull on it


def shaken(model: Model, points: Points, best: Peak, rng: np.random.Generator) -> Peak:
    """Return the highest sound maximum that is found near this one. It is `best` itself if none is higher."""
    can_stretch = model.structure.has_any_correlations and model.can_collapse(best.run.size).all()
    if best.run.size == 1 or not can_stretch or best.sums.distinct.min() > SMALL * model.needed**2:
        return best
    failures = 0
    for _ in range(MOST_ROUNDS):
        if failures == PATIENCE or not _is_sensitive(points, best.run):
            break
        runs = _swept(model, points, best.run, rng)
        found = best_peak(points, model, race(points, model, runs, LEAPS, best.loglik, smoothing=(0.0,)), best)
        failures = failures + 1 if found is best else 0
        best = found or best
    return best


def _is_sensitive(points: Points, run: Runs) -> bool:
    """Return whether any row would have other memberships if it were left out."""
    n = run.weights * points.weights.sum()
    for chunk in points.chunks(run.means.size):
        expected = chunk.expected(run)
        if abs(_left_out(expected, expected.shares, n) - expected.shares).max() > SENSITIVE:
            return True
    return False


def _swept(model: Model, points: Points, run: Runs, rng: np.random.Generator) -> Runs:
    """Return starts after a few sweeps from a lone run. All but the first draw each row's component."""
    runs, total = run.take([0] * RUNS), points.weights.sum()
    chunks = list(points.chunks(runs.means.size))
    members: list[Floats | None] = [None] * len(chunks)
    for sweep in range(SWEEPS):
        is_drawn = (np.arange(RUNS) > 0) & (sweep < SWEEPS - 1)
        sums = Sums.zeros(runs)
        for place, (chunk, before) in enumerate(zip(chunks, members, strict=True)):
            expected = chunk.expected(runs)
            shares = _left_out(expected, expected.shares if before is None else before, runs.weights * total)
            members[place] = shares = _drawn(shares, is_drawn, rng)
            sums += chunk.summed(runs, expected._replace(shares=shares))
        moved = model.maximized(runs, sums)
        runs = moved.unless(~moved.is_alive, runs)
    return runs


def _left_out(expected: Expected, members: Floats, n: Floats) -> Floats:
    """Return the memberships (runs, k, rows) by what each row adds to the greatest likelihood of each component.

    `members` are the memberships that the components were fitted with, and n (runs, k) is their total weight.
    """
    distances = np.einsum("rkpi,rkpi->rki", expected.z, expected.z) * expected.u
    pull = distances / n[..., None]
    refitted = n[..., None] / 2 * (np.log1p(-np.minimum(members * pull, 0.99)) - np.log1p((1 - members) * pull))
    log_shares = expected.log_shares + distances / 2 + refitted
    shares = np.exp(np.maximum(log_shares - log_shares.max(axis=1, keepdims=True), -100))
    return np.asarray(shares / shares.sum(axis=1, keepdims=True))


def _drawn(shares: Floats, is_drawn: Bools, rng: np.random.Generator) -> Floats:
    """Return the memberships, with each row wholly in one random component in the runs that are marked."""
    above = np.cumsum(shares, axis=1) - rng.random((len(shares), 1, shares.shape[2]))
    return np.where(is_drawn[:, None, None], (above >= 0) & (above < shares), shares)
