"""Searches for a mixture's highest peaks, without starting values.

All runs are of Newton's method, on a `Pool` of the rows, and those of one stage move as one batch. The first start from
partitions of the sorted values. Then come rounds of merge and split (Ueda and others, 2000) with greedy insertion
(Verbeek, Vlassis and Kröse, 2003): each component of the best fit is dropped in turn and the rest are refitted; where
that costs least, the component comes back as half of another, or on a window of the rows. The rounds end when they gain
nothing, and the best few peaks are finished on all the rows. A run that collapses counts for nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.models.likelihood import Likelihood
from thetahat.models.objective import information, value_of
from thetahat.optimize.mixtures import kinks
from thetahat.optimize.mixtures.collapse import has_collapsed, is_needle
from thetahat.optimize.mixtures.places import Places
from thetahat.optimize.mixtures.pool import pool_of
from thetahat.optimize.mixtures.seeds import Seeds
from thetahat.optimize.newton import FINE, Runs, maximize, tolerance

if TYPE_CHECKING:
    from thetahat.models.objective import Objective, Packed
    from thetahat.typing import Bools, Floats, Ints

PARTITIONS = 6  # first starts, and three times as many if the components are not all alike
FINALISTS = 4
ROUGH, ROUGH_STEPS = 2e-3, 60  # the precision of a run on the pool, and its most steps
SAME = 1e-5  # log-likelihood per row, within which two rough runs have reached one peak
DIRECTIONS = 2  # in which each component is split in one round
APART = 0.6  # how far each half of a split component moves, in standard errors of one row
EXCESS = 0.6  # of a window's weight, which a component that is put on it starts with
GROUPS_AT_A_TIME = 256
KEEPS_ALL = -1


class Found(NamedTuple):
    """Some runs, along one axis. A group may have any number of them."""

    runs: Runs
    groups: Ints
    scores: Floats  # each run's value, or minus infinity if it has collapsed or failed
    dropped: Ints  # the component that each run is without, or KEEPS_ALL

    def pick(self, index: Ints | Bools) -> Found:
        """Return some of the runs."""
        return Found(self.runs.pick(index), self.groups[index], self.scores[index], self.dropped[index])

    def joined(self, *more: Found) -> Found:
        """Return these runs followed by more."""
        arrays = (np.concatenate(field) for field in list(zip(self, *more, strict=True))[1:])
        return Found(self.runs.joined(*(each.runs for each in more)), *arrays)

    def best(self, count: int, ties: Floats | None = None) -> Found:
        """Return each group's `count` best runs, the best first. Scores within a group's `ties` count as one."""
        order = np.lexsort((-self.scores, self.groups))
        if ties is not None:
            groups, scores = self.groups[order], self.scores[order]
            is_repeat = (groups[1:] == groups[:-1]) & ~(scores[:-1] - scores[1:] > ties[groups[1:]])
            order = order[np.append(True, ~is_repeat)[: len(order)]]
        groups = self.groups[order]
        return self.pick(order[np.arange(len(order)) - np.searchsorted(groups, groups) < count])

    def highest(self, count: int) -> Floats:
        """Return the best score of each of `count` groups."""
        highest = np.full(count, -np.inf)
        np.maximum.at(highest, self.groups, self.scores)
        return highest


def search_mixture(objective: Objective, groups: Ints) -> Iterator[Found]:
    """Yield, for some groups at a time, their best runs with all components and their best without one.

    Every group has at least one run. Components are in their fixed order wherever the objective allows it.
    """
    apart = objective.apart(groups)
    if apart is not None and apart.any():
        for of_part in objective.where_they_lie(_search_part, groups[apart]):
            yield from of_part
        groups = groups[~apart]
    for first in range(0, len(groups), GROUPS_AT_A_TIME):
        some = groups[first : first + GROUPS_AT_A_TIME]
        search = _Search(objective, some)
        found = search.explore()
        if search.noise and search.pool.coordinates.is_regression:  # again, with the rows that it fits worst
            best = found.pick(found.dropped == KEEPS_ALL)
            fitted = np.zeros((len(objective.n), best.runs.points.shape[1]))
            fitted[some] = best.best(1).runs.points
            search = _Search(objective, some, fitted)
            found = search.explore(best)
        yield search.finish(found)


def _search_part(objective: Objective, groups: Ints) -> list[Found]:
    """Search an objective that has these groups alone, and so numbers them from 0."""
    return [each._replace(groups=groups[each.groups]) for each in search_mixture(objective, np.arange(len(groups)))]


class _Search:
    """The search in some groups. `fitted` is as for `pool_of`."""

    def __init__(self, objective: Objective, groups: Ints, fitted: Floats | None = None) -> None:
        assert isinstance(objective.mixture, Likelihood)
        self.objective, self.model, self.groups = objective, objective.mixture, groups
        self.pool, self.noise = pool_of(self.model, groups, fitted)
        self.rough = objective.with_likelihood(self.pool)
        self.places = Places(self.model)
        self.seeds = Seeds(self.pool, self.places)
        self.count = len(self.places.components)
        self.ties = SAME * np.minimum(self.model.n, 1000)
        self.rng = np.random.default_rng(0)

    def explore(self, earlier: Found | None = None) -> Found:
        """Return the best runs on the pool. They start from `earlier` ones, if there are any."""
        starts, groups = self._first_starts() if earlier is None else (earlier.runs.points, earlier.groups)
        kept = self._run(starts, groups).best(FINALISTS, self.ties)
        smaller = kept.pick(np.zeros(0, int))
        idle_rounds = np.zeros(len(self.model.n), int)
        patience = 1 if self.count < 3 and not self.model.bases else 2
        for turn in range(3 * self.count if self.count > 1 else 0):
            best = kept.best(1)
            best = best.pick(idle_rounds[best.groups] < patience)
            if not len(best.groups):
                break
            vacancies = self._drop_each(best)
            smaller = smaller.joined(vacancies.pick(np.isin(vacancies.dropped, self.places.weighted))).best(1)
            chosen = vacancies.best(min(self.count, 3), self.ties if len(self.places.sets) == 1 else None)
            before = kept.highest(len(idle_rounds))
            kept = kept.joined(self._run(*self._refilled(chosen, turn))).best(FINALISTS, self.ties)
            idle_rounds = np.where(kept.highest(len(idle_rounds)) > before + self.ties, 0, idle_rounds + 1)
        return kept.joined(smaller) if self.objective is self.model else kept

    def finish(self, found: Found) -> Found:
        """Return the runs that may be the best, taken to full precision on all the rows."""
        n = self.model.n[found.groups]
        margin = np.inf if self.objective is not self.model else 5 + self.noise * n
        is_plausible = found.scores >= found.highest(len(self.model.n))[found.groups] - margin
        finished = self._finished(found.pick(is_plausible))
        is_lost = finished.highest(len(self.model.n))[found.groups] < found.scores - self.noise * n
        if np.any(is_lost & ~is_plausible):  # the favourites have collapsed after all
            finished = finished.joined(self._finished(found.pick(is_lost & ~is_plausible)))
        beaten = found.pick(found.dropped == KEEPS_ALL).best(1)
        beaten = beaten.pick(~np.isin(beaten.groups, finished.groups[finished.dropped == KEEPS_ALL]))
        return finished.joined(beaten._replace(scores=np.full(len(beaten.groups), -np.inf)))

    def _finished(self, found: Found) -> Found:
        is_whole = found.dropped == KEEPS_ALL
        whole, smaller = found.pick(is_whole), found.pick(~is_whole)
        whole = self._run(self._ordered(whole.runs.points, whole.groups), whole.groups, is_final=True)
        ordered = self._ordered(whole.runs.points, whole.groups)
        has_moved = (abs(ordered - whole.runs.points) > 0).any(axis=1) & (whole.scores > -np.inf)
        again = self._run(ordered[has_moved], whole.groups[has_moved], is_final=True)
        smaller = self._run(smaller.runs.points, smaller.groups, smaller.dropped, is_final=True)
        return whole.pick(~has_moved).joined(again, smaller)

    # Runs.

    def _run(self, starts: Floats, groups: Ints, dropped: Ints | None = None, is_final: bool = False) -> Found:
        """Maximize from each start, without its `dropped` component if those are given, and score the result."""
        objective = self.objective if is_final else self.rough
        dropped = dropped if len(groups) else None
        model = self.model if is_final else self.pool
        steps, precision = (objective.most_steps, FINE) if is_final else (ROUGH_STEPS, ROUGH)
        if dropped is None:
            runs = maximize(objective.sums, starts[None], groups, model.n, model.reach, steps, precision).pick(0)
            if model.nonsmooth and len(groups):
                between = is_final and (self.noise > 0 or objective is not model or not model.sample.is_complete)
                runs = kinks.settled(objective, self.seeds, runs, groups, precision, between)
            points, dropped = runs.points, np.full(len(groups), KEEPS_ALL)
        else:  # the component travels as one more constant
            marked = np.column_stack([starts, dropped])[None]
            runs = maximize(partial(self._sums_without, model), marked, groups, model.n, model.reach, steps, precision)
            runs = runs.pick(0)._replace(points=runs.points[0, :, :-1], origins=runs.origins[0, :, :-1])
            points = self.places.without(runs.points, dropped)

        is_usable = np.isfinite(runs.value) & ~(runs.is_stuck & runs.walled & (is_final | ~runs.spent))
        if model.family.irregular:  # an end of the support has spikes, which are no narrow components
            is_usable &= ~runs.is_escaped | model.is_bounded
        is_usable &= ~is_needle(runs.sums, model.size, model.n[groups])
        is_usable[is_usable] = ~has_collapsed(model, self.pool, self.places, points[is_usable], groups[is_usable])
        if not is_final:  # so that whatever is built on a failed run is built on its start
            runs.points[~is_usable] = runs.origins[~is_usable]
        return Found(runs, groups, np.where(is_usable, runs.value, -np.inf), dropped)

    def _sums_without(self, model: Objective, marked: Floats, groups: Ints) -> Packed:
        dropped = marked[:, -1].astype(int)
        return self.places.held_still(model.sums(self.places.without(marked[:, :-1], dropped), groups), dropped)

    def _ordered(self, points: Floats, groups: Ints) -> Floats:
        """Return the points with their components in order, unless a prior tells those apart."""
        if not len(points):
            return points
        order = self.places.order(self.pool, points, groups)
        is_kept = (order == np.arange(self.count)).all(axis=1)
        ordered = self.places.permuted(points, order)
        if self.objective is not self.model and not is_kept.all():
            before, after = (value_of(self.rough.sums(each, groups)) for each in (points, ordered))
            is_kept |= ~(after >= before - 1e3 * tolerance(self.model.n[groups], before))
        return np.where(is_kept[:, None], points, ordered)

    # Starts.

    def _first_starts(self) -> tuple[Floats, Ints]:
        """Return the objective's own starts, which include the user's, and starts from partitions of the rows."""
        own = self.objective.starts(self.groups)
        are_alike = len(self.places.sets) == 1 and self.objective is self.model
        count = PARTITIONS if are_alike else 3 * PARTITIONS
        rows, shares = self.seeds.partitions(self.groups, count, self.rng)
        if not are_alike:  # each component gets its turn at every place
            turns = (np.arange(self.count) + np.arange(count)[:, None] // 2) % self.count
            turns[self.count * 2 :] = self.rng.permuted(turns[self.count * 2 :], axis=1)
            rows, shares = rows[:, np.arange(count)[:, None], turns], shares[:, np.arange(count)[:, None], turns]

        starts = np.repeat(own[0], count, axis=0)
        shared = []
        for j in range(self.count):
            starts = self.seeds.seeded(starts, j, rows[:, :, j].reshape(len(starts), -1))
            shared.append(starts[:, self.places.shared])
        starts[:, self.places.shared] = np.median(shared, axis=0)
        self.places.set_weights(starts, shares.reshape(len(starts), -1))
        groups = np.concatenate([np.repeat(self.groups, count), np.tile(self.groups, len(own))])
        return np.vstack([starts, *own]), groups

    def _drop_each(self, best: Found) -> Found:
        """Return each fit without each of its components, refitted. One whose weight is fixed is only marked."""
        each = best.pick(np.repeat(np.arange(len(best.groups)), self.count))
        each = each._replace(dropped=np.tile(np.arange(self.count), len(best.groups)))
        can_vanish = np.isin(each.dropped, self.places.weighted)
        free = each.pick(can_vanish)
        return self._run(free.runs.points, free.groups, free.dropped).joined(each.pick(~can_vanish))

    def _refilled(self, vacancies: Found, turn: int) -> tuple[Floats, Ints]:
        """Return starts in which each vacancy's component is back: on a window, or as half of another."""
        made = []
        for j in np.unique(vacancies.dropped).tolist():
            own = vacancies.pick(vacancies.dropped == j)
            made += [self._inserted(own, j), *self._splits(own, j, turn)]
        return np.vstack([starts for starts, _ in made]), np.concatenate([groups for _, groups in made])

    def _inserted(self, vacancies: Found, component: int) -> tuple[Floats, Ints]:
        """Return, of each kind of subset, the start that has the component on the most promising one."""
        rows, shares = self.seeds.candidates(vacancies.groups, vacancies.runs.points, self.rng)
        _, kinds, each = shares.shape
        bases = np.repeat(vacancies.runs.points, kinds * each, axis=0)
        groups = np.repeat(vacancies.groups, kinds * each)
        starts = self.seeds.seeded(bases, component, rows.reshape(len(bases), -1))
        starts[:, self.places.shared] = bases[:, self.places.shared]
        self.places.set_weight(starts, component, EXCESS * np.minimum(shares.ravel(), 1))
        values = np.nan_to_num(value_of(self.rough.sums(starts, groups)), nan=-np.inf)
        chosen = values.reshape(-1, each).argmax(axis=1) + np.arange(0, len(starts), each)
        return starts[chosen], groups[chosen]

    def _splits(self, vacancies: Found, component: int, turn: int) -> Iterator[tuple[Floats, Ints]]:
        """Yield starts in which another component of the same family is split in two along one coordinate."""
        families, columns = self.places.components.families, self.places.columns
        curvatures = abs(information(vacancies.runs.sums, self.model.size).diagonal(axis1=1, axis2=2))
        for other in range(self.count):
            names = [
                name for name, span in columns[other].items() if len(span) == len(columns[component].get(name, ()))
            ]
            if other == component or families[other] is not families[component] or not names:
                continue
            source, target = (np.concatenate([columns[j][name] for name in names]) for j in (other, component))
            halves = vacancies.runs.points.copy()
            halves[:, target] = halves[:, source]
            rows = self.model.n[vacancies.groups] * self.places.split_weight(halves, other, component)
            free = np.flatnonzero(source < self.model.size)
            for at in np.roll(free, -DIRECTIONS * turn)[:DIRECTIONS]:
                step = np.nan_to_num(APART * np.sqrt(rows / curvatures[:, source[at]]), nan=APART, posinf=APART)
                starts = halves.copy()
                starts[:, source[at]] -= np.minimum(step, 10)
                starts[:, target[at]] += np.minimum(step, 10)
                yield starts, vacancies.groups
