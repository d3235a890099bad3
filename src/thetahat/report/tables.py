"""A result's numbers as plain columns, for printouts, frames and files."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from operator import methodcaller
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.errors import DataError
from thetahat.families.traits import Response
from thetahat.inference.bias_note import notable_bias
from thetahat.inference.intervals import Question, tail_shares
from thetahat.models.regression import RegressionModel
from thetahat.optimize.estimates import Status
from thetahat.report.entries import flattened
from thetahat.typing import Floats, Label, Numbers

if TYPE_CHECKING:
    from thetahat.inference.intervals import Interval
    from thetahat.report.protocols import FitResult, PosteriorResult, Result

Columns = dict[Label, np.ndarray | list]


class IntervalOptions(NamedTuple):
    """Which intervals a table has."""

    level: float = 0.95
    side: str = "both"

    def __str__(self) -> str:
        return f"{100 * self.level:g}%"


DEFAULT_INTERVALS = IntervalOptions()


class Table(NamedTuple):
    """Columns of equal length, and the notes that go under them."""

    columns: Columns
    notes: list[str]


class _Row(NamedTuple):
    """One quantity in the table of a single fit or posterior."""

    name: str
    estimate: Numbers
    error: Numbers = np.nan
    low: Numbers = np.nan
    high: Numbers = np.nan


class _ParameterIntervals(NamedTuple):
    low: Floats
    high: Floats
    pvalues: Floats  # NaN but for the coefficients of a fit without a prior
    methods: list[str]


def of_fit(fit: FitResult, quantiles: Sequence[float], options: IntervalOptions) -> Table:
    """Return a row for each parameter and each quantile of one group. Its intervals are those of `fit.interval`."""
    _require_one_distribution(fit, quantiles)
    problem, group = fit.problem, fit.group_index
    assert isinstance(group, int)
    estimates = flattened(fit.params, problem.sample.labels)
    errors = flattened(fit.se, problem.sample.labels)

    has_intervals = fit.intervals.is_usable[group]
    lack = fit.posterior_lack(group) if has_intervals and fit.has_credible_intervals else ""
    if has_intervals and not lack:
        low, high, pvalues, methods = _parameter_intervals(fit, group, list(estimates), options)
    else:
        low, high, pvalues = np.full((3, len(estimates)), np.nan)
        methods = []
    rows = [_Row(name, estimates[name], errors[name], low[at], high[at]) for at, name in enumerate(estimates)]

    for p in quantiles if fit.estimates.status[group] <= Status.BOUNDARY else ():
        row = _Row(f"quantile({p})", fit.quantile(p, None))
        if not lack and (interval := _quantile_interval(fit, p, options)):
            row = row._replace(low=interval.low, high=interval.high)
            methods.append(interval.method)
        rows.append(row)

    columns = _as_columns(("parameter", "estimate", "se", "low", "high"), rows)
    if problem.spec.formulas:
        columns |= {"link": _links(fit), "pvalue": pvalues}
    notes = []
    if methods:
        notes.append(f"Intervals: {_distinct(methods)}.")
    elif lack:
        notes.append(lack)
    return Table(columns, notes + _bias_notes(fit, group))


def of_groups(fits: FitResult, quantiles: Sequence[float], options: IntervalOptions) -> Table:
    """Return a row for each group of a `Fits`."""
    _require_one_distribution(fits, quantiles)
    columns = _side_by_side(fits, fits.params, fits.se, "se")
    methods = []
    for p in quantiles:
        columns[f"quantile({p})"] = np.asarray(fits.quantile(p, None))
        if interval := _quantile_interval(fits, p, options):
            columns[f"low({p})"] = np.asarray(interval.low)
            columns[f"high({p})"] = np.asarray(interval.high)
            methods.append(interval.method)
    columns |= {"loglik": np.asarray(fits.loglik), "aic": np.asarray(fits.aic), "bic": np.asarray(fits.bic)}
    notes = [f"{options} intervals: {_distinct(methods)}."] if methods else []
    return Table(with_keys(fits, columns), notes)


def of_posterior(posterior: PosteriorResult, quantiles: Sequence[float], options: IntervalOptions) -> Table:
    """Return a row for each parameter and each predictive quantile, or with groups a row for each group."""
    _require_one_distribution(posterior, quantiles)
    predicted = {}
    if quantiles:
        predictive = posterior.predict()
        predicted = {f"predictive quantile({p})": predictive.quantile(p) for p in quantiles}
    if not isinstance(posterior.group_index, int):
        columns = _side_by_side(posterior, posterior.mean, posterior.sd, "sd")
        columns |= {name: np.asarray(values) for name, values in predicted.items()}
        return Table(with_keys(posterior, columns), [])

    labels = posterior.problem.sample.labels
    means, sds = flattened(posterior.mean, labels), flattened(posterior.sd, labels)
    low, high = _flat_ends({name: posterior.interval(name, *options) for name in posterior.mean}, labels)
    rows = [_Row(name, means[name], sds[name], low[at], high[at]) for at, name in enumerate(means)]
    rows += [_Row(name, value) for name, value in predicted.items()]
    for p in quantiles if options is not DEFAULT_INTERVALS else ():
        interval = posterior.interval(methodcaller("quantile", p), *options)
        rows.append(_Row(f"quantile({p})", np.nan, np.nan, interval.low, interval.high))
    return Table(_as_columns(("parameter", "mean", "sd", "low", "high"), rows), [])


def at_level(result: Result, names: Iterable[str], level: float | None) -> Table:
    """Return a result's table with intervals at this level. That of groups gains them for each parameter."""
    if level is None:
        return result.table()
    tail_shares(level, "both")  # which refuses a bad one
    columns, notes = result.table((), IntervalOptions(level))
    if isinstance(result.group_index, int):
        return Table(columns, notes)
    labels = result.problem.sample.labels
    for name in names:
        lows, highs = (flattened({name: end}, labels, leading=1) for end in result.interval(name, level))
        for entry in lows:
            columns |= {f"low({entry})": lows[entry], f"high({entry})": highs[entry]}
    return Table(columns, notes)


def _require_one_distribution(result: Result, quantiles: Sequence[float]) -> None:
    if len(quantiles) and result.problem.spec.formulas:
        raise DataError("quantiles have no meaning with a formula: each row has its own.")


def _parameter_intervals(fit: FitResult, group: int, names: list[str], options: IntervalOptions) -> _ParameterIntervals:
    problem = fit.problem
    pvalues = np.full(len(names), np.nan)
    if problem.spec.family.response != Response.NUMBER or fit.has_credible_intervals:
        intervals = {name: fit.table_interval(name, options) for name in fit.params}
        low, high = _flat_ends(intervals, problem.sample.labels)
        if problem.spec.has_several_responses and problem.spec.prior is None:  # the coefficients come first
            tested = fit.or_wald(partial(fit.intervals.responses.pvalues, group))
            pvalues[: len(tested)] = tested
        return _ParameterIntervals(low, high, pvalues, [each.method for each in intervals.values()])

    # One search serves all the parameters.
    question = Question(np.full(len(names), group), names)
    interval = fit.or_wald(partial(fit.intervals.answer, question, tail_shares(*options)))
    if problem.spec.formulas:
        is_tested = question.are_coefficients(problem.model)
        pvalues[is_tested] = fit.or_wald(partial(fit.intervals.pvalues, question.only(is_tested)))
    return _ParameterIntervals(np.asarray(interval.low), np.asarray(interval.high), pvalues, [interval.method])


def _quantile_interval(fit: FitResult, p: float, options: IntervalOptions) -> Interval | None:
    family = fit.problem.spec.family
    if family.response != Response.NUMBER or family.levels is not None or not 0 < p < 1:
        return None
    return fit.table_interval(methodcaller("quantile", p), options)


def _flat_ends(intervals: Mapping[str, Interval], labels: Sequence[Label]) -> tuple[Floats, Floats]:
    """Return the low and the high ends of every entry of the parameters."""
    low = flattened({name: interval.low for name, interval in intervals.items()}, labels)
    high = flattened({name: interval.high for name, interval in intervals.items()}, labels)
    return np.array([*low.values()]), np.array([*high.values()])


def _links(fit: FitResult) -> list[str]:
    """Return the link of each coefficient, and nothing for the other parameters."""
    if fit.problem.spec.has_several_responses:
        entries = flattened(fit.params, fit.problem.sample.labels)
        return ["identity" if name.startswith("mean[") else "" for name in entries]
    model = fit.problem.model
    assert isinstance(model, RegressionModel)
    links = fit.problem.spec.shown_links
    by_title = {title: links.get(name, "") for name in model.coordinates.domains for title in model.titles(name)}
    return [by_title.get(title, "") for title in fit.params]


def _bias_notes(fit: FitResult, group: int) -> list[str]:
    if fit.estimates.marginal is not None:
        return []
    sizes, is_exact = notable_bias(fit.problem, fit.estimates, group)
    if not sizes:
        return []
    listed = ", ".join(f"{name} {size:+.3g}" for name, size in sizes.items())
    return [f"Estimated bias: {listed}. debias removes {'it' if is_exact else 'nearly all of it'}."]


def _side_by_side(
    result: Result, centres: Mapping[str, Numbers], spreads: Mapping[str, Numbers], spread_title: str
) -> Columns:
    """Return each group's status and size, and then every parameter's column beside that of its spread."""
    labels = result.problem.sample.labels
    columns: Columns = {"status": np.asarray(result.status), "n": np.asarray(result.n)}
    flat_spreads = flattened(spreads, labels, leading=1)
    for name, values in flattened(centres, labels, leading=1).items():
        columns[name] = values
        columns[f"{spread_title}({name})"] = flat_spreads[name]
    return columns


def with_keys(result: Result, columns: Columns) -> Columns:
    """Put the groups' keys first. A key that is named like another column is told apart."""
    keys = result.problem.sample.keys
    assert keys is not None
    titled: Columns = {f"{name} (group)" if name in columns else name: each for name, each in keys.columns.items()}
    return titled | columns


def _as_columns(titles: Sequence[str], rows: Sequence[_Row]) -> Columns:
    return {title: [row[at] for row in rows] for at, title in enumerate(titles)}


def _distinct(methods: Iterable[str]) -> str:
    """Return each method once. An interval of several quantities lists its methods with commas."""
    return ", ".join(dict.fromkeys(name for listed in methods for name in listed.split(", ")))
