"""The count, mean and centred scatter of each group, from one pass."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from thetahat.data.matrix import Matrix
from thetahat.data.rows import Rows
from thetahat.kernels import threads
from thetahat.kernels.expr import symbol
from thetahat.kernels.kernel import Kernel
from thetahat.model.terms import weighted

WIDEST_KERNEL = 6  # columns; more go through BLAS
BLOCK_CELLS, BLOCKS_A_PIECE = 120_000, 8


class Moments(NamedTuple):
    n: np.ndarray  # (groups,)
    mean: np.ndarray  # (groups, p)
    scatter: np.ndarray  # (groups, p, p): Σ w·(x − mean)(x − mean)ᵀ

    def about(self, centre: np.ndarray) -> np.ndarray:
        """The scatter about another centre."""
        shift = self.mean - centre
        return self.scatter + self.n[:, None, None] * shift[..., None] * shift[..., None, :]

    def merged(self, other: Moments) -> Moments:
        """Those of both sets of rows together."""
        n = self.n + other.n
        mean = self.mean + (other.mean - self.mean) * (other.n / n)[:, None]
        return Moments(n, mean, self.about(mean) + other.about(mean))


def responses(rows: Rows) -> list[np.ndarray]:
    return [column for name, column in rows.columns.items() if name[0] == "x"]


def moments(rows: Rows) -> Moments:
    """Sums are taken about one of the group's own rows, and again about the mean if that row was an outlier."""
    columns, n = responses(rows), rows.n[:, None]
    middle = (rows.starts[:-1] + rows.ends - 1) // 2 if len(n) > 1 else len(rows) // 2
    mean = np.empty((len(n), len(columns)))
    for i, column in enumerate(columns):
        mean[:, i] = column[middle]
    for _ in range(2):
        linear, square = (_by_kernel if len(columns) <= WIDEST_KERNEL else _by_blas)(rows, columns, mean)
        shift = linear / n
        mean, excess = mean + shift, linear[..., None] * shift[:, None]
        if not np.count_nonzero((excess > 0.99 * square).diagonal(0, 1, 2)):
            break
    return Moments(rows.n, mean, square - excess)


@cache
def _kernel(p: int, has_weights: bool) -> tuple[Kernel, np.ndarray]:
    names, anchors = [f"x{i}" for i in range(p)] + ["w"] * has_weights, [f"anchor{i}" for i in range(p)]
    d = [symbol(name) - symbol(anchor) for name, anchor in zip(names, anchors, strict=False)]
    pairs = [(i, j) for i in range(p) for j in range(i + 1)]
    places = np.array([[p + pairs.index((max(i, j), min(i, j))) for j in range(p)] for i in range(p)])
    return Kernel(weighted([*d, *(d[i] * d[j] for i, j in pairs)], names), names, anchors), places


def _by_kernel(rows: Rows, columns: list[np.ndarray], anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    weights = [rows["w"]] if "w" in rows.columns else []
    kernel, places = _kernel(len(columns), bool(weights))
    sums = kernel.sums(columns + weights, anchors, rows.starts[:-1], rows.ends)
    return sums[:, : len(columns)], sums.take(places, axis=1)


def _by_blas(rows: Rows, columns: list[np.ndarray], anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    matrix, p = Matrix(columns), len(columns)
    block = max(BLOCK_CELLS // p, 4 * p)
    span = block * BLOCKS_A_PIECE
    pieces = [
        (group, first, min(first + span, end))
        for group, (begin, end) in enumerate(zip(rows.starts[:-1].tolist(), rows.ends.tolist(), strict=True))
        for first in range(begin, end, span)
    ]
    products = np.zeros((len(pieces), p + 1, p + 1))

    def work(s: slice) -> None:
        buffer = matrix.buffer(4 - p % 4, min(block, int(rows.sizes.max())))  # BLAS is quickest on multiples of 4
        buffer[p:] = 1
        for total, (group, begin, end) in zip(products[s], pieces[s], strict=True):
            for first in range(begin, end, block):
                stretch = slice(first, min(first + block, end))
                d = buffer[:, : stretch.stop - first]
                matrix.centred(stretch, anchors[group], d)
                if "w" in rows.columns:
                    d[p] = np.sqrt(rows["w"][stretch], dtype=float)
                    d[:p] *= d[p]
                total += (d @ d.T)[: p + 1, : p + 1]

    with threads.one_blas_thread():
        threads.share(work, len(pieces), 5e-11 * p * p * len(rows))
    totals = np.zeros((len(anchors), p + 1, p + 1))
    np.add.at(totals, [group for group, _, _ in pieces], products)
    return totals[:, p, :p], totals[:, :p, :p]
