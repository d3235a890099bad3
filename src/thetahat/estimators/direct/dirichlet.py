"""The Dirichlet's maximum-likelihood estimate, by Newton's method with derivatives in matrix form."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import scipy

from thetahat.data.rows import Rows
from thetahat.estimators.covariances import DiagonalCovariance
from thetahat.families.kl import log_normaliser
from thetahat.models.moments import logarithms, moments
from thetahat.models.objective import Objective, Packed, packed, value_of
from thetahat.optimize.estimates import Estimates, Status
from thetahat.optimize.verdict import find_maximum
from thetahat.typing import Floats, Ints, Numbers

ALL_EQUAL = "All the rows are equal. The likelihood grows without bound as alpha rises."
LOG_REACH = 40.0  # beyond e⁴⁰ an alpha counts as infinite


class DirichletLikelihood(Objective):
    """The log-likelihood in the logarithms of alpha. The mean logarithms of the shares are sufficient for it."""

    def __init__(self, rows: Rows) -> None:
        self.logs = moments(logarithms(rows))
        self.n = rows.n
        self.size = self.logs.mean.shape[1]
        self.names = [f"alpha[{i}]" for i in range(self.size)]
        self.reach = np.full(self.size, LOG_REACH)

    def sums(self, points: Floats, groups: Ints) -> Packed:
        alpha, mean_log = np.exp(points), self.logs.mean[groups]
        total = alpha.sum(axis=1, keepdims=True)
        value = log_normaliser(alpha) + ((alpha - 1) * mean_log).sum(axis=1)
        gradient = alpha * (scipy.special.digamma(total) - scipy.special.digamma(alpha) + mean_log)
        hessian = _trigamma(total)[..., None] * alpha[:, None] * alpha[..., None]
        hessian += (gradient - alpha**2 * _trigamma(alpha))[..., None] * np.eye(self.size)
        return self.n[groups, None] * packed(value, gradient, hessian)

    def starts(self, groups: Ints) -> Floats:
        """Return one start. For a large total of alpha, the geometric means fall short of 1 by (k − 1) / 2·total."""
        geometric_means = np.exp(self.logs.mean[groups])
        shortfall = np.maximum(1 - geometric_means.sum(axis=1, keepdims=True), 1e-12)
        total = (self.size - 1) / 2 / shortfall
        return np.log(0.1 + total * geometric_means)[None]

    def report(self, points: Floats) -> tuple[Floats, Floats]:
        alpha = np.exp(points)
        return alpha, alpha[..., None] * np.eye(self.size)


def _trigamma(x: Floats) -> Floats:
    return scipy.special.zeta(2, x)


def fit_dirichlet(rows: Rows, fixed: Mapping[str, Numbers]) -> Estimates:
    """Return each group's `alpha`, as (groups, columns), unless it is fixed."""
    model, count = DirichletLikelihood(rows), len(rows.n)
    if fixed:
        alpha = np.tile(fixed["alpha"], (count, 1))
        loglik = value_of(model.sums(np.log(alpha), np.arange(count)))
        status, no_errors = np.full(count, Status.CONVERGED), np.zeros(alpha.shape)
        return Estimates(status, {"alpha": alpha}, {"alpha": no_errors}, DiagonalCovariance(no_errors), loglik, free=0)

    estimates = find_maximum(model)
    alpha = np.column_stack([*estimates.params.values()])
    errors = np.column_stack([*estimates.se.values()])
    is_constant = (rows.n > 0) & ~model.logs.scatter.any(axis=(1, 2))
    estimates.mark(is_constant, Status.NO_MAXIMUM, ALL_EQUAL)
    alpha[is_constant] = np.inf
    errors[is_constant] = np.nan
    estimates.loglik[is_constant] = np.inf
    return replace(estimates, params={"alpha": alpha}, se={"alpha": errors})


def dirichlet_bias(params: Mapping[str, Floats], fixed: Mapping[str, Numbers]) -> dict[str, Numbers]:
    """Return n times the first-order bias of one group's alpha (Cox and Snell, 1968).

    Alpha is the natural parameter, so only the derivatives of the normalising constant enter.
    """
    alpha, polygamma = params["alpha"], scipy.special.polygamma
    if fixed:
        return {"alpha": np.zeros(alpha.shape)}
    cov = np.linalg.inv(np.diag(polygamma(1, alpha)) - polygamma(1, alpha.sum()))
    skew = polygamma(2, alpha) * cov.diagonal() - polygamma(2, alpha.sum()) * cov.sum()
    return {"alpha": -cov @ skew / 2}
