"""Carries per-row derivatives, which know nothing of design matrices, to the coordinates of a regression.

A *problem* is one point with the rows of its group. Several problems may share a group, as several starts do.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from thetahat.data.rows import Rows
from thetahat.kernels import jit, threads
from thetahat.models import contraction
from thetahat.models.basis import Basis
from thetahat.models.objective import Packed, packed_width
from thetahat.typing import Floats, Ints

BLOCK_CELLS = 600_000  # large, since threads wait for each other between compiled calls
LONG_SEGMENT = 100  # rows, from which one product of matrices is quicker than one for each row

_COLUMNS = "i1 f2 i1 i1 i1 f1 i2 f2 i1"  # the types of `_Columns`
_predict = jit.loop(contraction.predict, f"wf2 f2 {_COLUMNS}")
_contract = jit.loop(contraction.contract, f"wf2 i0 f2 {_COLUMNS}")


class Block(NamedTuple):
    """Some rows of some problems. Segment s is the rows up to ends[s], and belongs to problem problems[s]."""

    problems: Ints
    ends: Ints
    rows: slice | Ints  # their places in the `Rows`
    table_rows: slice | Ints  # their places in the table, where the covariates are

    @property
    def length(self) -> int:
        """The number of rows."""
        return int(self.ends[-1])

    @property
    def owners(self) -> Ints:
        """Each row's problem."""
        return np.repeat(self.problems, np.diff(self.ends, prepend=0))

    def sum(self, values: Floats) -> Floats:
        """Return the sum over each segment's rows, which lie along the first axis."""
        begins = np.append(0, self.ends[:-1])
        has_rows = self.ends > begins  # reduceat gives an empty segment the next row's value
        return (np.add.reduceat(values, begins).T * has_rows).T

    def products(self, left: Floats, right: Floats) -> Floats:
        """Return for each segment Σ leftᵀ·right over its rows, each of which has one matrix in both."""
        if len(self.ends) > 1 + self.length // LONG_SEGMENT:
            return self.sum(left.mT @ right)
        pairs = zip(np.split(left, self.ends[:-1]), np.split(right, self.ends[:-1]), strict=True)
        return np.array([a.reshape(-1, left.shape[-1]).T @ b.reshape(-1, right.shape[-1]) for a, b in pairs])

    def times(self, rows: Floats, matrices: Floats) -> Floats:
        """Return each row's matrix times its problem's."""
        if len(self.ends) > 1:
            return rows @ matrices[self.owners]
        return (rows.reshape(-1, rows.shape[-1]) @ matrices[self.problems[0]]).reshape(*rows.shape[:-1], -1)


class Blocks:
    """The rows of one problem for each of `groups`, laid end to end and cut into `count` blocks of `size` rows.

    `in_order` says that the rows are the table's own, so that a stretch of them is a stretch of the table.
    """

    def __init__(self, rows: Rows, groups: Ints, size: int, in_order: bool = False) -> None:
        self._rows, self._size, self._in_order = rows, size, in_order
        sizes = rows.sizes[groups]
        self._ends = np.cumsum(sizes)  # of each problem, in the line
        self._shifts = rows.ends[groups] - self._ends  # from a place in the line to one in `rows`
        self.length = int(sizes.sum())
        self.count = -(-self.length // size)

    def at(self, number: int) -> Block:
        """Return one block."""
        low = number * self._size
        high = min(low + self._size, self.length)
        first, last = self._ends.searchsorted((low, high - 1), "right")
        problems = np.arange(first, last + 1)
        places: slice | Ints
        if first == last:
            ends = np.array([high - low])
            places = slice(low + self._shifts[first], high + self._shifts[first])
        else:
            ends = np.minimum(self._ends[problems], high) - low
            places = np.arange(low, high) + np.repeat(self._shifts[problems], np.diff(ends, prepend=0))
        if "row" not in self._rows.columns or (self._in_order and isinstance(places, slice)):
            return Block(problems, ends, places, places)
        return Block(problems, ends, places, self._rows["row"][places].astype(np.intp, copy=False))


def each_block(rows: Rows, groups: Ints, size: int) -> Iterator[Block]:
    """Return the `Blocks` in order."""
    blocks = Blocks(rows, groups, size)
    return map(blocks.at, range(blocks.count))


# Given a block, its row coordinates as (q, rows) and the number of rows in the whole job, it returns each row's value,
# gradient and Hessian in those coordinates, packed along the first axis.
RowJets: TypeAlias = Callable[[Block, Floats, int], Floats]


class _Columns(NamedTuple):
    """A block's design, as the loops of `contraction` take it and describe it."""

    ends: Ints
    dense: Floats
    first: Ints
    skipped: Ints
    places: Ints
    scales: Floats
    cells: Ints
    values: Floats
    owners: Ints


class Layout:
    """Where the coordinates of each of the q row coordinates lie in a point.

    A row coordinate with a `Basis` is a linear predictor. One with None is a single coordinate, the same in all rows.
    """

    def __init__(self, bases: Sequence[Basis | None], table_length: int) -> None:
        self.bases = bases
        self.table_length = table_length
        self.offsets = np.cumsum([0, *(basis.size if basis else 1 for basis in bases)])  # (q + 1,)
        self.size = int(self.offsets[-1])

        # A single coordinate counts as one dense column of ones.
        self._first = np.cumsum([0, *(len(basis.places) if basis else 1 for basis in bases)])
        places = [self.offsets[a] + (basis.places if basis else 0) for a, basis in enumerate(bases)]
        self.dense_places = np.hstack([np.zeros(0, int), *places])
        self._scales = np.hstack([np.zeros(0), *(basis.scales if basis else 1.0 for basis in bases)])
        self._owners = np.array([a for a, basis in enumerate(bases) if basis for _ in basis.design.sparse], int)

        # Columns that the row coordinate before has too are written out once.
        self.is_repeat = [a > 0 and _have_same_columns(bases[a - 1], bases[a]) for a in range(len(bases))]
        repeats = np.diff(self._first) * self.is_repeat
        self._skipped = np.cumsum(repeats, dtype=int)
        self._written = len(self.dense_places) - int(repeats.sum())

    def span(self, a: int) -> slice:
        """Return the places in a point of the coordinates of row coordinate `a`."""
        return slice(self.offsets[a], self.offsets[a + 1])

    def sums(self, rows: Rows, points: Floats, groups: Ints, jets: RowJets) -> Packed:
        """Return each problem's value, gradient and Hessian, by the chain rule from those of its rows.

        Threads each take whole *pieces* of several blocks. These are added in order, whatever the number of threads.
        """
        dense_count, width = len(self.dense_places), packed_width(self.size)
        cells = max(1 + self._written, packed_width(len(self.bases)))  # of a row: its columns, or its derivatives
        size = 8 + 1024 * min(32, 1 + BLOCK_CELLS // 1024 // cells)  # a power of 2 would thrash the cache
        blocks = Blocks(rows, groups, size, in_order=len(rows) == self.table_length and len(rows.sizes) == 1)
        length = blocks.length
        interpreted = 3e-6 * len(points) * dense_count**2 + 1e-6 * length * len(self._owners) * (3 + dense_count)
        predict, contract = _predict(length, interpreted), _contract(length, interpreted)

        blocks_a_piece = 1 + width // size // 4  # so that the pieces' sums take less room than their rows
        count = -(-blocks.count // blocks_a_piece)
        pieces: dict[int, tuple[int, Packed]] = {}  # the first problem of each, and the sums from there on

        def work(share: slice) -> None:
            dense = _buffer(self._written, min(size, length))
            for piece in range(share.start, share.stop):
                numbers = range(blocks.count)[piece * blocks_a_piece : (piece + 1) * blocks_a_piece]
                own = [blocks.at(number) for number in numbers]
                first, last = own[0].problems[0], own[-1].problems[-1]
                sums = np.zeros((last + 1 - first, width))
                for block in own:
                    columns = self.columns(block, dense)
                    etas = np.zeros((len(self.bases), block.length))
                    predict(etas, points[block.problems], *columns)
                    contract(sums[block.problems[0] - first :], self.size, jets(block, etas, length), *columns)
                pieces[piece] = first, sums

        with threads.one_blas_thread(when=count > 1):
            threads.share(work, count, length * (2e-8 + 5e-11 * dense_count**2))
        total = np.zeros((len(points), width))
        for piece in range(count):
            first, sums = pieces[piece]
            total[first : first + len(sums)] += sums
        return total

    def etas(self, block: Block, points: Floats) -> Floats:
        """Return the row coordinates of a block, as (q, rows)."""
        etas = np.zeros((len(self.bases), block.length))
        columns = self.columns(block, np.empty((self._written, block.length)))
        _predict(block.length, 0)(etas, points[block.problems], *columns)
        return etas

    def jacobian(self, table_rows: Ints) -> Floats:
        """Return the Jacobian of the row coordinates in the coordinates, as (rows, q, size)."""
        out = np.zeros((len(table_rows), len(self.bases), self.size))
        for a, basis in enumerate(self.bases):
            out[:, a, self.span(a)] = basis.expanded(table_rows) if basis else 1
        return out

    def columns(self, block: Block, dense: Floats) -> _Columns:
        """Return a block's design, with its dense columns written into the buffer `dense`."""
        length = block.length
        cells, values = [], []
        for a, basis in enumerate(self.bases):
            own = dense[self._first[a] - self._skipped[a] : self._first[a + 1] - self._skipped[a], :length]
            if basis is None:
                own[:] = 1
                continue
            if not self.is_repeat[a]:
                basis.fill(block.table_rows, own)
            for places, entries in basis.cells(block.table_rows):  # a row without a column adds 0 to the first
                cells.append(np.maximum(places, 0) + self.offsets[a])
                values.append(entries * (places >= 0))
        return _Columns(
            block.ends,
            dense,
            self._first,
            self._skipped,
            self.dense_places,
            self._scales,
            np.array(cells, int).reshape(-1, length),
            np.array(values, float).reshape(-1, length),
            self._owners,
        )


def _have_same_columns(one: Basis | None, other: Basis | None) -> bool:
    return one is not None and other is not None and one.has_columns_of(other)


_of_thread = threading.local()


def _buffer(rows: int, columns: int) -> Floats:
    """Return scratch space of this shape. Each thread keeps its own, since fresh memory is slow."""
    if len(getattr(_of_thread, "buffer", ())) <= rows * columns:
        _of_thread.buffer = np.empty(rows * columns + 1)
    return _of_thread.buffer[: rows * columns].reshape(rows, columns)
