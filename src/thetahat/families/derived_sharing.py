"""Keeps the entries of a predictive dependent after `given` or `marginal`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import TYPE_CHECKING

import numpy as np

from thetahat.families.sharing import SharedParameters

if TYPE_CHECKING:
    from thetahat.families.multivariate import AnyDistribution, Multivariate
    from thetahat.typing import Floats, Ints


def of_conditional(shared: SharedParameters, rows: Floats, kept: Ints, is_direct: bool) -> SharedParameters:
    """Return the sharing under which each draw of the parameters is conditioned on `rows`."""
    draw = partial(_changed, shared, methodcaller("conditional", rows, kept))
    return SharedParameters(draw, shared.width, is_direct)


def of_univariate(shared: SharedParameters, column: Multivariate) -> SharedParameters:
    """Return the sharing of a distribution of one column, taken as a distribution of one number."""
    draw = partial(_changed, shared, methodcaller("univariate"))
    return _OfOneColumn(draw, shared.width, column=column)


def _changed(
    shared: SharedParameters,
    change: Callable[[AnyDistribution], AnyDistribution],
    count: int,
    shape: tuple[int, ...],
    rng: np.random.Generator,
) -> AnyDistribution:
    return change(shared.draw(count, shape, rng))


@dataclass(kw_only=True)
class _OfOneColumn(SharedParameters):
    column: Multivariate

    def sample(self, size: tuple[int, ...], shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return self.column.sample(size, rng)[..., 0]
