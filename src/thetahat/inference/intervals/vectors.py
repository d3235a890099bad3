"""Intervals for the families whose parameters are vectors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.estimators import predictions
from thetahat.estimators.direct.student import NORMAL_DF
from thetahat.estimators.registry import estimate
from thetahat.families import exact
from thetahat.families.distribution import generator
from thetahat.inference.intervals.bootstrap import REPEATS, accelerated, percentiles, refitted
from thetahat.inference.intervals.interval import from_ends
from thetahat.inference.intervals.questions import Interval
from thetahat.models.problem import Problem
from thetahat.optimize.estimates import Estimates, Status

ROWS_TO_PROFILE = 1000


def of_vector(problem: Problem, fitted: Estimates, index: Any, of: Any, p: np.ndarray, method: str | None) -> Interval:
    """Return the interval of a parameter, entry by entry, or of a function."""
    if callable(of):
        if method not in (None, "bootstrap") or not isinstance(index, int):
            name = problem.spec.family.name
            raise DataError(f"A function of {name} has only the bootstrap interval, for one group at a time.")
        return _of_function(problem, fitted, index, of, p, is_corrected=method is None)
    value, n = fitted.params[of][index], problem.sample.rows.n[index]
    n = np.reshape(n, (*np.shape(n), *[1] * (value.ndim - np.ndim(n))))
    closed = np.where(p * (1 - p) == 0, 0.5, p).reshape(2, *[1] * value.ndim)
    ends, name = _of_entries(problem, of, value, fitted.se[of][index], n, closed, method)
    if method is None and problem.spec.family.params[of] == "positive" and of not in problem.spec.fixed:
        groups = np.atleast_1d(np.arange(len(fitted.status))[index])
        profiled = (fitted.status[groups] == Status.BOUNDARY) | (np.ravel(n) <= ROWS_TO_PROFILE)
        for at in np.flatnonzero(profiled & (fitted.status[groups] <= Status.BOUNDARY)).tolist():
            ends.reshape(2, -1)[:, at] = [_profiled(problem, fitted, groups[at], of, share) for share in closed.ravel()]
            name = "profile"
    return from_ends(opened(ends, p, *range_of(problem, of)), name)


def _of_entries(
    problem: Problem, of: str, value: np.ndarray, error: np.ndarray, n: np.ndarray, p: np.ndarray, method: str | None
) -> tuple[np.ndarray, str]:
    spec = problem.spec
    kind, is_complete = spec.family.params[of], spec.selection.missing != "use"
    if method in (None, "exact") and kind == "shares" and not spec.fixed:
        return exact.share(np.round(n * value, 9), n, p), "exact"
    if method in (None, "exact") and spec.is_normal and is_complete and of not in spec.fixed:
        df = n - ("mean" not in spec.fixed)
        if kind == "covariance":
            return exact.covariance(value * n / df, df, p), "exact for variances, and MOVER"
        if not spec.fixed:
            return exact.student(value, error * np.sqrt(n / df), df, p), "exact"
        return value + scipy.special.ndtri(p) * error, "exact"
    if method not in (None, "wald"):
        raise DataError(f"{of} of {spec.family.name} has only its default interval and Wald's.")
    if method is None and of not in spec.fixed:
        return _adjusted(kind, value, error, n, p), "adjusted wald"
    low, high = range_of(problem, of)
    is_positive = (low == 0) & (high == np.inf)
    reach = scipy.special.ndtri(p) * error
    return np.where(is_positive, value * np.exp(reach / np.where(is_positive, value, np.inf)), value + reach), "wald"


def _adjusted(kind: str, value: np.ndarray, error: np.ndarray, n: np.ndarray, p: np.ndarray) -> np.ndarray:
    """Return the bounds that a Gaussian's mean, covariance or precision would have with these standard errors."""
    kept = (n - 1) / n
    if kind == "vector":
        return exact.student(value, error / np.sqrt(kept), n - 1, p)
    rows = 2 * (value / error) ** 2  # as many as give a variance this error
    if kind != "covariance":
        return value * scipy.special.chdtri(rows * kept, 1 - p) / rows
    own = np.diagonal(rows, axis1=-2, axis2=-1)
    return exact.covariance(value / kept, kept * np.sqrt(own[..., :, None] * own[..., None, :]), p)


def _profiled(problem: Problem, fitted: Estimates, group: int, name: str, p: float) -> float:
    """Return an end of the profile interval of degrees of freedom, by refitting. r is nearly linear in 1/df."""
    sample = problem.sample
    if sample.keys is not None and not sample.elsewhere:
        problem = Problem(problem.spec, replace(sample, rows=sample.rows.only(group), keys=None, is_checked=True))
    best, z = 1 / fitted.params[name][group], -scipy.special.ndtri(p)

    def miss(inverse: float) -> float:
        held = estimate(problem.with_changes(debias=False, fixed=problem.spec.fixed | {name: 1 / inverse}))
        fall = fitted.loglik[group] - held.loglik[0 if problem.sample.keys is None else group]
        return float(np.sqrt(2 * max(fall, 0)) - abs(z))

    far = best + (1 + best) / np.sqrt(sample.rows.n[group]) if z > 0 else 1 / NORMAL_DF
    if z == 0 or (z < 0 and (far >= best or miss(far) <= 0)):
        return np.inf
    while (excess := miss(far)) < 0 and far < 100:
        far = 2 * far - best
    if not excess >= 0:  # the likelihood has turned into a spike
        return 0.0 if z > 0 else np.inf
    try:
        return 1 / scipy.optimize.brentq(lambda at: -abs(z) if at == best else miss(at), best, far, rtol=1e-3)
    except ValueError:  # a refit on the way has no maximum
        return 0.0 if z > 0 else np.inf


def _of_function(
    problem: Problem, fitted: Estimates, group: int, function: Callable, p: np.ndarray, is_corrected: bool
) -> Interval:
    values, entries, rng = [], [], generator(problem.spec.seed)
    for replica, refits in refitted(problem, fitted, group, rng):
        usable = np.flatnonzero(refits.status <= Status.BOUNDARY)
        values += [function(predictions.distribution(replica, refits, predictions.Conditions(at))) for at in usable]
        entries.append(np.hstack([each[usable].reshape(len(usable), -1) for each in refits.params.values()]))
    if is_corrected and len(values) > REPEATS / 2:
        fitted_value = function(predictions.distribution(problem, fitted, predictions.Conditions(group)))
        low, high = accelerated(
            np.array(values, float), fitted_value, np.vstack(entries), problem.sample.rows.n[group], p
        )
    else:
        low, high = percentiles(values, p)
    return Interval(
        low if p[0] else -np.inf, high if p[1] < 1 else np.inf, "BCa bootstrap" if is_corrected else "bootstrap"
    )


def range_of(problem: Problem, name: str) -> tuple[Any, float]:
    """The ends of the range of each of a parameter's entries."""
    kind = problem.spec.family.params[name]
    if kind == "covariance":
        return np.where(np.eye(len(problem.sample.labels)), 0, -np.inf), np.inf
    return -np.inf if kind == "vector" else 0.0, 1.0 if kind == "shares" else np.inf


def opened(ends: np.ndarray, p: np.ndarray, low: Any = -np.inf, high: float = np.inf) -> np.ndarray:
    """Within the range, and with the open end of a one-sided interval at the range's."""
    shares = p.reshape(2, *[1] * (ends.ndim - 1))
    is_open = (shares * (1 - shares) == 0) & ~np.isnan(ends)
    return np.where(is_open, np.copysign(np.inf, shares - 0.5), ends).clip(low, high)
