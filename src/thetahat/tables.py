"""A result's numbers as plain columns, for printouts, frames and files."""

from collections.abc import Sequence
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.estimation import is_gaussian, with_prior
from thetahat.inference import bias
from thetahat.intervals import Question, tail_shares
from thetahat.kernels import threads
from thetahat.show.fits import entries
from thetahat.solve.estimates import BOUNDARY, CONVERGED

LEVEL = 0.95
AT_ONCE = 10_000  # rows; beyond them, or beyond FEW parameters, tables have Wald's intervals
FEW = 25
NOTABLE_BIAS = 0.25  # standard errors


class Cover(NamedTuple):
    """Which intervals a table has."""

    level: float = LEVEL
    side: str = "both"

    def __str__(self) -> str:
        return f"{100 * self.level:g}%"


USUAL = Cover()


class Table(NamedTuple):
    columns: dict[Any, Any]
    notes: list[str]


def quick_method(fit: Any, rows: int) -> tuple[str | None, str]:
    """The method, and if it is not the default, why."""
    if fit._asked.prior is not None:
        from thetahat.bayes.choice import is_quick

        with threads.one_blas_thread():
            if isinstance(fit._index, int) and is_quick(with_prior(fit._problem), fit._index):
                return None, ""
        return "wald", ", from the curvature of the log posterior. `interval` works out the posterior's own"
    if rows > AT_ONCE or fit._estimates.free > FEW:
        return "wald", f" for speed above {f'{AT_ONCE:,} rows' if rows > AT_ONCE else f'{FEW} parameters'}"
    return None, ""


def _require_one_distribution(result: Any, quantiles: Sequence[float]) -> None:
    if len(quantiles) and result._asked.formulas:
        raise DataError("quantiles have no meaning with a formula: each row has its own.")


def _quantile(fit: Any, p: float, method: str | None, cover: Cover) -> tuple[Any, Any]:
    if fit.family.response != "number" or not 0 < p < 1:
        return fit.quantile(p), None
    return fit.quantile(p), fit.interval(lambda d: d.quantile(p), *cover, method=method)


def of_fit(fit: Any, quantiles: Sequence[float], cover: Cover) -> Table:
    """A row for each parameter and each quantile."""
    _require_one_distribution(fit, quantiles)
    problem, group, labels = fit._problem, fit._index, fit.labels
    names, estimates, errors = map(list, zip(*entries(fit.params, fit.se, labels), strict=True))
    is_usable, has_prior = fit._estimates.status[group] <= BOUNDARY, problem.asked.prior is not None
    method, reason = quick_method(fit, problem.sample.rows.sizes[group]) if is_usable else (None, "")
    low, high, methods = np.full(len(names), np.nan), np.full(len(names), np.nan), []
    if is_usable and fit.family.response == "number" and (method or not has_prior):
        found = fit._intervals.answer(Question(np.full(len(names), group), names), tail_shares(*cover), method)
        (low, high), methods = found, [found.method]
    elif is_usable:
        each = {name: fit.interval(name, *cover, method=method) for name in fit.params}
        lows, highs = ({name: found[end] for name, found in each.items()} for end in (0, 1))
        low, high = np.array([ends for _, *ends in entries(lows, highs, labels)]).T
        methods = [found.method for found in each.values()]
    rows: list[tuple] = [*zip(names, estimates, errors, low, high, strict=True)]
    for p in quantiles if is_usable else ():
        value, found = _quantile(fit, p, method, cover)
        rows.append((f"quantile({p})", value, np.nan, *(found or (np.nan, np.nan))))
        methods += [found.method] if found else []
    columns: dict[Any, Any] = dict(
        zip(("parameter", "estimate", "se", "low", "high"), map(list, zip(*rows, strict=True)), strict=True)
    )
    notes = [f"Intervals: {', '.join(dict.fromkeys(methods))}{reason}."] if methods else []
    if problem.asked.formulas:
        columns |= _tests(fit, np.array(estimates), np.array(errors))
    return Table(columns, notes + (_bias_note(fit, names, errors) if method is None and not has_prior else []))


def _tests(fit: Any, estimates: np.ndarray, errors: np.ndarray) -> dict[str, Any]:
    """Links, and p-values for a coefficient of 0: Student's for a Gaussian with one variance, and otherwise Wald's.
    A prior leaves none."""
    model, df, widen = fit._problem.model, 1e15, 1.0
    links = [model.links.get(name, "") for name in model.coordinates.domains for _ in model.titles(name)]
    if is_gaussian(fit._problem) and fit._asked.cov == "model":
        df = fit.n - fit._estimates.free + 1
        widen = 1.0 if fit.debiased else np.sqrt(np.float64(fit.n) / df)
    is_coefficient = np.array(links, bool) | np.isin(model.names, model.covariates.predictors.coefficients)
    is_coefficient &= fit._asked.prior is None
    return {
        "link": links,
        "pvalue": np.where(is_coefficient, 2 * scipy.special.stdtr(df, -abs(estimates) / errors / widen), np.nan),
    }


def _bias_note(fit: Any, names: list[str], errors: list[float]) -> list[str]:
    estimates, problem, group = fit._estimates, fit._problem, fit._index
    if fit.debiased or estimates.status[group] != CONVERGED or fit.family.response != "number":
        return []
    if is_gaussian(problem) and not fit.fixed:
        df = fit.n - estimates.free + 1
        biases = [0] * (len(names) - 1) + [fit.params["sd"] * (1 - np.sqrt(fit.n / df))]
    elif fit.family.unbiased and not problem.asked.selection.is_incomplete and not problem.asked.formulas:
        biases = np.subtract(
            [*fit.params.values()], fit.family.unbiased(np.float64(fit.n), fit.fixed, *fit.params.values())
        )
    elif estimates.points is None or problem.model.corners:
        return []
    else:
        try:
            biases = bias.first_order(problem.model, estimates.points, np.array([group])).of_parameters[group]
        except DataError:  # interval censoring
            return []
    notable = [
        f"{name} {size:+.3g}"
        for name, size, se in zip(names, biases, errors, strict=True)
        if abs(size) > NOTABLE_BIAS * se
    ]
    return [f"Estimated bias: {', '.join(notable)}. debias removes it."] if notable else []


def of_groups(fits: Any, quantiles: Sequence[float], cover: Cover) -> Table:
    """A row for each group."""
    _require_one_distribution(fits, quantiles)
    columns, methods = {"status": fits.status, "n": fits.n}, []
    method, reason = quick_method(fits, fits._sample.rows.sizes.max())
    for name, estimate, error in entries(fits.params, fits.se, fits.labels, leading=1):
        columns |= {name: estimate, f"se({name})": error}
    for p in quantiles:
        columns[f"quantile({p})"], found = _quantile(fits, p, method, cover)
        if found:
            columns |= {f"low({p})": found.low, f"high({p})": found.high}
            methods.append(found.method)
    columns |= {"loglik": fits.loglik, "aic": fits.aic, "bic": fits.bic}
    return Table(
        _keyed(fits, columns),
        [f"{cover} intervals: {', '.join(dict.fromkeys(methods))}{reason}."] if methods else [],
    )


def of_posterior(result: Any, quantiles: Sequence[float], cover: Cover) -> Table:
    """A row for each parameter and each predictive quantile; or a row for each group."""
    _require_one_distribution(result, quantiles)
    predictive, labels = result.predict() if quantiles else None, result.labels
    predicted = {f"predictive quantile({p})": predictive.quantile(p) for p in quantiles}  # type: ignore[union-attr]
    if not isinstance(result._index, int):
        columns = {"status": result.status, "n": result.n}
        for name, mean, sd in entries(result.mean, result.sd, labels, leading=1):
            columns |= {name: mean, f"sd({name})": sd}
        return Table(_keyed(result, columns | predicted), [])
    each = {name: result.interval(name, *cover) for name in result.mean}
    lows, highs = ({name: found[end] for name, found in each.items()} for end in (0, 1))
    rows = [
        (*row, *ends)
        for row, (_, *ends) in zip(entries(result.mean, result.sd, labels), entries(lows, highs, labels), strict=True)
    ]
    rows += [(name, value, np.nan, np.nan, np.nan) for name, value in predicted.items()]
    for p in quantiles if cover is not USUAL else ():
        rows.append((f"quantile({p})", np.nan, np.nan, *result.interval(methodcaller("quantile", p), *cover)))
    return Table(
        dict(zip(("parameter", "mean", "sd", "low", "high"), map(list, zip(*rows, strict=True)), strict=True)), []
    )


def _keyed(result: Any, columns: dict[str, Any]) -> dict[Any, Any]:
    keys = result._sample.keys.columns
    return {f"{name} (group)" if name in columns else name: values for name, values in keys.items()} | columns
