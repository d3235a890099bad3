"""The bias of order 1/n of a parameter, or of any function of the distribution, and its removal.

The general formula is that of Cox and Snell (1968). `expected` works out the expectations in it.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np
import scipy

from thetahat.inference.censoring_times import stops_of
from thetahat.inference.expected import expected
from thetahat.inference.targets import Target
from thetahat.models.likelihood import Likelihood
from thetahat.optimize.estimates import Bias, Estimates, Status
from thetahat.optimize.recorder import Recorder
from thetahat.typing import Floats, Ints, Numbers

LARGEST = 2.0  # standard errors: beyond it the first term of the bias is not the whole story
MOST_OF_THE_WAY = 0.8  # to the end of a range. A gamma shape at n = 4 rightly goes three quarters
LEAST_END_POWER = 3  # see `end_powers`
UNCORRECTED = "The estimates are not corrected for bias: "
TOO_FEW = UNCORRECTED + "the correction would be larger than these rows can support."
SHARP_END = UNCORRECTED + "the density ends too sharply for the correction to exist."
AT_A_LIMIT = UNCORRECTED + "that needs an interior maximum."


def end_powers(model: Likelihood, points: Floats) -> Floats:
    """Return how gently the density falls to 0 at the lower and the upper end of its support, as (2, points).

    The power is α if the probability within d of the end is about d^α. It is infinite unless the end moves with the
    parameters. The information is finite only above 2, and the bias only above 3.
    """
    powers, support = np.full((2, len(points)), np.inf), model.family.support
    if not model.can_spike or not model.family.quantile or model.coordinates.absorbing:
        return powers
    distribution = model.coordinates.distribution(model.at_level(points), {})
    tails = np.array([[0], [1e-6], [2e-6]])
    for side, (fixed_end, probabilities) in enumerate(((support.low, tails), (support.high, 1 - tails))):
        end, near, twice_the_tail = distribution.inverse_cdf(probabilities)
        power = np.log(2) / np.log((twice_the_tail - end) / (near - end))
        powers[side] = np.where(np.isfinite(end) & (end != fixed_end), np.nan_to_num(power), np.inf)
    return powers


def first_order(model: Likelihood, points: Floats, groups: Ints) -> Bias:
    """Return the bias at each group's maximum. It is NaN outside `groups`, and where it cannot be trusted."""
    k, count = model.size, len(model.n)
    bias = Bias(
        of_coordinates=np.full((count, k), np.nan),
        cov=np.full((count, k, k), np.nan),
        of_parameters=np.full((count, len(model.names)), np.nan),
        reasons=np.full(count, "", object),
    )
    stops = stops_of(model.sample, "debias")
    if not len(groups) or not k:
        return bias
    points = points[groups]
    _, adjustment, cov = expected(model, stops, points, groups)
    of_coordinates = -(cov @ adjustment[..., None])

    # A parameter that is a curved function of the coordinates also gains half the trace of its Hessian times `cov`.
    values, jacobian = model.report(points)
    of_parameters = (jacobian @ of_coordinates)[..., 0]
    cov_at_offsets = cov[:, None, model.offsets[:, None], model.offsets]
    of_parameters[:, model.curved] += (model.hessians(points) * cov_at_offsets).sum(axis=(2, 3)) / 2

    se = np.sqrt(np.vecdot(jacobian @ cov, jacobian))
    is_small = (abs(of_parameters) <= LARGEST * se).all(axis=1)
    overcorrected = values - of_parameters / MOST_OF_THE_WAY
    stays_inside = np.all([allowed.contains(overcorrected[:, at]) for at, allowed in enumerate(model.ranges)], axis=0)
    is_sharp = end_powers(model, points).min(axis=0) <= LEAST_END_POWER
    is_trusted = is_small & stays_inside & ~is_sharp

    trusted = groups[is_trusted]
    bias.of_coordinates[trusted] = of_coordinates[is_trusted, :, 0]
    bias.cov[trusted] = cov[is_trusted]
    bias.of_parameters[trusted] = of_parameters[is_trusted]
    bias.reasons[groups[~is_trusted]] = np.where(is_sharp[~is_trusted], SHARP_END, TOO_FEW)
    return bias


def cox_snell_corrected(model: Likelihood, fitted: Estimates, only: Collection[str] | None = None) -> Estimates:
    """Return the estimates less their first-order bias, with standard errors from the expected information.

    With `only`, just those parameters are corrected: the others, and all the standard errors, are right already.
    """
    has_converged = fitted.status == Status.CONVERGED
    points = fitted.points if fitted.points is not None else np.empty((len(model.n), 0))
    bias = first_order(model, points, np.flatnonzero(has_converged))
    groups = np.flatnonzero(has_converged & np.isfinite(bias.cov).all(axis=(1, 2)))
    recorder = Recorder(model, fitted)
    if only is None and len(groups):
        _, jacobian = model.report(points[groups])
        recorder.record(groups, points[groups], recorder.values[groups], jacobian, bias.cov[groups])
    is_corrected = [only is None or name in only for name in model.names]
    recorder.values[groups] -= np.where(is_corrected, np.nan_to_num(bias.of_parameters[groups]), 0)
    bias.reasons[~has_converged] = AT_A_LIMIT
    return replace(recorder.result, uncorrected=fitted, bias=bias, caveats=bias.reasons)


def exactly_corrected(
    fitted: Estimates, unbiased: Callable[..., tuple[Numbers, ...]], n: Floats, fixed: Mapping[str, Numbers]
) -> Estimates:
    """Return the estimates as a family's own formula, `unbiased`, corrects them, in the groups where it is finite."""
    corrected = dict(zip(fitted.params, unbiased(n, fixed, *fitted.params.values()), strict=True))
    is_finite = np.all([np.isfinite(value) for value in corrected.values()], axis=0)
    is_corrected = is_finite & (fitted.status == Status.CONVERGED)
    params = {name: np.where(is_corrected, corrected[name], value) for name, value in fitted.params.items()}
    caveats = np.where(is_corrected | (fitted.status > Status.BOUNDARY), "", TOO_FEW).astype(object)
    return replace(fitted, params=params, uncorrected=fitted, caveats=caveats)


def of_function(target: Target, points: Floats, bias: Bias) -> Floats:
    """Return the first-order bias of each of a target's quantities, or 0 in a group that has no correction."""
    cov = bias.cov[target.groups]
    _, gradient, hessian = target.jet(points[target.groups], target.steps(cov))
    from_slope = np.vecdot(gradient, bias.of_coordinates[target.groups])
    from_curvature = (hessian * cov).sum(axis=(1, 2)) / 2
    return np.nan_to_num(from_slope + from_curvature)


def sd_shortfall(df: Numbers) -> Numbers:
    """Return E[s] / σ, known as c₄, where s² is a Gaussian's unbiased variance with `df` degrees of freedom."""
    return scipy.special.poch(df / 2, 0.5) / np.sqrt(df / 2)
