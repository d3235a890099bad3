"""Sums over rows of a design whose smooths are B-splines: Xβ, Xᵀg and XᵀHX. It is plain Python, for Numba to compile.

A design's row is given by its entries that are not 0:

- Band t has the four values bands[t, row] in the columns from firsts[t, row] on.
- Single t has the value singles[t, row] in the column cells[t, row].
- `owners` has the row coordinate of each band, and then of each single.
"""

import numpy as np

STRETCH = 1024  # rows, so that their entries stay in the cache


def locate(
    firsts: np.ndarray, band: np.ndarray, x: np.ndarray, knots: np.ndarray, polynomials: np.ndarray, shift: int
) -> None:
    """Fill in what `BSplines.at` gives, with `shift` added to the columns."""
    unit = 1 / (knots[-1] - knots[0])
    for low in range(0, len(x), STRETCH):
        pieces, own = firsts[low : low + STRETCH], x[low : low + STRETCH]
        pieces[:] = 0
        for knot in knots:  # counting takes no branch, and so is quicker than bisection
            for row in range(len(own)):
                pieces[row] += own[row] >= knot
    for row in range(len(x)):
        piece = np.uint64(firsts[row])
        anchor = max(firsts[row] - 1, 0)
        u = (x[row] - knots[np.uint64(anchor)]) * unit
        for j in range(4):
            high = polynomials[piece, j, 2] + u * polynomials[piece, j, 3]
            band[row, j] = polynomials[piece, j, 0] + u * (polynomials[piece, j, 1] + u * high)
        firsts[row] = shift + min(anchor, len(knots) - 2)


def predict(
    etas: np.ndarray,
    point: np.ndarray,
    firsts: np.ndarray,
    bands: np.ndarray,
    cells: np.ndarray,
    singles: np.ndarray,
    owners: np.ndarray,
) -> None:
    """Add each row's linear predictors to `etas`, which is (row coordinates, rows)."""
    for t in range(len(firsts)):
        eta = etas[owners[t]]
        for row in range(len(eta)):
            first, total = np.uint64(firsts[t, row]), 0.0
            for j in range(4):
                total += point[first + np.uint64(j)] * bands[t, row, j]
            eta[row] += total
    for t in range(len(cells)):
        eta = etas[owners[len(firsts) + t]]
        for row in range(len(eta)):
            eta[row] += point[np.uint64(cells[t, row])] * singles[t, row]


def curvatures_of(jets: np.ndarray, q: int, a: int, b: int) -> np.ndarray:
    """Return the rows' second derivatives in two row coordinates."""
    return jets[1 + q + max(a, b) * (max(a, b) + 1) // 2 + min(a, b)]


def contract(
    gradient: np.ndarray,
    half: np.ndarray,
    q: int,
    jets: np.ndarray,
    firsts: np.ndarray,
    bands: np.ndarray,
    cells: np.ndarray,
    singles: np.ndarray,
    owners: np.ndarray,
) -> None:
    """Add the rows' derivatives, packed in `jets` for q row coordinates. The Hessian is `half` plus its transpose."""
    count, length = len(firsts), jets.shape[1]
    one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
    for t in range(count):
        slopes, curvatures = jets[1 + owners[t]], curvatures_of(jets, q, owners[t], owners[t])
        for row in range(length):
            i, slope, curvature = np.uint64(firsts[t, row]), slopes[row], curvatures[row]
            for a in range(4):
                gradient[i + np.uint64(a)] += slope * bands[t, row, a]
                factor = curvature * bands[t, row, a]
                half[i + np.uint64(a), i + np.uint64(a)] += 0.5 * factor * bands[t, row, a]
                for b in range(a):
                    half[i + np.uint64(a), i + np.uint64(b)] += factor * bands[t, row, b]

        for u in range(t):
            curvatures = curvatures_of(jets, q, owners[t], owners[u])
            for row in range(length):
                i, j, curvature = np.uint64(firsts[t, row]), np.uint64(firsts[u, row]), curvatures[row]
                b0, b1, b2, b3 = bands[u, row, 0], bands[u, row, 1], bands[u, row, 2], bands[u, row, 3]
                for a in range(4):
                    at, factor = i + np.uint64(a), curvature * bands[t, row, a]
                    half[at, j] += factor * b0
                    half[at, j + one] += factor * b1
                    half[at, j + two] += factor * b2
                    half[at, j + three] += factor * b3

        for u in range(len(cells)):
            curvatures = curvatures_of(jets, q, owners[t], owners[count + u])
            for row in range(length):
                i, j, factor = np.uint64(cells[u, row]), np.uint64(firsts[t, row]), curvatures[row] * singles[u, row]
                for b in range(4):
                    half[i, j + np.uint64(b)] += factor * bands[t, row, b]

    for t in range(len(cells)):
        slopes = jets[1 + owners[count + t]]
        for row in range(length):
            gradient[np.uint64(cells[t, row])] += slopes[row] * singles[t, row]
        for u in range(t + 1):
            curvatures = curvatures_of(jets, q, owners[count + t], owners[count + u])
            share = 0.5 if u == t else 1.0
            for row in range(length):
                product = share * curvatures[row] * singles[t, row] * singles[u, row]
                half[np.uint64(cells[t, row]), np.uint64(cells[u, row])] += product
