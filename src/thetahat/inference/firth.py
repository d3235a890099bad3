"""Firth's estimate: the root of the adjusted score, which has no first-order bias and is finite under separation."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from thetahat.inference.censoring_times import stops_of
from thetahat.inference.expected import expected
from thetahat.models.objective import packed
from thetahat.optimize.estimates import Estimates, Status
from thetahat.optimize.recorder import Recorder

MOST_STEPS, SETTLED = 300, 1e-9
UNCORRECTED = "The estimates are not corrected for bias."
SEPARATED = "The data is separated, so the likelihood has no maximum. Firth's estimate, which is finite, was verified."


def firth(model: Any, plain: Estimates) -> Estimates:
    """Under separation the log-likelihood is the penalised one. Groups that have no root keep their verdict."""
    groups, k = np.flatnonzero(np.isin(plain.status, (Status.CONVERGED, Status.NO_MAXIMUM)) & (model.n > 0)), model.size
    if not len(groups) or plain.points is None:
        return replace(plain, caveats=np.full(len(model.n), UNCORRECTED, object))
    stops, separated = stops_of(model.sample, "debias"), plain.status[groups] != Status.CONVERGED
    points = np.where(separated[:, None], model.starts(groups)[0], plain.points[groups])
    value, information = np.zeros(len(groups)), np.zeros((len(groups), k, k))
    (last_score, last_step), live = np.zeros((2, len(groups), k)), np.arange(len(groups))
    for _ in range(MOST_STEPS):
        sums = model.sums(points[live], groups[live])
        own, adjustment, _ = expected(model, stops, points[live], groups[live])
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

    recorder = Recorder(model, plain)
    values, jacobian = model.report(points[found])
    recorder.record(groups[found], points[found], values, jacobian, np.linalg.inv(information[found]))
    rescued, penalised = found & separated, value + _penalty(model, points, information)
    recorder.result.mark(groups[rescued], Status.CONVERGED, SEPARATED)
    recorder.result.loglik[groups[rescued]] = penalised[rescued]
    caveats = np.where(np.isin(np.arange(len(model.n)), groups[found]), "", UNCORRECTED).astype(object)
    return replace(recorder.result, caveats=caveats)


def _penalty(model: Any, points: np.ndarray, information: np.ndarray) -> np.ndarray:
    """Jeffreys': half the log determinant of the coefficients' information."""
    return np.linalg.slogdet(information)[1] / 2 - np.linalg.slogdet(model.report(points)[1])[1]


def penalised_sums(model: Any, is_penalised: np.ndarray) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """`model.sums`, with the penalty in some groups. Its Hessian is taken from differences of the adjustment."""
    stops, k = stops_of(model.sample, "debias"), model.size

    def sums(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
        total, own = model.sums(points, groups), is_penalised[groups] & np.isfinite(points).all(axis=1)
        if own.any():
            moved = (points[own] + 1e-5 * np.eye(k + 1, points.shape[1], -1)[:, None]).reshape(-1, points.shape[1])
            information, adjustment, _ = expected(model, stops, moved, np.tile(groups[own], k + 1))
            here, *beside = adjustment.reshape(k + 1, -1, k)
            slope = (np.array(beside) - here).swapaxes(0, 1) / 1e-5
            total[own] += packed(_penalty(model, points[own], information[: len(here)]), here, (slope + slope.mT) / 2)
        return total

    return sums
