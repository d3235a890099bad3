"""The noise of a regression with several responses, where its covariance has a structure."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.estimators.direct.structured import structured_estimates, verdicts, without_bias
from thetahat.optimize.estimates import Estimates, Status

if TYPE_CHECKING:
    from thetahat.models.problem import Problem
    from thetahat.typing import Floats


def fit_structured_noise(problem: Problem, squares: Floats, residual_df: Floats) -> Estimates:
    """Return the fit of a normal with the mean 0 to residuals that have these (groups, p, p) products."""
    structure, n, labels = problem.spec.structure, problem.sample.rows.n, problem.sample.labels
    assert structure is not None
    structure.check(len(labels))
    divisor = n if structure.is_maximum_likelihood else residual_df
    fitted = structure.fit(np.nan_to_num(squares / divisor[:, None, None]), residual_df)

    status, messages = verdicts(structure, fitted, residual_df, labels)
    params = {"mean": np.zeros((len(n), len(labels))), "cov": fitted.cov, **fitted.extras}
    loglik = n * fitted.mean_log_density(squares / n[:, None, None])
    if problem.spec.debias and structure.is_maximum_likelihood:
        params |= without_bias(fitted, n, residual_df)
    estimates = structured_estimates(structure, params, n, status, {"mean"}, fitted.free)
    estimates.loglik = np.where(status == Status.NO_MAXIMUM, np.inf, loglik)
    estimates.messages = messages
    return estimates
