"""`th.compare`: ranks families by their estimated cross-entropy on new data."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from thetahat.candidates import candidates
from thetahat.comparison import CRITERIA, Comparison, Scores
from thetahat.data.rows import Rows
from thetahat.errors import DataError, FitWarning, unknown
from thetahat.estimation import estimate
from thetahat.families.distribution import floats, generator, quiet
from thetahat.kernels import threads
from thetahat.results import Fit, Fits
from thetahat.scoring import Folds, fitted_at, groups_of, log_likelihoods, weights_of
from thetahat.solve.estimates import BOUNDARY, NO_MAXIMUM

FOLDS = 10


@quiet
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
        shared: Any argument of `th.fit` but `debias`.

    Raises:
        DataError: The input cannot be used, or the list mixes densities with mass functions.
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
        if levels and _trials_vary(found.rows):
            raise DataError("quantiles has no meaning where trials vary: each row has its own.")
        for name, problem in found.problems.items():
            estimates = estimate(problem)
            if (outside := problem.sample.rows.sizes < found.rows.sizes).any():
                estimates.mark(outside, NO_MAXIMUM, "The group has values outside the family's support.")
            fits[name] = Fit(problem, estimates, 0) if problem.sample.keys is None else Fits(problem, estimates)
        scores = _scores([*fits.values()], found.rows, criterion, folds or FOLDS)
        columns = {f"quantile({p})": np.array([_quantile(fit, p) for fit in fits.values()]) for p in levels}
    if shared.get("prior") is not None and criterion != "kfold":
        found.notes.append("The fits are posterior modes, and each parameter is charged in full despite its prior.")
    if levels and shared.get("exposure") is not None:
        found.notes.append("The quantiles are for an exposure of 1.")
    if levels and shared.get("truncate") is not None:
        found.notes.append("The quantiles are of the whole distribution, with the part that truncation hides.")
    result = Comparison(fits, scores, columns, found.refusals, found.unsuited, found.notes)
    if not np.isfinite(scores.values).any(axis=0).all():
        warnings.warn(result.message, FitWarning, stacklevel=3)
    return result


def _trials_vary(rows: Rows) -> bool:
    """Within any group."""
    return "trials" in rows.columns and bool(np.any(rows["trials"] != rows["trials"][rows.starts[groups_of(rows)]]))


def _is_usable(fit: Any) -> np.ndarray:
    return fit._estimates.status <= BOUNDARY


def _quantile(fit: Any, p: float) -> np.ndarray:
    return np.atleast_1d(fit.quantile(p)) if _is_usable(fit).any() else np.full(len(fit._estimates.status), np.nan)


def _scores(fits: list[Any], rows: Rows, criterion: str, count: int) -> Scores:
    """On the scale of AIC, which is 2n times a cross-entropy."""
    n, terms = rows.n, []
    if criterion == "kfold":
        if count > max(rows.n.max(), rows.sizes.max()):
            raise DataError(f"There are fewer rows than the {count} folds. Lower folds.")
        folds = Folds(rows, count, generator(fits[0]._asked.seed))
        trained = [folds.train(fit._problem) for fit in fits]
        rows, terms = folds.rows, [folds.test(fit._problem, each) for fit, each in zip(fits, trained, strict=True)]
        values = np.array([-2 * rows.reduce(np.add, rows["w"] * each, np.nan) for each in terms])
    else:
        values = np.array([_penalty(fit, criterion) - 2 * fit._estimates.loglik for fit in fits])
    values[~np.array([*map(_is_usable, fits)])] = np.nan

    def of_rows(at: int) -> np.ndarray:
        fit = fits[at]
        return terms[at] if terms else log_likelihoods(fitted_at(fit._problem, fit._estimates, rows), fit._sample, rows)

    values = np.where(np.isfinite(values) | (values == np.inf), values, np.nan)
    return Scores(criterion, values, _errors(values, of_rows, rows), n)


def _penalty(fit: Any, criterion: str) -> np.ndarray:
    n, free, width = fit._sample.rows.n, fit._estimates.free, len(fit._sample.responses)
    if criterion != "aicc":
        return free * (np.log(n) if criterion == "bic" else 2 + 0 * n)
    spare = n - (width + 2 if width > 1 else free + 1)  # each is exact for the Gaussian
    return np.where(spare > 0, 2 * free * n / spare, np.inf)


def _errors(values: np.ndarray, of_rows: Callable[[int], np.ndarray], rows: Rows) -> np.ndarray:
    """Of each family's excess over the best. Both meet the same rows, so it is the error of a mean of differences."""
    ranked, groups, weights = np.isfinite(values), groups_of(rows), weights_of(rows)
    winners = np.where(ranked, values, np.inf).argmin(axis=0)
    best, errors = np.full(len(rows), np.nan), np.where(ranked, 0.0, np.nan)
    for at in np.unique(winners[ranked.any(axis=0)]):
        best = np.where(winners[groups] == at, of_rows(at), best)
    for at in np.flatnonzero([np.any(row & (winners != at)) for at, row in enumerate(ranked)]):
        gaps = best - of_rows(int(at))
        gaps -= np.repeat(rows.reduce(np.add, weights * gaps, np.nan) / rows.n, rows.sizes)
        errors[at] += np.sqrt(rows.reduce(np.add, weights * gaps**2, np.nan) / (rows.n * (rows.n - 1)))
    return errors.round(12)  # families that coincide differ by rounding alone
