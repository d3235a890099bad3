"""The maximum a posteriori, for a family of one number.

Newton's method first maximizes a smooth version of the log posterior. If the prior has kinks or bounds, `proximal`
then moves on from there to the true mode.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from thetahat.estimators.bayes.penalised import Penalised
from thetahat.estimators.bayes.priors import Prior, Term
from thetahat.estimators.bayes.proximal import constraints_of, has_kink, record_mode, without_kinks
from thetahat.families.catalog.normal import normal
from thetahat.models.likelihood import Likelihood
from thetahat.models.objective import value_of
from thetahat.optimize.estimates import Estimates, Status
from thetahat.optimize.recorder import Recorder
from thetahat.optimize.verdict import find_maximum

NOT_SMOOTH_ENOUGH = (
    "The search cannot follow a prior's bound or kink in one parameter and the likelihood's corners in another. "
    "Try th.posterior, or a smooth prior."
)


def find_mode(model: Likelihood, prior: Prior) -> Estimates:
    """Return each group's mode. `loglik` is the likelihood's alone, and errors come from the posterior's curvature."""
    estimates = find_maximum(Penalised(model, rounded(prior, model.nonsmooth)))
    is_bounded = _has_bounds(prior, model)
    was_rounded = any(_needs_rounding(term, model.nonsmooth) for term in prior.terms)
    if model.nonsmooth:
        _judge_nonsmooth_mode(estimates, prior, is_bounded, was_rounded)
    elif is_bounded or was_rounded:
        estimates = _constrained_mode(model, prior, estimates)
    _count_effective_parameters(estimates, prior)
    _remove_the_prior(estimates)
    if estimates.messages is not None:
        estimates.messages[:] = [as_of_posterior(message) for message in estimates.messages]
    return estimates


def is_smooth(prior: Prior, model: Likelihood) -> bool:
    """Return whether the prior has no kink, and no bound inside a parameter's range."""
    return not (_has_bounds(prior, model) or any(map(has_kink, prior.terms)))


def _has_bounds(prior: Prior, model: Likelihood) -> bool:
    low, high = prior.bounds(len(model.names))
    return any(low[at] > allowed.low or high[at] < allowed.high for at, allowed in enumerate(model.ranges))


def as_of_posterior(message: str) -> str:
    """Return a message of the solver, whose words are for a likelihood, in words for a posterior."""
    return message.replace("The likelihood", "The posterior density")


def rounded(prior: Prior, nonsmooth: Sequence[int] = ()) -> Prior:
    """Return the prior with a normal in the place of each Laplace, whose kink Newton's method cannot follow.

    A Laplace on the `nonsmooth` parameters stays, since their search needs no derivatives.
    """
    terms = [
        replace(term, distribution=normal(*term.parameters)) if _needs_rounding(term, nonsmooth) else term
        for term in prior.terms
    ]
    return replace(prior, terms=terms)


def _needs_rounding(term: Term, nonsmooth: Sequence[int]) -> bool:
    return has_kink(term) and not set(term.places) <= set(nonsmooth)


def _judge_nonsmooth_mode(estimates: Estimates, prior: Prior, is_bounded: bool, was_rounded: bool) -> None:
    """Mark the modes of a non-smooth likelihood that lie on a bound, and withdraw those that are not the prior's."""
    values = np.column_stack([*estimates.params.values()])
    low, high = prior.bounds(values.shape[1])
    has_converged = estimates.status == Status.CONVERGED
    on_bound = ((values == low) | (values == high)).any(axis=1) & is_bounded
    estimates.mark(has_converged & on_bound, Status.BOUNDARY, "The mode is at an end of a prior.")

    is_outside = ((values < low) | (values > high)).any(axis=1)
    is_wrong = has_converged & (is_outside | was_rounded)
    estimates.mark(is_wrong, Status.NOT_CONVERGED, NOT_SMOOTH_ENOUGH)
    for column in (*estimates.params.values(), *estimates.se.values()):
        column[is_wrong] = np.nan


def _constrained_mode(model: Likelihood, prior: Prior, smooth: Estimates) -> Estimates:
    """Return the modes under the prior's kinks and bounds, starting from the `smooth` modes where there are any."""
    recorder = Recorder(model, smooth)
    recorder.result.limits = []
    for group in np.flatnonzero(model.n).tolist():
        if smooth.points is not None and smooth.status[group] == Status.CONVERGED:
            start = smooth.points[group]
        else:
            start = model.starts(np.array([group]))[0, 0]
        record_mode(recorder, model, prior, start.copy(), group)
    return recorder.result


def _count_effective_parameters(estimates: Estimates, prior: Prior) -> None:
    """Record the effective number of parameters: the trace of the likelihood's curvature over the posterior's.

    For ridge regression that is the trace of the hat matrix. A parameter that a kink or a bound holds counts as 0, so
    for the lasso it is the number of coefficients that are not 0 (Zou, Hastie and Tibshirani, 2007).
    """
    groups = np.flatnonzero(estimates.status <= Status.BOUNDARY)
    if not len(groups):
        return
    values, cov = np.column_stack([*estimates.params.values()])[groups], estimates.cov(groups)
    _, _, prior_hessian = without_kinks(prior).jet(values, groups, False)
    if prior_hessian.ndim == 3:
        prior_share = -(cov * prior_hessian).sum(axis=2)
    else:  # only its diagonal
        prior_share = -cov.diagonal(axis1=1, axis2=2) * prior_hessian

    kink, strength, low, high = constraints_of(prior, values.shape[1])
    is_held = (values == low) | (values == high) | ((values == kink) & (strength > 0))
    prior_share = np.where(is_held, 1, np.nan_to_num(prior_share, posinf=0, neginf=0))
    estimates.discount(groups, prior_share[:, prior.free].sum(axis=1).clip(0, estimates.free))


def _remove_the_prior(estimates: Estimates) -> None:
    """Make `model` and `loglik` the likelihood's alone, here and in each limit that was reached."""
    if isinstance(estimates.model, Penalised):
        estimates.model = estimates.model.model
    is_usable = estimates.status <= Status.BOUNDARY
    estimates.loglik[~is_usable] = np.nan
    if estimates.points is not None:
        groups = np.flatnonzero(is_usable & np.isfinite(estimates.points).all(axis=1))
        if len(groups):
            estimates.loglik[groups] = value_of(estimates.likelihood.sums(estimates.points[groups], groups))
    for _, reached, of_limit in estimates.limits:
        _remove_the_prior(of_limit)
        estimates.loglik[reached] = of_limit.loglik[reached]
