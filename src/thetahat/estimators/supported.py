"""The smaller mixture that a fit with too many components came to, as a fit of its own.

With a spare component any parameter can take any value, so intervals and predictions are those of the smaller one.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from thetahat.families.traits import Response
from thetahat.models.likelihood import Likelihood

if TYPE_CHECKING:
    from thetahat.families.limits import Limit
    from thetahat.models.problem import Problem
    from thetahat.optimize.estimates import Estimates
    from thetahat.typing import Bools

Value = TypeVar("Value")


class Supported(NamedTuple):
    """A mixture with one component fewer, and the groups in which it is the fit."""

    problem: Problem
    estimates: Estimates
    groups: Bools  # a mask over all groups
    names: dict[str, str]  # what it calls each parameter or coefficient that it keeps


def supported_mixtures(problem: Problem, estimates: Estimates) -> list[Supported]:
    """Return the smaller mixtures that groups have come to. A loaded fit has kept too little of them, and has none."""
    if problem.spec.family.response is not Response.NUMBER or problem.spec.prior is not None:
        return []
    found = []
    for limit, groups, theirs in estimates.limits:
        if limit.vanishing and len(theirs.loglik) and isinstance(theirs.model, Likelihood):
            spec, names = problem.spec, _survivors(limit)
            smaller = problem.with_changes(
                family=limit.family,
                debias=False,
                start={},
                fixed=_renamed(spec.fixed, names),
                formulas=_renamed(spec.formulas, names),
                links=_renamed(spec.links, names),
            )
            smaller.model = theirs.model
            found.append(Supported(smaller, theirs, groups, names))
    return found


def _survivors(limit: Limit) -> dict[str, str]:
    """Return the new names of what a limit keeps, including the parameters of which it names only the coefficients."""
    names = {old: new for old, new in limit.params.items() if isinstance(new, str)}
    return {old.partition(":")[0]: new.partition(":")[0] for old, new in names.items()} | names


def _renamed(given: Mapping[str, Value], names: Mapping[str, str]) -> dict[str, Value]:
    return {names[name]: value for name, value in given.items() if name in names}
