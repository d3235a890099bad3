"""Why a run found no maximum, which estimates still hold, and what to try."""

from typing import NamedTuple

import numpy as np

from thetahat.models.objective import Objective, information
from thetahat.optimize.estimates import Status
from thetahat.optimize.newton import Runs
from thetahat.optimize.step import ESCAPED, FLAT, INFEASIBLE

FAR = 6.0  # in working coordinates: a factor of 400, or that many spreads
WEAK, STIFF = 1e-9, 1e6  # curvature per row
LISTED = 8

DIVERGES, UNBOUNDED, EDGE, RIDGE, IMPOSSIBLE, LOST, RESTS = range(7)
STATUS = np.array(
    [
        Status.NO_MAXIMUM,
        Status.NO_MAXIMUM,
        Status.NO_MAXIMUM,
        Status.NOT_IDENTIFIED,
        Status.NOT_CONVERGED,
        Status.NOT_CONVERGED,
        Status.BOUNDARY,
    ]
)
WORDS = [
    "The likelihood keeps rising as {moves}, so no finite estimate exists. {advice}",
    "The likelihood grows without bound as {moves}. {advice}",
    "The likelihood keeps rising as an end of the distribution closes in on an observation, "
    "so it has no maximum. {advice}",
    "The data cannot determine {names}: the likelihood is flat along a line. {advice}",
    "No parameter values were found that make all the data possible. Check the fixed values and the start.",
    "The search stopped before it could verify a maximum. Try `start`, `fixed`, or a simpler family.",
    "The likelihood is highest with {names} at the end of what is possible.",
]


class Diagnosis(NamedTuple):
    status: np.ndarray
    messages: np.ndarray
    values: np.ndarray
    known: np.ndarray  # which values have a standard error
    cov: np.ndarray  # of the working coordinates, in the directions that are determined
    loglik: np.ndarray
    undetermined: np.ndarray  # how many directions the likelihood does not depend on


def diagnose(model: Objective, groups: np.ndarray, runs: Runs, values: np.ndarray, jacobian: np.ndarray) -> Diagnosis:
    k, n, is_flat, causes = model.size, model.n[groups], runs.state == FLAT, model.causes(groups)
    flat_nonsmooth = (runs.flat_nonsmooth[:, None] >> np.arange(len(model.nonsmooth))) & 1 == 1
    travel = (runs.points - runs.origins)[:, :k]
    curvature, axes = np.linalg.eigh(np.where(is_flat[:, None, None], information(runs.sums, k), np.eye(k)))
    least = np.where(flat_nonsmooth.any(axis=1, keepdims=True), 0, 10 * abs(curvature[:, :1]))
    is_certain = is_flat & model.is_bounded & (runs.value > -WEAK * n)  # the data has been given probability 1
    weak = is_flat[:, None] & ((curvature <= np.maximum(WEAK * n[:, None], least)) | is_certain[:, None])
    onto_weak = (axes * weak[:, None]) @ axes.mT
    heading = np.where(is_flat[:, None], (onto_weak @ travel[..., None])[..., 0], travel * (abs(travel) > FAR))
    distance = abs(heading).max(axis=1, initial=0)
    far = distance > np.where(is_certain, 1e-3, FAR / 2)
    on_edge = model.can_spike & (runs.walled | (abs(runs.sums[:, 1 + k :]).max(axis=1, initial=0) > STIFF * n))
    kind = np.select(
        [
            runs.state == INFEASIBLE,
            (runs.state == ESCAPED) & (not model.is_bounded),
            far | (runs.state == ESCAPED),
            is_flat,
            on_edge,
        ],
        [IMPOSSIBLE, UNBOUNDED, DIVERGES, RIDGE, EDGE],
        LOST,
    )

    rows = jacobian / abs(jacobian).max(axis=2, keepdims=True, initial=1e-300)
    trend = (rows @ heading[..., None])[..., 0] / np.maximum(distance, 1e-300)[:, None]
    loose = (abs(rows @ onto_weak).max(axis=2, initial=0) > 1e-6) | (abs(trend) > 1e-6)
    loose[:, model.nonsmooth] |= flat_nonsmooth | ~is_flat[:, None]
    moves = np.where(loose, np.where((abs(trend) > 0.05) & (kind <= UNBOUNDED)[:, None], np.sign(trend), 2), 0)
    growing = (moves == np.sign(values)) & (abs(jacobian @ heading[..., None])[..., 0] > 0.2 * abs(values))
    moves = np.where((abs(moves) == 1) & ~growing, 3 * moves, moves)
    # Off a plateau, a parameter holds only if the data pins it down exactly, and it has stopped moving.
    drifting = (abs(rows @ runs.steps[..., None])[..., 0] > 1e-6) | ((causes == "") | (kind > UNBOUNDED))[:, None]
    unknown = loose | (jacobian.any(axis=2) & ~is_flat[:, None] & drifting)
    ends, at_rest = model.resting(values, jacobian)
    rests = is_flat & (kind == DIVERGES) & (at_rest | ~loose).all(axis=1)
    kind[rests], causes = RESTS, np.where(rests | (kind == IMPOSSIBLE), "", causes)

    rounding = model.lost_to_rounding(groups)
    is_lost = (rounding != "") & (kind != IMPOSSIBLE)
    kind[is_lost], unknown[is_lost], growing[is_lost] = LOST, True, False

    undetermined = np.where(kind == RIDGE, weak.sum(axis=1) + flat_nonsmooth.sum(axis=1), 0)
    if (diverging := is_flat & (kind == DIVERGES) & (weak.sum(axis=1) > 1)).any():
        undetermined[diverging] = _flat_from_the_start(model, groups[diverging], runs.origins[diverging])

    return Diagnosis(
        STATUS[kind],
        np.where(is_lost, rounding, _messages(model, kind, moves.astype(int), causes)),
        np.where(rests[:, None], ends, np.where(unknown, np.where(growing, moves * np.inf, np.nan), values)),
        ~unknown,
        np.where(is_flat[:, None, None], (axes * np.where(weak, 0, 1 / curvature)[:, None]) @ axes.mT, np.nan),
        np.select([(is_flat & ~is_lost) | (kind == IMPOSSIBLE), kind == UNBOUNDED], [runs.value, np.inf], np.nan),
        undetermined,
    )


def _flat_from_the_start(model: Objective, groups: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Count the collinear directions. Unlike those in which a run diverged, they were flat where it began."""
    curvature = np.linalg.eigvalsh(information(model.sums(starts, groups), model.size))
    return np.count_nonzero(abs(curvature) <= 1e-3 * WEAK * model.n[groups, None], axis=1)


def _messages(model: Objective, kind: np.ndarray, moves: np.ndarray, causes: np.ndarray) -> np.ndarray:
    """Worded once for each distinct way of failing, since very many groups may fail."""
    causes, cause = np.unique(causes, return_inverse=True)
    patterns, which = np.unique(np.column_stack([kind, cause, moves]), axis=0, return_inverse=True)
    verbs = {1: "goes to infinity", -1: "goes to minus infinity", 3: "rises", -3: "falls"}
    texts, names = [], model.names
    for way, blame, *pattern in patterns:
        moving = [f"{name} {verbs[move]}" for name, move in zip(names, pattern, strict=True) if move in verbs]
        loose = [name for name, move in zip(names, pattern, strict=True) if move]
        text = WORDS[way].format(
            moves=listed(moving) or "the distribution narrows",
            names=listed(loose),
            advice=model.flat_advice if way == RIDGE else model.advice,
        )
        texts.append(f"{causes[blame]} {text}".strip())
    return np.array(texts, object)[which.ravel()]


def listed(words: list[str]) -> str:
    words = [*words[:LISTED], f"{len(words) - LISTED} more"] if len(words) > LISTED + 1 else words
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
