"""A predictive that averages a few dozen distributions in place of thousands, wherever that gives the same answer.

An entry depends on the draws only through a few coordinates, such as a linear predictor and a shape. Each probability,
density or moment is first tried by a small rule in those, then by larger ones, and at last from all the draws. So the
choice is made for each entry and each value alone: far tails and narrow components get the draws.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy as np

from thetahat.families import cubature
from thetahat.families.cubature import Grid, Rules
from thetahat.families.predictive import CELLS, Predictive
from thetahat.kernels import threads

if TYPE_CHECKING:
    from thetahat.families.distribution import Distribution
    from thetahat.families.numerics import LogTails
    from thetahat.typing import Bools, Floats, Ints

MOST_KEPT = 2**15  # sets of draws, whose rules are kept from one call to the next
MOMENT_CELLS, SECONDS_A_CELL = 2**18, 1e-8  # sets times draws, at a time
# Doubts between which a rule gives way to the next, and between which that gives way to the draws. Blending keeps a
# continuous function continuous. Beyond the last, a larger rule is trusted less than once in a hundred tries.
TRUSTED, HOPEFUL = (0.75, 1.0), (20.0, 24.0)

Average: TypeAlias = "Callable[[Floats], tuple[Floats, Floats]]"  # `Rules.average`, on its grid
# Both give (outputs, values of x). The first is from the distributions at a rule's nodes, and adds its doubt.
ByRule: TypeAlias = "Callable[[Distribution, Average, Floats], tuple[Sequence[Floats], Floats]]"
ByDraws: TypeAlias = "Callable[[Predictive, Floats], Sequence[Floats]]"


class Draws(Protocol):
    """The weighted draws of some numbered entries. Entries whose coordinates are the same belong to one *set*."""

    count: int
    dimension: int  # the number of coordinates

    def components(self, entries: Ints, numbers: Ints) -> Distribution:
        """Return the entries' distributions under the draws with these numbers. The two broadcast."""

    def log_weights(self, entries: Ints, numbers: Ints) -> Floats:
        """Return the log weights of `components`."""

    def sets_of(self, entries: Ints) -> Ints:
        """Return the number of each entry's set."""

    def coordinates(self, sets: Ints) -> tuple[list[Floats], Floats]:
        """Return the coordinates and the weights of these sets, as `cubature.rules_for` takes them."""

    def at(self, entries: Ints, coordinates: Sequence[Floats]) -> Distribution:
        """Return the entries' distributions at any coordinates, which broadcast against them."""


class _RuleTable:
    """The rules of one degree for some sets of draws. Each is worked out when it is first needed."""

    def __init__(self, draws: Draws, degree: int, sets: Ints) -> None:
        self.size = math.comb(draws.dimension + degree, degree)  # of its grid
        self._draws, self._degree = draws, degree
        self._sets = sets  # in order
        self._is_known = np.zeros(len(sets), bool)
        self._latest: tuple[Ints, Distribution, Average] | None = None

    @property
    def grid(self) -> Grid:
        return cubature.grid_of(self._draws.dimension, self._degree)

    @cached_property
    def _kept(self) -> Rules | None:
        return Rules.empty(len(self._sets), self.grid) if len(self._sets) <= MOST_KEPT else None

    def at_nodes(self, entries: Ints) -> tuple[Distribution, Average]:
        """Return the entries' distributions at their nodes, and how to average over those."""
        latest = self._latest
        if latest is None or not np.array_equal(latest[0], entries):  # a search for a quantile asks again and again
            rules = self.of(entries)
            components = self._draws.at(entries, rules.nodes(self.grid))
            latest = self._latest = entries, components, partial(rules.average, self.grid)
        return latest[1:]

    def of(self, entries: Ints) -> Rules:
        """Return each entry's rule, or just one if they all have the same."""
        sets, which = np.unique(self._draws.sets_of(entries), return_inverse=True)
        which = which if len(sets) > 1 else which[:1]
        if self._kept is None:
            return self._worked_out(sets).take(which)
        places = np.searchsorted(self._sets, sets)
        missing = places[~self._is_known[places]]
        if len(missing):
            self._kept.put(missing, self._worked_out(self._sets[missing]))
            self._is_known[missing] = True
        return self._kept.take(places[which])

    def _worked_out(self, sets: Ints) -> Rules:
        rules, count = Rules.empty(len(sets), self.grid), self._draws.count

        def work(some: slice) -> None:
            rules.put(some, cubature.rules_for(*self._draws.coordinates(sets[some]), self.grid))

        threads.share(work, len(sets), SECONDS_A_CELL * len(sets) * count, most=MOMENT_CELLS // count + 1)
        return rules


class Interpolated(Predictive):
    """The predictive of an array of the `draws`' entries."""

    def __init__(self, draws: Draws, entries: Ints) -> None:
        components, log_weights = partial(draws.components, entries), partial(draws.log_weights, entries)
        super().__init__(components, draws.count, entries.shape, log_weights)
        self._draws, self._entries = draws, entries
        self._latest: tuple[Ints, Predictive] | None = None

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in super().__getstate__().items() if name != "_tables"} | {"_latest": None}

    @cached_property
    def _sets(self) -> Ints:
        return np.unique(self._draws.sets_of(self._entries))

    @cached_property
    def _tables(self) -> list[_RuleTable]:
        return [_RuleTable(self._draws, degree, self._sets) for degree in cubature.degrees_for(self._draws.dimension)]

    def picked(self, mask: Bools) -> Interpolated:
        """Return a flat array of the predictives where `mask` is true. Their shape must broadcast to it."""
        return self._of(np.broadcast_to(self._entries, mask.shape)[mask])

    def _of(self, entries: Ints) -> Interpolated:
        """Return the predictive of some of the entries. It shares the rules, if they are few enough to be kept."""
        some = Interpolated(self._draws, entries)
        if len(self._sets) <= MOST_KEPT:
            some._tables = self._tables
        return some

    def _all_draws(self, entries: Ints) -> Predictive:
        latest = self._latest
        if latest is None or not np.array_equal(latest[0], entries):
            latest = self._latest = entries, all_draws(self._draws, entries)
        return latest[1]

    def _averaged(self, by_rule: ByRule, by_draws: ByDraws, outputs: int, x: Floats) -> Floats:
        """Return (outputs, *shape) from the first rule that is trusted, blended with the next if it is only partly."""
        shape = np.broadcast_shapes(self.shape, np.shape(x))
        entries, x = np.broadcast_to(self._entries, shape).ravel(), np.broadcast_to(x, shape).ravel()
        total, for_rules, for_draws = np.zeros((outputs, len(x))), np.ones(len(x)), np.zeros(len(x))
        with threads.one_blas_thread():
            for table in self._tables:
                for part in _parts(np.flatnonzero(for_rules), CELLS // table.size):
                    values, doubt = by_rule(*table.at_nodes(entries[part]), x[part])
                    doubt = np.where(np.isnan(doubt), np.inf, doubt)
                    taken = for_rules[part] * np.interp(doubt, TRUSTED, (1, 0))
                    given_up = for_rules[part] * np.interp(doubt, HOPEFUL, (0, 1))
                    total[:, part] += np.where(taken > 0, taken * np.array(values), 0)
                    for_draws[part] += given_up
                    for_rules[part] -= taken + given_up
            for_draws += for_rules
            for part in _parts(np.flatnonzero(for_draws), CELLS // self._count):
                total[:, part] += for_draws[part] * np.array(by_draws(self._all_draws(entries[part]), x[part]))
        return total.reshape(outputs, *shape)

    def log_density(self, x: Floats) -> Floats:
        return self._averaged(_density_by_rule, lambda draws, x: [draws.log_density(x)], 1, x)[0, ...]

    def log_tails(self, x: Floats) -> LogTails:
        tails = self._averaged(_tails_by_rule, Predictive.log_tails, 2, x)
        lower, upper = tails - np.logaddexp(*tails)  # blended logarithms add up to a trifle less
        return lower, upper

    @cached_property
    def _widest_ends(self) -> tuple[Floats, Floats]:
        low, high = self._averaged(_ends_by_rule, _ends_by_draws, 2, np.zeros(()))
        return low, high

    @cached_property
    def _mean(self) -> Floats:
        def by_rule(components: Distribution, average: Average, _: Floats) -> tuple[list[Floats], Floats]:
            mean, doubt = average(components.first_moment() + np.zeros(components.shape))
            return [mean], doubt

        return self._averaged(by_rule, lambda draws, _: [draws.first_moment()], 1, np.zeros(()))[0, ...]

    def first_moment(self) -> Floats:
        return self._mean

    def central_moment(self) -> Floats:
        def by_rule(components: Distribution, average: Average, mean: Floats) -> tuple[list[Floats], Floats]:
            variance, doubt = average(components.central_moment() + (components.first_moment() - mean) ** 2)
            return [variance], doubt

        return self._averaged(by_rule, lambda draws, mean: [draws.variance_about(mean)], 1, self._mean)[0, ...]

    def inverse_log_tail(self, log_tail: Floats, is_upper: Bools) -> Floats:
        # A search asks for the same nodes again and again, so it takes as many entries at a time as can keep theirs.
        most = min(MOST_KEPT, CELLS // self._tables[0].size)
        arrays = np.broadcast_arrays(self._entries, log_tail, is_upper)
        if not self.shape or arrays[0].size <= most:
            return super().inverse_log_tail(log_tail, is_upper)
        entries, log_tail, is_upper = (each.ravel() for each in arrays)
        found = np.empty(len(entries))
        for part in _parts(np.argsort(entries, kind="stable"), most):
            found[part] = self._of(entries[part]).inverse_log_tail(log_tail[part], is_upper[part])
        return found.reshape(arrays[0].shape)

    def quantile_guesses(self, p: Floats) -> Iterator[Floats]:
        entries = self._entries.ravel()
        centres = np.broadcast_to(self._tables[0].of(entries).frames[..., 0], (len(entries), self._draws.dimension))
        central = self._draws.at(self._entries, [each.reshape(self.shape) for each in centres.T]).inverse_cdf(p)
        yield central
        if self.discrete:  # where Newton's steps often fail, and the next count is most likely
            yield central + 1
            yield 2 * central + 2
        yield from super().quantile_guesses(p)


def all_draws(draws: Draws, entries: Ints, kind: type[Predictive] = Predictive) -> Predictive:
    """Return the predictive of these entries that always averages every draw."""
    return kind(partial(draws.components, entries), draws.count, entries.shape, partial(draws.log_weights, entries))


def _parts(index: Ints, size: int) -> Iterator[Ints]:
    """Yield the index, at most `size` places at a time."""
    size = max(size, 1)
    return (index[first : first + size] for first in range(0, len(index), size))


def _log_average(logs: Floats, average: Average) -> tuple[Floats, Floats]:
    """Return the logarithm of the average of exp(logs), and its doubt."""
    relative, doubt = average(np.exp(logs - logs[0]))
    return logs[0] + np.log(relative), np.where(relative > 0, doubt, np.inf)


def _ends_by_rule(components: Distribution, _: Average, x: Floats) -> tuple[list[Floats], Floats]:
    """Return the widest ends of the support, which are certain if they are infinite or the same at all nodes."""
    low, high = (np.broadcast_to(end, components.shape) for end in components.support_ends())
    least, greatest = low.min(axis=0), high.max(axis=0)
    is_low_certain = (least == -np.inf) | (least == low.max(axis=0))
    is_high_certain = (greatest == np.inf) | (greatest == high.min(axis=0))
    return [least + 0 * x, greatest + 0 * x], np.where(is_low_certain & is_high_certain, 0, np.inf)


def _ends_by_draws(draws: Predictive, _: Floats) -> list[Floats]:
    return [np.asarray(end) for end in draws.support_ends()]


def _or_impossible(logs: Floats, components: Distribution, average: Average, x: Floats) -> tuple[Floats, Floats]:
    """Return `_log_average`, and trust it too where x is missing, or impossible under a support that does not move."""
    found, doubt = _log_average(logs, average)
    is_impossible = logs.max(axis=0) == -np.inf
    if is_impossible.any():
        (low, high), doubt_of_ends = _ends_by_rule(components, average, np.zeros(x.shape))
        is_impossible &= (doubt_of_ends == 0) & ((x <= low) | (x >= high))
    return np.where(is_impossible, -np.inf, found), np.where(is_impossible | np.isnan(x), 0, doubt)


def _density_by_rule(components: Distribution, average: Average, x: Floats) -> tuple[list[Floats], Floats]:
    log_density, doubt = _or_impossible(components.log_density(x), components, average, x)
    return [log_density], doubt


def _tails_by_rule(components: Distribution, average: Average, x: Floats) -> tuple[list[Floats], Floats]:
    """Average the tail that is the smaller at the centre, which keeps its digits."""
    lower, upper = components.log_tails(x)
    is_upper = upper[0] < lower[0]
    smaller, doubt = _or_impossible(np.where(is_upper, upper, lower), components, average, x)
    other = np.log1p(-np.exp(smaller))
    tails = [np.where(is_upper, other, smaller), np.where(is_upper, smaller, other)]
    return tails, np.where(smaller >= 0, np.inf, doubt)
