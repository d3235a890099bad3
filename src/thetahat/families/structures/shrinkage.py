"""Shrinkage of a covariance matrix by cross-validated eigenvalues.

A sample's largest eigenvalues are too large and its smallest too small, because its axes were chosen to make them so.
The variance of held-out rows along each axis has no such bias, so it takes the eigenvalue's place. That draws the
correlations towards a target: none at all, or those of a forest or of blocks of the clearly correlated pairs, whichever
promises to predict best. The variances stay the sample's.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy

from thetahat.families.structures.base import SINGULAR, standardized
from thetahat.families.structures.folds import Folds, draw_folds
from thetahat.families.structures.forests import block_precision, forest_precision
from thetahat.typing import Floats, Numbers

FOLDS, FOLDS_OF_MANY_ROWS = 10, 3
MANY_ROWS = 100  # for each column
FEWEST_ROWS = 3  # degrees of freedom; with fewer, nothing can be learnt of the correlations
MOST_REPEATS, REPEATS_OF_A_REFIT = 20, 2
WORK = 1e6  # repeats times the cube of the rank
SMOOTHING = 0.1  # the bandwidth in the roots of the eigenvalues, relative to their spread by chance
CAUTION = 1.25  # the optimism of a target is itself estimated, and a close call goes to the simpler one

_Target: TypeAlias = Callable[[Floats, Numbers], Floats]  # inverse correlations, from samples' correlations and dof


class _Candidate(NamedTuple):
    """Correlations that were shrunk towards one target."""

    correlation: Floats
    loss: float  # −2 times the log density to expect of a new row, but for a constant
    free: float  # the effective number of correlations


def shrink(mean_square: Floats, dof: float, is_refit: bool = False) -> tuple[Floats, float]:
    """Return the shrunk covariance (p, p) of one sample, and its effective number of parameters.

    A refit is one of many, so it averages over fewer folds.
    """
    width = len(mean_square)
    sd, correlation = standardized(mean_square)
    if not (sd > 0).all() or not dof >= FEWEST_ROWS or width == 1:
        return np.diag(sd**2), width
    variances, axes = _falling_spectrum(correlation)
    rows = independent_rows(variances, axes, dof)
    if rows < FEWEST_ROWS:
        return np.diag(sd**2), width
    if variances[min(rows, width) - 1] <= SINGULAR * width:  # some columns determine another, in all of many rows
        return mean_square, width

    folds = _folds_for(width, rows, REPEATS_OF_A_REFIT if is_refit else MOST_REPEATS)
    best = _shrunk(variances, axes, rows, folds)
    for target in (forest_precision, block_precision):
        if (other := _shrunk_to(target, correlation, rows, folds)) and other.loss < best.loss:
            optimism = _optimism_of(target, variances, axes, rows, folds)
            if (loss := other.loss + CAUTION * optimism) < best.loss:
                best = other._replace(loss=loss, free=other.free + optimism * rows / 2)
    return best.correlation * np.outer(sd, sd), width + min(best.free, width * (width - 1) / 2)


def _falling_spectrum(matrix: Floats) -> tuple[Floats, Floats]:
    variances, axes = np.linalg.eigh(matrix)
    return np.maximum(variances[::-1], 0), axes[:, ::-1]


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


def _shrunk(variances: Floats, axes: Floats, dof: int, folds: Folds) -> _Candidate:
    """Return the correlations that these axes have with held-out variances in the place of the sample's."""
    shrunk = _smoothed(_held_out_variances(variances, dof, folds), variances, dof)
    root = axes * np.sqrt(shrunk)
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    optimism = dof / 2 * np.sum(1 - variances / shrunk)  # by which the sample's own rows flatter the fit: AIC's count
    return _Candidate(root @ root.T, float(np.log(shrunk).sum()), max(float(optimism), 0))


def _shrunk_to(target: _Target, correlation: Floats, dof: int, folds: Folds) -> _Candidate | None:
    """Return the correlations shrunk towards a target, if they have one of its kind. It is taken as known."""
    (precision,) = target(correlation[None], dof)
    if np.count_nonzero(precision) == len(precision):
        return None
    whitening = np.linalg.cholesky(precision).T
    variances, axes = _falling_spectrum(whitening @ correlation @ whitening.T)
    found = _shrunk(variances, np.asarray(np.linalg.solve(whitening, axes), float), dof, folds)
    return found._replace(loss=found.loss - 2 * np.log(whitening.diagonal()).sum())


def _optimism_of(target: _Target, variances: Floats, axes: Floats, dof: int, folds: Folds) -> float:
    """Return by how much a target's loss is higher for held-out rows than for those that chose it."""
    roots, sizes = folds.roots[: 2 * FOLDS], folds.sizes[: 2 * FOLDS]
    rank = roots.shape[-1]
    root = (axes[:, :rank] * np.sqrt(dof * variances[:rank])).T
    held_out, left = roots @ root, dof - sizes.astype(float)
    sd, correlation = standardized((root.T @ root - held_out.mT @ held_out) / left[:, None, None])
    rows = held_out / sd[:, None]
    excess = np.vdot(rows @ target(correlation, left) - rows, rows)
    return max(float(excess / sizes.sum()), 0)


def _folds_for(width: int, dof: int, most_repeats: int) -> Folds:
    rank = min(width, dof)
    folds = FOLDS_OF_MANY_ROWS if dof > MANY_ROWS * width else min(FOLDS, dof)
    return draw_folds(rank, dof, folds, int(np.clip(WORK / rank**3, 1, most_repeats)))


def _held_out_variances(variances: Floats, dof: int, folds: Folds) -> Floats:
    """Return the variance to expect of new rows along each axis of a sample that has these falling eigenvalues (p,)."""
    width, rank = len(variances), min(len(variances), dof)
    roots, sizes = folds
    scatter = dof * variances[:rank]
    held_out = roots * np.sqrt(scatter)
    _, axes = np.linalg.eigh(np.diag(scatter) - held_out.mT @ held_out)
    along_axes = np.zeros((len(sizes), width))
    along_axes[:, :rank] = ((held_out @ axes) ** 2).sum(axis=1)[:, ::-1]

    # Axes that the other rows do not span cannot be told apart, so they share what lies along them.
    is_unspanned = np.arange(width) >= (dof - sizes)[:, None]
    shared = (along_axes * is_unspanned).sum(axis=1) / np.maximum(is_unspanned.sum(axis=1), 1)
    estimates = np.where(is_unspanned, shared[:, None], along_axes).sum(axis=0) / sizes.sum()
    estimates += variances[rank:].sum() / width  # which is 0 but in moments that were completed for gaps
    return scipy.optimize.isotonic_regression(estimates, increasing=False).x


def _smoothed(held_out: Floats, variances: Floats, dof: int) -> Floats:
    """Return the held-out variances averaged over axes whose own variances are too close to be told apart."""
    places = np.sqrt(variances / held_out.min())
    bandwidth = SMOOTHING * np.sqrt(len(variances) / dof)
    weights = np.exp(-(((places[:, None] - places) / bandwidth) ** 2) / 2)
    return weights @ held_out / weights.sum(axis=1)
