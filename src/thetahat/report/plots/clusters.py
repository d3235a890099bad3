"""Mixtures of multivariate normals and t's, with a colour for each component."""

from itertools import combinations

import numpy as np
import scipy

from thetahat.families.mixtures.clusters.distribution import Clusters
from thetahat.report.plots import marginal
from thetahat.report.plots.canvas import COLOURS, INK, Canvas, dots
from thetahat.report.plots.vectors import MOST_PAIRED, columns_by_place, outline
from thetahat.report.plots.view import View

MORE_COLOURS = (*COLOURS, "#7b3294", "#8c510a", "#b8b000", "#004d40")


def _fitted(view: View) -> Clusters:
    model = view.joint_model(view.result)
    assert isinstance(model, Clusters)
    return model


def _components(model: Clusters) -> list[tuple[int, str, str]]:
    """Return the number, colour and label of each component that has any weight."""
    return [
        (j, MORE_COLOURS[j % len(MORE_COLOURS)], f"component {j + 1}: {100 * weight:.3g}%")
        for j, weight in enumerate(model.weights.tolist())
        if weight > 0
    ]


def _rows(view: View) -> np.ndarray:
    return np.column_stack([view.few[f"x{i}"] for i in range(len(view.problem.sample.labels))])


def ellipses(canvas: Canvas, view: View, level: float = 0.95, columns: object = None) -> None:
    """Draw, for each pair of columns, the rows by their likeliest component, and the region of `level` of each."""
    model, rows = _fitted(view), _rows(view)
    likeliest = model.membership(rows).argmax(axis=1)
    for at, ((i, x), (j, y)) in enumerate(combinations(columns_by_place(view, columns, MOST_PAIRED).items(), 2)):
        axes = canvas.panel("" if at else f"{100 * level:g}% of each component{view.sampled}", x, y)
        for number, colour, label in _components(model):
            own = rows[likeliest == number]
            dots(axes, own[:, i], own[:, j], colour, markersize=3.5 if len(rows) <= 1500 else 2, alpha=0.5)
            edge = outline(model.parts[number], [i, j], level)
            axes.plot(*edge, color=colour, linewidth=1.6, label=None if at else label)


def margins(canvas: Canvas, view: View, columns: object = None) -> None:
    """Draw each column's histogram, with the mixture's density and each component's part of it."""
    model, weights = _fitted(view), view.rows.columns.get("w")
    for at, (i, name) in enumerate(columns_by_place(view, columns, 9).items()):
        axes, values = canvas.panel(x=name), view.rows[f"x{i}"]
        is_seen = ~np.isnan(values)
        edges = marginal.histogram(axes, values[is_seen], None if weights is None else weights[is_seen])
        column = model.marginal(model.names[i])  # type: ignore[call-overload]
        x, total = marginal.heights(axes, column.pdf, edges)
        cells = np.where(np.arange(model.width) == i, x[:, None], np.nan)
        parts = total[:, None] * model.membership(cells)
        for number, colour, label in _components(model):
            axes.plot(x, parts[:, number], color=colour, linewidth=1.4, label=None if at else label)
        axes.plot(x, total, ":", color=INK, linewidth=1.4, label=None if at else "mixture")


def rarities(canvas: Canvas, view: View, level: float = 0.95) -> None:
    """Draw a Q-Q plot of how unusual the rows are, as the normal scores of their p-values."""
    z = -scipy.special.ndtri(np.clip(_fitted(view).pvalue(_rows(view)), 1e-300, 1 - 0.5 / len(view.few)))
    marginal.scores(canvas, f"Q-Q of rarity{view.sampled}", "p-value as normal score", z, level, {})
