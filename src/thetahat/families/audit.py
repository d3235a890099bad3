"""Checks that a user's formulas describe a distribution, since a wrong one would be maximised just as well."""

from typing import Any

import numpy as np
import scipy

from thetahat.errors import DataError

TOLERANCE = 0.01
_passed: set[Any] = set()


def is_audited(family: Any) -> bool:
    return family.is_builtin or family.version in _passed


def audit(distribution: Any, seen: np.ndarray) -> None:
    """Once for each set of formulas, at a fit to the values `seen`."""
    family, support = distribution.family, distribution.family.support
    if support.whole:
        if seen.max() > 10_000:
            return
        edges = np.arange(50 * seen.max() + 1000)
        below, is_sure = np.cumsum(distribution.pdf(edges)), distribution.pdf(edges[-1]) * edges[-1] < 1e-4
        edges, below, mass = edges[:100], below[:100], below[-1]
    else:
        centre, unit = np.median(seen), np.ptp(seen) or 1.0
        edges = np.unique([*np.unique(seen), *(v for v in distribution.params.values() if support.contains(v))])
        cuts = (np.array([support.low, *edges, support.high]) - centre) / unit
        pieces = scipy.integrate.tanhsinh(
            lambda z: unit * distribution.pdf(centre + unit * z), cuts[:-1], cuts[1:], atol=1e-6, maxlevel=6
        )
        below, mass = np.nancumsum(pieces.integral)[:-1], np.nansum(pieces.integral)
        is_sure = np.nansum(pieces.error) < TOLERANCE / 10 or mass > 2
    if is_sure and not abs(mass - 1) < TOLERANCE:
        raise DataError(
            f"The density of {distribution!r} has total probability {mass:.4g}, not 1. "
            "logpdf must be its logarithm, with all constants."
        )
    if is_sure and family.tails and not np.all(abs(distribution.cdf(edges) - below) < TOLERANCE):
        raise DataError(
            f"The tails of {distribution!r} do not match its density. "
            "logcdf and logsf must be the logarithms of P(X ≤ x) and P(X > x)."
        )
    _passed.add(family.version)
