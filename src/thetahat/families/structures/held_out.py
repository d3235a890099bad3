"""How far new rows lie from a structured fit, as the distances of held-out rows show it.

A new row lies further from a fit than the rows that made it, the more so the more columns there are. By how much is
measured: the structure is fitted again without each fold, and the fold's distances give the mean and the spread to
expect. A scaled F distribution is matched to those, for each number of cells that a row may have. The folds are drawn
from the sample's own scatter, so the p-values also allow for what the structure leaves out.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy

from thetahat.families.structures.base import Structure, Structured, diagonal_matrix, standardized, with_positive_sums
from thetahat.families.structures.folds import SEED, draw_folds, wishart_roots
from thetahat.families.structures.shrinkage import independent_rows

if TYPE_CHECKING:
    from thetahat.typing import Floats, Ints, Numbers

MOST_FOLDS, MOST_REPEATS = 15, 8
PAIRS = 400  # of rows in one fold, over all folds: they show how much the distances vary
WORK = 5e6  # repeats times the cube of the width
SPARE_ROWS = 5  # beyond the factors: a fold takes two, and with fewer than three left a distance has no mean


def for_new_rows(cov: Floats, noise: Floats | None, factors: int, dof: Numbers) -> Floats:
    """Return covariances (…, p, p) with the noise that new rows show: the factors both took some, and are in error."""
    if noise is None:
        return cov
    growth = np.asarray(2 * factors / np.maximum(dof - factors, 1))[..., None]
    return cov + diagonal_matrix(growth * noise.reshape(*cov.shape[:-2], -1) * np.ones(cov.shape[-1]))


class DistanceLaw(NamedTuple):
    """The law of a new row's squared distance over c cells: c·scale[c − 1] times F with c and df[c − 1] degrees."""

    scale: Floats
    df: Floats


@dataclass(eq=False)
class HeldOut:
    """One sample, from which the `law` of new rows' distances is worked out when it is first needed.

    Attributes:
        structure: What was fitted.
        fitted: Its fit to the `mean_square`.
        mean_square: The sample's scatter (p, p) over `dof`. Without it, that of a sample drawn from the fit stands in.
        dof: The number of rows, less that of the means.
    """

    structure: Structure
    fitted: Structured
    mean_square: Floats | None
    dof: float

    @cached_property
    def law(self) -> DistanceLaw:
        """The law of distances under `for_new_rows`, but for the error of the mean. It is NaN with too few rows."""
        root, dof = self._root()
        width = root.shape[1]
        if dof < self.structure.factors + SPARE_ROWS:
            return DistanceLaw(*np.full((2, width), np.nan))
        mean_square, folds = root.T @ root / dof, min(MOST_FOLDS, dof // 2)
        whole = self.fitted if self.mean_square is not None else self.structure.fit(mean_square, dof, self.fitted)
        pairs = dof * (dof / folds - 1) / 2
        repeats = int(np.clip(min(np.ceil(PAIRS / pairs), WORK / width**3), 1, MOST_REPEATS))
        roots, sizes = draw_folds(len(root), dof, folds, repeats)

        # The first c columns of a random order stand for any c cells. A repeat's folds share one, and so balance.
        rng, by_content = np.random.default_rng(SEED), np.argsort(root[0] / np.sqrt(mean_square.diagonal()))
        own, sums, free = np.zeros(width), np.zeros((3, width)), 0.0
        for some in np.split(np.arange(len(sizes)), repeats):
            order = rng.permutation(by_content)
            own += np.cumsum(self._whitened(whole, root, order, dof).diagonal()) / (dof * repeats)
            for fold, size in zip(roots[some] @ root, sizes[some].tolist(), strict=True):
                refit = self.structure.fit((dof * mean_square - fold.T @ fold) / (dof - size), dof - size, whole)
                free += float(refit.free) / len(sizes)
                if not refit.is_singular:
                    sums += _distance_sums(self._whitened(refit, fold, order, dof), size)

        # Folds leave fewer rows than the fit had. For an inverse Wishart, 1 − own/mean falls as 1/rows exactly.
        # Shrinkage makes up for fewer rows, so this holds only for the share of the parameters that it leaves free.
        free_share = free / self.structure.degrees_of_freedom(width)
        mean = own / (1 - (1 - own * sizes.sum() / sums[0]) * (1 - free_share / folds))
        return _matched(mean, sums[1] / sums[2], dof)

    def _root(self) -> tuple[Floats, int]:
        """Return rows (rank, p) that have the sample's scatter, and the number of independent rows behind it."""
        sd, correlation = standardized(self.fitted.cov if self.mean_square is None else self.mean_square)
        variances, axes = np.linalg.eigh(correlation)
        variances, axes = np.maximum(variances[::-1], 0), axes[:, ::-1]
        root = (with_positive_sums(axes) * np.sqrt(variances)).T * sd
        if self.mean_square is None:
            dof = max(round(self.dof), 1)
            return wishart_roots(len(sd), dof, 1)[0] @ root, dof
        dof = independent_rows(variances, axes, self.dof)
        return root[:dof] * np.sqrt(dof), dof

    def _whitened(self, fitted: Structured, rows: Floats, order: Ints, dof: int) -> Floats:
        """Return the scatter of the rows, with the columns in this order and each whitened by those before it."""
        cov = for_new_rows(fitted.cov, fitted.extras.get("noise"), self.structure.factors, dof)
        sd, correlation = standardized(cov[np.ix_(order, order)])
        whitened = scipy.linalg.solve_triangular(np.linalg.cholesky(correlation), (rows[:, order] / sd).T, lower=True)
        return whitened @ whitened.T


def _distance_sums(scatter: Floats, rows: int) -> Floats:
    """Return unbiased estimates, times `rows`, of tr M, tr M² and (tr M)² for the first 1, 2, … columns, as (3, p).

    `scatter` is that of so many Gaussian rows, whose true covariance is M.
    """
    trace = np.cumsum(scatter.diagonal())
    squares = np.cumsum(2 * (np.tril(scatter) ** 2).sum(axis=1) - scatter.diagonal() ** 2)
    divisor = (rows - 1) * (rows + 2)
    return np.array([trace, (rows * squares - trace**2) / divisor, ((rows + 1) * trace**2 - 2 * squares) / divisor])


def _matched(mean: Floats, dispersion: Floats, dof: int) -> DistanceLaw:
    """Return the scaled F laws with the mean and the variance of these distances.

    1/`dispersion` is the effective number of independent cells, a. The fit's own error adds the variance of a χ² with
    a·dof degrees of freedom in the denominator (Box, 1954).
    """
    cells = np.arange(1, len(mean) + 1)
    dispersion = np.clip(dispersion, 1 / cells, 1)
    denominator = dof / dispersion
    excess = (1 + 2 * dispersion) / (1 + 2 / cells) * (denominator - 2) / (denominator - 4) - 1
    df = 4 + 2 / excess
    return DistanceLaw(mean / cells * (df - 2) / df, df)
