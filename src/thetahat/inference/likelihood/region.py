"""Explores the likelihood region, where r is at most a radius, along rays from the maximum.

The extremes of a quantity among the rays' ends approximate its interval without using its derivatives. That serves a
quantity that moves in jumps, and gives the search of profile.py a start where the quantity is flat or very steep.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.inference.likelihood.batched import apply
from thetahat.inference.likelihood.optimum import Optimum, Sums, covariance, is_faithful
from thetahat.inference.targets import STEP, Target
from thetahat.models.objective import information
from thetahat.typing import Floats, Ints

if TYPE_CHECKING:
    from thetahat.models.likelihood import Likelihood

RANDOM_RAYS = 40
LEAST_CURVATURE = 0.05  # less than elsewhere, so that the rays reach far in flat directions
LONGEST_RAY = 8  # radii
MOST_STEPS = 14
SETTLED_STEP, SETTLED_MISS = 0.02, 0.2  # in a ray's length and in r, as shares of the radius


def extremes(model: Likelihood, optimum: Optimum, target: Target, sides: Floats, radii: Floats) -> Floats:
    """Return the points on the region's rim where each quantity is least or greatest, as (sides, P, columns).

    A side is −1 for the least and 1 for the greatest. `radii` has the rim's r for each of the P quantities.
    """
    groups = target.groups
    centres = optimum.points[groups]
    rays = _rays(model, optimum, target)
    problems = np.arange(len(groups))
    problem_of_ray = np.tile(problems, len(rays))

    def best_ends(sums: Sums) -> Floats:
        by_problem = Optimum(centres, optimum.loglik[groups], sums)
        ends = _rim_points(by_problem, problem_of_ray, rays.reshape(-1, model.size), radii[problem_of_ray])
        ends = ends.reshape(len(rays), *centres.shape)
        signed_values = np.nan_to_num(sides[:, None, None] * target.value(ends), nan=-np.inf)
        return ends[np.argmax(signed_values, axis=1), problems]

    def exact_sums(points: Floats, own: Ints) -> Floats:
        return optimum.sums(points, groups[own])

    if surrogate := optimum.surrogate(model, groups):
        found = best_ends(surrogate.sums)
        points, own = found.reshape(-1, centres.shape[1]), np.tile(problems, len(sides))
        if is_faithful(surrogate.sums(points, own), exact_sums(points, own)):
            return found
    return best_ends(exact_sums)


def _rays(model: Likelihood, optimum: Optimum, target: Target) -> Floats:
    """Return moves of the coordinates that are about a standard error long, as (rays, P, k)."""
    groups = target.groups
    centres = optimum.points[groups]
    cov = covariance(information(optimum.sums(centres, groups), model.size), LEAST_CURVATURE)
    axes = target.steps(cov) / STEP
    random = np.random.default_rng(0).normal(size=(RANDOM_RAYS, axes.shape[1]))

    # In many dimensions a random ray misses the direction in which the quantity grows, so that one is added.
    trend = np.nan_to_num(target.differences(centres, axes), posinf=0, neginf=0) + 1e-300
    trend /= abs(trend).max(axis=1, keepdims=True)
    directions = np.concatenate([np.repeat(random[:, None], len(groups), axis=1), [trend, -trend]])
    directions = directions / np.linalg.norm(directions, axis=2, keepdims=True)
    moves = np.einsum("dpq,pqr->dpr", directions, axes)
    if target.jacobian is None:
        return moves

    # These are moves of the target's inputs. Each is made by the move of the coordinates that costs least likelihood.
    cross_cov = cov @ target.jacobian.mT
    return apply(cross_cov @ np.linalg.pinv(target.jacobian @ cross_cov), moves)


def _rim_points(optimum: Optimum, groups: Ints, rays: Floats, radii: Floats) -> Floats:
    """Return the point on each ray where r is its radius. `rays` is (count, k), with a group and a radius for each.

    r is nearly linear in the ray's length, which suits Newton's method. A step that leaves the bracket is replaced
    by bisection.
    """
    count, k = rays.shape
    centres = optimum.points[groups]
    lengths = radii.copy()
    inside, outside = np.zeros(count), LONGEST_RAY * radii  # the bracket of each length
    live = np.arange(count)
    for _ in range(MOST_STEPS):
        length, radius, points = lengths[live], radii[live], centres[live]
        points[:, :k] += length[:, None] * rays[live]
        sums = optimum.sums(points, groups[live])
        r = np.sqrt(optimum.statistic(sums, groups[live]))
        inside[live] = np.where(r <= radius, length, inside[live])
        outside[live] = np.where(r <= radius, outside[live], length)

        loglik_slope = np.vecdot(sums[:, 1 : 1 + k], rays[live])  # r's slope is minus this, divided by r
        newton = length + (r - radius) * r / loglik_slope
        is_bracketed = (newton >= inside[live]) & (newton <= outside[live])
        lengths[live] = np.where(is_bracketed, newton, (inside[live] + outside[live]) / 2)
        is_close = (abs(newton - length) < SETTLED_STEP * radius) & (abs(r - radius) < SETTLED_MISS * radius)
        live = live[~(is_bracketed & is_close)]
        if not len(live):
            break
    lengths[live] = inside[live]  # those that did not settle stay inside
    centres[:, :k] += lengths[:, None] * rays
    return centres
