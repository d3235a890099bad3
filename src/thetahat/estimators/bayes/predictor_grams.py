"""Weighted Gram matrices of a linear predictor's columns, from which its default prior is made."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.families.matrices import scaled_eigh
from thetahat.kernels.calculus import derivative
from thetahat.kernels.kernel import kernel_of
from thetahat.models.blockwise import additive
from thetahat.models.layout import Block, each_block
from thetahat.models.objective import definite
from thetahat.typing import Bools, Floats, Ints

if TYPE_CHECKING:
    from thetahat.data.censoring import Part
    from thetahat.models.regression import RegressionModel

NEGLIGIBLE = 1e-11  # an eigenvalue of a matrix whose diagonal is about 1
LEAST_CURVATURE = 1e-15  # in any direction, as a share of that in all
BLOCK_CELLS = 2**20


class Gram(NamedTuple):
    """Weighted sums over each group's rows, where x is a row's m columns in the predictor and w is its weight."""

    weight: Floats  # Σ w, as (groups,)
    sums: Floats  # Σ w·x, as (groups, m)
    products: Floats  # Σ w·x·xᵀ, as (groups, m, m)

    def squares_about_mean(self, coefficients: Floats) -> Floats:
        """Return Σ w·(η − η̄)², where η is a row's predictor under its group's coefficients, which are (groups, m)."""
        about_zero = np.einsum("ga,gab,gb->g", coefficients, self.products, coefficients)
        return about_zero - np.vecdot(coefficients, self.sums) ** 2 / self.weight


class Directions(NamedTuple):
    """Axes in which matrices are the identity, apart from their null directions, which come first."""

    axes: Floats  # (groups, m, m), as columns
    is_null: Bools  # (groups, m); in a Gram matrix, these move no row's predictor, as for a level that a group lacks


def directions(matrices: Floats) -> Directions:
    """Return the axes of positive semi-definite matrices, which are (groups, m, m)."""
    lengths, eigenvalues, eigenvectors = scaled_eigh(matrices)
    is_null = eigenvalues < NEGLIGIBLE
    axes = eigenvectors / lengths[..., None] / np.sqrt(np.where(is_null, 1, eigenvalues))[:, None]
    return Directions(axes, is_null)


def by_weight(model: RegressionModel, name: str, groups: Ints) -> Gram:
    """Return the Gram matrix of the predictor of `name`, with the rows' own weights."""
    return _split(_bordered_sums(model, name, groups, None, None))


def by_information(model: RegressionModel, name: str, groups: Ints, points: Floats) -> Gram:
    """Return it with each row weighted by its information on the predictor, at its group's entry of `points`."""
    return _split(_bordered_sums(model, name, groups, points, None))


def by_leverage(model: RegressionModel, name: str, groups: Ints, points: Floats, plain: Gram) -> Gram:
    """Return it with each row weighted by its leverage at `points`. `plain` is what `by_weight` gave.

    A row's leverage is its information times xᵀ·cov·x, where cov is the inverse of the information of all rows.
    """
    axes, is_null = directions(plain.products)
    axes = axes * ~is_null[:, None]
    curvature = axes.mT @ by_information(model, name, groups, points).products @ axes
    least = LEAST_CURVATURE * curvature.trace(axis1=1, axis2=2) + np.finfo(float).tiny ** 0.5
    cov = axes @ np.linalg.inv(definite(curvature, least)) @ axes.mT
    return _split(_bordered_sums(model, name, groups, points, cov))


def _split(bordered: Floats) -> Gram:
    return Gram(bordered[:, 0, 0], bordered[:, 1:, 0], bordered[:, 1:, 1:])


@additive
def _bordered_sums(
    model: RegressionModel, name: str, groups: Ints, points: Floats | None, cov: Floats | None
) -> Floats:
    """Return Σ w·[1, x]·[1, x]ᵀ for each group. This one array adds up over blocks, and holds all of a `Gram`.

    w is the row's own weight. With `points` it is multiplied by the row's information, and with `cov` by xᵀ·cov·x.
    """
    basis = model.bases[name]
    total = np.zeros((len(groups), 1 + basis.size, 1 + basis.size))
    cells_in_a_row = basis.size if len(groups) == 1 else basis.size**2
    for part, block, weights in _blocks(model, groups, 1 + BLOCK_CELLS // cells_in_a_row):
        columns = basis.expanded(np.r_[block.table_rows])
        if points is not None:
            weights = weights * _row_information(model, name, part, block, points)
        if cov is not None:
            weights = weights * np.vecdot(block.times(columns[:, None], cov)[:, 0], columns)
        bordered = np.column_stack([np.ones(len(columns)), columns])[:, None]
        total[block.problems] += block.products(bordered, weights[:, None, None] * bordered)
    return total


def _blocks(model: RegressionModel, groups: Ints, most_rows: int) -> Iterator[tuple[Part, Block, Floats]]:
    """Yield every row of the groups once, in blocks, each with its part of the likelihood and its rows' weights."""
    for part in model.parts:
        if part.sign < 0:  # a truncation window, whose row is in another part too
            continue
        weights = part.rows.weights
        for block in each_block(part.rows, groups, most_rows):
            yield part, block, weights[block.rows]


def _row_information(model: RegressionModel, name: str, part: Part, block: Block, points: Floats) -> Floats:
    """Return the size of the second derivative of each row's log-likelihood in the predictor of `name`.

    A softmax gets the sum of p·q over all pairs of labels, which is that for two labels, and is the same for all.
    """
    coordinates, column_names = model.coordinates, model.column_names(part.rows)
    row_coordinates, data = model.at_rows(part.rows, block, points)
    if model.family.levels is not None and not model.family.cuts:
        p = model.family.make(coordinates.parameters(list(row_coordinates.T), data)).params["p"]
        return np.vecdot(np.cumsum(p, axis=-1)[:, :-1], np.asarray(p)[:, 1:])
    eta = coordinates.etas[coordinates.free.index(name)]
    curvature = derivative(derivative(coordinates.log_probability(part.kind, column_names), eta), eta)
    kernel = kernel_of((curvature,), (*coordinates.columns, *column_names), (), coordinates.absorbing)
    return np.nan_to_num(abs(kernel(*row_coordinates.T, *data.values())[0]), posinf=0)
