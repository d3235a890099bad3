"""The search under what the main one cannot honour: fixed values that tell components apart, and shrinkage.

Both first search a simpler model, and climb from its maximum.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import permutations
from math import factorial

import numpy as np
import scipy

from thetahat.estimators.clusters import starts
from thetahat.estimators.clusters.ascent import Peak, converge, em_step
from thetahat.estimators.clusters.model import Model
from thetahat.estimators.clusters.runs import Runs
from thetahat.estimators.clusters.search import FINAL, LEAPS, SEED, best_mixture, first_rows, settled
from thetahat.estimators.clusters.selection import best_peak, is_sound, race
from thetahat.estimators.clusters.sources import Group, thinned
from thetahat.families.structures.kinds import FULL, Diagonal

MOST_ORDERS, FRESH_STARTS = 24, 12
SHRUNK_TOLERANCE = 1e-5


def best_constrained(group: Group, model: Model, size: int) -> Peak | None:
    """Return the best maximum of any model. Only with exchangeable components can it have fewer than `size`."""
    if not model.structure.is_maximum_likelihood:
        return _shrunk(group, model, size)
    free = best_mixture(group, model.exchangeable(), size)
    return free if model.is_exchangeable else _with_fixed(group, model, size, free)


def _with_fixed(group: Group, model: Model, size: int, free: Peak | None) -> Peak | None:
    """Race the ways to give the fixed values to the components of the `free` maximum, and some fresh starts."""
    points, rng = thinned(group.pool, 4 * first_rows(model, size)), np.random.default_rng(SEED)
    candidates = [starts.scattered(model, points, size, FRESH_STARTS, rng)]
    if free is not None and free.run.size == size:
        candidates += [free.run.components(order) for order in _orders(model, free.run, rng)]
    best = best_peak(points, model, race(points, model, model.held(Runs.joined(candidates)), LEAPS))
    if best is None:
        return None
    peak = converge(group.everything, model, best.run, FINAL)
    return peak if is_sound(group.everything, model, peak) else None


def _orders(model: Model, run: Runs, rng: np.random.Generator) -> list[list[int]]:
    """Return orders of a lone run's components: all of them, or the one nearest to the fixed values and its like."""
    size = run.size
    if factorial(size) <= MOST_ORDERS:
        return [list(order) for order in permutations(range(size))]
    costs = np.zeros((size, size))  # of each place for each component
    sds = np.sqrt(run.covs[0].diagonal(axis1=1, axis2=2))
    for role, held in model.fixed.items():
        scales = {"means": sds, "covs": sds[:, None] * sds[..., None]}.get(role, getattr(run, role)[0])
        misses = (held[:, None] - getattr(run, role)[0]) / scales
        costs += np.nan_to_num(misses**2).reshape(len(held), size, -1).sum(axis=2)
    jitters = [np.zeros(costs.shape), *rng.normal(size=(MOST_ORDERS - 1, size, size))]
    orders = (scipy.optimize.linear_sum_assignment(costs * np.exp(jitter))[1] for jitter in jitters)
    return [list(order) for order in dict.fromkeys(tuple(order.tolist()) for order in orders)]


def _shrunk(group: Group, model: Model, size: int) -> Peak | None:
    """Return where EM ends under shrinkage, from the full or the diagonal maximum, as BIC prefers."""
    scored: list[tuple[int, float, Runs]] = []
    for structure in (Diagonal(), FULL):
        simpler = replace(model, structure=structure)
        has_rows = group.n > 2 * simpler.needed * (1 if "covs" in model.shared else size)
        if (has_rows or not scored) and (peak := best_constrained(group, simpler, size)):
            bic = simpler.free_parameters(peak.run.size) * np.log(group.n) - 2 * peak.loglik
            scored.append((-peak.run.size, bic, peak.run))
    if not scored:
        return None
    _, run = em_step(group.everything, model, min(scored, key=lambda each: each[:2])[2])
    if model.is_exchangeable:
        return settled(group.everything, model, run, SHRUNK_TOLERANCE)
    peak = converge(group.everything, model, run, SHRUNK_TOLERANCE)
    return peak if is_sound(group.everything, model, peak) else None
