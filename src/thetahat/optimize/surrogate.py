"""The log-likelihood of many rows near given points, at the cost of a subsample.

There it differs from a subsample's by a quadratic, which one pass finds. Whoever uses this checks it on all the rows.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

import numpy as np

from thetahat.models.objective import Packed, gradient_of, hessian_entries, information, value_of
from thetahat.typing import Floats, Ints

if TYPE_CHECKING:
    from thetahat.data.sample import Sample

MANY_ROWS = 5000  # a group


class OfRows(Protocol):
    """What a surrogate needs of a `Likelihood`, or of a log posterior that is made from one."""

    @property
    def sample(self) -> Sample: ...

    @property
    def size(self) -> int: ...

    def sums(self, points: Floats, groups: Ints) -> Packed: ...

    def log_densities(self, points: Floats, group: int) -> Floats: ...

    def thinned(self) -> OfRows | None: ...


class Surrogate:
    """A subsample's objective, plus a quadratic for each of P problems that makes it exact at the problem's anchor.

    `anchors` is (P, columns), `groups` has each problem's group, and `sums` are those of all rows at the anchors.
    The methods take the numbers of problems, not of groups.
    """

    def __init__(self, thin: OfRows, anchors: Floats, groups: Ints, sums: Packed) -> None:
        self.thin = thin
        self._groups = groups
        self._anchors = anchors.copy()
        self._gaps = np.empty_like(sums)
        self.anchor(slice(None), anchors, sums)

    @classmethod
    def at(cls, model: OfRows, points: Floats, groups: Ints) -> Surrogate | None:
        """Return one anchored at `points`, which agree within a group; or None if a subsample would save nothing."""
        if model.sample.rows.sizes[groups].mean() <= MANY_ROWS or (thin := model.thinned()) is None:
            return None
        while (thinner := thin.thinned()) is not None:
            thin = thinner
        distinct, first, which = np.unique(groups, return_index=True, return_inverse=True)
        return cls(thin, points, groups, model.sums(points[first], distinct)[which])

    def anchor(self, problems: Ints | slice, points: Floats, sums: Packed) -> None:
        """Move the anchors of these problems to points whose `sums` over all rows are known."""
        self._anchors[problems] = points
        self._gaps[problems] = sums - self.thin.sums(points, self._groups[problems])

    def gap(self, points: Floats, problems: Ints | int) -> tuple[Floats, Floats]:
        """Return what the subsample lacks at these points: of the value, and of the gradient."""
        k, gaps = self.thin.size, self._gaps[problems]
        step = (points - self._anchors[problems])[:, :k]
        gradient = gradient_of(gaps, k)
        decline = (information(gaps, k) @ step[..., None])[..., 0]  # of the gradient, along the step
        return value_of(gaps) + np.vecdot(step, gradient - decline / 2), gradient - decline

    def sums(self, points: Floats, problems: Ints) -> Packed:
        """Return nearly the `sums` of all rows."""
        value, gradient = self.gap(points, problems)
        hessian = hessian_entries(self._gaps[problems], self.thin.size)
        return self.thin.sums(points, self._groups[problems]) + np.column_stack([value, gradient, hessian])
