"""`hazard`, `limited_mean` and `tail_mean`, against closed forms and SciPy's integrals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

import thetahat as th

CONTINUOUS = [th.normal(1, 2), th.gamma(0.5, 3), th.lognormal(1, 1.5), th.gev(0.3, 1, 2), th.beta(2, 3)]


@pytest.mark.parametrize("ours", CONTINUOUS, ids=repr)
def test_continuous_families(ours):
    theirs = ours.to_scipy()
    x = theirs.ppf(0.8)
    assert_allclose(ours.hazard(x), theirs.pdf(x) / 0.2)
    assert_allclose(ours.limited_mean(x), integrate.quad(theirs.ppf, 0, 0.8)[0] + 0.2 * x, 1e-7)
    assert_allclose(ours.tail_mean(0.8), integrate.quad(theirs.isf, 0, 0.2)[0] / 0.2, 1e-6)


def test_counts():
    ours, k = th.poisson(3), np.arange(60)
    mass = ours.to_scipy().pmf(k)
    assert_allclose(ours.hazard(4), mass[4] / mass[4:].sum())
    assert_allclose(ours.limited_mean([4, 4.5]), [np.minimum(k, limit) @ mass for limit in (4, 4.5)])
    share_in_tail = np.diff(np.cumsum(mass).clip(0.9), prepend=0.9)
    assert_allclose(ours.tail_mean(0.9), k @ share_in_tail / 0.1)


def test_a_tail_without_a_mean_still_has_a_limited_one():
    heavy = th.lomax(0.8, 2)
    assert heavy.tail_mean(0.9) == np.inf
    assert_allclose(heavy.limited_mean(100), 2 / 0.2 * (51**0.2 - 1))


def test_the_ends():
    wait = th.exponential([2, 3])
    assert_allclose(wait.limited_mean(np.inf), [2, 3])
    assert_allclose(wait.limited_mean(-1), [-1, -1])
    assert_allclose(wait.tail_mean([0, 1]), [[2, np.inf], [3, np.inf]])
    assert_allclose(th.normal(1, 1).tail_mean(0), 1)
    assert_allclose(wait.hazard(5000), [1 / 2, 1 / 3])


def test_the_hazard_keeps_its_digits_in_a_remote_tail():
    assert_allclose(th.weibull(20, 10).hazard([5, 80]), 2 * np.array([0.5, 8]) ** 19, 1e-7)
    assert_allclose(th.normal([0, 1e9], 1).hazard(2e9), [2e9, 1e9], 1e-7)
    assert_allclose(th.gamma(2, 10).hazard(1e18), 0.1, 1e-7)


def test_a_predictive_and_an_interval():
    fit = th.fit(th.gamma(2, 3).sample(30, seed=0), "gamma")
    predictive = fit.predict()
    draws = np.sort(predictive.sample(200_000, seed=0))
    assert_allclose(predictive.tail_mean(0.9), draws[180_000:].mean(), 0.01)
    low, high = fit.interval(lambda d: d.limited_mean(8))
    assert low < fit.distribution().limited_mean(8) < high
