"""What generated statements and plain loops mean on NumPy arrays. `native` gives the same names to Numba."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy import arctan, cos, exp, expm1, floor, inf, log, log1p, nan, sin, sqrt  # noqa: F401

from thetahat.kernels.tails import NODES

_nodes, _weights = np.polynomial.legendre.leggauss(NODES)
GAUSS_NODES, GAUSS_WEIGHTS = (_nodes + 1) / 2, _weights / 2


def where(condition: Any, then: Any, otherwise: Any) -> Any:
    if isinstance(condition, np.ndarray):
        return np.where(condition, then, otherwise)
    return np.float64(then if condition else otherwise)  # ten times quicker for a lone parameter


def times(a: Any, b: Any) -> Any:
    return where((a == 0) | (b == 0), 0.0, a * b)


def polynomial(x: Any, coefficients: tuple[float, ...]) -> Any:
    value = coefficients[-1] * x
    for coefficient in coefficients[-2:0:-1]:
        value += coefficient
        value *= x
    return value + coefficients[0]


def terms(count: Any) -> Iterator[np.ndarray]:
    """The indices of a total, many at a time along a leading axis."""
    index = np.arange(int(np.max(count, initial=1)))[:, None]
    return (index[first : first + NODES] for first in range(0, len(index), NODES))


def accumulate(total: Any, values: np.ndarray) -> np.ndarray:
    return total + values.sum(axis=0)


def dot(a: np.ndarray, b: np.ndarray, begin: int, end: int) -> float:
    return a[begin:end] @ b[begin:end] if end > begin else 0.0


def add_multiple(target: np.ndarray, factor: float, source: np.ndarray, begin: int, end: int) -> None:
    target[begin:end] += factor * source[begin:end]


def add_products(square: np.ndarray, z: np.ndarray, bounds: tuple, weights: np.ndarray, begin: int, end: int) -> None:
    """Adds Σ weights·z[i]·z[j] to square[i, j], for i and j within their bounds. Only j ≤ i is meaningful."""
    left, right = slice(*bounds[:2]), slice(*bounds[2:])
    square[left, right] += (z[left, begin:end] * weights[begin:end]) @ z[right, begin:end].T
