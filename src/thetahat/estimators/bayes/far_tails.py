"""Weighted draws that reach the improbable parameter values on which a predictive's far tails depend.

With few rows, a new value beyond the 10⁻⁶ quantile comes mostly from a spread many times the estimate. The posterior
gives such a spread a probability near 10⁻⁶ too, so that thousands of ordinary draws never contain it.
"""

from collections.abc import Callable

import numpy as np

from thetahat.estimators.bayes import importance
from thetahat.estimators.bayes.importance import Weighted

SCOUT_SCALES, SCOUTS = (3.0, 9.0), 2**8  # how much wider than the posterior the first proposals are, and their draws
BANDS, DRAWS_A_BAND = ((1e-7, 1e-3), (1e-11, 1e-6)), 2**10  # ranges of depth, each of which gets a proposal
DEEPEST = 1e-10  # depth, beyond which few nodes are spent
TAIL_SHARE = 0.06  # nodes for each factor of e in depth, relative to those of the bulk
STRIPS = 32


def depths(order: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return, for each draw, the total weight of the draws up to it in `order`."""
    depth = np.empty(len(weights))
    depth[order] = np.cumsum(weights[order])
    return depth


def extended(drawn: Weighted, log_density: Callable[[np.ndarray], np.ndarray], seed: int) -> Weighted:
    """Return the draws together with more in the posterior's tails.

    Wide proposals scout the tails. A proposal is then fitted to each band of depth, where a draw's depth is the
    probability of a lower density. All draws are weighted against the mixture of all proposals (Veach and Guibas's
    balance heuristic), so a poor proposal costs accuracy but adds no bias.
    """
    pool = _Pool(drawn, log_density, seed)
    centre = drawn.weights @ drawn.points
    gaps = (drawn.points - centre).T
    try:
        root = np.linalg.cholesky((gaps * drawn.weights) @ gaps.T)
    except np.linalg.LinAlgError:  # a few draws have all the weight
        return drawn
    pool.add([(centre, scale * root) for scale in SCOUT_SCALES], SCOUTS)

    weights = pool.weights()
    depth = depths(np.argsort(pool.log_densities), weights)
    proposals = []
    for low, high in BANDS:
        inside = (depth > low) & (depth < high)
        if inside.any():
            proposals.append(_fitted(pool.points[inside], weights[inside] / depth[inside], root))
    pool.add(proposals, DRAWS_A_BAND)

    weights = pool.weights()
    if not weights[len(drawn.weights) :].max() < 10 * drawn.weights.max():  # a formula has overflowed far out
        return drawn
    found = drawn._replace(points=pool.points, weights=weights, log_densities=pool.log_densities, has_far_tails=True)
    if drawn.is_reliable:
        return found
    ess, pareto_k = importance.worst_ess(pool.points, weights), importance.pareto_shape(weights)
    return found._replace(ess=ess, pareto_k=pareto_k, log_mass=pool.log_mass())


def _fitted(points: np.ndarray, weights: np.ndarray, least_root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and Cholesky factor of a proposal for weighted points, no narrower than `least_root`."""
    weights = np.sqrt(weights)  # or the few scouts that fell into a wide region would decide alone
    weights = weights / weights.sum()
    centre = weights @ points
    white = np.linalg.solve(least_root, (points - centre).T)
    return centre, least_root @ np.linalg.cholesky((white * weights) @ white.T + np.eye(len(centre)))


class _Pool:
    """Draws from several Student t proposals, and the density of all those proposals at each."""

    def __init__(self, drawn: Weighted, log_density: Callable[[np.ndarray], np.ndarray], seed: int) -> None:
        self.points, self.log_densities = drawn.points, drawn.log_densities
        self._log_density, self._seed = log_density, seed
        count = len(drawn.points) // len(drawn.centres)
        self._proposals = [(centre, root, count) for centre, root in zip(drawn.centres, drawn.roots, strict=True)]
        self._log_proposal = drawn.log_proposal + np.log(len(drawn.points))

    def add(self, proposals: list[tuple[np.ndarray, np.ndarray]], count: int) -> None:
        if not proposals:
            return
        added = [(centre, root, count) for centre, root in proposals]
        k, first = self.points.shape[1], len(self._proposals)
        columns = [
            centre[:, None] + root @ importance.standard_points(k, count, self._seed + first + at)
            for at, (centre, root) in enumerate(proposals)
        ]
        points = np.hstack(columns).T
        self.points = np.hstack([self.points.T, points.T]).T  # by columns, which is how formulas read them
        self.log_densities = np.append(self.log_densities, self._log_density(points))
        earlier = np.append(self._log_proposal, _log_mixture(points, self._proposals))
        self._log_proposal = np.logaddexp(earlier, _log_mixture(self.points, added))
        self._proposals += added

    def weights(self) -> np.ndarray:
        return importance.normalised(self.log_densities - self._log_proposal)

    def log_mass(self) -> float:
        return float(np.logaddexp.reduce(self.log_densities - self._log_proposal))


def _log_mixture(points: np.ndarray, proposals: list[tuple[np.ndarray, np.ndarray, int]]) -> np.ndarray:
    each = np.array([np.log(count) + importance.log_student(points, centre, root) for centre, root, count in proposals])
    top = each.max(axis=0)
    return top + np.log(np.exp(each - top).sum(axis=0))


def thinned(
    points: np.ndarray, weights: np.ndarray, log_densities: np.ndarray, count: int, favour_tails: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Choose at most `count` draws to stand for all. Return their positions and their new weights.

    With `favour_tails`, deep draws are kept more often than their weight warrants, and then weigh less. The choice is
    systematic along strips of the first and last coordinates, which are mostly the level and the spread.
    """
    if len(weights) <= count:
        return np.arange(len(weights)), weights
    shares = weights
    if favour_tails:
        shares = weights * (1 + TAIL_SHARE / (depths(np.argsort(log_densities), weights) + DEEPEST))
    chances = np.minimum(count * shares / shares.sum(), 1)
    for _ in range(3):  # a draw is kept at most once, which frees places for the others
        is_open = chances < 1
        chances[is_open] *= (count - np.sum(~is_open)) / chances[is_open].sum()
        chances = np.minimum(chances, 1)

    strip = np.floor(depths(np.argsort(points[:, -1]), chances) * STRIPS / count)
    level = points[:, 0] / (2.1 * abs(points[:, 0]).max())  # within half a strip of 0
    order = np.argsort(strip + np.where(strip % 2, -level, level))  # to and fro
    reached = np.floor(np.cumsum(chances[order]) + 0.5)
    kept = order[np.diff(reached, prepend=0) > 0]
    new_weights = weights[kept] / chances[kept]
    return kept, new_weights / new_weights.sum()
