"""Climbs a quantity ψ against a penalty on the likelihood's fall, and finds the correction that makes r* there."""

from collections.abc import Callable
from typing import Any

import numpy as np

from thetahat.inference.likelihood.corrections import log_determinant, root_correction
from thetahat.inference.likelihood.region import FAITHFUL, Optimum
from thetahat.inference.likelihood.scores import Scores
from thetahat.inference.targets import Target
from thetahat.models.objective import definite, information, packed
from thetahat.optimize.newton import maximize

STEPS_A_ROUND = 40
STIFFNESS = 1.0  # of the penalty, on twice the fall in log-likelihood
UNBOUNDED = 1e7  # standard errors


class Ascent:
    """Every side of every problem, in coordinates where a step of 1 is about a standard error."""

    def __init__(self, model: Any, optimum: Optimum, target: Target, sides: np.ndarray) -> None:
        self._model, self._optimum, self._target, self._sides = model, optimum, target, len(sides)
        distinct, which = np.unique(target.groups, return_inverse=True)
        observed = information(optimum.sums(optimum.points[distinct], distinct), model.size)
        cov = np.linalg.inv(definite(observed, 0.25))
        self._steps, which = target.steps(cov[which]), np.tile(which, len(sides))
        self._axes, self._observed = np.linalg.cholesky(cov)[which], observed[which]
        self.groups, self.signs = distinct[which], np.repeat(sides, len(target.groups))
        self.centres, self._force = optimum.points[self.groups], np.ones(len(which))
        self._near = optimum.surrogate(model, self.groups)
        self._is_separable = target.is_separable(optimum.points[target.groups])
        self.points, self._at = self.centres.copy(), np.zeros((len(which), model.size))

    def _jet(self, points: np.ndarray, own: Any = slice(None)) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of the `own` among all the points."""
        if self._is_separable and 2 * len(self.signs[own]) < len(points):
            problems = own % len(self._steps)
            jet = self._target.only(problems).jet(points[None, own], self._steps[problems])  # type: ignore[misc]
            value, slope, bend = (each[0] for each in jet)
        else:
            jet = self._target.jet(points.reshape(self._sides, -1, points.shape[1]), self._steps)
            value, slope, bend = (each.reshape(-1, *each.shape[2:])[own] for each in jet)
        signs, axes = self.signs[own], self._axes[own]
        return (
            signs * value,
            signs[:, None] * (slope[:, None] @ axes)[:, 0],
            signs[:, None, None] * axes.mT @ bend @ axes,
        )

    def _turned(self, sums: np.ndarray, live: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log-likelihood's gradient, and minus its Hessian."""
        k, axes = self._model.size, self._axes[live]
        return (sums[:, None, 1 : 1 + k] @ axes)[:, 0], axes.mT @ information(sums, k) @ axes

    def rescale(self) -> tuple[np.ndarray, np.ndarray]:
        """From now on ψ is measured from where it is, in units of its slope there. Returns both.

        Where it grows or decays exponentially from 0, or as a probability does from 1, its log is climbed instead.
        """
        value, slope, bend = self._jet(self.points)
        unit = np.hypot.reduce(slope, axis=1, initial=0)
        v = slope / unit[:, None]
        rate, self._anchors = (v[:, None] @ bend @ v[..., None])[:, 0, 0] / unit, np.full(len(unit), np.nan)
        for anchor in (self.signs, 0):
            gap = value - anchor
            self._anchors = np.where((gap / unit * rate > 0.5) & (abs(gap * anchor) < 0.5), anchor, self._anchors)
        self._above = np.where(value < self._anchors, -1, 1)
        self._origin, self._slope, self._bend = self._straightened(value, slope, bend, slice(None))
        self._unit = np.hypot.reduce(self._slope, axis=1, initial=0)
        bent = abs(v[:, None] @ self._bend @ v[..., None])[:, 0, 0] / self._unit
        self.rate, self._growth = abs(rate), np.fmax(1 / self.distance().clip(1), bent.clip(max=1e3))
        return value, unit

    def _straightened(self, value: np.ndarray, slope: np.ndarray, bend: np.ndarray, own: Any) -> tuple[Any, Any, Any]:
        is_plain, above = np.isnan(self._anchors[own]), self._above[own]
        gap = np.where(is_plain, 1, above * (value - self._anchors[own]))
        slope = slope / gap[:, None]
        bend = bend / gap[:, None, None] - (above * ~is_plain)[:, None, None] * _outer(slope)
        return np.where(is_plain, value, above * np.log(gap)), slope, bend

    def balance(self, live: np.ndarray, sums: np.ndarray, r: np.ndarray) -> None:
        steepness = np.hypot.reduce(self._turned(sums, live)[0], axis=1, initial=0) / r
        self._force[live] = np.where(steepness > 0, steepness, 1).clip(1e-9, 1e3)

    def distance(self) -> np.ndarray:
        return np.hypot.reduce(self._at, axis=1, initial=0)

    def move(self, which: np.ndarray, points: np.ndarray) -> None:
        self.points[which], k = points[which], self._model.size
        self._at[which] = np.linalg.solve(self._axes[which], (points - self.centres)[which, :k, None])[..., 0]

    def turn_round(self, which: np.ndarray) -> None:
        if len(which):
            self.signs[which] *= -1
            self.move(which, self.centres)
            self.rescale()

    def maximize(self, live: np.ndarray, threshold: np.ndarray) -> np.ndarray:
        """Returns the log-likelihood's sums where it ends. Many rows are read only there, while a surrogate holds."""
        before = self.points.copy(), self._at.copy()
        self._maximize(live, threshold, self._near.sums if self._near else self._sums)
        sums = self._sums(self.points[live], live)
        if self._near and not np.all(abs(self._near.sums(self.points[live], live) - sums)[:, 0] < FAITHFUL):
            self._near, (self.points, self._at) = None, before
            return self.maximize(live, threshold)
        if self._near:
            self._near.anchor(live, self.points[live], sums)
        return sums

    def _sums(self, points: np.ndarray, own: np.ndarray) -> np.ndarray:
        return self._optimum.sums(points, self.groups[own])

    def _maximize(self, live: np.ndarray, threshold: np.ndarray, sums_at: Callable) -> None:
        k, trial = self._model.size, self.points.copy()

        def objective(at: np.ndarray, own: np.ndarray) -> np.ndarray:
            trial[own, :k] = self.centres[own, :k] + (self._axes[own] @ at[..., None])[..., 0]
            value, slope, bend = self._straightened(*self._jet(trial, own), own)
            unit, growth, force = self._unit[own], self._growth[own], self._force[own]
            t = (value - self._origin[own]) / unit * growth
            damping = force / np.hypot(1, t)  # ψ enters as arcsinh(t)/growth, which a slow fall can still hold back
            slope, bend = slope * (damping / unit)[:, None], bend * (damping / unit)[:, None, None]
            sums = sums_at(trial[own], own)
            gradient, curvature = self._turned(sums, own)
            excess = np.maximum(2 * (self._optimum.height[self.groups[own]] - sums[:, 0]) - threshold[own], 0)
            pull, wall = 4 * STIFFNESS * excess, 8 * STIFFNESS * (excess > 0)
            hessian = (
                bend
                - (t * damping * growth / force**2)[:, None, None] * _outer(slope)
                - pull[:, None, None] * curvature
                - wall[:, None, None] * _outer(gradient)
            )
            return packed(
                np.arcsinh(t) * force / growth - STIFFNESS * excess**2, slope + pull[:, None] * gradient, hessian
            )

        starts = self._at[live]
        is_new = ~starts.any(axis=1)  # these begin where a quadratic likelihood would end, if that is possible
        guess = (
            starts
            + is_new[:, None] * (self._slope / self._unit[:, None] * np.sqrt(threshold.clip(0) + 0.2)[:, None])[live]
        )
        if is_new.any():
            starts = np.where(objective(guess, live)[:, :1] > -4, guess, starts)
        runs = maximize(
            objective, starts[None], live, np.ones(len(trial)), np.full(k, 10 * UNBOUNDED), STEPS_A_ROUND, 2e-3
        )
        self._at[live] = runs.points[0]
        self.points[live, :k] = self.centres[live, :k] + (self._axes[live] @ self._at[live, :, None])[..., 0]

    def correction(self, scores: Scores, live: np.ndarray, sums: np.ndarray, r: np.ndarray) -> np.ndarray:
        """Return r* − r at the points reached."""
        (gradient, curvature), unit, axes = self._turned(sums, live), self._unit[live], self._axes[live]
        normal = self._slope[live] / unit[:, None]
        across = np.eye(len(normal.T)) - _outer(normal)
        curvature += (np.vecdot(gradient, normal) / unit)[:, None, None] * self._bend[live]
        nuisance = log_determinant(across @ curvature @ across + _outer(normal))
        covariances = scores.covariances(self.points[live], self.groups[live]).rotated(axes)
        return root_correction(covariances, axes.mT @ self._observed[live] @ axes, nuisance, normal, r)


def _outer(vectors: np.ndarray) -> np.ndarray:
    return vectors[..., None] * vectors[:, None]
