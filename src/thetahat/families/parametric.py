"""A family of one number, with values for its parameters."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import scipy

from thetahat.families import windows
from thetahat.families.calls import floats, generator, public_call
from thetahat.families.distribution import Distribution, Index
from thetahat.kernels import math as m
from thetahat.kernels import shortcuts
from thetahat.kernels.expr import Expr, lift
from thetahat.kernels.kernel import Kernel, kernel_of
from thetahat.kernels.tails import ABOVE_ALL, BELOW_ALL, Tails, choose

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from thetahat.families.family import Family
    from thetahat.families.numerics import LogTails
    from thetahat.typing import Bools, Floats, Numbers

Formula: TypeAlias = Callable[..., tuple[Expr, ...]]  # of a family, x and the parameters

FEWEST_TABULATED = 256  # counts, from which it pays to evaluate each distinct one once
FEWEST_FOR_SHORTCUTS = 2048  # values, from which it pays to trace a second formula, and perhaps to compile it


class Parametric(Distribution):
    """A member of a family, or an array of them. It uses the family's shortcuts, and otherwise its traced formulas.

    Attributes:
        family: The family.
        arguments: The parameters and then the known arguments, such as "trials", as arrays in the family's order.
    """

    def __init__(self, family: Family, values: Mapping[str, Numbers]) -> None:
        self.family = family
        self.discrete = family.support.whole
        self.has_exact_zeros = family.support.atom == 0
        self.params = {name: values[name] for name in family.params}
        self.arguments = {name: floats(values[name]) for name in (*family.params, *family.known)}
        self.shape = np.broadcast_shapes(*(value.shape for value in self.arguments.values()))

    def __getitem__(self, index: Index) -> Parametric:
        picked = {name: np.broadcast_to(value, self.shape)[index] for name, value in self.arguments.items()}
        return Parametric(self.family, {name: value if value.ndim else float(value) for name, value in picked.items()})

    def picked(self, mask: Bools) -> Parametric:
        """Return a flat array of the distributions where `mask` is true. The parameters must broadcast to it."""
        values = {
            name: np.broadcast_to(value, mask.shape)[mask] if value.ndim else value
            for name, value in self.arguments.items()
        }
        return Parametric(self.family, values)

    def _evaluate(self, formula: Formula, x: Floats) -> Floats:
        """Return the outputs of a formula at x, as (outputs, *shape) for the shape that x and the parameters share."""
        if self.discrete and not self.shape and (table := _whole_numbers(x)) is not None:
            return self._evaluate(formula, table).take((x - table[0]).astype(np.intp), axis=1)
        outputs = _traced(formula, self.family, self.family.version)
        size = np.broadcast(x, *self.arguments.values()).size
        routes = [shortcuts.taken(outputs, direct=True), outputs]
        traced = shortcuts.taken(outputs) if size >= FEWEST_FOR_SHORTCUTS else None
        if traced and _kernel(self, traced).compiled_for_values(size):
            routes.insert(0, traced)
        return _by_routes(self, [route for route in routes if route], x)

    def log_density(self, x: Floats) -> Floats:
        support = self.family.support
        values = self._evaluate(_density, x)[0]
        if self.discrete or support.circular:
            return values
        # Ends that move with the parameters cost a quantile, so they are sought only where a value was ruled out.
        ends = self.support_ends() if np.any(values == -np.inf) else (support.low, support.high)
        for end, inward in zip(ends, (1, -1), strict=True):
            is_finite = np.isfinite(end) & (end != support.atom)
            if is_finite.any() and np.any(is_on_end := is_finite & (x == end)):
                values = np.where(is_on_end & ~np.isfinite(values), self._log_density_towards(end, inward), values)
        return values

    def _log_density_towards(self, end: Numbers, inward: int) -> Floats:
        """Return the limit of the log density from inside, since the formula need not hold at an open end."""
        gap = inward * np.maximum(np.spacing(np.abs(end)), 1e-200)
        near, nearer = (self._evaluate(_density, floats(end + gap * steps))[0] for steps in (16, 4))
        unbounded = np.where(nearer > near, np.inf, -np.inf)
        return np.where(abs(nearer - near) < 1e-9, nearer, unbounded)

    def log_tails(self, x: Floats) -> LogTails:
        lower, upper = self._evaluate(_tails, x)
        return lower, upper

    def support_ends(self) -> tuple[Numbers, Numbers]:
        support = self.family.support
        if support.circular:
            centre = self.arguments.get("loc", 0.0)  # a mixture of angles has none
            return centre - np.pi, centre + np.pi
        if self.family.quantile:
            return self.inverse_cdf(floats(0)), self.inverse_cdf(floats(1))
        return support.low, self.arguments.get("trials", support.high)

    def inverse_cdf(self, p: Floats) -> Floats:
        if self.family.quantile:
            return floats(self.family.quantile(p, *self.arguments.values()))
        return super().inverse_cdf(p) + 0 * sum(self.arguments.values())  # NaN stays NaN

    def inverse_log_tail(self, log_tail: Floats, is_upper: Bools) -> Floats:
        looked_up = windows.count_quantiles(self, log_tail, is_upper) if self.discrete else None
        return super().inverse_log_tail(log_tail, is_upper) if looked_up is None else looked_up

    def quantile_guesses(self, p: Floats) -> Sequence[Floats]:
        if not (self.family.mean and self.family.variance):
            return self._spread_of_draws()
        mean, sd = self.first_moment(), np.sqrt(self.central_moment())
        below, above = sd * np.sqrt((1 - p) / p), sd * np.sqrt(p / (1 - p))  # Cantelli's bounds
        margin = 1 if self.discrete else 0
        return mean + sd * scipy.special.ndtri(p), mean + above + margin, mean - below - margin

    def _spread_of_draws(self) -> Sequence[Floats]:
        """Return the middle, greatest and least of three draws, which show roughly where the distribution lies."""
        if not self.family.sample:
            return ()
        values = (np.where(np.isnan(value), 1.0, value) for value in self.arguments.values())  # samplers refuse NaN
        least, middle, greatest = np.sort(self.family.sample(generator(None), (3, *self.shape), *values), axis=0)
        return middle, greatest, least

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Floats:
        has_nan = any(np.isnan(value).any() for value in self.arguments.values())  # which NumPy's samplers refuse
        if self.family.sample and not has_nan:
            return floats(self.family.sample(rng, size, *self.arguments.values()))
        return super().draw(rng, size)

    def first_moment(self) -> Floats:
        if self.family.mean:
            return floats(self.family.mean(*self.arguments.values()))
        return super().first_moment()

    def central_moment(self) -> Floats:
        if self.family.variance:
            return floats(self.family.variance(*self.arguments.values()))
        return super().central_moment()

    @public_call
    def pvalue(self, x: ArrayLike) -> Numbers:
        return super().pvalue(self.unwound(x) if self.family.support.circular else x)

    @public_call
    def to_scipy(self) -> Any:
        values = (value[()] for value in self.arguments.values())
        frozen = self.family.scipy(scipy.stats, *values) if self.family.scipy else None
        return frozen or super().to_scipy()

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={_shown(value)}" for name, value in self.arguments.items())
        return f"{self.family.name}({shown})"


def _by_routes(distribution: Parametric, routes: list[tuple[Expr, ...]], x: Floats) -> Floats:
    """Return the outputs by the first of several formulas for them, and by the later ones where that gives NaN."""
    first, *later = routes
    values = _values_at(distribution, first, x)
    if later and (is_left := np.isnan(values[0])).any():
        left = _by_routes(distribution.picked(is_left), later, np.broadcast_to(x, is_left.shape)[is_left])
        for place, own in enumerate(left):  # one at a time, which NumPy does far sooner
            values[place, ...][is_left] = own
    return values


def _kernel(distribution: Parametric, outputs: tuple[Expr, ...]) -> Kernel:
    """Return the kernel whose columns are x and the parameters that are arrays, and whose constants are the rest."""
    arguments = distribution.arguments.items()
    columns = (f"parameter {name}" for name, value in arguments if value.ndim)
    constants = (f"parameter {name}" for name, value in arguments if not value.ndim)
    return kernel_of(outputs, ("x", *columns), tuple(constants))


def _values_at(distribution: Parametric, outputs: tuple[Expr, ...], x: Floats) -> Floats:
    """Return traced outputs at x and the distribution's parameters, as (outputs, *shape)."""
    arguments = distribution.arguments.values()
    columns = [x, *(value for value in arguments if value.ndim)]
    constants = np.array([value for value in arguments if not value.ndim], float)
    shape = np.broadcast(*columns).shape

    flat_columns = [(column if column.shape == shape else np.broadcast_to(column, shape)).ravel() for column in columns]
    values = _kernel(distribution, outputs).values(flat_columns, constants).reshape(len(outputs), *shape)
    for is_nan in (*map(np.isnan, columns), np.isnan(constants).any()):  # which a branch may have swallowed
        if is_nan.any():
            values = np.where(is_nan, np.nan, values)
    return values


def _shown(value: Floats) -> str:
    return np.array2string(value, precision=6, threshold=6) if value.ndim else f"{value:.6g}"


def _density(family: Family, x: Expr, *params: Expr) -> tuple[Expr]:
    """Return the family's log density, extended to values outside its support."""
    inside = (x >= family.support.low) & (x <= family.support.high) & (abs(x) < m.inf)
    if family.support.whole:
        inside &= m.floor(x) == x
    return (m.where(inside, family.logpdf(x, *params), -m.inf),)


def _tails(family: Family, x: Expr, *params: Expr) -> Tails:
    """Return the family's log tails, extended to values outside its support."""
    formula = family.require_tails("A probability, quantile or moment")
    support = family.support
    is_below = x < support.low if support.has_mass_at_low else x <= support.low
    inside = formula(m.floor(x) if support.whole else x, *params)
    return choose(is_below, BELOW_ALL, choose(x >= support.high, ABOVE_ALL, inside))


@cache
def _traced(formula: Formula, family: Family, version: tuple[Expr, ...]) -> tuple[Expr, ...]:
    """Return a formula's outputs on symbols. `version` only keys the cache."""
    return tuple(map(lift, formula(family, *family.symbols())))


def _whole_numbers(x: Floats) -> Floats | None:
    """Return all whole numbers from the least x to the greatest, if x has many more values and all are whole."""
    if x.size < FEWEST_TABULATED or not np.ptp(x) < x.size / 4 or not np.array_equal(x, np.floor(x)):
        return None
    return x.min() + np.arange(np.ptp(x) + 1)
