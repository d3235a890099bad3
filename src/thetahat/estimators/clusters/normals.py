"""A shortcut for mixtures of normals of one number, where the rows plainly show the components.

Any doubt is left to the general search, which is the better one in one dimension: it also finds narrow components.
"""

from __future__ import annotations

import numpy as np

from thetahat.estimators.clusters.errors import JointErrors
from thetahat.estimators.clusters.fitting import loglik_of
from thetahat.estimators.clusters.model import Model
from thetahat.estimators.clusters.search import best_mixture, firm_mixture
from thetahat.estimators.clusters.solution import Solution, in_order
from thetahat.estimators.clusters.sources import Group
from thetahat.families.mixtures.clusters.slots import ROLES, slots_of
from thetahat.models.plain import PlainModel
from thetahat.models.problem import Problem
from thetahat.optimize import verdict
from thetahat.optimize.estimates import Estimates, Status
from thetahat.optimize.recorder import Recorder
from thetahat.typing import Floats, Ints

MOST_COMPILED = 6  # components; beyond them the general search compiles for 10 s or more, so EM keeps doubtful fits too


def fit_normals(problem: Problem, large: Ints) -> Estimates:
    """Return every group's estimates. The general search takes all but those of the `large` that EM settles."""
    model = problem.model
    assert isinstance(model, PlainModel)
    peaks = {group: found for group in large.tolist() if (found := _peak(problem, group))}
    others = np.setdiff1d(model.n.nonzero()[0], list(peaks))
    recorder = Recorder(model, verdict.find_maximum(model, others) if len(others) else None)
    result = recorder.result
    for group, (values, errors, cov, loglik) in peaks.items():
        recorder.values[group], recorder.se[group], recorder.cov[group] = values, errors, cov
        result.status[group], result.loglik[group] = Status.CONVERGED, loglik
    if peaks:
        points, found_here = model.point_of(result.params), list(peaks)
        if result.points is None:
            result.points = np.full(points.shape, np.nan)
        result.points[found_here] = points[found_here]
    return result


def _peak(problem: Problem, number: int) -> tuple[Floats, Floats, Floats, float] | None:
    """Return one group's estimates, their errors and covariance, and the log-likelihood, if EM's peak will do."""
    components = problem.spec.family.components
    assert components is not None
    group = Group.of(problem.sample, number, has_gaps=False)
    model = Model(group.spreads, shared=frozenset(ROLES[name] for name in components.shared))
    search = best_mixture if len(components) > MOST_COMPILED else firm_mixture
    peak = search(group, model, len(components))
    if peak is None or peak.run.size < len(components):
        return None

    order = in_order(peak, components.exchangeable())
    solution = Solution(model, group.frame, group.everything, Status.CONVERGED, peak=peak, order=order)
    slots = slots_of(components, None, width=1)
    is_sd, is_mean = (np.array([slot.role == role for slot in slots]) for role in ("covs", "means"))
    values = np.array([solution.in_frame(slot).item() for slot in slots])
    values[is_sd] = np.sqrt(values[is_sd])
    slopes = np.where(is_sd, 0.5 / values, 1)  # of each sd by its variance
    cov = JointErrors(solution).covariance(slots) * slopes * slopes[:, None]
    if not np.isfinite(cov).all():
        return None
    units = np.where(is_sd | is_mean, group.frame.unit, 1)
    values = values * units + is_mean * group.frame.origin
    return values, np.sqrt(cov.diagonal()) * units, cov * units * units[:, None], loglik_of(group, peak)
