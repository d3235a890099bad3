"""Shortcuts for runs that head for a limit, which would otherwise take hundreds of steps from every start.

They are only taken in a hasty search. If no limit then wins, the search is made again without them.
"""

import numpy as np

from thetahat.models.objective import Objective
from thetahat.optimize.diagnosis import FAR
from thetahat.optimize.newton import COARSE, Runs, maximize
from thetahat.optimize.step import FLAT, INFEASIBLE, STUCK

ONE_RIDGE = 1e-4  # how far apart, per row, runs may give up on the same ridge
RESUMED_STEPS = 12
FIRST_STEP = 0.03  # short, so that a run regains the ridge before it moves along it


def towards_a_limit(model: Objective, runs: Runs, groups: np.ndarray) -> np.ndarray:
    """The groups in which every run has gone far, in the open, and levelled off or given up at one height.

    Only for a model with one smooth limit. Beside several, or one with corners, there are often peaks as well.
    """
    is_on = ((runs.state == FLAT) | (runs.state == STUCK)) & ~runs.walled
    if np.count_nonzero(is_on):
        is_on &= abs(runs.points - runs.origins).max(axis=2, initial=0) > FAR / 2
        is_on &= runs.value >= runs.value.max(axis=0) - ONE_RIDGE * model.n[groups]
    found = (is_on | (runs.state == INFEASIBLE)).all(axis=0) & is_on.any(axis=0)
    return found & (found.any() and [bool(limit.nonsmooth) for _, limit in model.limits()] == [False])


def resumed(model: Objective, rough: Runs, groups: np.ndarray) -> tuple[np.ndarray, Runs] | None:
    """Takes up, on all rows, a ridge that was too long for a subsample's runs. Gives the places of the groups that go
    on along it: where more rows put a peak on the ridge, they turn the run round.

    Runs that levelled off start afresh: so near the limit, all rows can draw them in although a peak lies before it.
    """
    last = rough.highest(rough.value)
    if not np.count_nonzero(last.spent):
        return None
    places = np.flatnonzero(last.spent & towards_a_limit(model, rough, groups))
    if not len(places):
        return None
    last = last.pick(places)
    runs = maximize(
        model.sums, last.points[None], groups[places], model.n, model.reach, RESUMED_STEPS, COARSE, FIRST_STEP
    )
    kept = _goes_on(runs.pick(0), last.points - last.origins)
    return (places[kept], runs._replace(origins=last.origins[None]).pick(slice(None), kept)) if kept.any() else None


def _goes_on(runs: Runs, travel: np.ndarray) -> np.ndarray:
    """Whether each run has kept to the way that it had travelled, and is still heading that way."""
    moved, k = runs.points - runs.origins, runs.steps.shape[1]
    is_onward = (np.vecdot(moved, travel) > 0) & (np.vecdot(runs.steps, travel[:, :k]) > 0)
    return runs.spent & ~runs.walled & is_onward & (moved * np.sign(travel) > -1).all(axis=1)
