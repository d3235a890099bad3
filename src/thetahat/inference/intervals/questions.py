"""`Question`: the quantities that an interval or a p-value is wanted for, in the one form that every method takes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.estimators import predictions
from thetahat.inference import entrywise, targets
from thetahat.models.regression import RegressionModel
from thetahat.typing import Bools, Floats, Ints, Objects

if TYPE_CHECKING:
    from thetahat.models.likelihood import Likelihood
    from thetahat.models.problem import Problem
    from thetahat.optimize.estimates import Estimates


class Bounds(NamedTuple):
    """A method's answer to a question."""

    values: Floats  # (probabilities, quantities)
    methods: Objects | str  # the method's name, for each quantity or for all


@dataclass
class Question:
    """P quantities, of which the i-th belongs to `groups[i]`. They are of one of three kinds.

    - Parameters: `names` has the name of each.
    - A `function` of one distribution, at each entry of the conditions `at`.
    - A `function` of the distributions of all the `joined_rows` of `at` together, which has P outputs.
    """

    groups: Ints
    names: list[str] | None = None
    function: entrywise.Function | None = None
    at: predictions.Conditions | None = None
    joined_rows: int = 0

    @property
    def conditions(self) -> predictions.Conditions:
        """The `at` of a question about a function."""
        assert self.at is not None
        return self.at

    @property
    def is_of_parameters(self) -> bool:
        """Whether the quantities are the named parameters themselves."""
        return self.names is not None

    def errors(self, estimates: Estimates) -> Floats:
        """Return the standard errors of quantities that are not functions of the distribution."""
        return as_table(estimates.se)[self.groups, self.places(estimates)]

    def read(self, problem: Problem, estimates: Estimates, groups: Ints) -> Floats:
        """Return the quantities under any estimates, whose `groups`, as (…, P), stand in for the question's.

        Refits, posterior draws and perturbed estimates are all held as the groups of one `Estimates`.
        """
        if self.function is None:
            return as_table(estimates.params)[groups, self.places(estimates)]
        if self.joined_rows:
            group_of_row = groups[..., :1].repeat(self.joined_rows, axis=-1)
            at = replace(self.conditions, groups=group_of_row, is_checked=True)
            return entrywise.row_by_row(self.function, predictions.univariate(problem, estimates, at))
        at = replace(self.conditions, groups=groups)
        return np.asarray(self.function(predictions.univariate(problem, estimates, at)))

    def value(self, problem: Problem, estimates: Estimates) -> Floats:
        """Return the P quantities under estimates of the question's own groups."""
        return self.read(problem, estimates, self.groups[None])[0]

    def only(self, chosen: Bools) -> Question:
        """Return the question about the quantities in a mask. Those of a function cannot be parted."""
        if chosen.all():
            return self
        assert self.names is not None
        return Question(self.groups[chosen], [name for name, is_in in zip(self.names, chosen, strict=True) if is_in])

    def are_coefficients(self, model: Likelihood) -> Bools:
        """Return which quantities are coefficients of a formula."""
        if self.names is None or not isinstance(model, RegressionModel):
            return np.zeros(len(self.groups), bool)
        of_linear_formulas = (title for name in model.bases for title in model.titles(name))
        coefficients = {*of_linear_formulas, *model.covariates.predictors.coefficients}
        return np.array([name in coefficients for name in self.names])

    def places(self, estimates: Estimates) -> Ints:
        """Return the position of each named parameter among the estimates."""
        positions = {name: at for at, name in enumerate(estimates.params)}
        return np.array([positions[name] for name in self.names or ()])

    def target(self, model: Likelihood, maxima: Floats, estimates: Estimates) -> targets.Target:
        """Return the quantities as functions of the model's coordinates. `maxima` has a point for every group."""
        if self.function is None:
            return targets.of_parameters(model, maxima, self.groups, self.places(estimates))
        if self.joined_rows:
            return targets.JoinedRowsTarget(model, self.groups, self.function, self.conditions, self.joined_rows)
        return targets.of_function(model, self.function, self.conditions, len(self.groups))


def as_table(by_name: Mapping[str, Floats]) -> Floats:
    """Return estimates or standard errors as one (groups, parameters) array."""
    return np.column_stack([*by_name.values()])
