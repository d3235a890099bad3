"""The maximum a posteriori."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from thetahat.estimators.bayes import descent
from thetahat.estimators.bayes.penalised import Penalised
from thetahat.estimators.bayes.priors import Prior, Term
from thetahat.families.catalog.normal import normal
from thetahat.kernels import jit
from thetahat.models.objective import Objective, definite, information
from thetahat.optimize import verdict
from thetahat.optimize.estimates import Estimates, Status
from thetahat.optimize.recorder import Recorder

MOST_STEPS, SWEEPS = 200, 3000
CORNERED = (
    "The search cannot follow a prior's bound or kink in one parameter and the likelihood's corners in another. "
    "Try th.posterior, or a smooth prior."
)

_sweep = jit.loop(descent.sweep, "wf1 wf1 f2 f2 i0")


def rounded(prior: Prior, nonsmooth: Sequence[int] = ()) -> Prior:
    """With a normal in the place of each Laplace, except on corners, whose search needs no derivatives."""
    return replace(
        prior,
        terms=[
            replace(term, distribution=normal(*term.base.params.values())) if _needs_settling(term, nonsmooth) else term
            for term in prior.terms
        ],
    )


def _is_kinked(term: Term) -> bool:
    return term.base is not None and term.base.family.name == "laplace" and term.power == 1


def _needs_settling(term: Term, nonsmooth: Sequence[int]) -> bool:
    return _is_kinked(term) and not {*term.places} <= {*nonsmooth}


def find_mode(model: Any, prior: Prior) -> Estimates:
    """`loglik` is the likelihood's alone, and errors come from the curvature of the log posterior."""
    result = verdict.find_maximum(cast(Objective, Penalised(model, rounded(prior, model.nonsmooth))))
    low, high = prior.bounds(len(model.names))
    is_bounded = any(a > allowed.low or b < allowed.high for a, b, allowed in zip(low, high, model.ranges, strict=True))
    is_kinked = any(_needs_settling(term, model.nonsmooth) for term in prior.terms)
    if model.nonsmooth:
        values, is_found = np.column_stack([*result.params.values()]), result.status == Status.CONVERGED
        on_bound = ((values == low) | (values == high)).any(axis=1) & is_bounded
        result.mark(is_found & on_bound, Status.BOUNDARY, "The mode is at an end of a prior.")
        is_lost = is_found & (is_kinked | ((values < low) | (values > high)).any(axis=1))
        result.mark(is_lost, Status.NOT_CONVERGED, CORNERED)
        for each in (*result.params.values(), *result.se.values()):
            each[is_lost] = np.nan
    elif is_bounded or is_kinked:
        recorder = Recorder(model, result)
        recorder.result.limits = []
        for group in np.flatnonzero(model.n):
            point = (
                result.points[group]
                if result.points is not None and result.status[group] == Status.CONVERGED
                else model.starts(np.array([group]))[0, 0]
            )
            _settle(recorder, prior, point.copy(), np.array([group]))
        result = recorder.result
    _discount(result, prior)
    _unpenalise(result)
    if result.messages is not None:  # the solver's words are for a likelihood
        result.messages[:] = [
            text and text.replace("The likelihood", "The posterior density") for text in result.messages
        ]
    return result


def _discount(result: Estimates, prior: Prior) -> None:
    """Count the effective number of parameters: the trace of the likelihood's curvature over the posterior's.

    For ridge regression that is the trace of the hat matrix. A parameter that a kink or a bound holds counts as 0, so
    for the lasso it is the number of coefficients that are not 0 (Zou, Hastie and Tibshirani, 2007).
    """
    groups = np.flatnonzero(result.status <= Status.BOUNDARY)
    if not len(groups):
        return
    values, cov = np.column_stack([*result.params.values()])[groups], result.cov(groups)
    smooth = replace(prior, terms=[term for term in prior.terms if not _is_kinked(term)])
    hessian = smooth.jet(values, groups, False)[2]
    from_the_prior = -(cov * hessian).sum(axis=2) if hessian.ndim == 3 else -cov.diagonal(axis1=1, axis2=2) * hessian
    low, high = prior.bounds(values.shape[1])
    is_held = (values == low) | (values == high)
    for term in filter(_is_kinked, prior.terms):
        is_held[:, term.places] |= values[:, term.places] == term.base.params["loc"]
    shares = np.where(is_held, 1, np.nan_to_num(from_the_prior, posinf=0, neginf=0))
    result.discount(groups, shares[:, prior.free].sum(axis=1).clip(0, result.free))


def _unpenalise(result: Estimates) -> None:
    model = result.model = getattr(result.model, "model", result.model)
    result.loglik[result.status > Status.BOUNDARY] = np.nan
    if result.points is not None and len(
        groups := np.flatnonzero((result.status <= Status.BOUNDARY) & np.isfinite(result.points).all(axis=1))
    ):
        result.loglik[groups] = model.sums(result.points[groups], groups)[:, 0]
    for _, reached, theirs in result.limits:
        _unpenalise(theirs)
        result.loglik[reached] = theirs.loglik[reached]


def _constrained(x: np.ndarray, slope: np.ndarray, curvature: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """The quadratic's best point. Parameters without a kink or a bound are solved out first, as centring does."""
    tied = (limits[1] > 0) | np.isfinite(limits[2:]).any(axis=0)
    follow = np.linalg.solve(curvature[np.ix_(~tied, ~tied)], np.column_stack([slope, curvature[:, tied]])[~tied])
    reduced = np.column_stack([slope, curvature[:, tied]])[tied] - curvature[np.ix_(tied, ~tied)] @ follow
    own, best = x[tied], x.copy()
    _sweep(30 * len(own) ** 2, 2e-4 * len(own))(
        own, reduced[:, 0].copy(), reduced[:, 1:].copy(), limits[:, tied].copy(), SWEEPS
    )
    best[tied], best[~tied] = own, x[~tied] + follow[:, 0] - follow[:, 1:] @ (own - x[tied])
    return best


def _settle(recorder: Recorder, prior: Prior, point: np.ndarray, group: np.ndarray) -> None:
    """Newton's method on the parameters' own scale, with each quadratic maximised under the kinks and bounds."""
    model, free, k = recorder.model, prior.free, recorder.model.size
    limits = np.vstack([np.zeros((2, len(model.names))), prior.bounds(len(model.names))])
    for term in filter(_is_kinked, prior.terms):
        limits[:2, term.places] = [[term.base.params["loc"]], [1 / term.base.params["scale"]]]
    limits = limits[:, free]
    smooth = Penalised(model, replace(prior, terms=[term for term in prior.terms if not _is_kinked(term)]))

    def look(point: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        (values,), (jacobian,) = model.report(point[None])
        sums = smooth.sums(point[None], group)[0]
        return sums[0] - limits[1] @ abs(values[free] - limits[0]), sums, values, jacobian

    (height, sums, values, jacobian), is_settled = look(point), False
    for _ in range(MOST_STEPS):
        back = np.linalg.inv(jacobian[free])
        curvature = back.T @ information(sums, k) @ back
        size = np.sqrt(abs(curvature.diagonal())) + 1e-150
        curvature = definite((curvature / size / size[:, None])[None], 1e-13)[0] * size * size[:, None]
        wanted = _constrained(values[free], sums[1 : 1 + k] @ back, curvature, limits)
        step = back @ (wanted - values[free])
        if is_settled := bool(abs((wanted - values[free]) * size).max() < 1e-9 * np.sqrt(model.n[group])):
            break
        is_outside = np.any((values[free] < limits[2]) | (values[free] > limits[3]))
        for length in 0.5 ** np.arange(40) / max(1, abs(step[model.reach < 1e3]).max(initial=0)):
            trial = np.append(point[:k] + length * step, point[k:])
            found = look(trial)
            if np.isfinite(found[1]).all() and (is_outside or found[0] >= height - 1e-12 * abs(height)):
                point, (height, sums, values, jacobian) = trial, found
                break
    values[free] = wanted if is_settled else np.nan
    on_bound = (wanted == limits[2]) | (wanted == limits[3])
    moving, cov = ~on_bound & ~((wanted == limits[0]) & (limits[1] > 0)), np.zeros((k, k))
    cov[np.ix_(moving, moving)] = np.linalg.inv(curvature[np.ix_(moving, moving)])
    recorder.record(group, point[None], values[None], np.eye(len(values))[None][..., free], cov[None])
    recorder.se[group, np.array(free)[~moving | (not is_settled)]] = np.nan
    held = ", ".join(model.names[place] for place in np.array(free)[on_bound])
    if not is_settled:
        recorder.result.mark(
            group, Status.NOT_CONVERGED, "The search stopped before it could verify a mode. Try narrower priors."
        )
    else:
        recorder.result.mark(
            group,
            Status.BOUNDARY if held else Status.CONVERGED,
            held and f"The mode has {held} at an end of its prior.",
        )
