"""Turns runs into estimates: the best verified peak, a limit that beats it, or the reason why there is neither."""

import numpy as np

from thetahat.models.objective import Objective, information
from thetahat.optimize import diagnosis as failures
from thetahat.optimize import edges, ridges
from thetahat.optimize.estimates import Estimates, ReachedLimit, Status
from thetahat.optimize.newton import Runs
from thetahat.optimize.recorder import Recorder
from thetahat.optimize.search import search, tolerance
from thetahat.optimize.step import ESCAPED, FLAT, INFEASIBLE, PEAK

NEAR_A_LIMIT = 1e-3  # log-likelihood per row


def find_maximum(model: Objective, groups: np.ndarray | None = None) -> Estimates:
    """For the given groups, or all that have rows. The others' entries are left as NaN."""
    recorder = Recorder(model)
    for batch, runs in search(model, model.n.nonzero()[0] if groups is None else groups, is_hasty=True):
        if len(doubted := _judge(recorder, batch, runs, is_hasty=True)):
            for some, thorough in search(model, doubted):
                _judge(recorder, some, thorough, is_hasty=False)
    return recorder.result


estimate = find_maximum


def _judge(recorder: Recorder, groups: np.ndarray, runs: Runs, is_hasty: bool) -> np.ndarray:
    """Records the groups, but for those that a hasty search sent towards a limit in vain, which it returns."""
    model, is_peak = recorder.model, runs.state == PEAK
    peaks = np.where(is_peak, runs.value, -np.inf)
    best = runs.highest(peaks)
    is_far = abs(best.points - best.origins) > failures.FAR  # may be rounding on a plateau: must beat the limits
    is_open = ~is_peak & ((runs.state != INFEASIBLE) | (best.state != PEAK))
    if not (np.count_nonzero(is_open) or np.count_nonzero(is_far)):
        _converged(recorder, groups, best)
        return groups[:0]
    # Runs that neither peak nor level off are climbing a spike, which only counts where nothing else exists.
    plateaus = np.where((runs.state == FLAT) | ((runs.state == ESCAPED) & model.is_bounded), runs.value, -np.inf)
    peak = peaks.max(axis=0)
    to_beat = np.maximum(peak, plateaus.max(axis=0))
    slack = tolerance(model.n[groups], to_beat)
    converged = (peak > -np.inf) & (peak >= to_beat - slack)
    travel = abs(runs.points - runs.origins)[..., : model.size].max(axis=2, initial=0)
    on_top = (plateaus > -np.inf) & (plateaus >= to_beat - slack)
    lost = runs.highest(np.where(on_top.any(axis=0), np.where(on_top, -travel, -np.inf), runs.value))
    # A run that levels off near where it began is on a ridge. A limit at the end of that ridge is no better.
    on_ridge = ~converged & (on_top & (travel < failures.FAR / 2)).any(axis=0)
    bar = to_beat + np.where(on_ridge, 50, -50) * slack
    reached = _limits(recorder, groups, runs, is_open.any(axis=0) | is_far.any(axis=1), bar, peak > -np.inf)
    if (chosen := converged & ~reached).any():
        _converged(recorder, groups[chosen], best.pick(chosen))
    failed = ~converged & ~reached
    doubted = failed & (is_hasty and failed.any() and ridges.towards_a_limit(model, runs, groups))
    if (chosen := failed & ~doubted).any():
        _failed(recorder, groups[chosen], lost.pick(chosen))
    return groups[doubted]


def _converged(recorder: Recorder, groups: np.ndarray, runs: Runs) -> None:
    model = recorder.model
    recorder.record(groups, runs.points, *model.report(runs.points), np.linalg.inv(information(runs.sums, model.size)))
    recorder.result.status[groups], recorder.result.loglik[groups] = Status.CONVERGED, runs.value
    if nonsmooth := model.nonsmooth:
        se = recorder.se[groups[:, None], nonsmooth] = model.nonsmooth_se(runs.points, groups)
        recorder.cov[groups[:, None], nonsmooth, nonsmooth] = se**2
    if model.edges and runs.on_edge.any():
        _on_an_edge(recorder, groups[runs.on_edge], runs.pick(runs.on_edge))


def _on_an_edge(recorder: Recorder, groups: np.ndarray, runs: Runs) -> None:
    """The errors are those along the edge. A parameter that the edge holds in place has none."""
    is_held = edges.held_by_edges(recorder.model, runs, groups)
    values, se = recorder.values[groups], recorder.se[groups]
    recorder.values[groups] = np.where(is_held & (abs(values) < se), 0, values)
    recorder.se[groups] = np.where(is_held, np.nan, se)
    recorder.cov[groups] = np.where(is_held[:, None] | is_held[..., None], np.nan, recorder.cov[groups])
    names = " or ".join(recorder.model.edges)
    recorder.result.mark(
        groups, Status.BOUNDARY, f"The likelihood is highest with {names} at an end of its range in some rows."
    )


def _failed(recorder: Recorder, groups: np.ndarray, runs: Runs) -> None:
    values, jacobian = recorder.model.report(runs.points)
    found = failures.diagnose(recorder.model, groups, runs, values, jacobian)
    recorder.record(groups, runs.points, found.values, jacobian, found.cov)
    recorder.se[groups] = np.where(found.known, recorder.se[groups], np.nan)
    recorder.cov[groups] = np.where(found.known[:, None] & found.known[..., None], recorder.cov[groups], np.nan)
    recorder.result.loglik[groups] = found.loglik
    recorder.result.discount(groups, found.undetermined)
    recorder.result.mark(groups, found.status, found.messages)


def _limits(
    recorder: Recorder, groups: np.ndarray, runs: Runs, unsettled: np.ndarray, bar: np.ndarray, has_peak: np.ndarray
) -> np.ndarray:
    """Records the groups where a limit reaches the `bar`, and says which they are."""
    n, winner, fitted = recorder.model.n[groups], np.full(len(groups), -1), []
    for index, (limit, model) in enumerate(recorder.model.limits()):
        result = find_maximum(model, groups[unsettled])
        value = np.where(result.status <= Status.BOUNDARY, result.loglik, np.nan)[groups]
        below = runs.value <= value + 50 * tolerance(n, value)
        # Without a peak, a limit from which the likelihood rises into a spike is no maximum.
        approached = below & (runs.value > value - NEAR_A_LIMIT * n) & (runs.state != INFEASIBLE)
        wins = (value >= bar) & (has_peak | below.all(axis=0) | approached.any(axis=0))
        winner[wins], bar[wins] = index, (value + tolerance(n, value))[wins]
        fitted.append((limit, result))
    for index, (limit, result) in enumerate(fitted):
        if (winner == index).any():
            recorder.boundary(groups[winner == index], limit, result)
            recorder.result.limits.append(
                ReachedLimit(limit, np.isin(np.arange(len(recorder.values)), groups[winner == index]), result)
            )
    return winner >= 0
