"""Keeps an interval's search off the spike where an end of the distribution touches an observation.

The likelihood is multiplied by P(X ≤ x₁)/P(X ≤ x₂), where x₁ and x₂ are the two least values, or by the like ratio
at the upper end. That vanishes on the spike and matters little elsewhere, as the penalty of Hall and Wang (2005) does.
"""

from collections.abc import Callable

import numpy as np

from thetahat.data.rows import Rows
from thetahat.kernels.calculus import jet
from thetahat.models import terms
from thetahat.models.plain import PlainModel

Sums = Callable[[np.ndarray, np.ndarray], np.ndarray]


def without_spikes(model: PlainModel, is_upper: np.ndarray) -> Sums:
    """Return `model.sums` with the penalty. `is_upper` says for each group which end it guards."""
    exact = next(part.rows for part in model.sample.subsample.parts if part.kind == "exact")
    penalties = []
    for kind, sign, guarded in (("below", 1, ~is_upper), ("above", -1, is_upper)):
        x = sign * exact["x"].astype(float)
        first = exact.reduce(np.minimum, x, np.inf)
        is_first = x == first[exact.owners]
        second = exact.reduce(np.minimum, np.where(is_first, np.inf, x), np.inf)
        ties = exact.reduce(np.add, exact.weights * is_first, 0.0)
        pairs = {"x": sign * np.column_stack([first, second]).ravel(), "w": np.outer(ties, [1, -1]).ravel()}
        rows = Rows(pairs, 2 * np.arange(len(first) + 1)).where(np.repeat(guarded & np.isfinite(second), 2))
        tail = model.coordinates.log_probability(kind, ("x", "w"))
        if len(rows):
            penalties.append((rows, terms.weighted(jet(tail, model.coordinates.etas), ("x", "w"))))

    def sums(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
        total = model.sums(points, groups)
        for rows, outputs in penalties:
            total = total + model.summed(rows, outputs, points, groups)
        return total

    return sums
