"""The draws of a mixture's posterior, with its components in their fixed order.

Where components can swap places, the posterior has a copy of each mode for every permutation. One copy is sampled:
each point counts by its share of the normal approximation there, among all its permutations. The shares of those sum
to 1, so this is exact however much the copies overlap. The draws are then put in order.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import chain, combinations, permutations, product
from typing import TYPE_CHECKING, Protocol

import numpy as np

from thetahat.estimators.bayes.mixture_priors import log_weights_mass
from thetahat.estimators.bayes.proposals import Proposal
from thetahat.estimators.bayes.sampler_starts import GroupPosterior, Modes
from thetahat.estimators.bayes.weighted_draws import Nodes, WeightedDraws
from thetahat.estimators.supported import Supported, supported_mixtures
from thetahat.models.component_terms import log_total
from thetahat.optimize.mixtures.collapse import has_collapsed
from thetahat.optimize.mixtures.places import Places
from thetahat.optimize.mixtures.pool import Cells, has_noisy_pool, pool_of
from thetahat.optimize.mixtures.search import search_mixture

if TYPE_CHECKING:
    from thetahat.estimators.bayes.penalised import Penalised
    from thetahat.estimators.bayes.posterior import ParameterPosterior
    from thetahat.models.likelihood import Likelihood
    from thetahat.models.problem import Problem
    from thetahat.optimize.estimates import Estimates
    from thetahat.optimize.newton import Runs
    from thetahat.typing import Bools, Floats, Ints

MOST_PERMUTATIONS = 24  # beyond them only swaps of two components are counted, as the others overlap far less
POOL_CELLS = (32, 128, 512)  # of the pools that are tried
CHECKED, HARMLESS = 24, 0.02  # draws, and an error in their log weights: what 2,048 draws leave in doubt
BLOCK = 1024  # points at a time, each with all its permutations
SPARE_WEIGHT = 1e-100  # stands for 0, which has no coordinate


class Solver(Protocol):
    """`parameter_posterior`, with any of its options."""

    def __call__(self, problem: Problem, *, groups: Ints) -> ParameterPosterior: ...


def searches(target: Penalised, groups: Ints) -> Iterator[tuple[Ints, Runs]]:
    """Yield each group alone with the runs of its search for modes, without those that collapsed if any did not."""
    for found in search_mixture(target, groups):
        for group in np.unique(found.groups).tolist():
            own = found.pick(found.groups == group)
            is_sound = own.scores > -np.inf
            runs = own.runs.pick(is_sound) if is_sound.any() else own.runs
            yield np.array([group]), runs.pick(slice(None), None)


def pools(model: Likelihood, groups: Ints) -> Iterator[Likelihood]:
    """Yield ever finer models of a few weighted rows that may stand for these groups' many."""
    if has_noisy_pool(model) or not len(groups):
        return
    for cells in POOL_CELLS:
        pool = pool_of(model, groups, cells=Cells(cells, in_pairs=not model.family.support.whole)).model
        if 2 * pool.sample.rows.sizes[groups].sum() <= model.sample.rows.sizes[groups].sum():
            yield pool


def close_to(modes: Modes, seed: int) -> Floats:
    """Return a few points about the heaviest mode, near enough for its normal approximation to hold."""
    rng = np.random.default_rng([seed, 2])
    return rng.multivariate_normal(modes.centres[0], modes.covs[0] / 4, CHECKED // 3, method="cholesky")


def spread_over(points: Floats, weights: Floats) -> Floats:
    """Return a few of the weighted points, which stand for equal shares of the weight."""
    return points[np.searchsorted(np.cumsum(weights), (np.arange(CHECKED) + 0.5) / CHECKED)]


def pool_agrees(posterior: GroupPosterior, exact: Penalised, points: Floats) -> bool:
    """Return whether one group's log density falls alike on a pool and on all rows, from the peak to these points."""
    checked = np.vstack([posterior.peak, posterior.whole(points)])
    gaps = exact.log_densities(checked, posterior.group) - posterior.target.log_densities(checked, posterior.group)
    return bool(np.sqrt(np.mean((gaps[1:] - gaps[0]) ** 2)) < HARMLESS)


class MixturePosterior(GroupPosterior):
    """One copy of one group's posterior: the one about its `modes`."""

    def __init__(self, target: Penalised, groups: Ints, peak: Floats, modes: Modes) -> None:
        super().__init__(target, groups, peak)
        model, prior = target.model, target.prior
        given = {name: prior.on(place) for place, name in enumerate(model.names)}
        described = {name: (term.distribution, term.power) for name, term in given.items() if not term.is_default}
        self._places = Places(model, {name: each for name, each in described.items() if each[0] is not None})
        self._near = Proposal(modes.centres, np.linalg.cholesky(modes.covs).astype(float))
        self._orders = _other_orders(self._places.sets)

    @property
    def log_evidence_offset(self) -> float:
        copies = sum(math.lgamma(len(members) + 1) for members in self._places.sets)
        return copies - log_weights_mass(self.target.prior, self.target.model)

    def log_density(self, free: Floats) -> Floats:
        k, points = free.shape[-1], self.whole(free)
        shares = np.hstack([self._log_shares(some, k) for some in np.array_split(points, len(points) // BLOCK + 1)])
        return super().log_density(free) + shares.reshape(free.shape[:-1])

    def _log_shares(self, points: Floats, k: int) -> Floats:
        """Return each point's log share of the normal approximation, among all its permutations."""
        if not self._orders:
            return np.zeros(len(points))
        orders = np.repeat(self._orders, len(points), axis=0)
        moved = self._places.permuted(np.tile(points, (len(self._orders), 1)), orders)
        near = self._near.log_density(np.vstack([points, moved])[:, :k]).reshape(-1, len(points))
        return np.nan_to_num(near[0] - log_total(near))

    def has_collapsed(self, free: Floats) -> Bools:
        """Return which points have a component on a few close or tied rows."""
        model = self.target.model
        return has_collapsed(
            model, model, self._places, self.whole(free), np.full(len(free), self.group), only_spikes=True
        )

    def values(self, free: Floats) -> Floats:
        points = self.whole(free)
        if len(self._orders):
            points = self._places.permuted(points, self._places.order_of_draws(self.target.model, points, self.group))
        return self.target.drawn_values(self.group, points).reshape(*free.shape[:-1], -1)


def _other_orders(sets: list[list[int]]) -> list[Ints]:
    """Return the permutations that keep each component in its set, but for the one that moves none."""
    places = list(chain(*sets))
    if math.prod(math.factorial(len(members)) for members in sets) <= MOST_PERMUTATIONS:
        arrangements = [list(chain(*each)) for each in product(*map(permutations, sets))][1:]
    else:
        swaps = (pair for members in sets for pair in combinations(members, 2))
        arrangements = [[{a: b, b: a}.get(j, j) for j in places] for a, b in swaps]
    return [np.array(each)[np.argsort(places)] for each in arrangements]


def of_fit(problem: Problem, estimates: Estimates, groups: Ints, solve: Solver) -> ParameterPosterior:
    """Return the posterior that a fit predicts with, which leaves out a group's spare components.

    `solve` gives the posterior of some groups of a problem.
    """
    smaller = [each for each in supported_mixtures(problem, estimates) if each.groups[groups].any()]
    has_spare = np.any([np.zeros(len(groups), bool), *(each.groups[groups] for each in smaller)], axis=0)
    whole = solve(problem, groups=groups[~has_spare])
    for each in smaller:
        own = groups[each.groups[groups]]
        theirs = of_fit(each.problem, each.estimates, own, solve)
        assert isinstance(whole, WeightedDraws) and isinstance(theirs, WeightedDraws)
        _take_over(whole, theirs, each, own)
    return whole


def _take_over(whole: WeightedDraws, theirs: WeightedDraws, smaller: Supported, groups: Ints) -> None:
    """Give these groups the draws of a smaller mixture. A spare component stays at its start, without weight."""
    model = whole.problem.model
    kept = [at for at, name in enumerate(whole.names) if name in smaller.names]
    sources = [theirs.names.index(smaller.names[whole.names[at]]) for at in kept]
    spare_rows = model.values(model.starts(groups)[0])
    spare_rows[:, np.isin(whole.names, model.family.shares)] = SPARE_WEIGHT

    def widened(values: Floats, spare: Floats) -> Floats:
        wide = np.tile(spare, (len(values), 1))
        wide[:, kept] = values[:, sources]
        return wide

    whole.method = whole.method or theirs.method
    whole.needs_nuts |= theirs.needs_nuts
    for group, spare in zip(groups.tolist(), spare_rows, strict=True):
        whole.faults[group] = theirs.faults[group]
        if theirs.faults[group]:
            continue
        whole.values[group], whole.weights[group] = widened(theirs.values[group], spare), theirs.weights[group]
        whole.sizes[group] = theirs.sizes[group]
        whole.means[group] = widened(theirs.means[[group]], spare)[0]
        whole.sds[group] = widened(theirs.sds[[group]], 0 * spare)[0]
        nodes = theirs.nodes_of(group)
        whole.use_nodes()
        assert whole.node_sets is not None
        whole.node_sets[group] = Nodes(widened(nodes.values, spare), nodes.weights)
