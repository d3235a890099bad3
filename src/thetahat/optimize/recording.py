"""Writes a group's chosen run into its estimates: a peak with its errors, or the diagnosis of a failure."""

import numpy as np

from thetahat.models.objective import information
from thetahat.optimize import edges
from thetahat.optimize.diagnosis import diagnose
from thetahat.optimize.estimates import Status
from thetahat.optimize.newton import Runs
from thetahat.optimize.recorder import Recorder
from thetahat.typing import Ints


def record_peaks(recorder: Recorder, groups: Ints, runs: Runs) -> None:
    """Record one peak for each group, with errors from the observed information."""
    model = recorder.model
    values, jacobian = model.report(runs.points)
    recorder.record(groups, runs.points, values, jacobian, np.linalg.inv(information(runs.sums, model.size)))
    recorder.result.status[groups] = Status.CONVERGED
    recorder.result.loglik[groups] = runs.value
    if nonsmooth := model.nonsmooth:
        se = model.nonsmooth_se(runs.points, groups)
        recorder.se[groups[:, None], nonsmooth] = se
        recorder.cov[groups[:, None], nonsmooth, nonsmooth] = se**2
    if model.edges and runs.on_edge.any():
        _record_edges(recorder, groups[runs.on_edge], runs.pick(runs.on_edge))


def _record_edges(recorder: Recorder, groups: Ints, runs: Runs) -> None:
    """Amend peaks that lie on an edge. Their errors are along the edge, so a parameter that it holds has none."""
    is_held = edges.held_by_edges(recorder.model, runs, groups)
    values = recorder.values[groups]
    recorder.values[groups] = np.where(is_held & (abs(values) < recorder.se[groups]), 0, values)
    recorder.drop_errors(groups, is_held)
    names = " or ".join(recorder.model.edges)
    message = f"The likelihood is highest with {names} at an end of its range in some rows."
    recorder.result.mark(groups, Status.BOUNDARY, message)


def record_failures(recorder: Recorder, groups: Ints, runs: Runs) -> None:
    """Record the diagnosis of one failed run for each group."""
    values, jacobian = recorder.model.report(runs.points)
    found = diagnose(recorder.model, groups, runs, values, jacobian)
    recorder.record(groups, runs.points, found.values, jacobian, found.cov)
    recorder.drop_errors(groups, ~found.known)
    recorder.result.loglik[groups] = found.loglik
    recorder.result.discount(groups, found.undetermined)
    recorder.result.mark(groups, found.status, found.messages)
