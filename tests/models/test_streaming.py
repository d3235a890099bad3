"""Files that are read in blocks give what the same rows give in memory."""

import ast
import os
import threading
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.stats
import streamed
from streamed import FITS, assert_agree

import thetahat as th
from thetahat.data import blocks
from thetahat.data import table as tables
from thetahat.models.formulas import expression, syntax
from thetahat.models.streaming import posing, subsample

pytestmark = pytest.mark.filterwarnings("ignore::thetahat.FitWarning")


@pytest.fixture(autouse=True)
def passes(monkeypatch):
    """Makes a small file a large one, and lists the passes over it."""
    monkeypatch.setattr(posing, "MOST_CELLS", 1000)
    monkeypatch.setattr(subsample, "SUBSAMPLE", 2048)
    monkeypatch.setattr(tables, "BLOCK_CELLS", 3000)
    made, each = [], blocks.Blocks._each
    monkeypatch.setattr(
        blocks.Blocks, "_each", lambda own, function: made.append(len(own.loaders)) or each(own, function)
    )
    return made


@pytest.fixture(scope="module")
def frame():
    return streamed.table()


@pytest.fixture(scope="module")
def path(frame, tmp_path_factory):
    path = tmp_path_factory.mktemp("streamed") / "rows.parquet"
    frame.to_parquet(path, row_group_size=1000)
    return path


@pytest.mark.parametrize("case", FITS)
def test_a_streamed_fit_is_the_fit_in_memory(frame, path, passes, case):
    family, arguments = FITS[case]
    ours = th.fit(path, family, **arguments)
    assert passes[0] > 3
    assert_agree(ours, th.fit(frame, family, **arguments))
    assert family in repr(ours)


@pytest.mark.parametrize("case", streamed.LEARNT)
def test_a_streamed_fit_learns_the_same_strengths(frame, path, passes, case):
    family, arguments = streamed.LEARNT[case]
    ours = th.fit(path, family, **arguments)
    assert passes[0] > 3
    assert_agree(ours, th.fit(frame, family, **arguments), streamed.LEARNT_TOLERANCE)
    assert "edf" in repr(ours)


@pytest.mark.parametrize("case", ["offset", "few groups", "many groups", "labels", "least squares"])
def test_text_is_streamed_too(frame, tmp_path, monkeypatch, passes, case):
    (family, arguments), path = FITS[case], tmp_path / "rows.csv"
    frame[["clock", "hours", "failed", "life", "site", "unit", "x", "y", "z", "w"]].to_csv(path, index=False)
    monkeypatch.setattr(tables, "BLOCK_CELLS", 4000)
    ours = th.fit(path, family, **arguments)
    assert passes[0] > 1
    monkeypatch.setattr(posing, "MOST_CELLS", np.inf)
    assert_agree(ours, th.fit(path, family, **arguments))


def test_the_threads_of_a_pass_take_turns_at_pythons_parser(frame, tmp_path, monkeypatch, passes):
    frame[["x", "y", "z", "site"]].to_csv(path := tmp_path / "rows.csv", index=False)
    calls, parse = [], ast.parse

    def watched(*arguments, **options):
        calls.append(threading.current_thread() is threading.main_thread() or expression.PARSER.locked())
        return parse(*arguments, **options)

    monkeypatch.setattr(ast, "parse", watched)
    for cached in (expression.parsed, syntax.linear, syntax.structure):
        cached.cache_clear()
    th.fit(path, formula="y ~ bs(x, df=4) + log(z) + site")
    assert len(passes) > 2
    assert calls and all(calls)


ONE_PASS = ["offset", "weights", "uniform", "pareto", "censored sums", "one window", "counts", "labels", "vector"]
ONE_PASS += ["gaps", "shares", "group sums", "group moments", "pooled"]


@pytest.mark.parametrize("case", ONE_PASS)
def test_sufficient_statistics_take_one_pass(path, passes, case):
    th.fit(path, FITS[case][0], **FITS[case][1])
    assert len(passes) == 1


def test_a_sorted_file_takes_few_passes(frame, path, passes):
    fit = th.fit(path, "weibull", y="life")
    shape, _, scale = scipy.stats.weibull_min.fit(frame["life"], floc=0)
    assert len(passes) <= 6
    np.testing.assert_allclose([*fit.params.values()], [shape, scale], 1e-5)


def test_blocks_with_anchors_of_their_own_are_summed_again(frame, path, monkeypatch):
    monkeypatch.setattr(subsample, "SUBSAMPLE", 64)
    assert_agree(th.fit(path, "gamma", y="life", by="unit"), th.fit(frame, "gamma", y="life", by="unit"))


def test_a_block_may_lose_all_its_rows(frame, tmp_path):
    frame = frame.assign(
        life=frame["life"].where(frame.index >= 4000), site=frame["site"].where(frame.index > 5, "gone")
    )
    frame.to_parquet(path := tmp_path / "rows.parquet", row_group_size=1000)
    for arguments in ({"y": "life", "by": "site"}, {"formula": "log(1 + life) ~ x + site"}):
        assert_agree(*(th.fit(data, "weibull", missing="drop", **arguments) for data in (path, frame)))


def test_a_rare_column_is_not_taken_for_collinear(frame, tmp_path):
    frame = frame.assign(rare=np.where(frame.index % 2500 == 7, "yes", "no"))
    frame.to_parquet(path := tmp_path / "rows.parquet", row_group_size=1000)
    ours, theirs = (th.fit(data, formula="y ~ x * rare") for data in (path, frame))
    assert ours.status == "converged"
    assert_agree(ours, theirs)


@pytest.mark.parametrize(
    ("families", "arguments"),
    [
        (["weibull", "gamma", "gev", "normal"], {"y": "life", "quantiles": [0.9]}),
        (None, {"y": "count"}),
        (["normal", "lognormal"], {"y": "shifted", "by": "unit"}),
        (["weibull", "lognormal"], {"formula": "hours ~ x + site", "event": "failed"}),
        (["weibull", "gamma"], {"y": "life", "criterion": "kfold", "folds": 3}),
    ],
)
def test_a_streamed_comparison_is_the_one_in_memory(frame, tmp_path, families, arguments):
    frame = frame.assign(shifted=frame["y"] + 5)
    frame.to_parquet(path := tmp_path / "rows.parquet", row_group_size=2000)
    ours, theirs = (th.compare(data, families, **arguments) for data in (path, frame))
    pd.testing.assert_frame_equal(ours.to_frame(), theirs.to_frame(), rtol=1e-7, atol=1e-9)
    assert "ranked by" in repr(ours)


def test_one_fraction_makes_measurements(frame, tmp_path):
    pd.DataFrame({"x": np.where(frame.index == 5003, 2.6, frame["count"])}).to_parquet(
        path := tmp_path / "rows.parquet", row_group_size=2000
    )
    ranking = th.compare(path, fixed={"mean": 3}).ranking
    assert "normal" in ranking and not {"poisson", "negative_binomial"} & {*ranking}


@pytest.mark.parametrize(
    ("family", "arguments", "tolerance"),
    [
        ("normal", {"formula": "y ~ x + site"}, 1e-9),
        ("poisson", {"y": "count", "by": "unit", "prior": "pooled", "exposure": "z"}, 1e-9),
        ("exponential", {"y": "hours", "event": "failed"}, 1e-9),
        ("multivariate_normal", {"y": ["x", "y"]}, 1e-9),
        ("gamma", {"y": "life"}, 1e-4),
    ],
)
def test_a_streamed_posterior_is_the_one_in_memory(frame, path, family, arguments, tolerance):
    ours, theirs = (th.posterior(data, family, **arguments) for data in (path, frame))
    for name, mean in theirs.mean.items():
        np.testing.assert_allclose(ours.mean[name], mean, tolerance)


@pytest.mark.parametrize(
    "ask",
    [
        lambda fit: fit.interval(lambda d: d.mean(), rows={"x": [1.0]}, method="profile"),
        lambda fit: fit.predict({"x": [1.0]}).quantile(0.9),
        lambda fit: (fit.mse, fit.r2),
        lambda fit: fit.residuals(),
        lambda fit: fit.goodness_of_fit(9).statistic,
    ],
)
def test_what_follows_from_a_streamed_fit(frame, path, ask):
    np.testing.assert_allclose(*(ask(th.fit(data, formula="y ~ x")) for data in (path, frame)), 1e-7, 1e-10)


def test_nested_streamed_fits(frame, path):
    def ratio(data, formula):
        return th.fit(data, "poisson", formula=formula).likelihood_ratio(
            th.fit(data, "poisson", formula="count ~ x + site")
        )

    streamed, whole = ratio(path, "count ~ x"), ratio(frame, "count ~ x")
    np.testing.assert_allclose(streamed[:2], whole[:2], 1e-8)
    assert streamed.pvalue == pytest.approx(np.exp(-whole.statistic / 2), 1e-8)  # χ², since a correction needs the rows
    with pytest.raises(th.DataError, match="not nested"):
        ratio(path, "count ~ z")


@pytest.mark.parametrize("case", ["weights", "few groups", "least squares", "labels"])
def test_a_streamed_fit_takes_new_rows(frame, path, case):
    (family, arguments), new = FITS[case], streamed.table(300, 1)
    new.loc[:49, "site"] = "west"
    ours, theirs = (
        th.fit(path, family, **arguments).update(pl.from_pandas(new)),
        th.fit(pd.concat([frame, new]), family, **arguments),
    )
    assert_agree(ours, theirs)
    if family != "categorical":
        np.testing.assert_allclose(ours.residuals(), theirs.residuals(), atol=1e-7)


@pytest.mark.parametrize("case", ["weibull", "censored", "counts", "vector", "survival"])
def test_plots_do_not_load_the_file(path, case):
    fit = th.fit(path, FITS[case][0], **FITS[case][1])
    with warnings.catch_warnings(action="error"):
        assert fit.plot().axes
    assert "whole" not in vars(fit.problem)


def test_bad_rows_are_named_where_the_file_has_them(frame, path):
    row = int(np.argmax(frame["life"] >= 200))
    with pytest.raises(th.DataError, match=f"'life', row {row + 1}: .* high end"):
        th.fit(path, "weibull", y="life", truncate=(None, 200))


def test_a_changed_file_is_refused(frame, tmp_path):
    frame.to_parquet(path := tmp_path / "rows.parquet", row_group_size=1000)
    fit = th.fit(path, "weibull", y="life")
    frame[::2].to_parquet(path)
    os.utime(path, (0, 0))
    with pytest.raises(th.DataError, match="changed"):
        fit.interval("shape", method="profile")


def test_groups_keep_their_order_through_updates(tmp_path):
    old = {"y": np.arange(6.0), "a": [1, 1, 2, 2, 2, 2], "b": [True, True, False, False, True, True]}
    new = {"y": [1.0, 5.0], "a": [1, 1], "b": [False, False]}
    th.fit(old, y="y", by=["a", "b"]).save(path := tmp_path / "model.json")
    assert th.load(path).update(new).keys() == [(1, False), (1, True), (2, False), (2, True)]
    (rows := tmp_path / "rows.csv").write_text("y,g\n1,2\n2,2\n3,10\n5,10\n")
    th.fit(rows, y="y", by="g").save(path)
    rows.write_text("y,g\n1,3\n2,3\n")
    assert th.load(path).update(rows).keys() == ["2", "3", "10"]


def test_equal_values_have_no_uniform_maximum_after_an_update(tmp_path):
    th.fit([2.0, 2.0], "uniform").save(path := tmp_path / "model.json")
    assert th.load(path).update([2.0]).status == "no_maximum"


@pytest.mark.parametrize("buffer", ["old", "new"])
def test_an_update_keeps_rows_whose_buffer_is_reused(buffer):
    rows = {"old": np.array([1.0, 2]), "new": np.array([10.0, 20])}
    first = th.fit(rows["old"]).update(rows["new"])
    rows[buffer][:] = 0
    assert first.update([100.0, 200]).params["mean"] == pytest.approx(55.5)


DAYS = pd.to_datetime(["2024-01-01", "2024-01-02"])


@pytest.mark.parametrize(
    "labels", [DAYS, DAYS.date, DAYS.tz_localize("Europe/Paris"), np.float32([0.1, 0.2]), [False, True]]
)
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_group_is_the_same_whichever_source_types_it(tmp_path, labels, suffix):
    rows = pd.DataFrame({"y": [1.0, 2, 4, 8], "g": pd.Series(labels).repeat(2).reset_index(drop=True)})
    getattr(rows, f"to_{suffix}")(path := tmp_path / f"rows.{suffix}", index=False)
    for first, second in ((rows, path), (path, rows)):
        th.fit(first, y="y", by="g").save(tmp_path / "model.json")
        for fit in (th.fit(first, y="y", by="g"), th.load(tmp_path / "model.json")):
            assert fit.update(second).n.tolist() == [4, 4]
            assert fit.distribution(second).mean().tolist() == [1.5, 1.5, 6, 6]


def test_a_folder_with_dates_is_streamed(frame, tmp_path):
    frame = frame.assign(day=DAYS[frame["won"]])
    for at in range(2):
        frame[at::2].to_parquet(tmp_path / f"part{at}.parquet", row_group_size=1000)
    for arguments in ({"y": "y", "by": "day"}, {"formula": "y ~ C(day)"}):
        assert_agree(th.fit(tmp_path, **arguments), th.fit(frame, **arguments))


def test_angles_have_sufficient_statistics(frame, path, passes):
    kappa, loc, _ = scipy.stats.vonmises.fit(frame["x"], fscale=1)
    assert th.fit(path, "von_mises", y="x").params == pytest.approx({"loc": loc, "kappa": kappa}, 1e-9)
    assert len(passes) == 1
