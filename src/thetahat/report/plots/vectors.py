"""Fits of several columns, and of labels."""

from itertools import combinations

import numpy as np
import scipy

from thetahat.families.catalog.beta import beta
from thetahat.families.elliptical import Elliptical
from thetahat.report.plots import marginal
from thetahat.report.plots.canvas import BLUE, GREY, Canvas, dots
from thetahat.report.plots.parameters import MOST_LINES, chosen, forest
from thetahat.report.plots.view import View
from thetahat.typing import Label

MOST_PAIRED = 4


def columns_by_place(view: View, wanted: object, most: int) -> dict[int, Label]:
    """Return the columns to draw, by their place."""
    labels = view.problem.sample.labels
    return {labels.index(name): name for name in chosen("column", wanted, labels, most)}


def outline(model: Elliptical, pair: list[int], share: float) -> np.ndarray:
    """Return the ellipse that holds this share of a pair of columns, as (2, points)."""
    angles, df = np.linspace(0, 2 * np.pi, 181), np.fmin(model.df, 1e100)
    circle = np.linalg.cholesky(model.scatter[np.ix_(pair, pair)]) @ [np.cos(angles), np.sin(angles)]
    return model.loc[pair, None] + np.sqrt(df * np.expm1(-2 / df * np.log1p(-share))) * circle


def ellipses(canvas: Canvas, view: View, level: float = 0.95, columns: object = None) -> None:
    """Draw, for each pair of columns, the regions that should hold half of the rows and `level` of them."""
    model = view.joint_model(view.result)
    assert isinstance(model, Elliptical)
    for at, ((i, x), (j, y)) in enumerate(combinations(columns_by_place(view, columns, MOST_PAIRED).items(), 2)):
        axes = canvas.panel("" if at else f"Ellipses{view.sampled}", x, y)
        dots(axes, view.few[f"x{i}"], view.few[f"x{j}"], GREY)
        for share, style in ((0.5, "--"), (level, "-")):
            edge = outline(model, [i, j], share)
            axes.plot(*edge, style, color=BLUE, linewidth=1.6, label=None if at else f"{100 * share:g}% of rows")


def distances(canvas: Canvas, view: View, level: float = 0.95) -> None:
    """Draw a Q-Q plot of the rows' Mahalanobis distances, as normal scores."""
    rows = np.column_stack([view.few[f"x{i}"] for i in range(len(view.problem.sample.labels))])
    z = -scipy.special.ndtri(np.maximum(view.joint_model(view.result).pvalue(rows), 1e-300))
    marginal.scores(canvas, f"Q-Q of distances{view.sampled}", "Mahalanobis distance as normal score", z, level, {})


def margins(canvas: Canvas, view: View, columns: object = None) -> None:
    """Draw each share of a Dirichlet, which is a beta, over its histogram."""
    alpha = np.asarray(view.joint_model(view.result).params["alpha"])
    for i, name in columns_by_place(view, columns, 9).items():
        axes = canvas.panel(x=name)
        edges = marginal.histogram(axes, view.rows[f"x{i}"], view.rows.columns.get("w"))
        x, y = marginal.heights(axes, beta(alpha[i], alpha.sum() - alpha[i]).pdf, edges)
        axes.plot(x, y, color=BLUE, linewidth=2, label="dirichlet")


def shares(canvas: Canvas, view: View, level: float = 0.95) -> None:
    """Draw each label's probability with its interval."""
    p = np.asarray(view.joint_model(view.result).params["p"])
    labels = view.problem.sample.labels
    shown = np.arange(len(p)) if len(p) <= MOST_LINES else np.argsort(-p, kind="stable")[:MOST_LINES]
    title = "Probabilities" if len(shown) == len(p) else f"The {len(shown)} commonest of {len(p):,} labels"
    axes = canvas.panel(title, f"probability, with {100 * level:g}% interval", view.name)
    low, high = np.array(view.result.interval("p", level))
    forest(axes, [labels[at] for at in shown], p[shown], low[shown], high[shown])
    axes.set_xlim(left=0)
