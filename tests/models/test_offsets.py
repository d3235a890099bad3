"""`offset()` must give what the same model gives when it is written another way."""

import numpy as np
import pandas as pd
import pytest

import thetahat as th


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(3)
    x, size = rng.normal(size=60), rng.uniform(1e5, 1e6, 60)
    shift = 1e4 * rng.normal(size=60)
    rest = 1 + 2 * x + rng.normal(size=60)
    life = rng.weibull(2, 60) * np.exp(0.3 * x)
    count = rng.poisson(1e-5 * size * np.exp(0.4 * x))
    columns = {"x": x, "size": size, "shift": shift, "rest": rest, "life": life, "count": count}
    return pd.DataFrame(columns | {"y": rest + shift, "hours": life * size, "g": np.arange(60) % 2})


def assert_same(ours, theirs):
    assert list(ours.params) == list(theirs.params)
    for name in theirs.params:
        np.testing.assert_allclose(ours.params[name], theirs.params[name], rtol=1e-6)
        np.testing.assert_allclose(ours.se[name], theirs.se[name], rtol=1e-5)
        np.testing.assert_allclose(tuple(ours.interval(name)), tuple(theirs.interval(name)), rtol=1e-4)


@pytest.mark.filterwarnings("ignore::thetahat.FitWarning")
@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
@pytest.mark.parametrize("options", [{}, {"debias": True}, {"by": "g"}])
def test_the_log_of_an_exposure(rows, family, options):
    ours = th.fit(rows, family, formula="count ~ x + offset(log(size))", **options)
    theirs = th.fit(rows, family, formula="count ~ x", exposure="size", **options)
    np.testing.assert_allclose(ours.params["mean:x"], theirs.params["mean:x"], rtol=1e-6)
    np.testing.assert_allclose(ours.loglik, theirs.loglik)
    np.testing.assert_allclose(ours.distribution(rows[:3]).mean(), theirs.distribution(rows[:3]).mean(), rtol=1e-6)


def test_a_posterior_with_the_log_of_an_exposure(rows):
    ours = th.posterior(rows, "poisson", formula="count ~ x + offset(log(size))")
    theirs = th.posterior(rows, "poisson", formula="count ~ x", exposure="size")
    np.testing.assert_allclose(ours.predict(rows[:3]).mean(), theirs.predict(rows[:3]).mean(), rtol=0.01)


def test_a_gaussian_keeps_its_exact_theory_when_saved_and_updated(rows, tmp_path):
    theirs = th.fit(rows, formula="rest ~ x")
    ours = th.fit(rows, formula="y ~ x + offset(shift)")
    th.fit(rows[:40], formula="y ~ x + offset(shift)").save(tmp_path / "model.json")
    for fit in (ours, th.load(tmp_path / "model.json").update(rows[40:])):
        assert_same(fit, theirs)
        assert fit.r2 == pytest.approx(theirs.r2)
        expected = theirs.predict(rows[:3]).quantile(0.9) + rows["shift"][:3]
        np.testing.assert_allclose(fit.predict(rows[:3]).quantile(0.9), expected)


def test_offsets_add_up_and_go_on_any_parameter(rows):
    theirs = th.fit(rows, "weibull", formula={"scale": "life ~ x", "shape": "~ 1"})
    formula = {"scale": "hours ~ offset(log(size) / 2) + x + offset(log(sqrt(size)))", "shape": "~ offset(0 * x)"}
    assert_same(th.fit(rows, "weibull", formula=formula), theirs)


def test_a_test_of_a_coefficient_against_one(rows):
    held = th.fit(rows, formula="rest ~ offset(2 * x)")
    free = th.fit(rows, formula="rest ~ x")
    shifted = th.fit(rows, formula="rest ~ x + offset(2 * x)")
    expected = shifted.likelihood_ratio(held).pvalue
    assert free.likelihood_ratio(held).pvalue == pytest.approx(expected)
    with pytest.raises(th.DataError, match="not nested"):
        free.likelihood_ratio(th.fit(rows, formula="rest ~ offset(life)"))


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ x:offset(shift)", "part of a larger term"),
        ("y ~ log(offset(size))", "part of a larger term"),
        ("y ~ 0 + offset(shift)", "no coefficient"),
        ("y ~ x + offset(C(g))", "one number for each row"),
    ],
)
def test_refusals(rows, formula, words):
    with pytest.raises(th.DataError, match=words):
        th.fit(rows, formula=formula)
