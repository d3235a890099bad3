"""Softmax and ordinal regressions, against R and the logistic regression that both contain."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from streamed import assert_agree

import thetahat as th
from thetahat.data import table as tables
from thetahat.models.streaming import posing, subsample

GRADES = ["poor", "fair", "good", "top"]
RESPONSES = {"categorical": "y", "ordinal": "g"}
NEW = {"x": [0.0, 1.0], "site": ["a", "b"]}
both = pytest.mark.parametrize("family", RESPONSES)


def table(n=150):
    rng = np.random.default_rng(0)
    x, site, w = rng.normal(size=n).round(2), rng.choice(["a", "b"], n), rng.integers(1, 4, n)
    appeal = np.column_stack([0 * x, 0.3 + 0.8 * x, -0.2 - 0.6 * x + 0.5 * (site == "b")]) + rng.gumbel(size=(n, 3))
    grades = np.digitize(x + 0.5 * (site == "b") + rng.logistic(size=n), [-1, 0.3, 1.5])
    y, g = np.array(["bus", "car", "train"])[appeal.argmax(axis=1)], pd.Categorical.from_codes(grades, GRADES, True)
    return pd.DataFrame({"x": x, "site": site, "w": w, "y": y, "g": g})


ROWS = table()


def fit(family, rows=ROWS, right="x + site", **options):
    return th.fit(rows, family, formula=f"{RESPONSES[family]} ~ {right}", **options)


def values(numbers):
    return [*numbers.values()]


def test_softmax_is_that_of_r():
    """The numbers are from nnet::multinom(y ~ x + site, reltol = 1e-15)."""
    found = fit("categorical")
    expected = [-0.516754013, 1.309432818, 0.863805837, -0.445223625, -0.196665365, 0.907065564]
    assert_allclose(values(found.params), expected, atol=1e-6)
    assert found.loglik == pytest.approx(-139.957216, abs=1e-6)


@pytest.mark.parametrize("right", ["x + site", "0 + x + site"])
def test_ordinal_is_that_of_r(right):
    """The numbers are from MASS::polr(g ~ x + site), which also gives the intercept to the cuts in any case."""
    found = fit("ordinal", right=right)
    assert_allclose(values(found.params), [0.9717576, -0.0073238, -1.5194903, -0.0825108, 1.1154206], atol=1e-6)
    assert_allclose(values(found.se), [0.1706666, 0.3048641, 0.2819976, 0.2491151, 0.2652835], atol=1e-5)
    assert found.loglik == pytest.approx(-188.318687, abs=1e-6)


@pytest.mark.parametrize("options", [{}, {"debias": True}, {"cov": "robust"}])
def test_two_labels_are_logistic_regression(options):
    rows = ROWS.assign(y=1 * (ROWS["y"] == "car"), g=1 * (ROWS["y"] == "car"))
    logistic = th.fit(rows, "bernoulli", formula="y ~ x + site", **options)
    for family, name in {"categorical": "p[1]:x", "ordinal": "loc:x"}.items():
        found = fit(family, rows, **options)
        assert_allclose([found.params[name], found.se[name]], [logistic.params["p:x"], logistic.se["p:x"]], 1e-5)


@both
def test_weights_are_repeats_and_groups_are_apart(family):
    assert_allclose(
        values(fit(family, weights="w").se), values(fit(family, ROWS.loc[ROWS.index.repeat(ROWS["w"])]).se), 1e-5
    )
    alone = fit(family, ROWS[ROWS["site"] == "b"], "x")
    assert_allclose(values(fit(family, right="x", by="site")["b"].params), values(alone.params), atol=1e-6)


@both
def test_separation_is_named_and_firth_is_finite(family):
    rows = ROWS.copy()
    rows.loc[rows["site"] == "b", ["y", "g"]] = "train", "top"
    with pytest.warns(th.FitWarning, match=r"site\[T.b\] goes to infinity"):
        assert fit(family, rows).status == "no_maximum"
    assert np.isfinite(values(fit(family, rows, debias=True).params)).all()


@both
def test_predictions_are_by_label_and_survive_saving_and_units(family, tmp_path):
    found = fit(family)
    predicted = found.predict(NEW).to_frame()
    assert [*predicted] == (GRADES if family == "ordinal" else ["bus", "car", "train"])
    assert_allclose(predicted.sum(axis=1), 1)
    assert_allclose(predicted, found.distribution(NEW).p, atol=0.01)
    found.save(tmp_path / "model.json")
    for copy in (th.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(found))):
        assert_allclose(copy.predict(NEW).p, predicted, 1e-5)
    moved = fit(family, ROWS.assign(x=2000 + ROWS["x"] / 1000))
    assert_allclose(moved.predict(NEW | {"x": [2000, 2000.001]}).p, predicted, 1e-5)


@pytest.mark.parametrize("is_separated", [False, True])
def test_the_default_prior_does_not_favour_the_first_label(is_separated):
    rows = ROWS[:20].assign(y=lambda each: each["y"].mask(is_separated & (each["x"] > 0.3), "van"))
    labels = sorted(set(rows["y"]))
    formulas = ("y ~ x", f"C(y, levels={labels[::-1]}) ~ x")
    first, second = (th.posterior(rows, "categorical", formula=each) for each in formulas)
    assert first.log_evidence == pytest.approx(second.log_evidence, abs=0.02)
    assert_allclose(first.predict(NEW).p, second.predict(NEW).to_frame()[labels], atol=0.01)


@both
def test_a_large_fit_predicts_as_its_posterior_does_without_sampling(family, tmp_path):
    rows = table(400).assign(g=lambda each: 2 * each["g"].cat.codes)
    rows.loc[:2, ["y", "g"]] = "van", 3  # a rare label, whose posterior is skewed
    found = fit(family, rows, "x")
    assert found.parameter_posterior.method == "normal approximation"
    sampled = th.posterior(rows, family, formula=f"{RESPONSES[family]} ~ x")
    assert_allclose(found.predict(NEW).p, sampled.predict(NEW).p, rtol=0.05)

    fit(family, rows, "x").save(tmp_path / "model.json")
    assert_allclose(th.load(tmp_path / "model.json").predict(NEW).p, found.predict(NEW).p)
    halves = fit(family, pd.concat([rows.assign(half=1), rows[::-1].assign(half=2)]), "x", by="half")
    assert_allclose(halves[2].predict(NEW).p, found.predict(NEW).p, rtol=0.02)


def test_a_level_that_a_large_group_lacks_keeps_some_probability():
    rows = table(900)
    rows = rows[(rows["site"] == "a") | (rows["g"] != "fair")]
    found = fit("ordinal", rows, "x", by="site")
    sampled = th.posterior(rows, "ordinal", formula="g ~ x", by="site")
    assert_allclose(found.predict(NEW).p, sampled.predict(NEW).p, rtol=0.2)
    assert found.parameter_posterior.method == "normal approximation"


def test_a_prior_gives_sampled_intervals():
    found = fit("categorical", table(500), "x", prior={"p:x": th.normal(0, 1)})
    assert found.interval("p[car]:x").method == "posterior (importance sampling)"


@both
def test_rows_in_blocks_give_the_fit_in_memory(family, tmp_path, monkeypatch):
    rows = table(3000).assign(g=lambda each: each["g"].cat.codes).sort_values(RESPONSES[family])
    rows.to_parquet(tmp_path / "rows.parquet", row_group_size=500)
    expected = fit(family, rows, weights="w")
    monkeypatch.setattr(subsample, "SUBSAMPLE", 1024)
    monkeypatch.setattr(posing, "MOST_CELLS", 0)
    monkeypatch.setattr(tables, "BLOCK_CELLS", 2000)
    for source in (tmp_path / "rows.parquet", dd.from_pandas(rows, 4, sort=False)):
        found = fit(family, source, weights="w")
        assert not found.problem.sample.source.is_in_memory
        assert_agree(found, expected, 1e-6)
        assert_allclose(found.predict(NEW).p, expected.predict(NEW).p, atol=1e-3)


@both
def test_the_plot_has_a_panel_for_each_covariate(family):
    assert [axes.get_xlabel() for axes in fit(family).plot().axes] == ["x", "site", "fitted probability"]
