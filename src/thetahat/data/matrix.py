"""Reads a stretch of many columns as one array, without ever copying them whole."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np

if TYPE_CHECKING:
    from thetahat.typing import Floats, Ints


class Matrix:
    """Columns that lie evenly spaced in memory, as those of one array or pandas block do, are read in one step."""

    def __init__(self, columns: Sequence[np.ndarray]) -> None:
        self.width = len(columns)
        self._columns = columns  # which keeps the memory alive
        self._views = [(run, _as_one_array(columns[run])) for run in _evenly_spaced_runs(columns)]
        self.order: Literal["C", "F"] = "C"  # of an array of shape (columns, rows)
        if len(self._views) == 1:
            between_columns, between_rows = self._views[0][1].strides
            self.order = "F" if abs(between_columns) < abs(between_rows) else "C"

    def __reduce__(self) -> tuple[type[Matrix], tuple[Sequence[np.ndarray]]]:
        return Matrix, (self._columns,)

    def buffer(self, extra: int, rows: int) -> Floats:
        """Return room for `rows` of the columns and of `extra` more, laid out as the data is: (columns, rows)."""
        return np.empty((self.width + extra, rows), order=self.order)

    def centred(self, rows: slice | Ints, centres: Floats, out: Floats) -> None:
        """Write these rows of each column, less its centre, into the first rows of `out`."""
        for run, view in self._views:
            np.subtract(view[:, rows], centres[run, None], out=out[run])


def _evenly_spaced_runs(columns: Sequence[np.ndarray]) -> list[slice]:
    """Return the runs of neighbouring columns that are alike, and equally far apart in one array."""
    addresses = [column.ctypes.data for column in columns]
    runs, first = [], 0
    for at in range(1, len(columns)):
        column, before = columns[at], columns[at - 1]
        shares_memory = column.base is not None and column.base is before.base
        is_alike = column.dtype == before.dtype and column.strides == before.strides
        keeps_spacing = addresses[at] - addresses[at - 1] == addresses[first + 1] - addresses[first]
        if not (shares_memory and is_alike and keeps_spacing):
            runs.append(slice(first, at))
            first = at
    return [*runs, slice(first, len(columns))] if len(columns) else []


def _as_one_array(run: Sequence[np.ndarray]) -> np.ndarray:
    """Return a view of shape (columns, rows)."""
    first = run[0]
    spacing = run[1].ctypes.data - first.ctypes.data if len(run) > 1 else 0
    return np.lib.stride_tricks.as_strided(first, (len(run), len(first)), (spacing, *first.strides), writeable=False)
