"""Cross-entropy and KL divergence between two distributions: closed forms, and otherwise sums or quadrature."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.families import numerics
from thetahat.families.catalog.dirichlet import Dirichlet, log_normaliser
from thetahat.families.distribution import Distribution
from thetahat.families.parametric import Parametric
from thetahat.families.special import dirichlet_entropy
from thetahat.families.vector import Multivariate

LARGE_SHAPE = 1e5  # beyond it log-gammas cancel, and quadrature is the more exact
# The probability that may lie closer to an end of the support than floats can tell, without and with a correction.
UNRESOLVED, EXTRAPOLATED = 1e-7, 1e-3
A_DENSITY, A_MASS = "a density", "a mass function"
FLOATS_NEEDED = 1e5  # between the quartiles
POSITIONS = ("location", "threshold", "ceiling")  # the roles of the parameters that move with the origin


def measure(family: Any) -> str:
    """What a family's likelihood is a number of. Only numbers of one kind can be set against each other."""
    if family.support.whole:
        return A_MASS
    if family.response == "vector":
        return "a density of shares" if family.name == "dirichlet" else "a density of rows"
    return "a density on a circle" if family.support.circular else A_DENSITY


def _gap(ratio: Any) -> Any:
    return ratio - 1 - np.log(ratio)


def _normal(mean: Any, sd: Any, mean2: Any, sd2: Any) -> Any:
    return (_gap((sd / sd2) ** 2) + ((mean - mean2) / sd2) ** 2) / 2


def _gamma(shape: Any, shape2: Any, scale_ratio: Any) -> Any:
    special, log_ratio = scipy.special, np.log(scale_ratio)
    shapes = (shape - shape2) * special.digamma(shape) - special.gammaln(shape) + special.gammaln(shape2)
    return shapes - shape2 * log_ratio + shape * (scale_ratio - 1)


def _bernoulli(p: Any, p2: Any) -> Any:
    return scipy.special.rel_entr(p, p2) + scipy.special.rel_entr(1 - p, 1 - p2)


def _dirichlet_cross(alpha: np.ndarray, alpha2: np.ndarray) -> np.ndarray:
    mean_log = scipy.special.digamma(alpha) - scipy.special.digamma(alpha.sum(axis=-1, keepdims=True))
    return -log_normaliser(alpha2) - ((alpha2 - 1) * mean_log).sum(axis=-1)


def _beta(*shapes: Any) -> Any:
    own, other = np.split(np.stack(np.broadcast_arrays(*shapes), axis=-1), 2, axis=-1)
    return _dirichlet_cross(own, other) - _dirichlet_cross(own, own)


def _von_mises(loc: Any, kappa: Any, loc2: Any, kappa2: Any) -> Any:
    i0, length = scipy.special.i0e, scipy.special.i1e(kappa) / scipy.special.i0e(kappa)
    return np.log(i0(kappa2) / i0(kappa)) + kappa2 - kappa + length * (kappa - kappa2 * np.cos(loc - loc2))


# KL within a family, from p's parameters and then q's. A transform of x changes none, so several are gammas.
CLOSED_FORMS: dict[str, Callable[..., Any]] = {
    "normal": _normal,
    "lognormal": _normal,
    "exponential": lambda s, s2: _gap(s / s2),
    "rayleigh": lambda s, s2: _gap((s / s2) ** 2),
    "half_normal": lambda s, s2: _gap((s / s2) ** 2) / 2,
    "gamma": lambda a, s, a2, s2: _gamma(a, a2, s / s2),
    "inverse_gamma": lambda a, s, a2, s2: _gamma(a, a2, s2 / s),
    "nakagami": lambda a, s, a2, s2: _gamma(a, a2, (s / s2) ** 2 * a2 / a),
    "inverse_gaussian": lambda m, a, m2, a2: (_gap(a2 / a) + a2 / m * (m / m2 - 1) ** 2) / 2,
    "beta": _beta,
    "von_mises": _von_mises,
    "bernoulli": _bernoulli,
    "binomial": lambda p, n, p2, n2: n * _bernoulli(p, p2) if np.all(n == n2) else None,
    "geometric": lambda p, p2: _bernoulli(p, p2) / p,
    "poisson": lambda mean, mean2: scipy.special.kl_div(mean, mean2),
}


def _name(distribution: Any) -> str | None:
    return getattr(getattr(distribution, "family", None), "name", None)


def _is_moderate(distribution: Any) -> bool:
    return not any(np.any(distribution.params.get(name, 0) > LARGE_SHAPE) for name in ("shape", "a", "b", "kappa"))


def divergence(p: Any, q: Any, roughly: bool = False) -> np.ndarray:
    """`roughly` is for many pairs that are close together."""
    if isinstance(p, Multivariate):
        return np.maximum(_vector_cross(p, q) - _vector_cross(p, p), 0)
    found = _closed_divergence(p, q)
    if found is None:
        p, q, _ = _standardised(p, q)
        found = _expected(p, q, lambda x: p.logpdf(x) - q.logpdf(x), roughly)
    return np.maximum(found, 0)


def _closed_divergence(p: Distribution, q: Distribution) -> np.ndarray | None:
    if not (isinstance(p, Parametric) and isinstance(q, Parametric) and p.family is q.family):
        return None
    form = CLOSED_FORMS.get(p.family.name)
    if form is None or not (_is_moderate(p) and _is_moderate(q)):
        return None
    return form(*p.arguments.values(), *q.arguments.values())


def entropy(p: Distribution | Multivariate) -> np.ndarray:
    """Return −E log p(X), from the family's own formula where it has one."""
    if isinstance(p, Dirichlet):
        return dirichlet_entropy(p.params["alpha"])
    if isinstance(p, Multivariate):
        return _vector_cross(p, p)
    if isinstance(p, Parametric) and p.family.entropy:
        values = p.arguments.values()
        unknown = sum(0 * value for value in values)  # NaN where a group has no estimate, and in p's full shape
        return p.family.entropy(*values) + unknown
    return cross(p, p)


def cross(p: Any, q: Any) -> np.ndarray:
    """Return the cross-entropy, −E log q(X) for X from p."""
    if isinstance(p, Multivariate):
        return _vector_cross(p, q)
    if getattr(getattr(p, "family", None), "entropy", None) and (found := _closed_divergence(p, q)) is not None:
        return entropy(p) + found
    p, q, log_unit = _standardised(p, q)
    return log_unit + _expected(p, q, lambda x: -q.logpdf(x))


def _standardised(p: Distribution, q: Distribution) -> tuple[Distribution, Distribution, np.ndarray]:
    """Return both about p's origin and in p's unit, and the logarithm of that unit.

    Floats far from 0 are too sparse for quadrature. Neither move changes the KL divergence.
    """
    log_unit = np.zeros(())
    if not (isinstance(p, Parametric) and isinstance(q, Parametric)) or p.discrete:
        return p, q, log_unit
    if not (p.family.is_builtin and q.family.is_builtin):  # the roles in a user's family are only hints
        return p, q, log_unit
    pair = [p, q]
    if all(_named(each, POSITIONS) for each in pair):
        origin = p.arguments[_named(p, POSITIONS)[0]]
        pair = [_changed(each, POSITIONS, lambda value: value - origin) for each in pair]
    if all(_named(each, ("scale",)) for each in pair):
        unit = p.arguments[_named(p, ("scale",))[0]]
        pair = [_changed(each, (*POSITIONS, "scale"), lambda value: value / unit) for each in pair]
        log_unit = np.log(unit)
    return pair[0], pair[1], log_unit


def _named(distribution: Parametric, roles: tuple[str, ...]) -> list[str]:
    return [name for name, domain in distribution.family.params.items() if domain.role in roles]


def _changed(distribution: Parametric, roles: tuple[str, ...], change: Callable) -> Parametric:
    changed = {name: change(distribution.arguments[name]) for name in _named(distribution, roles)}
    return Parametric(distribution.family, distribution.arguments | changed)


def _expected(p: Any, q: Any, f: Callable[[np.ndarray], np.ndarray], roughly: bool = False) -> np.ndarray:
    """E f(X) under p, or infinity if p has values that q rules out."""
    shape = np.broadcast_shapes(p.shape, q.shape)
    axis = (-1, *[1] * len(shape))

    def where_possible(x: np.ndarray) -> np.ndarray:
        return np.where(p.logpdf(x) == -np.inf, 0, f(x))

    if hasattr(p, "levels"):
        return np.sum(p.pdf(p.levels.reshape(axis)) * where_possible(p.levels.reshape(axis)), axis=0)
    if p.discrete:
        total = numerics.expect(where_possible, p.inverse_log_tail, shape, p.log_density)
    elif roughly:
        z = np.linspace(-6, 6, 97).reshape(axis)
        total = np.average(f(p.within_support(p.quantile(scipy.special.ndtr(z)))), 0, np.exp(-(z.ravel() ** 2) / 2))
    else:
        total = _integral(p, q, f, shape)
    if _name(q) == "von_mises":  # its ends are only where the circle is cut
        return total
    low, high = q.support_ends()
    return np.where((p.logcdf(low - q.discrete) > -np.inf) | (p.logsf(high) > -np.inf), np.inf, total)


def _integral(p: Any, q: Any, f: Callable[[np.ndarray], np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Over p's probabilities, in three pieces that meet at the two medians, where a density may have a corner."""
    first, third = p.quantile(0.25), p.quantile(0.75)
    if np.any(third - first < FLOATS_NEEDED * np.spacing(abs(first))):
        raise DataError(f"{p!r} is too narrow beside its size to be integrated in floating point.")
    low, high = p.support_ends()
    ends = _beyond_floats(p, f, low, np.inf) + _beyond_floats(p, f, high, -np.inf)
    cut = np.broadcast_to(np.clip(p.cdf(q.quantile(0.5)), 1e-9, 1 - 1e-9), shape)
    edges = np.stack([0 * cut, np.minimum(cut, 0.5), np.maximum(cut, 0.5), 1 + 0 * cut])
    mass = np.diff(edges, axis=0)

    def inverse(log_tail: np.ndarray, is_upper: np.ndarray) -> np.ndarray:
        near, far = np.log(mass) + log_tail, np.log(mass) + np.log1p(-np.exp(log_tail))
        below = np.logaddexp(np.log(edges[:-1]), np.where(is_upper, far, near))
        above = np.logaddexp(np.log1p(-edges[1:]), np.where(is_upper, near, far))
        return p.within_support(p.inverse_log_tail(np.minimum(below, above), above < below))

    return ends + np.sum(np.where(mass == 0, 0, mass * numerics.expect(f, inverse, mass.shape, None)), axis=0)


def _beyond_floats(p: Any, f: Callable[[np.ndarray], np.ndarray], end: Any, inward: float) -> np.ndarray:
    """What the quadrature misses by stopping at the last float before an end.

    Densities are powers of the distance there, so f is linear in the log of the tail, whose mean beyond is 1 lower.
    """
    last, tail = np.nextafter(end, inward), p.cdf if inward > 0 else p.sf
    inner, mass = end + 1024 * (last - end), tail(last)
    if not np.any(mass > UNRESOLVED):
        return np.zeros(())
    missed = mass * (f(last) - f(inner)) / np.log(tail(inner) / mass)
    if np.any(mass > np.where(np.isfinite(end), EXTRAPOLATED, UNRESOLVED)):
        raise DataError(f"{p!r} lies too close to an end of its support to be integrated in floating point.")
    return np.where(np.isfinite(missed), missed, 0)


def _vector_cross(p: Any, q: Any) -> np.ndarray:
    if not (p.params and q.params):
        raise DataError("A predictive of rows that averages draws has no entropy or KL. Use distribution().")
    if p.name == "dirichlet":
        return _dirichlet_cross(p.params["alpha"], q.params["alpha"])
    seen = np.ones(p._width, bool)
    whiten = np.linalg.inv(q._root(seen))
    spread, shift = whiten @ p._root(seen), np.einsum("...ij,...j->...i", whiten, p._loc - q._loc)
    inflation = np.where(p._df > 2, 1 / (1 - 2 / p._df), np.inf)
    rest = (inflation * (spread**2).sum(axis=(-1, -2)) + (shift**2).sum(axis=-1)) / 2
    if np.isfinite(q._df).any():
        mean_log = np.vectorize(_mean_log, signature="(p,p),(p),(),()->()")(spread, shift, p._df, q._df)
        rest = np.where(np.isinf(q._df), rest, (q._df + p._width) / 2 * mean_log)
    return rest - q.logpdf(q._loc)


def _mean_log(spread: np.ndarray, shift: np.ndarray, df: float, df2: float) -> float:
    """E log(1 + D/df2), for D = |shift + spread·T|² and a standard t.

    log(1 + x) = ∫ (1 − e^(−sx)) e^(−s) d log s, and given the t's χ² divisor, E e^(−sD) has a closed form.
    """
    if not np.isfinite(spread.sum() + df2):
        return np.nan
    axes, lengths, _ = np.linalg.svd(spread)
    z = np.linspace(-8, 8, 65) if np.isfinite(df) else np.zeros(1)
    divisor = scipy.special.chdtri(df, scipy.special.ndtr(z)) / df if np.isfinite(df) else z + 1
    s = np.exp(np.arange(-60 - 60 / min(df, 2), 4, 0.25))
    widened = 2 * s[:, None, None] / df2 * lengths**2 / divisor[:, None]
    log_mean = -np.sum(np.log1p(widened) / 2 + s[:, None, None] / df2 * (shift @ axes) ** 2 / (1 + widened), axis=-1)
    return np.average(0.25 * np.exp(-s) @ -np.expm1(log_mean), weights=np.exp(-z * z / 2))
