"""A posterior without a closed form, for a family of one number.

Newton's method finds every group's modes, and importance sampling starts from them, in batches of groups. Where that
fails its checks, NUTS takes over that group alone. A group whose posterior is improper, or passes neither sampler's
checks, gets a fault and no draws.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.data.progress import tracked
from thetahat.estimators.bayes import ensemble, far_tails, importance, many_rows, mixture_draws, nuts
from thetahat.estimators.bayes.importance import Sampler, Weighted
from thetahat.estimators.bayes.mode import rounded
from thetahat.estimators.bayes.penalised import Penalised
from thetahat.estimators.bayes.posterior import IMPROPER
from thetahat.estimators.bayes.sampler_starts import (
    GroupPosterior,
    Modes,
    distinct_modes,
    improper_parameters,
    within_bounds,
)
from thetahat.estimators.bayes.weighted_draws import (
    FEW_PARAMETERS,
    SamplerOutput,
    WeightedDraws,
    count_of_nodes,
    draws_to_keep,
)
from thetahat.kernels import threads
from thetahat.optimize.diagnosis import listed
from thetahat.optimize.edges import moved_inside
from thetahat.optimize.search import search
from thetahat.optimize.surrogate import MANY_ROWS
from thetahat.typing import Bools, Floats, GroupIndex, Ints

if TYPE_CHECKING:
    from thetahat.estimators.bayes.posterior import ShownPriors
    from thetahat.estimators.bayes.priors import Prior
    from thetahat.models.likelihood import Likelihood
    from thetahat.models.problem import Problem
    from thetahat.optimize.newton import Runs

GROUPS_A_PART, SECONDS_A_GROUP = 64, 1e-3  # that one thread samples together, and their rough cost
FEW_ROWS = 40  # spare rows for each of the family's parameters: see `_has_few_rows`
MOST_EXTENDED = 20  # coordinates, up to which draws can be extended into the far tails
MOST_IN_VAIN = 5  # groups in a row; a run of NUTS that fails takes a minute
IMPORTANCE = "importance sampling"
UNSAMPLED = f"{IMPORTANCE} failed its checks"
COARSE = "A pool of the rows differs too much from all of them."  # until the next try, with more
IMPOSSIBLE = "No parameter values were found that both the prior and the data allow."


class _NutsStart(NamedTuple):
    """Where NUTS begins in a group for which importance sampling has failed."""

    posterior: GroupPosterior
    point: Floats  # whole, with its constants
    cov: Floats
    walkers: ensemble.Start | None = None  # for a mixture, which the ensemble sampler takes in the place of NUTS


class _Chain(NamedTuple):
    """The draws of NUTS, as the `SamplerOutput` of one group."""

    points: Floats
    weights: Floats
    log_densities: Floats
    ess: Floats
    log_mass: Floats = np.array([np.nan])
    has_far_tails: Bools = np.array([False])


def weighted_draws(
    problem: Problem,
    model: Likelihood,
    prior: Prior,
    shown: ShownPriors,
    rng: np.random.Generator,
    groups: GroupIndex | Ints,
    allow_nuts: bool,
    only_predicts: bool = False,
) -> WeightedDraws:
    """Sample the posterior of some groups. Every parameter of `model` must be a coordinate, and `prior` complete."""
    target = Penalised(model, prior, of_coordinates=True)
    found = WeightedDraws.empty(problem, shown, model.names)
    found.terms = prior
    found.use_nodes()
    wanted = np.intersect1d(np.arange(len(model.n))[groups], np.flatnonzero(model.n))
    most_kept = draws_to_keep(len(wanted), len(model.names), only_predicts)
    job = _Job(target, found, int(rng.integers(2**31)), only_predicts, most_kept)
    searches: Iterable[tuple[Ints, Runs]] = _searches(model, prior, wanted)
    methods: set[str] = set()
    for pool in mixture_draws.pools(model, wanted) if job.is_quick else ():
        searches = list(searches)  # each of one group, and made on all the rows, lest a narrow component be missed
        on_pool = replace(job, target=target.with_likelihood(pool), exact=target, left_for_nuts=[])
        methods |= on_pool.sample(searches, allow_nuts)
        searches = [(batch, runs) for batch, runs in searches if np.any(found.faults[batch] != "")]
        if not searches:
            break
    methods |= job.sample(searches, allow_nuts)
    found.method = ", ".join(sorted(methods, key=lambda method: method != IMPORTANCE))
    return found


def _searches(model: Likelihood, prior: Prior, groups: Ints) -> Iterator[tuple[Ints, Runs]]:
    """Yield batches of the groups, with the runs of their search for modes under a prior without kinks."""
    smooth = Penalised(model, rounded(prior), of_coordinates=True)
    if model.mixture is not None:
        yield from mixture_draws.searches(smooth, groups)
        return
    for batch, runs in search(smooth, groups):
        yield batch, moved_inside(smooth, runs, batch)


@dataclass
class _Job:
    """The sampling of one posterior. Its methods put some groups' draws or faults in `found`."""

    target: Penalised
    found: WeightedDraws
    seed: int
    only_predicts: bool
    most_kept: int | None  # of each group's draws
    left_for_nuts: list[_NutsStart] = field(default_factory=list)
    exact: Penalised | None = None  # if the target has only a pool of the rows: that of all, which checks the draws

    @property
    def is_quick(self) -> bool:
        """Whether a mixture may take a few short chains, once importance sampling proves inefficient."""
        return self.only_predicts and self.target.mixture is not None

    def sample(self, searches: Iterable[tuple[Ints, Runs]], allow_nuts: bool) -> set[str]:
        """Sample the groups that were searched, and return the methods that gave any draws."""
        target, found = self.target, self.found
        methods = set()
        for batch, runs in searches:
            self.sample_in_parts(batch, runs)
            if np.any(found.faults[batch] == ""):
                methods.add(IMPORTANCE)

        left_for_nuts = sorted(self.left_for_nuts, key=lambda start: start.posterior.group)
        if allow_nuts or self.is_quick:
            self.sample_by_nuts(left_for_nuts)
        else:
            found.needs_nuts = bool(left_for_nuts)
            for start in left_for_nuts:
                found.faults[start.posterior.group] = _unverified(target, UNSAMPLED)
        if any(not found.faults[start.posterior.group] for start in left_for_nuts):
            methods.add("NUTS" if target.mixture is None else ensemble.METHOD)
        return methods

    def sample_in_parts(self, groups: Ints, runs: Runs) -> None:
        """Sample a batch by importance, a part at a time, on all cores.

        The first part goes alone. That settles which kernels are compiled, so the threads' timing changes no digit.
        """
        first, others = np.split(np.arange(len(groups)), [GROUPS_A_PART])
        self._sample(groups[first], runs.of_groups(first))

        def work(part: slice) -> None:
            self._sample(groups[others[part]], runs.of_groups(others[part]))

        if self.target.model.reads_blocks:  # whose passes have threads of their own
            for start in range(0, len(others), GROUPS_A_PART):
                work(slice(start, start + GROUPS_A_PART))
        elif len(others):
            threads.share(work, len(others), SECONDS_A_GROUP * len(others), most=GROUPS_A_PART)

    def _sample(self, groups: Ints, runs: Runs) -> None:
        target = self.target
        best = runs.highest(runs.value)
        is_possible = best.value > -np.inf
        self.found.faults[groups[~is_possible]] = IMPOSSIBLE
        if not is_possible.any():
            return
        groups, runs, peaks = groups[is_possible], runs.of_groups(is_possible), best.points[is_possible]
        target.set_peaks(groups, peaks)
        posterior = GroupPosterior(target, groups, peaks)
        modes = within_bounds(posterior, distinct_modes(runs, target.size))
        if target.mixture is not None:
            posterior = mixture_draws.MixturePosterior(target, groups, peaks, *modes)
        if self.exact is not None:  # most pools that will fail show it close to the mode already
            nearby = mixture_draws.close_to(modes[0], self.seed)
            if not mixture_draws.pool_agrees(posterior.pick(0), self.exact, nearby):
                self.found.faults[groups] = COARSE
                return

        is_improper = improper_parameters(posterior, runs, modes)
        is_left = np.asarray(~is_improper.any(axis=1))
        for at in np.flatnonzero(~is_left).tolist():
            names = [target.names[place] for place in compress(target.prior.improper, is_improper[at])]
            self.found.faults[groups[at]] = IMPROPER.format(listed(names))
        for at in np.flatnonzero(is_left & (target.sample.rows.sizes[groups] > MANY_ROWS)).tolist():
            is_left[at] = not self._sample_many_rows(posterior.pick(at), modes[at])
        if is_left.any():
            self._sample_by_importance(posterior.pick(is_left), [*compress(modes, is_left)])

    def _sample_many_rows(self, posterior: GroupPosterior, modes: Modes) -> bool:
        """Record one group's draws, if its many rows allow a quicker way to them. Return whether they did."""
        target = self.target
        needs_tails = target.size <= FEW_PARAMETERS or _has_few_rows(target.model, posterior.group)
        few_will_do = self.only_predicts and target.mixture is None and not needs_tails
        drawn = many_rows.sample(posterior, modes, self.seed, few_will_do)
        if drawn is not None:
            self._record(posterior.pick(None), drawn.pick(None))
        return drawn is not None

    def _sample_by_importance(self, posterior: GroupPosterior, modes: list[Modes]) -> None:
        """Record the draws of the groups in which they are reliable, and leave each other group for NUTS."""
        may_extend = self.target.size <= MOST_EXTENDED
        extend = partial(far_tails.extended, seed=self.seed)
        least_efficiency = ensemble.LEAST_EFFICIENCY if self.is_quick else 0.0
        is_thinned = self.only_predicts and self.most_kept is not None  # to the nodes of a predictive
        enough = count_of_nodes(self.target.size) if is_thinned else importance.ENOUGH
        sampler = Sampler(
            lambda places: posterior.pick(places).log_density, self.seed, least_efficiency, extend, enough
        )
        needs_tails = _has_few_rows(self.target.model, posterior.groups) & may_extend
        spare_rows = _spare_rows(self.target.model, posterior.groups) if self.target.mixture is None else np.inf

        for places, drawn in sampler.last_rounds(modes, needs_tails, spare_rows):
            is_reliable = drawn.is_reliable
            if is_reliable.any():
                self._record_with_moments(posterior.pick(places[is_reliable]), drawn.pick(is_reliable), may_extend)
            for at in np.flatnonzero(~is_reliable).tolist():
                self._after_failure(posterior.pick(places[at]), modes[places[at]], drawn.pick(at), may_extend)

    def _after_failure(self, posterior: GroupPosterior, modes: Modes, drawn: Weighted, may_extend: bool) -> None:
        """Try one group again if its mode was a spike. Otherwise note where NUTS should start."""
        is_mixture = self.target.mixture is not None
        if modes.is_spike and not is_mixture:
            again = importance.sample(posterior.log_density, *modes.widened(), self.seed)
            if again.is_reliable:
                self._record_with_moments(posterior.pick(None), again.pick(None), may_extend)
                return
        start = modes.centres[:1]
        if drawn.ess and posterior.log_density(start)[0] == -np.inf:  # a bound of the prior excludes the mode
            start = drawn.points[[drawn.weights.argmax()]]
        walkers = ensemble.start_from(drawn, start[0], modes.covs[0], self.seed) if is_mixture else None
        self.left_for_nuts.append(_NutsStart(posterior, posterior.whole(start)[0], modes.covs[0], walkers))

    def _record_with_moments(self, posterior: GroupPosterior, drawn: Weighted, may_extend: bool) -> None:
        """Record draws. Where they leave a moment in doubt, add the far tails, which tell whether it exists."""
        self._record(posterior, drawn)
        is_in_doubt = np.isnan(self.found.sds[posterior.groups]).any(axis=1) & ~drawn.has_far_tails
        is_in_doubt &= drawn.log_proposal.shape == drawn.weights.shape  # or else they were tried in vain
        if may_extend and is_in_doubt.any():
            doubtful = posterior.pick(is_in_doubt)
            self._record(doubtful, far_tails.extended(drawn.pick(is_in_doubt), doubtful.log_density, self.seed))

    def _record(self, posterior: GroupPosterior, drawn: SamplerOutput) -> None:
        groups, is_proper = np.asarray(posterior.groups), not self.target.prior.improper
        self.found.record(groups, drawn, posterior.values(drawn.points), is_proper, self.most_kept)
        self.found.log_evidence[groups] += posterior.log_evidence_offset
        if self.exact is not None:
            checked = mixture_draws.spread_over(drawn.points[0], drawn.weights[0])
            if not mixture_draws.pool_agrees(posterior.pick(0), self.exact, checked):
                self.found.faults[groups] = COARSE

    def sample_by_nuts(self, starts: list[_NutsStart]) -> None:
        """Record each group's draws or its fault. After several failures in a row, the other groups are not tried."""
        failures_in_a_row = 0
        for start in tracked(starts, len(starts), "Sampling groups by NUTS"):
            if failures_in_a_row >= MOST_IN_VAIN:
                fault = f"{UNSAMPLED}, and NUTS was given up after failing in {failures_in_a_row} other groups"
                self.found.faults[start.posterior.group] = _unverified(self.target, fault)
                continue
            points, ess, fault = self._walk(start)
            if fault:
                failures_in_a_row += 1
                self.found.faults[start.posterior.group] = _unverified(self.target, fault)
                continue
            failures_in_a_row = 0
            posterior, points = start.posterior.pick(None), points[None]
            weights = np.full(points.shape[:2], 1 / points.shape[1])
            self._record(posterior, _Chain(points, weights, posterior.log_density(points), np.array([ess])))

    def _walk(self, start: _NutsStart) -> nuts.Outcome:
        posterior, point, cov, walkers = start
        if walkers is None:
            return nuts.sample(self.target, point, cov, posterior.group, self.seed)
        if self.only_predicts and isinstance(posterior, mixture_draws.MixturePosterior):
            return ensemble.sample_for_predictions(posterior.log_density, posterior.has_collapsed, walkers, self.seed)
        return ensemble.sample(posterior.log_density, walkers, self.seed)


def _has_few_rows(model: Likelihood, groups: int | Ints) -> Bools:
    """Return whether a new value's far tails depend on parameters that ordinary draws do not reach."""
    return _spare_rows(model, groups) <= FEW_ROWS * len(model.coordinates.free)


def _spare_rows(model: Likelihood, groups: int | Ints) -> Floats:
    """Return how many more rows there are than coordinates.

    Rows that are censored on one side are not counted, since a thousand survivors say little of a Weibull's shape.
    """
    parts = [part for part in model.sample.parts if part.sign > 0 and part.kind in ("exact", "between")]
    return sum((part.rows.n[groups] for part in parts), np.zeros(np.shape(groups))) - model.size


def _unverified(target: Penalised, fault: str) -> str:
    """Return the message for a group that no sampler could cover."""
    improper = listed([target.names[place] for place in target.prior.improper])
    advice = f"It may be improper: give {improper} a proper prior" if improper else "Try narrower priors"
    return f"The posterior could not be verified: {fault}. {advice}."
