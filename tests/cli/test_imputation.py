"""`thetahat predict --impute` fills the gaps of a file, and keeps everything else."""

import csv

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import thetahat as th
from thetahat.cli.commands import app
from thetahat.data import table

X = [1.0, None, 3.25, None] * 5
Y = [None, 2.0, 1 / 3, None] * 5


@pytest.fixture
def fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(table, "BLOCK_CELLS", 24)
    fit = th.fit({"x": [0, 0, 2, 2.5], "y": [0, 2, 4, 6]}, "multivariate_normal")
    fit.save("model.json")
    return fit


def run(*arguments):
    result = CliRunner().invoke(app, ["predict", "model.json", *arguments], catch_exceptions=False)
    assert result.exit_code == 0
    return result


def test_text_stays_as_it_is_written(fit):
    others = ["007", "NA", "-1e-05", "a, b"] * 5
    with open("rows.csv", "w", newline="") as stream:
        csv.writer(stream).writerows([["y", "note", "x"], *zip(Y, others, X, strict=True)])
    assert "20 gap(s)" in run("rows.csv", "--impute", "--output", "filled.csv").stderr
    with open("filled.csv") as stream:
        header, *rows = csv.reader(stream)
    assert header == ["y", "note", "x"]
    assert [row[1] for row in rows] == others
    assert [float(row[0]) for row in rows] == pytest.approx(fit.impute({"x": X, "y": Y})["y"], rel=1e-14)
    assert "--impute" in run("rows.csv").stderr


def test_parquet_keeps_its_types(fit):
    others = {"id": [2**62 + 1, None, 3, 4] * 5, "tags": [["a"], [], None, ["b", "c"]] * 5}
    others["day"] = np.arange(20).astype("datetime64[D]")
    pq.write_table(pa.table({"x": X, "y": Y, **others}), "rows.parquet", row_group_size=8)
    run("rows.parquet", "--impute", "--output", "filled.parquet")
    filled = pq.read_table("filled.parquet")
    assert filled.select(list(others)).equals(pq.read_table("rows.parquet", columns=list(others)))
    assert filled["x"].to_pylist() == pytest.approx(fit.impute({"x": X, "y": Y})["x"])
    assert str(2**62 + 1) in run("rows.parquet", "--impute").stdout
