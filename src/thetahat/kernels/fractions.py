"""The incomplete gamma and beta functions by continued fractions, in a tenth of the time of a quadrature.

The fraction is that of DiDonato and Morris (1992), of which the gamma's are limits. It has a fixed depth, so that it
runs on many values at once, and gives NaN where that is too little: near the middle, if the shapes are large.
"""

import math
from collections.abc import Callable

from thetahat.kernels import math as m
from thetahat.kernels.expr import ONE, ZERO, Expr, Operand

DEPTH = 24
SETTLED = 1e-15  # the relative change that the last step may make
LARGEST_TAIL = 0.99  # beyond it, the other tail would lose digits
PAST_THE_MEAN = 3.0  # a fraction from a near end settles sooner than one from afar, so it is used this much further


def gamma_tail(shape: Expr, x: Expr, shortfall: Expr, log_front: Expr) -> tuple[Expr, Expr]:
    """Return whether it is the upper tail of a standard gamma at x that is given, and that tail's logarithm.

    `shortfall` is shape − x, and `log_front` is the log density of log X.
    """
    is_upper = shortfall < -PAST_THE_MEAN

    def step(n: int) -> tuple[Expr, Expr]:
        ratio = x * (1 / (shape + (2 * n - 1)))
        lower_top = n * (shape + (n - 1)) * (ratio * ratio)
        lower_bottom = n + n * ratio + (shape + n) * (1 / (shape + (2 * n + 1))) * (shortfall + (2 * n + 1))
        return m.where(is_upper, n * (shape - n), lower_top), m.where(is_upper, (2 * n + 1) - shortfall, lower_bottom)

    first = m.where(is_upper, 1 - shortfall, shape / (shape + 1) * (1 + shortfall))
    return is_upper, _log_tail(log_front, first, step)


def beta_tail(a: Expr, b: Operand, x: Expr, y: Expr, shortfall: Expr, log_front: Expr) -> tuple[Expr, Expr]:
    """Return whether it is the upper tail of a beta at x that is given, and that tail's logarithm.

    `y` is 1 − x, `shortfall` is a·y − b·x, and `log_front` is the log density of logit X.
    """
    is_upper = shortfall < PAST_THE_MEAN * (x - y)
    a, b = m.where(is_upper, b, a), m.where(is_upper, a, b)  # the upper tail is the lower one of 1 − X
    x, y = m.where(is_upper, y, x), m.where(is_upper, x, y)
    start = 1 + m.where(is_upper, -shortfall, shortfall)

    def step(n: int) -> tuple[Expr, Expr]:
        ratio = x * (1 / (a + (2 * n - 1)))
        shared = n * (b - n) * ratio
        top = (a + (n - 1)) * ((a + b) + (n - 1)) * ratio * shared
        return top, n + shared + (a + n) * (1 / (a + (2 * n + 1))) * (start + n * (1 + y))

    return is_upper, _log_tail(log_front, a * (1 / (a + 1)) * start, step)


def _log_tail(log_front: Expr, first: Expr, step: Callable[[int], tuple[Expr, Expr]]) -> Expr:
    """Return log(front/(first + top₁/(bottom₁ + top₂/(bottom₂ + …)))), or NaN. `step(n)` gives topₙ and bottomₙ."""
    numerator, earlier_numerator = ONE, ZERO
    denominator, earlier_denominator = first, ONE
    tops = ONE
    for n in range(1, DEPTH + 1):  # by Wallis's recurrence, which does not divide
        top, bottom = step(n)
        numerator, earlier_numerator = bottom * numerator + top * earlier_numerator, numerator
        denominator, earlier_denominator = bottom * denominator + top * earlier_denominator, denominator
        tops = tops * top

    log_tail = log_front + m.log(numerator / denominator)
    last_change = abs(tops / numerator / earlier_denominator)
    is_sound = (last_change < SETTLED) & (log_tail > -m.inf) & (log_tail < math.log(LARGEST_TAIL))
    return m.where(is_sound, log_tail, m.nan)
