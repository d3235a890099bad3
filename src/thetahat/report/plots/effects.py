"""The random effects of a fit, level by level."""

import numpy as np
import scipy

from thetahat.inference.effects.intervals import MarginalIntervals
from thetahat.inference.effects.table import effect_columns
from thetahat.inference.intervals import tail_shares
from thetahat.report.plots.canvas import BLUE, GREY, Canvas, dots
from thetahat.report.plots.parameters import MOST_LINES, MOST_PANELS, forest
from thetahat.report.plots.view import View

MOST_DOTS = 300


def effects(canvas: Canvas, view: View, level: float = 0.95) -> None:
    """Draw each effect's estimates in order, with their intervals. Many levels stand against their normal scores."""
    intervals = view.fit.intervals
    assert isinstance(intervals, MarginalIntervals)
    tables = effect_columns(intervals.uncertainty(view.index), tail_shares(level, "both"))
    for table, _ in zip(tables, range(MOST_PANELS), strict=False):
        order = np.argsort(-table["estimate"], kind="stable")
        title = f"Effects of {table['factor'][0]}, with {100 * level:g}% intervals"
        label = f"{table['parameter'][0]}: {table['effect'][0]}"
        if len(order) <= MOST_LINES:
            axes = canvas.panel(title, label)
            levels = [":".join(map(str, each)) if isinstance(each, tuple) else each for each in table["level"][order]]
            forest(axes, levels, *(table[name][order] for name in ("estimate", "low", "high")))
            axes.axvline(0, color=GREY, linewidth=1, zorder=0)
            continue
        ranks = np.unique(np.linspace(0, len(order) - 1, MOST_DOTS).round().astype(int))
        scores, drawn = -scipy.special.ndtri((ranks + 0.5) / len(order)), order[ranks]
        axes = canvas.panel(title, f"normal score among {len(order):,} levels", label)
        axes.vlines(scores, table["low"][drawn], table["high"][drawn], color=BLUE, alpha=0.3, linewidth=1)
        dots(axes, scores, table["estimate"][drawn], BLUE)
        axes.axhline(0, color=GREY, linewidth=1, zorder=0)
