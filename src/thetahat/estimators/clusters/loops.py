"""The E step of a mixture of normals on complete rows, as one loop for Numba. `expectation` has it for NumPy.

Rows are taken a few hundred at a time, so that nothing of the size of rows × components is held.
"""

import numpy as np

from thetahat.kernels.arrays import add_products, dot, exp, log, where

CHUNK, PADDING = 256, 8  # the padding keeps the rows of a buffer from competing for one set of the cache
LEAST_LOG_SHARE = -45.0  # a membership below this is lost in any sum
LEAST_OVERLAP = 1e-9  # a product of two memberships


def sum_rows(
    loglik: np.ndarray,
    moments: np.ndarray,
    distinct: np.ndarray,
    overlaps: np.ndarray,
    densities: np.ndarray,
    x: np.ndarray,
    weights: np.ndarray,
    spans: np.ndarray,
    levels: np.ndarray,
    means: np.ndarray,
    roots: np.ndarray,
) -> None:
    """Add each run's sums over its span of the rows to the first four arguments.

    With z a row's whitened deviation from a component and r its membership, `moments` (runs, k, p + 1, p + 1) gets
    Σ weight·r·(1, z)(1, z)ᵀ, and `distinct` (runs, k) gets Σ r. For a lone run, `densities` gets each row's log
    density, and `overlaps` what `add_overlaps` says, unless they are empty. `x` is (p, rows), and `levels` (runs, k)
    has the log of each component's weight times its peak density.
    """
    size, width = means.shape[1], means.shape[2]
    z = np.ones((size, width + 1, CHUNK + PADDING))
    shares = np.empty((size, CHUNK + PADDING))
    top, total, ones = np.empty(CHUNK), np.empty(CHUNK), np.ones(CHUNK)
    picked = np.ones((max(width + 1, overlaps.shape[1]), CHUNK + PADDING))
    picked_weights, places = np.empty(CHUNK), np.empty(CHUNK + 1, np.uint64)
    for run in range(len(loglik)):
        for first in range(spans[run, 0], spans[run, 1], CHUNK):
            count = min(CHUNK, spans[run, 1] - first)
            own_weights = weights[first : first + count]
            for j in range(size):
                whiten(z[j], shares[j], x, first, count, levels[run, j], means[run, j], roots[run, j])
            normalise(shares, top, total, count)
            loglik[run] += dot(top, own_weights, 0, count)
            if len(densities):
                copy(densities[first : first + count], top, count)
            for j in range(size):
                distinct[run, j] += dot(shares[j], ones, 0, count)
                add_moments(moments[run, j], z[j], shares[j], own_weights, count, picked, picked_weights, places)
            if len(overlaps):
                add_overlaps(overlaps, z, shares, own_weights, count, picked, picked_weights, places, total)
        for j in range(size):
            for a in range(width + 1):
                for b in range(a):
                    moments[run, j, b, a] = moments[run, j, a, b]


def whiten(
    z: np.ndarray,
    log_density: np.ndarray,
    x: np.ndarray,
    first: int,
    count: int,
    level: float,
    mean: np.ndarray,
    root: np.ndarray,
) -> None:
    """Solve root·z = x − mean for one component's z[1:], by forward substitution, and write its log density."""
    for i in range(count):
        log_density[i] = level
    for a in range(len(mean)):
        column, out, centre, scale = x[a, first : first + count], z[a + 1], mean[a], 1 / root[a, a]
        for i in range(count):
            out[i] = (column[i] - centre) * scale
        for b in range(0, a - 2, 3):  # three columns at once, which saves loads and stores
            c0, c1, c2 = root[a, b] * scale, root[a, b + 1] * scale, root[a, b + 2] * scale
            z0, z1, z2 = z[b + 1], z[b + 2], z[b + 3]
            for i in range(count):
                out[i] = out[i] - c0 * z0[i] - c1 * z1[i] - c2 * z2[i]
        for b in range(a - a % 3, a):
            c0, z0 = root[a, b] * scale, z[b + 1]
            for i in range(count):
                out[i] -= c0 * z0[i]
        for i in range(count):
            log_density[i] -= 0.5 * out[i] * out[i]


def normalise(shares: np.ndarray, top: np.ndarray, total: np.ndarray, count: int) -> None:
    """Turn the components' log densities in `shares` into memberships, and write the mixture's into `top`."""
    for i in range(count):
        top[i], total[i] = -np.inf, 0.0
    for j in range(len(shares)):
        own = shares[j]
        for i in range(count):
            top[i] = where(own[i] > top[i], own[i], top[i])
    for j in range(len(shares)):
        own = shares[j]
        for i in range(count):
            is_lost = own[i] - top[i] < LEAST_LOG_SHARE
            own[i] = where(is_lost, 0.0, exp(where(is_lost, 0.0, own[i] - top[i])))
            total[i] += own[i]
    for i in range(count):
        top[i] += log(total[i])
        total[i] = 1 / total[i]
    for j in range(len(shares)):
        own = shares[j]
        for i in range(count):
            own[i] *= total[i]


def add_moments(
    moments: np.ndarray,
    z: np.ndarray,
    shares: np.ndarray,
    weights: np.ndarray,
    count: int,
    picked: np.ndarray,
    picked_weights: np.ndarray,
    places: np.ndarray,
) -> None:
    """Add one component's weighted products of z. If it has few of the rows, those are first gathered in `picked`."""
    height = len(z)
    if height > 4 and 4 * count_above(shares, 0.0, count) < count:
        count = find_above(places, shares, 0.0, count)
        for i in range(count):
            picked_weights[i] = shares[places[i]] * weights[places[i]]
        gather(picked, z, places, count)
        z = picked
    else:
        for i in range(count):
            picked_weights[i] = shares[i] * weights[i]
    add_products(moments, z, (0, height, 0, height), picked_weights, 0, count)


def add_overlaps(
    overlaps: np.ndarray,
    z: np.ndarray,
    shares: np.ndarray,
    weights: np.ndarray,
    count: int,
    terms: np.ndarray,
    picked_weights: np.ndarray,
    places: np.ndarray,
    products: np.ndarray,
) -> None:
    """For each pair of components j > l, add Σ weight·r_j·r_l·t·tᵀ to the lower triangle of its `overlaps`.

    The terms t are the entries of (1, z)(1, z)ᵀ for component j, row by row of its upper triangle.
    """
    height, length = z.shape[1], overlaps.shape[1]
    for j in range(len(shares)):
        for other in range(j):
            own_shares, other_shares = shares[j], shares[other]
            for i in range(count):
                products[i] = own_shares[i] * other_shares[i]
            found = count_above(products, LEAST_OVERLAP, count)
            if not found:
                continue
            if height > 2 and found < count:
                find_above(places, products, LEAST_OVERLAP, count)
                for i in range(found):
                    picked_weights[i] = products[places[i]] * weights[places[i]]
                gather(terms, z[j], places, found)
            else:
                found = count
                for i in range(count):
                    picked_weights[i] = products[i] * weights[i]
                for a in range(1, height):
                    copy(terms[a], z[j, a], count)
            term = height
            for a in range(1, height):
                for b in range(a, height):
                    out, left, right = terms[term], terms[a], terms[b]
                    for i in range(found):
                        out[i] = left[i] * right[i]
                    term += 1
            pair = j * (j - 1) // 2 + other
            add_products(overlaps[pair], terms, (0, length, 0, length), picked_weights, 0, found)


def count_above(values: np.ndarray, least: float, count: int) -> int:
    """Return how many of the first `count` values are above `least`."""
    found = 0
    for i in range(count):
        found += values[i] > least
    return found


def find_above(places: np.ndarray, values: np.ndarray, least: float, count: int) -> int:
    """Write the places of those values that `count_above` counts, and return their number."""
    found = 0
    for i in range(count):
        places[found] = i
        found += values[i] > least
    return found


def gather(out: np.ndarray, z: np.ndarray, places: np.ndarray, count: int) -> None:
    """Copy the rows at the first `count` places. The first column of both is all ones."""
    for a in range(1, len(z)):
        target, source = out[a], z[a]
        for i in range(count):
            target[i] = source[places[i]]


def copy(target: np.ndarray, source: np.ndarray, count: int) -> None:
    for i in range(count):
        target[i] = source[i]
