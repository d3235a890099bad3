import base64
import copy
import datetime as dt
import json
import os
import sys
import warnings
from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from saved.cases import CASES, HERE, NEW, OLD, made, rows, values

import thetahat as th
from examples import UNIVARIATE, known, typical
from thetahat.results import keeping
from thetahat.results.saving import document, estimates

pytestmark = pytest.mark.filterwarnings("ignore::thetahat.FitWarning")
seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
UPDATED = ["normal", "gamma", "limit", "groups", "mode", "categorical", "vectors", "linear", "pooled", "bayes_linear"]


@pytest.fixture
def again(tmp_path):
    """Saves and loads, and checks that the loaded model saves to the same bytes."""

    def through(model, **options):
        model.save(first := tmp_path / "model.json")
        (loaded := th.load(first, **options)).save(second := tmp_path / "again.json")
        assert first.read_bytes() == second.read_bytes()
        return loaded

    return through


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr(keeping, "QUICK_CELLS", 0)


def assert_same(found, wanted, rtol=0.0):
    """Of what a fit or a posterior has worked out already."""
    is_fit = hasattr(wanted, "params")
    np.testing.assert_array_equal(found.status, wanted.status)
    for name in ("params", "se") if is_fit else ("mean", "sd"):
        ours, theirs = getattr(found, name), getattr(wanted, name)
        assert [*ours] == [*theirs]
        for key in theirs:
            np.testing.assert_allclose(ours[key], theirs[key], rtol, rtol * 1e-3)
    for name in ("n", "loglik", "aic") if is_fit else ("n", "log_evidence"):
        np.testing.assert_allclose(getattr(found, name), getattr(wanted, name), rtol)


@pytest.mark.parametrize("name", CASES)
def test_a_loaded_model_answers_exactly_as_the_original(name, again):
    loaded = again(model := made(name))
    assert isinstance(loaded, type(model)) and loaded.message == model.message
    np.testing.assert_array_equal(values(loaded), values(model))
    assert str(loaded).splitlines()[:2] == model.page().text().splitlines()[:2]


@pytest.mark.parametrize("name", CASES)
def test_files_of_the_first_format_open(name):
    wanted = json.loads((HERE / f"{name}.values").read_text())
    np.testing.assert_allclose(values(loaded := th.load(HERE / f"{name}.json")), wanted, 1e-7, 1e-12)
    if name in UPDATED:
        fresh = made(name)
        if fresh.problem.covariates:  # the file keeps its knots, which were placed without regard to weights
            fresh.problem.covariates.predictors.learnt |= loaded.problem.covariates.predictors.learnt
        assert_same(loaded.update(NEW), fresh.update(NEW), 1e-7)


@pytest.mark.parametrize("name", UNIVARIATE)
def test_every_family(name, again, undrawn):
    truth = typical(name)
    data = {"y": truth.sample(60, seed=3), "g": np.resize([0, 0, 1], 60)}
    loaded = again(fits := th.fit(data, name, y="y", by="g", **known(truth)))
    assert_same(loaded, fits)
    np.testing.assert_array_equal(
        loaded.distribution().logpdf(data["y"][:2]), fits.distribution().logpdf(data["y"][:2])
    )


@pytest.mark.parametrize("name", ["dirichlet", "multivariate_t"])
def test_vector_families_without_a_closed_form(name, again):
    data = np.random.default_rng(0).dirichlet([2, 3, 4], 50)[:, : 2 + (name == "dirichlet")]
    loaded = again(fit := th.fit(data, name))
    assert_same(loaded, fit)
    assert np.array_equal(loaded.distribution().logpdf(data), fit.distribution().logpdf(data)) and str(loaded)
    loaded = again(posterior := th.posterior(data, name, fixed={"df": 5} if name == "multivariate_t" else None))
    assert_same(loaded, posterior)
    assert np.array_equal(loaded.predict().logpdf(data), posterior.predict().logpdf(data))


def test_failed_groups_limits_and_one_group(again, undrawn):
    rng = np.random.default_rng(0)
    y = np.concatenate([np.linspace(0, 1, 30), rng.standard_t(2, 60), [1, 1, 1], [np.nan]])
    data = {"y": y, "g": np.repeat(list("abcd"), [30, 60, 3, 1]), "x": rng.normal(size=94)}
    for arguments in ({"y": "y"}, {"formula": "y ~ x"}):
        fits = th.fit(data, "student_t", by="g", missing="drop", **arguments)
        assert {"boundary", "converged", "no_maximum"} <= {*fits.status}
        loaded, new = again(fits), {"g": list("abca"), "x": [0, 1, 2, 3]}
        np.testing.assert_array_equal(loaded.quantile(0.9, new), fits.quantile(0.9, new))
        assert str(loaded).splitlines() == str(fits).splitlines()
        for key in fits:
            assert_same(one := again(fits[key]), fits[key])
            assert isinstance(one, th.Fit) and str(one).splitlines()[:2] == str(fits[key]).splitlines()[:2]
        np.testing.assert_array_equal(again(fits["a"]).quantile(0.9, new), fits["a"].quantile(0.9, new))


@pytest.mark.parametrize("verb", [th.fit, th.posterior])
def test_one_group_keeps_its_pooled_prior(verb, again):
    one = verb(OLD, "normal", y="y", by="g", prior="pooled")["007"]
    loaded = again(one)
    assert loaded.predict().quantile(0.9) == one.predict().quantile(0.9) and str(loaded) == str(one)
    with pytest.raises(th.DataError, match="all the groups"):
        loaded.update(NEW)


@pytest.mark.parametrize(
    "keys",
    [
        ["007", "nan"],
        [2**70, 5],
        [0.1, np.inf],
        [True, False],
        [("a", 1), ("a", 2.5)],
        [dt.date(2024, 2, 29), dt.date(2025, 1, 1)],
        [Decimal("1.10"), Decimal(2)],
        [b"\xff", b""],
        pd.to_datetime(["2024-01-01 00:00:00.000000001", "2024-07-01 00:00:00.0"]).tz_localize("Europe/Oslo"),
        pd.period_range("2024-01", periods=2, freq="M"),
        pd.to_timedelta([1, 2], unit="D"),
        pd.cut([1, 5], [0, 2.5, 6]),
    ],
    ids=lambda keys: type(keys[0]).__name__,
)
def test_keys_keep_their_type(keys, again):
    table = pd.DataFrame({"k": pd.Series(keys).repeat(3), "y": [1.0, 2, 4, 8, 16, 32]})
    loaded = again(fits := th.fit(table, y="y", by="k"))
    assert repr(loaded.keys()) == repr(fits.keys())
    assert loaded.update(table).n.tolist() == [6, 6]


def test_a_family_of_ones_own(again, tmp_path):
    def family(power):
        return th.Family("mine", {"rate": "positive"}, (0, None), lambda x, rate: th.math.log(rate) - rate * x**power)

    loaded = again(fit := th.fit(OLD, mine := family(1), y="life"), families=[mine])
    assert_same(loaded.update(NEW), fit.update(NEW), 1e-9)
    with pytest.raises(th.DataError, match=r"'mine'.*families="):
        th.load(tmp_path / "model.json")
    with pytest.raises(th.DataError, match="another density"):
        th.load(tmp_path / "model.json", families=[family(2)])


@pytest.mark.parametrize(
    ("verb", "family", "arguments"),
    [
        (th.fit, "normal", {"y": "y", "by": "day"}),
        (th.fit, "lognormal", {"y": "life", "weights": "w"}),
        (th.fit, "multivariate_normal", {"y": ["x", "gappy"], "missing": "use"}),
        (th.posterior, "poisson", {"y": "even", "by": ["g", "site"], "prior": "pooled"}),
        (th.fit, "normal", {"formula": "y ~ x + g", "by": "day", "weights": "w", "debias": True}),
        (th.fit, "normal", {"formula": "log(life) ~ 0 + g + I(x + 1e4)", "fixed": {"sd": 2}}),
        (th.fit, "normal", {"formula": "y ~ gappy * g", "missing": "drop", "prior": {"mean:*": "laplace(0, 1)"}}),
        (th.posterior, "normal", {"formula": "y ~ x + C(site)", "by": "day"}),
    ],
)
def test_daily_updates_equal_one_fit_and_do_not_grow(verb, family, arguments, tmp_path, undrawn):
    days = [rows(36, seed).assign(day=np.resize([min(seed, 1), 5], 36).repeat(6)[:36]) for seed in range(5)]
    verb(days[0], family, **arguments).save(path := tmp_path / "state.json")
    counts = []
    for today in days[1:]:
        th.load(path).update(today).save(path)
        counts.append(path.read_text().count(","))
    loaded, whole = th.load(path), verb(pd.concat(days), family, **arguments)
    assert_same(loaded, whole, 1e-9)
    assert len(set(counts)) == 1 and loaded.dropped == whole.dropped
    if getattr(whole, "has_squares", False):
        np.testing.assert_allclose([loaded.mse, loaded.r2], [whole.mse, whole.r2], 1e-9)


def test_an_update_keeps_data_scaled_priors(again):
    model = th.posterior(OLD, "zero_inflated_poisson", y="count")
    assert again(model).update(NEW.assign(count=20)).priors["mean"].params == model.priors["mean"].params


def test_a_new_group_with_too_few_rows_has_no_maximum(again):
    few = pd.DataFrame({"x": [1.1, 2.3], "y": [0.7, 5.9], "site": 9})
    model = th.fit(OLD, formula="y ~ x", by="site")
    with pytest.warns(th.FitWarning, match="fits every row"):
        assert again(model).update(few).status.tolist() == ["converged", "converged", "no_maximum"]


def test_a_loaded_model_says_what_it_lacks(again, undrawn, monkeypatch):
    monkeypatch.setitem(estimates.MOST_COV, "number", 0)
    linear, weibull = again(made("linear")), again(th.fit(OLD, "weibull", y="life"))
    for model in (linear, linear.update(NEW)):
        for use in (model.residuals, model.distribution, model.predict, model.plot, model.goodness_of_fit):
            with pytest.raises(th.DataError, match="rows"):
                use()
    np.testing.assert_allclose(linear.cov, made("linear").cov, 1e-9)
    for use, words in [
        (lambda: linear.update(NEW.assign(g="new")), "level 'new'"),
        (lambda: linear.update(NEW.assign(y=np.nan)), "missing"),
        (lambda: weibull.update(NEW), "sufficient"),
        (lambda: again(th.fit(OLD, y="y", cov="robust")).update(NEW), "robust errors"),
        (lambda: again(th.fit(OLD, formula="scale(y) ~ x")).update(NEW), "sufficient"),
        (lambda: weibull.interval("shape", 0.9), 'method="wald"'),
        (lambda: weibull.cov, "lacks cov"),
        (weibull.predict, "lacks the draws"),
    ]:
        with pytest.raises(th.DataError, match=words):
            use()
    assert "Wald's stand in" in str(again(th.fit(OLD, "weibull", y="life", by="site"))[OLD["site"].iloc[0]])


def test_many_groups_are_packed(again):
    fits = th.fit(np.arange(6000.0) ** 2 % 97, by=np.arange(6000) // 3)
    assert_same(loaded := again(fits), fits)
    assert np.array_equal(loaded.predict().quantile(0.9), fits.predict().quantile(0.9), equal_nan=True)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "model.json").write_text("old")
    monkeypatch.setattr(os, "fsync", lambda _: (_ for _ in ()).throw(KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        made("normal").save(path)
    assert [*tmp_path.iterdir()] == [path] and path.read_text() == "old"
    with pytest.raises(th.DataError, match="Cannot write"):
        made("normal").save(tmp_path / "nowhere" / "model.json")


def test_changed_data_is_not_saved(tmp_path):
    fit = th.fit(data := OLD["life"].to_numpy().copy(), "gamma")
    data *= 2
    with pytest.raises(th.DataError, match="has changed"):
        fit.save(tmp_path / "model.json")


@cache
def stored(name):
    return json.loads((HERE / f"{name}.json").read_text("utf-8"))


def edited(folder, name, place, change):
    """With the checksum put right, as anyone can."""
    whole = copy.deepcopy(stored(name))
    parent = whole
    for step in place[:-1]:
        parent = parent[step]
    if change is DELETED:
        del parent[place[-1]]
    else:
        parent[place[-1]] = change
    whole |= {"sha256": document.checksum(whole.get("model"))} if place[0] == "model" else {}
    (path := folder / "edited.json").write_text(json.dumps(whole))
    return path


def test_limits_and_versions(tmp_path, monkeypatch):
    huge = {"shape": [10**6, 10**6], "base64": base64.b64encode(bytes(8)).decode()}
    for place, change, words in [
        (["version"], 3, "format version 3"),
        (["sha256"], "0", "checksum"),
        (["model", "estimates", "cov"], huge, "estimates.cov"),
        (["model", "estimates", "params", "sd"], [-1], "params.sd must be"),
        (["model", "request", "seed"], json.loads("[" * 40 + "]" * 40), "nested more than 32"),
    ]:
        with pytest.raises(th.DataError, match=words):
            th.load(edited(tmp_path, "normal", place, change))
    (tmp_path / "deep.json").write_text("[" * 10**5)
    with pytest.raises(th.DataError, match="nested more than 32"):
        th.load(tmp_path / "deep.json")
    monkeypatch.setattr(document, "MOST_BYTES", 1000)
    for use in (lambda: th.load(HERE / "normal.json"), lambda: made("normal").save(tmp_path / "large.json")):
        with pytest.raises(th.DataError, match="may have 1,000"):
            use()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"formula": "y ~ " + "x + " * 6000 + "x"}, "20,000 characters"),
        ({"formula": "y ~ I(" + "-" * 300 + "x)"}, "200 deep"),
        ({"formula": "y ~ bs(x, df=1000000000)"}, "at most 1,000"),
        ({"formula": "y ~ poly(x, 1000000000)"}, "at most 1,000"),
        ({"y": "y", "prior": {"mean": "normal(0, 1)" + " " * 20_000}}, "20,000 characters"),
    ],
)
def test_limits_on_text(arguments, words):
    with pytest.raises(th.DataError, match=words):
        th.fit(OLD, **arguments)


@pytest.mark.parametrize("verb", [th.fit, th.posterior])
def test_the_limit_on_a_models_size(verb):
    row = np.arange(2000)
    with pytest.raises(th.DataError, match="1,001 parameters in each of 2,000 groups"):
        verb({"y": row, "level": row % 1000, "g": row}, formula="y ~ C(level)", by="g")


def test_what_was_learnt_is_never_learnt_again_from_new_rows(tmp_path):
    for name, key in [("spread", "scale(x)"), ("linear", "C(g) levels"), ("counts", "poly(x, 2)")]:
        with pytest.raises(th.DataError, match="damaged"):
            th.load(edited(tmp_path, name, ["model", "regression", "learnt", key], DELETED)).distribution(NEW)


DELETED = object()
CODE = [
    "__import__('sys').modules.setdefault('hacked', 1)",
    "exec('import sys; sys.modules[\"hacked\"] = 1')",
    "np.sys.modules.setdefault('hacked', 1)",
    "(lambda: __import__('sys').modules.update(hacked=1))()",
    "[c for c in ().__class__.__base__.__subclasses__()]",
    "x.__class__",
    "f'{__import__(\"sys\").modules.update(hacked=1)}'",
    "9**9**9**9",
]
FRAMES = ["{}", "y ~ {}", "y ~ I({})", "y ~ {{{}}}", "{} ~ x", "y ~ C(g, {})", "y ~ bs(x, df={})", "normal({}, 1)"]
hostile = st.builds(str.format, st.sampled_from(FRAMES), st.sampled_from(CODE))
CHANGES = [
    DELETED,
    None,
    True,
    0,
    1,
    -1,
    0.5,
    1e300,
    10**12,
    10**400,
    "",
    "nan",
    "inf",
    "x",
    "gamma",
    [],
    {},
    [[]],
    [0],
]
CHANGES += [[1, 2], ["x"], {"tuple": []}, {"dict": [1]}, {"array": "x"}, {"shape": [10**9], "base64": ""}]


@cache
def places(name):
    def walk(node, place):
        children = node.items() if isinstance(node, dict) else enumerate(node[:2]) if isinstance(node, list) else ()
        return [place] + [each for step, child in children for each in walk(child, (*place, step))]

    return walk(stored(name)["model"], ("model",))


def exercise(path):
    """Whatever is wrong must be a DataError."""
    try:
        model = th.load(path)
    except th.DataError:
        return
    for use in (values, str, lambda model: model.update(NEW), lambda model: model.save(path)):
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.simplefilter("ignore", th.FitWarning)
                use(model)
        except th.DataError:
            continue


@settings(seeded, max_examples=250)
@given(data=st.data(), name=st.sampled_from([*CASES]), change=st.sampled_from(CHANGES) | hostile)
def test_an_edited_model_gives_a_clear_error_and_runs_nothing(tmp_path, undrawn, data, name, change):
    exercise(edited(tmp_path, name, data.draw(st.sampled_from(places(name))), change))
    assert "hacked" not in sys.modules


@settings(seeded, max_examples=60)
@given(code=hostile, place=st.sampled_from([("family",), ("formulas", "mean"), ("links", "mean")]))
def test_code_in_a_saved_request_is_refused(tmp_path, code, place):
    with pytest.raises(th.DataError):
        th.load(edited(tmp_path, "linear", ["model", "request", *place], code)).distribution(NEW)
    assert "hacked" not in sys.modules


@settings(seeded, max_examples=200)
@given(name=st.sampled_from([*CASES]), share=st.floats(0, 1), mask=st.integers(0, 255))
def test_a_damaged_file_is_refused_or_unharmed(tmp_path, name, share, mask):
    data = bytearray((HERE / f"{name}.json").read_bytes())
    at = int(share * (len(data) - 3))
    data[at:] = [data[at] ^ mask, *data[at + 1 :]] if mask else []
    (path := tmp_path / "damaged.json").write_bytes(data)
    try:
        th.load(path)
    except th.DataError:
        return
    assert json.loads(data) == stored(name)  # white space, or a digit beyond the precision


WORDS = [
    "x",
    "g",
    "y",
    "1",
    "0",
    "2.5",
    "1e999",
    "(",
    ")",
    ")",
    "+",
    "-",
    "*",
    ":",
    "/",
    "**",
    "~",
    ",",
    "`",
    "'a'",
    ".",
]
WORDS += ["C(", "bs(", "poly(", "log(", "I(", "scale(", "df=", "[", "]", "{", "}", "|", "None", "Sum", "\0", "\n"]
PRIOR_WORDS = ["1", "-1", "0", "1e999", "1j", "9" * 400, "[1, 2]", "[[1]]", "{1: 2}", "{}", "'a'", "None", "()", "sd=1"]
priors = st.builds(
    lambda name, words: f"{name}({', '.join(words)})",
    st.sampled_from(["normal", "gamma", "uniform", "poisson", "dirichlet", "normal_inverse_gamma", "eval"]),
    st.lists(st.sampled_from(PRIOR_WORDS), min_size=1, max_size=4),
)


@settings(seeded, max_examples=200)
@given(formula=hostile | st.lists(st.sampled_from(WORDS), max_size=7).map(lambda words: "y ~ " + " ".join(words)))
def test_any_formula_is_fitted_or_refused(formula):
    try:
        th.fit(NEW[["x", "y", "g"]], formula=formula)
    except th.DataError:
        pass
    else:
        assert not any(code in formula for code in CODE)
    assert "hacked" not in sys.modules


@settings(seeded, max_examples=150)
@given(prior=hostile | priors, is_joint=st.booleans())
def test_any_prior_is_used_or_refused(prior, is_joint):
    try:
        th.fit(NEW["y"], prior=prior if is_joint else {"mean": prior})
    except th.DataError:
        pass
    else:
        assert not any(code in prior for code in CODE)
    assert "hacked" not in sys.modules


@pytest.mark.parametrize(("old", "new"), [("1", "1.0"), ("1", "1.00"), ("True", "TRUE"), ("True", "1")])
@pytest.mark.parametrize(
    "arguments",
    [
        {"y": "y", "by": "g"},
        {"formula": "y ~ 1", "by": "g"},
        {"formula": "y ~ C(g)"},
        {"family": "categorical", "y": "g"},
    ],
    ids=str,
)
def test_an_update_does_not_split_a_label_by_its_spelling(again, old, new, arguments):
    fit = th.fit({"g": [old, old, "x", "x"], "y": [1, 2, 4, 8]}, **arguments)
    for each in (fit, again(fit)):
        with pytest.raises(th.DataError, match=f"'{old}' and '{new}'|'{new}' and '{old}'"):
            each.update({"g": [new, new], "y": [3, 5]})


def test_an_update_keeps_labels_as_written(again):
    old, new = {"g": ["1.1", "1.1", "7", "7"], "y": [1, 2, 4, 8]}, {"g": ["1.10", "007"] * 2, "y": [3, 5, 6, 9]}
    assert sorted(again(th.fit(old, y="y", by="g")).update(new)) == ["007", "1.1", "1.10", "7"]
    with pytest.raises(th.DataError, match="may be one"):
        again(th.fit(old, formula="y ~ C(g)")).update(new)
