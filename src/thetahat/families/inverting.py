"""Quantiles of any distribution, from its log tails and its density."""

from collections.abc import Sequence
from typing import Any

import numpy as np

LARGEST = np.finfo(float).max
NEAR, LAST_STEP = 30.0, 1e-9  # log odds: from where Newton's steps are tried, and from where one leaves only rounding
MANY, MOST_KNOTS = 1000, 8192


def quantiles(distribution: Any, log_tail: np.ndarray, is_upper: np.ndarray) -> np.ndarray:
    """The least x whose lower tail has grown, or upper tail has shrunk, to exp(log_tail)."""
    odds, (first, last) = _log_odds(log_tail, is_upper), distribution.support_ends()
    is_inside = np.isfinite(odds)
    if distribution.shape or np.count_nonzero(is_inside) <= MANY:
        guesses = distribution.quantile_guesses(np.where(is_upper, -np.expm1(log_tail), np.exp(log_tail)))
        return _search(distribution, log_tail, is_upper, (first, last), guesses)
    # Many quantiles of one distribution lie between a few.
    knots = np.linspace(odds[is_inside].min() - 1e-6, odds[is_inside].max() + 1e-6, min(odds.size // 16, MOST_KNOTS))
    values = quantiles(distribution, -np.logaddexp(0, abs(knots)), knots > 0)
    place = np.where(is_inside, (odds - knots[0]) / (knots[1] - knots[0]), 0)
    before = np.minimum(place.astype(np.intp), len(knots) - 2)
    low, high = values[before], values[before + 1]
    if distribution.discrete:
        first, last = np.where(is_inside, low, first), np.where(is_inside, high, last)
    return _search(distribution, log_tail, is_upper, (first, last), [low + (place - before) * (high - low)])


def _log_odds(log_tail: np.ndarray, is_upper: np.ndarray) -> np.ndarray:
    return np.where(is_upper, -1, 1) * (log_tail - np.log1p(-np.exp(log_tail)))


def _ordinal(bits: np.ndarray) -> np.ndarray:
    """Between a float's bits and its rank among all floats, in either direction."""
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)


def _middle(low: np.ndarray, high: np.ndarray, discrete: bool) -> np.ndarray:
    """By the ranks of floats, which needs no units."""
    first, last = (_ordinal(np.asarray(end + discrete).view(np.int64)) for end in (low, high))
    middle = _ordinal(first // 2 + last // 2).view(float) - discrete
    return np.where((low < 0) & (high < np.inf), (low + high) / 2, middle) if discrete else middle


def _search(
    distribution: Any, log_tail: np.ndarray, is_upper: np.ndarray, ends: tuple[Any, Any], guesses: Sequence[Any]
) -> np.ndarray:
    """Takes Newton's steps on the log odds while they work; otherwise the `guesses`, secant steps or halves."""
    discrete, shape = distribution.discrete, np.broadcast_shapes(distribution.shape, log_tail.shape)
    first, last = (np.broadcast_to(np.asarray(end, float), shape) for end in ends)
    low, high, odds = first - 1 if discrete else np.maximum(first, -LARGEST), last, _log_odds(log_tail, is_upper)
    below, above, miss, newton = np.full((4, *shape), np.inf)  # how far each end's tail is from the one wanted
    was_reached, is_slow, guesses = np.zeros(shape, bool), np.zeros(shape, bool), list(guesses)
    while True:
        x = np.where(is_slow, np.inf, newton)
        if not (is_ready := ((x > low) & (x < high)) | (low >= high)).all():
            secant = np.where(is_slow, np.inf, low + (high - low) * (below / (below + above)))
            other = guesses.pop(0) if guesses else secant
            x = np.where(is_ready, x, np.where((other > low) & (other < high), other, _middle(low, high, discrete)))
        x = np.minimum(np.maximum(np.round(x), low + 1), high - 1) if discrete else x
        live = (x > low) & (x < high) & (log_tail > -np.inf)
        if not live.any():
            break
        if live.size > MANY and live.mean() < 0.5 and hasattr(distribution, "picked"):
            tail, side, start, stop, guess = (
                np.broadcast_to(each, shape)[live] for each in (log_tail, is_upper, low + discrete, high, x)
            )
            high = np.array(high)
            high[live] = _search(distribution.picked(live), tail, side, (start, stop), [guess])
            break
        x = np.where(live, x, np.where(abs(high) < np.inf, high, 0))
        lower, upper = distribution.log_tails(x)
        gap = np.where(is_upper, log_tail - upper, lower - log_tail) + 1e-12 * discrete  # a count's own cdf reaches it
        excess = lower - upper - odds
        newton = np.where(abs(excess) < NEAR, x - excess * np.exp(lower + upper - distribution.log_density(x)), np.inf)
        reached, is_slow, miss = ~(gap < 0), ~is_slow & ~(abs(gap) < 0.7 * miss) & (miss < np.inf), abs(gap)
        is_exact = np.False_
        if not discrete:
            is_last = (abs(excess) < LAST_STEP) & (newton > low) & (newton < high)
            x, is_exact = np.where(is_last, newton, x), is_last | (miss < 4e-16 * (1 + abs(log_tail)))
            # A step that is lost in x's own rounding moves to the next float, which closes the bracket.
            newton = np.where(newton == x, np.nextafter(x, np.where(reached, -np.inf, np.inf)), newton)
            # Near an end a tail is a power, so a step that would cross it is taken in the distance's logarithm.
            end = np.clip(newton, first, last)
            newton = np.where(end == newton, newton, end + (x - end) * np.exp((newton - x) / (x - end)))
        damping = np.where(reached == was_reached, 0.5, 1)  # the Illinois rule, against an end that never moves
        below, above = np.where(reached, below * damping, miss), np.where(reached, miss, above * damping)
        low, high = np.where(live & (is_exact | ~reached), x, low), np.where(live & (is_exact | reached), x, high)
        was_reached = reached
    found = np.where(np.isnan(miss), np.nan, high)
    return np.where(log_tail == -np.inf, np.where(is_upper, last, first), found)
