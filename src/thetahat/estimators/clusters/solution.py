"""One group's maximum, and how it reads as the parameters that users see."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thetahat.estimators.clusters.ascent import Peak
from thetahat.estimators.clusters.model import Model, Role
from thetahat.estimators.clusters.sources import Frame, Source
from thetahat.estimators.direct.student import NORMAL_DF
from thetahat.families.mixtures.components import WEIGHT, Components
from thetahat.optimize.estimates import Status
from thetahat.typing import Floats, Ints

ROLES: dict[str, Role] = {
    WEIGHT: "weights",
    "df": "df",
    "mean": "means",
    "loc": "means",
    "cov": "covs",
    "scatter": "covs",
    "sd": "covs",
}
POWERS = {"means": 1, "covs": 2, "loadings": 1, "noise": 2}  # of the data's unit, in each parameter that has one


class Slot(NamedTuple):
    """One reported parameter."""

    title: str  # such as "mean_2"
    role: str  # a `Role`, or the name of one of the structure's own parameters
    component: int  # 0 if it is shared
    shape: tuple[int, ...]

    @property
    def entries(self) -> tuple[Ints, ...] | tuple[()]:
        """The index that takes its distinct entries from one value. A covariance counts by its lower triangle."""
        return np.tril_indices(self.shape[0]) if self.role == "covs" else ()

    @property
    def size(self) -> int:
        """The number of its distinct entries."""
        return self.shape[0] * (self.shape[0] + 1) // 2 if self.role == "covs" else int(np.prod(self.shape))


def slots_of(components: Components, titles: list[str], shapes: dict[str, tuple[int, ...]]) -> list[Slot]:
    """Return the slots of these parameters. `shapes` has each one's shape, by its name without a number."""
    slots = []
    for title in titles:
        name, _, number = (title, "", "1") if title in components.shared else title.rpartition("_")
        role = ROLES.get(name, name)
        slots.append(Slot(title, role, int(number) - 1, shapes[name]))
    return slots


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
        return (run.extras[slot.role] if slot.role in run.extras else getattr(run, slot.role))[
            0, self.order[slot.component]
        ]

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
