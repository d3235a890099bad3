"""A posterior that is known through weighted draws, from importance sampling or from NUTS."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

import numpy as np

from thetahat.estimators.bayes import far_tails
from thetahat.estimators.bayes.posterior import COMPONENTS, ByParameter, ParameterPosterior, PosteriorMoments
from thetahat.estimators.bayes.weights import mean_and_sd
from thetahat.optimize.estimates import NO_ROWS
from thetahat.typing import Floats, Ints

if TYPE_CHECKING:
    from thetahat.estimators.bayes.posterior import ShownPriors
    from thetahat.models.problem import Problem

LEAST_WEIGHT = 1e-14  # of a draw that is kept
FEW_PARAMETERS = 4  # up to which the draws of lowest density are also those that decide a predictive's tails


class SamplerOutput(Protocol):
    """What a sampler reports of one group. `importance.Weighted` explains the members."""

    @property
    def points(self) -> Floats: ...
    @property
    def weights(self) -> Floats: ...
    @property
    def log_densities(self) -> Floats: ...
    @property
    def log_mass(self) -> float: ...
    @property
    def ess(self) -> float: ...
    @property
    def has_far_tails(self) -> bool: ...


class Nodes(NamedTuple):
    """Weighted parameter values, as (count, parameters), over which one group's predictive is an average."""

    values: Floats
    weights: Floats


class NodePlan(NamedTuple):
    """How to choose a group's `Nodes` among its draws. Choosing takes time, so it waits for the first prediction."""

    outer_coordinates: Floats  # (draws, 2): the first and the last, along which the choice is stratified
    log_densities: Floats
    size: int
    favour_tails: bool

    def chosen(self, values: Floats, weights: Floats) -> Nodes:
        """Return the nodes among the draws that have these values and weights."""
        picked, new_weights = far_tails.thinned(
            self.outer_coordinates, weights, self.log_densities, self.size, self.favour_tails
        )
        return Nodes(values[picked], new_weights)


@dataclass(eq=False)
class WeightedDraws(ParameterPosterior):
    """Weighted draws of the reported parameters. A sampler starts from `empty` and calls `record` for each group."""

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

    def record(self, group: int, drawn: SamplerOutput, values_at: Callable[[Floats], Floats], is_proper: bool) -> None:
        """Keep a group's draws that have any weight, with their moments.

        `values_at` turns the sampler's points into reported parameters. Only a proper prior gives an evidence.
        """
        is_kept = drawn.weights > LEAST_WEIGHT
        values = values_at(drawn.points.T.compress(is_kept, axis=1).T)  # which keeps the points' layout by columns
        weights = drawn.weights[is_kept]
        weights /= weights.sum()
        self.values[group] = values
        self.weights[group] = weights
        self.faults[group] = ""
        self.sizes[group] = drawn.ess
        moments = [mean_and_sd(column, weights, drawn.has_far_tails) for column in values.T]
        self.means[group], self.sds[group] = np.transpose(moments)
        self.log_evidence[group] = drawn.log_mass if is_proper else np.nan

    def record_evenly(self, group: int, values: Floats) -> None:
        """Keep a group's draws of equal weight, as (draws, parameters). A predictive averages all of them."""
        weights = np.full(len(values), 1 / len(values))
        self.values[group], self.weights[group] = values, weights
        self.faults[group] = ""
        self.sizes[group] = len(values)
        self.means[group], self.sds[group] = values.mean(axis=0), values.std(axis=0)
        self.node_sets = [Nodes(*each) for each in zip(self.values, self.weights, strict=True)]

    def plan_nodes(self, group: int, drawn: SamplerOutput, most_kept: int | None) -> None:
        """Prepare the nodes of a group that was recorded from `drawn`.

        With `most_kept` they are chosen now, and the group then keeps only so many of its draws, to save memory.
        """
        if self.node_sets is None:
            blank: Nodes | NodePlan = Nodes(np.full((1, len(self.names)), np.nan), np.ones(1))
            self.node_sets = [blank] * len(self.faults)
        is_kept = drawn.weights > LEAST_WEIGHT
        dimensions = drawn.points.shape[1]
        plan = NodePlan(
            outer_coordinates=drawn.points[:, [0, -1]][is_kept],
            log_densities=drawn.log_densities[is_kept],
            size=COMPONENTS if dimensions > 2 else COMPONENTS // 2,
            favour_tails=drawn.has_far_tails or dimensions <= FEW_PARAMETERS,
        )
        if not most_kept:
            self.node_sets[group] = plan
            return
        values, weights = self.values[group], self.weights[group]
        self.node_sets[group] = plan.chosen(values, weights)
        thinning = plan._replace(size=most_kept, favour_tails=False)
        self.values[group], self.weights[group] = thinning.chosen(values, weights)
        self.sizes[group] = min(self.sizes[group], most_kept)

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


def _resampled(values: Floats, weights: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Return `count` rows of `values` in random order, by systematic resampling (Kitagawa, 1996).

    The rows are first sorted by the last parameter that varies, so that its quantiles are evenly covered.
    """
    varies = np.append(True, values[0, 1:] != values[-1, 1:])
    order = np.argsort(values[:, np.flatnonzero(varies)[-1]])
    levels = (np.arange(count) + rng.random()) / count
    picked = np.searchsorted(np.cumsum(weights[order]), levels).clip(max=len(order) - 1)
    return values[order[rng.permutation(picked)]]
