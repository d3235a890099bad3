"""Confidence intervals for the parameters of a multivariate normal or t under a covariance structure.

Each variance is given the χ² distribution that has its standard error. That is exact where a column has its own
variance or all share one, and the mean's t is exact with it.
"""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.errors import DataError, RowsNeeded
from thetahat.estimators.direct.structured_gaps import PartialRows
from thetahat.families import exact
from thetahat.families.structures.sampling import entry_variances
from thetahat.inference.estimation import estimate
from thetahat.inference.intervals import vectors
from thetahat.inference.intervals.interval import Interval, from_ends, with_open_ends, without_open_ends
from thetahat.models.coefficients import design_of
from thetahat.models.cross_products import least_squares
from thetahat.models.moments import moments
from thetahat.optimize.estimates import Estimates, Status
from thetahat.typing import Floats, GroupIndex

if TYPE_CHECKING:
    from thetahat.inference.entrywise import Function
    from thetahat.models.problem import Problem


def of_parameter(
    problem: Problem, fitted: Estimates, index: GroupIndex, name: str, p: Floats, method: str | None
) -> Interval:
    """Return the interval of each entry of a parameter."""
    spec = problem.spec
    *_, centre, scale = spec.family.params
    if name not in (centre, scale) and name in spec.family.params:  # the t's df, whose profile needs many rows
        has_many_rows = problem.sample.rows.n[index].min() > 2 * fitted.free
        return vectors.of_parameter(problem, fitted, index, name, p, method or (None if has_many_rows else "wald"))
    if method not in (None, "wald"):
        raise DataError(f"Under a structure, {name} has only its default interval and Wald's.")

    value, error = fitted.params[name], fitted.se[name]
    shares = without_open_ends(p).reshape(2, *[1] * value.ndim)
    least = np.where(np.eye(value.shape[-1]), 0, -np.inf) if name == scale else 0 if name == "noise" else -np.inf
    if method == "wald" or name in spec.fixed:
        ends = value + scipy.special.ndtri(shares) * error
    else:
        ends = _Entries(problem, fitted, shares).bounds(name)
    ends = np.maximum(ends[:, index], least)
    return from_ends(with_open_ends(ends, p, least, np.inf), method or "adjusted wald")


def of_function(
    problem: Problem, fitted: Estimates, index: GroupIndex, function: Function, p: Floats, method: str | None
) -> Interval:
    """Return the bootstrap interval of a function. Shrinkage is a bias, so a shrunk fit has that of the full one."""
    assert problem.spec.structure is not None
    if not problem.spec.structure.is_maximum_likelihood:
        problem = problem.with_changes(structure=None, debias=False)
        fitted = estimate(problem)
        if np.any(fitted.status[index] > Status.BOUNDARY):
            raise DataError("A function of a shrunk fit has an interval only with more rows than columns.")
    return vectors.of_function(problem, fitted, index, function, p, method)


class _Entries:
    """The bounds of all groups' parameters, as (2, groups, …), at the probabilities `p`, which broadcast to that."""

    def __init__(self, problem: Problem, fitted: Estimates, p: Floats) -> None:
        spec = problem.spec
        assert spec.structure is not None
        self.problem, self.fitted, self.p, self.structure = problem, fitted, p, spec.structure
        *_, self.centre, self.scale = spec.family.params
        self.n = problem.sample.rows.n[:, None]
        self.means = len(design_of(problem).names) if spec.formulas else self.centre not in spec.fixed

        # The rows that each column's variance rests on, and the share of them that the means leave.
        variances = fitted.params[self.scale].diagonal(axis1=1, axis2=2)
        self.rows = 2 * (variances / fitted.se[self.scale].diagonal(axis1=1, axis2=2)) ** 2
        if self.structure.factors:  # the factors' share of a variance is as skewed as any sample variance
            self.rows = np.minimum(self.rows, self.n)
        self.left = 1 - self.means / np.minimum(self.rows, self.n)
        self.bessel = 1 / self.left if self.structure.is_maximum_likelihood else np.ones(self.left.shape)

    def bounds(self, name: str) -> Floats:
        value, error = self.fitted.params[name], self.fitted.se[name]
        if name == self.centre:
            return exact.student_bound(value, error * np.sqrt(self.bessel), self.rows * self.left, self.p)
        if name == self.scale:
            return self._of_cov(value, error)
        spare = np.maximum(np.minimum(self.rows, self.n) * self.left - self.structure.factors, 1)
        if name == "loadings":
            widening = np.sqrt(np.minimum(self.rows, self.n) / spare)[..., None]
            return exact.student_bound(value, error * widening, spare[..., None], self.p)
        return self._of_noise(value, error, spare)

    def _of_cov(self, value: Floats, error: Floats) -> Floats:
        """Return the bounds that a sample covariance would have, drawn in as far as the errors are smaller."""
        as_many_rows = entry_variances(value) / error**2  # as would give a sample covariance these errors
        if not self.structure.is_maximum_likelihood:  # shrinkage is a bias, except in the variances
            unbiased = np.where(np.eye(value.shape[-1], dtype=bool), value, self._sample_cov())
            return exact.covariance_bound(unbiased, as_many_rows - self.means, self.p)
        rows = np.sqrt(self.rows[..., None] * self.rows[:, None])
        left = np.sqrt(self.left[..., None] * self.left[:, None])
        unbiased = value / left
        bounds = exact.covariance_bound(unbiased, rows * left, self.p)
        return unbiased + (bounds - unbiased) * np.sqrt(rows / as_many_rows)

    def _sample_cov(self) -> Floats:
        """Return the unbiased covariance of the rows or residuals. With gaps, each pair's is from its own rows."""
        problem, dof = self.problem, (self.n - self.means)[..., None]
        if problem.spec.formulas:
            with suppress(RowsNeeded):
                return least_squares(problem.cross_products.products, self.means).squares / dof
            return np.nan * dof
        rows = (problem if problem.sample.rows.statistics else problem.whole).sample.rows
        mean = self.fitted.params[self.centre]
        cov = moments(rows).about(mean) / dof
        has_gaps = np.isnan(cov).any(axis=(1, 2)) & (self.fitted.status <= Status.BOUNDARY)
        for group in np.flatnonzero(has_gaps).tolist():
            cov[group] = PartialRows(rows.only(group)).pairwise_cov(mean[group], self.means)
        return cov

    def _of_noise(self, value: Floats, error: Floats, spare: Floats) -> Floats:
        """Return a residual variance's bounds, on `spare` degrees of freedom, widened for the factors' own error."""
        rows = np.minimum(self.rows, self.n)
        if self.structure.shares_noise:
            share = spare.mean(axis=1) / rows.mean(axis=1)
            df = 2 * (value / error) ** 2 * share
            return value / share * df / scipy.special.chdtri(df, self.p)
        blurred = np.maximum(error * np.sqrt(rows / 2), value)  # the noise, and the error of the predicted factors
        return blurred * rows / scipy.special.chdtri(spare, self.p) - (blurred - value)
