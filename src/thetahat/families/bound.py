"""A family of labels that is bound to the labels of one data set. It is then a traced family of their positions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, SupportsIndex

import numpy as np

from thetahat.families.domains import Range
from thetahat.families.family import Family
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr, lift
from thetahat.kernels.kernel import Kernel

if TYPE_CHECKING:
    from thetahat.families.catalog.categorical import Categorical
    from thetahat.families.sketch import Sketch
    from thetahat.typing import Floats, Label, Numbers


@dataclass(eq=False, repr=False)
class BoundFamily(Family):
    """What `Family.bind` gives. Its formula is of x = 0, 1, …, the positions of the `levels`. Get one from `bound_to`.

    Args:
        member: `member({"p": probabilities}, levels)` makes the distribution that users get, which is of the labels.
        link: What takes probabilities to the scale of the parameters.
        meaning: A sentence for the printout, on how to read the parameters.
    """

    _: KW_ONLY
    unbound: Family
    levels: tuple[Label, ...] = ()
    member: Callable[[dict[str, Numbers], Sequence[Label]], Categorical]
    link: str
    meaning: str

    def __post_init__(self) -> None:
        self.is_builtin = True  # but it is not registered, since its name is the unbound family's

    @cached_property
    def log_probabilities(self) -> list[Expr]:
        """The log probability of each level, as a formula of the parameters' symbols."""
        _, *params = self.symbols()
        return [self.logpdf(lift(position), *params) for position in range(len(self.levels))]

    @cached_property
    def _probabilities(self) -> Kernel:
        _, *params = self.symbols()
        return Kernel([m.exp(each) for each in self.log_probabilities], [param.tag for param in params], ())

    def make(self, params: Mapping[str, Numbers], labels: Sequence[Label] | None = None) -> Categorical:  # type: ignore[override]
        values = [np.asarray(params[name], float) for name in self.params]
        p = np.stack(np.broadcast_arrays(*self._probabilities(*values)), axis=-1)
        return self.member({"p": np.where(p.any(axis=-1, keepdims=True), p, np.nan)}, self.levels)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple:
        return bound_to, (self.unbound, self.levels, self.link)


def bound_to(family: Family, levels: Sequence[Label], link: str) -> BoundFamily:
    """Return the one family for these levels and this link, so that fits of them share kernels and can be nested."""
    return _cached(family, tuple(levels), link, repr(tuple(levels)))


@cache
def _cached(family: Family, levels: tuple[Label, ...], link: str, spelling: str) -> BoundFamily:
    """`spelling` only keys the cache, in which 1, 1.0 and True would be one label."""
    assert family.bind is not None
    return family.bind(levels, link)


def positions_of(levels: Sequence[Label]) -> Range:
    """Return the support of a bound family."""
    last = len(levels) - 1
    return Range(0, last, closed=(0, last), whole=True)


def rough_shares(sketch: Sketch, count: int) -> Floats:
    """Return each group's share of each of `count` levels, as (count, groups). None is 0, so all can be starts."""
    frequencies = np.array([np.count_nonzero(sketch.values == position, axis=1) for position in range(count)]) + 0.5
    return frequencies / frequencies.sum(axis=0)
