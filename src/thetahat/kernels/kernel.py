"""A formula made runnable: summed over segments of rows, or evaluated row by row."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from thetahat.kernels import arrays, codegen, threads
from thetahat.kernels.expr import Expr
from thetahat.kernels.jit import Compilable
from thetahat.kernels.lazy import cached_property

BLOCK = 16_384  # rows; sums are taken block by block and added in order, whatever the number of threads
SHORT = 512
FLOAT = np.dtype(float)


class Kernel:
    """`columns` name the symbols that change from row to row, and `constants` those that do not."""

    def __init__(
        self, outputs: Sequence[Expr], columns: Sequence[str], constants: Sequence[str], absorbing: bool = False
    ) -> None:
        self.width, self._recipe = len(outputs), (outputs[:1], columns, constants, absorbing)
        statements = codegen.write(outputs, columns, constants, absorbing)
        namespace = dict(vars(arrays))
        exec(statements.for_numpy(), namespace)
        self._on_arrays: Callable[..., tuple] = namespace["kernel"]
        self._operations = statements.operations + self.width
        self._call_seconds = 1e-6 * (statements.hoisted + statements.per_row).count("\n")
        self._stride = 256 if "for j" in statements.per_row else 8192  # rows that NumPy takes at a time
        arguments = "wf2 f2 i1 i1" + " f1" * len(columns)
        self._summed = Compilable(partial(statements.for_numba, summed=True), "kernel", arguments)
        self._mapped = Compilable(partial(statements.for_numba, summed=False), "kernel", arguments)

    @cached_property
    def first(self) -> "Kernel":
        """Of the first output alone."""
        return Kernel(*self._recipe)

    def __call__(self, *inputs: Any) -> tuple:
        """On NumPy, for a few values: the columns, then the constants."""
        return self._on_arrays(_unchanged, *inputs)

    def at(self, points: np.ndarray) -> np.ndarray:
        """On NumPy, for a kernel without constants: a row of outputs for each row of columns."""
        if len(points) == 1:
            return np.array([self(*points[0])], float)
        return self._stacked(list(points.T), slice(None), ()).T

    def sums(
        self, columns: Sequence[np.ndarray], constants: np.ndarray, begins: np.ndarray, ends: np.ndarray, job: int = 0
    ) -> Any:
        """One row of sums for each row of `constants`, over the rows begins[i]:ends[i] of the columns.

        With `job`, these are one thread's piece of a job of that many rows.
        """
        if job and (compiled := self._summed.choose(job, 0)):
            compiled(out := np.empty((len(begins), self.width)), constants, begins, ends, *columns)
            return out
        length = len(columns[0])
        if length <= SHORT and len(begins) <= 32:  # not worth counting the rows
            return self._segment_sums(columns, constants, begins, ends, length * len(begins))
        sizes = ends - begins
        if sizes.max() <= BLOCK:
            return self._segment_sums(columns, constants, begins, ends, int(sizes.sum()))
        blocks = np.maximum(-(-sizes // BLOCK), 1)
        owner, firsts = np.repeat(np.arange(len(sizes)), blocks), np.cumsum(blocks) - blocks
        starts = begins[owner] + BLOCK * (np.arange(len(owner)) - firsts[owner])
        stops = np.minimum(starts + BLOCK, ends[owner])
        return np.add.reduceat(self._segment_sums(columns, constants[owner], starts, stops, int(sizes.sum())), firsts)

    def _segment_sums(
        self, columns: Sequence[np.ndarray], constants: np.ndarray, begins: np.ndarray, ends: np.ndarray, rows: int
    ) -> np.ndarray:
        out, cells = np.empty((len(begins), self.width)), rows * self._operations
        constants = np.ascontiguousarray(constants)
        compiled = self._summed.choose(rows, self._call_seconds + 1.5e-9 * cells)
        if compiled is None:
            return self._numpy_sums(columns, constants, begins, ends)
        seconds = 1e-10 * cells + 5e-4 * self._call_seconds * len(begins)
        if all(map(_is_native, columns)):
            if seconds < threads.WORTH_A_THREAD:
                compiled(out, constants, begins, ends, *columns)
                return out
            threads.share(lambda s: compiled(out[s], constants[s], begins[s], ends[s], *columns), len(out), seconds)
            return out

        def converted(s: slice) -> None:
            """Segments that lie within a block of rows share one conversion."""
            first, last, count = begins[s].min(), ends[s].max(), len(out[s])
            if count > 1 and last - first > BLOCK:
                converted(slice(s.start, s.start + count // 2))
                converted(slice(s.start + count // 2, s.start + count))
                return
            compiled(out[s], constants[s], begins[s] - first, ends[s] - first, *_floats(columns, slice(first, last)))

        threads.share(converted, len(out), seconds)
        return out

    def _numpy_sums(
        self, columns: Sequence[np.ndarray], constants: np.ndarray, begins: np.ndarray, ends: np.ndarray
    ) -> np.ndarray:
        out, stride = np.zeros((len(begins), self.width)), self._stride
        limits = np.cumsum(ends - begins)
        if len(begins) == 1 or limits[-1] > stride // 4 * len(begins):
            for total, own, begin, end in zip(out, constants, begins, ends, strict=True):
                for first in range(begin, end, stride):
                    total += self._stacked(columns, slice(first, min(first + stride, end)), own).sum(axis=1)
            return out
        for first in range(0, limits[-1], stride):
            position = np.arange(first, min(first + stride, limits[-1]))
            owner = np.searchsorted(limits, position, side="right")
            owners, firsts, local = np.unique(owner, return_index=True, return_inverse=True)
            spread = partial(_gathered, local)
            values = self._stacked(columns, position + (ends - limits)[owner], constants[owners].T, spread)
            out[owners] += np.add.reduceat(values, firsts, axis=1).T
        return out

    def values(
        self, columns: Sequence[np.ndarray], constants: np.ndarray, ends: np.ndarray | None = None, job: int = 0
    ) -> np.ndarray:
        """Each output at each row: an array of (outputs, rows).

        With `ends`, the rows up to ends[s] take constants[s], and are one block out of a `job` of that many rows.
        """
        rows = len(columns[0])
        out, cells = np.empty((self.width, rows)), rows * self._operations
        compiled = self._mapped.choose(max(rows, job), self._call_seconds + 1.5e-9 * cells)
        if compiled is None:
            owners = None if ends is None or len(ends) == 1 else np.searchsorted(ends, np.arange(rows), "right")
            for first in range(0, rows, self._stride):
                chunk = slice(first, first + self._stride)
                own = (constants.ravel(),) if owners is None else (constants.T, partial(_gathered, owners[chunk]))
                out[:, chunk] = self._stacked(columns, chunk, *own)
            return out
        floats = _floats(columns, slice(None))
        if ends is not None:
            compiled(out, constants, np.append(0, ends[:-1]) if len(ends) > 1 else 0 * ends, ends, *floats)
            return out

        def work(s: slice) -> None:
            compiled(out, constants[None], np.array([s.start]), np.array([s.stop]), *floats)

        threads.share(work, rows, 1e-10 * cells)
        return out

    def _stacked(self, columns: Sequence[np.ndarray], rows: Any, constants: Any, spread: Any = None) -> np.ndarray:
        floats = _floats(columns, rows)
        stacked = np.empty((self.width, len(floats[0])))
        for row, value in zip(stacked, self._on_arrays(spread or _unchanged, *floats, *constants), strict=True):
            row[:] = value
        return stacked


@cache
def kernel_of(
    outputs: tuple[Expr, ...], columns: tuple[str, ...], constants: tuple[str, ...], absorbing: bool = False
) -> Kernel:
    return Kernel(outputs, columns, constants, absorbing)


def _unchanged(values: tuple) -> tuple:
    return values


def _gathered(index: np.ndarray, values: tuple) -> list[np.ndarray]:
    return [value[index] for value in values]


def _is_native(column: np.ndarray) -> bool:
    return column.strides == (8,) and column.dtype == FLOAT and column.flags.aligned


def _floats(columns: Sequence[np.ndarray], rows: Any) -> list[np.ndarray]:
    parts = [column[rows] for column in columns]
    return [part if _is_native(part) else part.astype(np.float64, order="C") for part in parts]
