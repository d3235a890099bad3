"""A kernel's first sum at many values of its constants, as a sampler needs it: few rows, and thousands of points."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from thetahat.kernels import codegen, threads
from thetahat.kernels.cache import Compiled
from thetahat.kernels.jit import Compilable
from thetahat.kernels.kernel import COMPILED_OPERATION, NUMPY_OPERATION, NUMPY_STATEMENT, Kernel

MOST_ROWS = 512  # of a segment; the rows of a longer one fill the vector lanes by themselves


def sums_at_points(
    kernel: Kernel, columns: Sequence[np.ndarray], points: np.ndarray, begins: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """Return for each point the first output, summed over the rows of the point's segment.

    `points` is (points, constants), and is read fastest if laid out by columns. Each segment has equally many points,
    one segment after another, and covers the rows begins[s]:ends[s].
    """
    each, sizes = len(points) // len(begins), ends - begins
    compiled = compiled_for(kernel, each * int(sizes.sum())) if sizes.max() <= MOST_ROWS else None
    if compiled is None:
        return kernel.first.sums(columns, points, begins.repeat(each), ends.repeat(each))[:, 0]

    own_ends = np.cumsum(sizes)  # in a copy of just these rows, as float64
    rows = np.arange(own_ends[-1]) + np.repeat(ends - own_ends, sizes)
    return compiled([column[rows] for column in columns], np.ascontiguousarray(points.T), own_ends)


def compiled_for(kernel: Kernel, terms: int) -> AcrossPoints | None:
    """Return the compiled loop across points, if it is due for so many rows times points."""
    statements, program = _across_points(kernel)
    operations = terms * (statements.operations + 1)
    compiled = program.choose(terms, NUMPY_STATEMENT * statements.lines + NUMPY_OPERATION * operations)
    return None if compiled is None else AcrossPoints(compiled, statements.operations + 1)


class AcrossPoints(NamedTuple):
    """A kernel's compiled loop, and the operations of one row at one point."""

    loop: Compiled
    operations: int

    def __call__(self, columns: Sequence[np.ndarray], constants: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Return the sums for segments that lie end to end. `constants` is contiguous, as (constants, points)."""
        each, begins = constants.shape[1] // len(ends), np.append(0, ends[:-1])
        floats = [np.ascontiguousarray(column, float) for column in columns]
        out = np.empty((len(ends), each))

        def fill(tiles: slice) -> None:
            self.loop(out, constants, begins, ends, tiles.start, tiles.stop, *floats)

        tiles = len(ends) * -(-each // codegen.POINTS_A_TILE)
        threads.share(fill, tiles, COMPILED_OPERATION * self.operations * each * ends[-1])
        return out.ravel()


@cache
def _across_points(kernel: Kernel) -> tuple[codegen.Statements, Compilable]:
    statements = codegen.write(kernel.outputs[:1], *kernel.signature)
    arguments = "wf2 f2 i1 i1 i0 i0" + " f1" * len(statements.columns)
    return statements, Compilable(statements.across_points, "kernel", arguments)
