"""Turns runs into estimates: the best verified peak, a limit that beats it, or the reason why there is neither."""

from typing import Any

import numpy as np

from thetahat.model.base import Model, information
from thetahat.solve import failures
from thetahat.solve.estimates import BOUNDARY, CONVERGED, NO_MAXIMUM, NO_ROWS, NOT_CONVERGED, Estimates
from thetahat.solve.newton import Runs
from thetahat.solve.search import search, tolerance
from thetahat.solve.step import ESCAPED, FLAT, INFEASIBLE, PEAK

NEAR_A_LIMIT = 1e-3  # log-likelihood per row


def estimate(model: Model, groups: np.ndarray | None = None) -> Estimates:
    """For the given groups, or all. The others' entries are left as NaN."""
    board = _Board(model)
    if groups is None:
        groups = model.n.nonzero()[0]
        if len(groups) < len(model.n):
            board.result.fail(model.n == 0, NO_MAXIMUM, NO_ROWS)
    for batch, runs in search(model, groups):
        board.judge(batch, runs)
    return board.result


class _Board:
    def __init__(self, model: Model) -> None:
        count, m = len(model.n), len(model.names)
        self.model, self.cov = model, np.full((count, m, m), np.nan)
        self.values, self.se = np.full((2, count, m), np.nan)
        params, se = (dict(zip(model.names, table.T, strict=True)) for table in (self.values, self.se))
        status, loglik = np.full(count, NOT_CONVERGED), np.full(count, np.nan)
        self.result = Estimates(status, params, se, self.cov.__getitem__, loglik, model.size + len(model.corners))

    def judge(self, groups: np.ndarray, runs: Runs) -> None:
        is_peak = runs.state == PEAK
        peaks = np.where(is_peak, runs.value, -np.inf)
        best = runs.highest(peaks)
        is_far = abs(best.points - best.origins) > failures.FAR  # may be rounding on a plateau: must beat the limits
        if np.count_nonzero(is_peak) == is_peak.size and not np.count_nonzero(is_far):
            self._converged(groups, best)
            return
        unsettled = ~is_peak.all(axis=0) | is_far.any(axis=1)
        peak, n = peaks.max(axis=0), self.model.n[groups]
        plateaus = np.where(
            (runs.state == FLAT) | ((runs.state == ESCAPED) & self.model.is_bounded), runs.value, -np.inf
        )
        to_beat = np.maximum(peak, plateaus.max(axis=0))
        slack = tolerance(n, to_beat)
        converged = (peak > -np.inf) & (peak >= to_beat - slack)
        # Runs that neither peak nor level off are climbing a spike, which only counts where nothing else exists.
        lost = runs.highest(np.where(to_beat > -np.inf, plateaus, runs.value))
        reached = self._limits(groups, runs, unsettled, to_beat, peak > -np.inf)
        if (chosen := converged & ~reached).any():
            self._converged(groups[chosen], best.pick(chosen))
        if (chosen := ~converged & ~reached).any():
            self._failed(groups[chosen], lost.pick(chosen))

    def _converged(self, groups: np.ndarray, runs: Runs) -> None:
        self._record(
            groups, runs, *self.model.report(runs.points), np.linalg.inv(information(runs.sums, self.model.size))
        )
        self.result.status[groups], self.result.loglik[groups] = CONVERGED, runs.value
        if corners := self.model.corners:
            se = self.se[groups[:, None], corners] = self.model.corner_se(runs.points, groups)
            self.cov[groups[:, None], corners, corners] = se**2

    def _record(
        self, groups: np.ndarray, runs: Runs, values: np.ndarray, jacobian: np.ndarray, cov: np.ndarray
    ) -> None:
        size = abs(jacobian).max(axis=2, initial=1e-300)  # kept apart, so that a standard error of 1e-200 survives
        jacobian = jacobian / size[..., None]
        cov = jacobian @ cov @ jacobian.mT
        self.values[groups], self.se[groups] = values, size * np.sqrt(cov.diagonal(axis1=1, axis2=2))
        self.cov[groups] = cov * size[..., None] * size[:, None]
        if self.result.points is None:
            self.result.points = np.full((len(self.values), runs.points.shape[1]), np.nan)
        self.result.points[groups] = runs.points

    def _failed(self, groups: np.ndarray, runs: Runs) -> None:
        values, jacobian = self.model.report(runs.points)
        found = failures.diagnose(self.model, groups, runs, values, jacobian)
        self._record(groups, runs, found.values, jacobian, found.cov)
        known = np.isfinite(found.values)
        self.se[groups] = np.where(known, self.se[groups], np.nan)
        self.cov[groups] = np.where(known[:, None] & known[..., None], self.cov[groups], np.nan)
        self.result.loglik[groups] = found.loglik
        self.result.fail(groups, found.status, found.messages)

    def _limits(
        self, groups: np.ndarray, runs: Runs, unsettled: np.ndarray, to_beat: np.ndarray, has_peak: np.ndarray
    ) -> np.ndarray:
        """Records the groups where a limit wins, and says which they are."""
        n, winner = self.model.n[groups], np.full(len(groups), -1)
        bar, fitted = to_beat - 50 * tolerance(n, to_beat), []
        for index, (limit, model) in enumerate(self.model.limits()):
            result = estimate(model, groups[unsettled])
            value = np.where(result.status <= BOUNDARY, result.loglik, np.nan)[groups]
            below = runs.value <= value + 50 * tolerance(n, value)
            # Without a peak, a limit from which the likelihood rises into a spike is no maximum.
            approached = below & (runs.value > value - NEAR_A_LIMIT * n) & (runs.state != INFEASIBLE)
            wins = (value >= bar) & (has_peak | below.all(axis=0) | approached.any(axis=0))
            winner[wins], bar[wins] = index, (value + tolerance(n, value))[wins]
            fitted.append((limit, result))
        for index, (limit, result) in enumerate(fitted):
            if (winner == index).any():
                self._boundary(groups[winner == index], limit, result)
        return winner >= 0

    def _boundary(self, groups: np.ndarray, limit: Any, result: Estimates) -> None:
        values, sources = limit.values(self.model.names, {name: v[groups] for name, v in result.params.items()})
        for at, value in enumerate(values):
            self.values[groups, at] = value
        ours, theirs = list(sources), [list(result.params).index(name) for name in sources.values()]
        self.cov[np.ix_(groups, ours, ours)] = result.cov(groups)[:, theirs][:, :, theirs]
        for at, name in sources.items():
            self.se[groups, at] = result.se[name][groups]
        self.result.loglik[groups] = result.loglik[groups]
        self.result.fail(groups, BOUNDARY, limit.describe(self.model.names))
        self.result.limits.append((limit, np.isin(np.arange(len(self.values)), groups), result))
