"""Regression of several complete responses on the same terms (Anderson, 2003, chapter 8).

The coefficients are each response's least squares, whatever the noise's covariance. That comes from the residuals.
"""

from dataclasses import dataclass

import numpy as np

from thetahat.estimators.direct.gaussian import GaussianCovariance, fit_multivariate_normal
from thetahat.estimators.direct.least_squares import ROUNDING
from thetahat.models import coefficients
from thetahat.models.cross_products import CrossProducts, LeastSquares, least_squares
from thetahat.models.moments import Moments
from thetahat.models.problem import Problem
from thetahat.optimize.covariance import Covariance, LazyCovariance
from thetahat.optimize.diagnosis import listed
from thetahat.optimize.estimates import Estimates, Status
from thetahat.typing import Bools, Floats, Ints, Label

TOO_FEW = (
    "{p} responses on {k} terms need at least {least} rows. With fewer, the likelihood grows without bound. "
    'Add rows, or give the noise a structure such as "shrunk".'
)
EXACT = "The formula fits {} exactly, so the likelihood grows without bound. Leave that response out."
COLLINEAR = "The rows cannot determine the coefficients of {}. Terms are collinear, or a level has no rows here."


@dataclass(eq=False)
class CoefficientCovariance(LazyCovariance):
    """The covariance of the estimates: each response's coefficients in turn, and then the noise's parameters.

    It is held for the *slopes* of uncorrelated terms, x·spread, in which it keeps its digits.
    """

    of_slopes: Covariance
    spread: Floats  # (groups, k, k): coefficients = spread·slopes
    responses: int

    def compute(self, groups: Ints) -> Floats:
        matrices, spread = np.array(self.of_slopes(groups)), self.spread[groups]
        count, side, _ = matrices.shape
        size = self.responses * spread.shape[-1]
        for _ in range(2):  # its rows, and then its columns
            by_response = matrices[:, :size].reshape(count, self.responses, -1, side)
            matrices[:, :size] = (spread[:, None] @ by_response).reshape(count, size, side)
            matrices = matrices.mT
        return matrices


@dataclass(eq=False)
class _OfOrthonormalSlopes(LazyCovariance):
    """The covariance from complete rows: cov ⊗ I for the slopes, which are uncorrelated with the noise's parameters."""

    cov: Floats  # (groups, p, p)
    terms: int
    of_noise: Covariance  # that of a fit to the residuals, whose first p entries are a mean's

    def compute(self, groups: Ints) -> Floats:
        p = self.cov.shape[-1]
        size, of_noise = p * self.terms, self.of_noise(groups)[:, p:, p:]
        matrices = np.zeros((len(groups), size + of_noise.shape[1], size + of_noise.shape[1]))
        matrices[:, :size, :size] = np.kron(self.cov[groups], np.eye(self.terms))
        matrices[:, size:, size:] = of_noise
        return matrices


def fit_vector_least_squares(problem: Problem) -> Estimates:
    """Return each group's coefficients and covariance. With `debias` the residuals' products are divided by N − k."""
    sums, n, labels = problem.cross_products, problem.sample.rows.n, problem.sample.labels
    _, k, p = sums.provisional.shape
    fit = least_squares(sums.products, k)
    rank = k - fit.flat_count
    is_exact = exactly_fitted(sums, fit)
    noise = _noise(problem, np.where(is_exact[:, None] | is_exact[..., None], 0, fit.squares), n - rank)

    is_undetermined = undetermined_terms(sums, fit.flat)[..., None]
    spread = np.where(is_undetermined, np.nan, sums.basis.to_coefficients @ fit.spread)
    cov = noise.params["cov"]
    values = np.where(is_undetermined, np.nan, sums.coefficients(fit.step))
    errors = np.linalg.norm(spread, axis=2)[..., None] * np.sqrt(cov.diagonal(axis1=1, axis2=2))[:, None]
    names = [name for name in noise.params if name != "mean"]
    estimates = Estimates(
        noise.status,
        coefficients.by_name(problem, values) | {name: noise.params[name] for name in names},
        coefficients.by_name(problem, errors) | {name: noise.se[name] for name in names},
        CoefficientCovariance(len(n), _OfOrthonormalSlopes(len(n), cov, k, noise.cov), spread, p),
        noise.loglik,
        k * p + noise.free,
        noise.messages,
        unestimated=noise.unestimated,
    )

    has_failed = estimates.status == Status.NO_MAXIMUM
    for group in np.flatnonzero(has_failed).tolist():
        assert estimates.messages is not None
        message = f"Once the terms are allowed for: {estimates.messages[group]}"
        if problem.spec.structure is None and min(n[group], problem.sample.rows.sizes[group]) < rank[group] + p:
            message = TOO_FEW.format(p=p, k=k, least=rank[group] + p)
        elif is_exact[group].any():
            message = EXACT.format(_listed(labels, is_exact[group]))
        estimates.mark(group, Status.NO_MAXIMUM, message)
    for group in np.flatnonzero(rank < k).tolist():
        estimates.discount(group, estimates.free - estimates.degrees_of_freedom[group] + (k - rank[group]) * p)
        estimates.mark(group, Status.NOT_IDENTIFIED, collinearity(problem, is_undetermined[group, :, 0]))
    return estimates


def _noise(problem: Problem, squares: Floats, residual_df: Floats) -> Estimates:
    """Return the fit of a normal with the mean 0 to residuals that have these (groups, p, p) products."""
    spec, n, labels = problem.spec, problem.sample.rows.n, problem.sample.labels
    zero = np.zeros(len(labels))
    squares = np.where(((residual_df > 0) | bool(spec.fixed))[:, None, None], squares, 0)
    if spec.structure is not None:
        from thetahat.estimators.direct.structured_noise import fit_structured_noise

        return fit_structured_noise(problem, squares, residual_df)
    noise = fit_multivariate_normal(Moments(n, 0 * squares[:, 0], squares), spec.fixed | {"mean": zero}, False, labels)
    if spec.debias and not spec.fixed:
        factor = (n / residual_df)[:, None, None]
        noise.params["cov"] = noise.params["cov"] * factor
        noise.se = {"cov": noise.se["cov"] * factor}
        noise.cov = GaussianCovariance(len(n), noise.params["cov"], n, noise.status, False, True)
    return noise


def exactly_fitted(sums: CrossProducts, fit: LeastSquares) -> Bools:
    """Return for each group and response whether the residuals are no more than the responses' rounding."""
    k = fit.spread.shape[1]
    summed = sums.products.diagonal(axis1=1, axis2=2)[:, k:-1]
    rounding = (8 * ROUNDING) ** 2 * sums.raw_squares(about_mean=False) + 1e-12 * summed
    return fit.squares.diagonal(axis1=1, axis2=2) <= rounding


def undetermined_terms(sums: CrossProducts, flat: Floats) -> Bools:
    """Return which terms' coefficients, as (…, k), change along the `flat` directions of the coordinates."""
    if not flat.any():
        return np.zeros(flat.shape[:-1], bool)
    to_coefficients = sums.basis.to_coefficients
    return np.asarray((abs(to_coefficients @ flat) > 1e-7 * (abs(to_coefficients) @ abs(flat))).any(axis=-1))


def collinearity(problem: Problem, is_undetermined: Bools) -> str:
    """Return the message that names the terms which are marked."""
    return COLLINEAR.format(_listed([*coefficients.design_of(problem).names], is_undetermined))


def _listed(names: list[Label], is_marked: Bools) -> str:
    return listed([repr(name) for name, is_in in zip(names, is_marked, strict=True) if is_in])


def mse_and_r2(problem: Problem) -> tuple[Floats, Floats]:
    """Return each response's mean squared error and R², as (groups, p)."""
    sums, n = problem.cross_products, problem.sample.rows.n
    _, squares = sums.marginal_fit()
    divisor = n - sums.basis.size if problem.spec.debias else n
    return squares / divisor[:, None], 1 - squares / sums.raw_squares(about_mean=bool(sums.unity))
