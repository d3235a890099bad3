"""What the intervals of all levels say together: the p-value of any value, and a posterior's moments.

The p-value of a value is 1 less the level at which the interval first reaches it. So it agrees with the interval,
whatever method made that. Levels are handled as normal scores z, in which most ends are nearly straight lines.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import scipy

from thetahat.inference.intervals.wald import NORMAL_DF
from thetahat.typing import Bools, Floats, Ints, Numbers

Ends: TypeAlias = Callable[[float], tuple[Numbers, Numbers]]  # of the two-sided interval at a level

NEAR_SCORES = (0.01, 1.0, 2.0, 3.290526731491926)
NEAR_TAIL = 0.0005  # beyond the last of those
FAR_TAILS = 2.0 ** -np.array([20, 30, 40])  # powers of 2, so that taking them from 1 loses no digits
LEAST_SCORE = 1e-4
PRECISION = 1e-5  # of a score
SIMULATED_PRECISION = 0.01  # the same where the ends come from a bootstrap, which is slow and no more precise
MOST_INTERVALS = 40
STALLED = 1e-3  # an end that moves by a smaller share of its first steps has stopped
MOMENT_NODES = 8


def level_of(score: float) -> float:
    """Return the level of the two-sided interval that reaches so many standard errors of a Gaussian estimate."""
    return float(1 - 2 * scipy.special.ndtr(-score))


def pvalues(ends: Ends, value: Numbers, side: str, is_simulated: bool) -> Floats:
    """Return the p-value of each quantity's being `value`, which broadcasts against the ends.

    With the `side` "lower" the alternative is that the truth is above the value, and with "upper" that it is below.
    """
    intervals = _Intervals(ends, value)
    for score in NEAR_SCORES:
        intervals.add(score)
    for score in -scipy.special.ndtri(FAR_TAILS):
        if intervals.is_beyond.any() and not is_simulated:
            intervals.add(score)
    tails = np.zeros(intervals.is_beyond.shape)
    for at in np.flatnonzero(intervals.is_beyond).tolist():
        tails[at] = NEAR_TAIL if is_simulated else _far_tail(intervals.gaps[:, at])

    scores, errors = intervals.roots()
    precision = SIMULATED_PRECISION if is_simulated else PRECISION
    while errors.max() > precision and len(intervals.scores) < MOST_INTERVALS:
        intervals.add(scores[errors.argmax()])
        scores, errors = intervals.roots()
    tails = np.where(intervals.is_beyond, tails, scipy.special.ndtr(-scores))
    tails = np.where(np.isnan(intervals.gaps).all(axis=0), np.nan, tails)

    if side == "both":
        return np.reshape(2 * tails, intervals.shape)
    speaks_against = intervals.is_below == (side == "lower")
    return np.reshape(np.where(speaks_against, tails, 1 - tails), intervals.shape)


def moments(ends: Ends) -> tuple[Floats, Floats]:
    """Return the mean and the standard deviation of the law whose central intervals these are, by Gauss's rule."""
    scores, weights = np.polynomial.hermite_e.hermegauss(MOMENT_NODES)
    quantiles = np.concatenate([np.array(ends(level_of(score)), float) for score in scores[scores > 0]])
    weights = weights[scores > 0].repeat(2)
    mean = np.average(quantiles, axis=0, weights=weights)
    return mean, np.sqrt(np.average((quantiles - mean) ** 2, axis=0, weights=weights))


class _Intervals:
    """The intervals that have been worked out so far. One call of `ends` serves all the quantities.

    Attributes:
        scores: Of their levels, in ascending order.
        shape: That of the quantities, which are flat elsewhere.
    """

    def __init__(self, ends: Ends, value: Numbers) -> None:
        self._ends, self._value = ends, value
        self._distances: dict[float, Floats] = {}  # by score: low − value and value − high
        self.scores = np.empty(0)
        self.shape: tuple[int, ...] = ()

    def add(self, score: float) -> None:
        """Work out the interval at one more level."""
        low, high = self._ends(level_of(score))
        distances = np.array([np.subtract(low, self._value), np.subtract(self._value, high)])
        self._distances[score] = distances.reshape(2, -1)
        self.scores, self.shape = np.sort([*self._distances]), distances.shape[1:]

    @property
    def is_below(self) -> Bools:
        """Where the value is below the narrowest interval's middle."""
        below, above = self._distances[self.scores[0]]
        return np.asarray(below > above)

    @property
    def gaps(self) -> Floats:
        """How far each interval stops short of the value, as (scores, quantities). It is negative past the value."""
        below, above = np.stack([self._distances[score] for score in self.scores], axis=1)
        return np.where(self.is_below, below, above)

    @property
    def is_beyond(self) -> Bools:
        """Where no interval has reached the value."""
        return np.asarray((self.gaps > 0).all(axis=0))

    def roots(self) -> tuple[Floats, Floats]:
        """Return the score at which each quantity's interval reaches the value, and how far off that may be."""
        scores, gaps = self.scores, self.gaps
        first = np.argmin(gaps > 0, axis=0)  # that reaches it
        before, after = scores[first - 1], scores[first]
        cubic, linear = _interpolated(scores, gaps, first, 4), _interpolated(scores, gaps, first, 2)
        has_room = np.take_along_axis(gaps, first[None], axis=0)[0] < 0  # else the end may rest on the value
        is_smooth = has_room & (before <= cubic) & (cubic <= after)
        roots = np.where(is_smooth, cubic, (before + after) / 2)
        errors = np.where(is_smooth, abs(cubic - linear), after - before)

        # The narrowest interval may hold the value only because it is not narrow enough.
        can_narrow = (first == 0) & (gaps[0] <= 0) & (scores[0] > LEAST_SCORE)
        roots = np.where(first == 0, LEAST_SCORE * can_narrow, roots)
        return roots, np.where(first == 0, scores[0] * can_narrow, errors)


def _interpolated(scores: Floats, gaps: Floats, first: Ints, count: int) -> Floats:
    """Return the score at a gap of 0, on Lagrange's polynomial through `count` intervals about the `first`."""
    nodes = np.clip(first - count // 2, 0, len(scores) - count) + np.arange(count)[:, None]
    own = np.take_along_axis(gaps, nodes, axis=0)
    roots = np.zeros(len(first))
    for at in range(count):
        others = np.delete(own, at, axis=0)
        roots += scores[nodes[at]] * np.prod(others / (others - own[at]), axis=0)
    return roots


def _far_tail(gaps: Floats) -> float:
    """Return the tail beyond a value that even the last interval misses, given the gaps of the near and far scores.

    A level cannot be nearer to 1 than that, so the end is taken to go on as Student's t does. An end that has stopped
    short, as one from simulation does at its last draw, supports no smaller tail than that of the near scores.
    """
    earlier, later = -np.diff(gaps[-3:])
    if not later > STALLED * min(gaps[0] - gaps[len(NEAR_SCORES) - 1], gaps[-1]):
        return NEAR_TAIL

    def excess_growth(inverse_df: float) -> float:
        steps = np.diff(scipy.special.stdtrit(1 / inverse_df, FAR_TAILS))
        return float(steps[1] / steps[0] - later / earlier)

    lightest, heaviest = 1 / NORMAL_DF, 2.0
    if not excess_growth(heaviest) > 0:
        return float(FAR_TAILS[-1])
    is_gaussian = excess_growth(lightest) >= 0
    df = NORMAL_DF if is_gaussian else 1 / scipy.optimize.brentq(excess_growth, lightest, heaviest, xtol=1e-15)
    previous, last = scipy.special.stdtrit(df, FAR_TAILS[1:])
    return float(scipy.special.stdtr(df, last + (last - previous) * gaps[-1] / later))
