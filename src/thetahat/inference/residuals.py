"""Residuals: the quantile residuals of any family, and the squared ones of a Gaussian regression."""

from collections.abc import Mapping

import numpy as np
import scipy

from thetahat.data.censoring import bounds, window
from thetahat.data.rows import Rows
from thetahat.families.distribution import Distribution
from thetahat.families.domains import just_below
from thetahat.families.numerics import log_between
from thetahat.models.blockwise import additive
from thetahat.models.moments import by_precision
from thetahat.models.regression import RegressionModel
from thetahat.typing import Floats, Numbers


def quantile_residuals(distribution: Distribution, rows: Rows, rng: np.random.Generator, circular: bool) -> Floats:
    """Return Φ⁻¹(F(x)) for each row, which is standard normal if the model is right (Dunn and Smyth, 1996).

    A count, an exact zero or a censored row covers a range of F, and gets a random point of it. Both tails are kept
    as logarithms, so that a row far out keeps its digits.
    """
    is_discrete = distribution.discrete
    if circular:
        rows = rows.replacing(x=distribution.unwound(rows["x"]))
    # Each value lies in (low, high], and could have been seen in (first, last].
    first, last = window(rows.columns.get("low"), rows.columns.get("high"), len(rows), is_discrete)
    is_exact, low, high = bounds(rows, is_discrete)
    before = rows["x"] - 1.0 if is_discrete else just_below(rows["x"])
    low = np.maximum(np.where(is_exact, before, low), first)
    high = np.minimum(np.where(is_exact, rows["x"], high), last)

    at_low = distribution.log_tails(low)
    at_high = at_low if np.array_equal(low, high) else distribution.log_tails(high)
    log_inside = log_between(at_low, at_high)
    log_before, log_after = at_low[0], at_high[1]
    log_visible: Numbers = 0.0
    if rows.columns.keys() & {"low", "high"}:
        at_first, at_last = distribution.log_tails(first), distribution.log_tails(last)
        log_before, log_after = log_between(at_first, at_low), log_between(at_high, at_last)
        log_visible = log_between(at_first, at_last)

    share = rng.random(len(rows))
    log_lower = np.logaddexp(log_before, log_inside + np.log(share)) - log_visible
    log_upper = np.logaddexp(log_after, log_inside + np.log1p(-share)) - log_visible
    from_nearer_tail = scipy.special.ndtri_exp(np.minimum(log_lower, log_upper))
    return np.where(log_lower < log_upper, from_nearer_tail, -from_nearer_tail)


def squares(
    model: RegressionModel, params: Mapping[str, Floats], debiased: bool, shrunk_away: Numbers = 0.0
) -> tuple[Floats, Floats]:
    """Return each group's mean squared error and R². A formula without an intercept has R² measured about 0."""
    has_intercept = "mean" not in model.bases or bool(model.bases["mean"].design.unity)
    subsample = by_precision(model.sample.subsample.rows)
    rough_means = np.nan_to_num(subsample.total("x") / subsample.n) if has_intercept else np.zeros(len(model.n))
    residual_squares, total, total_squares, weight = _sums_of_squares(model, params, rough_means)
    if has_intercept:
        total_squares = total_squares - total**2 / weight  # about the exact mean

    coefficients = model.covariates.predictors.coefficients if "mean" in model.curves else model.titles("mean")
    divisor = model.n - len(coefficients) + shrunk_away if debiased else model.n
    return residual_squares / divisor, 1 - residual_squares / total_squares


@additive
def _sums_of_squares(model: RegressionModel, params: Mapping[str, Floats], origins: Floats) -> Floats:
    """Return the weighted sums of residual², of x − origin, of its square, and of 1, as (4, groups)."""
    rows = by_precision(model.sample.rows)
    x, weights = rows["x"].astype(float), rows.columns.get("w", 1.0)
    groups = rows.owners if len(rows.n) > 1 else 0
    is_whole_table = len(rows) == len(model.covariates.evaluator.table) and len(rows.n) == 1
    table_rows = slice(None) if is_whole_table else rows["row"].astype(np.intp)
    residuals = x - model.parameters(params, groups, model.covariates, table_rows)["mean"]
    if "mean" in model.bases and (offset := model.bases["mean"].design.offset) is not None:
        x = x - offset[table_rows]  # R² is of what the offset leaves
    deviations = x - origins[groups]
    sums = [rows.reduce(np.add, weights * each, 0.0) for each in (residuals**2, deviations, deviations**2)]
    return np.array([*sums, rows.n])
