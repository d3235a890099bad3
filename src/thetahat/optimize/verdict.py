"""Turns runs into estimates: the best verified peak, a limit that beats it, or the reason why there is neither."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from thetahat.families.limits import Limit
from thetahat.kernels.lazy import cached_property
from thetahat.models.objective import Objective
from thetahat.optimize import ridges
from thetahat.optimize.basins import Basins
from thetahat.optimize.diagnosis import FAR
from thetahat.optimize.estimates import Estimates, ReachedLimit, Status
from thetahat.optimize.newton import Runs, tolerance
from thetahat.optimize.recorder import Recorder
from thetahat.optimize.recording import record_failures, record_peaks
from thetahat.optimize.search import SAME_PLATEAU, Haste, search
from thetahat.typing import Bools, Floats, Ints

FARTHEST = 1e300  # how far a run has gone that was ended at a limit
NEAR_A_LIMIT = 1e-3  # log-likelihood per row
LIMIT_MARGIN = 50  # tolerances, by which a limit's log-likelihood and a run's may differ and still be equal

_fitters: ContextVar[dict[Hashable, _Fitter]] = ContextVar("fitters")  # by `Objective.identity`


def find_maximum(model: Objective, groups: Ints | None = None) -> Estimates:
    """Search for each group's maximum, and return it with its errors and a verdict.

    Args:
        model: What to maximize.
        groups: The numbers of the groups to search, by default all that have rows. The others' entries are NaN.
    """
    shared = _fitters.get(None)
    if groups is None and shared is not None and model.identity() is not None:
        return Recorder(model, _fitter_of(model, shared).fit(model.n.nonzero()[0])).result  # a copy
    own: dict[Hashable, _Fitter] = {}
    estimates = _Fitter(model, own).fit(model.n.nonzero()[0] if groups is None else groups)
    own.clear()  # its fitters refer to it, and would keep the rows until a collection
    return estimates


@contextmanager
def sharing_limits() -> Iterator[None]:
    """Within this, each family is fitted to the same rows once, however many others have it as a limit."""
    token = _fitters.set({})
    try:
        yield
    finally:
        _fitters.get().clear()
        _fitters.reset(token)


def _fitter_of(model: Objective, shared: dict[Hashable, _Fitter]) -> _Fitter:
    """Return the model's fitter, which is among the `shared` ones if the model has an identity."""
    fitter, key = _Fitter(model, shared), model.identity()
    return fitter if key is None else shared.setdefault(key, fitter)


class _Fitter:
    """Fits the groups of one model as they are asked for, each of them once."""

    def __init__(self, model: Objective, shared: dict[Hashable, _Fitter]) -> None:
        self.model = model
        self._shared = shared
        self._is_fitted = np.zeros(len(model.n), bool)

    @cached_property
    def recorder(self) -> Recorder:
        return Recorder(self.model)

    @cached_property
    def limits(self) -> dict[Limit, _Fitter]:
        """The fitter of each limit that the model can reach."""
        return {limit: _fitter_of(limiting, self._shared) for limit, limiting in self.model.limits()}

    def fit(self, groups: Ints) -> Estimates:
        """Return estimates that have these groups, and any that were asked for before."""
        model = self.model
        if model.mixture is not None:
            from thetahat.optimize.mixtures.verdict import find_mixture

            return find_mixture(model, groups, find_maximum)
        if model.has_many_levels:
            from thetahat.optimize.many_levels import find_eliminated_maximum

            if (estimates := find_eliminated_maximum(model)) is not None:
                return estimates

        groups = groups[~self._is_fitted[groups]]
        self._is_fitted[groups] = True
        basins = Basins(model, self._fit_limit)
        for batch, runs in search(
            model, groups, haste=Haste(basins if model.approachable else None, skips_ridges=True)
        ):
            doubted = _judge(self, basins, batch, runs, is_hasty=True)
            if len(doubted):
                for some, thorough in search(model, doubted):
                    _judge(self, basins, some, thorough, is_hasty=False)
        return self.recorder.result

    def _fit_limit(self, limit: Limit, groups: Ints) -> Estimates | None:
        return self.limits[limit].fit(groups) if limit in self.limits else None


class _Standing(NamedTuple):
    """How each group's best peak compares with its other runs."""

    has_peak: Bools
    is_converged: Bools  # whether no plateau is higher than that peak
    to_beat: Floats  # the log-likelihood that a limit needs in order to win
    telling: Runs  # the run that best shows what is wrong, if the group has not converged


def _judge(fitter: _Fitter, basins: Basins, groups: Ints, runs: Runs, is_hasty: bool) -> Ints:
    """Record the verdict on these groups. Returns, unrecorded, those that a hasty search sent to a limit in vain."""
    model, recorder = fitter.model, fitter.recorder
    best = runs.highest(runs.peak_value) if len(runs.state) > 1 else runs.pick(0)
    must_beat_limits = abs(best.travel) > FAR  # such a peak may be rounding on a plateau
    if any(limit.has_corner for limit in model.approachable):
        must_beat_limits |= basins.is_beside_a_corner(best.points, groups)[:, None]
    is_open = ~runs.is_peak
    if np.count_nonzero(is_open):
        is_open &= ~(runs.is_infeasible & best.is_peak)
    if not (np.count_nonzero(is_open) or np.count_nonzero(must_beat_limits)):
        record_peaks(recorder, groups, best)
        return groups[:0]

    standing = _standing(model, groups, runs)
    is_unsettled = np.any(is_open, axis=0) | np.any(must_beat_limits, axis=1)
    is_at_limit = _record_limits(fitter, basins, groups, runs, is_unsettled, standing)

    is_converged = standing.is_converged & ~is_at_limit
    if is_converged.any():
        record_peaks(recorder, groups[is_converged], best.pick(is_converged))

    is_failed = ~standing.is_converged & ~is_at_limit
    is_doubted = np.zeros(len(groups), bool)
    if is_hasty and is_failed.any():
        is_doubted = is_failed & ridges.towards_a_limit(model, runs, groups)
        is_failed &= ~is_doubted
    if is_failed.any():
        record_failures(recorder, groups[is_failed], standing.telling.pick(is_failed))
    return groups[is_doubted]


def _standing(model: Objective, groups: Ints, runs: Runs) -> _Standing:
    """Compare peaks with plateaus. A run that found neither is on a spike, which only counts if nothing else exists."""
    peak = runs.peak_value.max(axis=0)
    plateaus = np.where(runs.is_flat | (runs.is_escaped & model.is_bounded), runs.value, -np.inf)
    highest = np.maximum(peak, plateaus.max(axis=0))
    slack = tolerance(model.n[groups], highest)
    has_peak = peak > -np.inf
    is_converged = has_peak & (peak >= highest - slack)

    # The most telling run reached the highest plateau by the shortest way. Without a plateau it is the highest run.
    distance = abs(runs.travel)[..., : model.size].max(axis=2, initial=0)
    distance[runs.at_limit] = FARTHEST
    is_on_top = (plateaus > -np.inf) & (plateaus >= highest - slack)
    nearness = np.where(is_on_top, -distance, -np.inf)
    telling = runs.highest(np.where(is_on_top.any(axis=0), nearness, runs.value))

    # A limit wins a tie, unless a run levelled off near its start. That is a ridge, and its end is no better.
    is_on_ridge = ~is_converged & (is_on_top & (distance < FAR / 2)).any(axis=0)
    margin = LIMIT_MARGIN * slack
    tie = np.where(is_converged, margin, np.maximum(margin, SAME_PLATEAU * model.n[groups]))
    to_beat = highest + np.where(is_on_ridge, margin, -tie)
    return _Standing(has_peak, is_converged, to_beat, telling)


def _record_limits(
    fitter: _Fitter, basins: Basins, groups: Ints, runs: Runs, is_unsettled: Bools, standing: _Standing
) -> Bools:
    """Fit each limiting family to the unsettled groups, and record those in which one wins. Returns which they are."""
    recorder, n = fitter.recorder, fitter.model.n[groups]
    to_beat = standing.to_beat.copy()
    winner = np.full(len(groups), -1)  # a place in `fitted`
    fitted = []
    is_agreed = (runs.at_limit | runs.is_infeasible).all(axis=0) & runs.at_limit.any(axis=0)  # as good as on a peak
    for place, (limit, limiting) in enumerate(fitter.limits.items()):
        is_asked = np.where(is_agreed, basins.draws_in(limit, groups), is_unsettled)
        theirs = limiting.fit(groups[is_asked])
        fitted.append((limit, theirs))
        value = np.where(is_asked & (theirs.status[groups] <= Status.BOUNDARY), theirs.loglik[groups], np.nan)
        slack = tolerance(n, value)

        # Without a peak, a limit from which the likelihood rises into a spike is no maximum.
        is_below = runs.value <= value + np.maximum(LIMIT_MARGIN * slack, runs.is_flat * SAME_PLATEAU * n)
        approaches = is_below & (runs.value > value - NEAR_A_LIMIT * n) & ~runs.is_infeasible
        is_maximum = standing.has_peak | is_below.all(axis=0) | approaches.any(axis=0)

        wins = (value >= to_beat) & is_maximum
        winner[wins] = place
        to_beat[wins] = (value + slack)[wins]

    for place, (limit, theirs) in enumerate(fitted):
        won = groups[winner == place]
        if len(won):
            recorder.boundary(won, limit, theirs)
            mask = np.isin(np.arange(len(recorder.values)), won)
            recorder.result.limits.append(ReachedLimit(limit, mask, theirs))
    return winner >= 0
