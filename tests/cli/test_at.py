"""--at: a regression's answers at chosen conditions."""

import json
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import thetahat as th
from thetahat.cli import main

TABLE = pd.DataFrame({"x": np.arange(24) / 4, "g": ["a,b", "c"] * 12, "site": ["n"] * 12 + ["s"] * 12})
TABLE["y"] = th.normal(TABLE.x, 1).sample(seed=0)


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("data.csv", index=False)
    Path("use.csv").write_text("x,note\n1,first\n9,second\n", encoding="utf-8")

    def call(line):
        monkeypatch.setattr(sys, "argv", ["thetahat", *shlex.split(line)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call


@pytest.mark.parametrize("verb", ["fit", "posterior"])
def test_pairs_give_the_librarys_interval(run, verb):
    printed = run(f"{verb} data.csv --formula y~x+g --at x=1,g=a,b --at g=c,x=2 --quantile 0.9 --level 0.8 --json")[1]
    rows, result = {"x": [1, 2], "g": ["a,b", "c"]}, getattr(th, verb)(TABLE, formula="y ~ x + g")
    got = pd.DataFrame(json.loads(printed)["at"])
    assert got[["x", "g"]].to_dict("list") == rows
    expected = result.interval(lambda d: d.quantile(0.9), 0.8, rows=rows)
    assert pytest.approx(np.array(expected)) == got[["low", "high"]].to_numpy().T


def test_each_group_is_asked_about_each_row_of_a_file(run):
    code, printed, _ = run("fit data.csv --formula y~x --by site --at use.csv --output out.csv")
    got = pd.read_csv("out.csv")
    assert code == 0 and "The answer at 9 holds only if" in printed
    assert [*got] == ["site", "x", "of", "estimate", "low", "high"]
    for site, own in TABLE.groupby("site"):
        assert got.estimate[got.site == site].tolist() == pytest.approx(np.polyval(np.polyfit(own.x, own.y, 1), [1, 9]))


def test_many_groups_get_the_answers_that_each_gets_alone(run):
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"x": rng.normal(size=600), "site": rng.integers(0, 40, 600).astype(str)})
    rows["y"] = rng.gamma(3, np.exp(rows.x / 2))
    rows.loc[0, "site"] = "lone"  # which has no estimate
    rows.to_csv("many.csv", index=False)
    run("fit many.csv --formula y~x --family gamma --by site --at x=0 --at x=1 --quantile 0.9 --output out.csv")
    got = pd.read_csv("out.csv")
    assert len(got) == 80
    for site in (0, 17, 39):
        alone = th.fit(rows[rows.site == str(site)], "gamma", formula="y ~ x")
        expected = np.array(alone.interval(lambda d: d.quantile(0.9), rows={"x": [0, 1]}))
        assert pytest.approx(expected, rel=1e-3) == got[got.site == site][["low", "high"]].to_numpy().T


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--y y --at x=1", "--at has no meaning without --formula"),
        ("--formula y~x --quantile 0.9", "--at NAME=VALUE"),
        ("--formula y~x --at x=hot", "it must be one number"),
        ("--formula y~x --at absent.csv", "one file that exists"),
        ("--formula y~x+g --at x=1,g=c --at x=2", "the same names"),
        ("--formula y~x --at use.csv --output use.csv", "would overwrite"),
    ],
)
def test_refusals(run, flags, message):
    code, _, error = run(f"fit data.csv {flags}")
    assert code == 2 and message in error


@pytest.mark.parametrize("dose", ["10", "none"])
def test_a_factor_may_have_a_word_among_its_numbers(run, dose):
    table = TABLE.assign(dose=["10", "20", "none"] * 8)
    table.to_csv("doses.csv", index=False)
    code, printed, _ = run(f"fit doses.csv --formula y~C(dose) --at dose={dose} --json --report page.html")
    assert not code
    assert json.loads(printed)["at"][0]["estimate"] == pytest.approx(table.y[table.dose == dose].mean())
    assert "<img" in Path("page.html").read_text(encoding="utf-8")
