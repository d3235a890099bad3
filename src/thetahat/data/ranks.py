"""Exact quantiles of streamed values, a few bits at a time, so that only counts leave the blocks."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from thetahat.data.rows import Rows

SIGN = np.uint64(1 << 63)
MOST_COUNTS = 2**20


def _sortable(values: np.ndarray) -> np.ndarray:
    """Integers in the order of the floats."""
    bits = (values + 0.0).astype(float).view(np.uint64)
    return np.where(bits & SIGN, ~bits, bits | SIGN)


def reaching(stream: Any, rows_of: Callable[[Any], Rows], groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each i, the least "x" of groups[i] at or below which lies at least weights[i]."""
    bits = next((bits for bits in (16, 8) if len(groups) << bits <= MOST_COUNTS), 4)
    found, left = np.zeros(len(groups), np.uint64), weights.astype(float)
    for shift in range(64 - bits, -1, -bits):
        counts = stream.total(partial(_counts, rows_of, groups, found, shift, bits))
        below = np.cumsum(counts, axis=1)
        digits = np.argmax((below >= np.minimum(left, below[:, -1])[:, None]) & (counts > 0), axis=1)
        left = left - (below - counts)[np.arange(len(groups)), digits]
        found = found << np.uint64(bits) | digits.astype(np.uint64)
    return np.where(found & SIGN, found ^ SIGN, ~found).view(float)


def _counts(rows_of: Callable, groups: np.ndarray, found: np.ndarray, shift: int, bits: int, block: Any) -> np.ndarray:
    rows, counts = rows_of(block), np.zeros((len(groups), 1 << bits))
    for group in np.unique(groups):
        own = rows.only(group)
        digits = _sortable(own["x"]) >> np.uint64(shift)
        for at in np.flatnonzero(groups == group):
            inside = np.flatnonzero(digits >> np.uint64(bits) == found[at])
            weights = own["w"][inside].astype(float) if "w" in own.columns else None
            counts[at] = np.bincount((digits[inside] % np.uint64(1 << bits)).astype(np.intp), weights, 1 << bits)
    return counts
