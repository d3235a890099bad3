"""Quantiles and moments of any distribution, from its log tails."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from thetahat.kernels import tails
from thetahat.kernels.expr import symbol
from thetahat.kernels.kernel import Kernel

MOST_COUNTS = 2**22  # terms of a sum; beyond them counts are integrated like a density
FAR_TAIL = 50.0  # minus the logarithm of its probability
LARGEST = np.finfo(float).max


@cache
def _between() -> Kernel:
    a, b, c, d = map(symbol, "abcd")
    return Kernel([tails.log_between((a, b), (c, d))], "abcd", "")


def log_between(low: tuple[np.ndarray, np.ndarray], high: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    return np.asarray(_between()(*np.broadcast_arrays(*low, *high))[0])


def _ordinal(bits: np.ndarray) -> np.ndarray:
    """Between a float's bits and its rank among all floats, in either direction."""
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)


def invert(
    distribution: Any, log_tail: np.ndarray, is_upper: np.ndarray, ends: tuple[Any, Any], guesses: Any = ()
) -> np.ndarray:
    """The least x between the `ends` whose lower tail has grown, or upper tail has shrunk, to exp(log_tail).

    Takes secant steps while they work, and otherwise bisects on the ranks of floats, which needs no units.
    """
    discrete, shape = distribution.discrete, np.broadcast_shapes(distribution.shape, log_tail.shape)
    first, last = (np.broadcast_to(np.asarray(end, float), shape) for end in ends)
    low, high = first - 1 if discrete else np.maximum(first, -LARGEST), last
    below, above, miss = np.full((3, *shape), np.inf)  # how far each end's tail is from the one wanted
    was_reached, is_slow, guesses = np.zeros(shape, bool), np.zeros(shape, bool), list(guesses)
    while True:
        middle = (
            _ordinal(
                _ordinal(np.asarray(low + discrete).view(np.int64)) // 2
                + _ordinal(np.asarray(high + discrete).view(np.int64)) // 2
            ).view(float)
            - discrete
        )
        middle = np.where(discrete & (low < 0) & (high < np.inf), (low + high) / 2, middle)
        secant = low + (high - low) * (below / (below + above))
        x = guesses.pop() if guesses else np.where((below + above < np.inf) & ~is_slow, secant, middle)
        x = np.where((x > low) & (x < high), x, middle)
        x = np.minimum(np.maximum(np.round(x), low + 1), high - 1) if discrete else x
        live = (x > low) & (x < high) & (log_tail > -np.inf)
        if not live.any():
            break
        if live.size > 1000 and live.mean() < 0.3 and hasattr(distribution, "picked"):
            own = (np.broadcast_to(each, shape)[live] for each in (log_tail, is_upper, low + discrete, high))
            high = np.array(high)
            high[live] = invert(distribution.picked(live), next(own), next(own), (next(own), next(own)))
            break
        lower, upper = distribution._log_tails(x)
        gap = np.where(is_upper, log_tail - upper, lower - log_tail) + 1e-12 * discrete  # a count's own cdf reaches it
        reached, is_slow, miss = ~(gap < 0), ~is_slow & ~(abs(gap) < 0.7 * miss) & (miss < np.inf), abs(gap)
        is_exact = (miss < 4e-16 * (1 + abs(log_tail))) & (not discrete)
        damping = np.where(reached == was_reached, 0.5, 1)  # the Illinois rule, against an end that never moves
        below, above = np.where(reached, below * damping, miss), np.where(reached, miss, above * damping)
        low, high = np.where(live & (is_exact | ~reached), x, low), np.where(live & (is_exact | reached), x, high)
        was_reached = reached
    found = np.where(np.isnan(miss), np.nan, high)
    return np.where(log_tail == -np.inf, np.where(is_upper, last, first), found)


def expect(
    f: Callable[[np.ndarray], np.ndarray],
    inverse: Callable[[np.ndarray, np.ndarray], np.ndarray],
    shape: tuple[int, ...],
    log_mass: Callable[[np.ndarray], np.ndarray] | None,
) -> np.ndarray:
    """E f(X): a sum for counts, else ∫ f(quantile(p)) dp by the tanh-sinh rule. Infinite if the ends do not fade."""
    axis = (-1, *[1] * len(shape))
    if log_mass is not None:
        low, high = inverse(np.full(2, -50.0).reshape(axis), np.array([False, True]).reshape(axis))
        if np.nanmax(high - low) * low.size < MOST_COUNTS:
            x = low + np.arange(np.nanmax(high - low) + 1).reshape(axis)
            return np.sum(f(x) * np.exp(log_mass(x)), axis=0)
    step = 1 / 16
    t = (step * np.arange(-200, 201)).reshape(axis)
    log_tail = -np.logaddexp(0, np.pi * np.sinh(abs(t)))
    is_near = log_tail.ravel() > -2 * FAR_TAIL
    probes = np.array([-FAR_TAIL, -2 * FAR_TAIL] * 2).reshape(axis)
    values = f(
        inverse(
            np.concatenate([log_tail[is_near], probes]),
            np.append(t[is_near] > 0, [False, False, True, True]).reshape(axis),
        )
    )
    near, (left, far_left, right, far_right) = values[:-4], values[-4:]
    weights = step * np.pi * np.cosh(t) * -np.expm1(log_tail)
    total = np.sum(near * (weights * np.exp(log_tail))[is_near], axis=0)
    beyond = ~is_near & (t.ravel() > 0)
    for inner, outer in ((left, far_left), (right, far_right)):  # further out, a tail is taken to be a power
        decay = 1 - np.nan_to_num(np.log(outer / inner), posinf=0, neginf=0) / FAR_TAIL
        rest = np.sum(weights[beyond] * np.exp(decay * (log_tail[beyond] + 2 * FAR_TAIL) - 2 * FAR_TAIL), axis=0)
        total = total + outer * np.where(decay > 1e-6, rest, np.inf)
    return total
