"""Regression with several responses of which some are missing, by EM (Little and Rubin, 2002)."""

from functools import partial

import numpy as np

from thetahat.errors import DataError
from thetahat.estimators.direct.elliptical import (
    InverseInformation,
    Solution,
    gather,
    gaussian_information,
    groups_to_solve,
    iterate_em,
)
from thetahat.estimators.direct.vector_least_squares import (
    EXACT,
    CoefficientCovariance,
    collinearity,
    undetermined_terms,
)
from thetahat.families.elliptical import restricted
from thetahat.kernels.math import LOG_SQRT_2PI
from thetahat.models import coefficients
from thetahat.models.cross_products import Patterns, least_squares
from thetahat.models.problem import Problem
from thetahat.optimize.estimates import Estimates, Status
from thetahat.typing import Floats

TOO_FEW = (
    "Too few rows have {} for the terms and the other responses, so the likelihood grows without bound. "
    "Add rows, or leave that response out."
)


def fit_regression_with_gaps(problem: Problem) -> Estimates:
    """Return each group's coefficients and covariance."""
    spec, sums = problem.spec, problem.cross_products
    if spec.debias:
        raise DataError("debias is not available with missing responses. Drop those rows, or leave it out.")
    _, k, p = sums.provisional.shape
    steps, squares = sums.marginal_fit()
    groups = groups_to_solve(problem.sample.rows)
    fits = [GappedRows(sums.patterns.of_group(group), k) for group in groups]
    solutions = [_solve(problem, fit, steps[group], squares[group]) for fit, group in zip(fits, groups, strict=True)]

    steps = np.array([fit.spread @ solution.params[0].T for fit, solution in zip(fits, solutions, strict=True)])
    params = coefficients.by_name(problem, sums.coefficients(steps))
    params["cov"] = np.array([solution.params[1] for solution in solutions])
    is_free = np.repeat([True, not spec.fixed], [k * p, p * (p + 1) // 2])
    to_coefficients = sums.basis.to_coefficients @ np.array([fit.spread for fit in fits])
    cov = CoefficientCovariance(len(groups), InverseInformation(len(groups), solutions, is_free), to_coefficients, p)
    return gather(solutions, params, cov, int(is_free.sum()))


class GappedRows:
    """One group's products for each pattern of gaps, in terms that are made orthonormal over all its rows.

    Attributes:
        spread: The (k, k) matrix that takes coefficients of those terms to the coordinates of the products.
        products: As (patterns, k + p + 1, k + p + 1).
    """

    def __init__(self, patterns: Patterns, k: int) -> None:
        self.original, self.seen, self.n = patterns, patterns.seen, patterns.products[:, -1, -1]
        self.spread = least_squares(patterns.products.sum(axis=0)[None], k).spread[0] * np.sqrt(self.n.sum())
        change = np.eye(patterns.products.shape[-1])
        change[:k, :k] = self.spread
        self.products = change.T @ patterns.products @ change
        self.gram = self.products[:, :k, :k]
        self._cross, self._squares = self.products[:, k:-1, :k], self.products[:, k:-1, k:-1]
        self._is_pair_seen = self.seen[:, None] & self.seen[..., None]

    def residual_sums(self, slopes: Floats, cov: Floats) -> tuple[Floats, Floats, Floats]:
        """Return each pattern's precision, and its sums of r·xᵀ and r·rᵀ, where r = precision·(y − slopes·x)."""
        precision = np.linalg.inv(restricted(cov, self.seen)) * self._is_pair_seen
        cross = self._cross - slopes @ self.gram
        squares = self._squares - self._cross @ slopes.T - slopes @ cross.mT
        return precision, precision @ cross, precision @ squares @ precision

    def updated(self, holds_cov: bool, slopes: Floats, cov: Floats) -> tuple[Floats, Floats]:
        """Return the (p, k) slopes and the covariance after one step of EM."""
        precision, first, second = self.residual_sums(slopes, cov)
        shift = cov @ first.sum(axis=0) / self.n.sum()
        if holds_cov:
            return slopes + shift, cov
        excess = second.sum(axis=0) - np.tensordot(self.n, precision, 1)
        return slopes + shift, cov + cov @ excess @ cov / self.n.sum() - shift @ shift.T

    def log_likelihood(self, slopes: Floats, cov: Floats) -> float:
        """Return the log-likelihood of the responses that are seen."""
        _, _, second = self.residual_sums(slopes, cov)
        log_determinants = np.linalg.slogdet(restricted(cov, self.seen)).logabsdet
        log_normaliser = self.n @ (log_determinants / 2 + self.seen.sum(axis=1) * LOG_SQRT_2PI)
        return float(-log_normaliser - (second * cov).sum() / 2)

    def information(self, slopes: Floats, cov: Floats) -> Floats:
        """Return the observed information of the slopes, one response after another, and of cov's lower triangle."""
        precision, first, second = self.residual_sums(slopes, cov)
        p, size = len(cov), slopes.size
        row, column = np.tril_indices(p)
        of_slopes = np.einsum("sij,sab->iajb", precision, self.gram, optimize=True).reshape(size, size)
        mixed = np.einsum("sij,sla->iajl", precision, first, optimize=True).reshape(size, p, p)
        mixed = (mixed[:, row, column] + mixed[:, column, row]) * np.where(row == column, 0.5, 1.0)
        of_cov = gaussian_information(precision, self.n, self.n, first[..., 0], second)[p:, p:]
        return np.block([[of_slopes, mixed], [mixed.T, of_cov]])


def _solve(problem: Problem, rows: GappedRows, step: Floats, squares: Floats) -> Solution:
    """Return one group's (p, k) slopes and covariance, starting from each response's own least squares."""
    labels, held = problem.sample.labels, problem.spec.fixed.get("cov")
    k, p = step.shape
    status, message = _fault(problem, rows, squares)
    if message:
        loglik = np.inf if status is Status.NO_MAXIMUM else np.nan
        return Solution([np.full((p, k), np.nan), np.full((p, p), np.nan)], loglik, None, status, message)
    first_cov = np.diag(squares / (rows.n @ rows.seen)) if held is None else np.asarray(held)
    solution = iterate_em(
        partial(rows.updated, held is not None), np.linalg.solve(rows.spread, step).T, first_cov, labels
    )
    if solution.status == Status.CONVERGED:
        solution.loglik = rows.log_likelihood(*solution.params)
        solution.information = partial(rows.information, *solution.params)
    return solution


def _fault(problem: Problem, rows: GappedRows, squares: Floats) -> tuple[Status, str]:
    """Return why a group can have no estimate, if its gaps alone show that."""
    sums, labels, k = problem.cross_products, problem.sample.labels, len(rows.spread)
    rows_with_both = (rows.seen.T * rows.n) @ rows.seen
    for place, label in enumerate(labels):
        if not rows_with_both[place, place]:
            return Status.NOT_IDENTIFIED, f"The response {label!r} is never observed."
        products = rows.original.products[rows.seen[:, place]].sum(axis=0)
        flat = least_squares(products[None], k).flat[0]
        if flat.any():
            return Status.NOT_IDENTIFIED, f"For {label!r}: {collinearity(problem, undetermined_terms(sums, flat))}"
        if not problem.spec.fixed and squares[place] <= 1e-12 * products[k + place, k + place]:
            is_close = rows_with_both[place, place] > k
            return Status.NO_MAXIMUM, (EXACT if is_close else TOO_FEW).format(repr(label))
    if not (problem.spec.fixed or rows_with_both.all()):
        i, j = divmod(int(rows_with_both.argmin()), len(labels))
        cause = f"No row has both {labels[i]!r} and {labels[j]!r}"
        return Status.NOT_IDENTIFIED, f"{cause}, so the covariance cannot be determined."
    return Status.CONVERGED, ""
