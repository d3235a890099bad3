"""Factors the information of many effects, of which each row of the data touches one in each of a few *sets*.

A set is one effect at every level of a factor, so its own block of the matrix is diagonal. The largest set is
eliminated first, in linear time. So is each further set whose block is still diagonal: the same factor's other
effects, and the factors in which it is nested. What is left, the crossed factors, goes to LAPACK as one dense square.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.kernels import jit
from thetahat.models.marginal import elimination_loops as loops
from thetahat.typing import Floats, Ints

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array

ALL_DENSE = 96  # effects, up to which LAPACK alone is quicker
WIDEST_SQUARE = 20_000
PYTHON_STEP = 4e-7  # seconds

_eliminate = jit.loop(loops.eliminate, "wf1 i1 i1 i0")
_invert = jit.loop(loops.invert, "wf1 f1 i1 i1 i0")


class Pattern:
    """Where a symmetric matrix's entries lie in one array, in the form that `elimination_loops` describes.

    Args:
        counts: The size of each set. Effects are numbered set by set.
        left, right: The pairs of effects that have an entry off the diagonal, in any order and with repeats.
    """

    def __init__(self, counts: Sequence[int], left: Ints, right: Ints) -> None:
        self.size = size = int(sum(counts))
        owners = np.repeat(np.arange(len(counts)), counts)
        by_size = sorted(range(len(counts)), key=lambda each: -counts[each])
        sparse = _sparse_sets(by_size if size > ALL_DENSE else [], owners, left, right)
        in_order = [*sparse, *(each for each in by_size if each not in sparse)]
        self.order = np.argsort(np.argsort(in_order)[owners], kind="stable")  # the effects, as they are eliminated
        self._ranks = np.argsort(self.order)
        self.count = count = int(sum(counts[each] for each in sparse))
        self.tail = size - count
        if self.tail > WIDEST_SQUARE:
            raise DataError(
                f"Beside the largest factor and those that it is nested in, the crossed factors have {self.tail:,} "
                f"effects, and at most {WIDEST_SQUARE:,} can be fitted. Leave one out, or merge its rare levels."
            )

        below = [self._ranks[columns] * size + self._ranks[rows] for columns, rows in sparse.values()]
        self._keys = np.sort(np.concatenate([np.arange(count) * (size + 1), *below]))
        self.rows = self._keys % max(size, 1)
        self.starts = np.searchsorted(self._keys, np.arange(count + 1) * size)
        self.length = len(self._keys) + self.tail**2
        self.work = int((np.diff(self.starts) ** 2).sum()) // 2  # the steps of one elimination
        square_diagonal = len(self._keys) + np.arange(self.tail) * (self.tail + 1)
        self.diagonal = np.concatenate([self.starts[:-1], square_diagonal])[self._ranks]  # each effect's place

        self._below = []
        for first, end in pairwise(np.cumsum([0, *(counts[each] for each in sparse)]).tolist()):
            starts = self.starts[first : end + 1]
            places = np.delete(np.arange(starts[0], starts[-1]), starts[:-1] - starts[0])
            if len(places):
                without_diagonal = starts - starts[0] - np.arange(len(starts))
                self._below.append((slice(first, end), places, self.rows[places] - end, without_diagonal))

    def places(self, left: Ints, right: Ints) -> Ints:
        """Return where the entries of these pairs of effects lie."""
        left, right = self._ranks[left], self._ranks[right]
        columns, rows = np.minimum(left, right), np.maximum(left, right)
        places = len(self._keys) + (columns - self.count) * self.tail + rows - self.count
        sparse = np.flatnonzero(columns < self.count)
        places[sparse] = np.searchsorted(self._keys, columns[sparse] * self.size + rows[sparse])
        return places

    def entries(self, values: Floats) -> tuple[Ints, Ints, Floats]:
        """Return the pairs of effects whose entries are not 0, and those entries."""
        places = np.flatnonzero(values)
        in_square = places[places >= len(self._keys)] - len(self._keys)
        keys = self._keys[places[: len(places) - len(in_square)]]
        columns = np.concatenate([keys // self.size, self.count + in_square // max(self.tail, 1)])
        rows = np.concatenate([keys % self.size, self.count + in_square % max(self.tail, 1)])
        return self.order[rows], self.order[columns], values[places]

    def below_sets(self, values: Floats) -> Iterator[tuple[slice, csc_array]]:
        """Yield each sparse set's columns, with their entries in all later rows, if they have any."""
        for own, places, rows, starts in self._below:
            yield own, scipy.sparse.csc_array((values[places], rows, starts), (self.size - own.stop, len(starts) - 1))

    def square(self, values: Floats) -> Floats:
        """Return a view of the dense square, of which only the lower triangle is meaningful."""
        return values[len(self._keys) :].reshape(self.tail, self.tail).T


def _sparse_sets(candidates: list[int], owners: Ints, left: Ints, right: Ints) -> dict[int, tuple[Ints, Ints]]:
    """Return the sets that can be eliminated in turn, each with the columns and rows of its entries, filled in."""
    size = len(owners)
    sparse: dict[int, tuple[Ints, Ints]] = {}
    is_left = np.ones(size, bool)  # of each effect: whether it has yet to be eliminated
    for candidate in candidates:
        is_own = owners == candidate
        pairs = []
        for columns, rows in sparse.values():
            touches = is_own[rows]
            if np.count_nonzero(np.diff(columns[touches]) == 0):  # that column joins two of the candidate's levels
                break
            parents = np.full(size, -1)
            parents[columns[touches]] = rows[touches]
            pairs.append((parents[columns], rows))
        else:
            is_left &= ~is_own
            is_own = np.append(is_own, False)  # for the parent −1
            keys = [(a * size + b)[is_own[a] & is_left[b]] for a, b in [*pairs, (left, right), (right, left)]]
            ordered = np.sort(np.concatenate(keys))
            sparse[candidate] = np.divmod(ordered[np.diff(ordered, prepend=-1) > 0], size)
    return sparse


class Factor:
    """The Cholesky factorisation of a matrix with a `Pattern`. It overwrites `values`.

    Raises:
        LinAlgError: If the matrix is not positive definite.
    """

    def __init__(self, pattern: Pattern, values: Floats) -> None:
        self._pattern, self._values = pattern, values
        if pattern.work > pattern.count:  # some column has more than its diagonal
            _eliminate(pattern.work, PYTHON_STEP * pattern.work)(values, pattern.starts, pattern.rows, pattern.tail)
        self._square = pattern.square(values)
        failure = 0
        if pattern.tail:
            _, failure = scipy.linalg.lapack.dpotrf(self._square, lower=True, overwrite_a=True, clean=False)
        pivots = np.concatenate([values[pattern.starts[:-1]], self._square.diagonal() ** 2])
        if failure or not np.all((pivots > 0) & (pivots < np.inf)):
            raise np.linalg.LinAlgError("The matrix is not positive definite.")
        self.log_determinant = float(np.log(pivots).sum())
        self._columns = [(own, below, below.T) for own, below in pattern.below_sets(values)]

    def solve(self, sides: Floats) -> Floats:
        """Return the inverse times a vector or a matrix."""
        pattern = self._pattern
        if not sides.size:
            return sides.copy()
        ordered = np.ascontiguousarray(sides[pattern.order].reshape(pattern.size, -1))
        for own, below, _ in self._columns:
            ordered[own.stop :] -= below @ ordered[own]
        ordered[: pattern.count] /= self._values[pattern.starts[:-1], None]
        if pattern.tail:
            ordered[pattern.count :], _ = scipy.linalg.lapack.dpotrs(self._square, ordered[pattern.count :], lower=True)
        return self._substituted_back(ordered).reshape(sides.shape)

    def inverse_root(self) -> csr_array:
        """Return a square R for which R·Rᵀ is the inverse. It is as sparse as the factors are nested."""
        pattern, sparse = self._pattern, scipy.sparse
        blocks = [sparse.diags_array(self._values[pattern.starts[:-1]] ** -0.5)]
        if pattern.tail:
            blocks.append(scipy.linalg.solve_triangular(self._square, np.eye(pattern.tail), "T", lower=True))
        ordered = sparse.csr_array(sparse.block_diag(blocks))
        for own, _, transposed in reversed(self._columns):
            later = ordered[own.stop :]
            ordered = sparse.vstack([ordered[: own.start], ordered[own] - transposed @ later, later], format="csr")
        return ordered[np.argsort(pattern.order)]

    def _substituted_back(self, ordered: Floats) -> Floats:
        """Finish solutions whose part in the square is known, and return them in the effects' own order."""
        for own, _, transposed in reversed(self._columns):
            ordered[own] -= transposed @ ordered[own.stop :]
        solution = np.empty_like(ordered)
        solution[self._pattern.order] = ordered
        return solution

    def inverse(self) -> Floats:
        """Return those entries of the inverse that the pattern has."""
        pattern = self._pattern
        inverse = self._values.copy()
        inverse[: len(pattern.rows)] = 0
        if pattern.tail:
            scipy.linalg.lapack.dpotri(pattern.square(inverse), lower=True, overwrite_c=True)
        invert = _invert(pattern.work, 2 * PYTHON_STEP * pattern.work)
        invert(inverse, self._values, pattern.starts, pattern.rows, pattern.tail)
        return inverse
