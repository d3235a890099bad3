"""Runs a user's function of one distribution on arrays of them, whose leading axes the user never sees."""

from collections.abc import Callable
from typing import Any

import numpy as np

from thetahat.errors import DataError

CHECKED_CALLS = 4  # the first may have equal parameters throughout, which hides a mix-up


def _one_by_one(function: Callable, distribution: Any) -> np.ndarray:
    shape = distribution.shape
    singles = np.array([_alone(function, distribution, place) for place in np.ndindex(shape)])
    return _own_entries(singles.reshape(*shape, -1))


def _own_entries(singles: np.ndarray) -> np.ndarray:
    """A function that gives a list has its i-th entry taken from the i-th distribution along the last axis."""
    shape = singles.shape[:-1]
    if 1 in singles.shape[-2:]:
        return singles.reshape(*shape[:-1], -1)
    if singles.shape[-1] != shape[-1]:
        raise DataError("The function must give one number for a distribution.")
    return singles.diagonal(axis1=-2, axis2=-1).copy()


def _alone(function: Callable, distribution: Any, place: tuple) -> np.ndarray:
    try:
        value = function(distribution[place])
    except (AttributeError, IndexError, TypeError):  # it expects an array, as rows and groups give
        value = function(distribution[(*place[:-1], slice(place[-1], place[-1] + 1))])
    return np.asarray(value, float).ravel()


def agrees(single: np.ndarray, values: np.ndarray, at: int, closely: float) -> bool:
    """Whether what one distribution gave alone is the entry `at` of what it gave among others."""
    if single.size not in (1, len(values)):
        return False
    slack = 1e-12 * abs(values[np.isfinite(values)]).max(initial=0)
    return bool(np.isclose(single.ravel()[at % single.size], values[at], closely, slack, equal_nan=True))


def telling(values: np.ndarray) -> set[int]:
    """The places where a function that mixes entries would show it: the ends and the extremes."""
    known = np.flatnonzero(~np.isnan(flat := values.ravel()))
    return {*map(int, (known[0], known[-1], np.nanargmin(flat), np.nanargmax(flat)))} if len(known) else set()


def row_by_row(function: Callable, distribution: Any) -> np.ndarray:
    """On each array along the last axis, which is what the user's rows or groups give."""
    leading = distribution.shape[:-1]
    values = [np.asarray(function(distribution[place]), float).ravel() for place in np.ndindex(leading)]
    return np.reshape(values, (*leading, -1))


class Checked:
    """A function such as `q / q[0]` would reach across the hidden axes. That shows in its first calls, and it is then
    run on one distribution at a time, or on one array of rows."""

    def __init__(self, function: Callable, has_rows: bool) -> None:
        self._function, self._calls, self._mixes = function, 0, False
        self._has_rows = has_rows
        self._slowly = row_by_row if has_rows else _one_by_one

    def __call__(self, distribution: Any) -> np.ndarray:
        if not self._mixes:
            values = self._at_once(distribution)
            if self._calls >= CHECKED_CALLS or values.size == 1:
                return values
            self._calls += 1
            self._mixes = not all(self._holds(distribution, values, flat) for flat in telling(values))
        return self._slowly(self._function, distribution) if self._mixes else values

    def _at_once(self, distribution: Any) -> np.ndarray:
        """Or slowly, if the function cannot take arrays."""
        try:
            values = np.asarray(self._function(distribution), float)
            if values.ndim == len(distribution.shape) and values.shape[:-1] == distribution.shape[:-1]:
                return values
            if values.shape[:-1] == distribution.shape and not self._has_rows:  # as d.quantile([0.1, 0.9]) gives
                return _own_entries(values)
        except (TypeError, ValueError, IndexError):  # a fault of the function's own comes again below
            pass
        return self._slowly(self._function, distribution)

    def _holds(self, distribution: Any, values: np.ndarray, flat: int) -> bool:
        *leading, at = map(int, np.unravel_index(flat, values.shape))
        single = _alone(self._function, distribution, (*leading, at % distribution.shape[-1]))
        return agrees(single, values[tuple(leading)], at, 1e-9)
