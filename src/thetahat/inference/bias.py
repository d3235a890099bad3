"""Removes the bias of order 1/n from a parameter or from any function of the distribution, each by its own."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy

from thetahat.inference.censoring_times import stops_of
from thetahat.inference.expected import expected
from thetahat.inference.targets import Target
from thetahat.optimize.estimates import Estimates, Status
from thetahat.optimize.recorder import Recorder

LARGEST = 2.0  # standard errors: beyond it the first term of the bias is not the whole story
MOST_OF_THE_WAY = 0.8  # to the end of a range. A gamma shape at n = 4 rightly goes three quarters
UNCORRECTED = "The estimates are not corrected for bias: "
TOO_FEW = UNCORRECTED + "the correction would be larger than these rows can support."
SHARP_END = UNCORRECTED + "the density ends too sharply for the correction to exist."
AT_A_LIMIT = UNCORRECTED + "that needs an interior maximum."


class Bias(NamedTuple):
    """For each group, NaN where there is none."""

    of_coordinates: np.ndarray
    cov: np.ndarray  # of the coordinates, from the expected information
    of_parameters: np.ndarray
    reasons: np.ndarray  # why there is none


def end_power(model: Any, points: np.ndarray) -> np.ndarray:
    """α, where the probability within d of an end that moves with the parameters is about d^α; else infinite.

    The information is finite above 2, and the bias above 3.
    """
    return end_powers(model, points).min(axis=0)


def end_powers(model: Any, points: np.ndarray) -> np.ndarray:
    """Return `end_power` for the lower end and for the upper, as (2, points)."""
    powers, support = np.full((2, len(points)), np.inf), model.family.support
    if not model.can_spike or not model.family.quantile or model.coordinates.absorbing:
        return powers
    d, shares = model.coordinates.distribution(model.at_level(points), {}), np.array([[0], [1e-6], [2e-6]])
    for side, (fixed_end, p) in enumerate(((support.low, shares), (support.high, 1 - shares))):
        end, near, less_near = d.inverse_cdf(p)
        own = np.log(2) / np.log((less_near - end) / (near - end))
        powers[side] = np.where(np.isfinite(end) & (end != fixed_end), np.nan_to_num(own), np.inf)
    return powers


def first_order(model: Any, points: np.ndarray, groups: np.ndarray) -> Bias:
    """Cox and Snell's, for the given groups."""
    k, count = model.size, len(model.n)
    blank = [np.full((count, *shape), np.nan) for shape in ((k,), (k, k), (len(model.names),))]
    bias = Bias._make([*blank, np.full(count, "", object)])
    stops = stops_of(model.sample, "debias")
    if not len(groups) or not k:
        return bias
    _, adjustment, cov = expected(model, stops, points[groups], groups)
    shift, (values, jacobian) = -(cov @ adjustment[..., None]), model.report(points[groups])
    own, levels = (jacobian @ shift)[..., 0], cov[:, None, model.offsets[:, None], model.offsets]
    own[:, model.curved] += (model.hessians(points[groups]) * levels).sum(axis=(2, 3)) / 2
    se = np.sqrt(np.vecdot(jacobian @ cov, jacobian))
    is_inside = np.all(
        [
            allowed.contains(value)
            for allowed, value in zip(model.ranges, (values - own / MOST_OF_THE_WAY).T, strict=True)
        ],
        axis=0,
    )
    is_sharp = end_power(model, points[groups]) <= 3
    good = is_inside & (abs(own) <= LARGEST * se).all(axis=1) & ~is_sharp
    bias.of_coordinates[groups[good]], bias.cov[groups[good]], bias.of_parameters[groups[good]] = (
        shift[good, :, 0],
        cov[good],
        own[good],
    )
    bias.reasons[groups[~good]] = np.where(is_sharp[~good], SHARP_END, TOO_FEW)
    return bias


def cox_snell_corrected(model: Any, fitted: Estimates, only: list[str] | None = None) -> Estimates:
    """With `only`, the other parameters and all standard errors are already right."""
    groups = np.flatnonzero(fitted.status == Status.CONVERGED)
    points = fitted.points if fitted.points is not None else np.empty((len(model.n), 0))
    bias, recorder = first_order(model, points, groups), Recorder(model, fitted)
    good = np.flatnonzero(np.isfinite(bias.cov).all(axis=(1, 2)) & (fitted.status == Status.CONVERGED))
    if only is None and len(good):
        recorder.record(good, points[good], recorder.values[good], model.report(points[good])[1], bias.cov[good])
    recorder.values[good] -= np.nan_to_num(bias.of_parameters[good]) * [
        only is None or name in only for name in model.names
    ]
    bias.reasons[fitted.status >= Status.BOUNDARY] = AT_A_LIMIT
    return replace(recorder.result, uncorrected=fitted, bias=bias, caveats=bias.reasons)


def of_function(target: Target, points: np.ndarray, bias: Bias) -> np.ndarray:
    """0 in groups without a correction."""
    cov = bias.cov[target.groups]
    _, gradient, hessian = target.jet(points[target.groups], target.steps(cov))
    return np.nan_to_num(np.vecdot(gradient, bias.of_coordinates[target.groups]) + (hessian * cov).sum(axis=(1, 2)) / 2)


def exactly_corrected(fitted: Estimates, unbiased: Callable, n: np.ndarray, fixed: Any) -> Estimates:
    """By a family's own formula."""
    params = dict(zip(fitted.params, unbiased(n, fixed, *fitted.params.values()), strict=True))
    good = np.all([np.isfinite(value) for value in params.values()], axis=0) & (fitted.status == Status.CONVERGED)
    params = {name: np.where(good, value, fitted.params[name]) for name, value in params.items()}
    return replace(
        fitted,
        params=params,
        uncorrected=fitted,
        caveats=np.where(good | (fitted.status > Status.BOUNDARY), "", TOO_FEW).astype(object),
    )


def sd_shortfall(df: Any) -> Any:
    """E s/σ for a Gaussian's unbiased variance s² with `df` degrees of freedom."""
    return scipy.special.poch(df / 2, 0.5) / np.sqrt(df / 2)
