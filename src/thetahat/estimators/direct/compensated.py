"""Residuals and their sums in twice the working precision, by error-free products and sums."""

import numpy as np

from thetahat.data.rows import Rows
from thetahat.models.formulas.design import Design

BLOCK_CELLS = 2**14


def _halves(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scaled = a * (2.0**27 + 1)
    high = scaled - (scaled - a)
    return high, a - high


def _product(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rounded product, and what rounding took from it."""
    (a1, a2), (b1, b2), rounded = _halves(a), _halves(b), a * b
    return rounded, ((a1 * b1 - rounded) + a1 * b2 + a2 * b1) + a2 * b2


def _sum(terms: np.ndarray, small: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Terms cut to a common last digit add up exactly. What was cut off is added apart."""
    anchor = np.ldexp(1.0, np.frexp(abs(terms).max(axis=axis, keepdims=True) * (terms.shape[axis] + 2))[1] + 1)
    coarse = (anchor + terms) - anchor
    return coarse.sum(axis=axis), ((terms - coarse) + small).sum(axis=axis)


def residual_sums(
    design: Design, rows: Rows, group: int | np.integer, coefficients: np.ndarray
) -> tuple[np.ndarray, float]:
    """Xᵀ·w·r and rᵀ·w·r, for r = y − X·coefficients."""
    parts: list[np.ndarray] = []
    squares, stride = 0.0, 1 + BLOCK_CELLS // len(coefficients)
    for first in range(rows.starts[group], rows.ends[group], stride):
        block = slice(first, min(first + stride, rows.ends[group]))
        x, weights = (
            design.dense(rows["row"][block].astype(np.intp)),
            rows["w"][block] * 1.0 if "w" in rows.columns else 1.0,
        )
        high, low = _sum(*_product(np.vstack([x, rows["x"][block]]), np.append(-coefficients, 1)[:, None]), axis=0)
        residual = high + low
        weighted, error = _product(residual, np.asarray(weights))
        terms, small = _product(x, weighted)
        parts += _sum(terms, small + x * (error + (low - (residual - high)) * weights), axis=1)
        squares += residual @ weighted
    return np.add(*_sum(np.array(parts), np.zeros(1), axis=0)), squares
