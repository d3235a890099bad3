"""Exact quantiles of streamed values, by radix selection: a few bits a pass, so that only counts leave the blocks."""

from collections.abc import Callable
from functools import partial

import numpy as np

from thetahat.data.rows import Rows
from thetahat.data.source import Block, Passes
from thetahat.typing import Floats, Ints

SIGN = np.uint64(1 << 63)
MOST_COUNTS = 2**20  # that a block returns


def reaching(stream: Passes, rows_of: Callable[[Block], Rows], groups: Ints, weights: Floats) -> Floats:
    """Return for each i the least "x" of groups[i] at or below which lies a weight of at least weights[i].

    Each pass finds the next digit of every answer, from a histogram of the values that share its digits so far.
    """
    bits = next((bits for bits in (16, 8) if len(groups) << bits <= MOST_COUNTS), 4)
    prefixes = np.zeros(len(groups), np.uint64)
    remaining = weights.astype(float)  # among the values with that prefix
    for shift in range(64 - bits, -1, -bits):
        counts = stream.total(partial(_histograms, rows_of, groups, prefixes, shift, bits))
        at_or_below = np.cumsum(counts, axis=1)
        needed = np.minimum(remaining, at_or_below[:, -1])  # which rounding may have put beyond the total
        digits = np.argmax((at_or_below >= needed[:, None]) & (counts > 0), axis=1)
        remaining = remaining - (at_or_below - counts)[np.arange(len(groups)), digits]
        prefixes = prefixes << np.uint64(bits) | digits.astype(np.uint64)
    return _as_floats(prefixes)


def _histograms(
    rows_of: Callable[[Block], Rows], groups: Ints, prefixes: np.ndarray, shift: int, bits: int, block: Block
) -> Floats:
    """Return the weight of each next digit, among a block's values with each prefix: (len(groups), 2**bits)."""
    rows = rows_of(block)
    counts = np.zeros((len(groups), 1 << bits))
    for group in np.unique(groups):
        own = rows.only(group)
        leading = _as_sortable(own["x"]) >> np.uint64(shift)
        for at in np.flatnonzero(groups == group):
            inside = np.flatnonzero(leading >> np.uint64(bits) == prefixes[at])
            digits = (leading[inside] % np.uint64(1 << bits)).astype(np.intp)
            weights = own["w"][inside].astype(float) if "w" in own.columns else None
            counts[at] = np.bincount(digits, weights, 1 << bits)
    return counts


def _as_sortable(values: np.ndarray) -> np.ndarray:
    """Return unsigned integers that are in the order of the floats. Adding 0 makes −0 the same as 0."""
    bits = (values + 0.0).astype(float).view(np.uint64)
    return np.where(bits & SIGN, ~bits, bits | SIGN)


def _as_floats(sortable: np.ndarray) -> Floats:
    """Undo `_as_sortable`."""
    return np.where(sortable & SIGN, sortable ^ SIGN, ~sortable).view(float)
