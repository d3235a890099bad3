"""Confidence intervals for a mixture of multivariate normals or t's.

They rest on the standard errors, which allow for the doubt about each row's component. Their shapes are those that
are exact for components far apart: Student's t for a mean, χ² for a variance, and Jeffreys' beta for a weight.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.families import exact
from thetahat.families.mixtures.clusters.slots import Slot, slots_of
from thetahat.families.structures.sampling import entry_variances
from thetahat.inference.intervals import vectors
from thetahat.inference.intervals.interval import Interval, from_ends, with_open_ends, without_open_ends
from thetahat.optimize.estimates import Estimates, Status
from thetahat.typing import Floats, GroupIndex, Numbers

if TYPE_CHECKING:
    from thetahat.inference.entrywise import Function
    from thetahat.models.problem import Problem

DF_SCALE = 4.0
STEP = 0.05  # of a standard error, over which a function's slope is taken


def _slots(problem: Problem) -> list[Slot]:
    return slots_of(problem.spec.family.components, problem.spec.structure, len(problem.sample.labels))


def of_parameter(
    problem: Problem, fitted: Estimates, index: GroupIndex, name: str, p: Floats, method: str | None
) -> Interval:
    """Return the interval of each entry of a parameter."""
    if method not in (None, "wald"):
        raise DataError(f"{name} of {problem.spec.family.name} has only its default interval and Wald's.")
    slot = next(slot for slot in _slots(problem) if slot.title == name)
    value, error = fitted.params[name], fitted.se[name]
    shares = without_open_ends(p).reshape(2, *[1] * value.ndim)
    ends = value + scipy.special.ndtri(shares) * error
    if method is None:
        ends = np.where((error > 0) | (value == np.inf), _adjusted(problem, fitted, slot, shares), ends)

    least, most = _range_of(slot)
    ends = np.clip(ends[:, index], least, most)
    return from_ends(with_open_ends(ends, p, least, most), method or "adjusted wald")


def _range_of(slot: Slot) -> tuple[Numbers, float]:
    if slot.role == "covs":
        return np.where(np.eye(slot.shape[0]), 0, -np.inf), np.inf
    return -np.inf if slot.role in ("means", "loadings") else 0.0, 1.0 if slot.role == "weights" else np.inf


def _adjusted(problem: Problem, fitted: Estimates, slot: Slot, p: Floats) -> Floats:
    """Return the bounds of all the groups, as (2, groups, *shape), at probabilities that broadcast to that."""
    value, error = fitted.params[slot.title], fitted.se[slot.title]
    if slot.role == "weights":
        rows = value * (1 - value) / error**2  # as many as give a share this error
        return scipy.special.betaincinv(rows * value + 0.5, rows * (1 - value) + 0.5, p)
    if slot.role == "df":
        return _of_df(problem, fitted, slot, p)

    rows, left = _rows_of_columns(problem, fitted, slot.component)
    dof = rows * left
    if slot.role == "means":
        return exact.student_bound(value, error / np.sqrt(left), dof, p)
    if slot.role == "loadings":
        return exact.student_bound(value, error / np.sqrt(left)[..., None], dof[..., None], p)
    if slot.role == "noise":
        structure = problem.spec.structure
        assert structure is not None
        left = np.maximum(left - structure.factors / rows, 0.1)
        left = left if slot.shape else left.mean(axis=1)
        dof = 2 * (value / error) ** 2 * left
        return np.maximum(value / left * dof / scipy.special.chdtri(dof, p), value + scipy.special.ndtri(p) * error)

    # A sample covariance's bounds, drawn in or out as far as the errors differ from its own.
    unbiased = value / _of_pairs(left)
    bounds = exact.covariance_bound(unbiased, _of_pairs(dof), p)
    return unbiased + (bounds - unbiased) * error / np.sqrt(entry_variances(value) / _of_pairs(rows))


def _of_df(problem: Problem, fitted: Estimates, slot: Slot, p: Floats) -> Floats:
    """Return the bounds of a t's df, on the scale log(1 + `DF_SCALE`/df), where its error hardly depends on it."""
    df, error, width = fitted.params[slot.title], fitted.se[slot.title], len(problem.sample.labels)
    is_shared = slot.title == "df"
    rows = problem.sample.rows.n * (1 if is_shared else fitted.params[problem.spec.family.shares[slot.component]])
    at_the_limit = np.sqrt(2 / (width * (width + 2) * rows))  # the error of 1/df in a normal sample
    spread = DF_SCALE * np.where(df == np.inf, at_the_limit, error / df / (df + DF_SCALE))
    ends = np.log1p(DF_SCALE / df) - scipy.special.ndtri(p) * spread
    return DF_SCALE / np.expm1(np.maximum(ends, 0))


def _of_pairs(of_columns: Floats) -> Floats:
    return np.sqrt(of_columns[..., None] * of_columns[..., None, :])


def _rows_of_columns(problem: Problem, fitted: Estimates, component: int) -> tuple[Floats, Floats]:
    """Return how many rows would give a component's variances their errors, and the share that its means leave."""
    components = problem.spec.family.components
    assert components is not None
    *_, matrix = components.families[0].params
    title, is_pooled = components.title(matrix, component), matrix in components.shared
    variances, errors = (each[title].diagonal(axis1=1, axis2=2) for each in (fitted.params, fitted.se))
    rows = np.minimum(2 * (variances / errors) ** 2, 1e15)  # a fixed matrix is as good as endless rows
    own = problem.sample.rows.n * (1 if is_pooled else fitted.params[components.weights[component]])
    means = len(components) if is_pooled else 1
    return rows, np.maximum(1 - means / np.minimum(rows, np.where(errors > 0, own[:, None], np.inf)), 0.1)


def of_function(
    problem: Problem, fitted: Estimates, index: GroupIndex, function: Function, p: Floats, method: str | None
) -> Interval:
    """Return the interval of a function of one group's distribution: by the delta method, or by the bootstrap."""
    if method == "bootstrap" or not isinstance(index, int):
        return vectors.of_function(problem, fitted, index, function, p, "bootstrap")
    if method not in (None, "wald"):
        raise DataError(f"A function of {problem.spec.family.name} has only Wald's interval and the bootstrap.")
    changes = _independent_errors(fitted.cov(index)) * STEP
    if not len(changes):
        raise DataError('This fit has no covariance of its estimates. Use method="bootstrap".')

    moved = _moved(_slots(problem), fitted, index, np.vstack([changes, -changes]))
    values = [vectors.value_at(problem, moved, number, function) for number in range(2 * len(changes))]
    ahead, behind = np.split(np.array(values, float), 2)
    error = np.sqrt(((ahead - behind) ** 2).sum(axis=0)) / (2 * STEP)
    estimate = vectors.value_at(problem, fitted, index, function)
    dof = max(problem.sample.rows.n[index] - 1, 1)
    shares = without_open_ends(p).reshape(2, *[1] * estimate.ndim)
    ends = exact.student_bound(estimate, error * np.sqrt(1 + 1 / dof), dof, shares)
    return from_ends(with_open_ends(ends, p, -np.inf, np.inf), "wald")


def _independent_errors(cov: Floats) -> Floats:
    """Return uncorrelated changes of one standard error, as (changes, entries). Entries without an error stay."""
    cov = np.nan_to_num(cov)
    sds = np.sqrt(cov.diagonal())
    variances, axes = np.linalg.eigh(np.nan_to_num(cov / sds / sds[:, None]))
    is_kept = variances > 1e-9
    return (axes[:, is_kept] * np.sqrt(variances[is_kept])).T * sds


def _moved(slots: list[Slot], fitted: Estimates, group: int, changes: Floats) -> Estimates:
    """Return one group's estimates after each of these changes, as those of so many groups."""
    params = {}
    for slot, own in zip(slots, np.split(changes, np.cumsum([slot.size for slot in slots])[:-1], axis=1), strict=True):
        if slot.role == "covs":
            change = np.empty((len(changes), *slot.shape))
            row, column = slot.entries
            change[:, row, column] = change[:, column, row] = own
        else:
            change = own.reshape(len(changes), *slot.shape)
        value = fitted.params[slot.title][group]
        params[slot.title] = value * np.exp(change / value) if slot.role == "df" else value + change
    return Estimates.of_values(np.full(len(changes), Status.CONVERGED), params)
