"""Columns of equal length, with each group's rows next to each other."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from itertools import takewhile
from typing import TYPE_CHECKING

import numpy as np

from thetahat.data import sorting
from thetahat.families.sketch import Sketch
from thetahat.kernels import jit, threads
from thetahat.kernels.lazy import cached_property

if TYPE_CHECKING:
    from thetahat.kernels.kernel import Kernel
    from thetahat.typing import Bools, Floats, Ints

KNOWN = ("trials", "exposure", "precision")  # columns that a row's distribution depends on
THRESHOLD = "threshold"  # the column of rows whose "x" is the excess over it
RANGED = ("x", "end", *KNOWN, THRESHOLD)  # columns whose extremes are kept when the rows are not
SKETCH_POSITIONS = (np.arange(64) + 0.5) / 64
GLIMPSE = 128  # rows, which tell whether values repeat
THINNING = 64  # a subsample has one row in so many,
THINNEST = 1024  # but at least so many of a group
FEWEST_TALLIED = 256  # rows, below which a frequency table saves no time
CHUNK = 32_768  # rows at a time, where NumPy would otherwise copy a whole column

_count = jit.loop(sorting.count, "wi1 i1")
_scatter = jit.loop(sorting.scatter, "wf1 wi1 i1 f1")


class Rows:
    """Group g has rows starts[g]:starts[g + 1], which may be none. Column "x" is the value and "w" the weight.

    Columns keep the dtype that the user gave them, and may be the user's own memory, so they are never written to.
    """

    statistics: Mapping[Hashable, Rows] = {}  # sufficient ones, where the rows themselves are absent

    def __init__(self, columns: dict[str, np.ndarray], starts: Ints) -> None:
        self.columns = columns
        self.starts = starts
        self.ends = starts[1:]
        self.sizes = self.ends - starts[:-1]

    @classmethod
    def single(cls, columns: dict[str, np.ndarray], length: int) -> Rows:
        """Return the columns as one group."""
        return cls(columns, np.array([0, length]))

    @classmethod
    def grouped(cls, columns: dict[str, np.ndarray], codes: Ints, groups: int) -> Rows:
        """Return the rows sorted by their group's code, in their old order within a group.

        It is a counting sort, in which each thread counts and then places its own stretch of the rows.
        """
        codes = np.require(codes, np.int64, "C")
        length = len(codes)
        lanes = threads.count if length > 8 * max(groups, CHUNK) else 1
        stretches = [slice(length * lane // lanes, length * (lane + 1) // lanes) for lane in range(lanes)]
        count, scatter = _count(length, 2e-7 * length), _scatter(length, 2e-7 * length)
        counts = np.zeros((lanes, groups), np.int64)
        threads.share(
            lambda lane: count(counts[lane.start], codes[stretches[lane.start]]), lanes, 2e-9 * length, most=1
        )
        starts = np.concatenate([[0], np.cumsum(counts.sum(axis=0))])
        if _is_sorted(codes[:CHUNK]) and _is_sorted(codes):  # the first chunk usually settles it
            return cls(columns, starts)

        def in_order(column: np.ndarray) -> Floats:
            out = np.empty(length)
            cursors = starts[:-1] + np.cumsum(counts, axis=0) - counts  # where each lane puts each group's next row

            def place(lane: slice) -> None:
                stretch = stretches[lane.start]
                scatter(out, cursors[lane.start], codes[stretch], np.require(column[stretch], float, ["C", "A"]))

            threads.share(place, lanes, 5e-9 * length, most=1)
            return out

        return cls({name: each if is_constant(each) else in_order(each) for name, each in columns.items()}, starts)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __sizeof__(self) -> int:
        """Return the bytes of the columns, by which a Dask worker decides what to spill."""
        return sum(column.nbytes for column in self.columns.values())

    def __getstate__(self) -> dict[str, object]:
        """Keep one entry of each constant column. NumPy would write out them all."""
        constants = {name: column[:1] for name, column in self.columns.items() if is_constant(column)}
        return vars(self) | {"columns": self.columns | constants, "constants": list(constants)}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        for name in vars(self).pop("constants", ()):
            self.columns[name] = constant(self.columns[name], len(self))

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    def replacing(self, **columns: np.ndarray | None) -> Rows:
        """Return the rows with columns added or replaced, or removed where they are None."""
        return Rows({name: each for name, each in (self.columns | columns).items() if each is not None}, self.starts)

    def take(self, index: Ints, starts: Ints) -> Rows:
        """Return the rows at `index`, in the groups that `starts` marks."""
        picked = {
            name: constant(column, len(index)) if is_constant(column) else column.take(index, axis=0)
            for name, column in self.columns.items()
        }
        return Rows(picked, starts)

    def where(self, keep: Bools) -> Rows:
        """Return the rows that are marked. Every group stays, if need be without rows."""
        index = np.flatnonzero(keep)
        return self if len(index) == len(self) else self.take(index, np.searchsorted(index, self.starts))

    def only(self, group: int) -> Rows:
        """Return one group's rows, as views."""
        own = slice(self.starts[group], self.ends[group])
        return Rows.single({name: column[own] for name, column in self.columns.items()}, self.sizes[group])

    def placed(self, places: Ints, count: int) -> Rows:
        """Return the rows among `count` groups, of which our group g becomes places[g]."""
        sizes = np.zeros(count, np.int64)
        sizes[places] = self.sizes
        starts = np.append(0, np.cumsum(sizes))
        if np.all(places[1:] > places[:-1]):
            return Rows(self.columns, starts)
        return self.take(np.argsort(np.repeat(places, self.sizes), kind="stable"), starts)

    @property
    def response_names(self) -> list[str]:
        """The columns that hold the response: "x", or for a vector "x0", "x1", … in order."""
        if "x" in self.columns:
            return ["x"]
        entries = (f"x{entry}" for entry in range(len(self.columns)))
        return list(takewhile(lambda name: name in self.columns, entries))

    @property
    def owners(self) -> Ints:
        """Each row's group."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def weights(self) -> Floats:
        """Each row's weight, which is 1 where none was given."""
        return self["w"].astype(float) if "w" in self.columns else np.ones(len(self))

    @property
    def known(self) -> dict[str, np.ndarray]:
        """The trials, the exposure and the precision, where there are any."""
        return {role: self[role] for role in KNOWN if role in self.columns}

    @property
    def holds_excesses(self) -> bool:
        """Whether "x" is each value's excess over a threshold, and 0 for a value that is not above it."""
        return THRESHOLD in self.columns

    def sums(self, kernel: Kernel, constants: Floats, groups: Ints) -> Floats:
        """Return the kernel's sums for each row of `constants`, over the rows of its group: (groups, outputs)."""
        return kernel.sums([*self.columns.values()], constants, self.starts.take(groups), self.ends.take(groups))

    def reduce(self, ufunc: np.ufunc, column: np.ndarray, empty: float) -> Floats:
        """Return the column reduced within each group, and `empty` for a group without rows."""
        dtype = float if ufunc is np.add else None
        if len(self.sizes) == 1:
            return np.array([ufunc.reduce(column, dtype=dtype) if len(column) else empty], float)
        out = np.full(len(self.sizes), empty)
        filled = self.sizes > 0
        out[filled] = ufunc.reduceat(column, self.starts[:-1][filled], dtype=dtype)
        return out

    @cached_property
    def n(self) -> Floats:
        """Each group's total weight."""
        return self.reduce(np.add, self["w"], 0.0) if "w" in self.columns else self.sizes.astype(float)

    def total(self, name: str) -> Floats:
        """Return each group's weighted sum of a column."""
        return self.reduce(np.add, self[name] * self.weights if "w" in self.columns else self[name], 0.0)

    def range_of(self, name: str) -> tuple[Floats, Floats]:
        """Return each group's least and greatest value of a column. A long one takes a thread for each."""
        column = self[name]
        searches: list[tuple[np.ufunc, float]] = [(np.minimum, np.inf), (np.maximum, -np.inf)]
        ends = {}

        def find(which: slice) -> None:
            for ufunc, empty in searches[which]:
                ends[ufunc] = self.reduce(ufunc, column, empty)

        threads.share(find, 2, 4e-10 * len(column))
        return ends[np.minimum], ends[np.maximum]

    @cached_property
    def extremes(self) -> tuple[Floats, Floats]:
        """Each group's least and greatest value."""
        return self.range_of("x")

    def at_extremes(self) -> Ints:
        """Return the rows that have their group's least or greatest value: the first of each."""
        if len(self.sizes) == 1:
            return np.array([_position(self["x"], end[0]) for end in self.extremes if len(self)], np.intp)
        first_rows = self.starts[:-1][self.sizes > 0]
        matches = (np.flatnonzero(self["x"] == np.repeat(end, self.sizes)) for end in self.extremes)
        return np.concatenate([at[np.searchsorted(at, first_rows)] for at in matches])

    @cached_property
    def sketch(self) -> Sketch:
        """A few values of each group, picked evenly by weight. Counts become shares of trials, or rates."""
        if "trials" in self.columns:
            return self.replacing(x=self["x"] / np.maximum(self["trials"], 1.0), trials=None).sketch
        if "exposure" in self.columns:
            return self.replacing(x=self["x"] / self["exposure"], exposure=None).sketch
        index = np.minimum(self._evenly_spaced(), len(self) - 1)
        values = self["x"][index].astype(float, copy=False)
        values.sort(axis=1)
        return Sketch(values, *self.extremes)

    def _evenly_spaced(self) -> Ints:
        """Return the rows of the sketch: (groups, values). Small groups of one size give all theirs."""
        group_count = len(self.sizes)
        positions = SKETCH_POSITIONS if len(self) > 8 * group_count else SKETCH_POSITIONS[2::4]
        if "w" in self.columns:
            stride = 1 + len(self) // CHUNK if group_count == 1 else 1
            weights = self["w"][::stride].astype(float)
            totals = weights.sum() if stride > 1 else np.repeat(self.n, self.sizes)
            shares = np.cumsum(weights / totals)  # which rise by 1 over each group that has rows
            groups_before = np.cumsum(self.sizes > 0) - 1
            return stride * np.searchsorted(shares, groups_before[:, None] + positions)
        if group_count > 1 and self.sizes.min() == self.sizes.max() <= len(SKETCH_POSITIONS):
            return np.arange(len(self)).reshape(group_count, -1)
        return self.starts[:-1, None] + (self.sizes[:, None] * positions).astype(np.intp)

    def medians(self) -> Floats:
        """Return each group's exact weighted median: midway between two values where the weight splits evenly."""
        if "w" not in self.columns and len(self) and np.all(self.sizes == self.sizes[0]):
            return np.median(self["x"].astype(float).reshape(len(self.sizes), -1), axis=1, overwrite_input=True)
        owners = self.owners
        order = np.lexsort((self["x"], owners))
        weights = self["w"][order] if "w" in self.columns else 1.0
        shares = np.cumsum(weights / self.n[owners])
        halfway = np.append(0, shares)[self.starts[:-1]] + 0.5
        slack = 1e-12 + 1e-15 * halfway * np.sqrt(self.sizes)  # for the rounding of the running sum
        middles = np.minimum(np.searchsorted(shares, [halfway - slack, halfway + slack]), len(self) - 1)
        return np.mean(self["x"][order[middles]], axis=0, dtype=float)

    @property
    def is_large(self) -> bool:
        """Whether a search gains by starting on a subsample."""
        return len(self) > 4 * THINNEST and self.sizes.max() > 4 * THINNEST

    def thinned(self) -> Rows:
        """Return a weighted, stratified subsample of each group, with its extremes, which decide what is possible."""
        return self._subsample if self.is_large else self

    @cached_property
    def _subsample(self) -> Rows:
        kept = np.minimum(self.sizes, np.maximum(self.sizes // THINNING, THINNEST))
        starts = np.append(0, np.cumsum(kept))
        step = self.sizes / np.maximum(kept, 1)
        index = np.repeat(self.starts[:-1] - starts[:-1], kept) + np.arange(starts[-1])  # right for whole groups
        weights = np.repeat(step, kept)
        rng = np.random.default_rng(0)
        for group in np.flatnonzero(kept < self.sizes):
            first, offset, count = starts[group], self.starts[group], kept[group]
            values = self["x"][offset : self.ends[group]]
            index[first : first + count] = offset + (np.arange(count) + rng.random(count)) * step[group]
            index[first : first + 2] = [offset + _position(values, end[group]) for end in self.extremes]
            weights[first : first + 2] = 1
        rows = self.take(index, starts)
        return rows.replacing(w=weights * rows.columns.get("w", 1))

    def collapsed(self) -> Rows:
        """Return fewer, weighted rows where that is cheap to find, and otherwise these.

        A single group may have few distinct values, as deductibles do. Or within every group the rows may be alike,
        as at the end of a timed test.
        """
        if len(self) < 2 or "row" in self.columns:
            return self
        varying = [column for name, column in self.columns.items() if name != "w" and not is_constant(column)]
        if len(self.sizes) == len(varying) == 1 and _has_few_values(varying[0]):
            _, first, codes = np.unique(varying[0], return_index=True, return_inverse=True)
            return self.take(first, np.array([0, len(first)])).replacing(w=np.bincount(codes, self.weights))
        if any(self._varies_within_a_group(column) for column in varying):
            return self
        filled = self.sizes > 0
        return self.take(self.starts[:-1][filled], np.append(0, np.cumsum(filled))).replacing(w=self.n[filled])

    def _varies_within_a_group(self, column: np.ndarray) -> bool:
        if self.sizes[0] > 1 and column[0] != column[1]:  # which usually settles it
            return True
        return bool((self.reduce(np.minimum, column, 0.0) < self.reduce(np.maximum, column, 0.0)).any())

    def tallied(self) -> Rows:
        """Return one group of small counts as a frequency table, and anything else unchanged."""
        varying = {name for name, column in self.columns.items() if not is_constant(column)}
        if len(self.sizes) > 1 or len(self) < FEWEST_TALLIED or not varying <= {"x", "w"}:
            return self
        low, high = (int(end[0]) for end in self.extremes)
        if high - low > min(len(self), CHUNK):
            return self
        table = np.zeros(high - low + 1)
        for first in range(0, len(self), CHUNK):
            chunk = slice(first, first + CHUNK)
            weights = self["w"][chunk].astype(float) if "w" in self.columns else None
            table += np.bincount(self["x"][chunk].astype(np.intp) - low, weights, len(table))
        seen = np.flatnonzero(table)
        rows = self.take(np.zeros(len(seen), np.intp), np.array([0, len(seen)]))
        return rows.replacing(x=seen + float(low), w=table[seen])


def constant(value: float | np.ndarray, length: int) -> np.ndarray:
    """Return a column that takes no memory: a number, or an array's first entry, `length` times."""
    return np.broadcast_to(np.ravel(value[:1] if isinstance(value, np.ndarray) else float(value)), length)


def is_constant(column: np.ndarray) -> bool:
    """Return whether the column is one that `constant` could have made. Its values are not read."""
    return column.strides == (0,) and len(column) > 0


def _is_sorted(values: np.ndarray) -> bool:
    return bool(np.all(values[1:] >= values[:-1]))


def _has_few_values(column: np.ndarray) -> bool:
    """Return whether a glimpse of a long column shows several values, each many times."""
    return len(column) > GLIMPSE and 1 < len(np.unique(column[:: len(column) // GLIMPSE])) < GLIMPSE / 4


def _position(column: np.ndarray, value: float) -> int:
    """Return the first row that has the value. NumPy's argmin would copy a read-only column."""
    for first in range(0, len(column), 8 * CHUNK):
        is_there = column[first : first + 8 * CHUNK] == value
        at = int(is_there.argmax())
        if is_there[at]:
            return first + at
    return 0
