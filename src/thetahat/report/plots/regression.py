"""A response, and its residuals, against what explains it."""

import re
from typing import NamedTuple

import numpy as np
import scipy
from matplotlib.axes import Axes

from thetahat.errors import DataError
from thetahat.models.formulas.factors import columns_among
from thetahat.report.conditions import has_only_numbers
from thetahat.report.plots.canvas import BLUE, COLOURS, GREY, INK, Canvas, band, dots, logarithmic, plain
from thetahat.report.plots.marginal import is_skewed
from thetahat.report.plots.view import View
from thetahat.report.protocols import is_fit
from thetahat.report.sentences import is_lifetime
from thetahat.typing import Numbers

MOST_LEVELS, POINTS, SMOOTH_POINTS, BINS = 30, 41, 161, 10
WIDE = 5  # the ratio of the greatest fitted lifetime to the least, from which their axis is logarithmic
CHARACTERS_ACROSS = 38  # of the narrowest panel


class Covariate(NamedTuple):
    """A column in the rows that are drawn. The values of a category are places among its `levels`."""

    name: str
    values: np.ndarray
    levels: np.ndarray | None


def column_of(view: View, name: str) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the values and levels of a `Covariate`."""
    covariates, rows = view.problem.covariates, view.few["row"].astype(np.intp)
    assert covariates is not None
    table = covariates.evaluator.table
    name = table.find(name)  # type: ignore[assignment]
    if has_only_numbers(table, name):
        values = table.numbers(name)[rows]
        levels, places = np.unique(values, return_inverse=True)
        is_coded = any(re.match(rf"C\(`?{re.escape(str(name))}`?[,)]", key) for key in covariates.predictors.learnt)
        if not is_coded:
            is_pair = len(levels) <= 2 and all(
                np.isin(each.get(name, levels), levels).all() for each in view.conditions
            )
            return (places, levels) if is_pair else (values.astype(float), None)
    codes, levels = table.labels(name)
    used, places = np.unique(codes[rows], return_inverse=True)
    return places, levels[used]


def _along(axes: Axes, x: np.ndarray, levels: np.ndarray | None) -> np.ndarray:
    """Names the levels on the axis, and spreads the rows of each."""
    if levels is None:
        return x
    if len(levels) <= MOST_LEVELS:
        name_levels(axes, np.arange(len(levels)), levels)
    return x + np.random.default_rng(0).uniform(-0.2, 0.2, len(x))


def name_levels(axes: Axes, places: np.ndarray, levels: np.ndarray) -> None:
    """Write the levels along the axis, upright if they would overprint."""
    names = [plain(level, 16) for level in levels]
    is_crowded = len(names) * (1 + max(map(len, names))) > CHARACTERS_ACROSS
    axes.set_xticks(places, names, rotation=90 * is_crowded)


def covariates_of(view: View) -> list[Covariate]:
    """Return the column for the axis, and any category for the colours. Empty if a curve could not show them all."""
    covariates = view.problem.covariates
    names = columns_among(covariates.predictors.names, covariates.evaluator.table) if covariates else []
    if covariates:  # the curve is that of a new level
        names = [name for name in names if name not in covariates.predictors.grouping_names]
    if not 0 < len(names) <= 2 or view.family.support.circular:
        return []
    found = [Covariate(name, *column_of(view, name)) for name in names]
    axis, *others = sorted(found, key=lambda each: -np.inf if each.levels is None else -len(each.levels))
    axis_fits = axis.levels is None or len(axis.levels) <= MOST_LEVELS
    colours_fit = all(each.levels is not None and len(each.levels) <= len(COLOURS) for each in others)
    return [axis, *others] if axis_fits and colours_fit else []


def curve(canvas: Canvas, view: View, level: float = 0.95) -> None:
    """Draw the rows and the fitted curve against one covariate, in a colour for each level of a second.

    Shares and rates get an interval for their mean: a new row's spread would depend on its trials or exposure.
    """
    axis, *colouring = covariates_of(view)
    rows, x, levels = view.few, axis.values, axis.levels
    unit, size = _denominator(view)
    is_rate = unit is not None or view.family.is_binary
    title = "Fitted mean" if view.discrete else "Fitted median"
    if view.problem.spec.has_grouped_terms:
        title += " over all levels"
    if view.is_truncated:
        title += ", before truncation"
    axes = canvas.panel(title + view.sampled, axis.name, f"{view.name} / {unit}" if unit else view.name)
    jittered = _along(axes, x, levels)
    if not is_rate:  # so that a band is cut off only far beyond the rows
        axes.update_datalim(np.column_stack([jittered, rows["x"]])[np.isfinite(rows["x"])])
    is_log = not is_rate and needs_log_axis(view)
    if is_log:
        axes.set_yscale("log")
    asked = mark_conditions(axes, view, axis)
    by, shades, kinds = colouring[0] if colouring else Covariate("", np.zeros(len(x)), np.zeros(1))
    assert kinds is not None

    for at, colour in enumerate(COLOURS[: len(kinds)]):
        own, is_first = shades == at, at == 0
        points = SMOOTH_POINTS if view.problem.spec.has_penalties else POINTS
        span = np.append(x[own], asked)
        grid = np.linspace(span.min(), span.max(), points) if levels is None else np.unique(x[own])
        new = {axis.name: grid if levels is None else levels[grid]}
        if by:
            new[by] = kinds[np.full(len(grid), at)]
        if unit:
            new[unit] = np.ones(len(grid))
        centre, ends, meaning = _fitted(view, new, is_rate, level)
        label = plain(f"{by} = {kinds[at]}" if by else view.family.name, 40)
        meaning = meaning if is_first else ""
        shift = 0 if levels is None else (at - (len(kinds) - 1) / 2) * 0.12
        if levels is None:
            axes.plot(grid, centre, color=colour, linewidth=2, label=label, zorder=3)
            band(axes, grid, ends, meaning, colour)
        else:
            axes.plot(grid + shift, centre, "D", color=colour, label=label, zorder=4)
            axes.vlines(grid + shift, *ends, color=colour, linewidth=2.5, label=meaning, zorder=3)

        if is_rate and not view.is_censored and own.sum() > 5 * BINS:  # single rows, mostly 0, would hide the trend
            places, means = _binned(x[own], rows["x"][own], size[own], is_category=levels is not None)
            places += shift if levels is None else shift + 0.05
            dots(axes, places, means, colour if by else INK, label="observed mean" if is_first else None)
            continue
        ink = colour if by else INK if levels is None else GREY
        y, seen, hidden = rows["x"] / size, own & view.exact, own & ~view.exact
        dots(axes, jittered[seen], y[seen], ink)
        if hidden.any():
            upper = rows.columns.get("upper", np.full(len(y), np.inf)) / size
            _censored(axes, jittered[hidden], y[hidden], upper[hidden], ink, is_first)
    logarithmic(axes, y=is_log)


def needs_log_axis(view: View) -> bool:
    """Return whether the response is a lifetime, or is positive and spans many sizes."""
    values = view.few["x"][np.isfinite(view.few["x"])]
    if view.discrete or view.family.support.low < 0 or not len(values) or values.min() <= 0:
        return False
    is_life = view.family.for_lifetimes or view.is_censored or is_lifetime(view.result)
    return is_life or is_skewed(*np.quantile(values, [0, 0.5, 1]))


def mark_conditions(axes: Axes, view: View, axis: Covariate) -> np.ndarray:
    """Mark the conditions on a numeric axis, and return their places, which the curves must reach."""
    if axis.levels is not None:
        return np.empty(0)
    places = np.array([condition[axis.name][0] for condition in view.conditions if axis.name in condition], float)
    for at, place in enumerate(places):
        axes.axvline(place, color=GREY, linestyle="--", linewidth=1, label="" if at else "asked about")
    return places


def _denominator(view: View) -> tuple[str | None, np.ndarray]:
    """Return the name of the column that makes the response a share or a rate, and its values; or None and ones."""
    for role in ("trials", "exposure"):
        if role in view.few.columns:
            given = getattr(view.problem.spec.selection, role)
            return given if isinstance(given, str) else role, view.few[role]
    return None, np.ones(len(view.few))


def _binned(x: np.ndarray, counts: np.ndarray, size: np.ndarray, is_category: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean covariate and the observed rate in each level, or in each of `BINS` equal shares of the rows."""
    bins = x if is_category else np.searchsorted(np.quantile(x, np.arange(1, BINS) / BINS), x)
    total = np.bincount(bins, size)
    return np.bincount(bins, x * size) / total, np.bincount(bins, counts) / total


def _censored(axes: Axes, x: np.ndarray, low: np.ndarray, high: np.ndarray, colour: str, is_labelled: bool) -> None:
    """Draw a line for each value that lies between two ends, and a triangle for each with one end."""
    closed = np.isfinite(low) & np.isfinite(high)
    axes.vlines(x[closed], low[closed], high[closed], color=colour, linewidth=0.8, alpha=0.5, rasterized=True)
    for end, other, marker, label in ((low, high, "^", "at least"), (high, low, "v", "at most")):
        if (own := np.isinf(other)).any():
            dots(
                axes,
                x[own],
                end[own],
                colour,
                marker,
                mfc="none",
                markeredgewidth=0.8,
                label=label if is_labelled else "",
            )


def _fitted(view: View, new: dict[str, np.ndarray], is_rate: bool, level: float) -> tuple[Numbers, np.ndarray, str]:
    """Return the curve at the `new` rows, the (2, rows) ends of its band, and the band's label."""
    result = view.result
    model = view.of_response(result.distribution(new) if is_fit(result) else result.predict(new))
    centre = model.mean() if view.discrete else model.quantile(0.5)
    if is_rate:
        interval = result.interval(lambda d: d.mean(), level, rows=new)
        return centre, np.array(interval), f"{100 * level:g}% interval for the mean"
    meaning = f"{100 * level:g}% prediction interval"
    try:
        model = model if view.is_posterior else view.of_response(result.predict(new))
    except DataError:  # a fit can have a maximum and yet no proper posterior
        meaning += ", estimates taken as exact"
    return centre, np.array([model.quantile(0.5 + side * level / 2) for side in (-1, 1)]), meaning


def residuals(canvas: Canvas, view: View, level: float = 0.95, x: str | None = None) -> None:
    """Draw the quantile residuals against the fitted values, or against the column `x`."""
    z, exact, levels = view.residuals(view.few), view.exact, None
    is_fitted = x is None
    if x is not None:
        if view.problem.covariates is None:
            raise DataError("x has no meaning without a formula.")
        along, levels = column_of(view, x)
    else:
        model = view.of_rows(view.result)
        x = "fitted mean" if view.discrete else "fitted median"
        along = np.asarray(model.mean() if view.discrete else model.quantile(0.5))
    axes = canvas.panel(f"Residuals{view.sampled}", x, "quantile residual")
    along, limit = _along(axes, along, levels), scipy.special.ndtri(0.5 + level / 2)
    axes.axhspan(-limit, limit, color=BLUE, alpha=0.1, linewidth=0, label=f"should hold {100 * level:g}%")
    axes.axhline(0, color=BLUE, linewidth=1.3)
    dots(axes, along[exact], z[exact])
    if not exact.all():
        dots(axes, along[~exact], z[~exact], GREY, mfc="none", markeredgewidth=0.8, label="censored, drawn at random")
    if is_fitted and along.max() > WIDE * along.min() > 0:
        logarithmic(axes, x=needs_log_axis(view))
