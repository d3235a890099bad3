"""The exact posterior of the probabilities of labels: a Dirichlet prior, plus each label's count."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from thetahat.errors import DataError
from thetahat.estimators.bayes.conjugate import member
from thetahat.estimators.bayes.posterior import ByParameter, ParameterPosterior, PosteriorMoments
from thetahat.families.catalog.dirichlet import dirichlet
from thetahat.families.kl import log_normaliser
from thetahat.families.labelled import arranged
from thetahat.families.multivariate import AnyDistribution, Multivariate
from thetahat.families.text import distribution_from
from thetahat.families.traits import Response
from thetahat.models.label_counts import counts_of
from thetahat.typing import Floats, Ints

if TYPE_CHECKING:
    from thetahat.estimators.predictions import Conditions
    from thetahat.families.parametric import Parametric
    from thetahat.models.problem import Problem

JEFFREYS_ALPHA, FLAT_ALPHA = 0.5, 1.0


def supports(problem: Problem) -> bool:
    """Return whether the family gives each label a probability of its own. Its prior must then be a Dirichlet."""
    family = problem.spec.family
    return family.response == Response.LABELS and family.is_saturated


def posterior(problem: Problem) -> DirichletPosterior:
    """Add each group's counts to the prior's alpha."""
    prior_alpha = _prior_alpha(problem)
    alpha = prior_alpha + counts_of(problem.sample.rows, len(prior_alpha))
    faults = np.full(len(alpha), "", object)
    return DirichletPosterior(problem, faults, alpha, prior_alpha, priors={"p": dirichlet(prior_alpha)})


def _prior_alpha(problem: Problem) -> Floats:
    """Return the alpha of the prior that the user gave, or of Jeffreys', in the order of the labels."""
    prior, labels = problem.spec.prior, problem.sample.labels
    if isinstance(prior, Mapping) and list(prior) == ["p"]:
        prior = prior["p"]
    if prior is None:
        return np.full(len(labels), JEFFREYS_ALPHA)
    if prior == "flat":
        return np.full(len(labels), FLAT_ALPHA)
    given = distribution_from(prior) if isinstance(prior, str) else prior
    if (
        isinstance(given, Multivariate)
        and given.family is dirichlet
        and np.shape(given.params["alpha"]) == (len(labels),)
    ):
        return arranged(np.asarray(given.params["alpha"]), given.columns, labels, "The prior of p")
    raise DataError(f"The prior of p must be a dirichlet with one number for each label: {labels}.")


@dataclass(eq=False)
class DirichletPosterior(ParameterPosterior):
    """A Dirichlet posterior of the probabilities `p` of the labels."""

    alpha: Floats  # (groups, labels)
    prior_alpha: Floats | None = None  # (labels,); only the evidence needs it

    def _log_evidence(self) -> Floats:
        if self.prior_alpha is None:
            return super()._log_evidence()
        return log_normaliser(self.prior_alpha) - log_normaliser(self.alpha)

    def each_share(self, groups: Ints | int | slice = slice(None)) -> Parametric:
        """Return the beta distribution of each label's probability, as (groups, labels)."""
        alpha = self.alpha[groups]
        return member("beta", alpha, alpha.sum(axis=-1, keepdims=True) - alpha)

    def moments(self) -> PosteriorMoments:
        shares = self.each_share()
        return PosteriorMoments({"p": shares.first_moment()}, {"p": np.sqrt(shares.central_moment())})

    def draws(self, count: int, groups: Ints, rng: np.random.Generator) -> ByParameter:
        return {"p": dirichlet(self.alpha[groups]).sample(count, rng)}

    def quantile(self, name: str, p: Floats, groups: Ints) -> Floats:
        return self.each_share(groups).inverse_cdf(p[:, None, None])

    def marginal(self, at: Conditions) -> AnyDistribution:
        return self.problem.spec.family.make({"p": self.each_share(at.groups).mean()}, self.problem.sample.labels)
