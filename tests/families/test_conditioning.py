"""`given`, `marginal` and `impute`, against textbook formulas, the chain rule and regression."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import thetahat as th

NAMES = ["a", "b", "c", "d"]
MEAN = dict(zip(NAMES, [1.0, -2.0, 3e4, 0.0], strict=True))
UNITS = np.array([1, 3, 1e4, 1e-3])
COV = 0.6 ** abs(np.arange(4) - np.arange(4)[:, None]) * UNITS * UNITS[:, None]
NORMAL, STUDENT = th.multivariate_normal(MEAN, COV), th.multivariate_t(5, MEAN, COV)


def frame(n, seed=0, source=NORMAL):
    return pd.DataFrame(source.sample(n, seed=seed), columns=NAMES)


def with_gaps(table, share=0.4):
    return table.mask(np.random.default_rng(1).random(table.shape) < share)


def row_by_row(mean, cov, rows):
    filled = np.array(rows)
    for row in filled:
        gap = np.isnan(row)
        row[gap] = mean[gap] + cov[gap][:, ~gap] @ np.linalg.solve(cov[~gap][:, ~gap], (row - mean)[~gap])
    return filled


@pytest.fixture(scope="module")
def sampled():
    return th.posterior(frame(30, source=STUDENT), "multivariate_t").predict()


@pytest.fixture(params=["normal", "t", "conjugate", "sampled"])
def joint(request):
    if request.param == "conjugate":
        prior = th.normal_inverse_wishart(MEAN, 1, 6, COV)
        return th.posterior(frame(8), "multivariate_normal", prior=prior).predict()
    return {"normal": NORMAL, "t": STUDENT}.get(request.param) or request.getfixturevalue("sampled")


def test_the_chain_rule(joint):
    rows = frame(5, seed=3)
    in_parts = joint.marginal(["d", "a"]).logpdf(rows) + joint.given(rows[["d", "a"]]).logpdf(rows)
    assert_allclose(in_parts, joint.logpdf(rows), rtol=1e-10)
    single = joint.given(rows[["d", "a"]]).marginal("c")
    assert_allclose(single.logpdf(rows["c"]), joint.given(rows[["d", "a"]]).marginal(["c"]).logpdf(rows), rtol=1e-10)


def test_moments_draws_and_pvalues_of_a_conditional_agree(joint):
    rest = pickle.loads(pickle.dumps(joint.given({"b": 4.0, "d": 0.0})))
    draws = rest.sample(20_000, seed=0)
    sd = np.sqrt(rest.variance().diagonal())
    assert_allclose((draws.mean(axis=0) - rest.mean()) / sd, 0, atol=0.03)
    assert_allclose(draws.std(axis=0), sd, rtol=0.04)
    assert np.mean(rest.pvalue(draws) < 0.1) == pytest.approx(0.1, abs=0.012)
    filled = joint.impute({"a": None, "b": 4.0, "c": None, "d": 0.0})
    assert_allclose([filled["a"], filled["c"]], rest.mean())


def test_a_missing_value_is_not_given(joint):
    both = joint.given({"a": [2.0, 2.0], "b": [np.nan, 1.0]})
    assert_allclose(both.variance()[0], joint.given({"a": 2.0}).marginal(["c", "d"]).variance())


def test_a_samples_predictive_gives_the_exact_predictions_of_smaller_models():
    table, new = frame(9), frame(3, seed=1)
    predictive, p = th.fit(table, "multivariate_normal").predict(), [0.025, 0.9]
    assert_allclose(predictive.marginal("b").quantile(p), th.fit(table["b"]).predict().quantile(p))
    regression = th.fit(table, formula="b ~ a + c").predict(new)
    conditional = predictive.given(new[["a", "c"]]).marginal("b")
    assert_allclose(conditional.quantile(p), regression.quantile(p))
    draws = conditional.sample(20_000, seed=0)
    assert stats.kstest(regression.cdf(draws)[:, 0], "uniform").pvalue > 0.01
    assert stats.spearmanr(draws[:, 0], draws[:, 1]).pvalue < 1e-6  # they share their parameters


@pytest.mark.parametrize(("width", "share"), [(4, 0.4), (30, 0.1), (30, 0.8)])
def test_many_patterns(width, share):
    rng = np.random.default_rng(0)
    root = rng.standard_normal((width, 2 * width)) * 10.0 ** rng.integers(-3, 4, (width, 1))
    mean, cov = rng.standard_normal(width), root @ root.T
    normal = th.multivariate_normal(mean, cov)
    rows = normal.sample(1500, seed=0)
    is_gap = rng.random(rows.shape) < share
    is_gap[:1100] = is_gap[0]
    rows[is_gap] = np.nan
    sd = np.sqrt(cov.diagonal())
    assert_allclose(normal.impute(rows) / sd, row_by_row(mean, cov, rows) / sd, atol=1e-8)
    assert_allclose(normal.logpdf(rows)[-20:], [normal.logpdf(row) for row in rows[-20:]], atol=1e-9)


KINDS = {
    "pandas": lambda table: table,
    "polars": pl.from_pandas,
    "arrow": lambda table: pa.Table.from_pandas(table, preserve_index=False),
    "dict": lambda table: table.to_dict("list"),
    "records": lambda table: table.to_dict("records"),
    "structured": lambda table: table.to_records(index=False),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_fit", [True, False])
def test_impute_returns_the_same_kind_of_table(kind, is_fit):
    fit = th.fit(frame(20), "multivariate_normal")
    table = with_gaps(frame(12, seed=2)).assign(id=range(12), site="007")[["site", "d", "c", "id", "b", "a"]]
    given = KINDS[kind](table)
    filled = (fit if is_fit else fit.distribution()).impute(given)
    assert type(filled) is type(given)
    assert table[NAMES].isna().any(axis=None)
    found = filled.to_pandas() if hasattr(filled, "to_pandas") else pd.DataFrame(filled)
    pd.testing.assert_frame_equal(found[["site", "id"]], table[["site", "id"]])
    assert list(found) == list(table)
    assert_allclose(found[NAMES], row_by_row(fit.params["mean"], fit.params["cov"], table[NAMES]))


def test_impute_of_arrays_single_rows_and_dask():
    import dask.dataframe as dd

    fit = th.fit(frame(20), "multivariate_normal")
    table = with_gaps(frame(12, seed=2)).set_axis(range(100, 112))
    expected = fit.impute(table)
    assert expected.index.equals(table.index)
    assert_allclose(fit.impute(table.to_numpy()), expected)
    assert_allclose(fit.impute(np.ma.masked_invalid(table.to_numpy())).filled(np.nan), expected)
    assert_allclose(fit.impute(table.to_numpy().tolist()), expected)
    assert_allclose(fit.impute(table.to_numpy()[2]), expected.iloc[2])
    pd.testing.assert_series_equal(fit.impute(table.iloc[2]), expected.iloc[2])
    pd.testing.assert_frame_equal(fit.impute(dd.from_pandas(table, 3)).compute(scheduler="sync"), expected)


@pytest.mark.parametrize("verb", [th.fit, th.posterior])
def test_each_row_is_filled_by_its_own_group(verb):
    keys = np.repeat(["x", "y", "z"], [150, 20, 20])
    result = verb(frame(190).assign(key=keys), "multivariate_normal", y=NAMES, by="key")
    rows = with_gaps(frame(190, seed=5)).assign(key=keys).sample(frac=1, random_state=0)
    filled = result.impute(rows)
    for key, one in result.items():
        own = rows["key"] == key
        assert_allclose(filled[own][NAMES], one.predict().impute(rows[own])[NAMES])
    assert_allclose(result.predict(rows).impute(rows)[NAMES], filled[NAMES])


def test_a_prediction_at_rows_with_gaps_does_not_pass_for_an_imputation():
    fit, rows = th.fit(frame(20), "multivariate_normal"), with_gaps(frame(6, seed=2))
    for distribution in (fit.predict(rows), fit.distribution(rows)):
        for method in (distribution.mean, distribution.sample):
            with pytest.raises(th.DataError, match="impute"):
                method()
    assert_allclose(fit.predict(rows).pvalue(rows), fit.predict().pvalue(rows))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NORMAL.given({"A": 1, "b": 2}), "Did you mean 'a'"),
        (lambda: NORMAL.given(dict.fromkeys(NAMES, 1)), "none is left"),
        (lambda: NORMAL.given([1, 2]), "by their columns' names"),
        (lambda: NORMAL.given({"a": np.inf}), "infinite"),
        (lambda: NORMAL.given({"a": [1, 2], "b": [1, 2, 3]}), "differ in length"),
        (lambda: NORMAL.given(above=1), "no order"),
        (lambda: NORMAL.marginal(["a", "a"]), "different columns"),
        (lambda: th.dirichlet([1, 2, 3]).given({0: 0.5}), "not for dirichlet"),
        (lambda: th.fit([1.0, 2.0]).impute([np.nan]), "not for normal"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(th.DataError, match=message):
        call()
