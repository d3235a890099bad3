"""Probabilities and expectations of any distribution, from its log tails."""

from collections.abc import Callable
from functools import cache
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from thetahat.kernels import tails
from thetahat.kernels.expr import symbol
from thetahat.kernels.kernel import Kernel
from thetahat.typing import Bools, Floats

LogTails: TypeAlias = tuple[Floats, Floats]  # log P(X ≤ x) and log P(X > x)
OfValues: TypeAlias = Callable[[Floats], Floats]
InverseLogTail: TypeAlias = Callable[[Floats, Bools], Floats]  # as `Distribution.inverse_log_tail`

MOST_COUNTS = 2**22  # terms of a sum; beyond them counts are integrated like a density
FAR_TAIL = 50.0  # minus the logarithm of its probability
STEP, STEPS = 1 / 16, 200  # of the tanh-sinh rule, on each side of the median
LEAST_DECAY = 1e-6  # an integrand that fades more slowly than this power of the tail has an infinite integral


def along_first_axis(values: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """Return a vector as (length, 1, …, 1), so that it broadcasts against `shape` along a new first axis."""
    return np.asarray(values).reshape(-1, *[1] * len(shape))


@cache
def _between_kernel() -> Kernel:
    a, b, c, d = map(symbol, "abcd")
    return Kernel([tails.log_between((a, b), (c, d))], "abcd", "")


def log_between(low: LogTails, high: LogTails) -> Floats:
    """Return log P(a < X ≤ b), from the log tails at a and at b."""
    return np.asarray(_between_kernel()(*np.broadcast_arrays(*low, *high))[0])


def expect(function: OfValues, inverse: InverseLogTail, shape: tuple[int, ...], log_mass: OfValues | None) -> Floats:
    """Return the mean of function(X), for an array of distributions of this `shape`.

    Counts, which have a `log_mass`, are summed unless there are too many. All else is integrated.
    """
    if log_mass is not None:
        low, high = inverse(along_first_axis([-FAR_TAIL, -FAR_TAIL], shape), along_first_axis([False, True], shape))
        widest = np.nanmax(high - low)
        if widest * low.size < MOST_COUNTS:
            counts = low + along_first_axis(np.arange(widest + 1), shape)
            return np.sum(function(counts) * np.exp(log_mass(counts)), axis=0)
    return _integral(function, inverse, shape)


def _integral(function: OfValues, inverse: InverseLogTail, shape: tuple[int, ...]) -> Floats:
    """Return ∫ function(quantile(p)) dp by the tanh-sinh rule (Takahasi and Mori, 1974).

    Beyond twice FAR_TAIL, the integrand is taken to be a power of the tail's probability, which two probes on each
    side measure. The integral is infinite if that power does not fade.
    """
    nodes = along_first_axis(STEP * np.arange(-STEPS, STEPS + 1), shape)
    log_tail = -np.logaddexp(0, np.pi * np.sinh(abs(nodes)))
    weights = STEP * np.pi * np.cosh(nodes) * -np.expm1(log_tail)  # each still lacks the factor exp(log_tail)
    is_near = log_tail.ravel() > -2 * FAR_TAIL

    probes = along_first_axis([-FAR_TAIL, -2 * FAR_TAIL, -FAR_TAIL, -2 * FAR_TAIL], shape)
    is_upper = along_first_axis(np.append(nodes[is_near] > 0, [False, False, True, True]), shape)
    values = function(inverse(np.concatenate([log_tail[is_near], probes]), is_upper))
    at_nodes, lower_probes, upper_probes = values[:-4], values[-4:-2], values[-2:]
    total = np.sum(at_nodes * (weights * np.exp(log_tail))[is_near], axis=0)

    is_far = ~is_near & (nodes.ravel() > 0)  # of one side, since the rule is symmetric
    for inner, outer in (lower_probes, upper_probes):
        decay = 1 - np.nan_to_num(np.log(outer / inner), posinf=0, neginf=0) / FAR_TAIL
        rest = np.sum(weights[is_far] * np.exp(decay * (log_tail[is_far] + 2 * FAR_TAIL) - 2 * FAR_TAIL), axis=0)
        total = total + outer * np.where(decay > LEAST_DECAY, rest, np.inf)
    return total
