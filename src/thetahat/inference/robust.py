"""Sandwich errors, which hold also where the family is wrong."""

from typing import Any

import numpy as np

from thetahat.inference.targets import Target
from thetahat.kernels.calculus import derivative
from thetahat.kernels.expr import ZERO
from thetahat.kernels.kernel import kernel_of
from thetahat.models import terms
from thetahat.models.blockwise import over_rows
from thetahat.models.layout import each_block
from thetahat.models.likelihood import Likelihood
from thetahat.models.objective import definite, information
from thetahat.optimize.estimates import Estimates, Status
from thetahat.optimize.recorder import Recorder

JACKKNIFE_WORK = 2e7  # rows × parameters²
MOST_LEVERAGE = 0.9


def sandwich(model: Any, fitted: Estimates, is_sampled: bool) -> Estimates:
    """H⁻¹·Σ w·s·sᵀ·H⁻¹ at the estimates, which stay as they are. Sampling weights enter the middle sum squared.

    A limit's errors come from the limit's own model.
    """
    groups, recorder, k = np.flatnonzero(fitted.status == Status.CONVERGED), Recorder(model, fitted), model.size
    recorder.se[fitted.status > Status.BOUNDARY] = recorder.cov[fitted.status > Status.BOUNDARY] = np.nan
    for limit, reached, theirs in fitted.limits:
        recorder.boundary(np.flatnonzero(reached), limit, sandwich(theirs.model, theirs, is_sampled))
    if len(groups) and fitted.points is not None:
        points = fitted.points[groups]
        bread = np.linalg.inv(information(model.sums(points, groups), k))
        meat = -information(_squared_scores(model, points, groups, is_sampled), k)
        recorder.record(groups, points, recorder.values[groups], model.report(points)[1], bread @ meat @ bread)
    return recorder.result


@over_rows
def _squared_scores(model: Any, points: np.ndarray, groups: np.ndarray, is_sampled: bool) -> np.ndarray:
    rows, kinds = model.sample.unified
    value = model.coordinates.of_any_row(kinds, model.column_names(rows))
    size = terms.WEIGHT if is_sampled else 1
    s = [derivative(value, eta) for eta in model.coordinates.etas]
    outputs = terms.weighted(
        [ZERO, *s, *(size * a * b for i, a in enumerate(s) for b in s[: i + 1])], tuple(rows.columns)
    )
    return model.summed(rows, outputs, points, groups)


def can_leave_out_rows(model: Likelihood) -> bool:
    """Whether `jackknife` has the rows, and is worth its pass over them."""
    return not model.sample.is_absent and model.n.min() * model.size**2 <= JACKKNIFE_WORK and model.size > 0


def jackknife(model: Likelihood, points: np.ndarray, target: Target, is_sampled: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return how much wider each quantity's error is than the sandwich's, and the degrees of freedom of that error.

    Each row's influence is that of leaving it out, by one Newton step: HC3 of MacKinnon and White (1985). The degrees
    of freedom are Satterthwaite's, and are few where a few rows carry the estimate.
    """
    (rows, kinds), coordinates, groups = model.sample.unified, model.coordinates, target.groups
    distinct, which = np.unique(groups, return_inverse=True)
    cov = np.linalg.inv(definite(information(model.sums(points[distinct], distinct), model.size), 0))
    gradients = target.jet(points[groups], target.steps(cov[which]))[1]
    directions = (cov[which] @ gradients[..., None])[..., 0]
    names = model.column_names(rows)
    scores = [derivative(coordinates.of_any_row(kinds, names), eta) for eta in coordinates.etas]
    curvatures = [-derivative(score, eta) for score, eta in zip(scores, coordinates.etas, strict=True)]
    kernel = kernel_of((*scores, *curvatures), (*coordinates.columns, *names), (), coordinates.absorbing)
    sums = np.zeros((len(groups), 3))
    for block in each_block(rows, groups, max(256, 2**20 // model.size**2)):
        at, columns = model.at_rows(rows, block, points[groups])
        score, curvature = np.split(kernel.values([*at.T, *columns.values()], np.empty(0)).T, 2, axis=1)
        weights = np.broadcast_to(columns.get("w", 1.0), len(at))
        size, repeats = (weights, np.ones(len(at))) if is_sampled else (np.ones(len(at)), weights)
        jacobian = model.jacobian(block)
        jacobian = (
            np.broadcast_to(np.eye(model.size), (len(at), model.size, model.size)) if jacobian is None else jacobian
        )
        variance = np.vecdot(block.times(jacobian, cov[which]), jacobian)
        leverage = (size[:, None] * curvature * variance).clip(0, MOST_LEVERAGE)
        influences = size[:, None] * score * (jacobian @ directions[block.owners, :, None])[..., 0]
        plain, left_out = influences.sum(axis=1), (influences / (1 - leverage)).sum(axis=1)
        sums[block.problems] += block.sum(repeats[:, None] * np.column_stack([plain**2, left_out**2, left_out**4]))
    plain, squares, fourths = sums.T
    return np.sqrt(squares / plain * (1 - 1 / model.n[groups])), 3 * squares**2 / fourths
