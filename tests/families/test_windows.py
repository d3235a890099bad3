"""What is read off a window about the mean equals what the general searches and integrals give."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import thetahat as th
from thetahat.families import inverting, windows
from thetahat.inference import divergences

COUNTS = [
    th.poisson(1e-9),
    th.poisson(900),
    th.binomial(0.5, 8),
    th.binomial(1, 8),
    th.negative_binomial(4, 0.3),
    th.geometric(0.5),
    th.beta_binomial(0.3, 0.4, 30),
    th.zero_inflated_poisson(400, 0.01),
    th.zero_inflated_poisson(400, 0.999),
]


@pytest.mark.parametrize("counts", COUNTS, ids=repr)
def test_a_table_gives_the_quantiles_of_the_search(counts):
    p = np.r_[np.random.default_rng(0).random(20), 1e-9, 0.5, 0.75, 1 - 1e-9]
    own_levels = counts.cdf(counts.quantile([0.1, 0.6]))
    p = np.append(p, own_levels[own_levels < 1])
    with np.errstate(all="ignore"):
        searched = inverting.quantiles(counts, np.log(np.minimum(p, 1 - p)), p > 0.5)
    assert_array_equal(counts.quantile(p), searched)


@pytest.mark.parametrize(
    "distribution",
    [*COUNTS, th.rice([0, 2], 3), th.skew_normal(3, 1e9, 1), th.johnson_su(1, 2, 0, 1), th.pearson3(1, 2, -0.5)],
    ids=repr,
)
def test_entropies_are_the_general_ones(distribution):
    with np.errstate(all="ignore"):
        assert_allclose(th.entropy(distribution), divergences.cross(distribution, distribution), rtol=1e-9)


def test_a_window_serves_the_usual_and_declines_what_it_misses():
    with np.errstate(all="ignore"):
        assert_allclose(windows.entropy(th.gamma(3, 2)), th.entropy(th.gamma(3, 2)), rtol=1e-13)
        assert windows.entropy(th.laplace(0, 1)) is None
        assert windows.entropy(th.johnson_su(0, 0.3, 0, 1)) is None
        assert windows.count_quantiles(th.poisson(3), np.log([0.5]), np.array([False])) == 3


def test_variances_keep_their_digits_where_moments_cancel():
    assert_allclose(th.rice([0, 1e6], 1).variance(), [2 - np.pi / 2, 1 - 0.5e-12], rtol=1e-14)
    assert_allclose(th.rice(12 - 1e-12, 1).variance(), th.rice(12, 1).variance(), rtol=1e-12)
    spreads = np.array([1e-7, 0.31, 0.32, 2])  # at q = scale it is a gamma
    assert_allclose(th.generalized_gamma(0, spreads, spreads).variance(), spreads**2, rtol=1e-12)


@pytest.mark.parametrize("q", [0, -0.0029, 0.0031, -2, 8])
def test_the_generalized_gammas_quantiles_reach_the_far_tail(q):
    distribution, p = th.generalized_gamma(0, 0.01, q), np.array([1e-12, 0.3, 0.9])
    assert_allclose(distribution.cdf(distribution.quantile(p)), p, rtol=1e-10)
