"""Weighted draws that reach the improbable parameter values on which a predictive's far tails depend.

With few rows, a new value beyond the 10⁻⁶ quantile comes mostly from a spread many times the estimate. The posterior
gives such a spread a probability near 10⁻⁶ too, so that thousands of ordinary draws never contain it.

A draw's *depth* is the posterior probability of a lower density than its own: near 1 at the mode, and tiny far out.
"""

from typing import NamedTuple

import numpy as np

from thetahat.estimators.bayes.importance import LogDensity, Weighted, log_student, standard_points
from thetahat.estimators.bayes.weights import normalised, pareto_shape, worst_ess
from thetahat.typing import Floats, Ints

SCOUT_SCALES, SCOUTS = (3.0, 9.0), 2**8  # how much wider than the posterior the first proposals are, and their draws
BANDS, DRAWS_A_BAND = ((1e-7, 1e-3), (1e-11, 1e-6)), 2**10  # ranges of depth, each of which gets a proposal
DEEPEST = 1e-10  # depth, beyond which few nodes are spent
TAIL_SHARE = 0.06  # nodes for each factor of e in depth, relative to those of the bulk
STRIPS = 32


class _Component(NamedTuple):
    """A Student t proposal, and how many draws it gives."""

    centre: Floats
    root: Floats  # the Cholesky factor of its scatter
    draws: int


def _weight_up_to(keys: Floats, weights: Floats) -> Floats:
    """Return, for each draw, the total weight of the draws whose key is no larger. With densities, that is depth."""
    order = np.argsort(keys)
    totals = np.empty(len(weights))
    totals[order] = np.cumsum(weights[order])
    return totals


def extended(drawn: Weighted, log_density: LogDensity, seed: int) -> Weighted:
    """Return the draws together with more in the posterior's tails.

    Wide proposals scout the tails, and a proposal is then fitted to each band of depth. All draws are weighted against
    the mixture of all proposals (Veach and Guibas's balance heuristic), so a poor one costs accuracy but adds no bias.
    """
    centre = drawn.weights @ drawn.points
    deviations = (drawn.points - centre).T
    try:
        root = np.linalg.cholesky((deviations * drawn.weights) @ deviations.T).astype(float)
    except np.linalg.LinAlgError:  # a few draws have all the weight
        return drawn
    pool = _Pool(drawn, log_density, seed)
    pool.add([_Component(centre, scale * root, SCOUTS) for scale in SCOUT_SCALES])

    weights = pool.weights()
    depth = _weight_up_to(pool.log_densities, weights)
    for_bands = []
    for low, high in BANDS:
        inside = (depth > low) & (depth < high)
        if inside.any():
            for_bands.append(_fitted(pool.points[inside], weights[inside] / depth[inside], root))
    pool.add(for_bands)

    weights = pool.weights()
    heaviest_new = weights[len(drawn.weights) :].max()
    if not heaviest_new < 10 * drawn.weights.max():  # a formula has overflowed far out
        return drawn
    combined = drawn._replace(points=pool.points, weights=weights, log_densities=pool.log_densities, has_far_tails=True)
    if drawn.is_reliable:
        return combined
    return combined._replace(
        ess=worst_ess(pool.points, weights), pareto_k=pareto_shape(weights), log_mass=pool.log_mass()
    )


def _fitted(points: Floats, weights: Floats, least_root: Floats) -> _Component:
    """Return a proposal for a band's weighted points, no narrower than `least_root`."""
    weights = np.sqrt(weights)  # or the few scouts that fell into a wide region would decide alone
    weights = weights / weights.sum()
    centre = weights @ points
    whitened = np.linalg.solve(least_root, (points - centre).T)
    widening = np.linalg.cholesky((whitened * weights) @ whitened.T + np.eye(len(centre)))
    return _Component(centre, least_root @ widening, DRAWS_A_BAND)


class _Pool:
    """Draws from several Student t proposals, and the density of all those proposals at each."""

    def __init__(self, drawn: Weighted, log_density: LogDensity, seed: int) -> None:
        self.points = drawn.points
        self.log_densities = drawn.log_densities
        self._log_density = log_density
        self._seed = seed
        each = len(drawn.points) // len(drawn.proposal.centres)
        self._components = [_Component(centre, root, each) for centre, root in zip(*drawn.proposal, strict=True)]
        self._log_intensity = drawn.log_proposal + np.log(len(drawn.points))  # see the function of this name

    def add(self, components: list[_Component]) -> None:
        """Draw from more proposals, and weigh every draw against them too."""
        if not components:
            return
        k, first_seed = self.points.shape[1], self._seed + len(self._components)
        columns = [
            centre[:, None] + root @ standard_points(k, draws, seed)
            for seed, (centre, root, draws) in enumerate(components, first_seed)
        ]
        new_points = np.hstack(columns).T
        self.points = np.hstack([self.points.T, new_points.T]).T  # by columns, which is how formulas read them
        self.log_densities = np.append(self.log_densities, self._log_density(new_points))
        of_earlier = np.append(self._log_intensity, _log_intensity(new_points, self._components))
        self._log_intensity = np.logaddexp(of_earlier, _log_intensity(self.points, components))
        self._components += components

    def weights(self) -> Floats:
        return normalised(self.log_densities - self._log_intensity)

    def log_mass(self) -> float:
        return float(np.logaddexp.reduce(self.log_densities - self._log_intensity))


def _log_intensity(points: Floats, components: list[_Component]) -> Floats:
    """Return at each point the log of Σ draws × density over the components."""
    each = np.array([np.log(draws) + log_student(points, centre, root) for centre, root, draws in components])
    largest = each.max(axis=0)
    return largest + np.log(np.exp(each - largest).sum(axis=0))


def thinned(
    points: Floats, weights: Floats, log_densities: Floats, count: int, favour_tails: bool
) -> tuple[Ints, Floats]:
    """Choose at most `count` draws to stand for all. Return their positions and their new weights.

    With `favour_tails`, deep draws are kept more often than their weight warrants, and then weigh less. The choice is
    systematic along strips of the first and last coordinates, which are mostly the level and the spread.
    """
    if len(weights) <= count:
        return np.arange(len(weights)), weights
    priorities = weights
    if favour_tails:
        priorities = weights * (1 + TAIL_SHARE / (_weight_up_to(log_densities, weights) + DEEPEST))
    chances = np.minimum(count * priorities / priorities.sum(), 1)
    for _ in range(3):  # a draw is kept at most once, which frees places for the others
        is_open = chances < 1
        chances[is_open] *= (count - np.sum(~is_open)) / chances[is_open].sum()
        chances = np.minimum(chances, 1)

    strip = np.floor(_weight_up_to(points[:, -1], chances) * STRIPS / count)
    level = points[:, 0] / (2.1 * abs(points[:, 0]).max())  # within half a strip of 0
    order = np.argsort(strip + np.where(strip % 2, -level, level))  # to and fro, so that neighbours stay near
    kept_so_far = np.floor(np.cumsum(chances[order]) + 0.5)
    kept = order[np.diff(kept_so_far, prepend=0) > 0]
    new_weights = weights[kept] / chances[kept]
    return kept, new_weights / new_weights.sum()
