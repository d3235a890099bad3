"""The counting sort that brings each group's rows together. Plain Python, which Numba compiles for large jobs."""

import numpy as np


def count(counts: np.ndarray, codes: np.ndarray) -> None:
    """Add to counts[g] the number of rows whose code is g."""
    for code in codes:
        counts[code] += 1


def scatter(out: np.ndarray, cursors: np.ndarray, codes: np.ndarray, values: np.ndarray) -> None:
    """Write each value at its group's cursor in `out`, and move that cursor on."""
    for row in range(len(codes)):
        code = codes[row]
        out[cursors[code]] = values[row]
        cursors[code] += 1
