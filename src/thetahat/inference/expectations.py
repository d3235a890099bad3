"""The expectation under a distribution p of a function that involves the log density of another, q."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.families import numerics
from thetahat.families.distribution import Distribution
from thetahat.families.parametric import Parametric
from thetahat.typing import Bools, Floats, Numbers

Integrand: TypeAlias = Callable[[np.ndarray], Numbers]

# The probability that may lie closer to an end of the support than floats can tell, without and with a correction.
UNRESOLVED, EXTRAPOLATED = 1e-7, 1e-3
FLOATS_NEEDED = 1e5  # between the quartiles
ROUGH_SCORES = np.linspace(-6, 6, 97)  # the normal scores of the quantiles over which a rough expectation averages


def expectation(f: Integrand, p: Distribution, q: Distribution, *, roughly: bool = False) -> Floats:
    """Return E f(X) for X from p, in the shape that p and q broadcast to, or infinity if q rules out values of p."""
    shape = np.broadcast_shapes(p.shape, q.shape)
    as_column = (-1, *[1] * len(shape))

    def where_possible(x: np.ndarray) -> Floats:
        return np.where(p.logpdf(x) == -np.inf, 0, f(x))

    levels = getattr(p, "levels", None)  # those of a categorical, or of a predictive of labels
    if levels is not None:
        labels = levels.reshape(as_column)
        return np.sum(p.pdf(labels) * where_possible(labels), axis=0)
    if isinstance(p, Parametric) and p.family.support.atom == np.inf:
        raise DataError(f"{p!r} has values that are infinite, so it has no entropy or divergence.")
    if p.has_exact_zeros:
        log_zero, log_positive = p.log_tails(np.zeros(()))
        if_positive = expectation(f, p.given(above=0), q, roughly=roughly)
        return np.exp(log_zero) * where_possible(np.zeros(())) + np.exp(log_positive) * if_positive
    if p.discrete:
        total = numerics.expect(where_possible, p.inverse_log_tail, shape, p.log_density)
    elif roughly:
        x = p.within_support(np.asarray(p.quantile(scipy.special.ndtr(ROUGH_SCORES.reshape(as_column)))))
        total = np.average(f(x), axis=0, weights=np.exp(-(ROUGH_SCORES**2) / 2))
    else:
        total = _integral(f, p, q, shape)

    if isinstance(q, Parametric) and q.family.support.circular:  # its ends are only where the circle is cut
        return total
    low, high = q.support_ends()
    last_excluded = low - 1 if q.discrete or q.has_exact_zeros else low
    leaves_support = (p.logcdf(last_excluded) > -np.inf) | (p.logsf(high) > -np.inf)
    return np.where(leaves_support, np.inf, total)


def _integral(f: Integrand, p: Distribution, q: Distribution, shape: tuple[int, ...]) -> Floats:
    """Integrate over p's probabilities, in three pieces that meet at the two medians, where kinks may lie."""
    first_quartile, third_quartile = np.asarray(p.quantile(0.25)), np.asarray(p.quantile(0.75))
    if np.any(third_quartile - first_quartile < FLOATS_NEEDED * np.spacing(abs(first_quartile))):
        raise DataError(f"{p!r} is too narrow beside its size to be integrated in floating point.")
    low, high = p.support_ends()
    at_ends = _beyond_last_float(f, p, low, is_upper=False) + _beyond_last_float(f, p, high, is_upper=True)

    other_median = np.broadcast_to(np.clip(p.cdf(q.quantile(0.5)), 1e-9, 1 - 1e-9), shape)
    zero = 0 * other_median
    edges = np.stack([zero, np.minimum(other_median, 0.5), np.maximum(other_median, 0.5), zero + 1])
    masses = np.diff(edges, axis=0)

    def quantile_in_piece(log_tail: Floats, is_upper: Bools) -> Floats:
        """Return the value that cuts off this share of each piece, from its upper or its lower edge."""
        log_near = np.log(masses) + log_tail
        log_far = np.log(masses) + np.log1p(-np.exp(log_tail))
        log_below = np.logaddexp(np.log(edges[:-1]), np.where(is_upper, log_far, log_near))
        log_above = np.logaddexp(np.log1p(-edges[1:]), np.where(is_upper, log_near, log_far))
        return p.within_support(p.inverse_log_tail(np.minimum(log_below, log_above), log_above < log_below))

    means = numerics.expect(lambda x: np.asarray(f(x)), quantile_in_piece, masses.shape, None)
    return at_ends + np.sum(np.where(masses == 0, 0, masses * means), axis=0)


def _beyond_last_float(f: Integrand, p: Distribution, end: Numbers, *, is_upper: bool) -> Floats:
    """Return what the quadrature misses by stopping at the last float before an end of the support.

    Densities are powers of the distance there, so f is linear in the log of the tail, whose mean beyond is 1 lower.
    """
    tail = p.sf if is_upper else p.cdf
    last = np.nextafter(end, -np.inf if is_upper else np.inf)
    mass = tail(last)
    if not np.any(mass > UNRESOLVED):
        return np.zeros(())
    if np.any(mass > np.where(np.isfinite(end), EXTRAPOLATED, UNRESOLVED)):
        raise DataError(f"{p!r} lies too close to an end of its support to be integrated in floating point.")
    further_in = end + 1024 * (last - end)
    missed = mass * (f(last) - f(further_in)) / np.log(tail(further_in) / mass)
    return np.where(np.isfinite(missed), missed, 0)
