"""`th.compare`: ranks families by their estimated cross-entropy on new data."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from thetahat.api.candidates import candidates
from thetahat.data.rounding import ties_merged
from thetahat.data.rows import Rows
from thetahat.errors import DataError, FitWarning, unknown
from thetahat.estimators.registry import estimate
from thetahat.families.distribution import floats, generator_apart, public_call
from thetahat.inference.scoring import Folds, Scorer, design_effect, penalty
from thetahat.kernels import threads
from thetahat.models.problem import Problem
from thetahat.optimize.estimates import Status
from thetahat.results.base import require_holdable
from thetahat.results.comparison import CRITERIA, Comparison, Scores
from thetahat.results.fit import Fit, Fits

FOLDS = 10


@public_call
def compare(
    data: Any,
    families: Any = None,
    *,
    quantiles: Any = (),
    criterion: str = "aicc",
    folds: int | None = None,
    **shared: Any,
) -> Comparison:
    """Fits several families, and ranks them by how well they would predict new data.

    Args:
        data: As for `th.fit`.
        families: Names or families, or "continuous" or "counts". The default is those that suit the data.
        quantiles: Probabilities. Each family's quantiles are shown side by side.
        criterion: "aicc", "aic", "bic", or "kfold" for cross-validation.
        folds: For "kfold". The default is 10.
        shared: Any argument of `th.fit` but `debias`. Without a `resolution` it is found from the values, and 0
            takes them as exact. `link="log"` makes covariates multiply the values in every family.

    Raises:
        DataError: The input cannot be used, or the list mixes counts with densities for values that are not whole.
    """
    if criterion not in [*CRITERIA]:
        raise unknown("criterion", criterion, CRITERIA)
    if folds is not None and criterion != "kfold":
        raise DataError(f'folds has no meaning for {criterion}; it is for criterion="kfold".')
    if folds is not None and not (isinstance(folds, int | np.integer) and folds >= 2):
        raise DataError(f"folds is {folds!r}; it must be a whole number of at least 2.")
    if criterion == "kfold" and isinstance(shared.get("prior"), str) and shared["prior"] == "pooled":
        raise DataError('kfold has no meaning with prior="pooled", which would learn from the rows that are held out.')
    levels = floats(() if quantiles is None else quantiles).ravel().tolist()
    if levels and shared.get("formula") is not None:
        raise DataError("quantiles has no meaning with a formula: each row has its own.")
    with threads.one_blas_thread(when=shared.get("formula") is not None):
        found, fits = candidates(data, families, shared), {}
        if criterion == "kfold":  # whose folds are dealt in memory
            found.everything, found.problems = found.everything.whole, {n: p.whole for n, p in found.problems.items()}
        rows = found.everything.sample.rows
        if levels and "trials" in rows.columns and np.less(*rows.range_of("trials")).any():
            raise DataError("quantiles has no meaning where trials vary: each row has its own.")
        for name, problem in found.problems.items():
            require_holdable(problem)
            estimates = estimate(problem)
            if (outside := (problem.sample.rows.sizes == 0) & (rows.sizes > 0)).any():
                estimates.mark(outside, Status.NO_MAXIMUM, "The group has values outside the family's support.")
            fits[name] = Fit(problem, estimates, 0) if problem.sample.keys is None else Fits(problem, estimates)
        scores = _scores([*fits.values()], found.everything, criterion, folds or FOLDS)
        columns = {f"quantile({p})": np.array([_quantile(fit, p) for fit in fits.values()]) for p in levels}
    if shared.get("prior") is not None and criterion != "kfold":
        found.notes.append("The fits are posterior modes, and each parameter is charged in full despite its prior.")
    if levels and shared.get("exposure") is not None:
        found.notes.append("The quantiles are for an exposure of 1.")
    if levels and shared.get("truncate") is not None:
        found.notes.append("The quantiles are of the whole distribution, with the part that truncation hides.")
    result = Comparison(fits, scores, columns, found.refusals, found.unsuited, found.notes, found.preferred)
    if not np.isfinite(scores.values).any(axis=0).all():
        warnings.warn(result.message, FitWarning, stacklevel=3)
    return result


def _is_usable(fit: Any) -> np.ndarray:
    return fit.estimates.status <= Status.BOUNDARY


def _quantile(fit: Any, p: float) -> np.ndarray:
    return np.atleast_1d(fit.quantile(p)) if _is_usable(fit).any() else np.full(len(fit.estimates.status), np.nan)


def _scores(fits: list[Any], everything: Problem, criterion: str, count: int) -> Scores:
    """On the scale of AIC, which is 2n times a cross-entropy."""
    rows = everything.sample.rows
    n, effect = rows.n, design_effect(everything)
    if criterion == "kfold":
        if count > max(rows.n.max(), rows.sizes.max()):
            raise DataError(f"There are fewer rows than the {count} folds. Lower folds.")
        spec = everything.spec
        folds = Folds(rows, count, generator_apart(spec.seed), spec.selection.weighting != "sampling")
        trained = [folds.train(fit.problem) for fit in fits]
        rows, terms = folds.rows, [folds.test(fit.problem, each) for fit, each in zip(fits, trained, strict=True)]
        values = np.array([-2 * rows.reduce(np.add, rows["w"] * each, np.nan) for each in terms])
        means = -values / (2 * n)
        values -= 2 * np.nan_to_num(everything.log_jacobian)  # as in each fit's loglik
    else:
        values = np.array([penalty(fit.source, fit.estimates, criterion) * effect - 2 * fit.loglik for fit in fits])
    values[~np.array([*map(_is_usable, fits)])] = np.nan
    values = np.where(np.isfinite(values) | (values == np.inf), values, np.nan)
    if criterion == "kfold":
        squares = _squared_gaps(values, means, terms.__getitem__, rows)
    else:
        scorers = [Scorer(fit.problem, fit.estimates, everything.sample.is_absent) for fit in fits]
        means = np.array([fit.estimates.loglik for fit in fits]) / n
        squares = everything.total(partial(_squared_gaps_in_block, values, means, scorers))
    errors = np.where(np.isfinite(values), np.sqrt(effect * squares / np.where(squares == 0, 1, n * (n - 1))), np.nan)
    return Scores(criterion, values, errors.round(12), n)  # families that coincide differ by rounding alone


def _squared_gaps_in_block(values: np.ndarray, means: np.ndarray, scorers: list[Scorer], block: Problem) -> np.ndarray:
    if "resolution" in block.sample.rows.columns:  # few rows differ, and their tails are slow
        block = replace(block, sample=replace(block.sample, rows=ties_merged(block.sample.rows)))
    return _squared_gaps(values, means, lambda at: scorers[at](block), block.sample.rows)


def _squared_gaps(values: np.ndarray, means: np.ndarray, of_rows: Callable[[int], np.ndarray], rows: Rows) -> Any:
    """For the error of each family's excess over the best. Both meet the same rows, so it is that of a mean of
    differences. `means` are the families' mean log-likelihoods."""
    ranked, groups, weights = np.isfinite(values), rows.owners, rows.weights
    winners = np.where(ranked, values, np.inf).argmin(axis=0)
    best, squares = np.full(len(rows), np.nan), np.zeros(values.shape)
    for at in np.unique(winners[ranked.any(axis=0)]):
        best = np.where(winners[groups] == at, of_rows(at) - means[at, groups], best)
    for at in np.flatnonzero([np.any(row & (winners != at)) for at, row in enumerate(ranked)]):
        gaps = best - (of_rows(int(at)) - means[at, groups])
        squares[at] = rows.reduce(np.add, weights * gaps**2, 0.0)
    return squares
