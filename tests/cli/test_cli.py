import csv
import io
import json
import os
import signal
import subprocess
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


def scores(text):
    return pd.read_csv(io.StringIO(text))


def test_save_predict_and_update(run):
    assert run("fit data.csv --y flow --by site --save m.json")[0] == 0
    fits = th.fit(TABLE, y="flow", by="site")
    code, out, err = run("predict m.json data.parquet --quantile 0.9")
    got, wanted = scores(out), fits.predict(TABLE)
    assert code == 0 and "allow for the uncertainty" in err and got["site"][0] == "'=1+1"
    assert [*got] == ["site", "flow", "mean", "quantile(0.9)", "logpdf", "pvalue"]
    np.testing.assert_allclose(got["quantile(0.9)"], wanted.quantile(0.9))
    np.testing.assert_allclose(got["pvalue"], wanted.pvalue(TABLE["flow"]))
    got = json.loads(run("predict m.json data.csv --plug-in --json")[1])
    assert got["method"] == "distribution"
    np.testing.assert_allclose([row["logpdf"] for row in got["rows"]], fits.distribution(TABLE).logpdf(TABLE["flow"]))
    assert run("update m.json data.csv --save other.json")[0] == 0 and th.load("m.json").n.tolist() == [3, 3]
    assert [group["n"] for group in json.loads(run("update m.json data.csv --json")[1])["groups"]] == [6, 6]
    assert Path("m.json").read_text() == Path("other.json").read_text()


def test_predict_in_blocks_with_censored_and_missing_values(run, monkeypatch):
    run("posterior data.csv --family exponential --y flow --event seen --save m.json")
    pd.concat([TABLE.assign(flow=[np.nan, 2, 3, 4, 5, 6])] * 3).to_parquet("new.parquet", row_group_size=5)
    assert run("predict m.json new.parquet --output out.parquet")[:2] == (0, "")
    assert pd.read_parquet("out.parquet")["logpdf"].isna().tolist() == [True, False, True, False, False, False] * 3
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"other\n1\n2\n")))
    assert scores(run("predict m.json -")[1]).shape == (2, 1)


@pytest.mark.parametrize(
    ("flags", "columns"),
    [
        ("--formula log(flow)~site", ["site", "flow", "mean", "logpdf", "pvalue"]),
        ("--family categorical --y site", ["site", "p[<b>[red]x]", "p[=1+1]", "logpdf", "pvalue"]),
        (
            "--family multivariate_normal --y flow,seen",
            ["flow", "seen", "mean[flow]", "mean[seen]", "logpdf", "pvalue"],
        ),
    ],
)
def test_predict_other_responses(run, flags, columns):
    run(f"fit data.csv {flags} --save m.json")
    got = scores(run("predict m.json data.csv")[1])
    assert [*got] == columns and got.notna().all(axis=None) and got["logpdf"].gt(-10).all()


def test_a_text_file_finds_groups_that_are_numbers(run):
    th.fit(TABLE, "exponential", y="flow", by="seen").save("m.json")
    np.testing.assert_allclose(scores(run("predict m.json data.csv --plug-in")[1])["mean"][1:3], [15.8, 6])
    assert run("update m.json data.csv")[0] == 0 and th.load("m.json").keys() == [0, 1]


def test_compare_takes_a_prior_and_saves_the_best(run):
    line = "compare data.csv --y flow --family gamma,weibull --prior shape=lognormal(0,1) --save m.json --json"
    assert json.loads(run(line)[1])["best"] == th.load("m.json").family.name
    assert "Prior of shape" in str(th.load("m.json"))


def test_saving_is_refused_where_it_would_harm(run):
    Path("data.json").write_text(TABLE.to_csv())
    run("fit data.csv --y flow --family weibull --save m.json")
    before = Path("m.json").read_text()
    for line, words in [
        ("fit data.json --y flow --save data.json", "overwrite the data"),
        ("compare data.csv --y flow --by site --save m.json", "each group has its own best"),
        ("update m.json data.csv", "sufficient"),
        ("predict data.csv data.csv", "not a saved model"),
    ]:
        code, _, err = run(line)
        assert code == 2 and words in err
    assert Path("m.json").read_text() == before


def test_sheet(run):
    with pd.ExcelWriter("book.xlsx") as book:
        TABLE.to_excel(book, sheet_name="all", index=False)
        TABLE[:4].to_excel(book, sheet_name="some", index=False)
    assert json.loads(run("fit book.xlsx --sheet some --y flow --json")[1])["n"] == 4


@pytest.mark.parametrize("disguise", [None, RuntimeError, th.DataError])
def test_ctrl_c_leaves_no_file_and_no_traceback(run, monkeypatch, disguise):
    def press(_):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt as error:
            raise (disguise or KeyboardInterrupt)() from error  # as a library may

    monkeypatch.setattr(os, "fsync", press)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        code, out, err = run("fit data.csv --y flow --save m.json")
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert (code, out, err.strip()) == (130, "", "interrupted") and sorted(os.listdir()) == ["data.csv", "data.parquet"]


def test_level_and_side_are_the_intervals_own(tmp_path):
    x = th.weibull(2, 100).sample(15, 0)
    np.savetxt(path := tmp_path / "lives.txt", x)
    flags = ["--family", "weibull", "--quantile", "0.1", "--level", "0.9", "--side", "lower"]
    command = [sys.executable, "-m", "thetahat", "fit", path, *flags]
    low, high = json.loads(subprocess.check_output([*command, "--json"]))["quantile_intervals"]["0.1"]
    assert (low, high) == (
        pytest.approx(th.fit(x, "weibull").interval(lambda d: d.quantile(0.1), 0.8).low, 1e-4),
        "inf",
    )
    assert b"90% low" in subprocess.check_output(command)


def test_level_reaches_every_output_or_is_refused(tmp_path):
    pd.DataFrame({"x": th.gamma(3, 2).sample(40, 0), "g": [1, 2] * 20}).to_csv(path := tmp_path / "x.csv", index=False)

    def command(*words):
        return subprocess.run(
            [sys.executable, "-m", "thetahat", *words, path, "--y", "x", "--level", "0.9"], capture_output=True
        )

    assert json.loads(command("posterior", "--json", "--report", page := tmp_path / "r.html").stdout)["level"] == 0.9
    assert "90% low" in page.read_text("utf-8")
    assert b"90% interval of quantile(0.5)" in command("compare", "--family", "gamma", "--quantile", "0.5").stdout
    assert b"no meaning" in command("posterior", "--by", "g").stderr


def test_no_output_replaces_a_file_of_a_folder_or_standard_input(run):
    Path("parts").mkdir()
    TABLE.to_parquet("parts/a.parquet")
    code, _, err = run("fit parts --y flow --output parts/a.parquet")
    assert code == 2 and "overwrite the data" in err
    with open("data.csv") as rows:
        command = [sys.executable, "-m", "thetahat", "fit", "-", "--y", "flow", "--output", "data.csv"]
        assert "overwrite the data" in subprocess.run(command, stdin=rows, capture_output=True, text=True).stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device without room")
def test_the_exit_code_of_an_update_says_whether_it_was_saved(run):
    run("fit data.csv --y flow --save m.json")
    command = [sys.executable, "-m", "thetahat", "update", "m.json", "data.csv"]
    with open("/dev/full", "w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, th.load("m.json").n) == (2, 6) and done.stderr.startswith("error: Cannot write")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert (process.returncode, th.load("m.json").n) == (0, 12)


@pytest.mark.parametrize("flags", ["--formula flow~x+site", "--formula flow~x --by site"])
def test_predict_keeps_the_rows_that_it_cannot_score(run, flags):
    whole = pd.concat([TABLE.assign(x=[1, 2, 4, 3, 5, 9]), TABLE.assign(x=[2, 2, 7, 1, 5, 6])], ignore_index=True)
    whole.to_csv("whole.csv", index=False)
    whole.assign(x=whole["x"].drop(1), site=whole["site"].drop(3)).to_csv("gaps.csv", index=False)
    whole.assign(x=np.nan).drop(columns="flow").to_csv("none.csv", index=False)
    run(f"fit whole.csv {flags} --save m.json")
    _, out, err = run("predict m.json gaps.csv --quantile 0.9")
    got, wanted = scores(out), scores(run("predict m.json whole.csv --quantile 0.9")[1])
    assert "2 row(s) lack" in err and got.loc[[1, 3], "mean":].isna().all(axis=None)
    pd.testing.assert_frame_equal(got.drop([1, 3]), wanted.drop([1, 3]))
    _, out, err = run("predict m.json none.csv")
    assert scores(out)["mean"].isna().sum() == 12 and "no column 'flow'" in err


def test_a_posterior_bounds_the_quantile_itself(run):
    got = json.loads(run("posterior data.csv --family weibull --y flow --quantile 0.1 --side lower --json")[1])
    wanted = th.posterior(TABLE, "weibull", y="flow").interval(lambda d: d.quantile(0.1), side="lower")
    assert got["intervals"]["quantile(0.1)"] == [wanted.low, "inf"]


def test_predict_finds_whole_groups_that_a_gap_has_made_floats(run):
    run("fit data.csv --family exponential --y flow --by seen --save m.json")
    pd.DataFrame({"seen": [1, None, 0], "flow": 1}).to_csv("new.csv", index=False)
    np.testing.assert_allclose(scores(run("predict m.json new.csv --plug-in")[1])["mean"], [15.8, np.nan, 6])


def test_a_terminal_that_lacks_a_sign_loses_nothing(run):
    command = [sys.executable, "-m", "thetahat", "fit", "data.csv", "--y", "flow", "--save", "m.json"]
    subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, check=True, capture_output=True)
    assert th.load("m.json").n == 6


def test_codes_and_skipped_lines(run):
    Path("coded.csv").write_text("7,2024\nday,temp\n1,11\n2,-9999\n3,?\n4,15\n")
    code, _, err = run("fit coded.csv --y temp --skip 1 --na ?")
    assert code == 2 and "line 4: -9999" in err and "--na=-9999." in err
    for codes in ("--na -9999,?", "--na temp=-9999 --na temp=?"):
        out = run(f"fit coded.csv --y temp --skip 1 {codes} --missing drop --json")[1]
        assert json.loads(out)["params"]["mean"] == 13


@pytest.mark.parametrize(
    ("flags", "arguments"),
    [
        ("--weights flow --weighting sampling", {"weights": "flow", "weighting": "sampling"}),
        ("--resolution 0.5", {"resolution": 0.5}),
        ("--event seen==1", {"event": "seen"}),
    ],
)
def test_flags_that_say_what_rows_mean(run, flags, arguments):
    got, fit = json.loads(run(f"fit data.csv --y flow {flags} --json")[1]), th.fit(TABLE, y="flow", **arguments)
    assert got["params"] == pytest.approx(fit.params) and got["se"] == pytest.approx(fit.se)


@pytest.mark.parametrize(
    ("content", "flags", "is_scored"),
    [
        ("y\n<0.5\n0.8\n1.9\n1.1\n", "--family lognormal", [False, True, True, True]),
        ("y,state\n1,F\n2,S\n4,F\n", "--family weibull --y y --event state=='F'", [True, False, True]),
        ("y\nYes\nNo\nYes\n", "--family bernoulli", [True] * 3),
        ("y,x\nF,1\nS,2\nF,3\nS,4\n", "--family bernoulli --formula (y=='F')~x", [True] * 4),
    ],
)
def test_scores_of_rows_that_are_not_plain_numbers(run, content, flags, is_scored):
    Path("rows.csv").write_text(content)
    assert run(f"fit rows.csv {flags} --save m.json")[0] == 0
    scores = pd.read_csv(io.StringIO(run("predict m.json rows.csv --plug-in")[1]))
    assert scores.logpdf.notna().tolist() == is_scored


def test_scores_can_be_read_again_under_a_code_page(run):
    Path("towns.csv").write_text("town,y\nŁódź,1\nŁódź,2\nŁódź,4\n", "utf-8")
    run("fit towns.csv --by town --save m.json")
    command = [sys.executable, "-m", "thetahat", "predict", "m.json", "towns.csv"]
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, check=True, capture_output=True)
    assert done.stdout.decode().splitlines()[1].startswith("Łódź,")


@pytest.mark.parametrize("encoding", ["cp1252", "cp437", "ascii"])
def test_results_print_under_a_code_page(monkeypatch, encoding):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
    fit = th.fit([1, 2, 4])
    assert "N-1" in str(fit)
    for result in (fit, th.posterior([1, 2, 4]), th.fit([1, 2, 4], by=["Łódź"] * 3)):
        assert str(result).encode(encoding)


def test_compare_gives_each_group_an_interval(run):
    line = "compare data.csv --y flow --by site --family gamma,lognormal --criterion aic --quantile 0.5 --level 0.8"
    group = json.loads(run(f"{line} --json")[1])["groups"][1]
    alone = th.compare(TABLE.flow[:3], ["gamma", "lognormal"], criterion="aic").interval(lambda d: d.quantile(0.5), 0.8)
    assert group["quantile_intervals"]["0.5"] == pytest.approx([*alone], rel=1e-3)
    assert "\n=1+1: 80% interval of quantile(0.5)" in run(line)[1]
