"""The entropy of data without a model: from frequencies, or from the distances to nearest neighbours."""

from __future__ import annotations

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.typing import Floats, Ints

NEIGHBOURS = 4
SHARED_VARIANCE = 0.2  # what a row's term adds by sharing distances with its neighbours' terms; found by simulation


class Estimate(float):
    """An entropy or a KL divergence of continuous data: a float that also knows its standard error, `se`."""

    se: float

    @classmethod
    def of(cls, terms: Floats, weights: Floats) -> Estimate:
        """Return the mean of the rows' terms, which include their neighbours' estimates of the log density."""
        mean = np.average(terms, weights=weights)
        n = weights.sum()
        variance = np.average((terms - mean) ** 2, weights=weights) * n / (n - 1)
        estimate = cls(mean)
        estimate.se = float(np.sqrt((variance + SHARED_VARIANCE) / n))
        return estimate

    def __str__(self) -> str:
        return repr(float(self))

    def __repr__(self) -> str:
        return f"{self:.6g} (standard error {self.se:.2g})" if np.isfinite(self) else str(self)


def _distinct(x: Floats, weights: Floats) -> tuple[Floats, Floats, Ints]:
    """Return the distinct rows, their total weights, and which of them each row is."""
    points, which = np.unique(x if x.shape[1] > 1 else x[:, 0], axis=0, return_inverse=True)
    return points.reshape(-1, x.shape[1]), np.bincount(which.ravel(), weights).astype(float), which.ravel()


def entropy_of_frequencies(x: Floats, weights: Floats) -> float:
    """Return the entropy of the distribution that gives each distinct row its share of the weight."""
    _, counts, _ = _distinct(x, weights)
    return scipy.special.entr(counts / counts.sum()).sum()


def log_densities(x: Floats, weights: Floats) -> Floats:
    """Return Kozachenko and Leonenko's (1987) estimate of the log density at each of the (rows, columns) `x`.

    It is the share of the rows within the ball that reaches a row's k-th neighbour, over that ball's volume. The
    columns are whitened first, and ties count as a mass at one point.
    """
    points, counts, which = _distinct(x, weights)
    width = x.shape[1]
    if len(points) <= NEIGHBOURS + width or counts.min() < 1:
        raise DataError(
            f"The entropy of continuous data needs over {NEIGHBOURS + width} distinct rows, of weight 1 or more."
        )
    points = points - points.mean(axis=0)
    units = points.std(axis=0)
    white, lengths, _ = np.linalg.svd(np.nan_to_num(points / units), full_matrices=False)
    if lengths[-1] < 1e-12 * lengths[0]:  # the rows lie in a plane
        return np.full(len(x), np.inf)

    distances, neighbours = scipy.spatial.KDTree(white).query(white, NEIGHBOURS + 2)
    radius = distances[:, NEIGHBOURS, None]
    is_on_edge = abs(distances - radius) <= 1e-9 * radius
    masses = counts[neighbours]
    within = np.select([is_on_edge, distances < radius], [(masses + 1) / 2, masses], 0)
    inside = within.sum(axis=1) - 1  # the row itself does not count

    log_ball = width / 2 * np.log(np.pi) - scipy.special.gammaln(width / 2 + 1) + width * np.log(radius[:, 0])
    log_volume = log_ball + np.log(lengths).sum() + np.log(units).sum()
    log_share = scipy.special.digamma(inside) - scipy.special.digamma(counts.sum())
    return (log_share - log_volume)[which]
