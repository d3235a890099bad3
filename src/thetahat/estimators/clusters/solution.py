"""One group's maximum, and how it reads as the parameters that users see."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from thetahat.estimators.clusters.ascent import Peak
from thetahat.estimators.clusters.model import Model
from thetahat.estimators.clusters.sources import Frame, Source
from thetahat.estimators.direct.student import NORMAL_DF
from thetahat.families.mixtures.clusters.slots import Slot
from thetahat.optimize.estimates import Status
from thetahat.typing import Floats

POWERS = {"means": 1, "covs": 2, "loadings": 1, "noise": 2}  # of the data's unit, in each parameter that has one


@dataclass(eq=False)
class Solution:
    """The verdict on one group, with its maximum if it has one.

    Attributes:
        order: For each component as it is reported, its place in the peak's run. Spare components are left out.
        unestimated: How many of the nominal parameters shrinkage has spared.
    """

    model: Model
    frame: Frame
    source: Source
    status: Status
    message: str = ""
    peak: Peak | None = None
    order: tuple[int, ...] = ()
    loglik: float = np.nan
    unestimated: float = 0.0

    def has(self, slot: Slot) -> bool:
        """Return whether the parameter has an estimate, as those of a spare component have not."""
        return slot.component < len(self.order)

    def in_frame(self, slot: Slot) -> Floats:
        """Return the estimate of a parameter that has one, as it was fitted."""
        assert self.peak is not None
        run = self.peak.run
        values = run.extras[slot.role] if slot.role in run.extras else getattr(run, slot.role)
        return np.asarray(values[0, self.order[slot.component]])

    def unit_of(self, slot: Slot) -> float:
        """Return what takes a parameter from the frame to the data's units."""
        return float(np.float64(self.frame.unit) ** POWERS.get(slot.role, 0))

    def value(self, slot: Slot) -> Floats:
        """Return the estimate of a parameter in the data's units."""
        if not self.has(slot):
            return np.full(slot.shape, 0.0 if self.order and slot.role == "weights" else np.nan)
        value = self.in_frame(slot) * self.unit_of(slot)
        if slot.role == "df":
            return np.where(value < NORMAL_DF, value, np.inf)
        return value + self.frame.origin if slot.role == "means" else value


def in_order(peak: Peak, exchangeable: list[list[int]]) -> tuple[int, ...]:
    """Return `Solution.order`: by the mean of the first column, then by the other columns', and then by size."""
    run = peak.run
    order, keys = np.arange(run.size), np.vstack([run.log_sizes()[0], run.means[0].T[::-1]])
    for members in exchangeable:
        present = np.array([j for j in members if j < run.size], int)
        order[present] = present[np.lexsort(keys[:, present])]
    return tuple(order.tolist())
