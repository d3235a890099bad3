"""The ends of likelihood intervals, for any quantity ψ and for many problems at once.

An end is the extreme of ψ where the signed root r = √(2·(ℓ̂ − ℓ)) is at most z. The Newton solver climbs ψ against a
penalty on r, whose threshold is moved until r has the wanted value. That value is z less the correction that makes
r* = r + log(u/r)/r, which is normal to third order.
"""

from typing import Any, NamedTuple

import numpy as np

from thetahat.inference.likelihood.ascent import STIFFNESS, UNBOUNDED, Ascent
from thetahat.inference.likelihood.corrections import largest_correction
from thetahat.inference.likelihood.region import Optimum, extremes
from thetahat.inference.likelihood.scores import Scores
from thetahat.inference.targets import Target

ROUNDS = 20
SETTLED, LOST = 2e-5, 0.02  # misses in r
TRUST = (1, 1, 1, 1, 0.5, 0.5, 0.5, 0.25)  # in each round's correction, which few rows can make erratic
NEAREST = 0.1  # the least r at which the correction is more than rounding
FAR = 1e4  # spreads of the data
HUGE, ROUNDING, STEEP = 1e300, 1e-10, 20


class Aim(NamedTuple):
    """Where the ends of P problems lie: at r* = z in those that are `modified`, and otherwise at r = `radii`."""

    z: float
    radii: np.ndarray
    modified: np.ndarray
    scores: Scores | None  # if any is modified
    is_unreached: np.ndarray  # where no maximum exists, so that the region runs off to infinity


def ends(model: Any, optimum: Optimum, target: Target, sides: np.ndarray, aim: Aim) -> tuple[np.ndarray, np.ndarray]:
    """Return the ends as (sides, problems), and in which problems r* could be found. A side is −1 or 1.

    An end that the search loses is NaN.
    """
    search = _Search(model, optimum, target, sides, aim, explores=False)
    found = search.run().reshape(len(sides), -1)
    if aim.is_unreached.any() and not target.is_parameter:  # an endless region can hide a far part from one start
        again = _Search(model, optimum, target, sides, aim, explores=True).run().reshape(len(sides), -1)
        found = sides[:, None] * np.fmax(sides[:, None] * found, sides[:, None] * again)
    return found, search.corrected.reshape(len(sides), -1).max(axis=0)


class _Search:
    """The penalty's threshold for each end, and which ends are still `live`.

    If it `explores`, it seeks only the unreached ones, and starts from the best of many directions.
    """

    def __init__(
        self, model: Any, optimum: Optimum, target: Target, sides: np.ndarray, aim: Aim, explores: bool
    ) -> None:
        self._optimum, self._target, self._scores = optimum, target, aim.scores
        self._modified = np.tile(aim.modified, len(sides))
        self._ascent = ascent = Ascent(model, optimum, target, sides)
        count, (self._first, self._unit) = len(ascent.groups), ascent.rescale()
        is_usable = np.isfinite(ascent.centres).all(axis=1)
        self._is_unreached, self._reach = np.tile(aim.is_unreached, len(sides)), np.minimum(model.reach, FAR)
        is_usable &= self._is_unreached | (not explores)
        self._is_sought = is_usable
        is_level = is_usable & (self._unit <= ROUNDING * abs(self._first))
        is_steep = ascent.rate > STEEP  # as a probability is, far in a tail
        if (is_hard := is_level | (is_usable & (is_steep | explores))).any():
            ascent.move(is_hard, extremes(model, optimum, target, sides, aim.radii).reshape(count, -1))
            self._first, self._unit = ascent.rescale()
            is_level &= self._unit <= ROUNDING * abs(self._first)
        self._aim, self._wanted = np.full(count, aim.z), np.tile(aim.radii, len(sides))  # r*, and the r that gives it
        self._threshold = self._wanted**2 - 0.25 / STIFFNESS / self._wanted
        self._largest = largest_correction(model.n[ascent.groups], model.size)
        self._last = np.full((2, count), np.nan)  # r and r* in the round before
        self._was_slack, self._is_far = np.zeros((2, count), bool)
        self.live, self.corrected = np.flatnonzero(is_usable & ~is_level & (self._unit > 0)), np.zeros(count, bool)
        self._misses = np.zeros(len(self.live))

    def run(self) -> np.ndarray:
        for turn in range(ROUNDS):
            if not len(self.live):
                break
            self._advance(turn)
        return np.where(self._is_sought, self._values(), np.nan)

    def _advance(self, turn: int) -> None:
        ascent, live, threshold = self._ascent, self.live, self._threshold
        sums, (value, slope) = ascent.maximize(live, threshold), ascent.rescale()
        square = 2 * np.maximum(self._optimum.height[ascent.groups[live]] - sums[:, 0], 0)
        is_slack, r, change = square < threshold[live] - 1e-6, np.sqrt(square), abs(value - self._first)
        own = self._modified[live] & ~is_slack & (r > NEAREST / 2)
        if self._scores and own.any() and turn < len(TRUST):
            correction = ascent.correction(self._scores, live[own], sums[own], r[own])
            self._correct(live[own], r[own], correction, TRUST[turn])
        # ψ is pushed in proportion to the likelihood's slope, so that it rests at a known excess over the threshold.
        ascent.balance(live[~is_slack], sums[~is_slack], r[~is_slack])
        wanted = self._wanted[live]
        excess = 0.25 / STIFFNESS / wanted if turn < len(TRUST) else square - threshold[live]
        threshold[live] = np.where(is_slack, threshold[live], wanted**2 - excess)
        is_runaway = ~(slope * ascent.distance() < 1e-3 * change) & (change > UNBOUNDED * self._unit)
        self._is_far[live] = is_runaway[live] & (is_slack | (abs(value[live]) > HUGE))
        self._drop_finished(is_slack, np.where(is_slack, np.inf, abs(r - wanted) + (ascent.distance()[live] == 0)))

    def _correct(self, at: np.ndarray, r: np.ndarray, correction: np.ndarray, trust: float) -> None:
        """Move the wanted r by a secant step towards the aim of r*."""
        aim, wanted = self._aim, self._wanted
        modified = r + correction.clip(-self._largest[at], self._largest[at])
        slope = (modified - self._last[1, at]) / (r - self._last[0, at])
        slope = np.where(slope > 0, slope.clip(0.3, 2), 1)
        self._last[:, at] = r, modified
        wanted[at] += trust * np.nan_to_num(r + (aim[at] - modified) / slope - wanted[at])
        self.corrected[at[np.isfinite(correction)]] = True
        crossing = at[(wanted[at] < -NEAREST) & (aim[at] > 0)]  # this end lies on the estimate's other side
        self._ascent.turn_round(crossing)
        self._last[:, crossing] = np.nan
        for each in (aim, wanted, self._first):
            each[crossing] *= -1
        wanted[at] = np.maximum(wanted[at], NEAREST)

    def _drop_finished(self, is_slack: np.ndarray, misses: np.ndarray) -> None:
        """An end is open if the penalty has twice failed to hold it, or once if it has gone far."""
        is_open = is_slack & (self._was_slack | self._is_far)[self.live]
        self._was_slack[self.live] = is_slack
        self.live, self._misses = (each[~(is_open | (misses < SETTLED))] for each in (self.live, misses))

    def _values(self) -> np.ndarray:
        ascent, shape = self._ascent, (-1, len(self._target.groups), self._ascent.points.shape[1])
        values, start = (self._target.value(each.reshape(shape)).ravel() for each in (ascent.points, ascent.centres))
        values[self.live[self._misses > LOST]] = np.nan
        if self._target.is_parameter:
            has_left = (abs(ascent.points - ascent.centres)[:, : len(self._reach)] > self._reach).any(axis=1)
            self._is_far |= self._is_unreached & (self._was_slack | has_left)
        has_vanished = self._was_slack & (abs(values) < 1e-9 * abs(start))
        return np.where(has_vanished, 0, np.where(self._is_far, ascent.signs * np.inf, values))
