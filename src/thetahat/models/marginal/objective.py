"""The marginal likelihood as the solver and the intervals see it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.models.coordinates import LINEAR_REACH
from thetahat.models.objective import Objective, Packed
from thetahat.typing import Floats, Ints

if TYPE_CHECKING:
    from thetahat.models.marginal.integral import Integral
    from thetahat.models.marginal.split import Split
    from thetahat.models.regression import RegressionModel

SPREAD_REACH = 30.0


class MarginalObjective(Objective):
    """One group's `Integral` in its few outer coordinates. Every point is taken to be of that group.

    The names are the model's, with each spread's after its parameter's coefficients. `report` shows the penalised
    coefficients at 0, since they are integrated out.
    """

    flat_advice = "Terms are collinear, or the data cannot tell the spreads apart. Drop or merge terms."
    most_steps = 100

    def __init__(self, model: RegressionModel, integral: Integral) -> None:
        self.model, self.integral = model, integral
        split = integral.split
        self.size, self.n = split.size, model.n
        self.is_bounded, self.advice = model.is_bounded, model.advice
        self.names = reported_names(model, split)
        places = {name: place for place, name in enumerate(self.names)}
        self.model_places = np.array([places[name] for name in model.names], int)
        self.spread_places = [np.array([places[name] for name in spread.names]) for spread in split.spreads]

        self.reach = np.full(self.size, LINEAR_REACH)
        for spread, span in zip(split.spreads, split.spans, strict=True):
            self.reach[span][: spread.width] = SPREAD_REACH
        self.reach[: split.free.shape[1]] = np.where(split.free != 0, model.reach[:, None], LINEAR_REACH).min(axis=0)

    def sums(self, points: Floats, groups: Ints) -> Packed:
        return np.array([self.integral.sums(point) for point in points])

    def starts(self, groups: Ints) -> Floats:
        return np.tile(self.integral.start(), (1, len(groups), 1))

    def report(self, points: Floats) -> tuple[Floats, Floats]:
        split = self.integral.split
        slopes = np.zeros((len(split.free), self.size))
        slopes[:, : split.free.shape[1]] = split.free
        each = [self.report_at(outer, split.point(outer), slopes) for outer in points]
        return np.array([values for values, _ in each]), np.array([jacobian for _, jacobian in each])

    def report_at(self, outer: Floats, point: Floats, slopes: Floats) -> tuple[Floats, Floats]:
        """Return one point's `report`, given the model's point and its slopes (k, n) in the outer coordinates.

        Any further columns of `slopes` are for other sources of variation, and are carried into the Jacobian.
        """
        split = self.integral.split
        values, jacobian = np.empty(len(self.names)), np.zeros((len(self.names), slopes.shape[1]))
        own_values, own_jacobian = self.model.report(point[None])
        values[self.model_places], jacobian[self.model_places] = own_values[0], own_jacobian[0] @ slopes
        for spread, span, places in zip(split.spreads, split.spans, self.spread_places, strict=True):
            values[places], jacobian[places, span] = spread.report(outer[span])
        return values, jacobian

    def causes(self, groups: Ints) -> np.ndarray:
        is_penalised = bool(self.integral.split.penalties)  # so that there may be more coefficients than rows
        return super().causes(groups) if is_penalised else self.model.causes(groups)


def reported_names(model: RegressionModel, split: Split) -> list[str]:
    """Return the model's names, with each spread's after its parameter's coefficients."""
    names: list[str] = []
    for param in model.coordinates.domains:
        names += model.titles(param)
        names += [name for spread in split.spreads if spread.param == param for name in spread.names]
    return names
