"""Probabilities and moments of any distribution, from its log tails."""

from collections.abc import Callable
from functools import cache

import numpy as np

from thetahat.kernels import tails
from thetahat.kernels.expr import symbol
from thetahat.kernels.kernel import Kernel

MOST_COUNTS = 2**22  # terms of a sum; beyond them counts are integrated like a density
FAR_TAIL = 50.0  # minus the logarithm of its probability


@cache
def _between() -> Kernel:
    a, b, c, d = map(symbol, "abcd")
    return Kernel([tails.log_between((a, b), (c, d))], "abcd", "")


def log_between(low: tuple[np.ndarray, np.ndarray], high: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    return np.asarray(_between()(*np.broadcast_arrays(*low, *high))[0])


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
