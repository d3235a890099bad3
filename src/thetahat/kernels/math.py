"""The functions that formulas are written with. Public as `th.math`.

Each special function is itself a formula without branches, so it is differentiated and vectorised like the rest.
All take numbers or traced values (`Expr`), and return a traced value.

Example:
    >>> import thetahat as th
    >>> def logpdf(x, rate):
    ...     return th.math.log(rate) - rate * x
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import scipy

from thetahat.kernels.calculus import polynomial, primitive
from thetahat.kernels.expr import Expr, Operand, apply, lift

pi, inf, nan = math.pi, math.inf, math.nan
LOG_2, LOG_SQRT_2PI = math.log(2), 0.5 * math.log(2 * pi)


def exp(x: Operand) -> Expr:
    """Return eˣ."""
    return apply("exp", x)


def expm1(x: Operand) -> Expr:
    """Return eˣ − 1, accurate near 0."""
    return apply("expm1", x)


def log(x: Operand) -> Expr:
    """Return the natural logarithm of x."""
    return apply("log", x)


def log1p(x: Operand) -> Expr:
    """Return log(1 + x), accurate near 0."""
    return apply("log1p", x)


def sqrt(x: Operand) -> Expr:
    """Return the square root of x."""
    return apply("sqrt", x)


def sin(x: Operand) -> Expr:
    """Return the sine of x, which is in radians."""
    return apply("sin", x)


def cos(x: Operand) -> Expr:
    """Return the cosine of x, which is in radians."""
    return apply("cos", x)


def arctan(x: Operand) -> Expr:
    """Return the angle in radians whose tangent is x."""
    return apply("arctan", x)


def floor(x: Operand) -> Expr:
    """Return the greatest whole number up to x. Its derivative is taken as 0."""
    return apply("floor", x)


def where(condition: Operand, then: Operand, otherwise: Operand) -> Expr:
    """Return `then` where the condition holds, and `otherwise` elsewhere. A formula branches with this, not `if`."""
    return apply("where", condition, then, otherwise)


def maximum(a: Operand, b: Operand) -> Expr:
    """Return the greater of a and b."""
    return where(a < b, b, a)


def minimum(a: Operand, b: Operand) -> Expr:
    """Return the lesser of a and b."""
    return where(b < a, b, a)


def times(a: Operand, b: Operand) -> Expr:
    """Return a·b, where zero times anything, even infinity, is zero."""
    return apply("times", a, b)


def log_ratio(a: Operand, b: Operand, difference: Operand | None = None) -> Expr:
    """Return log(a/b), to full relative precision also when a is near b.

    Give the `difference` a − b if it is known better than a and b are.
    """
    return apply("log_ratio", a, b, a - b if difference is None else difference)


def divergence(ratio: Expr) -> Expr:
    """Return ratio − 1 − log(ratio): the part of a gamma or beta density that a huge shape multiplies."""
    return (ratio - 1) - log(ratio)


def probability(log_p: Expr, log_complement: Expr) -> Expr:
    """Return a probability p that keeps log p, 1 − p and log(1 − p) accurate at both ends."""
    return apply("probability", log_p, log_complement)


@primitive
def _log1p_exp_minus(x: Expr) -> Expr:
    return log1p(exp(-x))


def log_expits(x: Operand) -> tuple[Expr, Expr]:
    """Return the logarithms of 1/(1 + e⁻ˣ) and of its complement."""
    shared = _log1p_exp_minus(abs(lift(x)))
    return where(x > 0, 0, x) - shared, where(x > 0, -x, 0) - shared


def softplus(x: Operand) -> Expr:
    """Return log(1 + eˣ), without overflow."""
    return -log_expits(x)[1]


def logaddexp(a: Operand, b: Operand) -> Expr:
    """Return log(eᵃ + eᵇ), without overflow."""
    high, low = where(a < b, b, a), where(a < b, a, b)
    return where(low > -inf, high + _log1p_exp_minus(high - low), high)


@primitive
def log1mexp(x: Expr) -> Expr:
    """Return log(1 − eˣ) for x ≤ 0, accurate at both ends."""
    return where(x > -LOG_2, log(-expm1(x)), log1p(-exp(x)))


@primitive
def log1p_ratio(x: Expr) -> Expr:
    """Return log(1 + x)/x, smooth through 0."""
    return where(abs(x) < 0.02, polynomial(x, [(-1) ** i / (i + 1) for i in range(11)]), log1p(x) / x)


@primitive
def exp_remainder(x: Expr) -> Expr:
    """Return (eˣ − 1 − x)/x², smooth through 0."""
    series = polynomial(x, [1 / math.factorial(i + 2) for i in range(12)])
    return where(abs(x) < 0.2, series, (expm1(x) - x) / (x * x))


@primitive
def expm1_ratio(x: Expr) -> Expr:
    """Return (eˣ − 1)/x, smooth through 0."""
    return where(abs(x) < 0.2, 1 + x * exp_remainder(x), expm1(x) / x)


@primitive
def arcsinh(x: Expr) -> Expr:
    """Return the inverse hyperbolic sine of x."""
    size = abs(x)
    magnitude = where(size > 1e8, log(size) + LOG_2, log1p(size + size * size / (1 + sqrt(1 + size * size))))
    return where(x > 0, magnitude, -magnitude)


def stirling_series(inverse: Expr) -> Expr:
    """Return `stirling(1/inverse)` by its asymptotic series, for |inverse| ≤ 1/9."""
    terms = [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400]
    return inverse * polynomial(inverse * inverse, terms)


@primitive
def stirling(x: Expr) -> Expr:
    """Return what Stirling's formula leaves out of log Γ(x): log Γ(x) − (x − ½)·log x + x − log √(2π)."""
    small = x < 9
    lifted = x + 9  # by Γ(x + 1) = x·Γ(x), to where the series is exact
    rising = polynomial(x, np.polynomial.polynomial.polyfromroots(-np.arange(1, 9)))
    steps = (lifted - 0.5) * log(lifted) - (x + 0.5) * log(x) - 9 - log(rising)
    return stirling_series(1 / where(small, lifted, x)) + where(small, steps, 0)


@primitive
def lgamma(x: Expr) -> Expr:
    """Return log Γ(x) for x > 0."""
    return (x - 0.5) * log(x) - x + LOG_SQRT_2PI + stirling(x)


def log_rising(a: Expr, k: Operand) -> Expr:
    """Return log(Γ(a + k)/(Γ(a)·aᵏ)), which falls to 0 as a grows."""
    return ((a + k - 0.5) * log1p(k / a) - k) + (stirling(a + k) - stirling(a))


@cache
def _interpolant(f: Callable, degree: int) -> np.ndarray:
    """Return the coefficients, lowest power first, of the Chebyshev interpolant of f on [−1, 1]."""
    return np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebinterpolate(f, degree))


def _mills_on_unit_interval(t: np.ndarray) -> np.ndarray:
    z = 5 * (1 + t) / (1 - t)
    return (z + 1) * scipy.special.erfcx(z / math.sqrt(2)) / 2


@primitive
def _mills(z: Expr) -> Expr:
    """Return Φ(−z)·exp(z²/2) for z ≥ 0."""
    return polynomial(1 - 10 / (z + 5), _interpolant(_mills_on_unit_interval, 22)) / (z + 1)


@primitive
def log_ndtr(z: Expr) -> Expr:
    """Return the logarithm of the standard normal distribution function."""
    mills, exponent = _mills(abs(z)), -0.5 * z * z
    return where(z > 0, log1p(-mills * exp(exponent)), log(mills) + exponent)


def _bessel_on_unit_interval(t: np.ndarray) -> np.ndarray:
    x = 24 / (1 + t)
    return np.sqrt(x) * scipy.special.i0e(x)


@primitive
def log_i0e(x: Expr) -> Expr:
    """Return log I₀(x) − x for x ≥ 0, where I₀ is the modified Bessel function."""
    square = x * x / 4
    near = log1p(square * polynomial(square, [1 / math.factorial(i) ** 2 for i in range(1, 27)])) - x
    far = log(polynomial(24 / x - 1, _interpolant(_bessel_on_unit_interval, 16)) / sqrt(x))
    return where(x < 12, near, far)
