"""Firth's (1993) estimate: the root of the adjusted score. It has no first-order bias, and survives separation."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from thetahat.inference.censoring_times import stops_of
from thetahat.inference.expected import expected
from thetahat.models.likelihood import Likelihood
from thetahat.models.objective import Evaluate, Packed, gradient_of, packed, value_of
from thetahat.optimize.estimates import Estimates, Status
from thetahat.optimize.recorder import Recorder
from thetahat.typing import Bools, Floats, Ints

MOST_STEPS = 300
SETTLED, LONGEST_STEP = 1e-9, 3  # in any one coordinate
SINGULAR = 1e-12  # an eigenvalue of the information, scaled to a unit diagonal
DIFFERENCE = 1e-5  # the step in a coordinate over which the adjustment's slope is taken
UNCORRECTED = "The estimates are not corrected for bias."
SEPARATED = "The data is separated, so the likelihood has no maximum. Firth's estimate, which is finite, was verified."


class _Roots(NamedTuple):
    """Where the search for a root ended, for each group that was searched."""

    points: Floats
    loglik: Floats  # without the penalty
    information: Floats  # (groups, k, k): the expected one
    is_found: Bools


def firth(model: Likelihood, plain: Estimates) -> Estimates:
    """Return Firth's estimates, starting from the `plain` maximum-likelihood ones.

    Under separation the reported log-likelihood is the penalised one. A group that has no root keeps its verdict.
    """
    caveats = np.full(len(model.n), UNCORRECTED, object)
    groups = np.flatnonzero(np.isin(plain.status, (Status.CONVERGED, Status.NO_MAXIMUM)) & (model.n > 0))
    if not len(groups) or plain.points is None:
        return replace(plain, caveats=caveats)
    is_separated = plain.status[groups] != Status.CONVERGED
    starts = np.where(is_separated[:, None], model.starts(groups)[0], plain.points[groups])
    points, loglik, information, is_found = _find_roots(model, starts, groups)

    recorder = Recorder(model, plain)
    values, jacobian = model.report(points[is_found])
    recorder.record(groups[is_found], points[is_found], values, jacobian, np.linalg.inv(information[is_found]))
    is_rescued = is_found & is_separated
    penalised_loglik = loglik + _jeffreys_penalty(model, points, information)
    recorder.result.mark(groups[is_rescued], Status.CONVERGED, SEPARATED)
    recorder.result.loglik[groups[is_rescued]] = penalised_loglik[is_rescued]
    caveats[groups[is_found]] = ""
    return replace(recorder.result, caveats=caveats)


def _find_roots(model: Likelihood, starts: Floats, groups: Ints) -> _Roots:
    """Solve the adjusted score equations by Fisher scoring, with a secant correction of each step's length."""
    k, count = model.size, len(groups)
    stops, points = stops_of(model.sample, "debias"), starts.copy()
    loglik, information = np.zeros(count), np.zeros((count, k, k))
    last_score, last_step = np.zeros((2, count, k))
    unsettled = np.arange(count)
    for _ in range(MOST_STEPS):
        sums = model.sums(points[unsettled], groups[unsettled])
        fisher, adjustment, _ = expected(model, stops, points[unsettled], groups[unsettled])
        loglik[unsettled], information[unsettled] = value_of(sums), fisher
        score = gradient_of(sums, k) + adjustment
        step = (np.linalg.pinv(np.nan_to_num(fisher), hermitian=True) @ score[..., None])[..., 0]

        # Scoring ignores the adjustment's own slope. The last step shows by what factor that was wrong.
        taken = last_step[unsettled]
        predicted_fall = np.einsum("pa,pab,pb->p", taken, fisher, taken)
        ratio = predicted_fall / np.vecdot(taken, last_score[unsettled] - score)
        step *= np.where(ratio > 0, ratio.clip(0.2, 5), 1)[:, None]

        length = abs(step).max(axis=1)
        step /= np.maximum(length / LONGEST_STEP, 1)[:, None]
        last_score[unsettled], last_step[unsettled] = score, step
        points[unsettled, :k] += step
        unsettled = unsettled[length > SETTLED]
        if not len(unsettled):
            break

    scale = np.sqrt(information.diagonal(axis1=1, axis2=2))
    correlation = np.nan_to_num(information / scale[:, None] / scale[..., None], posinf=0, neginf=0)
    is_found = (np.linalg.eigvalsh(correlation)[:, 0] > SINGULAR) & np.isfinite(loglik)
    is_found[unsettled] = False
    return _Roots(points, loglik, information, is_found)


def _jeffreys_penalty(model: Likelihood, points: Floats, information: Floats) -> Floats:
    """Return half the log determinant of the coefficients' information, given that of the coordinates."""
    _, jacobian = model.report(points)
    return np.linalg.slogdet(information).logabsdet / 2 - np.linalg.slogdet(jacobian).logabsdet


def penalised_sums(model: Likelihood, is_penalised: Bools) -> Evaluate:
    """Return a function like `model.sums` that adds Jeffreys' penalty in the groups that are marked."""
    return partial(_penalised_sums, model, is_penalised, stops_of(model.sample, "debias"))


def _penalised_sums(
    model: Likelihood, is_penalised: Bools, stops: Floats | None, points: Floats, groups: Ints
) -> Packed:
    """The penalty's gradient is the adjustment of the score, and its Hessian is taken from differences of that."""
    k, columns = model.size, points.shape[1]
    sums = model.sums(points, groups)
    chosen = is_penalised[groups] & np.isfinite(points).all(axis=1)
    if not chosen.any():
        return sums
    moves = DIFFERENCE * np.eye(k + 1, columns, -1)  # none, and then one along each coordinate
    moved = (points[chosen] + moves[:, None]).reshape(-1, columns)
    information, adjustments, _ = expected(model, stops, moved, np.tile(groups[chosen], k + 1))
    adjustments = adjustments.reshape(k + 1, -1, k)
    gradient = adjustments[0]
    hessian = (adjustments[1:] - gradient).swapaxes(0, 1) / DIFFERENCE
    penalty = _jeffreys_penalty(model, points[chosen], information[: len(gradient)])
    sums[chosen] += packed(penalty, gradient, (hessian + hessian.mT) / 2)
    return sums
