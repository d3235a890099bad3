"""The quantiles of a debiased fit. Each is corrected by its own bias, which is not that of the parameters."""

import warnings

import numpy as np
import scipy

from thetahat.errors import FitWarning
from thetahat.estimators import predictions
from thetahat.estimators.base import BiasCorrection
from thetahat.estimators.predictions import Conditions
from thetahat.families.parametric import Parametric
from thetahat.inference import bias, targets
from thetahat.inference.debiasing import bias_correction
from thetahat.models.problem import Problem
from thetahat.optimize.estimates import Estimates
from thetahat.typing import Numbers


def debiased_quantile(problem: Problem, estimates: Estimates, at: Conditions, p: float) -> Numbers:
    """Return the quantile `p` under each of the conditions, less its bias.

    Far in a tail the first term of the bias outgrows the quantile. So the correction goes at most half the way to the
    support's end, and a quarter of the way to the further quartile, with a warning if that cuts it short.
    """
    if at.threshold is not None:
        is_known = np.isfinite(predictions.univariate(problem, estimates, at).quantile(p))
        corrected = at.threshold + debiased_quantile(problem, estimates, at.of_excess, p)
        return np.where(is_known, corrected, np.nan)
    fitted, support = predictions.univariate(problem, estimates, at), problem.spec.family.support
    plain = fitted.quantile(p)
    if support.whole or not 0 < p < 1:  # a count's quantile stays a count
        return plain
    match bias_correction(problem.spec):
        case BiasCorrection.DEGREES_OF_FREEDOM:
            shift = _gaussian_bias(problem, estimates, at, p)
        case BiasCorrection.FAMILY_FORMULA:
            shift = _bias_from_unbiased_parameters(problem, estimates, at, p, plain)
        case _:
            shift = _cox_snell_bias(problem, estimates, at, p, np.shape(plain))
    if estimates.bias is None and support.low == -np.inf:  # an exact correction, with no end to pass
        return plain - shift

    largest = np.maximum(plain - fitted.quantile(0.25), fitted.quantile(0.75) - plain) / 4
    if not support.circular:
        to_the_end = np.where(shift > 0, plain - support.low, support.high - plain)
        largest = np.minimum(largest, to_the_end / 2)
    if np.any(np.abs(shift) > largest):
        message = f"quantile({p}) is only partly corrected for bias: these rows cannot support the whole correction."
        warnings.warn(message, FitWarning, stacklevel=4)
    return plain - np.clip(shift, -largest, largest)


def _gaussian_bias(problem: Problem, estimates: Estimates, at: Conditions, p: float) -> Numbers:
    """Return the bias of mean + z·sd, which is all the sd's: the root of an unbiased variance is too small."""
    if "sd" in problem.spec.fixed:
        return 0.0
    residual_df = problem.sample.rows.n[at.groups] - estimates.degrees_of_freedom[at.groups] + 1
    return scipy.special.ndtri(p) * estimates.params["sd"][at.groups] * (1 - 1 / bias.sd_shortfall(residual_df))


def _bias_from_unbiased_parameters(
    problem: Problem, estimates: Estimates, at: Conditions, p: float, plain: Numbers
) -> Numbers:
    """Return the `plain` quantile's excess over that of the unbiased parameters, plus the latter's own bias.

    That comes from its curvature alone: half its second derivative by each parameter, times the parameter's variance.
    """
    family, step = problem.spec.family, targets.STEP
    params = {name: values[at.groups] for name, values in estimates.params.items()}
    quantile = Parametric(family, params).quantile(p)
    second_differences: Numbers = 0.0
    for name, value in params.items():
        for side in (-1, 1):
            moved = params | {name: value + side * step * estimates.se[name][at.groups]}
            second_differences += Parametric(family, moved).quantile(p) - quantile
    return plain - quantile + second_differences / (2 * step * step)


def _cox_snell_bias(
    problem: Problem, estimates: Estimates, at: Conditions, p: float, shape: tuple[int, ...]
) -> Numbers:
    """Return the quantile's first-order bias, in the given shape."""
    if estimates.points is None or estimates.bias is None:
        return 0.0
    target = targets.of_function(problem.model, lambda d: d.quantile(p), at, int(np.prod(shape)))
    return bias.of_function(target, estimates.points, estimates.bias).reshape(shape)
