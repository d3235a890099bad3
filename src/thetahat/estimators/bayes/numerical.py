"""A posterior without a closed form, for a family of one number.

For each group, Newton's method finds the modes, and importance sampling starts from them. Where that fails its checks,
NUTS takes over. A group whose posterior is improper, or passes neither sampler's checks, gets a fault and no draws.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.data.progress import tracked
from thetahat.estimators.bayes import ensemble, far_tails, importance, mixture_draws, near_normal, nuts
from thetahat.estimators.bayes.importance import Weighted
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
from thetahat.estimators.bayes.weighted_draws import FEW_PARAMETERS, SamplerOutput, WeightedDraws
from thetahat.optimize.diagnosis import listed
from thetahat.optimize.edges import moved_inside
from thetahat.optimize.search import search
from thetahat.optimize.surrogate import MANY_ROWS, Surrogate
from thetahat.typing import Floats, GroupIndex, Ints

if TYPE_CHECKING:
    from thetahat.estimators.bayes.posterior import ShownPriors
    from thetahat.estimators.bayes.priors import Prior
    from thetahat.models.likelihood import Likelihood
    from thetahat.models.problem import Problem
    from thetahat.optimize.newton import Runs

MANY_GROUPS, KEPT_OF_EACH = 200, 4096  # beyond so many groups, each keeps so many draws
FEW_ROWS = 40  # spare rows for each of the family's parameters: see `_has_few_rows`
MOST_EXTENDED = 20  # coordinates, up to which draws can be extended into the far tails
MOST_IN_VAIN = 5  # groups in a row; a run of NUTS that fails takes a minute
UNSAMPLED = "importance sampling failed its checks"
IMPOSSIBLE = "No parameter values were found that both the prior and the data allow."


class _NutsStart(NamedTuple):
    """Where NUTS begins in a group for which importance sampling has failed."""

    posterior: GroupPosterior
    point: Floats  # whole, with its constants
    cov: Floats
    walkers: ensemble.Start | None = None  # for a mixture, which the ensemble sampler takes in the place of NUTS


class _Chain(NamedTuple):
    """The draws of NUTS, as a `SamplerOutput`."""

    points: Floats
    weights: Floats
    log_densities: Floats
    ess: float
    log_mass: float = np.nan
    has_far_tails: bool = False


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
    seed = int(rng.integers(2**31))
    target = Penalised(model, prior, of_coordinates=True)
    found = WeightedDraws.empty(problem, shown, model.names)
    found.terms = prior

    is_quick = only_predicts and model.mixture is not None
    left_for_nuts: list[_NutsStart] = []
    for group, runs in _searches(model, prior, groups):
        best = runs.pick(int(runs.value.argmax()))
        if best.value == -np.inf:
            found.faults[group] = IMPOSSIBLE
            continue
        posterior = GroupPosterior(target, group, best.points)
        modes = within_bounds(posterior, distinct_modes(runs, model.size))
        if model.mixture is not None:
            posterior = mixture_draws.MixturePosterior(target, group, best.points, modes)
        if names := improper_parameters(posterior, runs, modes):
            found.faults[group] = IMPROPER.format(listed(names))
        elif start := _sample_by_importance(found, posterior, modes, seed, only_predicts):
            left_for_nuts.append(start)
    methods = ["importance sampling"] if np.any(found.faults == "") else []

    if allow_nuts or is_quick:
        _sample_by_nuts(found, left_for_nuts, seed, only_predicts)
    else:
        found.needs_nuts = bool(left_for_nuts)
        for start in left_for_nuts:
            found.faults[start.posterior.group] = _unverified(target, UNSAMPLED)
    if any(not found.faults[start.posterior.group] for start in left_for_nuts):
        methods.append("NUTS" if model.mixture is None else ensemble.METHOD)
    found.method = ", ".join(methods)
    return found


def _searches(model: Likelihood, prior: Prior, groups: GroupIndex | Ints) -> Iterator[tuple[int, Runs]]:
    """Yield each of the groups that has rows, with the runs of its search for modes under a prior without kinks."""
    smooth = Penalised(model, rounded(prior), of_coordinates=True)
    wanted = np.intersect1d(np.arange(len(model.n))[groups], np.flatnonzero(model.n))
    if model.mixture is not None:
        yield from mixture_draws.searches(smooth, wanted)
        return
    for batch, runs in search(smooth, wanted):
        runs = moved_inside(smooth, runs, batch)
        for at, group in enumerate(batch.tolist()):
            yield group, runs.pick(slice(None), at)


def _sample_by_importance(
    found: WeightedDraws, posterior: GroupPosterior, modes: Modes, seed: int, only_predicts: bool
) -> _NutsStart | None:
    """Record a group's draws if they are reliable. Otherwise return where NUTS should start."""
    is_mixture = posterior.target.mixture is not None
    extend = partial(far_tails.extended, log_density=posterior.log_density, seed=seed)
    drawn = _from_subsample(posterior, modes, seed)
    if drawn is None and only_predicts and (few := _from_normal(posterior, modes, seed)):
        _record(found, posterior, few)
        _plan_nodes(found, posterior.group, few)
        return None
    may_extend = drawn is None and posterior.target.size <= MOST_EXTENDED
    if drawn is None:
        needs_tails = may_extend and _has_few_rows(posterior.target.model, posterior.group)
        least = ensemble.LEAST_EFFICIENCY if only_predicts and is_mixture else 0.0
        sample = partial(importance.sample, posterior.log_density, seed=seed, extend=extend if needs_tails else None)
        drawn = sample(*modes, least_efficiency=least)
        if not (drawn.is_reliable or is_mixture) and modes.is_spike:
            again = sample(*modes.widened())
            drawn = again if again.is_reliable else drawn
    if not drawn.is_reliable:
        start = modes.centres[:1]
        if drawn.ess and posterior.log_density(start)[0] == -np.inf:  # a bound of the prior excludes the mode
            start = drawn.points[[drawn.weights.argmax()]]
        walkers = ensemble.start_from(drawn, start[0], modes.covs[0], seed) if is_mixture else None
        return _NutsStart(posterior, posterior.whole(start)[0], modes.covs[0], walkers)

    _record(found, posterior, drawn)
    are_moments_in_doubt = np.isnan(found.sds[posterior.group]).any()
    if are_moments_in_doubt and may_extend and not drawn.has_far_tails:  # the far tails tell whether they exist
        drawn = extend(drawn)
        _record(found, posterior, drawn)
    _plan_nodes(found, posterior.group, drawn)
    return None


def _has_few_rows(model: Likelihood, group: int) -> bool:
    """Return whether a new value's far tails depend on parameters that ordinary draws do not reach.

    Rows that are censored on one side are not counted, since a thousand survivors say little of a Weibull's shape.
    """
    parts = [part for part in model.sample.parts if part.sign > 0 and part.kind in ("exact", "between")]
    spare_rows = sum(part.rows.n[group] for part in parts) - model.size
    return bool(spare_rows <= FEW_ROWS * len(model.coordinates.free))


def _from_subsample(posterior: GroupPosterior, modes: Modes, seed: int) -> Weighted | None:
    """Return draws for many rows at the cost of a few, if they pass a check on all the rows.

    Their density is a subsample's, plus a quadratic that makes it exact at the mode.
    """
    if len(modes.centres) > 1:
        return None
    surrogate = Surrogate.at(posterior.target, posterior.whole(modes.centres).copy(), np.array([posterior.group]))
    if surrogate is None:
        return None

    def rough(free: Floats) -> Floats:
        points = posterior.whole(free)
        return surrogate.thin.log_densities(points, posterior.group) + surrogate.gap(points, 0)[0]

    drawn = importance.sample(rough, *modes, seed, least_efficiency=0.05)  # far out, the quadratic runs away
    return drawn if drawn.is_reliable and importance.densities_agree(rough, posterior.log_density, drawn) else None


def _from_normal(posterior: GroupPosterior, modes: Modes, seed: int) -> Weighted | None:
    """Return just the draws of a predictive, if rows are many and its far tails need no draws of their own."""
    target, group = posterior.target, posterior.group
    has_many_rows = target.sample.rows.sizes[group] > MANY_ROWS and not _has_few_rows(target.model, group)
    if not has_many_rows or target.size <= FEW_PARAMETERS or target.mixture is not None:
        return None
    return near_normal.sample(posterior.log_density, modes, seed)


def _sample_by_nuts(found: WeightedDraws, starts: list[_NutsStart], seed: int, only_predicts: bool) -> None:
    """Record each group's draws or its fault. After several failures in a row, the other groups are not tried."""
    failures_in_a_row = 0
    for posterior, point, cov, walkers in tracked(starts, len(starts), "Sampling groups by NUTS"):
        target, group = posterior.target, posterior.group
        if failures_in_a_row >= MOST_IN_VAIN:
            fault = f"{UNSAMPLED}, and NUTS was given up after failing in {failures_in_a_row} other groups"
            found.faults[group] = _unverified(target, fault)
            continue
        if walkers is None:
            points, ess, fault = nuts.sample(target, point, cov, group, seed)
        elif only_predicts and isinstance(posterior, mixture_draws.MixturePosterior):
            points, ess, fault = ensemble.sample_for_predictions(
                posterior.log_density, posterior.has_collapsed, walkers, seed
            )
        else:
            points, ess, fault = ensemble.sample(posterior.log_density, walkers, seed)
        if fault:
            failures_in_a_row += 1
            found.faults[group] = _unverified(target, fault)
            continue
        failures_in_a_row = 0
        chain = _Chain(points, np.full(len(points), 1 / len(points)), posterior.log_density(points), ess)
        _record(found, posterior, chain)
        _plan_nodes(found, group, chain)


def _record(found: WeightedDraws, posterior: GroupPosterior, drawn: SamplerOutput) -> None:
    found.record(posterior.group, drawn, posterior.values, is_proper=not posterior.target.prior.improper)
    found.log_evidence[posterior.group] += posterior.log_evidence_offset


def _plan_nodes(found: WeightedDraws, group: int, drawn: SamplerOutput) -> None:
    found.plan_nodes(group, drawn, most_kept=KEPT_OF_EACH if len(found.faults) > MANY_GROUPS else None)


def _unverified(target: Penalised, fault: str) -> str:
    """Return the message for a group that no sampler could cover."""
    improper = listed([target.names[place] for place in target.prior.improper])
    advice = f"It may be improper: give {improper} a proper prior" if improper else "Try narrower priors"
    return f"The posterior could not be verified: {fault}. {advice}."
