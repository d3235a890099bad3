"""The ordered list of ways to a posterior, which is the twin of the list of estimators.

The first method that supports the specification, and does not decline the prior or the data, finds the posterior.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from thetahat.errors import DataError
from thetahat.estimators.bayes import conjugate, defaults, linear, numerical, pooling, vector_conjugate, vector_search
from thetahat.estimators.bayes.pooled import Pooled
from thetahat.estimators.bayes.posterior import ParameterPosterior
from thetahat.estimators.bayes.priors import Prior, given_prior
from thetahat.estimators.modes import is_pooled
from thetahat.estimators.registry import maximum_likelihood
from thetahat.families.distribution import generator
from thetahat.families.traits import Response
from thetahat.models.likelihood import Likelihood
from thetahat.models.plain import PlainModel
from thetahat.models.problem import Problem
from thetahat.models.specification import Specification
from thetahat.typing import Ints

UNDRAWN = (
    "The posterior's draws are not available, since they are slow to make. Call predict() before saving, or save a "
    "posterior: th.posterior, or thetahat posterior --save."
)


@dataclass
class PosteriorRequest:
    """A problem whose posterior is wanted, and the whole prior that the methods for a family of one number share."""

    problem: Problem
    adjust_prior: Callable[[Prior], Prior] | None
    groups: Ints | slice
    may_walk: bool

    @cached_property
    def model_and_prior(self) -> tuple[Likelihood, Prior]:
        """The model, and a prior on every one of its free parameters."""
        model, prior = prior_of(self.problem)
        if not model.size:
            raise DataError(vector_conjugate.ALL_FIXED)
        if self.adjust_prior is not None:
            prior = self.adjust_prior(prior)
        return model, defaults.with_formula_defaults(prior, model, np.arange(len(model.n))[self.groups])

    @cached_property
    def shown_priors(self) -> dict[str, Any]:
        """Each parameter's prior, as the result reports it."""
        model, prior = self.model_and_prior
        only_group = 0 if self.problem.sample.keys is None else None
        return defaults.described(prior, model.names, only_group, is_mode=False)


class PosteriorMethod(ABC):
    """A way to find the posterior of some models."""

    is_conjugate: ClassVar[bool] = False  # whether a few numbers hold the posterior, so that it is cheap to keep

    @abstractmethod
    def supports(self, spec: Specification) -> bool:
        """Return whether the method is for this kind of model."""

    @abstractmethod
    def find(self, request: PosteriorRequest) -> ParameterPosterior | None:
        """Return the posterior, or None to leave it to the next method, as when the prior is not conjugate."""


class PooledGroups(PosteriorMethod):
    """Learns a prior from the groups, and allows for its uncertainty."""

    def supports(self, spec: Specification) -> bool:
        return is_pooled(spec)

    def find(self, request: PosteriorRequest) -> ParameterPosterior:
        problem = request.problem
        learnt = pooling.learn(problem)
        given_the_prior = parameter_posterior(problem.with_changes(prior=learnt.prior))
        groups_with_rows = int(np.count_nonzero(problem.sample.rows.n))
        return Pooled(given_the_prior, learnt.draws, learnt.groups, groups_with_rows, learnt.ess)


class ConjugateLabels(PosteriorMethod):
    """The categorical under a Dirichlet prior."""

    is_conjugate = True

    def supports(self, spec: Specification) -> bool:
        return spec.family.response is Response.LABELS

    def find(self, request: PosteriorRequest) -> ParameterPosterior:
        vector_conjugate.require_free_parameter(request.problem.spec)
        return vector_conjugate.dirichlet_posterior(request.problem)


class ConjugateVectors(PosteriorMethod):
    """The multivariate normal under a normal-inverse-Wishart prior."""

    is_conjugate = True

    def supports(self, spec: Specification) -> bool:
        return spec.family.response is Response.VECTOR and spec.is_normal

    def find(self, request: PosteriorRequest) -> ParameterPosterior | None:
        if not vector_conjugate.has_wishart_posterior(request.problem):
            return None
        return vector_conjugate.wishart_posterior(request.problem, maximum_likelihood)


class VectorSampling(PosteriorMethod):
    """Importance sampling, for any family of vectors."""

    def supports(self, spec: Specification) -> bool:
        return spec.family.response is Response.VECTOR

    def find(self, request: PosteriorRequest) -> ParameterPosterior:
        problem = request.problem
        vector_conjugate.require_free_parameter(problem.spec)
        if not request.may_walk:
            raise DataError(UNDRAWN)
        return vector_search.weighted_draws(problem, maximum_likelihood, generator(problem.spec.seed), request.groups)


class ScalarMethod(PosteriorMethod):
    """A method for a family of one number. Its posterior keeps the prior, for a later update."""

    @abstractmethod
    def given_prior(self, request: PosteriorRequest, prior: Prior) -> ParameterPosterior | None:
        """Return the posterior under the whole `prior`, or None if this method cannot find it."""

    def find(self, request: PosteriorRequest) -> ParameterPosterior | None:
        _, prior = request.model_and_prior
        posterior = self.given_prior(request, prior)
        if posterior is not None:
            posterior.terms = prior
        return posterior


class ConjugateScalar(ScalarMethod):
    """A family of one parameter under its conjugate prior: a beta, a gamma or an inverse gamma."""

    is_conjugate = True

    def supports(self, spec: Specification) -> bool:
        family = spec.family
        has_one_number = family.response is Response.NUMBER and len(family.params) == 1
        return has_one_number and family.conjugate is not None and not spec.formulas

    def given_prior(self, request: PosteriorRequest, prior: Prior) -> ParameterPosterior | None:
        return conjugate.scalar(request.problem, prior, request.shown_priors)


class GaussianLinear(ScalarMethod):
    """The Gaussian linear model under a flat or normal-inverse-gamma prior."""

    is_conjugate = True

    def supports(self, spec: Specification) -> bool:
        return spec.family.response is Response.NUMBER and linear.is_gaussian(spec)

    def given_prior(self, request: PosteriorRequest, prior: Prior) -> ParameterPosterior | None:
        return linear.linear(request.problem, prior, request.shown_priors)


class Sampling(ScalarMethod):
    """Quadrature, importance sampling or NUTS, for any family of one number."""

    def supports(self, spec: Specification) -> bool:
        return spec.family.response is Response.NUMBER

    def given_prior(self, request: PosteriorRequest, prior: Prior) -> ParameterPosterior:
        problem, (model, _) = request.problem, request.model_and_prior
        rng = generator(problem.spec.seed)
        return numerical.weighted_draws(
            problem, model, prior, request.shown_priors, rng, request.groups, request.may_walk
        )


METHODS: list[PosteriorMethod] = [
    PooledGroups(),
    ConjugateScalar(),
    GaussianLinear(),
    ConjugateLabels(),
    ConjugateVectors(),
    VectorSampling(),
    Sampling(),
]


def parameter_posterior(
    problem: Problem,
    adjust_prior: Callable[[Prior], Prior] | None = None,
    groups: Ints | slice = slice(None),
    may_walk: bool = True,
) -> ParameterPosterior:
    """Return the posterior of the parameters, by the first method that can find it.

    Args:
        problem: The model, its prior and the data.
        adjust_prior: Changes the completed prior. An update uses it to keep the earlier fit's data-scaled priors.
        groups: The groups to sample. A closed form covers all groups anyway.
        may_walk: Whether slow sampling is allowed: NUTS, or any sampling for a family of vectors.
    """
    request = PosteriorRequest(problem, adjust_prior, groups, may_walk)
    for method in METHODS:
        if method.supports(problem.spec) and (posterior := method.find(request)) is not None:
            return posterior
    raise DataError(f"No method finds the posterior of {problem.spec.family.name} with these arguments.")


def may_be_conjugate(spec: Specification) -> bool:
    """Return whether a conjugate method supports the model. It may yet decline the prior or the data."""
    return any(method.is_conjugate and method.supports(spec) for method in METHODS)


def is_quick(problem: Problem, group: int) -> bool:
    """Return whether a group's posterior has a closed form and is proper, without sampling anything to find out."""
    spec = problem.spec
    if spec.family.response is not Response.NUMBER:
        is_exact = vector_conjugate.is_exact(problem) and spec.prior != "flat"
        return is_exact and not parameter_posterior(problem).faults[group]
    model, prior = prior_of(problem)
    if not model.size:
        return False
    posterior = conjugate.scalar(problem, prior, {}) or linear.linear(problem, prior, {})
    return posterior is not None and not posterior.faults[group]


def prior_of(problem: Problem) -> tuple[Likelihood, Prior]:
    """Return a model in which every free parameter is a coordinate, and the user's prior completed with defaults."""
    spec, model = problem.spec, problem.model
    if model.nonsmooth:
        model = PlainModel(spec.family.smoothed, problem.sample, spec.fixed, spec.start)
    return model, defaults.completed(given_prior(spec.prior, model), model)
