"""What every distribution of one number can do, given its log density and its two log tails."""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from thetahat.errors import DataError
from thetahat.families import inverting, numerics
from thetahat.families.domains import COUNTS, wrapped
from thetahat.families.sharing import SharedParameters
from thetahat.kernels import jit

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

DEFAULT_SEED = 0
MOST_DRAWS = 2**32  # numbers, which take 32 GB
FEWEST_RANKED = 256  # draws, whose ranks carry the dependence between entries


def public_call(method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A public call: no NumPy warning reaches the user, and a lone number comes back as a scalar."""

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        jit.next_job()
        outer = jit.inside_a_job.set(True)
        try:
            with np.errstate(all="ignore"):
                result = method(*args, **kwargs)
        finally:
            jit.inside_a_job.reset(outer)
        return result.item() if isinstance(result, np.ndarray | np.generic) and not result.ndim else result

    return call


def floats(values: Any) -> np.ndarray:
    if hasattr(values, "dtype") and getattr(values.dtype, "kind", "") in ("m", "M"):
        raise DataError("Numbers are needed, not dates or durations. Convert them to a unit, such as days.")
    try:
        is_masked = type(values).__name__ == "MaskedArray"  # by name, since np.ma is slow to import
        return values.astype(float).filled(np.nan) if is_masked else np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise DataError(f"Numbers are needed: {error}") from None


def draws(size: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of a sample."""
    sizes = floats(() if size is None else size).ravel()
    if not COUNTS.contains(sizes).all():
        raise DataError(f"size is {size!r}; it must be {COUNTS}, or a tuple of them")
    whole = (*map(int, sizes), *shape)
    if math.prod(whole) > MOST_DRAWS:
        raise DataError(f"size is {size!r}, which gives over {MOST_DRAWS:,} draws. Take them in parts.")
    return whole


def generator(seed: Any) -> np.random.Generator:
    """For estimates, intervals and tests, which are reproducible without a seed too."""
    return np.random.default_rng(DEFAULT_SEED if seed is None else seed)


def generator_apart(seed: Any) -> np.random.Generator:
    """For what must be independent of data that `sample` has drawn with the same seed."""
    return np.random.default_rng(generator(seed).integers(2**63))


class Distribution(ABC):
    """A distribution, or an array of them. Arguments broadcast against the parameters."""

    params: dict[str, Any]
    shape: tuple[int, ...]
    discrete: bool
    shared: SharedParameters | None = None  # in a predictive whose entries depend on the same uncertain parameters

    @abstractmethod
    def log_density(self, x: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def log_tails(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...

    @abstractmethod
    def support_ends(self) -> tuple[Any, Any]:
        """Bounds on the values that it takes."""

    def _argument(self, x: Any) -> np.ndarray:
        if len(getattr(x, "columns", ())) == 1 and self.shape == (len(x),):  # or it would broadcast to a square
            return floats(x).ravel()
        return floats(x)

    def inverse_cdf(self, p: np.ndarray) -> np.ndarray:
        return self.inverse_log_tail(np.log(np.minimum(p, 1 - p)), p > 0.5)

    def inverse_log_tail(self, log_tail: np.ndarray, is_upper: np.ndarray) -> np.ndarray:
        return inverting.quantiles(self, log_tail, is_upper)

    def quantile_guesses(self, p: np.ndarray) -> Any:
        """A guess at the quantile, then values that probably lie on both sides of it."""
        return ()

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> np.ndarray:
        return self.inverse_cdf(rng.random(size))

    def _expect(self, f: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return numerics.expect(f, self.inverse_log_tail, self.shape, self.log_density if self.discrete else None)

    def first_moment(self) -> np.ndarray:
        return self._expect(lambda x: x)

    def central_moment(self) -> np.ndarray:
        mean = self.first_moment()
        return np.where(np.isfinite(mean), self._expect(lambda x: (x - mean) ** 2), abs(mean))

    @public_call
    def logpdf(self, x: Any) -> Any:
        """The log density, or for counts the log probability."""
        return self.log_density(self._argument(x))

    @public_call
    def pdf(self, x: Any) -> Any:
        return np.exp(self.log_density(self._argument(x)))

    @public_call
    def logcdf(self, x: Any) -> Any:
        return self.log_tails(self._argument(x))[0]

    @public_call
    def logsf(self, x: Any) -> Any:
        return self.log_tails(self._argument(x))[1]

    @public_call
    def cdf(self, x: Any) -> Any:
        """P(X ≤ x)."""
        return np.exp(self.logcdf(x))

    @public_call
    def sf(self, x: Any) -> Any:
        """P(X > x), accurate however small."""
        return np.exp(self.logsf(x))

    def unwound(self, angle: Any) -> np.ndarray:
        """The same angle, within half a turn of the mean."""
        centre = self.mean()
        return centre + wrapped(floats(angle) - centre)

    @public_call
    def pvalue(self, x: Any) -> Any:
        """Twice the smaller tail, with x itself counted in both."""
        x = self._argument(x)
        lower, upper = self.log_tails(x)
        if self.discrete:
            upper = self.log_tails(np.ceil(x) - 1)[1]
        return np.minimum(2 * np.exp(np.minimum(lower, upper)), 1.0)

    @public_call
    def quantile(self, p: Any) -> Any:
        """The least x with P(X ≤ x) ≥ p.

        A flat list or tuple of probabilities adds a last axis. Arrays and nested lists broadcast.
        """
        is_flat_list = isinstance(p, list | tuple) and floats(p).ndim == 1
        p = floats(p)
        outside = p[~((p >= 0) & (p <= 1))]
        if outside.size:
            raise DataError(f"The probability is {outside[0]}; it must be between 0 and 1")
        if is_flat_list:
            column = p.reshape(-1, *[1] * len(self.shape))
            return np.moveaxis(self.inverse_cdf(column), 0, -1)
        if any(a != b and 1 not in (a, b) for a, b in zip(p.shape[::-1], self.shape[::-1], strict=False)):
            raise DataError(
                f"Probabilities of the shape {p.shape} do not broadcast with distributions of the shape {self.shape}. "
                "For each probability in each distribution, pass a list such as [0.025, 0.975]."
            )
        return self.inverse_cdf(p)

    @public_call
    def sample(self, size: int | tuple[int, ...] = (), seed: Any = None) -> Any:
        """Draws, of shape `size` followed by the parameters' shape. Without a seed they are fresh at each call.

        Draws along `size` are independent. Within one draw, the rows of a predictive share their parameters.
        """
        rng, whole = np.random.default_rng(seed), draws(size, self.shape)
        if self.shared and not self.shared.is_direct:
            return self.shared.sample(draws(size, ()), self.shape, rng)
        return self._sample(rng, whole)

    @public_call
    def mean(self) -> Any:
        return self.first_moment() + np.zeros(self.shape)

    @public_call
    def variance(self) -> Any:
        return self.central_moment() + np.zeros(self.shape)

    @public_call
    def given(self, above: Any = None, below: Any = None) -> Any:
        """The distribution of X given above < X < below. Counts exclude both ends."""
        low, high = floats(-np.inf if above is None else above), floats(np.inf if below is None else below)
        conditional = Conditional(self, low, high)
        if np.any(np.isnan(low) | np.isnan(high) | (conditional.log_mass == -np.inf)):
            raise DataError(f"{self!r} has no probability above {low} and below {high}")
        return conditional

    @public_call
    def within_support(self, x: np.ndarray) -> np.ndarray:
        """Draws can round to an end that is not in the support, such as 0 for a gamma."""
        low, high = self.support_ends()
        return x if self.discrete else np.clip(x, np.nextafter(low, np.inf), np.nextafter(high, -np.inf))

    def to_scipy(self) -> Any:
        raise NotImplementedError(f"SciPy has no counterpart of {self!r}")


class Conditional(Distribution):
    """A distribution cut down to low < X ≤ high."""

    def __init__(self, parent: Distribution, above: np.ndarray, below: np.ndarray) -> None:
        self.parent, self.params, self.discrete = parent, parent.params, parent.discrete
        self.shape = np.broadcast_shapes(parent.shape, above.shape, below.shape)
        self.above, self.below = above, below
        self.low = np.floor(above) if self.discrete else above
        self.high = np.ceil(below) - 1 if self.discrete else below
        self._at_low, self._at_high = parent.log_tails(self.low), parent.log_tails(self.high)
        self.log_mass = numerics.log_between(self._at_low, self._at_high)

    _above = property(lambda self: self.above)
    _below = property(lambda self: self.below)
    _low = property(lambda self: self.low)
    _high = property(lambda self: self.high)
    _log_mass = property(lambda self: self.log_mass)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        outside = ((x <= self.low) if self.discrete else (x < self.low)) | (x > self.high)
        return np.where(outside, -np.inf, self.parent.log_density(x) - self.log_mass)

    def log_tails(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        at_x = self.parent.log_tails(np.clip(x, self.low, self.high))
        lower, upper = numerics.log_between(self._at_low, at_x), numerics.log_between(at_x, self._at_high)
        return np.minimum(lower - self.log_mass, 0), np.minimum(upper - self.log_mass, 0)

    def support_ends(self) -> tuple[Any, Any]:
        low, high = self.parent.support_ends()
        return np.maximum(low, self.low + self.discrete), np.minimum(high, self.high)

    def quantile_guesses(self, p: np.ndarray) -> Any:
        return self.parent.quantile_guesses(self._in_parent(p).clip(1e-300, 1 - 1e-16))

    def _in_parent(self, p: np.ndarray) -> np.ndarray:
        return np.minimum(np.exp(self._at_low[0]) + p * np.exp(self.log_mass), 1)

    def inverse_cdf(self, p: np.ndarray) -> np.ndarray:
        if self.discrete or np.any(
            self.log_mass + np.log(np.minimum(p, 1 - p)) < -14
        ):  # the parent's probabilities would lose digits
            return super().inverse_cdf(p)
        return np.clip(self.parent.inverse_cdf(self._in_parent(p)), self.low, self.high)

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> np.ndarray:
        shared = self.parent.shared
        if not (self.shape and shared) or (shared.is_direct and self.shape == self.parent.shape):
            return super()._sample(rng, size)
        # Each entry keeps its own distribution, and takes its ranks from draws that share their parameters.
        count = math.prod(size) // math.prod(self.shape)
        components = shared.draw(max(count, FEWEST_RANKED), self.shape, rng)
        together = Conditional(components, self.above, self.below)._sample(rng, components.shape)
        ranks = np.lexsort([rng.random(together.shape), together], axis=0).argsort(axis=0)
        levels = np.take_along_axis(np.sort(rng.random(together.shape), axis=0), ranks[:count], axis=0)
        return self.inverse_cdf(levels).reshape(size)

    def __repr__(self) -> str:
        ends = (("above", self.above), ("below", self.below))
        return f"{self.parent!r}.given({', '.join(f'{name}={end}' for name, end in ends if np.isfinite(end).any())})"


class Patchwork(Distribution):
    """One distribution for each group, where groups differ in family: `choice` picks among `options`."""

    def __init__(self, params: dict[str, Any], options: list[Any], choice: np.ndarray) -> None:
        self.params, self._options, self._choice = params, options, choice
        self.shape, self.discrete = choice.shape, options[0].discrete

    def __getitem__(self, index: Any) -> Distribution:
        choice = self._choice[index]
        if not choice.ndim:
            return self._options[choice][index]
        params = {name: np.broadcast_to(value, self.shape)[index] for name, value in self.params.items()}
        return Patchwork(params, [option[index] for option in self._options], choice)

    def _picked(self, method: str, *args: Any) -> Any:
        return self._pick([getattr(option, method)(*args) for option in self._options])

    def _pick(self, results: Any) -> Any:
        if isinstance(results[0], tuple):
            return tuple(self._pick(parts) for parts in zip(*results, strict=True))
        return np.choose(self._choice, results)

    log_density = functools.partialmethod(_picked, "log_density")
    log_tails = functools.partialmethod(_picked, "log_tails")
    support_ends = functools.partialmethod(_picked, "support_ends")
    inverse_cdf = functools.partialmethod(_picked, "inverse_cdf")
    first_moment = functools.partialmethod(_picked, "first_moment")
    central_moment = functools.partialmethod(_picked, "central_moment")

    def __repr__(self) -> str:
        return f"{self._options[0]!r}, with limits in place of some"
