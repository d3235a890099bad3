"""Folds for cross-validation that are made from a scatter matrix alone.

Given their scatter S, Gaussian rows are a uniformly random rotation of any other rows that have it, whatever the true
covariance: S is sufficient. So a fold's scatter can be drawn as S^½·Zᵀ·Z·S^½, where Z depends on nothing but the
counts. Such folds are as good as real ones, need no rows, and know nothing of the rows' order, blocks or units.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from thetahat.typing import Floats, Ints, Seed

SEED = 0


class Folds(NamedTuple):
    """Splits of rows whose scatter is the identity. The scatters of one repeat's folds add up to it."""

    roots: Floats  # (repeats·folds, at most rank, rank): a fold's scatter is rootᵀ·root
    sizes: Ints  # (repeats·folds,): the number of rows in each


@lru_cache(maxsize=8)
def draw_folds(rank: int, dof: int, folds: int, repeats: int) -> Folds:
    """Return `repeats` splits of `dof` rows in `rank` ≤ `dof` dimensions. They are the same at every call."""
    rng = np.random.default_rng(SEED)
    sizes = np.array([dof // folds + (fold < dof % folds) for fold in range(folds)])
    height = min(int(sizes[0]), rank)
    steps = np.arange(height)
    if sizes[-1] < rank:
        roots = rng.standard_normal((repeats, folds, height, rank)) * (steps < sizes[:, None])[..., None]
    else:  # Bartlett's triangular root of a Wishart matrix stands for any number of rows
        roots = np.triu(rng.standard_normal((repeats, folds, rank, rank)), 1)
        roots[..., steps, steps] = np.sqrt(rng.chisquare(sizes[:, None] - steps, (repeats, folds, rank)))

    stacked = roots.reshape(repeats, folds * height, rank)
    whitened = np.linalg.solve(np.linalg.cholesky(stacked.mT @ stacked), stacked.mT).mT
    return Folds(whitened.reshape(repeats * folds, height, rank), np.tile(sizes, repeats))


def wishart_roots(width: int, dof: int, count: int, seed: Seed = SEED) -> Floats:
    """Return `count` sets of at most `width` rows, each with the scatter of `dof` standard normal rows.

    They are Bartlett's triangles, and by default are the same at every call.
    """
    rng, steps = np.random.default_rng(seed), np.arange(min(width, dof))
    roots = np.triu(rng.standard_normal((count, len(steps), width)), 1)
    roots[:, steps, steps] = np.sqrt(rng.chisquare(dof - steps, (count, len(steps))))
    return roots
