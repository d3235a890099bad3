"""Maximizes the likelihood of a regression with factors of many levels, without ever writing out its Hessian."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy

from thetahat.models.marginal.fixed_levels import Eliminated, LevelSums, likelihood_sums
from thetahat.models.marginal.rows import unit_of
from thetahat.models.regression import RegressionModel
from thetahat.optimize import diagnosis
from thetahat.optimize.covariance import LazyCovariance
from thetahat.optimize.diagnosis import FAR, NEGLIGIBLE, NOTABLE, Failure, Move
from thetahat.optimize.estimates import Estimates, Status
from thetahat.optimize.newton import FINE, tolerance
from thetahat.optimize.step import NO_GAIN
from thetahat.typing import Bools, Floats, Ints

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from thetahat.models.objective import Objective

LONGEST_STEP, LONG_STEP = 3.0, 1e-2  # in a coordinate; a long one that gains nothing is running off
DAMPINGS = (0.0, 1e-3, 1e-1, 1.0, 10.0)
MOST_HALVINGS = 30
DIFFERENCE = 1e-4  # in a dispersion's coordinate
MOST_INFLATION = 1e9


class _End(NamedTuple):
    """Where the likelihood has stopped rising."""

    point: Floats
    travel: Floats  # from the start
    step: Floats  # the next one
    sums: LevelSums
    inverse: Eliminated


@dataclass(eq=False)
class EliminatedCovariance(LazyCovariance):
    """One group's covariance matrix, which is written out only if it is asked for."""

    jacobian: csr_array
    inverse: Eliminated
    is_known: Bools

    def compute(self, groups: Ints) -> Floats:
        cov = self.jacobian @ self.inverse.solve(self.jacobian.T.toarray())
        cov[~self.is_known] = cov[:, ~self.is_known] = np.nan
        return np.asarray(cov[None].repeat(len(groups), axis=0) if len(groups) != 1 else cov[None])

    def sparse_root(self) -> csr_array:
        return scipy.sparse.csr_array(self.jacobian @ self.inverse.sparse_root())


@dataclass(eq=False)
class RootCovariance(LazyCovariance):
    """The same as a saved fit has it: by its `sparse_root`."""

    root: csr_array
    is_known: Bools

    def compute(self, groups: Ints) -> Floats:
        cov = (self.root @ self.root.T).toarray()
        cov[~self.is_known] = cov[:, ~self.is_known] = np.nan
        return np.asarray(cov[None].repeat(len(groups), axis=0))

    def sparse_root(self) -> csr_array:
        return self.root


def normal_approximation(model: RegressionModel, point: Floats) -> tuple[Floats, csr_array]:
    """Return the centre of the reported parameters' posterior, and a root of its covariance, from an estimate's point.

    One Newton step is taken on the likelihood less half the log determinant of the levels' information. That undoes
    the bias which so many levels give a dispersion (Cox and Reid, 1987), and takes Firth's estimate to the mean of
    Jeffreys' posterior.
    """
    k, sums = model.size, likelihood_sums(model, point)
    inverse, pull, centre = Eliminated(model.layout, sums), sums.gradient.copy(), point.copy()
    for name, place in zip(model.coordinates.free, model.offsets, strict=True):
        if name not in model.bases:
            following = inverse.solve(np.eye(1, k, place)[0])
            ahead = np.append(point[:k] + DIFFERENCE * following / following[place], point[k:])
            there = Eliminated(model.layout, likelihood_sums(model, ahead))
            pull[place] -= (there.log_determinant - inverse.log_determinant) / (2 * DIFFERENCE)
    centre[:k] += inverse.solve(pull)
    if len(model.bases) < len(model.coordinates.free):  # the errors grow with the dispersion
        inverse = _inverse(model, likelihood_sums(model, centre))[0] or inverse
    return model.values(centre[None])[0], scipy.sparse.csr_array(_jacobian(model, centre) @ inverse.sparse_root())


def find_eliminated_maximum(model: Objective) -> Estimates | None:
    """Return the estimates of a model that `has_many_levels`, or None if only the general search can give a verdict.

    That is so at a limit of the family, and where two factors are collinear.
    """
    assert isinstance(model, RegressionModel)
    end = _climb(model)
    if end is None or end.inverse.largest_inflation() > MOST_INFLATION:
        return None
    jacobian, values = _jacobian(model, end.point), model.values(end.point[None])[0]
    moves = _moves(model, end, jacobian)
    if moves[model.curved].any():
        return None

    is_known = moves == Move.HOLDS
    sizes = np.maximum(abs(jacobian).max(axis=1).toarray(), 1e-300)  # kept apart, so that an error of 1e-200 survives
    errors = np.where(is_known, sizes * np.sqrt(end.inverse.variances((jacobian / sizes[:, None]).tocsr())), np.nan)
    values = np.select(
        [is_known, moves == Move.TO_INFINITY, moves == Move.TO_MINUS_INFINITY], [values, np.inf, -np.inf], np.nan
    )
    params, se = (dict(zip(model.names, each[:, None], strict=True)) for each in (values, errors))
    cov, loglik = EliminatedCovariance(1, jacobian, end.inverse, is_known), np.array([end.sums.value])
    estimates = Estimates(np.array([Status.CONVERGED]), params, se, cov, loglik, model.size)
    estimates.model, estimates.points = model, end.point[None]
    if not is_known.all():
        failure = Failure.DIVERGES if (moves > Move.LOOSE).any() else Failure.RIDGE
        estimates.mark(0, diagnosis.EXPLANATIONS[failure].status, diagnosis.sentence(model, failure, moves.tolist()))
        estimates.discount(0, int(np.count_nonzero(abs(_along_flat(model, end)[1]) < FAR / 2)))
    return estimates


def _climb(model: RegressionModel) -> _End | None:
    """Run Newton's method with halving, until a step is negligible or gains nothing."""
    k, n, start = model.size, model.n[0], model.starts(np.zeros(1, int))[0, 0]
    point, sums, last_length = start, likelihood_sums(model, start), np.inf
    for _ in range(model.most_steps if sums.is_finite else 0):
        inverse, is_damped = _inverse(model, sums)
        if inverse is None:
            return None
        step = inverse.solve(sums.gradient)
        length, is_idle = abs(step).max(), step @ sums.gradient < NO_GAIN * n
        if length < FINE / 100 or (is_idle and length > last_length / 2):
            return (
                _End(point, (point - start)[:k], step, sums, inverse) if inverse.is_definite and not is_damped else None
            )

        # Cutting each coordinate alone lets the other levels go on while a few run off.
        cut = step.clip(-LONGEST_STEP, LONGEST_STEP)
        step = step if model.is_quadratic else cut if cut @ sums.gradient > 0 else step * LONGEST_STEP / length
        for halvings in range(MOST_HALVINGS):
            trial = np.append(point[:k] + step / 2**halvings, point[k:])
            there = likelihood_sums(model, trial)
            if there.is_finite and there.value > sums.value - tolerance(n, np.array(sums.value)):
                break
        else:
            return None
        point, sums, last_length = trial, there, length
    return None


def _inverse(model: RegressionModel, sums: LevelSums) -> tuple[Eliminated | None, bool]:
    """Return the inverse information, and whether it had to be damped."""
    for damping in DAMPINGS:
        try:
            return Eliminated(model.layout, sums, damping), damping > 0
        except np.linalg.LinAlgError:
            continue
    return None, True


def _jacobian(model: RegressionModel, point: Floats) -> csr_array:
    """Return the Jacobian of `model.report` as a sparse matrix."""
    coordinates, k = model.coordinates, model.size
    _, slopes = coordinates.report(model.at_level(point[None]))
    rows = []
    for name, own in zip(coordinates.domains, slopes[0], strict=True):
        if basis := model.bases.get(name):
            placed = scipy.sparse.eye_array(basis.size, k, k=model.offsets[coordinates.free.index(name)])
            rows.append(scipy.sparse.csr_array(basis.transform) @ placed * unit_of(model, name, point))
        else:
            rows.append(scipy.sparse.csr_array((own, (0 * model.offsets, model.offsets)), (1, k)))
    return scipy.sparse.vstack(rows, format="csr")


def _along_flat(model: RegressionModel, end: _End) -> tuple[Floats, Floats]:
    """Return the flat directions, each with 1 for its largest entry, and how far the search went along each."""
    flat, border = end.inverse.flat / abs(end.inverse.flat).max(axis=0), model.layout.dense_places
    return flat, np.linalg.lstsq(flat[border], end.travel[border])[0]


def _moves(model: RegressionModel, end: _End, jacobian: csr_array) -> Ints:
    """Return each reported parameter's `Move`: along the flat directions, or by a step that is still long."""
    flat, distances = _along_flat(model, end)
    heading = end.step * (abs(end.step) > LONG_STEP) + flat @ (np.sign(distances) * (abs(distances) > FAR / 2))
    sizes = np.maximum(abs(jacobian).max(axis=1).toarray(), 1e-300)
    trend = jacobian @ heading / sizes / max(abs(heading).max(), 1e-300)
    is_loose = (abs(jacobian @ flat).max(axis=1, initial=0) / sizes > NEGLIGIBLE) | (abs(trend) > NEGLIGIBLE)
    moves = [Move.TO_INFINITY, Move.TO_MINUS_INFINITY, Move.LOOSE]
    return np.select([trend > NOTABLE, trend < -NOTABLE, is_loose], moves, Move.HOLDS)
