"""Each row's probability of having come from each component of a mixture of one number."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.data.rows import Rows
from thetahat.estimators import predictions
from thetahat.estimators.bayes.posterior import distinct_groups
from thetahat.families.numerics import log_between
from thetahat.families.parametric import Parametric
from thetahat.inference.scoring import spans

if TYPE_CHECKING:
    from thetahat.estimators.bayes.posterior import ParameterPosterior
    from thetahat.estimators.predictions import Conditions
    from thetahat.families.family import Family
    from thetahat.optimize.estimates import Estimates
    from thetahat.typing import Bools, Floats

CELLS = 2**18  # draws × rows, at a time


class Component(NamedTuple):
    """One component of a fitted mixture, at each entry of some conditions."""

    place: int  # counted from 0
    weight: Floats
    distribution: Parametric
    applies: Bools  # false in the groups in which another `Component` has this place


def components_at(family: Family, estimates: Estimates, at: Conditions) -> Iterator[Component]:
    """Yield the components that have any weight. One that has reached a limit of its family comes as that limit."""
    assert family.components is not None
    is_interior = np.ones(np.shape(at.groups), bool)
    for limit, reached, theirs in estimates.limits:
        is_reached = reached[at.groups]
        if not is_reached.any():
            continue
        is_interior = is_interior & ~is_reached
        places = [j for j, weight in enumerate(family.shares) if weight not in limit.vanishing]
        for each in components_at(limit.family, theirs, at):
            yield each._replace(place=places[each.place], applies=each.applies & is_reached)
    if not is_interior.any():
        return

    whole = predictions.of_family(family, replace(estimates, limits=[]), replace(at, is_checked=True))
    assert isinstance(whole, Parametric)
    arguments = whole.arguments
    for j, member in enumerate(family.components.families):
        own = family.components.params_of(j, arguments) | {name: arguments[name] for name in member.known}
        yield Component(j, arguments[family.shares[j]], Parametric(member, own), is_interior)


def of_fit(family: Family, estimates: Estimates, at: Conditions, rows: Rows) -> Floats:
    """Return the memberships at the estimates, as (rows, components). The conditions are those of the rows."""
    return _normalised(_log_joint(family, estimates.uncorrected or estimates, at, rows))


def of_posterior(posterior: ParameterPosterior, at: Conditions, rows: Rows) -> Floats:
    """Return the memberships of new rows, with each component's probability of them averaged over the posterior."""
    family = posterior.problem.spec.family
    groups, positions = distinct_groups(at)
    values, weights = posterior.nodes(groups)
    nodes = posterior.estimates_at(values, groups)
    positions = np.broadcast_to(positions, len(rows))
    total = np.full((len(family.shares), len(rows)), -np.inf)
    for draws in np.array_split(np.arange(len(weights)), min(len(weights), 1 + len(weights) * len(rows) // CELLS)):
        at_draws = replace(at, groups=draws[:, None] * len(groups) + positions)
        joint = _log_joint(family, nodes, at_draws, rows) + np.log(weights[draws[:, None], positions])
        total = np.logaddexp(total, np.logaddexp.reduce(joint, axis=1))
    return _normalised(total)


def _log_joint(family: Family, estimates: Estimates, at: Conditions, rows: Rows) -> Floats:
    """Return the log of each component's weight times its probability of each row, as (components, …, rows).

    Truncation divides all components by one number, and so is left out.
    """
    joint = np.full((len(family.shares), *np.broadcast_shapes(np.shape(at.groups), (len(rows),))), -np.inf)
    for place, weight, distribution, applies in components_at(family, estimates, at):
        np.copyto(joint[place], np.log(weight) + _log_probability(distribution, rows), where=applies)
    return joint


def _log_probability(distribution: Parametric, rows: Rows) -> Floats:
    """Return the log density of each exact row, and the log probability of each censored one's span."""
    log_density = distribution.log_density(rows["x"].astype(float))
    if rows.columns.keys().isdisjoint(("event", "upper")):
        return log_density
    known = spans(rows, distribution.discrete)
    between = log_between(distribution.log_tails(known.low), distribution.log_tails(known.high))
    return np.where(known.is_exact, log_density, between)


def _normalised(joint: Floats) -> Floats:
    """Return (components, rows) of log terms as (rows, components) of probabilities. An impossible row has NaN."""
    odds = np.exp(joint - joint.max(axis=0))
    return (odds / odds.sum(axis=0)).T
