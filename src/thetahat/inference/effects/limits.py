"""The interval of a parameter that ran off to a limit, as the size does where counts are Poisson within each level."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.estimators.marginal import marginal_maximum
from thetahat.estimators.shrinkage.fitting import fit_shrunk
from thetahat.optimize.estimates import Status
from thetahat.optimize.marginal.verdict import criteria_of

if TYPE_CHECKING:
    from thetahat.models.problem import Problem
    from thetahat.optimize.estimates import Estimates

STRIDE, FURTHEST = 2.0, 20.0  # in the parameter's logarithm or logit


def end_from_limit(problem: Problem, fitted: Estimates, group: int, name: str, z: float, most: float) -> float:
    """Return the value at which the profile has fallen from the `fitted` limit's by z²/2, or NaN if none is found.

    The parameter ranges from 0 to `most`, and is at the end of that range which the sign of `z` points away from.
    """
    top = _height(problem, fitted, group)

    def value_at(distance: float) -> float:
        position = np.sign(z) * distance
        return float(np.exp(position) if most == np.inf else most * scipy.special.expit(position))

    @cache
    def excess(distance: float) -> float:
        held = problem.with_changes(fixed=problem.spec.fixed | {name: value_at(distance)})
        found = _refitted(held, group)
        if found.status[group] > Status.BOUNDARY:
            return np.nan
        return float(np.sqrt(2 * max(top - _height(held, found, group), 0)) - abs(z))

    near, stride = 0.0, STRIDE if excess(0.0) < 0 else -STRIDE
    while abs(near) < FURTHEST and excess(near) * excess(near + stride) > 0:
        near += stride
    if not excess(near) * excess(near + stride) <= 0:
        return np.nan
    return value_at(scipy.optimize.brentq(excess, near, near + stride, xtol=1e-3))


def _refitted(problem: Problem, group: int) -> Estimates:
    groups = np.array([group])
    return marginal_maximum(problem, False, groups) if problem.spec.has_grouped_terms else fit_shrunk(problem, groups)


def _height(problem: Problem, estimates: Estimates, group: int) -> float:
    """Return the marginal log-likelihood. Without random effects it is about the rows' own, less ½ an edf."""
    if problem.spec.has_grouped_terms:
        return float(criteria_of(estimates)[group])
    assert estimates.unestimated is not None
    return float(estimates.loglik[group] + estimates.unestimated[group] / 2)
