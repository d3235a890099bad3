"""What a sampler learns from the search for a posterior's modes: where to start, and whether it is improper."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.models.objective import definite, information
from thetahat.typing import Bools, Floats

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
    """One group's posterior as a function of the k free coordinates. The constants stay as they are at its peak."""

    @property
    def log_evidence_offset(self) -> float:
        """What the log evidence is above the log of the integral of `log_density`."""
        return 0.0

    def __init__(self, target: Penalised, group: int, peak: Floats) -> None:
        self.target = target
        self.group = group
        self.peak = peak
        target.peaks[group] = peak

    def whole(self, free: Floats) -> Floats:
        """Return the model's points that have these free coordinates, which are (points, k)."""
        k = free.shape[1]
        columns = np.empty((len(self.peak), len(free)))  # by columns, which is how formulas read them
        columns[:k] = free.T
        columns[k:] = self.peak[k:, None]
        return columns.T

    def log_density(self, free: Floats) -> Floats:
        """Return the log density of the coordinates at each point, up to the log evidence."""
        return self.target.log_densities(self.whole(free), self.group)

    def values(self, free: Floats) -> Floats:
        """Return the reported parameters at each point."""
        return self.target.drawn_values(self.group, self.whole(free))

    def linearised(self, free: Floats) -> tuple[Floats, Floats]:
        """Return the reported parameters at one point, and their Jacobian, as (parameters, k)."""
        values, jacobian = self.target.report(self.whole(free[None]))
        return values[0], jacobian[0]

    @property
    def is_logarithmic(self) -> Bools:
        """For each coordinate, whether it is a logarithm or a logit, in which 1 is a long step."""
        return self.target.reach < LOGARITHMIC


def distinct_modes(runs: Runs, k: int) -> Modes:
    """Return the distinct peaks that have any mass, among one group's runs.

    A kink or a bound can leave no peak. The highest run then stands for one.
    """
    peaks = runs.pick(runs.is_peak) if runs.is_peak.any() else runs.pick([int(runs.value.argmax())])
    curvatures = definite(information(peaks.sums, k), np.where(peaks.is_peak, 0.0, BROADEST))
    log_masses = peaks.value - np.linalg.slogdet(curvatures)[1] / 2  # by Laplace's approximation
    kept: list[int] = []
    for at in np.argsort(-log_masses):
        gaps = (peaks.points[kept] - peaks.points[at])[:, :k]
        is_new = np.all(np.vecdot(gaps @ curvatures[at], gaps) > DISTINCT)
        if is_new and log_masses[at] > log_masses.max() - NEGLIGIBLE:
            kept.append(at)
    return Modes(peaks.points[kept, :k], definite(np.linalg.inv(curvatures[kept]).astype(float), 0))


def within_bounds(posterior: GroupPosterior, modes: Modes) -> Modes:
    """Return the modes with regard to the bounds of the priors, which the search ignores.

    The first mode takes the shortest way, in its own metric, to just inside any bound that it breaks. A bound that it
    broke, or a narrow pair of bounds, then counts as an observation of that parameter, which narrows the covariance.
    """
    model = posterior.target.model
    low, high = posterior.target.prior.bounds(len(model.names))
    has_bounds = np.isfinite(low - high).any() or np.any(low > [allowed.low for allowed in model.ranges])
    if not has_bounds:
        return modes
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
    return Modes(centre[None], np.linalg.inv(precision)[None])


def improper_parameters(posterior: GroupPosterior, runs: Runs, modes: Modes) -> list[str]:
    """Return the parameters with an improper prior along which the posterior does not fall away.

    Each is probed at two distances, both ways along two rays from the first mode. On one ray it moves alone. On the
    other, the remaining parameters with improper priors follow it as the normal approximation says that they do.
    """
    places = posterior.target.prior.improper
    if not places:
        return []
    centre, cov = modes.centres[0], modes.covs[0]
    jacobian = posterior.linearised(centre)[1][places]
    alone = jacobian != 0
    followed = jacobian @ cov * jacobian.any(axis=0)
    rays = np.vstack([alone, followed])
    rays = rays / abs(rays).max(axis=1, keepdims=True)
    rays = np.vstack([rays, -rays])

    moves_a_logarithm = (rays != 0) @ posterior.is_logarithmic
    distance = np.where(moves_a_logarithm, FAR, 1e3 * np.sqrt(cov.diagonal().max()) + FAR)[:, None]
    probes = centre + np.vstack([distance * rays, 2 * distance * rays])
    near, far = posterior.log_density(probes).reshape(2, 2, 2, len(places))  # each as (way, ray, parameter)
    at_mode = posterior.log_density(centre[None])[0]
    deepest_plateau = np.array([[1e4], [20]])  # below the mode, on each ray; a lower one is taken for rounding
    levels_off = (far > near - 0.5) & (far > at_mode - deepest_plateau)
    is_improper = levels_off.any(axis=(0, 1))

    best = runs.pick(int(runs.value.argmax()))
    if not runs.is_peak.any() and (best.is_flat or best.is_escaped):
        has_drifted = abs(best.travel[: posterior.target.size]) > DRIFT
        is_improper |= (abs(jacobian) > 0) @ has_drifted
    return [posterior.target.names[place] for place in np.array(places)[is_improper]]
