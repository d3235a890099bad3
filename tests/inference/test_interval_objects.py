"""Intervals survive pickling, and the exact theory follows from what a family declares."""

import copy
import pickle

import numpy as np
import pytest

import thetahat as th
from thetahat.inference.exactness import ExactTheory, exact_theory
from thetahat.inference.intervals import Interval, tail_shares

X = np.random.default_rng(0).weibull(1.5, 20)
ROWS = np.random.default_rng(0).normal(size=(20, 2))


def pickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("clone", [pickled, copy.deepcopy])
def test_an_interval_keeps_its_ends_and_method(clone):
    interval = clone(Interval(1.0, 2.0, "exact"))
    assert (interval.low, interval.high, interval.method) == (1.0, 2.0, "exact")


@pytest.mark.parametrize("clone", [pickled, copy.deepcopy])
def test_intervals_answer_alike_after_a_search_has_filled_their_caches(clone):
    intervals = th.fit(X, "weibull").intervals
    asked = 0, "shape", tail_shares(0.95, "both"), None, None
    before = intervals.of(*asked)
    assert clone(intervals).of(*asked) == pytest.approx(before)


@pytest.mark.parametrize(
    ("data", "family", "options", "theory"),
    [
        (X, "normal", {}, ExactTheory.GAUSSIAN_LINEAR),
        (X, "lognormal", {}, ExactTheory.GAUSSIAN_LINEAR),
        (X, "lognormal", {"event": X < 1}, None),
        (X, "exponential", {}, ExactTheory.SUFFICIENT_TOTAL),
        (X, "weibull", {}, None),
        (ROWS, "multivariate_normal", {}, ExactTheory.MULTIVARIATE_NORMAL),
        (ROWS, "multivariate_normal", {"missing": "use"}, None),
        (list("aabbbc"), "categorical", {}, ExactTheory.PROPORTIONS),
    ],
)
def test_exact_theory(data, family, options, theory):
    assert exact_theory(th.fit(data, family, **options).problem.spec) is theory
