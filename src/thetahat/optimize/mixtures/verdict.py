"""The verdict on a mixture's runs: a peak, too many components, a component at a limit of its family, or a failure."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from thetahat.families.mixtures.collapse import too_many
from thetahat.models.component_terms import component_totals
from thetahat.models.likelihood import Likelihood
from thetahat.models.objective import Objective, information
from thetahat.optimize.estimates import Estimates, ReachedLimit, Status
from thetahat.optimize.mixtures.places import Places
from thetahat.optimize.mixtures.search import KEEPS_ALL, Found, search_mixture
from thetahat.optimize.newton import tolerance
from thetahat.optimize.recorder import Recorder
from thetahat.optimize.recording import record_failures, record_peaks
from thetahat.optimize.search import is_false_peak
from thetahat.optimize.step import State

if TYPE_CHECKING:
    from thetahat.families.limits import Limit
    from thetahat.typing import Bools, Floats, Ints

MARGIN = 1e3  # tolerances, within which a run's log-likelihood equals that of the limit that it is heading for
WEAK = 1e-6  # curvature per row, below which a coordinate may be running off
COLLAPSES = (
    "Wherever the search starts, a component collapses on a few close or tied rows, or loses its weight. "
    "Try fewer components, shared parameters, or resolution if the values were rounded."
)
ADVICE = "Look for a lone outlier or a value that many rows share, and give resolution if the values were rounded."
UNSEEN = 1e-6  # the share of a component's rows that are observed, below which it has none
ONLY_CENSORED = (
    "Only censored rows belong to component {}, so the data gives its weight but not its parameters. "
    "If those are units that never fail, use th.cured in its place."
)


def find_mixture(objective: Objective, groups: Ints, solve: Callable[[Objective, Ints], Estimates]) -> Estimates:
    """Return `verdict.find_maximum` for a mixture. That function is `solve`, which fits the limits."""
    recorder = Recorder(objective)
    batches = list(search_mixture(objective, groups))
    if not batches:
        return recorder.result
    assert isinstance(objective.mixture, Likelihood)
    places = Places(objective.mixture)
    found = batches[0].joined(*batches[1:])
    best = _best_whole(objective, found.pick(found.dropped == KEEPS_ALL))
    groups = best.groups
    slack = MARGIN * tolerance(objective.n[groups], best.scores)

    # A component is spare if the fit is as good without it, or if no run keeps them all without a collapse.
    smaller = found.pick(found.dropped != KEEPS_ALL).best(1)
    is_spare = ~(best.scores > smaller.highest(len(objective.n))[groups] + slack)
    spare = np.full(len(objective.n), len(places.components) - 1)
    last_alike = {j: members[-1] for members in places.sets for j in members}
    spare[smaller.groups] = [last_alike[j] for j in smaller.dropped.tolist()]

    is_open = is_spare | ~best.runs.is_peak | best.runs.frail
    is_loose = _loose_components(objective, places, best) & ~is_spare[:, None]
    is_at_limit = np.zeros(len(groups), bool)
    for limit, limiting in objective.limits() if is_open.any() else ():
        component = _component_of(limit, places)
        if limit.vanishing:  # under a prior there is no run without a component, so a ridge is the only sign
            is_wanted = (spare[groups] == component) & (is_spare | (objective is not objective.mixture))
        else:
            is_wanted = is_loose[:, component] if component is not None else ~is_spare
        is_wanted = is_wanted & is_open & ~is_at_limit
        if is_wanted.any():
            theirs = solve(limiting, groups[is_wanted])
            wins = is_wanted & (theirs.status[groups] <= Status.BOUNDARY)
            wins &= theirs.loglik[groups] >= best.scores - slack
            _record_limit(recorder, groups[wins], limit, theirs, places)
            is_at_limit |= wins
    if recorder.result.messages is not None:
        recorder.result.messages[groups[is_at_limit & (best.scores == -np.inf)]] += f" {ADVICE}"
    _record_the_rest(recorder, best.pick(~is_at_limit))
    return recorder.result


def _best_whole(objective: Objective, found: Found) -> Found:
    """Return each group's best run. A peak wins a tie with a plateau."""
    slack = tolerance(objective.n[found.groups], found.scores)
    best = found._replace(scores=found.scores + slack * found.runs.is_peak).best(1)
    return best._replace(scores=np.where(best.scores > -np.inf, best.runs.value, -np.inf))


def _loose_components(objective: Objective, places: Places, best: Found) -> Bools:
    """Return which components have a part in a direction without curvature, as (groups, components)."""
    curvatures, axes = np.linalg.eigh(np.nan_to_num(information(best.runs.sums, objective.size), posinf=0, neginf=0))
    is_weak = curvatures < WEAK * objective.n[best.groups, None]
    parts: Floats = (axes**2 * is_weak[:, None]).sum(axis=2)
    return np.column_stack([parts[:, places.free(j)].sum(axis=1) > 0.01 for j in range(len(places.components))])


def _component_of(limit: Limit, places: Places) -> int | None:
    """Return the component whose parameters run off in a limit, or None if they are shared ones."""
    owners = (places.components.owner(name)[1] for name, rule in limit.params.items() if not isinstance(rule, str))
    return next((owner for owner in owners if owner is not None), None)


def _record_limit(recorder: Recorder, groups: Ints, limit: Limit, theirs: Estimates, places: Places) -> None:
    if not len(groups):
        return
    recorder.boundary(groups, limit, theirs)
    result = recorder.result
    result.limits.append(ReachedLimit(limit, np.isin(np.arange(len(result.status)), groups), theirs))
    weights = [result.params[name][groups] for name in places.components.weights if name in result.params]
    spare_counts = np.sum(np.equal(weights, 0), axis=0) if weights else np.zeros(len(groups), int)
    count = len(places.components)
    for group, spare_count in zip(groups.tolist(), spare_counts.tolist(), strict=True):
        if spare_count:
            result.mark(group, Status.BOUNDARY, too_many(count, count - spare_count))


def _record_the_rest(recorder: Recorder, best: Found) -> None:
    """Record the groups in which no limit has won."""
    objective, runs, groups = recorder.model, best.runs, best.groups
    is_suspect = runs.is_peak & runs.frail
    if is_suspect.any():
        is_false = is_false_peak(objective, runs.pick(is_suspect), groups[is_suspect])
        runs.state[is_suspect] = np.where(is_false, State.FLAT, State.PEAK)
    has_collapsed = (best.scores == -np.inf) & ~runs.is_infeasible & (objective.causes(groups) == "")
    is_peak = runs.is_peak & (best.scores > -np.inf)
    if is_peak.any():
        record_peaks(recorder, groups[is_peak], runs.pick(is_peak))
    if has_collapsed.any():
        recorder.result.mark(groups[has_collapsed], Status.NO_MAXIMUM, COLLAPSES)
    is_failed = ~is_peak & ~has_collapsed
    if is_failed.any():
        record_failures(recorder, groups[is_failed], runs.pick(is_failed))
        _explain_unseen(recorder, groups[is_failed], runs.points[is_failed])


def _explain_unseen(recorder: Recorder, groups: Ints, points: Floats) -> None:
    """Reword the failures in which a component holds only censored rows, as units that never fail do."""
    model, result = recorder.model.mixture, recorder.result
    assert isinstance(model, Likelihood)
    memberships, _, observed, *_ = component_totals(model, points, groups)
    is_unseen = (observed < UNSEEN * memberships) & (memberships > UNSEEN * model.n[groups, None])
    for group, unseen in zip(groups.tolist(), is_unseen, strict=True):
        if unseen.any() and not unseen.all():
            result.mark(group, Status(result.status[group]), ONLY_CENSORED.format(unseen.argmax() + 1))
