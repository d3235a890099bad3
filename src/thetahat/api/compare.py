"""`th.compare`: ranks families by their estimated cross-entropy on new data."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Unpack

import numpy as np

from thetahat.api.arguments import SharedArguments
from thetahat.api.candidates import Candidates, Families, candidates
from thetahat.api.criteria import scores_of
from thetahat.api.mixture_trials import TRIED, better_mixtures, varies_in_components
from thetahat.data.rows import Rows
from thetahat.errors import DataError, FitWarning, unknown
from thetahat.families.calls import floats, public_call
from thetahat.families.family import Family
from thetahat.inference.estimation import estimate
from thetahat.kernels import threads
from thetahat.models.problem import Problem
from thetahat.models.streaming.posing import pose
from thetahat.optimize.estimates import Status
from thetahat.optimize.verdict import sharing_limits
from thetahat.results.capacity import require_holdable
from thetahat.results.comparison import CRITERIA, Comparison
from thetahat.results.fit import Fit, Fits
from thetahat.typing import Data, Floats

FOLDS = 10


@public_call
def compare(
    data: Data,
    families: Families = None,
    *,
    quantiles: float | Sequence[float] | Floats | None = (),
    criterion: str | None = None,
    folds: int | None = None,
    **shared: Unpack[SharedArguments],
) -> Comparison:
    """Fit several families, and rank them by how well they would predict new data.

    Args:
        data: As for `th.fit`.
        families: Names or families, or "continuous" or "counts", or the short list for "lifetimes", "floods" or
            "losses". The default is those that suit the data, and mixtures if even the best of those fits badly.
        quantiles: Probabilities. Each family's quantiles are shown side by side.
        criterion: "aicc", "aic", "bic", or "kfold" for cross-validation. The default is "aicc", or "bic" among
            mixtures with different numbers of components.
        folds: For "kfold". The default is 10.
        shared: Any argument of `th.fit` but `debias`. Without a `resolution` it is found from the values, and 0
            takes them as exact. `link="log"` makes covariates multiply the values in every family. A list as
            `structure` ranks each of those covariance structures.

    Returns:
        The ranking, with every family's fit.

    Raises:
        DataError: The input cannot be used, or the list mixes counts with densities for values that are not whole.

    Example:
        >>> import thetahat as th
        >>> hours = th.weibull(3, 100).sample(300, seed=1)
        >>> th.compare(hours, ["weibull", "lognormal", "exponential"]).ranking
        ['weibull', 'lognormal', 'exponential']
    """
    _check_criterion("aicc" if criterion is None else criterion, folds, shared)
    levels = floats(() if quantiles is None else quantiles).ravel().tolist()
    has_formula = shared.get("formula") is not None
    if levels and has_formula:
        raise DataError("quantiles has no meaning with a formula: each row has its own.")

    with threads.one_blas_thread(when=has_formula):
        found = candidates(data, families, shared)
        if criterion == "kfold":  # whose folds are dealt in memory
            found.everything = found.everything.whole
            found.problems = {name: problem.whole for name, problem in found.problems.items()}
        rows = found.everything.sample.rows
        if levels and "trials" in rows.columns and np.less(*rows.range_of("trials")).any():
            raise DataError("quantiles has no meaning where trials vary: each row has its own.")
        with sharing_limits():
            fits = {name: _fitted(problem, rows) for name, problem in found.problems.items()}
        if families is None and (mixtures := better_mixtures(fits, found.everything, partial(_fitted_like, found))):
            fits |= mixtures
            found.notes.append(TRIED)
        criterion = criterion or ("bic" if varies_in_components(fit.family for fit in fits.values()) else "aicc")
        scores = scores_of([*fits.values()], found.everything, criterion, folds or FOLDS)
        columns = {f"quantile({p})": np.array([_quantile(fit, p) for fit in fits.values()]) for p in levels}

    notes = found.notes + _argument_notes(criterion, bool(levels), shared)
    result = Comparison(fits, scores, columns, found.refusals, found.unsuited, notes, found.preferred)
    if not np.isfinite(scores.values).any(axis=0).all():
        warnings.warn(result.message, FitWarning, stacklevel=3)
    return result


def _check_criterion(criterion: str, folds: int | None, shared: SharedArguments) -> None:
    if criterion not in [*CRITERIA]:
        raise unknown("criterion", criterion, CRITERIA)
    if folds is not None and criterion != "kfold":
        raise DataError(f'folds has no meaning for {criterion}; it is for criterion="kfold".')
    if folds is not None and not (isinstance(folds, int | np.integer) and folds >= 2):
        raise DataError(f"folds is {folds!r}; it must be a whole number of at least 2.")
    if criterion == "kfold" and isinstance(shared.get("prior"), str) and shared["prior"] == "pooled":
        raise DataError('kfold has no meaning with prior="pooled", which would learn from the rows that are held out.')


def _fitted(problem: Problem, all_rows: Rows) -> Fit | Fits:
    """Return one family's fit, without the warning that `th.fit` would give for a failure."""
    require_holdable(problem)
    estimates = estimate(problem)
    is_outside = (problem.sample.rows.sizes == 0) & (all_rows.sizes > 0)
    if is_outside.any():
        estimates.mark(is_outside, Status.NO_MAXIMUM, "The group has values outside the family's support.")
    return Fit(problem, estimates, 0) if problem.sample.keys is None else Fits(problem, estimates)


def _fitted_like(found: Candidates, family: Family, like: Problem) -> Fit | Fits:
    """Return another family's fit to the rows of one of the candidates."""
    spec = replace(like.spec, family=family)
    problem = Problem(spec, like.sample) if like.sample.source.is_in_memory else pose(found.table, spec)
    return _fitted(problem, found.everything.sample.rows)


def _quantile(fit: Fit | Fits, p: float) -> Floats:
    """Return each group's quantile, or NaN."""
    if not np.any(fit.estimates.status <= Status.BOUNDARY):
        return np.full(len(fit.estimates.status), np.nan)
    return np.atleast_1d(fit.quantile(p))


def _argument_notes(criterion: str, has_quantiles: bool, shared: SharedArguments) -> list[str]:
    notes = []
    if shared.get("prior") is not None and criterion != "kfold":
        notes.append("The fits are posterior modes, and each parameter is charged in full despite its prior.")
    if has_quantiles and shared.get("exposure") is not None:
        notes.append("The quantiles are for an exposure of 1.")
    if has_quantiles and shared.get("truncate") is not None:
        notes.append("The quantiles are of the whole distribution, with the part that truncation hides.")
    return notes
