"""The refits of a bootstrap of vectors or labels, without drawing their rows wherever that can be spared.

Complete Gaussian rows and labels have sufficient statistics, whose law is known. Other fits of many rows have their
errors drawn from the large-sample law, with a Wishart matrix's skew and bias. Only the rest are refitted to new rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from thetahat.estimators.direct.elliptical import count_entries
from thetahat.estimators.direct.vector_least_squares import CoefficientCovariance
from thetahat.families.structures.base import Structured
from thetahat.families.structures.folds import wishart_roots
from thetahat.families.structures.kinds import FULL
from thetahat.families.traits import Response
from thetahat.inference import targets
from thetahat.inference.intervals.bootstrap import REPEATS, refitted
from thetahat.inference.resampling import in_batches, require_repeatable
from thetahat.models.coefficients import design_of
from thetahat.optimize.estimates import Estimates, Status

if TYPE_CHECKING:
    from thetahat.models.problem import Problem
    from thetahat.typing import Floats

# The rows from which the large-sample law serves: those of a Gaussian, those of others, and those for each column.
GAUSSIAN_ROWS, OTHER_ROWS, ROWS_FOR_EACH = 30, 150, 6
MOST_ENTRIES = 3000  # of the estimates, beyond which their covariance costs more than refits do


def refits(
    problem: Problem, fitted: Estimates, group: int, rng: np.random.Generator, exact: bool
) -> Iterator[Estimates]:
    """Yield batches of `REPEATS` refits in all, as the groups of estimates. `exact` rules out the large-sample law."""
    spec = problem.spec
    require_repeatable(problem, group, "A bootstrap")
    if spec.prior is None and not spec.has_clusters and fitted.status[group] <= Status.BOUNDARY:
        if spec.family.response is Response.LABELS and not spec.fixed:
            return _of_counts(problem, fitted, group, rng)
        if spec.is_normal and not spec.formulas and spec.selection.missing != "use" and "cov" not in spec.fixed:
            return _of_moments(problem, fitted, group, rng)
        if not exact and _has_many_rows(problem, fitted, group):
            return _from_large_sample_law(problem, fitted, group, rng)
    return (estimates for _, estimates in refitted(problem, fitted, group, rng))


def error_axes(fitted: Estimates, group: int, size: int) -> Floats:
    """Return rows whose products add up to the covariance of the first `size` estimates."""
    cov, change = fitted.cov, np.eye(size)
    if isinstance(cov, CoefficientCovariance):  # whose slopes keep the digits that correlated coefficients lose
        count = cov.responses * cov.spread.shape[-1]
        change[:count, :count] = np.kron(np.eye(cov.responses), cov.spread[group])
        cov = cov.of_slopes
    return targets.uncorrelated_steps(cov(np.array([group]))[:, :size, :size])[0] @ change.T / targets.STEP


# From sufficient statistics.


def _of_counts(problem: Problem, fitted: Estimates, group: int, rng: np.random.Generator) -> Iterator[Estimates]:
    p, n = fitted.params["p"][group], round(problem.sample.rows.n[group])
    for count in in_batches(REPEATS, len(p)):
        yield Estimates.of_values(np.full(count, Status.CONVERGED), {"p": rng.multinomial(n, p, count) / n})


def _of_moments(problem: Problem, fitted: Estimates, group: int, rng: np.random.Generator) -> Iterator[Estimates]:
    """Draw each sample's mean and scatter. A structure's search climbs from the fit that they were drawn from."""
    structure, is_mean_free = problem.spec.structure or FULL, "mean" not in problem.spec.fixed
    mean, cov = fitted.params["mean"][group], fitted.params["cov"][group]
    n, root = round(problem.sample.rows.n[group]), np.linalg.cholesky(cov).T
    for count in in_batches(REPEATS, cov.size):
        means = mean + is_mean_free * rng.standard_normal((count, len(mean))) @ root / np.sqrt(n)
        rows = wishart_roots(len(mean), n - is_mean_free, count, rng) @ root
        extras = {name: fitted.params[name][np.full(count, group)] for name in structure.extras}
        refit = structure.fit(rows.mT @ rows / n, n - is_mean_free, Structured(cov, 0, extras))
        status = np.where(refit.is_settled, np.full(count, Status.CONVERGED), Status.NOT_CONVERGED)
        yield Estimates.of_values(status, {"mean": means, "cov": refit.cov})


# From the large-sample law.


def _own_params(problem: Problem, fitted: Estimates) -> dict[str, Floats]:
    """Return the estimates that make the distribution. They come first in `fitted.cov`."""
    extras = problem.spec.structure.extras if problem.spec.structure else ()
    return {name: values for name, values in fitted.params.items() if name not in extras}


def _has_many_rows(problem: Problem, fitted: Estimates, group: int) -> bool:
    """Return whether there are rows enough, counting for a matrix those that its least certain variance rests on."""
    spec, params = problem.spec, _own_params(problem, fitted)
    if sum(map(count_entries, params.values())) > MOST_ENTRIES:
        return False
    rows = problem.sample.rows.n[group]
    if spec.is_normal and "cov" not in spec.fixed:
        rows = min(rows, 2 * ((params["cov"][group] / fitted.se["cov"][group]).diagonal() ** 2).min())
    columns = len(problem.sample.labels) + _mean_terms(problem)
    return bool(rows >= max(GAUSSIAN_ROWS if spec.is_normal else OTHER_ROWS, ROWS_FOR_EACH * columns))


def _mean_terms(problem: Problem) -> int:
    """Return the number of coefficients in each column's centre."""
    if problem.spec.formulas:
        return len(design_of(problem).names)
    return int(problem.spec.fixed.keys().isdisjoint(("mean", "loc")))


def _from_large_sample_law(
    problem: Problem, fitted: Estimates, group: int, rng: np.random.Generator
) -> Iterator[Estimates]:
    spec, n, own = problem.spec, problem.sample.rows.n[group], _own_params(problem, fitted)
    sizes = [count_entries(values) for values in own.values()]
    axes = error_axes(fitted, group, sum(sizes))
    half = rng.standard_normal((REPEATS // 2 + 1, len(axes))) @ axes
    errors = np.vstack([half, -half])[:REPEATS]
    if is_df_free := "df" in own and "df" not in spec.fixed:
        errors = _with_inverse_df(errors, axes, own["df"][group], own["scatter"][group], n, rng)

    params = {}
    for (name, values), error in zip(own.items(), np.split(errors, np.cumsum(sizes)[:-1], axis=1), strict=True):
        value = values[group]
        if name in spec.fixed:
            params[name] = values[np.full(REPEATS, group)]
        elif is_df_free and name == "df":
            params[name] = 1 / np.maximum(1 / value + error[:, 0], 0)
        elif value.ndim == 2:
            params[name] = _like_wishart(value, error) * (1 - _mean_terms(problem) / n)
        elif spec.family.on_simplex:  # a concentration is like a precision, whose inverse is unbiased
            params[name] = value / _cube(-error / value)
        else:
            params[name] = value + error.reshape(REPEATS, *value.shape)
    yield Estimates.of_values(np.full(REPEATS, Status.CONVERGED), params)


def _cube(errors: Floats) -> Floats:
    """Return χ² values of mean 1 for normal errors, as (draws, …), by Wilson and Hilferty's (1931) cube."""
    return (1 + errors / 3 - (errors**2).mean(axis=0) / 9) ** 3


def _like_wishart(matrix: Floats, errors: Floats) -> Floats:
    """Return `_cube` for a matrix (p, p) and errors of its lower triangle, as (draws, p, p).

    In whitened coordinates the cube has a Wishart matrix's third cumulants, and it is positive definite.
    """
    (row, column), root = np.tril_indices(len(matrix)), np.linalg.cholesky(matrix)
    changes = np.empty((len(errors), *matrix.shape))
    changes[:, row, column] = changes[:, column, row] = errors
    whitening = np.linalg.inv(root)
    whitened = whitening @ changes @ whitening.T
    third = np.eye(len(matrix)) + whitened / 3 - (whitened @ whitened).mean(axis=0) / 9
    outer = root @ third
    return outer @ third @ outer.mT


def _with_inverse_df(
    errors: Floats, axes: Floats, df: float, scatter: Floats, n: float, rng: np.random.Generator
) -> Floats:
    """Return a t's errors with that of 1/df first. A refit that would pass the normal stops there, as the fit does."""
    if np.isinf(df):  # where 1/df has the information p(p + 2)/2 in a row, and leaves the covariance as it is
        width = len(scatter)
        of_inverse = rng.standard_normal(len(errors)) * np.sqrt(2 / (n * width * (width + 2)))
        slopes = np.concatenate([[1], np.zeros(width), -2 * scatter[np.tril_indices(width)]])
        errors = errors + np.outer(of_inverse, slopes)
    else:
        change = np.append(-1 / df**2, np.ones(len(axes) - 1))
        errors, axes = errors * change, axes * change
        slopes = axes[:, 0] @ axes / (axes[:, 0] @ axes[:, 0])
    return errors - np.outer(np.minimum(1 / df + errors[:, 0], 0), slopes)
