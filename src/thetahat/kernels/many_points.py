"""A kernel's first sum at many values of its constants, as a sampler needs it: few rows, and thousands of points."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np

from thetahat.kernels import codegen, threads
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
    statements, program = _across_points(kernel)
    terms = each * int(sizes.sum())
    operations = terms * (statements.operations + 1)
    seconds = NUMPY_STATEMENT * statements.lines + NUMPY_OPERATION * operations
    compiled = program.choose(terms, seconds) if sizes.max() <= MOST_ROWS else None
    if compiled is None:
        return kernel.first.sums(columns, points, begins.repeat(each), ends.repeat(each))[:, 0]

    own_ends = np.cumsum(sizes)  # in a copy of just these rows, as float64
    own_begins = own_ends - sizes
    rows = np.arange(own_ends[-1]) + np.repeat(begins - own_begins, sizes)
    own_columns = [column[rows].astype(float, copy=False) for column in columns]
    by_columns = np.ascontiguousarray(points.T)
    out = np.empty((len(begins), each))

    def fill(tiles: slice) -> None:
        compiled(out, by_columns, own_begins, own_ends, tiles.start, tiles.stop, *own_columns)

    threads.share(fill, len(begins) * -(-each // codegen.POINTS_A_TILE), COMPILED_OPERATION * operations)
    return out.ravel()


@cache
def _across_points(kernel: Kernel) -> tuple[codegen.Statements, Compilable]:
    statements = codegen.write(kernel.outputs[:1], *kernel.signature)
    arguments = "wf2 f2 i1 i1 i0 i0" + " f1" * len(statements.columns)
    return statements, Compilable(statements.across_points, "kernel", arguments)
