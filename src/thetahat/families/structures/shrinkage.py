"""Shrinkage of a covariance matrix by cross-validated eigenvalues (Abadir, Distaso and Žikeš, 2014; Bartz, 2016).

A sample's largest eigenvalues are too large and its smallest too small, because its axes were chosen to make them so.
The variance of held-out rows along each axis has no such bias. All of it is done on the scale of correlations.
"""

import numpy as np
import scipy

from thetahat.families.structures.base import SINGULAR, standardized
from thetahat.families.structures.folds import draw_folds
from thetahat.typing import Floats

FOLDS = 10
FEWEST_ROWS = 3  # degrees of freedom; with fewer, nothing can be learnt of the correlations
MOST_REPEATS = 20
WORK = 1e6  # repeats times the cube of the rank


def shrink(mean_square: Floats, dof: float) -> tuple[Floats, float]:
    """Return the shrunk covariance (p, p) of one sample, and its effective number of parameters."""
    width = len(mean_square)
    sd, correlation = standardized(mean_square)
    if not (sd > 0).all() or not dof >= FEWEST_ROWS:
        return np.diag(sd**2), width
    variances, axes = np.linalg.eigh(correlation)
    variances, axes = variances[::-1], axes[:, ::-1]
    rows = independent_rows(variances, axes, dof)
    if rows < FEWEST_ROWS:
        return np.diag(sd**2), width
    shrunk = shrunk_eigenvalues(variances, rows)
    root = sd[:, None] * axes * np.sqrt(shrunk)
    return root @ root.T, width + _effective_correlations(variances, shrunk, rows)


def independent_rows(variances: Floats, axes: Floats, dof: float) -> int:
    """Return how many independent rows a correlation matrix stands for, from its falling eigenvalues and its axes.

    That is `dof`, unless the rank is lower because rows repeat. If some columns explain the lower rank, it is `dof`.
    """
    width, rows = len(variances), round(dof)
    rank = int(np.count_nonzero(variances > SINGULAR * width))
    if rank >= min(width, rows):
        return rows
    involves_all = ((axes[:, rank:] ** 2).sum(axis=1) > SINGULAR * width).all()
    return rank if rows < width or (involves_all and rank < width - 1) else rows


def shrunk_eigenvalues(variances: Floats, dof: int) -> Floats:
    """Return the variance to expect of new rows along each axis of a sample that has these falling eigenvalues (p,)."""
    width, rank = len(variances), min(len(variances), dof)
    repeats = int(np.clip(WORK / rank**3, 1, MOST_REPEATS))
    roots, sizes = draw_folds(rank, dof, min(FOLDS, dof), repeats)
    scatter = dof * np.maximum(variances[:rank], 0)
    held_out = roots * np.sqrt(scatter)
    _, axes = np.linalg.eigh(np.diag(scatter) - held_out.mT @ held_out)
    along_axes = np.zeros((len(sizes), width))
    along_axes[:, :rank] = ((held_out @ axes) ** 2).sum(axis=1)[:, ::-1]

    # Axes that the other rows do not span cannot be told apart, so they share what lies along them.
    is_unspanned = np.arange(width) >= (dof - sizes)[:, None]
    shared = (along_axes * is_unspanned).sum(axis=1) / np.maximum(is_unspanned.sum(axis=1), 1)
    estimates = np.where(is_unspanned, shared[:, None], along_axes).sum(axis=0) / sizes.sum()
    return scipy.optimize.isotonic_regression(estimates, increasing=False).x


def _effective_correlations(variances: Floats, shrunk: Floats, dof: int) -> float:
    """Return by how much the log-likelihood of the sample's own rows flatters the fit, which is what AIC counts."""
    width = len(variances)
    with np.errstate(all="ignore"):
        optimism = dof / 2 * np.nansum(1 - variances / shrunk)
    return float(np.clip(optimism, 0, width * (width - 1) / 2))
