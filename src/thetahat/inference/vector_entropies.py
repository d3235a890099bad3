"""Entropies and cross-entropies of the Dirichlet, and of the multivariate normal and t."""

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.families.catalog.dirichlet import Dirichlet
from thetahat.families.elliptical import Elliptical
from thetahat.families.kl import dirichlet_cross_entropy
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
    raise DataError("A predictive of rows that averages draws has no entropy or KL. Use distribution().")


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
