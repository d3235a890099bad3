"""`unusual_columns` names the cells without which a row is ordinary."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import thetahat as th
from thetahat.cli.commands import app

NAMES = [*"abcdef"]
TRUTH = th.multivariate_normal(dict.fromkeys(NAMES, 0.0), 0.1 * np.eye(6) + 0.9)


def test_it_blames_the_cell_that_breaks_with_the_others():
    assert TRUTH.unusual_columns([2, 2, 0, 2, 2, 2]) == ["c"]  # although that is the only cell at its mean
    rows = [[1, 1, 1, 1, 1, 1], [0, 4, np.nan, 0, 1e12, 0], [np.inf, 0, 0, 0, 0, 0], [np.nan] * 6]
    assert TRUTH.unusual_columns(rows) == [[], ["e", "b"], ["a"], []]


def test_the_named_rows_are_those_below_the_level():
    rows = TRUTH.sample(300, seed=0) * 1.5
    found = TRUTH.unusual_columns(rows, level=0.05)
    assert [*map(bool, found)] == (TRUTH.pvalue(rows) < 0.05).tolist()
    rest = np.where([np.isin(NAMES, names) for names in found], np.nan, rows)
    assert not (TRUTH.pvalue(rest) < 0.05).any()


def test_each_row_is_judged_by_its_own_group():
    table = pd.DataFrame(TRUTH.sample(80, seed=1), columns=NAMES).assign(site=["x", "y"] * 40)
    table.loc[table["site"] == "y", "d"] += 10
    fits = th.fit(table, "multivariate_normal", y=NAMES, by="site", structure="pca(1)")
    new = pd.DataFrame(np.zeros((3, 6)), columns=NAMES).assign(site=["y", "x", "y"])
    assert fits.predict(new).unusual_columns(new) == [["d"], [], ["d"]]


def test_refusals():
    with pytest.raises(th.DataError, match="level"):
        TRUTH.unusual_columns(np.zeros(6), level=5)
    with pytest.raises(th.DataError, match="multivariate normal and t"):
        th.dirichlet([1, 2]).unusual_columns([0.5, 0.5])


def test_the_command_line_ranks_structures_and_explains(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(TRUTH.sample(60, seed=2), columns=NAMES).to_csv("old.csv", index=False)
    pd.DataFrame([[2, 2, -1, 2, 2, 2], [1] * 6], columns=NAMES).to_csv("new.csv", index=False)

    def run(line):
        result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    shared = "old.csv --family multivariate_normal " + " ".join(f"--y {name}" for name in NAMES)
    assert "pca(1) is best" in run(f"compare {shared} --structure diagonal,pca(1),full --save model.json")
    assert "factor 1" in run(f"fit {shared} --structure factor(1) --output fit.csv")
    assert "loadings[f, 1]" in [*pd.read_csv("fit.csv")["parameter"]]
    run("predict model.json new.csv --explain --output scores.csv")
    assert pd.read_csv("scores.csv")["unusual"].fillna("").tolist() == ["c", ""]
