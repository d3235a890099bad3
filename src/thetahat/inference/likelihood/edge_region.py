"""Profile intervals and tests where the likelihood region is cut off by an edge, as under an identity link.

The ordinary search stalls at an edge. Here both the edges and the rim of the region are barriers, which are made weaker
step by step, as in `solve/edges.py`.
"""

from collections.abc import Callable

import numpy as np

from thetahat.inference.likelihood.region import Optimum
from thetahat.inference.targets import Target
from thetahat.models.objective import Objective, definite, information, packed
from thetahat.optimize.newton import maximize
from thetahat.optimize.step import ESCAPED

STRENGTHS = 10.0 ** -np.arange(6)  # of the barriers. An end is off by about the last one, in standard errors.
CENTRING = 0.1  # the barrier's strength at the centre, which is then at most this far below the maximum
TOUCHING = 1e-3  # an edge's push, beside the likelihood's, from which on the edge counts
FAR = 1e4  # standard errors, beyond which an end is open

Sums = Callable[[np.ndarray, np.ndarray], np.ndarray]


class EdgeRegion:
    """For the P quantities of one target. Its `centres` are points near the maximum that are clear of the edges."""

    def __init__(self, model: Objective, optimum: Optimum, target: Target) -> None:
        self._model, self._optimum, self._target = model, optimum, target
        groups, which = np.unique(target.groups, return_inverse=True)

        def centred(points: np.ndarray, own: np.ndarray) -> np.ndarray:
            return optimum.sums(points, own) + CENTRING * self._barrier(points, own)

        runs = maximize(centred, optimum.points[None, groups], groups, model.n, model.reach).pick(0)
        cov = np.linalg.inv(definite(information(runs.sums, model.size), 0.25))[which]
        self.centres, self._steps = runs.points[which], target.steps(cov)
        slope = target.jet(self.centres, self._steps)[1]
        self._unit = np.sqrt(np.vecdot(slope, (cov @ slope[..., None])[..., 0]))

    def ends(self, estimates: np.ndarray, radii: np.ndarray, tail: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the low and high ends as (2, P), and which of them touch an edge.

        A quantity that an edge holds at its estimate has a log-likelihood that falls linearly from there. The tail
        probability is then exp(−r²/2), which gives Clopper and Pearson's bound for a cell without events.
        """
        (low, low_touches), (high, high_touches) = (self._end(side, radii) for side in (-1, 1))
        ends = np.array([low, high])
        is_held = abs(ends - estimates) < 1e-3 * self._unit
        for place, side in enumerate((-1, 1)):
            if (is_opposite := is_held[1 - place]).any():
                wider = self._end(side, np.maximum(radii, np.sqrt(-2 * np.log(tail))))[0]
                ends[place] = np.where(is_opposite, wider, ends[place])
        touches = np.array([low_touches, high_touches]) | is_held.any(axis=0)
        return np.where(is_held, estimates, ends), touches

    def roots_at_zero(self) -> tuple[np.ndarray, np.ndarray]:
        """Return r with each coefficient held at 0, and where that maximum touches an edge."""

        def objective(strength: float) -> Sums:
            def sums(points: np.ndarray, own: np.ndarray) -> np.ndarray:
                groups, (value, slope, _) = self._target.groups[own], self._scaled_jet(points, own)
                penalty = packed(value**2, 2 * value[:, None] * slope, 2 * _outer(slope)) / strength
                return self._optimum.sums(points, groups) + strength * self._barrier(points, groups) - penalty

            return sums

        points, _ = self._follow_path(objective)
        groups = self._target.groups
        fall = self._optimum.height[groups] - self._optimum.sums(points, groups)[:, 0]
        value = self._target.jet(points, self._steps)[0] / self._unit
        is_impossible = value**2 / STRENGTHS[-1] > 0.01  # the penalty could not bring it to 0
        roots = np.where(is_impossible, np.inf, np.sqrt(2 * np.maximum(fall, 0)))
        return np.where(fall < 10 * STRENGTHS[-1], 0, roots), self._touches(points)

    def _end(self, side: int, radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        k = self._model.size

        def objective(strength: float) -> Sums:
            def sums(points: np.ndarray, own: np.ndarray) -> np.ndarray:
                groups = self._target.groups[own]
                likelihood = self._optimum.sums(points, groups)
                room = likelihood[:, 0] - self._optimum.height[groups] + radii[own] ** 2 / 2
                gradient = likelihood[:, 1 : 1 + k] / room[:, None]
                hessian = -information(likelihood, k) / room[:, None, None] - _outer(gradient)
                barriers = packed(np.log(room), gradient, hessian) + self._barrier(points, groups)
                return side * packed(*self._scaled_jet(points, own)) + strength * barriers

            return sums

        points, has_escaped = self._follow_path(objective)
        moved = self._target.jet(points, self._steps)[0] - self._target.jet(self.centres, self._steps)[0]
        is_open = has_escaped | (abs(moved) > FAR * self._unit)
        has_stayed = (points == self.centres).all(axis=1)  # so it was lost
        ends = np.select([is_open, has_stayed], [side * np.inf, np.nan], self._target.value(points))
        return ends, self._touches(points)

    def _follow_path(self, objective: Callable[[float], Sums]) -> tuple[np.ndarray, np.ndarray]:
        """Return where each problem ends as the barriers weaken, and whether it left for infinity."""
        points, every = self.centres.copy(), np.arange(len(self.centres))
        has_escaped = np.zeros(len(every), bool)
        for strength in STRENGTHS:
            live, sums = every[~has_escaped], objective(strength)
            runs = maximize(sums, points[None, live], live, np.ones(len(every)), self._model.reach).pick(0)
            is_inside = np.isfinite(sums(runs.points, live)[:, 0])
            points[live[is_inside]], has_escaped[live] = runs.points[is_inside], runs.state == ESCAPED
            if has_escaped.all():
                break
        return points, has_escaped

    def _barrier(self, points: np.ndarray, groups: np.ndarray) -> np.ndarray:
        return self._model.barrier_sums(points, groups) / self._model.n[groups, None]

    def _scaled_jet(self, points: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the `own` quantities in standard errors, with gradients and Hessians. A target takes all at once."""
        everyones = self.centres.copy()
        everyones[own] = points
        (value, slope, bend), unit = self._target.jet(everyones, self._steps), self._unit[own]
        return value[own] / unit, slope[own] / unit[:, None], bend[own] / unit[:, None, None]

    def _touches(self, points: np.ndarray) -> np.ndarray:
        groups, gradient = self._target.groups, slice(1, 1 + self._model.size)
        push = STRENGTHS[-1] * np.linalg.norm(self._barrier(points, groups)[:, gradient], axis=1)
        return push > TOUCHING * np.linalg.norm(self._optimum.sums(points, groups)[:, gradient], axis=1)


def _outer(vectors: np.ndarray) -> np.ndarray:
    return vectors[..., None] * vectors[:, None]
