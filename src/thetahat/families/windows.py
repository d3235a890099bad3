"""Quantiles and entropies from one evaluation on a window, which a distribution's mean and variance place.

The window is only a guess. Each result is checked, and is None where the caller must take the general, slower route.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from thetahat.families.inverting import COUNT_SLACK
from thetahat.families.numerics import along_first_axis

if TYPE_CHECKING:
    from thetahat.families.parametric import Parametric
    from thetahat.typing import Bools, Floats

TABLE_WORTH_A_SEARCH = 2048  # counts, which cost as much as a search for a few quantiles
MOST_SUMMED = 2**16  # counts
NEGLIGIBLE = -40.0  # the logarithm of a tail
STEP, STEPS = 1 / 32, 192  # of the trapezoid rule, on each side of the mean
MISSING_MASS = 1e-13
SETTLED = 1e-10  # the change in an integral that halving its step may make


def count_quantiles(distribution: Parametric, log_tail: Floats, is_upper: Bools) -> Floats | None:
    """Return the `inverse_log_tail` of one distribution of counts, by looking it up in a table of its tails."""
    counts = _likely_counts(distribution, np.min(log_tail, initial=-1) - 1, TABLE_WORTH_A_SEARCH + log_tail.size)
    if counts is None:
        return None
    lower, upper = distribution.log_tails(counts)
    lower_odds = log_tail - np.log1p(-np.exp(log_tail))
    place = np.searchsorted(lower - upper + 2 * COUNT_SLACK, np.where(is_upper, -lower_odds, lower_odds))
    is_covered = np.max(place, initial=0) < len(counts) and (counts[0] == 0 or np.all(place))
    return counts[place] if is_covered else None


def entropy(distribution: Parametric) -> Floats | None:
    """Return −E log p(X), as a sum over the likely counts or an integral of the density."""
    if not distribution.discrete:
        return _integrated_entropy(distribution)
    counts = _likely_counts(distribution, NEGLIGIBLE, MOST_SUMMED)
    if counts is None:
        return None
    mass, total = _mass_and_entropy(distribution.log_density(counts), np.ones(()))
    return total if abs(mass - 1) < MISSING_MASS else None


def _likely_counts(distribution: Parametric, log_tail: float, most: int) -> Floats | None:
    """Return the counts outside which a tail like a gamma's is below exp(log_tail), unless there are over `most`."""
    if distribution.shape or not (distribution.family.mean and distribution.family.variance):
        return None
    mean, variance = float(distribution.first_moment()), float(distribution.central_moment())
    if not (0 < mean < 2**50 and 0 <= variance < math.inf and log_tail > -math.inf):
        return None
    reach = math.sqrt(-2 * log_tail * variance) + 1
    first = max(math.floor(mean - reach), 0)
    last = mean + reach - log_tail * max(variance / mean, 1)
    return np.arange(first, last + 1, dtype=float) if last - first < most else None


def _integrated_entropy(distribution: Parametric) -> Floats | None:
    """Integrate by the trapezoid rule in the arcsinh of the distance from the mean, of x or of a positive x's log."""
    family = distribution.family
    if not (family.mean and family.variance) or family.support.atom is not None or family.support.high < np.inf:
        return None
    mean, sd = distribution.first_moment(), np.sqrt(distribution.central_moment())
    nodes = along_first_axis(STEP * np.arange(-STEPS, STEPS + 1), distribution.shape)
    if family.support.low == 0:
        log_sd = np.sqrt(np.log1p((sd / mean) ** 2))
        x = mean * np.exp(log_sd * np.sinh(nodes))
        widths = STEP * log_sd * np.cosh(nodes) * x
    else:
        x = mean + sd * np.sinh(nodes)
        widths = STEP * sd * np.cosh(nodes)
    log_density = distribution.log_density(x)
    mass, total = _mass_and_entropy(log_density, widths)
    _, coarse_total = _mass_and_entropy(log_density[::2], 2 * widths[::2])
    is_sound = (abs(mass - 1) < MISSING_MASS) & (abs(total - coarse_total) < SETTLED)
    return total if is_sound.all() else None


def _mass_and_entropy(log_density: Floats, widths: Floats) -> tuple[Floats, Floats]:
    is_possible = log_density != -np.inf
    masses = np.where(is_possible, np.exp(log_density) * widths, 0)
    return masses.sum(axis=0), -np.sum(masses * log_density, axis=0, where=is_possible)
