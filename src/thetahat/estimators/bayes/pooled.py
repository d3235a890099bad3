"""The groups' posteriors under a pooled prior: for each, the average of its conjugate posteriors under draws of it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from thetahat.estimators.bayes.conjugate import PARTNERS, Scalar, Shares, member
from thetahat.estimators.bayes.linear import Linear
from thetahat.estimators.bayes.pooling import Statistics
from thetahat.estimators.bayes.posterior import ParameterPosterior
from thetahat.estimators.bayes.wishart import Wishart
from thetahat.estimators.predictions import Conditions
from thetahat.families.distribution import Distribution
from thetahat.families.parametric import Parametric
from thetahat.families.predictive import Predictive
from thetahat.models.moments import Moments

MANY_GROUPS = 100  # beyond them, a group's own posterior is that under the one prior that stands for the draws
CELLS = 2**22  # that are drawn at a time


@dataclass
class Pooled(ParameterPosterior):
    summary: ParameterPosterior  # under the one prior that stands for the draws
    prior_draws: Statistics
    statistics: Statistics  # each group's
    learnt_from: int  # how many groups; a saved model may keep fewer
    effective_draws: float

    method = "pooling"
    groups_are_independent = False

    def __post_init__(self) -> None:
        self.problem, self.priors, self.faults = self.summary.problem, self.summary.priors, self.summary.faults
        self.only_parameter = self.summary.only_parameter
        self.terms, self._count = self.summary.terms, len(next(iter(self.prior_draws.values())))

    @property
    def ess(self) -> np.ndarray:
        return np.where(self.faults == "", self.effective_draws, np.nan)

    @cached_property
    def log_evidence(self) -> np.ndarray:
        return self.summary.log_evidence

    def _given(self, draws: np.ndarray, groups: np.ndarray) -> ParameterPosterior:
        """Return the conjugate posteriors, with that of groups[j] under draws[i] as its group i·len(groups) + j."""
        prior = {name: values[np.repeat(draws, len(groups))] for name, values in self.prior_draws.items()}
        own = {name: values[np.tile(groups, len(draws))] for name, values in self.statistics.items()}
        shared = {"problem": self.problem, "faults": np.full(len(draws) * len(groups), "")}
        if isinstance(self.summary, Shares):
            return Shares.restored(alpha=prior["counts"] + own["counts"], **shared)
        if isinstance(self.summary, Scalar):
            partner, (first, second) = PARTNERS[self.problem.spec.family.name], (prior["counts"] + own["counts"]).T
            posterior = member(partner, first, 1 / second if partner == "gamma" else second)
            return Scalar.restored(name=self.summary.name, posterior=posterior, **shared)
        df = prior.pop("df") + own.pop("df")
        both = Moments(**prior).merged(Moments(**own))
        has_fault = np.tile(self.faults[groups] != "", len(draws))
        df[has_fault] = both.mean[has_fault] = np.nan
        if isinstance(self.summary, Wishart):
            return Wishart.restored(posterior=both, df=df, **shared)
        spread, scale = both.n[:, None, None] ** -0.5, np.sqrt(both.scatter[:, 0, 0] / df)
        return Linear.restored(names=["mean", "sd"], centre=both.mean, spread=spread, df=df, scale=scale, **shared)

    def _under_every_draw(self, groups: np.ndarray) -> ParameterPosterior:
        return self._given(np.arange(self._count), groups)

    def moments(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        if self.learnt_from > MANY_GROUPS:
            return self.summary.moments()
        means, sds = self._under_every_draw(np.arange(len(self.faults))).moments()
        for name in means:
            mean, sd = (each[name].reshape(self._count, -1, *each[name].shape[1:]) for each in (means, sds))
            means[name] = mean.mean(axis=0)
            sds[name] = np.where(np.isinf(sd).any(axis=0), np.inf, np.sqrt((sd**2).mean(axis=0) + mean.var(axis=0)))
        return means, sds

    def draws(self, count: int, groups: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """The groups of one draw share their prior. It is taken in turn, so groups that are drawn apart do too."""
        picked = np.arange(count) % self._count if count >= self._count else rng.integers(self._count, size=count)
        cells = count * len(groups) * max(values[0].size for values in self.statistics.values())
        pieces = [
            self._given(some, groups).draws(1, np.arange(len(some) * len(groups)), rng)
            for some in np.array_split(picked, min(1 + cells // CELLS, max(count, 1)))
        ]
        return {
            name: np.concatenate([piece[name][0] for piece in pieces]).reshape(count, len(groups), *first.shape[2:])
            for name, first in pieces[0].items()
        }

    def even_draws(self, count: int, groups: np.ndarray) -> dict[str, np.ndarray]:
        if self.learnt_from > MANY_GROUPS:
            return self.summary.even_draws(count, groups)
        return super().even_draws(count, groups)

    def function_quantiles(self, function: Callable, at: Conditions, p: np.ndarray) -> np.ndarray | None:
        return self.summary.function_quantiles(function, at, p) if self.learnt_from > MANY_GROUPS else None

    def quantile(self, name: str, p: np.ndarray, groups: np.ndarray) -> np.ndarray:
        if self.learnt_from > MANY_GROUPS:
            return self.summary.quantile(name, p, groups)
        if name == "cov":  # whose entries have no closed form
            count = int(np.clip(2**23 // self.statistics["scatter"][groups].size, 400, 20_000))
            return np.quantile(self.draws(count, groups, np.random.default_rng(0))[name], p, axis=0)
        marginals = _marginals(self._under_every_draw(groups), name)
        places = np.arange(np.prod(marginals.shape) // self._count)
        flat = marginals.picked(np.ones(marginals.shape, bool))
        mixture = Predictive(lambda draws: flat[draws * len(places) + places], self._count, places.shape)
        found = mixture.quantile(p[:, None]).reshape(len(p), len(groups), *marginals.shape[1:])
        return np.sqrt(found) if name == "sd" else found

    def marginal(self, at: Conditions) -> Distribution:
        if self.learnt_from > MANY_GROUPS or isinstance(self.summary, Wishart):
            return self.summary.marginal(at)
        if isinstance(self.summary, Shares):
            return self.problem.spec.family.make({"p": self.moments()[0]["p"][at.groups]}, self.problem.sample.labels)
        count = len(self.faults)
        given = self._under_every_draw(np.arange(count))
        shape = np.broadcast_shapes(np.shape(at.groups), *map(np.shape, at.known.values()))
        return Predictive(
            lambda draws: given.marginal(Conditions(draws * count + at.groups, at.known)), self._count, shape
        )


def _marginals(parameter_posterior: ParameterPosterior, name: str) -> Parametric:
    """Return one parameter's distribution in each group of a conjugate posterior. For "sd" it is the variance's."""
    if isinstance(parameter_posterior, Scalar):
        return parameter_posterior.posterior
    if isinstance(parameter_posterior, Shares):
        return member(
            "beta",
            parameter_posterior.alpha,
            parameter_posterior.alpha.sum(axis=1, keepdims=True) - parameter_posterior.alpha,
        )
    if isinstance(parameter_posterior, Wishart):
        kappa, mean, scale = parameter_posterior.posterior
        df = parameter_posterior.df[:, None] - mean.shape[1] + 1
        return member("student_t", df, mean, np.sqrt(scale.diagonal(axis1=1, axis2=2) / kappa[:, None] / df))
    assert isinstance(parameter_posterior, Linear)
    if name == "sd":
        return member(
            "inverse_gamma", parameter_posterior.df / 2, parameter_posterior.df * parameter_posterior.scale**2 / 2
        )
    return member(
        "student_t",
        parameter_posterior.df,
        parameter_posterior.centre[:, 0],
        parameter_posterior.scale * parameter_posterior.spread[:, 0, 0],
    )
