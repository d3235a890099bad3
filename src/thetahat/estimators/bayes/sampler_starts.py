"""What a sampler learns from the search for a posterior's modes: where to start, and whether it is improper."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from thetahat.models.objective import definite, information
from thetahat.typing import Bools, Floats, Ints

if TYPE_CHECKING:
    from thetahat.estimators.bayes.penalised import Penalised
    from thetahat.optimize.newton import Runs

NEGLIGIBLE = 12.0  # the log mass by which a mode may trail the best
DISTINCT = 0.25  # the squared Mahalanobis distance beyond which two peaks are different modes
BROADEST = 0.05  # the least curvature that is assumed where the search found no peak
SPIKE, AROUND_A_SPIKE = 1e-8, 0.1  # variances of the coordinates: too small to be believed, and one to try instead
LOGARITHMIC = 1e3  # a coordinate that may not reach this far is a logarithm or a logit
MOST_STEPS = 60  # into a prior's bounds
FAR = 80.0  # along a logarithmic coordinate
DRIFT = 6.0  # how far a search that found no peak must have moved a coordinate for it to be blamed


class Modes(NamedTuple):
    """The normal approximations at a posterior's modes, the heaviest first."""

    centres: Floats  # (modes, k)
    covs: Floats  # (modes, k, k)

    @property
    def is_spike(self) -> bool:
        """Whether the search ended where an end of the support meets a value, whose curvature tells nothing."""
        return bool(self.covs[0].trace() < SPIKE)

    def widened(self) -> Modes:
        """Return a broad start around the first mode."""
        return Modes(self.centres[:1], AROUND_A_SPIKE * np.eye(self.centres.shape[1])[None])


class GroupPosterior:
    """The posterior of one group, or of each of some, as a function of the k free coordinates.

    The constants stay as they are at the group's peak. With an array of groups, all other arrays have a leading axis
    of them: `peak` is (groups, columns), and points are (groups, points, k).
    """

    @property
    def log_evidence_offset(self) -> float:
        """What the log evidence is above the log of the integral of `log_density`."""
        return 0.0

    def __init__(self, target: Penalised, groups: int | Ints, peak: Floats) -> None:
        self.target = target
        self.groups = groups
        self.peak = peak

    @property
    def group(self) -> int:
        """The number of the only group."""
        return int(np.asarray(self.groups).item())

    def pick(self, places: int | Ints | slice | Bools | None) -> Self:
        """Return the posterior at an index of the leading axis. None adds that axis."""
        picked = copy.copy(self)
        picked.groups, picked.peak = np.asarray(self.groups)[places], self.peak[places]
        return picked

    def whole(self, free: Floats) -> Floats:
        """Return the model's points that have these free coordinates, as (points, columns), group after group."""
        k, width = free.shape[-1], self.peak.shape[-1]
        columns = np.empty((width, *free.shape[:-1]))  # by columns, which is how formulas read them
        columns[:k] = np.moveaxis(free, -1, 0)
        columns[k:] = self.peak.T[k:, ..., None]
        return columns.reshape(width, -1).T

    def log_density(self, free: Floats) -> Floats:
        """Return the log density of the coordinates at each point, up to the log evidence."""
        return self.target.log_densities(self.whole(free), self.groups).reshape(free.shape[:-1])

    def values(self, free: Floats) -> Floats:
        """Return the reported parameters at each point."""
        return self.target.drawn_values(self.groups, self.whole(free)).reshape(*free.shape[:-1], -1)

    def linearised(self, free: Floats) -> tuple[Floats, Floats]:
        """Return the reported parameters at one point of each group, and their Jacobian, as (…, parameters, k)."""
        values, jacobian = self.target.report(self.whole(free[..., None, :]))
        groups = free.shape[:-1]
        return values.reshape(*groups, -1), jacobian.reshape(*groups, *jacobian.shape[1:])

    @property
    def is_logarithmic(self) -> Bools:
        """For each coordinate, whether it is a logarithm or a logit, in which 1 is a long step."""
        return self.target.reach < LOGARITHMIC


def distinct_modes(runs: Runs, k: int) -> list[Modes]:
    """Return for each group the distinct peaks that have any mass, among runs that are (starts, groups).

    A kink or a bound can leave no peak. The highest run then stands for one.
    """
    groups = np.arange(runs.state.shape[1])
    is_left = runs.is_peak
    is_left[runs.value.argmax(axis=0), groups] |= ~is_left.any(axis=0)
    peaks = runs.pick(is_left)
    curvatures, log_masses = np.zeros((*is_left.shape, k, k)), np.full(is_left.shape, -np.inf)
    curvatures[is_left] = definite(information(peaks.sums, k), np.where(peaks.is_peak, 0.0, BROADEST))
    log_masses[is_left] = peaks.value - np.linalg.slogdet(curvatures[is_left])[1] / 2  # by Laplace's approximation
    is_left &= log_masses >= log_masses.max(axis=0) - NEGLIGIBLE

    # Keep each group's heaviest peak, strike out those near it, and repeat.
    is_kept, points = np.zeros(is_left.shape, bool), runs.points[..., :k]
    while is_left.any():
        heaviest = np.where(is_left, log_masses, -np.inf).argmax(axis=0), groups
        is_kept[heaviest] |= is_left[heaviest]
        gaps = points - points[heaviest]
        is_left &= np.vecdot(np.vecdot(curvatures, gaps[..., None, :]), gaps) > DISTINCT

    start, group = is_kept.nonzero()
    order = np.lexsort([-log_masses[is_kept], group])
    kept, limits = (start[order], group[order]), np.cumsum(is_kept.sum(axis=0))[:-1]
    covs = definite(np.linalg.inv(curvatures[kept]).astype(float), 0)
    return [*map(Modes, np.split(points[kept], limits), np.split(covs, limits))]


def within_bounds(posterior: GroupPosterior, modes: list[Modes]) -> list[Modes]:
    """Return each group's modes with regard to the bounds of the priors, which the search ignores."""
    model = posterior.target.model
    low, high = posterior.target.prior.bounds(len(model.names))
    has_bounds = np.isfinite(low - high).any() or np.any(low > [allowed.low for allowed in model.ranges])
    if not has_bounds:
        return modes
    return [_within(posterior.pick(at), own, low, high) for at, own in enumerate(modes)]


def _within(posterior: GroupPosterior, modes: Modes, low: Floats, high: Floats) -> Modes:
    """Move the first mode by the shortest way, in its own metric, to just inside any bound that it breaks.

    A bound that it broke, or a narrow pair of bounds, then counts as an observation of that parameter, which narrows
    the covariance.
    """
    centre, cov = modes.centres[0].copy(), modes.covs[0]
    for _ in range(MOST_STEPS):
        values, jacobian = posterior.linearised(centre)
        sd = np.sqrt(np.vecdot(jacobian @ cov, jacobian))
        excess = np.maximum(np.maximum(low - values, values - high), 0)
        is_outside = excess > 0
        observation_sd = np.minimum((high - low) / 3, np.where(is_outside, sd, np.inf))
        if not excess.any():
            break
        inside = values.clip(low + observation_sd / 10, high - observation_sd / 10)
        shortfall = ((inside - values) / observation_sd)[is_outside]
        constraints = (jacobian / observation_sd[:, None])[is_outside]
        step = cov @ constraints.T @ np.linalg.pinv(constraints @ cov @ constraints.T) @ shortfall
        centre += step / max(1, abs(step[posterior.is_logarithmic]).max(initial=0))
    if np.array_equal(centre, modes.centres[0]) and len(modes.centres) > 1:
        return modes
    observations = np.nan_to_num(jacobian / observation_sd[:, None])
    precision = np.linalg.inv(cov) + observations.T @ observations
    return Modes(centre[None], np.linalg.inv(precision)[None].astype(float))


def improper_parameters(posterior: GroupPosterior, runs: Runs, modes: list[Modes]) -> Bools:
    """Return for each group, and each parameter with an improper prior, whether the posterior fails to fall away.

    Each is probed at two distances, both ways along two rays from the first mode. On one ray it moves alone. On the
    other, the remaining parameters with improper priors follow it as the normal approximation says that they do.
    """
    places = posterior.target.prior.improper
    if not places:
        return np.zeros((len(modes), 0), bool)
    centres, covs = np.array([own.centres[0] for own in modes]), np.array([own.covs[0] for own in modes])
    jacobian = posterior.linearised(centres)[1][:, places]
    alone = jacobian != 0
    followed = jacobian @ covs * jacobian.any(axis=1, keepdims=True)
    rays = np.hstack([alone, followed])
    rays = rays / abs(rays).max(axis=2, keepdims=True)
    rays = np.hstack([rays, -rays])

    moves_a_logarithm = (rays != 0) @ posterior.is_logarithmic
    widest = np.sqrt(covs.diagonal(axis1=1, axis2=2).max(axis=1, keepdims=True))
    distance = np.where(moves_a_logarithm, FAR, 1e3 * widest + FAR)[..., None]
    steps = np.hstack([np.zeros_like(rays[:, :1]), distance * rays, 2 * distance * rays])
    probed = posterior.log_density(centres[:, None] + steps).T
    near, far = probed[1:].reshape(2, 2, 2, len(places), -1)  # each as (way, ray, parameter, group)
    deepest_plateau = np.array([1e4, 20])[:, None, None]  # below the mode, on each ray; a lower one is rounding
    levels_off = (far > near - 0.5) & (far > probed[0] - deepest_plateau)

    best = runs.highest(runs.value)
    is_lost = ~runs.is_peak.any(axis=0) & (best.is_flat | best.is_escaped)
    has_drifted = (abs(best.travel[:, : posterior.target.size]) > DRIFT) & is_lost[:, None]
    return levels_off.any(axis=(0, 1)).T | (alone & has_drifted[:, None]).any(axis=2)
