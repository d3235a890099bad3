"""Predictive distributions: their shapes, tails, moments and p-values."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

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
