"""A result's numbers as plain columns, for printouts, frames and files."""

from collections.abc import Sequence
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from thetahat.errors import DataError
from thetahat.estimators.registry import is_gaussian
from thetahat.inference import bias
from thetahat.inference.intervals import Question, tail_shares
from thetahat.inference.intervals.large import is_large
from thetahat.optimize.estimates import Status
from thetahat.report.fits import entries

LEVEL = 0.95
NOTABLE_BIAS = 0.25  # standard errors


class IntervalOptions(NamedTuple):
    """Which intervals a table has."""

    level: float = LEVEL
    side: str = "both"

    def __str__(self) -> str:
        return f"{100 * self.level:g}%"


DEFAULT_INTERVALS = IntervalOptions()


class Table(NamedTuple):
    columns: dict[Any, Any]
    notes: list[str]


def _require_one_distribution(result: Any, quantiles: Sequence[float]) -> None:
    if len(quantiles) and result.spec.formulas:
        raise DataError("quantiles have no meaning with a formula: each row has its own.")


def _quantile(fit: Any, p: float, interval_options: IntervalOptions) -> tuple[Any, Any]:
    if fit.family.response != "number" or not 0 < p < 1:
        return fit.quantile(p), None
    return fit.quantile(p), fit._table_interval(lambda d: d.quantile(p), interval_options)


def of_fit(fit: Any, quantiles: Sequence[float], interval_options: IntervalOptions) -> Table:
    """A row for each parameter and each quantile. Its intervals are those of `fit.interval`."""
    _require_one_distribution(fit, quantiles)
    problem, group = fit.problem, fit.group_index
    names, estimates, errors = map(list, zip(*entries(fit.params, fit.se, fit.labels), strict=True))
    has_intervals, lack = fit.intervals.is_usable[group], ""
    if has_intervals and problem.spec.prior is not None:
        lack = fit._posterior_lack(group)
    ends, pvalues = np.full((2, len(names)), np.nan), np.full(len(names), np.nan)
    methods: list[str] = []
    if has_intervals and not lack:
        ends, pvalues, methods = _parameter_intervals(fit, names, interval_options)
    rows: list[tuple] = [*zip(names, estimates, errors, *ends, strict=True)]
    for p in quantiles if fit.estimates.status[group] <= Status.BOUNDARY else ():
        value, found = (fit.quantile(p), None) if lack else _quantile(fit, p, interval_options)
        rows.append((f"quantile({p})", value, np.nan, *(found or (np.nan, np.nan))))
        methods += found.method.split(", ") if found else []
    columns: dict[Any, Any] = dict(
        zip(("parameter", "estimate", "se", "low", "high"), map(list, zip(*rows, strict=True)), strict=True)
    )
    if problem.spec.formulas:
        model = problem.model
        links = [model.links.get(name, "") for name in model.coordinates.domains for _ in model.titles(name)]
        columns |= {"link": links, "pvalue": pvalues}
    notes = [f"Intervals: {', '.join(dict.fromkeys(methods))}."] if methods else [lack] * bool(lack)
    return Table(columns, notes + _bias_note(fit, names, errors))


def _parameter_intervals(
    fit: Any, names: list[str], interval_options: IntervalOptions
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return the (2, names) ends, the coefficients' p-values, and the methods. A prior leaves no p-values."""
    spec, pvalues = fit.spec, np.full(len(names), np.nan)
    if fit.family.response != "number" or spec.prior is not None:
        each = {name: fit._table_interval(name, interval_options) for name in fit.params}
        lows, highs = ({name: found[end] for name, found in each.items()} for end in (0, 1))
        ends = np.array([ends for _, *ends in entries(lows, highs, fit.labels)]).T
        return ends, pvalues, [found.method for found in each.values()]
    question = Question(np.full(len(names), fit.group_index), names)
    found = fit._or_wald(partial(fit.intervals.answer, question, tail_shares(*interval_options)))
    if spec.formulas:
        is_tested = question.are_coefficients(fit.problem.model)
        pvalues[is_tested] = fit._or_wald(partial(fit.intervals.pvalues, question.only(is_tested)))
    return np.array(found), pvalues, found.method.split(", ")


def _bias_note(fit: Any, names: list[str], errors: list[float]) -> list[str]:
    estimates, problem, group = fit.estimates, fit.problem, fit.group_index
    if fit.debiased or estimates.status[group] != Status.CONVERGED or fit.family.response != "number":
        return []
    if problem.spec.prior is not None or problem.spec.selection.weighting == "sampling":
        return []
    if is_gaussian(problem) and not fit.fixed:
        variance, names, errors = fit.params["variance"], ["variance"], [fit.se["variance"]]
        biases = [variance * (1 - fit.n / (fit.n - estimates.degrees_of_freedom[group] + 1))]
    elif fit.family.unbiased and not problem.spec.selection.is_incomplete and not problem.spec.formulas:
        biases = np.subtract(
            [*fit.params.values()], fit.family.unbiased(np.float64(fit.n), fit.fixed, *fit.params.values())
        )
    elif estimates.points is None or problem.model.nonsmooth or is_large(problem.model, np.array([group]))[0]:
        return []
    else:
        try:
            biases = bias.first_order(problem.model, estimates.points, np.array([group])).of_parameters[group]
        except DataError:  # interval censoring
            return []
    notable = [
        f"{name} {size:+.3g}"
        for name, size, se in zip(names, biases, errors, strict=True)
        if NOTABLE_BIAS * se < abs(size) < np.inf
    ]
    share = "it" if is_gaussian(problem) else "nearly all of it"
    return [f"Estimated bias: {', '.join(notable)}. debias removes {share}."] if notable else []


def of_groups(fits: Any, quantiles: Sequence[float], interval_options: IntervalOptions) -> Table:
    """A row for each group."""
    _require_one_distribution(fits, quantiles)
    columns, methods = {"status": fits.status, "n": fits.n}, []
    for name, estimate, error in entries(fits.params, fits.se, fits.labels, leading=1):
        columns |= {name: estimate, f"se({name})": error}
    for p in quantiles:
        columns[f"quantile({p})"], found = _quantile(fits, p, interval_options)
        if found:
            columns |= {f"low({p})": found.low, f"high({p})": found.high}
            methods += found.method.split(", ")
    columns |= {"loglik": fits.loglik, "aic": fits.aic, "bic": fits.bic}
    return Table(
        _keyed(fits, columns),
        [f"{interval_options} intervals: {', '.join(dict.fromkeys(methods))}."] if methods else [],
    )


def of_posterior(result: Any, quantiles: Sequence[float], interval_options: IntervalOptions) -> Table:
    """A row for each parameter and each predictive quantile; or a row for each group."""
    _require_one_distribution(result, quantiles)
    predictive, labels = result.predict() if quantiles else None, result.labels
    predicted = {f"predictive quantile({p})": predictive.quantile(p) for p in quantiles}  # type: ignore[union-attr]
    if not isinstance(result.group_index, int):
        columns = {"status": result.status, "n": result.n}
        for name, mean, sd in entries(result.mean, result.sd, labels, leading=1):
            columns |= {name: mean, f"sd({name})": sd}
        return Table(_keyed(result, columns | predicted), [])
    each = {name: result.interval(name, *interval_options) for name in result.mean}
    lows, highs = ({name: found[end] for name, found in each.items()} for end in (0, 1))
    rows = [
        (*row, *ends)
        for row, (_, *ends) in zip(entries(result.mean, result.sd, labels), entries(lows, highs, labels), strict=True)
    ]
    rows += [(name, value, np.nan, np.nan, np.nan) for name, value in predicted.items()]
    for p in quantiles if interval_options is not DEFAULT_INTERVALS else ():
        rows.append(
            (f"quantile({p})", np.nan, np.nan, *result.interval(methodcaller("quantile", p), *interval_options))
        )
    return Table(
        dict(zip(("parameter", "mean", "sd", "low", "high"), map(list, zip(*rows, strict=True)), strict=True)), []
    )


def _keyed(result: Any, columns: dict[str, Any]) -> dict[Any, Any]:
    keys = result.source.keys.columns
    return {f"{name} (group)" if name in columns else name: values for name, values in keys.items()} | columns
