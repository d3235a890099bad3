"""Climbs one group's marginal likelihood: with a cheap Hessian first, and then with the exact one, which verifies."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.models.marginal.objective import MarginalObjective
from thetahat.models.objective import Packed, information, packed
from thetahat.optimize.newton import COARSE, Runs, maximize
from thetahat.optimize.search import is_false_peak
from thetahat.optimize.step import State
from thetahat.typing import Bools, Floats, Ints

if TYPE_CHECKING:
    from thetahat.models.marginal.integral import Evaluation, Integral
    from thetahat.models.marginal.split import Split
    from thetahat.models.regression import RegressionModel

VANISHED = 1e-4  # a spread's coordinate, which is about its ratio to the error of one level's effect
NEGLIGIBLE = 0.05  # the same in its standard errors
LAST_STEP = 1e-3  # with many rows. It is taken unchecked, and leaves a small share of itself.
NEAR = 0.1  # within which a quadrature's rise is taken from its gradients
FRESH_AFTER = 1.0  # how far the search may move before its rough Hessian is taken again
QUADRATURE_ERROR = {True: 1e-5, False: 2e-2}  # in standard errors, for few rows and for many


class Maximum(NamedTuple):
    """Where the search of one group ended. `run` has one entry, whose Hessian is the exact one."""

    objective: MarginalObjective
    run: Runs

    @property
    def outer(self) -> Floats:
        """The outer point. A spread that is best at 0 is exactly there."""
        return np.asarray(self.run.points[0])

    @property
    def is_peak(self) -> bool:
        return bool(self.run.is_peak[0])

    @property
    def information(self) -> Floats:
        """Minus the Hessian."""
        return information(self.run.sums[0], self.objective.size)


def climb(model: RegressionModel, group: int, integral: Integral, start: Floats | None = None) -> Maximum:
    """Return the maximum of an integral, by the first of its rules that a finer one agrees with."""
    start = integral.start() if start is None else start
    found = _climbed(MarginalObjective(model, integral), group, start)
    while (finer := found.objective.integral.refined()) is not None:
        if _agrees(finer, found):
            found = _as_seen_by(MarginalObjective(model, finer), found) if found.is_peak else found
            break
        is_near = found.is_peak or bool(found.run.is_stuck[0])
        found = _climbed(MarginalObjective(model, finer), group, found.outer if is_near else start)
    found.run.origins[0] = start
    if found.is_peak:
        found.outer[vanished(integral.split, found)] = 0
    return found


def _as_seen_by(objective: MarginalObjective, found: Maximum) -> Maximum:
    """Return the same peak, with the value and the Hessian of a finer rule."""
    return Maximum(objective, found.run._replace(sums=objective.sums(found.run.points, np.zeros(1, int))))


def _climbed(objective: MarginalObjective, group: int, start: Floats) -> Maximum:
    groups, n, reach = np.array([group]), objective.n, objective.reach
    precision = COARSE if objective.integral.is_cheap else LAST_STEP
    guide = Guide(objective.integral)
    run = maximize(guide.sums, start[None, None], groups, n, reach, objective.most_steps, precision).pick(0)
    if not (guide.is_exact or run.is_infeasible[0] or run.is_escaped[0]):
        run = maximize(objective.sums, run.points[None], groups, n, reach, objective.most_steps, precision).pick(0)
    if not run.is_peak[0] and objective.integral.nodes > 1:
        run.value[0] = objective.integral.value(run.points[0])
    if run.is_peak[0] and run.frail[0] and is_false_peak(objective, run, groups)[0]:
        run.state[0] = State.FLAT
    return Maximum(objective, run)


def _agrees(finer: Integral, found: Maximum) -> bool:
    """Return whether a finer rule would leave the estimates, or the reason why there are none, as they are."""
    if found.run.is_infeasible[0]:
        return True
    at, allowed = finer.evaluate(found.outer), QUADRATURE_ERROR[finer.is_cheap]
    if found.is_peak:
        return bool(at.value > -np.inf and at.gradient @ np.linalg.solve(found.information, at.gradient) < allowed**2)
    return not found.run.is_stuck[0] and bool(abs(at.value - found.run.value[0]) < allowed)


class Guide:
    """An integral's sums with its own Hessian, or else a rough one that symmetric rank-one updates keep in step."""

    def __init__(self, integral: Integral) -> None:
        self._integral = integral
        self.is_exact = True  # whether every Hessian so far was the integral's own
        self._fresh_at = self._outer = self._gradient = np.full(integral.split.size, np.inf)
        self._hessian = np.zeros((0, 0))
        self._visited: list[tuple[Floats, Evaluation]] = []

    def _in_step_with_gradients(self, outer: Floats, at: Evaluation) -> Evaluation:
        """Return a quadrature's value by the trapezoid rule from a point near by, if there is one.

        Its nodes move with the point, so its own value and gradient disagree by its error. That would stall the search.
        """
        if self._visited:
            near, there = min(self._visited, key=lambda visit: abs(visit[0] - outer).max())
            if abs(outer - near).max() < NEAR:
                at = at._replace(value=there.value + float((outer - near) @ (at.gradient + there.gradient)) / 2)
        self._visited.append((outer, at))
        return at

    def sums(self, points: Floats, groups: Ints) -> Packed:
        outer = points[0].copy()
        at = self._integral.evaluate(outer)
        if self._integral.nodes > 1 and at.value > -np.inf:
            at = self._in_step_with_gradients(outer, at)
        if at.hessian is not None:
            self.is_exact &= self._integral.has_exact_hessian or at.value == -np.inf
            return packed(at.value, at.gradient, at.hessian)[None]
        self.is_exact = False
        if abs(outer - self._fresh_at).max() > FRESH_AFTER:
            self._fresh_at, self._hessian = outer, self._integral.rough_hessian(outer, at)
        else:
            step = outer - self._outer
            surprise = at.gradient - self._gradient - self._hessian @ step
            if abs(surprise @ step) > 1e-3 * np.linalg.norm(surprise) * np.linalg.norm(step):
                self._hessian = self._hessian + np.outer(surprise, surprise) / (surprise @ step)
        self._outer, self._gradient = outer, at.gradient
        return packed(at.value, at.gradient, self._hessian)[None]


def vanished(split: Split, found: Maximum) -> Bools:
    """Return the outer coordinates of the spreads that are at 0, with their parts in later effects if those are too."""
    outer, is_zero = found.outer, np.zeros(split.size, bool)
    is_negligible = (abs(outer) < VANISHED) & (outer**2 * found.information.diagonal() < NEGLIGIBLE**2)
    for spread, span in zip(split.spreads, split.spans, strict=True):
        is_small = is_negligible[span]
        is_zero[span] = is_small & is_small[np.append(np.arange(spread.width), spread.pairs[0])]
    return is_zero
