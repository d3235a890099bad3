"""A posterior that is known through weighted draws, from importance sampling or from NUTS."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

import numpy as np

from thetahat.estimators.bayes.posterior import COMPONENTS, ByParameter, ParameterPosterior, PosteriorMoments
from thetahat.estimators.bayes.thinning import Choice, thinned
from thetahat.estimators.bayes.weights import means_and_sds
from thetahat.optimize.estimates import NO_ROWS
from thetahat.typing import Bools, Floats, Ints

if TYPE_CHECKING:
    from thetahat.estimators.bayes.posterior import ShownPriors
    from thetahat.models.problem import Problem

LEAST_WEIGHT = 1e-14  # of a draw that is kept
FEW_PARAMETERS = 4  # up to which the draws of lowest density are also those that decide a predictive's tails
MANY_GROUPS, KEPT_OF_EACH = 200, 4096  # beyond so many groups, each keeps at most so many draws
MOST_KEPT, FEWEST_KEPT = 2**26, 256  # numbers in the draws of all groups, and the draws that a group keeps even so


class SamplerOutput(Protocol):
    """What a sampler reports, with a leading axis of groups. `importance.Weighted` explains the members."""

    @property
    def points(self) -> Floats: ...
    @property
    def weights(self) -> Floats: ...
    @property
    def log_densities(self) -> Floats: ...
    @property
    def log_mass(self) -> Floats: ...
    @property
    def ess(self) -> Floats: ...
    @property
    def has_far_tails(self) -> Bools: ...


class Nodes(NamedTuple):
    """Weighted parameter values, as (count, parameters), over which one group's predictive is an average."""

    values: Floats
    weights: Floats


class NodePlan(NamedTuple):
    """How to choose a group's `Nodes` among its draws. Choosing takes time, so it waits for the first prediction."""

    outer_coordinates: Floats  # (2, draws): the first and the last, along which the choice is stratified
    log_densities: Floats
    choice: Choice

    def chosen(self, values: Floats, weights: Floats) -> Nodes:
        """Return the nodes among the draws that have these values and weights."""
        if len(weights) <= self.choice.size:
            return Nodes(values, weights)
        first, last = self.outer_coordinates[:, None]
        [[(picked, new_weights)]] = thinned(first, last, weights[None], self.log_densities[None], [self.choice])
        return Nodes(values[picked], new_weights)


def draws_to_keep(groups: int, parameters: int, only_predicts: bool) -> int | None:
    """Return how many draws each of so many groups may keep, or None for all. Memory is then bounded."""
    if groups <= MANY_GROUPS:
        return None
    within_memory = MOST_KEPT // (groups * (parameters + 1))
    return max(FEWEST_KEPT, min(within_memory, COMPONENTS if only_predicts else KEPT_OF_EACH))


@dataclass(eq=False)
class WeightedDraws(ParameterPosterior):
    """Weighted draws of the reported parameters. A sampler starts from `empty` and `record`s some groups at a time."""

    names: list[str]
    values: list[Floats]  # for each group, (draws, parameters)
    weights: list[Floats]  # for each group, (draws,), with a sum of 1
    sizes: Floats  # the effective numbers of draws
    means: Floats  # (groups, parameters)
    sds: Floats
    method: str = ""
    node_sets: list[Nodes | NodePlan] | None = None  # without them, a predictive averages draws of equal weight
    needs_nuts: bool = False  # whether importance sampling failed in a group, and NUTS was not tried there

    @classmethod
    def empty(cls, problem: Problem, priors: ShownPriors, names: list[str], method: str = "") -> Self:
        """Return a posterior in which no group is recorded yet."""
        count = len(problem.sample.rows.n)
        blank = np.full((1, len(names)), np.nan)
        return cls(
            problem,
            faults=np.full(count, NO_ROWS, object),
            names=names,
            values=[blank] * count,
            weights=[np.ones(1)] * count,
            sizes=np.full(count, np.nan),
            means=blank.repeat(count, axis=0),
            sds=blank.repeat(count, axis=0),
            method=method,
            priors=priors,
            evidence=np.full(count, np.nan),
        )

    def record(
        self, groups: Ints, drawn: SamplerOutput, values: Floats, is_proper: bool, most_kept: int | None = None
    ) -> None:
        """Keep some groups' draws that have any weight, with their moments and what a predictive needs.

        Args:
            groups: Their numbers.
            drawn: Their draws.
            values: The reported parameters at those, as (groups, draws, parameters). They may be overwritten.
            is_proper: Whether the prior is, without which there is no evidence.
            most_kept: The draws that each group keeps, if not all. Its nodes are then chosen at once.
        """
        is_dropped = drawn.weights <= LEAST_WEIGHT
        weights = np.where(is_dropped, 0, drawn.weights)
        weights *= 1 / weights.sum(axis=1, keepdims=True)
        heaviest = values[np.arange(len(groups)), weights.argmax(axis=1)]
        for place in range(len(self.names)):
            column = values[..., place]
            np.copyto(column, heaviest[:, place, None], where=is_dropped)  # which may not even be finite
            self.means[groups, place], self.sds[groups, place] = means_and_sds(column, weights, drawn.has_far_tails)
        self.faults[groups] = ""
        self.sizes[groups] = drawn.ess
        self.log_evidence[groups] = drawn.log_mass if is_proper else np.nan

        if most_kept:
            self._keep_some(groups, drawn, values, weights, most_kept)
            return
        for at, group in enumerate(groups.tolist()):
            is_kept = ~is_dropped[at]
            self.values[group] = values[at].T.compress(is_kept, axis=1).T  # which keeps their layout by columns
            self.weights[group] = weights[at, is_kept]
            if self.node_sets is not None:
                outer_coordinates = drawn.points[at].T[[0, -1]].compress(is_kept, axis=1)
                choice = _choice_of_nodes(drawn.points.shape[2], drawn.has_far_tails[at])
                self.node_sets[group] = NodePlan(outer_coordinates, drawn.log_densities[at, is_kept], choice)

    def _keep_some(self, groups: Ints, drawn: SamplerOutput, values: Floats, weights: Floats, most_kept: int) -> None:
        """Keep each group's nodes, and unless those are about as many, `most_kept` of its draws."""
        assert self.node_sets is not None
        count, favours_tails = _choice_of_nodes(drawn.points.shape[2], drawn.has_far_tails.any())
        choices = [Choice(min(count, most_kept), favours_tails)]
        if most_kept > COMPONENTS:
            choices.append(Choice(most_kept, favours_tails=False))
        found = thinned(drawn.points[..., 0], drawn.points[..., -1], weights, drawn.log_densities, choices)
        for group, own_values, *chosen in zip(groups.tolist(), values, *found, strict=True):
            kept = [Nodes(own_values.T.take(picked, axis=1).T, new_weights) for picked, new_weights in chosen]
            self.node_sets[group] = kept[0]
            self.values[group], self.weights[group] = kept[-1]
        self.sizes[groups] = np.minimum(self.sizes[groups], choices[-1].size)

    def use_nodes(self) -> None:
        """Have predictives average over weighted nodes of the groups that are recorded from now on."""
        if self.node_sets is None:
            self.node_sets = [Nodes(np.full((1, len(self.names)), np.nan), np.ones(1))] * len(self.faults)

    def record_evenly(self, group: int, values: Floats) -> None:
        """Keep a group's draws of equal weight, as (draws, parameters). A predictive averages all of them."""
        weights = np.full(len(values), 1 / len(values))
        self.values[group], self.weights[group] = values, weights
        self.faults[group] = ""
        self.sizes[group] = len(values)
        self.means[group], self.sds[group] = values.mean(axis=0), values.std(axis=0)
        self.use_nodes()
        assert self.node_sets is not None
        self.node_sets[group] = Nodes(values, weights)

    def nodes_of(self, group: int) -> Nodes:
        """Return one group's nodes, choosing them if that is still to do. There must be `node_sets`."""
        assert self.node_sets is not None
        nodes = self.node_sets[group]
        if isinstance(nodes, NodePlan):
            nodes = self.node_sets[group] = nodes.chosen(self.values[group], self.weights[group])
        return nodes

    @property
    def ess(self) -> Floats:
        return self.sizes

    @property
    def tries_rules(self) -> bool:
        """A file of the first format has no nodes, and keeps its predictions to the digit."""
        return self.node_sets is not None

    def nodes(self, groups: Ints) -> tuple[ByParameter, Floats]:
        if self.node_sets is None:
            return super().nodes(groups)
        node_sets = [self.nodes_of(group) for group in groups]
        count = max(len(nodes.weights) for nodes in node_sets)
        values = np.empty((len(self.names), count, len(groups)))
        weights = np.zeros((count, len(groups)))
        for at, nodes in enumerate(node_sets):  # a group with fewer repeats some, which weigh nothing
            values[..., at] = nodes.values[np.arange(count) % len(nodes.weights)].T
            weights[: len(nodes.weights), at] = nodes.weights
        return dict(zip(self.names, values, strict=True)), weights

    def by_parameter(self, flat: Floats) -> ByParameter:
        """Split an array whose last axis follows `names`."""
        return dict(zip(self.names, np.moveaxis(flat, -1, 0), strict=True))

    def moments(self) -> PosteriorMoments:
        return PosteriorMoments(self.by_parameter(self.means), self.by_parameter(self.sds))

    def draws(self, count: int, groups: Ints, rng: np.random.Generator) -> ByParameter:
        each_group = [_resampled(self.values[group], self.weights[group], count, rng) for group in groups]
        return self.by_parameter(np.stack(each_group, axis=1))

    def quantile(self, name: str, p: Floats, groups: Ints) -> Floats:
        each_group = []
        for group in groups:
            values = self.by_parameter(self.values[group])[name]
            each_group.append(np.quantile(values, p, axis=0, weights=self.weights[group], method="inverted_cdf"))
        return np.stack(each_group, axis=1)


def count_of_nodes(dimensions: int) -> int:
    """Return how many draws of so many coordinates a predictive averages over."""
    return COMPONENTS if dimensions > 2 else COMPONENTS // 2


def _choice_of_nodes(dimensions: int, has_far_tails: bool | np.bool_) -> Choice:
    return Choice(count_of_nodes(dimensions), bool(has_far_tails) or dimensions <= FEW_PARAMETERS)


def _resampled(values: Floats, weights: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Return `count` rows of `values` in random order, by systematic resampling (Kitagawa, 1996).

    The rows are first sorted by the last parameter that varies, so that its quantiles are evenly covered.
    """
    varies = np.append(True, values[0, 1:] != values[-1, 1:])
    order = np.argsort(values[:, np.flatnonzero(varies)[-1]])
    levels = (np.arange(count) + rng.random()) / count
    picked = np.searchsorted(np.cumsum(weights[order]), levels).clip(max=len(order) - 1)
    return values[order[rng.permutation(picked)]]
