"""The quantities that are estimated, as functions of a model's coordinates, with their numerical derivatives.

A target is a reported parameter, or a user's function of the distribution. The latter is a black box, so it is
differentiated by central differences. To keep that cheap, the differences are taken in the target's few *inputs*: in
a regression the linear predictors of one row, and otherwise the model's free coordinates themselves.

Shapes: a target holds P quantities. A point has the model's k free coordinates, then constants. Arrays of points are
(…, P, columns), so that a user's arrays broadcast with them. There are q inputs.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.estimators.predictions import in_data_units
from thetahat.families.matrices import scaled_eigh
from thetahat.inference.entrywise import Function, row_by_row
from thetahat.models.regression import RegressionModel
from thetahat.typing import Bools, Floats, Ints, Numbers

if TYPE_CHECKING:
    from thetahat.estimators.predictions import Conditions
    from thetahat.models.likelihood import Likelihood

STEP = 2e-3  # of a central difference, in standard errors
FEW = 8  # quantities, which cost no more than one


class Jet(NamedTuple):
    """Values with their first and second derivatives, as (…, P), (…, P, k) and (…, P, k, k)."""

    value: Floats
    gradient: Floats
    hessian: Floats


class Target(ABC):
    """P quantities, of which the i-th belongs to `groups[i]`.

    `jacobian` is the (P, q, k) linear map from the coordinates to the inputs, or None where they are the same.
    """

    is_parameter = False

    def __init__(self, model: Likelihood, groups: Ints, jacobian: Floats | None = None) -> None:
        self.model = model
        self.groups = groups
        self.jacobian = jacobian

    @abstractmethod
    def _evaluate(self, inputs: Floats, constants: Floats) -> Floats:
        """Return the quantities, or an increasing function of them, as (…, P)."""

    def only(self, chosen: Ints) -> Target | None:
        """Return the target of some of the quantities, or None if they cannot be evaluated apart."""
        return None

    def value(self, points: Floats) -> Floats:
        """Return the quantities at the points, as (…, P)."""
        return self._evaluate(*self._inputs_and_constants(points))

    def steps(self, cov: Floats) -> Floats:
        """Return the (P, q, q) steps for differences, given the (P, k, k) covariance of the coordinates."""
        if self.jacobian is not None:
            cov = self.jacobian @ cov @ self.jacobian.mT
        return uncorrelated_steps(cov)

    def influence_directions(self, points: Floats, cov: Floats) -> Floats:
        """Return what a score is multiplied by to give its influence on each quantity, as (P, k)."""
        _, gradients, _ = self.jet(points, self.steps(cov))
        return (cov @ gradients[..., None])[..., 0]

    def jet(self, points: Floats, steps: Floats) -> Jet:
        """Return the value of `_evaluate`, with its gradient and Hessian in the coordinates, by central differences."""
        inputs, constants = self._inputs_and_constants(points)
        q = steps.shape[1]
        first, second = np.nonzero(np.tri(q, k=-1, dtype=bool))  # every pair of directions
        moves = steps.swapaxes(0, 1)
        offsets = np.concatenate(
            [0 * moves[:1], moves, -moves, moves[first] + moves[second], -moves[first] - moves[second]]
        )
        leading_axes = [1] * (inputs.ndim - 2)
        values = self._evaluate(inputs + offsets.reshape(len(offsets), *leading_axes, -1, q), constants)

        # The derivatives in units of the steps.
        changes = (values[1:] - values[0]).transpose(*range(1, values.ndim), 0)
        pairs_end = 2 * q + len(first)
        ahead, behind = changes[..., :q], changes[..., q : 2 * q]
        both_ahead, both_behind = changes[..., 2 * q : pairs_end], changes[..., pairs_end:]
        gradient = (ahead - behind) / 2
        diagonal = ahead + behind
        mixed = (both_ahead + both_behind - diagonal[..., first] - diagonal[..., second]) / 2
        hessian = np.zeros((*ahead.shape, q))
        hessian[..., range(q), range(q)] = diagonal
        hessian[..., first, second] = hessian[..., second, first] = mixed

        # The chain rule takes them back to the coordinates.
        chain = np.linalg.inv(steps).mT
        if self.jacobian is not None:
            chain = chain @ self.jacobian
        return Jet(values[0], (gradient[..., None, :] @ chain)[..., 0, :], chain.mT @ hessian @ chain)

    def differences(self, points: Floats, steps: Floats) -> Floats:
        """Return how much each quantity grows from a step behind to a step ahead, as (P, q)."""
        _, ahead, behind = self._around(points, steps)
        return (ahead - behind).T

    def is_stepwise(self, points: Floats, steps: Floats) -> Bools:
        """Return which quantities move in jumps, as a count's quantile does: a tiny step leaves them as they are."""
        here, ahead, behind = self._around(points, 1e-4 * steps)
        return np.all((ahead == here) | (behind == here), axis=0)

    def is_separable(self, points: Floats) -> bool:
        """Return whether `only` is worth using, and right. A user's function may hold an array of P entries."""
        if len(self.groups) < FEW:
            return False
        shuffled = np.arange(1, len(self.groups))[::-1]
        try:
            part = self.only(shuffled)
            if part is None:
                return False
            apart, together = part.value(points[None, shuffled]), self.value(points[None])[:, shuffled]
        except (ValueError, IndexError):
            return False
        return np.array_equal(apart, together, equal_nan=True)

    def _inputs_and_constants(self, points: Floats) -> tuple[Floats, Floats]:
        free, constants = points[..., : self.model.size], points[..., self.model.size :]
        if self.jacobian is None:
            return free, constants
        return (self.jacobian @ free[..., None])[..., 0], constants

    def _around(self, points: Floats, steps: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the values at (P, columns) points, and as (q, P) those one step ahead and one step behind."""
        inputs, constants = self._inputs_and_constants(points)
        moves = steps.swapaxes(0, 1)
        values = self._evaluate(inputs + np.concatenate([0 * moves[:1], moves, -moves]), constants)
        return values[0], values[1 : 1 + len(moves)], values[1 + len(moves) :]


class ParameterTarget(Target):
    """The reported parameter `places[i]` of `groups[i]`, in a model without formulas."""

    is_parameter = True

    def __init__(self, model: Likelihood, groups: Ints, places: Ints) -> None:
        super().__init__(model, groups)
        self._places = places

    def _evaluate(self, inputs: Floats, constants: Floats) -> Floats:
        return _reported(self.model, _as_points(inputs, constants), self._places)

    def only(self, chosen: Ints) -> Target:
        return ParameterTarget(self.model, self.groups[chosen], self._places[chosen])


class CoefficientTarget(Target):
    """The same in a regression, where each parameter increases with one linear combination of the coordinates.

    That combination is the only input, and is what a search maximises. `slopes` holds it, as (P, k).
    """

    is_parameter = True

    def __init__(self, model: Likelihood, groups: Ints, places: Ints, maxima: Floats) -> None:
        distinct, which = np.unique(groups, return_inverse=True)
        _, jacobian = model.report(maxima[distinct])
        self.slopes = np.nan_to_num(jacobian)[which, places]
        super().__init__(model, groups, self.slopes[:, None])
        self._places = places

    def _evaluate(self, inputs: Floats, constants: Floats) -> Floats:
        return inputs[..., 0]

    def value(self, points: Floats) -> Floats:
        return _reported(self.model, points, self._places)


class FunctionTarget(Target):
    """A user's function of one row's distribution. `columns` holds what the P rows bring, such as their trials."""

    def __init__(
        self, model: Likelihood, groups: Ints, function: Function, columns: dict[str, Numbers], jacobian: Floats | None
    ) -> None:
        super().__init__(model, groups, jacobian)
        self._function = function
        self._columns = columns

    def _evaluate(self, inputs: Floats, constants: Floats) -> Floats:
        distribution = self.model.coordinates.distribution(_as_points(inputs, constants), self._columns)
        return np.asarray(self._function(in_data_units(distribution, self._columns)))

    def only(self, chosen: Ints) -> Target:
        count = len(self.groups)
        columns: dict[str, Numbers] = {
            name: np.broadcast_to(column, count)[chosen] for name, column in self._columns.items()
        }
        jacobian = None if self.jacobian is None else self.jacobian[chosen]
        return FunctionTarget(self.model, self.groups[chosen], self._function, columns, jacobian)


class JoinedRowsTarget(Target):
    """A user's function of `count` rows together, such as a ratio of two means. All coordinates are its inputs."""

    def __init__(self, model: Likelihood, groups: Ints, function: Function, at: Conditions, count: int) -> None:
        super().__init__(model, groups)
        self._function = function
        self._columns, self._row_jacobian = _rows_of(model, at, count)

    def _evaluate(self, inputs: Floats, constants: Floats) -> Floats:
        if self._row_jacobian is None:
            predictors = inputs[..., None, :]
        else:
            predictors = (self._row_jacobian @ inputs[..., None, :, None])[..., 0]
        points = _as_points(predictors, constants[..., None, :])  # (…, P, rows, columns)
        distribution = self.model.coordinates.distribution(points, self._columns)
        outputs = row_by_row(self._function, in_data_units(distribution, self._columns))
        return outputs.diagonal(axis1=-2, axis2=-1).copy()  # quantity i is output i at point i


def of_parameters(model: Likelihood, maxima: Floats, groups: Ints, places: Ints) -> Target:
    """Return the target of the reported parameter `places[i]` of `groups[i]`. `maxima` has every group's point."""
    if model.coordinates.is_regression:
        return CoefficientTarget(model, groups, places, maxima)
    return ParameterTarget(model, groups, places)


def of_function(model: Likelihood, function: Function, at: Conditions, count: int) -> Target:
    """Return the target of a function of the distribution under the conditions `at`, broadcast to `count` entries."""
    columns, jacobian = _rows_of(model, at, count)
    return FunctionTarget(model, np.broadcast_to(at.groups, count), function, columns, jacobian)


def uncorrelated_steps(cov: Floats) -> Floats:
    """Return a row for each principal axis of the (P, q, q) correlations, `STEP` standard errors long."""
    sd, variances, axes = scaled_eigh(cov)
    # LAPACK's signs depend on the processor, so each axis is turned towards one fixed direction.
    direction = np.sqrt(np.arange(1.0, cov.shape[1] + 1))
    axes = axes * np.copysign(1, direction @ axes)[:, None]
    return STEP * (axes * np.sqrt(variances.clip(1e-14))[:, None]).mT * sd[:, None]


def _reported(model: Likelihood, points: Floats, places: Ints) -> Floats:
    """Return the reported parameter `places[i]` at `points[…, i, :]`."""
    shape = points.shape[:-1]
    values = model.values(points.reshape(-1, points.shape[-1])).reshape(*shape, -1)
    return np.take_along_axis(values, np.broadcast_to(places[:, None], (*shape, 1)), axis=-1)[..., 0]


def _rows_of(model: Likelihood, at: Conditions, count: int) -> tuple[dict[str, Numbers], Floats | None]:
    """Return the columns of `count` rows, and in a regression the (count, q, k) Jacobian of their predictors."""
    if at.covariates is None:
        return dict(at.known), None
    assert isinstance(model, RegressionModel)
    rows = table_rows(at, count)
    columns = {name: column[rows] for name, column in at.covariates.columns.items()}
    return at.known | columns, model.jacobian_on(at.covariates, rows)


def table_rows(at: Conditions, count: int) -> Ints:
    """Return the row of the covariates' table for each of `count` entries."""
    assert at.covariates is not None
    return np.broadcast_to(np.arange(len(at.covariates.evaluator.table))[at.rows], count)


def _as_points(inputs: Floats, constants: Floats) -> Floats:
    return np.concatenate([inputs, np.broadcast_to(constants, (*inputs.shape[:-1], constants.shape[-1]))], axis=-1)
