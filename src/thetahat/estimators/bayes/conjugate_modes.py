"""The modes of the conjugate posteriors of labels and vectors: the Dirichlet, and the normal-inverse-Wishart.

Their standard errors are the posterior's standard deviations.
"""

import numpy as np
import scipy

from thetahat.estimators.bayes import shares, wishart
from thetahat.estimators.covariances import UnknownCovariance
from thetahat.estimators.direct.elliptical import count_entries
from thetahat.models.label_counts import counts_of
from thetahat.models.moments import moments
from thetahat.models.problem import Problem
from thetahat.optimize.estimates import Estimates, Status
from thetahat.typing import Bools, Floats

UNBOUNDED = "The posterior density is unbounded, so it has no mode. Try th.posterior."


def dirichlet_mode(problem: Problem) -> Estimates:
    """Return the categorical's probabilities at the mode, which are in proportion to the posterior's alpha − 1."""
    posterior, levels = shares.posterior(problem), len(problem.sample.labels)
    excess = posterior.alpha - 1
    p = excess / excess.sum(axis=1, keepdims=True)
    is_unbounded = ~(posterior.alpha >= 1).all(axis=1) | np.isnan(p[:, 0])
    p = np.where(is_unbounded[:, None], np.nan, p)
    loglik = scipy.special.xlogy(counts_of(problem.sample.rows, levels), p).sum(axis=1)
    estimates = as_estimates({"p": p}, posterior.moments()[1], loglik, levels - 1, is_unbounded)
    estimates.mark((p == 0).any(axis=1), Status.BOUNDARY, "Some labels have probability 0 at the mode.")
    return estimates


def wishart_mode(problem: Problem) -> Estimates:
    """Return the joint mode of a multivariate normal's mean and covariance: the scale divided by df + p + 2."""
    posterior, p = wishart.posterior(problem), len(problem.sample.labels)
    is_unbounded = posterior.faults != ""
    mean = np.where(is_unbounded[:, None], np.nan, posterior.posterior.mean)
    cov = posterior.posterior.scatter / (posterior.df + p + 2)[:, None, None]

    data = moments(problem.sample.rows)
    invertible = np.where(is_unbounded[:, None, None], np.eye(p), cov)
    squared_distance = np.linalg.solve(invertible, data.about(mean)).trace(axis1=1, axis2=2)
    loglik = -(squared_distance + data.n * np.linalg.slogdet(2 * np.pi * invertible).logabsdet) / 2
    params = {"mean": mean, "cov": np.where(is_unbounded[:, None, None], np.nan, cov)}
    return as_estimates(params, posterior.moments()[1], loglik, p + p * (p + 1) // 2, is_unbounded)


def as_estimates(
    params: dict[str, Floats], se: dict[str, Floats], loglik: Floats, free: int, is_unbounded: Bools
) -> Estimates:
    """Return a mode as estimates whose covariance is unknown."""
    cov = UnknownCovariance(len(loglik), size=sum(map(count_entries, params.values())))
    estimates = Estimates(np.full(len(loglik), Status.CONVERGED), params, se, cov, loglik, free)
    estimates.mark(is_unbounded, Status.NO_MAXIMUM, UNBOUNDED)
    return estimates
