"""A formula made runnable: summed over segments of rows, or evaluated row by row.

Each job runs on NumPy or as compiled code, whichever `jit` finds quicker for its size.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import TypeAlias, cast

import numpy as np

from thetahat.kernels import arrays, codegen, threads
from thetahat.kernels.cache import Compiled
from thetahat.kernels.expr import Expr, FlatNode, flatten, unflatten
from thetahat.kernels.jit import Compilable
from thetahat.kernels.lazy import cached_property

BLOCK = 16_384  # rows; sums are taken block by block and added in order, whatever the number of threads
FEW_ROWS, FEW_SEGMENTS = 512, 32  # up to which the rows of the segments are not worth counting
FEWEST_SHARED = 32_768  # rows, from which threads pay on NumPy
FLOAT = np.dtype(float)

# Rough costs in seconds, which decide when to compile and when to use threads.
NUMPY_STATEMENT = 1e-6
NUMPY_OPERATION = 1.5e-9  # on one row
COMPILED_OPERATION = 1e-10  # on one row
SPECIAL_FUNCTION = 1e-7  # on one row
COMPILED_SEGMENT_SHARE = 5e-4  # starting a segment in compiled code, as a share of one call on NumPy
COMPILING_OUTPUT_PAIR = 6e-5  # compiling takes this times the square of the outputs,
WIDE = 150  # which begins to tell beyond so many, as with dozens of labels

Rows: TypeAlias = slice | np.ndarray
Spread: TypeAlias = Callable[[tuple[np.ndarray, ...]], Sequence[np.ndarray]]  # from a value a segment to one a row


class Kernel:
    """Traced outputs as a function of named inputs.

    Args:
        outputs: The values to work out. There are `width` of them.
        columns: The names of the symbols that change from row to row.
        constants: The names of the symbols that are the same throughout a segment of rows, such as parameters.
        absorbing: Whether every product takes zero times infinity as zero.
    """

    def __init__(
        self, outputs: Sequence[Expr], columns: Sequence[str], constants: Sequence[str], absorbing: bool = False
    ) -> None:
        self.width = len(outputs)
        self.outputs = tuple(outputs)
        self.signature = (tuple(columns), tuple(constants), absorbing)

        statements = codegen.write(outputs, columns, constants, absorbing)
        namespace = vars(arrays) | statements.functions
        exec(statements.for_numpy(), namespace)
        self._on_arrays = cast("Callable[..., tuple[np.ndarray, ...]]", namespace["kernel"])
        self._calls_functions = bool(statements.functions)
        self._operations = statements.operations + self.width
        self._call_seconds = NUMPY_STATEMENT * statements.lines
        self._stride = 256 if statements.has_row_loop else 8192  # rows that NumPy takes at a time

        arguments = "wf2 f2 i1 i1" + " f1" * len(columns)  # out, constants, begins, ends and the columns
        cost = COMPILING_OUTPUT_PAIR * self.width**2 if self.width > WIDE else 0.0
        self._summed = Compilable(partial(statements.for_numba, summed=True), "kernel", arguments, cost)
        self._mapped = Compilable(partial(statements.for_numba, summed=False), "kernel", arguments, cost)

    def __reduce__(self) -> tuple[Callable[..., Kernel], tuple[object, ...]]:
        """Pickle only the graph. Code is generated again, once in each process."""
        return _unpickled, (*flatten(self.outputs), *self.signature)

    def __copy__(self) -> Kernel:
        return self

    def __deepcopy__(self, memo: dict[int, object]) -> Kernel:
        return self

    @cached_property
    def first(self) -> Kernel:
        """The kernel of the first output alone."""
        return Kernel(self.outputs[:1], *self.signature)

    def __call__(self, *inputs: float | np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the outputs on NumPy, for a few values of the columns and then the constants, which broadcast."""
        return self._on_arrays(_unchanged, *inputs)

    def at(self, points: np.ndarray) -> np.ndarray:
        """Return (points, outputs) on NumPy, for `points` of shape (points, columns) and a kernel without constants."""
        if len(points) == 1:
            return np.array([self(*points[0])], float)
        return self._stacked(list(points.T), slice(None), ()).T

    def sums(
        self, columns: Sequence[np.ndarray], constants: np.ndarray, begins: np.ndarray, ends: np.ndarray, job: int = 0
    ) -> np.ndarray:
        """Return the outputs summed over each segment of rows, with shape (segments, outputs).

        Segment s covers the rows begins[s]:ends[s] of the columns, and takes the values constants[s].
        With `job`, the segments are one thread's piece of a job of that many rows.
        """
        if job and (compiled := self._summed.choose(job, 0)):
            out = np.empty((len(begins), self.width))
            compiled(out, constants, begins, ends, *columns)
            return out
        length = len(columns[0])
        if length <= FEW_ROWS and len(begins) <= FEW_SEGMENTS:
            return self._segment_sums(columns, constants, begins, ends, length * len(begins))
        sizes = ends - begins
        rows = int(sizes.sum())
        if sizes.max() <= BLOCK:
            return self._segment_sums(columns, constants, begins, ends, rows)

        block_counts = np.maximum(-(-sizes // BLOCK), 1)
        segment_of_block = np.repeat(np.arange(len(sizes)), block_counts)
        first_blocks = np.cumsum(block_counts) - block_counts
        place_in_segment = np.arange(len(segment_of_block)) - first_blocks[segment_of_block]
        block_begins = begins[segment_of_block] + BLOCK * place_in_segment
        block_ends = np.minimum(block_begins + BLOCK, ends[segment_of_block])
        block_sums = self._segment_sums(columns, constants[segment_of_block], block_begins, block_ends, rows)
        return np.add.reduceat(block_sums, first_blocks)

    def _segment_sums(
        self, columns: Sequence[np.ndarray], constants: np.ndarray, begins: np.ndarray, ends: np.ndarray, rows: int
    ) -> np.ndarray:
        """Return `sums` for segments of at most one block each, which have about `rows` rows in all."""
        operations = rows * self._operations
        constants = np.ascontiguousarray(constants)
        compiled = self._summed.choose(rows, self._call_seconds + NUMPY_OPERATION * operations)
        if compiled is None:
            return self._numpy_sums(columns, constants, begins, ends)

        out = np.empty((len(begins), self.width))
        seconds = COMPILED_OPERATION * operations + COMPILED_SEGMENT_SHARE * self._call_seconds * len(begins)
        is_native = all(map(_is_native, columns))
        if not is_native and len(columns[0]) <= FEW_ROWS:
            columns, is_native = _floats(columns, slice(None)), True
        if not is_native:
            threads.share(partial(_sum_converted, compiled, out, constants, begins, ends, columns), len(out), seconds)
        elif seconds < threads.WORTH_A_THREAD:
            compiled(out, constants, begins, ends, *columns)
        else:
            threads.share(lambda s: compiled(out[s], constants[s], begins[s], ends[s], *columns), len(out), seconds)
        return out

    def _numpy_sums(
        self, columns: Sequence[np.ndarray], constants: np.ndarray, begins: np.ndarray, ends: np.ndarray
    ) -> np.ndarray:
        """Return `sums` on NumPy: long segments one at a time, and short ones laid end to end."""
        out = np.zeros((len(begins), self.width))
        stride = self._stride
        limits = np.cumsum(ends - begins)  # where each segment ends, once they are laid end to end
        rows = limits[-1]
        if len(begins) == 1 or rows > stride // 4 * len(begins):
            for total, own_constants, begin, end in zip(out, constants, begins, ends, strict=True):
                for first in range(begin, end, stride):
                    values = self._stacked(columns, slice(first, min(first + stride, end)), own_constants)
                    total += np.add.reduceat(values, [0], axis=1)[:, 0]  # which rounds as it does among others
            return out

        first = 0
        while first < rows:  # whole segments at a time, so that a sum does not depend on its neighbours
            whole = limits[max(int(np.searchsorted(limits, first + stride, side="right")) - 1, 0)]
            last = whole if first < whole <= first + stride else first + stride
            positions, first = np.arange(first, last), last
            segment_of_row = np.searchsorted(limits, positions, side="right")
            segments, first_rows, local_segment = np.unique(segment_of_row, return_index=True, return_inverse=True)
            column_rows = positions + (ends - limits)[segment_of_row]
            values = self._stacked(columns, column_rows, constants[segments].T, partial(_gathered, local_segment))
            out[segments] += np.add.reduceat(values, first_rows, axis=1).T
        return out

    def values(
        self, columns: Sequence[np.ndarray], constants: np.ndarray, ends: np.ndarray | None = None, job: int = 0
    ) -> np.ndarray:
        """Return each output at each row, with shape (outputs, rows).

        With `ends`, the rows up to ends[s] take constants[s], and are one thread's piece of a `job` of that many rows.
        """
        rows = len(columns[0])
        compiled = self.compiled_for_values(rows, job)
        if compiled is None:
            return self._numpy_values(columns, constants, ends)

        out = np.empty((self.width, rows))
        floats = _floats(columns, slice(None))
        if ends is not None:
            begins = np.append(0, ends[:-1]) if len(ends) > 1 else 0 * ends
            compiled(out, constants, begins, ends, *floats)
            return out

        def fill(piece: slice) -> None:
            compiled(out, constants[None], np.array([piece.start]), np.array([piece.stop]), *floats)

        threads.share(fill, rows, COMPILED_OPERATION * rows * self._operations)
        return out

    def compiled_for_values(self, rows: int, job: int = 0) -> Compiled | None:
        """Return the compiled loop of `values` if it is due for so many rows, and count them towards that."""
        if self._calls_functions:
            return None
        return self._mapped.choose(max(rows, job), self._call_seconds + NUMPY_OPERATION * rows * self._operations)

    def _numpy_values(
        self, columns: Sequence[np.ndarray], constants: np.ndarray, ends: np.ndarray | None
    ) -> np.ndarray:
        """Return `values` on NumPy."""
        rows = len(columns[0])
        out = np.empty((self.width, rows))
        segment_of_row = None if ends is None or len(ends) == 1 else np.searchsorted(ends, np.arange(rows), "right")

        def fill(piece: slice) -> None:
            for first in range(piece.start, piece.stop, self._stride):
                chunk = slice(first, min(first + self._stride, piece.stop))
                if segment_of_row is None:
                    out[:, chunk] = self._stacked(columns, chunk, constants.ravel())
                else:
                    spread = partial(_gathered, segment_of_row[chunk])
                    out[:, chunk] = self._stacked(columns, chunk, constants.T, spread)

        if self._calls_functions and rows > FEWEST_SHARED:  # special functions are slow, and release the GIL
            threads.share(fill, rows, SPECIAL_FUNCTION * rows)
        else:
            fill(slice(0, rows))
        return out

    def _stacked(
        self,
        columns: Sequence[np.ndarray],
        rows: Rows,
        constants: Iterable[float | np.ndarray],
        spread: Spread | None = None,
    ) -> np.ndarray:
        """Return (outputs, rows) on NumPy. With `spread`, each constant has a value for each segment."""
        floats = _floats(columns, rows)
        stacked = np.empty((self.width, len(floats[0])))
        for row, value in zip(stacked, self._on_arrays(spread or _unchanged, *floats, *constants), strict=True):
            row[:] = value
        return stacked


@cache
def kernel_of(
    outputs: tuple[Expr, ...], columns: tuple[str, ...], constants: tuple[str, ...], absorbing: bool = False
) -> Kernel:
    """Return the one `Kernel` of these outputs, so that its code is generated and compiled once."""
    return Kernel(outputs, columns, constants, absorbing)


def _unpickled(
    nodes: list[FlatNode], roots: list[int], columns: tuple[str, ...], constants: tuple[str, ...], absorbing: bool
) -> Kernel:
    graph = unflatten(nodes)
    return kernel_of(tuple(graph[root] for root in roots), columns, constants, absorbing)


def _sum_converted(
    compiled: Compiled,
    out: np.ndarray,
    constants: np.ndarray,
    begins: np.ndarray,
    ends: np.ndarray,
    columns: Sequence[np.ndarray],
    segments: slice,
) -> None:
    """Fill out[segments] from columns that must first become float64, converting about a block of rows at a time."""
    first, last = begins[segments].min(), ends[segments].max()
    count = len(out[segments])
    if count > 1 and last - first > BLOCK:
        middle = segments.start + count // 2
        for half in (slice(segments.start, middle), slice(middle, segments.start + count)):
            _sum_converted(compiled, out, constants, begins, ends, columns, half)
        return
    floats = _floats(columns, slice(first, last))
    compiled(out[segments], constants[segments], begins[segments] - first, ends[segments] - first, *floats)


def _unchanged(values: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    return values


def _gathered(index: np.ndarray, values: tuple[np.ndarray, ...]) -> list[np.ndarray]:
    return [value[index] for value in values]


def _is_native(column: np.ndarray) -> bool:
    """Return whether compiled code can read the column where it lies."""
    return column.strides == (8,) and column.dtype == FLOAT and column.flags.aligned


def _floats(columns: Sequence[np.ndarray], rows: Rows) -> list[np.ndarray]:
    """Return these rows of each column as contiguous float64, copied only if need be."""
    parts = [column[rows] for column in columns]
    return [part if _is_native(part) else part.astype(np.float64, order="C") for part in parts]
