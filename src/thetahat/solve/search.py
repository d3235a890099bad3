"""Where to climb from: the model's starts, more where they leave doubt, and a subsample before all the rows."""

import itertools
from collections.abc import Iterator

import numpy as np

from thetahat.model.base import Model
from thetahat.solve.newton import Runs, climb
from thetahat.solve.step import ESCAPED, FLAT, INFEASIBLE, PEAK, STUCK

PLAUSIBLE = 0.02  # how far, per row, a run on a subsample may trail the best and still be followed up


def tolerance(n: np.ndarray, value: np.ndarray) -> np.ndarray:
    """Log-likelihoods closer than this are the same."""
    return 2e-11 * (n + np.where(np.isfinite(value), abs(value), 0))


def search(model: Model, groups: np.ndarray) -> Iterator[tuple[np.ndarray, Runs]]:
    """Batches of groups, each with all its runs."""
    thin = model.thinned()
    if thin is not None:
        for batch, rough in search(thin, groups):
            yield batch, _climb(model, _worth_following(rough, model.starts(batch), model.n[batch]), batch)
        return
    runs = _climb(model, model.starts(groups), groups)
    if model.single_peak:
        doubtful = (runs.state >= STUCK).all(axis=0)
    else:
        best = runs.value.max(axis=0)
        agreed = (runs.state <= FLAT) & (runs.value >= best - 100 * tolerance(model.n[groups], best))
        doubtful = ~agreed.all(axis=0) | model.is_treacherous(groups)
    if not (model.size and np.count_nonzero(doubtful)):
        yield groups, runs
        return
    if not doubtful.all():
        yield groups[~doubtful], runs.pick(slice(None), ~doubtful)
    batch = groups[doubtful]
    yield batch, runs.pick(slice(None), doubtful).joined(_climb(model, model.restarts(batch), batch))


def _climb(model: Model, starts: np.ndarray, groups: np.ndarray) -> Runs:
    runs = climb(model.sums, starts, groups, model.n, model.reach)
    units = model.corner_units(groups)
    return runs if units is None else _zoom(model, runs, groups, units)


def _worth_following(rough: Runs, starts: np.ndarray, n: np.ndarray) -> np.ndarray:
    """Each plausible peak once, and afresh those of the model's own starts that found none."""
    is_peak, value = rough.state == PEAK, rough.value
    plausible = value >= np.where(is_peak, value, -np.inf).max(axis=0) - PLAUSIBLE * n
    same = is_peak[:, None] & (abs(value[:, None] - value) <= 100 * tolerance(n, value))
    repeated = (same & np.tri(len(value), k=-1, dtype=bool).T[..., None]).any(axis=0)
    points = np.where((is_peak & plausible & ~repeated)[..., None], rough.points, np.nan)
    own = slice(min(len(starts), len(points)))
    points[own] = np.where((~is_peak & plausible)[own, :, None], starts[own], points[own])
    return points


def _zoom(model: Model, runs: Runs, groups: np.ndarray, units: np.ndarray) -> Runs:
    """Maximises over the parameters in which the likelihood has corners, on a grid that follows the best point."""
    runs, every = runs.highest(runs.value), np.arange(len(groups))
    columns = slice(model.size, model.size + len(model.corners))
    grid = np.array([*itertools.product((-1, -0.3, 0, 0.3, 1), repeat=len(model.corners))])
    width = np.ones(len(groups))
    while len(live := every[(width > 1e-14) & (width < 1e9)]):
        starts = np.repeat(runs.points[None, live], len(grid), axis=0)
        starts[..., columns] += grid[:, None] * (width * units)[live, None]
        tried = climb(model.sums, starts, groups[live], model.n, model.reach)
        best = tried.value.argmax(axis=0)
        tried, value = tried.highest(tried.value), runs.value[live]
        better = tried.value > value + 1e-4 * tolerance(model.n[groups[live]], value)
        for field, new in zip(runs, tried._replace(origins=runs.origins[live]), strict=True):
            field[live[better]] = new[better]
        width[live] *= np.where(better & (abs(grid[best]).max(axis=1) == 1), 2, np.where(better, 0.5, 0.2))
    runs.state[(width >= 1e9) & (runs.state != INFEASIBLE)] = ESCAPED
    return Runs(*(field[None] for field in runs))
