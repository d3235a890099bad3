"""Answers as plain sentences, with numbers that are no more exact than their intervals."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from thetahat.report import conditions
from thetahat.report.protocols import is_fit

if TYPE_CHECKING:
    from thetahat.report.answers import Answer
    from thetahat.report.protocols import Result
    from thetahat.report.tables import IntervalOptions

# Only a column's name can tell a lifetime from a capped loss or a wind speed. Any other name gets neutral words.
UNITS = {"seconds", "minutes", "hours", "days", "weeks", "months", "years", "cycles", "km", "miles", "revolutions"}
LIVES = {"time", "life", "lifetime", "age", "mileage", "ttf"}
MOST_DIGITS = 15


def rounded(value: float, distance: float = math.inf, direction: Callable[[float], int] = round) -> str:
    """Return a number with two digits, or with as many as tell it from another that is `distance` away."""
    if value == 0 or not math.isfinite(value):
        return "infinity" if value == math.inf else f"{value:g}"
    size = math.floor(math.log10(abs(value)))
    last = size - 1
    if 0 < distance < math.inf:
        last = max(min(last, math.floor(math.log10(distance / 3))), size - MOST_DIGITS + 1)
    value = direction(round(value / 10.0**last, 6)) * 10.0**last
    if not -6 < size < MOST_DIGITS:
        return f"{value:.{size - last}e}"
    text = f"{value:,.{max(-last, 0)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def with_interval(
    result: Result,
    values: tuple[float, float, float],
    options: IntervalOptions,
    unit: str = "",
    is_time: bool = False,
) -> str:
    """Return an estimate and its interval, as in "3,100 hours, and with 95% confidence not before 1,700".

    The ends are rounded outwards, so that the sentence stays true.
    """
    estimate, low, high = values
    distance = min((gap for gap in (estimate - low, high - estimate) if gap > 0), default=math.inf)
    sign = unit if unit == "%" else ""
    centre = rounded(estimate, distance) + unit
    least, most = rounded(low, distance, math.floor) + sign, rounded(high, distance, math.ceil) + sign
    has_low = math.isfinite(low) and options.side != "upper"
    has_high = math.isfinite(high) and options.side != "lower"
    is_credible = not is_fit(result) or result.has_credible_intervals
    sure = f"and with {options} {'probability' if is_credible else 'confidence'}"
    if has_low and has_high:
        return f"{centre}, {sure} {f'exactly {least}' if low == high else f'between {least} and {most}'}"
    if not has_low and not has_high:
        return f"{centre}, but no bound can be put on that"
    bound = f"not before {least}" if is_time else f"at least {least}"
    if has_high:
        bound = f"not after {most}" if is_time else f"at most {most}"
    open_end = f" (the data sets no {'upper' if has_low else 'lower'} bound)" if options.side == "both" else ""
    return f"{centre}, {sure} {bound}{open_end}"


def response_name(result: Result) -> str:
    """Return the name of the one column that was fitted."""
    return str(result.problem.sample.responses[0].name)


def is_lifetime(result: Result) -> bool:
    """Return whether the response is a time to failure."""
    spec = result.problem.spec
    words = set(re.findall(r"[^\W_]+", response_name(result).lower()))
    return bool(words & (UNITS | LIVES)) and (spec.family.for_lifetimes or spec.selection.event is not None)


def of_answer(answer: Answer, options: IntervalOptions, per_year: float | None = None) -> str:
    """Return one answer as a sentence. With `per_year`, a high quantile is a return level in years."""
    places = [f"for {conditions.in_words(answer.group)}"] if answer.group else []
    places += [f"at {conditions.in_words(answer.condition)}"] if answer.condition else []
    text = _of_quantile(answer, options, per_year) if answer.asked.kind == "quantile" else _of_mean(answer, options)
    text = ", ".join([*places, text])
    return f"{text[0].upper()}{text[1:]}."


def _of_mean(answer: Answer, options: IntervalOptions) -> str:
    result, asked = answer.result, answer.asked
    name = response_name(result)
    if asked.kind == "p" or result.problem.spec.family.is_binary:
        shares = 100 * answer.estimate, 100 * answer.low, 100 * answer.high
        event = f"that {name} is {asked.of}" if asked.kind == "p" else f"of {name}"
        return f"the chance {event} is {with_interval(result, shares, options, '%')}"
    amount = with_interval(result, (answer.estimate, answer.low, answer.high), options)
    return f"the mean of {name if asked.of is None else asked.of} is {amount}"


def _of_quantile(answer: Answer, options: IntervalOptions, per_year: float | None) -> str:
    result, p = answer.result, float(answer.asked.of)  # type: ignore[arg-type]
    name, values, share = response_name(result), (answer.estimate, answer.low, answer.high), f"{100 * p:.10g}%"
    if is_lifetime(result):
        if answer.estimate == math.inf:
            return f"fewer than {share} are estimated ever to fail"
        if name.lower() in UNITS:
            return f"{share} fail by {with_interval(result, values, options, f' {name}', is_time=True)}"
        return f"{share} fail by {name} = {with_interval(result, values, options, is_time=True)}"
    amount = with_interval(result, values, options)
    spec = result.problem.spec
    if (per_year or spec.family.for_extremes or spec.selection.threshold is not None) and 0.5 <= p < 1:
        period = float(f"{1 / (1 - p) / (per_year or 1):.4g}")
        unit = "years" if per_year else "observations"
        return f"the level that {name} exceeds once in {period:,.12g} {unit}, on average, is {amount}"
    return f"in {share} of cases {name} is no more than {amount}"
