"""Confidence intervals for a multivariate normal that was fitted to rows with missing cells.

An entry's variance is that of complete rows, plus what the gaps add. The addition comes from predicting the gaps by a
regression on the other cells, so it rests on that regression's few residual degrees of freedom, and is too small by
their share of its rows. With no gaps, these are the exact intervals.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.families import exact
from thetahat.families.structures.sampling import entry_variances
from thetahat.models.moments import responses

if TYPE_CHECKING:
    from thetahat.data.rows import Rows
    from thetahat.models.problem import Problem
    from thetahat.optimize.estimates import Estimates
    from thetahat.typing import Floats, GroupIndex

FEWEST_DF = 2.0


def bounds(problem: Problem, fitted: Estimates, index: GroupIndex, name: str, p: Floats) -> Floats:
    """Return the bounds of "mean" or "cov" at the probabilities `p`, as (2, *the shape of its estimates)."""
    if not problem.sample.rows.statistics:
        problem = problem.whole
    rows, means = problem.sample.rows, "mean" not in problem.spec.fixed
    groups = np.arange(len(rows.n))[index]
    value, variance, cov = fitted.params[name][index], fitted.se[name][index] ** 2, fitted.params["cov"][index]
    if "cov" in problem.spec.fixed:
        return value + scipy.special.ndtri(p) * np.sqrt(variance)

    pairs = np.reshape([_rows_with_both(rows.only(group)) for group in np.ravel(groups).tolist()], cov.shape)
    seen, n = pairs.diagonal(axis1=-2, axis2=-1), rows.n[groups][..., None]
    terms = pairs.sum(axis=-1) / seen - (not means)  # in a column's regression: the other cells, and the constant
    if name == "mean":
        complete = cov.diagonal(axis1=-2, axis2=-1) / n
        total, df = _adjusted(variance, complete, n, n - 1, seen, terms)
        return exact.student_bound(value, np.sqrt(total), df, p)

    n, terms = n[..., None], np.maximum(terms[..., None], terms[..., None, :])
    complete, complete_df = entry_variances(cov) / n, n - means
    total, df = _adjusted(variance, complete, n, complete_df, pairs, terms)
    tail = np.clip(np.minimum(p, 1 - p), 1e-12, 0.4)
    total = total * (scipy.special.stdtrit(df, tail) / scipy.special.stdtrit(complete_df, tail)) ** 2
    effective_df = np.maximum(n * complete / total, 1)  # of complete rows that would give as large a variance
    return exact.covariance_bound(value * n / complete_df, effective_df, p)


def _rows_with_both(rows: Rows) -> Floats:
    """Return the weight of one group's rows that have each pair of columns, as (p, p)."""
    if "moments" in rows.statistics:
        is_seen, weights = rows.statistics["moments"]["seen"].T, rows.statistics["moments"]["n"]
    else:
        is_seen, weights = ~np.isnan(responses(rows)), rows.weights
    return (is_seen * weights) @ is_seen.T


def _adjusted(
    variance: Floats, complete: Floats, n: Floats, complete_df: Floats, seen: Floats, terms: Floats
) -> tuple[Floats, Floats]:
    """Return the variances without their bias, and their degrees of freedom. `seen` of the `n` rows have the entry."""
    residual_df = np.maximum(seen - terms, FEWEST_DF)
    added = np.maximum(variance - complete, 0) * np.maximum(seen / residual_df, 1)
    total = complete * n / complete_df + added
    share = added / total
    return total, 1 / ((1 - share) / complete_df + share / residual_df)
