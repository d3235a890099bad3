"""Residuals and their sums in twice the working precision, by error-free products and sums.

A number in twice the precision is a pair of floats: its rounded value, and the error of that rounding.
"""

import numpy as np

from thetahat.data.rows import Rows
from thetahat.models.formulas.design import Design
from thetahat.typing import Floats

BLOCK_CELLS = 2**14  # of the design at a time, so that the temporaries stay in the cache
SPLITTER = 2.0**27 + 1


def _split(a: Floats) -> tuple[Floats, Floats]:
    """Return two parts of 26 bits each that add up to `a`, so that products of parts are exact (Veltkamp's split)."""
    scaled = a * SPLITTER
    high = scaled - (scaled - a)
    return high, a - high


def _two_product(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Return the rounded product and its exact error (Dekker, 1971)."""
    a_high, a_low = _split(a)
    b_high, b_low = _split(b)
    rounded = a * b
    error = ((a_high * b_high - rounded) + a_high * b_low + a_low * b_high) + a_low * b_low
    return rounded, error


def _accurate_sum(terms: Floats, errors: Floats, axis: int) -> tuple[Floats, Floats]:
    """Return the sum of `terms + errors` along an axis, as an exact leading part and a small remainder.

    Adding and subtracting a large power of two cuts the terms to a common last digit, after which they add up exactly
    (Rump, Ogita and Oishi, 2008). What was cut off is added apart.
    """
    bound = abs(terms).max(axis=axis, keepdims=True) * (terms.shape[axis] + 2)
    _, exponent = np.frexp(bound)
    anchor = np.ldexp(1.0, exponent + 1)
    leading = (anchor + terms) - anchor
    return leading.sum(axis=axis), ((terms - leading) + errors).sum(axis=axis)


def residual_sums(design: Design, rows: Rows, group: int | np.integer, coefficients: Floats) -> tuple[Floats, float]:
    """Return Xᵀ·w·r and rᵀ·w·r over one group's rows, for the residuals r = y − offset − X·coefficients."""
    partial_sums: list[Floats] = []
    squares = 0.0
    stride = 1 + BLOCK_CELLS // len(coefficients)
    multipliers = np.append(-coefficients, [1] if design.offset is None else [1, -1])[:, None]
    for first in range(rows.starts[group], rows.ends[group], stride):
        block = slice(first, min(first + stride, rows.ends[group]))
        places = rows["row"][block].astype(np.intp)
        x = design.dense(places)  # (coefficients, rows)
        offset = [] if design.offset is None else [design.offset[places]]
        weights = np.asarray(rows["w"][block] if "w" in rows.columns else 1.0, float)

        products, product_errors = _two_product(np.vstack([x, rows["x"][block], *offset]), multipliers)
        leading, remainder = _accurate_sum(products, product_errors, axis=0)
        residual = leading + remainder
        residual_error = remainder - (residual - leading)

        weighted, weighted_error = _two_product(residual, weights)
        terms, term_errors = _two_product(x, weighted)
        term_errors = term_errors + x * (weighted_error + residual_error * weights)
        partial_sums.extend(_accurate_sum(terms, term_errors, axis=1))
        squares += float(residual @ weighted)
    leading, remainder = _accurate_sum(np.array(partial_sums), np.zeros(1), axis=0)
    return leading + remainder, squares
