"""Climbs from starts to maxima: many runs together by accelerated EM, and one run to the end by Newton's method."""

from __future__ import annotations

from dataclasses import dataclass
from operator import methodcaller
from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.estimators.clusters.charts import Atlas
from thetahat.estimators.clusters.expectation import Points, Sums
from thetahat.estimators.clusters.information import Derivatives, derivatives
from thetahat.estimators.clusters.model import Model
from thetahat.estimators.clusters.runs import Runs
from thetahat.estimators.direct.elliptical import MOST_ROUNDS, has_settled
from thetahat.estimators.direct.student import NORMAL_DF
from thetahat.typing import Bools, Floats

if TYPE_CHECKING:
    from thetahat.estimators.clusters.sources import Source

FEW_COORDINATES = 30  # up to which a step of Newton's method costs little more than one of EM
COORDINATES_A_PASS = 60  # for each so many, a step of Newton's method costs at least one of EM
MOST_COORDINATES = 1200  # for Newton's method
MOST_CHART_CELLS = 2**24
QUICK_RATE = 0.15  # at which EM's steps must shrink for it to finish by itself
MOST_SHRUNK_ROUNDS = 100  # by when shrinkage has done its work, and EM only drifts along what the rows hardly tell
MOST_NEWTON_STEPS = 300
CRAWL = 20  # Newton's steps, which together gain less than the tolerance only where two components do the work of one
LONGEST_STEP = 0.7  # on the scales of a chart
LEAST_DAMPING = 1e-5
COINCIDENT = 0.02  # a whitened difference between two components, within which they are one


@dataclass(eq=False)
class Peak:
    """Where one run has ended. If it has died, `run` is the last that was alive, and shows what failed."""

    run: Runs
    sums: Sums
    is_alive: bool = True
    is_settled: bool = True
    information: tuple[Atlas, Derivatives] | None = None  # if Newton's method has left it

    @property
    def loglik(self) -> float:
        """The log-likelihood."""
        return float(self.sums.loglik[0])


def em_step(source: Source, model: Model, runs: Runs, smoothing: float = 0.0) -> tuple[Sums, Runs]:
    """Return the sums at the runs, and the runs after one step of EM."""
    sums = source.total(methodcaller("sums", runs))
    return sums, model.maximized(runs, sums, smoothing)


def leap(source: Source, model: Model, runs: Runs, reach: Floats) -> tuple[Sums, Runs]:
    """Take two steps of EM, extrapolate from them, and take a third (SQUAREM: Varadhan and Roland, 2008).

    Returns the sums after the first step, and the new runs. `reach` limits each run's extrapolation, and is updated.
    """
    _, first = em_step(source, model, runs)
    sums, second = em_step(source, model, first)
    sds = np.sqrt(first.covs.diagonal(axis1=2, axis2=3))
    origin, middle, end = (_flattened(each, sds) for each in (runs, first, second))
    velocity, acceleration = middle - origin, end - 2 * middle + origin
    wanted = np.sqrt((velocity**2).sum(axis=(1, 2)) / (acceleration**2).sum(axis=(1, 2)))
    length = np.clip(np.nan_to_num(wanted, nan=1.0), 1, reach)[:, None, None]
    trial = _unflattened(origin + 2 * length * velocity + length**2 * acceleration, sds, second)

    trial_sums, third = em_step(source, model, trial.unless(~trial.is_alive, second))
    is_better = third.is_alive & (trial_sums.loglik >= sums.loglik)
    reach[:] = np.where(
        is_better & trial.is_alive, np.where(wanted > reach, 4 * reach, reach), np.maximum(reach / 4, 2)
    )
    return sums, third.unless(~is_better, second)


def _flattened(runs: Runs, sds: Floats) -> Floats:
    """Return each component's parameters in one row, without units: (runs, k, 2 + p + p²)."""
    scalars = np.log([runs.weights, np.minimum(runs.df, NORMAL_DF)]).transpose(1, 2, 0)
    covs = runs.covs / sds[..., None] / sds[..., None, :]
    return np.concatenate([scalars, runs.means / sds, covs.reshape(*sds.shape[:2], -1)], axis=2)


def _unflattened(flat: Floats, sds: Floats, like: Runs) -> Runs:
    width = like.width
    weights = np.exp(flat[..., 0] - flat[..., 0].max(axis=1, keepdims=True))
    df = np.where(np.isinf(like.df), np.inf, np.clip(np.exp(flat[..., 1]), like.df / 4, like.df * 4))
    covs = flat[..., 2 + width :].reshape(like.covs.shape) * sds[..., None] * sds[..., None, :]
    runs = Runs.of(weights / weights.sum(axis=1, keepdims=True), flat[..., 2 : 2 + width] * sds, covs, df, like.extras)
    runs.is_alive &= like.is_alive
    return runs


def distance(run: Runs, other: Runs) -> float:
    """Return the largest difference between two lone runs, on the scales of a chart."""
    whitening = np.linalg.inv(run.roots)
    means = whitening @ (other.means - run.means)[..., None]
    covs = whitening @ (other.covs - run.covs) @ whitening.mT
    weights, df = other.weights / run.weights - 1, 1 / other.df - 1 / run.df
    return float(max(abs(each).max() for each in (means, covs, weights, df)))


def coinciding(run: Runs) -> Bools:
    """Return which components of a lone run repeat an earlier one."""
    means, covs, inverse_df = run.means[0], run.covs[0], 1 / run.df[0]
    sds = np.sqrt(covs.diagonal(axis1=1, axis2=2))
    is_same = np.tril((abs(means[:, None] - means) < COINCIDENT * sds).all(axis=2), -1)
    for j, other in zip(*np.nonzero(is_same), strict=True):
        whitening = np.linalg.inv(run.roots[0, j])
        differences = whitening @ (means[j] - means[other]), whitening @ (covs[j] - covs[other]) @ whitening.T
        largest = max(abs(each).max() for each in (*differences, inverse_df[j] - inverse_df[other]))
        is_same[j, other] = largest < COINCIDENT
    return np.asarray(is_same.any(axis=1))


def converge(source: Source, model: Model, run: Runs, tolerance: float) -> Peak:
    """Climb from a lone run, which must honour the model, until it is within `tolerance` of a maximum."""
    coordinates = model.free_parameters(run.size)
    is_maximum = model.structure.is_maximum_likelihood
    has_newton = is_maximum and is_affordable(model, run.size, MOST_COORDINATES)
    if has_newton and coordinates <= FEW_COORDINATES:
        return _by_newton(source, model, run, tolerance)

    last_change, reach = np.inf, np.full(1, 4.0)
    is_slow, patience = False, _leaps_before_newton(source, run, coordinates)
    for number in range(MOST_ROUNDS if is_maximum else MOST_SHRUNK_ROUNDS):
        sums, new = leap(source, model, run, reach) if is_slow else em_step(source, model, run)
        if not new.is_alive[0]:
            return Peak(run, sums, is_alive=False)
        change = distance(run, new)
        if has_settled(change, last_change, tolerance):
            return Peak(new if is_maximum else run, sums)  # away from a maximum, even a short step changes the sums
        rate = min(change / last_change, 1)
        is_nearly_there = not is_slow and change * rate ** (coordinates / COORDINATES_A_PASS) < tolerance * (1 - rate)
        if rate > QUICK_RATE and not is_nearly_there:
            if has_newton and number >= patience:
                return _by_newton(source, model, new, tolerance)
            is_slow = is_maximum
        run, last_change = new, change
    return Peak(run, source.total(methodcaller("sums", run)), is_settled=not is_maximum)


def _leaps_before_newton(source: Source, run: Runs, coordinates: int) -> float:
    """Return how many leaps of EM take as long as the matrices of a few Newton steps, which few rows do not shorten."""
    if not isinstance(source, Points):
        return 0
    seconds_of_a_leap = 6e-4 + 1.5e-10 * len(source) * run.size * (run.width + 3) ** 2
    return 2e-7 * coordinates**2 / seconds_of_a_leap


def is_affordable(model: Model, size: int, most: int) -> bool:
    """Return whether the model has at most so many coordinates, and charts that are small enough to hold."""
    cells = (model.width + model.matrix_parameters) * model.width**2
    return model.free_parameters(size) <= most and size * cells <= MOST_CHART_CELLS


def _by_newton(source: Source, model: Model, run: Runs, tolerance: float) -> Peak:
    """Finish by Newton's method, damped by leaving out a share of the missing information. EM leaves out all."""
    atlas = Atlas.at(model, run)
    here = derivatives(source, atlas)
    damping, earlier = 0.0, -np.inf
    for number in range(MOST_NEWTON_STEPS):
        if number % CRAWL == 0:
            if here.sums.loglik[0] < earlier + tolerance:
                break
            earlier = here.sums.loglik[0]
        step, damping = _damped_step(here, damping)
        trial, rounding = None, 1e-13 * (abs(here.sums.loglik[0]) + here.sums.n.sum())
        if step is not None:
            weights, means, covs, df = atlas.changes(step)
            length = max(abs(each).max() for each in (weights, means, covs, df / 2))
            is_lost_in_rounding = here.gradient @ step < 1e-3 * rounding
            if not damping and (length < tolerance or is_lost_in_rounding):
                if freed := _freed(source, atlas, here):
                    atlas, here = freed
                    continue
                final = atlas.moved(step) if length < 1e-3 else atlas.run
                return Peak(final, here.sums, information=(atlas, here))
            trial = atlas.moved(step * min(1, LONGEST_STEP / length))

        there = None
        if trial is not None and trial.is_alive[0]:
            trial_atlas = Atlas.at(model, trial)
            there = derivatives(source, trial_atlas)
        if there is not None and there.sums.loglik[0] >= here.sums.loglik[0] - rounding:
            gain = there.sums.loglik[0] - here.sums.loglik[0]
            atlas, here = trial_atlas, there
            if gain < rounding and _damped_step(here, 0.0)[1]:  # a ridge or a saddle, which leads nowhere
                return Peak(atlas.run, here.sums, is_settled=False)
            damping = damping / 8 if damping > LEAST_DAMPING and gain > 1e-4 else 0.0
        else:
            damping = min(max(8 * damping, 1e-2), 1.0)
            after_em = model.maximized(atlas.run, here.sums)
            if after_em.is_alive[0]:
                atlas = Atlas.at(model, after_em)
                here = derivatives(source, atlas)
        if not model.maximized(atlas.run, here.sums).is_alive[0] or coinciding(atlas.run).any():
            return Peak(atlas.run, here.sums, is_alive=False)
    return Peak(atlas.run, here.sums, is_settled=False)


def _freed(source: Source, atlas: Atlas, at: Derivatives) -> tuple[Atlas, Derivatives] | None:
    """Return a higher point if a noise variance that Newton's method has held at 0 is better off above it."""
    is_held = atlas.run.extras.get("noise", np.ones(1)) == 0
    if not is_held.any():
        return None
    after_em = atlas.model.maximized(atlas.run, at.sums)
    if not (after_em.is_alive[0] and after_em.extras["noise"][is_held].any()):
        return None
    freed = Atlas.at(atlas.model, after_em)
    there = derivatives(source, freed)
    return (freed, there) if there.sums.loglik[0] > at.sums.loglik[0] + 1e-6 else None


def _damped_step(at: Derivatives, damping: float) -> tuple[Floats | None, float]:
    """Return the step with the least damping from this one up that makes the information definite, if any does."""
    scale = abs(at.complete.diagonal()) ** -0.5
    while True:
        information = (at.complete - (1 - damping) * at.missing) * scale * scale[:, None]
        try:
            root = np.linalg.cholesky(information)
        except np.linalg.LinAlgError:
            if damping >= 1:
                return None, damping
            damping = min(max(3 * damping, 30 * LEAST_DAMPING), 1.0)
            continue
        if not np.isfinite(root).all():
            return None, 1.0
        return scale * scipy.linalg.cho_solve((root, True), scale * at.gradient, check_finite=False), damping
