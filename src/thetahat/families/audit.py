"""Checks that a user's formulas describe a distribution, since a wrong one would be maximised just as well."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy

from thetahat.errors import DataError

if TYPE_CHECKING:
    from thetahat.families.family import Family
    from thetahat.families.parametric import Parametric
    from thetahat.kernels.expr import Expr
    from thetahat.typing import Floats

TOLERANCE = 0.01
LARGEST_COUNT = 10_000  # above it, the probabilities are too many to add up
COMPARED_COUNTS = 100

_passed: set[tuple[Expr, ...]] = set()  # the versions of the families that need no further check


class _Integral(NamedTuple):
    """A density, added up or integrated."""

    points: Floats
    up_to_points: Floats  # the probability at or below each point
    total: float
    is_accurate: bool  # whether an error in these would be the formula's, not the integration's


def is_audited(family: Family) -> bool:
    """Return whether a family's formulas, as they now are, need no check."""
    return family.is_builtin or family.version in _passed


def audit(distribution: Parametric, seen: Floats) -> None:
    """Raise a DataError if the density, fitted to the values `seen`, does not sum to 1 or match the tails."""
    family = distribution.family
    if family.base:  # the share that is added to it needs no check
        if (inside := seen[family.base.support.contains(seen)]).size:
            audit(family.base.make(distribution.arguments), inside)
        return
    if distribution.discrete and seen.max() > LARGEST_COUNT:
        return
    integral = _summed(distribution, seen) if distribution.discrete else _integrated(distribution, seen)
    if integral.is_accurate:
        if not abs(integral.total - 1) < TOLERANCE:
            raise DataError(
                f"The density of {distribution!r} has total probability {integral.total:.4g}, not 1. "
                "logpdf must be its logarithm, with all constants."
            )
        if family.tails and not np.all(abs(distribution.cdf(integral.points) - integral.up_to_points) < TOLERANCE):
            raise DataError(
                f"The tails of {distribution!r} do not match its density. "
                "logcdf and logsf must be the logarithms of P(X ≤ x) and P(X > x)."
            )
    _passed.add(family.version)


def _summed(distribution: Parametric, seen: Floats) -> _Integral:
    """Add up the probabilities of counts, to far beyond those seen."""
    counts = np.arange(50 * seen.max() + 1000)
    probabilities = np.asarray(distribution.pdf(counts))
    cumulative = np.cumsum(probabilities)
    has_faded = probabilities[-1] * counts[-1] < 1e-4
    return _Integral(counts[:COMPARED_COUNTS], cumulative[:COMPARED_COUNTS], cumulative[-1], has_faded)


def _integrated(distribution: Parametric, seen: Floats) -> _Integral:
    """Integrate a density in pieces, which meet at the values seen and at the parameters, where corners may lie."""
    support = distribution.family.support
    centre = np.median(seen)
    unit = np.ptp(seen) or 1.0
    params = np.array(list(distribution.params.values()))
    points = np.union1d(seen, params[support.contains(params)])
    cuts = (np.array([support.low, *points, support.high]) - centre) / unit
    pieces = scipy.integrate.tanhsinh(
        lambda z: unit * distribution.pdf(centre + unit * z), cuts[:-1], cuts[1:], atol=1e-6, maxlevel=6
    )
    total = np.nansum(pieces.integral)
    is_accurate = np.nansum(pieces.error) < TOLERANCE / 10 or total > 2
    return _Integral(points, np.nancumsum(pieces.integral)[:-1], total, is_accurate)
