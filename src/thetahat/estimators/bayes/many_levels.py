"""The posterior with which a regression of very many levels predicts: a normal about its maximum.

No sampler could explore so many coefficients in a useful time, while a draw from the normal takes linear time.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.errors import DataError
from thetahat.estimators.bayes.weighted_draws import WeightedDraws
from thetahat.models.marginal.fixed_levels import Eliminated, likelihood_sums
from thetahat.models.regression import RegressionModel
from thetahat.optimize.estimates import Estimates, Status

if TYPE_CHECKING:
    from thetahat.models.problem import Problem

MOST_SAMPLED = 400  # coefficients
PAIRS = 512  # of draws, on opposite sides of the maximum


def is_needed(problem: Problem) -> bool:
    """Return whether a fit without a prior has too many levels to be sampled."""
    spec = problem.spec
    if not spec.formulas or spec.has_several_responses or spec.prior is not None:
        return False
    return problem.model.has_many_levels and problem.model.size > MOST_SAMPLED


def posterior(problem: Problem, estimates: Estimates) -> WeightedDraws:
    """Return draws from the normal whose precision is the observed information, in the model's coordinates."""
    model = problem.model
    assert isinstance(model, RegressionModel)
    if estimates.status[0] != Status.CONVERGED or estimates.points is None:
        raise DataError(
            f"With {model.size:,} coefficients, predict needs a maximum inside the parameters' range, and this one is "
            "at a limit. Fit the limiting family, or use distribution()."
        )
    point = estimates.points[0]
    errors = Eliminated(model.layout, likelihood_sums(model, point)).draws(PAIRS, np.random.default_rng(0))
    points = np.tile(point, (2 * PAIRS, 1))
    points[:PAIRS, : model.size] += errors
    points[PAIRS:, : model.size] -= errors

    found = WeightedDraws.empty(problem, {}, model.names, "normal approximation")
    found.record_evenly(0, model.values(points))
    return found
