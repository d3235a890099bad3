"""The exact posterior of a family with one parameter and a conjugate prior.

Each such prior is worth two counts, to which the data adds its own:

    prior           rows                                first count     second count
    beta            successes in trials                 successes       failures
    gamma           Poisson counts                      events          exposure
    inverse gamma   exponential times, censored or not  events          total time
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from thetahat.estimators.bayes.posterior import (
    ByParameter,
    ParameterPosterior,
    PosteriorMoments,
    improper_unless,
    nan_where_faulty,
)
from thetahat.families import catalog
from thetahat.families.family import Family
from thetahat.families.parametric import Parametric
from thetahat.families.traits import Conjugate
from thetahat.models.plain import PlainModel
from thetahat.typing import Floats, Ints, Numbers

if TYPE_CHECKING:
    from thetahat.estimators.bayes.posterior import ShownPriors
    from thetahat.estimators.bayes.priors import Prior
    from thetahat.estimators.predictions import Conditions
    from thetahat.models.problem import Problem


def member(name: str, *values: Numbers) -> Parametric:
    """Return a built-in family's distribution without checking the values, since groups with a fault have NaN."""
    family = catalog.named(name)
    return Parametric(family, dict(zip((*family.params, *family.known), values, strict=True)))


def from_counts(family: Family, first: Numbers, second: Numbers) -> Parametric:
    """Return the conjugate distribution of the parameter of `family` that is worth these two counts."""
    assert family.conjugate
    is_rate = family.conjugate is Conjugate.GAMMA  # whose family takes a scale
    return member(family.conjugate, first, 1 / second if is_rate else second)


def has_conjugate_likelihood(problem: Problem) -> bool:
    """Return whether the rows enter the likelihood only through the two counts."""
    spec = problem.spec
    if spec.family.conjugate is None or spec.formulas or spec.fixed:
        return False
    problem.sample.check(spec.family.name)
    allowed = {"exact", "above"} if spec.family.conjugate is Conjugate.INVERSE_GAMMA else {"exact"}
    return all(part.kind in allowed and part.sign == 1 for part in problem.sample.parts)


def data_counts(problem: Problem) -> tuple[Floats, Floats]:
    """Return each group's two counts, for a problem with a conjugate likelihood."""
    rows, conjugate = problem.sample.rows, problem.spec.family.conjugate
    if conjugate is Conjugate.INVERSE_GAMMA:
        parts = problem.sample.parts
        events = sum((part.rows.n for part in parts if part.kind == "exact"), np.zeros_like(rows.n))
        time = sum((part.rows.total("x") for part in parts), np.zeros_like(events))
        return events, time
    events = rows.total("x")
    if conjugate is Conjugate.GAMMA:
        return events, rows.total("exposure") if "exposure" in rows.columns else rows.n
    trials = rows.total("trials") if "trials" in rows.columns else rows.n
    return events, trials - events


def _prior_counts(family: Family, prior: Prior) -> tuple[Numbers, Numbers] | None:
    """Return the two counts that the prior is worth, or None if it is neither conjugate nor a limit of such priors."""
    term, conjugate = prior.on(0), family.conjugate
    assert conjugate
    if term.family is catalog.named(conjugate):
        first, second = term.parameters
        return first, 1 / second if conjugate is Conjugate.GAMMA else second
    if conjugate is Conjugate.BETA:
        is_uniform = term.is_power_law or (term.family is catalog.named("uniform") and term.ends == (0, 1))
        return (1.0, 1.0) if is_uniform else None
    if conjugate is Conjugate.INVERSE_GAMMA:
        return (term.exponent - 1, 0.0) if term.is_power_law else None
    if term.is_power_law:
        return 1 - term.exponent, 0.0
    if term.family is catalog.named("exponential"):
        (scale,) = term.parameters
        return 1.0, 1 / scale
    return None


def supports(problem: Problem, prior: Prior) -> bool:
    """Return whether both the likelihood and the prior are of the conjugate form."""
    return has_conjugate_likelihood(problem) and _prior_counts(problem.spec.family, prior) is not None


def posterior(problem: Problem, prior: Prior, shown: ShownPriors) -> ScalarPosterior:
    """Add the data's counts to the prior's, for a problem that this module `supports`."""
    family = problem.spec.family
    from_prior, from_data = _prior_counts(family, prior), data_counts(problem)
    assert from_prior is not None
    first = from_prior[0] + from_data[0]
    second = from_prior[1] + from_data[1]
    is_proper = (first > 0) & (second > 0)
    distribution = from_counts(family, np.where(is_proper, first, np.nan), np.where(is_proper, second, np.nan))
    (name,) = family.params
    return ScalarPosterior(problem, improper_unless(is_proper, name), distribution, priors=shown, terms=prior)


@dataclass(eq=False)
class ScalarPosterior(ParameterPosterior):
    """A beta, gamma or inverse gamma posterior of a family's only parameter."""

    posterior: Parametric  # with an entry for each group

    @property
    def name(self) -> str:
        """The parameter's name."""
        return next(iter(self.problem.spec.family.params))

    @property
    def only_parameter(self) -> str:
        return self.name

    def _log_evidence(self) -> Floats:
        """Read Bayes' rule at the posterior median: the evidence is likelihood × prior / posterior anywhere."""
        if self.terms is None or self.terms.improper:
            return super()._log_evidence()
        model, groups = self.problem.model, np.arange(len(self.faults))
        assert isinstance(model, PlainModel)
        median = np.asarray(self.posterior.quantile(0.5))
        log_likelihood = model.sums(model.point_of({self.name: median}), groups)[:, 0]
        return log_likelihood + self.terms.log_density(median[:, None], groups) - self.posterior.logpdf(median)

    def moments(self) -> PosteriorMoments:
        blank = nan_where_faulty(self.faults)
        mean = self.posterior.mean() + blank
        sd = np.sqrt(self.posterior.variance()) + blank
        return PosteriorMoments({self.name: mean}, {self.name: sd})

    def draws(self, count: int, groups: Ints, rng: np.random.Generator) -> ByParameter:
        return {self.name: self.posterior[groups].sample(count, rng)}

    def quantile(self, name: str, p: Floats, groups: Ints) -> Floats:
        # Many groups have the same posterior, at least apart from its scale.
        first, second = (value[groups] for value in self.posterior.arguments.values())
        scale = second if "scale" in self.posterior.params else 1.0
        standard, positions = _distinct_members(self.posterior.family, first, second / scale)
        return scale * standard.inverse_cdf(p[:, None])[:, positions]

    def marginal(self, at: Conditions) -> Parametric:
        family = self.problem.spec.family
        first, second = (value[at.groups] for value in self.posterior.arguments.values())
        if family.conjugate is Conjugate.GAMMA:
            counts = member("negative_binomial", first * second * at.known.get("exposure", 1.0), first)
            return _WithRepeats(counts.family, counts.params)
        if family.conjugate is Conjugate.INVERSE_GAMMA:
            return member("lomax", first, second)
        if "trials" in family.known:
            return member("beta_binomial", first, second, at.known["trials"])
        return member("bernoulli", first / (first + second))


def _distinct_members(family: Family, first: Floats, second: Floats) -> tuple[Parametric, Ints]:
    """Return the distinct distributions among those with these two parameters, and each one's position among them.

    Quantiles are slow, and 100,000 groups of counts may have only a few thousand different totals and sizes.
    """
    pairs = first + 1j * second  # NumPy finds distinct complex numbers faster than distinct rows
    distinct, positions = np.unique(pairs, return_inverse=True, equal_nan=True)
    return member(family.name, distinct.real, distinct.imag), positions


class _WithRepeats(Parametric):
    """Distributions with two parameters, of which many are alike. A quantile is found once for each distinct one."""

    def inverse_cdf(self, p: Floats) -> Floats:
        is_same_for_all = np.shape(p)[-1:] in ((), (1,))
        if len(self.shape) != 1 or not is_same_for_all:
            return super().inverse_cdf(p)
        distinct, positions = _distinct_members(self.family, *self.arguments.values())
        return distinct.inverse_cdf(p)[..., positions]
