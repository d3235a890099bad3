"""Credible intervals of functions, posterior moments and the evidence, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import thetahat as th

COUNTS = np.arange(3000) % 7
X = np.array([1.2, 2.3, 0.7, 3.1, 1.9, 4.5, 2.2, 0.9])


@pytest.fixture(scope="module")
def rates():
    return th.posterior(COUNTS, "poisson", by=np.arange(3000))


def test_a_monotone_function_of_many_groups_is_exact(rates):
    stock = np.arange(3000) % 5
    low, high = stats.gamma.ppf([[0.005], [0.995]], COUNTS + 0.5)
    assert_allclose(rates.interval(lambda d: d.cdf(stock), 0.99), stats.poisson.cdf(stock, [high, low]))
    bound = rates.interval(lambda d: -d.mean(), side="upper")
    assert_allclose(bound, [np.full(3000, -np.inf), -stats.gamma.ppf(0.05, COUNTS + 0.5)])


def test_a_function_that_rises_and_falls(rates):
    low, high = rates.interval(lambda d: abs(d.mean() - 3), 0.9)
    posterior = stats.gamma(COUNTS + 0.5)
    for end, share in ((low, 0.05), (high, 0.95)):
        assert_allclose(posterior.cdf(3 + end) - posterior.cdf(3 - end), share, atol=0.005)


def test_functions_of_many_gaussian_groups():
    posterior = th.posterior(np.tile(X, 400), by=np.repeat(np.arange(400), 8))
    error, p = X.std(ddof=1) / np.sqrt(8), np.array([0.025, 0.975])
    wanted = X.mean() + error * stats.nct.ppf(p, 7, stats.norm.ppf(0.9) * np.sqrt(8))
    assert_allclose(np.transpose(posterior.interval(lambda d: d.quantile(0.9))), np.tile(wanted, (400, 1)), 1e-5)
    ends = np.transpose(posterior.interval(lambda d: d.mean() + d.variance()))
    rng = np.random.default_rng(0)
    variance = 7 * X.var(ddof=1) / rng.chisquare(7, 10**6)
    wanted = np.quantile(rng.normal(X.mean(), np.sqrt(variance / 8)) + variance, p)
    assert_allclose(ends, np.tile(wanted, (400, 1)), 0.01)


def test_a_covariances_interval_matches_scipys_draws():
    rows = np.column_stack([X, X**2, np.sin(X)])
    draws = stats.invwishart(7, 7 * np.cov(rows.T)).rvs(40_000, random_state=0)
    low, high = th.posterior(rows, "multivariate_normal").interval("cov", 0.9)
    assert_allclose([np.mean(draws < low, axis=0), np.mean(draws > high, axis=0)], 0.05, atol=0.005)


@pytest.mark.parametrize("n", [10, 400])
def test_the_sd_of_a_parameter_against_its_bound(n):
    error = 0.3 / np.sqrt(n)
    bound = 10 * error
    posterior = th.posterior(np.tile([-0.2, 0.2], n // 2), fixed={"sd": 0.3}, prior={"mean": th.uniform(bound, 3)})
    assert posterior.sd["mean"] == pytest.approx(stats.truncnorm.std(10, 3 / error, scale=error), rel=0.02)


@pytest.mark.parametrize(
    ("family", "fixed", "free"),
    [
        (th.gamma, {"shape": 4}, "scale"),
        (th.gamma, {"scale": 0.5}, "shape"),
        (th.beta, {"a": 2}, "b"),
        (th.weibull, {"shape": 2}, "scale"),
        (th.gumbel, {"scale": 0.5}, "loc"),
        (th.lognormal, {"sdlog": 0.7}, "meanlog"),
        (th.normal, {"sd": 0.7}, "mean"),
    ],
)
def test_the_evidence_with_a_fixed_parameter(family, fixed, free):
    x, prior = X / 5, th.normal(1, 2) if family.params[free].link == "identity" else th.gamma(2, 1)
    grid = np.linspace(prior.quantile(1e-9), prior.quantile(1 - 1e-9), 20_001)
    joint = np.exp(family(**fixed, **{free: grid}).logpdf(x[:, None]).sum(axis=0)) * prior.pdf(grid)
    found = th.posterior(x, family, fixed=fixed, prior={free: prior}).log_evidence
    assert found == pytest.approx(np.log(integrate.simpson(joint, x=grid)), abs=0.005)


def test_whether_a_moment_exists_does_not_depend_on_the_seed():
    for seed in range(3):
        heavy, light = (th.posterior(X[:n], "gumbel", seed=seed) for n in (3, 5))
        assert np.isnan([*heavy.sd.values()]).all() and np.isfinite([*heavy.mean.values(), *light.sd.values()]).all()
