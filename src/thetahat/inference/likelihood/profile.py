"""The ends of profile-likelihood intervals, for any quantity ψ and for many problems at once.

An end is the extreme of ψ over the region where r is at most a radius. Each round of the search does three things:

1. It maximises ψ against a penalty on w beyond a threshold (ascent.py).
2. Where the interval is to be that of r* = r + log(u/r)/r (Barndorff-Nielsen, 1986), which is normal to third order,
   it moves the wanted r towards the value at which r* is the normal quantile z.
3. It moves the threshold, so that the next round stops at the wanted r.

An end is found once r is the wanted one. It is *slack* if ψ stopped rising before the penalty began, and it is open
if that lasts.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.inference.likelihood.ascent import UNBOUNDED, Ascent, Reading, resting_excess
from thetahat.inference.likelihood.corrections import largest_correction
from thetahat.inference.likelihood.region import extremes
from thetahat.typing import Bools, Floats, Ints

if TYPE_CHECKING:
    from thetahat.inference.likelihood.optimum import Optimum
    from thetahat.inference.likelihood.scores import Scores
    from thetahat.inference.targets import Target
    from thetahat.models.likelihood import Likelihood

ROUNDS = 20
SETTLED = 2e-5  # the miss in r at which an end is found
LOST = 0.02  # the miss in r at which an end is given up, after the last round
TRUST = (1, 1, 1, 1, 0.5, 0.5, 0.5, 0.25)  # in each round's correction, which few rows can make erratic
LEAST_ROOT = 0.1  # the least r at which the correction is more than rounding
FAR = 1e4  # for a coordinate, in spreads of the data
HUGE = 1e300  # a value of ψ that is about to overflow
ADRIFT = 30  # standard errors; a parameter that is this far out when its search gives up has no bound
RIDGE = 100  # standard errors; only a ridge reaches this far, and a search on one settles by chance
FLAT = 1e-10  # a slope of ψ, relative to its value, that is rounding
STEEP = 20  # the rate at which ψ's slope changes over a standard error, as a probability's does far in a tail


class Aim(NamedTuple):
    """Where the ends of P quantities lie: at r* = z for those that `use_r_star`, and otherwise at r = `radii`."""

    z: float
    radii: Floats
    use_r_star: Bools
    scores: Scores | None  # needed if any uses r*
    lacks_maximum: Bools  # where the region runs off to infinity


class Ends(NamedTuple):
    """What the search found."""

    values: Floats  # (sides, P), and NaN for an end that was lost
    has_r_star: Bools  # (P,): where r* could be worked out


def ends(model: Likelihood, optimum: Optimum, target: Target, sides: Floats, aim: Aim) -> Ends:
    """Return the ends of the target's intervals. A side is −1 for the low end and 1 for the high."""
    found = _Search(model, optimum, target, sides, aim, from_rays=False).run()
    if target.is_parameter or not aim.lacks_maximum.any():
        return found
    # An endless region can hide a far part from one start, so the further of two searches is taken.
    again = _Search(model, optimum, target, sides, aim, from_rays=True).run()
    signs = sides[:, None]
    return Ends(signs * np.fmax(signs * found.values, signs * again.values), found.has_r_star)


class _Search:
    """The state of the search, in arrays with an entry for each end, side after side.

    A search `from_rays` seeks only the ends of fits without a maximum, and starts from the best of many directions.
    """

    def __init__(
        self, model: Likelihood, optimum: Optimum, target: Target, sides: Floats, aim: Aim, *, from_rays: bool
    ) -> None:
        self._optimum = optimum
        self._target = target
        self._scores = aim.scores
        self._use_r_star = np.tile(aim.use_r_star, len(sides))
        self._lacks_maximum = np.tile(aim.lacks_maximum, len(sides))
        self._reach = np.minimum(model.reach, FAR)
        self._ascent = ascent = Ascent(model, optimum, target, sides)
        count = len(ascent.groups)

        self._is_sought = np.isfinite(ascent.centres).all(axis=1)
        if from_rays:
            self._is_sought &= self._lacks_maximum

        # Where ψ's derivatives at the maximum are no guide, the search starts on the region's rim.
        start = ascent.rescale()
        is_flat = self._is_sought & _is_flat(start)
        needs_rays = is_flat | (self._is_sought & ((start.rate > STEEP) | from_rays))
        if needs_rays.any():
            ascent.move(needs_rays, extremes(model, optimum, target, sides, aim.radii).reshape(count, -1))
            start = ascent.rescale()
            is_flat &= _is_flat(start)
        self._start = start

        self._wanted_r_star = np.full(count, aim.z)
        self._wanted_r = np.tile(aim.radii, len(sides))
        self._thresholds = self._wanted_r**2 - resting_excess(self._wanted_r)
        self._largest_correction = largest_correction(model.n[ascent.groups], model.size)
        self._previous_r = np.full(count, np.nan)
        self._previous_r_star = np.full(count, np.nan)
        self._has_r_star = np.zeros(count, bool)
        self._was_slack = np.zeros(count, bool)
        self._is_infinite = np.zeros(count, bool)
        self._is_adrift = np.zeros(count, bool)
        self._live = np.flatnonzero(self._is_sought & ~is_flat & (start.slope > 0))  # the ends not yet finished
        self._misses = np.zeros(len(self._live))  # theirs, in r

    def run(self) -> Ends:
        for number in range(ROUNDS):
            if not len(self._live):
                break
            self._run_round(trust=TRUST[number] if number < len(TRUST) else None)
        by_side = (-1, len(self._target.groups))
        values = np.where(self._is_sought, self._values(), np.nan)
        return Ends(values.reshape(by_side), self._has_r_star.reshape(by_side).max(axis=0))

    def _run_round(self, trust: float | None) -> None:
        """Take the three steps. In late rounds, which have no `trust`, the wanted r stays as it is."""
        ascent, live = self._ascent, self._live
        sums = ascent.maximize(live, self._thresholds)
        reading = ascent.rescale()
        w = self._optimum.statistic(sums, ascent.groups[live])
        r = np.sqrt(w)
        is_slack = w < self._thresholds[live] - 1e-6
        change = abs(reading.value - self._start.value)

        is_corrected = self._use_r_star[live] & ~is_slack & (r > LEAST_ROOT / 2)
        if self._scores and trust is not None and is_corrected.any():
            correction = ascent.correction(self._scores, live[is_corrected], sums[is_corrected], r[is_corrected])
            self._move_wanted_r(live[is_corrected], r[is_corrected], correction, trust)

        ascent.balance(live[~is_slack], sums[~is_slack], r[~is_slack])
        wanted = self._wanted_r[live]
        excess = w - self._thresholds[live] if trust is None else resting_excess(wanted)
        self._thresholds[live] = np.where(is_slack, self._thresholds[live], wanted**2 - excess)

        has_levelled_off = reading.slope * ascent.distance() < 1e-3 * change
        is_runaway = ~has_levelled_off & (change > UNBOUNDED * self._start.slope)
        self._is_infinite[live] = is_runaway[live] & (is_slack | (abs(reading.value[live]) > HUGE))
        is_far = ~has_levelled_off & (change > ADRIFT * self._start.slope)
        is_unsettled = (abs(r - wanted) > SETTLED) | (ascent.distance()[live] > RIDGE)
        self._is_adrift[live] = is_far[live] & is_unsettled

        has_not_moved = ascent.distance()[live] == 0
        misses = abs(r - wanted) + np.where(has_not_moved, 1, 0)
        self._drop_finished(is_slack, np.where(is_slack, np.inf, misses))

    def _move_wanted_r(self, ends: Ints, r: Floats, correction: Floats, trust: float) -> None:
        """Move the wanted r of some ends by a secant step, towards where r* is as wanted."""
        largest = self._largest_correction[ends]
        r_star = r + correction.clip(-largest, largest)
        slope = (r_star - self._previous_r_star[ends]) / (r - self._previous_r[ends])
        slope = np.where(slope > 0, slope.clip(0.3, 2), 1)
        self._previous_r[ends], self._previous_r_star[ends] = r, r_star
        self._has_r_star[ends[np.isfinite(correction)]] = True

        secant_root = r + (self._wanted_r_star[ends] - r_star) / slope
        self._wanted_r[ends] += trust * np.nan_to_num(secant_root - self._wanted_r[ends])
        self._cross_the_estimate(ends[(self._wanted_r[ends] < -LEAST_ROOT) & (self._wanted_r_star[ends] > 0)])
        self._wanted_r[ends] = np.maximum(self._wanted_r[ends], LEAST_ROOT)

    def _cross_the_estimate(self, ends: Ints) -> None:
        """Seek these ends on the estimate's other side, where a large correction has put them."""
        self._ascent.turn_round(ends)
        self._previous_r[ends] = self._previous_r_star[ends] = np.nan
        self._wanted_r_star[ends] *= -1
        self._wanted_r[ends] *= -1
        self._start.value[ends] *= -1

    def _drop_finished(self, is_slack: Bools, misses: Floats) -> None:
        """Drop the ends that are found, and those that are open: slack twice running, or once and far away."""
        is_open = is_slack & (self._was_slack | self._is_infinite)[self._live]
        self._was_slack[self._live] = is_slack
        goes_on = ~(is_open | (misses < SETTLED))
        self._live, self._misses = self._live[goes_on], misses[goes_on]

    def _values(self) -> Floats:
        """Return ψ at every end. An open end is the limit that ψ was tending to."""
        ascent = self._ascent
        by_side = (-1, len(self._target.groups), ascent.points.shape[1])
        values = self._target.value(ascent.points.reshape(by_side)).ravel()
        estimates = self._target.value(ascent.centres.reshape(by_side)).ravel()
        values[self._live[self._misses > LOST]] = np.nan

        is_infinite = self._is_infinite
        if self._target.is_parameter:
            moves = abs(ascent.points - ascent.centres)[:, : len(self._reach)]
            is_out_of_reach = (moves > self._reach).any(axis=1)
            is_infinite = is_infinite | self._is_adrift | (self._lacks_maximum & (self._was_slack | is_out_of_reach))
        has_vanished = self._was_slack & (abs(values) < 1e-9 * abs(estimates))
        return np.select([has_vanished, is_infinite], [0, ascent.signs * np.inf], values)


def _is_flat(reading: Reading) -> Bools:
    return reading.slope <= FLAT * abs(reading.value)
