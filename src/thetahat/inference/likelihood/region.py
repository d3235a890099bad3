"""The region in which the signed root r = √(2·(ℓ̂ − ℓ)) is at most z, explored along rays from the maximum."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from thetahat.inference.targets import STEP, Target
from thetahat.models.objective import definite, information, packed
from thetahat.optimize.surrogate import Surrogate

FAITHFUL = 0.01  # a surrogate's error in the log-likelihood


@dataclass
class Optimum:
    """For each group, where the search starts, and the log-likelihood from which falls are measured."""

    points: np.ndarray
    height: np.ndarray
    sums: Callable[[np.ndarray, np.ndarray], np.ndarray]

    def surrogate(self, model: Any, groups: np.ndarray) -> Surrogate | None:
        """Of the likelihood itself, not of a penalised one."""
        return Surrogate.at(model, self.points[groups], groups) if self.sums == model.sums else None


def with_ridge(sums: Callable, centres: np.ndarray, size: int, weight: float) -> Callable:
    """Return `sums` less half the weight times the squared distance from each group's centre."""

    def penalised(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
        offsets = (points - centres[groups])[:, :size]
        curvature = np.broadcast_to(np.eye(size), (len(points), size, size))
        return sums(points, groups) - weight * packed(np.vecdot(offsets, offsets) / 2, offsets, curvature)

    return penalised


def extremes(model: Any, optimum: Optimum, target: Target, sides: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """The points where each quantity is least or greatest, among the ends of many rays at which r is its radius."""
    k, groups = model.size, target.groups
    centres = optimum.points[groups]
    cov = np.linalg.inv(definite(information(optimum.sums(centres, groups), k), 0.05))
    steps = target.steps(cov)
    rays = np.random.default_rng(0).normal(size=(40, steps.shape[1]))
    # In many dimensions a random ray misses the direction in which the quantity grows, so that one is added.
    trend = np.nan_to_num(target.rises(centres, steps / STEP), posinf=0, neginf=0) + 1e-300
    trend /= abs(trend).max(axis=1, keepdims=True)
    rays = np.concatenate([np.repeat(rays[:, None], len(groups), axis=1), [trend, -trend]])
    rays = np.einsum("dpq,pqr->dpr", rays / np.linalg.norm(rays, axis=2, keepdims=True), steps / STEP)
    if target.jacobian is not None:  # the cheapest move of the coordinates that makes each move of the row's
        spread = cov @ target.jacobian.mT
        rays = (spread @ np.linalg.pinv(target.jacobian @ spread) @ rays[..., None])[..., 0]
    own = np.tile(np.arange(len(groups)), len(rays))

    def farthest(sums: Callable) -> np.ndarray:
        among = Optimum(centres, optimum.height[groups], sums)
        points = _along(among, own, rays.reshape(-1, k), radii[own]).reshape(len(rays), *centres.shape)
        best = np.argmax(np.nan_to_num(sides[:, None, None] * target.value(points), nan=-np.inf), axis=1)
        return points[best, np.arange(len(groups))]

    if near := optimum.surrogate(model, groups):
        found = farthest(near.sums)
        ends, theirs = found.reshape(-1, centres.shape[1]), own[: len(sides) * len(groups)]
        if np.all(abs(near.sums(ends, theirs) - optimum.sums(ends, groups[theirs]))[:, 0] < FAITHFUL):
            return found
    return farthest(lambda points, own: optimum.sums(points, groups[own]))


def _along(optimum: Optimum, groups: np.ndarray, rays: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Where r reaches its radius on each ray, of about a standard error. r is nearly linear, which suits Newton."""
    (count, k), centres = rays.shape, optimum.points[groups]
    near, length, far, live = np.zeros(count), radii.copy(), 8 * radii, np.arange(count)
    for _ in range(14):
        at, points, z = length[live], centres[live], radii[live]
        points[:, :k] += at[:, None] * rays[live]
        sums = optimum.sums(points, groups[live])
        r = np.sqrt(2 * np.maximum(optimum.height[groups[live]] - sums[:, 0], 0))
        near[live], far[live] = np.where(r <= z, (at, far[live]), (near[live], at))
        newton = at + (r - z) * r / np.vecdot(sums[:, 1 : 1 + k], rays[live])
        is_inside = (newton >= near[live]) & (newton <= far[live])
        length[live] = np.where(is_inside, newton, (near[live] + far[live]) / 2)
        if not len(live := live[~(is_inside & (abs(newton - at) < 0.02 * z) & (abs(r - z) < 0.2 * z))]):
            break
    length[live] = near[live]  # those that did not settle stay inside
    centres[:, :k] += length[:, None] * rays
    return centres
