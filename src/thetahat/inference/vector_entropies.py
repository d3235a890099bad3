"""Entropies and cross-entropies of the Dirichlet, of the multivariate normal and t, and of their mixtures."""

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.families.catalog.dirichlet import Dirichlet
from thetahat.families.elliptical import Elliptical
from thetahat.families.kl import dirichlet_cross_entropy
from thetahat.families.mixtures.clusters.distribution import Clusters
from thetahat.families.mixtures.clusters.rarity import point_masses, standard_points
from thetahat.families.multivariate import Multivariate
from thetahat.families.special import dirichlet_entropy
from thetahat.typing import Floats

LOG_STEP = 0.25  # of the rectangle rule in log s


def entropy(p: Multivariate) -> Floats:
    """Return −E log p(X)."""
    return dirichlet_entropy(p.alpha) if isinstance(p, Dirichlet) else cross(p, p)


def cross(p: Multivariate, q: Multivariate) -> Floats:
    """Return −E log q(X) for X from p."""
    if isinstance(p, Dirichlet) and isinstance(q, Dirichlet):
        return dirichlet_cross_entropy(p.alpha, q.alpha)
    if isinstance(p, Elliptical) and isinstance(q, Elliptical):
        return _elliptical_cross(p, q)
    if isinstance(p, Elliptical | Clusters) and isinstance(q, Elliptical | Clusters):
        return _cross_at_points(p, q)
    raise DataError("A predictive of rows that averages draws has no entropy or KL. Use distribution().")


def _cross_at_points(p: Elliptical | Clusters, q: Elliptical | Clusters) -> Floats:
    """Return the cross-entropy where either is a mixture, from fixed points about each of p's components."""
    shape, masses = np.broadcast_shapes(p.shape, q.shape), point_masses()
    is_used = masses > 1e-30
    weights, parts = (p.weights, p.parts) if isinstance(p, Clusters) else (np.ones(1), [p])
    total = np.zeros(shape)
    for j, part in enumerate(parts):
        dfs = np.broadcast_to(part.df, shape)
        standard = np.array([standard_points(p.width, df)[:, is_used] for df in dfs.flat])
        deviations = part.root() @ standard.reshape(*shape, p.width, -1)
        log_densities = q.logpdf(part.loc + np.moveaxis(deviations, -1, 0))
        total -= weights[..., j] * np.tensordot(masses[is_used], log_densities, 1)
    return total


def _elliptical_cross(p: Elliptical, q: Elliptical) -> Floats:
    """Return the cross-entropy as minus q's log density at its centre, plus its expected fall from there.

    In q's whitened coordinates X is shift + spread·T for a standard t, and the fall depends on D = |X|².
    """
    every_column = np.ones(p.width, bool)
    whiten = np.linalg.inv(q.root(every_column))
    spread = whiten @ p.root(every_column)
    shift = np.einsum("...ij,...j->...i", whiten, p.loc - q.loc)

    variance_of_t = np.where(p.df > 2, 1 / (1 - 2 / p.df), np.inf)
    fall = (variance_of_t * (spread**2).sum(axis=(-1, -2)) + (shift**2).sum(axis=-1)) / 2  # a normal's: E D/2
    if np.isfinite(q.df).any():
        mean_log = np.vectorize(_mean_log, signature="(p,p),(p),(),()->()")(spread, shift, p.df, q.df)
        fall = np.where(np.isinf(q.df), fall, (q.df + p.width) / 2 * mean_log)
    return fall - q.logpdf(q.loc)


def _mean_log(spread: Floats, shift: Floats, df: float, other_df: float) -> float:
    """Return E log(1 + D/other_df), for D = |shift + spread·T|² and a standard t with `df`.

    By Frullani's integral, log(1 + x) = ∫ (1 − e^(−sx))·e^(−s) d log s. Given the t's χ² divisor, D is a sum of
    squared normals, so E e^(−sx) has a closed form. Both s and the divisor are integrated on grids.
    """
    if not np.isfinite(spread.sum() + other_df):
        return np.nan
    if np.isfinite(df):
        scores = np.linspace(-8, 8, 65)
        divisors = scipy.special.chdtri(df, scipy.special.ndtr(scores)) / df
    else:
        scores, divisors = np.zeros(1), np.ones(1)
    axes, lengths, _ = np.linalg.svd(spread)
    s = np.exp(np.arange(-60 - 60 / min(df, 2), 4, LOG_STEP))

    # These are (s, divisors, axes).
    rate = s[:, None, None] / other_df
    widening = 2 * rate * lengths**2 / divisors[:, None]
    log_laplace = -np.sum(np.log1p(widening) / 2 + rate * (shift @ axes) ** 2 / (1 + widening), axis=-1)
    given_divisor = LOG_STEP * np.exp(-s) @ -np.expm1(log_laplace)
    return float(np.average(given_divisor, weights=np.exp(-scores * scores / 2)))
