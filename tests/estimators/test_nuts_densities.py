"""NUTS's density, on NumPy and compiled, must be the one that importance sampling and the search for modes use."""

import ctypes

import numpy as np
import pytest
from numpy.testing import assert_allclose

import thetahat as th
from thetahat.estimators.bayes.nuts_densities import WhitenedDensity
from thetahat.estimators.bayes.penalised import Penalised
from thetahat.estimators.posteriors import PosteriorRequest
from thetahat.models.objective import gradient_of

RNG = np.random.default_rng(0)
N = 450
TABLE = {"y": RNG.gamma(3, size=N), "x": RNG.random(N), "g": RNG.choice([*"abc"], N), "seen": RNG.random(N) < 0.7}
TABLE |= {"half": np.arange(N) % 2, "angle": RNG.vonmises(3, 2, N), "grade": RNG.integers(0, 4, N)}
BOUNDED = {"mean:x": th.normal(0, 1).given(-0.5, 0.5), "mean:*": "student_t(3, 0, 2)", "shape": "uniform(1, 9)"}
MODELS = {
    "bounded": {"family": "gamma", "formula": "y ~ x + g", "prior": BOUNDED},
    "summarised": {"family": "gamma", "y": "y"},
    "censored": {"family": "weibull", "y": "y", "event": "seen"},
    "default": {"family": "student_t", "formula": "y ~ x", "fixed": {"df": 5}},
    "joint": {"formula": "y ~ x", "event": "seen", "prior": th.normal_inverse_gamma(0.5, 2, 3, 4)},
    "variance": {"y": "y", "prior": {"variance": "gamma(2, 1)", "mean": "laplace(0, 1)"}},
    "curve": {"formula": "y ~ a * exp(b * x)", "start": {"a": 2, "b": 0.1}},
    "angle": {"family": "von_mises", "y": "angle"},
    "labels": {"family": "categorical", "formula": "g ~ x"},
    "cuts": {"family": "ordinal", "formula": "grade ~ x"},
}


@pytest.fixture(autouse=True)
def as_in_a_public_call():
    with np.errstate(all="ignore"):
        yield


def posed(name, most_calls=100):
    """Return the second group's target and density, and what takes a whitened point to the target's."""
    request = PosteriorRequest(th.fit(TABLE, **MODELS[name], by="half").problem, None, slice(None), True)
    peak = request.model.starts(np.array([1]))[0, 0]
    target = Penalised(request.model, request.prior, of_coordinates=True)
    target.set_peaks(np.array([1]), peak[None])
    k = target.size
    density = WhitenedDensity(target, peak, 1e-3 * (np.eye(k) + 0.5), 1, most_calls)
    return target, density, lambda whitened: np.append(peak[:k] + density.root @ whitened, peak[k:])[None]


def from_c(density, whitened):
    function = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 6)(density.compiled.density.address)
    value, gradient = np.empty(1), np.empty(len(whitened))
    status = function(
        len(whitened), *(each.ctypes.data for each in (whitened, gradient, value, density.compiled.header))
    )
    return -np.inf if status else value[0], gradient


@pytest.mark.parametrize("name", MODELS)
def test_the_pieces_add_up_to_the_posterior(name):
    target, density, whole = posed(name)
    gaps = []
    for whitened in np.random.default_rng(1).normal(size=(3, target.size)) / 2:
        value, gradient = density(whitened)
        gaps.append(value - target.log_densities(whole(whitened), 1)[0])
        expected = gradient_of(target.sums(whole(whitened), np.array([1])), target.size)[0] @ density.root
        assert_allclose(gradient, expected, rtol=1e-8, atol=1e-9)
    assert np.ptp(gaps) < 1e-9


def test_the_compiled_density_is_the_same_and_keeps_to_its_budget(compiled):
    with compiled():
        target, density, whole = posed("bounded", most_calls=20)
    points = np.random.default_rng(1).normal(size=(20, target.size)) * np.geomspace(0.1, 100, 20)[:, None]
    is_possible = [target.log_densities(whole(whitened), 1)[0] > -np.inf for whitened in points]
    assert 5 < sum(is_possible) < 18
    for whitened, is_inside in zip(points, is_possible, strict=True):
        value, gradient = from_c(density, whitened)
        assert (value > -np.inf) == is_inside
        if is_inside:
            assert_allclose([value, *gradient], np.hstack(density(whitened)), rtol=1e-10, atol=1e-10)
    assert density.compiled.calls == 20
    assert from_c(density, points[0])[0] == -np.inf
