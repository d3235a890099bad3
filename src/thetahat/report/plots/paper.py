"""Weibull probability paper, on which a Weibull distribution is a straight line whose slope is its shape."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from thetahat.families.parametric import Parametric
from thetahat.report import conditions
from thetahat.report.page import number
from thetahat.report.plots import conditional, marginal
from thetahat.report.plots.canvas import COLOURS, GREY, INK, PALE, Canvas, band, dots, logarithmic, plain
from thetahat.report.plots.view import View
from thetahat.typing import Floats, Numbers

KIND = "weibull"  # the plot's name, whatever the family
POINTS, MOST_PARAMETERS = 24, 3


def _height(p: Numbers) -> Floats:
    return np.log(-np.log1p(-p))


def weibull(canvas: Canvas, view: View, level: float = 0.95) -> None:
    """Draw one group. A regression has a line for each stress level, and one with a band at each condition."""
    if not view.is_conditional:
        return together(canvas, {view.family.name: view}, level)
    strata = conditional.strata(view)
    title = "Weibull paper" if strata else "Weibull paper, with the data carried to each line"
    axes, heights = _paper(canvas, view.name, view.rows.n[0], title)
    for stratum, colour in zip(strata, COLOURS, strict=False):
        _points(axes, stratum, colour)
        _line(axes, stratum, heights, colour, conditions.in_words(stratum.condition))
    asked = []
    for at, condition in enumerate(view.conditions):
        there = conditional.ViewAt(view, condition, view.few) if strata else conditional.moved(view, condition)
        colour = [INK, *COLOURS[len(strata) :], *[GREY] * len(strata)][at] if strata else COLOURS[at]
        if not strata:
            _points(axes, there, colour)
        _line(axes, there, heights, colour, conditions.in_words(condition), "--" if strata else "-")
        asked.append((there, colour))
    _finish(axes, asked, heights, level)
    return None


def together(canvas: Canvas, views: Mapping[str, View], level: float = 0.95) -> None:
    """Draw several groups on one paper, each under its name. Bands would hide one another beyond two."""
    first, *others = views.values()
    axes, heights = _paper(canvas, first.name, max(view.rows.n[0] for view in views.values()), "Weibull paper")
    coloured = list(zip(views.values(), COLOURS, strict=False))
    for name, (view, colour) in zip(views, coloured, strict=True):
        _points(axes, view, colour if others else INK, is_named=not others)
        _line(axes, view, heights, colour, name)
    _finish(axes, coloured if len(coloured) <= 2 else [], heights, level)


def _paper(canvas: Canvas, name: str, n: float, title: str) -> tuple[Axes, Floats]:
    """Return an empty paper that has room for `n` rows, and the heights at which lines are worked out."""
    axes, rarest = canvas.panel(title, name, "percent at or below"), min(0.01, 0.4 / n)
    decades = 10.0 ** np.arange(np.ceil(np.log10(rarest)), 0)
    between = [0.02, 0.05, 0.2, 0.4, 0.9] if rarest > 1e-3 else [0.3] if rarest > 1e-5 else []
    ticks = np.sort([*decades, *between, 0.632, 0.99])
    axes.set_yticks(_height(ticks), [f"{100 * tick:g}" for tick in ticks])
    axes.grid(which="major", color=PALE)
    axes.grid(which="minor", axis="x", color="#eef0f2")
    return axes, np.linspace(_height(rarest), _height(1 - rarest), POINTS)


def _points(axes: Axes, view: View, colour: str, is_named: bool = False) -> None:
    """Draw the data's points. Rows that were still running have no height, and stand along the foot."""
    x, p, label = marginal.positions(view)
    dots(axes, x, _height(p), colour, label=label if is_named else None, zorder=4)
    running = view.censoring_times
    if len(running):
        foot = np.full(len(running), 0.025)
        dots(axes, running, foot, colour, ">", mfc="none", markeredgewidth=0.8, transform=axes.get_xaxis_transform())
        axes.lines[-1].set_gid("censored")


def _line(axes: Axes, view: View, heights: Floats, colour: str, name: str, style: str = "-") -> None:
    """Draw the fitted line. Its label has the estimates, if they are few."""
    model, label = view.model(view.result), plain(name, 40)
    if isinstance(model, Parametric) and len(model.params) <= MOST_PARAMETERS:
        label += ": " + ", ".join(f"{name} {number(np.ravel(value)[0], 3)}" for name, value in model.params.items())
    axes.plot(model.quantile(-np.expm1(-np.exp(heights))), heights, style, color=colour, linewidth=2, label=label)


def _finish(axes: Axes, banded: Sequence[tuple[View, str]], heights: Floats, level: float) -> None:
    """Make the axis logarithmic, and add the bands of these views in these colours."""
    if any(line.get_gid() == "censored" for line in axes.lines):
        axes.plot([], [], ">", color=GREY, mfc="none", ms=4.5, label="censored")
    axes.set_xscale("log")
    for at, (view, colour) in enumerate(banded):
        ends, label = marginal.quantile_intervals(view, -np.expm1(-np.exp(heights)), level)
        band(axes, heights, ends, None if at else label, colour, of="x", room=0.5)
    logarithmic(axes, x=True)
