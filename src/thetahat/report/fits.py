"""The printout of a fit, and the parts that it shares with a posterior's."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.data.sample import Sample
from thetahat.families.bound import BoundFamily
from thetahat.families.traits import Response
from thetahat.report.page import Cell, Grid, Page, number, significant
from thetahat.report.peaks import threshold_notes

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from thetahat.report.protocols import FitResult, Result
    from thetahat.report.tables import Columns, IntervalOptions

MOST_GROUPS, MOST_ENTRIES = 30, 60
MOST_COLUMNS = 16  # of estimates and their errors, in a table of groups
MOST_NAMED_COLUMNS = 6  # in a title
FAR = 20  # standard errors
OPEN_END = "An end of inf or -inf is open: the data sets no bound on that side."
BLANK_END = "A blank end could not be worked out, as for a parameter that is at a limit or has no effect there."
ALWAYS_SHOWN = ("quantile(", "low(", "high(", "predictive quantile(", "loglik")
CENSORED = {"above": "right-censored", "below": "left-censored", "between": "interval-censored"}
WEIGHTINGS = {
    "precision": "Each row is a mean of as many values as its weight. The parameters are those of one value.",
    "sampling": "The weights are sampling weights.",
}


class _Line(NamedTuple):
    """A row of a fit's table. The fields are named after its columns."""

    parameter: str
    estimate: float
    se: float
    low: float
    high: float
    link: str = ""
    pvalue: float = np.nan

    def raised(self, alias: str, power: float) -> _Line:
        """Return the line of a power of the parameter, as the variance is of the sd."""
        value, low, high = (np.float64(each) ** power for each in (self.estimate, self.low, self.high))
        error = power * value * (self.se / self.estimate)
        return self._replace(parameter=alias, estimate=value, se=error, low=low, high=high)


def fit_page(fit: FitResult, columns: Columns, notes: list[str], options: IntervalOptions) -> Page:
    """Return the printout of one group's fit, from the columns of its table."""
    spec = fit.problem.spec
    has_links = bool(spec.formulas)
    has_tests = has_links and spec.prior is None
    lines = []
    for row in zip(*columns.values(), strict=True):
        line = _Line(*row)
        lines.append(line)
        lines += [line.raised(alias, power) for alias, (name, power) in spec.family.aliases.items() if name == row[0]]

    header = ["parameter", "link"] if has_links else ["parameter"]
    label_count = len(header)
    header += ["estimate", "se", f"{options} low", f"{options} high"]
    if has_tests:
        header.append("p-value")
    rows = []
    for line in lines[:MOST_ENTRIES]:
        cells = [line.parameter, line.link][:label_count] + _numbers(line, bool(spec.fixed))
        if has_tests:
            cells.append("<1e-300" if line.pvalue < 1e-300 else blank(line.pvalue, 2))
        rows.append(cells)

    summary = more_entries(len(lines))
    free = [line for line in lines[:MOST_ENTRIES] if not (spec.fixed and line.se == 0) and not np.isnan(line.estimate)]
    notes = notes + end_notes([line.low for line in free], [line.high for line in free], options)
    if np.isfinite(fit.loglik):
        summary.append(f"log-likelihood {fit.loglik:.3f}, AIC {fit.aic:.3f}, BIC {fit.bic:.3f}")
        if fit.has_squares and spec.has_several_responses:
            shares = [
                f"{label} {number(r2)}" for label, r2 in zip(fit.problem.sample.labels, np.ravel(fit.r2), strict=True)
            ]
            summary.append(f"R²: {', '.join(shares[:MOST_COLUMNS])}{', …' * (len(shares) > MOST_COLUMNS)}")
        elif fit.has_squares:
            summary.append(f"mean squared error {number(fit.mse)}, R² {number(fit.r2)}")
    return Page(title(fit, "fit"), f"{fit.status}: {fit.message}", [Grid(header, rows, label_count)], summary + notes)


def _numbers(line: _Line, has_fixed: bool) -> list[str]:
    """Return the estimate, its error and the interval's ends, with the digits that the error calls for."""
    if has_fixed and line.se == 0:
        return [number(line.estimate), "fixed", "", ""]
    error = line.se if line.se > 0 else (line.high - line.low) / 4
    ends = [end(each, error, line.estimate) for each in (line.low, line.high)]
    return [significant(line.estimate, error), blank(line.se, 4), *ends]


def blank(value: float, digits: int) -> str:
    """Return the number as text, or nothing for NaN."""
    return "" if np.isnan(value) else number(value, digits)


def end(value: float, error: float, estimate: float) -> str:
    """Return an end of an interval as text, or nothing for NaN. One that is many errors away needs fewer digits."""
    return "" if np.isnan(value) else significant(value, np.fmax(error, abs(value - estimate) / FAR), 4)


def end_notes(lows: ArrayLike, highs: ArrayLike, options: IntervalOptions) -> list[str]:
    """Return what an infinite or a blank end means, if a table has one on a side that was asked for."""
    ends = np.array({"both": [lows, highs], "lower": [lows], "upper": [highs]}[options.side], float)
    notes = [OPEN_END] if np.isinf(ends).any() else []
    if options.side != "both" and ends.size:
        notes.append(f"These are {options.side} bounds, so each interval's other end is open.")
    has_some_blanks = np.isnan(ends).any() and not np.isnan(ends).all()  # the reason for none at all is given apart
    return [*notes, BLANK_END] if has_some_blanks else notes


def more_entries(count: int) -> list[str]:
    """Return the note on rows that a printout leaves out, if it does."""
    return [f"{count - MOST_ENTRIES:,} more are in to_frame()."] if count > MOST_ENTRIES else []


def groups_page(result: Result, kind: str, columns: Columns, notes: list[str]) -> Page:
    """Return the printout of all the groups of a "fit" or a "posterior", with a row for each of the first few."""
    sample = result.problem.sample
    assert sample.keys is not None
    key_count, group_count = len(sample.keys.columns), len(sample.rows.n)
    titles = [name for name in columns if name not in ("aic", "bic")]
    # After the keys, status and n come the parameters. The quantiles were asked for, so they stay.
    parameters = [name for name in titles[key_count + 2 :] if not str(name).startswith(ALWAYS_SHOWN)]
    hidden = set(parameters[MOST_COLUMNS:])
    titles = [name for name in titles if name not in hidden]
    cells: list[list[Cell]] = [np.asarray(columns[name][:MOST_GROUPS]).tolist() for name in titles]
    cells[:key_count] = [[str(key) for key in keys] for keys in cells[:key_count]]

    omissions = []
    if group_count > MOST_GROUPS:
        omissions.append(f"{group_count - MOST_GROUPS:,} more groups are not shown.")
    if hidden:
        omissions.append(f"{len(hidden):,} more columns are in to_frame().")
    shown = {title: np.asarray(columns[title][:MOST_GROUPS]) for title in titles[key_count + 2 :]}
    if any(np.isnan(values).any() for values in shown.values()):
        omissions.append("nan stands where a group has no such number. Its own message says why.")
    if any(np.isinf(values).any() for title, values in shown.items() if str(title).startswith(("low(", "high("))):
        omissions.append(OPEN_END)
    grid = Grid(titles, list(zip(*cells, strict=True)), key_count + 1)
    return Page(title(result, kind), result.message, [grid], omissions + notes)


def title(result: Result, kind: str) -> str:
    """Return a line such as "gamma fit of hours, n = 20 (4 right-censored)"."""
    sample, group = result.problem.sample, result.group_index
    subject = f"{result.problem.spec.family.name} {kind} of {response_names(result)}"
    if result.problem.spec.structure is not None:
        subject += f" with the structure {result.problem.spec.structure}"
    size = f"n = {row_count(np.sum(result.n))}"
    if not isinstance(group, int):
        assert sample.keys is not None
        return f"{subject} by {', '.join(map(str, sample.keys.columns))}, {size}"
    if sample.keys is not None:
        subject += f" in {sample.keys.subset(np.array([group])).listed[0]!r}"
    return f"{subject}, {size}{censoring_note(sample, group)}"


def response_names(result: Result) -> str:
    """Return the names of the fitted columns, or how many there are."""
    names = [str(response.name) for response in result.problem.sample.responses]
    return ", ".join(names) if len(names) <= MOST_NAMED_COLUMNS else f"{len(names)} columns"


def row_count(n: float) -> str:
    """Return a number of rows, or a total weight, as text."""
    return f"{n:,.0f}" if n == int(n) else f"{n:,.6g}"


def censoring_note(sample: Sample, group: int) -> str:
    """Return what the title says of censored, rounded and truncated rows."""
    if "x" not in sample.rows.columns:
        return ""
    words = CENSORED | {"between": "rounded"} if "resolution" in sample.rows.columns else CENSORED
    counts = [
        f"{row_count(part.rows.n[group])} {words[part.kind]}"
        for part in sample.parts
        if part.kind in words and part.sign > 0 and part.rows.n[group]
    ]
    if any(part.sign < 0 for part in sample.parts):
        counts.append("truncated")
    return f" ({', '.join(counts)})" if counts else ""


def model_notes(result: Result) -> list[str]:
    """Return the notes on the formulas and on what the rows mean."""
    spec, dropped = result.problem.spec, result.problem.sample.dropped
    notes = [f"{name} ~ {text.partition('~')[2].strip() or text}" for name, text in spec.as_asked.formulas.items()]
    if isinstance(spec.family, BoundFamily):
        notes.append(spec.family.meaning)
    notes += threshold_notes(result)
    if spec.selection.exposure is not None:
        notes.append("The mean is per unit of exposure.")
    if spec.selection.weighting in WEIGHTINGS:
        notes.append(WEIGHTINGS[spec.selection.weighting])
    if dropped:
        notes.append(f"Rows left out for missing values: {dropped:,}.")
    return notes


def fit_notes(fit: FitResult) -> list[str]:
    """Return the `model_notes`, and those on how the estimates and their errors were found."""
    notes = model_notes(fit) + _correction_notes(fit)
    if np.isnan(fit.log_jacobian).any():
        notes.append(
            "The response is not a smooth, monotone function of its column at every row. So the log-likelihood and "
            "AIC are the transformed values', and cannot be compared with those of the column itself."
        )
    if fit.problem.spec.selection.cluster is not None:
        notes.append("Standard errors are cluster-robust (sandwich).")
    elif fit.problem.spec.cov == "robust":
        notes.append("Standard errors are robust (sandwich).")
    return notes


def _correction_notes(fit: FitResult) -> list[str]:
    """Return the note on a Gaussian's divisor, or on the correction that `debias` made."""
    spec = fit.problem.spec
    if fit.estimates.marginal is not None:
        return []
    has_plain_spread = {*spec.fixed, *spec.formulas}.isdisjoint({"sd", "cov"})
    if spec.structure is not None and not spec.structure.is_maximum_likelihood:
        return ["AIC and BIC count the effective number of parameters."]
    if spec.is_normal and spec.prior is None and has_plain_spread:
        spread = "variance" if spec.family.response == Response.NUMBER else "covariance"
        unbiased = "N−p" if spec.formulas else "N−1"
        if spec.debias or "mean" in spec.fixed:
            return [f"The {spread} uses the divisor {'N' if spec.fixed else unbiased}, which is unbiased."]
        return [f"The {spread} uses the divisor N, by maximum likelihood. debias uses {unbiased}."]
    caveats = fit.estimates.caveats
    if not spec.debias or (caveats is not None and caveats.all()):
        return []
    is_firth = spec.formulas and fit.estimates.uncorrected is None
    return ["These are Firth's estimates." if is_firth else "Each estimate is corrected by its own bias."]
