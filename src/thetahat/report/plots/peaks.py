"""The panels of peaks over a threshold. They show only the values above it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy

from thetahat.data.groups import Keys
from thetahat.data.peaks import between_values, grid_of_peaks
from thetahat.data.rows import THRESHOLD, Rows
from thetahat.errors import DataError
from thetahat.estimators import predictions
from thetahat.families.domains import FROM_ZERO
from thetahat.families.periods import return_probability
from thetahat.inference.estimation import estimate
from thetahat.models.problem import Problem
from thetahat.optimize.estimates import Estimates, Status
from thetahat.report.conditions import in_words
from thetahat.report.plots.canvas import BLUE, GREY, Canvas, band, dots, logarithmic, plain
from thetahat.report.plots.conditional import ViewAt
from thetahat.report.plots.empirical import empirical
from thetahat.report.plots.view import View
from thetahat.typing import Floats

TRIED = 24  # thresholds
FEWEST_PEAKS = 15  # above the highest of them
MORE_PEAKS = 5  # the lowest has so many times the peaks of the fit's own


def has_one_tail(view: View) -> bool:
    """Whether all the rows have the same threshold, and the same distribution above it."""
    low, high = view.problem.sample.rows.range_of(THRESHOLD)
    return not view.is_conditional and bool(low[view.index] == high[view.index])


def _threshold(view: View) -> float:
    return float(view.problem.sample.rows.range_of(THRESHOLD)[0][view.index])


def _peaks(view: View) -> tuple[Floats, Floats]:
    """Return the values above the threshold, and the share of all values below each."""
    excess, below, _ = view.empirical.points()
    return _threshold(view) + excess[excess > 0], below[excess > 0]


def return_levels(
    canvas: Canvas, view: View, level: float = 0.95, longest: float | None = None, per_year: float | None = None
) -> None:
    """Draw the level that is exceeded once in a period, up to `longest`. With `per_year`, periods are in years."""
    model, unit = view.model(view.result), per_year or 1
    return_probability(np.inf, 1 if per_year is None else per_year)  # which checks it
    shortest = 1.5 / np.asarray(model.of_positions().sf(0)).item() / unit
    longest = max(4 * view.rows.n[0] / unit, 200) if longest is None else longest
    if not (isinstance(longest, int | float | np.number) and shortest < longest <= 1e12 / unit):
        raise DataError(f"longest is {longest!r}; it must be a return period from {shortest:.3g} to {1e12 / unit:.3g}.")

    axes = canvas.panel("Return levels", f"return period, in {'years' if per_year else 'observations'}", view.name)
    if view.problem.covariates is None:
        values, below = _peaks(view)
        dots(axes, 1 / (1 - below) / unit, values, label=view.empirical.name, zorder=4)
    periods = np.geomspace(shortest, longest, 24)
    p = return_probability(periods, unit)
    axes.plot(periods, model.quantile(p), color=BLUE, linewidth=2, label="fitted tail")
    logarithmic(axes, x=True)
    ends = view.interval(lambda d: d.quantile(p), level)
    band(axes, periods, np.array(ends), f"{100 * level:g}% interval")


def return_levels_at(
    canvas: Canvas, view: View, level: float = 0.95, longest: float | None = None, per_year: float | None = None
) -> None:
    """Draw a regression's `return_levels` at each of its conditions."""
    for condition in view.conditions:
        return_levels(canvas, ViewAt(view, condition, view.rows), level, longest, per_year)
        canvas.retitle(canvas.axes[-1], plain(f"Return levels at {in_words(condition)}", 52))


def qq(canvas: Canvas, view: View) -> None:
    """Draw the peaks against the fitted quantiles."""
    axes = canvas.panel("Q–Q above the threshold", "fitted quantile", view.name)
    values, below = _peaks(view)
    dots(axes, np.asarray(view.model(view.result).quantile(below)), values, zorder=4)
    axes.axline((_threshold(view), _threshold(view)), slope=1, color=BLUE, linewidth=1.5)


def residuals(canvas: Canvas, view: View) -> None:
    """Draw the same where each row has a tail of its own: the peaks' cumulative hazards are standard exponential."""
    rows = view.rows.where(view.rows["x"] > 0)
    at = predictions.Conditions(np.full(len(rows), view.index), covariates=view.problem.covariates)
    if at.covariates:
        at.rows = rows["row"].astype(np.intp)
    excess = predictions.univariate(view.problem, view.fit.estimates, at)
    hazards = np.asarray(excess.logsf(0) - excess.logsf(rows["x"]))
    values, below, _ = empirical(rows.replacing(x=hazards, row=None), FROM_ZERO).points()
    axes = canvas.panel("Q–Q above the threshold", "exponential quantile", f"{view.name}, on the exponential scale")
    dots(axes, -np.log1p(-below), values, zorder=4)
    axes.axline((0, 0), slope=1, color=BLUE, linewidth=1.5)


def threshold(canvas: Canvas, view: View, level: float = 0.95, thresholds: Sequence[float] | None = None) -> None:
    """Draw the shape and the mean excess against the threshold. Above a good one the first is level, the second a line.

    See Coles (2001), sections 4.3.1 and 4.3.4.
    """
    values, rows = _recorded(view)
    tried = _spread_thresholds(values, rows) if thresholds is None else np.unique(np.asarray(thresholds, float))
    tried = np.unique(between_values(tried, grid_of_peaks(_peaks_over_each(tried, values, rows))))
    peaks = _peaks_over_each(tried, values, rows)
    z = scipy.special.ndtri((1 + level) / 2)

    found = _refitted(view, peaks)
    shapes = np.where(found.status <= Status.BOUNDARY, found.params["shape"], np.nan)
    curves = {"Shape: level above a good threshold": ("shape", shapes, found.se["shape"])}
    if not view.is_censored:
        curves["Mean excess: straight above a good threshold"] = ("mean excess", *_mean_excess(peaks))
    for title, (name, estimates, errors) in curves.items():
        axes = canvas.panel(title, f"threshold of {view.name}", name)
        axes.plot(tried, estimates, color=BLUE, marker="o", markersize=3.5, linewidth=1.5)
        band(axes, tried, [estimates - z * errors, estimates + z * errors], f"{100 * level:g}% interval")
        axes.axvline(_threshold(view), color=GREY, linestyle="--", label="this fit's")


def _recorded(view: View) -> tuple[Floats, Rows]:
    """Return the values as they were given, and their rows. A stream has only those above the fit's threshold."""
    sample = view.problem.sample
    if not sample.source.is_in_memory:
        rows = view.rows.where(view.rows["x"] > 0)
        return _threshold(view) + rows["x"], rows
    rows = sample.tracked.only(view.index)
    return sample.responses[0].numbers()[rows["row"].astype(np.intp)].astype(float), rows.replacing(row=None)


def _spread_thresholds(values: Floats, rows: Rows) -> Floats:
    """Return even steps from a threshold with several times the fit's peaks to one with only a few."""
    order = np.argsort(-values)
    above = np.cumsum(rows.weights[order])
    most = min(MORE_PEAKS * rows.weights[rows["x"] > 0].sum(), above[-1])
    places = np.searchsorted(above, [most, min(FEWEST_PEAKS, most / 3)]).clip(max=len(values) - 1)
    lowest, highest = values[order[places]]
    return np.unique(np.linspace(lowest, highest, TRIED))


def _peaks_over_each(thresholds: Floats, values: Floats, rows: Rows) -> Rows:
    """Return the excesses over each threshold as a group."""
    places = [np.flatnonzero(values > each) for each in thresholds]
    sizes = [len(each) for each in places]
    if not sizes or not all(sizes):
        raise DataError(f"thresholds must be numbers below the greatest value, {values.max():g}.")
    index, own = np.concatenate(places), np.repeat(thresholds, sizes)
    return rows.take(index, np.append(0, np.cumsum(sizes))).replacing(x=values[index] - own, threshold=own)


def _refitted(view: View, peaks: Rows) -> Estimates:
    """Return the maximum-likelihood estimates of each group. The share has no bearing on the others."""
    spec = replace(view.problem.spec, fixed={"share": 0.5}, prior=None, debias=False)
    sample = view.problem.sample.with_rows(peaks, Keys({"threshold": np.arange(len(peaks.sizes))}))
    return estimate(Problem(spec, sample))


def _mean_excess(peaks: Rows) -> tuple[Floats, Floats]:
    """Return each group's mean, and its standard error."""
    means = peaks.total("x") / peaks.n
    squares = peaks.replacing(x=(peaks["x"] - means[peaks.owners]) ** 2).total("x")
    return means, np.sqrt(squares / (peaks.n - 1) / peaks.n)
