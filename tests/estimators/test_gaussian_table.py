"""The interval of any function of very many Gaussian groups is interpolated among them, where that is safe."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import thetahat as th
from thetahat.estimators.bayes import linear

GROUPS, ROWS = 4000, 12
BY = np.repeat(np.arange(GROUPS), ROWS)
X = np.random.default_rng(0).normal(3, 1, (GROUPS, ROWS))


def shares_below(x, function, ends):
    """The posterior probability that function(mean, sd) is below each end, by a sum over a grid of their quantiles."""
    levels = (np.arange(400) + 0.5) / 400
    sd = x.std(ddof=1) * np.sqrt((ROWS - 1) / stats.chi2.ppf(levels, ROWS - 1))[:, None]
    values = function(x.mean() + sd * stats.norm.ppf(levels) / np.sqrt(ROWS), sd)
    return [np.mean(values < end) for end in ends]


def bump(mean, sd):
    return sd * np.exp(-np.minimum((mean - 3) ** 2, 50))


@pytest.mark.parametrize("spread", [0, 300])  # of the means. In a wide one, a coarse table would miss the bump
def test_the_ends_have_their_probabilities(spread, monkeypatch):
    counts, drawn = [], linear.LinearPosterior._drawn_quantiles
    monkeypatch.setattr(linear.LinearPosterior, "_drawn_quantiles", lambda *a: counts.append(len(a[-1])) or drawn(*a))
    x = X + spread * np.random.default_rng(1).normal(size=(GROUPS, 1))
    found = th.posterior(x.ravel(), "normal", by=BY).interval(lambda d: bump(**d.params))
    assert 0 < sum(counts) < GROUPS * (1.01 if spread else 0.6)
    for group in np.flatnonzero(abs(x.mean(axis=1) - 3) < 2)[:12]:
        shares = shares_below(x[group], bump, (found.low[group], found.high[group]))
        assert_allclose(shares, [0.025, 0.975], atol=0.003)


def test_a_function_with_a_value_for_each_group_keeps_them_apart(monkeypatch):
    monkeypatch.setattr(linear.LinearPosterior, "interval_draws", 64)
    posterior, factors = th.posterior(X.ravel(), "normal", by=BY), np.arange(1, GROUPS + 1)
    found = posterior.interval(lambda d: factors * d.params["sd"] * d.params["mean"])
    assert np.all(found.low / factors < 8) and np.all(found.high / factors > 1)
