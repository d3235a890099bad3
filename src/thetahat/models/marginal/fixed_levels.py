"""Newton's equations for a regression with factors of many levels, in time and memory that are linear in those.

The coordinates of the design's sparse pieces are the *levels*, and all others the *border*. The levels are eliminated
just as random effects are, and that leaves a small dense matrix.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.models.blockwise import additive
from thetahat.models.layout import Block, Blocks, Layout, RowJets
from thetahat.models.marginal.elimination import Factor, Pattern
from thetahat.models.marginal.rows import add_level_products, each_on_threads, hessian_places
from thetahat.typing import Floats, Ints

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from thetahat.data.rows import Rows
    from thetahat.models.regression import RegressionModel

BLOCK, PIECES = 16_384, 8  # rows at a time; and the sums that threads keep apart
WEAK = 1e-11  # what the levels and the rest leave of a direction's information, as a share
FEW_ENTRIES = 2  # in a level's column of a Jacobian: its own, and that of the same level's plain column


@dataclass
class LevelSums:
    """A function's value, gradient and information in k coordinates, of which b are the border. They add."""

    value: float
    gradient: Floats  # (k,)
    diagonal: Floats  # (k,): 0 on the border
    between: csr_array  # (k, k): each pair of levels of different pieces, once
    with_border: Floats  # (k, b)

    def __add__(self, other: LevelSums) -> LevelSums:
        return LevelSums(*map(add, vars(self).values(), vars(other).values()))

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.value + self.gradient.sum() + self.diagonal.sum() + self.with_border.sum()))


@additive
def likelihood_sums(model: RegressionModel, point: Floats) -> LevelSums:
    """Return the sums of the log-likelihood of a model with one group."""
    of_parts = (
        level_sums(model.layout, part.rows, point, model.row_jets(part.rows, model.row_jet(part), point[None]))
        for part in model.parts
    )
    return reduce(add, of_parts)


def level_sums(layout: Layout, rows: Rows, point: Floats, jets: RowJets) -> LevelSums:
    """Return the like of `Layout.sums` for one group and one point."""
    blocks = Blocks(rows, np.zeros(1, int), BLOCK, in_order=len(rows) == layout.table_length)

    def summed(numbers: Ints) -> LevelSums:
        piece = _Piece(layout, point, jets, blocks.length)
        for number in numbers.tolist():
            piece.add(blocks.at(number))
        return piece.sums()

    pieces = np.array_split(np.arange(blocks.count), min(PIECES, max(blocks.count, 1)))
    return reduce(add, each_on_threads(summed, pieces))


class _Piece:
    """The sums over some blocks of rows, as they grow."""

    def __init__(self, layout: Layout, point: Floats, jets: RowJets, job: int) -> None:
        self._layout, self._point, self._jets, self._job = layout, point, jets, job
        self._value = 0.0
        self._totals = np.zeros((layout.size, 1, len(layout.dense_places) + 2))  # with the border, gradient, diagonal
        self._pairs: list[tuple[Ints, Ints, Floats]] = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]

    def add(self, block: Block) -> None:
        layout, point, places = self._layout, self._point, self._layout.dense_places
        columns = layout.columns(block, np.empty((len(places), block.length)))
        spans = list(map(slice, columns.first, columns.first[1:]))
        dense = [
            columns.dense[span.start - skipped : span.stop - skipped] * columns.scales[span, None]
            for span, skipped in zip(spans, columns.skipped, strict=True)
        ]
        sparse = list(zip(columns.owners, columns.cells, columns.values, strict=True))
        etas = np.array([point[places[span]] @ own for span, own in zip(spans, dense, strict=True)])
        for a, cells, values in sparse:
            etas[a] += point[cells] * values

        packed = self._jets(block, etas, self._job)
        self._value += packed[0].sum()
        products = np.empty((len(places) + 2, block.length))
        for a, seconds in enumerate(hessian_places(len(spans))):
            weights = -packed[seconds]
            for span, own, weight in zip(spans, dense, weights, strict=True):
                np.multiply(own, weight, out=products[span])
            products[-2] = packed[1 + a]
            self._totals[places[spans[a]], 0, :-1] += dense[a] @ products[:-1].T
            for t, (_, cells, values) in ((t, each) for t, each in enumerate(sparse) if each[0] == a):
                products[-1] = weights[a] * values
                add_level_products(self._totals, cells, values[None], products, self._job)
                self._pairs += [(cells, others, values * entries * weights[b]) for b, others, entries in sparse[:t]]

    def sums(self) -> LevelSums:
        left, right, entries = map(np.concatenate, zip(*self._pairs, strict=True))
        totals, shape = self._totals[:, 0], (self._layout.size,) * 2
        between = scipy.sparse.csr_array((entries, (left, right)), shape)
        between.eliminate_zeros()  # those of rows that lack a column
        return LevelSums(self._value, totals[:, -2], totals[:, -1], between, totals[:, :-2])


class Eliminated:
    """The inverse of the information, A⁻¹ + F·S⁻¹·Fᵀ: A is the levels', and S what they leave of the border's.

    `damping` is added to A's diagonal, as a share of its size. Where S is not definite, its eigenvalues count by size.

    Attributes:
        is_definite: Whether no eigenvalue of S is clearly negative.
        log_determinant: That of A.
        flat: (k, count): the directions without information, which the inverse leaves out.
        root: (k, b − count): F·S^(−½).

    Raises:
        LinAlgError: If A is not positive definite.
    """

    def __init__(self, layout: Layout, sums: LevelSums, damping: float = 0.0) -> None:
        sets = [
            layout.offsets[a] + np.unique(piece.columns[piece.columns >= 0])
            for a, basis in enumerate(layout.bases)
            for piece in (basis.design.sparse if basis else ())
        ]
        self._levels, border = np.concatenate(sets), layout.dense_places
        self._counts, diagonal = [len(each) for each in sets], sums.diagonal[self._levels]
        self._diagonal = diagonal + damping * (abs(diagonal) + abs(diagonal).mean())
        self._between = sums.between[self._levels][:, self._levels].tocoo()
        self._pattern, self._factor = self._factored(self._between.row, self._between.col)

        self.log_determinant = self._factor.log_determinant

        followers = np.zeros(sums.with_border.shape)
        followers[self._levels] = -self._factor.solve(sums.with_border[self._levels])
        followers[border] = np.eye(len(border))
        sizes = np.sqrt(abs(sums.with_border[border].diagonal()))
        sizes[sizes == 0] = 1
        curvatures, axes = np.linalg.eigh(followers.T @ sums.with_border / sizes / sizes[:, None])
        directions, is_flat = followers @ (axes / sizes[:, None]), abs(curvatures) < WEAK
        self.is_definite = bool(curvatures.min(initial=1) > -WEAK)
        self.flat = directions[:, is_flat]
        self.root = directions[:, ~is_flat] / np.sqrt(abs(curvatures[~is_flat]))

    def _factored(self, left: Ints, right: Ints) -> tuple[Pattern, Factor]:
        """Factor A, in a pattern that has these pairs of levels."""
        pattern = Pattern(self._counts, left.astype(np.intp), right.astype(np.intp))
        values = np.zeros(pattern.length)
        values[pattern.places(self._between.row, self._between.col)] = self._between.data
        values[pattern.diagonal] = self._diagonal
        return pattern, Factor(pattern, values)

    def solve(self, sides: Floats) -> Floats:
        """Return the inverse times a vector or a matrix."""
        solution = self.root @ (self.root.T @ sides)
        solution[self._levels] += self._factor.solve(sides[self._levels])
        return np.asarray(solution)

    def sparse_root(self) -> csr_array:
        """Return an R for which R·Rᵀ is the inverse."""
        placed = scipy.sparse.eye_array(len(self.root), format="csc")[:, self._levels]
        of_border = scipy.sparse.csr_array(self.root)
        return scipy.sparse.hstack([placed @ self._factor.inverse_root(), of_border], format="csr")

    def variances(self, jacobian: csr_array) -> Floats:
        """Return the diagonal of J·inverse·Jᵀ, for a J in which most levels' columns have few entries."""
        of_levels = jacobian[:, self._levels].tocsc()
        is_wide = np.diff(of_levels.indptr) > FEW_ENTRIES
        narrow = (of_levels * ~is_wide).tocsr()
        narrow.eliminate_zeros()
        pairs = (abs(narrow).T @ abs(narrow)).tocoo()
        left, right = np.hstack([self._between.coords, np.array(pairs.coords)[:, pairs.row != pairs.col]])
        pattern, factor = self._factored(left, right)
        pairs.data = factor.inverse()[pattern.places(pairs.row, pairs.col)]
        variances = ((narrow @ pairs) * narrow).sum(axis=1) + ((jacobian @ self.root) ** 2).sum(axis=1)

        columns = self._factor.solve(1.0 * (np.arange(len(is_wide))[:, None] == np.flatnonzero(is_wide)))
        return np.asarray(variances + ((of_levels + narrow) @ columns * of_levels[:, is_wide].toarray()).sum(axis=1))

    def largest_inflation(self) -> float:
        """Return the most by which other levels multiply a level's variance. It is vast if some are collinear."""
        return float((self._factor.inverse()[self._pattern.diagonal] * self._diagonal).max())


def least_squares(layout: Layout, rows: Rows, jets: RowJets) -> Floats:
    """Return Newton's step from 0 on a quadratic. It is 0 if some value is not finite, which the fit will then name."""
    sums = level_sums(layout, rows, np.zeros(layout.size), jets)
    if not sums.is_finite:
        return np.zeros(layout.size)
    return Eliminated(layout, sums, damping=1e-10).solve(sums.gradient)
