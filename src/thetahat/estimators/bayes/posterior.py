"""What every kind of posterior offers, for all groups at once."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from thetahat.estimators import predictions
from thetahat.estimators.bayes import far_tails, importance
from thetahat.families.predictive import CircularMixture, Predictive
from thetahat.families.sharing import SharedParameters
from thetahat.models.problem import Problem
from thetahat.optimize.estimates import NO_ROWS, Estimates, Status

IMPROPER = "The posterior is improper: these rows do not make up for the improper prior on {}. Give that a proper one."
COMPONENTS = 2048  # of a predictive; half as many do for one or two parameters
FEW_PARAMETERS = 4  # up to which the draws of lowest density are also those that decide a predictive's tails


class Nodes(NamedTuple):
    """Weighted parameter values, as (count, parameters), over which one group's predictive is an average."""

    values: np.ndarray
    weights: np.ndarray


class ParameterPosterior(ABC):
    """Arrays have a first axis of groups. A group with a fault has NaN for everything."""

    method = "exact"
    groups_are_independent = True
    interval_draws = 2**14  # for the interval of a function, however many groups or rows there are
    only_parameter: str | None = None  # its name, where there is just one and `quantile` is exact
    priors: dict[str, Any]  # as they are shown
    faults: np.ndarray
    problem: Problem
    fingerprint: Any = None  # of the data
    terms: Any = None  # the `Prior`, for a family of one number

    @classmethod
    def restored(cls, **state: Any) -> Any:
        """From what was worked out earlier, without the rows."""
        parameter_posterior = object.__new__(cls)
        vars(parameter_posterior).update(state)
        return parameter_posterior

    @property
    def ess(self) -> np.ndarray:
        return np.where(self.faults == "", np.inf, np.nan)

    @cached_property
    @abstractmethod
    def log_evidence(self) -> np.ndarray: ...

    @abstractmethod
    def moments(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Each parameter's mean, and its sd."""

    @abstractmethod
    def draws(self, count: int, groups: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Of equal weight, as (count, groups, …)."""

    def even_draws(self, count: int, groups: np.ndarray) -> dict[str, np.ndarray]:
        """The same at every call, and as evenly spread as may be. They are for summaries of each group by itself."""
        return self.draws(count, groups, np.random.default_rng(0))

    def quantile(self, name: str, p: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """As (probabilities, groups, …)."""
        return np.quantile(self.even_draws(20_000, groups)[name], p, axis=0)

    def function_quantiles(self, function: Callable, at: predictions.Conditions, p: np.ndarray) -> np.ndarray | None:
        """Those of a function of each entry's distribution, as (probabilities, entries), if they have a closed form."""
        return None

    def as_estimates(self, count: int, groups: np.ndarray, rng: np.random.Generator) -> Estimates:
        """Draw i of groups[j] as the estimates of a group i·len(groups) + j."""
        return self.estimates_at(self.draws(count, groups, rng), groups)

    def estimates_at(self, drawn: dict[str, np.ndarray], groups: np.ndarray) -> Estimates:
        """The same for given values of the parameters, as (count, groups, …)."""
        params = {name: value.reshape(-1, *value.shape[2:]) for name, value in drawn.items()}
        count = len(next(iter(drawn.values())))
        status = np.tile(np.where(self.faults[groups] == "", Status.CONVERGED, Status.NOT_CONVERGED), count)
        model = self.problem.model if self.problem.covariates else None
        return Estimates(status, params, {}, np.zeros, np.empty(0), 0, model=model)

    def predictive(self, at: predictions.Conditions) -> Any:
        """The distribution of a new value at each entry of a place. Its `sample` draws the entries together."""
        marginal = self.marginal(at)
        is_alone = self.groups_are_independent and np.prod(marginal.shape) == len(np.unique(at.groups))
        width = len(self.problem.sample.labels) ** 2 if self.problem.spec.family.response != "number" else 1
        is_direct = is_alone and not isinstance(marginal, Predictive)
        marginal.shared = SharedParameters(partial(self._components, at), width, is_direct)
        return marginal

    def _components(
        self, at: predictions.Conditions, count: int, shape: tuple[int, ...], rng: np.random.Generator
    ) -> Any:
        """The distributions at `count` fresh draws of the parameters, as (count, *shape)."""
        groups, which = distinct_groups(at)
        draws = np.arange(count).reshape(-1, *[1] * len(shape))
        places = draws * len(groups) + np.broadcast_to(which, shape)
        drawn = self.as_estimates(count, groups, rng)
        return predictions.distribution(self.problem, drawn, replace(at, groups=places, is_checked=True))

    def nodes(self, groups: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The parameter values that a predictive averages over, as (count, groups, …), and their weights."""
        drawn = self.draws(COMPONENTS, groups, np.random.default_rng(0))
        return drawn, np.full((COMPONENTS, len(groups)), 1 / COMPONENTS)

    def marginal(self, at: predictions.Conditions) -> Any:
        """The distribution of a new value at each entry of a place, taken by itself."""
        groups, which = distinct_groups(at)
        values, weights = self.nodes(groups)
        drawn, log_weights = self.estimates_at(values, groups), np.log(weights)
        shape = np.broadcast_shapes(which.shape, *map(np.shape, at.known.values()))

        def component(draws: np.ndarray) -> Any:
            place = replace(at, groups=draws * len(groups) + which, is_checked=True)
            return predictions.distribution(self.problem, drawn, place)

        kind = CircularMixture if self.problem.spec.family.support.circular else Predictive
        return kind(component, len(weights), shape, lambda draws: log_weights[draws, which])


def distinct_groups(at: predictions.Conditions) -> tuple[np.ndarray, np.ndarray]:
    """The groups that a place has, and for each of its entries the position of its own among them."""
    groups, which = np.unique(at.groups, return_inverse=True)
    return groups, which.reshape(np.shape(at.groups))


@dataclass
class WeightedDraws(ParameterPosterior):
    """Weighted draws of the reported parameters: for each group an array of (draws, parameters), and the weights."""

    problem: Problem
    priors: dict[str, Any]
    faults: np.ndarray
    names: list[str]
    values: list[np.ndarray]
    weights: list[np.ndarray]
    sizes: np.ndarray
    masses: np.ndarray
    means: np.ndarray
    sds: np.ndarray
    method: str
    rules: list[Callable[[], Nodes]] | None = None  # without them, a predictive averages draws of equal weight

    ess = property(lambda self: self.sizes)

    @classmethod
    def empty(cls, problem: Problem, priors: dict[str, Any], names: list[str], method: str = "") -> Self:
        """With no group recorded yet."""
        count, blank = len(problem.sample.rows.n), np.full((1, len(names)), np.nan)
        return cls(
            problem,
            priors,
            faults=np.full(count, NO_ROWS, object),
            names=names,
            values=[blank] * count,
            weights=[np.ones(1)] * count,
            sizes=np.full(count, np.nan),
            masses=np.full(count, np.nan),
            means=blank.repeat(count, axis=0),
            sds=blank.repeat(count, axis=0),
            method=method,
        )

    def record(self, group: int, drawn: Any, values_at: Callable[[np.ndarray], np.ndarray], is_proper: bool) -> None:
        """Keeps the `drawn` points that have any weight. Only a proper prior gives an evidence."""
        kept = drawn.weights > 1e-14
        values, weights = values_at(drawn.points.T.compress(kept, axis=1).T), drawn.weights[kept]
        weights /= weights.sum()
        self.values[group], self.weights[group], self.faults[group], self.sizes[group] = values, weights, "", drawn.ess
        moments = [importance.moments(column, weights, drawn.has_far_tails) for column in values.T]
        self.means[group], self.sds[group] = np.transpose(moments)
        self.masses[group] = drawn.log_mass if is_proper else np.nan

    def plan_nodes(self, group: int, drawn: Any, most_kept: int | None) -> None:
        """Prepares a recorded group's nodes, which are chosen when first needed.

        With `most_kept` they are chosen now, and the group keeps only so many of its draws, to save memory.
        """
        if self.rules is None:
            self.rules = [partial(Nodes, np.full((1, len(self.names)), np.nan), np.ones(1))] * len(self.faults)
        values, weights, k = self.values[group], self.weights[group], drawn.points.shape[1]

        def thinned(count: int, favour_tails: bool) -> Nodes:
            kept = drawn.weights > 1e-14
            points, log_densities = drawn.points[:, [0, -1]][kept], drawn.log_densities[kept]
            picked, new_weights = far_tails.thinned(points, weights, log_densities, count, favour_tails)
            return Nodes(values[picked], new_weights)

        rule = partial(thinned, COMPONENTS if k > 2 else COMPONENTS // 2, drawn.has_far_tails or k <= FEW_PARAMETERS)
        self.rules[group] = partial(Nodes, *rule()) if most_kept else cache(rule)
        if most_kept:
            self.values[group], self.weights[group] = thinned(most_kept, False)
            self.sizes[group] = min(self.sizes[group], most_kept)

    def nodes(self, groups: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        if self.rules is None:
            return super().nodes(groups)
        each = [self.rules[group]() for group in groups]
        count = max(len(own.weights) for own in each)
        values, weights = np.empty((len(self.names), count, len(groups))), np.zeros((count, len(groups)))
        for at, own in enumerate(each):  # a group with fewer repeats some, which weigh nothing
            values[..., at] = own.values[np.arange(count) % len(own.weights)].T
            weights[: len(own.weights), at] = own.weights
        return dict(zip(self.names, values, strict=True)), weights

    @cached_property
    def log_evidence(self) -> np.ndarray:
        return self.masses

    def moments(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        return dict(zip(self.names, self.means.T, strict=True)), dict(zip(self.names, self.sds.T, strict=True))

    def draws(self, count: int, groups: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        picked = np.stack([resampled(self.values[g], self.weights[g], count, rng) for g in groups], axis=1)
        return dict(zip(self.names, np.moveaxis(picked, -1, 0), strict=True))

    def quantile(self, name: str, p: np.ndarray, groups: np.ndarray) -> np.ndarray:
        at = self.names.index(name)
        return np.array(
            [np.quantile(self.values[g][:, at], p, weights=self.weights[g], method="inverted_cdf") for g in groups]
        ).T


def resampled(values: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Evenly along the cumulative weight, in the order of the last parameter that varies, and then shuffled."""
    order = np.argsort(values[:, np.flatnonzero(np.append(True, values[0, 1:] != values[-1, 1:]))[-1]])
    picked = np.searchsorted(np.cumsum(weights[order]), (np.arange(count) + rng.random()) / count)
    return values[order[rng.permutation(picked.clip(max=len(order) - 1))]]
