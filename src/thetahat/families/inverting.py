"""Quantiles of any distribution, from its log tails and its density.

Each quantile is kept in a bracket. The search takes Newton's steps on the log odds while they work, and otherwise
falls back on the distribution's guesses, on secant steps with the Illinois rule (Dowell and Jarratt, 1971), and on
bisection. All entries of an array are searched at once.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from thetahat.families.distribution import Distribution
    from thetahat.typing import Bools, Floats, Numbers

LARGEST = np.finfo(float).max
NEWTON_REACH = 30.0  # the error in log odds from which Newton's steps are tried
LAST_STEP = 1e-9  # the error in log odds from which one more step leaves only rounding
PROGRESS = 0.7  # a step is slow unless it shrinks the error to this share
COUNT_SLACK = 1e-12  # lets a count's own cdf reach it in spite of rounding
MANY = 1000  # quantiles, from which it pays to interpolate guesses, and to set finished entries aside
MOST_KNOTS = 8192


def quantiles(distribution: Distribution, log_tail: Floats, is_upper: Bools) -> Floats:
    """Return the least x whose lower tail has grown, or upper tail has shrunk, to exp(log_tail)."""
    log_odds = _log_odds(log_tail, is_upper)
    first, last = distribution.support_ends()
    is_inside = np.isfinite(log_odds)
    if distribution.has_exact_zeros:  # the bracket of a quantile that is 0 is closed from the start
        lower, upper = distribution.log_tails(np.zeros(distribution.shape))
        is_zero = np.where(is_upper, upper - COUNT_SLACK <= log_tail, lower + COUNT_SLACK >= log_tail)
        last = np.where(is_zero & (lower > -np.inf), 0.0, last)
        is_inside = is_inside & (last > 0)
    if distribution.shape or np.count_nonzero(is_inside) <= MANY:
        p = np.where(is_upper, -np.expm1(log_tail), np.exp(log_tail))
        return _Search(distribution, log_tail, is_upper, first, last, distribution.quantile_guesses(p)).run()

    # Many quantiles of one distribution lie between a few, which are found first.
    inside = log_odds[is_inside]
    knots = np.linspace(inside.min() - 1e-6, inside.max() + 1e-6, min(log_odds.size // 16, MOST_KNOTS))
    at_knots = quantiles(distribution, -np.logaddexp(0, abs(knots)), knots > 0)
    position = np.where(is_inside, (log_odds - knots[0]) / (knots[1] - knots[0]), 0)
    before = np.minimum(position.astype(np.intp), len(knots) - 2)
    low, high = at_knots[before], at_knots[before + 1]
    if distribution.discrete:
        first, last = np.where(is_inside, low, first), np.where(is_inside, high, last)
    interpolated = low + (position - before) * (high - low)
    return _Search(distribution, log_tail, is_upper, first, last, [interpolated]).run()


class _Search:
    """The state of a search for quantiles between `first` and `last`. Each lies in its bracket (low, high]."""

    def __init__(
        self,
        distribution: Distribution,
        log_tail: Floats,
        is_upper: Bools,
        first: Numbers,
        last: Numbers,
        guesses: Iterable[Floats],
    ) -> None:
        shape = np.broadcast_shapes(distribution.shape, log_tail.shape)
        self.distribution = distribution
        self.discrete = distribution.discrete
        self.log_tail = log_tail
        self.is_upper = is_upper
        self.log_odds = _log_odds(log_tail, is_upper)
        self.guesses = iter(guesses)  # the later ones may be costly, and are often not needed

        self.first = np.broadcast_to(np.asarray(first, float), shape)
        self.last = np.broadcast_to(np.asarray(last, float), shape)
        self.low = self.first - 1 if self.discrete else np.maximum(self.first, -LARGEST)
        self.high = self.last

        # How far the log tail is from the one wanted: at each end of the bracket, and at the latest trial.
        self.error_at_low = np.full(shape, np.inf)
        self.error_at_high = np.full(shape, np.inf)
        self.error = np.full(shape, np.inf)

        self.newton = np.full(shape, np.inf)  # where Newton's step from the latest trial leads; infinite if untrusted
        self.was_reached = np.zeros(shape, bool)  # whether the latest trial was at or above the quantile
        self.is_slow = np.zeros(shape, bool)  # whether it made so little progress that the next must bisect

    def run(self) -> Floats:
        """Narrow the brackets until no value lies inside any of them, and return the quantiles."""
        while True:
            x = self._next_trial()
            is_open = self._is_inside(x) & (self.log_tail > -np.inf)
            if not is_open.any():
                break
            if is_open.size > MANY and is_open.mean() < 0.5 and hasattr(self.distribution, "picked"):
                self._finish_apart(self.distribution.picked(is_open), x, is_open)
                break
            harmless = np.where(abs(self.high) < np.inf, self.high, 0)
            self._narrow(np.where(is_open, x, harmless), is_open)
        found = np.where(np.isnan(self.error), np.nan, self.high)
        end_of_support = np.where(self.is_upper, self.last, self.first)
        return np.where(self.log_tail == -np.inf, end_of_support, found)

    def _is_inside(self, x: Floats) -> Bools:
        return (x > self.low) & (x < self.high)

    def _next_trial(self) -> Floats:
        """Return the first that lies in the bracket of: Newton's step, a guess or the secant step, and the middle."""
        low, high = self.low, self.high
        x = np.where(self.is_slow, np.inf, self.newton)
        is_ready = self._is_inside(x) | (low + self.discrete >= high)
        if not is_ready.all():
            if (fallback := next(self.guesses, None)) is None:
                share = self.error_at_low / (self.error_at_low + self.error_at_high)
                fallback = np.where(self.is_slow, np.inf, low + (high - low) * share)
            fallback = np.where(self._is_inside(fallback), fallback, _middle(low, high, self.discrete))
            x = np.where(is_ready, x, fallback)
        return np.minimum(np.maximum(np.round(x), low + 1), high - 1) if self.discrete else x

    def _narrow(self, x: Floats, is_open: Bools) -> None:
        """Evaluate the tails at x, move one end of each open bracket there, and prepare the next step."""
        lower, upper = self.distribution.log_tails(x)
        overshoot = np.where(self.is_upper, self.log_tail - upper, lower - self.log_tail)
        if self.discrete:
            overshoot = overshoot + COUNT_SLACK
        is_reached = ~(overshoot < 0)
        error = abs(overshoot)

        excess_odds = lower - upper - self.log_odds
        inverse_slope = np.exp(lower + upper - self.distribution.log_density(x))
        newton = np.where(abs(excess_odds) < NEWTON_REACH, x - excess_odds * inverse_slope, np.inf)
        is_exact = np.zeros((), bool)
        if not self.discrete:
            is_last_step = (abs(excess_odds) < LAST_STEP) & self._is_inside(newton)
            x = np.where(is_last_step, newton, x)
            is_exact = is_last_step | (error < 4e-16 * (1 + abs(self.log_tail)))
            newton = self._usable_step(x, newton, is_reached)

        damping = np.where(is_reached == self.was_reached, 0.5, 1)  # the Illinois rule, against an end that never moves
        self.error_at_low = np.where(is_reached, self.error_at_low * damping, error)
        self.error_at_high = np.where(is_reached, error, self.error_at_high * damping)
        self.low = np.where(is_open & (is_exact | ~is_reached), x, self.low)
        self.high = np.where(is_open & (is_exact | is_reached), x, self.high)
        self.is_slow = ~self.is_slow & ~(error < PROGRESS * self.error) & (self.error < np.inf)
        self.error = error
        self.newton = newton
        self.was_reached = is_reached

    def _usable_step(self, x: Floats, newton: Floats, is_reached: Bools) -> Floats:
        """Return Newton's step from x, changed where it would not move or would leave the support."""
        # A step that is lost in x's own rounding moves to the next float, which closes the bracket.
        newton = np.where(newton == x, np.nextafter(x, np.where(is_reached, -np.inf, np.inf)), newton)
        # Near an end a tail is a power, so a step that would cross it is taken in the distance's logarithm.
        end = np.clip(newton, self.first, self.last)
        return np.where(end == newton, newton, end + (x - end) * np.exp((newton - x) / (x - end)))

    def _finish_apart(self, picked: Distribution, x: Floats, is_open: Bools) -> None:
        """Close the open brackets by a search of their own, in which `picked` holds just their distributions."""

        def part(values: np.ndarray) -> np.ndarray:
            return np.broadcast_to(values, is_open.shape)[is_open]

        first = self.low + 1 if self.discrete else self.low
        search = _Search(picked, part(self.log_tail), part(self.is_upper), part(first), part(self.high), [part(x)])
        self.high = np.array(self.high)
        self.high[is_open] = search.run()


def _log_odds(log_tail: Floats, is_upper: Bools) -> Floats:
    """Return log P(X ≤ x) − log P(X > x), from either tail."""
    return np.where(is_upper, -1, 1) * (log_tail - np.log1p(-np.exp(log_tail)))


def _ordinal(bits: np.ndarray) -> np.ndarray:
    """Convert between a float's bits and its rank among all floats, in either direction."""
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)


def _middle(low: Floats, high: Floats, discrete: bool) -> Floats:
    """Return the float that is halfway between two by rank, which needs no units and bisects in 64 steps."""
    offset = 1 if discrete else 0  # counts start from −1, and half of all floats lie between that and 1
    low_rank, high_rank = (_ordinal(np.asarray(end + offset).view(np.int64)) for end in (low, high))
    middle = _ordinal(low_rank // 2 + high_rank // 2).view(float) - offset
    return np.where((low < 0) & (high < np.inf), (low + high) / 2, middle) if discrete else middle
