"""The entropy of a distribution p, and its cross-entropy and KL divergence with another, q.

A family's own formula is used where it declares one. Otherwise the expectation under p is a sum or an integral, which
expectations.py works out. Distributions of vectors are in vector_entropies.py.
"""

from __future__ import annotations

from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.families import windows
from thetahat.families.distribution import Distribution
from thetahat.families.multivariate import AnyDistribution, Multivariate
from thetahat.families.parametric import Parametric
from thetahat.families.traits import Response
from thetahat.inference import vector_entropies
from thetahat.inference.expectations import expectation
from thetahat.typing import Floats

if TYPE_CHECKING:
    from thetahat.families.family import Family

LARGE_SHAPE = 1e5  # beyond it log-gammas cancel, and quadrature is the more exact
SHAPES = ("shape", "a", "b", "kappa")  # the parameters to which that applies
POSITIONS = ("location", "threshold", "ceiling")  # the roles of the parameters that move with the origin
SCALES = ("scale",)


class Measure(StrEnum):
    """What a family's likelihood is. Only likelihoods of one kind can be set against each other."""

    MASS = "a mass function"
    DENSITY = "a density"
    WITH_ZEROS = "a density with a probability at 0"
    CIRCLE = "a density on a circle"
    SIMPLEX = "a density of shares"
    ROWS = "a density of rows"


def measure(family: Family) -> Measure:
    """Return the kind of the family's likelihood."""
    if family.support.whole:
        return Measure.MASS
    if family.response is Response.VECTOR:
        return Measure.SIMPLEX if family.on_simplex else Measure.ROWS
    return Measure.CIRCLE if family.support.circular else Measure.DENSITY


def entropy(p: AnyDistribution) -> Floats:
    """Return −E log p(X)."""
    if isinstance(p, Multivariate):
        return vector_entropies.entropy(p)
    if isinstance(p, Parametric) and p.family.entropy:
        values = p.arguments.values()
        zero_or_nan = sum(0 * value for value in values)  # NaN where a group has no estimate, and in p's full shape
        return np.asarray(p.family.entropy(*values)) + zero_or_nan
    if isinstance(p, Parametric) and (found := windows.entropy(p)) is not None:
        return found
    return cross(p, p)


def cross(p: AnyDistribution, q: AnyDistribution) -> Floats:
    """Return the cross-entropy, −E log q(X) for X from p. The two must have the same `measure`."""
    if isinstance(p, Multivariate):
        assert isinstance(q, Multivariate)
        return vector_entropies.cross(p, q)
    assert isinstance(q, Distribution)
    if isinstance(p, Parametric) and p.family.entropy and (closed := _closed_divergence(p, q)) is not None:
        return entropy(p) + closed
    pair = _standardised(p, q)
    return pair.log_unit + expectation(lambda x: -pair.q.logpdf(x), pair.p, pair.q)


def divergence(p: AnyDistribution, q: AnyDistribution, *, roughly: bool = False) -> Floats:
    """Return KL(p ‖ q) = E log(p(X)/q(X)) for X from p. `roughly` is for many pairs that are close together."""
    if isinstance(p, Multivariate):
        assert isinstance(q, Multivariate)
        return np.maximum(vector_entropies.cross(p, q) - vector_entropies.cross(p, p), 0)
    assert isinstance(q, Distribution)
    found = _closed_divergence(p, q)
    if found is None:
        pair = _standardised(p, q)
        found = expectation(lambda x: pair.p.logpdf(x) - pair.q.logpdf(x), pair.p, pair.q, roughly=roughly)
    return np.maximum(found, 0)


def _closed_divergence(p: Distribution, q: Distribution) -> Floats | None:
    """Return the KL divergence by the formula of their common family, if there is one and it is accurate here."""
    if not (isinstance(p, Parametric) and isinstance(q, Parametric) and p.family is q.family):
        return None
    if p.family.kl_divergence is None or _has_large_shape(p) or _has_large_shape(q):
        return None
    return p.family.kl_divergence(*p.arguments.values(), *q.arguments.values())


def _has_large_shape(distribution: Parametric) -> bool:
    return any(np.any(value > LARGE_SHAPE) for name, value in distribution.arguments.items() if name in SHAPES)


class _Standardised(NamedTuple):
    """Two distributions about p's origin and in p's unit, and the logarithm of that unit."""

    p: Distribution
    q: Distribution
    log_unit: Floats


def _standardised(p: Distribution, q: Distribution) -> _Standardised:
    """Shift and scale both, since floats far from 0 are too sparse for quadrature. The KL divergence is unchanged."""
    log_unit = np.zeros(())
    if not (isinstance(p, Parametric) and isinstance(q, Parametric)) or p.discrete or p.family.support.atom is not None:
        return _Standardised(p, q, log_unit)
    if not (p.family.is_builtin and q.family.is_builtin):  # the roles in a user's family are only hints
        return _Standardised(p, q, log_unit)
    if _in_roles(p, POSITIONS) and _in_roles(q, POSITIONS):
        origin, *_ = _in_roles(p, POSITIONS).values()
        p, q = _shifted(p, origin), _shifted(q, origin)
    if _in_roles(p, SCALES) and _in_roles(q, SCALES):
        unit, *_ = _in_roles(p, SCALES).values()
        unit = np.where(unit == 0, 1.0, unit)  # as a Rice's nu may be
        p, q, log_unit = _scaled(p, unit), _scaled(q, unit), np.log(unit)
    return _Standardised(p, q, log_unit)


def _in_roles(distribution: Parametric, roles: tuple[str, ...]) -> dict[str, Floats]:
    """Return the parameters that have one of these roles."""
    domains = distribution.family.params
    return {name: distribution.arguments[name] for name, domain in domains.items() if domain.role in roles}


def _shifted(distribution: Parametric, origin: Floats) -> Parametric:
    changed = {name: value - origin for name, value in _in_roles(distribution, POSITIONS).items()}
    return Parametric(distribution.family, distribution.arguments | changed)


def _scaled(distribution: Parametric, unit: Floats) -> Parametric:
    changed = {name: value / unit for name, value in _in_roles(distribution, POSITIONS + SCALES).items()}
    return Parametric(distribution.family, distribution.arguments | changed)
