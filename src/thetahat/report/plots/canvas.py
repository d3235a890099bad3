"""The figure that every plot is drawn on, and the look that they share."""

import io
import warnings
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatterSciNotation, LogLocator, MaxNLocator, NullFormatter
from numpy.typing import ArrayLike

from thetahat.families.calls import public_call
from thetahat.report.page import number
from thetahat.report.plots.ticks import FONT_SIZE, space_out

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # distinct to colour-blind readers
BLUE, INK, GREY, PALE = COLOURS[0], "#24292f", "#8c959f", "#d5dae0"
LONGEST_LABEL = 100
TITLE_PAD, LEGEND_LINE, LEGEND_KEY, LEGEND_CHARACTER = 6, 11.5, 30, 4.7  # in points
P = ParamSpec("P")
T = TypeVar("T")


def plain(text: object, longest: int = LONGEST_LABEL) -> str:
    """Return a label that is shown as it is written.

    Matplotlib reads $…$ as mathematics, and leaves a label that starts with _ out of the legend.
    """
    label = number(str(text))
    if len(label) > longest:
        label = label[: longest - 1] + "…"
    if label.startswith("_"):
        label = f" {label}"
    return label.replace("$", r"\$")


def _silent(method: Callable[P, T]) -> Callable[P, T]:
    """Return the method without warnings about glyphs that the font lacks."""

    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            return method(*args, **kwargs)

    return public_call(call)


class Canvas(Figure):
    """Takes panels one at a time, and then arranges them."""

    draw, savefig = _silent(Figure.draw), _silent(Figure.savefig)

    def panel(self, title: object = "", x: object = "", y: object = "") -> Axes:
        """Add a panel with this title and these labels of its axes."""
        axes = self.add_subplot()
        self.retitle(axes, plain(title, 52))
        axes.set(xlabel=plain(x, 56), ylabel=plain(y, 44), axisbelow=True)
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(GREY)
        axes.tick_params(which="both", color=GREY, labelsize=FONT_SIZE)
        axes.locator_params(nbins=6)
        axes.ticklabel_format(scilimits=(-5, 8))
        axes.yaxis.get_offset_text().set(ha="right", size=FONT_SIZE)  # clear of the legend
        axes.grid(color="#eef0f2")
        return axes

    def retitle(self, axes: Axes, title: str, pad: float = TITLE_PAD) -> None:
        """Give a panel a title that is already `plain`, `pad` points above it."""
        axes.set_title(title, loc="left", fontsize=10.5, color=INK, pad=pad)

    def arranged(self, title: str, columns: int = 0, height: float = 3.6) -> "Canvas":
        """Lay the panels out in a grid, each `height` inches tall, and return the finished figure."""
        count = len(self.axes)
        columns = columns or (2 if count == 4 else min(count, 3))
        grid = self.add_gridspec(-(-count // columns), columns)
        width = 7 if columns == 1 else 7.5 + 1.5 * columns
        margin = 1.2 if count == 1 else 0.4
        for at, axes in enumerate(self.axes):
            axes.set_subplotspec(grid[at])
            space_out(axes.xaxis)
        for first in range(0, count, columns):
            row = self.axes[first : first + columns]
            legend_height = LEGEND_LINE * max(_legend_above(axes, 72 * (width / columns - 0.8)) for axes in row)
            for axes in row:
                self.retitle(axes, axes.get_title("left"), TITLE_PAD + legend_height)
            margin += legend_height / 72
        self.set_size_inches(width, margin + height * grid.nrows)
        self.suptitle(plain(title), x=0.01, ha="left", fontsize=11.5, fontweight="bold", color=INK, wrap=True)
        self.set_layout_engine("constrained", w_pad=0.08, h_pad=0.08)
        return self

    def _repr_png_(self) -> bytes:
        """A notebook shows a figure by itself only once pyplot has been used."""
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def _legend_above(axes: Axes, width: float) -> int:
    """Put the legend between a panel and its title, where it hides nothing. Return its number of lines."""
    labels = axes.get_legend_handles_labels()[1]
    if not labels:
        return 0
    widths = [LEGEND_KEY + LEGEND_CHARACTER * len(label) for label in labels]
    columns = max(
        (count for count in range(2, len(labels) + 1) if sum(map(max, np.array_split(widths, count))) <= width),
        default=1,
    )
    spacing = {"borderpad": 0, "borderaxespad": 0.3, "labelspacing": 0.3, "columnspacing": 1, "handletextpad": 0.5}
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, fontsize=8.5, frameon=False, **spacing)
    return -(-len(labels) // columns)


def logarithmic(axes: Axes, x: bool = False, y: bool = False) -> None:
    """Makes those axes logarithmic, with plain numbers where they fit. Call it after drawing."""
    for name, is_wanted in (("x", x), ("y", y)):
        if not is_wanted:
            continue
        axes.set(**{f"{name}scale": "log"})
        axis = getattr(axes, f"{name}axis")
        low, high = axis.get_view_interval()
        by_decade = LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,), numticks=8)
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]) if high < 5 * low else by_decade)
        axis.set_major_formatter(
            "{x:,.8g}" if low > 2e-5 and high < 5e6 else LogFormatterSciNotation(minor_thresholds=(3, 3))
        )
        axis.set_minor_formatter(NullFormatter())


def dots(axes: Axes, x: np.ndarray, y: np.ndarray, color: str = INK, marker: str = "o", **style: Any) -> None:
    """Draw points. The more there are, the smaller and fainter."""
    size, alpha = (4.5, 0.8) if len(x) <= 100 else (3, 0.55) if len(x) <= 1500 else (2, 0.25)
    style = {"markersize": size, "alpha": alpha, "markeredgewidth": 0, "rasterized": len(x) > 1500} | style
    axes.plot(x, y, linestyle="", marker=marker, color=color, **style)


def band(
    axes: Axes, along: np.ndarray, ends: ArrayLike, label: str | None, color: str = BLUE, of: str = "y", room: float = 2
) -> None:
    """Shade between two ends.

    An end that is infinite, or further off than `room` times the span of what is drawn, runs off the axes.
    """
    scale, interval = getattr(axes, f"{of}axis").get_transform(), f"interval{of}"
    low, high = scale.transform(getattr(axes.dataLim, interval))
    near, far = (
        scale.inverted().transform([low - k * (high - low), high + k * (high - low)]) for k in (room, room + 1)
    )
    fill = axes.fill_between if of == "y" else axes.fill_betweenx
    fill(along, *np.clip(ends, *far), color=color, alpha=0.16, linewidth=0, label=label)
    setattr(axes.dataLim, interval, np.clip(getattr(axes.dataLim, interval), *near))
    axes.autoscale_view()
