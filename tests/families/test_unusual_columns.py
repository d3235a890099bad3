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


def factor_rows(rng, count, loadings):
    return rng.normal(size=(count, len(loadings))) @ loadings + rng.normal(size=(count, loadings.shape[1]))


def test_conditionals_under_a_structure_allow_for_the_error_of_their_slopes():
    """The fitted t's own conditional, which takes the slopes as known, rejects 15% of these rows."""
    rng, rates = np.random.default_rng(0), []
    for _ in range(12):
        loadings = rng.normal(size=(2, 12))
        predictive = th.fit(factor_rows(rng, 12, loadings), "multivariate_normal", structure="pca(4)").predict()
        new = factor_rows(rng, 300, loadings)
        rates.append(predictive.given(dict(enumerate(new.T[:8]))).pvalue(new[:, 8:]) < 0.05)
    assert 0.02 < np.mean(rates) < 0.08


def test_alarms_keep_their_level_after_a_fit_with_gaps_and_a_save(tmp_path):
    rng, rates = np.random.default_rng(0), []
    for _ in range(6):
        loadings = rng.normal(size=(3, 20))
        rows = np.where(rng.random((50, 20)) < 0.4, np.nan, factor_rows(rng, 50, loadings))
        fit = th.fit(rows, "multivariate_normal", structure="pca(3)", missing="use")
        new = factor_rows(rng, 500, loadings)
        rates.append(fit.predict().pvalue(new))
    assert 0.02 < np.mean(np.array(rates) < 0.05) < 0.08
    fit.save(tmp_path / "model.json")
    np.testing.assert_allclose(th.load(tmp_path / "model.json").predict().pvalue(new), rates[-1])
