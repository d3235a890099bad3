import pickle

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import thetahat as th


def upper_gamma(a, x):
    return mpmath.gammainc(a, x, mpmath.inf, regularized=True)


@pytest.mark.parametrize(
    ("got", "exact"),
    [
        (lambda: th.normal(0, 1).logsf(1000), lambda: mpmath.ncdf(-1000)),
        (lambda: th.gamma(2, 3).logsf(9000), lambda: upper_gamma(2, 3000)),
        (lambda: th.gamma(0.001, 1).logsf(1e-5), lambda: upper_gamma(0.001, 1e-5)),
        (lambda: th.gamma(50, 1).logcdf(1e-20), lambda: mpmath.gammainc(50, 0, 1e-20, regularized=True)),
        (lambda: th.weibull(3, 1).logcdf(1e-200), lambda: mpmath.mpf(1e-200) ** 3),
        (lambda: th.beta(400, 3).logcdf(0.01), lambda: mpmath.betainc(400, 3, 0, 0.01, regularized=True)),
        (lambda: th.student_t(3, 0, 1).logsf(1e50), lambda: mpmath.betainc(1.5, 0.5, 0, 3e-100, regularized=True) / 2),
        (lambda: th.poisson(2).logsf(500), lambda: mpmath.gammainc(501, 0, 2, regularized=True)),
        (lambda: th.binomial(0.5, 5000).logcdf(0), lambda: mpmath.mpf(2) ** -5000),
        (
            lambda: th.gev(1e-12, 0, 1).logsf(50),
            lambda: -mpmath.expm1(-((1 + 50 * mpmath.mpf(1e-12)) ** -(1 / mpmath.mpf(1e-12)))),
        ),
        (lambda: th.half_normal(1).logcdf(1e-30), lambda: mpmath.erf(1e-30 / mpmath.sqrt(2))),
        (lambda: th.cauchy(0, 1).logsf(1e200), lambda: mpmath.atan(1e-200) / mpmath.pi),
        (
            lambda: th.poisson(1e12).logpdf(1e12 + 1e6),
            lambda: mpmath.exp((10**12 + 10**6) * mpmath.log(10**12) - 10**12 - mpmath.loggamma(10**12 + 10**6 + 1)),
        ),
    ],
)
def test_far_tails(got, exact):
    with mpmath.workdps(60):
        assert got() == pytest.approx(float(mpmath.log(exact())), rel=1e-11)


@pytest.mark.parametrize(
    "distribution",
    [th.rice(3, 2), th.skew_normal(-2, 0, 1), th.poisson(4), th.binomial(0.3, 9).given(above=1)],
    ids=repr,
)
def test_many_quantiles_are_those_found_a_few_at_a_time(distribution):
    p = np.append([0, 1, 1e-200, 1 - 1e-15, 0.5], np.random.default_rng(0).random(1195))
    few = np.concatenate([distribution.quantile(part) for part in np.split(p, 2)])
    assert_allclose(distribution.quantile(p), few, rtol=1e-12, atol=1e-14)


def test_tails_at_the_end_of_the_floats():
    assert th.skew_normal(-2, 0, 1).cdf([-1.7e308, 1.7e308]).tolist() == [0, 1]
    assert th.entropy(th.skew_normal(-2, 0, 1)) == pytest.approx(stats.skewnorm(-2).entropy(), abs=1e-8)


def test_parameters_broadcast():
    d = th.gamma(shape=[[1], [2]], scale=[1, 2, 3])
    assert_allclose(d.cdf(2.0), stats.gamma([[1], [2]], scale=[1, 2, 3]).cdf(2))
    assert d.sample(5, seed=0).shape == (5, 2, 3) and d.mean().shape == (2, 3)
    assert_allclose(
        th.poisson([0.5, 30, 1e9]).quantile([[0.1], [0.95]]), stats.poisson([0.5, 30, 1e9]).ppf([[0.1], [0.95]])
    )


def test_scalars_in_scalars_out():
    d = th.gamma(2, 3)
    assert {type(v) for v in (d.pdf(1), d.cdf(1), d.quantile(0.5), d.mean(), d.sample(seed=0), d.pvalue(1))} == {float}
    assert repr(d) == "gamma(shape=2, scale=3)"


def test_sampling_is_reproducible_without_a_seed():
    d = th.weibull(2, 1)
    assert np.array_equal(d.sample(3, seed=0), d.sample(3, seed=0)) and not np.array_equal(
        d.sample(3, seed=1), d.sample(3, seed=2)
    )


def test_density_at_an_open_end_is_its_limit():
    assert_allclose(th.gamma([0.5, 1, 2], 4).pdf(0), [np.inf, 0.25, 0])
    assert_allclose(th.beta(1, 1).pdf([0, 1]), 1)


def test_degenerate_counts():
    assert_allclose(th.poisson(0).pdf([0, 1, 0.5]), [1, 0, 0])
    assert_allclose(th.binomial([0, 1], 4).quantile(0.5), [0, 4])
    assert_allclose(th.negative_binomial(0, 2).cdf(0), 1)


def test_pvalue_is_twice_the_smaller_tail():
    assert th.normal(0, 1).pvalue(-1.959963984540054) == pytest.approx(0.05)
    assert th.poisson(3).pvalue(8) == pytest.approx(2 * stats.poisson(3).sf(7))
    assert th.von_mises(3, 4).pvalue(-3) == pytest.approx(2 * stats.vonmises(4).sf(2 * np.pi - 6))


@pytest.mark.parametrize(("low", "high"), [(-1, 2), (30, np.inf), (-np.inf, -12)])
def test_given_equals_the_truncated_normal(low, high):
    ours, theirs = th.normal(0, 1).given(above=low, below=high), stats.truncnorm(low, high)
    x = theirs.ppf([0.01, 0.5, 0.99])
    assert_allclose(ours.quantile([0.01, 0.5, 0.99]), x, rtol=1e-10)
    assert_allclose([ours.pdf(x), ours.sf(x)], [theirs.pdf(x), theirs.sf(x)], rtol=1e-9)
    assert_allclose([ours.mean(), ours.variance()], theirs.stats(), rtol=1e-6)
    assert low < ours.sample(50, seed=0).min() and ours.sample(50, seed=0).max() < high


def test_given_for_counts_and_heavy_tails():
    assert th.poisson(2).given(above=0).mean() == pytest.approx(2 / -np.expm1(-2))
    assert th.exponential(3).given(above=3000).mean() == pytest.approx(3003)
    assert th.pareto(0.9, 1).given(above=5).mean() == np.inf
    capped = integrate.quad(lambda x: x * stats.cauchy.pdf(x), 0, 9)[0] / (stats.cauchy.cdf(9) - 0.5)
    assert th.cauchy(0, 1).given(0, 9).mean() == pytest.approx(capped)
    with pytest.raises(th.DataError, match="no probability"):
        th.beta(2, 2).given(above=1)


def test_moments_that_do_not_exist():
    assert np.isnan(th.student_t(1, 0, 1).mean()) and th.student_t(2, 0, 1).variance() == np.inf
    assert th.gev(1.2, 0, 1).mean() == th.generalized_gamma(0, 1, -2).mean() == np.inf


@pytest.mark.parametrize(
    "call",
    [
        lambda: th.gamma(-1, 1),
        lambda: th.normal(np.nan, 1),
        lambda: th.uniform(2, 1),
        lambda: th.binomial(0.5, 2.5),
        lambda: th.normal(0, 1).quantile(95),
        lambda: th.multivariate_normal([0, 0], [[1, 2], [2, 1]]),
    ],
)
def test_bad_arguments(call):
    with pytest.raises(th.DataError, match=r"must|needs"):
        call()


def test_moments_of_barely_integrable_tails():
    assert th.pareto(1.08, 1).given(above=2).mean() == pytest.approx(27)
    assert th.pareto(2.05, 1).given(above=2).variance() == pytest.approx(th.pareto(2.05, 2).variance())


def test_given_keeps_its_own_far_tail():
    assert th.normal(0, 1).given(above=2).quantile(1 - 2**-50) == pytest.approx(
        stats.norm.isf(2**-50 * stats.norm.sf(2))
    )


def test_distributions_can_be_pickled():
    for d in (th.gamma(2, 3), th.fit(7 - th.exponential(1).sample(30, seed=0) ** 2, "skew_normal").distribution()):
        assert pickle.loads(pickle.dumps(d)).cdf(4) == d.cdf(4)
