"""Weighted draws that reach the improbable parameter values on which a predictive's far tails depend.

With few rows, a new value beyond the 10⁻⁶ quantile comes mostly from a spread many times the estimate. The posterior
gives such a spread a probability near 10⁻⁶ too, so that thousands of ordinary draws never contain it.

A draw's *depth* is the posterior probability of a lower density than its own: near 1 at the mode, and tiny far out.
All arrays here have a leading axis of groups.
"""

import numpy as np

from thetahat.estimators.bayes.importance import LogDensity, Weighted, weights_and_mass
from thetahat.estimators.bayes.proposals import Proposal, roots_of, standard_points, weighted_scatter
from thetahat.estimators.bayes.thinning import depths
from thetahat.estimators.bayes.weights import pareto_shape, worst_ess
from thetahat.typing import Floats

SCOUT_SCALES, SCOUTS = (3.0, 9.0), 2**8  # how much wider than the posterior the first proposals are, and their draws
BANDS, DRAWS_A_BAND = ((1e-7, 1e-3), (1e-11, 1e-6)), 2**10  # ranges of depth, each of which gets a proposal


def extended(drawn: Weighted, log_density: LogDensity, seed: int) -> Weighted:
    """Return the draws together with more in the posterior's tails.

    Wide proposals scout the tails, and a proposal is then fitted to each band of depth. All draws are weighted against
    the mixture of all proposals (Veach and Guibas's balance heuristic), so a poor one costs accuracy but adds no bias.
    Where the new draws cannot be trusted, they get no weight.
    """
    count, k = drawn.points.shape[1:]
    centre = np.vecdot(drawn.points.mT, drawn.weights[:, None])
    root = roots_of(weighted_scatter(drawn.points.mT - centre[..., None], drawn.weights))
    is_sound = np.isfinite(root).all(axis=(1, 2))  # or else a few draws have all the weight
    root[~is_sound] = np.eye(k)
    pool = _Pool(drawn, log_density, seed)
    pool.add([(centre, scale * root) for scale in SCOUT_SCALES], SCOUTS)

    weights, _ = pool.weights_and_mass()
    depth = depths(pool.log_densities, weights)
    pool.add([_fitted(pool.points, weights, depth, band, centre, root) for band in BANDS], DRAWS_A_BAND)

    weights, log_mass = pool.weights_and_mass()
    is_sound &= weights[:, count:].max(axis=1) < 10 * drawn.weights.max(axis=1)  # or else a formula overflowed far out
    weights[~is_sound, :count], weights[~is_sound, count:] = drawn.weights[~is_sound], 0

    ess, pareto_k, is_checked_anew = drawn.ess.copy(), drawn.pareto_k.copy(), is_sound & ~drawn.is_reliable
    if is_checked_anew.any():
        ess[is_checked_anew] = worst_ess(pool.points.mT[is_checked_anew], weights[is_checked_anew])
        pareto_k[is_checked_anew] = pareto_shape(weights[is_checked_anew])
    log_mass = np.where(is_checked_anew, log_mass, drawn.log_mass)
    extended = drawn._replace(points=pool.points, weights=weights, log_densities=pool.log_densities)
    return extended._replace(log_mass=log_mass, ess=ess, pareto_k=pareto_k, has_far_tails=is_sound)


def _fitted(
    points: Floats, weights: Floats, depth: Floats, band: tuple[float, float], centre: Floats, root: Floats
) -> tuple[Floats, Floats]:
    """Return the centre and the root of a proposal for a band of depth, no narrower than the posterior's `root`."""
    low, high = band
    # The square root, or the few scouts that fell into a wide region would decide alone.
    weights = np.where((depth > low) & (depth < high), np.sqrt(weights / depth), 0)
    total = weights.sum(axis=1, keepdims=True)
    weights *= 1 / np.where(total > 0, total, 1)
    centre = np.where(total > 0, np.vecdot(points.mT, weights[:, None]), centre)
    whitened = np.linalg.inv(root) @ (points.mT - centre[..., None])
    widening = roots_of(weighted_scatter(whitened, weights) + np.eye(centre.shape[1]))
    return centre, root @ np.where(np.isfinite(widening), widening, np.eye(centre.shape[1]))


class _Pool:
    """Draws from several Student t proposals, and the log of Σ draws × density over those proposals at each."""

    def __init__(self, drawn: Weighted, log_density: LogDensity, seed: int) -> None:
        self.points = drawn.points
        self.log_densities = drawn.log_densities
        self._log_density = log_density
        self._seed = seed + drawn.proposal.components
        count = drawn.points.shape[1]
        self._sources = [(drawn.proposal, count)]
        self._log_intensity = drawn.log_proposal + np.log(count)

    def add(self, components: list[tuple[Floats, Floats]], each: int) -> None:
        """Draw `each` points from more proposals, given by centres and roots, and weigh every draw against them too."""
        k = self.points.shape[2]
        columns = [
            centre[..., None] + root @ standard_points(k, each, seed)[0]
            for seed, (centre, root) in enumerate(components, self._seed)
        ]
        self._seed += len(components)
        earlier = self.points.shape[1]
        self.points = np.concatenate([self.points.mT, *columns], axis=2).mT
        new_points = self.points[:, earlier:]
        self.log_densities = np.hstack([self.log_densities, self._log_density(new_points)])

        of_earlier = [proposal.log_density(new_points) + np.log(count) for proposal, count in self._sources]
        at_new_points = of_earlier[0] if len(of_earlier) == 1 else _log_add(*of_earlier)
        centres, roots = (np.stack(parts, axis=1) for parts in zip(*components, strict=True))
        added = Proposal(centres, roots)
        count = each * len(components)
        self._sources.append((added, count))
        of_added = added.log_density(self.points) + np.log(count)
        self._log_intensity = _log_add(np.hstack([self._log_intensity, at_new_points]), of_added)

    def weights_and_mass(self) -> tuple[Floats, Floats]:
        return weights_and_mass(self.log_densities - self._log_intensity)


def _log_add(first: Floats, second: Floats) -> Floats:
    """Return `np.logaddexp` of finite values, which is not vectorised itself."""
    return np.maximum(first, second) + np.log(1 + np.exp(-abs(first - second)))
