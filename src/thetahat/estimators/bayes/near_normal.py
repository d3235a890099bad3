"""Few draws for a predictive, where many rows make the posterior nearly normal.

Each draw costs a pass over the rows. Those of the normal at the mode then weigh almost the same, so no more are needed
than the predictive averages over, and none for adapting.
"""

import numpy as np
import scipy

from thetahat.estimators.bayes.importance import LogDensity, Weighted, weighed
from thetahat.estimators.bayes.posterior import COMPONENTS
from thetahat.estimators.bayes.proposals import Proposal
from thetahat.estimators.bayes.sampler_starts import Modes
from thetahat.typing import Floats

PILOT_DRAWS = 64
MOST_COORDINATES = 200  # beyond them, making the draws' covariance exact would distort their shape
LEAST_EFFICIENCY = 0.9  # the share of the draws that must be effective
HEAVIEST = 10.0  # a draw's weight over the average, beyond which the posterior has a tail that the normal lacks


def sample(log_density: LogDensity, modes: Modes, seed: int) -> Weighted | None:
    """Return weighted draws, or None if the posterior is not close enough to a normal."""
    count, k = modes.centres.shape
    if count > 1 or k > MOST_COORDINATES:
        return None
    proposal = Proposal(modes.centres, np.linalg.cholesky(modes.covs).astype(float))
    standard = _balanced_normals(k, seed)
    points = proposal.centres[0] + standard @ proposal.roots[0].T
    log_scale = np.log(proposal.roots[0].diagonal()).sum() + k / 2 * np.log(2 * np.pi)
    log_normal = -np.vecdot(standard, standard) / 2 - log_scale

    pilot = log_density(points[:PILOT_DRAWS]) - log_normal[:PILOT_DRAWS]
    if not np.exp(-pilot.var()) > LEAST_EFFICIENCY:  # the efficiency of lognormal weights
        return None
    drawn = weighed(log_density, proposal, points, log_normal)
    weights = drawn.weights * COMPONENTS
    is_even = np.mean(weights**2) < 1 / LEAST_EFFICIENCY and 0 < weights.max() < HEAVIEST
    return drawn if is_even else None


def _balanced_normals(k: int, seed: int) -> Floats:
    """Return (COMPONENTS, k) standard normals in opposite pairs, whose covariance is exactly the identity."""
    half = scipy.special.ndtri(scipy.stats.qmc.Sobol(k, rng=seed).random(COMPONENTS // 2).clip(1e-12, 1 - 1e-12))
    half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
    return np.vstack([half, -half])
