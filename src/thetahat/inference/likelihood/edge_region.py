"""Profile intervals and tests where the likelihood region is cut off by an edge, as under an identity link.

The ordinary search stalls at an edge. This is an interior-point method instead: both the edges and the rim of the
region are logarithmic barriers, which are made weaker step by step, as in optimize/edges.py.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.inference.likelihood.batched import apply, outer
from thetahat.inference.likelihood.optimum import Optimum, covariance
from thetahat.inference.targets import Jet, Target
from thetahat.models.objective import Objective, information, packed
from thetahat.optimize.newton import maximize
from thetahat.optimize.step import ESCAPED
from thetahat.typing import Bools, Floats, Ints

if TYPE_CHECKING:
    BarrierObjective = Callable[[float, Floats, Ints], Floats]  # of the barriers' strength, points and their problems

STRENGTHS = 10.0 ** -np.arange(6)  # of the barriers. An end is off by about the last one, in standard errors.
CENTRING = 0.1  # the barrier's strength at the centre, which is then at most this far below the maximum
TOUCHING = 1e-3  # an edge's push, beside the likelihood's, from which on the edge counts
FAR = 1e4  # standard errors, beyond which an end is open


class AtEdges(NamedTuple):
    """Ends or roots, and which of them were found against an edge."""

    values: Floats
    touches: Bools


class EdgeRegion:
    """The likelihood regions of a target's P quantities. Searches start near the maximum, but clear of the edges."""

    def __init__(self, model: Objective, optimum: Optimum, target: Target) -> None:
        self._model = model
        self._optimum = optimum
        self._target = target
        groups, which = np.unique(target.groups, return_inverse=True)
        runs = maximize(self._centring_sums, optimum.points[None, groups], groups, model.n, model.reach).pick(0)
        cov = covariance(information(runs.sums, model.size))[which]
        self._centres = runs.points[which]
        self._steps = target.steps(cov)
        gradient = target.jet(self._centres, self._steps).gradient
        self._errors = np.sqrt(np.vecdot(gradient, apply(cov, gradient)))

    def ends(self, estimates: Floats, radii: Floats, tail: float) -> AtEdges:
        """Return the low and high ends as (2, P).

        A quantity that an edge holds at its estimate has a log-likelihood that falls linearly from there. The `tail`
        probability is then exp(−r²/2), which gives Clopper and Pearson's bound for a cell without events.
        """
        low, high = self._end(-1, radii), self._end(1, radii)
        ends = np.array([low.values, high.values])
        is_held = abs(ends - estimates) < 1e-3 * self._errors
        for place, side in enumerate((-1, 1)):
            is_other_end_held = is_held[1 - place]
            if is_other_end_held.any():
                wider = self._end(side, np.maximum(radii, np.sqrt(-2 * np.log(tail))))
                ends[place] = np.where(is_other_end_held, wider.values, ends[place])
        touches = np.array([low.touches, high.touches]) | is_held.any(axis=0)
        return AtEdges(np.where(is_held, estimates, ends), touches)

    def roots_at_zero(self) -> AtEdges:
        """Return r with each coefficient held at 0."""
        points, _ = self._follow_path(self._zero_sums)
        groups = self._target.groups
        fall = self._optimum.loglik[groups] - self._optimum.sums(points, groups)[:, 0]
        remainder = self._value(points) / self._errors
        is_impossible = remainder**2 / STRENGTHS[-1] > 0.01  # the penalty could not bring it to 0
        is_at_maximum = fall < 10 * STRENGTHS[-1]
        roots = np.select([is_at_maximum, is_impossible], [0, np.inf], np.sqrt(2 * np.maximum(fall, 0)))
        return AtEdges(roots, self._touches(points))

    def _end(self, side: int, radii: Floats) -> AtEdges:
        points, has_escaped = self._follow_path(partial(self._end_sums, side, radii))
        change = self._value(points) - self._value(self._centres)
        is_open = has_escaped | (abs(change) > FAR * self._errors)
        is_lost = (points == self._centres).all(axis=1)
        ends = np.select([is_open, is_lost], [side * np.inf, np.nan], self._target.value(points))
        return AtEdges(ends, self._touches(points))

    def _follow_path(self, objective: BarrierObjective) -> tuple[Floats, Bools]:
        """Return where each problem ends as the barriers weaken, and whether it left for infinity."""
        points, count = self._centres.copy(), len(self._centres)
        has_escaped = np.zeros(count, bool)
        for strength in STRENGTHS:
            live, sums = np.flatnonzero(~has_escaped), partial(objective, strength)
            runs = maximize(sums, points[None, live], live, np.ones(count), self._model.reach).pick(0)
            is_inside = np.isfinite(sums(runs.points, live)[:, 0])
            points[live[is_inside]] = runs.points[is_inside]
            has_escaped[live] = runs.state == ESCAPED
            if has_escaped.all():
                break
        return points, has_escaped

    def _centring_sums(self, points: Floats, groups: Ints) -> Floats:
        return self._optimum.sums(points, groups) + CENTRING * self._edge_barrier(points, groups)

    def _end_sums(self, side: int, radii: Floats, strength: float, points: Floats, problems: Ints) -> Floats:
        """Return the sums of ±ψ, with the barriers of the edges and of the region's rim."""
        k, groups = self._model.size, self._target.groups[problems]
        likelihood = self._optimum.sums(points, groups)
        room = likelihood[:, 0] - self._optimum.loglik[groups] + radii[problems] ** 2 / 2
        gradient = likelihood[:, 1 : 1 + k] / room[:, None]
        hessian = -information(likelihood, k) / room[:, None, None] - outer(gradient)
        barriers = packed(np.log(room), gradient, hessian) + self._edge_barrier(points, groups)
        return side * packed(*self._scaled_jet(points, problems)) + strength * barriers

    def _zero_sums(self, strength: float, points: Floats, problems: Ints) -> Floats:
        """Return the sums of ℓ, with the edges' barrier, and a penalty on ψ² that grows as the barrier weakens."""
        groups = self._target.groups[problems]
        value, gradient, _ = self._scaled_jet(points, problems)
        penalty = packed(value**2, 2 * value[:, None] * gradient, 2 * outer(gradient)) / strength
        return self._optimum.sums(points, groups) + strength * self._edge_barrier(points, groups) - penalty

    def _edge_barrier(self, points: Floats, groups: Ints) -> Floats:
        return self._model.barrier_sums(points, groups) / self._model.n[groups, None]

    def _value(self, points: Floats) -> Floats:
        """Return ψ on the scale on which it is searched."""
        return self._target.jet(points, self._steps).value

    def _scaled_jet(self, points: Floats, problems: Ints) -> Jet:
        """Return the jet of some quantities, in standard errors. The target is evaluated for all of them at once."""
        all_points = self._centres.copy()
        all_points[problems] = points
        value, gradient, hessian = (each[problems] for each in self._target.jet(all_points, self._steps))
        errors = self._errors[problems]
        return Jet(value / errors, gradient / errors[:, None], hessian / errors[:, None, None])

    def _touches(self, points: Floats) -> Bools:
        groups, gradient = self._target.groups, slice(1, 1 + self._model.size)
        push = STRENGTHS[-1] * np.linalg.norm(self._edge_barrier(points, groups)[:, gradient], axis=1)
        return push > TOUCHING * np.linalg.norm(self._optimum.sums(points, groups)[:, gradient], axis=1)
