"""Says why a run found no maximum, which of its estimates still hold, and what to try.

The evidence is the way that the run travelled, and the directions in which the likelihood has no curvature where it
ended. A run that went far along such a direction diverges. One that did not sits on a ridge.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from thetahat.models.objective import Objective, hessian_entries, information
from thetahat.optimize.estimates import Status
from thetahat.optimize.newton import SLIGHT, Runs
from thetahat.optimize.stretching import Stretch
from thetahat.typing import Bools, Floats, Ints, Objects

FAR = 6.0  # in working coordinates: a factor of 400, or that many spreads
WEAK, STIFF = 1e-9, 1e6  # curvature per row
NEGLIGIBLE, NOTABLE = 1e-6, 0.05  # a parameter's part in a direction, as a share of the most that it could have
MOST_LISTED = 8


class Failure(IntEnum):
    """The ways in which a run can end without an interior maximum."""

    DIVERGES = 0  # the likelihood levels off as parameters run away
    UNBOUNDED = 1
    SPIKE = 2  # an end of the distribution closes in on an observation
    RIDGE = 3
    IMPOSSIBLE = 4
    LOST = 5
    RESTS = 6  # it diverges in the coordinates, but towards values that the parameters may take


class Explanation(NamedTuple):
    """What the user is told of a failure."""

    status: Status
    template: str


EXPLANATIONS = {
    Failure.DIVERGES: Explanation(
        Status.NO_MAXIMUM, "The likelihood keeps rising as {moves}, so no finite estimate exists. {advice}"
    ),
    Failure.UNBOUNDED: Explanation(Status.NO_MAXIMUM, "The likelihood grows without bound as {moves}. {advice}"),
    Failure.SPIKE: Explanation(
        Status.NO_MAXIMUM,
        "The likelihood keeps rising as an end of the distribution closes in on an observation, "
        "so it has no maximum. {advice}",
    ),
    Failure.RIDGE: Explanation(
        Status.NOT_IDENTIFIED, "The data cannot determine {names}: the likelihood is flat along a line. {advice}"
    ),
    Failure.IMPOSSIBLE: Explanation(
        Status.NOT_CONVERGED,
        "No parameter values were found that make all the data possible. Check the fixed values and the start.",
    ),
    Failure.LOST: Explanation(
        Status.NOT_CONVERGED,
        "The search stopped before it could verify a maximum. Try `start`, `fixed`, or a simpler family.",
    ),
    Failure.RESTS: Explanation(
        Status.BOUNDARY, "The likelihood is highest with {names} at the end of what is possible."
    ),
}
_STATUS_BY_FAILURE = np.array([EXPLANATIONS[failure].status for failure in Failure])


class Move(IntEnum):
    """What one reported parameter does along a failed run."""

    HOLDS = 0
    LOOSE = 1  # it is not determined, but has no clear direction
    RISES = 2
    FALLS = 3
    TO_INFINITY = 4
    TO_MINUS_INFINITY = 5


VERBS = {
    Move.RISES: "rises",
    Move.FALLS: "falls",
    Move.TO_INFINITY: "goes to infinity",
    Move.TO_MINUS_INFINITY: "goes to minus infinity",
}


class Diagnosis(NamedTuple):
    """What can be reported of each failed group."""

    status: Ints
    messages: Objects
    values: Floats  # (groups, names): infinite or NaN where there is no estimate
    known: Bools  # (groups, names): which values have a standard error
    cov: Floats  # (groups, k, k): of the working coordinates, in the directions that are determined
    loglik: Floats
    undetermined: Ints  # how many directions the likelihood does not depend on


class _Terrain(NamedTuple):
    """The likelihood's shape where each run ended. Only a run that levelled off has weak directions."""

    is_weak: Bools  # (groups, k): which principal directions have no curvature
    onto_weak: Floats  # (groups, k, k): the projection onto those
    cov: Floats  # (groups, k, k): the inverse of the information in the others
    is_flat_nonsmooth: Bools  # (groups, nonsmooth)
    heading: Floats  # (groups, k): the part of the run's travel that may go on for ever
    has_gone_far: Bools


def diagnose(model: Objective, groups: Ints, runs: Runs, values: Floats, jacobian: Floats) -> Diagnosis:
    """Explain one failed run of each group. `values` and `jacobian` are `model.report` at the runs' ends."""
    runs, factors = _stretched(model, runs)
    jacobian = jacobian * factors[:, None]
    terrain = _survey(model, groups, runs, np.where((factors > 1).any(axis=1), SLIGHT, WEAK))
    failure = _classify(model, groups, runs, terrain)
    causes = model.causes(groups)

    runs_away = (failure == Failure.DIVERGES) | (failure == Failure.UNBOUNDED)
    slopes = jacobian / abs(jacobian).max(axis=2, keepdims=True, initial=1e-300)
    moves = _moves(model, runs, terrain, runs_away, values, jacobian, slopes)
    is_loose = moves != Move.HOLDS

    # Off a plateau, a parameter holds only if the data is known to pin it down, and it has stopped moving.
    has_stopped = ~(abs(_along(slopes, runs.steps)) > NEGLIGIBLE)
    is_pinned = has_stopped & (runs_away & (causes != ""))[:, None]
    is_free = jacobian.any(axis=2)
    is_unknown = is_loose | (is_free & ~runs.is_flat[:, None] & ~is_pinned)

    ends, is_at_rest = model.resting(values, jacobian)
    rests = runs.is_flat & (failure == Failure.DIVERGES) & (is_at_rest | ~is_loose).all(axis=1)
    failure[rests] = Failure.RESTS
    causes = np.where(rests | (failure == Failure.IMPOSSIBLE), "", causes)

    rounding = model.lost_to_rounding(groups)
    is_lost = (rounding != "") & (failure != Failure.IMPOSSIBLE)
    failure[is_lost] = Failure.LOST
    is_unknown[is_lost] = True

    limits = np.select([moves == Move.TO_INFINITY, moves == Move.TO_MINUS_INFINITY], [np.inf, -np.inf], np.nan)
    limits[is_lost] = np.nan
    has_value = (runs.is_flat & ~is_lost) | (failure == Failure.IMPOSSIBLE)
    return Diagnosis(
        status=_STATUS_BY_FAILURE[failure],
        messages=np.where(is_lost, rounding, _messages(model, failure, moves, causes)),
        values=np.select([rests[:, None], is_unknown], [ends, limits], values),
        known=~is_unknown,
        cov=terrain.cov * factors[:, None] * factors[..., None],
        loglik=np.select([has_value, failure == Failure.UNBOUNDED], [runs.value, np.inf], np.nan),
        undetermined=_count_undetermined(model, groups, runs, terrain, failure),
    )


def _stretched(model: Objective, runs: Runs) -> tuple[Runs, Floats]:
    """Return the runs in coordinates of which none dwarfs the others, and the slopes of the model's own in those."""
    if model.is_stretched is None:
        return runs, np.ones(runs.steps.shape)
    stretch, every = Stretch(runs.origins, model.is_stretched), slice(None)
    excess = stretch.own_excess(runs.points)
    factors = np.exp(abs(excess))
    points = runs.points.copy()
    points[:, : model.size] -= stretch.gap(excess, every)
    sums = stretch.solvers_sums(runs.sums, excess, every)
    return runs._replace(points=points, sums=sums, steps=runs.steps / factors), factors


def _along(matrices: Floats, vectors: Floats) -> Floats:
    """Return each group's matrix times its vector."""
    return (matrices @ vectors[..., None])[..., 0]


def _survey(model: Objective, groups: Ints, runs: Runs, weak: Floats) -> _Terrain:
    """Find the directions with `weak` curvature per row at the end of each run, and how far it travelled in them."""
    k, n, is_flat = model.size, model.n[groups], runs.is_flat
    is_flat_nonsmooth = (runs.flat_nonsmooth[:, None] >> np.arange(len(model.nonsmooth))) & 1 == 1
    curvature, axes = np.linalg.eigh(np.where(is_flat[:, None, None], information(runs.sums, k), np.eye(k)))

    # A flat run has at least one weak direction, unless it is flat in a non-smooth parameter.
    like_the_weakest = np.where(is_flat_nonsmooth.any(axis=1, keepdims=True), 0, 10 * abs(curvature[:, :1]))
    is_slight = curvature <= np.maximum((weak * n)[:, None], like_the_weakest)
    is_certain = is_flat & model.is_bounded & (runs.value > -WEAK * n)  # the data has been given probability 1
    is_weak = is_flat[:, None] & (is_slight | is_certain[:, None])
    onto_weak = (axes * is_weak[:, None]) @ axes.mT
    inverse = (axes * np.where(is_weak, 0, 1 / curvature)[:, None]) @ axes.mT
    cov = np.where(is_flat[:, None, None], inverse, np.nan)

    travel = runs.travel[:, :k]
    heading = np.where(is_flat[:, None], _along(onto_weak, travel), travel * (abs(travel) > FAR))
    has_gone_far = abs(heading).max(axis=1, initial=0) > np.where(is_certain, 1e-3, FAR / 2)
    return _Terrain(is_weak, onto_weak, cov, is_flat_nonsmooth, heading, has_gone_far)


def _classify(model: Objective, groups: Ints, runs: Runs, terrain: _Terrain) -> Ints:
    """Return each run's `Failure`: the first that applies."""
    is_stiff = abs(hessian_entries(runs.sums, model.size)).max(axis=1, initial=0) > STIFF * model.n[groups]
    applies = {
        Failure.IMPOSSIBLE: runs.is_infeasible,
        Failure.UNBOUNDED: runs.is_escaped & (not model.is_bounded),
        Failure.DIVERGES: runs.is_escaped | terrain.has_gone_far,
        Failure.RIDGE: runs.is_flat,
        Failure.SPIKE: model.can_spike & (runs.walled | is_stiff),
    }
    return np.select(list(applies.values()), list(applies), Failure.LOST)


def _moves(
    model: Objective, runs: Runs, terrain: _Terrain, runs_away: Bools, values: Floats, jacobian: Floats, slopes: Floats
) -> Ints:
    """Return each reported parameter's `Move`, as (groups, names). `slopes` is the Jacobian with rows scaled to 1."""
    distance = abs(terrain.heading).max(axis=1, initial=0)
    trend = _along(slopes, terrain.heading) / np.maximum(distance, 1e-300)[:, None]
    is_in_weak_direction = abs(slopes @ terrain.onto_weak).max(axis=2, initial=0) > NEGLIGIBLE
    is_loose = is_in_weak_direction | (abs(trend) > NEGLIGIBLE)
    is_loose[:, model.nonsmooth] |= terrain.is_flat_nonsmooth | ~runs.is_flat[:, None]

    rises = runs_away[:, None] & (trend > NOTABLE)
    falls = runs_away[:, None] & (trend < -NOTABLE)
    keeps_pace = abs(_along(jacobian, terrain.heading)) > 0.2 * abs(values)  # unlike one that nears a finite limit
    applies = {
        Move.HOLDS: ~is_loose,
        Move.TO_INFINITY: rises & (values > 0) & keeps_pace,
        Move.TO_MINUS_INFINITY: falls & (values < 0) & keeps_pace,
        Move.RISES: rises,
        Move.FALLS: falls,
    }
    return np.select(list(applies.values()), list(applies), Move.LOOSE)


def _count_undetermined(model: Objective, groups: Ints, runs: Runs, terrain: _Terrain, failure: Ints) -> Ints:
    """Count the directions that the likelihood does not depend on, which are no degrees of freedom."""
    weak = terrain.is_weak.sum(axis=1)
    counts = np.where(failure == Failure.RIDGE, weak + terrain.is_flat_nonsmooth.sum(axis=1), 0)

    # Collinear directions, unlike those in which a run diverged, were already flat where it began.
    may_have_both = runs.is_flat & (failure == Failure.DIVERGES) & (weak > 1)
    if may_have_both.any():
        own = groups[may_have_both]
        curvature = np.linalg.eigvalsh(information(model.sums(runs.origins[may_have_both], own), model.size))
        counts[may_have_both] = np.count_nonzero(abs(curvature) <= 1e-3 * WEAK * model.n[own, None], axis=1)
    return counts


def _messages(model: Objective, failure: Ints, moves: Ints, causes: np.ndarray) -> Objects:
    """Return each group's message. Each distinct one is worded once, since very many groups may fail."""
    distinct_causes, cause = np.unique(causes, return_inverse=True)
    patterns, which = np.unique(np.column_stack([failure, cause, moves]), axis=0, return_inverse=True)
    texts = [
        f"{distinct_causes[own_cause]} {sentence(model, Failure(own_failure), own_moves)}".strip()
        for own_failure, own_cause, *own_moves in patterns.tolist()
    ]
    return np.array(texts, object)[which.ravel()]


def sentence(model: Objective, failure: Failure, moves: list[int]) -> str:
    by_name = list(zip(model.names, map(Move, moves), strict=True))
    moving = [f"{name} {VERBS[move]}" for name, move in by_name if move in VERBS]
    loose = [name for name, move in by_name if move != Move.HOLDS]
    return EXPLANATIONS[failure].template.format(
        moves=listed(moving) or "the distribution narrows",
        names=listed(loose),
        advice=model.flat_advice if failure == Failure.RIDGE else model.advice,
    )


def listed(words: list[str]) -> str:
    """Join words as "a, b and c". A long list ends with the number that are left out."""
    if len(words) > MOST_LISTED + 1:
        words = [*words[:MOST_LISTED], f"{len(words) - MOST_LISTED} more"]
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} and {words[-1]}"
