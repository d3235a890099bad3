"""The categorical's maximum-likelihood estimate: each label's share of the rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from thetahat.data.rows import Rows
from thetahat.estimators.covariances import DiagonalCovariance
from thetahat.models.label_counts import counts_of
from thetahat.optimize.covariance import LazyCovariance
from thetahat.optimize.estimates import Estimates, Status
from thetahat.typing import Floats, Ints, Numbers


@dataclass(eq=False)
class MultinomialCovariance(LazyCovariance):
    """(diag(p) − p·pᵀ) / n, for shares `p` as (groups, levels) of totals `n` as (groups, 1)."""

    p: Floats
    n: Floats

    def compute(self, groups: Ints) -> Floats:
        p = self.p[groups]
        return (p / self.n[groups])[:, :, None] * (np.eye(p.shape[1]) - p[:, None])


def fit_categorical(rows: Rows, levels: int, fixed: Mapping[str, Numbers]) -> Estimates:
    """Return each group's probabilities `p`, as (groups, levels), unless they are fixed."""
    counts, n = counts_of(rows, levels), rows.n[:, None]
    p = np.zeros(counts.shape) + fixed["p"] if fixed else counts / n
    status = np.full(len(n), Status.CONVERGED)
    loglik = np.where(counts > 0, counts * np.log(p), 0).sum(axis=1)
    if fixed:
        no_errors = np.where(n > 0, np.zeros(p.shape), np.nan)
        return Estimates(status, {"p": p}, {"p": no_errors}, DiagonalCovariance(no_errors), loglik, free=0)
    errors = np.sqrt(p * (1 - p) / n)
    estimates = Estimates(status, {"p": p}, {"p": errors}, MultinomialCovariance(len(n), p, n), loglik, levels - 1)
    estimates.mark((p == 0).any(axis=1), Status.BOUNDARY, "Some labels never occur, so their probability is 0.")
    return estimates
