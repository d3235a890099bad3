"""The quantiles of a debiased fit, each corrected by its own bias."""

import warnings
from typing import Any

import numpy as np
import scipy

from thetahat.errors import FitWarning
from thetahat.estimators import predictions
from thetahat.estimators.registry import is_gaussian
from thetahat.families.parametric import Parametric
from thetahat.inference import bias, targets
from thetahat.models.problem import Problem
from thetahat.optimize.estimates import Estimates


def debiased_quantile(problem: Problem, estimates: Estimates, at: predictions.Conditions, p: float) -> Any:
    """Far in a tail the first term of the bias outgrows the quantile. So the correction goes at most half the way to
    the support's end, and a quarter of the way to the further quartile."""
    fitted, support = predictions.distribution(problem, estimates, at), problem.spec.family.support
    plain = fitted.quantile(p)
    if support.whole or not 0 < p < 1:  # a count's quantile stays a count
        return plain
    shift = _first_order(problem, estimates, at, p, np.shape(plain))
    if estimates.bias is None and support.low == -np.inf:  # an exact correction, with no end to pass
        return plain - shift
    reach = np.maximum(plain - fitted.quantile(0.25), fitted.quantile(0.75) - plain) / 4
    if not support.circular:
        reach = np.minimum(reach, np.where(shift > 0, plain - support.low, support.high - plain) / 2)
    if np.any(abs(shift) > reach):
        message = f"quantile({p}) is only partly corrected for bias: these rows cannot support the whole correction."
        warnings.warn(message, FitWarning, stacklevel=4)
    return plain - np.clip(shift, -reach, reach)


def _first_order(problem: Problem, estimates: Estimates, at: predictions.Conditions, p: float, shape: tuple) -> Any:
    spec, family = problem.spec, problem.spec.family
    if is_gaussian(problem):
        df = problem.sample.rows.n[at.groups] - estimates.degrees_of_freedom[at.groups] + 1
        return (
            0
            if "sd" in spec.fixed
            else scipy.special.ndtri(p) * estimates.params["sd"][at.groups] * (1 - 1 / bias.sd_shortfall(df))
        )
    if estimates.bias is None:  # the parameters are exactly unbiased, so only the quantile's curvature is left
        params, se = (
            {name: values[at.groups] for name, values in each.items()} for each in (estimates.params, estimates.se)
        )
        own, h = Parametric(family, params).quantile(p), targets.STEP
        moved = (
            Parametric(family, params | {name: params[name] + side * h * se[name]})
            for name in params
            for side in (-1, 1)
        )
        return (
            predictions.distribution(problem, estimates, at).quantile(p)
            - own
            + sum(d.quantile(p) - own for d in moved) / (2 * h * h)
        )
    if estimates.points is None:
        return 0
    target = targets.of_function(problem.model, lambda d: d.quantile(p), at, int(np.prod(shape)))
    return bias.of_function(target, estimates.points, estimates.bias).reshape(shape)
