"""A study as a figure."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from thetahat.report.plots.canvas import COLOURS, GREY, INK, Canvas, plain

MOST_QUANTITIES = 6
StudyRow = Mapping[str, float | str]


def study_figure(rows: Sequence[StudyRow], level: float, title: str) -> Figure:
    """Draw the bias, error and coverage against the sample size, in a row of panels for each quantity."""
    canvas = Canvas()
    sizes = sorted({int(row["n"]) for row in rows})
    quantities = list(dict.fromkeys(row["quantity"] for row in rows))[:MOST_QUANTITIES]
    for quantity in quantities:
        own = sorted((row for row in rows if row["quantity"] == quantity), key=lambda row: row["n"])
        _draw_quantity(canvas, own, sizes, level, quantity == quantities[0], quantity == quantities[-1])
    for axes in canvas.axes:
        axes.set_xscale("log")
        axes.set_xticks(sizes, map(str, sizes))
        axes.xaxis.set_minor_locator(NullLocator())
    return canvas.arranged(f"Estimates of {title}, with bars of two simulation errors", columns=3, height=2.6)


def _draw_quantity(
    canvas: Canvas, rows: Sequence[StudyRow], sizes: list[int], level: float, is_first: bool, is_last: bool
) -> None:
    """Only the first row of panels has titles and a legend, and only the last names its axis."""
    titles = {"bias": "Bias", "rmse": "Root mean squared error", "coverage": f"Coverage of {level:.0%} intervals"}
    x_label = "sample size" if is_last else ""
    panels = {
        name: canvas.panel(text if is_first else "", x_label, rows[0]["quantity"] if name == "bias" else "")
        for name, text in titles.items()
    }
    for at, estimator in enumerate(dict.fromkeys(row["estimator"] for row in rows)):
        own = [row for row in rows if row["estimator"] == estimator]
        columns = {name: np.array([row[name] for row in own]) for name in own[0]}
        is_plain = at == 0  # the debiased estimator has the same intervals, and no theory
        for name in titles if is_plain else ("bias", "rmse"):
            label = plain(estimator) if is_first and name == "bias" else None
            errors = 2 * columns[f"{name}_se"]
            panels[name].errorbar(sizes, columns[name], errors, fmt="o-", ms=4, c=COLOURS[at], label=label)
        if is_plain:
            panels["bias"].plot(sizes, columns["bias_theory"], "x:", color=INK, label="theory" if is_first else "")
    panels["bias"].axhline(0, color=GREY, linewidth=1)
    panels["rmse"].set_ylim(bottom=0)
    panels["coverage"].axhline(level, color=GREY, linewidth=1)
    panels["coverage"].yaxis.set_major_formatter("{x:.1%}")
