"""The hazard of a distribution, also where its tail is too small for a ratio to keep any digits."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from thetahat.families.distribution import Distribution
    from thetahat.typing import Floats

REMOTE = -1e8  # a log tail below which its rounding error spoils the ratio's eighth digit
STEP = 1e-5  # as a share of the distance from the median


def hazard(distribution: Distribution, x: Floats, log_at_risk: Floats) -> Floats:
    """Return the density over the tail, or where that is remote, the rate at which the log tail falls."""
    ratio = np.exp(distribution.log_density(x) - log_at_risk)
    is_remote = np.isfinite(log_at_risk) & (log_at_risk < REMOTE)
    if distribution.discrete or not is_remote.any():
        return ratio
    step = STEP * (x - distribution.inverse_cdf(np.array(0.5)))
    before, after = x - step, x + step
    growth = np.log(distribution.log_tails(after)[1] / distribution.log_tails(before)[1])
    return np.where(is_remote, -log_at_risk * growth / (after - before), ratio)
