"""A distribution averaged over draws of its parameters: a posterior predictive."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.families.distribution import Distribution

CELLS = 2**20  # at a time


class Mixture(Distribution):
    """`component(draws)` gives the distribution at an array of draws, which broadcasts against `shape`."""

    def __init__(self, component: Callable[[np.ndarray], Distribution], count: int, shape: tuple[int, ...]) -> None:
        self._component, self._count, self.shape, self.params = component, count, shape, {}
        self._first = component(np.zeros(shape, int))
        self.discrete, self._built = self._first.discrete, dict[Any, Distribution]()

    def _parts(self, x: Any) -> Iterator[Distribution]:
        shape = np.broadcast_shapes(self.shape, np.shape(x))
        stride = max(1, CELLS // max(1, int(np.prod(shape))))
        for first in range(0, self._count, stride):
            draws = np.arange(first, min(first + stride, self._count)).reshape(-1, *[1] * len(shape))
            if stride < self._count:
                yield self._component(draws)
            else:  # a search for a quantile asks again and again
                yield self._built.get(len(shape)) or self._built.setdefault(len(shape), self._component(draws))

    def _log_mean(self, logs: Iterator[np.ndarray]) -> np.ndarray:
        total: Any = -np.inf
        for part in logs:
            top = np.nan_to_num(part.max(axis=0), posinf=0, neginf=0)
            total = np.logaddexp(total, top + np.log(np.exp(part - top).sum(axis=0)))
        return total - np.log(self._count)

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        return self._log_mean(part._logpdf(x) for part in self._parts(x))

    def _log_tails(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = np.minimum(self._log_mean(np.stack(part._log_tails(x), axis=1) for part in self._parts(x)), 0)
        return lower, upper

    @cached_property
    def _reach(self) -> tuple[Any, Any]:
        ends = [[end + np.zeros(part.shape) for end in part._ends()] for part in self._parts(0)]
        return np.min([low.min(axis=0) for low, _ in ends], axis=0), np.max(
            [high.max(axis=0) for _, high in ends], axis=0
        )

    def _ends(self) -> tuple[Any, Any]:
        return self._reach

    def _landmarks(self, p: np.ndarray) -> np.ndarray:
        few = self._component(
            np.linspace(0, self._count - 1, 12).astype(int).reshape(-1, *[1] * max(p.ndim, len(self.shape)))
        )
        quantiles = few._quantile(p)
        return np.array([np.median(quantiles, axis=0), quantiles.min(axis=0), quantiles.max(axis=0)])

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> np.ndarray:
        return self._component(rng.integers(self._count, size=size))._sample(rng, size)

    def _average(self, f: Callable[[Distribution], np.ndarray]) -> np.ndarray:
        return np.sum([(f(part) + np.zeros(part.shape)).sum(axis=0) for part in self._parts(0)], axis=0) / self._count

    def _mean(self) -> np.ndarray:
        return self._average(lambda part: part._mean())

    def _variance(self) -> np.ndarray:
        mean = self._mean()
        return np.where(
            np.isinf(mean), np.inf, self._average(lambda part: part._variance() + (part._mean() - mean) ** 2)
        )

    def __repr__(self) -> str:
        return f"{getattr(self._first, 'family', 'a distribution')}, averaged over {self._count:,} draws"
