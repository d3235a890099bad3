"""The declared interface of a likelihood, and that its objects survive a pickle or a copy."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import thetahat as th
from thetahat.kernels.pieces import value_and_gradient
from thetahat.models.likelihood import Likelihood
from thetahat.models.objective import gradient_of, hessian_entries, information, packed, packed_width, value_of
from thetahat.optimize.covariance import DenseCovariance, LazyCovariance
from thetahat.optimize.verdict import find_maximum

RNG = np.random.default_rng(0)
TABLE = {"y": RNG.gamma(3, size=120), "x": RNG.random(120), "g": np.repeat(list("abcdefghijkl"), 10)}
GROUPS = np.array([0])
MODELS = {
    "summarised": {"family": "gamma", "y": "y"},
    "row by row": {"family": "weibull", "y": "y"},
    "linear": {"family": "gamma", "formula": "y ~ x + g"},
    "curve": {"family": "normal", "formula": "y ~ a * exp(b * x)", "start": {"a": 2, "b": 0.1}},
}


@pytest.fixture(params=MODELS)
def model(request):
    return th.fit(TABLE, **MODELS[request.param]).problem.model


def test_accessors_read_what_was_packed():
    value, gradient, root = np.arange(2.0), np.arange(6.0).reshape(2, 3), np.arange(18.0).reshape(2, 3, 3)
    hessian = root @ root.mT
    sums = packed(value, gradient, hessian)
    assert sums.shape == (2, packed_width(3))
    assert_array_equal(value_of(sums), value)
    assert_array_equal(gradient_of(sums, 3), gradient)
    assert_array_equal(hessian_entries(sums, 3), hessian[:, *np.tril_indices(3)])
    assert_array_equal(information(sums, 3), -hessian)


def test_the_shortcuts_for_samplers_agree_with_the_sums(model):
    assert isinstance(model, Likelihood)
    point = model.starts(GROUPS)[0]
    sums = model.sums(point, GROUPS)
    value, gradient = value_and_gradient(model.pieces(0, point[0, model.size :]), point[0, : model.size])
    assert_allclose([value, *model.log_densities(point, 0)], value_of(sums)[0], rtol=1e-12)
    assert_allclose(gradient, gradient_of(sums, model.size)[0], atol=1e-9)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_of_estimates_has_a_model_that_works(model, clone):
    estimates = find_maximum(model)
    twin = clone(estimates)
    assert twin.likelihood is not model
    assert twin.likelihood.coordinates is model.coordinates
    assert_array_equal(twin.cov(0), estimates.cov(0))
    assert_array_equal(find_maximum(twin.likelihood).points, estimates.points)


def test_a_lazy_covariance_is_indexed_like_a_dense_one():
    matrices = np.arange(12.0).reshape(3, 2, 2)

    class Looked(LazyCovariance):
        def compute(self, groups):
            return matrices[groups]

    for groups in (1, slice(None), slice(1, 2), np.array([2, 0]), np.array([True, False, True])):
        assert_array_equal(Looked(3)(groups), DenseCovariance(matrices)(groups), strict=True)
