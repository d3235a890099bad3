"""A family with values for its parameters."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from thetahat.families.distribution import Distribution, floats, generator, public_call
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr, lift, symbol
from thetahat.kernels.kernel import kernel_of
from thetahat.kernels.tails import ABOVE_ALL, BELOW_ALL, choose

if TYPE_CHECKING:
    from thetahat.families.family import Family

Formula = Callable[..., tuple[Expr, ...]]


class Parametric(Distribution):
    def __init__(self, family: Family, values: dict[str, Any]) -> None:
        self.family, self.discrete = family, family.support.whole
        self.params = {name: values[name] for name in family.params}
        self.arguments = {name: floats(values[name]) for name in (*family.params, *family.known)}
        self.shape = np.broadcast_shapes(*(value.shape for value in self.arguments.values()))

    def __getitem__(self, index: Any) -> Parametric:
        picked = {name: np.broadcast_to(value, self.shape)[index] for name, value in self.arguments.items()}
        return Parametric(self.family, {name: value if value.ndim else float(value) for name, value in picked.items()})

    def picked(self, mask: np.ndarray) -> Parametric:
        """As a flat array, where a mask that the parameters broadcast to is true."""
        return Parametric(
            self.family,
            {name: np.broadcast_to(v, mask.shape)[mask] if v.ndim else v for name, v in self.arguments.items()},
        )

    def quantile_guesses(self, p: np.ndarray) -> Any:
        if not (self.family.mean and self.family.variance):
            return self._spread_of_draws()
        mean, sd = self.first_moment(), np.sqrt(self.central_moment())
        below, above = sd * np.sqrt((1 - p) / p), sd * np.sqrt(p / (1 - p))  # Cantelli's bounds
        return mean + sd * scipy.special.ndtri(p), mean + above + self.discrete, mean - below - self.discrete

    def _spread_of_draws(self) -> Any:
        if not self.family.sample:
            return ()
        values = (np.where(np.isnan(value), 1.0, value) for value in self.arguments.values())  # samplers refuse NaN
        least, middle, most = np.sort(self.family.sample(generator(None), (3, *self.shape), *values), axis=0)
        return middle, most, least

    def _evaluate(self, formula: Formula, x: np.ndarray) -> np.ndarray:
        if self.discrete and not self.shape and (table := _whole_numbers(x)) is not None:
            return self._evaluate(formula, table).take((x - table[0]).astype(np.intp), axis=1)
        named = {f"parameter {name}": value for name, value in self.arguments.items()}
        shape = np.broadcast_shapes(x.shape, self.shape)
        columns = {"x": x} | {name: value for name, value in named.items() if value.ndim}
        constants = {name: value for name, value in named.items() if not value.ndim}
        outputs = _traced(formula, self.family, self.family.version)
        flat = [np.broadcast_to(column, shape).ravel() for column in columns.values()]
        values = kernel_of(outputs, tuple(columns), tuple(constants)).values(flat, floats(list(constants.values())))
        values = values.reshape(len(outputs), *shape)
        for value in (x, *named.values()):  # a branch of the formula may have swallowed a NaN
            if np.isnan(value).any():
                values = np.where(np.isnan(value), np.nan, values)
        return values

    def log_density(self, x: np.ndarray) -> np.ndarray:
        support = self.family.support
        values = self._evaluate(_density, x)[0]
        if self.discrete or support.circular:
            return values
        # Ends that move with the parameters cost a quantile, so they are sought only where a value was ruled out.
        ends = self.support_ends() if np.any(values == -np.inf) else (support.low, support.high)
        for end, inward in zip(ends, (1, -1), strict=True):
            if not np.isfinite(end).any() or not np.any(is_on_end := np.isfinite(end) & (x == end)):
                continue
            # The formula need not hold at an open end: the density there is its limit from inside.
            gap = inward * np.maximum(np.spacing(np.abs(end)), 1e-200)
            near, nearer = (self._evaluate(_density, floats(end + gap * steps))[0] for steps in (16, 4))
            limit = np.where(abs(nearer - near) < 1e-9, nearer, np.where(nearer > near, np.inf, -np.inf))
            values = np.where(is_on_end & ~np.isfinite(values), limit, values)
        return values

    def log_tails(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return tuple(self._evaluate(_tails, x))

    def support_ends(self) -> tuple[Any, Any]:
        support = self.family.support
        if support.circular:
            return self.arguments["loc"] - np.pi, self.arguments["loc"] + np.pi
        if self.family.quantile:
            return self.inverse_cdf(floats(0)), self.inverse_cdf(floats(1))
        return support.low, self.arguments.get("trials", support.high)

    def _shortcut(self, name: str, general: Callable[..., np.ndarray], *args: Any) -> np.ndarray:
        shortcut = getattr(self.family, name)
        return floats(shortcut(*args, *self.arguments.values())) if shortcut else general(*args)

    def inverse_cdf(self, p: np.ndarray) -> np.ndarray:
        quantile = self._shortcut("quantile", super().inverse_cdf, p)
        return quantile if self.family.quantile else quantile + 0 * sum(self.arguments.values())  # NaN stays NaN

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> np.ndarray:
        if any(np.isnan(value).any() for value in self.arguments.values()):  # NumPy's samplers refuse NaN
            return super()._sample(rng, size)
        return self._shortcut("sample", super()._sample, rng, size)

    def first_moment(self) -> np.ndarray:
        return self._shortcut("mean", super().first_moment)

    def central_moment(self) -> np.ndarray:
        return self._shortcut("variance", super().central_moment)

    @public_call
    def pvalue(self, x: Any) -> Any:
        return super().pvalue(self.unwound(x) if self.family.support.circular else x)

    @public_call
    def to_scipy(self) -> Any:
        """The same distribution, frozen, from `scipy.stats`."""
        frozen = self.family.scipy and self.family.scipy(scipy.stats, *(v[()] for v in self.arguments.values()))
        return frozen or super().to_scipy()

    def __repr__(self) -> str:
        shown = (
            np.array2string(v, precision=6, threshold=6) if v.ndim else f"{v:.6g}" for v in self.arguments.values()
        )
        return f"{self.family.name}({', '.join(map('{}={}'.format, self.arguments, shown))})"


def _density(family: Family, x: Expr, *params: Expr) -> tuple[Expr]:
    inside = (x >= family.support.low) & (x <= family.support.high) & (abs(x) < m.inf)
    if family.support.whole:
        inside &= m.floor(x) == x
    return (m.where(inside, family.logpdf(x, *params), -m.inf),)


def _tails(family: Family, x: Expr, *params: Expr) -> tuple[Expr, Expr]:
    formula, support = family.require_tails("A probability, quantile or moment"), family.support
    below, point = (x < support.low, m.floor(x)) if support.whole else (x <= support.low, x)
    return choose(below, BELOW_ALL, choose(x >= support.high, ABOVE_ALL, formula(point, *params)))


@cache
def _traced(formula: Formula, family: Family, version: tuple[Expr, ...]) -> tuple[Expr, ...]:
    params = (symbol(f"parameter {name}") for name in (*family.params, *family.known))
    return tuple(map(lift, formula(family, symbol("x"), *params)))


def _whole_numbers(x: np.ndarray) -> np.ndarray | None:
    """All those from the least to the greatest, if x has many more, and nothing else."""
    if x.size < 256 or not np.ptp(x) < x.size / 4 or not np.array_equal(x, np.floor(x)):
        return None
    return x.min() + np.arange(np.ptp(x) + 1)
