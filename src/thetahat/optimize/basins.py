"""Ends the runs that a limiting family has drawn in, which would otherwise crawl on for hundreds of steps.

Near a limit, the log-likelihood differs from the limit's own in proportion to a distance that the family declares
(`families.limits.Approach`). The sign of that slope says whether the limit is a local maximum: it is the score test of
Cheng and Iles (Embedded models in three-parameter distributions, 1990). If it is one, a run that is near and still
closing in can only end there.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from thetahat.families.limits import Limit
from thetahat.models.objective import Objective, value_of
from thetahat.optimize.estimates import Estimates, Status
from thetahat.optimize.newton import Endings, Watch, tolerance
from thetahat.optimize.step import State
from thetahat.typing import Bools, Floats, Ints

NEAR = 0.03  # the distance within which a limit that is a local maximum leaves no room for another
RIVAL = 5.0  # the distance within which a limit with a corner may be higher than a peak that every start finds
PROBES = (1e-5, 1e-4)  # the distances at which its slope is measured
IN_PROPORTION = (5, 30)  # the ratio of the two falls, which is 10 for a slope and 100 for a parabola

# After how many steps the runs are looked at again. Most have found their peak before the first look.
INTERVAL, COSTLY_INTERVAL = 4, 2


class _Test(NamedTuple):
    """What is known of one limit, for each group."""

    is_done: Bools
    value: Floats  # its log-likelihood, or NaN unless it is a local maximum


class Basins:
    """The limits of a model as ends of its runs. Each is fitted and tested only once a run comes near.

    Args:
        model: The objective of all the rows.
        fit_limit: Returns a limit's estimates for these groups at least, or None if the model cannot reach it.
    """

    def __init__(self, model: Objective, fit_limit: Callable[[Limit, Ints], Estimates | None]) -> None:
        self._model = model
        self._fit_limit = fit_limit
        self._tests: dict[Limit, _Test] = {}

    def watch(self, searched: Objective, is_costly: bool) -> Watch:
        """Return the watch over runs on the model itself or on a subsample of it."""
        has_all_rows = searched is self._model

        def endings(points: Floats, trials: Floats, values: Floats, groups: Ints) -> Endings:
            return self._endings(points, trials, values, groups, has_all_rows)

        return Watch(COSTLY_INTERVAL if is_costly else INTERVAL, endings)

    def draws_in(self, limit: Limit, groups: Ints) -> Bools:
        """Return the groups in which a run has come near this limit, and it has proved a local maximum."""
        return ~np.isnan(self._tests[limit].value[groups]) if limit in self._tests else np.zeros(len(groups), bool)

    def is_beside_a_corner(self, points: Floats, groups: Ints) -> Bools:
        """Return whether each point is so near a limit with a corner that the limit must be fitted too."""
        model, is_beside = self._model, np.zeros(len(points), bool)
        for limit, distance in zip(model.approachable, model.distances_to_limits(points, groups), strict=True):
            is_beside |= limit.has_corner & (distance < RIVAL)
        return is_beside

    def _endings(self, points: Floats, trials: Floats, values: Floats, groups: Ints, has_all_rows: bool) -> Endings:
        model, count = self._model, len(points)
        endings = Endings(np.zeros(count, int), values.copy(), np.zeros(count, bool))
        distances = model.distances_to_limits(np.concatenate([points, trials]), np.concatenate([groups, groups]))
        for limit, distance in zip(model.approachable, distances, strict=True):
            now, next_step = distance[:count], distance[count:]
            places = ((now < NEAR) & (next_step < now)).nonzero()[0]
            if not len(places):
                continue
            top = self._local_maximum(limit, groups[places])
            is_drawn_in = ~np.isnan(top)
            if has_all_rows:  # a run above the limit has found something else
                is_drawn_in &= values[places] <= top + tolerance(model.n[groups[places]], top)
            places, top = places[is_drawn_in], top[is_drawn_in]

            # A limit with a corner is always a local maximum. That is no evidence against a peak that other starts
            # or more rows would find, so its runs only give up.
            is_smooth = not limit.has_corner
            endings.state[places] = State.FLAT if is_smooth else State.STUCK
            endings.at_limit[places] = is_smooth
            if is_smooth or has_all_rows:
                endings.value[places] = top
        return endings

    def _local_maximum(self, limit: Limit, groups: Ints) -> Floats:
        """Return the limit's log-likelihood for each of these groups, or NaN where it is no local maximum."""
        if limit not in self._tests:
            count = len(self._model.n)
            self._tests[limit] = _Test(np.zeros(count, bool), np.full(count, np.nan))
        test = self._tests[limit]
        untested = np.unique(groups[~test.is_done[groups]])
        if len(untested):
            test.is_done[untested] = True
            theirs = self._fit_limit(limit, untested)
            if theirs is not None and len(fitted := untested[theirs.status[untested] == Status.CONVERGED]):
                test.value[fitted] = self._tested(limit, theirs, fitted)
        return test.value[groups]

    def _tested(self, limit: Limit, theirs: Estimates, groups: Ints) -> Floats:
        """Return the limit's log-likelihood where the model's falls away from it in proportion to the distance."""
        model, top = self._model, theirs.loglik[groups]
        probes = [model.near_limit(limit, theirs.params, distance)[groups] for distance in PROBES]
        values = value_of(model.sums(np.concatenate(probes), np.tile(groups, len(PROBES))))
        nearer, farther = top - values.reshape(len(PROBES), -1)
        least, most = IN_PROPORTION
        return np.where((least * nearer < farther) & (farther < most * nearer), top, np.nan)
