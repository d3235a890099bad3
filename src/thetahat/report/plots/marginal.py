"""The data's distribution against the model's."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from thetahat.data.rows import Rows
from thetahat.errors import DataError
from thetahat.families.catalog.normal import normal
from thetahat.families.distribution import Distribution
from thetahat.families.domains import just_below
from thetahat.report.plots.canvas import BLUE, COLOURS, INK, PALE, Canvas, band, dots, logarithmic, plain
from thetahat.report.plots.empirical import Empirical, empirical, tally
from thetahat.report.plots.view import View
from thetahat.report.protocols import Result
from thetahat.typing import Floats, Numbers

MOST_BARS, POINTS = 60, 301
FENCE = 6  # interquartile ranges; a histogram that went further would have no shape


def is_skewed(low: float, middle: float, high: float) -> bool:
    """Whether values need a logarithmic axis."""
    return low > 0 and high > 20 * middle


def _lines(axes: Axes, view: View, x: Floats, of: Callable[[Result], Numbers], width: float = 2, **style: Any) -> None:
    """Draw a curve for the result and one for each rival."""
    for at, (result, colour) in enumerate(zip(view.results, COLOURS, strict=False)):
        name = result.problem.spec.family.name
        label = plain(f"{name} predictive" if view.is_posterior else name)
        size = 0.55 if at else 1.1  # thinner and on top, so that one which coincides with the first still shows
        axes.plot(x, of(result), color=colour, label=label, zorder=3, lw=width * size, ms=5 * size, **style)


def histogram(
    axes: Axes, x: np.ndarray, weights: np.ndarray | None, discrete: bool = False, label: str = "data", modes: int = 1
) -> np.ndarray:
    """Draw bars whose area is their share of all rows, and return their edges. The axis may become logarithmic."""
    values, below = tally(x, weights)
    n = below[-1]
    first, middle, third, top = values[np.searchsorted(below[1:], n * np.array([0.25, 0.5, 0.75, 0.995]))]
    is_log = not discrete and is_skewed(values[0], middle, top)
    if is_log:
        values, first, third = np.log10(values), np.log10(first), np.log10(third)
    edges, width = _bins(values, first, third, max(n, len(values)) * modes**3, discrete)
    places = np.append(np.searchsorted(values, edges[:-1]), np.searchsorted(values, edges[-1], "right"))
    shares = np.diff(below[places]) / n
    hidden = 1 - shares.sum()
    if hidden > 1e-9:
        label += f" ({100 * hidden:.2g}% lie beyond the axis)"
    edges = 10**edges if is_log else edges
    heights = shares if discrete else shares / width
    axes.bar(edges[:-1], heights, np.diff(edges), align="edge", color=PALE, edgecolor="white", lw=0.5, label=label)
    axes.set_ylabel("probability" if discrete else "density per decade" if is_log else "density")
    axes.set_ylim(0, 1.3 * heights.max())
    logarithmic(axes, x=is_log)
    return edges


def _bins(values: np.ndarray, first: float, third: float, n: float, discrete: bool) -> tuple[np.ndarray, float]:
    """Return the edges and the width of bars for sorted, distinct values with these quartiles.

    The width is Freedman and Diaconis's (1981). Values beyond the `FENCE` are left out.
    """
    spread = third - first or np.ptp(values) or 1.0
    reach = max(FENCE * spread, MOST_BARS / 2 if discrete else 0)
    shown = values[np.searchsorted(values, first - reach) : np.searchsorted(values, third + reach, "right")]
    low = shown[0]
    span = shown[-1] - low or spread
    width = span / np.clip(np.ceil(span / (2 * spread) * np.cbrt(n)), 6, MOST_BARS)
    step = 1 if discrete else np.diff(shown).min(initial=span)
    places = (shown - low) / step
    is_rounded = step > width / 8 and np.allclose(places, places.round(), rtol=0, atol=0.01)
    if not (discrete or is_rounded):
        high = shown[-1] if len(shown) > 1 else low + span
        return np.linspace(low, high, round(span / width) + 1), width
    # Each bar must hold the same number of the values that rounded data can take.
    width = step * (1 if discrete and span < MOST_BARS else np.ceil(width / step))
    return low - step / 2 + width * np.arange(np.ceil((span + step / 2) / width) + 1), width


def heights(axes: Axes, pdf: Callable[[np.ndarray], Numbers], edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A density in the units of a histogram. The axes grow to hold it, unless it is a spike."""
    is_log = axes.get_xscale() == "log"
    low, high = np.log(edges[[0, -1]]) if is_log else edges[[0, -1]]
    x = low + (high - low) * np.linspace(-0.03, 1.03, POINTS)
    x = np.exp(x) if is_log else x
    y = np.asarray(pdf(x)) * (x * np.log(10) if is_log else 1)
    axes.set_ylim(0, max(axes.get_ylim()[1], 1.08 * np.sort(y[np.isfinite(y)])[-6:][:1].sum()))
    return x, y


def density(canvas: Canvas, view: View) -> None:
    """Draw a histogram with the model's density. Where rows differ in theirs, the curve is their average."""
    title = "Probabilities" if view.discrete else "Density"
    if view.is_truncated:
        title += ", as truncated"
    if view.is_conditional:
        title += ", averaged over the rows"
    rows, has_zeros = view.rows, view.family.support.atom == 0
    if has_zeros:  # which have a probability, and no density
        rows = rows.where(rows["x"] > 0)
        title += f", without the {1 - rows.n.sum() / view.rows.n.sum():.0%} at 0"
    axes = canvas.panel(title, view.name)
    modes = min(len(view.family.components or [view.family]), 3)  # each needs its own bars
    edges = histogram(axes, rows["x"], rows.columns.get("w"), view.discrete, modes=modes)

    def averaged(result: Result, method: str, x: np.ndarray) -> np.ndarray:
        seen = view.as_seen(result)
        values = getattr(seen, method)(x[:, None]).mean(axis=1)
        return np.where(x > 0, values, np.nan) / np.mean(seen.sf(0)) if has_zeros else values

    if not view.discrete:
        x = heights(axes, np.zeros_like, edges)[0]
        _lines(axes, view, x, lambda result: heights(axes, lambda x: averaged(result, "pdf", x), edges)[1])
        return
    x, is_single = (edges[1:] + edges[:-1]) / 2, edges[1] - edges[0] == 1
    _lines(
        axes,
        view,
        x,
        lambda r: averaged(r, "pdf", x) if is_single else np.diff(averaged(r, "cdf", edges)),
        marker="o",
        width=1,
    )
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    axes.autoscale(axis="y")


def _condition(view: View) -> str:
    ends = (("above", view.empirical.low), ("up to", view.empirical.high))
    return "".join(f", {word} {0 if end == just_below(0) else end:.4g}" for word, end in ends if np.isfinite(end))


def cdf(canvas: Canvas, view: View) -> None:
    """Draw the data's distribution function and the model's."""
    _steps(canvas.panel(f"Distribution function{_condition(view)}", view.name, "probability at or below"), view, "cdf")


def tail(canvas: Canvas, view: View) -> None:
    """Draw the upper tail of the data and of the model, on a logarithmic axis."""
    axes, left = canvas.panel(f"Upper tail{_condition(view)}", view.name, "probability above"), 1 - view.empirical.after
    _steps(axes, view, "sf")
    axes.set_ylim(np.min(left, where=left > 1e-12, initial=0.5) / 5, 1.3)
    logarithmic(axes, y=True)


def _steps(axes: Axes, view: View, method: str) -> None:
    """Draw the data's steps and the models' curves. `method` is "cdf" or "sf"."""
    found = view.empirical
    x, y = np.ravel([found.start, found.x], "F"), np.ravel([found.before, found.after], "F")
    x, y = np.append(x, max([found.end, *x[-1:]])), np.append(y, y[-1:].sum())
    axes.plot(x, y if method == "cdf" else 1 - y, color=INK, linewidth=1.1, label=found.name, zorder=4)
    if len(running := view.censoring_times):
        reached = np.append(0, found.after)[np.searchsorted(found.x, running, "right")]
        heights = reached if method == "cdf" else 1 - reached
        dots(axes, running, heights, INK, "|", markersize=8, markeredgewidth=1, label="censored", zorder=4)
    is_log = not view.discrete and is_skewed(x[0], x[np.searchsorted(y[:-1], y[-1] / 2)], x[-1])
    margin = 0.04 * (x[-1] - x[0] or abs(x[0]) or 1)
    grid = (
        np.geomspace(x[0] / 1.3, x[-1] * 1.3, POINTS) if is_log else np.linspace(x[0] - margin, x[-1] + margin, POINTS)
    )
    grid = np.unique(np.floor(np.append(grid, x)) if view.discrete else np.append(grid, x))
    _lines(
        axes,
        view,
        grid,
        lambda result: getattr(view.within(view.model(result), found.low, found.high), method)(grid),
        drawstyle="steps-post" if view.discrete and np.ptp(grid) < POINTS else "default",
    )
    logarithmic(axes, x=is_log)


def qq(canvas: Canvas, view: View, level: float = 0.95) -> None:
    """Draw a Q-Q plot: of the values if they share a continuous distribution, and otherwise of their residuals."""
    if not (view.is_conditional or view.discrete):
        found, axes = view.empirical, canvas.panel(f"Q-Q{_condition(view)}", f"{view.family.name} quantile", view.name)
        return _quantiles(axes, found, view.within(view.model(view.result), found.low, found.high), level)
    rows, censored = view.few, {}
    if "event" in rows.columns and not view.discrete:  # drawing censored residuals at random would flatter the model
        rows, censored = rows.replacing(event=None), {"event": rows["event"]}
    return scores(canvas, f"Q-Q of residuals{view.sampled}", "quantile residual", view.residuals(rows), level, censored)


def scores(canvas: Canvas, title: str, name: str, z: np.ndarray, level: float, more: dict[str, np.ndarray]) -> None:
    """Draw a Q-Q plot of values that should be standard normal. `more` has their censoring."""
    rows = Rows.single({"x": z, **more}, len(z)).where(np.isfinite(z))
    _quantiles(canvas.panel(title, "normal quantile", name), empirical(rows, normal.support), normal(0, 1), level)


def _quantiles(axes: Axes, found: Empirical, model: Distribution, level: float) -> None:
    """Draw the data's quantiles against the model's, with a band for each point."""
    x, p, size = found.points()
    expected = np.asarray(model.quantile(p))
    is_finite = expected < np.inf  # the model may say that fewer ever fail
    x, p, expected, size = x[is_finite], p[is_finite], expected[is_finite], np.broadcast_to(size, p.shape)[is_finite]
    dots(axes, expected, x, label=found.name, zorder=3)
    axes.plot(expected, expected, color=BLUE, linewidth=1.3)
    is_log = len(x) > 0 and is_skewed(min(x[0], expected[0]), np.median(x), max(x[-1], expected[-1]))
    logarithmic(axes, is_log, is_log)
    if len(x) and np.isfinite(size).all():  # the i-th of n uniform values is Beta(i, n + 1 − i)
        ends = scipy.special.betaincinv(p * size + 0.5, (1 - p) * size + 0.5, 0.5 + level * np.array([[-0.5], [0.5]]))
        band(axes, expected, model.quantile(ends), f"{100 * level:g}% band for each point", room=0.2)


def positions(view: View) -> tuple[np.ndarray, np.ndarray, str]:
    """The data's values, probabilities and label. The model fills in the share that truncation hides."""
    x, seen, _ = view.empirical.points()
    low, high = np.asarray(view.model(view.result).cdf([view.empirical.low, view.empirical.high]))
    label = f"{view.empirical.name}, allowing for truncation" if view.is_truncated else view.empirical.name
    return x, low + seen * (high - low), label


def quantile_intervals(view: View, p: np.ndarray, level: float) -> tuple[ArrayLike, str]:
    """Return the intervals of these quantiles, and their label."""
    ends = view.interval(lambda d: d.quantile(p), level)
    label = f"{100 * level:g}% interval"
    return np.array(ends), f"{label} of {view.family.name}" if len(view.results) > 1 else label


def return_levels(canvas: Canvas, view: View, level: float = 0.95, longest: float | None = None) -> None:
    """Draw the level that is exceeded once in so many observations, for periods up to `longest`."""
    longest = max(200, 4 * view.rows.n[0]) if longest is None else longest
    if not (isinstance(longest, int | float | np.number) and 2 <= longest <= 1e12):
        raise DataError(f"longest is {longest!r}; it must be a return period from 2 to 1e12.")
    axes = canvas.panel("Return levels", "return period, in observations", view.name)
    periods = 1 + np.geomspace(0.05, longest - 1, 24)
    x, p, label = positions(view)
    dots(axes, 1 / (1 - p[p > 0.04]), x[p > 0.04], label=label, zorder=4)
    _lines(axes, view, periods, lambda result: view.model(result).quantile(1 - 1 / periods))
    median = np.asarray(view.model(view.result).quantile(0.5)).item()
    logarithmic(axes, x=True, y=is_skewed(axes.dataLim.y0, median, axes.dataLim.y1))
    band(axes, periods, *quantile_intervals(view, 1 - 1 / periods, level))
