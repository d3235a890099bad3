"""The count, mean and centred scatter of each group, from one pass."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from thetahat.data.absent import Absent
from thetahat.data.matrix import Matrix
from thetahat.data.merging import alike, for_each_group
from thetahat.data.rows import Rows
from thetahat.kernels import threads
from thetahat.kernels.expr import symbol
from thetahat.kernels.kernel import Kernel
from thetahat.models.blockwise import additive
from thetahat.models.likelihood import Likelihood
from thetahat.models.terms import weighted

LOG_PRECISION = "sum of log precision"  # a column of a table of moments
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


def by_precision(rows: Rows) -> Rows:
    """With any precisions as the weights, which is how they enter a Gaussian's mean and squares."""
    if "precision" not in rows.columns:
        return rows
    if isinstance(rows, Absent) and "moments" in rows.statistics:  # which were summed with these weights
        total = for_each_group(rows.statistics["moments"])["n"]
        return Absent(list(rows.columns), rows.facts | {"n": total}, dict(rows.statistics), rows.reason)
    return rows.replacing(w=rows["precision"], precision=None)


def log_precision(rows: Rows) -> np.ndarray:
    """Return each group's Σ log precision. Half of it is in a Gaussian's log-likelihood."""
    if "precision" not in rows.columns:
        return np.zeros(len(rows.sizes))
    if "moments" in rows.statistics:
        return for_each_group(rows.statistics["moments"])[LOG_PRECISION]
    return rows.reduce(np.add, np.log(rows["precision"], dtype=float), 0.0)


@additive
def model_log_precision(model: Likelihood) -> np.ndarray:
    """As `log_precision`, of a model whose rows may be in blocks."""
    return log_precision(model.sample.rows)


def moments(rows: Rows) -> Moments:
    """NaN for a group with gaps."""
    if (table := rows.statistics.get("moments")) is None:
        return _centred(rows.n, *_about_anchors(rows))
    if table["seen"].all():
        own = for_each_group(table)
        return _centred(rows.n, own["anchor"], own["linear"], own["square"])
    unknown = np.full((len(rows.n), *table["square"].shape[1:]), np.nan)
    return Moments(rows.n, unknown[:, 0], unknown)


def _centred(n: np.ndarray, anchor: np.ndarray, linear: np.ndarray, square: np.ndarray) -> Moments:
    shift = linear / n[:, None]
    return Moments(n, anchor + shift, square - linear[..., None] * shift[:, None])


def _about_anchors(rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sums are taken about one of the group's own rows, and again about the mean if that row was an outlier."""
    columns, n = responses(rows), rows.n[:, None]
    middle = (rows.starts[:-1] + rows.ends - 1) // 2 if len(n) > 1 else len(rows) // 2
    anchor, summed = np.empty((len(n), len(columns))), _by_kernel if len(columns) <= WIDEST_KERNEL else _by_blas
    for i, column in enumerate(columns):
        anchor[:, i] = column[middle]
    linear, square = summed(rows, columns, anchor)
    if np.count_nonzero(linear * linear > 0.99 * n * square.diagonal(0, 1, 2)):
        anchor = anchor + np.nan_to_num(linear / n)
        linear, square = summed(rows, columns, anchor)
    return anchor, linear, square


def anchored(rows: Rows, gaps: bool = False) -> Rows:
    """The moments as a table, with a row for each group and each pattern of `seen` cells. They are sums about an
    anchor, since a rounded mean would cost offset data its digits when tables are merged."""
    if "moments" in rows.statistics:
        return rows.statistics["moments"]
    names, starts = [name for name in rows.columns if name[0] == "x"], np.append(0, np.cumsum(rows.sizes > 0))
    seen = np.ones((starts[-1], len(names)), bool)
    if gaps:
        empty = np.array([np.isnan(rows[name]) for name in names])
        codes, example = alike(Rows({"pattern": np.packbits(empty, axis=0).T}, rows.starts), ["pattern"])
        filled = {name: np.where(gap, 0, rows[name]) for name, gap in zip(names, empty, strict=True)}
        seen, starts = ~empty[:, example].T, np.searchsorted(rows.owners[example], np.arange(len(starts)))
        rows = Rows.grouped(rows.columns | filled, codes, len(example))
    sums = dict(zip(("n", "anchor", "linear", "square"), (rows.n, *_about_anchors(rows)), strict=True))
    return Rows({"seen": seen} | {name: values[rows.sizes > 0] for name, values in sums.items()}, starts)


def by_pattern(rows: Rows) -> tuple[np.ndarray, Moments]:
    """For one group: each pattern of observed cells, and the moments of its rows, which are sufficient."""
    table = anchored(rows, gaps=True)
    return table["seen"], _centred(*(table[name] for name in ("n", "anchor", "linear", "square")))


def reanchored(table: Rows) -> Rows:
    """With the rows of one group and pattern moved to one anchor, at their mean, so that they can be added."""
    (codes, example), n, linear = alike(table, ["seen"]), table["n"][:, None], table["linear"]
    distances = n * (table["anchor"] - table["anchor"][example][codes]) + linear
    offsets = np.column_stack([np.bincount(codes, each) for each in distances.T])
    anchor = (table["anchor"][example] + offsets / np.bincount(codes, table["n"])[:, None])[codes]
    move = table["anchor"] - anchor
    half = (linear + n * move / 2)[..., None] * move[:, None]
    return table.replacing(anchor=anchor, linear=linear + n * move, square=table["square"] + half + half.mT)


def logarithms(rows: Rows) -> Rows:
    """Of the responses. Absent rows have the moments of theirs."""
    if "moments" in rows.statistics:
        return rows
    return rows.replacing(
        **{name: np.log(column, dtype=float) for name, column in rows.columns.items() if name[0] == "x"}
    )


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
