"""What every distribution of one number can do, given its log density and its two log tails."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, overload

import numpy as np

from thetahat.errors import DataError
from thetahat.families import hazards, inverting, numerics, partial_means
from thetahat.families.calls import at_levels, floats, public_call, sample_shape
from thetahat.families.domains import just_below, wrapped
from thetahat.families.periods import return_probability

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from thetahat.families.numerics import LogTails
    from thetahat.families.sharing import SharedParameters
    from thetahat.typing import Bools, Floats, Numbers, Seed

Index: TypeAlias = int | slice | np.ndarray | tuple[int | slice | np.ndarray | None, ...]

FEWEST_RANKED = 256  # draws, whose ranks carry the dependence between entries
LEAST_LOG_TAIL = -14  # below it, a probability of the uncut distribution would lose digits


class Distribution(ABC):
    """A distribution of one number or label, or an array of them. Arguments broadcast against the parameters.

    Calling a family gives one, and so do `distribution` and `predict` of a fit. A method returns a float for one
    value of one distribution, and otherwise an array.

    A subclass gives `log_density`, `log_tails` and `support_ends`. All else follows from those numerically, and it may
    override the other methods of arrays with exact formulas.

    Attributes:
        params: The parameters, by name.
        shape: The shape of the array of distributions, or () for one.
        discrete: Whether it has probabilities in place of a density.

    Example:
        >>> import thetahat as th
        >>> wait = th.exponential(scale=2)
        >>> wait.mean(), wait.variance(), round(wait.sf(2), 3)
        (2.0, 4.0, 0.368)
    """

    params: dict[str, Numbers]
    shape: tuple[int, ...]
    discrete: bool
    has_exact_zeros = False  # whether it has a probability at 0, and a density above it
    shared: SharedParameters | None = None  # in a predictive whose entries depend on the same uncertain parameters

    # Methods of arrays, which check nothing and leave NumPy's warnings to the caller.

    @abstractmethod
    def log_density(self, x: Floats) -> Floats:
        """Return the log density or log probability of x."""

    @abstractmethod
    def log_tails(self, x: Floats) -> LogTails:
        """Return log P(X ≤ x) and log P(X > x)."""

    @abstractmethod
    def support_ends(self) -> tuple[Numbers, Numbers]:
        """Return a lower and an upper bound on the values that it takes."""

    def inverse_cdf(self, p: Floats) -> Floats:
        """Return the least x with P(X ≤ x) ≥ p."""
        return self.inverse_log_tail(np.log(np.minimum(p, 1 - p)), p > 0.5)

    def inverse_log_tail(self, log_tail: Floats, is_upper: Bools) -> Floats:
        """Return the quantile beyond which the lower or upper tail has this log probability, however small."""
        return inverting.quantiles(self, log_tail, is_upper)

    def quantile_guesses(self, p: Floats) -> Iterable[Floats]:
        """Return a guess at the quantile and then values that probably lie on both sides of it, or nothing."""
        return ()

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Floats:
        """Return independent draws. `size` is the whole shape of the result, and ends with `shape`."""
        return self.inverse_cdf(rng.random(size))

    def expectation(self, function: Callable[[Floats], Floats]) -> Floats:
        """Return the mean of function(X)."""
        if self.has_exact_zeros:
            log_zero, log_positive = self.log_tails(np.zeros(self.shape))
            positive = Conditional(self, np.zeros(()), np.array(np.inf))
            return np.exp(log_zero) * function(np.zeros(())) + np.exp(log_positive) * positive.expectation(function)
        log_mass = self.log_density if self.discrete else None
        return numerics.expect(function, self.inverse_log_tail, self.shape, log_mass)

    def first_moment(self) -> Floats:
        """Return the mean, as an array that broadcasts to `shape`."""
        return self.expectation(lambda x: x)

    def central_moment(self) -> Floats:
        """Return the variance, as an array that broadcasts to `shape`."""
        mean = self.first_moment()
        return np.where(np.isfinite(mean), self.expectation(lambda x: (x - mean) ** 2), abs(mean))

    def __getitem__(self, index: Index) -> Distribution:
        """Return some entries of an array of distributions. Only the members of families allow it."""
        raise TypeError(f"{type(self).__name__!r} object is not subscriptable")

    def of_positions(self) -> Distribution:
        """Return the distribution of the values as fitted rows hold them, which for labels is as their positions."""
        return self

    def unwound(self, angle: ArrayLike) -> Floats:
        """Return the same angle, within half a turn of the mean."""
        centre = self.mean()
        return centre + wrapped(floats(angle) - centre)

    @public_call
    def within_support(self, x: Numbers) -> Floats:
        """Move draws off an end that they were rounded to but that is not in the support, such as 0 for a gamma."""
        low, high = self.support_ends()
        least = low if self.has_exact_zeros else np.nextafter(low, np.inf)
        return np.asarray(x) if self.discrete else np.clip(x, least, np.nextafter(high, -np.inf))

    def _before(self, x: Floats) -> Floats:
        """Return the b for which X > b means X ≥ x."""
        return np.ceil(x) - 1 if self.discrete else just_below(x)

    def _values(self, x: ArrayLike) -> Floats:
        """Return a user's argument as an array."""
        is_one_column = len(getattr(x, "columns", ())) == 1
        values = floats(x)
        if is_one_column and self.shape == (len(values),):  # or it would broadcast to a square
            return values.ravel()
        return values

    # Methods for users.

    @public_call
    def logpdf(self, x: ArrayLike) -> Numbers:
        """Return the log density at x, or the log probability of a count or an exact zero."""
        return self.log_density(self._values(x))

    @public_call
    def pdf(self, x: ArrayLike) -> Numbers:
        """Return the density at x, or the probability of a count or an exact zero."""
        return np.exp(self.log_density(self._values(x)))

    @public_call
    def logcdf(self, x: ArrayLike) -> Numbers:
        """Return log P(X ≤ x)."""
        return self.log_tails(self._values(x))[0]

    @public_call
    def logsf(self, x: ArrayLike) -> Numbers:
        """Return log P(X > x)."""
        return self.log_tails(self._values(x))[1]

    @public_call
    def cdf(self, x: ArrayLike) -> Numbers:
        """Return P(X ≤ x)."""
        return np.exp(self.logcdf(x))

    @public_call
    def sf(self, x: ArrayLike) -> Numbers:
        """Return P(X > x), which is accurate however small."""
        return np.exp(self.logsf(x))

    @public_call
    def pvalue(self, x: ArrayLike) -> Numbers:
        """Measure how unusual a value is.

        Args:
            x: A value, or an array of them.

        Returns:
            Twice the smaller tail, with x itself counted in both.

        Example:
            >>> import thetahat as th
            >>> round(th.normal(0, 1).pvalue(1.96), 3)
            0.05
        """
        values = self._values(x)
        lower, upper = self.log_tails(values)
        if self.discrete or self.has_exact_zeros:
            upper = self.log_tails(self._before(values))[1]
        return np.minimum(2 * np.exp(np.minimum(lower, upper)), 1.0)

    @public_call
    def quantile(self, p: ArrayLike) -> Numbers:
        """Invert the distribution function.

        Args:
            p: Probabilities. A flat list or tuple adds a last axis. Arrays and nested lists broadcast.

        Returns:
            The least x with P(X ≤ x) ≥ p. For a categorical it is a label.

        Example:
            >>> import thetahat as th
            >>> th.poisson([2, 20]).quantile([0.1, 0.9]).tolist()
            [[0.0, 4.0], [14.0, 26.0]]
        """
        return at_levels(p, self.shape, self.inverse_cdf)

    @public_call
    def return_level(self, years: ArrayLike, per_year: float = 1) -> Numbers:
        """Return the level that is exceeded once in so many `years` on average, with `per_year` values in each."""
        p = return_probability(years, per_year)
        return self.quantile(p.tolist() if isinstance(years, list | tuple) else p)

    @overload
    def sample(self, *, seed: Seed = None) -> Numbers: ...

    @overload
    def sample(self, size: int | tuple[int, ...], seed: Seed = None) -> Floats: ...

    @public_call
    def sample(self, size: int | tuple[int, ...] = (), seed: Seed = None) -> Numbers:
        """Draw random values.

        Args:
            size: The number or shape of independent draws. Within one, the rows of a predictive share their parameters.
            seed: A seed or a NumPy generator. Without one the draws are fresh at each call.

        Returns:
            Draws, of shape `size` followed by the parameters' shape.

        Example:
            >>> import thetahat as th
            >>> th.normal([0, 10], 1).sample(5, seed=0).shape
            (5, 2)
        """
        return self._sample(np.random.default_rng(seed), size)

    def _sample(self, rng: np.random.Generator, size: int | tuple[int, ...]) -> Floats:
        whole = sample_shape(size, self.shape)
        if self.shared and not self.shared.is_direct:
            return self.shared.sample(sample_shape(size, ()), self.shape, rng)
        return self.draw(rng, whole)

    @public_call
    def mean(self) -> Numbers:
        """Return the mean, which is infinite or NaN where it does not exist."""
        return self.first_moment() + np.zeros(self.shape)

    @public_call
    def variance(self) -> Numbers:
        """Return the variance, which is infinite or NaN where it does not exist."""
        return self.central_moment() + np.zeros(self.shape)

    @public_call
    def hazard(self, x: ArrayLike) -> Numbers:
        """Return the rate of failure at x among those that have lasted until then. For counts it is a probability.

        Example:
            >>> import thetahat as th
            >>> round(th.weibull(2, 10).hazard(5), 6)
            0.1
        """
        values = self._values(x)
        _, log_at_risk = self.log_tails(self._before(values))
        return hazards.hazard(self, values, log_at_risk)

    @public_call
    def limited_mean(self, limit: ArrayLike) -> Numbers:
        """Return the mean of min(X, limit): the expected cost of a claim that is paid up to a limit.

        Example:
            >>> import thetahat as th
            >>> round(th.uniform(0, 4).limited_mean(2), 6)
            1.5
        """
        return partial_means.limited_mean(self, self._values(limit))

    @public_call
    def tail_mean(self, p: ArrayLike) -> Numbers:
        """Return the mean of the highest share 1 − p of the values: the expected shortfall, or tail value at risk.

        Where the p quantile has a probability of its own, as a count does, just enough of it makes up that share.

        Args:
            p: Probabilities. A flat list or tuple adds a last axis, as in `quantile`.

        Example:
            >>> import thetahat as th
            >>> round(th.uniform(0, 4).tail_mean(0.75), 6)
            3.5
        """
        return at_levels(p, self.shape, partial(partial_means.tail_mean, self))

    @public_call
    def given(self, above: ArrayLike | None = None, below: ArrayLike | None = None) -> Conditional:
        """Truncate the distribution.

        Args:
            above: The lower end, if there is one.
            below: The upper end, if there is one.

        Returns:
            The distribution of X given above < X < below. Counts exclude both ends.

        Example:
            >>> import thetahat as th
            >>> round(th.exponential(2).given(above=10).mean(), 6)
            12.0
        """
        low = floats(-np.inf if above is None else above)
        high = floats(np.inf if below is None else below)
        conditional = Conditional(self, low, high)
        if np.any(np.isnan(low) | np.isnan(high) | (conditional.log_mass == -np.inf)):
            raise DataError(f"{self!r} has no probability above {low} and below {high}")
        return conditional

    def to_scipy(self) -> Any:
        """Return the same distribution, frozen, from `scipy.stats`, or raise NotImplementedError."""
        raise NotImplementedError(f"SciPy has no counterpart of {self!r}")


class Conditional(Distribution):
    """The distribution `parent`, truncated to above < X < below.

    Attributes:
        low, high: The same range as low < X ≤ high, which for counts are whole numbers.
        log_mass: The log probability of the range under the parent.
    """

    def __init__(self, parent: Distribution, above: Floats, below: Floats) -> None:
        self.parent = parent
        self.params = parent.params
        self.discrete = parent.discrete
        self.has_exact_zeros = parent.has_exact_zeros and bool(np.any(above < 0))
        self.shape = np.broadcast_shapes(parent.shape, above.shape, below.shape)
        self.above, self.below = above, below
        self.low = np.floor(above) if self.discrete else above
        self.high = np.ceil(below) - 1 if self.discrete else below
        self._tails_at_low = parent.log_tails(self.low)
        self._tails_at_high = parent.log_tails(self.high)
        self.log_mass = numerics.log_between(self._tails_at_low, self._tails_at_high)

    def log_density(self, x: Floats) -> Floats:
        is_below = x <= self.low if self.discrete or self.parent.has_exact_zeros else x < self.low
        return np.where(is_below | (x > self.high), -np.inf, self.parent.log_density(x) - self.log_mass)

    def log_tails(self, x: Floats) -> LogTails:
        tails_at_x = self.parent.log_tails(np.clip(x, self.low, self.high))
        lower = numerics.log_between(self._tails_at_low, tails_at_x)
        upper = numerics.log_between(tails_at_x, self._tails_at_high)
        return np.minimum(lower - self.log_mass, 0), np.minimum(upper - self.log_mass, 0)

    def support_ends(self) -> tuple[Numbers, Numbers]:
        low, high = self.parent.support_ends()
        least = self.low + 1 if self.discrete else self.low
        return np.maximum(low, least), np.minimum(high, self.high)

    def quantile_guesses(self, p: Floats) -> Iterable[Floats]:
        return self.parent.quantile_guesses(self._in_parent(p).clip(1e-300, 1 - 1e-16))

    def _in_parent(self, p: Floats) -> Floats:
        """Return the parent's probability of lying below our quantile p."""
        return np.minimum(np.exp(self._tails_at_low[0]) + p * np.exp(self.log_mass), 1)

    def inverse_cdf(self, p: Floats) -> Floats:
        if self.discrete or np.any(self.log_mass + np.log(np.minimum(p, 1 - p)) < LEAST_LOG_TAIL):
            return super().inverse_cdf(p)
        return np.clip(self.parent.inverse_cdf(self._in_parent(p)), self.low, self.high)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Floats:
        """Return draws whose entries keep their own distributions, and take their ranks from shared parameters."""
        shared = self.parent.shared
        if not (self.shape and shared) or (shared.is_direct and self.shape == self.parent.shape):
            return super().draw(rng, size)
        count = math.prod(size) // math.prod(self.shape)
        components = shared.draw(max(count, FEWEST_RANKED), self.shape, rng)
        assert isinstance(components, Distribution)
        dependent = Conditional(components, self.above, self.below).draw(rng, components.shape)
        tie_breakers = rng.random(dependent.shape)
        ranks = np.lexsort([tie_breakers, dependent], axis=0).argsort(axis=0)
        sorted_levels = np.sort(rng.random(dependent.shape), axis=0)
        levels = np.take_along_axis(sorted_levels, ranks[:count], axis=0)
        return self.inverse_cdf(levels).reshape(size)

    def __repr__(self) -> str:
        ends = {"above": self.above, "below": self.below}
        shown = ", ".join(f"{name}={end}" for name, end in ends.items() if np.isfinite(end).any())
        return f"{self.parent!r}.given({shown})"
