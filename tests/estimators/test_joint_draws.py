"""Draws across groups are independent, and the rows of one group share their parameters."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import thetahat as th

RNG = np.random.default_rng(0)
GROUP = np.repeat(["a", "b"], 12)
TABLE = {
    "g": GROUP,
    "life": np.tile(RNG.weibull(2, 12), 2),
    "other": np.tile(RNG.normal(size=12), 2),
    "count": np.tile(RNG.poisson(3, 12), 2),
    "label": np.tile([0, 1, 1], 8),
}
KINDS = {
    "poisson": "count",
    "bernoulli": "label",
    "categorical": "label",
    "exponential": "life",
    "normal": "other",
    "lognormal": "life",
    "weibull": "life",
    "multivariate_normal": ["life", "other"],
    "multivariate_t": ["life", "other"],
}
NEW = {"g": np.repeat(["a", "b"], 30)}


def first_column(draws, axes):
    return draws.reshape(*draws.shape[:axes], -1)[..., 0]


@pytest.mark.parametrize("family", KINDS)
def test_groups_are_independent_and_their_rows_are_not(family, tmp_path):
    posterior = th.posterior(TABLE, family, y=KINDS[family], by="g", seed=1)
    posterior.save(tmp_path / "model.json")
    for model in (posterior, th.load(tmp_path / "model.json")):
        for name, draws in model.draws(3000).items():
            assert abs(stats.spearmanr(first_column(draws, 2)).statistic) < 0.07
            alone = [first_column(model[key].draws(3000)[name], 1) for key in "ab"]
            assert abs(stats.spearmanr(*alone).statistic) < 0.07
        ranks = stats.rankdata(first_column(model.predict(NEW).sample(2000, seed=2), 2), axis=0)
        correlation = np.corrcoef(ranks.T)
        assert abs(correlation[:30, 30:].mean()) < 0.01
        assert 0.05 < correlation[:15, 15:30].mean() < 0.11  # about 1 / (n + 1)


def test_the_total_of_a_regressions_rows_has_the_classical_t():
    x = np.arange(8.0)
    y = x + RNG.normal(size=8)
    line, new = stats.linregress(x, y), np.linspace(6, 12, 40)
    variance = np.sum((y - line.intercept - line.slope * x) ** 2) / 6
    scale = np.sqrt(variance * (40 + 40**2 / 8 + (new - x.mean()).sum() ** 2 / 42))
    totals = th.fit({"x": x, "y": y}, formula="y ~ x").predict({"x": new}).sample(4000, seed=3).sum(axis=1)
    assert stats.kstest(totals, stats.t(6, (line.intercept + line.slope * new).sum(), scale).cdf).pvalue > 0.01


def test_the_total_over_exposures_is_negative_binomial():
    posterior = th.posterior({"y": [3, 5], "t": [1, 1]}, "poisson", y="y", exposure="t")
    totals = posterior.predict({"t": np.full(50, 0.4)}).sample(20_000, seed=4).sum(axis=1)
    assert_allclose([totals.mean(), totals.var()], stats.nbinom.stats(8.5, 2 / 22), rtol=0.04)


def test_survivors_share_their_parameters_and_keep_their_own_distributions():
    ages = np.linspace(0.1, 0.5, 40)
    remaining = th.fit(TABLE["life"][:6], "exponential").predict().given(above=ages)
    draws = remaining.sample(2000, seed=5)
    assert stats.kstest(remaining.cdf(draws)[:, -1], "uniform").pvalue > 0.01
    assert 0.08 < np.corrcoef(remaining.cdf(draws).T)[:20, 20:].mean() < 0.16


def test_draws_of_one_distribution_are_independent():
    draws = th.fit(TABLE["life"][:5], "weibull").predict().sample((3000, 2), seed=6)
    assert abs(stats.spearmanr(draws).statistic) < 0.06


def test_a_pickled_predictive_never_draws_shared_rows_apart():
    fits = th.fit(TABLE, y="other", by="g")
    assert pickle.loads(pickle.dumps(fits.predict())).sample(3).shape == (3, 2)
    rows = pickle.loads(pickle.dumps(fits.predict(NEW)))
    assert_allclose(rows.cdf(0), fits.predict(NEW).cdf(0))
    assert_allclose(rows.sample(3, seed=0), fits.predict(NEW).sample(3, seed=0))


def test_too_many_draws_are_refused():
    with pytest.raises(th.DataError, match="in parts"):
        th.posterior([1, 2, 4]).draws(10**10)
