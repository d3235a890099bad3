"""The multiplier bootstrap of a test of fit, which stands in for refits where the rows are many.

A large sample's statistic is the squared size of a sum of its rows' terms, and fitting takes from those the part that
the rows' scores predict (Durbin, 1973). One sample from the fit shows the covariance of what is left. Multiplying its
rows by random normals (Kojadinovic and Yan, 2012) then gives a sum of χ² values, weighted by the eigenvalues.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from thetahat.families.elliptical import Elliptical
from thetahat.families.structures.kinds import FULL
from thetahat.families.traits import Response
from thetahat.inference.bias import end_powers
from thetahat.inference.scoring import fitted_at, values_of
from thetahat.kernels.calculus import derivative
from thetahat.kernels.kernel import kernel_of
from thetahat.models.layout import each_block
from thetahat.optimize import verdict
from thetahat.optimize.estimates import Estimates, Status
from thetahat.typing import Floats

if TYPE_CHECKING:
    from thetahat.models.likelihood import Likelihood
    from thetahat.models.problem import Problem

Terms: TypeAlias = Callable[[slice], Floats]  # of some rows, as (rows, terms). The statistic is |their sum|² / n.

FEWEST_ROWS = 1000
FEWEST_CARRIERS = 100  # in the data, for their sum to be normal
SURE_CARRIERS = 1000  # in the drawn sample, for the statistic's mean to be known within 3%
CARRIERS_FOR_SQUARE = 2  # of the number of parameters, since the fit's bias moves the sum by about that number over √n
GENTLE_END = 4  # the power of the density at a moving end, above which the scores have a kurtosis
COLLINEAR = 1e-12  # an eigenvalue of the scores' correlations
ROWS_AT_A_TIME = 2048


class Law(NamedTuple):
    """The covariance of a row's terms, less their regression on its scores."""

    cov: Floats
    rows: int  # of the sample that showed it
    carriers: float  # how many of those rows carry the statistic, in effect: few, if it rests on rare events

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        """Return `count` statistics."""
        weights = np.linalg.eigvalsh(self.cov)
        return rng.standard_normal((count, len(weights))) ** 2 @ weights


def applies(problem: Problem, fitted: Estimates, n: float) -> bool:
    """Return whether the fit is by the likelihood alone, and a group of `n` rows may be linear in them."""
    spec = problem.spec
    if n < max(FEWEST_ROWS, carriers_needed(problem, fitted)):
        return False
    if spec.prior is not None or spec.has_penalties or spec.has_grouped_terms:
        return False
    if spec.family.response is Response.NUMBER:
        return True
    is_elliptical = not (spec.has_clusters or spec.family.on_simplex)
    return is_elliptical and not spec.fixed and (spec.structure or FULL).is_maximum_likelihood


def carriers_needed(problem: Problem, fitted: Estimates) -> int:
    """Return how many of the data's rows must carry the statistic. A vector's column counts as two parameters."""
    is_of_vectors = problem.spec.family.response is Response.VECTOR
    parameters = 2 * len(problem.sample.responses) if is_of_vectors else fitted.free
    return max(FEWEST_CARRIERS, CARRIERS_FOR_SQUARE * parameters**2)


def scores_of(drawn: Problem, fitted: Estimates, group: int) -> Floats | None:
    """Return the scores of a sample from one group's fit, as (rows, parameters), or None if the fit is not regular.

    A fit that ended at a limit gives those of the limiting family.
    """
    if drawn.spec.family.response is Response.VECTOR:
        return _radial_scores(drawn, fitted, group)
    for _, has_reached, of_limit in fitted.limits:
        if has_reached[group]:
            return scores_of(drawn, of_limit, group) if of_limit.points is not None else None
    if fitted.status[group] != Status.CONVERGED:
        return None
    if not fitted.free:
        return np.empty((len(drawn.sample.rows), 0))
    if (
        fitted.points is None
    ):  # a closed form need not give the maximum's coordinates, and the sample's own serve as well
        return scores_of(drawn, verdict.find_maximum(drawn.model), 0) if drawn.model.is_smooth else None
    model, point = fitted.likelihood.recipe()(drawn, np.array([group])), fitted.points[[group]]
    if not model.is_smooth or end_powers(model, point).min() <= GENTLE_END:
        return None
    scores = _row_scores(model, point)
    return scores if np.isfinite(scores).all() else None


def _radial_scores(drawn: Problem, fitted: Estimates, group: int) -> Floats:
    """Return what spans the scores of a normal's or t's overall scale and df. No others tell of a row's distance."""
    rows = drawn.sample.rows
    distribution = fitted_at(drawn, fitted, rows, group)
    assert isinstance(distribution, Elliptical)
    squared, cells, _ = distribution.mahalanobis(values_of(drawn.sample, rows))
    df = distribution.df
    if np.isinf(df).all():
        return (squared - cells)[:, None]
    return np.column_stack([squared / (df + squared), np.log1p(squared / df)])


def _row_scores(model: Likelihood, point: Floats) -> Floats:
    rows, kinds = model.sample.unified
    coordinates, names = model.coordinates, model.column_names(rows)
    outputs = tuple(derivative(coordinates.of_any_row(kinds, names), eta) for eta in coordinates.etas)
    kernel = kernel_of(outputs, (*coordinates.columns, *names), (), coordinates.absorbing)
    by_block = []
    for block in each_block(rows, np.array([0]), 4 * ROWS_AT_A_TIME):
        row_coordinates, columns = model.at_rows(rows, block, point)
        scores = kernel.values([*row_coordinates.T, *columns.values()], np.empty(0)).T
        jacobian = model.jacobian(block)
        by_block.append(scores if jacobian is None else np.einsum("rq,rqk->rk", scores, jacobian))
    return np.concatenate(by_block)


def law_of(terms: Terms, scores: Floats) -> Law:
    """Return the statistic's large-sample law, as the rows of one sample from the fit show it."""
    count, basis = len(scores), _orthonormal(np.column_stack([np.ones(len(scores)), scores]))
    parts = [slice(first, first + ROWS_AT_A_TIME) for first in range(0, count, ROWS_AT_A_TIME)]
    predicted = sum(basis[part].T @ terms(part) for part in parts)
    products, fourth_powers = np.zeros(()), 0.0
    for part in parts:
        left = terms(part) - basis[part] @ predicted
        products = products + left.T @ left
        fourth_powers += np.sum(np.vecdot(left, left) ** 2)
    return Law(products / count, count, np.trace(products) ** 2 / fourth_powers)


def _orthonormal(columns: Floats) -> Floats:
    """Return orthonormal columns that span these, of which some may be 0, as for a level without rows."""
    scaled = columns / np.maximum(np.linalg.norm(columns, axis=0), np.finfo(float).tiny)
    values, axes = np.linalg.eigh(scaled.T @ scaled)
    is_kept = values > COLLINEAR
    return scaled @ (axes[:, is_kept] / np.sqrt(values[is_kept]))
