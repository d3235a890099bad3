"""The sums over many rows of a regression with smooths, in a time that does not grow with the number of knots."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thetahat.data.rows import Rows
from thetahat.kernels import jit, threads
from thetahat.kernels.lazy import cached_property
from thetahat.models import bands
from thetahat.models.basis import Basis
from thetahat.models.formulas.splines import BAND, Spline
from thetahat.models.layout import Block, Blocks, Layout, RowJets
from thetahat.models.objective import Packed, packed
from thetahat.models.penalised_basis import PenalisedBasis
from thetahat.typing import Floats, Ints

BLOCK_ROWS = 8200
MOST_PIECES, MOST_CELLS = 8, 2**24  # each piece of the rows has a Hessian of its own

_ENTRIES = "i2 f3 i2 f2 i1"  # the types of `_Entries`
_locate = jit.loop(bands.locate, "wi1 wf2 f1 f1 f3 i0")
_predict = jit.loop(bands.predict, f"wf2 f1 {_ENTRIES}")
_contract = jit.loop(bands.contract, f"wf1 wf2 i0 f2 {_ENTRIES}")


class _Entries(NamedTuple):
    """A block's design, as the loops of `bands` take it and describe it."""

    firsts: Ints
    bands: Floats
    cells: Ints
    singles: Floats
    owners: Ints


class _Band(NamedTuple):
    """One smooth among the wide coordinates."""

    spline: Spline
    owner: int  # its row coordinate
    shift: int  # the place of its first B-spline


class BandedLayout(Layout):
    """A `Layout` that sums in *wide coordinates*: the model's own, and then one for each B-spline of each smooth.

    The smooths' own coordinates are mixes of those. Until its loops are compiled it writes the columns out instead.
    """

    def __init__(self, bases: Sequence[Basis | None], table_length: int) -> None:
        super().__init__(bases, table_length)
        self._bands: list[_Band] = []
        self._wide_size = self.size
        for a, basis in enumerate(bases):
            for spline in basis.design.splines if basis else ():
                self._bands.append(_Band(spline, a, self._wide_size))
                self._wide_size += len(spline.mixing)

    @cached_property
    def _widening(self) -> Floats:
        """The B-splines' coordinates as mixes of the model's, with shape (B-splines, size)."""
        matrix = np.zeros((self._wide_size - self.size, self.size))
        for spline, owner, shift in self._bands:
            first = shift - self.size
            matrix[first : first + len(spline.mixing), self.offsets[owner] + spline.places] = spline.mixing
        return matrix

    def sums(self, rows: Rows, points: Floats, groups: Ints, jets: RowJets) -> Packed:
        length = int(rows.sizes[groups].sum())
        if _contract(length, 2e-10 * length * self.size**2) is bands.contract:
            return super().sums(rows, points, groups, jets)
        return np.array([self._of_problem(rows, points, groups, jets, at) for at in range(len(points))])

    def _of_problem(self, rows: Rows, points: Floats, groups: Ints, jets: RowJets, problem: int) -> Packed:
        """Return one problem's sums. Its rows are cut into pieces that are added in order, whatever the threads."""
        in_order = len(rows) == self.table_length and len(rows.sizes) == 1
        blocks = Blocks(rows, groups[problem : problem + 1], BLOCK_ROWS, in_order)
        wide, q = self._wide_size, len(self.bases)
        own = points[problem, : self.size]
        point = np.concatenate([own, self._widening @ own])
        predict, contract = _predict(jit.LARGE, 0), _contract(jit.LARGE, 0)
        count = max(min(blocks.count // 2, MOST_PIECES, MOST_CELLS // wide**2), 1)
        values, gradients, halves = np.zeros(count), np.zeros((count, wide)), np.zeros((count, wide, wide))

        def work(share: slice) -> None:
            for piece in range(share.start, share.stop):
                for number in range(piece, blocks.count, count):
                    block = blocks.at(number)._replace(problems=np.array([problem]))
                    entries = self._entries(block)
                    etas = np.zeros((q, block.length))
                    predict(etas, point, *entries)
                    of_rows = jets(block, etas, blocks.length)
                    values[piece] += of_rows[0].sum()
                    contract(gradients[piece], halves[piece], q, of_rows, *entries)

        with threads.one_blas_thread(when=count > 1):
            threads.share(work, count, 2e-8 * blocks.length * len(self._bands))
        half = self._narrowed(self._narrowed(halves.sum(axis=0)).T)
        return packed(values.sum(), self._narrowed(gradients.sum(axis=0)), half + half.T)

    def _narrowed(self, derivatives: Floats) -> Floats:
        """Take derivatives, along their first axis, from the wide coordinates to the model's."""
        narrow = derivatives[: self.size].copy()
        for spline, owner, shift in self._bands:
            narrow[self.offsets[owner] + spline.places] = (
                spline.mixing.T @ derivatives[shift : shift + len(spline.mixing)]
            )
        return narrow

    def _entries(self, block: Block) -> _Entries:
        rows, length = block.table_rows, block.length
        locate = _locate(jit.LARGE, 0)
        firsts, values = np.empty((len(self._bands), length), int), np.empty((len(self._bands), length, BAND))
        for t, (spline, _, shift) in enumerate(self._bands):
            splines = spline.splines
            x = np.ascontiguousarray(splines.wrapped(spline.x[rows]))
            locate(firsts[t], values[t], x, splines.knots, splines.polynomials, shift)
            if spline.codes is not None:
                firsts[t] += splines.count * spline.codes[rows].astype(int)
            if spline.multiplier is not None:
                values[t] *= spline.multiplier[rows][:, None]

        cells, singles, owners = [], [], [band.owner for band in self._bands]
        for a, basis in enumerate(self.bases):
            for places, entries in _other_columns(basis, rows, length):  # a row without a column adds 0 to the first
                cells.append(np.broadcast_to(np.maximum(places, 0) + self.offsets[a], length))
                singles.append(entries if np.ndim(places) == 0 else entries * (places >= 0))
                owners.append(a)
        shape = (len(cells), length)
        return _Entries(
            firsts, values, np.array(cells, int).reshape(shape), np.array(singles).reshape(shape), np.array(owners)
        )


def _other_columns(basis: Basis | None, rows: slice | Ints, length: int) -> list[tuple[Ints | int, Floats]]:
    """Return the place and the values of each of a row coordinate's entries, apart from its smooths'."""
    if basis is None:
        return [(0, np.ones(length))]
    if isinstance(basis, PenalisedBasis):
        dense = np.empty((basis.ordinary_count, length))
        basis.fill_ordinary(rows, dense)
    else:
        dense = np.empty((len(basis.places), length))
        basis.fill(rows, dense)
    dense *= basis.scales[: len(dense), None]
    return [*zip(basis.places.tolist(), dense, strict=False), *basis.cells(rows)]
