"""Entropies and densities where floats run out, and KL from few rows."""

import warnings

import mpmath
import numpy as np
import pytest
from scipy import stats

import thetahat as th
from examples import UNIVARIATE, anywhere, typical
from thetahat.inference.expectations import expectation


@pytest.mark.parametrize("name", [name for name in UNIVARIATE if getattr(th, name).entropy])
def test_a_declared_entropy_equals_quadrature(name):
    p = typical(name)
    with np.errstate(all="ignore"):
        integral = expectation(lambda x: -p.logpdf(x), p, p)
    assert th.entropy(p) == pytest.approx(integral, abs=1e-7)
    other = anywhere(name, np.random.default_rng(0))
    if name != "von_mises":
        assert th.entropy(other) == pytest.approx(other.to_scipy().entropy(), rel=1e-5, abs=1e-5)


def gamma_entropy(a):
    return a + mpmath.loggamma(a) + (1 - a) * mpmath.digamma(a)


def beta_entropy(a, b):
    log_beta = mpmath.loggamma(a) + mpmath.loggamma(b) - mpmath.loggamma(a + b)
    return log_beta - (a - 1) * mpmath.digamma(a) - (b - 1) * mpmath.digamma(b) + (a + b - 2) * mpmath.digamma(a + b)


def t_entropy(df):
    digammas = mpmath.digamma((df + 1) / 2) - mpmath.digamma(df / 2)
    return (df + 1) / 2 * digammas + mpmath.log(mpmath.sqrt(df) * mpmath.beta(df / 2, 0.5))


TEXTBOOK = [
    (lambda a: th.gamma(a, 1), gamma_entropy),
    (lambda a: th.inverse_gamma(a, 1), lambda a: gamma_entropy(a) - 2 * mpmath.digamma(a)),
    (lambda a: th.nakagami(a, 1), lambda a: gamma_entropy(a) - (mpmath.digamma(a) + mpmath.log(4 * a)) / 2),
    (lambda a: th.beta(2, a), lambda a: beta_entropy(mpmath.mpf(2), a)),
    (lambda a: th.beta(a, a), lambda a: beta_entropy(a, a)),
    (lambda a: th.dirichlet([a, 2]), lambda a: beta_entropy(a, mpmath.mpf(2))),
    (lambda a: th.student_t(a, 0, 1), t_entropy),
    (lambda a: th.gompertz(1, a), lambda a: 1 - mpmath.log(a) - mpmath.exp(a) * mpmath.e1(a)),
    (
        lambda a: th.von_mises(0, a),
        lambda a: mpmath.log(2 * mpmath.pi * mpmath.besseli(0, a)) - a * mpmath.besseli(1, a) / mpmath.besseli(0, a),
    ),
]


@pytest.mark.parametrize("make, formula", TEXTBOOK)
def test_extreme_shapes_equal_the_textbook_formula_in_high_precision(make, formula):
    with mpmath.workdps(250):
        for shape in (1e-100, 1e-4, 0.7, 14.9, 15.1, 201, 501, 1e10, 1e100):
            assert th.entropy(make(shape)) == pytest.approx(float(formula(mpmath.mpf(shape))), rel=1e-12, abs=1e-13)


def test_the_generalized_gammas_mean_is_smooth_through_the_lognormal():
    assert th.generalized_gamma(1, 0.5, [-1e-9, 0, 1e-9]).mean() == pytest.approx(np.exp(1.125), rel=1e-9)
    assert th.generalized_gamma(0, 0.015, 0.6).mean() == pytest.approx(
        th.generalized_gamma(0, 0.015, 0.6).to_scipy().mean(), rel=1e-12
    )
    assert th.generalized_gamma(0, 1, -1).mean() == np.inf


def test_origin_and_unit_change_no_divergence():
    assert th.entropy(th.logistic(1.7e18, 1)) == 2
    assert th.entropy(th.skew_normal(3, 1.7e18, 2)) == pytest.approx(stats.skewnorm(3, 0, 2).entropy())
    assert th.entropy(th.rice(2e-300, 1e-300)) == pytest.approx(stats.rice(2).entropy() + np.log(1e-300))
    for measure in (th.kl, th.cross_entropy):
        far = measure(th.logistic(1.7e18, 1), th.laplace(1.7e18, 2))
        assert far == pytest.approx(measure(th.logistic(0, 1), th.laplace(0, 2)))


def test_far_tails_are_finite():
    log_x = np.log(1e200)
    assert th.cauchy(0, 1).logpdf(-1e200) == pytest.approx(-2 * log_x - np.log(np.pi))
    assert th.half_cauchy(1).logpdf(1e200) == pytest.approx(-2 * log_x - np.log(np.pi / 2))
    assert th.student_t(2, 0, 1).logpdf(1e200) == pytest.approx(-3 * log_x)
    assert th.johnson_su(0, 1, 0, 1).logpdf(1e200) == pytest.approx(stats.norm.logpdf(log_x + np.log(2)) - log_x)
    assert th.rayleigh(1).logcdf(1e-200) == pytest.approx(-2 * log_x - np.log(2))
    assert th.burr(2, 3, 1).logcdf(1e-200) == pytest.approx(-2 * log_x + np.log(3))


def test_the_density_at_a_moving_end_is_its_limit():
    assert th.generalized_pareto(-1, [2, 3]).logpdf([2, 3]) == pytest.approx(-np.log([2, 3]))
    assert th.gev(-1, 0, 1).logpdf(1) == pytest.approx(0, abs=1e-9)
    assert th.weibull3([0.5, 1, 2], 2, 5).pdf(5) == pytest.approx([np.inf, 0.5, 0])


def test_probabilities_are_not_taken_for_measurements():
    p = [0.05, 0.1, 0.15, 0.2, 0.22, 0.28]
    for call in (lambda: th.entropy(p), lambda: th.kl(p, th.categorical(p[::-1])), lambda: th.kl(p, p)):
        with pytest.raises(th.DataError, match="categorical"):
            call()
    assert th.entropy(th.categorical(p)) == pytest.approx(stats.entropy(p))
    assert th.entropy(p, discrete=False) == pytest.approx(th.entropy(10 * np.array(p)) - np.log(10))


def test_kl_of_a_fit_to_its_own_rows_estimates_that_from_the_truth():
    samples = np.random.default_rng(0).normal(size=(200, 12))
    fits = [th.fit(x) for x in samples]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = [th.kl(x, fit) for x, fit in zip(samples, fits, strict=True)]
    truth = np.mean([th.kl(th.normal(0, 1), fit) for fit in fits])
    assert truth / 2 < np.mean(found) < 2 * truth
    assert len(caught) > 180 and "12 rows are too few" in str(caught[0].message)


def test_the_error_of_a_kl_from_data_is_its_spread():
    q = th.normal(0.5, 1)
    found = [th.kl(x, q) for x in np.random.default_rng(1).normal(size=(150, 300))]
    assert np.mean([each.se for each in found]) == pytest.approx(np.std(found), rel=0.2)
    assert "standard error" in repr(found[0])
