"""The curves of a fit's smooths, each with its band."""

from itertools import groupby, islice

import numpy as np
from matplotlib.axes import Axes

from thetahat.inference.effects.intervals import MarginalIntervals
from thetahat.inference.intervals import tail_shares
from thetahat.inference.shrunk_terms import Band, bands, shrinkage_of
from thetahat.models.penalties import SMOOTH
from thetahat.report.plots.canvas import COLOURS, GREY, Canvas, band, plain
from thetahat.report.plots.parameters import MOST_PANELS
from thetahat.report.plots.view import View

POINTS, MOST_TICKS = 201, 400


def has_smooths(view: View) -> bool:
    """Return whether the view is of one fit, which has a smooth."""
    return len(view.results) == 1 and any(term.kind == SMOOTH for term in view.problem.shrunk_terms)


def smooths(canvas: Canvas, view: View, level: float = 0.95) -> None:
    """Draw a panel for each smooth. The curves of a factor's levels share one, as far as the colours go."""
    intervals = view.fit.intervals
    assert isinstance(intervals, MarginalIntervals)
    found = bands(intervals.uncertainty(view.index), tail_shares(level, "both"), POINTS)
    of_smooths = (list(own) for _, own in groupby(found, lambda each: (each.param, each.curve.smooth.name)))
    panels = (own[first : first + len(COLOURS)] for own in of_smooths for first in range(0, len(own), len(COLOURS)))
    for own in islice(panels, MOST_PANELS):
        _panel(canvas, view, own, level)


def _panel(canvas: Canvas, view: View, curves: list[Band], level: float) -> None:
    param, smooth = curves[0].param, curves[0].curve.smooth
    shrinkage = shrinkage_of(view.problem, view.fit.estimates)
    edf = [f"edf {shrinkage[f'{param}:{each.curve.name}'].edf[view.index]:.1f}" for each in curves]
    link, is_alone = view.problem.spec.shown_links[param], curves[0].curve.name == smooth.name
    effect = f"effect on {param}" if link == "identity" else f"effect on {link}({param})"
    if is_alone and smooth.by is not None:
        effect += f", for each unit of {smooth.by}"
    axes = canvas.panel(f"{smooth.name}, {edf[0]}" if is_alone else smooth.name, smooth.x, effect)
    axes.axhline(0, color=GREY, linewidth=1, zorder=0)
    for each, own_edf, colour in zip(curves, edf, COLOURS, strict=False):
        label = "" if is_alone else f"{each.curve.name.removeprefix(smooth.name)[1:-1]}, {own_edf}"
        axes.plot(each.x, each.estimate, color=colour, linewidth=2, label=plain(label, 32), zorder=3)
    axes.update_datalim([(each.x[0], np.median(end)) for each in curves for end in (each.low, each.high)])
    for at, (each, colour) in enumerate(zip(curves, COLOURS, strict=False)):
        band(axes, each.x, (each.low, each.high), "" if at else f"{100 * level:g}% band", colour)
    _rug(axes, view, curves[0])


def _rug(axes: Axes, view: View, curve: Band) -> None:
    """Mark along the axis where some of the rows lie."""
    assert view.problem.covariates is not None
    splines = view.problem.covariates.designs[curve.param].splines
    spline = next(each for each in splines if curve.curve.places[0] in each.places)
    x = np.unique(spline.splines.wrapped(spline.x[view.few["row"].astype(np.intp)]))
    x = x[:: 1 + len(x) // MOST_TICKS]
    axes.vlines(x, 0, 0.025, transform=axes.get_xaxis_transform(), color=GREY, linewidth=0.6)
