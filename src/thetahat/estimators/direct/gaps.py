"""The multivariate normal from rows with missing cells, by EM (Dempster, Laird and Rubin, 1977).

Rows that lack the same columns share a *pattern*. The moments of each pattern's rows are sufficient.
"""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from thetahat.data.rows import Rows
from thetahat.estimators.direct.elliptical import (
    ROUGH,
    Solution,
    each_group,
    estimates_from,
    gaussian_information,
    iterate_em,
)
from thetahat.families.elliptical import restricted
from thetahat.kernels.math import LOG_SQRT_2PI
from thetahat.models.moments import Moments, by_pattern
from thetahat.optimize.estimates import Estimates, Status
from thetahat.typing import Bools, Floats, Label, Numbers


def fit_normal_with_gaps(
    rows: Rows, fixed: Mapping[str, Numbers], names: Sequence[Label], drawn_from: Mapping[str, Floats] | None
) -> Estimates:
    """Return each group's mean and covariance. `names` are the columns', and `drawn_from` is as in a `Problem`."""
    held = {name: np.asarray(value) for name, value in fixed.items()}
    solutions = [_solve(*by_pattern(group), held, names, drawn_from) for group in each_group(rows)]
    return estimates_from(solutions, ["mean", "cov"], fixed)


def _solve(
    is_seen: Bools,
    patterns: Moments,
    fixed: Mapping[str, Floats],
    names: Sequence[Label],
    drawn_from: Mapping[str, Floats] | None,
) -> Solution:
    """Return one group's solution, from which columns each pattern has, as (patterns, p), and its moments."""
    n = patterns.n
    rows_with_both = (is_seen.T * n) @ is_seen
    if "cov" not in fixed and not rows_with_both.all():
        unknown = [np.full(len(names), np.nan), np.full(rows_with_both.shape, np.nan)]
        return Solution(unknown, status=Status.NOT_IDENTIFIED, message=unseen_columns(rows_with_both, names))
    is_pair_seen = is_seen[:, None] & is_seen[..., None]
    origin = n @ patterns.mean / rows_with_both.diagonal()  # working about it keeps the digits of offset data
    patterns = patterns._replace(mean=patterns.mean - origin)

    def residual_sums(mean: Floats, cov: Floats) -> tuple[Floats, Floats, Floats]:
        """Return each pattern's precision, and its sums of r = precision·(x − mean) and of r·rᵀ."""
        precision = np.linalg.inv(restricted(cov, is_seen)) * is_pair_seen
        first = n[:, None] * (precision @ (patterns.mean - mean)[..., None])[..., 0]
        second = precision @ (patterns.about(mean) * is_pair_seen) @ precision
        return precision, first, second

    def update(mean: Floats, cov: Floats) -> tuple[Floats, Floats]:
        """Return the moments of the rows with each gap filled by its conditional distribution."""
        precision, first, second = residual_sums(mean, cov)
        shift = np.zeros(len(mean)) if "mean" in fixed else cov @ first.sum(axis=0) / n.sum()
        if "cov" in fixed:
            return mean + shift, cov
        excess = second.sum(axis=0) - np.tensordot(n, precision, 1)
        growth = cov @ excess @ cov / n.sum() - np.outer(shift, shift)
        return mean + shift, cov + growth

    if drawn_from is None:
        mean = fixed.get("mean", origin) - origin
        variances = (patterns.about(mean) * is_pair_seen).sum(axis=0).diagonal() / rows_with_both.diagonal()
        solution = iterate_em(update, mean, fixed.get("cov", np.diag(variances)), names)
    else:
        solution = iterate_em(update, drawn_from["mean"] - origin, drawn_from["cov"], names, ROUGH / np.sqrt(n.sum()))
    mean, cov = solution.params
    if solution.status == Status.CONVERGED:
        precision, first, second = residual_sums(mean, cov)
        log_determinants = np.linalg.slogdet(restricted(cov, is_seen)).logabsdet
        log_normaliser = n @ (log_determinants / 2 + is_seen.sum(axis=1) * LOG_SQRT_2PI)
        solution.loglik = -log_normaliser - (second * cov).sum() / 2
        solution.information = partial(gaussian_information, precision, n, n, first, second)
    solution.params = [mean + origin, cov]
    return solution


def unseen_columns(rows_with_both: Floats, names: Sequence[Label]) -> str:
    """Return the message for a group in which some column, or pair of columns, is never observed."""
    p, rows_with_each = len(names), rows_with_both.diagonal()
    if rows_with_each.all():
        i, j = divmod(int(rows_with_both.argmin()), p)
        cause = f"No row has both {names[i]!r} and {names[j]!r}"
    else:
        cause = f"Column {names[int(rows_with_each.argmin())]!r} is never observed"
    return f"{cause}, so the covariance cannot be determined."
