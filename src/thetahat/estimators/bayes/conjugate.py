"""Exact posteriors of one parameter, and of the categorical's shares."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.estimators.bayes.posterior import IMPROPER, ParameterPosterior
from thetahat.estimators.bayes.priors import Prior
from thetahat.estimators.direct.categorical import counts_of
from thetahat.estimators.predictions import Conditions
from thetahat.families import catalog
from thetahat.families.catalog.dirichlet import log_normaliser
from thetahat.families.parametric import Parametric
from thetahat.models.problem import Problem

PARTNERS = {"bernoulli": "beta", "binomial": "beta", "poisson": "gamma", "exponential": "inverse_gamma"}


def member(name: str, *values: Any) -> Parametric:
    """Unchecked, since groups with a fault have NaN."""
    family = catalog.named(name)
    return Parametric(family, dict(zip((*family.params, *family.known), values, strict=True)))


def totals(problem: Problem) -> tuple[np.ndarray, np.ndarray] | None:
    """What each group adds to the prior's two numbers: events, and failures, exposure or time. None if not
    conjugate."""
    spec, name = problem.spec, problem.spec.family.name
    if name not in PARTNERS or spec.formulas or spec.fixed:
        return None
    problem.sample.check(name)
    allowed = {("exact", 1), ("above", 1)} if name == "exponential" else {("exact", 1)}
    if not {(part.kind, part.sign) for part in problem.sample.parts} <= allowed:
        return None
    if name == "exponential":
        events = sum((rows.n for kind, rows, _ in problem.sample.parts if kind == "exact"), 0 * problem.sample.rows.n)
        return events, sum((rows.total("x") for _, rows, _ in problem.sample.parts), 0 * events)
    rows = problem.sample.rows
    size = next((rows.total(role) for role in ("trials", "exposure") if role in rows.columns), rows.n)
    return rows.total("x"), size if name == "poisson" else size - rows.total("x")


def _two_numbers(partner: str, prior: Prior) -> tuple[float, float] | None:
    term = prior.on(0)
    if term.kind == partner:
        first, second = term.distribution.params.values()
        return first, 1 / second if partner == "gamma" else second
    if term.kind == "exponential" and partner == "gamma":
        return 1.0, 1 / term.distribution.params["scale"]
    if term.kind == "power" or (term.kind == "uniform" and partner == "beta" and term.ends == (0, 1)):
        return {"beta": (1.0, 1.0), "gamma": (1 - term.exponent, 0.0), "inverse_gamma": (term.exponent - 1, 0.0)}[
            partner
        ]
    return None


def scalar(problem: Problem, prior: Prior, shown: dict[str, Any]) -> ParameterPosterior | None:
    added = totals(problem)
    numbers = added and _two_numbers(partner := PARTNERS[problem.spec.family.name], prior)
    if added is None or numbers is None:
        return None
    a, b = (own + more for own, more in zip(numbers, added, strict=True))
    (name,), is_proper = problem.spec.family.params, (a > 0) & (b > 0)
    a, b = np.where(is_proper, [a, b], np.nan)
    posterior = member(partner, a, 1 / b if partner == "gamma" else b)
    return Scalar(problem, shown, np.where(is_proper, "", IMPROPER.format(name)).astype(object), name, posterior, prior)


@dataclass
class Scalar(ParameterPosterior):
    problem: Problem
    priors: dict[str, Any]
    faults: np.ndarray
    name: str
    posterior: Parametric
    prior: Prior

    only_parameter = property(lambda self: self.name)

    @cached_property
    def log_evidence(self) -> np.ndarray:
        """Bayes' rule, read at one value."""
        model, value, groups = self.problem.model, self.posterior.quantile(0.5), np.arange(len(self.faults))
        if self.prior.improper:
            return np.nan * value
        likelihood = model.sums(model.point_of({self.name: value}), groups)[:, 0]
        return likelihood + self.prior.log_density(value[:, None], groups) - self.posterior.logpdf(value)

    def moments(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        unknown = np.where(self.faults == "", 0, np.nan)
        return {self.name: self.posterior.mean() + unknown}, {self.name: np.sqrt(self.posterior.variance()) + unknown}

    def draws(self, count: int, groups: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return {self.name: self.posterior[groups].sample(count, rng)}

    def quantile(self, name: str, p: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Quantiles are slow, and many groups of counts have the same posterior, at least apart from its scale."""
        first, second = (value[groups] for value in self.posterior.params.values())
        scale = second if "scale" in self.posterior.params else 1.0
        pairs, which = np.unique(first + 1j * (second / scale), return_inverse=True, equal_nan=True)
        return scale * member(self.posterior.family.name, pairs.real, pairs.imag).quantile(p[:, None])[:, which]

    def marginal(self, at: Conditions) -> Any:
        a, b = (value[at.groups] for value in self.posterior.params.values())
        match self.problem.spec.family.name:
            case "bernoulli":
                return member("bernoulli", a / (a + b))
            case "binomial":
                return member("beta_binomial", a, b, at.known["trials"])
            case "poisson":
                return member("negative_binomial", a * b * at.known.get("exposure", 1.0), a)
        return member("lomax", a, b)


class Shares(ParameterPosterior):
    """The categorical's, under a Dirichlet."""

    def __init__(self, problem: Problem, alpha: np.ndarray) -> None:
        self.problem, self.priors, self._prior = problem, {"p": catalog.named("dirichlet")(alpha)}, alpha
        self.alpha = alpha + counts_of(problem.sample.rows, len(alpha))
        self.faults = np.full(len(self.alpha), "", object)

    @cached_property
    def log_evidence(self) -> np.ndarray:
        return log_normaliser(self._prior) - log_normaliser(self.alpha)

    def _marginals(self, groups: Any) -> Parametric:
        return member("beta", self.alpha[groups], self.alpha[groups].sum(axis=-1, keepdims=True) - self.alpha[groups])

    def moments(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        return {"p": self._marginals(...).mean()}, {"p": np.sqrt(self._marginals(...).variance())}

    def draws(self, count: int, groups: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return {"p": catalog.named("dirichlet")(self.alpha[groups]).sample(count, rng)}

    def quantile(self, name: str, p: np.ndarray, groups: np.ndarray) -> np.ndarray:
        return self._marginals(groups).quantile(p[:, None, None])

    def marginal(self, at: Conditions) -> Any:
        return self.problem.spec.family.make({"p": self._marginals(at.groups).mean()}, self.problem.sample.labels)
