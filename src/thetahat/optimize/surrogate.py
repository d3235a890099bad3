"""The log-likelihood of many rows near given points, at the cost of a subsample.

There it differs from a subsample's by a quadratic, which one pass finds. Whoever uses this checks it on all the rows.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from thetahat.models.objective import information

MANY_ROWS = 5000  # a group


class Surrogate:
    """Has an anchor for each of P problems, where it is exact."""

    def __init__(self, thin: Any, anchors: np.ndarray, groups: np.ndarray, sums: np.ndarray) -> None:
        self.thin, self._groups, self._anchors, self._gaps = thin, groups, anchors.copy(), np.empty_like(sums)
        self.anchor(slice(None), anchors, sums)

    @classmethod
    def at(cls, model: Any, points: np.ndarray, groups: np.ndarray) -> Surrogate | None:
        """Anchored at each group's entry of `points`. None where a subsample would save nothing."""
        if model.sample.rows.sizes[groups].mean() <= MANY_ROWS or (thin := model.thinned()) is None:
            return None
        while (thinner := thin.thinned()) is not None:
            thin = thinner
        distinct, first, which = np.unique(groups, return_index=True, return_inverse=True)
        return cls(thin, points, groups, model.sums(points[first], distinct)[which])

    def anchor(self, own: Any, points: np.ndarray, sums: np.ndarray) -> None:
        """Moves the anchors of the `own` problems to points whose `sums` over all rows are known."""
        self._anchors[own], self._gaps[own] = points, sums - self.thin.sums(points, self._groups[own])

    def gap(self, points: np.ndarray, own: Any) -> tuple[np.ndarray, np.ndarray]:
        """What the subsample lacks of the value, and of the gradient."""
        k, gaps = self.thin.size, self._gaps[own]
        step = (points - self._anchors[own])[:, :k]
        bent = (information(gaps, k) @ step[..., None])[..., 0]
        return gaps[..., 0] + np.vecdot(step, gaps[..., 1 : 1 + k] - bent / 2), gaps[..., 1 : 1 + k] - bent

    def sums(self, points: np.ndarray, own: np.ndarray) -> np.ndarray:
        gaps = np.column_stack([*self.gap(points, own), self._gaps[own, 1 + self.thin.size :]])
        return self.thin.sums(points, self._groups[own]) + gaps
