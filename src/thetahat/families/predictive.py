"""A distribution averaged over weighted draws of its parameters: a posterior predictive."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from thetahat.families.calls import public_call
from thetahat.families.distribution import Distribution
from thetahat.families.domains import wrapped
from thetahat.families.numerics import LogTails, along_first_axis, log_between

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from thetahat.typing import Floats, Ints, Numbers

CELLS = 2**18  # at a time
GUESSING_DRAWS = 12  # whose quantiles start the search for the predictive's

# Weights of a draw. Moments leave out those below the last, and are infinite unless the last band adds far less
# than the one before it.
RARE, VERY_RARE, NEGLIGIBLE = 1e-5, 1e-7, 1e-9
LIGHT = 4e-4  # a moment is also infinite if a single draw of less weight carries a twentieth of it


class Predictive(Distribution):
    """A mixture with one component for each draw of the parameters. It pickles if its two functions do.

    Args:
        component: Gives the distributions at an array of draws' indices, which broadcasts against `shape`.
        count: The number of draws.
        shape: The shape of the array of predictives.
        log_weights: Gives the draws' log weights likewise. Without it they all weigh the same.
    """

    def __init__(
        self,
        component: Callable[[Ints], Distribution],
        count: int,
        shape: tuple[int, ...],
        log_weights: Callable[[Ints], Floats] | None = None,
    ) -> None:
        self.params = {}
        self.shape = shape
        self._component = component
        self._count = count
        self._log_weights = log_weights
        self._first = component(np.zeros(shape, int))
        self.discrete = self._first.discrete
        self.has_exact_zeros = self._first.has_exact_zeros
        self._cached: dict[int, tuple[Distribution, Floats]] = {}  # all the components, by their number of axes

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_cached": {}}

    def _weighted(self, draws: Ints) -> tuple[Distribution, Floats]:
        components = self._component(draws)
        if self._log_weights is None:
            return components, np.full(draws.shape, -np.log(self._count))
        return components, self._log_weights(draws)

    def _batches(self, shape_of_x: tuple[int, ...] = ()) -> Iterator[tuple[Distribution, Floats]]:
        """Yield the components and their log weights, some at a time, along an axis before those of x."""
        shape = np.broadcast_shapes(self.shape, shape_of_x)
        stride = max(1, CELLS // max(1, math.prod(shape)))
        draws = along_first_axis(np.arange(self._count), shape)
        if stride < self._count:
            for first in range(0, self._count, stride):
                yield self._weighted(draws[first : first + stride])
            return
        if len(shape) not in self._cached:  # a search for a quantile asks again and again
            self._cached[len(shape)] = self._weighted(draws)
        yield self._cached[len(shape)]

    def log_density(self, x: Floats) -> Floats:
        total = np.array(-np.inf)
        for components, log_weights in self._batches(np.shape(x)):
            total = np.logaddexp(total, _log_sum(components.log_density(x) + log_weights))
        return total

    def log_tails(self, x: Floats) -> LogTails:
        totals = np.array(-np.inf)
        for components, log_weights in self._batches(np.shape(x)):
            totals = np.logaddexp(totals, [_log_sum(tail + log_weights) for tail in self._tails_of(components, x)])
        lower, upper = totals - np.logaddexp(*totals)  # the weights add up to 1 only to rounding
        return lower, upper

    def _tails_of(self, components: Distribution, x: Floats) -> LogTails:
        return components.log_tails(x)

    @cached_property
    def _widest_ends(self) -> tuple[Floats, Floats]:
        least = np.full(self.shape, np.inf)
        greatest = np.full(self.shape, -np.inf)
        for components, _ in self._batches():
            low, high = (np.broadcast_to(end, components.shape) for end in components.support_ends())
            least = np.minimum(least, low.min(axis=0))
            greatest = np.maximum(greatest, high.max(axis=0))
        return least, greatest

    def support_ends(self) -> tuple[Numbers, Numbers]:
        return self._widest_ends

    def quantile_guesses(self, p: Floats) -> Iterable[Floats]:
        draws = np.linspace(0, self._count - 1, GUESSING_DRAWS).astype(int)
        longer_shape = max(p.shape, self.shape, key=len)
        quantiles = self._component(along_first_axis(draws, longer_shape)).inverse_cdf(p)
        return np.median(quantiles, axis=0), quantiles.min(axis=0), quantiles.max(axis=0)

    def _average(self, moment: Callable[[Distribution], Floats]) -> Floats:
        """Return the weighted mean of a moment. It is infinite where ever less probable parameters add ever more."""
        total, total_size, from_rare, from_very_rare, largest_light = np.zeros((5, *self.shape))
        for components, log_weights in self._batches():
            weights = np.exp(log_weights)
            terms = np.where(weights > NEGLIGIBLE, weights * moment(components), 0) + np.zeros(components.shape)
            total = total + terms.sum(axis=0)
            total_size = total_size + abs(terms).sum(axis=0)
            if weights.min() < LIGHT:
                light = np.where(weights < LIGHT, abs(terms), 0)
                from_rare = from_rare + light.sum(axis=0, where=(weights < RARE) & (weights >= VERY_RARE))
                from_very_rare = from_very_rare + light.sum(axis=0, where=weights < VERY_RARE)
                largest_light = np.maximum(largest_light, light.max(axis=0))
        does_not_fade = (from_very_rare > from_rare / 2) & (from_very_rare > total_size / 100)
        rests_on_one_draw = largest_light > total_size / 20
        return np.where(does_not_fade | rests_on_one_draw, np.copysign(np.inf, total), total)

    def first_moment(self) -> Floats:
        return self._average(lambda components: components.first_moment())

    def central_moment(self) -> Floats:
        return self.variance_about(self.first_moment())

    def variance_about(self, mean: Floats) -> Floats:
        """Return the variance, given the mean."""
        spread = self._average(lambda components: components.central_moment() + (components.first_moment() - mean) ** 2)
        return np.where(np.isinf(mean), np.inf, spread)

    def __repr__(self) -> str:
        return f"{getattr(self._first, 'family', 'a distribution')}, averaged over {self._count:,} draws"


class CircularMixture(Predictive):
    """The predictive of an angle. As for a von Mises, tails and moments are those of the turn about the mean."""

    @cached_property
    def _mean_direction(self) -> Floats:
        resultant = sum(
            np.exp(log_weights + 1j * components.first_moment()).sum(axis=0)
            for components, log_weights in self._batches()
        )
        return np.angle(resultant) + np.zeros(self.shape)

    def support_ends(self) -> tuple[Numbers, Numbers]:
        return self._mean_direction - np.pi, self._mean_direction + np.pi

    def _tails_of(self, components: Distribution, x: Floats) -> LogTails:
        """Return the components' tails on our turn. What of their own sticks out at one end comes in at the other."""
        low, high = self.support_ends()
        centre = components.first_moment()
        to_cut, to_x = wrapped(low - centre), wrapped(x - centre)
        at_cut, at_x = components.log_tails(centre + to_cut), components.log_tails(centre + to_x)

        # Our cut and x divide a component's turn into the arc between them and the arc around its own ends.
        is_past_cut = to_x >= to_cut
        between = np.where(is_past_cut, log_between(at_cut, at_x), log_between(at_x, at_cut))
        around = np.where(is_past_cut, np.logaddexp(at_cut[0], at_x[1]), np.logaddexp(at_x[0], at_cut[1]))
        lower = np.where(is_past_cut, between, around)
        upper = np.where(is_past_cut, around, between)

        is_outside = [x <= low, x >= high]
        return np.select(is_outside, [-np.inf, 0], lower), np.select(is_outside, [0, -np.inf], upper)

    def quantile_guesses(self, p: Floats) -> Iterable[Floats]:
        return [self.unwound(guess) for guess in super().quantile_guesses(p)]

    def first_moment(self) -> Floats:
        return self._mean_direction

    def central_moment(self) -> Floats:
        return Distribution.central_moment(self)

    @public_call
    def pvalue(self, x: ArrayLike) -> Numbers:
        return super().pvalue(self.unwound(self._values(x)))

    def _sample(self, rng: np.random.Generator, size: int | tuple[int, ...]) -> Floats:
        return self.unwound(super()._sample(rng, size))


def _log_sum(logs: Floats) -> Floats:
    """Return log Σ exp(logs) over the first axis, without overflow."""
    top = logs.max(axis=0)
    top = np.where(np.isfinite(top), top, 0)
    return top + np.log(np.exp(logs - top).sum(axis=0))
