"""Continued fractions and direct formulas give the tails of the quadrature, and decline where they cannot."""

import pickle

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import thetahat as th
from thetahat.families import parametric
from thetahat.kernels import direct, jit, shortcuts
from thetahat.kernels.expr import symbol
from thetahat.kernels.kernel import Kernel
from thetahat.kernels.tails import gamma_tails

COUNT = parametric.FEWEST_FOR_SHORTCUTS
A, B = 10 ** np.random.default_rng(0).uniform(-2, 4, (2, COUNT))


@pytest.fixture(autouse=True)
def _uncompiled(monkeypatch):
    monkeypatch.setattr(jit, "backend", "numpy")


def by_each_route(distribution, x):
    """The log tails by the traced shortcuts and by the direct ones, where there are any, and last in full."""
    outputs = parametric._traced(parametric._tails, distribution.family, ())
    routes = [shortcuts.taken(outputs), shortcuts.taken(outputs, direct=True), outputs]
    with np.errstate(all="ignore"):
        return [parametric._values_at(distribution, route, np.asarray(x, float)) for route in routes if route]


@pytest.mark.parametrize(
    "distribution",
    [
        th.gamma(A, 3),
        th.student_t(A, 1, 2),
        th.beta(A, B),
        th.poisson(A),
        th.negative_binomial(A, B),
        th.binomial(A / (A + B), trials=np.ceil(B)),
        th.inverse_gamma(A, 2),
        th.generalized_gamma(0, 0.5, np.log10(A) - 1),
        th.pearson3(1, 2, np.log10(A) / 2 - 0.5),
        th.rice(np.sqrt(A) / 4, 1),
        th.skew_normal(3 * np.log(A / B), 1, 2),
        th.inverse_gaussian(2, 10 * A),
        th.von_mises(0, A),
        th.zero_inflated_poisson(**dict.fromkeys(th.zero_inflated_poisson.params, A / (A + B))),
    ],
    ids=lambda each: each.family.name,
)
def test_shortcuts_agree_with_the_quadrature(distribution):
    rng = np.random.default_rng(1)
    x = distribution.sample(seed=rng)
    x[::2] *= np.exp(3 * rng.normal(size=COUNT // 2)).clip(max=1e3)
    x[:8] = [np.nan, np.inf, -np.inf, 0, 1, -1, 1e300, 1e-300]
    *quick, full = by_each_route(distribution, x)
    if direct.HAS_BOOST_DISTRIBUTIONS:  # or SciPy is not trusted with them all
        assert np.isnan(quick[-1][0, 1::2]).mean() < 0.05  # of the ordinary values
    for tails in (*quick, np.array([distribution.logcdf(x), distribution.logsf(x)])):
        assert_allclose(np.where(np.isnan(tails), full, tails), full, rtol=2e-10, atol=1e-15)
    assert np.isnan(distribution.logcdf(x)).sum() == 1


def test_a_value_outside_the_support_needs_no_quadrature():
    for lower, upper in by_each_route(th.negative_binomial(0.3, 2), [-1, np.inf]):
        assert lower.tolist() == [-np.inf, 0] and upper.tolist() == [0, -np.inf]


def test_what_compiled_fractions_decline_is_filled_in(compiled):
    distribution = th.gamma([[2.5], [500], [1e7]], 1)
    x = distribution.mean() + np.sqrt(distribution.variance()) * np.linspace(-1.5, 40, COUNT)
    full = by_each_route(distribution, x)[-1]
    with compiled():
        assert_allclose(distribution.logsf(x), full[1], rtol=1e-11)


def _integral(log_density, low, high):
    return mpmath.quad(lambda t: mpmath.exp(log_density(t)), mpmath.linspace(low, high, 4))


def _von_mises_tail(kappa, x):
    constant = mpmath.log(2 * mpmath.pi * mpmath.besseli(0, kappa))
    return _integral(lambda t: kappa * mpmath.cos(t) - constant, x, min(mpmath.pi, x + 8 / kappa**0.5))


def _inverse_gaussian_tail(shape, x):
    root = mpmath.sqrt(mpmath.mpf(shape) / x)
    return mpmath.ncdf(root - root * x) - mpmath.exp(2 * shape) * mpmath.ncdf(-root - root * x)


def _rice_tail(nu, x):
    return mpmath.exp(-(nu**2 + x**2) / 2) * sum(mpmath.mpf(nu / x) ** k * mpmath.besseli(k, nu * x) for k in range(40))


@pytest.mark.parametrize(
    ("distribution", "x", "upper_tail"),
    [
        (th.gamma(500, 1), 510, lambda: mpmath.gammainc(500, 510, mpmath.inf, regularized=True)),
        (th.gamma(1.5e-6, 1), 3e-73, lambda: mpmath.gammainc(1.5e-6, 3e-73, mpmath.inf, regularized=True)),
        (th.student_t(900, 0, 1), 9, lambda: mpmath.betainc(450, 0.5, 0, mpmath.mpf(900) / 981, regularized=True) / 2),
        (th.negative_binomial(1, 2**-10), 0, lambda: 1 - mpmath.mpf(1025) ** -(2**-10)),
        (th.rice(2, 1), 8, lambda: _rice_tail(2, 8)),
        (th.skew_normal(1, 0, 1), 5, lambda: 1 - mpmath.ncdf(5) ** 2),
        (th.inverse_gaussian(1, 2**-12), 2**-12, lambda: _inverse_gaussian_tail(2**-12, 2**-12)),
        (th.inverse_gaussian(1, 3), 60, lambda: _inverse_gaussian_tail(3, 60)),
        (th.von_mises(0, 4), 1.5, lambda: _von_mises_tail(4, 1.5)),
        (th.von_mises(0, 400), 0.5, lambda: _von_mises_tail(400, 0.5)),
    ],
    ids=lambda each: each.family.name if hasattr(each, "family") else "",
)
def test_direct_formulas_have_their_digits(distribution, x, upper_tail):
    with mpmath.workdps(25):
        assert distribution.sf(x) == pytest.approx(float(upper_tail()), rel=3e-13, abs=0)


@pytest.mark.parametrize(
    ("a", "b", "x"), [(2.5, 3.5, 0.4), (2.5, 3.5, 1e-100), (0.5, 1e6, 1e-4), (40, 0.7, 0.999), (3e-7, 4e-9, 0.9)]
)
def test_a_betas_tails_have_their_digits(a, b, x):
    with mpmath.workdps(80):
        lower = mpmath.betainc(a, b, 0, x, regularized=True)
        expected = [float(lower), float(1 - lower)]
    by_fraction, _, full = by_each_route(th.beta(a, b), x)
    assert_allclose(np.exp(np.where(np.isnan(by_fraction), full, by_fraction)), expected, rtol=2e-13)
    assert_allclose([th.beta(a, b).cdf(x), th.beta(a, b).sf(x)], expected, rtol=2e-13)


def test_the_fraction_serves_ordinary_values_and_declines_the_middle_of_a_large_shape():
    tails = pickle.loads(pickle.dumps(gamma_tails(symbol("shape"), symbol("t"))))
    kernel = Kernel(shortcuts.taken(tails), ["shape", "t"], [])
    with np.errstate(all="ignore"):
        assert np.isfinite(kernel(2.5, np.linspace(-20, 6, 200))).all()
        assert np.isnan(kernel(1e6, np.array([-1e-3, 0, 1e-3]))).all()
