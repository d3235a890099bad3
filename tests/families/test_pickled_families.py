"""Families and distributions survive pickling and copying, even into another process."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import thetahat as th
from thetahat import math as m
from thetahat.families import catalog


def pickled(value):
    return pickle.loads(pickle.dumps(value))


def elsewhere(value, expression):
    """Evaluate an expression of `value` in a new process, which has never seen it."""
    code = (
        "import pickle, sys, thetahat as th; value = pickle.load(sys.stdin.buffer); "
        f"pickle.dump(({expression}), sys.stdout.buffer)"
    )
    done = subprocess.run([sys.executable, "-c", code], input=pickle.dumps(value), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return pickle.loads(done.stdout)


def kumaraswamy(**shortcuts):
    def logpdf(x, a, b):
        return m.log(a * b) + (a - 1) * m.log(x) + (b - 1) * m.log1p(-(x**a))

    params = {"a": "positive", "b": "positive"}
    return th.Family("kumaraswamy", params, (0, 1), logpdf, logsf=lambda x, a, b: b * m.log1p(-(x**a)), **shortcuts)


@pytest.mark.parametrize("duplicate", [pickled, copy.copy, copy.deepcopy])
def test_a_family_comes_back_as_itself(duplicate):
    families = [*map(catalog.named, catalog.NAMES), kumaraswamy()]
    families += [limit.family for family in families for limit in family.limits]
    assert all(duplicate(family) is family for family in families)


@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy])
@pytest.mark.parametrize(
    "distribution",
    [
        th.gamma([2, 3], 1),
        th.poisson(4).given(above=0),
        th.categorical({"a": 0.3, "b": 0.7}),
        th.dirichlet([1, 2, 3]),
        th.multivariate_t(5, {"x": 0, "y": 1}, np.eye(2)),
        kumaraswamy()(2, 5),
    ],
    ids=["array", "truncated", "labels", "shares", "rows", "user's"],
)
def test_a_distribution_keeps_its_draws_and_density(duplicate, distribution):
    twin, x = duplicate(distribution), distribution.sample(5, seed=0)
    assert_array_equal(twin.sample(5, seed=0), x)
    assert_array_equal(twin.logpdf(x), distribution.logpdf(x))


@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy])
@pytest.mark.parametrize("family", ["normal", "lognormal", "gamma"])
def test_the_rows_of_a_predictive_still_share_their_parameters(duplicate, family):
    table = {"y": th.gamma(3, 1).sample(40, seed=0), "x": np.linspace(0, 1, 40)}
    rows = th.fit(table, family, formula="y ~ x").predict({"x": [0.1, 0.5]})
    assert rows.shared and not rows.shared.is_direct
    assert_array_equal(duplicate(rows).sample(3, seed=0), rows.sample(3, seed=0))


def test_the_parts_of_a_family_that_fits_hold_can_be_pickled():
    for family in map(catalog.named, catalog.NAMES):
        form, limits = pickled((family.form, family.limits))
        assert (form or family).params == family.working
        assert [limit.family for limit in limits] == [limit.family for limit in family.limits]


def test_a_users_family_of_lambdas_fits_in_another_process():
    family = kumaraswamy(start=lambda s: (1.0, 1 / s.mean))
    x = family(2, 5).sample(100, seed=0)
    fit = "th.fit(value[1].clip(max=0.6), value[0], event=value[1] < 0.6).distribution()"
    there, here = elsewhere((family, x), fit), th.fit(x.clip(max=0.6), family, event=x < 0.6).distribution()
    assert there.family is family
    assert_allclose([*there.params.values()], [*here.params.values()], rtol=1e-12)


def test_a_shortcut_that_cannot_travel_is_replaced_by_the_general_method(monkeypatch):
    monkeypatch.setitem(sys.modules, "cloudpickle", None)
    distribution = kumaraswamy(quantile=lambda p, a, b: (1 - (1 - p) ** (1 / b)) ** (1 / a))(2, 5)
    has_shortcut, quantile = elsewhere(distribution, "value.family.quantile is not None, value.quantile(0.9)")
    assert not has_shortcut
    assert_allclose(quantile, distribution.quantile(0.9), rtol=1e-12)


def test_a_shortcut_may_refer_to_its_own_family():
    family = kumaraswamy(mean=lambda a, b: family(a, b).expectation(lambda x: x))
    assert_allclose(elsewhere(family, "value(2, 1).mean()"), 2 / 3)


def test_a_pickle_keeps_the_formulas_as_they_were():
    factor = 1.0
    family = th.Family("mine", {"rate": "positive"}, (0, None), lambda x, r: m.log(factor * r) - factor * r * x)
    data = pickle.dumps(family)
    factor = 2.0
    assert_allclose([pickle.loads(data)(1).logpdf(3), family(1).logpdf(3)], [-3, np.log(2) - 6])
