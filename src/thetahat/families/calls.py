"""What every public call does on the way in and out: read numbers, sizes and seeds, and silence NumPy."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, ParamSpec, TypeVar

import numpy as np

from thetahat.errors import DataError
from thetahat.families.domains import COUNTS
from thetahat.families.numerics import along_first_axis
from thetahat.kernels import jit

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from thetahat.typing import Floats, Seed

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

DEFAULT_SEED = 0
MOST_DRAWS = 2**32  # numbers, which take 32 GB


def public_call(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorate a public call, so that no NumPy warning reaches the user and a lone number comes back as a scalar."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        jit.next_job()
        outer = jit.inside_a_job.set(True)
        try:
            with np.errstate(all="ignore"):
                result = function(*args, **kwargs)
        finally:
            jit.inside_a_job.reset(outer)
        if isinstance(result, np.ndarray | np.generic) and not result.ndim:
            return result.item()
        return result

    return call


def floats(values: object) -> Floats:
    """Return a user's values as an array of floats, with NaN in masked cells, or raise a DataError."""
    if hasattr(values, "dtype") and getattr(values.dtype, "kind", "") in ("m", "M"):
        raise DataError("Numbers are needed, not dates or durations. Convert them to a unit, such as days.")
    try:
        if type(values).__name__ == "MaskedArray":  # by name, since np.ma is slow to import
            return np.ma.filled(np.ma.asarray(values).astype(float), np.nan)
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise DataError(f"Numbers are needed: {error}") from None


def at_levels(p: ArrayLike, shape: tuple[int, ...], function: Callable[[Floats], Floats]) -> Floats:
    """Return a function of a user's probabilities, which are checked. A flat list adds a last axis."""
    levels = floats(p)
    outside = levels[~((levels >= 0) & (levels <= 1))]
    if outside.size:
        raise DataError(f"The probability is {outside[0]}; it must be between 0 and 1")
    if isinstance(p, list | tuple) and levels.ndim == 1:
        return np.moveaxis(function(along_first_axis(levels, shape)), 0, -1)
    axes = zip(reversed(levels.shape), reversed(shape), strict=False)
    if any(ours != theirs and 1 not in (ours, theirs) for ours, theirs in axes):
        raise DataError(
            f"Probabilities of the shape {levels.shape} do not broadcast with distributions of the shape "
            f"{shape}. For each probability in each distribution, pass a list such as [0.025, 0.975]."
        )
    return function(levels)


def sample_shape(size: int | tuple[int, ...] | None, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape of a sample: the user's `size`, checked, and then the `shape` of one draw."""
    sizes = floats(() if size is None else size).ravel()
    if not COUNTS.contains(sizes).all():
        raise DataError(f"size is {size!r}; it must be {COUNTS}, or a tuple of them")
    whole = (*map(int, sizes), *shape)
    if math.prod(whole) > MOST_DRAWS:
        raise DataError(f"size is {size!r}, which gives over {MOST_DRAWS:,} draws. Take them in parts.")
    return whole


def generator(seed: Seed) -> np.random.Generator:
    """Return the generator for an estimate, interval or test, which is reproducible without a seed too."""
    return np.random.default_rng(DEFAULT_SEED if seed is None else seed)


def generator_apart(seed: Seed) -> np.random.Generator:
    """Return a generator that is independent of any data that `sample` has drawn with the same seed."""
    return np.random.default_rng(generator(seed).integers(2**63))
