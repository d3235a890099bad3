"""Chooses where to maximize from: the model's starts, more where they leave doubt, and a subsample before all rows."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from thetahat.models.likelihood import Likelihood
from thetahat.models.objective import Objective, information
from thetahat.optimize import edges, ridges, step
from thetahat.optimize.basins import Basins
from thetahat.optimize.newton import COARSE, FINE, SLIGHT, Runs, Watch, maximize, tolerance
from thetahat.optimize.nonsmooth import pattern_search
from thetahat.optimize.step import State
from thetahat.optimize.surrogate import Surrogate
from thetahat.typing import Bools, Floats, Ints

SAME_PEAK = 100  # tolerances, within which two runs have reached the same value
SAME_PLATEAU = 4 * SLIGHT  # per row
INFLECTION, ONWARD_STEPS = 1e-5, 25  # the firmness below which a peak may be one, and the patience to get past it
NUDGE = 0.1  # in working coordinates
TRACELESS = 1e-10  # a last step this short leaves the Hessian as it is at the peak
COSTLY = 100_000  # rows, from which a pass costs more than a search of a subsample
ROUGH, SURROGATE_STEPS = 1e-3, 10  # the precision of a surrogate's peak, and the patience for it
TRUSTED = 0.3  # how far a surrogate may move a peak
NEAR_THE_START = 0.9  # as a share of each coefficient's start
FEW_TO_POLISH = 4096  # rows of a single fit, which are never read in blocks
PLAUSIBLE = 0.02  # how far, per row, a run on a subsample may trail the best and still be followed up


class Batch(NamedTuple):
    """Some groups that needed equally many runs."""

    groups: Ints
    runs: Runs  # (starts, groups)


class Haste(NamedTuple):
    """The shortcuts that a search takes on its way to a limit."""

    basins: Basins | None = None  # which end the runs that a limit has drawn in
    skips_ridges: bool = False  # whether to take those of `ridges`, which `verdict` may have to undo
    is_rough: bool = False  # whether the rows are a subsample, whose inflections may be peaks of all the rows

    def watch(self, model: Objective, is_costly: bool = False) -> Watch | None:
        return self.basins.watch(model, is_costly) if self.basins else None


THOROUGH = Haste()


def search(model: Objective, groups: Ints, is_part: bool = False, haste: Haste = THOROUGH) -> Iterator[Batch]:
    """Yield the groups in batches, each with all its runs. It is for `verdict` to say what the runs mean.

    Args:
        model: What to maximize.
        groups: The numbers of the groups to search.
        is_part: Whether the model has only some groups of a larger one.
        haste: The shortcuts to take.
    """
    apart = model.apart(groups)
    if apart is not None and apart.any():
        portable = haste._replace(basins=None)  # which number the groups of the whole model
        yield from _merged(model.where_they_lie(partial(_search_part, portable), groups[apart]))
        groups = groups[~apart]
    if not len(groups):
        return

    is_small = not is_part and len(model.n) == 1 and model.n[0] <= FEW_TO_POLISH and not model.is_summarised
    for batch, runs in _subsample_first(model, groups, haste):
        if not (is_small or model.is_quadratic):
            _polish(model, runs, batch)
        if model.edges:
            runs = edges.with_edge_runs(model, runs, batch)
        yield Batch(batch, runs)


def _search_part(haste: Haste, model: Objective, groups: Ints) -> list[Batch]:
    """Search a model that has these groups alone, and so numbers them from 0."""
    batches = search(model, np.arange(len(groups)), is_part=True, haste=haste)
    return [Batch(groups[places], runs) for places, runs in batches]


def _merged(found: list[list[Batch]]) -> Iterator[Batch]:
    """Merge the batches that have equally many runs, since each may cost a pass over the rows for the limits."""
    by_starts: dict[int, list[Batch]] = {}
    for batch in itertools.chain.from_iterable(found):
        by_starts.setdefault(len(batch.runs.state), []).append(batch)
    for alike in by_starts.values():
        groups = np.concatenate([batch.groups for batch in alike])
        yield Batch(groups, Runs.joined(*(batch.runs for batch in alike), axis=1))


def _subsample_first(model: Objective, groups: Ints, haste: Haste) -> Iterator[Batch]:
    """Try the many starts on the smallest subsample, and follow up only the best on each larger set of rows."""
    thin = model.thinned()
    if thin is None:
        yield from _multistart(model, groups, haste)
        return
    for batch, rough in _subsample_first(thin, groups, haste._replace(is_rough=True)):
        yield from _follow_up(model, thin, batch, rough, haste)


def _multistart(model: Objective, groups: Ints, haste: Haste) -> Iterator[Batch]:
    """Run from the model's starts, and from its restarts too in the groups that those leave in doubt."""
    runs = _run_from(model, model.starts(groups), groups, haste)
    is_doubtful = _is_doubtful(model, runs, groups, haste)
    if not (model.size and np.count_nonzero(is_doubtful)):
        yield Batch(groups, runs)
        return
    if not is_doubtful.all():
        yield Batch(groups[~is_doubtful], runs.of_groups(~is_doubtful))

    doubtful = groups[is_doubtful]
    runs = runs.of_groups(is_doubtful).joined(_run_from(model, model.restarts(doubtful), doubtful, haste))
    if model.has_wide_starts:
        runs = _with_wide_runs(model, runs, doubtful)
    yield Batch(doubtful, runs)


def _is_doubtful(model: Objective, runs: Runs, groups: Ints, haste: Haste) -> Bools:
    """Return the groups in which the first runs may have missed the maximum."""
    if model.single_peak:
        return np.logical_and.reduce(runs.state >= step.STUCK, axis=0)  # or infeasible
    best, n = runs.value.max(axis=0), model.n[groups]
    slack = np.maximum(SAME_PEAK * tolerance(n, best), runs.is_flat * SAME_PLATEAU * n)
    agrees = runs.is_stationary & (runs.value >= best - slack)
    is_doubtful = ~agrees.all(axis=0)
    if haste.skips_ridges and len(runs.state) > 1 and np.count_nonzero(is_doubtful):
        is_doubtful &= ~ridges.towards_a_limit(model, runs, groups)
    return is_doubtful | model.needs_restarts(groups)


def _with_wide_runs(model: Objective, runs: Runs, groups: Ints) -> Runs:
    """Add runs from all over, unless most runs agree on a peak near the user's start.

    Only a higher one counts. So where a curve has several equal fits, as with a sign or an order, the start chooses.
    """
    peaks = runs.peak_value
    best = runs.highest(peaks)
    margin = SAME_PEAK * tolerance(model.n[groups], best.value)
    most_agree = (runs.value >= best.value - margin).mean(axis=0) > 0.5
    is_near = (abs(best.points - runs.origins[0]) < NEAR_THE_START).all(axis=1)
    is_poor = ~(best.is_peak & most_agree & is_near)
    if not is_poor.any():
        return runs

    found = model.wide_starts(groups[is_poor])
    starts = np.full((len(found), *best.points.shape), np.nan)
    starts[:, is_poor] = found
    wide = _run_from(model, starts, groups)
    wide.state[wide.value <= peaks.max(axis=0) + margin] = State.INFEASIBLE
    return runs.joined(wide)


def _follow_up(model: Objective, thin: Objective, groups: Ints, rough: Runs, haste: Haste) -> Iterator[Batch]:
    """Maximize on all the model's rows, from where the `rough` runs on a subsample ended."""
    if haste.skips_ridges and (resumed := ridges.resumed(model, rough, groups)):
        places, runs = resumed
        yield Batch(groups[places], runs)
        others = np.delete(np.arange(len(groups)), places)
        groups, rough = groups[others], rough.of_groups(others)
    if len(groups):
        starts = _worth_following(rough, model.starts(groups), model.n[groups])
        if model.has_plain_peaks and isinstance(thin, Likelihood) and model.n[groups].sum() > COSTLY:
            _improve(model, thin, starts, groups, rough.is_peak)
        precision = 1.0 if model.is_quadratic else COARSE
        runs = _run_from(model, starts, groups, haste, precision, is_costly=True)
        if np.count_nonzero(rough.at_limit):  # that limit was tested on all rows
            runs.take_from(rough, rough.at_limit)
        yield Batch(groups, runs)


def _improve(model: Objective, thin: Likelihood, starts: Floats, groups: Ints, is_peak: Bools) -> None:
    """Move, in place, the starts that are peaks of a subsample to those of its `Surrogate`.

    That takes one pass over all the rows, as a Newton step does, but it also knows the higher derivatives.
    """
    run, place = np.nonzero(is_peak & ~np.isnan(starts[..., 0]))
    if not len(run):
        return
    points, own = starts[run, place], groups[place]
    surrogate = Surrogate(thin, points, own, model.sums(points, own))
    problems = np.arange(len(run))
    found = maximize(surrogate.sums, points[None], problems, model.n[own], model.reach, SURROGATE_STEPS, ROUGH).pick(0)
    is_trusted = found.is_peak & (_largest(found.travel) < TRUSTED)
    starts[run, place] = np.where(is_trusted[:, None], found.points, points)


def _worth_following(rough: Runs, starts: Floats, n: Floats) -> Floats:
    """Return as starts each plausible peak once, and afresh those of the model's own `starts` that found none."""
    is_peak, value = rough.is_peak, rough.value
    is_plausible = value >= rough.peak_value.max(axis=0) - PLAUSIBLE * n

    # These have the axes (one run, another run, groups).
    is_same_peak = is_peak[:, None] & (abs(value[:, None] - value) <= SAME_PEAK * tolerance(n, value))
    is_earlier = np.tri(len(value), k=-1, dtype=bool).T[..., None]
    is_repeat = (is_same_peak & is_earlier).any(axis=0)

    is_followed = is_peak & is_plausible & ~is_repeat
    points = np.where(is_followed[..., None], rough.points, np.nan)
    first = slice(min(len(starts), len(points)))  # the runs that did not come from restarts
    is_retried = ~is_peak & is_plausible & ~rough.at_limit
    points[first] = np.where(is_retried[first, :, None], starts[first], points[first])
    return points


def _run_from(
    model: Objective,
    starts: Floats,
    groups: Ints,
    haste: Haste = THOROUGH,
    precision: float = FINE,
    is_costly: bool = False,
) -> Runs:
    """Maximize from these starts, check any frail peaks, and then search the non-smooth parameters."""
    bounds = model.n, model.reach, model.most_steps, precision
    shortcuts = haste.watch(model, is_costly), model.is_stretched, model.has_plain_peaks
    runs = maximize(model.sums, starts, groups, *bounds, None, *shortcuts)
    if np.count_nonzero(is_weak := (runs.firmness < INFLECTION) & runs.is_peak):
        if model.has_plain_peaks and not haste.is_rough:
            _pass_inflections(model, runs, is_weak, groups)
        _mark_false_peaks(model, runs, groups)
    units = model.nonsmooth_units(groups)
    return runs if units is None else pattern_search(model, runs, groups, units)


def _pass_inflections(model: Objective, runs: Runs, is_weak: Bools, groups: Ints) -> None:
    """Push weak peaks on in the direction of their last step, and replace those that then find a higher peak.

    Newton's method closes in on a level inflection, such as the skew normal's at shape 0, as it does on a peak.
    """
    run, place = is_weak.nonzero()
    weak, own = runs.pick(run, place), groups[place]
    starts = weak.points.copy()
    starts[:, : model.size] += NUDGE * weak.steps / _largest(weak.steps)[:, None]
    again = maximize(model.sums, starts[None], own, model.n, model.reach, ONWARD_STEPS).pick(0)
    is_higher = again.is_peak & (again.value > weak.value + SAME_PEAK * tolerance(model.n[own], weak.value))
    for field, higher in zip(runs, again._replace(origins=weak.origins), strict=True):
        field[run[is_higher], place[is_higher]] = higher[is_higher]


def _mark_false_peaks(model: Objective, runs: Runs, groups: Ints) -> None:
    is_suspect = runs.frail & runs.is_peak
    if np.count_nonzero(is_suspect):
        _, places = is_suspect.nonzero()
        is_false = is_false_peak(model, runs.pick(is_suspect), groups[places])
        runs.state[is_suspect] = np.where(is_false, State.FLAT, State.PEAK)


def is_false_peak(model: Objective, peaks: Runs, groups: Ints) -> Bools:
    """Nudge each run in its weakest direction. A true peak draws it back, and a ridge or a plateau does not."""
    k = model.size
    weakest = np.linalg.eigh(information(peaks.sums, k)).eigenvectors[..., 0]
    starts = peaks.points.copy()
    starts[:, :k] += NUDGE * weakest
    again = maximize(model.sums, starts[None], groups, model.n, model.reach, model.most_steps).pick(0)
    stayed_away = abs(again.points - peaks.points).max(axis=1) > NUDGE / (10 * k**0.5)
    is_level = again.value >= peaks.value - 0.01 * tolerance(model.n[groups], peaks.value)
    return stayed_away & is_level


def _polish(model: Objective, runs: Runs, groups: Ints) -> None:
    """Evaluate each group's best peak once more, in place.

    A run has its Hessian from before its last step. This leaves no trace of where it began, so that standard errors
    do not depend on how the data was read.
    """
    peaks = runs.peak_value
    best = runs.highest(peaks)
    places = np.flatnonzero(best.is_peak & (_largest(best.steps) > TRACELESS))
    if not len(places):
        return
    starts = best.points.take(places, axis=0)[None]
    again = maximize(model.sums, starts, groups[places], model.n, model.reach, 2, 10 * TRACELESS).pick(0)
    is_same = (_largest(runs.points.take(places, axis=1) - again.points) < COARSE) & (peaks[:, places] > -np.inf)
    run, at = np.nonzero(is_same & again.is_peak)
    runs.points[run, places[at]] = again.points[at]
    runs.sums[run, places[at]] = again.sums[at]


def _largest(values: Floats) -> Floats:
    """Return the largest size along the last axis. NumPy is slow to reduce a short axis unless it comes first."""
    return np.maximum.reduce(np.abs(values.T, order="C"), initial=0).T
