"""Reads a stretch of many columns as one array, without ever copying them whole."""

from collections.abc import Sequence

import numpy as np


class Matrix:
    """Columns that lie evenly spaced in memory, as those of one array or pandas block do, are read in one step."""

    def __init__(self, columns: Sequence[np.ndarray]) -> None:
        self.width, self._columns = len(columns), columns  # which keeps the memory alive
        runs: list[list[int]] = []
        address = [column.ctypes.data for column in columns]
        for i, column in enumerate(columns):
            last = runs[-1] if runs else None
            if (
                last
                and column.base is not None
                and column.base is columns[i - 1].base
                and (column.dtype, column.strides) == (columns[i - 1].dtype, columns[i - 1].strides)
                and (len(last) == 1 or address[i] - address[i - 1] == address[i - 1] - address[i - 2])
            ):
                last.append(i)
            else:
                runs.append([i])
        self._runs = []
        for run in runs:
            first, gap = columns[run[0]], (address[run[-1]] - address[run[0]]) // max(len(run) - 1, 1)
            view = np.lib.stride_tricks.as_strided(
                first, (len(run), len(first)), (gap, *first.strides), writeable=False
            )
            self._runs.append((slice(run[0], run[-1] + 1), view))
        self.order = "F" if len(runs) == 1 and abs(view.strides[0]) < abs(view.strides[1]) else "C"

    def buffer(self, extra: int, rows: int) -> np.ndarray:
        """Room for `rows` of the columns and `extra` more, laid out as the data is."""
        return np.empty((self.width + extra, rows), order=self.order)  # type: ignore[call-overload]

    def centred(self, rows: slice | np.ndarray, centres: np.ndarray, out: np.ndarray) -> None:
        """Fills the first rows of `out`, one for each column."""
        for columns, view in self._runs:
            np.subtract(view[:, rows], centres[columns, None], out=out[columns])
