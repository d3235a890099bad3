"""The density and tails of Tweedie's distribution: the sum of a Poisson number of gamma amounts.

Both are sums over the number of events j (Dunn and Smyth, 2005). Whatever the mean, the terms at x peak near the
number of events that a mean of x would have, so only a window about that is summed. Where the terms form a wide,
smooth bump, every few of them do as well as all, so the cost does not grow as the dispersion shrinks.
"""

from collections.abc import Callable
from typing import NamedTuple

from thetahat.families.special import stirling_remainder
from thetahat.kernels import math as m
from thetahat.kernels.expr import INDEX, OUTER_INDEX, Expr, Operand
from thetahat.kernels.tails import Tails, choose, from_smaller, frozen, gamma_tails, total

FALL = 36.0  # in the log of a term, beyond which it is lost to rounding
TERMS_PER_SD = 1.4  # the trapezoid rule's error is then exp(−2π²·1.4²), which is as small
MOST_TERMS = 2000
LANES = 8  # a compiled loop takes this many terms at once, and any that are left over slowly


class Window(NamedTuple):
    """The numbers of events to sum over: `length` of them, `step` apart, from `first`."""

    first: Expr
    step: Expr
    length: Expr

    def sum(self, term: Callable[[Expr], Expr], index: Expr = INDEX) -> Expr:
        """Return the sum of a term over all the numbers that the window stands for."""
        return self.step * total(lambda i: term(self.first + self.step * i), self.length, index)


def expected_events(mean: Expr, dispersion: Expr, power: Expr) -> Expr:
    """Return the mean of the Poisson number."""
    return m.exp((2 - power) * m.log(mean)) / (dispersion * (2 - power))


def log_density(x: Expr, mean: Expr, dispersion: Expr, power: Expr) -> Expr:
    """Return the log probability of 0, or the log density of a positive x."""
    shape = (2 - power) / (power - 1)  # of one amount
    peak = expected_events(x, dispersion, power)

    def log_term(j: Expr) -> Expr:
        """Return the log of a Poisson probability times a gamma density at a mean of x, apart from common factors."""
        return -(1 + shape) * _poisson_deviance(j, peak) - (_stirling_of_count(j) + m.stirling(j * shape))

    below_peak = m.maximum(m.floor(peak), 1)
    least_deviance = m.minimum(_poisson_deviance(below_peak, peak), _poisson_deviance(below_peak + 1, peak))
    scale = frozen(-(1 + shape) * least_deviance)  # against underflow
    window = _window(peak, power - 1, power - 1, power - 1, x > 0)
    series = scale + m.log(window.sum(lambda j: m.exp(log_term(j) - scale)))
    at_own_mean = series + (0.5 * m.log(shape) - 2 * m.LOG_SQRT_2PI) - m.log(x)

    events = expected_events(mean, dispersion, power)
    fall = _half_deviance(x, mean, events, power)
    return m.where(x > 0, m.where(fall < 1e15, at_own_mean, 0) - fall, -events)


def log_tails(x: Expr, mean: Expr, dispersion: Expr, power: Expr) -> Tails:
    """Return both log tails at x ≥ 0. The smaller one is a Poisson mixture of gamma tails."""
    shape = (2 - power) / (power - 1)
    events = expected_events(mean, dispersion, power)
    is_upper = (x > mean) | (events < 1)
    is_falling = (x > mean) | (events >= 1)  # whether the tail leads away from the mean
    peak = m.where(is_falling, expected_events(x, dispersion, power), events)
    scale = frozen(m.where(is_falling, -_half_deviance(x, mean, events, power), 0))  # Chernoff's bound

    def term(j: Expr) -> Expr:
        log_poisson = -_poisson_deviance(j, events) - (0.5 * m.log(j) + m.LOG_SQRT_2PI + _stirling_of_count(j))
        lower, upper = gamma_tails(j * shape, m.log_ratio(x * events, mean * j))
        return m.exp(log_poisson + m.where(is_upper, upper, lower) - scale)

    # On one side of the peak the gamma tail is near 1, and the terms fall only as the Poisson's do.
    is_summed = (x > 0) & (scale > -1e12)
    window = _window(peak, m.where(is_upper, power - 1, 1), m.where(is_upper, 1, power - 1), power - 1, is_summed)
    of_no_event = m.where(is_upper, 0, m.exp(-events - scale))
    tail = m.where(is_summed, scale + m.log(of_no_event + window.sum(term, OUTER_INDEX)), scale)
    return choose(x > 0, from_smaller(is_upper, m.where(tail < 0, tail, 0)), (-events, m.log1mexp(-events)))


def _poisson_deviance(j: Expr, events: Expr) -> Expr:
    """Return j·log(j/events) − j + events."""
    return j * m.log_ratio(j, events) - (j - events)


def _half_deviance(x: Expr, mean: Expr, events: Expr, power: Expr) -> Expr:
    """Return by how much the log density at x > 0 is lower than it is under a mean of x."""
    excess = (x - mean) / mean
    shortfall = (2 - power) * excess - m.expm1((2 - power) * m.log_ratio(x, mean))
    return m.where(excess < m.inf, events * shortfall * (1 / (power - 1)), m.inf)


def _stirling_of_count(j: Expr) -> Expr:
    """Return `stirling` of a whole number above 0. Looking up the small ones spares three logarithms a term."""
    value = m.stirling_series(1 / j)
    for small in range(1, 9):
        value = m.where(j == small, float(stirling_remainder(small)), value)
    return value


def _window(peak: Expr, below: Operand, above: Operand, narrowest: Expr, is_needed: Expr) -> Window:
    """Return the window for terms that fall from `peak` as a Poisson's would with a multiple of its variance.

    `below` and `above` are that multiple on each side, and `narrowest` is the least that it is anywhere.
    """
    first = m.maximum(m.floor(peak - m.sqrt(2 * FALL * below * peak)), 1)
    fall = FALL * above
    reach = fall / 3 + m.sqrt(fall * fall / 9 + 2 * fall * peak)  # by Bernstein's inequality
    last = (reach + fall) / m.log1p(reach / peak) + 1  # one Newton step brings it in, and keeps it a bound
    smooth_step = m.where(first > 1, m.floor(m.sqrt(narrowest * peak) / TERMS_PER_SD), 1)
    step = m.maximum(m.maximum(smooth_step, 1), m.floor((last - first) / MOST_TERMS))
    count = LANES * (m.floor((last - first) / (LANES * step)) + 1)
    return Window(first, step, m.where(is_needed & (count < 3 * MOST_TERMS), count, 0))
