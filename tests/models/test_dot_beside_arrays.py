"""What a formula's dot stands for when an argument is an array and not a column's name."""

import numpy as np
import pandas as pd
import pytest

import thetahat as th

X, Y, HEIGHT = np.random.default_rng(0).uniform(1, 2, size=(3, 30))


@pytest.mark.parametrize("kind", [np.array, list, pd.Series])
def test_a_column_that_only_shares_the_name_y_is_a_covariate(kind, tmp_path):
    table = {"x": X, "y": Y}
    fit = th.fit(table, y=kind(HEIGHT), formula="~ .")
    design = np.column_stack([np.ones(30), X, Y])
    expected = np.linalg.lstsq(design, HEIGHT)[0]
    assert [fit.params[f"mean:{term}"] for term in ("Intercept", "x", "y")] == pytest.approx(expected)
    fit.save(tmp_path / "fit.json")
    assert th.load(tmp_path / "fit.json").distribution(table).mean() == pytest.approx(design @ expected)


@pytest.mark.parametrize(("family", "y"), [("normal", Y), ("bernoulli", Y > 1.5), ("categorical", [*"abc"] * 10)])
def test_the_response_is_not_its_own_covariate(family, y):
    table = {"x": X, "y": np.array(y)}
    fit = th.fit(table, family, y=np.array(y), formula="~ .")
    assert fit.params == pytest.approx(th.fit(table, family, formula="y ~ x").params)


@pytest.mark.parametrize("response", [np.log(Y), 1 / Y, 1.0 * (Y > 1.5)])
def test_nor_is_the_column_that_it_was_made_from(response):
    assert list(th.fit({"x": X, "y": Y}, y=response, formula="~ .").params) == ["mean:Intercept", "mean:x", "sd"]


COUNTS = np.random.default_rng(1).poisson(5, 30)


@pytest.mark.parametrize("formula", ["n ~ .", "n ~ x + {}"])
@pytest.mark.parametrize(("role", "values"), [("weights", HEIGHT), ("weights", np.ones(30)), ("exposure", HEIGHT)])
def test_a_column_named_like_another_array_is_a_covariate(role, values, formula):
    table = {"n": COUNTS, "x": X, role: Y}
    fit = th.fit(table, "poisson", formula=formula.format(role), **{role: values})
    apart = {"n": COUNTS, "x": X, "z": Y, "given": values}
    expected = th.fit(apart, "poisson", formula="n ~ x + z", **{role: "given"})
    new = table | {f"{role}_": values}
    assert fit.distribution(new).mean() == pytest.approx(expected.distribution(apart).mean())
    assert fit.update(new).loglik == pytest.approx(2 * expected.loglik)


def test_the_column_that_weights_were_made_from_is_no_covariate():
    fit = th.fit({"n": COUNTS, "x": X, "weights": Y}, "poisson", formula="n ~ .", weights=Y / 2)
    assert list(fit.params) == ["mean:Intercept", "mean:x"]
