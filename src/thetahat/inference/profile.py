"""The ends of likelihood intervals, for any quantity ψ and for many problems at once.

Each step climbs towards the highest point that has the current ψ, and moves along the ridge of such points until the
signed root r = √(2·(ℓ̂ − ℓ)) has the wanted value. The modified root r* = r + log(u/r)/r is normal to third order.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from thetahat.inference.targets import STEP, Target
from thetahat.kernels.calculus import derivative
from thetahat.kernels.kernel import kernel_of
from thetahat.model.base import information
from thetahat.model.layout import each_block

MOST_STEPS, FROZEN_AFTER = 120, 30
SETTLED = 1e-6  # in r
LARGEST_CORRECTION = 2.0


@dataclass
class Summit:
    """For each group, where the search starts, and the log-likelihood from which falls are measured."""

    points: np.ndarray
    height: np.ndarray
    sums: Callable[[np.ndarray, np.ndarray], np.ndarray]


def ends(model: Any, summit: Summit, target: Target, sides: np.ndarray, z: float, modified: np.ndarray) -> np.ndarray:
    """The quantity at r = z, as (sides, problems). A side is −1 or 1. r* is used in the groups that are `modified`."""
    k, shape = model.size, (len(sides), len(target.groups))
    distinct, which = np.unique(target.groups, return_inverse=True)
    observed = information(summit.sums(summit.points[distinct], distinct), k)
    metric = _definite(observed, 0.05 * ~modified[distinct])[which]
    steps, centres = target.steps(np.linalg.inv(metric)), summit.points[target.groups]
    whiten = np.linalg.inv(np.linalg.cholesky(metric)).mT  # from standard errors to coordinates
    groups, signs, whiten, centres = (
        np.broadcast_to(each, (*shape, *each.shape[2:])).reshape(-1, *each.shape[2:])
        for each in (target.groups[None], sides[:, None], whiten[None], centres[None])
    )
    points, last = centres.copy(), np.zeros((len(groups), k))
    travelled, shift, room = np.zeros((len(groups), k)), np.zeros(len(groups)), np.full(len(groups), 2.0)
    live, is_open, was = (
        np.flatnonzero(np.isfinite(centres).all(axis=1)),
        np.zeros(len(groups), bool),
        np.zeros(len(groups)),
    )
    for count in range(MOST_STEPS):
        if not len(live):
            break
        _, slope, bend = (
            each.reshape(-1, *each.shape[2:])[live] for each in target.jet(points.reshape(*shape, -1), steps)
        )
        sums, w = summit.sums(points[live], groups[live]), whiten[live]
        g, v = (sums[:, None, 1 : 1 + k] @ w)[:, 0], signs[live, None] * (slope[:, None] @ w)[:, 0]
        length = np.linalg.norm(v, axis=1)
        v, bend = v / length[:, None], w.mT @ bend @ w * (signs[live] / length)[:, None, None]
        curvature = w.mT @ information(sums, k) @ w + np.vecdot(g, v)[:, None, None] * bend
        fall = np.sqrt(2 * np.maximum(summit.height[groups[live]] - sums[:, 0], 0))
        usable = np.isfinite(curvature).all(axis=(1, 2)) & (fall < np.maximum(was[live], z + shift[live].clip(0)) + 1.5)
        curvature[~usable], v[~usable], g[~usable] = np.eye(k), 1, 0

        across = np.eye(k) - v[..., None] * v[:, None]
        ridge = _definite(across @ curvature @ across + v[..., None] * v[:, None], 1e-12)
        climb, lean = np.linalg.solve(
            ridge, across @ np.stack([g, (curvature @ v[..., None])[..., 0]], axis=-1)
        ).transpose(2, 0, 1)
        outward, gain = v - lean, np.vecdot(g, climb) / 2
        r, descent = np.sqrt(np.maximum(fall**2 - 2 * gain, 0)), -np.vecdot(g, outward)
        if (asked := usable & modified[groups[live]] & (r > 0.05) & (gain < 0.1) & (count < FROZEN_AFTER)).any():
            u = _severini(model, centres[live[asked]], points[live[asked]], groups[live[asked]], w[asked], v[asked])
            correction = np.log(u / np.sqrt(np.linalg.det(ridge[asked])) / r[asked]) / r[asked]
            shift[live[asked]] = -np.nan_to_num(correction).clip(-LARGEST_CORRECTION, LARGEST_CORRECTION)
        miss = np.maximum(z + shift[live], 0.05) - r
        is_falling = descent > 1e-12
        advance = np.where(
            is_falling & (r > 0.05), miss * r / descent, np.where(is_falling | (miss > 0), miss.clip(0.5), -1)
        )
        advance = np.where(is_falling | (count == 0), advance, np.sign(miss) * room[live])
        step = _within(climb, room[live]) + _within(advance[:, None] * outward, room[live])
        step = np.where(usable[:, None], step, -last[live] / 2)
        reverses = np.vecdot(step, last[live]) < 0
        room[live] = np.where(~usable | reverses, np.linalg.norm(last[live], axis=1) / 2 + 1e-3, 1.6 * room[live]).clip(
            max=1e12
        )
        last[live], was[live] = np.where(usable[:, None], step, last[live] / 2), np.where(usable, fall, was[live])
        travelled[live] += step
        points[live, :k] = centres[live, :k] + (w @ travelled[live, :, None])[..., 0]
        is_far = (
            abs(points[live] - centres[live])[:, :k] > np.minimum(model.reach / 2, 1e4 * abs(w).max(axis=2) + 40)
        ).any(axis=1)
        is_open[live] = (
            usable & (miss > 0) & (abs(descent) * np.linalg.norm(travelled[live], axis=1) < 1e-4) & (count > 3)
        )
        is_open[live] |= usable & (miss > 0) & is_far & (gain < 1e-3)
        live = live[~(is_open[live] | (usable & (abs(miss) < SETTLED) & (gain < SETTLED)))]
    values = target.value(points.reshape(*shape, -1)).ravel()
    if is_open.any():
        values = np.where(is_open, _limit(target, points, centres, shape, signs), values)
    values[live] = np.nan
    return values.reshape(shape)


def _within(steps: np.ndarray, room: np.ndarray) -> np.ndarray:
    return steps / np.maximum(np.linalg.norm(steps, axis=1) / room, 1)[:, None]


def _definite(matrices: np.ndarray, floor: Any) -> np.ndarray:
    """With every curvature made positive, and at least `floor`."""
    matrices = np.nan_to_num(matrices, posinf=0, neginf=0) + np.reshape(floor, (-1, 1, 1)) * np.eye(matrices.shape[-1])
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        curvature, axes = np.linalg.eigh(matrices)
        least = np.maximum(np.reshape(floor, (-1, 1)), 1e-15 * abs(curvature).max(axis=1, keepdims=True) + 1e-300)
        return np.where(
            curvature[:, :1, None] > least[..., None],
            matrices,
            (axes * np.maximum(abs(curvature), least)[:, None]) @ axes.mT,
        )
    return matrices


def _limit(target: Target, points: np.ndarray, centres: np.ndarray, shape: tuple, signs: np.ndarray) -> np.ndarray:
    """Where the likelihood never falls far enough: what the quantity tends to, which is mostly infinite."""
    near, far, further = (
        target.value((centres + t * (points - centres)).reshape(*shape, -1)).ravel() for t in (0, 1, 3)
    )
    settles = abs(further - far) < 1e-3 * abs(far - near)
    return np.where(settles, np.where(abs(further) < 1e-9 * abs(near), 0, further), signs * np.inf)


def _severini(
    model: Any, tops: np.ndarray, points: np.ndarray, groups: np.ndarray, w: np.ndarray, v: np.ndarray
) -> Any:
    """The part of u that needs derivatives in the data. Severini (1999) estimates them from the rows' own scores.

    In coordinates where the observed information is the identity, it is −v·S⁻¹·q·|S|/|I|, where with hats for the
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
    cov = np.linalg.inv(_definite(information(summit.sums(centres, groups), k), 0.05))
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
