"""What has labels is matched by them, never by its order."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import thetahat as th
from thetahat.data import table as tables
from thetahat.models.streaming import posing

NORMAL = "multivariate_normal"
ROWS = np.random.default_rng(0).normal([0, 10, 100], [1, 2, 3], (60, 3))


@pytest.fixture(params=[["a", "b", "c"], [101, 102, 103]], ids=["text", "numbers"])
def frame(request):
    return pd.DataFrame(ROWS, columns=request.param)


def turned(frame):
    return frame.iloc[:, [2, 0, 1]]


def test_fixed_values(frame):
    for mean in (turned(frame).mean(), turned(frame).mean().to_dict()):
        assert_allclose(th.fit(frame, NORMAL, fixed={"mean": mean}).params["mean"], ROWS.mean(axis=0))
    fit = th.fit(frame, NORMAL, fixed={"cov": turned(frame).cov()})
    assert_allclose(fit.update(turned(frame)).params["cov"], np.cov(ROWS.T))
    with pytest.raises(th.DataError, match="has the labels"):
        th.fit(frame, NORMAL, fixed={"mean": {"x": 0, "y": 0, "z": 0}})


def test_priors(frame):
    def priors(each):
        return {"mean": th.fit(each, NORMAL).distribution()}, th.normal_inverse_wishart(each.mean(), 10, 5, each.cov())

    for ours, theirs in zip(priors(turned(frame)), priors(pd.DataFrame(ROWS)), strict=True):
        assert_allclose(*(th.fit(frame, NORMAL, prior=prior).params["cov"] for prior in (ours, theirs)), 1e-6)


def test_new_rows(frame):
    wanted = th.fit(ROWS, NORMAL).distribution().pvalue(ROWS)
    picked = th.fit(frame, NORMAL, y=[*turned(frame)])
    for model in (picked.distribution(), th.multivariate_normal(frame.mean(), turned(frame).cov(ddof=0))):
        assert_allclose([model.pvalue(frame), model.pvalue(turned(frame))], [wanted] * 2)
        assert_allclose(model.pvalue(frame.iloc[0]), wanted[0])
        assert_allclose(th.cross_entropy(frame, model), -picked.loglik / 60)
    with pytest.raises(th.DataError, match="Unknown column"):
        picked.predict().pvalue(pd.Series([0, 10, 100], ["A", "B", "C"]))
    with pytest.raises(th.DataError, match="same columns in the same order"):
        th.kl(picked, th.fit(frame, NORMAL))


def test_columns_picked_from_an_array():
    fit = th.fit(ROWS, NORMAL, y=[2, 0, 1])
    assert_allclose(th.cross_entropy(ROWS, fit), -fit.loglik / 60)


def test_shares(tmp_path, monkeypatch):
    labels = pd.Series([*"aaaabbbbbbcc"], name="y")
    prior = {"p": th.dirichlet(labels.value_counts() * 100)}
    assert_allclose(th.posterior(labels, "categorical", prior=prior).mean["p"], [1 / 3, 1 / 2, 1 / 6])
    labels.to_frame().to_parquet(tmp_path / "labels", row_group_size=3)
    monkeypatch.setattr(posing, "MOST_CELLS", 1)
    monkeypatch.setattr(tables, "BLOCK_CELLS", 3)
    for data in (labels, tmp_path / "labels"):
        fit = th.fit(data, "categorical", fixed={"p": labels.value_counts(normalize=True)})
        assert_allclose(fit.params["p"], [1 / 3, 1 / 2, 1 / 6])


@pytest.mark.parametrize("verb", [th.fit, th.posterior])
def test_rows_in_another_order_than_the_groups_are_refused(verb):
    table = pd.DataFrame(ROWS, columns=[*"abc"]).assign(g=["u", "v"] * 30)
    result = verb(table, NORMAL, y=[*"abc"], by="g")
    assert_allclose(result.predict().pvalue(table[:2]), result.predict(table[:2]).pvalue(table[:2]))
    with pytest.raises(th.DataError, match="go by group"):
        result.predict().pvalue(table[1:3])


def test_masked_cells_are_gaps_and_durations_no_numbers():
    model = th.fit(ROWS, NORMAL).predict()
    assert model.pvalue(np.ma.masked_equal([0, 10, -999], -999)) == model.pvalue([0, 10, np.nan])
    with pytest.raises(th.DataError, match="durations"):
        th.weibull(2, 10).cdf(pd.to_timedelta([5], "D"))
    assert th.dirichlet([2, 3, 8]).pvalue([20, 30, 50]) == 0
