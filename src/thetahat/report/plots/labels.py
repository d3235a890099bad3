"""Softmax and ordinal models: the labels' probabilities, beside their observed shares."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from thetahat.estimators import predictions
from thetahat.families.distribution import Distribution
from thetahat.models.formulas.factors import columns_among
from thetahat.models.label_counts import counts_of
from thetahat.report.plots import regression
from thetahat.report.plots.canvas import COLOURS, GREY, Canvas, band, plain
from thetahat.report.plots.parameters import chosen, forest
from thetahat.report.plots.regression import MOST_LEVELS, POINTS, Covariate
from thetahat.report.plots.view import View
from thetahat.report.protocols import is_fit, is_posterior
from thetahat.typing import Floats, Ints

MOST_BINS, ROWS_A_BIN = 10, 25
MOST_COVARIATES = 5


def covariate_names(view: View) -> list[str]:
    """Return the columns that the formulas read."""
    covariates = view.problem.covariates
    return list(columns_among(covariates.predictors.names, covariates.evaluator.table)) if covariates else []


def shares(canvas: Canvas, view: View, level: float = 0.95) -> None:
    """Draw each level's probability with its interval, for a model without covariates."""
    p = np.asarray(view.model(view.result).params["p"])
    axes = canvas.panel("Probabilities", f"probability, with {100 * level:g}% interval", view.name)
    low, high = np.array(view.result.interval(lambda d: d.params["p"], level))
    forest(axes, view.problem.sample.labels, p, low, high)
    axes.set_xlim(left=0)


def curve(canvas: Canvas, view: View, level: float = 0.95, x: object = None, labels: object = None) -> None:
    """Draw the labels' fitted probabilities and observed shares, in a panel for each of the columns `x`.

    With one numeric covariate the fit is a curve with a band. Otherwise it is averaged over the rows of each bin.
    """
    names, fitted = covariate_names(view), _fitted(view)
    for at, name in enumerate(chosen("covariate", x, names, MOST_COVARIATES)):
        covariate = Covariate(name, *regression.column_of(view, name))
        axes = canvas.panel("" if at else f"Fitted and observed{view.sampled}", name, f"probability of {view.name}")
        if len(names) == 1 and covariate.levels is None:
            _draw_curves(axes, view, covariate, level, labels)
        else:
            _draw_averages(axes, view, covariate, fitted, labels, has_legend=not at)
        axes.set_ylim(bottom=-0.02)


def _draw_curves(axes: Axes, view: View, covariate: Covariate, level: float, labels: object) -> None:
    result, bins = view.result, _bins(covariate.values)
    grid = np.linspace(covariate.values.min(), covariate.values.max(), POINTS)
    new = {covariate.name: grid}
    p = np.asarray((result.distribution(new) if is_fit(result) else result.predict(new)).params["p"])
    for position, colour, title in _shown(view, labels):
        axes.plot(grid, p[:, position], color=colour, linewidth=2, label=title, zorder=3)
        interval = result.interval(partial(_probability, position), level, rows=new)
        band(axes, grid, np.array(interval), None, colour)
        axes.plot(_means(bins, covariate.values), _means(bins, view.few["x"] == position), "o", color=colour, ms=4.5)
    axes.fill_between([], [], [], color=GREY, alpha=0.3, linewidth=0, label=f"{100 * level:g}% interval")
    axes.plot([], [], "o", color=GREY, ms=4.5, label="observed share")


def _probability(position: int, distribution: Distribution) -> Floats:
    return np.asarray(distribution.params["p"])[..., position]


def _draw_averages(
    axes: Axes, view: View, covariate: Covariate, fitted: Floats, labels: object, has_legend: bool
) -> None:
    _, values, levels = covariate
    bins = _bins(values) if levels is None else values
    places = _means(bins, values)
    if levels is not None and len(levels) <= MOST_LEVELS:
        regression.name_levels(axes, places, levels)
        axes.set_xlim(-0.5, len(levels) - 0.5)
    style = "-" if levels is None else "_"  # a line, or a dash at each level
    for position, colour, title in _shown(view, labels):
        average = _means(bins, fitted[:, position])
        axes.plot(places, average, style, color=colour, linewidth=2, ms=18, mew=2, label=title if has_legend else None)
        axes.plot(places, _means(bins, view.few["x"] == position), "o", color=colour, ms=4.5)
    if has_legend:
        axes.plot([], [], "o", color=GREY, ms=4.5, label="observed share")


def calibration(canvas: Canvas, view: View, labels: object = None) -> None:
    """Draw each label's observed share against its fitted probability, among rows in which that is alike."""
    axes = canvas.panel(f"Calibration{view.sampled}", "fitted probability", "observed share, ± 1 standard error")
    fitted = _fitted(view)
    for position, colour, title in _shown(view, labels):
        p = fitted[:, position]
        bins = _bins(p)
        errors = np.sqrt(_means(bins, p * (1 - p)) / np.bincount(bins))
        observed = _means(bins, view.few["x"] == position)
        axes.errorbar(_means(bins, p), observed, errors, fmt="o", color=colour, ms=4.5, elinewidth=0.8, label=title)
    axes.axline((0, 0), slope=1, color=GREY, linewidth=1.3, zorder=0)


def _fitted(view: View) -> Floats:
    """Return the probabilities in the rows that are drawn, as (rows, labels)."""
    result = view.result
    if not is_posterior(result):
        return np.asarray(view.of_rows(result).params["p"])
    rows = view.few["row"].astype(np.intp)
    at = predictions.Conditions(np.full(len(rows), view.index), {}, view.problem.covariates, rows)
    return np.asarray(result.parameter_posterior.marginal(at).params["p"])


def _shown(view: View, wanted: object) -> Iterator[tuple[int, str, str]]:
    """Yield the position, colour and title of each label that is wanted, or else of the commonest few."""
    labels = view.problem.sample.labels
    commonest = np.argsort(-counts_of(view.rows, len(labels))[0], kind="stable")[: len(COLOURS)]
    usual = [labels[position] for position in sorted(commonest)]
    for at, label in enumerate(chosen("label", usual if wanted is None else wanted, labels)):
        yield labels.index(label), COLOURS[at % len(COLOURS)], plain(label, 24)


def _bins(values: Floats) -> Ints:
    """Return each row's bin, among some of about equal size. Equal values share one, and none is empty."""
    count = min(max(len(values) // ROWS_A_BIN, 2), MOST_BINS)
    edges = np.quantile(values, np.arange(1, count) / count)
    return np.unique(np.searchsorted(edges, values), return_inverse=True)[1]


def _means(bins: Ints, values: np.ndarray) -> Floats:
    return np.bincount(bins, values) / np.bincount(bins)
