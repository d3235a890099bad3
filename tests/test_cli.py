import csv
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import thetahat as th
from thetahat.cli import main

TABLE = pd.DataFrame(
    {"site": ["=1+1"] * 3 + ["<b>[red]x"] * 3, "flow": [1.5, 2.5, 6, 10, 30, 35], "seen": [1, 1, 0, 1, 1, 1]}
)


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("data.csv", index=False)
    TABLE.to_parquet("data.parquet")

    def call(line):
        monkeypatch.setattr(sys, "argv", ["thetahat", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call


@pytest.mark.parametrize("file", ["data.csv", "data.parquet"])
def test_json_equals_the_library(run, file):
    code, out, _ = run(f"fit {file} --family weibull --y flow --event seen --truncate 1, --quantile 0.9 --json")
    fit, got = th.fit(TABLE, "weibull", y="flow", event="seen", truncate=(1, None)), json.loads(out)
    assert code == 0 and (got["status"], got["n"], got["params"], got["se"]) == ("converged", 6, fit.params, fit.se)
    assert got["quantiles"] == {"0.9": fit.quantile(0.9)}


def test_groups_and_numbers_that_json_lacks(run):
    groups = json.loads(run("fit data.csv --family student_t --y flow --by site --json")[1])["groups"]
    assert [(g["key"], g["params"]["df"], g["se"]["df"]) for g in groups] == [
        ("<b>[red]x", "inf", "nan"),
        ("=1+1", "inf", "nan"),
    ]


def test_printout_has_the_verdict_first(run):
    lines = run("fit data.csv --y flow --fixed sd=2 --quantile 0.5")[1].splitlines()
    assert lines[:2] == ["normal fit of flow, n = 6", "converged: The maximum was verified."]
    assert lines[4].split()[:3] == ["mean", "14.1667", "0.8165"]


def test_users_text_stays_text(run):
    assert "<b>[red]x" in run("fit data.csv --y flow --by site --output out.csv")[1]
    with open("out.csv", newline="") as stream:
        rows = list(csv.DictReader(stream))
    assert [row["site"] for row in rows] == ["<b>[red]x", "'=1+1"] and float(rows[0]["mean"]) == 25
    assert "&lt;b&gt;[red]x" in th.fit(TABLE, y="flow", by="site")._repr_html_()


def test_parquet_output(run):
    run("fit data.csv --y flow --by site --quantile 0.5 --output out.parquet")
    assert np.allclose(pd.read_parquet("out.parquet")["quantile(0.5)"], [25, 10 / 3])


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("fit data.csv --y flwo", 2, "Did you mean 'flow'"),
        ("fit data.csv --y seen --family gamma", 2, "Column 'seen', line 4: the value 0"),
        ("fit data.csv", 2, "--y"),
        ("fit nowhere.csv", 2, "nowhere.csv"),
        ("fit data.csv --y flow --fixed sd", 2, "NAME=VALUE"),
        ("fit data.csv --y flow --quantile 99", 2, "between 0 and 1"),
        ("fit data.csv --y flow --output data.csv", 2, "overwrite"),
        ("fit data.csv --y seen --weights seen --json", 3, "values are equal"),
    ],
)
def test_exit_codes(run, line, code, words):
    got, _, error = run(line)
    assert got == code and words in error


def test_families_lists_them_all(run):
    out = run("families")[1]
    assert all(f"{name}(" in out for name in th.families.catalog.NAMES)


def test_formulas(run):
    line = "fit data.csv --formula mean=flow~seen --formula sd=~1 --link mean=log --json"
    fit = th.fit(TABLE, formula={"mean": "flow ~ seen", "sd": "~ 1"}, link={"mean": "log"})
    assert json.loads(run(line)[1])["params"] == fit.params
    assert json.loads(run("fit data.csv --formula flow~a+b*seen --start a=1,b=1 --json")[1])["params"][
        "a"
    ] == pytest.approx(6)


def test_study(run):
    code, out, _ = run("study gamma(2,scale=3) --n 10 --repeats 50 --intervals 5 --plot study.png --json")
    assert (
        code == 0
        and json.loads(out)["rows"][0]["bias"] == th.study(th.gamma(2, 3), 10, 50, intervals=5).rows[0]["bias"]
    )
    assert Path("study.png").read_bytes().startswith(b"\x89PNG")
    assert run("study open('x') --n 10")[0] == 2


def test_priors(run):
    prior, flag = (
        {"shape": "lognormal(1, sdlog=0.3)"},
        "--family gamma --y flow --prior shape=lognormal(1,sdlog=0.3) --json",
    )
    assert json.loads(run(f"fit data.csv {flag}")[1])["params"] == th.fit(TABLE, "gamma", y="flow", prior=prior).params
    assert (
        json.loads(run(f"posterior data.csv {flag}")[1])["mean"]
        == th.posterior(TABLE, "gamma", y="flow", prior=prior).mean
    )
    assert "predictive quantile(0.9)" in run("posterior data.csv --y flow --by site --quantile 0.9")[1]
