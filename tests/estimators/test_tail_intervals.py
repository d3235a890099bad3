"""The credible interval of a Gaussian's tail probability is exact."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import thetahat as th
from thetahat.estimators.bayes import linear

RNG = np.random.default_rng(0)


def share_below(posterior, group, limit, probability):
    """The posterior probability that P(X > limit) is below `probability`, by a sum over the sd's quantiles."""
    found = posterior.parameter_posterior
    df, scale, mean = found.df[group], found.scale[group], found.centre[group, 0]
    sd = scale * np.sqrt(df / stats.chi2.ppf((np.arange(20_000) + 0.5) / 20_000, df))
    return stats.norm.cdf(limit + sd * stats.norm.ppf(probability), mean, sd * abs(found.spread[group, 0, 0])).mean()


@pytest.mark.parametrize(("n", "limit"), [(3, 0.5), (5, 3), (5, -1), (40, 0), (40, 9), (100_000, 5)])
@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (1e-3, 1e-6)])
def test_the_ends_have_their_probabilities(n, limit, origin, unit):
    posterior = th.posterior(origin + unit * np.random.default_rng(n).normal(size=n), "normal")
    limit = origin + unit * limit
    above, below = (posterior.interval(each) for each in (lambda d: d.sf(limit), lambda d: d.cdf(limit)))
    shares = [share_below(posterior, 0, limit, end) for end in (above.low, above.high)]
    assert_allclose(shares, [0.025, 0.975], atol=3e-5)
    assert_allclose([below.low, below.high], [1 - above.high, 1 - above.low], atol=1e-6)


def test_many_groups_are_interpolated_without_any_draws(monkeypatch):
    monkeypatch.setattr(linear.LinearPosterior, "even_draws", None)
    by = np.repeat(np.arange(1000), RNG.integers(3, 5, 1000))
    posterior = th.posterior(np.exp(RNG.normal(size=len(by))), "lognormal", by=by)
    interval = posterior.interval(lambda d: d.sf(np.e))
    assert_allclose([share_below(posterior, at, 1, interval.high[at]) for at in range(4)], 0.975, atol=3e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda d: d.cdf(1) - d.cdf(-0.5),
        lambda d: d.pdf(1),
        lambda d: d.pvalue(0.3),
        lambda d: d.hazard(1),
        lambda d: d.sf(1),
        lambda d: d.mean() / d.variance() ** 0.5,
        lambda d: d.variance() ** 0.5 / d.mean(),
    ],
)
def test_every_function_agrees_with_the_draws(function, monkeypatch):
    posterior = th.posterior([0.3, -1.2, 0.8, 1.9, -0.1, 0.6, 0.2, -0.4], "normal")
    found = posterior.interval(function)
    monkeypatch.setattr(linear, "gaussian_tail_bound", lambda *_: None)
    drawn = posterior.interval(function)
    assert_allclose([found.low, found.high], [drawn.low, drawn.high], rtol=0.04)
