"""The probability that a row of a mixture has a lower density than a given one.

No formula gives it, so it is tabulated from fixed points about each component. Their distances are stratified, and
reach a tail of 1e-300, so that small p-values keep their digits. Only the directions are random, and those matter only
where components overlap.
"""

from __future__ import annotations

from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy

if TYPE_CHECKING:
    from thetahat.typing import Floats

POINTS = 4096  # about each component
LEAST = -1e300  # stands for a log density of minus infinity
NORMAL_DF = 1e7  # beyond it a t's distances are taken for a normal's


class Rarity(NamedTuple):
    """The mixture's log densities about each component in rising order, and that one's log probability of a lower."""

    weights: Floats
    log_densities: Floats
    log_tails: Floats

    @classmethod
    def of(cls, weights: Floats, loc: Floats, scatter: Floats, df: Floats) -> Rarity | None:
        """Return the table of one mixture, whose arrays have a first axis of components, or None if any is NaN."""
        if not (np.isfinite(weights).all() and np.isfinite(scatter).all()):
            return None
        weights, loc, scatter, df = (array[weights > 0] for array in (weights, loc, scatter, df))
        width, roots = loc.shape[1], np.linalg.cholesky(scatter)
        whitening = np.linalg.inv(roots)
        levels = np.log(weights) - np.log(roots.diagonal(axis1=1, axis2=2)).sum(axis=1)

        log_densities = np.empty((len(weights), POINTS))
        for j in range(len(weights)):
            standard = standard_points(width, float(df[j]))
            z = whitening @ roots[j] @ standard + whitening @ (loc[j] - loc)[..., None]
            squares = np.nan_to_num(np.einsum("kpi,kpi->ki", z, z), nan=np.inf, posinf=np.inf)
            terms = levels[:, None] + [_radial(*each, width) for each in zip(squares, df, strict=True)]
            top = np.nan_to_num(terms.max(axis=0), neginf=0)
            log_densities[j] = top + np.log(np.exp(terms - top).sum(axis=0))

        masses = point_masses()[np.argsort(log_densities, axis=1, kind="stable")]
        in_order = np.maximum(np.sort(log_densities, axis=1, kind="stable"), LEAST)
        return cls(weights, in_order, np.log(np.cumsum(masses, axis=1) - masses / 2))

    def tails(self, log_densities: Floats) -> Floats:
        """Return the probability of a lower density than each of these."""
        total = np.zeros(len(log_densities))
        for weight, known, log_tails in zip(*self, strict=True):
            total += weight * np.exp(np.interp(log_densities, known, log_tails, left=-np.inf, right=0))
        return np.minimum(total, 1)


def standard_points(width: int, df: float) -> Floats:
    """Return the points about a standard t, as (width, points). The farthest may be infinite."""
    return _directions(width) * _distances(width, df)


def point_masses() -> Floats:
    """Return the probability that each of the `standard_points` stands for."""
    return _strata()[1]


def _radial(squares: Floats, df: float, width: int) -> Floats:
    """Return the log density of a standard t at these squared distances."""
    constant = -width / 2 * np.log(2 * np.pi)
    if df > 1e12:
        return constant - squares / 2
    constant += scipy.special.gammaln(width / 2) - scipy.special.betaln(df / 2, width / 2) - width / 2 * np.log(df / 2)
    return constant - (df + width) / 2 * np.log1p(squares / df)


@cache
def _strata() -> tuple[Floats, Floats]:
    """Return the probability of a greater distance than each point's, and the probability that each stands for."""
    edges = np.exp(-((0.4 * np.sinh(np.linspace(0, 4.875, POINTS + 1))) ** 2))
    return (edges[:-1] + edges[1:]) / 2, -np.diff(edges)


@lru_cache(256)
def _distances(width: int, df: float) -> Floats:
    """Return each point's distance from the centre of a standard t."""
    tails = _strata()[0]
    if df > NORMAL_DF:
        return np.sqrt(scipy.special.chdtri(width, tails))
    return np.sqrt(df * (1 / scipy.special.betaincinv(df / 2, width / 2, tails) - 1))


@lru_cache(64)
def _directions(width: int) -> Floats:
    """Return unit vectors (width, points). They come in frames of opposite and perpendicular ones, which cover well."""
    frames = -(-POINTS // (2 * width))
    axes = np.linalg.qr(np.random.default_rng(0).standard_normal((frames, width, width))).Q.mT
    return np.stack([axes, -axes], axis=2).reshape(-1, width)[:POINTS].T.copy()
