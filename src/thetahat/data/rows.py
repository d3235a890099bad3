"""Columns of equal length, with each group's rows next to each other."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import takewhile
from typing import Any

import numpy as np

from thetahat.data import sorting
from thetahat.families.sketch import Sketch
from thetahat.kernels import jit, threads
from thetahat.kernels.kernel import Kernel
from thetahat.kernels.lazy import cached_property

KNOWN = ("trials", "exposure", "precision")  # columns that a row's distribution depends on
SKETCH_POSITIONS = (np.arange(64) + 0.5) / 64
GLIMPSE = 128  # rows, which tell whether values repeat
THINNING, THINNEST = 64, 1024
CHUNK = 32_768  # rows at a time, where NumPy would otherwise copy a whole column

_count = jit.loop(sorting.count, "wi1 i1")
_scatter = jit.loop(sorting.scatter, "wf1 wi1 i1 f1")


class Rows:
    """Group g has rows starts[g]:starts[g + 1], which may be none. Column "x" is the value and "w" the weight."""

    statistics: Mapping[Any, Rows] = {}  # sufficient ones, where the rows themselves are absent

    def __init__(self, columns: dict[str, np.ndarray], starts: np.ndarray) -> None:
        self.columns, self.starts, self.ends = columns, starts, starts[1:]
        self.sizes = self.ends - starts[:-1]

    @classmethod
    def single(cls, columns: dict[str, np.ndarray], length: int) -> Rows:
        return cls(columns, np.array([0, length]))

    @classmethod
    def grouped(cls, columns: dict[str, np.ndarray], codes: np.ndarray, groups: int) -> Rows:
        """Sorts by code, keeping the order within a group. Each thread places its own stretch of the rows."""
        codes, length = np.require(codes, np.int64, "C"), len(codes)
        lanes = threads.count if length > 8 * max(groups, CHUNK) else 1
        stretches = [slice(length * lane // lanes, length * (lane + 1) // lanes) for lane in range(lanes)]
        count, scatter = (loop(length, 2e-7 * length) for loop in (_count, _scatter))
        counts = np.zeros((lanes, groups), np.int64)
        threads.share(lambda s: count(counts[s.start], codes[stretches[s.start]]), lanes, 2e-9 * length, most=1)
        starts = np.concatenate([[0], np.cumsum(counts.sum(axis=0))])
        if np.all(codes[1:CHUNK] >= codes[: CHUNK - 1][: length - 1]) and np.all(codes[1:] >= codes[:-1]):
            return cls(columns, starts)

        def placed(column: np.ndarray) -> np.ndarray:
            out, cursors = np.empty(length), starts[:-1] + np.cumsum(counts, axis=0) - counts

            def place(s: slice) -> None:
                stretch = stretches[s.start]
                scatter(out, cursors[s.start], codes[stretch], np.require(column[stretch], float, ["C", "A"]))

            threads.share(place, lanes, 5e-9 * length, most=1)
            return out

        return cls({name: c if is_constant(c) else placed(c) for name, c in columns.items()}, starts)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __sizeof__(self) -> int:
        """By which a Dask worker decides what to spill."""
        return sum(column.nbytes for column in self.columns.values())

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    def replacing(self, **columns: np.ndarray | None) -> Rows:
        """With columns added or replaced, or removed where None."""
        return Rows({name: c for name, c in (self.columns | columns).items() if c is not None}, self.starts)

    def take(self, index: np.ndarray, starts: np.ndarray) -> Rows:
        picked = {
            name: constant(c, len(index)) if is_constant(c) else c.take(index, axis=0)
            for name, c in self.columns.items()
        }
        return Rows(picked, starts)

    def where(self, keep: np.ndarray) -> Rows:
        index = np.flatnonzero(keep)
        return self if len(index) == len(self) else self.take(index, np.searchsorted(index, self.starts))

    def only(self, group: int) -> Rows:
        own = slice(self.starts[group], self.ends[group])
        return Rows.single({name: column[own] for name, column in self.columns.items()}, self.sizes[group])

    def placed(self, places: np.ndarray, count: int) -> Rows:
        """Among `count` groups, of which ours are at `places`."""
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
        return list(takewhile(self.columns.__contains__, map("x{}".format, range(len(self.columns)))))

    @property
    def owners(self) -> np.ndarray:
        """Each row's group."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def weights(self) -> np.ndarray:
        return self["w"].astype(float) if "w" in self.columns else np.ones(len(self))

    @property
    def known(self) -> dict[str, Any]:
        """The trials, the exposure and the precision, where there are any."""
        return {role: self[role] for role in KNOWN if role in self.columns}

    def sums(self, kernel: Kernel, constants: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """The kernel's sums for each row of constants, over the rows of its group."""
        return kernel.sums([*self.columns.values()], constants, self.starts.take(groups), self.ends.take(groups))

    def reduce(self, ufunc: np.ufunc, column: np.ndarray, empty: float) -> np.ndarray:
        """One float for each group."""
        dtype = float if ufunc is np.add else None
        if len(self.sizes) == 1:
            return np.array([ufunc.reduce(column, dtype=dtype) if len(column) else empty], float)
        out, filled = np.full(len(self.sizes), empty), self.sizes > 0
        out[filled] = ufunc.reduceat(column, self.starts[:-1][filled], dtype=dtype)
        return out

    @cached_property
    def n(self) -> np.ndarray:
        """Each group's total weight."""
        return self.reduce(np.add, self["w"], 0.0) if "w" in self.columns else self.sizes.astype(float)

    def total(self, name: str) -> np.ndarray:
        """Each group's weighted sum of a column."""
        return self.reduce(np.add, self[name] * self["w"].astype(float) if "w" in self.columns else self[name], 0.0)

    def range_of(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        column, ends = self[name], list[Any]([np.inf, -np.inf])

        def find(which: slice) -> None:
            for at in range(2)[which]:
                ends[at] = self.reduce((np.minimum, np.maximum)[at], column, ends[at])

        threads.share(find, 2, 4e-10 * len(column))
        return ends[0], ends[1]

    @cached_property
    def extremes(self) -> tuple[np.ndarray, np.ndarray]:
        return self.range_of("x")

    def at_extremes(self) -> np.ndarray:
        """The rows that have their group's least or greatest value: the first of each."""
        if len(self.sizes) == 1:
            return np.array([_position(self["x"], end[0]) for end in self.extremes if len(self)], np.intp)
        found = (np.flatnonzero(self["x"] == np.repeat(end, self.sizes)) for end in self.extremes)
        return np.concatenate([at[np.searchsorted(at, self.starts[:-1][self.sizes > 0])] for at in found])

    @cached_property
    def sketch(self) -> Sketch:
        """Rows picked evenly by weight. Counts out of known trials become shares."""
        if "trials" in self.columns:
            return self.replacing(x=self["x"] / np.maximum(self["trials"], 1.0), trials=None).sketch
        if "exposure" in self.columns:
            return self.replacing(x=self["x"] / self["exposure"], exposure=None).sketch
        positions = SKETCH_POSITIONS if len(self) > 8 * len(self.sizes) else SKETCH_POSITIONS[2::4]
        if "w" in self.columns:
            stride = 1 + len(self) // CHUNK if len(self.sizes) == 1 else 1
            weights = self["w"][::stride].astype(float)
            shares = np.cumsum(weights / (weights.sum() if stride > 1 else np.repeat(self.n, self.sizes)))
            before = np.cumsum(self.sizes > 0) - 1
            index = stride * np.searchsorted(shares, before[:, None] + positions)
        elif len(self.sizes) > 1 and self.sizes.min() == self.sizes.max() <= len(SKETCH_POSITIONS):
            index = np.arange(len(self)).reshape(len(self.sizes), -1)
        else:
            index = self.starts[:-1, None] + (self.sizes[:, None] * positions).astype(np.intp)
        values = self["x"][np.minimum(index, len(self) - 1)].astype(float, copy=False)
        values.sort(axis=1)
        return Sketch(values, *self.extremes)

    def medians(self) -> np.ndarray:
        """Exact and weighted: midway between the two middle values where the weight splits evenly."""
        if "w" not in self.columns and len(self) and np.all(self.sizes == self.sizes[0]):
            return np.median(self["x"].astype(float).reshape(len(self.sizes), -1), axis=1, overwrite_input=True)
        group = self.owners
        order = np.lexsort((self["x"], group))
        weights = self["w"][order] if "w" in self.columns else 1.0
        shares = np.cumsum(weights / self.n[group])
        halfway = np.append(0, shares)[self.starts[:-1]] + 0.5
        slack = 1e-12 + 1e-15 * halfway * np.sqrt(self.sizes)
        ends = (np.minimum(np.searchsorted(shares, halfway + side * slack), len(self) - 1) for side in (-1, 1))
        return np.mean([self["x"][order[end]] for end in ends], axis=0, dtype=float)

    @property
    def is_large(self) -> bool:
        return len(self) > 4 * THINNEST and self.sizes.max() > 4 * THINNEST

    def thinned(self) -> Rows:
        """A weighted subsample, spread over each group, with its extremes, which decide what is possible."""
        if not self.is_large:
            return self
        kept = np.minimum(self.sizes, np.maximum(self.sizes // THINNING, THINNEST))
        starts, step = np.append(0, np.cumsum(kept)), self.sizes / np.maximum(kept, 1)
        index = np.repeat(self.starts[:-1] - starts[:-1], kept) + np.arange(starts[-1])
        weights, rng = np.repeat(step, kept), np.random.default_rng(0)
        for g in np.flatnonzero(kept < self.sizes):
            first, x = starts[g], self["x"][self.starts[g] : self.ends[g]]
            index[first : first + kept[g]] = self.starts[g] + (np.arange(kept[g]) + rng.random(kept[g])) * step[g]
            index[first : first + 2] = [self.starts[g] + _position(x, end[g]) for end in self.extremes]
            weights[first : first + 2] = 1
        rows = self.take(index, starts)
        return rows.replacing(w=weights * rows.columns.get("w", 1))

    def collapsed(self) -> Rows:
        """One row for each group, if within every group the rows are alike, as at the end of a timed test; or for
        each value of one group, if it has few, as deductibles are."""
        varying = [column for name, column in self.columns.items() if name != "w" and not is_constant(column)]
        is_simple = len(self.sizes) == len(varying) == 1 and len(self) > GLIMPSE and "row" not in self.columns
        if is_simple and 1 < len(np.unique(varying[0][:: len(self) // GLIMPSE])) < GLIMPSE / 4:
            _, first, codes = np.unique(varying[0], return_index=True, return_inverse=True)
            return self.take(first, np.array([0, len(first)])).replacing(w=np.bincount(codes, self.weights))
        if (
            len(self) < 2
            or "row" in self.columns
            or (self.sizes[0] > 1 and any(column[0] != column[1] for column in varying))
        ):
            return self
        if any(
            (self.reduce(np.minimum, column, 0.0) < self.reduce(np.maximum, column, 0.0)).any() for column in varying
        ):
            return self
        filled = self.sizes > 0
        return self.take(self.starts[:-1][filled], np.append(0, np.cumsum(filled))).replacing(w=self.n[filled])

    def tallied(self) -> Rows:
        """One group of small counts as a frequency table; anything else unchanged."""
        varying = {name for name, column in self.columns.items() if not is_constant(column)}
        if len(self.sizes) > 1 or len(self) < 256 or not varying <= {"x", "w"}:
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


def _position(column: np.ndarray, value: float) -> int:
    """NumPy's argmin would copy a read-only column."""
    for first in range(0, len(column), 8 * CHUNK):
        is_there = column[first : first + 8 * CHUNK] == value
        if is_there[at := int(is_there.argmax())]:
            return first + at
    return 0


def constant(value: float | np.ndarray, length: int) -> np.ndarray:
    """A column that takes no memory."""
    return np.broadcast_to(np.ravel(value[:1] if isinstance(value, np.ndarray) else float(value)), length)


def is_constant(column: np.ndarray) -> bool:
    return column.strides == (0,) and len(column) > 0
