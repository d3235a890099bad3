"""Draws of new rows that share their uncertain parameters."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from thetahat.families.multivariate import AnyDistribution
    from thetahat.typing import Floats

CELLS = 2**22  # numbers at a time


@dataclass
class SharedParameters:
    """What a predictive needs to draw its entries together.

    `draw(count, shape, rng)` draws the parameters `count` times, and returns the distributions that they give, as
    (count, *shape). `width` is how many numbers one of those distributions holds. With `is_direct` no two entries
    share anything and each has a closed form, so `sample` can draw from that. `draw` must be picklable.
    """

    draw: Callable[[int, tuple[int, ...], np.random.Generator], AnyDistribution]
    width: int = 1
    is_direct: bool = False

    def sample(self, size: tuple[int, ...], shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        """Return `size` independent futures, in each of which the entries of `shape` share one draw."""
        count = math.prod(size)
        stride = max(1, CELLS // (math.prod(shape) * self.width))
        counts = [min(stride, count - first) for first in range(0, count, stride)] or [1]
        values = np.concatenate([self.draw(each, shape, rng).sample((), rng) for each in counts])
        return values[:count].reshape(size + values.shape[1:])
