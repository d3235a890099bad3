"""What is known of the parameters: profiles, posteriors, and estimates across groups."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np
import scipy
from matplotlib.axes import Axes

from thetahat.errors import DataError, unknown
from thetahat.inference.intervals import Question
from thetahat.report.entries import flattened
from thetahat.report.page import significant
from thetahat.report.plots import marginal
from thetahat.report.plots.canvas import BLUE, COLOURS, GREY, Canvas, dots, logarithmic, plain
from thetahat.report.plots.view import View
from thetahat.report.protocols import USABLE, Result, is_fit, is_posterior
from thetahat.typing import Floats, Label, Numbers

T = TypeVar("T")
MOST_PANELS, MOST_LINES = 9, 24
ROWS_FOR_PROFILE, DRAWS = 100_000, 20_000


def chosen(what: str, wanted: object, names: Sequence[T], most: int = MOST_PANELS) -> list[T]:
    """Return the one name or the list that the user wants, or else the first few."""
    if wanted is None:
        wanted = list(names[:most])
    listed: list = wanted if isinstance(wanted, list) else [wanted]
    for name in listed:
        if name not in names:
            raise unknown(what, name, names[:1000])
    if not listed:
        raise DataError(f"There is no {what} to draw.")
    return listed


def _free(result: Result, names: Iterable[str]) -> list[str]:
    return [name for name in names if name not in result.problem.spec.fixed]


def profile(canvas: Canvas, view: View, level: float = 0.95, of: object = None) -> None:
    """Draw each parameter's profile likelihood.

    It is traced by the ends of intervals of many levels, between which the signed root is nearly straight.
    """
    fit, cut = view.fit, scipy.special.ndtri(0.5 + level / 2)
    names, is_large = chosen("parameter", of, _free(fit, fit.params)), len(view.rows) > ROWS_FOR_PROFILE
    question, roots = Question(np.full(len(names), view.index), names), cut * np.arange(1, 8) / 5
    method = "wald" if is_large else "profile"
    ends = np.array([fit.intervals.answer(question, scipy.special.ndtr([-r, r]), method) for r in roots])
    roots, top = np.concatenate([-roots[::-1], [0], roots]), fit.intervals.fitted.params
    for at, name in enumerate(names):
        title = "Quadratic approximation to the profile" if is_large else "Profile likelihood"
        axes = canvas.panel("" if at else title, name, "log-likelihood, from its maximum")
        values = np.concatenate([ends[::-1, 0, at], [top[name][view.index]], ends[:, 1, at]])
        known = np.isfinite(values) & (np.append(np.inf, np.diff(values)) != 0) & (np.append(np.diff(values), 1) != 0)
        if known.sum() > 1:
            r = np.linspace(roots[known][0], roots[known][-1], 141)
            axes.plot(scipy.interpolate.pchip_interpolate(roots[known], values[known], r), -r * r / 2, color=BLUE, lw=2)
            logarithmic(axes, x=0 < 30 * values[known][0] < values[known][-1])
        low, high = ends[4, :, at]
        label = f"{100 * level:g}%: " + " to ".join(significant(end, (high - low) / 4, 4) for end in (low, high))
        axes.axhline(-cut * cut / 2, color=GREY, linestyle="--", linewidth=1, label=label)
        axes.set_xlim(axes.get_xlim())
        axes.axvspan(*np.clip([low, high], *axes.get_xlim()), color=BLUE, alpha=0.1, linewidth=0)


def prior(canvas: Canvas, view: View, of: object = None) -> None:
    """Draw each parameter's posterior as a histogram, with its prior."""
    posterior = view.result
    assert is_posterior(posterior)
    draws = posterior.draws(DRAWS, seed=0)
    each = flattened({name: draws[name] for name in _free(posterior, draws)}, view.problem.sample.labels, leading=1)
    for at, name in enumerate(chosen("parameter", of, list(each))):
        axes, before = canvas.panel("" if at else "Prior and posterior", name), posterior.priors.get(name)
        edges = marginal.histogram(axes, each[name], None, label="posterior")
        for bar in axes.patches:
            bar.set(facecolor=BLUE, alpha=0.45)
        if before is not None:
            label = plain(f"prior: {before!r}", 48)  # on this range, one that conflicts with the data looks vague too
            axes.plot(*marginal.heights(axes, before.pdf, edges), color=COLOURS[1], linewidth=2, label=label)
        elif name in posterior.priors:
            axes.plot([], [], " ", label="prior: improper or joint")


def forest(axes: Axes, labels: Sequence[Label], centre: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    """Draw a point and an interval for each label. An interval that the data cannot close runs to the edge."""
    y = np.arange(len(labels))
    axes.plot(centre, y, "o", color=BLUE, markersize=5)
    axes.update_datalim(np.column_stack([[*low, *high], [*y, *y]]))
    axes.autoscale_view()
    axes.set(xlim=axes.get_xlim(), ylim=(len(y) - 0.5, -0.5))
    axes.hlines(y, *np.clip([low, high], *axes.get_xlim()), color=BLUE, linewidth=1.5)
    axes.set_yticks(y, [plain(label, 24) for label in labels], fontsize=9 if len(y) < 18 else 7.5)
    for at in np.flatnonzero(~np.isfinite(centre)).tolist():
        text = "no estimate" if np.isnan(centre[at]) else f"{centre[at]:g}"
        axes.text(0.98, at, text, transform=axes.get_yaxis_transform(), ha="right", va="bottom", color=GREY, size=8)


def groups(canvas: Canvas, result: Result, level: float = 0.95, of: object = None) -> None:
    """Draw a line for each group. Many are dots against their size, which shows how much of the spread is noise."""
    sample = result.problem.sample
    assert sample.keys is not None
    if is_posterior(result):
        what, centres = "Posterior means", result.mean
    else:
        assert is_fit(result)
        what, centres = "Estimates", result.params
    is_usable = np.isin(result.status, USABLE)

    def entries(name: str, values: Numbers) -> dict[str, Floats]:
        each = flattened({name: values}, sample.labels, leading=1)
        return {title: np.where(is_usable, column, np.nan) for title, column in each.items()}

    owners = {title: name for name in _free(result, centres) for title in entries(name, centres[name])}
    for at, title in enumerate(chosen("parameter", of, list(owners))):
        name = owners[title]
        centre = entries(name, centres[name])[title]
        if len(centre) > MOST_LINES:
            _against_size(canvas, what, title, sample.rows.n, centre)
            continue
        axes = canvas.panel("" if at else f"{what} and {100 * level:g}% intervals", title)
        labels = [", ".join(map(str, key)) if isinstance(key, tuple) else key for key in sample.keys.listed]
        interval = result.interval(name, level)
        forest(axes, labels, centre, entries(name, interval.low)[title], entries(name, interval.high)[title])


def _against_size(canvas: Canvas, what: str, title: str, sizes: Floats, centre: Floats) -> None:
    known = np.isfinite(centre)
    axes = canvas.panel(f"{what} in {known.sum():,} of {len(centre):,} groups", "rows in the group", title)
    dots(axes, sizes[known], centre[known], BLUE)
    if known.any():
        x_is_skewed, y_is_skewed = (marginal.is_skewed(*np.quantile(v[known], [0, 0.5, 1])) for v in (sizes, centre))
        logarithmic(axes, x_is_skewed, y_is_skewed)
