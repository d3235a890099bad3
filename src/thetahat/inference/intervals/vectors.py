"""Confidence intervals for the families whose parameters are vectors and matrices."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.estimators import predictions
from thetahat.estimators.direct.elliptical import count_entries
from thetahat.estimators.direct.student import NORMAL_DF
from thetahat.families import exact
from thetahat.families.calls import generator
from thetahat.families.domains import DomainKind
from thetahat.inference.entrywise import spot_checks
from thetahat.inference.estimation import estimate
from thetahat.inference.exactness import ExactTheory, exact_theory
from thetahat.inference.intervals import gaps
from thetahat.inference.intervals.bootstrap import REPEATS, bca_bounds, percentiles
from thetahat.inference.intervals.interval import Interval, from_ends, with_open_ends, without_open_ends
from thetahat.inference.intervals.questions import Bounds
from thetahat.inference.intervals.vector_refits import refits
from thetahat.inference.likelihood.corrections import gaussian_root
from thetahat.optimize.estimates import Estimates, Status
from thetahat.typing import Floats, GroupIndex, Ints, Numbers

if TYPE_CHECKING:
    from thetahat.inference.entrywise import Function
    from thetahat.models.problem import Problem

ROWS_TO_PROFILE = 1000  # with more, the degrees of freedom get Wald's interval
LEAST_DF = 0.01  # that a profile tries
CHECKED_GROUPS = 5  # that a function is tried on alone, before its values for all at once are believed


def of_parameter(
    problem: Problem, fitted: Estimates, index: GroupIndex, name: str, p: Floats, method: str | None
) -> Interval:
    """Return the interval of each entry of a parameter."""
    estimates, n = fitted.params[name][index], problem.sample.rows.n[index]
    entry_axes = [1] * (estimates.ndim - np.ndim(n))
    n = np.reshape(n, (*np.shape(n), *entry_axes))
    closed = without_open_ends(p)
    column = closed.reshape(2, *[1] * estimates.ndim)
    spec = problem.spec
    if method is None and spec.is_normal and spec.selection.missing == "use" and name not in spec.fixed:
        ends, method_name = Bounds(gaps.bounds(problem, fitted, index, name, column), "adjusted wald")
    else:
        ends, method_name = _of_entries(problem, name, estimates, fitted.se[name][index], n, column, method)

    is_df = problem.spec.family.params[name].kind is DomainKind.SCALAR
    if method is None and is_df and name not in problem.spec.fixed:
        groups = np.atleast_1d(np.arange(len(fitted.status))[index])
        status = fitted.status[groups]
        is_profiled = (status == Status.BOUNDARY) | ((status == Status.CONVERGED) & (np.ravel(n) <= ROWS_TO_PROFILE))
        for at in np.flatnonzero(is_profiled).tolist():
            ends.reshape(2, -1)[:, at] = [_profile_bound(problem, fitted, groups[at], name, each) for each in closed]
            method_name = "adjusted profile"
    return from_ends(with_open_ends(ends, p, *range_of(problem, name)), str(method_name))


def of_function(
    problem: Problem,
    fitted: Estimates,
    index: GroupIndex,
    function: Function,
    p: Floats,
    method: str | None,
    at: predictions.Conditions | None = None,
) -> Interval:
    """Return the bootstrap interval of a function of one group's distribution: BCa by default, or else percentiles."""
    if method not in (None, "bootstrap") or not isinstance(index, int):
        name = problem.spec.family.name
        raise DataError(f"A function of {name} has only the bootstrap interval, for one group at a time.")
    centre = value_at(problem, fitted, index, function, at)
    values, parameters = [], []
    for batch in refits(problem, fitted, index, generator(problem.spec.seed), exact=method is not None):
        usable = np.flatnonzero(batch.status <= Status.BOUNDARY)
        values += [*_values_at(problem, batch, usable, function, at)]
        if sum(map(count_entries, batch.params.values())) < REPEATS:  # with more, any error is linear in them
            parameters.append(np.hstack([_entries(each[usable]) for each in batch.params.values()]))

    if method is None and len(values) > REPEATS / 2:
        n = problem.sample.rows.n[index]
        low, high = bca_bounds(np.array(values, float), centre, np.vstack(parameters) if parameters else None, n, p)
    else:
        low, high = percentiles(np.array(values), p)
    name = "BCa bootstrap" if method is None else "bootstrap"
    return Interval(low if p[0] > 0 else -np.inf, high if p[1] < 1 else np.inf, name)


def value_at(
    problem: Problem,
    estimates: Estimates,
    group: int | Ints,
    function: Function,
    at: predictions.Conditions | None = None,
) -> Floats:
    """Return the function of one group's distribution, which in a regression is that of the rows `at`."""
    at = predictions.Conditions(group) if at is None else replace(at, groups=group)
    return np.asarray(function(predictions.distribution(problem, estimates, at)))


def _values_at(
    problem: Problem, estimates: Estimates, groups: Ints, function: Function, at: predictions.Conditions | None
) -> Floats:
    """Return `value_at` for each of the groups: from one call if that is seen to give the same, or from a loop."""
    one = partial(value_at, problem, estimates, function=function, at=at)
    if len(groups) > CHECKED_GROUPS:
        with suppress(TypeError, ValueError, IndexError):  # a fault of the function's own comes again below
            values = one(groups if at is None else groups[:, None])
            if values.shape == (len(groups), *one(int(groups[0])).shape):
                checked = {spot // values[0].size for spot in spot_checks(values.astype(float))} or {0}
                if all(np.allclose(values[each], one(int(groups[each])), 1e-9, 0, True) for each in checked):
                    return values
    return np.array([one(group) for group in groups.tolist()])


def _entries(values: Floats) -> Floats:
    """Return a parameter's values (refits, …) as (refits, entries). A symmetric matrix counts by its lower triangle."""
    if values.ndim == 3 and values.shape[1] == values.shape[2]:
        return values[:, *np.tril_indices(values.shape[1])]
    return values.reshape(len(values), values[:1].size)


def range_of(problem: Problem, name: str) -> tuple[Numbers, float]:
    """Return the least and the greatest value that each of a parameter's entries can have."""
    if name not in problem.spec.family.params:  # a coefficient
        return -np.inf, np.inf
    match problem.spec.family.params[name].kind:
        case DomainKind.COVARIANCE:
            is_variance = np.eye(len(problem.sample.labels), dtype=bool)
            return np.where(is_variance, 0, -np.inf), np.inf
        case DomainKind.VECTOR:
            return -np.inf, np.inf
        case DomainKind.SIMPLEX:
            return 0.0, 1.0
    return 0.0, np.inf


def _of_entries(
    problem: Problem, name: str, value: Floats, error: Floats, n: Floats, p: Floats, method: str | None
) -> Bounds:
    """Return the bounds that need no refit, as (2, *the shape of `value`). The arguments broadcast to that."""
    spec = problem.spec
    kind, is_free = spec.family.params[name].kind, name not in spec.fixed
    theory = exact_theory(spec) if method in (None, "exact") else None
    if theory is ExactTheory.PROPORTIONS:
        return Bounds(exact.clopper_pearson_bound(np.round(n * value, 9), n, p), "exact")
    if theory is ExactTheory.MULTIVARIATE_NORMAL and is_free:
        df = n if "mean" in spec.fixed else n - 1
        if kind is DomainKind.COVARIANCE:
            return Bounds(exact.covariance_bound(value * n / df, df, p), "exact for variances, and MOVER")
        if spec.fixed:  # the covariance is known
            return Bounds(value + scipy.special.ndtri(p) * error, "exact")
        return Bounds(exact.student_bound(value, error * np.sqrt(n / df), df, p), "exact")

    if method not in (None, "wald"):
        raise DataError(f"{name} of {spec.family.name} has only its default interval and Wald's.")
    if method is None and is_free:
        return Bounds(_as_if_gaussian(kind, value, error, n, p), "adjusted wald")
    least, most = range_of(problem, name)
    is_positive = (least == 0) & (most == np.inf)
    margin = scipy.special.ndtri(p) * error
    on_log_scale = value * np.exp(margin / np.where(is_positive, value, np.inf))
    return Bounds(np.where(is_positive, on_log_scale, value + margin), "wald")


def _as_if_gaussian(kind: DomainKind, value: Floats, error: Floats, n: Floats, p: Floats) -> Floats:
    """Return the bounds that a Gaussian's mean, covariance or precision would have with these standard errors."""
    df_share = (n - 1) / n
    if kind is DomainKind.VECTOR:
        return exact.student_bound(value, error / np.sqrt(df_share), n - 1, p)
    effective_rows = 2 * (value / error) ** 2  # as many as give a variance this error
    if kind is not DomainKind.COVARIANCE:
        return value * scipy.special.chdtri(effective_rows * df_share, 1 - p) / effective_rows
    of_variances = np.diagonal(effective_rows, axis1=-2, axis2=-1)
    df = df_share * np.sqrt(of_variances[..., :, None] * of_variances[..., None, :])
    return exact.covariance_bound(value / df_share, df, p)


def _profile_bound(problem: Problem, fitted: Estimates, group: int, name: str, p: float) -> float:
    """Return one end of the profile interval of the degrees of freedom, by refitting with them held.

    The root is sought in 1/df, in which the signed root r is nearly linear.
    """
    sample = problem.sample
    if sample.keys is not None and sample.source.is_in_memory:  # the other groups need no refit
        problem = replace(problem, sample=sample.with_rows(sample.rows.only(group), None))
    refit_group = 0 if problem.sample.keys is None else group
    best = 1 / fitted.params[name][group]
    # With few rows, r is wider than a standard normal. It is widened as in a Gaussian model of as many parameters.
    z = float(gaussian_root(2 * min(p, 1 - p), 1, sample.rows.n[group], fitted.free))
    is_low_end = p < 0.5
    open_end = 0.0 if is_low_end else np.inf

    def miss(inverse_df: float) -> float:
        if inverse_df == best:
            return -z
        held = estimate(problem.with_changes(debias=False, fixed=problem.spec.fixed | {name: 1 / inverse_df}))
        fall = fitted.loglik[group] - held.loglik[refit_group]
        return float(np.sqrt(2 * max(fall, 0)) - z)

    # Bracket the root between `best` and `far`.
    far = best + (1 + best) / np.sqrt(sample.rows.n[group]) if is_low_end else 1 / NORMAL_DF
    if z == 0 or (not is_low_end and (far >= best or miss(far) <= 0)):
        return np.inf
    while (excess := miss(far)) < 0 and far < 1 / LEAST_DF:
        far = 2 * far - best
    if not excess >= 0:  # the likelihood has turned into a spike
        return open_end
    try:
        return 1 / scipy.optimize.brentq(miss, best, far, rtol=1e-3)
    except ValueError:  # a refit on the way has no maximum
        return open_end
