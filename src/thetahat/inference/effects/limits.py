"""The interval of a parameter that ran off to a limit, as the size does where counts are Poisson within each level."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.models.regression import RegressionModel
from thetahat.optimize.estimates import Status
from thetahat.optimize.marginal.verdict import find_marginal_maximum

if TYPE_CHECKING:
    from thetahat.models.problem import Problem

STRIDE, FURTHEST = 2.0, 20.0  # in the parameter's logarithm or logit


def end_from_limit(problem: Problem, group: int, name: str, top: float, z: float, most: float) -> float:
    """Return the value at which the profile has fallen from the limit's `top` by z²/2, or NaN if none is found.

    The parameter ranges from 0 to `most`, and is at the end of that range which the sign of `z` points away from.
    """

    def value_at(distance: float) -> float:
        position = np.sign(z) * distance
        return float(np.exp(position) if most == np.inf else most * scipy.special.expit(position))

    @cache
    def excess(distance: float) -> float:
        held = problem.with_changes(fixed=problem.spec.fixed | {name: value_at(distance)})
        assert isinstance(held.model, RegressionModel)
        found = find_marginal_maximum(held.model, held.penalties, False, np.array([group]))
        if found.status[group] > Status.BOUNDARY:
            return np.nan
        return float(np.sqrt(2 * max(top - found.loglik[group], 0)) - abs(z))

    near, stride = 0.0, STRIDE if excess(0.0) < 0 else -STRIDE
    while abs(near) < FURTHEST and excess(near) * excess(near + stride) > 0:
        near += stride
    if not excess(near) * excess(near + stride) <= 0:
        return np.nan
    return value_at(scipy.optimize.brentq(excess, near, near + stride, xtol=1e-3))
