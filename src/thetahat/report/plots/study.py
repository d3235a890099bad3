"""A study as a figure."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from thetahat.report.plots.canvas import COLOURS, GREY, INK, Canvas, plain

MOST_QUANTITIES = 6


def study_figure(rows: list[dict[str, Any]], level: float, title: str) -> Figure:
    canvas, sizes = Canvas(), sorted({row["n"] for row in rows})
    quantities = list(dict.fromkeys(row["quantity"] for row in rows))[:MOST_QUANTITIES]
    for quantity in quantities:
        is_first = quantity == quantities[0]
        titles = {"bias": "Bias", "rmse": "Root mean squared error", "coverage": f"Coverage of {level:.0%} intervals"}
        panels = {
            name: canvas.panel(
                text * is_first, "sample size" * (quantity == quantities[-1]), quantity * (name == "bias")
            )
            for name, text in titles.items()
        }
        for at, estimator in enumerate(dict.fromkeys(row["estimator"] for row in rows)):
            own = sorted(
                (r for r in rows if (r["quantity"], r["estimator"]) == (quantity, estimator)), key=lambda r: r["n"]
            )
            column = {name: np.array([row[name] for row in own]) for name in own[0]}
            for name, axes in list(panels.items())[: 3 - at]:
                label = plain(estimator) if is_first and name == "bias" else None
                axes.errorbar(sizes, column[name], 2 * column[f"{name}_se"], fmt="o-", ms=4, c=COLOURS[at], label=label)
            if not at:
                panels["bias"].plot(sizes, column["bias_theory"], "x:", color=INK, label="theory" * is_first)
        panels["bias"].axhline(0, color=GREY, linewidth=1)
        panels["rmse"].set_ylim(bottom=0)
        panels["coverage"].axhline(level, color=GREY, linewidth=1)
        panels["coverage"].yaxis.set_major_formatter("{x:.1%}")
    for axes in canvas.axes:
        axes.set_xscale("log")
        axes.set_xticks(sizes, map(str, sizes))
        axes.xaxis.set_minor_locator(NullLocator())
    return canvas.arranged(f"Estimates of {title}, with bars of two simulation errors", columns=3, height=2.6)
