"""Smooths, ridge and lasso, against mgcv, dense algebra and the conditions that their modes must meet."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import thetahat as th

NEW = {"x": [0.1, 0.5, 0.9], "z": [0.2, 0.4, 0.9], "g": ["a", "b", "b"]}


def curved(n=200):
    rng = np.random.default_rng(1)
    x, z = rng.random((2, n))
    f, g = np.sin(6 * x) + z**2, rng.choice(["a", "b"], n)
    return pd.DataFrame({"x": x, "z": z, "g": g, "y": f + rng.normal(0, 0.3, n), "count": rng.poisson(np.exp(1 + f))})


def many_columns(n, p, seed=2):
    """Return a table whose columns have different units, the standardised matrix, and the columns' sds."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
    eta = x[:, :3] @ [0.8, -0.5, 0.3]
    x = x * rng.lognormal(0, 2, p) + rng.normal(0, 10, p)
    table = pd.DataFrame(x).add_prefix("x").assign(y=eta + rng.normal(size=n))
    return table, (x - x.mean(axis=0)) / x.std(axis=0), x.std(axis=0)


def slopes(fit):
    return np.array([value for name, value in fit.params.items() if ":x" in name])


# From mgcv 1.8-41 by REML, with bs="cr", or bs="cc" on the same knots: the edf, the sd, and the means at NEW.
MGCV = {
    "y ~ s(x, k=12) + s(z, k=8)": ([7.163725, 2.386127], 0.3327002, [0.5791579, 0.3593243, -0.0309197]),
    "y ~ g + s(x, by=g, k=10)": ([5.432474, 5.700381], 0.4300790, [0.8420901, 0.5838363, -0.6493080]),
    "y ~ s(x, period=1, k=10)": ([5.606857], 0.4321323, [0.7737263, 0.5513512, -0.5671225]),
}


@pytest.mark.parametrize("formula", MGCV)
def test_gaussian_smooths_are_mgcvs(formula):
    fit, (edf, sd, means) = th.fit(curved(), formula=formula), MGCV[formula]
    assert [*fit.edf.values()] == pytest.approx(edf, abs=1e-5)
    assert fit.params["sd"] == pytest.approx(sd, abs=1e-6)
    assert fit.distribution(NEW).mean() == pytest.approx(means, abs=1e-6)


def test_a_poisson_smooth_is_near_mgcvs_which_also_moves_the_weights():
    fit = th.fit(curved(), "poisson", formula="count ~ s(x, k=12) + z")
    assert fit.edf["mean:s(x)"] == pytest.approx(6.2757, abs=0.02)
    assert fit.distribution(NEW).mean() == pytest.approx([5.44436, 3.86838, 2.24136], rel=1e-3)
    assert fit.aic == pytest.approx(2 * (2 + fit.edf["mean:s(x)"]) - 2 * fit.loglik)
    assert fit.loglik == pytest.approx(fit.distribution().logpdf(curved()["count"]).sum())


def test_a_straight_line_stays_one_and_keeps_a_band():
    rows = curved(60)
    noise = np.tile([0.3, -0.3], 30)[np.argsort(np.argsort(rows["x"]))]
    rows["y"] = 2 * rows["x"] + noise
    fit, line = th.fit(rows, formula="y ~ s(x)"), th.fit(rows, formula="y ~ x", debias=True)
    assert fit.edf == {"mean:s(x)": 1}
    assert fit.params["sd"] == pytest.approx(line.params["sd"])
    assert fit.distribution(NEW).mean() == pytest.approx(line.distribution(NEW).mean())
    assert fit.smooths(at=[rows["x"].mean()])["se"][0] > 0.01  # the curve might bend, though it seems not to


@pytest.mark.parametrize(
    ("family", "arguments"),
    [
        ("normal", {"formula": "y ~ s(x, k=9) + z", "prior": "ridge"}),
        ("normal", {"formula": "y ~ x + z + g", "prior": "lasso"}),
        ("normal", {"formula": {"mean": "y ~ s(x, k=9)", "sd": "~ s(z, k=5)"}}),
    ],
)
def test_units_and_weights_change_nothing_else(family, arguments):
    rows = curved(80).assign(w=np.arange(80) % 3)
    fit = th.fit(rows, family, weights="w", **arguments)
    repeated = rows.loc[rows.index.repeat(rows["w"])].assign(x=lambda r: 2e3 + 40 * r.x, y=lambda r: 7 - 1e4 * r.y)
    other = th.fit(repeated, family, **arguments)
    assert [*other.edf.values()] == pytest.approx([*fit.edf.values()], abs=1e-3)
    moved = other.predict(NEW | {"x": 2e3 + 40 * np.array(NEW["x"])})
    assert (7 - moved.quantile(0.1)) / 1e4 == pytest.approx(fit.predict(NEW).quantile(0.9), abs=1e-3)


def test_groups_are_fitted_as_if_alone():
    rows = curved().assign(x=np.tile(np.linspace(0, 1, 100), 2), g=np.repeat(["a", "b"], 100))
    rows["y"] += 2 * np.sin(5 * rows["x"])
    fits = th.fit(rows, formula="y ~ s(x, k=8)", by="g")
    alone = th.fit(rows[100:], formula="y ~ s(x, k=8)")
    assert fits.edf["mean:s(x)"][1] == pytest.approx(alone.edf["mean:s(x)"], abs=1e-4)
    assert fits.smooths().query("g == 'b'")["high"].tolist() == pytest.approx(alone.smooths()["high"], abs=1e-4)
    assert "edf(mean:s(x))" in repr(fits)


def test_a_cycle_closes_and_a_plain_smooth_goes_on_straight():
    cycle = th.fit(curved(), formula="y ~ s(x, period=1)").smooths(at=[0.2, 1.2, -2.8])
    assert cycle["estimate"].tolist() == pytest.approx([cycle["estimate"][0]] * 3)
    beyond = th.fit(curved(), formula="y ~ s(x)").smooths(at=[2, 3, 4])
    assert np.diff(beyond["estimate"], 2)[0] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_a_smooth_sd_does_not_dive_at_lone_rows(seed):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, 100))
    truth = th.normal(np.sin(2 * x), np.exp(np.sin(2 * x) / 2 - 1))
    rows = {"x": x, "z": z, "y": truth.sample(seed=rng)}
    fit = th.fit(rows, formula={"mean": "y ~ s(x) + s(z)", "sd": "~ s(x) + s(z)"})
    assert np.sqrt(np.mean(np.log(fit.distribution().params["sd"] / truth.params["sd"]) ** 2)) < 0.4


def test_a_limiting_family_learns_its_own_smooth():
    rows = curved().assign(count=lambda r: np.round(np.exp(2 + np.sin(6 * r.x))))
    fit, poisson = (th.fit(rows, family, formula="count ~ s(x, k=8)") for family in ("negative_binomial", "poisson"))
    assert (fit.status, fit.params["size"]) == ("boundary", np.inf)
    assert fit.edf == pytest.approx(poisson.edf)
    assert fit.predict(NEW).mean() == pytest.approx(poisson.predict(NEW).mean())


def test_a_ridge_maximizes_the_dense_restricted_likelihood():
    table, x, sds = many_columns(60, 12)
    y, n = table["y"].to_numpy() - table["y"].mean(), 60

    def criterion(log_strength):
        cov = np.eye(n) + x @ x.T / np.exp(log_strength)
        return (n - 1) * np.log(y @ np.linalg.solve(cov, y)) + np.linalg.slogdet(cov)[1]

    strength = np.exp(optimize.minimize_scalar(criterion, (0, 3), tol=1e-10).x)
    gain = np.linalg.solve(x.T @ x + strength * np.eye(12), x.T)
    fit = th.fit(table, formula="y ~ .", prior={"mean:*": "ridge"})
    assert slopes(fit) * sds == pytest.approx(gain @ y, abs=1e-6)
    assert fit.edf["mean:*"] == pytest.approx(np.trace(gain @ x), abs=1e-5)
    assert f"{fit.params['sd'] / np.sqrt(strength):.3g}" in repr(fit)


@pytest.mark.parametrize(("family", "n", "p"), [("normal", 80, 15), ("normal", 40, 90), ("bernoulli", 200, 15)])
def test_a_lasso_meets_the_conditions_of_its_mode(family, n, p):
    table, x, _ = many_columns(n, p)
    if family == "bernoulli":
        table["y"] = 1 * (table["y"] > 0)
    fit = th.fit(table, family, formula="y ~ .", prior="lasso")
    scores, found = (table["y"] - fit.distribution().mean()).to_numpy() @ x, slopes(fit)
    is_chosen, threshold = found != 0, abs(scores).max()
    assert is_chosen[:2].all()
    assert [*fit.edf.values()] == [is_chosen.sum()]
    assert is_chosen.sum() < 0.7 * p
    assert scores[is_chosen] == pytest.approx(threshold * np.sign(found[is_chosen]), rel=1e-3)


def test_a_pattern_shrinks_only_its_own_coefficients():
    table, x, _ = many_columns(60, 12)
    fit = th.fit(table, formula="y ~ .", prior={"mean:x1*": "ridge"})
    scores = (table["y"] - fit.distribution().mean()).to_numpy() @ x
    assert np.flatnonzero(abs(scores) > 1e-6).tolist() == [1, 10, 11]


@pytest.mark.parametrize("prior", ["ridge", "lasso"])
def test_separable_labels_and_exact_fits_have_estimates(prior):
    table, x, _ = many_columns(45, 4)
    labels = np.array(["a", "b", "c"])[np.digitize(x[:, 0], [-0.5, 0.5])]
    fit = th.fit(table.assign(y=labels), "categorical", formula="y ~ .", prior=prior)
    assert fit.status == "converged"
    assert -0.4 < fit.predict(table).logpdf(labels).mean() < -0.01
    exact = th.fit(table.assign(y=x[:, 0] - x[:, 1]), formula="y ~ .", prior=prior)
    assert exact.status == "boundary"
    assert exact.distribution().mean() == pytest.approx(x[:, 0] - x[:, 1], abs=1e-4)


def test_a_ridge_on_labels_does_not_depend_on_which_is_first():
    table, x, _ = many_columns(90, 5)
    codes = np.digitize(table["y"] + x[:, 3], [-1, 0, 1])
    fit, reversed_fit = (
        th.fit(table.assign(y=y), "categorical", formula="y ~ .", prior="ridge") for y in (codes, -codes)
    )
    assert reversed_fit.distribution().p[:, ::-1] == pytest.approx(fit.distribution().p, abs=1e-5)
    assert reversed_fit.aic == pytest.approx(fit.aic, abs=1e-3)


@pytest.mark.parametrize("levels", [4, 30])
@pytest.mark.parametrize("family", ["normal", "categorical"])
def test_a_ridge_on_a_factor_does_not_depend_on_its_baseline(family, levels):
    rng = np.random.default_rng(3)
    codes, x = rng.integers(0, levels, 200) * (rng.random(200) < 0.8), rng.normal(size=200)
    y = np.digitize(x + rng.normal(size=levels)[codes] + rng.normal(size=200), [-1, 1])
    fit, other = (
        th.fit({"x": x, "g": g, "y": y}, family, formula="y ~ x + C(g)", prior="ridge") for g in (codes, -codes)
    )
    assert other.distribution().logpdf(y) == pytest.approx(fit.distribution().logpdf(y), abs=1e-4)


def test_a_ridge_on_one_factor_is_its_random_effect():
    rng = np.random.default_rng(4)
    rows = {"g": (g := rng.integers(0, 12, 100)), "y": rng.normal(size=12)[g] + rng.normal(size=100)}
    ridge, mixed = th.fit(rows, formula="y ~ C(g)", prior="ridge"), th.fit(rows, formula="y ~ (1 | g)", debias=True)
    assert ridge.distribution().mean() == pytest.approx(mixed.distribution().mean(), abs=1e-5)


@pytest.mark.parametrize("family", ["normal", "categorical"])
def test_weights_are_repeats_also_with_more_columns_than_rows(family):
    rng = np.random.default_rng(5)
    table = pd.DataFrame(rng.random((15, 30))).add_prefix("x").assign(y=rng.integers(0, 3, 15))
    weights = rng.integers(0, 5, 15)
    fit = th.fit(table, family, formula="y ~ .", prior="ridge", weights=weights)
    repeated = th.fit(table.loc[table.index.repeat(weights)], family, formula="y ~ .", prior="ridge")
    assert slopes(fit) == pytest.approx(slopes(repeated), abs=1e-6)
    assert fit.edf == pytest.approx(repeated.edf, abs=1e-4)


def test_a_group_that_is_too_small_fails_alone():
    with pytest.warns(th.FitWarning, match="use up all the rows"):
        fits = th.fit(curved(40).assign(g=np.arange(40) < 2), formula="y ~ s(x)", by="g")
    assert fits.status.tolist() == ["converged", "no_maximum"]


def test_a_logistic_ridge_is_the_mode_under_the_prior_that_it_learnt():
    table, x, sds = many_columns(150, 10)
    table["y"] = 1 * (table["y"] > 0)
    fit = th.fit(table, "bernoulli", formula="y ~ .", prior="ridge")
    found, edf = slopes(fit) * sds, fit.edf["p:*"]
    eta = fit.params["p:Intercept"] + table.drop(columns="y").to_numpy() @ slopes(fit)
    variance = found @ found / edf  # REML's, by Schall's equation
    assert (table["y"] - special.expit(eta)).to_numpy() @ x == pytest.approx(found / variance, rel=1e-3, abs=1e-4)


def test_smooths_go_with_random_effects():
    rng = np.random.default_rng(0)
    rows = curved().assign(lot=np.arange(200) % 10)
    rows["y"] += rng.normal(0, 30, 10)[rows["lot"]]  # so wide that they are as good as fixed
    mixed = th.fit(rows, formula="y ~ s(x, k=10) + (1 | lot)", debias=True)
    fixed = th.fit(rows, formula="y ~ s(x, k=10) + C(lot)")
    assert mixed.edf["mean:s(x)"] == pytest.approx(fixed.edf["mean:s(x)"], abs=0.01)
    assert mixed.smooths()["estimate"].tolist() == pytest.approx(fixed.smooths()["estimate"], abs=1e-3)


@pytest.mark.parametrize(
    "arguments", [{"formula": "y ~ s(x, by=g) + s(z, period=1)"}, {"formula": "y ~ x + z + g", "prior": "lasso"}]
)
def test_a_saved_fit_prints_and_predicts_the_same(arguments, tmp_path):
    fit = th.fit(curved(), **arguments)
    fit.save(tmp_path / "fit.json")
    loaded = th.load(tmp_path / "fit.json")
    assert (repr(loaded), loaded.edf) == (repr(fit), fit.edf)
    assert loaded.predict(NEW).quantile(0.9) == pytest.approx(fit.predict(NEW).quantile(0.9))


def test_the_printout_and_the_plot_show_the_curves_and_not_their_coefficients():
    fit = th.fit(curved(), formula="y ~ s(x) + s(z, by=g, k=5)")
    assert "s(x).1" not in repr(fit)
    assert f"{fit.edf['mean:s(x)']:.2f}" in repr(fit)
    first, second = fit.plot("smooths").axes
    x, curve = first.lines[1].get_data()
    assert curve == pytest.approx(fit.smooths(at=x).query("term == 'mean:s(x)'")["estimate"])
    assert len(second.lines) == 3


@pytest.mark.parametrize(
    ("family", "formula", "status", "words"),
    [
        ("normal", "y ~ s(x) + z + I(2 * z)", "not_identified", "mean:z"),
        ("bernoulli", "I(x > 0.5) ~ s(x)", "no_maximum", "separate"),
    ],
)
def test_a_failure_is_named(family, formula, status, words):
    with pytest.warns(th.FitWarning, match=words):
        fit = th.fit(curved(), family, formula=formula)
    assert fit.status == status
    assert status in repr(fit)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"formula": "y ~ s(g)"}, "column of numbers"),
        ({"formula": "y ~ s(x, z)"}, "one covariate"),
        ({"formula": "y ~ s(x):g"}, "by=z"),
        ({"formula": "y ~ s(x, k=2)"}, "number of knots"),
        ({"formula": "y ~ s(x)", "cov": "robust"}, "robust"),
        ({"formula": "y ~ s(x) + z", "prior": "lasso"}, "does not combine"),
        ({"formula": "y ~ s(x) + z", "prior": {"mean:z": "laplace(0, 1)"}}, "kink"),
        ({"formula": "y ~ x", "prior": {"mean:w*": "ridge"}}, "matches no coefficient"),
        ({"y": "y", "prior": "ridge"}, "linear formula"),
        ({"formula": "y + z ~ s(x)", "family": "multivariate_normal"}, "one response"),
    ],
)
def test_what_has_no_meaning_is_refused(arguments, words):
    with pytest.raises(th.DataError, match=words):
        th.fit(curved(), **arguments)


def test_the_command_line_takes_a_learnt_prior_by_pattern(tmp_path):
    curved().to_csv(path := tmp_path / "rows.csv", index=False)
    flags = ["--formula", "y ~ s(x) + z + g", "--prior", "mean:*=ridge", "--json"]
    ran = subprocess.run([sys.executable, "-m", "thetahat", "fit", path, *flags], capture_output=True, check=True)
    fit = th.fit(curved(), formula="y ~ s(x) + z + g", prior="ridge")
    assert json.loads(ran.stdout)["edf"] == pytest.approx(fit.edf, abs=1e-4)


@pytest.mark.parametrize("fixed", [{"df": 1}, {"df": 4}, {}])
@pytest.mark.parametrize(("seed", "rows", "columns", "noise"), [(0, 60, 2, 0.5), (4, 100, 8, 0.1)])
def test_a_lasso_under_heavy_tails_keeps_strong_columns_and_the_tails(fixed, seed, rows, columns, noise):
    """Without the columns the values have light tails, and the t's curvature in them is small."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(-2, 2, (rows, columns))).add_prefix("x")
    table["y"] = table.x0 + table.x1 / 2 + noise * rng.standard_t(4, rows)
    fit = th.fit(table, "student_t", formula="y ~ .", prior="lasso", fixed=fixed)
    oracle = th.fit(table, "student_t", formula="y ~ x0 + x1", fixed=fixed)
    assert fit.status == oracle.status
    assert fit.loglik > oracle.loglik - 2
    for name in ("loc:x0", "loc:x1"):
        assert fit.params[name] == pytest.approx(oracle.params[name], abs=2 * oracle.se[name])
