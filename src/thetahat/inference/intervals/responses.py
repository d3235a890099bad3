"""The intervals and p-values of a regression with several responses.

From complete rows each response is a Gaussian linear model by itself, so Student's t and the χ² distribution are exact.
With gaps they are applied to the number of rows that would give a response's variance the same standard error.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from thetahat.errors import DataError
from thetahat.estimators import predictions
from thetahat.estimators.unchanged import require_unchanged
from thetahat.families import catalog, exact
from thetahat.inference import targets
from thetahat.inference.intervals import structured, vectors
from thetahat.inference.intervals.interval import Interval, from_ends, with_open_ends, without_open_ends
from thetahat.inference.intervals.posing import parameter_named
from thetahat.inference.intervals.vector_refits import error_axes
from thetahat.inference.intervals.wald import NORMAL_DF, Pivot
from thetahat.inference.vector_sandwich import cluster_counts
from thetahat.models import coefficients
from thetahat.models.formulas.responses import one_response
from thetahat.models.problem import Problem
from thetahat.models.specification import refuse_if_robust
from thetahat.optimize.estimates import Estimates, Status

if TYPE_CHECKING:
    from thetahat.inference.entrywise import Function
    from thetahat.typing import Data, Floats, GroupIndex

METHODS = (None, "exact", "wald")


@dataclass(eq=False)
class ResponseIntervals:
    """The confidence intervals and p-values of all groups.

    Attributes:
        fitted: The estimates at the maximum.
        robust_widths: Gives the `widths`, as (groups, k + 1), of a regression with one response and robust errors.
    """

    problem: Problem
    fitted: Estimates
    robust_widths: Callable[[Problem], tuple[Floats, Floats]]

    def of(self, index: GroupIndex, of: str | Function, p: Floats, rows: Data, method: str | None) -> Interval:
        """Return the interval of a parameter's name or of a function, in the shape that its estimate has."""
        if callable(of):
            return self._of_function(index, of, p, rows, method)
        name = parameter_named(self.problem.spec.family, self.fitted.params, of, rows).name
        if method not in METHODS or (method == "exact" and self._method != "exact"):
            raise DataError(f"{name} has only its default interval and Wald's. Leave method out.")
        if name not in self._places and self.problem.spec.structure is not None:
            return structured.of_parameter(self.problem, self.fitted, index, name, p, method)
        if name not in self._places:
            return self._of_noise(index, name, p, method)
        pivot = self._pivot(index, name, method)
        ends = pivot.bounds(without_open_ends(p).reshape(2, *[1] * np.ndim(pivot.estimate)))
        ends = with_open_ends(ends + self._blank[index], p)
        low, high = ends.tolist() if isinstance(index, int) else ends
        return Interval(low, high, "wald" if method == "wald" else self._method)

    def pvalues(self, group: int, method: str | None = None) -> Floats:
        """Return the two-sided p-value of each coefficient's being 0, by the method of its interval."""
        return np.array([self._pivot(group, name, method).pvalues() for name in self._places])

    @cached_property
    def widths(self) -> tuple[Floats, Floats]:
        """How much wider than its standard error each pivot's error is, and its degrees of freedom.

        Both are (groups, k + 1, p): for each response's coefficients, and then for its variance.
        """
        problem, spec = self.problem, self.problem.spec
        k, p = len(coefficients.design_of(problem).names), len(problem.sample.labels)
        n = problem.sample.rows.n[:, None] + np.zeros(p)
        if spec.cov == "robust" and problem.sample.source.is_in_memory:
            require_unchanged(problem, self.fitted)
            each = [self.robust_widths(_with_one_response(problem, place)) for place in range(p)]
            widening, df = np.stack(each, axis=-1)
            return widening, df
        if spec.selection.cluster is not None:
            widening, df = np.ones(n.shape), cluster_counts(problem)[:, None] - np.ones(p)
        elif spec.fixed and spec.cov != "robust":
            widening, df = np.ones(n.shape), np.full(n.shape, NORMAL_DF)
        else:
            if spec.selection.missing == "use" and spec.cov != "robust":
                n = 2 * np.diagonal(self.fitted.params["cov"] / self.fitted.se["cov"], axis1=1, axis2=2) ** 2
            df = np.where(n > k, n - k, np.nan)
            widening = np.sqrt((df if self._is_shrunk else n) / df)  # shrinkage keeps the unbiased variances
        return np.repeat(widening[:, None], k + 1, axis=1), np.repeat(df[:, None], k + 1, axis=1)

    @cached_property
    def _places(self) -> dict[str, tuple[int, int]]:
        return coefficients.places_of(self.problem)

    @cached_property
    def _blank(self) -> Floats:
        """0 for each group with estimates, and NaN for the others."""
        return np.where(self.fitted.status <= Status.BOUNDARY, 0, np.nan)

    @property
    def _is_shrunk(self) -> bool:
        structure = self.problem.spec.structure
        return structure is not None and not structure.is_maximum_likelihood

    @property
    def _method(self) -> str:
        """The name of the default interval of a coefficient."""
        spec = self.problem.spec
        if spec.cov == "robust":
            return "robust t"
        return "exact" if spec.selection.missing != "use" and spec.structure is None else "adjusted wald"

    def _pivot(self, index: GroupIndex, name: str, method: str | None) -> Pivot:
        pivot = Pivot(self.fitted.params[name][index], self.fitted.se[name][index])
        if method == "wald":
            return pivot
        widening, df = (each[(index, *self._places[name])] for each in self.widths)
        return Pivot(pivot.estimate, pivot.error * widening, df)

    def _of_noise(self, index: GroupIndex, name: str, p: Floats, method: str | None) -> Interval:
        """Return the interval of each entry of the covariance."""
        value, error, spec = self.fitted.params[name][index], self.fitted.se[name][index], self.problem.spec
        if method == "wald" or spec.fixed:
            return vectors.of_parameter(self.problem, self.fitted, index, name, p, "wald")
        column = without_open_ends(p).reshape(2, *[1] * value.ndim)
        widening, df = (_for_pairs(each[index, -1]) for each in self.widths)
        if spec.cov == "robust":
            is_variance = np.eye(value.shape[-1], dtype=bool)
            ends = Pivot(value, error * widening, df, is_variance).bounds(column)
        else:
            ends = exact.covariance_bound(value * widening**2, df, column)
        title = "exact for variances, and MOVER" if self._method == "exact" else self._method
        ends = ends + self._blank[index][..., None, None]
        return from_ends(with_open_ends(ends, p, *vectors.range_of(self.problem, name)), title)

    def _of_function(
        self, index: GroupIndex, function: Function, p: Floats, rows: Data, method: str | None
    ) -> Interval:
        """Return Student's interval if the function is linear in the coefficients, and otherwise the bootstrap's."""
        if not isinstance(index, int):
            raise DataError("A function of several responses has intervals for one group at a time. Take fits[key].")
        if method not in (*METHODS, "bootstrap"):
            raise DataError('A function of several responses has its default interval, "wald" and "bootstrap".')
        if method not in (None, "wald"):
            refuse_if_robust(self.problem.spec, f"The {method} interval", "Leave method out.")
        is_robust = self.problem.spec.cov == "robust"
        at = predictions.place(self.problem, index, rows)
        slopes = _Slopes(self.problem, self.fitted, index, partial(vectors.value_at, function=function, at=at))
        is_linear = method in (None, "exact") and slopes.is_linear()
        if method == "exact" and not (is_linear and self._method == "exact"):
            raise DataError("No exact interval is known for this quantity. Leave method out.")
        if not (is_linear or is_robust or method == "wald"):
            if self._is_shrunk:
                raise DataError("Shrinkage biases a function of the covariance. For its interval, leave structure out.")
            return vectors.of_function(self.problem, self.fitted, index, function, p, method, at)

        pivot = Pivot(slopes.value, slopes.error())
        if method != "wald":  # the least certain of the pivots that it could draw on
            widening, df = (each[index, :-1] if is_linear else each[index] for each in self.widths)
            pivot = Pivot(pivot.estimate, pivot.error * np.nanmax(widening), np.nanmin(df))
        ends = with_open_ends(pivot.bounds(without_open_ends(p).reshape(2, *[1] * slopes.value.ndim)), p)
        low, high = ends if ends.ndim > 1 else ends.tolist()
        return Interval(low, high, "wald" if method == "wald" else self._method)


def _with_one_response(problem: Problem, place: int) -> Problem:
    """Return the normal regression of one response, on the rows that have it."""
    spec = problem.spec
    alone = replace(spec, family=catalog.named("normal"), fixed={}, debias=False, structure=None)
    alone.formulas = {"mean": f"~ {spec.formulas['mean'].rpartition('~')[2]}"}
    return Problem(alone, one_response(problem.sample, place), problem.covariates)


def _for_pairs(values: Floats) -> Floats:
    """Return the geometric mean of each pair of (…, p) values, as (…, p, p)."""
    return np.sqrt(values[..., None] * values[..., None, :])


class _Slopes:
    """How a function of one group's distribution changes with the coefficients and the covariance."""

    def __init__(self, problem: Problem, fitted: Estimates, group: int, value_at: Callable[..., Floats]) -> None:
        self._problem, self._value_at = problem, value_at
        self._coefficients = coefficients.as_matrices(problem, fitted.params)[group]
        self._cov = fitted.params["cov"][group]
        self._triangle = np.tril_indices(len(self._cov))
        self._size = self._coefficients.size + len(self._triangle[0])
        self._axes = error_axes(fitted, group, self._size)  # uncorrelated moves of one standard error
        self.value = self._after(np.zeros(self._size))
        if self.value.dtype.kind not in "biuf":
            raise DataError("The function must give numbers, as d.mean() does.")

    def _after(self, move: Floats) -> Floats:
        """Return the function's value once the estimates, in the order of `fit.cov`, have moved by this."""
        k, p = self._coefficients.shape
        matrix = self._coefficients + move[: k * p].reshape(p, k).T
        change = np.zeros((p, p))
        change[self._triangle] = change.T[self._triangle] = move[k * p :]
        params = coefficients.by_name(self._problem, matrix[None]) | {"cov": (self._cov + change)[None]}
        return self._value_at(self._problem, Estimates.of_values(np.zeros(1, np.intp), params), 0)

    def error(self) -> Floats:
        """Return the function's standard error, by the delta method."""
        changes = (self._after(targets.STEP * axis) - self._after(-targets.STEP * axis) for axis in self._axes)
        return np.sqrt(sum(change**2 for change in changes)) / (2 * targets.STEP)

    def is_linear(self) -> bool:
        """Return whether it is linear in the coefficients and free of the covariance, from a few random moves."""
        rng, count = np.random.default_rng(0), self._coefficients.size
        moves = 3 * rng.standard_normal((3, len(self._axes))) @ self._axes
        moves[:, count:] = 0
        root = np.sqrt(self._cov.diagonal())[:, None] * rng.standard_normal(self._cov.shape)
        wider = np.append(np.zeros(count), (root @ root.T)[self._triangle])
        ahead, behind = (np.array([self._after(side * move) for move in moves]) - self.value for side in (1, -1))
        departures = np.concatenate([ahead + behind, [self._after(wider) - self.value]])
        return bool(np.all(abs(departures) <= 1e-7 * abs(ahead).max(axis=0) + 1e-14 * abs(self.value)))
