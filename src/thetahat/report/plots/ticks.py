"""Tick labels that do not overprint, at whatever size a figure is drawn."""

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import FixedLocator, Formatter

FONT_SIZE = 9
CHARACTER, GAP = 0.64 * FONT_SIZE, 5  # in points
MATHEMATICS = 6  # characters; about the width of a power of ten


class Spaced(Formatter):
    """Another formatter's labels, thinned evenly until they have room."""

    def __init__(self, axis: Axis) -> None:
        self._inner, self._axis = axis.get_major_formatter(), axis

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self._inner(x, pos)

    def get_offset(self) -> str:
        return self._inner.get_offset()

    def format_ticks(self, values: list[float]) -> list[str]:
        labels, axes = self._inner.format_ticks(values), self._axis.axes
        scale = self._axis.get_transform()
        low, high = scale.transform(self._axis.get_view_interval())
        shares = (scale.transform(np.asarray(values, float)) - low) / (high - low)
        places = shares * axes.bbox.width * 72 / axes.figure.dpi
        widths = CHARACTER * np.array([MATHEMATICS if "$" in label else len(label) for label in labels])
        shown = np.flatnonzero((shares > -1e-6) & (shares < 1 + 1e-6))
        is_log = self._axis.get_scale() == "log"
        for step in range(1, len(shown) + 1):
            choices = [shown[first::step] for first in range(step)]
            kept = min(choices, key=lambda each: np.mean([_roughness(labels[at]) for at in each]))
            has_room = np.all(abs(np.diff(places[kept])) > (widths[kept][1:] + widths[kept][:-1]) / 2 + GAP)
            if has_room and not (is_log and step == 2 and len(shown) > 4):  # of 1, 2, 5, 10, every third is round
                return [label if at in kept else "" for at, label in enumerate(labels)]
        return labels


def _roughness(label: str) -> int:
    """Return the sum of the digits, which is least for round numbers."""
    return sum(int(each) for each in label if each.isdecimal())


def space_out(axis: Axis) -> None:
    """Keep a horizontal axis's numbers apart. Names, each of which is needed, are left as they are."""
    if not isinstance(axis.get_major_locator(), FixedLocator):
        axis.set_major_formatter(Spaced(axis))
