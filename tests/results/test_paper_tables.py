"""Estimates, errors and p-values of intervals; contrasts; tests of terms; ratios; and the hint on robust errors."""

import json
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

import thetahat as th
from thetahat.cli import main

ROWS = 80
RIGHT = "~ x * g + z"
BETWEEN = {"mean:g[T.c]": 1, "mean:g[T.b]": -1}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, z, noise, other = rng.normal(size=(4, ROWS))
    lot = np.arange(ROWS) // 5
    y = 0.3 * x + noise + 0.7 * rng.normal(size=ROWS)[lot]
    labels = {name: rng.choice([*levels], ROWS) for name, levels in {"g": "abc", "h": "uv", "label": "pqr"}.items()}
    responses = {"y": y, "y2": y + other, "t": np.exp(y), "k": rng.poisson(np.exp(1 + 0.2 * x)), "won": y > 0}
    return pd.DataFrame({"x": x, "z": z, "lot": lot, "mixed": y + 9 * (other > 0)} | labels | responses)


MODELS = {
    "gamma": ("gamma", {"formula": "t ~ x + z"}),
    "laplace": ("laplace", {"formula": "y ~ x + z"}),
    "robust": ("poisson", {"formula": "k ~ x + z", "cov": "robust"}),
    "cluster": ("poisson", {"formula": "k ~ x + z", "cluster": "lot"}),
    "softmax": ("categorical", {"formula": "label ~ x + z"}),
    "mixture": ("mixture(normal, 2)", {"formula": "mixed ~ x + z"}),
    "effects": ("normal", {"formula": "y ~ x + z + (1 | lot)"}),
    "smooth": ("normal", {"formula": "y ~ x + z + s(y2)"}),
    "responses": ("multivariate_normal", {"formula": "y + y2 ~ x + z"}),
}


@pytest.mark.parametrize(("family", "arguments"), MODELS.values(), ids=MODELS)
def test_intervals_contrasts_and_terms_agree_with_the_table(table, family, arguments):
    fit = th.fit(table, family, **arguments)
    x, z = (next(name for name in fit.params if name.endswith(f":{term}")) for term in "xz")
    row, interval = fit.to_frame(level=0.9).set_index("parameter").loc[x], fit.interval(x, 0.9)
    found = [interval.estimate, interval.se, *interval, interval.pvalue()]
    assert found == pytest.approx(row[["estimate", "se", "low", "high", "pvalue"]].tolist(), rel=1e-4)
    assert interval.pvalue(1e-12) == pytest.approx(row.pvalue, rel=1e-3)  # by inverting the interval
    assert [*fit.contrast({x: -2}, 0.9)] == pytest.approx([-2 * row.high, -2 * row.low], rel=1e-4)

    weights = np.array([(name == x) - (name == z) for name in fit.params])
    contrast = fit.contrast({x: 1, z: -1}, 0.9)
    assert contrast.estimate == pytest.approx(fit.params[x] - fit.params[z])
    assert contrast.se**2 == pytest.approx(weights @ fit.cov[: len(weights), : len(weights)] @ weights)
    assert contrast.pvalue(contrast.high) == pytest.approx(0.1, rel=1e-3)
    assert contrast.pvalue() == pytest.approx(contrast.pvalue(1e-12), rel=1e-3)

    term = fit.term_tests().iloc[0]
    if term.df == 1:
        assert term.pvalue == pytest.approx(row.pvalue)
    else:
        smaller = th.fit(table, family, formula=arguments["formula"].replace("x + ", ""))
        assert term.pvalue == pytest.approx(fit.likelihood_ratio(smaller).pvalue)


@pytest.mark.parametrize(("side", "alternative"), [("both", "two-sided"), ("lower", "greater"), ("upper", "less")])
def test_pvalues_are_those_of_the_exact_tests(table, side, alternative):
    values = np.array([-0.3, 0, 0.4, 1.5, 50])  # the last two lie beyond every level that a float can hold
    expected = [stats.ttest_1samp(table.y, value, alternative=alternative).pvalue for value in values]
    assert th.fit(table.y).interval("mean", side=side).pvalue(values) == pytest.approx(expected, rel=1e-4, abs=0)


def test_a_share_has_the_binomial_tail():
    interval = th.fit([1] * 3 + [0] * 17, "bernoulli").interval("p")
    assert interval.pvalue([0.5, 0.16]) == pytest.approx([2 * stats.binom.cdf(3, 20, 0.5), 1], rel=1e-3)


def test_a_function_has_the_delta_methods_error_at_each_row(table):
    peer = smf.glm("k ~ x", table, family=sm.families.Poisson()).fit().get_prediction(table[:5])
    interval = th.fit(table, "poisson", formula="k ~ x").interval(lambda d: d.mean(), rows=table[:5], method="wald")
    assert interval.estimate == pytest.approx(peer.predicted_mean)
    assert interval.se == pytest.approx(peer.se_mean, rel=1e-4)
    assert interval.pvalue(2.5) == pytest.approx(2 * stats.norm.sf(abs(peer.predicted_mean - 2.5) / peer.se_mean), 1e-3)


def test_a_function_under_random_effects_has_the_error_of_its_coefficients(table):
    fit = th.fit(table, formula="y ~ x + (1 | lot)", debias=True)
    assert fit.interval(lambda d: d.mean(), rows={"x": [0]}).se == pytest.approx([fit.se["mean:Intercept"]], rel=1e-3)


def test_a_posterior_has_its_moments_and_tails():
    posterior, law = th.posterior([2, 4, 3], "poisson", prior={"mean": "gamma(1, 1)"}), stats.gamma(10, scale=1 / 4)
    interval = posterior.interval(lambda d: 2 * d.mean())
    assert (interval.estimate, interval.se) == pytest.approx((2 * law.mean(), 2 * law.std()), rel=1e-4)
    assert interval.pvalue(3) == pytest.approx(2 * law.cdf(1.5), rel=1e-4)


def test_a_bootstrap_claims_no_smaller_pvalue_than_it_can_show(table):
    assert th.fit(table.y).interval("mean", method="bootstrap").pvalue(9) == pytest.approx(0.001)


def test_a_comparisons_pvalue_allows_for_the_other_families(table):
    interval = th.compare(table, ["gamma", "weibull"], y="t", by="h").interval(lambda d: d.quantile(0.9))
    assert interval.pvalue(interval.high) == pytest.approx([0.05, 0.05], rel=1e-3)


def test_an_interval_is_still_a_pair_that_pickles_without_its_fit(table):
    interval = th.fit(table.y).interval(lambda d: d.mean())
    assert interval.estimate == pytest.approx(table.y.mean())
    copy = pickle.loads(pickle.dumps(interval))
    assert (copy, copy.method, copy.estimate) == ((interval.low, interval.high), "exact", interval.estimate)
    with pytest.raises(th.DataError, match="lost its fit"):
        copy.pvalue()


def test_an_interval_is_of_the_function_as_it_was(table):
    fit, shifts = th.fit(table.y), [0.0]
    intervals = [fit.interval(lambda d: d.quantile(p)) for p in (0.1, 0.9)]  # noqa: B023
    assert [each.estimate for each in intervals] == pytest.approx(fit.quantile([0.1, 0.9]))
    shifted = fit.interval(lambda d: d.mean() + shifts[0])
    shifts[0] = 1
    with pytest.raises(th.DataError, match="have changed"):
        shifted.pvalue()


def test_a_gaussian_has_the_classical_contrasts_and_analysis_of_variance(table):
    fit, peer = th.fit(table, formula=f"y {RIGHT}"), smf.ols(f"y {RIGHT}", table).fit()
    expected = peer.t_test("g[T.c] - g[T.b] = 0")
    for each in (fit, fit.without_data()):
        assert [*each.contrast(BETWEEN), each.contrast(BETWEEN).pvalue()] == pytest.approx(
            [*expected.conf_int()[0], expected.pvalue.item()]
        )
        squares = sm.stats.anova_lm(peer, typ=2).loc[["x", "g", "z", "x:g"], ["df", "F", "PR(>F)"]]
        assert each.term_tests()[["df", "statistic", "pvalue"]].to_numpy() == pytest.approx(squares.to_numpy())


def test_a_contrast_is_a_coefficient_under_another_baseline(table):
    ratio = th.fit(table, "poisson", formula="k ~ x + g").contrast(BETWEEN, exponentiate=True)
    recoded = th.fit(table.replace({"g": {"a": "z"}}), "poisson", formula="k ~ x + g").interval("mean:g[T.c]")
    assert [*ratio, ratio.pvalue(1)] == pytest.approx([*np.exp(recoded), recoded.pvalue()], rel=1e-4)


def test_terms_are_tested_without_the_interactions_that_contain_them(table):
    def deviance(right):
        return smf.glm(f"k ~ {right}", table, family=sm.families.Poisson()).fit().deviance

    tests = th.fit(table, "poisson", formula=f"k {RIGHT}").term_tests().set_index("term")
    additive = deviance("x + g + z")
    expected = [deviance("g + z") - additive, deviance("x + z") - additive, additive - deviance("x * g + z")]
    assert tests.statistic[["mean:x", "mean:g", "mean:x:g"]].tolist() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("arguments", [{}, {"cov": "robust"}, {"cluster": "lot"}])
def test_terms_depend_on_no_origin_or_baseline(table, arguments):
    moved = table.assign(x=2000 + 3 * table.x).replace({"g": {"a": "z:x]"}})
    first, second = (th.fit(each, "poisson", formula=f"k {RIGHT}", **arguments).term_tests() for each in (table, moved))
    assert second.pvalue.tolist() == pytest.approx(first.pvalue.tolist(), rel=1e-3)


@pytest.mark.parametrize(
    ("family", "formula", "twin"),
    [
        ("poisson", "k ~ g + x + offset(log(t))", {"formula": "k ~ g + x", "exposure": "t"}),
        ("logistic", "y ~ g + x + offset(z)", {"formula": "I(y - z) ~ g + x"}),
    ],
)
def test_terms_beside_an_offset(table, family, formula, twin):
    found, expected = th.fit(table, family, formula=formula).term_tests(), th.fit(table, family, **twin).term_tests()
    assert found.pvalue.tolist() == pytest.approx(expected.pvalue.tolist(), rel=1e-4, abs=0)


def test_each_group_has_its_own_terms_and_ratios(table):
    fits = th.fit(table, "poisson", formula="k ~ x + g", by="h")
    alone = th.fit(table[table.h == "v"], "poisson", formula="k ~ x + g")
    assert fits.term_tests().query("h == 'v'").pvalue.tolist() == pytest.approx(
        alone.term_tests().pvalue.tolist(), 1e-4
    )
    ends = fits.to_frame(level=0.8, exponentiate=True).iloc[1][["low(exp(mean:x))", "high(exp(mean:x))"]]
    assert ends.tolist() == pytest.approx(np.exp(alone.interval("mean:x", 0.8)), rel=1e-5)


def test_a_smooth_that_bends_is_found(table):
    tests = th.fit(table.assign(y=table.y + table.z**2), formula="y ~ s(z)").term_tests()
    assert tests.pvalue.item() < 1e-4


def test_groups_of_gaussians_have_welchs_test(table):
    peer = stats.ttest_ind(table.y[table.h == "v"], table.y[table.h == "u"], equal_var=False)
    difference = th.fit(table, y="y", by="h").contrast({"v": 1, "u": -1}, "mean")
    assert [*difference, difference.pvalue()] == pytest.approx([*peer.confidence_interval(), peer.pvalue], rel=1e-4)


def test_groups_of_shares_have_newcombes_interval_and_a_ratio_that_agrees():
    fits = th.fit({"won": [0, 9], "of": [40, 50], "arm": [*"ab"]}, "binomial", y="won", trials="of", by="arm")
    (_, b_low), (a_high, b_high) = proportion_confint([0, 9], [40, 50], method="beta")
    difference, ratio = (fits.contrast({"b": 1, "a": -1}, "p", ratio=each) for each in (False, True))
    assert [*difference] == pytest.approx([0.18 - np.hypot(0.18 - b_low, a_high), b_high])
    assert ratio.high == np.inf
    assert ratio.pvalue(1) == pytest.approx(difference.pvalue(), rel=1e-3)


@pytest.mark.parametrize(("family", "response"), [("lognormal", "t"), ("normal", "log(t)"), ("bernoulli", "won")])
def test_only_coefficients_of_logarithms_become_ratios(table, family, response):
    fit = th.fit(table, family, formula=f"{response} ~ x")
    plain, ratios = fit.to_frame(), fit.to_frame(exponentiate=True)
    ends = ["estimate", "low", "high"]
    assert ratios[ends][:2].to_numpy() == pytest.approx(np.exp(plain[ends][:2].to_numpy()))
    assert ratios.se[1] == pytest.approx(ratios.estimate[1] * plain.se[1])
    assert ratios[2:].equals(plain[2:])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: th.fit(t, formula="y ~ x").to_frame(exponentiate=True), "logarithmic scale"),
        (lambda t: th.fit(t, formula="y ~ x").contrast({"sd": 1}), "sd is not one"),
        (lambda t: th.fit(t, formula="y ~ x").contrast({"mean:xx": 1}), "mean:x"),
        (lambda t: th.fit(t, formula="y ~ x").contrast({"mean:x": 0}), "not 0"),
        (lambda t: th.fit(t, formula="y ~ x", prior={"mean:x": "normal(0, 1)"}).term_tests(), "with a prior"),
        (lambda t: th.fit(t, formula="y ~ x", cov="robust").without_data().term_tests(), "robust test"),
        (lambda t: th.fit(t.y).term_tests(), "no terms"),
        (lambda t: th.fit(t.y).interval("mean").pvalue(np.nan), "finite"),
        (lambda t: th.fit(t, y="y", by="h", cluster="lot").contrast({"u": 1, "v": -1}, "mean"), "independent"),
        (lambda t: th.fit(t, y="y", by="h").contrast({"u": 1, "w": -1}, "mean"), "group"),
    ],
)
def test_refusals(table, call, message):
    with pytest.raises(th.DataError, match=message):
        call(table)


@pytest.mark.parametrize("rows", [200, 20_000])
def test_the_printout_hints_at_robust_errors_only_where_they_are_larger(rows):
    rng = np.random.default_rng(1)
    x = rng.normal(size=rows)
    mean = np.exp(2 + 0.3 * x)
    printed = [
        " ".join(str(th.fit({"x": x, "y": rng.poisson(each)}, "poisson", formula="y ~ x")).split())
        for each in (mean, mean * rng.gamma(2, 0.5, rows))
    ]
    assert ['cov="robust"' in text for text in printed] == [False, True]


def test_the_command_line(table, tmp_path, monkeypatch, capsys):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["thetahat", "fit", str(tmp_path / "rows.csv"), "--family", "poisson", *words])
        with pytest.raises(SystemExit, match="0"):
            main()
        return capsys.readouterr().out

    table.to_csv(tmp_path / "rows.csv", index=False)
    fit = th.fit(table, "poisson", formula="k ~ x + g")
    words = ["--formula", "k ~ x + g", "--exponentiate", "--term-tests"]
    words += [f"--contrast={name}={weight}" for name, weight in BETWEEN.items()]
    assert all(part in run(*words) for part in ("exp(mean:x)", "likelihood ratio", "exp(contrast)"))
    record = json.loads(run(*words, "--json"))
    assert record["ratios"][1]["estimate"] == pytest.approx(np.exp(fit.params["mean:x"]))
    assert [row["pvalue"] for row in record["term_tests"]] == pytest.approx(fit.term_tests().pvalue.tolist())
    assert record["contrasts"][0]["pvalue"] == pytest.approx(fit.contrast(BETWEEN).pvalue())
    by_group = json.loads(run("--y", "k", "--by", "h", "--contrast", "v=1", "--contrast", "u=-1", "--json"))
    assert by_group["contrasts"][0]["estimate"] == pytest.approx(table.groupby("h").k.mean().diff().iloc[1])


@pytest.mark.parametrize("value", [0, -1, [1, 0]])
def test_a_ratio_is_not_tested_against_a_value_that_it_cannot_have(value):
    fit = th.fit({"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson", formula="y ~ x")
    with pytest.raises(th.DataError, match=r"pvalue\(1\)"):
        fit.contrast({"mean:x": 1}, exponentiate=True).pvalue(value)
