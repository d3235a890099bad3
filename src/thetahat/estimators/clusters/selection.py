"""From many starts to the best maximum among them that has no collapsed component."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from thetahat.estimators.clusters.ascent import Peak, coinciding, converge, em_step, leap
from thetahat.estimators.clusters.expectation import Points
from thetahat.estimators.clusters.model import Model
from thetahat.estimators.clusters.runs import Runs
from thetahat.estimators.clusters.sources import Source
from thetahat.estimators.clusters.starts import SMOOTHING
from thetahat.families.mixtures.collapse import FEW, is_collapsed
from thetahat.typing import Bools, Floats

ROUGH = 1e-3  # the tolerance of a maximum that is only compared with others
SAME = 1e-3  # a difference of log-likelihoods within which two maxima count as one
STILL = 2e-3  # a gain in one leap, below which a run stands still
HOPE = 8  # leaps at its latest gain, in which a run must be able to catch up with the leader
MOST_TRIED, MOST_KEPT = 8, 3  # runs that are followed to their end, and those among them that prove sound


class Ranked(NamedTuple):
    """Runs from the highest log-likelihood down."""

    runs: Runs
    logliks: Floats
    gains: Floats  # in each run's last leap


def race(
    points: Points, model: Model, runs: Runs, leaps: int, bar: float = -np.inf, smoothing: Sequence[float] = SMOOTHING
) -> Ranked:
    """Climb from all the starts together, and drop those that die, or cannot reach the `bar`.

    A run that cannot catch up with the leader stops but is kept, as the leader may yet collapse. For that reason too
    a run with a small component sets no pace.
    """
    model = model.hasty()
    for share in smoothing:
        sums, runs = em_step(points, model, runs, share * model.needed)
    logliks, runs = sums.loglik[runs.is_alive], runs.take(runs.is_alive)
    gains, reach = np.full(len(runs), np.inf), np.full(len(runs), 4.0)
    ended: list[Ranked] = []
    pace = bar
    for number in range(leaps):
        if not len(runs):
            break
        sums, runs = leap(points, model, runs, reach)
        logliks, gains = sums.loglik, abs(sums.loglik - logliks)
        is_solid = runs.is_alive & (sums.distinct > np.minimum(FEW * model.needed, len(points) / runs.size / 2)).all(
            axis=1
        )
        pace = max(pace, logliks[is_solid].max(initial=-np.inf))
        prospects = logliks + HOPE * gains + 4 / (1 + number)
        has_hope = runs.is_alive & (prospects > bar)
        has_ended = has_hope & ((gains < STILL) | (prospects <= pace) | (number == leaps - 1))
        ended.append(Ranked(runs.take(has_ended), logliks[has_ended], gains[has_ended]))
        goes_on = has_hope & ~has_ended
        runs, logliks, reach = runs.take(goes_on), logliks[goes_on], reach[goes_on]
    if not ended:
        return Ranked(runs, logliks, logliks)
    logliks = np.concatenate([each.logliks for each in ended])
    order = np.argsort(-logliks, kind="stable")
    gains = np.concatenate([each.gains for each in ended])
    return Ranked(Runs.joined([each.runs for each in ended]).take(order), logliks[order], gains[order])


def best_peak(source: Source, model: Model, ranked: Ranked, best: Peak | None = None) -> Peak | None:
    """Follow the leading runs to their maxima. Return the highest sound one if it is above `best`, and else `best`."""
    tried: list[Runs] = [] if best is None else [best.run]
    kept = 0
    for place, (loglik, gain) in enumerate(zip(ranked.logliks, ranked.gains, strict=True)):
        run = ranked.runs.take([place])
        if best is not None and loglik + 4 * HOPE * gain < best.loglik + SAME:
            continue
        if any(_resembles(run, other) for other in tried):
            continue
        peak = converge(source, model, run, ROUGH)
        tried += [run, peak.run]
        if is_sound(source, model, peak):
            kept += 1
            if best is None or peak.loglik > best.loglik + SAME:
                best = peak
        if kept >= MOST_KEPT or len(tried) >= 2 * MOST_TRIED:
            break
    return best


def _resembles(run: Runs, other: Runs) -> bool:
    """Return whether each component of a lone run is much like one of the other's."""
    if run.size != other.size:
        return False
    sds, other_sds = (np.sqrt(each.covs[0].diagonal(axis1=1, axis2=2)) for each in (run, other))
    apart = np.maximum(abs(run.means[0, :, None] - other.means[0]) / other_sds, abs(sds[:, None] / other_sds - 1))
    in_weight = abs(run.weights[0, :, None] / other.weights[0] - 1)
    return bool(np.maximum(apart.max(axis=2), in_weight).min(axis=1).max() < 0.01)


def is_sound(source: Source, model: Model, peak: Peak) -> bool:
    """Return whether a run has reached a maximum at which every component is a real one."""
    return peak.is_alive and peak.is_settled and not spurious(source, model, peak).any()


def spurious(source: Source, model: Model, peak: Peak) -> Bools:
    """Return which components repeat another, or have collapsed by the rule of `families.mixtures.collapse`."""
    run, sums = peak.run, peak.sums
    if run.size == 1:
        return np.zeros(1, bool)
    distinct = sums.distinct[0]
    rows = np.maximum(sums.n[0], distinct)  # a row with a small weight is a row all the same
    counts = model.needed, model.parameters_of_a_component, rows.sum()
    widths = np.where(model.can_collapse(run.size), _relative_widths(run), np.inf)
    has_collapsed = is_collapsed(rows, distinct, widths, np.zeros(run.size), *counts)
    if has_collapsed.any():  # only then are the gains worth a pass
        has_collapsed = is_collapsed(rows, distinct, widths, source.total(partial(_gains, run)), *counts)
    return has_collapsed | coinciding(run)


def _relative_widths(run: Runs) -> Floats:
    """Return each component's sd over another's where that ratio is least, as a geometric mean over the others."""
    roots, weights = run.roots[0], run.weights[0]
    ratios = np.linalg.inv(roots)[:, None] @ roots
    log_widths = -np.log(np.linalg.eigvalsh(ratios @ ratios.mT)[..., -1]) / 2
    others = weights * (1 - np.eye(run.size))
    return np.asarray(np.exp((others * log_widths).sum(axis=1) / others.sum(axis=1)))


def _gains(run: Runs, points: Points) -> Floats:
    """Return how far the log-likelihood falls without each component, when the others' weights are scaled up."""
    gains = np.zeros(run.size)
    for chunk in points.chunks(run.means.size):
        log_shares = chunk.expected(run).log_shares[0]
        for j in range(run.size):
            left = np.logaddexp.reduce(np.delete(log_shares, j, axis=0))
            gains[j] += (np.log1p(-run.weights[0, j]) - left) @ np.maximum(chunk.weights, 1)
    return gains
