"""Large arrays take their tails from continued fractions, and small ones from a quadrature."""

import pickle

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import thetahat as th
from thetahat.families import parametric
from thetahat.kernels import jit, shortcuts
from thetahat.kernels.expr import symbol
from thetahat.kernels.kernel import Kernel
from thetahat.kernels.tails import gamma_tails

COUNT = parametric.FEWEST_FOR_SHORTCUTS
A, B = 10 ** np.random.default_rng(0).uniform(-2, 4, (2, COUNT))


@pytest.fixture(autouse=True)
def _uncompiled(monkeypatch):
    monkeypatch.setattr(jit, "backend", "numpy")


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
        th.zero_inflated_poisson(**dict.fromkeys(th.zero_inflated_poisson.params, A / (A + B))),
    ],
    ids=lambda each: each.family.name,
)
def test_fractions_agree_with_the_quadrature(distribution, monkeypatch):
    rng = np.random.default_rng(1)
    x = distribution.sample(seed=rng)
    x[::2] *= np.exp(3 * rng.normal(size=COUNT // 2)).clip(max=1e3)
    x[:8] = [np.nan, np.inf, -np.inf, 0, 1, -1, 1e300, 1e-300]
    quick = distribution.logcdf(x), distribution.logsf(x)
    monkeypatch.setattr(parametric, "FEWEST_FOR_SHORTCUTS", np.inf)
    assert_allclose(quick, (distribution.logcdf(x), distribution.logsf(x)), rtol=2e-10, atol=1e-15)


@pytest.mark.parametrize(
    ("a", "b", "x"), [(2.5, 3.5, 0.4), (2.5, 3.5, 1e-100), (0.5, 1e6, 1e-4), (40, 0.7, 0.999), (3e-7, 4e-9, 0.9)]
)
def test_a_betas_tails_have_their_digits(a, b, x):
    with mpmath.workdps(80):
        lower = mpmath.betainc(a, b, 0, x, regularized=True)
        expected = [float(lower), float(1 - lower)]
    values = np.full(COUNT, x)
    assert_allclose([th.beta(a, b).cdf(values)[0], th.beta(a, b).sf(values)[0]], expected, rtol=2e-13)


def test_the_fraction_serves_ordinary_values_and_declines_the_middle_of_a_large_shape():
    tails = pickle.loads(pickle.dumps(gamma_tails(symbol("shape"), symbol("t"))))
    kernel = Kernel(shortcuts.taken(tails), ["shape", "t"], [])
    with np.errstate(all="ignore"):
        assert np.isfinite(kernel(2.5, np.linspace(-20, 6, 200))).all()
        assert np.isnan(kernel(1e6, np.array([-1e-3, 0, 1e-3]))).all()
