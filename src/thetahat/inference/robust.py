"""Sandwich standard errors (Huber, 1967; White, 1982), which hold also where the family is wrong."""

import numpy as np

from thetahat.inference import absolute_sandwich, clustered
from thetahat.inference.targets import Target
from thetahat.kernels.calculus import derivative
from thetahat.kernels.expr import ZERO
from thetahat.kernels.kernel import kernel_of
from thetahat.models import terms
from thetahat.models.absolute import AbsoluteErrorModel
from thetahat.models.blockwise import over_rows
from thetahat.models.layout import each_block
from thetahat.models.likelihood import Likelihood
from thetahat.models.objective import Packed, definite, information
from thetahat.optimize.estimates import Estimates, Status
from thetahat.optimize.recorder import Recorder
from thetahat.typing import Floats, Ints

JACKKNIFE_WORK = 2e7  # rows × parameters²
MOST_LEVERAGE = 0.9
BLOCK_CELLS = 2**20  # rows × parameters² at a time


def sandwich(model: Likelihood, fitted: Estimates, is_sampled: bool) -> Estimates:
    """Return the same estimates with the covariance H⁻¹·(Σ w·s·sᵀ)·H⁻¹, for the Hessian H and each row's score s.

    If the weights w are sampling weights, they enter the middle sum squared. Where the rows have clusters, that sum is
    over those. A group that has reached a limiting family gets its errors from that family's model.
    """
    recorder, k = Recorder(model, fitted), model.size
    has_failed = fitted.status > Status.BOUNDARY
    recorder.se[has_failed] = recorder.cov[has_failed] = np.nan
    for limit, reached, of_limit in fitted.limits:
        recorder.boundary(np.flatnonzero(reached), limit, sandwich(of_limit.likelihood, of_limit, is_sampled))
    groups = np.flatnonzero(fitted.status == Status.CONVERGED)
    if len(groups) and fitted.points is not None:
        points = fitted.points[groups]
        bread = np.linalg.inv(curvature_of(model, points, groups))
        if "cluster" in model.sample.rows.columns:
            meat = clustered.meat(model, points, groups)
        else:
            meat = -information(score_products(model, points, groups, is_sampled), k)
        _, jacobian = model.report(points)
        recorder.record(groups, points, recorder.values[groups], jacobian, bread @ meat @ bread)
    return recorder.result


def curvature_of(model: Likelihood, points: Floats, groups: Ints) -> Floats:
    """Return minus the Hessian as the rows show it, as (groups, k, k)."""
    if isinstance(model, AbsoluteErrorModel):
        return absolute_sandwich.curvature(model, points, groups)
    return information(model.sums(points, groups), model.size)


@over_rows
def score_products(model: Likelihood, points: Floats, groups: Ints, is_sampled: bool) -> Packed:
    """Return sums over the rows that have s·sᵀ where `model.sums` has the Hessian."""
    rows, kinds = model.sample.unified
    log_probability = model.coordinates.of_any_row(kinds, model.column_names(rows))
    scores = [derivative(log_probability, eta) for eta in model.coordinates.etas]
    extra_weight = terms.WEIGHT if is_sampled else 1
    lower_triangle = [extra_weight * a * b for i, a in enumerate(scores) for b in scores[: i + 1]]
    outputs = terms.weighted([ZERO, *scores, *lower_triangle], tuple(rows.columns))
    return model.summed(rows, outputs, points, groups)


def can_leave_out_rows(model: Likelihood) -> bool:
    """Return whether `jackknife` has the rows, and is worth its pass over them."""
    return not model.sample.is_absent and model.n.min() * model.size**2 <= JACKKNIFE_WORK and model.size > 0


def jackknife(model: Likelihood, points: Floats, target: Target, is_sampled: bool) -> tuple[Floats, Floats]:
    """Return how much wider each quantity's error is than the sandwich's, and the degrees of freedom of that error.

    Each row's influence is that of leaving it out, by one Newton step: HC3 of MacKinnon and White (1985). The degrees
    of freedom are Satterthwaite's, and are few where a few rows carry the estimate.
    """
    rows, kinds = model.sample.unified
    coordinates, groups, k = model.coordinates, target.groups, model.size
    distinct, which = np.unique(groups, return_inverse=True)
    observed = definite(information(model.sums(points[distinct], distinct), k), 0)
    cov = np.asarray(np.linalg.inv(observed), float)[which]
    directions = target.influence_directions(points[groups], cov)

    names = model.column_names(rows)
    scores = [derivative(coordinates.of_any_row(kinds, names), eta) for eta in coordinates.etas]
    curvatures = [-derivative(score, eta) for score, eta in zip(scores, coordinates.etas, strict=True)]
    kernel = kernel_of((*scores, *curvatures), (*coordinates.columns, *names), (), coordinates.absorbing)

    sums = np.zeros((len(groups), 3))
    for block in each_block(rows, groups, max(256, BLOCK_CELLS // k**2)):
        row_coordinates, columns = model.at_rows(rows, block, points[groups])
        count = len(row_coordinates)
        score, curvature = np.split(kernel.values([*row_coordinates.T, *columns.values()], np.empty(0)).T, 2, axis=1)
        jacobian = model.jacobian(block)
        if jacobian is None:
            jacobian = np.broadcast_to(np.eye(k), (count, k, k))
        # A sampled row is left out whole. A row that occurred several times is left out one occurrence at a time.
        weights, ones = np.broadcast_to(columns.get("w", 1.0), count)[:, None], np.ones((count, 1))
        weight_left_out = weights if is_sampled else ones
        occurrences = ones if is_sampled else weights

        variance = np.vecdot(block.times(jacobian, cov), jacobian)  # of each row coordinate
        leverage = (weight_left_out * curvature * variance).clip(0, MOST_LEVERAGE)
        influences = weight_left_out * score * (jacobian @ directions[block.owners, :, None])[..., 0]
        plain, left_out = influences.sum(axis=1), (influences / (1 - leverage)).sum(axis=1)
        sums[block.problems] += block.sum(occurrences * np.column_stack([plain**2, left_out**2, left_out**4]))
    sandwich_variance, squares, fourth_powers = sums.T
    widening = np.sqrt(squares / sandwich_variance * (1 - 1 / model.n[groups]))
    return widening, 3 * squares**2 / fourth_powers
