"""A function of one point as a sum of kernels over rows, with its gradient, for a sampler that asks for it very often.

The pieces are plain data. `value_and_gradient` adds them up on NumPy, and `pieces_loop` does so without Python.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from thetahat.kernels import codegen
from thetahat.kernels.jit import Compilable
from thetahat.kernels.kernel import Kernel
from thetahat.typing import Floats, Ints


class Linear(NamedTuple):
    """A column's part that is linear in the coordinates: point[span] @ design."""

    span: slice
    design: Floats  # (coordinates, rows)


class Piece(NamedTuple):
    """A kernel that is summed over rows.

    Each of its first columns has one of the `linear` parts added. Its constants are the coordinates at `places`, and
    then `constants`. Its outputs are a row's value, and the derivatives in those first columns and first constants.
    """

    kernel: Kernel
    columns: Floats  # (columns, rows)
    linear: Sequence[Linear] = ()
    places: Ints = np.empty(0, int)
    constants: Floats = np.empty(0)


def value_and_gradient(pieces: Sequence[Piece], point: Floats) -> tuple[float, Floats]:
    """Return the sum of the pieces at a point, and its gradient."""
    value, gradient = 0.0, np.zeros(len(point))
    for kernel, columns, linear, places, constants in pieces:
        moved = [column + point[span] @ design for column, (span, design) in zip(columns, linear, strict=False)]
        jets = kernel.values([*moved, *columns[len(linear) :]], np.concatenate([point[places], constants]))
        totals = jets.sum(axis=1)
        value += totals[0]
        for slopes, (span, design) in zip(jets[1:], linear, strict=False):
            gradient[span] += design @ slopes
        gradient[places] += totals[1 + len(linear) :]
    return value, gradient


@cache
def on_a_tile(kernel: Kernel) -> Compilable | None:
    """Return the form of a kernel that `pieces_loop` calls, or None if it calls functions that only Python has."""
    statements = codegen.write(kernel.outputs, *kernel.signature)
    return None if statements.functions else Compilable(statements.on_a_tile, "kernel", "i0 i0 i0")
