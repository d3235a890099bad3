"""The Dirichlet, in matrix form."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from thetahat.data.rows import Rows
from thetahat.families.catalog.dirichlet import log_normaliser
from thetahat.models.moments import logarithms, moments
from thetahat.models.objective import Objective, packed
from thetahat.optimize.estimates import Estimates, Status
from thetahat.optimize.verdict import estimate


class _DirichletModel(Objective):
    """In the logarithms of alpha. The mean log shares are sufficient."""

    def __init__(self, rows: Rows) -> None:
        self.logs, self.n = moments(logarithms(rows)), rows.n
        self.size = self.logs.mean.shape[1]
        self.names, self.reach = [f"alpha[{i}]" for i in range(self.size)], np.full(self.size, 40.0)

    def sums(self, points: np.ndarray, groups: np.ndarray) -> np.ndarray:
        alpha, mean_log, special = np.exp(points), self.logs.mean[groups], scipy.special
        total = alpha.sum(axis=1, keepdims=True)
        gradient = alpha * (special.digamma(total) - special.digamma(alpha) + mean_log)
        hessian = special.zeta(2, total)[..., None] * alpha[:, None] * alpha[..., None]
        hessian += (gradient - alpha**2 * special.zeta(2, alpha))[..., None] * np.eye(self.size)
        value = log_normaliser(alpha) + ((alpha - 1) * mean_log).sum(axis=1)
        return self.n[groups, None] * packed(value, gradient, hessian)

    def starts(self, groups: np.ndarray) -> np.ndarray:
        geometric = np.exp(self.logs.mean[groups])
        total = (self.size - 1) / 2 / np.maximum(1 - geometric.sum(axis=1, keepdims=True), 1e-12)
        return np.log(0.1 + total * geometric)[None]

    def report(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.exp(points), np.exp(points)[..., None] * np.eye(self.size)


def dirichlet(rows: Rows, fixed: Mapping[str, Any]) -> Estimates:
    model = _DirichletModel(rows)
    if fixed:
        alpha, groups = np.tile(fixed["alpha"], (len(rows.n), 1)), np.arange(len(rows.n))
        loglik, no_error = model.sums(np.log(alpha), groups)[:, 0], 0 * alpha
        return Estimates(
            0 * groups,
            {"alpha": alpha},
            {"alpha": no_error},
            lambda g: no_error[g, None] * alpha[g, :, None],
            loglik,
            0,
        )
    result = estimate(model)
    params, se = ({"alpha": np.stack(list(each.values()), axis=1)} for each in (result.params, result.se))
    constant = (rows.n > 0) & ~model.logs.scatter.any(axis=(1, 2))
    result.mark(
        constant, Status.NO_MAXIMUM, "All the rows are equal. The likelihood grows without bound as alpha rises."
    )
    params["alpha"][constant], se["alpha"][constant], result.loglik[constant] = np.inf, np.nan, np.inf
    return replace(result, params=params, se=se)


def bias(params: Mapping[str, np.ndarray], fixed: Mapping[str, Any]) -> dict[str, Any]:
    """Cox and Snell's for one row. Alpha is the natural parameter, so only the normaliser's derivatives enter."""
    alpha, polygamma = params["alpha"], scipy.special.polygamma
    cov = np.linalg.inv(np.diag(polygamma(1, alpha)) - polygamma(1, alpha.sum()))
    skew = polygamma(2, alpha) * cov.diagonal() - polygamma(2, alpha.sum()) * cov.sum()
    return {"alpha": -cov @ skew / 2 * (not fixed)}
