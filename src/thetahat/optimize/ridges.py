"""Shortcuts for runs that head for a limiting family, which would otherwise take hundreds of steps from every start.

They are only taken in a hasty search. If no limit then wins, the search is made again without them.
"""

import numpy as np

from thetahat.models.objective import Objective
from thetahat.optimize.diagnosis import FAR
from thetahat.optimize.newton import COARSE, Runs, maximize
from thetahat.typing import Bools, Floats, Ints

ONE_RIDGE = 1e-4  # how far apart in value, per row, runs may give up on the same ridge
RESUMED_STEPS = 12
FIRST_STEP = 0.03  # short, so that a run regains the ridge before it moves along it


def towards_a_limit(model: Objective, runs: Runs, groups: Ints) -> Bools:
    """Return the groups in which every run has gone far, met no wall, and levelled off or given up at one value.

    This is only for a model with one smooth limit. Beside several, or a non-smooth one, there are often peaks as well.
    """
    is_on_ridge = (runs.is_flat | runs.is_stuck) & ~runs.walled
    if np.count_nonzero(is_on_ridge):
        is_on_ridge &= abs(runs.travel).max(axis=2, initial=0) > FAR / 2
        is_on_ridge &= runs.value >= runs.value.max(axis=0) - ONE_RIDGE * model.n[groups]
    found = np.all(is_on_ridge | runs.is_infeasible, axis=0) & np.any(is_on_ridge, axis=0)
    if found.any() and not _has_one_smooth_limit(model):
        found[:] = False
    return found


def _has_one_smooth_limit(model: Objective) -> bool:
    limiting = [objective for _, objective in model.limits()]
    return len(limiting) == 1 and not limiting[0].nonsmooth


def resumed(model: Objective, rough: Runs, groups: Ints) -> tuple[Ints, Runs] | None:
    """Take up, on all rows, a ridge that was too long for the `rough` runs on a subsample.

    Returns the places in `groups` of those that go on along it, and their runs; or None if none does. Where more rows
    put a peak on the ridge, they turn the run round. Runs that levelled off are left to start afresh: so near the
    limit, all rows can draw them in although a peak lies before it.
    """
    last = rough.highest(rough.value)
    if not np.count_nonzero(last.spent):
        return None
    places = np.flatnonzero(last.spent & towards_a_limit(model, rough, groups))
    if not len(places):
        return None
    last = last.pick(places)
    starts = last.points[None]
    runs = maximize(model.sums, starts, groups[places], model.n, model.reach, RESUMED_STEPS, COARSE, FIRST_STEP)
    goes_on = _goes_on(runs.pick(0), last.travel)
    if not goes_on.any():
        return None
    return places[goes_on], runs._replace(origins=last.origins[None]).of_groups(goes_on)


def _goes_on(runs: Runs, earlier: Floats) -> Bools:
    """Return whether each run has kept to the direction of its `earlier` travel, and is still heading that way."""
    k = runs.steps.shape[1]
    has_advanced = np.vecdot(runs.travel, earlier) > 0
    is_advancing = np.vecdot(runs.steps, earlier[:, :k]) > 0
    none_turned_back = (runs.travel * np.sign(earlier) > -1).all(axis=1)
    return runs.spent & ~runs.walled & has_advanced & is_advancing & none_turned_back
