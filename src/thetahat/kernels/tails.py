"""Both log tails of a distribution, (log P(X ≤ x), log P(X > x)), each accurate however small.

Where no closed form exists the tail is a quadrature written as a formula, so its derivatives in the shape
parameters come from the same differentiation as all others, and its cost does not grow with the shape.
"""

from collections.abc import Callable
from functools import partial

from thetahat.kernels import direct, fractions
from thetahat.kernels import math as m
from thetahat.kernels.calculus import derivative
from thetahat.kernels.expr import INDEX, Expr, Operand, apply, lift, substitute, symbol
from thetahat.kernels.shortcuts import Direct, with_shortcut

Tails = tuple[Expr, Expr]
NODES = 48  # of the Gauss-Legendre rule
NEGLIGIBLE = -38.0  # the fall in log density beyond which a tail adds nothing


def from_log_hazard(log_hazard: Expr) -> Tails:
    """Return both tails from the logarithm of the cumulative hazard, −log P(X > x)."""
    hazard = m.exp(log_hazard)
    return m.where(log_hazard < -40, log_hazard, m.log1mexp(-hazard)), -hazard


def from_smaller(is_upper: Expr, log_tail: Expr) -> Tails:
    """Return both tails from the smaller one, which is the upper one where `is_upper` holds."""
    other = m.log1mexp(log_tail)
    return m.where(is_upper, other, log_tail), m.where(is_upper, log_tail, other)


def choose(condition: Expr, then: tuple[Operand, Operand], otherwise: tuple[Operand, Operand]) -> Tails:
    """Return one pair of tails where the condition holds, and the other elsewhere."""
    return m.where(condition, then[0], otherwise[0]), m.where(condition, then[1], otherwise[1])


def or_quicker(tails: Tails, quicker: Callable[..., Tails], *arguments: Expr) -> Tails:
    """Return the tails, with `quicker(*arguments)` as their shortcut."""
    return with_shortcut(tails[0], quicker, 0, *arguments), with_shortcut(tails[1], quicker, 1, *arguments)


def or_direct(tails: Tails, function: Callable[..., tuple], *arguments: Expr) -> Tails:
    """Return the tails, with a function of arrays that gives both as their shortcut."""
    return or_quicker(tails, Direct(function), *arguments)


BELOW_ALL, ABOVE_ALL = (-m.inf, 0.0), (0.0, -m.inf)  # the tails at a point outside the support


def normal_tails(z: Expr) -> Tails:
    """Return both tails of the standard normal distribution."""
    return from_smaller(z > 0, m.log_ndtr(-abs(z)))


def log_between(low: Tails, high: Tails) -> Expr:
    """Return log P(low < X ≤ high) from the tails at both ends, by whichever side does not cancel."""
    from_above = low[0] > -m.LOG_2
    whole = m.where(from_above, low[1], high[0])
    excluded = m.where(from_above, high[1], low[0])
    return m.where(excluded > -m.inf, whole + m.log1mexp(m.minimum(excluded - whole, 0)), whole)


def total(term: Callable[[Expr], Expr], count: Expr | int, index: Expr = INDEX) -> Expr:
    """Return Σ term(j) for j = 0, …, count − 1, as one node that becomes a loop.

    If the terms hold totals that depend on j, the `index` must be `OUTER_INDEX`.
    """
    if isinstance(count, int):
        return apply("total", term(index), count, tag=index.tag)
    return apply("total", m.where(count > index, term(index), 0), m.where(count > 0, count, 0), tag=index.tag)


def log_total(log_term: Callable[[Expr], Expr], count: Expr) -> Expr:
    """Return log Σ exp(log_term(j)), scaled by the first term against underflow."""
    scale = frozen(m.maximum(log_term(lift(0)), -690))
    return scale + m.log(total(lambda j: m.exp(log_term(j) - scale), count))


def frozen(value: Expr) -> Expr:
    """Return the value as a constant to differentiation: where the nodes lie does not change the integral."""
    return apply("frozen", value)


def log_integral(
    log_density: Callable[[Expr], Expr], t: Expr, sign: Operand, width: Operand = 1, room: Operand = m.inf
) -> Expr:
    """Return log ∫ exp(log_density) from t in the direction `sign`, over at most the distance `room`.

    The density must fall that way. `width` is the size of the sharpest bend that it has anywhere. The method is
    Gauss-Legendre quadrature, up to where the density has become negligible.
    """
    at_t, slope, curvature = _local_shape(log_density, t)

    def fall(distance: Expr) -> Expr:
        return log_density(t + sign * distance) - at_t

    # The reach starts well inside the density's local scale, and grows by each stride at which the tail still matters.
    log_reach = -m.log(abs(slope) + m.sqrt(abs(curvature)) + 1e-12 / width) - 8
    for count, stride in ((16, 1.6), (12, 1.6 / 12)):  # a coarse, then a fine search for the end of the tail

        def matters(j: Expr, start: Expr = log_reach, stride: float = stride) -> Expr:
            distance = m.exp(start + stride * (j + 1))
            return m.where((fall(distance) > NEGLIGIBLE) & (distance < room), stride, 0)

        log_reach = log_reach + total(matters, count)
    reach = frozen(m.minimum(m.exp(log_reach + stride), room))
    knee = frozen(m.minimum(2 * width, reach / 4))  # nodes are evenly spread below it, logarithmically above
    span = m.log1p(reach / knee)

    def node(j: Expr) -> Expr:
        stretch = span * apply("lookup", j, tag="GAUSS_NODES")
        distance = knee * m.expm1(stretch)
        return apply("lookup", j, tag="GAUSS_WEIGHTS") * m.exp(m.minimum(fall(distance), 1) + stretch)

    return m.where(at_t > -1e15, at_t + m.log(knee * span * total(node, NODES)), at_t)


def _local_shape(log_density: Callable[[Expr], Expr], t: Expr) -> tuple[Expr, Expr, Expr]:
    """Return the log density and its first two derivatives at t."""
    point = symbol("point")
    slope = derivative(log_density(point), point)
    return log_density(t), substitute(slope, point, t), substitute(derivative(slope, point), point, t)


def by_quadrature(log_density: Callable[[Expr], Expr], t: Expr, width: Operand = 1) -> Tails:
    """Return the tails at t of a density on the real line that has one peak."""
    _, slope, _ = _local_shape(log_density, t)
    is_upper = m.where(slope <= m.inf, -slope, t) > 0  # far enough out, the slope overflows into NaN
    tail = log_integral(log_density, t, m.where(is_upper, 1, -1), width)
    return from_smaller(is_upper, m.where(abs(t) < m.inf, m.minimum(tail, 0), -m.inf))


def gamma_constant(shape: Expr) -> Expr:
    """Return the log density of log X at its peak, for X ~ gamma(shape)."""
    return 0.5 * m.log(shape) - m.LOG_SQRT_2PI - m.stirling(shape)


def gamma_tails(shape: Expr, log_over_mean: Expr) -> Tails:
    """Return the logarithms of the regularised incomplete gamma functions, at shape·exp(log_over_mean)."""
    tails = by_quadrature(partial(_gamma_log_density, shape), log_over_mean)
    return with_gamma_shortcuts(tails, shape, log_over_mean)


def with_gamma_shortcuts(tails: Tails, shape: Expr, log_over_mean: Expr) -> Tails:
    """Return tails that equal `gamma_tails`, with its shortcuts."""
    tails = or_quicker(tails, _gamma_by_fraction, shape, log_over_mean)
    return or_direct(tails, direct.gamma_tails, shape, log_over_mean)


def _gamma_log_density(shape: Expr, t: Expr) -> Expr:
    return gamma_constant(shape) - shape * (m.expm1(t) - t)


def _gamma_by_fraction(shape: Expr, t: Expr) -> Tails:
    log_front = _gamma_log_density(shape, t)
    return from_smaller(*fractions.gamma_tail(shape, shape * m.exp(t), -shape * m.expm1(t), log_front))


def beta_constant(a: Expr, b: Expr) -> Expr:
    """Return the log density of logit X at its peak, for X ~ beta(a, b)."""
    return 0.5 * m.log(a / (a + b) * b) - m.LOG_SQRT_2PI + m.stirling(a + b) - m.stirling(a) - m.stirling(b)


def beta_tails(a: Expr, b: Expr, log_odds_over_mean: Expr) -> Tails:
    """Return the log regularised incomplete beta functions, at the x with the odds a/b·exp(log_odds_over_mean)."""
    ordered = a < b  # mirrored so that the mean is at most ½, and log1p stays away from −1
    t = m.where(ordered, log_odds_over_mean, -log_odds_over_mean)
    tails = or_quicker(by_quadrature(partial(_beta_log_density, a, b), t), _beta_by_fraction, a, b, t)
    return or_direct(choose(ordered, tails, tails[::-1]), direct.beta_tails, a, b, log_odds_over_mean)


def _beta_log_density(a: Expr, b: Expr, t: Expr) -> Expr:
    """Return the log density of t, for the beta whose first shape is the smaller of a and b."""
    small = m.where(a < b, a, b)
    size = a + b
    mean = small / size
    log_growth = m.where(t < 300, m.log1p(mean * m.expm1(t)), m.softplus(t + m.log(mean)))
    return beta_constant(a, b) + small * t - size * log_growth


def _beta_by_fraction(a: Expr, b: Expr, t: Expr) -> Tails:
    small, large = m.where(a < b, a, b), m.where(a < b, b, a)
    grown = small * m.exp(t)
    x, y = grown / (grown + large), large / (grown + large)
    shortfall = -small * y * m.expm1(t)
    return from_smaller(*fractions.beta_tail(small, large, x, y, shortfall, _beta_log_density(a, b, t)))
