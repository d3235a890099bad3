import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import thetahat as th
from thetahat.api.candidates import candidates
from thetahat.cli import main
from thetahat.data.files.text import TextFile

RNG = np.random.default_rng(0)
X = RNG.gamma(3, 2, 120)
TABLE = pd.DataFrame({"x": X, "z": RNG.normal(size=120), "seen": RNG.random(120) < 0.8, "w": RNG.integers(1, 4, 120)})
TABLE["site"] = ["a", "<b>"] * 60
FEW = ["normal", "gamma", "lognormal"]


def test_the_table_equals_one_made_with_scipy():
    frozen = {"normal": stats.norm(*stats.norm.fit(X)), "gamma": stats.gamma(*stats.gamma.fit(X, floc=0))}
    frozen["exponential"] = stats.expon(scale=X.mean())
    result = th.compare(X, [*frozen], quantiles=[0.99])
    table, k = result.to_frame().set_index("family").loc[[*frozen]], np.array([2, 2, 1])
    terms = np.array([each.logpdf(X) for each in frozen.values()])
    aicc = 2 * k + 2 * k * (k + 1) / (120 - k - 1) - 2 * terms.sum(axis=1)
    assert result.ranking == [[*frozen][at] for at in aicc.argsort()] and result.best.params == result["gamma"].params
    assert table["aicc"].tolist() == pytest.approx(aicc)
    assert table["excess_kl"].tolist() == pytest.approx((aicc - aicc[1]) / 240)
    assert table["se"].tolist() == pytest.approx(stats.sem(terms[1] - terms, axis=1), rel=1e-5)
    assert table["weight"].tolist() == pytest.approx(np.exp(-aicc / 2) / np.exp(-aicc / 2).sum(), rel=1e-5)
    assert table["quantile(0.99)"].tolist() == pytest.approx([each.ppf(0.99) for each in frozen.values()])
    bic = th.compare(X, [*frozen], criterion="bic").to_frame()["bic"]
    assert bic.tolist() == pytest.approx(np.sort(k * np.log(120) - 2 * terms.sum(axis=1)))


@pytest.mark.parametrize(
    "data, arguments, tried, not_tried",
    [
        (RNG.poisson(2, 60), {}, {"poisson", "zero_inflated_poisson", "normal"}, {"burr", "binomial", "bernoulli"}),
        (RNG.poisson(2, 60), {"trials": 12}, {"binomial", "beta_binomial"}, {"poisson"}),
        (RNG.poisson(2, 60), {"exposure": X[:60]}, {"poisson"}, {"geometric", "normal"}),
        (RNG.beta(2, 3, 60), {}, {"beta", "gamma", "normal"}, {"poisson", "von_mises"}),
        (RNG.standard_t(4, 60), {}, {"student_t", "gev"}, {"gamma", "beta"}),
        (np.round(1000 * X), {}, {"gamma"}, {"negative_binomial", "beta"}),
        (np.ceil(X), {"event": X < 9}, {"weibull"}, {"poisson"}),
        (np.repeat([2, 3, 890, 910], 9), {"by": [0] * 18 + [1] * 18}, {"poisson", "normal"}, {"uniform"}),
        (RNG.normal(size=(60, 3)), {}, {"multivariate_normal", "multivariate_t"}, {"dirichlet"}),
        (RNG.dirichlet([1, 2, 3], 60), {}, {"dirichlet"}, {"multivariate_normal"}),
    ],
)
def test_tries_the_families_that_suit(data, arguments, tried, not_tried):
    names = {*candidates(data, None, arguments).problems}
    assert tried <= names and not not_tried & names


@pytest.mark.parametrize(
    "arguments",
    [
        {"y": "x", "event": "seen", "truncate": (0.1, 40), "weights": "w"},
        {"y": "x", "upper": X + TABLE["seen"]},
        {"formula": "x ~ z + C(site)", "event": "seen"},
    ],
)
def test_shares_the_arguments_of_fit(arguments):
    result = th.compare(TABLE, FEW, **arguments)
    assert [result[name].loglik for name in FEW] == [th.fit(TABLE, name, **arguments).loglik for name in FEW]
    assert result.ranking == sorted(FEW, key=lambda name: result[name].aic) and result.ranking[0] in repr(result)


def test_a_prior_reaches_every_family():
    prior = {"shape": th.lognormal(0, 0.1)}
    result = th.compare(X, ["gamma", "weibull"], prior=prior)
    assert all(result[name].params == th.fit(X, name, prior=prior).params for name in result)
    assert result["gamma"].loglik < th.fit(X, "gamma").loglik - 1 and "posterior modes" in repr(result)


def test_errors_under_censoring_truncation_and_weights():
    result = th.compare(TABLE, ["gamma", "normal"], y="x", event="seen", truncate=(0.1, None), weights="w")
    frozen = [result[name].distribution().to_scipy() for name in result.ranking]
    first, second = (np.where(TABLE["seen"], d.logpdf(X), d.logsf(X)) - d.logsf(0.1) for d in frozen)
    assert result.to_frame()["se"][1] == pytest.approx(stats.sem(np.repeat(first - second, TABLE["w"])))


def test_as_many_folds_as_rows_leave_one_out():
    x, z = X[:25], TABLE["z"].to_numpy()[:25]
    plain = line = 0
    for i in range(25):
        rest, others = np.delete(x, i), np.delete(z, i)
        plain += stats.norm.logpdf(x[i], rest.mean(), rest.std())
        curve = np.poly1d(np.polyfit(others, rest, 1))
        line += stats.norm.logpdf(x[i], curve(z[i]), np.std(rest - curve(others)))
    for arguments, expected in (({"y": "x"}, plain), ({"formula": "x ~ z"}, line)):
        table = th.compare(TABLE[:25], FEW, criterion="kfold", folds=25, **arguments).to_frame().set_index("family")
        assert table["cross_entropy"]["normal"] == pytest.approx(-expected / 25)
    twice = pd.concat([TABLE[:25].assign(site="a"), TABLE[25:50].assign(site="b")]).sample(frac=1, random_state=1)
    table = th.compare(twice, ["normal"], y="x", by="site", criterion="kfold", folds=25).to_frame()
    assert table["cross_entropy"][0] == pytest.approx(-plain / 25)


def test_folds_split_a_frequency_table():
    values, counts = np.unique(np.random.default_rng(1).negative_binomial(3, 0.5, 5000), return_counts=True)
    folded, penalised = (th.compare(values, weights=counts, criterion=c).to_frame() for c in ("kfold", "aicc"))
    assert folded["cross_entropy"].tolist() == pytest.approx(penalised["cross_entropy"].tolist(), abs=1e-3)
    assert "rules out" in th.compare(X, ["gamma", "uniform"], criterion="kfold").to_frame()["reason"][1]


def test_what_cannot_be_ranked_is_listed_with_its_reason():
    result = th.compare([-1.0, 0.5, 0.7, 4.0], ["normal", "gamma", "student_t", "gamma3"])
    table = result.to_frame().set_index("family")
    assert result.ranking == ["normal"] and table["rank"].isna().sum() == 3
    assert "row 0" in table["reason"]["gamma"] and "too few rows" in table["reason"]["student_t"]
    assert table["reason"]["gamma3"] == result["gamma3"].message and repr(result).count("is not ranked") == 3
    with pytest.warns(th.FitWarning, match="No family could be ranked"):
        nothing = th.compare([2.5] * 9, FEW)
    with pytest.raises(th.DataError, match="no best"):
        nothing.best  # noqa: B018


def test_says_when_even_the_best_fits_badly():
    assert "fits badly" in th.compare(np.append(X, X + 30), FEW).page().verdict
    result = th.compare(X, ["gamma", "nakagami", "exponential", "gamma3"], quantiles=0.999)
    assert "fits badly" not in result.message and {*result.close} == {"gamma", "nakagami", "gamma3"}


def test_each_group_is_ranked_as_it_is_alone():
    table = pd.concat([TABLE, TABLE[:5].assign(site="flat", x=1.0)])
    with pytest.warns(th.FitWarning):
        result = th.compare(table, FEW, y="x", by="site", quantiles=[0.9])
    alone, frame = th.compare(X[::2], FEW, quantiles=[0.9]), result.to_frame()
    for own in (frame[frame["site"] == "a"].drop(columns="site").reset_index(drop=True), result.group("a").to_frame()):
        pd.testing.assert_frame_equal(own, alone.to_frame(), rtol=1e-6)
    assert result.ranking["a"] == alone.ranking and result.best["a"].params == pytest.approx(alone.best.params)
    assert result.best["flat"] is None and "&lt;b&gt;" in result._repr_html_() and "'a'" in repr(result.group("a"))


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ({"families": ["poisson", "gamma"]}, "mass function"),
        ({"families": ["gamma", th.gamma]}, "twice"),
        ({"families": []}, "empty"),
        ({"families": FEW, "fixed": {"shape": 2}}, "shape"),
        ({"debias": True}, "debias"),
        ({"weight": "w"}, "Did you mean 'weights'"),
        ({"folds": 5}, "folds"),
        ({"criterion": "aicx"}, "criterion"),
        ({"formula": "x ~ z", "quantiles": [0.5]}, "quantiles"),
        ({"families": FEW, "quantiles": [1.5]}, "between 0 and 1"),
        ({"y": "w", "trials": TABLE["w"] + 2, "quantiles": [0.5]}, "trials vary"),
        ({"exposure": "w"}, "whole number"),
        ({"y": np.where(X > 9, np.nan, X), "weights": "w"}, "missing"),
    ],
)
def test_refusals(arguments, cause):
    with pytest.raises(th.DataError, match=cause):
        th.compare(TABLE, **{"y": "x"} | arguments)


@pytest.mark.parametrize("arguments", [{"y": "x"}, {"formula": "x ~ z", "event": "seen"}])
def test_a_family_is_ruled_out_only_in_the_groups_outside_its_support(arguments):
    table = TABLE.assign(x=np.where(TABLE["site"] == "a", X, X - 5))
    result, alone = th.compare(table, FEW[::-1], by="site", **arguments), th.compare(table[::2], FEW, **arguments)
    assert result.ranking == {"a": alone.ranking, "<b>": ["normal"]} and "support" in repr(result.group("<b>"))
    pd.testing.assert_frame_equal(result.group("a").to_frame(), alone.to_frame(), rtol=1e-5)
    folded = th.compare(table, FEW, by="site", criterion="kfold", **arguments).ranking
    assert ({*folded["a"]}, folded["<b>"]) == ({*FEW}, ["normal"])


def test_one_outlying_row_does_not_make_a_far_family_close():
    x = np.append(300, np.random.default_rng(2).lognormal(0, 1, 99))
    assert th.compare(x, ["lognormal", "exponential"]).close == ["lognormal"]


def test_each_group_may_have_its_own_trials():
    result = th.compare(TABLE, ["binomial"], y="w", by="site", trials=[5, 8] * 60, quantiles=[0.5])
    assert result.to_frame()["quantile(0.5)"].tolist() == [2, 2]


def test_says_what_zeros_rule_out():
    result = th.compare(np.append(0, X[:30]))
    assert "(1 of 31) rule out: lognormal, gamma" in result.table().notes[0]
    with pytest.raises(KeyError, match="row 0"):
        result["gamma"]


def test_a_kind_decides_how_whole_numbers_are_taken():
    assert "weibull" in candidates(np.ceil(X), "continuous", {}).problems
    assert "poisson" in candidates(np.round(1000 * X), "counts", {}).problems


def test_equal_values_have_no_winner_and_one_reason():
    result = th.compare([3.5] * 20, [*FEW, "rayleigh"])
    assert result.message.startswith("All values are equal") and repr(result).count("not ranked") == 1


@pytest.fixture
def file(tmp_path):
    TABLE.assign(flat=1.5).to_csv(tmp_path / "data.csv", index=False)
    return str(tmp_path / "data.csv")


def test_a_file_is_read_once(file, monkeypatch):
    reads, numbers = [], TextFile.numbers
    monkeypatch.setattr(TextFile, "numbers", lambda self, name: reads.append(name) or numbers(self, name))
    th.compare(file, FEW, formula="x ~ z", event="seen")
    assert sorted(reads) == ["seen", "x", "z"]


def test_the_command(file, capsys, monkeypatch):
    def run(line):
        monkeypatch.setattr(sys, "argv", ["thetahat", "compare", file, "--family", ",".join(FEW), *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capsys.readouterr().out

    code, out = run(f"--y x --quantile 0.9 --json --output {file}.out.csv")
    got, expected = json.loads(out), th.compare(X, FEW, quantiles=[0.9])
    assert code == 0 and got["ranking"] == expected.ranking == pd.read_csv(f"{file}.out.csv")["family"].tolist()
    assert got["families"][0]["quantile(0.9)"] == pytest.approx(expected.best.quantile(0.9))
    groups = json.loads(run("--y x --by site --json")[1])["groups"]
    assert {each["key"]: each["ranking"] for each in groups} == th.compare(TABLE, FEW, y="x", by="site").ranking
    assert (run("--y flat")[0], run("--y nope")[0]) == (3, 2)


def test_a_small_command_imports_nothing_heavy(file):
    command = [sys.executable, "-X", "importtime", "-m", "thetahat", "compare", file, "--y", "x"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"THETAHAT_BACKEND": "auto"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "is best" in done.stdout and not imported & {"numba", "pandas", "scipy.stats"}
