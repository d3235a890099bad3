"""The interface of every kind of posterior: closed forms, weighted draws and Markov chains.

A kind is a dataclass that holds the numbers of all groups at once. It must define `moments` and `draws`. Everything
else has a default that works from draws, which a kind overrides where it knows a closed form.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from thetahat.estimators import predictions
from thetahat.estimators.bayes import row_draws
from thetahat.estimators.predictions import Conditions
from thetahat.families.distribution import Distribution
from thetahat.families.predictive import Predictive
from thetahat.families.sharing import SharedParameters
from thetahat.families.traits import Response
from thetahat.optimize.estimates import Estimates, Status
from thetahat.typing import Floats, Ints, Numbers, Objects

if TYPE_CHECKING:
    from thetahat.estimators.bayes.priors import Prior
    from thetahat.families.joint import NormalInverseGamma, NormalInverseWishart
    from thetahat.families.multivariate import AnyDistribution
    from thetahat.models.problem import Problem

IMPROPER = "The posterior is improper: these rows do not make up for the improper prior on {}. Give that a proper one."
COMPONENTS = 2048  # the draws that a predictive averages over
QUANTILE_DRAWS = 20_000  # for a quantile without a closed form

ByParameter: TypeAlias = dict[str, Floats]
# Priors as a printout has them: a distribution for each name, or words where there is none.
ShownPriors: TypeAlias = "dict[str, str | AnyDistribution | NormalInverseGamma | NormalInverseWishart]"


class PosteriorMoments(NamedTuple):
    """Each parameter's posterior mean and standard deviation, as (groups, *parameter shape)."""

    mean: ByParameter
    sd: ByParameter


@dataclass(eq=False)
class ParameterPosterior(ABC):
    """The posterior of a problem's parameters, in every group.

    Arrays have a first axis of groups, and a group with a fault has NaN for everything. `groups` is always an array of
    positions along that axis.
    """

    problem: Problem
    faults: Objects  # for each group, why it has no posterior, or ""
    _: KW_ONLY
    priors: ShownPriors = field(default_factory=dict)
    evidence: Floats | None = None  # the log evidence, if it is known already; read it as `log_evidence`
    terms: Prior | None = None  # the prior itself, for a family of one number; an update keeps its scales
    fingerprint: np.ndarray | None = None  # totals of the data, which show whether it has changed since

    method = "exact"  # as the user is told it
    groups_are_independent = True

    @property
    def ess(self) -> Floats:
        """Each group's effective number of draws, which is infinite for a closed form."""
        return np.where(self.faults == "", np.inf, np.nan)

    @property
    def only_parameter(self) -> str | None:
        """The name of the one free parameter, if there is just one and its `quantile` is exact."""
        return None

    @property
    def interval_draws(self) -> int:
        """How many `even_draws` the credible interval of a function needs."""
        return 2**14

    @cached_property
    def log_evidence(self) -> Floats:
        """Each group's log marginal likelihood. It is NaN under an improper prior, and from a Markov chain."""
        return self._log_evidence() if self.evidence is None else self.evidence

    def _log_evidence(self) -> Floats:
        """Work out the log evidence, in a kind that leaves this until it is asked for."""
        return np.full(len(self.faults), np.nan)

    @abstractmethod
    def moments(self) -> PosteriorMoments:
        """Return each parameter's mean and standard deviation."""

    @abstractmethod
    def draws(self, count: int, groups: Ints, rng: np.random.Generator) -> ByParameter:
        """Return random draws of equal weight, as (count, groups, *parameter shape)."""

    def even_draws(self, count: int, groups: Ints) -> ByParameter:
        """Return draws that are the same at every call, and as evenly spread as may be.

        They are for summaries of each group by itself: different groups' draws need not be independent.
        """
        return self.draws(count, groups, np.random.default_rng(0))

    def quantile(self, name: str, p: Floats, groups: Ints) -> Floats:
        """Return one parameter's quantiles, as (probabilities, groups, *parameter shape)."""
        return np.quantile(self.even_draws(QUANTILE_DRAWS, groups)[name], p, axis=0)

    def function_quantiles(
        self, function: Callable[[Distribution], Numbers], at: Conditions, p: Floats
    ) -> Floats | None:
        """Return the quantiles of a function of each entry's distribution, as (probabilities, entries).

        The answer is None unless they have a closed form.
        """
        return None

    def interpolated_quantiles(self, function: Callable[[Distribution], Numbers], at: Conditions, p: Floats) -> Floats:
        """Return the like of `function_quantiles` for entries that lie close to many others, and NaN for the rest."""
        return np.full((len(p), np.size(at.groups)), np.nan)

    def as_estimates(self, count: int, groups: Ints, rng: np.random.Generator) -> Estimates:
        """Return `count` fresh draws in the form of `estimates_at`."""
        return self.estimates_at(self.draws(count, groups, rng), groups)

    def estimates_at(self, drawn: ByParameter, groups: Ints) -> Estimates:
        """Return parameter values, given as (count, groups, …), as the estimates of count × groups fits.

        Draw i of groups[j] becomes group i·len(groups) + j, so that whatever works on estimates works on draws.
        """
        params = {name: value.reshape(-1, *value.shape[2:]) for name, value in drawn.items()}
        count = len(next(iter(drawn.values())))
        status = np.where(self.faults[groups] == "", Status.CONVERGED, Status.NOT_CONVERGED)
        model = self.problem.model if self.problem.covariates and not self.problem.spec.has_several_responses else None
        return Estimates.of_values(np.tile(status, count), params, model)

    def nodes(self, groups: Ints) -> tuple[ByParameter, Floats]:
        """Return the values that a predictive averages over, as (count, groups, …), and their weights."""
        drawn = self.draws(COMPONENTS, groups, np.random.default_rng(0))
        return drawn, np.full((COMPONENTS, len(groups)), 1 / COMPONENTS)

    @property
    def tries_rules(self) -> bool:
        """Whether a predictive may put a small rule in the place of the `nodes`."""
        return True

    def marginal(self, at: Conditions) -> AnyDistribution:
        """Return the predictive distribution of each entry of `at`, taken by itself."""
        groups, positions = distinct_groups(at)
        of_excess = row_draws.mixture(self.problem, *self.nodes(groups), positions, at.of_excess, self.tries_rules)
        return predictions.in_data_units(of_excess, at.known)

    def predictive(self, at: Conditions) -> AnyDistribution:
        """Return `marginal`, made so that its `sample` draws the entries together, from shared parameters."""
        marginal = self.marginal(at)
        has_one_entry_a_group = np.prod(marginal.shape) == len(np.unique(at.groups))
        shares_nothing = self.groups_are_independent and has_one_entry_a_group
        is_direct = bool(shares_nothing) and not isinstance(marginal, Predictive)
        is_number = self.problem.spec.family.response == Response.NUMBER
        width = 1 if is_number else len(self.problem.sample.labels) ** 2
        marginal.shared = SharedParameters(partial(self.drawn_distributions, at), width, is_direct)
        return marginal

    def drawn_distributions(
        self, at: Conditions, count: int, shape: tuple[int, ...], rng: np.random.Generator
    ) -> AnyDistribution:
        """Return the distributions at `count` fresh draws of the parameters, as (count, *shape)."""
        groups, positions = distinct_groups(at)
        draws = np.arange(count).reshape(-1, *[1] * len(shape))
        places = draws * len(groups) + np.broadcast_to(positions, shape)
        drawn = self.as_estimates(count, groups, rng)
        return predictions.distribution(self.problem, drawn, replace(at, groups=places, is_checked=True))


def distinct_groups(at: Conditions) -> tuple[Ints, Ints]:
    """Return the groups that occur in `at`, and for each of its entries the position of its own among them."""
    groups, positions = np.unique(at.groups, return_inverse=True)
    return groups, positions.reshape(np.shape(at.groups))


def ranked(values: Floats, p: Floats) -> Floats:
    """Return the quantiles of each row's draws, as (probabilities, rows). The draws are reordered."""
    count, ends = values.shape[1], np.empty((len(p), len(values)))
    for end, rank in zip(ends, np.ceil(p * count).astype(int).clip(1, count) - 1, strict=True):
        values.partition(rank)  # NumPy has vector code for one rank at a time, which its `quantile` misses
        end[:] = values[:, rank]
    return np.where(np.isnan(values).any(axis=1), np.nan, ends)


def improper_unless(is_proper: np.ndarray, name: str) -> Objects:
    """Return the faults of groups whose posterior is improper in the parameter `name`."""
    return np.where(is_proper, "", IMPROPER.format(name)).astype(object)


def nan_where_faulty(faults: Objects) -> Floats:
    """Return 0 for each group with a posterior and NaN for the others. Adding it to a result blanks the latter."""
    return np.where(faults == "", 0, np.nan)
