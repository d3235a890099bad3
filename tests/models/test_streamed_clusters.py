"""Mixtures of normals and t's from a file in blocks, from Dask and from the command line."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from streamed import assert_agree
from typer.testing import CliRunner

import thetahat as th
from thetahat.cli.commands import app
from thetahat.data import table as tables
from thetahat.models.streaming import posing, subsample

ROWS = 4000
CASES = {
    "one number": ("mixture(normal, 2)", {"y": "a"}),
    "weights": ("mixture(multivariate_normal, 2)", {"y": ["a", "b"], "weights": "w", "structure": "diagonal"}),
    "gaps": ("mixture(multivariate_t, 2, shared=[df])", {"y": ["a", "holes"], "missing": "use", "by": "site"}),
}


@pytest.fixture(scope="module")
def frame():
    """Sorted, so that no block resembles the whole."""
    rng = np.random.default_rng(0)
    a, b = rng.standard_t(8, (2, ROWS)) + 5 * (rng.random(ROWS) < 0.3)
    columns = {"a": a, "b": b, "holes": np.where(rng.random(ROWS) < 0.2, np.nan, b)}
    columns |= {"w": rng.integers(0, 3, ROWS), "site": rng.integers(0, 2, ROWS)}
    return pd.DataFrame(columns).sort_values("a", ignore_index=True)


@pytest.mark.parametrize("case", CASES)
def test_blocks_give_the_fit_in_memory(frame, tmp_path, monkeypatch, case):
    monkeypatch.setattr(posing, "MOST_CELLS", 1000)
    monkeypatch.setattr(subsample, "SUBSAMPLE", 1024)
    monkeypatch.setattr(tables, "BLOCK_CELLS", 4000)
    family, arguments = CASES[case]
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=1000)
    in_memory = th.fit(frame, family, **arguments)
    for data in (tmp_path / "rows.parquet", dd.from_pandas(frame, npartitions=3)):
        fit = th.fit(data, family, **arguments)
        assert fit.problem.sample.is_absent
        assert_agree(fit, in_memory, 1e-6)


def test_the_command_line_fits_scores_and_imputes(frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows, family = frame[["a", "holes"]][::10], "mixture(multivariate_normal, 2)"
    rows.to_csv("rows.csv", index=False)
    for arguments in (
        ["fit", "rows.csv", "--family", family, "--y", "a", "--y", "holes", "--missing", "use", "--save", "fit.json"],
        ["predict", "fit.json", "rows.csv", "--output", "scores.csv"],
        ["predict", "fit.json", "rows.csv", "--impute", "--output", "filled.csv"],
    ):
        assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    fit, scores = th.fit(rows, family, missing="use"), pd.read_csv("scores.csv")
    np.testing.assert_allclose(scores.filter(like="membership"), fit.membership(rows), 1e-5, 1e-9)
    np.testing.assert_allclose(scores["pvalue"], fit.predict().pvalue(rows), 1e-5)
    np.testing.assert_allclose(pd.read_csv("filled.csv"), fit.impute(rows), 1e-5)
