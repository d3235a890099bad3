"""Adds up `Piece`s and their gradient in compiled code, as functions that C can call. Numba compiles all this module.

C passes one address, that of a `HEADER`. Every array is found from there by its address, and is contiguous.
"""

import numpy as np

from thetahat.kernels.native import accumulate, add_multiple, array_at, call_at, count_at, dot, unsigned

HEADER = np.dtype(
    [(name, np.int64) for name in ("calls", "most_calls", "centre", "root", "pieces", "piece_count", "slots", "tile")]
)
PIECE = np.dtype(
    [(name, np.int64) for name in ("kernel", "rows", "columns", "column_count", "linear", "linear_count")]
    + [(name, np.int64) for name in ("places", "place_count", "constants", "constant_count")]
)
LINEAR = np.dtype([(name, np.int64) for name in ("design", "start", "stop")])
IMPOSSIBLE = 4  # a positive status ends the sampler's trajectory, and no more than that


def whitened_density(size: int, whitened_at: int, gradient_at: int, value_at: int, header_at: int) -> int:
    """Write the sum at centre + root @ whitened, and its gradient in `whitened`. Return 0 if they are finite."""
    header = array_at(header_at, 1, HEADER)[0]
    if count_at(header_at) >= header["most_calls"]:
        return IMPOSSIBLE
    whitened, root = array_at(whitened_at, size, np.float64), array_at(header["root"], (size, size), np.float64)
    point = array_at(header["centre"], size, np.float64).copy()
    for i in range(size):
        point[i] += dot(root[i], whitened, 0, i + 1)

    value, gradient, scratch = 0.0, np.zeros(size), np.empty(header["slots"] * header["tile"])
    for piece in array_at(header["pieces"], header["piece_count"], PIECE):
        value += _add_piece(piece, point, gradient, scratch.reshape(-1, header["tile"]))

    whitened_gradient = array_at(gradient_at, size, np.float64)
    whitened_gradient[:] = 0.0
    for i in range(size):
        add_multiple(whitened_gradient, gradient[i], root[i], 0, i + 1)
    array_at(value_at, 1, np.float64)[0] = value
    return 0 if np.isfinite(value + _sum(whitened_gradient, size)) else IMPOSSIBLE


def copy_point(size: int, copied_size: int, point_at: int, copy_at: int, header_at: int) -> int:
    """Copy a point to where the sampler keeps its draws."""
    point, copy = array_at(point_at, size, np.float64), array_at(copy_at, copied_size, np.float64)
    for i in range(size):
        copy[i] = point[i]
    return 0


def _add_piece(piece: np.void, point: np.ndarray, gradient: np.ndarray, tile: np.ndarray) -> float:
    """Return a piece's value, and add to the gradient. `tile` takes a few rows' columns, and then their outputs."""
    rows, width = piece["rows"], piece["column_count"]
    columns = array_at(piece["columns"], (width, rows), np.float64)
    linear = array_at(piece["linear"], piece["linear_count"], LINEAR)
    places = array_at(piece["places"], piece["place_count"], np.int64)
    constants = array_at(piece["constants"], piece["constant_count"], np.float64).copy()
    for at in range(len(places)):
        constants[at] = point[places[at]]

    value = 0.0
    for first in range(0, rows, tile.shape[1]):
        count = min(tile.shape[1], rows - first)
        for at in range(width):
            for r in range(unsigned(count)):
                tile[at, r] = columns[at, unsigned(first) + r]
        for at in range(len(linear)):
            for j in range(linear[at]["start"], linear[at]["stop"]):
                add_multiple(tile[at], point[j], _design(linear[at], j, rows, first), 0, count)
        call_at(piece["kernel"], tile, constants, count)
        value += _sum(tile[width], count)
        for at in range(len(linear)):
            for j in range(linear[at]["start"], linear[at]["stop"]):
                gradient[j] += dot(tile[width + 1 + at], _design(linear[at], j, rows, first), 0, count)
        for at in range(len(places)):
            gradient[places[at]] += _sum(tile[width + 1 + len(linear) + at], count)
    return value


def _design(linear: np.void, coordinate: int, rows: int, first: int) -> np.ndarray:
    """Return what a coordinate is multiplied by, from the `first` row on."""
    skipped = (coordinate - linear["start"]) * rows + first
    return array_at(linear["design"] + 8 * skipped, rows - first, np.float64)


def _sum(a: np.ndarray, count: int) -> float:
    total = 0.0
    for i in range(unsigned(count)):
        total = accumulate(total, a[i])
    return total
