"""The posterior predictive of labels: each one's probability, averaged over weighted draws of the parameters."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from thetahat.families.catalog.categorical import Categorical
from thetahat.families.numerics import along_first_axis
from thetahat.families.predictive import CELLS

if TYPE_CHECKING:
    from thetahat.families.distribution import Distribution
    from thetahat.typing import Floats, Ints


def averaged(
    components: Callable[[Ints], Distribution],
    count: int,
    shape: tuple[int, ...],
    log_weights: Callable[[Ints], Floats],
) -> Categorical:
    """Return the mixture that `Predictive` would make of these arguments. It is a distribution of labels again."""
    draws, stride = along_first_axis(np.arange(count), shape), max(1, CELLS // 8 // math.prod(shape))
    total = np.zeros(())
    for first in range(0, count, stride):
        some = draws[first : first + stride]
        drawn = components(some)
        assert isinstance(drawn, Categorical)
        total = total + np.einsum("d...,d...k->...k", np.exp(log_weights(some)), drawn.p)
    assert isinstance(drawn, Categorical)
    return type(drawn)({"p": total / total.sum(axis=-1, keepdims=True)}, drawn.levels.tolist())
