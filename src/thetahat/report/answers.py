"""What was asked of a result, as numbers: quantiles, means or chances, in each group and at each condition."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from numbers import Real
from operator import methodcaller
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.errors import DataError
from thetahat.families.traits import Response
from thetahat.report import conditions, fits
from thetahat.report.page import Grid, number, significant
from thetahat.report.protocols import USABLE, Ranking, Result, is_fit

if TYPE_CHECKING:
    from thetahat.families.multivariate import AnyDistribution
    from thetahat.report.conditions import Condition
    from thetahat.report.tables import Columns, IntervalOptions
    from thetahat.typing import Label, Numbers

OF_LIFETIMES, OF_EXTREMES = (0.1, 0.5), (0.99,)  # the quantiles that are given unasked


class Asked(NamedTuple):
    """A function of the distribution. `kind` is "quantile", "mean" or "p", and `of` a probability, column or label."""

    kind: str
    of: Label
    function: Callable[[AnyDistribution], Numbers]

    def __str__(self) -> str:
        if self.kind == "quantile":
            return f"quantile({self.of})"
        return self.kind if self.of is None else f"{self.kind}[{self.of}]"


class Answer(NamedTuple):
    """One number with its interval. `group` has the keys of its group, like a condition."""

    result: Result
    group: Condition
    condition: Condition
    asked: Asked
    estimate: float
    low: float
    high: float
    method: str


class _Solved(NamedTuple):
    asked: Asked
    values: np.ndarray  # (3, conditions)
    method: str


def any_member(result: Result | Ranking) -> Result:
    """Return the result itself, or one of a comparison's fits, which share their rows and groups."""
    return result[next(iter(result))] if isinstance(result, Ranking) else result


def members(result: Result | Ranking) -> Iterator[tuple[Condition, Result]]:
    """Yield the keys and the result of each group that has an estimate. That of a comparison is its best fit."""
    whole = any_member(result)
    keys = whole.problem.sample.keys
    if keys is not None and not isinstance(whole.group_index, int):
        for place, key in enumerate(keys.listed):
            one = result.group(key) if isinstance(result, Ranking) else result[key]  # type: ignore[index]
            yield from ((conditions.row(keys.columns, place), member) for _, member in members(one))
    elif isinstance(result, Ranking):
        if result.ranking:
            yield {}, result.best
    elif result.status in USABLE:
        yield {}, result


def answers(
    result: Result | Ranking,
    quantiles: Sequence[float],
    options: IntervalOptions,
    at: Condition,
    most_groups: int | None = None,
) -> list[Answer]:
    """Return the `quantiles`, or else what is usual for the family, of each group at each condition."""
    if any_member(result).problem.spec.formulas and not at:
        if len(quantiles):
            raise DataError("Under a formula each row has its own quantiles. Say where they are wanted, with at.")
        return []
    chosen = [*islice(members(result), most_groups)]
    solutions = _together(result, chosen, quantiles, options, at) or [
        _solve_all(member, _questions(member, quantiles, bool(at)), options, at) for _, member in chosen
    ]
    found = []
    for (group, member), solved in zip(chosen, solutions, strict=True):
        for place in range(conditions.count(at)):
            for asked, values, method in solved:
                estimate, low, high = values[:, place].tolist()
                found.append(Answer(member, group, conditions.row(at, place), asked, estimate, low, high, method))
    return found


def _together(
    result: Result | Ranking,
    chosen: list[tuple[Condition, Result]],
    quantiles: Sequence[float],
    options: IntervalOptions,
    at: Condition,
) -> list[list[_Solved]] | None:
    """Return each chosen group's solutions from one search for all, or None if the groups must be asked in turn."""
    if isinstance(result, Ranking) or len(chosen) <= fits.MOST_GROUPS or not (at and is_fit(result)):
        return None
    spec, keys, count = result.problem.spec, chosen[0][0], conditions.count(at)
    if spec.family.response is not Response.NUMBER or spec.selection.threshold is not None or keys.keys() & at.keys():
        return None
    rows = {name: np.concatenate([group[name] for group, _ in chosen]).repeat(count) for name in keys}
    rows |= {name: np.resize(values, count * len(chosen)) for name, values in at.items()}
    try:
        solved = _solve_all(result, _questions(result, quantiles, True), options, rows)
    except DataError:  # which may be one group's alone
        return None
    if any(np.isnan(each.values[1:]).all() for each in solved):
        return None
    spans = (slice(first, first + count) for first in range(0, count * len(chosen), count))
    return [[each._replace(values=each.values[:, span]) for each in solved] for span in spans]


def _solve_all(result: Result, questions: list[Asked], options: IntervalOptions, at: Condition) -> list[_Solved]:
    return [_Solved(asked, *_solve(result, asked, options, at)) for asked in questions]


def _questions(result: Result, quantiles: Sequence[float], has_conditions: bool) -> list[Asked]:
    spec, labels = result.problem.spec, result.problem.sample.labels
    family = spec.family
    if family.levels is not None or family.response is Response.LABELS:
        if len(quantiles) and has_conditions:
            raise DataError("Labels have no quantiles. Without them, at gives each label's probability.")
        return (
            [Asked("p", label, _chance(place)) for place, label in enumerate(labels)]
            if family.levels is not None
            else []
        )
    if family.response is not Response.NUMBER:
        if len(quantiles) and has_conditions:
            raise DataError("Several responses have no quantiles. Without them, at gives each one's mean.")
        return [Asked("mean", label, _mean(place)) for place, label in enumerate(labels)] if has_conditions else []
    threshold = spec.selection.threshold
    if not len(quantiles) and threshold is not None and (has_conditions or isinstance(threshold, Real)):
        quantiles = [
            1 - 10.0 ** -round(math.log10(np.sum(result.n)))
        ]  # about once in the record, so above the threshold
    if not len(quantiles):
        if spec.selection.brought and not has_conditions:  # each row has its own trials or exposure
            return []
        if family.support.whole or family.support.atom == 0 or family.support.circular or family.tails is None:
            return [Asked("mean", None, methodcaller("mean"))]
        quantiles = OF_LIFETIMES if family.for_lifetimes else OF_EXTREMES if family.for_extremes else (0.5,)
    return [Asked("quantile", p, methodcaller("quantile", p)) for p in quantiles]


def _chance(place: int) -> Callable[[AnyDistribution], Numbers]:
    return lambda distribution: np.asarray(distribution.params["p"])[..., place]


def _mean(place: int) -> Callable[[AnyDistribution], Numbers]:
    return lambda distribution: np.asarray(distribution.mean())[..., place]


def _solve(result: Result, asked: Asked, options: IntervalOptions, at: Condition) -> tuple[np.ndarray, str]:
    """Return the (3, conditions) estimates and ends, and the intervals' method or the reason why there are none."""
    rows = at or None
    if not is_fit(result):
        interval = result.interval(asked.function, *options, rows=rows)
        return np.reshape([interval.estimate, *interval], (3, -1)), interval.method
    if asked.kind == "quantile":  # which `debias` corrects
        estimate = np.ravel(result.quantile(asked.of, rows))  # type: ignore[arg-type]
    else:
        estimate = np.ravel(asked.function(result.distribution(rows)))
    try:
        interval = result.table_interval(asked.function, options, rows)
    except DataError as error:
        return np.array([estimate, estimate * np.nan, estimate * np.nan]), f"none ({str(error).rstrip('.')})"
    return np.array([estimate, np.ravel(interval.low), np.ravel(interval.high)]), interval.method


def columns(found: Sequence[Answer]) -> Columns:
    """Return a row for each answer: its group and condition, then `of`, `estimate`, `low` and `high`."""
    own: Columns = {"of": [str(answer.asked) for answer in found]}
    own |= {title: [getattr(answer, title) for answer in found] for title in ("estimate", "low", "high")}
    places: dict[Label, list] = {}
    for answer in found:
        for name, values in (answer.group | answer.condition).items():
            places.setdefault(f"{name} (at)" if name in own else name, []).extend(values.tolist())
    return {**places, **own}


def grid(found: Sequence[Answer], options: IntervalOptions) -> Grid:
    """Return the first answers as a table to print."""
    found = found[: fits.MOST_ENTRIES]
    *places, _, _, _ = columns(found).items()
    rows = []
    for place, answer in enumerate(found):
        error = distance(answer) / 2
        ends = [fits.end(each, error, answer.estimate) for each in (answer.low, answer.high)]
        rows.append([*(number(values[place]) for _, values in places), significant(answer.estimate, error, 4), *ends])
    header = [*(title for title, _ in places), "estimate", f"{options} low", f"{options} high"]
    return Grid(header, rows, len(places))


def distance(answer: Answer) -> float:
    """Return how far the nearer end lies from the estimate, or infinity if neither is closed."""
    gaps = [abs(end - answer.estimate) for end in (answer.low, answer.high)]
    return min((gap for gap in gaps if gap > 0), default=np.inf)


def notes(found: Sequence[Answer], options: IntervalOptions) -> list[str]:
    """Return the notes that go with the `grid`."""
    if not found:
        return []
    listed = ", ".join(dict.fromkeys(name for answer in found for name in answer.method.split(", ")))
    lines = [f"Intervals of the answers: {listed}."]
    if len(found) > fits.MOST_ENTRIES:
        lines.append(f"{len(found) - fits.MOST_ENTRIES:,} more answers are not shown.")
    lows, highs = np.transpose([(answer.low, answer.high) for answer in found[: fits.MOST_ENTRIES]])
    covariates = found[0].result.problem.covariates
    if covariates and (
        absent := [name for name in covariates.predictors.grouping_names if name not in found[0].condition]
    ):
        lines.append(f"The answers are over all the levels of {', '.join(map(str, absent))}, as for a new one.")
    return lines + fits.end_notes(lows, highs, options)
