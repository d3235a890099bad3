"""The count, mean and centred scatter of each group's responses, from one pass.

Sums are taken about an *anchor* among the data and centred afterwards, so that an offset costs no digits (the shifted
algorithm of Chan, Golub and LeVeque, 1983). Rows that are not in memory keep such sums as `statistics["moments"]`.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.data.absent import Absent
from thetahat.data.matrix import Matrix
from thetahat.data.merging import alike, for_each_group
from thetahat.data.rows import Rows
from thetahat.kernels import threads
from thetahat.kernels.expr import symbol
from thetahat.kernels.kernel import Kernel
from thetahat.models.blockwise import additive
from thetahat.models.terms import weighted
from thetahat.typing import Bools, Floats, Ints

if TYPE_CHECKING:
    from thetahat.models.likelihood import Likelihood

LOG_PRECISION = "sum of log precision"  # a column of a table of moments
WIDEST_KERNEL = 6  # columns; more go through BLAS
BLOCK_CELLS, BLOCKS_A_PIECE = 120_000, 8


class Moments(NamedTuple):
    """The sufficient statistics of a Gaussian in p dimensions, for each group."""

    n: Floats  # (groups,)
    mean: Floats  # (groups, p)
    scatter: Floats  # (groups, p, p): Σ w·(x − mean)(x − mean)ᵀ

    def about(self, centre: Floats) -> Floats:
        """Return the scatter about another centre."""
        shift = self.mean - centre
        return self.scatter + self.n[:, None, None] * shift[..., None] * shift[..., None, :]

    def merged(self, other: Moments) -> Moments:
        """Return the moments of both sets of rows together."""
        n = self.n + other.n
        mean = self.mean + (other.mean - self.mean) * (other.n / n)[:, None]
        return Moments(n, mean, self.about(mean) + other.about(mean))


def moments(rows: Rows) -> Moments:
    """Return each group's weighted moments. They are NaN where rows have gaps."""
    table = rows.statistics.get("moments")
    if table is None:
        return _centred(rows.n, *_about_anchors(rows))
    if table["seen"].all():
        own = for_each_group(table)
        return _centred(rows.n, own["anchor"], own["linear"], own["square"])
    unknown = np.full((len(rows.n), *table["square"].shape[1:]), np.nan)
    return Moments(rows.n, unknown[:, 0], unknown)


def by_pattern(rows: Rows) -> tuple[Bools, Moments]:
    """Return for one group each pattern of observed cells, as (patterns, p), and the moments of its rows."""
    table = anchored(rows, gaps=True)
    return table["seen"], _centred(table["n"], table["anchor"], table["linear"], table["square"])


def responses(rows: Rows) -> list[np.ndarray]:
    """Return the p columns of the response."""
    return [rows.columns[name] for name in rows.response_names]


def logarithms(rows: Rows) -> Rows:
    """Return the rows with the logarithms of their responses. Absent rows already have the moments of those."""
    if "moments" in rows.statistics:
        return rows
    return rows.replacing(**{name: np.log(rows[name], dtype=float) for name in rows.response_names})


# Precision weights.


def by_precision(rows: Rows) -> Rows:
    """Return the rows with any precisions as the weights, which is how they enter a Gaussian's mean and squares."""
    if "precision" not in rows.columns:
        return rows
    if isinstance(rows, Absent) and "moments" in rows.statistics:  # which were summed with these weights
        total = for_each_group(rows.statistics["moments"])["n"]
        return Absent(list(rows.columns), rows.facts | {"n": total}, dict(rows.statistics), rows.reason)
    return rows.replacing(w=rows["precision"], precision=None)


def log_precision(rows: Rows) -> Floats:
    """Return each group's Σ log precision. Half of it is in a Gaussian's log-likelihood."""
    if "precision" not in rows.columns:
        return np.zeros(len(rows.sizes))
    if "moments" in rows.statistics:
        return for_each_group(rows.statistics["moments"])[LOG_PRECISION]
    return rows.reduce(np.add, np.log(rows["precision"], dtype=float), 0.0)


@additive
def model_log_precision(model: Likelihood) -> Floats:
    """Return `log_precision` of a model's rows, which may be in blocks."""
    return log_precision(model.sample.rows)


# Tables of sums, which can be merged.


def anchored(rows: Rows, gaps: bool = False) -> Rows:
    """Return the moments as a table, with a row for each group and, with `gaps`, each pattern of observed cells.

    Its columns are "seen" (the pattern), "n", "anchor", and the "linear" and "square" sums about that anchor. They are
    left uncentred, since a rounded mean would cost offset data its digits when tables are merged.
    """
    if "moments" in rows.statistics:
        return rows.statistics["moments"]
    if gaps:
        rows, seen, starts = _split_by_pattern(rows)
    else:
        starts = np.append(0, np.cumsum(rows.sizes > 0))
        seen = np.ones((starts[-1], len(rows.response_names)), bool)
    anchor, linear, square = _about_anchors(rows)
    sums = {"n": rows.n, "anchor": anchor, "linear": linear, "square": square}
    return Rows({"seen": seen} | {name: values[rows.sizes > 0] for name, values in sums.items()}, starts)


def _split_by_pattern(rows: Rows) -> tuple[Rows, Bools, Ints]:
    """Regroup the rows by group and pattern of observed cells, with 0 in the gaps.

    Returns those rows, the pattern of each new group, and where each old group starts among the new ones.
    """
    names = rows.response_names
    is_gap = np.array([np.isnan(rows[name]) for name in names])
    codes, example = alike(Rows({"pattern": np.packbits(is_gap, axis=0).T}, rows.starts), ["pattern"])
    filled = {name: np.where(gap, 0, rows[name]) for name, gap in zip(names, is_gap, strict=True)}
    starts = np.searchsorted(rows.owners[example], np.arange(len(rows.starts)))
    return Rows.grouped({**rows.columns, **filled}, codes, len(example)), ~is_gap[:, example].T, starts


def reanchored(table: Rows) -> Rows:
    """Return the table with the rows of each group and pattern moved to one anchor, their mean, so that they add."""
    codes, example = alike(table, ["seen"])
    n, old, linear = table["n"][:, None], table["anchor"], table["linear"]
    about_example = n * (old - old[example][codes]) + linear
    totals = np.column_stack([np.bincount(codes, column) for column in about_example.T])
    anchor = (old[example] + totals / np.bincount(codes, table["n"])[:, None])[codes]
    move = old - anchor
    half = (linear + n * move / 2)[..., None] * move[:, None]  # of what the move adds to the squares
    return table.replacing(anchor=anchor, linear=linear + n * move, square=table["square"] + half + half.mT)


# The pass over the rows.


def _centred(n: Floats, anchor: Floats, linear: Floats, square: Floats) -> Moments:
    shift = linear / n[:, None]
    return Moments(n, anchor + shift, square - linear[..., None] * shift[:, None])


def _about_anchors(rows: Rows) -> tuple[Floats, Floats, Floats]:
    """Return each group's anchor (groups, p), Σ w·d and Σ w·d·dᵀ, where d is a row less the anchor.

    The anchor is the group's middle row. If that proves to be an outlier, the sums are taken again about the mean.
    """
    columns, n = responses(rows), rows.n[:, None]
    summed = _by_kernel if len(columns) <= WIDEST_KERNEL else _by_blas
    middle = (rows.starts[:-1] + rows.ends - 1) // 2 if len(n) > 1 else len(rows) // 2
    anchor = np.empty((len(n), len(columns)))
    for i, column in enumerate(columns):
        anchor[:, i] = column[middle]
    linear, square = summed(rows, columns, anchor)
    would_cancel = linear * linear > 0.99 * n * square.diagonal(0, 1, 2)
    if np.count_nonzero(would_cancel):
        anchor = anchor + np.nan_to_num(linear / n)
        linear, square = summed(rows, columns, anchor)
    return anchor, linear, square


@cache
def _kernel(p: int, has_weights: bool) -> tuple[Kernel, Ints]:
    """Return a kernel of d and the lower triangle of d·dᵀ, and which of its outputs is each entry of d·dᵀ."""
    names = [f"x{i}" for i in range(p)]
    anchors = [f"anchor{i}" for i in range(p)]
    d = [symbol(name) - symbol(anchor) for name, anchor in zip(names, anchors, strict=True)]
    pairs = [(i, j) for i in range(p) for j in range(i + 1)]
    places = np.array([[p + pairs.index((max(i, j), min(i, j))) for j in range(p)] for i in range(p)])
    columns = [*names, "w"] if has_weights else names
    return Kernel(weighted(d + [d[i] * d[j] for i, j in pairs], columns), columns, anchors), places


def _by_kernel(rows: Rows, columns: list[np.ndarray], anchors: Floats) -> tuple[Floats, Floats]:
    weights = [rows["w"]] if "w" in rows.columns else []
    kernel, places = _kernel(len(columns), bool(weights))
    sums = kernel.sums(columns + weights, anchors, rows.starts[:-1], rows.ends)
    return sums[:, : len(columns)], sums.take(places, axis=1)


def _by_blas(rows: Rows, columns: list[np.ndarray], anchors: Floats) -> tuple[Floats, Floats]:
    """Return both sums from one product for each block: that of √w·(d, 1) with itself.

    Threads each take whole pieces of several blocks, which are added in order.
    """
    matrix, p = Matrix(columns), len(columns)
    block = max(BLOCK_CELLS // p, 4 * p)
    span = block * BLOCKS_A_PIECE
    pieces = [
        (group, first, min(first + span, end))
        for group, (begin, end) in enumerate(zip(rows.starts[:-1].tolist(), rows.ends.tolist(), strict=True))
        for first in range(begin, end, span)
    ]
    products = np.zeros((len(pieces), p + 1, p + 1))

    def work(some: slice) -> None:
        buffer = matrix.buffer(4 - p % 4, min(block, int(rows.sizes.max())))  # BLAS is quickest on multiples of 4
        buffer[p:] = 1
        for total, (group, begin, end) in zip(products[some], pieces[some], strict=True):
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
