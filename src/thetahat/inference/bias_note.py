"""The bias of a fit that is not debiased, where it is large enough for the printout to mention."""

from typing import NamedTuple

import numpy as np

from thetahat.errors import DataError
from thetahat.estimators.base import BiasCorrection
from thetahat.families.traits import Response
from thetahat.inference import bias
from thetahat.inference.debiasing import bias_correction
from thetahat.inference.intervals.large import is_large
from thetahat.models.problem import Problem
from thetahat.optimize.estimates import Estimates, Status

NOTABLE_BIAS = 0.25  # in standard errors


class NotableBias(NamedTuple):
    """The biases that are large enough to mention, by parameter, and whether `debias` would remove all of each."""

    sizes: dict[str, float]
    is_exact: bool


def notable_bias(problem: Problem, estimates: Estimates, group: int) -> NotableBias:
    """Return the biases of one group's estimates that exceed a quarter of a standard error.

    There are none for a fit that is debiased or cannot be, or whose bias would be slow to work out.
    """
    spec = problem.spec
    is_exact = bias_correction(spec) is BiasCorrection.DEGREES_OF_FREEDOM
    can_be_debiased = spec.prior is None and spec.selection.weighting != "sampling" and not spec.debias
    if (
        not can_be_debiased
        or spec.family.response is not Response.NUMBER
        or estimates.status[group] != Status.CONVERGED
    ):
        return NotableBias({}, is_exact)
    if is_exact and not spec.fixed:
        sd, sd_error = estimates.params["sd"][group], estimates.se["sd"][group]
        n = problem.sample.rows.n[group]
        residual_df = n - estimates.degrees_of_freedom[group] + 1
        sizes = {"variance": sd**2 * (1 - n / residual_df)}
        errors = {"variance": 2 * sd * sd_error}
    else:
        sizes = _estimated_bias(problem, estimates, group)
        errors = {name: estimates.se[name][group] for name in sizes}
    notable = {name: float(size) for name, size in sizes.items() if NOTABLE_BIAS * errors[name] < abs(size) < np.inf}
    return NotableBias(notable, is_exact)


def _estimated_bias(problem: Problem, estimates: Estimates, group: int) -> dict[str, float]:
    """Return the bias of each of one group's parameters, or nothing if it is unknown or slow to work out."""
    spec, groups = problem.spec, np.array([group])
    if bias_correction(spec) is BiasCorrection.FAMILY_FORMULA:
        assert spec.family.unbiased is not None
        values = [value[group] for value in estimates.params.values()]
        sizes = np.subtract(values, spec.family.unbiased(problem.sample.rows.n[group], spec.fixed, *values))
    elif estimates.points is None or not problem.model.is_smooth or is_large(problem.model, groups)[0]:
        return {}
    else:
        try:
            sizes = bias.first_order(problem.model, estimates.points, groups).of_parameters[group]
        except DataError:  # interval censoring does not tell what other samples could have been
            return {}
    return dict(zip(estimates.params, sizes, strict=True))
