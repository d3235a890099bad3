"""Predictive distributions: their shapes, tails, moments and p-values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import thetahat as th


def test_a_flat_list_of_probabilities_adds_a_last_axis():
    pair = th.normal([0, 50], 2)
    table = stats.norm([[0], [50]], 2).ppf([0.1, 0.8])
    assert_allclose(pair.quantile([0.1, 0.8]), table)
    assert_allclose(pair.quantile((0.1, 0.8)), table)
    assert_allclose(pair.quantile([[0.1], [0.8]]), table.T)
    assert_allclose(pair.quantile(np.array([0.1, 0.8])), table.diagonal())
    assert_allclose(th.poisson([3, 40]).quantile([0.1, 0.8]), stats.poisson([[3], [40]]).ppf([0.1, 0.8]))
    assert th.categorical([[0.2, 0.8], [0.9, 0.1]]).quantile([0.1, 0.5]).tolist() == [[0, 1], [0, 0]]


def grid_predictive(logpdf, tail, x, first, second):
    """The mean of `tail` over a posterior on a grid, whose prior is flat in the grid's coordinates."""
    a, b = np.meshgrid(first, second)
    weights = special.softmax(logpdf(x[:, None, None], a, b))
    return np.sum(weights * tail(a, b))


def weibull_log_posterior(x, log_shape, scaled):
    """In log shape and shape · log(scale), which straightens the funnel."""
    z = np.exp(log_shape) * np.log(x) - scaled
    return (z - np.exp(z) + log_shape).sum(axis=0) - log_shape + stats.norm.logpdf(log_shape, 0, 3)


@pytest.mark.parametrize("n", [8, 30])
@pytest.mark.parametrize("p", [1e-6, 0.025, 1 - 1e-6])
def test_far_quantiles_of_a_weibull_match_quadrature(n, p):
    x = np.random.default_rng(n).weibull(2, n)
    end = th.fit(x, "weibull").predict().quantile(p)

    def tail(log_shape, scaled):
        hazard = np.exp(np.minimum(np.exp(log_shape) * np.log(end) - scaled, 50))
        return np.exp(-hazard) if p > 0.5 else -np.expm1(-hazard)

    wanted = grid_predictive(weibull_log_posterior, tail, x, np.linspace(-4, 3, 250), np.linspace(-5, 6, 200))
    assert wanted == pytest.approx(min(p, 1 - p), rel=0.06)


@pytest.mark.parametrize("p", [1e-6, 1 - 1e-6])
def test_far_quantiles_of_a_gumbel_match_quadrature(p):
    x = np.random.default_rng(1).gumbel(size=10)
    end = th.posterior(x, "gumbel").predict().quantile(p)

    def log_posterior(x, log_scale, ratio):
        return stats.gumbel_r.logpdf(x, ratio * np.exp(log_scale), np.exp(log_scale)).sum(axis=0) + log_scale

    def tail(log_scale, ratio):
        frozen = stats.gumbel_r(ratio * np.exp(log_scale), np.exp(log_scale))
        return frozen.sf(end) if p > 0.5 else frozen.cdf(end)

    with np.errstate(over="ignore"):
        wanted = grid_predictive(log_posterior, tail, x, np.linspace(-2, 4, 250), np.linspace(-6, 5, 250))
    assert wanted == pytest.approx(1e-6, rel=0.06)


def test_far_quantile_of_a_gamma_matches_quadrature():
    x = np.random.default_rng(2).gamma(3, size=12)
    end = th.fit(x, "gamma").predict().quantile(1 - 1e-6)
    shape = np.exp(np.linspace(-5, 5, 1000))  # given the shape, the scale integrates to a beta prime
    log_weights = special.gammaln(12 * shape) - 12 * special.gammaln(shape) + shape * np.log(x / x.sum()).sum()
    weights = special.softmax(log_weights + stats.norm.logpdf(np.log(shape), 0, 3))
    assert weights @ stats.betaprime.sf(end / x.sum(), shape, 12 * shape) == pytest.approx(1e-6, rel=0.06)


def test_a_lognormal_regression_predicts_exactly(tmp_path):
    x = np.arange(9.0)
    logs = 0.2 * x + np.random.default_rng(0).normal(size=9)
    line = stats.linregress(x, logs)
    sd = np.sqrt(np.sum((logs - line.intercept - line.slope * x) ** 2) / 7)
    student = stats.t(7, line.intercept + 11 * line.slope, sd * np.sqrt(1 + 1 / 9 + 49 / 60))
    fit = th.fit({"x": x, "y": np.exp(logs)}, "lognormal", formula="y ~ x")
    fit.save(tmp_path / "fit.json")
    for model in (fit, th.load(tmp_path / "fit.json")):
        predictive = model.predict({"x": [11]})
        assert_allclose(predictive.sf(np.exp(student.isf(1e-9))), 1e-9)
        assert_allclose(predictive.quantile(1e-7), np.exp(student.ppf(1e-7)))
        assert_allclose(predictive.pdf(3.0), student.pdf(np.log(3)) / 3)


def test_moments_that_the_tail_decides_are_infinite():
    few, many = (np.random.default_rng(0).lognormal(size=n) for n in (8, 2000))
    assert th.fit(few, "lognormal").predict().mean() == np.inf
    assert th.fit(few[:4], "weibull").predict().mean() == np.inf
    assert th.fit(many, "lognormal").predict().mean() == pytest.approx(
        th.fit(many, "lognormal").distribution().mean(), 0.01
    )


def test_angles_of_a_vague_direction_make_one_turn():
    angles = np.random.default_rng(3).vonmises(3, 1, 8)
    predictive = th.fit(angles, "von_mises").predict()
    centre = predictive.mean()
    assert np.exp(1j * centre) == pytest.approx(np.exp(1j * stats.circmean(angles)), abs=0.02)
    grid = centre + np.linspace(-np.pi, np.pi, 101)
    assert_allclose(
        predictive.cdf(grid), integrate.cumulative_simpson(predictive.pdf(grid), x=grid, initial=0), 0, 1e-5
    )
    assert_allclose(predictive.cdf(predictive.quantile([0.001, 0.4, 0.999])), [0.001, 0.4, 0.999])
    assert_allclose(predictive.pvalue(1 + 2 * np.pi * np.arange(-2, 3)), predictive.pvalue(1))
    assert stats.kstest(predictive.sample(150, seed=0), predictive.cdf).pvalue > 0.01


def test_a_row_with_gaps_gets_the_t_test_of_its_own_cells():
    rows = np.random.default_rng(4).normal(size=(9, 5))
    found = th.fit(rows, "multivariate_normal").predict().pvalue([2.5, *[np.nan] * 4])
    assert found == pytest.approx(stats.ttest_ind([2.5], rows[:, 0]).pvalue)


@pytest.mark.parametrize(
    "truth", [th.multivariate_t(5, [0, 0], np.eye(2)), th.dirichlet([2, 3, 5])], ids=["t", "shares"]
)
def test_a_sampled_multivariate_pvalue_is_uniform_for_new_rows(truth):
    predictive = th.posterior(truth.sample(10, seed=5), truth.family).predict()
    pvalues = predictive.pvalue(predictive.sample(20_000, seed=6))
    assert_allclose([np.mean(pvalues < 0.01), np.mean(pvalues < 0.3)], [0.01, 0.3], rtol=0.2)


@pytest.mark.parametrize("p", [0.9, [0.1, 0.9], np.array([[0.2], [0.7]]), np.linspace(0.1, 0.9, 60)])
def test_groups_with_equal_counts_share_their_quantiles(p):
    counts = np.random.default_rng(0).poisson(2.0, 180)
    predictive = th.posterior(counts, "poisson", by=np.arange(180) // 3).predict()
    np.testing.assert_array_equal(predictive.quantile(p), th.negative_binomial(**predictive.params).quantile(p))
