"""A distribution averaged over weighted draws of its parameters: a posterior predictive."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.families.distribution import Distribution, public_call
from thetahat.families.domains import wrapped
from thetahat.families.numerics import log_between

CELLS = 2**18  # at a time
# Weights of a draw. Moments leave out those below the last, and are infinite unless the last band adds far less
# than the one before it.
RARE, VERY_RARE, NEGLIGIBLE = 1e-5, 1e-7, 1e-9
LIGHT = 4e-4  # a moment is also infinite if a single draw of less weight carries a twentieth of it


class Predictive(Distribution):
    """`component(draws)` gives the distribution at an array of draws, which broadcasts against `shape`.

    `log_weights(draws)` gives their weights likewise. Without it the `count` draws weigh the same.
    """

    def __init__(
        self,
        component: Callable[[np.ndarray], Distribution],
        count: int,
        shape: tuple[int, ...],
        log_weights: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        self._component, self._count, self.shape, self.params = component, count, shape, {}
        self._log_weights = log_weights or (lambda draws: np.full(draws.shape, -np.log(count)))
        self._first = component(np.zeros(shape, int))
        self.discrete = self._first.discrete
        self._built: dict[int, tuple[Distribution, np.ndarray]] = {}

    def _parts(self, x: Any) -> Iterator[tuple[Distribution, np.ndarray]]:
        """The components and their log weights, some at a time, along an axis before those of x."""
        shape = np.broadcast_shapes(self.shape, np.shape(x))
        stride = max(1, CELLS // max(1, int(np.prod(shape))))
        for first in range(0, self._count, stride):
            draws = np.arange(first, min(first + stride, self._count)).reshape(-1, *[1] * len(shape))
            if stride < self._count:
                yield self._component(draws), self._log_weights(draws)
                continue
            if len(shape) not in self._built:  # a search for a quantile asks again and again
                self._built[len(shape)] = self._component(draws), self._log_weights(draws)
            yield self._built[len(shape)]

    def log_density(self, x: np.ndarray) -> np.ndarray:
        total: Any = -np.inf
        for part, log_weights in self._parts(x):
            total = np.logaddexp(total, _log_sum(part.log_density(x) + log_weights))
        return total

    def log_tails(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        totals: Any = -np.inf
        for part, log_weights in self._parts(x):
            totals = np.logaddexp(totals, [_log_sum(tail + log_weights) for tail in self._tails_of(part, x)])
        lower, upper = totals - np.logaddexp(*totals)  # the weights add up to 1 only to rounding
        return lower, upper

    def _tails_of(self, part: Distribution, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return part.log_tails(x)

    @cached_property
    def _reach(self) -> tuple[np.ndarray, np.ndarray]:
        least, most = np.full(self.shape, np.inf), np.full(self.shape, -np.inf)
        for part, _ in self._parts(0):
            low, high = (np.broadcast_to(end, part.shape) for end in part.support_ends())
            least, most = np.minimum(least, low.min(axis=0)), np.maximum(most, high.max(axis=0))
        return least, most

    def support_ends(self) -> tuple[Any, Any]:
        return self._reach

    def quantile_guesses(self, p: np.ndarray) -> np.ndarray:
        draws = np.linspace(0, self._count - 1, 12).astype(int)
        quantiles = self._component(draws.reshape(-1, *[1] * max(p.ndim, len(self.shape)))).inverse_cdf(p)
        return np.array([np.median(quantiles, axis=0), quantiles.min(axis=0), quantiles.max(axis=0)])

    def _average(self, f: Callable[[Distribution], np.ndarray]) -> np.ndarray:
        """The weighted mean of f. It is infinite where ever less probable parameters add ever more to it."""
        total, size, rare, very_rare, largest = np.zeros((5, *self.shape))
        for part, log_weights in self._parts(0):
            weights = np.exp(log_weights)
            terms = np.where(weights > NEGLIGIBLE, weights * f(part), 0) + np.zeros(part.shape)
            total, size = total + terms.sum(axis=0), size + abs(terms).sum(axis=0)
            if weights.min() < LIGHT:
                light = np.where(weights < LIGHT, abs(terms), 0)
                rare = rare + light.sum(axis=0, where=(weights < RARE) & (weights >= VERY_RARE))
                very_rare = very_rare + light.sum(axis=0, where=weights < VERY_RARE)
                largest = np.maximum(largest, light.max(axis=0))
        does_not_fade = (very_rare > rare / 2) & (very_rare > size / 100)
        return np.where(does_not_fade | (largest > size / 20), np.copysign(np.inf, total), total)

    def first_moment(self) -> np.ndarray:
        return self._average(lambda part: part.first_moment())

    def central_moment(self) -> np.ndarray:
        mean = self.first_moment()
        spread = self._average(lambda part: part.central_moment() + (part.first_moment() - mean) ** 2)
        return np.where(np.isinf(mean), np.inf, spread)

    def __repr__(self) -> str:
        return f"{getattr(self._first, 'family', 'a distribution')}, averaged over {self._count:,} draws"


class CircularMixture(Predictive):
    """Of angles. Tails and moments are those of the one turn about the mean direction, as for a von Mises."""

    @cached_property
    def _centre(self) -> np.ndarray:
        resultant = sum(
            np.exp(log_weights + 1j * part.first_moment()).sum(axis=0) for part, log_weights in self._parts(0)
        )
        return np.angle(resultant) + np.zeros(self.shape)

    def support_ends(self) -> tuple[Any, Any]:
        return self._centre - np.pi, self._centre + np.pi

    def _tails_of(self, part: Distribution, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A component has a turn of its own, and what of that sticks out at one end comes in at the other."""
        low, high = self.support_ends()
        own = part.first_moment()
        start, stop = wrapped(low - own), wrapped(x - own)
        cut, point = part.log_tails(own + start), part.log_tails(own + stop)
        is_past_cut = stop >= start
        between = np.where(is_past_cut, log_between(cut, point), log_between(point, cut))
        around = np.where(is_past_cut, np.logaddexp(cut[0], point[1]), np.logaddexp(point[0], cut[1]))
        lower, upper = np.where(is_past_cut, between, around), np.where(is_past_cut, around, between)
        is_low, is_high = x <= low, x >= high
        return np.select([is_low, is_high], [-np.inf, 0], lower), np.select([is_low, is_high], [0, -np.inf], upper)

    def quantile_guesses(self, p: np.ndarray) -> np.ndarray:
        return self.unwound(super().quantile_guesses(p))

    def first_moment(self) -> np.ndarray:
        return self._centre

    def central_moment(self) -> np.ndarray:
        return Distribution.central_moment(self)

    @public_call
    def pvalue(self, x: Any) -> Any:
        return super().pvalue(self.unwound(self._argument(x)))

    @public_call
    def sample(self, size: int | tuple[int, ...] = (), seed: Any = None) -> Any:
        return self.unwound(super().sample(size, seed))


def _log_sum(logs: np.ndarray) -> np.ndarray:
    top = logs.max(axis=0)
    top = np.where(np.isfinite(top), top, 0)
    return top + np.log(np.exp(logs - top).sum(axis=0))
