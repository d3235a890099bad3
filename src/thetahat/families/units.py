"""Finds from a family's density how each parameter follows a change of the data's units.

If c·X is in the family whenever X is, the parameters move with log c at some velocity v, and differentiating
log f(c·x; θ(c)) + log c = log f(x; θ) at c = 1 gives Σ v[j]·∂log f/∂θ[j] = −1 − x·∂log f/∂x for every x. That is a
linear system for v. A parameter in the data's units to the power k has v = k·θ.
"""

from functools import cache

import numpy as np

from thetahat.families.family import Family
from thetahat.kernels.calculus import derivative
from thetahat.kernels.expr import Expr
from thetahat.kernels.kernel import Kernel
from thetahat.typing import Floats

VALUES = np.geomspace(0.05, 4, 48)
TOLERANCE = 1e-6


def unit_powers(family: Family) -> dict[str, float]:
    """Return the power of the data's units for each parameter that has units: 1 for a scale, and −1 for a rate.

    It is NaN for one that changes in another way, such as the logarithm of a scale. There are none if a change of
    units leaves the family, as it does for counts and shares.
    """
    return _unit_powers(family, family.version)


@cache
def _unit_powers(family: Family, version: tuple[Expr, ...]) -> dict[str, float]:
    """Find the velocities at two arbitrary points, which agree on v/θ if it is a power. `version` keys the cache."""
    support = family.support
    has_scalable_ends = {abs(support.low), abs(support.high)} <= {0, np.inf}
    if support.whole or family.known or not has_scalable_ends:
        return {}
    points = 0.3 + 0.5 * np.random.default_rng(0).random((2, len(family.params)))  # allowed in every domain
    points += [2 if domain.corner == "max" else 0 for domain in family.params.values()]  # above any minimum
    with np.errstate(all="ignore"):  # some of the values may be impossible
        velocities = np.array([_velocity(family, point) for point in points])
    if np.isnan(velocities).any():
        return {}
    powers = {}
    for name, (first, second) in zip(family.params, (velocities / points).T, strict=True):
        if max(abs(first), abs(second)) > TOLERANCE:
            powers[name] = round(float(first), 6) if abs(first - second) < TOLERANCE else np.nan
    return powers


def _velocity(family: Family, point: Floats) -> Floats:
    """Return v at one value of the parameters, or NaN if the module's equation has no solution."""
    density = family.traced()[0]
    symbols = family.symbols()
    kernel = Kernel([density, *(derivative(density, each) for each in symbols)], [each.tag for each in symbols], ())
    x = np.concatenate([-VALUES, VALUES])
    x = x[family.support.contains(x)]
    values = kernel.at(np.column_stack([x, np.tile(point, (len(x), 1))]))
    is_possible = np.isfinite(values).all(axis=1)
    by_x, scores = values[is_possible, 1], values[is_possible, 2:]
    wanted = -1 - x[is_possible] * by_x
    if len(wanted) <= len(point):
        return np.full(len(point), np.nan)
    size = 1 + abs(scores).max(axis=1)  # so that no far tail outweighs the rest
    scores, wanted = scores / size[:, None], wanted / size

    # Positions are in the data's units. The score of an end of the support could not tell that.
    is_position = np.array([domain.corner is not None for domain in family.params.values()])
    velocity = np.where(is_position, point, 0)
    velocity[~is_position] = np.linalg.lstsq(scores[:, ~is_position], wanted - scores @ velocity)[0]
    return velocity if abs(scores @ velocity - wanted).max() < TOLERANCE else np.full(len(point), np.nan)
