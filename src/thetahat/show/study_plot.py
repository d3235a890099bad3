"""A study as a figure."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

MOST_QUANTITIES = 6


def study_figure(rows: list[dict[str, Any]], level: float, title: str) -> Figure:
    quantities, sizes = (
        list(dict.fromkeys(row["quantity"] for row in rows))[:MOST_QUANTITIES],
        sorted({row["n"] for row in rows}),
    )
    figure = Figure(figsize=(11, 0.9 + 2.3 * len(quantities)), layout="constrained")
    figure.suptitle(title, parse_math=False)
    grid = figure.subplots(len(quantities), 3, sharex=True, squeeze=False)
    for quantity, (biases, errors, coverages) in zip(quantities, grid, strict=True):
        for at, estimator in enumerate(dict.fromkeys(row["estimator"] for row in rows)):
            own = sorted(
                (r for r in rows if (r["quantity"], r["estimator"]) == (quantity, estimator)), key=lambda r: r["n"]
            )
            column = {name: np.array([row[name] for row in own]) for name in own[0]}
            for axes, name in [(biases, "bias"), (errors, "rmse"), (coverages, "coverage")][: 3 - at]:
                axes.errorbar(sizes, column[name], 2 * column[f"{name}_se"], fmt="o-", capsize=3, label=estimator)
            if not at:
                biases.plot(sizes, column["bias_theory"], "x:", color="0.3", label="theory")
        biases.axhline(0, color="0.7", linewidth=1)
        coverages.axhline(level, color="0.7", linewidth=1)
        biases.set_ylabel(quantity, parse_math=False)
        errors.set_ylim(bottom=0)
    for axes, name in zip(
        grid[0], ("Bias", "Root mean squared error", f"Coverage of {level:.0%} intervals"), strict=True
    ):
        axes.set_title(name)
    for axes in grid[-1]:
        axes.set(xscale="log", xlabel="sample size")
        axes.set_xticks(sizes, map(str, sizes))
        axes.xaxis.set_minor_locator(NullLocator())
    grid[0, 0].legend(frameon=False)
    return figure
