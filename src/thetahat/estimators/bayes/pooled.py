"""The groups' posteriors under a prior that is learnt from all of them.

That prior is itself uncertain, so a group's posterior is the average of its conjugate posteriors under draws of it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from thetahat.estimators.bayes import conjugate, pooling
from thetahat.estimators.bayes.conjugate import ScalarPosterior, member
from thetahat.estimators.bayes.linear import LinearPosterior
from thetahat.estimators.bayes.posterior import QUANTILE_DRAWS, ByParameter, ParameterPosterior, PosteriorMoments
from thetahat.estimators.bayes.shares import DirichletPosterior
from thetahat.estimators.bayes.wishart import WishartPosterior
from thetahat.estimators.predictions import Conditions
from thetahat.families.distribution import Distribution
from thetahat.families.predictive import Predictive
from thetahat.models.moments import Moments
from thetahat.typing import Floats, Ints, Numbers

if TYPE_CHECKING:
    from thetahat.estimators.bayes.pooling import Statistics
    from thetahat.families.multivariate import AnyDistribution
    from thetahat.families.parametric import Parametric
    from thetahat.models.problem import Problem

MANY_GROUPS = 100  # beyond them the prior is so sure that one prior can stand for its draws
CELLS = 2**22  # numbers that are drawn at a time
FEWEST_COV_DRAWS = 400


def supports(problem: Problem) -> bool:
    """Return whether a pooled prior was asked for. `pooling.learn` says so if the model cannot have one."""
    return isinstance(problem.spec.prior, str) and problem.spec.prior == "pooled"


def posterior(problem: Problem, solve: Callable[[Problem], ParameterPosterior]) -> PooledPosterior:
    """Learn the prior and return the posterior. `solve` gives the posterior of a problem with an ordinary prior."""
    learnt = pooling.learn(problem)
    summary = solve(problem.with_changes(prior=learnt.prior))
    groups_with_rows = int(np.count_nonzero(problem.sample.rows.n))
    return PooledPosterior(summary, learnt.draws, learnt.groups, groups_with_rows, learnt.ess)


class PooledPosterior(ParameterPosterior):
    """An equal mixture of conjugate posteriors, one for each draw of the prior.

    Args:
        summary: The posterior under the one prior that stands best for the draws.
        prior_draws: The draws of the prior, along the first axis.
        statistics: Each group's data, in the same form.
        learnt_from: The number of groups that gave the prior. A saved model may keep fewer.
        effective_draws: The effective number of draws of the prior.
    """

    method = "pooling"
    groups_are_independent = False

    def __init__(
        self,
        summary: ParameterPosterior,
        prior_draws: Statistics,
        statistics: Statistics,
        learnt_from: int,
        effective_draws: float,
    ) -> None:
        super().__init__(summary.problem, summary.faults, priors=summary.priors, terms=summary.terms)
        self.summary = summary
        self.prior_draws = prior_draws
        self.statistics = statistics
        self.learnt_from = learnt_from
        self.effective_draws = effective_draws

    @property
    def ess(self) -> Floats:
        return np.where(self.faults == "", self.effective_draws, np.nan)

    @property
    def only_parameter(self) -> str | None:
        return self.summary.only_parameter

    @property
    def _draw_count(self) -> int:
        return len(next(iter(self.prior_draws.values())))

    @property
    def _summary_suffices(self) -> bool:
        """Whether the summary answers questions about each group by itself. Joint draws still need the mixture."""
        return self.learnt_from > MANY_GROUPS

    def _log_evidence(self) -> Floats:
        return self.summary.log_evidence

    def _conditional(self, draws: Ints, groups: Ints) -> ParameterPosterior:
        """Return the conjugate posteriors, with that of groups[j] under draws[i] as its group i·len(groups) + j."""
        prior = {name: values[np.repeat(draws, len(groups))] for name, values in self.prior_draws.items()}
        data = {name: values[np.tile(groups, len(draws))] for name, values in self.statistics.items()}
        problem, no_faults = self.problem, np.full(len(draws) * len(groups), "")
        if isinstance(self.summary, DirichletPosterior):
            return DirichletPosterior(problem, no_faults, prior["counts"] + data["counts"])
        if isinstance(self.summary, ScalarPosterior):
            first, second = (prior["counts"] + data["counts"]).T
            return ScalarPosterior(problem, no_faults, conjugate.from_counts(problem.spec.family, first, second))

        df = prior.pop("df") + data.pop("df")
        combined = Moments(**prior).merged(Moments(**data))
        has_fault = np.tile(self.faults[groups] != "", len(draws))
        df[has_fault] = np.nan
        combined.mean[has_fault] = np.nan
        if isinstance(self.summary, WishartPosterior):
            return WishartPosterior(problem, no_faults, combined, df)
        spread = combined.n[:, None, None] ** -0.5
        scale = np.sqrt(combined.scatter[:, 0, 0] / df)
        return LinearPosterior(problem, no_faults, list(problem.spec.family.params), combined.mean, spread, df, scale)

    def _under_every_draw(self, groups: Ints) -> ParameterPosterior:
        return self._conditional(np.arange(self._draw_count), groups)

    def moments(self) -> PosteriorMoments:
        if self._summary_suffices:
            return self.summary.moments()
        conditional = self._under_every_draw(np.arange(len(self.faults))).moments()
        overall = PosteriorMoments({}, {})
        for name, values in conditional.mean.items():
            by_draw = (self._draw_count, -1, *values.shape[1:])
            means, sds = values.reshape(by_draw), conditional.sd[name].reshape(by_draw)
            total_variance = (sds**2).mean(axis=0) + means.var(axis=0)
            overall.mean[name] = means.mean(axis=0)
            overall.sd[name] = np.where(np.isinf(sds).any(axis=0), np.inf, np.sqrt(total_variance))
        return overall

    def draws(self, count: int, groups: Ints, rng: np.random.Generator) -> ByParameter:
        """Return draws in which all groups share a prior. Priors are taken in turn, so separate calls agree on them."""
        if count >= self._draw_count:
            priors = np.arange(count) % self._draw_count
        else:
            priors = rng.integers(self._draw_count, size=count)
        cells = count * len(groups) * max(values[0].size for values in self.statistics.values())
        pieces = []
        for some in np.array_split(priors, min(1 + cells // CELLS, max(count, 1))):
            pieces.append(self._conditional(some, groups).draws(1, np.arange(len(some) * len(groups)), rng))
        return {
            name: np.concatenate([piece[name][0] for piece in pieces]).reshape(count, len(groups), *first.shape[2:])
            for name, first in pieces[0].items()
        }

    def even_draws(self, count: int, groups: Ints) -> ByParameter:
        if self._summary_suffices:
            return self.summary.even_draws(count, groups)
        return super().even_draws(count, groups)

    def function_quantiles(
        self, function: Callable[[Distribution], Numbers], at: Conditions, p: Floats
    ) -> Floats | None:
        return self.summary.function_quantiles(function, at, p) if self._summary_suffices else None

    def quantile(self, name: str, p: Floats, groups: Ints) -> Floats:
        if self._summary_suffices:
            return self.summary.quantile(name, p, groups)
        if name == "cov":  # whose entries have no closed form
            affordable = 2 * CELLS // self.statistics["scatter"][groups].size
            count = int(np.clip(affordable, FEWEST_COV_DRAWS, QUANTILE_DRAWS))
            return np.quantile(self.even_draws(count, groups)[name], p, axis=0)
        marginals = _marginal_of_parameter(self._under_every_draw(groups), name)
        entries = np.arange(np.prod(marginals.shape) // self._draw_count)
        flat = marginals.picked(np.ones(marginals.shape, bool))
        mixture = Predictive(lambda draws: flat[draws * len(entries) + entries], self._draw_count, entries.shape)
        quantiles = mixture.inverse_cdf(p[:, None]).reshape(len(p), len(groups), *marginals.shape[1:])
        return np.sqrt(quantiles) if name == "sd" else quantiles

    def marginal(self, at: Conditions) -> AnyDistribution:
        if self._summary_suffices or isinstance(self.summary, WishartPosterior):
            return self.summary.marginal(at)
        if isinstance(self.summary, DirichletPosterior):
            return self.problem.spec.family.make({"p": self.moments().mean["p"][at.groups]}, self.problem.sample.labels)
        group_count = len(self.faults)
        components = _Components(self._under_every_draw(np.arange(group_count)), group_count, at)
        shape = np.broadcast_shapes(np.shape(at.groups), *map(np.shape, at.known.values()))
        return Predictive(components, self._draw_count, shape)


@dataclass(eq=False)
class _Components:
    """The predictive under each draw of the prior, as a function of an array of the draws' numbers."""

    conditional: ParameterPosterior  # of every group under every draw
    group_count: int
    at: Conditions

    def __call__(self, draws: Ints) -> Distribution:
        predictive = self.conditional.marginal(Conditions(draws * self.group_count + self.at.groups, self.at.known))
        assert isinstance(predictive, Distribution)
        return predictive


def _marginal_of_parameter(posterior: ParameterPosterior, name: str) -> Parametric:
    """Return one parameter's distribution in each group of a conjugate posterior. For "sd" it is the variance's."""
    if isinstance(posterior, ScalarPosterior):
        return posterior.posterior
    if isinstance(posterior, DirichletPosterior):
        return posterior.each_share()
    if isinstance(posterior, WishartPosterior):
        return member("student_t", *posterior.student_of_mean())
    assert isinstance(posterior, LinearPosterior)
    if name == "sd":
        return member("inverse_gamma", posterior.df / 2, posterior.df * posterior.scale**2 / 2)
    return member("student_t", posterior.df, posterior.centre[:, 0], posterior.scale * posterior.spread[:, 0, 0])
