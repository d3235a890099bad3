"""Tests that several coefficients are all 0, from their estimates and covariance (Wald's)."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy

from thetahat.inference.effects.nested import pooled_df
from thetahat.inference.intervals import Question, closed_forms
from thetahat.inference.intervals.contrasts import Contrasts
from thetahat.inference.intervals.wald import NORMAL_DF
from thetahat.models import coefficients
from thetahat.models.formulas import smooths
from thetahat.typing import Floats, Ints

if TYPE_CHECKING:
    from thetahat.inference.effects.intervals import MarginalIntervals
    from thetahat.inference.effects.uncertainty import Uncertainty
    from thetahat.inference.intervals import Intervals
    from thetahat.inference.terms.listing import Term

SINGULAR = 1e-12  # the least eigenvalue of a correlation matrix
CURVE_POINTS = 200
SPARE_EDF = 0.05  # a smooth with no more than this above a whole number is tested as if it had that number


class Test(NamedTuple):
    """One term's test in one group."""

    df: float
    statistic: float
    pvalue: float
    method: str


def untested(df: float, reason: str) -> Test:
    """Return the row of a term that has no test."""
    return Test(df, np.nan, np.nan, f"none: {reason}")


def wald_test(intervals: Intervals, group: int, tested: list[str], held: list[str]) -> Test:
    """Test that the `tested` coefficients are 0, given that those `held` are. It is exact for a Gaussian."""
    problem, fitted, names = intervals.problem, intervals.fitted, [*held, *tested]
    places, count = Question(np.array([group]), names).places(fitted), len(tested)
    cov = fitted.cov(group)[np.ix_(places, places)]
    is_robust = problem.spec.cov == "robust" and not problem.spec.has_several_responses
    # A sandwich is too noisy to regress on. It only turns the contrasts, so that they are independent under it too.
    weights = _independent_contrasts(_model_covariance(intervals, group, places) if is_robust else cov, count)
    if weights is None or not np.isfinite(cov).all():
        return untested(count, "the data cannot determine all its coefficients")
    question = Contrasts.of(group, names, _principal(weights, cov) if is_robust else weights)
    scores = question.value(problem, fitted)

    if problem.spec.has_several_responses:
        terms, responses = np.transpose([coefficients.places_of(problem)[name] for name in tested])
        widening, df = (each[group, terms, responses] for each in intervals.responses.widths)
        return _hotelling(scores / np.sqrt(np.mean(widening**2)), df.min(), "Wald F")
    if is_robust:
        pivot = intervals.robust_pivot(question)
        return _hotelling(scores / pivot.error, 1 / np.mean(1 / np.asarray(pivot.df)), "robust F")
    if intervals.is_gaussian_exact:
        pivot = closed_forms.student(problem, fitted, question)
        return _f_test(float(np.mean((scores / pivot.error) ** 2)), count, np.min(pivot.df), "F")
    statistic = float(scores @ scores)
    return Test(count, statistic, scipy.special.chdtrc(count, statistic), "Wald χ²")


def satterthwaite_test(intervals: MarginalIntervals, group: int, tested: list[str], held: list[str]) -> Test:
    """Return `wald_test` under a learnt prior: REML's F, with the df of Fai and Cornelius (1996)."""
    uncertainty, count = intervals.uncertainty(group), len(tested)
    summary = uncertainty.restricted
    places = uncertainty.places([*held, *tested])
    weights = _independent_contrasts(summary.cov[np.ix_(places, places)], count)
    if weights is None:
        return untested(count, "the data cannot determine all its coefficients")
    return _restricted_f(uncertainty, places, weights, "Satterthwaite F")


def _restricted_f(uncertainty: Uncertainty, places: Ints, weights: Floats, method: str) -> Test:
    """Test that some independent contrasts of variance 1 are 0, given their weights on the parameters at `places`."""
    summary, count = uncertainty.restricted, len(weights)
    gradients = np.zeros((count, len(summary.names)))
    gradients[:, places] = weights
    root, pulls = uncertainty.variances.root, uncertainty.variances.pulls
    gradients = _principal(
        gradients, root @ np.einsum("irs,its->rt", pulls, pulls) @ root.T
    )  # between and within levels
    mean_square = np.mean((gradients @ summary.values) ** 2)
    references = uncertainty.variances.references(gradients, np.ones(count))
    tests = [_f_test(mean_square / each.variances.mean(), count, pooled_df(each.df), method) for each in references]
    return max(tests, key=lambda test: test.pvalue)  # as the wider interval holds


def smooth_test(intervals: MarginalIntervals, group: int, term: Term, edf: float) -> Test:
    """Test that a smooth's curve is 0, in as many directions as it is free to vary (Wood, 2013)."""
    uncertainty, curve, (param,) = intervals.uncertainty(group), term.curve, term.params
    summary, covariates = uncertainty.restricted, intervals.problem.covariates
    assert curve is not None and covariates is not None
    places = uncertainty.places(term.coefficients)
    cov = summary.cov[np.ix_(places, places)]
    rank = min(int(np.ceil(edf - SPARE_EDF)), len(places))

    spline = smooths.curve_at(curve, covariates.designs[param].names, covariates.predictors.learnt, CURVE_POINTS)
    to_curve = np.linalg.qr(spline.columns(slice(None)).T).R
    variances, axes = np.linalg.eigh(to_curve @ cov @ to_curve.T)
    weights = (axes.T @ to_curve)[-rank:] / np.sqrt(variances[-rank:, None])
    return _restricted_f(uncertainty, places, weights, "Wood's F")


def _independent_contrasts(cov: Floats, count: int) -> Floats | None:
    """Return contrasts of variance 1 that span the last `count` estimates, less their regression on the others."""
    errors = np.sqrt(cov.diagonal())
    correlation = cov / np.outer(errors, errors)
    if not np.isfinite(correlation).all() or np.linalg.eigvalsh(correlation)[0] < SINGULAR:
        return None
    return np.linalg.inv(np.linalg.cholesky(correlation))[-count:] / errors


def _principal(contrasts: Floats, matrix: Floats) -> Floats:
    """Turn independent contrasts onto a matrix's axes, so that their df do not depend on how the term is coded."""
    return np.linalg.eigh(contrasts @ matrix @ contrasts.T).eigenvectors.T @ contrasts


def _model_covariance(intervals: Intervals, group: int, places: Ints) -> Floats:
    """Return the covariance that some coefficients of a robust fit would have if the family were right."""
    model, optimum, groups = intervals.problem.model, intervals.likelihood.optimum, np.array([group])
    slopes = model.report(optimum.points[groups])[1][0, places]
    return slopes @ np.linalg.solve(optimum.curvature(groups, model.size).observed()[0], slopes.T)


def _f_test(statistic: float, count: int, df: float, method: str) -> Test:
    is_chi_squared = df >= NORMAL_DF  # for which SciPy's F loses digits
    tail = (
        scipy.special.chdtrc(count, count * statistic) if is_chi_squared else scipy.special.fdtrc(count, df, statistic)
    )
    return Test(count, statistic, tail, method)


def _hotelling(scores: Floats, df: float, method: str) -> Test:
    """Return the test where the whole covariance is an estimate with `df` degrees of freedom, as a sandwich is."""
    count = len(scores)
    if not df > count - 1:
        return untested(count, "too few rows or clusters for so many coefficients")
    return _f_test(np.mean(scores**2) * (df - count + 1) / df, count, df - count + 1, method)
