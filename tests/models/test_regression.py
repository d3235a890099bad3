import tracemalloc
from fractions import Fraction

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from oracles import assert_is_maximum, differences, log_density, reference
from scipy import optimize, special, stats

import thetahat as th
from examples import UNIVARIATE, known, typical
from thetahat.kernels import threads

REGULAR = [name for name in UNIVARIATE if not getattr(th, name).irregular]
INVERSE = {"identity": lambda eta: eta, "log": np.exp, "logit": special.expit}


def table_of(n=300, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.normal(size=n), "z": rng.uniform(1, 3, n), "flag": rng.random(n) < 0.4})
    table = table.assign(g=rng.choice([*"abc"], n), h=rng.integers(1, 3, n), many=rng.integers(0, 15, n))
    eta = 0.3 + 0.5 * table.x - 0.2 * table.z + 0.4 * (table.g == "b")
    responses = {"y": eta + rng.normal(size=n), "count": rng.poisson(np.exp(eta) * table.z)}
    return table.assign(**responses, yes=1 * (rng.random(n) < special.expit(eta)), w=rng.integers(1, 4, n))


TABLE = table_of()


def values(mapping):
    return np.array(list(mapping.values()))


@pytest.mark.parametrize(
    "right",
    [
        "x + z",
        "0 + x",
        "x * g + flag",
        "0 + g + z",
        "g:C(h) + x:z",
        "C(many) + x:C(many)",
        "C(many):g",
        "log(z) + I(x**2) + np.exp(-z)",
        "bs(z, df=5) + center(x)",
        "poly(z, 3):g",
        "cr(z, df=4, constraints='center')",
        "C(g, contr.sum) + C(many, contr.helmert)",
        "C(g, Treatment('c')) + I(x > 0)",
        "(x + z + g)**2",
        "bs(z, df=4, include_intercept=True) + C(h, levels=[2, 1])",
    ],
)
def test_terms_are_formulaics(right):
    matrix = formulaic.model_matrix(right, TABLE).astype(float)
    fit, theirs = th.fit(TABLE, formula=f"y ~ {right}", debias=True), sm.OLS(TABLE.y, matrix).fit()
    assert list(fit.params) == [*(f"mean:{name}" for name in matrix.columns), "sd"]
    assert_allclose(values(fit.params), [*theirs.params, np.sqrt(theirs.scale)], rtol=1e-9)
    assert_allclose(values(fit.se)[:-1], theirs.bse, rtol=1e-9)
    assert_allclose([fit.loglik, fit.mse, fit.r2], [theirs.llf, theirs.mse_resid, theirs.rsquared], rtol=1e-10)
    assert_allclose(fit.distribution(TABLE[5:9]).mean(), theirs.fittedvalues[5:9], rtol=1e-9)


@pytest.mark.parametrize("debias", [False, True])
def test_the_gaussian_table_is_students(debias):
    ours, theirs = (
        th.fit(TABLE[:12], formula="y ~ x + z", debias=debias).to_frame()[:3],
        sm.OLS.from_formula("y ~ x + z", TABLE[:12]).fit(),
    )
    assert_allclose(ours[["low", "high"]], theirs.conf_int())
    assert_allclose(ours["pvalue"], theirs.pvalues)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("cov", ["model", "robust"])
def test_binary_regression(link, cov):
    family = sm.families.Binomial(
        {"logit": sm.families.links.Logit, "probit": sm.families.links.Probit, "cloglog": sm.families.links.CLogLog}[
            link
        ]()
    )
    repeated = TABLE.loc[TABLE.index.repeat(TABLE.w)]
    theirs = sm.GLM(repeated.yes, sm.add_constant(repeated[["x", "z"]]), family).fit(
        method="newton", cov_type="HC0" if cov == "robust" else "nonrobust"
    )
    fit = th.fit(TABLE, "bernoulli", formula="yes ~ x + z", link=link, cov=cov, weights="w")
    assert_allclose(values(fit.params), theirs.params, rtol=1e-7)
    assert_allclose(fit.cov, theirs.cov_params(), rtol=1e-5)


def test_exposure_and_new_rows():
    fit = th.fit(TABLE, "poisson", formula="count ~ x + g", exposure="z")
    theirs = sm.GLM.from_formula("count ~ x + g", TABLE, family=sm.families.Poisson(), exposure=TABLE.z).fit(tol=1e-12)
    assert_allclose(fit.distribution().mean(), theirs.fittedvalues, rtol=1e-8)
    row = {"x": [0.0], "g": ["a"], "z": [2.0]}
    assert fit.distribution(pl.DataFrame(row)).mean() == pytest.approx(2 * np.exp(fit.params["mean:Intercept"]))
    for change, words in (
        ({"g": ["d"]}, "g, row 0: the level 'd'"),
        ({"z": None}, "'z'"),
        ({"x": None}, "'x'"),
        ({"x": [np.nan]}, "'x', row 0"),
    ):
        with pytest.raises(th.DataError, match=words):
            fit.distribution({name: column for name, column in (row | change).items() if column})


@pytest.mark.parametrize("name", REGULAR)
def test_every_regular_family_takes_a_formula(name):
    truth, z = typical(name), np.linspace(-1, 1, 800)
    family, extra = truth.family, known(truth)
    centre = dict(
        zip(family.working, family.form.from_own(**truth.params) if family.form else truth.params.values(), strict=True)
    )
    main, link = family.main, family.working[family.main].link
    level = {"identity": float, "log": np.log, "logit": special.logit}[link](centre.pop(main))

    def at(**params):
        own = {main: INVERSE[link](params.pop(f"{main}:Intercept") + params.pop(f"{main}:z") * z)} | params
        return family(*family.form.to_own(**own), **extra) if family.form else family(**own, **extra)

    y = at(**{f"{main}:Intercept": level, f"{main}:z": 0.6}, **centre).sample(seed=5)
    fit = th.fit({"y": y, "z": z}, name, formula="y ~ z", **extra)
    assert_is_maximum(fit, lambda **params: log_density(reference(at(**params)), y).sum())
    assert abs(fit.params[f"{main}:z"] - 0.6) < 4 * fit.se[f"{main}:z"]
    assert fit.distribution().logpdf(y).sum() == pytest.approx(fit.loglik)
    assert stats.kstest(fit.residuals(), "norm").pvalue > 0.01


def test_two_formulas_with_censoring_truncation_and_weights(compiled):
    t = TABLE.assign(
        life=th.weibull(np.exp(0.3 * TABLE.z), np.exp(TABLE.x / 2)).sample(seed=0), entry=0.1 * TABLE.h
    ).query("life > entry")
    t = t.assign(failed=t.life < 2, life=t.life.clip(upper=2))
    arguments = {
        "formula": {"scale": "life ~ x", "shape": "~ z"},
        "event": "failed",
        "truncate": ("entry", None),
        "weights": "w",
    }

    def rows(**p):
        d = stats.weibull_min(
            np.exp(p["shape:Intercept"] + p["shape:z"] * t.z), scale=np.exp(p["scale:Intercept"] + p["scale:x"] * t.x)
        )
        return np.where(t.failed, d.logpdf(t.life), d.logsf(t.life)) - d.logsf(t.entry)

    fit = th.fit(t, "weibull", **arguments)
    assert_is_maximum(fit, lambda **p: t.w @ rows(**p))
    scores = (
        np.array(
            [rows(**fit.params | {n: v + 1e-6}) - rows(**fit.params | {n: v - 1e-6}) for n, v in fit.params.items()]
        )
        / 2e-6
    )
    with compiled():
        robust = th.fit(t, "weibull", cov="robust", **arguments)
    assert_allclose(robust.cov, fit.cov @ (scores * t.w.to_numpy()) @ scores.T @ fit.cov, rtol=1e-5)


@pytest.mark.parametrize(("family", "y"), [("normal", "y"), ("poisson", "count"), ("student_t", "y")])
def test_groups_equal_separate_fits(family, y):
    fits = th.fit(TABLE, family, formula=f"{y} ~ x + C(many)", by="h")
    for key, fit in fits.items():
        alone = th.fit(TABLE[TABLE.h == key], family, formula=f"{y} ~ x + C(many)")
        assert fit.status == alone.status and fit.loglik == pytest.approx(alone.loglik)
        assert_allclose(
            [values(fit.params), values(fit.se)], [values(alone.params), values(alone.se)], rtol=1e-5, atol=1e-10
        )
        assert_allclose(fits.distribution().mean()[TABLE.h == key], alone.distribution().mean(), rtol=1e-6)


def test_many_rows_on_any_number_of_threads(compiled, monkeypatch):
    table = table_of(80_000)
    theirs = sm.GLM.from_formula("count ~ C(many) + x + z", table, family=sm.families.Poisson()).fit(tol=1e-12)
    fits = []
    with compiled():
        for count in (1, 3):
            monkeypatch.setattr(threads, "count", count)
            fits.append(th.fit(table, "poisson", formula="count ~ C(many) + x + z"))
    assert fits[0].params == fits[1].params
    assert_allclose(values(fits[0].params), theirs.params, atol=1e-9)
    assert_allclose(values(fits[0].se), theirs.bse, rtol=1e-5)


def test_columns_are_not_copied_and_levels_not_expanded(compiled):
    rng = np.random.default_rng(0)
    table = {f"x{i}": rng.normal(size=400_000) for i in range(20)} | {"g": rng.integers(0, 200, 400_000)}
    table["y"] = rng.poisson(2, 400_000)
    formula = "y ~ C(g) + " + " + ".join(f"x{i}" for i in range(20))
    with compiled():
        th.fit(table, "poisson", formula=formula)
        tracemalloc.start()
        th.fit(table, "poisson", formula=formula)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.5 * 20 * 8 * 400_000


@pytest.mark.parametrize("right", ["t", "0 + g + t", "t * g", "t + I(t**2)"])
def test_timestamps_just_work(right):
    seconds = np.round(TABLE.x * 1e6)
    near, far = (
        th.fit(TABLE.assign(t=origin + seconds), "poisson", formula=f"count ~ {right}") for origin in (0, 1.7e9)
    )
    assert far.status == "converged" and far.loglik == pytest.approx(near.loglik, abs=1e-7)
    assert_allclose(far.distribution().mean(), near.distribution().mean(), rtol=1e-7)


def test_an_ill_conditioned_polynomial_keeps_its_digits():
    x = np.arange(21.0)
    noise = 1e4 * np.resize([(-1) ** i * special.comb(6, i) for i in range(7)], 21)  # orthogonal to degree 5
    fit = th.fit(
        {"x": x, "y": np.polyval([1] * 6, x) + noise}, formula="y ~ " + " + ".join(f"I(x**{i})" for i in range(1, 6))
    )
    assert sum(Fraction(v) * Fraction(a) ** 5 for v, a in zip(noise, x, strict=True)) == 0
    assert_allclose(values(fit.params)[:-1], 1, rtol=1e-12)


@pytest.mark.parametrize(
    ("change", "family", "formula", "status", "named", "kept"),
    [
        ({"yes": TABLE.yes * (TABLE.g != "c")}, "bernoulli", "yes ~ x + g", "no_maximum", "p:g[T.c]", "p:x"),
        (
            {"count": TABLE["count"] * (TABLE.many != 3)},
            "poisson",
            "count ~ x + C(many)",
            "no_maximum",
            "mean:C(many)[T.3]",
            "mean:x",
        ),
        ({"sum": TABLE.x + TABLE.z}, "normal", "y ~ x + z + sum + g", "not_identified", "mean:sum", "mean:g[T.b]"),
        ({"c": TABLE.many == 4}, "poisson", "count ~ C(many) + c + x", "not_identified", "mean:c", "mean:x"),
        ({"one": 1.0}, "poisson", "count ~ one + x", "not_identified", "mean:one", "mean:x"),
        ({"y": 1 + 2 * TABLE.many}, "normal", "y ~ many", "no_maximum", "sd", "mean:many"),
    ],
)
def test_terms_at_fault_are_named(change, family, formula, status, named, kept):
    with pytest.warns(th.FitWarning):
        fit = th.fit(TABLE.assign(**change), family, formula=formula)
    assert fit.status == status and named in fit.message and kept not in fit.message
    assert np.isfinite(fit.params[kept]) and not np.isfinite(fit.params[named])


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_complete_separation(link):
    with pytest.warns(th.FitWarning, match="debias=True"):
        assert th.fit(TABLE.assign(yes=TABLE.x > 0), "bernoulli", formula="yes ~ x", link=link).status == "no_maximum"


@pytest.mark.parametrize("separated", [False, True])
def test_firths_estimate_maximises_the_penalised_likelihood(separated):
    table = TABLE[:25].assign(yes=lambda t: 1 * (t.x > 0) if separated else t.yes)
    fit, x = (
        th.fit(table, "bernoulli", formula="yes ~ x + z", debias=True),
        sm.add_constant(table[["x", "z"]]).to_numpy(),
    )

    def information(beta):
        p = special.expit(x @ beta)
        return (x.T * p * (1 - p)) @ x

    def penalised(beta):
        return (
            stats.bernoulli.logpmf(table.yes, special.expit(x @ beta)).sum()
            + np.linalg.slogdet(information(beta))[1] / 2
        )

    assert fit.status == "converged"
    assert_allclose(differences(penalised, values(fit.params), 1e-3)[0], 0, atol=1e-7)
    assert_allclose(fit.cov, np.linalg.inv(information(values(fit.params))), rtol=1e-6)
    assert fit.loglik == pytest.approx(
        penalised(values(fit.params)) if separated else th.fit(table, "bernoulli", formula="yes ~ x + z").loglik
    )


def test_firth_adds_a_half_to_each_cell():
    fit = th.fit({"y": [0, 0, 3, 4], "g": [*"aabb"]}, "poisson", formula="y ~ 0 + g", debias=True)
    assert_allclose(np.exp(values(fit.params)), [0.5 / 2, 7.5 / 2], rtol=1e-7)


def test_a_limit_in_regression():
    table = TABLE.assign(count=stats.binom(6, special.expit(TABLE.x / 3)).rvs(random_state=0))
    fit, poisson = (th.fit(table, family, formula="count ~ x") for family in ("negative_binomial", "poisson"))
    assert fit.status == "boundary" and fit.params == pytest.approx(poisson.params | {"size": np.inf})
    assert_allclose(fit.quantile(0.9, table[:5]), poisson.quantile(0.9, table[:5]))
    assert fit.likelihood_ratio(poisson) == (0, 1, 1)


def test_a_dose_response_curve_through_zero():
    dose = np.repeat([0, 0.5, 1, 2, 4, 8, 16, 32], 5)
    curve = lambda dose, top, ec50, h: top * dose**h / (dose**h + ec50**h)  # noqa: E731
    od = th.normal(curve(dose, 2.2, 3, 1.4), 0.03 * np.exp(dose / 30)).sample(seed=0)
    text, start = "od ~ top / (1 + (ec50 / dose) ** h)", {"top": 2, "ec50": 4, "h": 1}
    fit = th.fit({"dose": dose, "od": od}, formula=text, start=start)
    assert_allclose(
        values(fit.params)[:3], optimize.curve_fit(curve, dose, od, [2, 4, 1], xtol=1e-14, ftol=1e-14)[0], rtol=1e-6
    )
    assert_is_maximum(fit, lambda sd, **p: stats.norm(curve(dose, **p), sd).logpdf(od).sum())
    fit = th.fit({"dose": dose, "od": od}, formula={"mean": text, "sd": "~ dose"}, start=start)

    def loglik(top, ec50, h, **sd):
        return stats.norm(curve(dose, top, ec50, h), np.exp(sd["sd:Intercept"] + sd["sd:dose"] * dose)).logpdf(od).sum()

    assert_is_maximum(fit, loglik)
    assert_allclose(fit.distribution({"dose": [0, fit.params["ec50"]]}).mean(), [0, fit.params["top"] / 2])


def test_a_curve_for_counts_equals_its_linear_form():
    curve = th.fit(TABLE, "poisson", formula="count ~ a * exp(b * x)", start={"a": 30, "b": -1})
    line = th.fit(TABLE, "poisson", formula="count ~ x")
    assert_allclose([np.log(curve.params["a"]), curve.params["b"]], values(line.params))


def test_likelihood_ratio():
    small, large = (th.fit(TABLE, "poisson", formula=f"count ~ {right}") for right in ("x", "x + g"))
    statistic = 2 * (large.loglik - small.loglik)
    test = large.likelihood_ratio(small)
    assert test == small.likelihood_ratio(large)
    assert test[:2] == pytest.approx((statistic, 2))
    assert np.sqrt(stats.chi2(2).isf(test.pvalue)) == pytest.approx(np.sqrt(statistic), abs=0.05)  # it is corrected
    for other, words in (
        (th.fit(TABLE, "poisson", formula="count ~ z"), "not nested"),
        (th.fit(TABLE[1:], "poisson", y="count"), "different rows"),
    ):
        with pytest.raises(th.DataError, match=words):
            large.likelihood_ratio(other)


def test_gaussian_quantile_residuals_are_standardised_ones():
    fit = th.fit(TABLE, formula="y ~ x")
    assert_allclose(fit.residuals(), (TABLE.y - fit.distribution().mean()) / fit.params["sd"], atol=1e-12)


def test_gaps_are_dropped_before_levels_and_knots_are_learnt():
    table = TABLE.copy()
    table.loc[0, ["y", "g", "z"]], table.loc[1, "x"], table.loc[2, "g"] = (np.nan, "only", 99), np.nan, None
    fit = th.fit(table, formula="y ~ x + g + bs(z, df=4)", missing="drop")
    assert fit.dropped == 3 and fit.params == pytest.approx(th.fit(TABLE[3:], formula="y ~ x + g + bs(z, df=4)").params)


def test_a_dot_and_a_transformed_response():
    table = TABLE[["z", "x", "g", "w"]].rename(columns={"x": "my x"})
    assert (
        th.fit(table, formula="log(z) ~ .", weights="w").params
        == th.fit(table, formula="~ `my x` + g", y=np.log(table.z), weights="w").params
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"formula": "y ~ xx"}, "Did you mean 'x'"),
        ({"formula": "y ~ gap"}, "Column 'gap', row 7: the value is missing"),
        ({"formula": "y ~ log(x)"}, r"log\(x\), row 1"),
        ({"formula": "y ~ x +"}, "Cannot read"),
        ({"formula": "~ x"}, "Name the response"),
        ({"formula": {"sigma": "y ~ x"}}, "Unknown parameter"),
        ({"formula": "y ~ x", "link": "logit"}, "for probabilities"),
        ({"y": "y", "link": "log"}, "without a formula"),
        ({"formula": "y ~ x", "fixed": {"mean": 0}}, "both be fixed"),
        ({"formula": "y ~ x", "family": "uniform"}, "regular likelihood"),
        ({"formula": "y ~ a * x + b", "start": {"a": 1}}, "give it a value in start"),
        ({"formula": "y ~ x", "start": {"a": 1}}, "neither in the formula"),
        ({"formula": "y ~ I(__import__('os').getpid())"}, "Unknown function"),
        ({"formula": "y ~ I(x.__class__)"}, "Unknown column"),
        ({"formula": "y ~ np.exp(x, z)"}, "takes 1 argument"),
        ({"formula": "y ~ " + " * ".join(["x"] * 30)}, "multiplies out"),
    ],
)
def test_bad_formulas(arguments, words):
    with pytest.raises(th.DataError, match=words):
        th.fit(TABLE.assign(gap=TABLE.x.where(TABLE.index != 7)), **arguments)


@pytest.mark.parametrize("right", ["t * C(many)", "C(many) + t:C(many)"])
def test_timestamps_crossed_with_many_levels(right):
    near, far = (
        th.fit(TABLE.assign(t=origin + np.round(1e3 * TABLE.z)), formula=f"y ~ {right}") for origin in (0, 1.7e9)
    )
    assert far.loglik == pytest.approx(near.loglik, abs=1e-7)
    assert_allclose(
        far.distribution(TABLE.assign(t=1.7e9)).mean(), near.distribution(TABLE.assign(t=0)).mean(), atol=1e-6
    )


def test_weights_that_sum_to_one():
    assert th.fit(TABLE, formula="y ~ x", weights=np.full(300, 1 / 300)).params == pytest.approx(
        th.fit(TABLE, formula="y ~ x").params
    )


@pytest.mark.parametrize("wild", [1e7, 1e12])
def test_one_wild_value_is_no_separation(wild):
    table = TABLE.assign(x=TABLE.x.where(TABLE.index != 5, wild), yes=TABLE.yes.where(TABLE.index != 5, 1))
    assert th.fit(table, "bernoulli", formula="yes ~ x").params == pytest.approx(
        th.fit(table.drop(5), "bernoulli", formula="yes ~ x").params
    )


def test_a_file_gives_the_frames_model(tmp_path):
    TABLE.assign(h=TABLE.h * 1.0).to_csv(tmp_path / "table.csv", index=False)
    formula = "y ~ flag + I(flag * z) + C(h, contr.treatment(2)) + cr(z, df=4)"
    filed, framed = th.fit(tmp_path / "table.csv", formula=formula), th.fit(TABLE, formula=formula)
    assert_allclose(values(filed.params), values(framed.params))
    assert_allclose(filed.distribution(TABLE).mean(), framed.distribution().mean())


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ({"y": "z"}, {"formula": "z ~ 0 + x + y"}),
        ({"formula": "z ~ a * exp(b * y)", "start": {"a": 1, "b": 0}}, {"formula": "z ~ x + y"}),
        (
            {"family": "exponential", "formula": "z ~ x"},
            {"family": "weibull", "formula": "z ~ x + y", "fixed": {"shape": 2}},
        ),
        ({"family": "poisson", "y": "count"}, {"family": "poisson", "formula": "count ~ x", "exposure": "z"}),
    ],
)
def test_fits_that_are_not_nested(small, large):
    with pytest.raises(th.DataError, match=r"nested|differ"):
        th.fit(TABLE, **large).likelihood_ratio(th.fit(TABLE, **small))


def test_bad_values_that_only_the_fit_meets():
    with pytest.raises(th.DataError, match="'x', row 3: the value inf"):
        th.fit(TABLE.assign(x=TABLE.x.where(TABLE.index != 3, np.inf)), formula="y ~ x")
    with pytest.raises(th.DataError, match="row 1 the formula gives mean = nan at the start"):
        th.fit(TABLE, formula="y ~ a + b * log(x)", start={"a": 1, "b": 1})


def test_least_squares_of_time_stamps_on_time_stamps():
    rng = np.random.default_rng(1)
    t = 1.7e9 + rng.normal(size=1000)
    y = t + rng.normal(size=1000)
    fit, line = th.fit({"t": t, "y": y}, formula="y ~ t"), np.polyfit(t - 1.7e9, y - 1.7e9, 1)
    residuals = y - 1.7e9 - np.polyval(line, t - 1.7e9)
    assert (fit.params["mean:t"], fit.params["sd"]) == pytest.approx((line[0], residuals.std()), 1e-12)


@pytest.mark.parametrize(
    ("family", "formula", "arguments", "message"),
    [
        ("normal", "log(y) ~ x", {"truncate": (None, 9)}, r"scale of log\(y\) or of its column"),
        ("normal", "log(y) ~ x", {"upper": "y"}, r"scale of log\(y\) or of its column"),
        ("normal", "y ~ x", {"fixed": {"mean:x": 1}}, "not the coefficients"),
        ("gamma", "y ~ x", {"fixed": {"scale": 5}}, "has the parameters mean, shape"),
    ],
)
def test_arguments_that_a_formula_leaves_without_one_meaning(family, formula, arguments, message):
    with pytest.raises(th.DataError, match=message):
        th.fit({"x": [1, 2, 3, 4], "y": [2, 3, 5, 8]}, family, formula=formula, **arguments)


def test_a_table_of_one_column_gives_each_row_its_own_value():
    frame = pd.DataFrame({"x": [1, 2, 3, 4], "y": [2, 3, 5, 8]})
    predicted = th.fit(frame, formula="y ~ x").predict(frame)
    for method in (predicted.pvalue, predicted.logpdf, predicted.cdf):
        np.testing.assert_array_equal(method(frame[["y"]]), method(frame["y"]), strict=True)


def test_residuals_are_independent_of_data_drawn_with_the_default_seed():
    life = th.weibull(2, 1).sample(2000, seed=0)
    residuals = th.fit(np.minimum(life, 0.6), "weibull", event=life < 0.6).residuals()
    assert stats.kstest(residuals, "norm").pvalue > 0.01


def test_robust_fits_have_no_likelihood_ratio():
    table = {"x": [1, 2, 3, 4], "k": [2, 30, 5, 8]}
    small, large = (th.fit(table, "poisson", formula=formula, cov="robust") for formula in ("k ~ 1", "k ~ x"))
    with pytest.raises(th.DataError, match="trusts the family"):
        large.likelihood_ratio(small)
    with pytest.raises(th.DataError, match="no meaning with a formula"):
        large.table([0.9])
