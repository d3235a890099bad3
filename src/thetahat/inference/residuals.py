"""Quantile residuals, squares, and the likelihood-ratio test."""

from typing import Any

import numpy as np
import scipy

from thetahat.data.censoring import bounds, window
from thetahat.data.rows import Rows
from thetahat.families import numerics
from thetahat.models.blockwise import additive
from thetahat.models.moments import by_precision


def quantile_residuals(distribution: Any, rows: Rows, rng: np.random.Generator, circular: bool) -> np.ndarray:
    """Standard normal if the model is right. A count or a censored row gets a random point of its probability."""
    whole = distribution.discrete
    if circular:
        rows = rows.replacing(x=distribution.unwound(rows["x"]))
    first, last = window(rows.columns.get("low"), rows.columns.get("high"), len(rows), whole)
    exact, low, high = bounds(rows, whole)
    low, high = (
        np.maximum(np.where(exact, rows["x"] - 1.0 * whole, low), first),
        np.minimum(np.where(exact, rows["x"], high), last),
    )
    at_low = distribution.log_tails(low)
    at_high = at_low if not whole and exact.all() else distribution.log_tails(high)
    inside, share = numerics.log_between(at_low, at_high), rng.random(len(rows))
    before, after, mass = at_low[0], at_high[1], 0.0
    if rows.columns.keys() & {"low", "high"}:
        at_first, at_last = distribution.log_tails(first), distribution.log_tails(last)
        before, after = numerics.log_between(at_first, at_low), numerics.log_between(at_high, at_last)
        mass = numerics.log_between(at_first, at_last)  # type: ignore[assignment]
    lower, upper = (
        np.logaddexp(before, inside + np.log(share)) - mass,
        np.logaddexp(after, inside + np.log1p(-share)) - mass,
    )
    return np.where(lower < upper, 1, -1) * scipy.special.ndtri_exp(np.minimum(lower, upper))


def squares(model: Any, params: Any, debiased: bool) -> tuple[np.ndarray, np.ndarray]:
    """The mean squared error and R² of a Gaussian regression."""
    near, n = by_precision(model.sample.subsample.rows), model.n
    has_level = "mean" not in model.bases or bool(model.bases["mean"].design.unity)
    left, shift, whole, weight = _squares(model, params, np.nan_to_num(near.total("x") / near.n) * has_level)
    used = len(model.covariates.predictors.coefficients) if "mean" in model.curves else len(model.titles("mean"))
    return left / (n - used * debiased), 1 - left / (whole - has_level * shift**2 / weight)


@additive
def _squares(model: Any, params: Any, levels: np.ndarray) -> np.ndarray:
    """Of the residuals; the sum and the squares of the distances from each group's level; and the total weight."""
    rows = by_precision(model.sample.rows)
    groups, x, weights = rows.owners if len(rows.n) > 1 else 0, rows["x"].astype(float), rows.columns.get("w", 1.0)
    is_whole = len(rows) == len(model.covariates.evaluator.table) and len(rows.n) == 1
    at = slice(None) if is_whole else rows["row"].astype(np.intp)
    residuals, distances = x - model.parameters(params, groups, model.covariates, at)["mean"], x - levels[groups]
    sums = [rows.reduce(np.add, weights * each, 0.0) for each in (residuals**2, distances, distances**2)]
    return np.array([*sums, rows.n])
