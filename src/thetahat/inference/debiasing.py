"""Carries out the bias correction that the estimator declares."""

from dataclasses import replace

import numpy as np

from thetahat.errors import DataError
from thetahat.estimators.base import BiasCorrection, Estimator
from thetahat.estimators.registry import choose_estimator
from thetahat.inference import bias
from thetahat.inference.firth import firth
from thetahat.models.problem import Problem
from thetahat.models.specification import Specification
from thetahat.optimize.estimates import Estimates, Status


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
            assert family.unbiased is not None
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
