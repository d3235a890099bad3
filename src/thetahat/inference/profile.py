"""The ends of likelihood intervals, for any quantity ψ and for many problems at once.

An end is the extreme of ψ where the signed root r = √(2·(ℓ̂ − ℓ)) is at most z. The Newton solver climbs ψ against a
penalty on r, whose threshold is moved until r has the wanted value. That value is z less the correction that makes
r* = r + log(u/r)/r, which is normal to third order.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from thetahat.inference.targets import STEP, Target
from thetahat.kernels.calculus import derivative
from thetahat.kernels.kernel import kernel_of
from thetahat.model.base import definite, information, packed
from thetahat.model.layout import each_block
from thetahat.solve.newton import climb

ROUNDS, STEPS_A_ROUND = 14, 40
SETTLED = 2e-5  # in r
STIFFNESS = 1.0  # of the penalty, on twice the fall in log-likelihood
LARGEST_CORRECTION = 2.0
UNBOUNDED = 1e7  # standard errors


@dataclass
class Summit:
    """For each group, where the search starts, and the log-likelihood from which falls are measured."""

    points: np.ndarray
    height: np.ndarray
    sums: Callable[[np.ndarray, np.ndarray], np.ndarray]


def ends(model: Any, summit: Summit, target: Target, sides: np.ndarray, z: float, modified: np.ndarray) -> np.ndarray:
    """The quantity at r = z, as (sides, problems). A side is −1 or 1. r* is used in the groups that are `modified`."""
    search, count = _Search(model, summit, target, sides), len(sides) * len(target.groups)
    first, unit = search.rescale()
    wanted, threshold = np.full(count, z), np.full(count, z * z - 0.25 / STIFFNESS / z)
    live, was_slack = np.flatnonzero(np.isfinite(search.centres).all(axis=1) & (unit > 0)), np.zeros(count, bool)
    lost = np.zeros(len(live))
    for _ in range(ROUNDS):
        if not len(live):
            break
        search.climb(live, threshold)
        sums, (value, _) = summit.sums(search.points[live], search.groups[live]), search.rescale()
        square = 2 * np.maximum(summit.height[search.groups[live]] - sums[:, 0], 0)
        is_slack = square < threshold[live] - 1e-6
        if (own := modified[search.groups[live]] & ~is_slack & (square > 0.01)).any():
            correction = search.correction(live[own], sums[own], np.sqrt(square[own]))
            wanted[live[own]] = np.maximum(
                z - np.nan_to_num(correction).clip(-LARGEST_CORRECTION, LARGEST_CORRECTION), 0.1
            )
        threshold[live] += np.where(is_slack, 0, np.maximum(wanted[live] ** 2 - square, -threshold[live] - 1))
        is_open = is_slack & (was_slack[live] | (abs(value - first) > UNBOUNDED * unit)[live])
        was_slack[live] = is_slack
        miss = np.where(is_slack, 0, abs(np.sqrt(square) - wanted[live]))
        live, lost = (each[~(is_open | (~is_slack & (miss < SETTLED)))] for each in (live, miss))
    values, start = (
        target.value(each.reshape(len(sides), -1, each.shape[1])).ravel() for each in (search.points, search.centres)
    )
    is_infinite = abs(search.rescale()[0] - first) > np.where(was_slack, UNBOUNDED, UNBOUNDED**4) * unit
    values[live[lost > 0.02]] = np.nan
    values = np.where(
        was_slack & (abs(values) < 1e-9 * abs(start)), 0, np.where(is_infinite, search.signs * np.inf, values)
    )
    return values.reshape(len(sides), -1)


class _Search:
    """Every side of every problem, in coordinates where a step of 1 is about a standard error."""

    def __init__(self, model: Any, summit: Summit, target: Target, sides: np.ndarray) -> None:
        self._model, self._summit, self._target, self._sides = model, summit, target, len(sides)
        distinct, which = np.unique(target.groups, return_inverse=True)
        observed = information(summit.sums(summit.points[distinct], distinct), model.size)
        cov = np.linalg.inv(definite(observed, 0.25))
        self._steps, which = target.steps(cov[which]), np.tile(which, len(sides))
        self._axes, self._observed = np.linalg.cholesky(cov)[which], observed[which]
        self.groups, self.signs = distinct[which], np.repeat(sides, len(target.groups))
        self.centres = summit.points[self.groups]
        self.points, self._at = self.centres.copy(), np.zeros((len(which), model.size))

    def _jet(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        value, slope, bend = (
            each.reshape(-1, *each.shape[2:])
            for each in self._target.jet(points.reshape(self._sides, -1, points.shape[1]), self._steps)
        )
        return (
            self.signs * value,
            self.signs[:, None] * (slope[:, None] @ self._axes)[:, 0],
            self.signs[:, None, None] * self._axes.mT @ bend @ self._axes,
        )

    def _turned(self, sums: np.ndarray, live: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log-likelihood's gradient, and minus its Hessian."""
        k, axes = self._model.size, self._axes[live]
        return (sums[:, None, 1 : 1 + k] @ axes)[:, 0], axes.mT @ information(sums, k) @ axes

    def rescale(self) -> tuple[np.ndarray, np.ndarray]:
        """From now on ψ is measured from where it is, in units of its slope there. Returns both."""
        self._origin, self._slope, self._bend = self._jet(self.points)
        self._unit = np.hypot.reduce(self._slope, axis=1, initial=0)
        return self._origin, self._unit

    def climb(self, live: np.ndarray, threshold: np.ndarray) -> None:
        k, trial = self._model.size, self.points.copy()

        def objective(at: np.ndarray, own: np.ndarray) -> np.ndarray:
            trial[own, :k] = self.centres[own, :k] + (self._axes[own] @ at[..., None])[..., 0]
            value, slope, bend = (each[own] for each in self._jet(trial))
            t, unit = (value - self._origin[own]) / self._unit[own], self._unit[own]
            damping = 1 / np.hypot(1, t)  # ψ enters as arcsinh(t), which tames exponential growth
            slope, bend = slope * (damping / unit)[:, None], bend * (damping / unit)[:, None, None]
            sums = self._summit.sums(trial[own], self.groups[own])
            gradient, curvature = self._turned(sums, own)
            excess = np.maximum(2 * (self._summit.height[self.groups[own]] - sums[:, 0]) - threshold[own], 0)
            pull, wall = 4 * STIFFNESS * excess, 8 * STIFFNESS * (excess > 0)
            hessian = (
                bend
                - (t * damping)[:, None, None] * _outer(slope)
                - pull[:, None, None] * curvature
                - wall[:, None, None] * _outer(gradient)
            )
            return packed(np.arcsinh(t) - STIFFNESS * excess**2, slope + pull[:, None] * gradient, hessian)

        starts = self._at[live]
        is_new = ~starts.any(axis=1)  # these begin where a quadratic likelihood would end, if that is possible
        guess = (
            starts
            + is_new[:, None] * (self._slope / self._unit[:, None] * np.sqrt(threshold.clip(0) + 0.2)[:, None])[live]
        )
        if is_new.any():
            starts = np.where(objective(guess, live)[:, :1] > -4, guess, starts)
        runs = climb(
            objective, starts[None], live, np.ones(len(trial)), np.full(k, 10 * UNBOUNDED), STEPS_A_ROUND, 2e-3
        )
        self._at[live] = runs.points[0]
        self.points[live, :k] = self.centres[live, :k] + (self._axes[live] @ self._at[live, :, None])[..., 0]

    def correction(self, live: np.ndarray, sums: np.ndarray, r: np.ndarray) -> np.ndarray:
        """log(u/r)/r."""
        (gradient, curvature), unit, axes = self._turned(sums, live), self._unit[live], self._axes[live]
        v = self._slope[live] / unit[:, None]
        across = np.eye(len(v.T)) - _outer(v)
        curvature += (np.vecdot(gradient, v) / unit)[:, None, None] * self._bend[live]
        nuisance = np.linalg.det(across @ curvature @ across + _outer(v))
        u = _severini(self._model, self.centres[live], self.points[live], self.groups[live], axes, v)
        return np.log(u * np.sqrt(np.linalg.det(axes.mT @ self._observed[live] @ axes) / nuisance) / r) / r


def _outer(vectors: np.ndarray) -> np.ndarray:
    return vectors[..., None] * vectors[:, None]


def _severini(
    model: Any, tops: np.ndarray, points: np.ndarray, groups: np.ndarray, w: np.ndarray, v: np.ndarray
) -> Any:
    """The part of u that needs derivatives in the data. Severini (1999) estimates them from the rows' own scores.

    It is −v·S⁻¹·q·|S|/|I|, where with hats for the
    maximum, I = Σ ŝ·ŝᵀ, S = Σ ŝ·sᵀ and q = Σ ŝ·(ℓ̂ − ℓ).
    """
    (rows, kinds), k, coordinates = model.sample.unified, model.size, model.coordinates
    names = model.column_names(rows)
    value = coordinates.of_any_row(kinds, names)
    outputs = (value, *(derivative(value, eta) for eta in coordinates.etas))
    kernel, sums = (
        kernel_of(outputs, (*coordinates.columns, *names), (), coordinates.absorbing),
        np.zeros((len(groups), k, 2 * k + 1)),
    )
    for block in each_block(rows, groups, max(256, 2**20 // (k * k))):
        jacobian, terms = model.jacobian(block), []
        for where in (tops, points):
            at, columns = model.at_rows(rows, block, where)
            own = kernel.values([*at.T, *columns.values()], np.empty(0)).T[:, None]
            terms += [own[..., :1], own[..., 1:] if jacobian is None else own[..., 1:] @ jacobian]
        weighted = terms[1] * np.reshape(columns.get("w", 1), (-1, 1, 1))
        sums[block.problems] += block.products(
            weighted, np.concatenate([terms[1], terms[3], terms[0] - terms[2]], axis=-1)
        )
    own, crossed, q = w.mT @ sums[..., :k] @ w, w.mT @ sums[..., k:-1] @ w, w.mT @ sums[..., -1:]
    bordered = np.block([[crossed, q], [v[:, None], np.zeros((len(v), 1, 1))]])
    spread = np.linalg.det(own)
    return np.where(spread > 1e-12**k, np.linalg.det(np.nan_to_num(bordered)) / spread, np.nan)


def over_region(model: Any, summit: Summit, target: Target, sides: np.ndarray, z: float) -> np.ndarray:
    """For a quantity that moves in jumps, such as a count's quantile: its extremes where r ≤ z, along many rays."""
    k, groups = model.size, target.groups
    centres, height = summit.points[groups], summit.height[groups]
    cov = np.linalg.inv(definite(information(summit.sums(centres, groups), k), 0.05))
    steps = target.steps(cov)
    rays = np.random.default_rng(0).normal(size=(40, steps.shape[1]))
    rays = np.einsum("dq,pqr->dpr", rays / np.linalg.norm(rays, axis=1, keepdims=True), steps / STEP)
    if target.jacobian is not None:  # the cheapest move of the coordinates that makes each move of the row's
        spread = cov @ target.jacobian.mT
        rays = (spread @ np.linalg.pinv(target.jacobian @ spread) @ rays[..., None])[..., 0]
    near, far = np.zeros(rays.shape[:2]), np.full(rays.shape[:2], 8 * z)
    points = np.repeat(centres[None], len(rays), axis=0)
    for _ in range(12):
        middle = (near + far) / 2
        points[..., :k] = centres[:, :k] + middle[..., None] * rays
        value = summit.sums(points.reshape(-1, points.shape[2]), np.tile(groups, len(rays)))[:, 0].reshape(middle.shape)
        near, far = np.where(value >= height - z * z / 2, (middle, far), (near, middle))
    values = target.value(points)
    return np.where(sides[:, None] < 0, values.min(axis=0), values.max(axis=0))
