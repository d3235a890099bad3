"""The counting sort that brings each group's rows together. Plain Python, which Numba compiles for large jobs."""

import numpy as np


def count(counts: np.ndarray, codes: np.ndarray) -> None:
    for code in codes:
        counts[code] += 1


def scatter(out: np.ndarray, cursors: np.ndarray, codes: np.ndarray, values: np.ndarray) -> None:
    for row in range(len(codes)):
        code = codes[row]
        out[cursors[code]] = values[row]
        cursors[code] += 1
