"""Where the restarts of a search lie about its first start."""

import numpy as np

from thetahat.families.domains import Domain
from thetahat.typing import Floats

RESTARTS = 12
PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31)


def scattered(column: int) -> Floats:
    """Return for each restart a share between 0 and 1, spread evenly, and unrelated from column to column.

    These are the multiples of a prime's square root, modulo 1: Richtmyer's low-discrepancy sequence.
    """
    return (0.5 + np.arange(1, RESTARTS + 1) * np.sqrt(PRIMES[column % len(PRIMES)])) % 1


def shifts_of(domain: Domain, shares: Floats) -> Floats:
    """Return how far each restart moves a coordinate that is not a location."""
    if domain.role == "shape" and domain.link == "identity":
        return np.sinh(5 * shares - 2.5)
    shifts = 4.5 * shares - 3
    if domain.role == "scale":
        shifts[-2:] = 3, 10  # wide enough to hold any data
    return shifts
