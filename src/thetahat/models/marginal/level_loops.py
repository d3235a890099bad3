"""Sums over the rows of each level. This is plain Python, which Numba compiles for large jobs."""

import numpy as np

from thetahat.kernels.arrays import dot


def scatter_products(out: np.ndarray, codes: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """Add each row's outer product of `left` and `right`, which are (columns, rows), to its level's row of `out`."""
    begin, width = 0, len(right)
    while begin < len(codes):
        level, end = codes[begin], begin + 1
        while end < len(codes) and codes[end] == level:
            end += 1
        if end - begin == 1:
            for a in range(len(left)):
                for b in range(width):
                    out[level, a * width + b] += left[a, begin] * right[b, begin]
        else:
            for a in range(len(left)):
                for b in range(width):
                    out[level, a * width + b] += dot(left[a], right[b], begin, end)
        begin = end
