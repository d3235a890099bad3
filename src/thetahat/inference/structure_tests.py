"""The likelihood-ratio test of one covariance structure against a larger one.

The χ² law fails with few rows for each column, and at any size for one more factor, whose loadings mean nothing if it
is absent. So scatter matrices are drawn from the smaller fit, which costs the same for any number of rows.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.families.structures.folds import wishart_roots
from thetahat.families.structures.kinds import FULL, Factors

if TYPE_CHECKING:
    from thetahat.families.structures.base import Structure
    from thetahat.models.specification import Specification
    from thetahat.typing import Floats

FEWEST_REPEATS, MOST_REPEATS = 60, 300
WORK = 3e5  # repeats times the cube of the width
SEARCH_COST = 8  # of factor analysis, in fits that have a closed form


def require_nested_structures(smaller: Specification, larger: Specification) -> None:
    """Raise a DataError unless the smaller fit's covariance is a special case of the larger's."""
    inner, outer = smaller.structure or FULL, larger.structure or FULL
    if not (inner.is_maximum_likelihood and outer.is_maximum_likelihood):
        raise DataError("A likelihood-ratio test is for maximum likelihood, not for a shrunk fit. Use compare.")
    if not outer.contains(inner):
        raise DataError(f"The fits are not nested: {inner} is not a special case of {outer}. Compare their AIC.")
    is_one_family = smaller.family is larger.family and smaller.family.is_elliptical
    is_rest_alike = smaller.fixed.keys() == larger.fixed.keys() and smaller.formulas == larger.formulas
    if inner != outer and not (is_one_family and is_rest_alike):
        raise DataError("Structures are tested between multivariate normal or t fits that differ in nothing else.")


def simulated_tail(inner: Structure, outer: Structure, cov: Floats, n: float, dof: float, statistic: float) -> float:
    """Return the p-value of twice the gain in log-likelihood, where the smaller fit has the covariance `cov`.

    There are `n` rows, of which the means leave `dof`. A scaled χ² is matched to the simulated statistics.
    """
    width = len(cov)
    ease = 1 if isinstance(inner, Factors) or isinstance(outer, Factors) else SEARCH_COST
    repeats = int(np.clip(ease * WORK / width**3, FEWEST_REPEATS, ease * MOST_REPEATS))
    least = width if outer.has_any_correlations else outer.factors + 1  # for the larger fit to exist
    rows = wishart_roots(width, max(round(dof), least), repeats) @ np.linalg.cholesky(cov).T
    mean_squares = rows.mT @ rows / n
    lower, higher = (each.fit(mean_squares, dof).mean_log_density(mean_squares) for each in (inner, outer))
    statistics = 2 * n * (higher - lower)
    statistics = statistics[np.isfinite(statistics)]
    if len(statistics) < repeats / 2:
        return np.nan
    scale = statistics.var(ddof=1) / statistics.mean()
    return float(scipy.special.gammaincc(statistics.mean() / scale, statistic / scale))
