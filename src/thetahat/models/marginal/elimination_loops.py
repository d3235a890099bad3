"""The sparse columns of a factorisation L·D·Lᵀ. This is plain Python, which Numba compiles for large jobs.

A symmetric matrix is one array. Sparse column j has the entries starts[j]:starts[j + 1]: its diagonal, and then those
below it, whose `rows` rise. After them comes the dense square of the last `tail` columns, one column after another.
Elimination must fill in no entry that a sparse column lacks.
"""

import numpy as np


def eliminate(values: np.ndarray, starts: np.ndarray, rows: np.ndarray, tail: int) -> None:
    """Replace the sparse columns by those of L, with D for their diagonal, and the square by its Schur complement."""
    count = len(starts) - 1
    for j in range(count):
        first, end = starts[j], starts[j + 1]
        reciprocal = 1 / values[first]
        for a in range(first + 1, end):
            factor, i = values[a] * reciprocal, rows[a]
            if i < count:
                place = starts[i]
                for b in range(a, end):
                    while rows[place] < rows[b]:
                        place += 1
                    values[place] -= factor * values[b]
            else:
                column = starts[count] + (i - count) * tail - count
                for b in range(np.uint64(a), np.uint64(end)):
                    values[np.uint64(column + rows[b])] -= factor * values[b]
            values[a] = factor


def invert(inverse: np.ndarray, values: np.ndarray, starts: np.ndarray, rows: np.ndarray, tail: int) -> None:
    """Fill in the inverse's sparse columns, which are 0, from its square (Takahashi, Fagan and Chen, 1973)."""
    count = len(starts) - 1
    for j in range(count - 1, -1, -1):
        first, end = starts[j], starts[j + 1]
        for a in range(first + 1, end):
            factor, i = values[a], rows[a]
            if i < count:
                place = starts[i]
                total = inverse[place] * factor
                for b in range(a + 1, end):
                    while rows[place] < rows[b]:
                        place += 1
                    total += inverse[place] * values[b]
                    inverse[b] -= inverse[place] * factor
            else:
                column = starts[count] + (i - count) * tail - count
                total = inverse[column + i] * factor
                for b in range(np.uint64(a + 1), np.uint64(end)):
                    entry = inverse[np.uint64(column + rows[b])]
                    total += entry * values[b]
                    inverse[b] -= entry * factor
            inverse[a] -= total
        diagonal = 1 / values[first]
        for a in range(first + 1, end):
            diagonal -= values[a] * inverse[a]
        inverse[first] = diagonal
