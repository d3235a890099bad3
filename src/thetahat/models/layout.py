"""Carries per-row derivatives, which know nothing of design matrices, to the coordinates of a regression."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from thetahat.data.rows import Rows
from thetahat.kernels import jit, threads
from thetahat.models import contraction
from thetahat.models.basis import Basis

BLOCK_CELLS = 600_000  # large, since threads wait for each other between compiled calls

_COLUMNS = "i1 f2 i1 i1 f1 i2 f2 i1"
_predict = jit.loop(contraction.predict, f"wf2 f2 {_COLUMNS}")
_contract = jit.loop(contraction.contract, f"wf2 i0 f2 {_COLUMNS}")


class Block(NamedTuple):
    """Some rows of some problems. Segment s is the rows up to ends[s], and belongs to problem problems[s]."""

    problems: np.ndarray
    ends: np.ndarray
    rows: slice | np.ndarray  # in the `Rows`
    table_rows: slice | np.ndarray

    @property
    def owners(self) -> np.ndarray:
        return np.repeat(self.problems, np.diff(self.ends, prepend=0))

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Over each segment's rows, which lie along the first axis."""
        begins = np.append(0, self.ends[:-1])
        return (np.add.reduceat(values, begins).T * (self.ends > begins)).T

    def products(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """For each segment, Σ leftᵀ·right over its rows."""
        if len(self.ends) > 1:
            return self.sum(left.mT @ right)
        return (left.reshape(-1, left.shape[-1]).T @ right.reshape(-1, right.shape[-1]))[None]

    def times(self, rows: np.ndarray, matrices: np.ndarray) -> np.ndarray:
        """Each row's matrix times its problem's."""
        if len(self.ends) > 1:
            return rows @ matrices[self.owners]
        return (rows.reshape(-1, rows.shape[-1]) @ matrices[self.problems[0]]).reshape(*rows.shape[:-1], -1)


def blocks(rows: Rows, groups: np.ndarray, in_order: bool, size: int) -> tuple[int, Callable[[int], Block]]:
    """Lays the problems' rows end to end and cuts them up: how many blocks there are, and a way to get each."""
    sizes = rows.sizes[groups]
    limits = np.cumsum(sizes)
    shifts, total = rows.ends[groups] - limits, int(sizes.sum())

    def block(number: int) -> Block:
        low, high = number * size, min((number + 1) * size, total)
        first, last = limits.searchsorted((low, high - 1), "right")
        problems = np.arange(first, last + 1)
        if first == last:
            ends, own = np.array([high - low]), slice(low + shifts[first], high + shifts[first])
        else:
            ends = np.minimum(limits[problems], high) - low
            own = np.arange(low, high) + np.repeat(shifts[problems], np.diff(ends, prepend=0))
        if "row" not in rows.columns or (in_order and isinstance(own, slice)):
            return Block(problems, ends, own, own)
        return Block(problems, ends, own, rows["row"][own].astype(np.intp, copy=False))

    return -(-total // size), block


class Layout:
    """Each row coordinate is a linear predictor with a `Basis`, or with None one coordinate of its own."""

    def __init__(self, bases: Sequence[Basis | None], table_length: int) -> None:
        self.bases, self._table_length = bases, table_length
        self.offsets = np.cumsum([0, *(basis.size if basis else 1 for basis in bases)])
        self.size = int(self.offsets[-1])
        self._first = np.cumsum([0, *(len(basis.places) if basis else 1 for basis in bases)])
        places = [offset + (basis.places if basis else 0) for basis, offset in zip(bases, self.offsets, strict=False)]
        self._places = np.hstack([np.zeros(0, int), *places])
        self._scales = np.hstack([np.zeros(0), *(basis.scales if basis else 1.0 for basis in bases)])
        self._owners = np.array([a for a, basis in enumerate(bases) if basis for _ in basis.design.sparse], int)

    def span(self, a: int) -> slice:
        return slice(self.offsets[a], self.offsets[a + 1])

    def _columns(self, block: Block, dense: np.ndarray) -> tuple:
        length, sparse = block.ends[-1], []
        for a, basis in enumerate(self.bases):
            if basis:
                basis.fill(block.table_rows, dense[self._first[a] : self._first[a + 1], :length])
                for places, values in basis.cells(block.table_rows):
                    sparse.append((np.maximum(places, 0) + self.offsets[a], values * (places >= 0)))
            else:
                dense[self._first[a]] = 1
        cells = np.array([piece[0] for piece in sparse], int).reshape(-1, length)
        values = np.array([piece[1] for piece in sparse], float).reshape(-1, length)
        return block.ends, dense, self._first, self._places, self._scales, cells, values, self._owners

    def sums(self, rows: Rows, points: np.ndarray, groups: np.ndarray, jets: Callable[..., np.ndarray]) -> np.ndarray:
        """`jets(block, etas, total)` gives the value and derivatives of each of a block's rows, out of `total`."""
        k, total = self.size, int(rows.sizes[groups].sum())
        width = (k + 1) * (k + 2) // 2
        size = 8 + 1024 * min(
            32, 1 + BLOCK_CELLS // 1024 // (1 + len(self._places))
        )  # a power of 2 would thrash the cache
        count, block_at = blocks(rows, groups, len(rows) == self._table_length and len(rows.sizes) == 1, size)
        slow = 3e-6 * len(points) * len(self._places) ** 2 + 1e-6 * total * len(self._owners) * (3 + len(self._places))
        predict, contract = _predict(total, slow), _contract(total, slow)
        per_piece = 1 + width // size // 4  # pieces are added in order, whatever the threads
        pieces: list[Any] = [None] * -(-count // per_piece)

        def work(share: slice) -> None:
            dense = _buffer(len(self._places), min(size, total))
            for piece in range(share.start, share.stop):
                own = [block_at(number) for number in range(piece * per_piece, min((piece + 1) * per_piece, count))]
                base = own[0].problems[0]
                sums = np.zeros((own[-1].problems[-1] + 1 - base, width))
                for block in own:
                    columns, etas = self._columns(block, dense), np.zeros((len(self.bases), block.ends[-1]))
                    predict(etas, points[block.problems], *columns)
                    contract(sums[block.problems[0] - base :], k, jets(block, etas, total), *columns)
                pieces[piece] = base, sums

        with threads.one_blas_thread(when=len(pieces) > 1):
            threads.share(work, len(pieces), total * (2e-8 + 5e-11 * len(self._places) ** 2))
        out = np.zeros((len(points), width))
        for base, sums in pieces:
            out[base : base + len(sums)] += sums
        return out

    def etas(self, block: Block, points: np.ndarray) -> np.ndarray:
        """The row coordinates, as (row coordinates, rows)."""
        etas, dense = np.zeros((len(self.bases), block.ends[-1])), np.empty((len(self._places), block.ends[-1]))
        _predict(int(block.ends[-1]), 0)(etas, points[block.problems], *self._columns(block, dense))
        return etas

    def jacobian(self, table_rows: np.ndarray) -> np.ndarray:
        """Of the row coordinates in the coordinates, as (rows, row coordinates, size)."""
        out = np.zeros((len(table_rows), len(self.bases), self.size))
        for a, basis in enumerate(self.bases):
            out[:, a, self.span(a)] = basis.expanded(table_rows) if basis else 1
        return out


_own = threading.local()


def _buffer(rows: int, columns: int) -> np.ndarray:
    """Kept by each thread, since fresh memory is slow."""
    if len(getattr(_own, "buffer", ())) <= rows * columns:
        _own.buffer = np.empty(rows * columns + 1)
    return _own.buffer[: rows * columns].reshape(rows, columns)


def each_block(rows: Rows, groups: np.ndarray, size: int) -> Iterator[Block]:
    count, block_at = blocks(rows, groups, False, size)
    return map(block_at, range(count))
