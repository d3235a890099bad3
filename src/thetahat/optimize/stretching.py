"""Lets a linear coordinate move by factors, once it is far from where its run began.

On a ridge to infinity the parameters keep to powers of one another, as a truncated normal's mean keeps to its variance.
In logarithms such a ridge is straight, and Newton's method follows it in a dozen steps where it would take hundreds.
"""

import numpy as np

from thetahat.models.objective import Packed, gradient_of, hessian_entries
from thetahat.typing import Bools, Floats, Ints

NARROWEST = 6.0  # the least width of a `Stretch`
REMOTE = 1e4  # the travel beyond which a run may be called level before rounding stops it
ONWARDS = 0.1  # a step that adds this share to the travel is not settling on a peak


class Stretch:
    """The map from the points that the solver moves to the model's own, for each of many runs.

    Within a *width* of the run's origin they are the same. Each further width multiplies the travel by e. A point's
    *excess* is the number of those widths in each free coordinate, with the sign of the travel.

    Args:
        origins: Where the runs began, as (runs, columns).
        is_stretched: Which free coordinates are linear.
        travel: How far from their origins the runs have already been, as (runs, coordinates).
    """

    def __init__(self, origins: Floats, is_stretched: Bools, travel: Floats | float = 0.0) -> None:
        self._origins = origins[:, : len(is_stretched)]
        self._is_stretched = is_stretched
        self._widths = np.fmax(travel, np.full(self._origins.shape, NARROWEST))

    def _in_widths(self, points: Floats, runs: Ints | slice) -> Floats:
        travel = points[:, : len(self._is_stretched)] - self._origins[runs]
        return np.where(self._is_stretched, travel / self._widths[runs], 0)

    def excess(self, points: Floats, runs: Ints | slice) -> Floats:
        """Return the excess of the solver's points, one for each of these runs."""
        travel = self._in_widths(points, runs)
        return np.where(abs(travel) > 1, travel - np.sign(travel), 0)

    def own_excess(self, own: Floats) -> Floats:
        """Return the excess of the model's points, one for every run."""
        travel = self._in_widths(own, slice(None))
        return np.sign(travel) * np.log(np.fmax(abs(travel), 1))

    def gap(self, excess: Floats, runs: Ints | slice) -> Floats:
        """Return the model's free coordinates less the solver's."""
        return self._widths[runs] * (np.sign(excess) * np.expm1(abs(excess)) - excess)

    def own(self, points: Floats, excess: Floats, runs: Ints | slice) -> Floats:
        """Return the model's points for the solver's."""
        own = points.copy()
        own[:, : excess.shape[1]] += self.gap(excess, runs)
        return own

    def travel(self, excess: Floats, runs: Ints) -> Floats:
        """Return how far the model's coordinates have gone, or 0 where they are within a width."""
        return np.where(excess != 0, self._widths[runs] * np.exp(abs(excess)), 0)

    def is_leaving(self, excess: Floats, steps: Floats, runs: Ints) -> Bools:
        """Return whether each run is very far out, and its step leads a good way farther."""
        is_onwards = np.sign(excess) * steps > ONWARDS * self._widths[runs]
        return (is_onwards & (self.travel(excess, runs) > REMOTE)).any(axis=1)

    def solvers_sums(self, sums: Packed, excess: Floats, runs: Ints | slice) -> Packed:
        """Return the model's sums in the solver's coordinates."""
        return _bent(_scaled(sums, np.exp(abs(excess))), np.sign(excess) / self._widths[runs])

    def own_sums(self, sums: Packed, excess: Floats) -> Packed:
        """Return the solver's sums of every run in the model's coordinates."""
        return _scaled(_bent(sums.copy(), -np.sign(excess) / self._widths), np.exp(-abs(excess)))


def _scaled(sums: Packed, slopes: Floats) -> Packed:
    """Return the sums in coordinates of which the present ones are these multiples."""
    rows, columns = np.tri(slopes.shape[1], dtype=bool).nonzero()
    return sums * np.column_stack([np.ones(len(sums)), slopes, slopes[:, rows] * slopes[:, columns]])


def _bent(sums: Packed, bends: Floats) -> Packed:
    """Add in place the chain rule's second term. `bends` are the map's second derivatives over its first."""
    k = bends.shape[1]
    hessian_entries(sums, k)[:, np.arange(1, k + 1).cumsum() - 1] += bends * gradient_of(sums, k)
    return sums
