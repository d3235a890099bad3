"""Contrasts: weighted sums of one regression's coefficients, which take the routes that a single coefficient does."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from thetahat.errors import DataError
from thetahat.inference import targets
from thetahat.inference.intervals.questions import Question, as_table
from thetahat.typing import Bools, Floats, Ints, Label

if TYPE_CHECKING:
    from thetahat.models.likelihood import Likelihood
    from thetahat.models.problem import Problem
    from thetahat.optimize.estimates import Estimates

Key = TypeVar("Key", bound=Label)


@dataclass
class Contrasts(Question):
    """P sums of the coefficients `summed`, with (P, summed) `weights`. Each goes by the name of one of those."""

    summed: list[str] = field(kw_only=True)
    weights: Floats = field(kw_only=True)

    @classmethod
    def of(cls, group: int, summed: list[str], weights: Floats) -> Contrasts:
        """Return some contrasts in one group."""
        return cls(np.full(len(weights), group), summed[:1] * len(weights), summed=summed, weights=weights)

    @property
    def is_of_parameters(self) -> bool:
        return False

    def read(self, problem: Problem, estimates: Estimates, groups: Ints) -> Floats:
        coefficients = as_table({name: estimates.params[name] for name in self.summed})
        return np.vecdot(coefficients[groups], self.weights)

    def errors(self, estimates: Estimates) -> Floats:
        places = self._places(estimates)
        cov = estimates.cov(int(self.groups[0]))[np.ix_(places, places)]
        return np.sqrt(np.vecdot(self.weights @ cov, self.weights))

    def only(self, chosen: Bools) -> Contrasts:
        return Contrasts.of(int(self.groups[0]), self.summed, self.weights[chosen])

    def target(self, model: Likelihood, maxima: Floats, estimates: Estimates) -> targets.Target:
        return _ContrastTarget(model, self.groups, self._places(estimates), self.weights, maxima)

    def _places(self, estimates: Estimates) -> Ints:
        return Question(self.groups, self.summed).places(estimates)


class _ContrastTarget(targets.CoefficientTarget):
    """Like a coefficient, a contrast is linear in the coordinates."""

    def __init__(self, model: Likelihood, groups: Ints, places: Ints, weights: Floats, maxima: Floats) -> None:
        super().__init__(model, np.full(len(places), groups[0]), places, maxima)
        self.groups = groups
        self.slopes = weights @ self.slopes
        self.jacobian = self.slopes[:, None]
        self._weights = weights

    def value(self, points: Floats) -> Floats:
        values = self.model.values(points.reshape(-1, points.shape[-1]))[:, self._places]
        return np.vecdot(values.reshape(*points.shape[:-1], -1), self._weights)


def checked_weights(weights: Mapping[Key, float], example: str) -> dict[Key, float]:
    """Return the weights that are not 0, or raise a `DataError`."""
    if not isinstance(weights, Mapping):
        raise DataError(f"A contrast is a dict of weights, such as {example}.")
    for key, weight in weights.items():
        if not (isinstance(weight, int | float | np.integer | np.floating) and np.isfinite(weight)):
            raise DataError(f"The weight of {key!r} is {weight!r}; it must be a finite number.")
    if not any(weights.values()):
        raise DataError(f"A contrast needs a weight that is not 0, as in {example}.")
    return {key: float(weight) for key, weight in weights.items() if weight}
