"""Quantities to be estimated, as functions of a model's coordinates: a parameter, or a user's function of the
distribution. The latter is a black box, so it is differenced, in the few coordinates that one row depends on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from thetahat.inference.entrywise import row_by_row

STEP = 2e-3  # standard errors
FEW = 8  # problems, which cost no more than one


@dataclass
class Target:
    """One quantity for each of P problems. Points are (…, P, columns), so that a user's arrays broadcast with them."""

    groups: np.ndarray
    size: int
    function: Callable[[np.ndarray, np.ndarray], np.ndarray]  # of the row coordinates, and the constants
    jacobian: np.ndarray | None = None  # (P, row coordinates, size), unless they are the coordinates
    report: Callable[[np.ndarray], np.ndarray] | None = None  # where `function` is only monotone in the quantity
    only: Callable[[np.ndarray], "Target"] | None = None  # some of the problems
    is_parameter: bool = False

    def is_separable(self, points: np.ndarray) -> bool:
        """Whether `only` gives the same values. A user's function may hold an array with an entry for each problem."""
        if self.only is None or len(self.groups) < FEW:
            return False
        some = np.arange(1, len(self.groups))[::-1]
        try:
            return np.array_equal(self.only(some).value(points[None, some]), self.value(points[None])[:, some], True)
        except (ValueError, IndexError):
            return False

    def _split(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        free, constants = points[..., : self.size], points[..., self.size :]
        return free if self.jacobian is None else (self.jacobian @ free[..., None])[..., 0], constants

    def value(self, points: np.ndarray) -> np.ndarray:
        return self.report(points) if self.report else self.function(*self._split(points))

    def steps(self, cov: np.ndarray) -> np.ndarray:
        """For differences: a row for each direction, in which the row coordinates' estimates are uncorrelated."""
        cov = cov if self.jacobian is None else self.jacobian @ cov @ self.jacobian.mT
        size = np.sqrt(cov.diagonal(axis1=1, axis2=2))
        size = np.where((size > 0) & (size < np.inf), size, 1)
        correlation = np.nan_to_num(cov / size[..., None] / size[:, None], posinf=0, neginf=0)
        spread, axes = np.linalg.eigh(correlation)
        return STEP * (axes * np.sqrt(spread.clip(1e-14))[:, None]).mT * size[:, None]

    def _beside(self, points: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`function` at (P, columns) points, and as (directions, P) one step ahead and one step behind."""
        (etas, constants), axes = self._split(points), steps.swapaxes(0, 1)
        values = self.function(etas + np.concatenate([0 * axes[:1], axes, -axes]), constants)
        return values[0], values[1 : 1 + len(axes)], values[1 + len(axes) :]

    def rises(self, points: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return how much the quantity grows from a step behind to a step ahead, as (P, directions)."""
        _, ahead, behind = self._beside(points, steps)
        return (ahead - behind).T

    def is_stepwise(self, points: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return which quantities move in jumps, as a count's quantile does: a tiny step leaves them as they are."""
        here, ahead, behind = self._beside(points, 1e-4 * steps)
        return np.all((ahead == here) | (behind == here), axis=0)

    def jet(self, points: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The value of `function`, and its gradient and Hessian in the coordinates."""
        (etas, constants), q = self._split(points), steps.shape[1]
        a, b = np.nonzero(np.tri(q, k=-1, dtype=bool))
        axes = steps.swapaxes(0, 1)
        offsets = np.concatenate([0 * axes[:1], axes, -axes, axes[a] + axes[b], -axes[a] - axes[b]])
        values = self.function(etas + offsets.reshape(len(offsets), *[1] * (etas.ndim - 2), -1, q), constants)
        rises, pairs = (values[1:] - values[0]).transpose(*range(1, values.ndim), 0), 2 * q + len(a)
        up, down, both_up, both_down = (
            rises[..., :q],
            rises[..., q : 2 * q],
            rises[..., 2 * q : pairs],
            rises[..., pairs:],
        )
        bend, hessian = up + down, np.zeros((*up.shape, q))
        hessian[..., range(q), range(q)] = bend
        hessian[..., a, b] = hessian[..., b, a] = (both_up + both_down - bend[..., a] - bend[..., b]) / 2
        back = np.linalg.inv(steps).mT
        back = back if self.jacobian is None else back @ self.jacobian
        return values[0], (((up - down) / 2)[..., None, :] @ back)[..., 0, :], back.mT @ hessian @ back


def of_parameters(model: Any, points: np.ndarray, groups: np.ndarray, places: np.ndarray) -> Target:
    """The reported parameter places[i] of group groups[i]."""

    def report(at: np.ndarray) -> np.ndarray:
        flat = at.reshape(-1, at.shape[-1])
        values = model.values(flat).reshape(*at.shape[:-1], -1)
        return np.take_along_axis(values, np.broadcast_to(places[:, None], (*at.shape[:-1], 1)), axis=-1)[..., 0]

    def only(some: np.ndarray) -> Target:
        return of_parameters(model, points, groups[some], places[some])

    if not model.coordinates.is_regression:
        return Target(
            groups, model.size, lambda etas, constants: report(_joined(etas, constants)), None, None, only, True
        )
    distinct, which = np.unique(groups, return_inverse=True)
    slopes = np.nan_to_num(model.report(points[distinct])[1])[which, places]
    return Target(groups, model.size, lambda etas, _: etas[..., 0], slopes[:, None], report, is_parameter=True)


def of_function(model: Any, function: Callable, at: Any, count: int) -> Target:
    """`at` is a `Conditions`, which is broadcast to `count` problems."""
    return _of_columns(model, function, np.broadcast_to(at.groups, count), *_at_rows(model, at, count))


def of_joined_rows(model: Any, function: Callable, at: Any, count: int, groups: np.ndarray) -> Target:
    """For a function of `count` rows together, which depends on all the coordinates."""
    columns, jacobian = _at_rows(model, at, count)

    def evaluate(free: np.ndarray, constants: np.ndarray) -> np.ndarray:
        etas = free[..., None, :] if jacobian is None else (jacobian @ free[..., None, :, None])[..., 0]
        distribution = model.coordinates.distribution(_joined(etas, constants[..., None, :]), columns)
        return row_by_row(function, distribution).diagonal(axis1=-2, axis2=-1).copy()

    return Target(groups, model.size, evaluate)


def _at_rows(model: Any, at: Any, count: int) -> tuple[dict[str, Any], Any]:
    """The rows' columns, and the Jacobian of their coordinates."""
    if at.covariates is None:
        return dict(at.known), None
    rows = np.broadcast_to(np.arange(len(at.covariates.evaluator.table))[at.rows], count)
    columns = {name: column[rows] for name, column in at.covariates.columns.items()}
    return at.known | columns, model.jacobian_on(at.covariates, rows)


def _of_columns(model: Any, function: Callable, groups: np.ndarray, columns: dict[str, Any], jacobian: Any) -> Target:
    def evaluate(etas: np.ndarray, constants: np.ndarray) -> np.ndarray:
        return function(model.coordinates.distribution(_joined(etas, constants), columns))

    def only(some: np.ndarray) -> Target:
        own = {name: np.broadcast_to(column, len(groups))[some] for name, column in columns.items()}
        return _of_columns(model, function, groups[some], own, None if jacobian is None else jacobian[some])

    return Target(groups, model.size, evaluate, jacobian, only=only)


def _joined(etas: np.ndarray, constants: np.ndarray) -> np.ndarray:
    return np.concatenate([etas, np.broadcast_to(constants, (*etas.shape[:-1], constants.shape[-1]))], axis=-1)
