"""Carries out the bias correction that the estimator declares, and estimates the bias of a fit that has none."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from thetahat.errors import DataError
from thetahat.estimators.base import BiasCorrection, Estimator
from thetahat.estimators.registry import choose_estimator
from thetahat.families.traits import Response
from thetahat.inference import bias
from thetahat.inference.firth import firth
from thetahat.inference.intervals.large import is_large
from thetahat.models.problem import Problem
from thetahat.models.specification import Specification
from thetahat.optimize.estimates import Estimates, Status

NOTABLE_BIAS = 0.25  # in standard errors


class NotableBias(NamedTuple):
    """The biases that are large enough to mention, by parameter, and whether `debias` would remove all of each."""

    sizes: dict[str, float]
    is_exact: bool


def bias_correction(spec: Specification) -> BiasCorrection:
    """Return the correction that `debias=True` applies to this model."""
    return choose_estimator(spec).bias_correction(spec)


def debiased(problem: Problem, estimates: Estimates) -> Estimates:
    """Return the estimates with their bias removed, and a caveat for each group in which it could not be."""
    spec, family = problem.spec, problem.spec.family
    match bias_correction(spec):
        case BiasCorrection.NONE:
            return estimates
        case BiasCorrection.DEGREES_OF_FREEDOM if spec.is_linear:
            return estimates
        case BiasCorrection.DEGREES_OF_FREEDOM:  # has corrected the sd, but the coefficients of a curve are biased too
            coefficients = [name for name in estimates.params if name != "sd"]
            return bias.cox_snell_corrected(problem.model, estimates, only=coefficients)
        case BiasCorrection.FIRTH:
            return firth(problem.model, estimates)
        case BiasCorrection.FAMILY_FORMULA:
            return bias.exactly_corrected(estimates, family.unbiased, problem.sample.rows.n, spec.fixed)
        case BiasCorrection.ESTIMATOR_FORMULA:
            return _by_estimator_formula(problem, estimates, choose_estimator(spec))
        case BiasCorrection.COX_SNELL:
            if problem.model.nonsmooth:
                raise DataError(f"debias needs a regular likelihood, or for {family.name} complete data.")
            return bias.cox_snell_corrected(problem.model, estimates)


def _by_estimator_formula(problem: Problem, estimates: Estimates, estimator: Estimator) -> Estimates:
    """Subtract the estimator's own first-order bias, in the groups where it is small enough to be trusted."""
    n = problem.sample.rows.n
    has_converged = estimates.status == Status.CONVERGED
    params = {name: value.copy() for name, value in estimates.params.items()}
    caveats = np.where(has_converged, bias.TOO_FEW, bias.AT_A_LIMIT).astype(object)
    for group in np.flatnonzero(has_converged & (n > 0)):
        uncorrected = {name: value[group] for name, value in estimates.params.items()}
        of_one_row = estimator.bias_of_one_row(uncorrected, problem.spec.fixed)
        shifts = {name: size / n[group] for name, size in of_one_row.items()}
        largest = {
            name: np.fmin(bias.LARGEST * estimates.se[name][group], bias.MOST_OF_THE_WAY * abs(uncorrected[name]))
            for name in shifts
        }
        if all(np.all(abs(shifts[name]) <= largest[name]) for name in shifts):
            caveats[group] = ""
            for name, shift in shifts.items():
                params[name][group] -= shift
    return replace(estimates, params=params, uncorrected=estimates, caveats=caveats)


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
        values = [value[group] for value in estimates.params.values()]
        sizes = np.subtract(values, spec.family.unbiased(problem.sample.rows.n[group], spec.fixed, *values))
    elif estimates.points is None or problem.model.nonsmooth or is_large(problem.model, groups)[0]:
        return {}
    else:
        try:
            sizes = bias.first_order(problem.model, estimates.points, groups).of_parameters[group]
        except DataError:  # interval censoring does not tell what other samples could have been
            return {}
    return dict(zip(estimates.params, sizes, strict=True))
