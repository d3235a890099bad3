"""Lays out `Piece`s in memory for `pieces_loop`, so that a sampler in another language needs no Python to call them."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from thetahat.kernels import jit
from thetahat.kernels.cache import address_of, is_numba_enabled
from thetahat.kernels.codegen import TILE
from thetahat.kernels.pieces import Piece, on_a_tile
from thetahat.typing import Floats


class CFunction(NamedTuple):
    """A compiled function of integers and pointers, which lasts as long as the process."""

    address: int


def can_compile(pieces: Sequence[Piece]) -> bool:
    """Return whether Numba may be used, and can compile every kernel."""
    return jit.backend != "numpy" and is_numba_enabled() and all(on_a_tile(piece.kernel) for piece in pieces)


class CompiledPieces:
    """The sum of some pieces at centre + root @ whitened, where `root` is lower triangular.

    `pieces_loop` describes the functions `density` and `copy_point`, whose last argument is the address of `header`.
    Several threads may call them at once. After `most_calls`, every point is impossible.
    """

    def __init__(self, pieces: Sequence[Piece], centre: Floats, root: Floats, most_calls: int) -> None:
        from thetahat.kernels.pieces_loop import HEADER, PIECE  # which imports Numba

        self.density, self.copy_point = _entry("whitened_density"), _entry("copy_point")
        self._arrays: list[np.ndarray] = []  # which must last as long as their addresses are used
        records = self._address([self._record(piece) for piece in pieces], PIECE)
        slots = max(len(piece.columns) + piece.kernel.width for piece in pieces)
        header = (0, most_calls, self._address(centre), self._address(root), records, len(pieces), slots, TILE)
        self.header = np.array([header], HEADER)

    @property
    def calls(self) -> int:
        return int(self.header["calls"][0])

    def _record(self, piece: Piece) -> tuple[int, ...]:
        """Return the fields of a `PIECE`."""
        from thetahat.kernels.pieces_loop import LINEAR

        kernel, columns, linear, places, constants = piece
        program = on_a_tile(kernel)
        assert program is not None
        links: list[tuple[int, ...]] = [(self._address(design), span.start, span.stop) for span, design in linear]
        all_constants = np.concatenate([np.zeros(len(places)), constants])
        return (
            *(_function(program).address, columns.shape[1]),
            *(self._address(columns), len(columns)),
            *(self._address(links, LINEAR), len(links)),
            *(self._address(places, np.int64), len(places)),
            *(self._address(all_constants), len(all_constants)),
        )

    def _address(self, values: np.ndarray | list[tuple[int, ...]], dtype: np.dtype | type = float) -> int:
        self._arrays.append(np.ascontiguousarray(values, dtype))
        return self._arrays[-1].ctypes.data


def _function(program: jit.Compilable) -> CFunction:
    compiled = program.choose(jit.LARGE, 0.0)
    assert compiled is not None
    return CFunction(address_of(compiled))


def _entry(name: str) -> CFunction:
    return _function(_program(name))


@cache
def _program(name: str) -> jit.Compilable:
    from thetahat.kernels import pieces_loop

    return jit.Compilable(lambda: inspect.getsource(pieces_loop), name, "i0 i0 i0 i0 i0")
