"""The conditional means of a normal or t distribution's missing cells, for rows with any number of gap patterns.

With the scatter S and its inverse K, the missing deviations m of a row follow from the seen ones o in two ways:
S[m, o]·S[o, o]⁻¹·o, and −K[m, m]⁻¹·K[m, o]·o. Each row takes the way with the smaller matrix to solve.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from thetahat.typing import Bools, Floats, Ints

CELLS = 2**20  # of the rows' own matrices, at a time
COMMON_CELLS = 2**12  # rows × unknowns², from which a pattern's rows are worth a factorisation of their own


class Completed(NamedTuple):
    """Rows' deviations from the centre, with each gap at its conditional mean."""

    deviations: Floats  # (rows, width)
    log_size: Floats  # log |scatter|^½, for the cells that each row had


def completed(deviations: Floats, seen: Bools, scatter: Floats) -> Completed:
    """Fill the gaps of (rows, width) deviations, which are 0 where not `seen`, under one scatter matrix."""
    sd = np.sqrt(scatter.diagonal())
    correlation = scatter / sd / sd[:, None]  # so that the columns' units do not matter
    precision = np.asarray(np.linalg.inv(correlation), float)
    half_log_determinant = np.linalg.slogdet(correlation).logabsdet / 2
    width = len(sd)
    filled = deviations.copy()
    log_size = seen @ np.log(sd) + half_log_determinant
    gap_counts = width - np.count_nonzero(seen, axis=1)

    for count in np.flatnonzero(np.bincount(gap_counts, minlength=1)[1:]) + 1:
        rows = np.flatnonzero(gap_counts == count)
        standard, is_seen = deviations[rows] / sd, seen[rows]
        if count <= width / 2:
            solution, log_determinant = _solved(precision, ~is_seen, standard @ precision)
            means = -solution
            log_size[rows] += log_determinant / 2
        else:
            solution, log_determinant = _solved(correlation, is_seen, standard)
            means = solution @ correlation
            log_size[rows] += log_determinant / 2 - half_log_determinant
        filled[rows] = np.where(is_seen, deviations[rows], means * sd)
    return Completed(filled, log_size)


def _solved(matrix: Floats, marked: Bools, right: Floats) -> tuple[Floats, Floats]:
    """Solve matrix[c, c]·x = right[c] for each row's `marked` cells c, of which every row has as many.

    Returns the solutions as (rows, width), with 0 in the other cells, and each log |matrix[c, c]|.
    """
    cells = np.nonzero(marked)[1].reshape(len(marked), -1)
    size = cells.shape[1]
    values = np.take_along_axis(right, cells, axis=1)
    log_determinants = np.empty(len(cells))
    is_rare = np.ones(len(cells), bool)
    for rows in same_patterns(marked, fewest=max(2, COMMON_CELLS // max(size, 1) ** 2)):
        block = matrix[np.ix_(cells[rows[0]], cells[rows[0]])]
        values[rows] = np.linalg.solve(block, values[rows].T).T
        log_determinants[rows] = np.linalg.slogdet(block).logabsdet
        is_rare[rows] = False

    rare = np.flatnonzero(is_rare)
    for rows in np.array_split(rare, 1 + len(rare) * size**2 // CELLS):
        blocks = matrix[cells[rows, :, None], cells[rows, None, :]]
        values[rows] = np.linalg.solve(blocks, values[rows, :, None])[..., 0]
        log_determinants[rows] = np.linalg.slogdet(blocks).logabsdet

    solutions = np.zeros(right.shape)
    np.put_along_axis(solutions, cells, values, axis=1)
    return solutions, log_determinants


def same_patterns(marked: Bools, fewest: int = 1) -> Iterator[Ints]:
    """Yield the numbers of the rows that have the same cells marked, for each pattern with at least `fewest` rows."""
    packed = np.packbits(marked, axis=1)
    order = np.lexsort(packed.T)
    in_order = packed[order]
    changes = np.flatnonzero((in_order[1:] != in_order[:-1]).any(axis=1)) + 1
    starts, ends = np.append(0, changes), np.append(changes, len(order))
    is_common = ends - starts >= fewest
    for start, end in zip(starts[is_common], ends[is_common], strict=True):
        yield order[start:end]
