"""The exact posterior of a regression with several complete responses: the matrix normal inverse Wishart.

The covariance is inverse Wishart, and given it the (k, p) coefficients are normal, with the covariance
cov ⊗ (XᵀX + K)⁻¹ for the prior's kappa K (Rossi, Allenby and McCulloch, 2005).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.estimators import predictions
from thetahat.estimators.bayes import wishart
from thetahat.estimators.bayes.conjugate_modes import as_estimates
from thetahat.estimators.bayes.posterior import (
    IMPROPER,
    ByParameter,
    ParameterPosterior,
    PosteriorMoments,
    improper_unless,
    nan_where_faulty,
)
from thetahat.estimators.direct.vector_least_squares import exactly_fitted
from thetahat.estimators.vectors import require_fixed_shapes
from thetahat.families.calls import floats
from thetahat.families.elliptical import Elliptical, StretchedStudent
from thetahat.models import coefficients
from thetahat.models.cross_products import least_squares
from thetahat.models.moments import Moments

if TYPE_CHECKING:
    from thetahat.estimators.bayes.posterior import ShownPriors
    from thetahat.families.joint import NormalInverseWishart
    from thetahat.models.problem import Problem
    from thetahat.optimize.estimates import Estimates
    from thetahat.typing import Floats, Ints

KNOWN_COV_DF = 1e30  # a known covariance is the limit of infinitely many degrees of freedom


class ConjugatePrior(NamedTuple):
    """A prior as if it were more rows: with their `products`, and `df` added to their number."""

    products: Floats  # (groups, k + p + 1, k + p + 1), in the coordinates of the data's
    df: float
    given: NormalInverseWishart | None  # None if it is flat in the coefficients
    shown: ShownPriors


def conjugate_prior(problem: Problem) -> ConjugatePrior:
    """Return the user's prior, or else the default: flat in the coefficients, times |cov|^(−(p + 1)/2)."""
    require_fixed_shapes(problem)
    sums, is_flat = problem.cross_products, problem.spec.prior == "flat"
    count, k, p = sums.provisional.shape
    products = np.zeros((count, k + p + 1, k + p + 1))
    given = None if is_flat else wishart.joint_prior(problem)
    if given is None:
        shown: ShownPriors = {"coefficients": "flat"}
        if not problem.spec.fixed:
            shown["cov"] = "flat" if is_flat else f"∝ |cov|^−{(p + 1) / 2:g}"
        return ConjugatePrior(products, -k - (p + 1 if is_flat else 0), None, shown)

    mean, precision = given.for_terms(k, sums.unity)
    terms = np.broadcast_to(sums.basis.to_coefficients, (count, k, k))
    rows = np.concatenate([terms, mean - sums.coefficients(np.zeros((k, p)))], axis=2)
    products[:, :-1, :-1] = rows.mT @ precision @ rows
    products[:, k:-1, k:-1] += floats(given.scale)
    return ConjugatePrior(products, given.df, given, {"coefficients and cov": given})


def posterior(problem: Problem) -> MatrixNormalPosterior:
    """Return the posterior from complete rows."""
    sums, prior, n = problem.cross_products, conjugate_prior(problem), problem.sample.rows.n
    _, k, p = sums.provisional.shape
    fit = least_squares(sums.products + prior.products, k)
    scale, df = fit.squares, n + prior.df
    if problem.spec.fixed:
        scale, df = 0 * scale + KNOWN_COV_DF * floats(problem.spec.fixed["cov"]), 0 * n + KNOWN_COV_DF
    is_proper = wishart.is_proper(problem, scale, df)
    if prior.given is None and not problem.spec.fixed:
        is_proper &= ~exactly_fitted(sums, fit).any(axis=1)
    faults = improper_unless(is_proper, "cov")
    faults[fit.flat_count > 0] = IMPROPER.format("the coefficients")
    blank = nan_where_faulty(faults)

    spread, evidence = sums.basis.to_coefficients @ fit.spread, None
    if prior.given is not None:
        _, precision = prior.given.for_terms(k, sums.unity)
        log_shrinkage = np.linalg.slogdet(precision).logabsdet / 2 + np.linalg.slogdet(spread).logabsdet
        before = wishart.log_normaliser(1, prior.df, floats(prior.given.scale))
        evidence = wishart.log_normaliser(1, df, scale) - before + p * (log_shrinkage - n / 2 * np.log(np.pi)) + blank
    centre = sums.coefficients(fit.step) + blank[:, None, None]
    return MatrixNormalPosterior(
        problem, faults, centre, spread, scale, df + blank, priors=prior.shown, evidence=evidence
    )


def joint_mode(problem: Problem) -> Estimates:
    """Return the mode of the coefficients and the covariance together. The errors are the posterior's sds."""
    if problem.cross_products.has_gaps:
        raise DataError("The mode under a prior is not available with missing responses. Use th.posterior.")
    found, sums, n = posterior(problem), problem.cross_products, problem.sample.rows.n
    _, k, p = sums.provisional.shape
    is_unbounded = found.faults != ""
    cov = found.scale / (found.df + k + p + 1)[:, None, None]

    fit = least_squares(sums.products + conjugate_prior(problem).products, k)
    mixing = np.concatenate([-fit.step, np.broadcast_to(np.eye(p), (len(n), p, p))], axis=1)
    squares = mixing.mT @ sums.products[:, :-1, :-1] @ mixing
    invertible = np.where(is_unbounded[:, None, None], np.eye(p), cov)
    distance = np.linalg.solve(invertible, squares).trace(axis1=1, axis2=2)
    loglik = -(distance + n * np.linalg.slogdet(2 * np.pi * invertible).logabsdet) / 2
    params = coefficients.by_name(problem, found.centre) | {"cov": cov}
    estimates = as_estimates(params, found.moments().sd, loglik, k * p + p * (p + 1) // 2, is_unbounded)

    # A coefficient counts by the share of its precision that the rows give.
    from_rows = (fit.spread * (sums.products[:, :k, :k] @ fit.spread)).sum(axis=(1, 2))
    estimates.discount(np.arange(len(n)), p * (k - from_rows).clip(0, k))
    estimates.priors = dict(found.priors)
    return estimates


@dataclass(eq=False)
class MatrixNormalPosterior(ParameterPosterior):
    """cov ~ inverse Wishart(df, scale), and given that, the coefficients are centre + spread·Z·cov^½ for normal Z."""

    centre: Floats  # (groups, k, p)
    spread: Floats  # (groups, k, k)
    scale: Floats  # (groups, p, p)
    df: Floats  # NaN in a group with a fault

    @cached_property
    def _noise(self) -> wishart.WishartPosterior:
        """The same posterior for a single coefficient with the centre 0 and the spread 1."""
        unit = Moments(np.ones(len(self.df)), 0 * self.centre[:, 0], self.scale)
        return wishart.WishartPosterior(self.problem, self.faults, unit, self.df)

    @cached_property
    def _lengths(self) -> Floats:
        """Each term's posterior sd in units of the noise's, as (groups, k, 1)."""
        return np.linalg.norm(self.spread, axis=2, keepdims=True)

    @cached_property
    def _places(self) -> dict[str, tuple[int, int]]:
        return coefficients.places_of(self.problem)

    def moments(self) -> PosteriorMoments:
        means, sds = self._noise.moments()
        has_mean = (self.df > self.centre.shape[-1])[:, None, None]
        of_cov = 0 * sds["cov"] if self.problem.spec.fixed else sds["cov"]
        return PosteriorMoments(
            coefficients.by_name(self.problem, np.where(has_mean, self.centre, np.nan)) | {"cov": means["cov"]},
            coefficients.by_name(self.problem, self._lengths * sds["mean"][:, None]) | {"cov": of_cov},
        )

    def draws(self, count: int, groups: Ints, rng: np.random.Generator) -> ByParameter:
        cov = self._noise.draws(count, groups, rng)["cov"]
        root = np.linalg.cholesky(np.where(np.isnan(cov), np.eye(cov.shape[-1]), cov))
        noise = rng.standard_normal((count, *self.centre[groups].shape))
        drawn = self.centre[groups] + self.spread[groups] @ noise @ root.mT
        return coefficients.by_name(self.problem, drawn) | {"cov": cov}

    def quantile(self, name: str, p: Floats, groups: Ints) -> Floats:
        if name == "cov" and self.problem.spec.fixed:
            return np.stack([self.moments().mean["cov"][groups]] * len(p))
        if name == "cov":
            return self._noise.quantile(name, p, groups)
        term, response = self._places[name]
        df, _, scale = self._noise.student_of_mean(groups)
        error = scale[:, response] * self._lengths[groups, term, 0]
        return self.centre[groups, term, response] + scipy.special.stdtrit(df[:, 0], p[:, None]) * error

    def marginal(self, at: predictions.Conditions) -> Elliptical:
        design, rows = predictions.design_at(at)
        groups, labels = coefficients.one_if_same(at.groups), self.problem.sample.labels
        loc = coefficients.means(design, self.centre, groups, rows)
        stretch = 1 + coefficients.leverages(design, self.spread, groups, rows)
        df = self.df[groups] - len(labels) + 1
        matrix = self.scale[groups] / df[..., None, None]
        if self.problem.spec.fixed:
            return StretchedStudent(labels, loc, matrix, np.inf, stretch)
        student = StretchedStudent(labels, loc, matrix, df, stretch)
        student.is_from_sample = self.problem.spec.prior is None
        return student
