"""Runs a user's function of one distribution on whole arrays of distributions.

An interval's search evaluates `lambda d: d.quantile(0.9)` at many trial points at once, by passing a distribution
whose parameters have extra leading axes. The last axis is the user's own, of groups or rows. Most functions broadcast
and never notice. One such as `q / q[0]` would reach across the hidden axes, and is run on one entry at a time instead.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from thetahat.errors import DataError
from thetahat.typing import Floats

if TYPE_CHECKING:
    from thetahat.families.distribution import Distribution

Function: TypeAlias = Callable[..., ArrayLike]  # a user's function of one distribution, of whatever class

CHECKED_CALLS = 4  # the first may have equal parameters throughout, which hides a mix-up


class Vectorised:
    """A user's function, called on a whole array of distributions unless that is seen to give other values.

    In its first calls a few entries are checked against the function of those distributions alone. If `has_rows`,
    the function is written for an array of groups or rows, and otherwise for a single distribution.
    """

    def __init__(self, function: Function, *, has_rows: bool) -> None:
        self._function = function
        self._has_rows = has_rows
        self._checked_calls = 0
        self._mixes_entries = False

    def __call__(self, distribution: Distribution) -> Floats:
        if self._mixes_entries:
            return self._in_a_loop(distribution)
        values = self._at_once(distribution)
        if self._checked_calls >= CHECKED_CALLS or values.size == 1:
            return values
        self._checked_calls += 1
        if all(self._is_right(distribution, values, position) for position in spot_checks(values)):
            return values
        self._mixes_entries = True
        return self._in_a_loop(distribution)

    def _at_once(self, distribution: Distribution) -> Floats:
        """Return the values from one call, or from a loop if the function cannot take arrays."""
        try:
            values = np.asarray(self._function(distribution), float)
            if values.ndim == len(distribution.shape) and values.shape[:-1] == distribution.shape[:-1]:
                return values
            if values.shape[:-1] == distribution.shape and not self._has_rows:  # as d.quantile([0.1, 0.9]) gives
                return _matching_entries(values)
        except (TypeError, ValueError, IndexError):  # a fault of the function's own comes again below
            pass
        return self._in_a_loop(distribution)

    def _in_a_loop(self, distribution: Distribution) -> Floats:
        if self._has_rows:
            return row_by_row(self._function, distribution)
        shape = distribution.shape
        outputs = np.array([_of_one(self._function, distribution, index) for index in np.ndindex(shape)])
        return _matching_entries(outputs.reshape(*shape, -1))

    def _is_right(self, distribution: Distribution, values: Floats, position: int) -> bool:
        """Return whether the value at a flat position is what its distribution gives alone."""
        *leading, last = map(int, np.unravel_index(position, values.shape))
        alone = _of_one(self._function, distribution, (*leading, last % distribution.shape[-1]))
        return _agrees(alone, values[tuple(leading)], last, tolerance=1e-9)


def row_by_row(function: Function, distribution: Distribution) -> Floats:
    """Return the function of each array along the last axis, which is the user's own, as (…, outputs)."""
    hidden = distribution.shape[:-1]
    values = [np.asarray(function(distribution[index]), float).ravel() for index in np.ndindex(hidden)]
    return np.reshape(values, (*hidden, -1))


def combines_entries(function: Function, distribution: Distribution, value: Floats) -> bool:
    """Return whether one group's or row's quantity depends on the others, as in a sum or a ratio.

    `value` is the function of the `distribution`, which has no hidden axes.
    """
    count = int(np.prod(distribution.shape))
    if count == 1:
        return False
    if np.isnan(value).all() and value.shape != distribution.shape:  # without a maximum, no values can be compared
        return True
    try:
        values = np.broadcast_to(value, count)
        alone = {at: np.asarray(function(distribution[at : at + 1]), float) for at in spot_checks(values) or {0}}
    except (ValueError, IndexError):
        return True
    return not all(_agrees(output, values, at, tolerance=1e-6) for at, output in alone.items())


def spot_checks(values: Floats) -> set[int]:
    """Return the flat positions where a function that mixes entries would show it: the ends and the extremes."""
    flat = values.ravel()
    known = np.flatnonzero(~np.isnan(flat))
    if not len(known):
        return set()
    return {int(known[0]), int(known[-1]), int(np.nanargmin(flat)), int(np.nanargmax(flat))}


def _of_one(function: Function, distribution: Distribution, index: tuple[int, ...]) -> Floats:
    """Return the outputs for the one distribution at `index`, as a flat array."""
    try:
        value = function(distribution[index])
    except (AttributeError, IndexError, TypeError):  # it expects an array, as rows and groups give
        *leading, last = index
        value = function(distribution[(*leading, slice(last, last + 1))])
    return np.asarray(value, float).ravel()


def _matching_entries(outputs: Floats) -> Floats:
    """Reduce (…, distributions, outputs) to (…, quantities): quantity i is output i of distribution i."""
    *hidden, distributions, count = outputs.shape
    if distributions == 1 or count == 1:
        return outputs.reshape(*hidden, -1)
    if count != distributions:
        raise DataError("The function must give one number for a distribution.")
    return outputs.diagonal(axis1=-2, axis2=-1).copy()


def _agrees(alone: Floats, values: Floats, at: int, tolerance: float) -> bool:
    """Return whether what one distribution gave alone is the entry `at` of what it gave among others."""
    if alone.size not in (1, len(values)):
        return False
    rounding = 1e-12 * abs(values[np.isfinite(values)]).max(initial=0)
    return bool(np.isclose(alone.ravel()[at % alone.size], values[at], tolerance, rounding, equal_nan=True))
