"""Why a run found no maximum, which estimates still hold, and what to try."""

from typing import NamedTuple

import numpy as np

from thetahat.model.base import Model, information
from thetahat.solve.estimates import NO_MAXIMUM, NOT_CONVERGED, NOT_IDENTIFIED
from thetahat.solve.newton import Runs
from thetahat.solve.step import ESCAPED, FLAT, INFEASIBLE

FAR = 6.0  # in working coordinates: a factor of 400, or that many spreads
WEAK, STIFF = 1e-9, 1e6  # curvature per row
LISTED = 8

DIVERGES, UNBOUNDED, EDGE, RIDGE, IMPOSSIBLE, LOST = range(6)
STATUS = np.array([NO_MAXIMUM, NO_MAXIMUM, NO_MAXIMUM, NOT_IDENTIFIED, NOT_CONVERGED, NOT_CONVERGED])
WORDS = [
    "The likelihood keeps rising as {moves}, so no finite estimate exists. {advice}",
    "The likelihood grows without bound as {moves}. {advice}",
    "The likelihood grows without bound as an end of the distribution closes in on an observation. {advice}",
    "The data cannot determine {names}: the likelihood is flat along a line. Fix or remove one of them.",
    "No parameter values were found that make all the data possible. Check the fixed values and the start.",
    "The search stopped before it could verify a maximum. Try `start`, `fixed`, or a simpler family.",
]
ADVICE = "Try fixing a parameter, a simpler model, or more data."


class Diagnosis(NamedTuple):
    status: np.ndarray
    messages: np.ndarray
    values: np.ndarray
    cov: np.ndarray  # of the working coordinates, in the directions that are determined
    loglik: np.ndarray


def diagnose(model: Model, groups: np.ndarray, runs: Runs, values: np.ndarray, jacobian: np.ndarray) -> Diagnosis:
    k, is_flat = model.size, runs.state == FLAT
    travel = (runs.points - runs.origins)[:, :k]
    curvature, axes = np.linalg.eigh(np.where(is_flat[:, None, None], information(runs.sums, k), np.eye(k)))
    weak = is_flat[:, None] & (curvature <= np.maximum(WEAK * model.n[groups, None], 10 * abs(curvature[:, :1])))
    onto_weak = (axes * weak[:, None]) @ axes.mT
    heading = np.where(is_flat[:, None], (onto_weak @ travel[..., None])[..., 0], travel * (abs(travel) > FAR))
    far, causes = abs(heading).max(axis=1, initial=0) > FAR / 2, model.causes(groups)
    is_stiff = abs(runs.sums[:, 1 + k :]).max(axis=1, initial=0) > STIFF * model.n[groups]
    on_edge = model.can_spike & (runs.walled | is_stiff)
    infeasible = runs.state == INFEASIBLE
    kind = np.select(
        [infeasible & (causes != ""), infeasible, is_flat & far, is_flat, far | (runs.state == ESCAPED), on_edge],
        [UNBOUNDED, IMPOSSIBLE, DIVERGES, RIDGE, DIVERGES if model.is_bounded else UNBOUNDED, EDGE],
        LOST,
    )

    rows = jacobian / abs(jacobian).max(axis=2, keepdims=True, initial=1e-300)
    trend = (rows @ heading[..., None])[..., 0] / abs(heading).max(axis=1, keepdims=True, initial=1e-300)
    loose = (abs(rows @ onto_weak).max(axis=2, initial=0) > 1e-4) | (abs(trend) > 1e-4)
    moves = np.where(loose, np.where((abs(trend) > 0.05) & (kind <= UNBOUNDED)[:, None], np.sign(trend), 2), 0)
    # On a spike, a parameter holds only if the data pins it down exactly, and it has stopped moving.
    drifting = (abs(rows @ runs.steps[..., None])[..., 0] > 1e-6) | ((causes == "") | infeasible)[:, None]
    is_free = abs(jacobian).max(axis=2, initial=0) > 0
    is_free[:, model.corners] = True
    unknown = loose | (is_free & (~is_flat[:, None] & drifting | np.isin(kind, (EDGE, IMPOSSIBLE, LOST))[:, None]))
    growing = (moves == np.sign(values)) & (abs(jacobian @ heading[..., None])[..., 0] > 0.2 * abs(values))
    moves = np.where((abs(moves) == 1) & ~growing, 3 * moves, moves)

    inverse = np.where(weak, 0, 1 / curvature)
    return Diagnosis(
        STATUS[kind],
        _messages(model.names, kind, moves.astype(int), causes),
        np.where(unknown, np.where(growing, moves * np.inf, np.nan), values),
        np.where(is_flat[:, None, None], (axes * inverse[:, None]) @ axes.mT, np.nan),
        np.where(is_flat | (kind == DIVERGES), runs.value, np.where(STATUS[kind] == NO_MAXIMUM, np.inf, np.nan)),
    )


def _messages(names: list[str], kind: np.ndarray, moves: np.ndarray, causes: np.ndarray) -> np.ndarray:
    """Worded once for each distinct way of failing, since very many groups may fail."""
    causes, cause = np.unique(causes, return_inverse=True)
    patterns, which = np.unique(np.column_stack([kind, cause, moves]), axis=0, return_inverse=True)
    verbs = {1: "goes to infinity", -1: "goes to minus infinity", 3: "rises", -3: "falls"}
    texts = []
    for way, blame, *pattern in patterns:
        moving = [f"{name} {verbs[move]}" for name, move in zip(names, pattern, strict=True) if move in verbs]
        loose = [name for name, move in zip(names, pattern, strict=True) if move]
        text = WORDS[way].format(moves=listed(moving) or "the distribution narrows", names=listed(loose), advice=ADVICE)
        texts.append(f"{causes[blame]} {text}".strip())
    return np.array(texts, object)[which.ravel()]


def listed(words: list[str]) -> str:
    words = [*words[:LISTED], f"{len(words) - LISTED} more"] if len(words) > LISTED + 1 else words
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
