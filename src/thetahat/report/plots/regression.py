"""A response, and its residuals, against what explains it."""

import re
from typing import Any

import numpy as np
import scipy
from matplotlib.axes import Axes

from thetahat.errors import DataError
from thetahat.models.formulas.factors import columns_among
from thetahat.report.plots.canvas import BLUE, COLOURS, GREY, INK, Canvas, band, dots, plain
from thetahat.report.plots.view import View

MOST_LEVELS, POINTS, BINS = 30, 41, 10


def _column(view: View, name: str) -> tuple[np.ndarray, np.ndarray | None]:
    """Its values in the rows that are drawn. For a category, those are places among its levels."""
    covariates, rows = view.problem.covariates, view.few["row"].astype(np.intp)
    table = covariates.evaluator.table
    name = table.find(name)
    if table.is_numeric(name):
        values = table.numbers(name)[rows]
        levels, places = np.unique(values, return_inverse=True)
        is_coded = any(re.match(rf"C\(`?{re.escape(str(name))}`?[,)]", key) for key in covariates.predictors.learnt)
        if not is_coded:
            return (places, levels) if len(levels) <= 2 else (values.astype(float), None)
    codes, levels = table.labels(name)
    used, places = np.unique(codes[rows], return_inverse=True)
    return places, levels[used]


def _along(axes: Axes, x: np.ndarray, levels: np.ndarray | None) -> np.ndarray:
    """Names the levels on the axis, and spreads the rows of each."""
    if levels is None:
        return x
    if len(levels) <= MOST_LEVELS:
        axes.set_xticks(range(len(levels)), [plain(level, 16) for level in levels], rotation=90 * (len(levels) > 6))
    return x + np.random.default_rng(0).uniform(-0.2, 0.2, len(x))


def covariates_of(view: View) -> list[tuple[str, np.ndarray, Any]] | None:
    """The column for the axis, and a category for the colours; or None if a curve could not show them all."""
    covariates = view.problem.covariates
    names = columns_among(covariates.predictors.names, covariates.evaluator.table) if covariates else []
    if not 0 < len(names) <= 2 or view.family.support.circular:
        return None
    found = [(name, *_column(view, name)) for name in names]
    found.sort(key=lambda each: -np.inf if each[2] is None else -len(each[2]))
    fits = found[0][2] is None or len(found[0][2]) <= MOST_LEVELS
    return found if fits and all(each[2] is not None and len(each[2]) <= len(COLOURS) for each in found[1:]) else None


def curve(canvas: Canvas, view: View, level: float = 0.95) -> None:
    """Shares and rates get an interval for their mean: a new row's spread would depend on its trials or exposure."""
    (name, x, levels), *colouring = covariates_of(view) or []
    rows, exact, selection = view.few, view.exact, view.problem.spec.selection
    per = next((role for role in ("trials", "exposure") if role in rows.columns), None)
    unit = per and (given if isinstance(given := getattr(selection, per), str) else per)
    is_rate, size = bool(per) or view.family.name == "bernoulli", rows[per] if per else np.ones(len(rows))
    title = f"Fitted {'mean' if view.discrete else 'median'}{', before truncation' * view.is_truncated}{view.sampled}"
    axes = canvas.panel(title, name, f"{view.name} / {unit}" if per else view.name)
    spread, y = _along(axes, x, levels), rows["x"] / size
    by, shades, kinds = colouring[0] if colouring else (None, np.zeros(len(x)), np.zeros(1))
    for at, colour in enumerate(COLOURS[: len(kinds)]):
        own, shift = shades == at, 0 if levels is None else (at - (len(kinds) - 1) / 2) * 0.12
        grid = np.linspace(x[own].min(), x[own].max(), POINTS) if levels is None else np.unique(x[own])
        new = {name: grid if levels is None else levels[grid]}
        new |= ({by: kinds[np.full(len(grid), at)]} if by else {}) | ({unit: np.ones(len(grid))} if unit else {})
        centre, ends, meaning = _fitted(view, new, is_rate, level)
        label, meaning = plain(f"{by} = {kinds[at]}" if by else view.family.name, 40), meaning * (not at)
        if levels is None:
            axes.plot(grid, centre, color=colour, linewidth=2, label=label, zorder=3)
            band(axes, grid, ends, meaning, colour)
        else:
            axes.plot(grid + shift, centre, "D", color=colour, label=label, zorder=4)
            axes.vlines(grid + shift, *ends, color=colour, linewidth=2.5, label=meaning, zorder=3)
        ink = colour if by else INK if levels is None else GREY
        if is_rate and not view.is_censored and own.sum() > 5 * BINS:  # single rows, mostly 0, would hide the trend
            bins = np.searchsorted(np.quantile(x[own], np.arange(1, BINS) / BINS), x[own]) if levels is None else x[own]
            total, *sums = (np.bincount(bins, each[own]) for each in (size, x * size, rows["x"]))
            dots(
                axes,
                sums[0] / total + shift + 0.05 * (levels is not None),
                sums[1] / total,
                colour if by else INK,
                label=None if at else "observed mean",
            )
            continue
        dots(axes, spread[own & exact], y[own & exact], ink)
        if (hidden := own & ~exact).any():
            _censored(
                axes,
                spread[hidden],
                y[hidden],
                rows.columns.get("upper", np.inf + y * 0)[hidden] / size[hidden],
                ink,
                not at,
            )


def _censored(axes: Axes, x: np.ndarray, low: np.ndarray, high: np.ndarray, colour: str, is_labelled: bool) -> None:
    closed = np.isfinite(low) & np.isfinite(high)
    axes.vlines(x[closed], low[closed], high[closed], color=colour, linewidth=0.8, alpha=0.5, rasterized=True)
    for end, other, marker, label in ((low, high, "^", "at least"), (high, low, "v", "at most")):
        if (own := np.isinf(other)).any():
            dots(axes, x[own], end[own], colour, marker, mfc="none", markeredgewidth=0.8, label=label * is_labelled)


def _fitted(view: View, new: dict[Any, Any], is_rate: bool, level: float) -> tuple[Any, Any, str]:
    result = view.result
    model = result.predict(new) if view.is_posterior else result.distribution(new)
    centre = model.mean() if view.discrete else model.quantile(0.5)
    if is_rate:
        return centre, result.interval(lambda d: d.mean(), level, rows=new), f"{100 * level:g}% interval for the mean"
    meaning = f"{100 * level:g}% prediction interval"
    try:
        model = model if view.is_posterior else result.predict(new)
    except DataError:  # a fit can have a maximum and yet no proper posterior
        meaning += ", estimates taken as exact"
    return centre, [model.quantile(0.5 + side * level / 2) for side in (-1, 1)], meaning


def residuals(canvas: Canvas, view: View, level: float = 0.95, x: str | None = None) -> None:
    z, exact, levels = view.residuals(view.few), view.exact, None
    if x is not None:
        if view.problem.covariates is None:
            raise DataError("x has no meaning without a formula.")
        along, levels = _column(view, x)
    else:
        model = view.of_rows(view.result)
        x, along = ("fitted mean", model.mean()) if view.discrete else ("fitted median", model.quantile(0.5))
    axes = canvas.panel(f"Residuals{view.sampled}", x, "quantile residual")
    along, limit = _along(axes, along, levels), scipy.special.ndtri(0.5 + level / 2)
    axes.axhspan(-limit, limit, color=BLUE, alpha=0.1, linewidth=0, label=f"should hold {100 * level:g}%")
    axes.axhline(0, color=BLUE, linewidth=1.3)
    dots(axes, along[exact], z[exact])
    if not exact.all():
        dots(axes, along[~exact], z[~exact], GREY, mfc="none", markeredgewidth=0.8, label="censored, drawn at random")
