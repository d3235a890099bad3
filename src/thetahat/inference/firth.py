"""Firth's estimate: the root of the adjusted score, which has no first-order bias and is finite under separation."""

from typing import Any

import numpy as np

from thetahat.inference.expected import expected
from thetahat.inference.schedule import schedule
from thetahat.solve.board import Board
from thetahat.solve.estimates import CONVERGED, NO_MAXIMUM, Estimates

FAMILIES = ("bernoulli", "binomial", "poisson")
MOST_STEPS, SETTLED = 300, 1e-9
SEPARATED = "The data is separated, so the likelihood has no maximum. Firth's estimate, which is finite, was verified."


def firth(model: Any, plain: Estimates) -> Estimates:
    """Under separation the log-likelihood is the penalised one. Groups that have no root keep their verdict."""
    groups, k = np.flatnonzero(np.isin(plain.status, (CONVERGED, NO_MAXIMUM)) & (model.n > 0)), model.size
    if not len(groups) or plain.points is None:
        return plain
    rows, separated = schedule(model.sample, "debias"), plain.status[groups] != CONVERGED
    points = np.where(separated[:, None], model.starts(groups)[0], plain.points[groups])
    value, information = np.zeros(len(groups)), np.zeros((len(groups), k, k))
    (last_score, last_step), live = np.zeros((2, len(groups), k)), np.arange(len(groups))
    for _ in range(MOST_STEPS):
        sums = model.sums(points[live], groups[live])
        own, adjustment = expected(model, rows, points[live], groups[live])
        value[live], information[live], score = sums[:, 0], own, sums[:, 1 : 1 + k] + adjustment
        step = (np.linalg.pinv(np.nan_to_num(own), hermitian=True) @ score[..., None])[..., 0]
        # Scoring ignores the adjustment's own slope. The last step shows by what factor that was wrong.
        taken = last_step[live]
        ratio = np.einsum("pa,pab,pb->p", taken, own, taken) / np.vecdot(taken, last_score[live] - score)
        step *= np.where(ratio > 0, ratio.clip(0.2, 5), 1)[:, None]
        length = abs(step).max(axis=1)
        last_score[live], last_step[live] = score, step / np.maximum(length / 3, 1)[:, None]
        points[live, :k] += last_step[live]
        if not len(live := live[length > SETTLED]):
            break
    size = np.sqrt(information.diagonal(axis1=1, axis2=2))
    correlation = np.nan_to_num(information / size[:, None] / size[..., None], posinf=0, neginf=0)
    found = (np.linalg.eigvalsh(correlation)[:, 0] > 1e-12) & np.isfinite(value)
    found[live] = False

    board = Board(model, plain)
    board.record(groups[found], points[found], *model.report(points[found]), np.linalg.inv(information[found]))
    rescued, jacobian = found & separated, model.report(points)[1]
    penalised = value + np.linalg.slogdet(information)[1] / 2 - np.linalg.slogdet(jacobian)[1]
    board.result.mark(groups[rescued], CONVERGED, SEPARATED)
    board.result.loglik[groups[rescued]] = penalised[rescued]
    return board.result
