"""The scales on which the profiles of a marginal likelihood are about quadratic, as functions of its outer point."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.typing import Floats

if TYPE_CHECKING:
    from thetahat.models.marginal.objective import MarginalObjective
    from thetahat.models.marginal.spreads import Spread

FURTHEST = 12.0  # on a logarithmic scale, beyond which an end counts as open
STEP = 1e-6  # in an outer coordinate


class Scale(ABC):
    """A rising function of one parameter. Its values are *positions*."""

    is_unitless = True

    @abstractmethod
    def at(self, outer: Floats) -> tuple[float, Floats]:
        """Return the position at an outer point, and its gradient."""

    @abstractmethod
    def value(self, position: float) -> float:
        """Return the parameter at a position."""

    def room(self, position: float, side: float) -> float:
        """Return how far an end may lie above a position, or with a negative `side` below it."""
        return FURTHEST if self.is_unitless else np.inf

    def curvature(self, outer: Floats) -> Floats:
        """Return the position's Hessian, as far as a search needs it."""
        return np.zeros((len(outer), len(outer)))

    @property
    def correlated(self) -> tuple[str, ...]:
        """The names of the two standard deviations, if the parameter is their effects' correlation."""
        return ()


@dataclass(eq=False)
class _OfModel(Scale):
    """A parameter of the regression itself, or its logarithm or logit if its range has one end or two."""

    objective: MarginalObjective
    place: int
    least: float
    most: float

    def __post_init__(self) -> None:
        self.is_unitless = bool(np.isfinite(self.least))

    def at(self, outer: Floats) -> tuple[float, Floats]:
        values, jacobian = self.objective.report(outer[None])
        value, gradient = values[0, self.place], jacobian[0, self.place]
        if self.least == -np.inf:
            return value, gradient
        above, below = value - self.least, self.most - value
        if self.most == np.inf:
            return np.log(above), gradient / above
        return np.log(above / below), gradient * (1 / above + 1 / below)

    def value(self, position: float) -> float:
        if self.least == -np.inf:
            return position
        if self.most == np.inf:
            return float(self.least + np.exp(position))
        return float(self.least + (self.most - self.least) * scipy.special.expit(position))


@dataclass(eq=False)
class _OfSpread(Scale):
    """One of a spread's parameters, which depends on just the outer coordinates in `span`."""

    spread: Spread
    span: slice
    place: int  # among the spread's names

    def _reported(self, outer: Floats) -> tuple[float, Floats]:
        values, jacobian = self.spread.report(outer[self.span])
        gradient = np.zeros(len(outer))
        gradient[self.span] = jacobian[self.place]
        return values[self.place], gradient

    def curvature(self, outer: Floats) -> Floats:
        hessian, (_, gradient) = super().curvature(outer), self.at(outer)
        for place in range(self.span.start, self.span.stop):
            moved = outer.copy()
            moved[place] += np.copysign(STEP, outer[place])  # away from 0, where a standard deviation has a corner
            hessian[place] = (self.at(moved)[1] - gradient) / (moved[place] - outer[place])
        return (hessian + hessian.T) / 2


@dataclass(eq=False)
class _OfSd(_OfSpread):
    """The inverse sinh of a standard deviation in some `unit`: linear near 0, and then logarithmic."""

    unit: float

    def at(self, outer: Floats) -> tuple[float, Floats]:
        sd, gradient = self._reported(outer)
        return np.arcsinh(sd / self.unit), gradient / np.hypot(sd, self.unit)

    def value(self, position: float) -> float:
        return float(self.unit * np.sinh(max(position, 0)))

    def room(self, position: float, side: float) -> float:
        return FURTHEST if side > 0 else position


class _OfCorrelation(_OfSpread):
    """The inverse sine of a correlation, which nears its ends as a standard deviation nears 0."""

    def at(self, outer: Floats) -> tuple[float, Floats]:
        correlation, gradient = self._reported(outer)
        return np.arcsin(correlation), gradient / np.sqrt(max(1 - correlation**2, 1e-15))

    def value(self, position: float) -> float:
        return float(np.sin(np.clip(position, -np.pi / 2, np.pi / 2)))

    def room(self, position: float, side: float) -> float:
        return np.pi / 2 - side * position

    @property
    def correlated(self) -> tuple[str, ...]:
        return tuple(self.spread.names[side[self.place - self.spread.width]] for side in self.spread.pairs)


def scale_of(objective: MarginalObjective, name: str, least: float, most: float) -> Scale:
    """Return the scale of a parameter with this range."""
    split = objective.integral.split
    for spread, span in zip(split.spreads, split.spans, strict=True):
        if name in spread.names[spread.width :]:
            return _OfCorrelation(spread, span, spread.names.index(name))
        if name in spread.names:
            place = spread.names.index(name)
            at_noise, _ = spread.report(spread.coordinates(np.eye(spread.width)))
            return _OfSd(spread, span, place, at_noise[place])
    return _OfModel(objective, objective.names.index(name), least, most)
