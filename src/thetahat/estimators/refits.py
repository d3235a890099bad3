"""Fits one group with random effects again, by the criteria that its intervals and its effects' errors rest on."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from thetahat.models.effects.adjusted import Adjusted, off_zero
from thetahat.models.effects.rows import Summary
from thetahat.models.marginal.making import integral_of
from thetahat.models.marginal.objective import MarginalObjective
from thetahat.optimize.marginal.search import climb
from thetahat.optimize.marginal.summary import solution_at
from thetahat.typing import Floats

if TYPE_CHECKING:
    from thetahat.estimators.with_effects import Branch
    from thetahat.models.marginal.results import Optimum

ADJUSTED_START = 0.7  # the least coordinate of a spread, from which the adjusted likelihood is climbed


@dataclass(eq=False)
class Refitter:
    """One group's marginal likelihood, made again from where its search ended. It needs the rows."""

    branch: Branch
    group: int

    @property
    def _optimum(self) -> Optimum:
        optimum = self.branch.fit(self.group).optimum
        assert optimum is not None
        return optimum

    def _objective(self, is_restricted: bool) -> MarginalObjective:
        model, (split, outer) = self.branch.model, self._optimum
        nodes = self.branch.fit(self.group).nodes
        return MarginalObjective(model, integral_of(model, self.group, split, outer if is_restricted else None, nodes))

    @cached_property
    def reported_maximum(self) -> tuple[MarginalObjective, Floats]:
        """The objective that was maximized, and its outer point."""
        return self._objective(self.branch.fit(self.group).is_restricted), self._optimum.outer

    @cached_property
    def restricted_maximum(self) -> tuple[MarginalObjective, Floats]:
        """The same by REML. Should that have no peak, the reported one stands in."""
        if self.branch.fit(self.group).is_restricted:
            return self.reported_maximum
        split, outer = self._optimum
        found = climb(self.branch.model, self.group, self._objective(True).integral, split.off_zero(outer))
        return (found.objective, found.outer) if found.is_peak else self.reported_maximum

    def restricted(self) -> Summary:
        """Return the fit by REML."""
        return _summary(*self.restricted_maximum)

    def adjusted(self) -> Summary:
        """Return the fit by REML under the penalty of `Adjusted`, which has no spread at 0."""
        objective, outer = self.restricted_maximum
        start, _ = off_zero(objective.integral.split, outer, ADJUSTED_START)
        found = climb(self.branch.model, self.group, Adjusted(objective.integral, outer), start)
        if found.is_peak:
            return _summary(found.objective, found.outer, found.information)
        return _summary(objective, start)._replace(cov=self.restricted().cov)

    def off_zero(self, restricted: Summary) -> tuple[Summary, list[Floats]]:
        """Return the fit by REML with any spread of 0 moved a little off it, and the shares that `off_zero` gives."""
        objective, outer = self.restricted_maximum
        moved, shares = off_zero(objective.integral.split, outer)
        if np.array_equal(moved, outer):
            return restricted, shares
        return _summary(objective, moved)._replace(cov=restricted.cov), shares


def _summary(objective: MarginalObjective, outer: Floats, information: Floats | None = None) -> Summary:
    solution = solution_at(objective, outer, information)
    return Summary(objective.names, solution.values, solution.cov, solution.fit)
