"""The log posterior of many rows, at the cost of a subsample.

Near the mode, the log-likelihoods of all rows and of a subsample differ by a quadratic, and one pass finds it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from thetahat.bayes.importance import Weighted
from thetahat.model.base import information

MANY_ROWS = 5000
CHECKED = 64  # draws
HARMLESS = 0.003  # the root mean square error of a log weight: a fifth of what 4,000 draws leave in doubt


def heights_near(target: Any, mode: np.ndarray, group: int) -> Callable[[np.ndarray], np.ndarray] | None:
    """Stands in for `target.heights`, unless the rows are few."""
    thin, k = target, target.size
    while (thinner := thin.thinned()) is not None:
        thin = thinner
    if thin is target:
        return None
    groups = np.array([group])
    gap = (target.model.sums(mode[None], groups) - thin.model.sums(mode[None], groups))[0]

    def heights(points: np.ndarray) -> np.ndarray:
        step = points[:, :k] - mode[:k]
        return thin.heights(points, group) + gap[0] + np.vecdot(step, gap[1 : 1 + k] - step @ information(gap, k) / 2)

    return heights if np.isfinite(gap).all() else None


def is_faithful(rough: Callable, exact: Callable, drawn: Weighted) -> bool:
    """At draws spread evenly over the posterior's weight, from its middle to its farthest."""
    white = np.linalg.qr(drawn.points - drawn.weights @ drawn.points).Q
    order = np.argsort(np.vecdot(white, white))
    shares = np.append((np.arange(CHECKED - 2) + 0.5) / (CHECKED - 2), [0.998, 0.9995])
    points = drawn.points[order[np.searchsorted(np.cumsum(drawn.weights[order]), shares)]]
    return bool(np.sqrt(np.mean((rough(points) - exact(points)) ** 2)) < HARMLESS)
