"""On a real cluster of worker processes, Dask's collections give what the same rows give in memory."""

import json
import os
import pickle
import subprocess
import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import streamed
from distributed import Client, LocalCluster
from streamed import FITS, assert_agree

import thetahat as th
from thetahat.models.streaming import subsample

pytestmark = [pytest.mark.filterwarnings("ignore::thetahat.FitWarning"), pytest.mark.xdist_group("cluster")]
CASES = ["offset", "censored", "laplace", "gaps", "many groups", "group limits", "group priors", "least squares"]
CASES += ["splines", "curve", "group lines", "factors", "shrunk"]


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "env": {"THETAHAT_BACKEND": "numpy"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **options) as cluster, Client(cluster) as own:
        yield own


@pytest.fixture(autouse=True)
def small_subsample(monkeypatch):
    monkeypatch.setattr(subsample, "SUBSAMPLE", 2048)


@pytest.fixture(scope="module")
def frame():
    return streamed.table()


@pytest.fixture(scope="module")
def partitions(client, frame):
    """Sorted and uneven, and some of them empty."""
    cuts = [0, 0, 1, 3000, 3000, 3500, 9000, len(frame), len(frame)]
    return dd.from_map(lambda at: frame[cuts[at] : cuts[at + 1]], range(len(cuts) - 1), meta=frame[:0]).persist()


@pytest.mark.parametrize("case", CASES)
def test_a_fit_on_the_cluster_is_the_fit_in_memory(frame, partitions, case):
    family, arguments = FITS[case]
    ours = th.fit(partitions, family, **arguments)
    assert not ours.problem.sample.source.is_in_memory
    assert_agree(ours, th.fit(frame, family, **arguments))


@pytest.mark.parametrize("case", ["smooths", "ridge"])
def test_the_cluster_learns_the_same_strengths(frame, partitions, case):
    family, arguments = streamed.LEARNT[case]
    ours = th.fit(partitions, family, **arguments)
    assert not ours.problem.sample.source.is_in_memory
    assert_agree(ours, th.fit(frame, family, **arguments), streamed.LEARNT_TOLERANCE)


def test_a_mixture_of_counts_is_searched_on_the_cluster(frame, partitions):
    ours, theirs = (th.fit(data, "mixture(poisson, 2)", y="count", exposure="z") for data in (partitions, frame))
    assert_agree(ours, theirs, 1e-6)


def test_other_verbs_and_a_family_of_ones_own(frame, partitions):
    own = th.Family(
        "power", {"k": "positive"}, (0, 1), lambda x, k: th.math.log(k) + (k * k - 1) * th.math.log(x) + th.math.log(k)
    )
    ours, theirs = (th.compare(data, [own, "beta", "weibull"], y="a").to_frame() for data in (partitions, frame))
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-7, atol=1e-9)
    ours, theirs = (th.posterior(data, formula="y ~ x").mean["mean:x"] for data in (partitions, frame))
    assert ours == pytest.approx(theirs, 1e-9)
    assert pickle.loads(pickle.dumps(th.pareto.smoothed)) is th.pareto.smoothed  # as a sampler sends it


def test_arrays_series_and_columns_in_memory(frame, partitions):
    x, expected = da.from_array(frame["life"].to_numpy(), 2500), th.fit(frame, "gamma", y="life", weights="w")
    for ours in (
        th.fit(x, "gamma", weights=da.from_array(frame["w"].to_numpy(), 2500)),
        th.fit(partitions["life"], "gamma", weights=frame["w"].to_numpy()),
    ):
        assert ours.params == pytest.approx(expected.params, 1e-9)
    matrix = frame[["x", "y"]].to_numpy()
    ours = th.fit(da.from_array(matrix, (2500, 1)), "multivariate_normal")
    np.testing.assert_allclose(ours.params["cov"], np.cov(matrix.T, ddof=0), 1e-9)
    with pytest.raises(th.DataError, match="Cut them alike"):
        th.fit(x, weights=da.ones(len(frame), chunks=2400))


def test_categories_keep_their_stated_order(client, frame):
    frame = frame.assign(site=pd.Categorical(frame["site"], ["south", "north", "unused", "east"]))
    for arguments in ({"formula": "y ~ site"}, {"y": "y", "by": "site"}):
        assert_agree(th.fit(dd.from_pandas(frame, npartitions=3), **arguments), th.fit(frame, **arguments))


def test_the_first_bad_row_is_named_and_rows_are_never_gathered(partitions, frame):
    with pytest.raises(th.DataError, match=r"'x', row 0 of partition 1: .* greater than 0"):
        th.fit(partitions, "gamma", y="x")
    with pytest.raises(th.DataError, match="all the rows in one place"):
        th.fit(partitions, y="x").residuals()
    few = partitions[partitions["life"] < 10]  # the subsample is all of these
    assert len(th.fit(few, y="x").residuals()) == np.sum(frame["life"] < 10)


def test_the_command_line_reads_a_file_on_the_workers(client, frame, tmp_path):
    frame.to_parquet(path := tmp_path / "rows.parquet", row_group_size=4000)
    flags = ["--family", "weibull", "--y", "life", "--json", "--scheduler", client.scheduler.address]
    before = len(client.get_task_stream())
    done = subprocess.run([sys.executable, "-m", "thetahat", "fit", path, *flags], capture_output=True, check=True)
    assert json.loads(done.stdout)["params"] == pytest.approx(th.fit(frame, "weibull", y="life").params, 1e-9)
    assert len(client.get_task_stream()) > before


@pytest.mark.parametrize("case", ["weibull", "many groups"])
def test_a_worker_is_killed_during_the_fit(client, frame, tmp_path, case):
    def partition(at):
        """The fifth partition's worker dies on reading it for the second time, in a pass or in the shuffle."""
        if at == 4:
            with (tmp_path / "reads").open("a") as reads:
                reads.write("x")
            if (tmp_path / "reads").read_text() == "xx":
                os._exit(1)
        return frame[2000 * at : 2000 * (at + 1)]

    family, arguments = FITS[case]
    ours = th.fit(dd.from_map(partition, range(6), meta=frame[:0]), family, **arguments)
    assert len((tmp_path / "reads").read_text()) > 2
    assert_agree(ours, th.fit(frame, family, **arguments))


def test_groups_after_a_shuffle_of_ones_own(client, frame):
    shuffled = dd.from_pandas(frame[["life", "unit"]], npartitions=3).shuffle("unit")
    assert_agree(*(th.fit(data, "weibull", y="life", by="unit") for data in (shuffled, frame)))


def test_a_collection_that_has_changed_is_refused(client, frame, tmp_path):
    frame.to_csv(path := tmp_path / "rows.csv", columns=["life"])
    fit = th.fit(dd.from_map(pd.read_csv, [path, path]), "weibull", y="life")
    (1.02 * frame["life"]).to_csv(path)
    with pytest.raises(th.DataError, match="has changed"):
        fit.interval("shape", method="profile")
