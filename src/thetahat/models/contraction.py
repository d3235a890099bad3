"""The products with a block's design matrix X: Xβ, and by the chain rule Xᵀg and XᵀHX.

This is plain Python, which Numba compiles for large jobs. Both functions take the design as the same arrays:

- Segment s is the block's rows ends[s − 1]:ends[s], and belongs to one problem.
- The row coordinate a has the dense columns first[a]:first[a + 1].
- Its column i is dense[i − skipped[a]] times scales[i], and belongs to the coordinate places[i]. Neighbours that have
  the same columns, as the labels of a softmax do, share one copy of them in `dense`.
- Sparse piece t belongs to the row coordinate owners[t], and puts values[t, row] in the coordinate cells[t, row].
"""

import numpy as np

from thetahat.kernels.arrays import add_multiple, add_products, dot

STRETCH = 512  # rows, so that their columns stay in the cache


def predict(
    etas: np.ndarray,
    points: np.ndarray,
    ends: np.ndarray,
    dense: np.ndarray,
    first: np.ndarray,
    skipped: np.ndarray,
    places: np.ndarray,
    scales: np.ndarray,
    cells: np.ndarray,
    values: np.ndarray,
    owners: np.ndarray,
) -> None:
    """Add each row's linear predictors to `etas`, which is (row coordinates, rows). `points` has one a segment."""
    begin = 0
    for s in range(len(ends)):
        for low in range(begin, ends[s], 4 * STRETCH):
            high = min(low + 4 * STRETCH, ends[s])
            for a in range(len(first) - 1):
                for i in range(first[a], first[a + 1]):
                    add_multiple(etas[a], points[s, places[i]] * scales[i], dense[i - skipped[a]], low, high)
        for t in range(len(owners)):
            for row in range(begin, ends[s]):
                etas[owners[t], row] += points[s, cells[t, row]] * values[t, row]
        begin = ends[s]


def pair(i: int, j: int, k: int) -> int:
    """Return the place of the Hessian's entry (i, j) in the packed form for k coordinates."""
    return 1 + k + max(i, j) * (max(i, j) + 1) // 2 + min(i, j)


def contract(
    sums: np.ndarray,
    k: int,
    jets: np.ndarray,
    ends: np.ndarray,
    dense: np.ndarray,
    first: np.ndarray,
    skipped: np.ndarray,
    places: np.ndarray,
    scales: np.ndarray,
    cells: np.ndarray,
    values: np.ndarray,
    owners: np.ndarray,
) -> None:
    """Add the rows' values and derivatives to each segment's `sums`, which are packed for k coordinates.

    `jets` has a column for each row, packed for its q row coordinates.
    """
    q = len(first) - 1
    square = np.zeros((len(places), len(places)))  # one segment's Hessian in the unscaled dense columns
    begin = 0
    for s in range(len(ends)):
        own, end = sums[s], ends[s]
        own[0] += jets[0, begin:end].sum()

        # The dense columns, alone and with each other.
        for low in range(begin, end, STRETCH):
            high = min(low + STRETCH, end)
            for a in range(q):
                for i in range(first[a], first[a + 1]):
                    own[1 + places[i]] += scales[i] * dot(dense[i - skipped[a]], jets[1 + a], low, high)
                for b in range(a + 1):
                    up, left = skipped[a], skipped[b]
                    bounds = first[a] - up, first[a + 1] - up, first[b] - left, first[b + 1] - left
                    add_products(square[up:, left:], dense, bounds, jets[pair(a, b, q)], low, high)
        for a in range(q):
            for b in range(a + 1):
                up, left = skipped[a], skipped[b]
                for i in range(first[a], first[a + 1]):
                    for j in range(first[b], min(first[b + 1], i + 1)):
                        # The products of shared columns are symmetric, and only their lower triangle was summed.
                        product = square[i, j] if j - left <= i - up else square[j - left + up, i - up + left]
                        own[pair(places[i], places[j], k)] += product * scales[i] * scales[j]
        square[:] = 0.0

        # Each sparse piece: alone, with the dense columns, and with the pieces up to itself.
        for t in range(len(owners)):
            a = owners[t]
            for row in range(begin, end):
                cell, value = cells[t, row], values[t, row]
                own[1 + cell] += value * jets[1 + a, row]
                for b in range(q):
                    curvature = value * jets[pair(a, b, q), row]
                    for i in range(first[b], first[b + 1]):
                        own[pair(cell, places[i], k)] += curvature * scales[i] * dense[i - skipped[b], row]
                for u in range(t + 1):
                    own[pair(cell, cells[u, row], k)] += value * values[u, row] * jets[pair(a, owners[u], q), row]
        begin = end
