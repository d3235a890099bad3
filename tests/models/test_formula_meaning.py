"""A formula gives the model that its writer meant, or is refused."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import thetahat as th

rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": rng.uniform(1, 6, 80), "z": rng.normal(size=80), "g": rng.choice([*"abc"], 80)})
TABLE["y"] = np.exp(0.2 * TABLE.x + rng.normal(0, 0.3, 80))
TABLE["high"] = TABLE.x > 3


def values(fit):
    return np.array(list(fit.params.values()))


@pytest.mark.parametrize(
    ("right", "advice"),
    [
        ("x + x**2", "I(x**2)"),
        ("x + x^3", "I(x**3)"),
        ("g * (x)**2", "I(x**2)"),
        ("log(x)**2", "I(log(x)**2)"),
        ("x + x:x", "I(x**2)"),
        ("x * x", "I(x**2)"),
        (". + x**2", "I(x**2)"),
        ("1/x", "I(1/x)"),
        ("x - z", "I(a - z)"),
        ("x %in% g", "a:b"),
        ("(x > 3)", "'>'"),
    ],
)
def test_arithmetic_among_terms_is_refused(right, advice):
    with pytest.raises(th.DataError) as refusal:
        th.fit(TABLE, formula=f"y ~ {right}")
    assert advice in str(refusal.value)


@pytest.mark.parametrize(
    ("right", "plainly"),
    [
        ("(x + z)**2", "x + z + x:z"),
        ("x * z - x:z", "x + z"),
        ("g + x %in% g", "g + g:x"),
        (". - g - y - high", "x + z"),
    ],
)
def test_algebra_of_terms_is_kept(right, plainly):
    assert th.fit(TABLE, formula=f"y ~ {right}").params == th.fit(TABLE, formula=f"y ~ {plainly}").params


@pytest.mark.parametrize("right", ["z:{}", "g:{}", "0 + {}", "z * {}", "g + z:{}", "0 + g + {}"])
@pytest.mark.parametrize("truth", ["I(x > 3)", "high"])
def test_true_and_false_are_a_category(right, truth, tmp_path):
    """patsy, like R, takes them as levels."""
    formula = "y ~ " + right.format(truth)
    ours, theirs = th.fit(TABLE, formula=formula), smf.ols(formula, TABLE).fit()
    assert len(ours.params) - 1 == len(theirs.params)
    ours.save(tmp_path / "fit.json")
    few = TABLE[TABLE.x > 3][:4]  # with one of the two levels
    for fit in (ours, th.load(tmp_path / "fit.json")):
        assert_allclose(fit.distribution(few).mean(), theirs.predict(few))


def test_a_covariate_named_intercept_is_not_lost():
    table = TABLE.rename(columns={"x": "Intercept"})
    with pytest.raises(th.DataError, match=r"I\(Intercept\)"):
        th.fit(table, formula="y ~ Intercept")
    assert_allclose(values(th.fit(table, formula="y ~ I(Intercept)")), values(th.fit(TABLE, formula="y ~ x")))


@pytest.mark.parametrize("name", ["yield", "class", "m²", "µg", "Sepal.Length", "2nd", "`a b`", "`in`"])
def test_an_odd_name_works_wherever_a_plain_one_does(name):
    for column, formula, start in [
        ("y", "{} ~ x", None),
        ("y", "log({}) ~ x", None),
        ("x", "y ~ {0} + log({0}) + center({0}):z", None),
        ("x", "y ~ a * exp(b * {})", {"a": 1, "b": 0.1}),
    ]:
        odd = th.fit(TABLE.rename(columns={column: name.strip("`")}), formula=formula.format(name), start=start)
        assert_allclose(values(odd), values(th.fit(TABLE, formula=formula.format(column), start=start)))
        assert "log({0})" not in formula or f"mean:log({name})" in odd.params


def test_a_dot_takes_columns_that_are_numbered():
    numbered = pd.DataFrame(TABLE[["x", "z"]].to_numpy()).assign(y=TABLE.y)
    fit, named = th.fit(numbered, formula="y ~ ."), th.fit(TABLE, formula="y ~ x + z")
    assert list(fit.params) == ["mean:Intercept", "mean:0", "mean:1", "sd"]
    assert_allclose(values(fit), values(named))
    assert_allclose(fit.distribution(numbered[:3]).mean(), named.distribution(TABLE[:3]).mean())
    assert_allclose(values(fit.update(numbered[:9])), values(named.update(TABLE[:9])))


def test_only_what_is_estimated_is_counted():
    table = TABLE.assign(twice=2 * TABLE.x, count=np.round(3 * TABLE.y))
    for family, response in [("normal", "y"), ("gamma", "y"), ("poisson", "count")]:
        with pytest.warns(th.FitWarning):
            collinear = th.fit(table, family, formula=f"{response} ~ x + twice")
        plain = th.fit(table, family, formula=f"{response} ~ x")
        assert_allclose([collinear.aic, collinear.bic], [plain.aic, plain.bic])
    with pytest.warns(th.FitWarning):
        grouped = th.fit(TABLE, formula="y ~ x + g", by="g")  # each group lacks two levels
    assert_allclose(grouped.aic, th.fit(TABLE, formula="y ~ x", by="g").aic)


def test_gaps_are_dropped_from_a_category_of_dates():
    table = pd.DataFrame(
        {"y": [1.0, 2, 4, 7, 9], "day": pd.to_datetime(["2020-01-01"] * 2 + ["2020-01-02"] * 2 + [None])}
    )
    assert_allclose(values(th.fit(table, formula="y ~ C(day)", missing="drop"))[:2], [1.5, 4])


def test_a_group_lost_to_rounding_says_so():
    far = TABLE.assign(x=TABLE.x + 1e9 * (TABLE.g == "c"))
    with pytest.warns(th.FitWarning, match="x varies too little in this group"):
        fit = th.fit(far, formula="y ~ x", by="g")["c"]
    assert fit.status == "not_converged" and np.isnan(fit.params["mean:x"])
