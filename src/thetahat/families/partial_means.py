"""Means of a distribution that is cut off at a limit, as areas under its tails, which cost less than quantiles."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.families.numerics import FAR_TAIL, LEAST_DECAY, along_first_axis

if TYPE_CHECKING:
    from thetahat.families.distribution import Distribution
    from thetahat.typing import Floats

PRECISION = 1e-10


def limited_mean(distribution: Distribution, limit: Floats) -> Floats:
    """Return the mean of min(X, limit)."""
    if distribution.discrete:
        return _for_each_limit(distribution, limit, np.minimum)
    start = np.minimum(limit, distribution.inverse_cdf(np.array(0.5)))
    below = _area(distribution, start, np.array(-np.inf), is_upper=False)
    above = _area(distribution, start, limit, is_upper=True)
    return np.where(start == np.inf, np.inf, start + above - below)  # the median is infinite if most never fail


def tail_mean(distribution: Distribution, p: Floats) -> Floats:
    """Return the mean of the quantiles above p, which is q + E max(X − q, 0)/(1 − p) for the p quantile q."""
    quantile = distribution.inverse_cdf(p)
    if distribution.discrete:
        excess = _for_each_limit(distribution, quantile, np.maximum) - quantile
    else:
        excess = _area(distribution, quantile, np.array(np.inf), is_upper=True)
    inside = np.where(p == 1, quantile, quantile + excess / (1 - p))
    return np.where(p == 0, distribution.first_moment(), inside) if np.any(p == 0) else inside


def _for_each_limit(distribution: Distribution, limit: Floats, cut: np.ufunc) -> Floats:
    """Return the mean of cut(X, limit) for counts. The limits may have more axes than the distribution."""
    shape = np.broadcast_shapes(distribution.shape, limit.shape)
    if shape == distribution.shape:
        return distribution.expectation(lambda x: cut(x, limit))
    means = np.empty(shape)
    for value in np.unique(limit):
        is_own = (limit == value) | np.isnan(limit) & np.isnan(value)
        means = np.where(is_own, _for_each_limit(distribution, np.array(value), cut), means)
    return means


def _area(distribution: Distribution, start: Floats, end: Floats, is_upper: bool) -> Floats:
    """Return the area under the upper tail from `start` up to `end`, or under the lower tail down to it.

    It is integrated over the logarithm of the distance, until the tail has fallen by twice `FAR_TAIL`. From there on
    the tail is taken to be a power of the distance, and an endless area is infinite if that power does not fade.
    """
    shape = np.broadcast_shapes(distribution.shape, start.shape, end.shape)
    sign = 1 if is_upper else -1
    at_start = distribution.log_tails(start + np.zeros(shape))[is_upper]
    falls = along_first_axis([1, FAR_TAIL, 2 * FAR_TAIL], shape)
    probes = distribution.inverse_log_tail(at_start.clip(-1e300) - falls, np.array(is_upper))
    unit, inner, outer = sign * (probes - start)
    length = sign * (end - start)
    is_empty = (at_start == -np.inf) | (length <= 0) | (outer <= 0)
    unit = np.where((unit > 0) & (unit < np.inf), unit, 1)
    reach = np.where(is_empty, 0, np.log1p(np.minimum(length, outer).clip(max=1e300) / unit))

    def integrand(v: Floats) -> Floats:
        nodes = np.moveaxis(v, -1, 0) if v.ndim > len(shape) else v
        log_tail = distribution.log_tails(start + sign * unit * np.expm1(nodes))[is_upper]
        values = np.exp(log_tail - at_start + nodes)
        return np.moveaxis(values, 0, -1) if v.ndim > len(shape) else values

    near = (
        unit * scipy.integrate.tanhsinh(integrand, 0, reach, rtol=PRECISION, minlevel=4, preserve_shape=True).integral
    )
    decay = FAR_TAIL / np.log(outer / inner) - 1
    endless = np.where(decay > LEAST_DECAY, outer * np.exp(-2 * FAR_TAIL) / decay, np.inf)
    far = np.where((length == np.inf) & ((outer > inner) | (outer == np.inf)), endless, 0)
    return np.where(is_empty, 0, np.exp(at_start) * (near + far))
