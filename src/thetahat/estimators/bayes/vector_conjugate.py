"""Conjugate priors for labels and vectors: the Dirichlet, and the normal-inverse-Wishart."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.estimators.bayes import conjugate, wishart
from thetahat.estimators.covariances import UnknownCovariance
from thetahat.estimators.direct.categorical import counts_of
from thetahat.estimators.direct.elliptical import count_entries
from thetahat.estimators.vectors import require_fixed_shapes
from thetahat.families.distribution import generator
from thetahat.families.joint import NormalInverseWishart
from thetahat.families.labelled import arranged
from thetahat.families.text import distribution_from
from thetahat.families.traits import Response
from thetahat.models.moments import moments
from thetahat.models.problem import Problem
from thetahat.models.specification import Specification
from thetahat.optimize.estimates import Estimates, Status
from thetahat.typing import Bools, Floats

ALL_FIXED = "Every parameter is fixed, so there is no prior or posterior."
UNBOUNDED = "The posterior density is unbounded, so it has no mode. Try th.posterior."
JEFFREYS_ALPHA, FLAT_ALPHA = 0.5, 1.0


def require_free_parameter(spec: Specification) -> None:
    """Refuse a family of labels or vectors whose parameters are all fixed."""
    if spec.fixed.keys() == spec.family.params.keys():
        raise DataError(ALL_FIXED)


def has_wishart_posterior(problem: Problem) -> bool:
    """Return whether a multivariate normal's prior is conjugate: a joint one, or the default for a known mean."""
    spec = problem.spec
    if [*spec.fixed] == ["mean"] and spec.prior is None:
        return is_complete(problem)
    return not (spec.fixed or isinstance(spec.prior, Mapping) or spec.prior == "flat")


def is_complete(problem: Problem) -> bool:
    """Return whether no row has a missing cell."""
    rows = problem.sample.rows
    return problem.spec.selection.missing != "use" or bool(np.isfinite(moments(rows).scatter[rows.n > 0]).all())


def is_exact(problem: Problem) -> bool:
    """Return whether the posterior has a closed form."""
    spec = problem.spec
    require_free_parameter(spec)
    if spec.family.response is Response.LABELS:
        return True
    return spec.is_normal and has_wishart_posterior(problem) and is_complete(problem)


def _given_prior(spec: Specification) -> object:
    """Return the prior as None, "flat", or whatever distribution the user gave, which is yet to be checked."""
    prior = spec.prior
    if isinstance(prior, Mapping) and [*prior] == ["p"]:
        prior = prior["p"]
    return distribution_from(prior) if isinstance(prior, str) and prior != "flat" else prior


def dirichlet_posterior(problem: Problem) -> conjugate.Shares:
    """Return the posterior of the categorical's probabilities. The default prior is Jeffreys'."""
    prior, labels = _given_prior(problem.spec), problem.sample.labels
    if prior is None or prior == "flat":
        return conjugate.Shares(problem, np.full(len(labels), JEFFREYS_ALPHA if prior is None else FLAT_ALPHA))
    from thetahat.families.catalog.dirichlet import Dirichlet

    if not isinstance(prior, Dirichlet) or prior.params["alpha"].shape != (len(labels),):
        raise DataError(f"The prior of p must be a dirichlet with one number for each label: {labels}.")
    return conjugate.Shares(problem, arranged(prior.params["alpha"], prior.columns, labels, "The prior of p"))


def wishart_posterior(
    problem: Problem, maximum_likelihood: Callable[[Problem], Estimates]
) -> wishart.Wishart | wishart.Augmented:
    """Return the multivariate normal's posterior: exact for complete rows, and by data augmentation with gaps."""
    prior, width = _given_prior(problem.spec), len(problem.sample.labels)
    if not (prior is None or (isinstance(prior, NormalInverseWishart) and len(prior.mean) == width)):
        raise DataError(f"The prior of a multivariate_normal must be a normal_inverse_wishart in {width} dimensions.")
    require_fixed_shapes(problem)
    data = moments(problem.sample.rows)
    if np.isfinite(data.scatter[data.n > 0]).all():
        data = data._replace(mean=np.nan_to_num(data.mean), scatter=np.nan_to_num(data.scatter))  # of empty groups
        return wishart.Wishart(problem, prior, data)
    start = maximum_likelihood(problem).params
    if prior is not None:  # which stands in where the likelihood has no maximum
        start = {
            "mean": np.where(np.isnan(start["mean"]), prior.mean, start["mean"]),
            "cov": np.where(np.isnan(start["cov"]), prior.scale, start["cov"]),
        }
    return wishart.Augmented(problem, prior, start, generator(problem.spec.seed))


def conjugate_mode(problem: Problem, maximum_likelihood: Callable[[Problem], Estimates]) -> Estimates:
    """Return the mode of a posterior that `is_exact`. The standard errors are the posterior's sds."""
    if problem.spec.family.response is Response.LABELS:
        return _dirichlet_mode(problem, maximum_likelihood)
    return _wishart_mode(problem, maximum_likelihood)


def _dirichlet_mode(problem: Problem, maximum_likelihood: Callable[[Problem], Estimates]) -> Estimates:
    """Return the probabilities in proportion to alpha − 1."""
    posterior = dirichlet_posterior(problem)
    excess = posterior.alpha - 1
    p = excess / excess.sum(axis=1, keepdims=True)
    is_unbounded = ~(posterior.alpha >= 1).all(axis=1) | np.isnan(p[:, 0])
    p = np.where(is_unbounded[:, None], np.nan, p)
    counts = counts_of(problem.sample.rows, len(problem.sample.labels))
    loglik = scipy.special.xlogy(counts, p).sum(axis=1)
    estimates = _as_mode(maximum_likelihood(problem), {"p": p}, posterior.moments()[1], loglik, is_unbounded)
    estimates.mark((p == 0).any(axis=1), Status.BOUNDARY, "Some labels have probability 0 at the mode.")
    return estimates


def _wishart_mode(problem: Problem, maximum_likelihood: Callable[[Problem], Estimates]) -> Estimates:
    """Return the joint mode of the mean and the covariance, whose scatter is divided by df + width + 2."""
    posterior, width = wishart_posterior(problem, maximum_likelihood), len(problem.sample.labels)
    assert isinstance(posterior, wishart.Wishart)
    is_unbounded = posterior.faults != ""
    mean = np.where(is_unbounded[:, None], np.nan, posterior.posterior.mean)
    cov = posterior.posterior.scatter / (posterior.df + width + 2)[:, None, None]

    data = moments(problem.sample.rows)
    invertible = np.where(is_unbounded[:, None, None], np.eye(width), cov)
    squared_distance = np.linalg.solve(invertible, data.about(mean)).trace(axis1=1, axis2=2)
    loglik = -(squared_distance + data.n * np.linalg.slogdet(2 * np.pi * invertible)[1]) / 2
    params = {"mean": mean, "cov": np.where(is_unbounded[:, None, None], np.nan, cov)}
    return _as_mode(maximum_likelihood(problem), params, posterior.moments()[1], loglik, is_unbounded)


def _as_mode(
    plain: Estimates, params: dict[str, Floats], se: dict[str, Floats], loglik: Floats, is_unbounded: Bools
) -> Estimates:
    """Return a mode in the shape of the `plain` maximum-likelihood estimates. Its covariance is unknown."""
    estimates = replace(
        plain,
        status=np.full_like(plain.status, Status.CONVERGED),
        params=params,
        se=se,
        loglik=loglik,
        messages=None,
        cov=UnknownCovariance(len(loglik), sum(map(count_entries, params.values()))),
    )
    estimates.mark(is_unbounded, Status.NO_MAXIMUM, UNBOUNDED)
    return estimates
