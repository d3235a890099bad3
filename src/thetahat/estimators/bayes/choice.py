"""Chooses how a posterior, or the mode of a vector family's, is found."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.estimators.bayes import conjugate, defaults, linear, numerical, pooling, vector_search, wishart
from thetahat.estimators.bayes.pooled import Pooled
from thetahat.estimators.bayes.posterior import ParameterPosterior
from thetahat.estimators.bayes.priors import Prior, given_prior
from thetahat.estimators.direct import vectors
from thetahat.estimators.direct.categorical import counts_of
from thetahat.families.distribution import generator
from thetahat.families.joint import NormalInverseWishart
from thetahat.families.labelled import arranged
from thetahat.families.text import distribution_from
from thetahat.models.moments import moments
from thetahat.models.plain import PlainModel
from thetahat.models.problem import Problem
from thetahat.optimize.estimates import Estimates, Status

ALL_FIXED = "Every parameter is fixed, so there is no prior or posterior."
UNDRAWN = (
    "The posterior's draws are not available, since they are slow to make. Call predict() before saving, or save a "
    "posterior: th.posterior, or thetahat posterior --save."
)


def prior_of(problem: Problem) -> tuple[Any, Prior]:
    """The model whose every parameter is a coordinate, and the whole prior on it."""
    spec, model = problem.spec, problem.model
    if model.nonsmooth:
        model = PlainModel(spec.family.smoothed, problem.sample, spec.fixed, spec.start)
    return model, defaults.completed(given_prior(spec.prior, model), model)


def parameter_posterior(
    problem: Problem, kept: Any = None, groups: Any = slice(None), may_walk: bool = True
) -> ParameterPosterior:
    """`kept` is a function that puts an earlier fit's data-scaled priors in the place of these. Only the `groups`
    are sampled, and only with `may_walk` by NUTS, or at all if the parameters are vectors."""
    spec = problem.spec
    if isinstance(spec.prior, str) and spec.prior == "pooled":
        learnt, count = pooling.learn(problem), int(np.count_nonzero(problem.sample.rows.n))
        return Pooled(
            parameter_posterior(problem.with_changes(prior=learnt.prior)),
            learnt.draws,
            learnt.groups,
            count,
            learnt.ess,
        )
    if spec.family.response != "number":
        if _is_conjugate(problem):
            return _of_vectors(problem)
        if not may_walk:
            raise DataError(UNDRAWN)
        return vector_search.weighted_draws(problem, generator(spec.seed), groups)
    model, prior = prior_of(problem)
    if not model.size:
        raise DataError(ALL_FIXED)
    prior = kept(prior) if kept else prior
    prior = defaults.with_formula_defaults(prior, model, np.arange(len(model.n))[groups])
    shown = defaults.described(prior, model.names, 0 if problem.sample.keys is None else None, is_mode=False)
    found = _exact(problem, prior, shown)
    found = found or numerical.weighted_draws(problem, model, prior, shown, generator(spec.seed), groups, may_walk)
    found.terms = prior
    return found


def _exact(problem: Problem, prior: Prior, shown: dict[str, Any]) -> ParameterPosterior | None:
    return conjugate.scalar(problem, prior, shown) or linear.linear(problem, prior, shown)


def is_quick(problem: Problem, group: int) -> bool:
    """Whether a fit's posterior exists and is exact."""
    if problem.spec.family.response != "number":
        return _is_exact(problem) and problem.spec.prior != "flat" and not _of_vectors(problem).faults[group]
    model, prior = prior_of(problem)
    found = _exact(problem, prior, {}) if model.size else None
    return found is not None and not found.faults[group]


def _is_conjugate(problem: Problem) -> bool:
    """Of a vector family."""
    spec = problem.spec
    if spec.fixed.keys() == spec.family.params.keys():
        raise DataError(ALL_FIXED)
    if spec.family.name == "multivariate_normal" and [*spec.fixed] == ["mean"] and spec.prior is None:
        return _is_complete(problem)
    is_joint = not (spec.fixed or isinstance(spec.prior, Mapping) or spec.prior == "flat")
    return spec.family.name == "categorical" or (spec.family.name == "multivariate_normal" and is_joint)


def _is_exact(problem: Problem) -> bool:
    return _is_conjugate(problem) and _is_complete(problem)


def _is_complete(problem: Problem) -> bool:
    rows = problem.sample.rows
    return problem.spec.selection.missing != "use" or bool(np.isfinite(moments(rows).scatter[rows.n > 0]).all())


def _of_vectors(problem: Problem) -> Any:
    spec, sample, name = problem.spec, problem.sample, problem.spec.family.name
    prior, size = spec.prior, len(sample.labels)
    prior = prior["p"] if isinstance(prior, Mapping) and [*prior] == ["p"] else prior
    prior = distribution_from(prior) if isinstance(prior, str) and prior != "flat" else prior
    if name == "categorical":
        if prior is None or prior == "flat":
            return conjugate.Shares(problem, np.full(size, 1.0 if prior else 0.5))
        if getattr(prior, "name", "") != "dirichlet" or prior.params["alpha"].shape != (size,):
            raise DataError(f"The prior of p must be a dirichlet with one number for each label: {sample.labels}.")
        return conjugate.Shares(
            problem, arranged(prior.params["alpha"], prior.columns, sample.labels, "The prior of p")
        )
    if not (prior is None or (isinstance(prior, NormalInverseWishart) and len(prior.mean) == size)):
        raise DataError(f"The prior of a multivariate_normal must be a normal_inverse_wishart in {size} dimensions.")
    if spec.fixed:
        vectors.estimate(spec.family, sample, spec.fixed, False, False)  # refuses a mean of the wrong shape
    data = moments(sample.rows)
    if np.isfinite(data.scatter[data.n > 0]).all():
        return wishart.Wishart(
            problem, prior, data._replace(mean=np.nan_to_num(data.mean), scatter=np.nan_to_num(data.scatter))
        )
    first = vectors.estimate(spec.family, sample, {}, False, spec.selection.missing == "use").params
    if prior:
        first = {
            name: np.where(np.isnan(first[name]), own, first[name])
            for name, own in (("mean", prior.mean), ("cov", prior.scale))
        }
    return wishart.Augmented(problem, prior, first, generator(spec.seed))


def mode_of_vectors(problem: Problem) -> Estimates:
    """Under a conjugate prior, with the posterior's sds for errors."""
    spec, sample = problem.spec, problem.sample
    if spec.prior == "flat":
        return vectors.estimate(spec.family, sample, spec.fixed, False, spec.selection.missing == "use")
    if not _is_exact(problem):
        return vector_search.mode(problem)
    found = _of_vectors(problem)
    if spec.family.name == "categorical":
        params = {"p": (found.alpha - 1) / (found.alpha - 1).sum(axis=1, keepdims=True)}
        failed = ~(found.alpha >= 1).all(axis=1) | np.isnan(params["p"][:, 0])
    else:
        params = {
            "mean": found.posterior.mean,
            "cov": found.posterior.scatter / (found.df + len(sample.labels) + 2)[:, None, None],
        }
        failed = found.faults != ""
    plain = vectors.estimate(spec.family, sample, {}, False, False)
    usable = {
        name: np.where(failed.reshape(-1, *[1] * (value.ndim - 1)), np.nan, value) for name, value in params.items()
    }
    if "p" in params:
        loglik = scipy.special.xlogy(counts_of(sample.rows, len(sample.labels)), usable["p"]).sum(axis=1)
    else:
        data, cov = moments(sample.rows), np.where(failed[:, None, None], np.eye(len(sample.labels)), params["cov"])
        distance = np.linalg.solve(cov, data.about(usable["mean"])).trace(axis1=1, axis2=2)
        loglik = -(distance + data.n * np.linalg.slogdet(2 * np.pi * cov)[1]) / 2
    result = replace(
        plain,
        status=0 * plain.status,
        params=usable,
        se=found.moments()[1],
        loglik=loglik,
        messages=None,
        cov=lambda groups: np.nan * plain.cov(groups),
    )
    result.mark(
        np.any(params.get("p", np.ones((len(failed), 1))) == 0, axis=1),
        Status.BOUNDARY,
        "Some labels have probability 0 at the mode.",
    )
    result.mark(failed, Status.NO_MAXIMUM, "The posterior density is unbounded, so it has no mode. Try th.posterior.")
    return result
