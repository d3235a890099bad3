"""The search for the best maximum of one group's mixture. It needs no starting values, and is the same in every run.

1. A few starts climb on a small subsample.
2. Unless their best is *firm*, more starts follow, and then moves that split one component and merge two others.
   While the answer stays in doubt the subsample grows.
3. One pass looks for rows that the answer leaves unexplained, since a subsample can miss a small, far component.
4. The answer climbs to the end on all the rows. If they are few, it is then shaken loose of any that it clings to.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from thetahat.estimators.clusters import starts
from thetahat.estimators.clusters.ascent import Peak, converge, em_step
from thetahat.estimators.clusters.expectation import Points
from thetahat.estimators.clusters.model import Model
from thetahat.estimators.clusters.runs import Runs
from thetahat.estimators.clusters.selection import ROUGH, SAME, best_peak, is_sound, race, spurious
from thetahat.estimators.clusters.shaking import shaken
from thetahat.estimators.clusters.sources import Group, Source, thinned
from thetahat.typing import Floats

SEED = 0
FINAL = 1e-7  # the tolerance of the answer, on the scales of a chart
FIRST_STARTS = 4
FEWEST_ROWS, ROWS_FOR_EACH_NEEDED = 1200, 20  # of the first subsample
GROWTH = 5  # from one subsample to the next
WORK = 6e6  # rows × components × columns² that one pass over all the starts of a race may take
FEWEST_STARTS, MOST_STARTS = 6, 32
LEAPS = 12
MOST_STRAYS = 256  # unexplained rows that join a subsample
SURPRISE = 1e-4  # the probability that any row is so far out


class Search:
    """A search on some rows in memory for the best mixture of at most `size` components, which are exchangeable."""

    def __init__(self, model: Model, points: Points, size: int) -> None:
        self.model, self.points, self.size = model, points, size
        self.rng = np.random.default_rng(SEED)
        self.is_firm = False  # whether no other maximum can come near the latest answer
        work = len(points) * size * (model.width + 2) ** 2
        self.effort = int(np.clip(WORK / work, FEWEST_STARTS, MOST_STARTS))  # the number of runs in a race

    def from_nothing(self) -> Peak | None:
        """Return the best maximum, or None if even one component is singular."""
        best = self._from_starts(FIRST_STARTS, None) if self.size > 1 else None
        if best is not None and self._is_firm(best, self._splits(best)):
            return best
        if self.size > 1:
            best = self._from_starts(self.effort, best)
        if best is None and self.size > 1:  # a far outlier widens the pooled covariance, so smoothing merges the others
            best = self._from_starts(self.effort, None, smoothing=(0.0,))
        if best is None:
            _, run = em_step(self.points, self.model, starts.whole(self.model, self.points))
            return self.from_run(run)
        return self.improved(best)

    def from_run(self, run: Runs) -> Peak | None:
        """Return the best maximum that is found from a lone run, such as the answer on other rows."""
        peak = settled(self.points, self.model, run, ROUGH)
        return None if peak is None else self.improved(peak)

    def improved(self, best: Peak) -> Peak:
        """Return the maximum after components have been added up to `size`, and moved while that gains anything."""
        if self.size == 1:
            self.is_firm = True
            return best
        failures = 0
        for _ in range(5 * self.size + 4):
            splits = self._splits(best)
            if splits is None or self._is_firm(best, splits):
                break
            better = self._grown(best, splits) if best.run.size < self.size else None
            better = better or self._moved(best, splits)
            failures = 0 if better else failures + 1
            if failures > self.size // 4:  # with many components, other random cuts may yet find a way
                break
            best = better or best
        return best

    def grown_on(self, source: Source, best: Peak) -> Peak | None:
        """Return a maximum with one more component on other rows, from the best splits on ours, if there is one."""
        splits = self._splits(best)
        for place in range(min(len(splits.runs), 2) if splits else 0):
            assert splits is not None
            _, run = em_step(source, self.model, splits.runs.take([place]))
            peak = converge(source, self.model, run, FINAL) if run.is_alive[0] else None
            if peak is not None and peak.loglik > best.loglik + SAME and is_sound(source, self.model, peak):
                return peak
        return None

    def _from_starts(self, count: int, best: Peak | None, smoothing: Sequence[float] = starts.SMOOTHING) -> Peak | None:
        runs = starts.scattered(self.model, self.points, self.size, count, self.rng, smoothing[0])
        ranked = race(self.points, self.model, runs, LEAPS, best.loglik if best else -np.inf, smoothing)
        return best_peak(self.points, self.model, ranked, best)

    def _splits(self, best: Peak) -> starts.Splits | None:
        return starts.splits(self.model, self.points, best.run, self.effort // 3, self.rng)

    def _is_firm(self, best: Peak, splits: starts.Splits | None) -> bool:
        """Record whether no split gains more than chance would, while every merge loses far more."""
        self.is_firm = False
        if best.run.size < self.size:
            return False
        gain = max(splits.gains.max(), 0) if splits else 0.0
        chance = 6 + 1.2 * self.model.parameters_of_a_component
        if gain > chance:
            return False
        merges = starts.merges(best.run, self.points.weights.sum(), 3)
        enough = 2 * gain + 15
        if merges.losses[0] < enough:  # components that overlap lose more than it says
            ranked = race(self.points, self.model, merges.runs, 2)
            self.is_firm = bool(best.loglik - (ranked.logliks + ranked.gains).max(initial=-np.inf) > enough)
        else:
            self.is_firm = True
        return self.is_firm

    def _grown(self, best: Peak, splits: starts.Splits) -> Peak | None:
        """Return the best maximum with one more component, if it is above `best`."""
        runs = splits.runs.take(np.arange(min(len(splits.runs), self.effort)))
        peak = best_peak(self.points, self.model, race(self.points, self.model, runs, LEAPS, best.loglik), best)
        return None if peak is best else peak

    def _moved(self, best: Peak, splits: starts.Splits) -> Peak | None:
        """Return a higher maximum of the same size, if splitting a component and then merging two gives one."""
        if best.run.size == 1:
            return None
        count = min(len(splits.runs), self.effort // 2)
        larger = splits.runs.take(np.arange(count))
        for share in starts.SMOOTHING:
            _, larger = em_step(self.points, self.model.hasty(), larger, share * self.model.needed)
        candidates = [best.run]  # which the smoothing of a race may shake loose
        for place in np.flatnonzero(larger.is_alive).tolist():
            halves = int(splits.components[place]), best.run.size
            candidates.append(starts.merges(larger.take([place]), self.points.weights.sum(), 2, halves).runs)
        ranked = race(self.points, self.model, Runs.joined(candidates), LEAPS, best.loglik)
        peak = best_peak(self.points, self.model, ranked, best)
        return None if peak is best else peak


def settled(source: Source, model: Model, run: Runs, tolerance: float) -> Peak | None:
    """Climb from a lone run to a sound maximum, dropping each component that fails. None if even one is singular."""
    run = with_loose_df(model, run)
    while run.is_alive[0]:
        peak = converge(source, model, run, tolerance)
        has_failed = spurious(source, model, peak)
        if peak.is_alive and not has_failed.any() and (peak.is_settled or run.size == 1):
            return peak
        if run.size == 1:
            break
        distinct = peak.sums.distinct[0]
        worst = np.where(has_failed, distinct, distinct + distinct.sum()).argmin()
        if not peak.is_alive and not has_failed.any():
            worst = peak.run.log_sizes()[0].argmin()
        _, run = em_step(source, model, peak.run.components(np.delete(np.arange(run.size), worst)), model.needed)
        while not run.is_alive[0] and run.size > 1:
            run = peak.run.components(np.argsort(-distinct)[: run.size - 1])
            _, run = em_step(source, model, run, model.needed)
    return None


def with_loose_df(model: Model, run: Runs) -> Runs:
    """Return the run with each free df kept finite: one that has reached its limit on other rows could not leave it."""
    if not model.has_df:
        return run
    return replace(run, df=np.where(model.is_held("df", run.size), run.df, np.minimum(run.df, 100.0)))


def first_rows(model: Model, size: int) -> int:
    """Return the size of the subsample on which a search begins."""
    return max(FEWEST_ROWS, ROWS_FOR_EACH_NEEDED * size * model.needed)


def best_mixture(group: Group, model: Model, size: int) -> Peak | None:
    """Return the best maximum on all of a group's rows. It has fewer than `size` components if they support no more."""
    count = first_rows(model, size)
    search = Search(model, thinned(group.pool, count), size)
    best = search.from_nothing()
    while not search.is_firm and search.points is not group.pool:
        count *= GROWTH
        search = Search(model, thinned(group.pool, count), size)
        best = search.from_nothing() if best is None else search.from_run(best.run)
    if best is None:
        return None
    if search.points is not group.everything and size > 1:
        search, best = _with_strays(group, search, best)

    final = settled(group.everything, model, best.run, FINAL)
    while final is not None and final.run.size < size and search.points is not group.everything:
        larger = search.grown_on(group.everything, final)
        if larger is None:
            break
        final = larger
    if final is not None and group.everything is group.pool:
        nearby = shaken(model, group.pool, final, search.rng)
        final = final if nearby is final else settled(group.pool, model, nearby.run, FINAL)
    return final


def firm_mixture(group: Group, model: Model, size: int) -> Peak | None:
    """Return the maximum on all of a group's rows if the first subsample leaves no doubt that it is the best."""
    search = Search(model, thinned(group.pool, first_rows(model, size)), size)
    best = search.from_nothing()
    if best is None or not search.is_firm:
        return None
    if search.points is not group.everything and _surprises(group, search.points, best.run) is not None:
        return None
    final = converge(group.everything, model, best.run, FINAL)
    return final if is_sound(group.everything, model, final) else None


class _Strays(NamedTuple):
    """The rows that a mixture explains least, with their log densities."""

    points: Points
    log_densities: Floats

    def least(self) -> _Strays:
        """Return those with the lowest densities, up to `MOST_STRAYS` of them."""
        kept = np.argsort(self.log_densities, kind="stable")[:MOST_STRAYS]
        return _Strays(self.points.take(kept), self.log_densities[kept])


def _strays_among(run: Runs, ceiling: float, points: Points) -> _Strays:
    log_densities = points.log_densities(run)
    rows = np.flatnonzero(log_densities <= ceiling)
    return _Strays(points.take(rows), log_densities[rows]).least()


def _merged_strays(first: _Strays, second: _Strays) -> _Strays:
    log_densities = np.append(first.log_densities, second.log_densities)
    return _Strays(_joined(first.points, second.points), log_densities).least()


def _joined(first: Points, second: Points) -> Points:
    return replace(first, x=np.hstack([first.x, second.x]), weights=np.append(first.weights, second.weights))


def _surprises(group: Group, subsample: Points, run: Runs) -> _Strays | None:
    """Return the least explained of all the rows, if any of them is a surprise."""
    own = subsample.log_densities(run)
    ceiling = float(np.partition(own, len(own) // 200)[len(own) // 200])
    strays = group.everything.fold(partial(_strays_among, run, ceiling), _merged_strays)
    if not len(strays.points) or _least_tail(run, strays.points) * group.frame.job_rows > SURPRISE:
        return None
    return strays


def _with_strays(group: Group, search: Search, best: Peak) -> tuple[Search, Peak]:
    """Search again with the least explained of all the rows in the subsample, while any of them is a surprise.

    They join it with their true weights, and the subsample's own rows that are as far out leave it.
    """
    scale = search.points.weights.sum() / group.n
    for _ in range(search.size):
        strays = _surprises(group, search.points, best.run)
        if strays is None:
            break
        rest = search.points.take(search.points.log_densities(best.run) > strays.log_densities[-1])
        search = Search(
            search.model, _joined(rest, replace(strays.points, weights=strays.points.weights * scale)), search.size
        )
        before, found = best.run, search.from_run(best.run)
        best = found or best
        if best.run.size == before.size and np.allclose(best.run.weights, before.weights, rtol=0.2, atol=0):
            break
    return search, best


def _least_tail(run: Runs, points: Points) -> float:
    """Return the probability of the rarest row: that of a greater distance, in the component where that is highest."""
    distances = (points.expected(run).z[0] ** 2).sum(axis=1)
    df = np.minimum(run.df[0, :, None], 1e9)
    return float(scipy.special.fdtrc(points.cells, df, distances / points.cells).max(axis=0).min())
