"""REML for a response that is not Gaussian: Cox and Reid's (1987) adjustment of the marginal likelihood."""

from __future__ import annotations

from itertools import combinations

import numpy as np

from thetahat.models.marginal.integral import Evaluation, Integral
from thetahat.models.marginal.tilted import Wrapped
from thetahat.typing import Floats

STEP = 1e-3  # in an outer coordinate, over which the adjustment is differenced


class Restricted(Wrapped):
    """An integral less half the log determinant of the coefficients' information, which allows for their estimation.

    That information is taken with the coefficients at `anchor`, their maximum-likelihood estimates. So the adjustment
    moves the spreads and the family's other parameters, and the coefficients still maximize the likelihood given those.
    """

    def __init__(self, integral: Integral, anchor: Floats) -> None:
        super().__init__(integral)
        self.is_restricted, self.has_exact_hessian = True, False
        self._anchor = anchor
        self._is_held = np.zeros(len(anchor), bool)
        self._is_held[: len(self.split.is_coefficient)] = self.split.is_coefficient
        self._steps = STEP * np.eye(len(anchor))[~self._is_held]
        self._known: dict[bytes, float] = {}

    def _adjustment(self, outer: Floats) -> float:
        point = np.where(self._is_held, self._anchor, outer)
        key = point.tobytes()
        if key not in self._known:
            sign, log_determinant = np.linalg.slogdet(self._integral.information(point))
            self._known[key] = -log_determinant / 2 if sign > 0 else np.nan
        return self._known[key]

    def _bend(self, outer: Floats, step: Floats) -> float:
        """Return the adjustment's second derivative along a step."""
        return (self._adjustment(outer + step) - 2 * self._adjustment(outer) + self._adjustment(outer - step)) / STEP**2

    def _curvatures(self, outer: Floats, is_full: bool) -> Floats:
        """Return the adjustment's Hessian, or only its diagonal."""
        own = np.diag([self._bend(outer, step) for step in self._steps])
        for a, b in combinations(range(len(own)), 2) if is_full else ():
            own[a, b] = own[b, a] = (self._bend(outer, self._steps[a] + self._steps[b]) - own[a, a] - own[b, b]) / 2
        return np.asarray(self._steps.T @ own @ self._steps / STEP**2)

    def evaluate(self, outer: Floats) -> Evaluation:
        value, gradient, hessian = self._integral.evaluate(outer)
        if value == -np.inf:
            return Evaluation.impossible(len(outer))
        rises = np.array([self._adjustment(outer + step) - self._adjustment(outer - step) for step in self._steps])
        value, gradient = value + self._adjustment(outer), gradient + rises @ self._steps / (2 * STEP**2)
        if not np.isfinite(value + gradient.sum()):
            return Evaluation.impossible(len(outer))
        return Evaluation(value, gradient, None if hessian is None else hessian + self._curvatures(outer, False))

    def hessian(self, outer: Floats, at: Evaluation) -> Floats:
        return self._integral.hessian(outer, self._integral.evaluate(outer)) + self._curvatures(outer, True)

    def rough_hessian(self, outer: Floats, at: Evaluation) -> Floats:
        return self._integral.rough_hessian(outer, self._integral.evaluate(outer)) + self._curvatures(outer, False)

    def refined(self) -> Restricted | None:
        finer = self._integral.refined()
        return None if finer is None else Restricted(finer, self._anchor)
