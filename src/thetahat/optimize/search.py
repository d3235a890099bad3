"""Where to climb from: the model's starts, more where they leave doubt, and a subsample before all the rows."""

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np

from thetahat.models.objective import Objective, information
from thetahat.optimize import edges, ridges
from thetahat.optimize.newton import COARSE, FINE, Runs, maximize
from thetahat.optimize.step import ESCAPED, FLAT, INFEASIBLE, PEAK, STUCK

NUDGE, TRACELESS = 0.1, 1e-10
NEAR_THE_START = 0.9  # as a share of each coefficient's start
FEW_TO_POLISH = 4096  # rows of a single fit, which are never read in blocks
PLAUSIBLE = 0.02  # how far, per row, a run on a subsample may trail the best and still be followed up


def tolerance(n: np.ndarray, value: np.ndarray) -> np.ndarray:
    """Log-likelihoods closer than this are the same."""
    return 2e-11 * (n + np.where(np.isfinite(value), abs(value), 0))


def search(
    model: Objective, groups: np.ndarray, is_part: bool = False, is_hasty: bool = False
) -> Iterator[tuple[np.ndarray, Runs]]:
    """Batches of groups, each with all its runs. `is_part` says that a larger model has more groups."""
    if (apart := model.apart(groups)) is not None and apart.any():
        yield from _gathered(model.where_they_lie(partial(_searched, is_hasty), groups[apart]))
        groups = groups[~apart]
    is_small = not is_part and len(model.n) == 1 and model.n[0] <= FEW_TO_POLISH and not model.is_summarised
    for batch, runs in _climbs(model, groups, is_hasty) if len(groups) else ():
        runs = runs if is_small or model.is_quadratic else _polished(model, runs, batch)
        yield batch, edges.with_edge_runs(model, runs, batch) if model.edges else runs


def _climbs(model: Objective, groups: np.ndarray, is_hasty: bool) -> Iterator[tuple[np.ndarray, Runs]]:
    if (thin := model.thinned()) is not None:
        for batch, rough in _climbs(thin, groups, is_hasty):
            yield from _followed(model, batch, rough, is_hasty)
        return
    runs = _maximize(model, model.starts(groups), groups)
    if model.single_peak:
        doubtful = (runs.state >= STUCK).all(axis=0)
    else:
        best = runs.value.max(axis=0)
        agreed = (runs.state <= FLAT) & (runs.value >= best - 100 * tolerance(model.n[groups], best))
        doubtful = ~agreed.all(axis=0)
        if is_hasty and len(runs.state) > 1 and np.count_nonzero(doubtful):
            doubtful &= ~ridges.towards_a_limit(model, runs, groups)
        doubtful |= model.needs_restarts(groups)
    if not (model.size and np.count_nonzero(doubtful)):
        yield groups, runs
        return
    if not doubtful.all():
        yield groups[~doubtful], runs.pick(slice(None), ~doubtful)
    batch = groups[doubtful]
    runs = runs.pick(slice(None), doubtful).joined(_maximize(model, model.restarts(batch), batch))
    yield batch, _widened(model, runs, batch) if model.has_wide_starts else runs


def _widened(model: Objective, runs: Runs, groups: np.ndarray) -> Runs:
    """Add runs from all over, unless most runs agree on a peak near the user's start.

    Only a higher one counts. So where a curve has several equal fits, as with a sign or an order, the start chooses.
    """
    peaks = np.where(runs.state == PEAK, runs.value, -np.inf)
    best = runs.highest(peaks)
    margin = 100 * tolerance(model.n[groups], best.value)
    is_agreed = (runs.value >= best.value - margin).mean(axis=0) > 0.5
    is_near = (abs(best.points - runs.origins[0]) < NEAR_THE_START).all(axis=1)
    is_poor = ~((best.state == PEAK) & is_agreed & is_near)
    if not is_poor.any():
        return runs
    found = model.wide_starts(groups[is_poor])
    starts = np.full((len(found), *best.points.shape), np.nan)
    starts[:, is_poor] = found
    wide = _maximize(model, starts, groups)
    wide.state[wide.value <= peaks.max(axis=0) + margin] = INFEASIBLE
    return runs.joined(wide)


def _followed(model: Objective, groups: np.ndarray, rough: Runs, is_hasty: bool) -> Iterator[tuple[np.ndarray, Runs]]:
    """On all rows, from what a subsample gave."""
    if is_hasty and (resumed := ridges.resumed(model, rough, groups)):
        places, runs = resumed
        yield groups[places], runs
        others = np.delete(np.arange(len(groups)), places)
        groups, rough = groups[others], rough.pick(slice(None), others)
    if len(groups):
        starts = _worth_following(rough, model.starts(groups), model.n[groups])
        yield groups, _maximize(model, starts, groups, 1.0 if model.is_quadratic else COARSE)


def _searched(is_hasty: bool, model: Objective, groups: np.ndarray) -> list[tuple[np.ndarray, Runs]]:
    """For a model of these groups alone."""
    return [
        (groups[batch], runs) for batch, runs in search(model, np.arange(len(groups)), is_part=True, is_hasty=is_hasty)
    ]


def _gathered(found: list[list[tuple[np.ndarray, Runs]]]) -> Iterator[tuple[np.ndarray, Runs]]:
    """Batches with as many runs become one, since each may cost a pass for the limits."""
    alike: dict[int, list] = {}
    for batch, runs in itertools.chain.from_iterable(found):
        alike.setdefault(len(runs.state), []).append((batch, *runs))
    for each in alike.values():
        batches, *fields = zip(*each, strict=True)
        yield np.concatenate(batches), Runs(*(np.concatenate(field, axis=1) for field in fields))


def _polished(model: Objective, runs: Runs, groups: np.ndarray) -> Runs:
    """A climb has its Hessian from before its last step. One more look at the best peak leaves no trace of where it
    began, so that standard errors do not depend on how the data was read."""
    peaks = np.where(runs.state == PEAK, runs.value, -np.inf)
    best = runs.highest(peaks)
    if len(own := np.flatnonzero((best.state == PEAK) & (abs(best.steps).max(axis=1, initial=0) > TRACELESS))):
        again = maximize(model.sums, best.points[None, own], groups[own], model.n, model.reach, 2, 10 * TRACELESS).pick(
            0
        )
        is_same = (abs(runs.points[:, own] - again.points).max(axis=2) < COARSE) & (peaks[:, own] > -np.inf)
        run, at = np.nonzero(is_same & (again.state == PEAK))
        runs.points[run, own[at]], runs.sums[run, own[at]] = again.points[at], again.sums[at]
    return runs


def _maximize(model: Objective, starts: np.ndarray, groups: np.ndarray, precision: float = FINE) -> Runs:
    runs = maximize(model.sums, starts, groups, model.n, model.reach, model.most_steps, precision)
    if np.count_nonzero(suspect := runs.frail & (runs.state == PEAK)):
        runs.state[suspect] = _nudged(model, runs.pick(suspect), groups[suspect.nonzero()[1]])
    units = model.nonsmooth_units(groups)
    return runs if units is None else _zoom(model, runs, groups, units)


def _nudged(model: Objective, peaks: Runs, groups: np.ndarray) -> np.ndarray:
    """A true peak draws a run back after a nudge in its weakest direction. A ridge or a plateau does not."""
    k, starts = model.size, peaks.points.copy()
    starts[:, :k] += NUDGE * np.linalg.eigh(information(peaks.sums, k))[1][..., 0]
    again = maximize(model.sums, starts[None], groups, model.n, model.reach, model.most_steps).pick(0)
    stayed_away = abs(again.points - peaks.points).max(axis=1) > NUDGE / (10 * k**0.5)
    is_level = again.value >= peaks.value - 0.01 * tolerance(model.n[groups], peaks.value)
    return np.where(stayed_away & is_level, FLAT, PEAK)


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


def _zoom(model: Objective, runs: Runs, groups: np.ndarray, units: np.ndarray) -> Runs:
    """Maximises over the parameters in which the likelihood has corners, on a grid that follows the best point."""
    runs, every, count = runs.highest(runs.value), np.arange(len(groups)), len(model.nonsmooth)

    def moved(offsets: np.ndarray, live: np.ndarray) -> Runs:
        starts = np.repeat(runs.points[None, live], len(offsets), axis=0)
        starts[..., model.size : model.size + count] += offsets * units[live, None]
        return maximize(model.sums, starts, groups[live], model.n, model.reach)

    grid = np.array([*itertools.product((-1, -0.3, 0, 0.3, 1), repeat=count)])
    width, soaring = np.ones(len(groups)), np.zeros(len(groups), bool)
    while len(live := every[(width > 1e-14) & (width < 1e9)]):
        tried = moved(grid[:, None] * width[live, None], live)
        best, value, n = tried.value.argmax(axis=0), runs.value[live], model.n[groups[live]]
        tried = tried.highest(tried.value)
        better = tried.value > value + 1e-4 * tolerance(n, value)
        soaring[live] |= (width[live] < 1e-7) & (tried.value > value + 0.01 * n)
        for field, new in zip(runs, tried._replace(origins=runs.origins[live]), strict=True):
            field[live[better]] = new[better]
        is_outside = np.where(better, abs(grid[best]).max(axis=1) == 1, value == -np.inf)
        width[live] *= np.where(is_outside, 2, np.where(better, 0.5, 0.2))
    beside = moved(np.vstack([np.diag(model.probes), -np.diag(model.probes)])[:, None], every)
    is_level = (beside.value >= runs.value - tolerance(model.n[groups], runs.value)).reshape(2, count, -1).any(axis=0)
    runs.flat_nonsmooth[:] = 2 ** np.arange(count) @ is_level
    runs.state[is_level.any(axis=0) & (runs.state == PEAK)] = FLAT
    travel = abs(runs.points - runs.origins)[:, model.size : model.size + count].max(axis=1) / units
    is_gone = (width >= 1e9) | (travel > 1e5)  # so far out, a peak is rounding on a rising ridge
    runs.state[soaring | (is_gone & (runs.state != INFEASIBLE))] = ESCAPED
    return Runs(*(field[None] for field in runs))
