"""A problem can be pickled and copied wherever its rows are, and can give them up."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import thetahat as th
from thetahat.data.rows import Rows, constant, is_constant
from thetahat.data.selection import Selection
from thetahat.data.source import InBlocks, InMemory, SummaryOnly
from thetahat.errors import RowsNeeded
from thetahat.inference.estimation import estimate
from thetahat.models.specifying import specify
from thetahat.models.streaming import posing, subsample
from thetahat.models.streaming.updating import with_more_rows
from thetahat.results.fit import fit_of

LENGTH = 600
SPECIFICATIONS = {
    "plain": specify("gamma", Selection(y="t")),
    "censored groups": specify("weibull", Selection(y="t", by="g", event="seen")),
    "regression": specify("gamma", Selection(), "t ~ z + g"),
}


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    columns = {
        "t": rng.gamma(3, size=LENGTH),
        "z": rng.normal(size=LENGTH),
        "g": rng.choice(["a", "b"], LENGTH),
        "seen": rng.random(LENGTH) < 0.8,
        "unused": "not for the model",
    }
    return pd.DataFrame(columns)


@pytest.fixture(params=["memory", "file", "dask"])
def data(request, frame, tmp_path, monkeypatch):
    monkeypatch.setattr(posing, "MOST_CELLS", 10)
    monkeypatch.setattr(subsample, "SUBSAMPLE", 200)
    if request.param == "dask":
        return pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=2)
    if request.param == "file":
        frame.to_parquet(tmp_path / "rows.parquet")
        return tmp_path / "rows.parquet"
    return frame


def pickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("name", SPECIFICATIONS)
def test_a_copy_gives_the_same_estimates(data, frame, name):
    problem = posing.pose(data, SPECIFICATIONS[name])
    assert isinstance(problem.sample.source, InMemory if data is frame else InBlocks)
    expected = estimate(problem).loglik
    for twin in (pickled(problem), copy.deepcopy(problem)):
        np.testing.assert_allclose(estimate(twin).loglik, expected, rtol=1e-12)


def test_an_updated_problem_pickles(data, frame):
    problem = with_more_rows(posing.pose(data, SPECIFICATIONS["plain"]), frame)
    assert pickled(problem).sample.rows.n == [2 * LENGTH]


@pytest.mark.parametrize("name", SPECIFICATIONS)
def test_unused_columns_are_left_out(frame, name):
    problem = posing.pose(frame, SPECIFICATIONS[name])
    assert b"not for the model" not in pickle.dumps(problem)
    np.testing.assert_array_equal(pickled(problem).sample.tracked["row"], problem.sample.tracked["row"])


def test_a_constant_column_stays_constant():
    rows = Rows.single({"trials": constant(5, 10**6)}, 10**6)
    assert len(pickle.dumps(rows)) < 1000
    for twin in (pickled(rows), copy.copy(rows), copy.deepcopy(rows)):
        assert is_constant(twin["trials"]) and twin["trials"].sum() == 5 * 10**6


@pytest.mark.parametrize("name", SPECIFICATIONS)
def test_without_rows_only_a_summary_is_left(data, frame, name):
    problem = posing.pose(data, SPECIFICATIONS[name])
    summary = pickled(fit_of(problem, estimate(problem)).without_data().problem)
    assert isinstance(summary.sample.source, SummaryOnly)
    assert not any(frame[column].to_numpy()[:2].tobytes() in pickle.dumps(summary) for column in "tz")
    np.testing.assert_array_equal(summary.sample.rows.n, problem.sample.rows.n)
    with pytest.raises(RowsNeeded):
        summary.total(lambda block: len(block.sample.rows))


@pytest.mark.parametrize("family", ["gamma", "lognormal"])
def test_sums_of_blocks_with_anchors_of_their_own_load_and_update(data, frame, family, tmp_path):
    th.fit(data, family, y="t").save(tmp_path / "fit.json")
    updated = th.load(tmp_path / "fit.json").update(frame[:100])
    expected = th.fit(np.append(frame["t"], frame["t"][:100]), family)
    assert updated.params == pytest.approx(expected.params, rel=1e-8)


def test_sufficient_statistics_give_the_same_maximum(frame):
    fit = th.fit(frame["t"], "gamma")
    assert estimate(fit.without_data().problem).loglik[0] == pytest.approx(fit.loglik, rel=1e-10)
