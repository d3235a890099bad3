"""What generated statements and plain loops mean on NumPy arrays. `native` gives the same names to Numba."""

from collections.abc import Iterator

import numpy as np
from numpy import arctan, cos, exp, expm1, floor, inf, log, log1p, nan, sin, sqrt  # noqa: F401

from thetahat.kernels.tails import NODES
from thetahat.typing import Numbers

_nodes, _weights = np.polynomial.legendre.leggauss(NODES)
GAUSS_NODES, GAUSS_WEIGHTS = (_nodes + 1) / 2, _weights / 2  # of Gauss-Legendre quadrature on [0, 1]


def where(condition: bool | np.ndarray, then: Numbers, otherwise: Numbers) -> Numbers:
    if isinstance(condition, np.ndarray):
        return np.where(condition, then, otherwise)
    return np.float64(then if condition else otherwise)  # ten times quicker for a lone parameter


def times(a: Numbers, b: Numbers) -> Numbers:
    """Return a·b, where zero times anything is zero."""
    return where((a == 0) | (b == 0), 0.0, a * b)


def polynomial(x: Numbers, coefficients: tuple[float, ...]) -> Numbers:
    """Return Σ coefficients[i]·xⁱ, by Horner's rule."""
    value = coefficients[-1] * x
    for coefficient in coefficients[-2:0:-1]:
        value += coefficient
        value *= x
    return value + coefficients[0]


def terms(count: Numbers, depth: int) -> Iterator[np.ndarray]:
    """Yield the indices of a total, many at a time along a new leading axis. `depth` is 2 inside another total."""
    index = np.arange(int(np.max(count, initial=1))).reshape(-1, *[1] * depth)
    return (index[first : first + NODES] for first in range(0, len(index), NODES))


def accumulate(total: Numbers, values: np.ndarray) -> np.ndarray:
    """Return the total with the values of one batch of `terms` added."""
    return total + values.sum(axis=0)


def dot(a: np.ndarray, b: np.ndarray, begin: int, end: int) -> float:
    """Return Σ a·b over the rows from `begin` to `end`."""
    return a[begin:end] @ b[begin:end] if end > begin else 0.0


def add_multiple(target: np.ndarray, factor: float, source: np.ndarray, begin: int, end: int) -> None:
    """Add factor·source to the target, over the rows from `begin` to `end`."""
    target[begin:end] += factor * source[begin:end]


def add_products(
    square: np.ndarray, z: np.ndarray, bounds: tuple[int, ...], weights: np.ndarray, begin: int, end: int
) -> None:
    """Add Σ weights·z[i]·z[j] over the rows from `begin` to `end` to square[i, j].

    `bounds` has the start and stop of i, and then those of j. Only j ≤ i is meaningful.
    """
    left, right = slice(*bounds[:2]), slice(*bounds[2:])
    square[left, right] += (z[left, begin:end] * weights[begin:end]) @ z[right, begin:end].T
