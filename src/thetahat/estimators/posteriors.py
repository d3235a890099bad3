"""The ordered list of ways to a posterior, which is the twin of the list of estimators.

Unlike an estimator, a method may depend on the prior's form and on the data, so it is asked about a whole request.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from thetahat.errors import DataError
from thetahat.estimators.bayes import (
    augmentation,
    conjugate,
    defaults,
    label_normal,
    linear,
    many_levels,
    mixture_draws,
    mode,
    numerical,
    pooled,
    pooling,
    shares,
    vector_search,
    wishart,
)
from thetahat.estimators.bayes.posterior import ParameterPosterior, ShownPriors
from thetahat.estimators.bayes.priors import Prior, given_prior
from thetahat.estimators.modes import ALL_FIXED, is_pooled, require_free_parameter, with_learnt_prior
from thetahat.estimators.registry import maximum_likelihood
from thetahat.families.calls import generator
from thetahat.families.traits import Response
from thetahat.models.likelihood import Likelihood
from thetahat.models.plain import PlainModel
from thetahat.models.problem import Problem
from thetahat.models.specification import Specification
from thetahat.optimize.estimates import Estimates
from thetahat.typing import Ints

UNDRAWN = (
    "The posterior's draws are not available, since they are slow to make. Call predict() before saving, or save a "
    "posterior: th.posterior, or thetahat posterior --save."
)


@dataclass
class PosteriorRequest:
    """The arguments of `parameter_posterior`, and the prior that the methods for a family of one number share."""

    problem: Problem
    adjust_prior: Callable[[Prior], Prior] | None
    groups: Ints | slice
    may_walk: bool
    only_predicts: bool = False

    @cached_property
    def _completed(self) -> tuple[Likelihood, Prior]:
        return prior_of(self.problem)

    @property
    def model(self) -> Likelihood:
        """The likelihood, with every free parameter as a coordinate."""
        return self._completed[0]

    @cached_property
    def prior(self) -> Prior:
        """The prior of all the free parameters: the user's, and the defaults for the rest."""
        model, prior = self._completed
        if not model.size:
            raise DataError(ALL_FIXED)
        if self.adjust_prior is not None:
            prior = self.adjust_prior(prior)
        return defaults.with_formula_defaults(prior, model, np.arange(len(model.n))[self.groups])

    @property
    def shown_priors(self) -> ShownPriors:
        """Each parameter's prior, as the result reports it."""
        only_group = 0 if self.problem.sample.keys is None else None
        return defaults.described(self.prior, self.model.names, only_group, is_mode=False)


class PosteriorMethod(ABC):
    """A way to find the posterior of some models."""

    is_conjugate: ClassVar[bool] = False  # whether the prior is conjugate, which makes the posterior cheap to keep

    @abstractmethod
    def supports(self, spec: Specification) -> bool:
        """Return whether the method is for this kind of model."""

    def accepts(self, request: PosteriorRequest) -> bool:
        """Return whether the prior and the data of a supported model suit the method too."""
        return True

    @abstractmethod
    def find(self, request: PosteriorRequest) -> ParameterPosterior:
        """Return the posterior of a request that the method supports and accepts."""


class Pooling(PosteriorMethod):
    """Learns a prior from the groups, and allows for its uncertainty."""

    def supports(self, spec: Specification) -> bool:
        return is_pooled(spec)

    def find(self, request: PosteriorRequest) -> ParameterPosterior:
        if pooling.is_conjugate(request.problem):
            return pooled.posterior(request.problem, parameter_posterior)
        return parameter_posterior(with_learnt_prior(request.problem), None, request.groups, request.may_walk)


class ConjugateScalar(PosteriorMethod):
    """A family of one parameter under its conjugate prior: a beta, a gamma or an inverse gamma."""

    is_conjugate = True

    def supports(self, spec: Specification) -> bool:
        return spec.family.conjugate is not None and not spec.formulas

    def accepts(self, request: PosteriorRequest) -> bool:
        return conjugate.supports(request.problem, request.prior)

    def find(self, request: PosteriorRequest) -> ParameterPosterior:
        return conjugate.posterior(request.problem, request.prior, request.shown_priors)


class GaussianLinear(PosteriorMethod):
    """The Gaussian linear model under a flat or normal-inverse-gamma prior."""

    is_conjugate = True

    def supports(self, spec: Specification) -> bool:
        return linear.is_gaussian(spec)

    def accepts(self, request: PosteriorRequest) -> bool:
        return linear.supports(request.problem, request.prior)

    def find(self, request: PosteriorRequest) -> ParameterPosterior:
        return linear.posterior(request.problem, request.prior, request.shown_priors)


class DirichletShares(PosteriorMethod):
    """The categorical under a Dirichlet prior."""

    is_conjugate = True

    def supports(self, spec: Specification) -> bool:
        return spec.family.response is Response.LABELS

    def accepts(self, request: PosteriorRequest) -> bool:
        return shares.supports(request.problem)

    def find(self, request: PosteriorRequest) -> ParameterPosterior:
        require_free_parameter(request.problem.spec)
        return shares.posterior(request.problem)


class MatrixNormal(PosteriorMethod):
    """A regression with several responses: exact from complete rows, and otherwise by data augmentation."""

    is_conjugate = True

    def supports(self, spec: Specification) -> bool:
        return spec.has_several_responses

    def find(self, request: PosteriorRequest) -> ParameterPosterior:
        from thetahat.estimators.bayes import matrix_normal, regression_augmentation

        if request.problem.spec.structure is not None:  # only a fit's predict comes here
            from thetahat.estimators.bayes import structured_regression

            return structured_regression.posterior(request.problem)
        method = regression_augmentation if request.problem.cross_products.has_gaps else matrix_normal
        return method.posterior(request.problem)


class Wishart(PosteriorMethod):
    """The multivariate normal under a normal-inverse-Wishart prior, from complete rows."""

    is_conjugate = True

    def supports(self, spec: Specification) -> bool:
        return wishart.has_normal_rows(spec.family)

    def accepts(self, request: PosteriorRequest) -> bool:
        return wishart.supports(request.problem)

    def find(self, request: PosteriorRequest) -> ParameterPosterior:
        return wishart.posterior(request.problem)


class DataAugmentation(PosteriorMethod):
    """The same model and prior from rows with gaps, by a Gibbs sampler that fills them in."""

    def supports(self, spec: Specification) -> bool:
        return wishart.has_normal_rows(spec.family)

    def accepts(self, request: PosteriorRequest) -> bool:
        return augmentation.supports(request.problem)

    def find(self, request: PosteriorRequest) -> ParameterPosterior:
        return augmentation.posterior(request.problem)


class VectorSampling(PosteriorMethod):
    """Importance sampling, for any family of vectors."""

    def supports(self, spec: Specification) -> bool:
        return spec.family.response is Response.VECTOR

    def find(self, request: PosteriorRequest) -> ParameterPosterior:
        problem = request.problem
        require_free_parameter(problem.spec)
        if not request.may_walk:
            raise DataError(UNDRAWN)
        return vector_search.weighted_draws(problem, maximum_likelihood, generator(problem.spec.seed), request.groups)


class Sampling(PosteriorMethod):
    """Importance sampling, and NUTS where that fails, for any family of one number."""

    def supports(self, spec: Specification) -> bool:
        return spec.family.response is Response.NUMBER

    def find(self, request: PosteriorRequest) -> ParameterPosterior:
        problem, prior, rng = request.problem, request.prior, generator(request.problem.spec.seed)
        posterior = numerical.weighted_draws(
            problem,
            request.model,
            prior,
            request.shown_priors,
            rng,
            request.groups,
            request.may_walk,
            request.only_predicts,
        )
        posterior.terms = prior
        return posterior


METHODS: list[PosteriorMethod] = [
    Pooling(),
    ConjugateScalar(),
    GaussianLinear(),
    DirichletShares(),
    MatrixNormal(),
    Wishart(),
    DataAugmentation(),
    VectorSampling(),
    Sampling(),
]


def choose_method(request: PosteriorRequest) -> PosteriorMethod:
    """Return the first method that supports the model, and accepts its prior and its data."""
    spec = request.problem.spec
    for method in METHODS:
        if method.supports(spec) and method.accepts(request):
            return method
    raise DataError(f"No method finds the posterior of {spec.family.name} with these arguments.")


def parameter_posterior(
    problem: Problem,
    adjust_prior: Callable[[Prior], Prior] | None = None,
    groups: Ints | slice = slice(None),
    may_walk: bool = True,
    only_predicts: bool = False,
) -> ParameterPosterior:
    """Return the posterior of the parameters.

    Args:
        problem: The model, its prior and the data.
        adjust_prior: Changes the completed prior. An update uses it to keep the earlier fit's data-scaled priors.
        groups: The groups to sample. A closed form covers all groups anyway.
        may_walk: Whether slow sampling is allowed: NUTS, or importance sampling for a family of vectors.
        only_predicts: Whether it is for a predictive alone, which needs fewer draws than an interval.
    """
    request = PosteriorRequest(problem, adjust_prior, groups, may_walk, only_predicts)
    return choose_method(request).find(request)


def posterior_of_fit(problem: Problem, estimates: Estimates, groups: Ints, may_walk: bool = True) -> ParameterPosterior:
    """Return the posterior with which a fit predicts. A mixture's leaves out its spare components."""
    if many_levels.is_needed(problem, estimates):
        return many_levels.posterior(problem, estimates)
    if label_normal.is_needed(problem):
        request = PosteriorRequest(problem, None, groups, may_walk)
        if mode.is_smooth(request.prior, request.model):
            return label_normal.posterior(problem, request.prior, estimates, groups)
    solve = partial(parameter_posterior, may_walk=may_walk, only_predicts=problem.spec.prior is None)
    return mixture_draws.of_fit(problem, estimates, groups, solve)


def may_be_conjugate(spec: Specification) -> bool:
    """Return whether a conjugate method supports the model. It may yet refuse the prior or the data."""
    return any(method.is_conjugate and method.supports(spec) for method in METHODS)


def is_quick(problem: Problem, group: int) -> bool:
    """Return whether one group's posterior is conjugate and proper. Nothing is sampled to find that out."""
    spec = problem.spec
    if not may_be_conjugate(spec) or (spec.family.response is not Response.NUMBER and spec.prior == "flat"):
        return False
    request = PosteriorRequest(problem, None, np.array([group]), may_walk=False)
    method = choose_method(request)
    return method.is_conjugate and not method.find(request).faults[group]


def prior_of(problem: Problem) -> tuple[Likelihood, Prior]:
    """Return a model in which every free parameter is a coordinate, and the user's prior completed with defaults."""
    spec, model = problem.spec, problem.model
    if model.nonsmooth:
        model = PlainModel(spec.family.smoothed, problem.sample, spec.fixed, spec.start)
    return model, defaults.completed(given_prior(spec.prior, model), model)
