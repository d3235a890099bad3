"""Each family's score in a comparison, and the standard error of its excess over the best."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from thetahat.data.rounding import ties_merged
from thetahat.data.rows import Rows
from thetahat.errors import DataError
from thetahat.estimators.with_effects import branches
from thetahat.families.calls import generator_apart
from thetahat.inference.scoring import Folds, Scorer, design_effect, penalty
from thetahat.models.problem import Problem
from thetahat.optimize.estimates import Status
from thetahat.results.comparison import Scores
from thetahat.results.fit import Fit, Fits
from thetahat.typing import Floats


def scores_of(fits: Sequence[Fit | Fits], everything: Problem, criterion: str, fold_count: int) -> Scores:
    """Return the scores as (families, groups), on the scale of AIC, which is 2n times a cross-entropy.

    A family without an estimate in a group has NaN there. `everything` is a problem with all the rows.
    """
    n, effect = everything.sample.rows.n, design_effect(everything)
    if criterion == "kfold":
        values, squares = _cross_validated(fits, everything, fold_count)
    else:
        values, squares = _penalised(fits, everything, criterion, effect)
    variances = effect * squares / np.where(squares == 0, 1, n * (n - 1))
    errors = np.where(np.isfinite(values), np.sqrt(variances), np.nan)
    return Scores(criterion, values, errors.round(12), n)  # families that coincide differ by rounding alone


def _penalised(
    fits: Sequence[Fit | Fits], everything: Problem, criterion: str, effect: float | Floats
) -> tuple[Floats, Floats]:
    """Return an information criterion, and the `_squared_gaps`."""
    penalties = [penalty(fit.problem, fit.estimates, criterion) * effect for fit in fits]
    values = _where_usable(fits, np.array([own - 2 * fit.loglik for own, fit in zip(penalties, fits, strict=True)]))
    scorers = [Scorer(fit.problem, fit.estimates, everything.sample.is_absent) for fit in fits]
    means = np.array([_sum_over_rows(fit) for fit in fits]) / everything.sample.rows.n
    return values, everything.total(partial(_squared_gaps_in_block, values, means, scorers))


def _sum_over_rows(fit: Fit | Fits) -> Floats:
    """Return each group's sum of its rows' log-likelihoods, which take any random effects at their estimates."""
    totals = fit.estimates.loglik.copy()
    if fit.spec.has_grouped_terms:
        for branch in branches(fit.estimates):
            for group in np.flatnonzero(branch.groups).tolist():
                totals[group] = branch.fit(group).conditional_loglik
    return totals


def _cross_validated(fits: Sequence[Fit | Fits], everything: Problem, fold_count: int) -> tuple[Floats, Floats]:
    """Return minus twice the held-out log-likelihood, and the `_squared_gaps`."""
    rows, spec = everything.sample.rows, everything.spec
    if fold_count > max(rows.n.max(), rows.sizes.max()):
        raise DataError(f"There are fewer rows than the {fold_count} folds. Lower folds.")
    folds = Folds(rows, fold_count, generator_apart(spec.seed), spec.selection.weighting != "sampling")
    held_out = [folds.test(fit.problem, folds.train(fit.problem)) for fit in fits]
    totals = np.array([folds.rows.reduce(np.add, folds.rows["w"] * each, np.nan) for each in held_out])
    log_jacobian = np.nan_to_num(everything.log_jacobian)  # which each fit's loglik has too
    values = _where_usable(fits, -2 * totals - 2 * log_jacobian)
    return values, _squared_gaps(values, totals / rows.n, held_out.__getitem__, folds.rows)


def _where_usable(fits: Sequence[Fit | Fits], values: Floats) -> Floats:
    """Return the values with NaN where there is no estimate. Infinity stays: that family rules a row out."""
    is_usable = np.array([fit.estimates.status <= Status.BOUNDARY for fit in fits])
    return np.where(is_usable & (values > -np.inf), values, np.nan)


def _squared_gaps_in_block(values: Floats, means: Floats, scorers: list[Scorer], block: Problem) -> Floats:
    if "resolution" in block.sample.rows.columns:  # few rows differ, and their tails are slow
        block = replace(block, sample=replace(block.sample, rows=ties_merged(block.sample.rows)))
    return _squared_gaps(values, means, lambda at: scorers[at](block), block.sample.rows)


def _squared_gaps(values: Floats, means: Floats, of_rows: Callable[[int], Floats], rows: Rows) -> Floats:
    """Return the centred sum of squares of each family's gaps from the best, as (families, groups).

    Both meet the same rows, so the error of the excess is that of a mean of differences (Vuong, 1989). `of_rows` gives
    a family's log-likelihood in each row, and `means` are their means.
    """
    is_ranked, groups = np.isfinite(values), rows.owners
    winners = np.where(is_ranked, values, np.inf).argmin(axis=0)
    best = np.full(len(rows), np.nan)
    for family in np.unique(winners[is_ranked.any(axis=0)]).tolist():
        best = np.where(winners[groups] == family, of_rows(family) - means[family, groups], best)
    squares, weights = np.zeros(values.shape), rows.weights
    for family in range(len(values)):
        if np.any(is_ranked[family] & (winners != family)):
            gaps = best - (of_rows(family) - means[family, groups])
            squares[family] = rows.reduce(np.add, weights * gaps**2, 0.0)
    return squares
