"""Smooths and ridges mean the same with random effects as without them."""

import numpy as np
import pytest
import scipy

import thetahat as th


def lots(spread, seed=1, n=150):
    rng = np.random.default_rng(seed)
    lot, x = np.arange(n) % 10, rng.uniform(0, 6, n)
    centre = np.sin(x) + spread * rng.normal(size=10)[lot]
    noise = rng.uniform(-1, 1, n)  # lighter tails than any t has
    if not spread:
        noise -= (np.bincount(lot, noise) / np.bincount(lot))[lot]
    return {"x": x, "lot": lot, "y": centre + noise, "count": rng.poisson(np.exp(1 + centre))}


@pytest.mark.parametrize(("family", "response"), [("normal", "y"), ("poisson", "count")])
def test_a_random_effect_that_does_nothing_adds_two_to_a_smooths_aic(family, response):
    rows = lots(0, seed=2)
    alone = th.fit(rows, family, formula=f"{response} ~ s(x)")
    both = th.fit(rows, family, formula=f"{response} ~ s(x) + (1 | lot)")
    assert both.params["mean:sd(Intercept|lot)"] == 0
    assert both.aic == pytest.approx(alone.aic + 2, abs=0.15)  # one is by REML, and the other not


def test_loglik_integrates_the_random_effects_out_and_holds_the_curve():
    rows = lots(0.6)
    fit = th.fit(rows, formula="y ~ s(x) + (1 | lot)")
    curve = fit.distribution({"x": rows["x"]}).mean()
    cov = fit.params["sd"] ** 2 * np.eye(150) + fit.params["mean:sd(Intercept|lot)"] ** 2 * np.equal.outer(
        rows["lot"], rows["lot"]
    )
    assert fit.loglik == pytest.approx(scipy.stats.multivariate_normal(curve, cov).logpdf(rows["y"]), abs=1e-6)
    assert fit.aic == pytest.approx(2 * (3 + fit.edf["mean:s(x)"]) - 2 * fit.loglik)


def test_a_smooth_that_is_a_line_is_no_boundary():
    rows = lots(0.6)
    rows["y"] = rows["y"] - np.sin(rows["x"]) + rows["x"]
    fit = th.fit(rows, formula="y ~ s(x) + (1 | lot)")
    assert fit.edf["mean:s(x)"] == pytest.approx(1)
    assert fit.status == "converged"
    assert fit.aic == pytest.approx(th.fit(rows, formula="y ~ x + (1 | lot)").aic)


def test_a_ridge_on_a_factor_does_not_depend_on_its_baseline():
    rows = lots(0.6)
    kind = (rows["x"] // 1.5).astype(int)
    means = []
    for labels in ("abcd", "dcba"):
        rows["kind"] = np.array([*labels])[kind]
        means.append(th.fit(rows, formula="y ~ kind + (1 | lot)", prior="ridge", debias=True).distribution(rows).mean())
    np.testing.assert_allclose(*means, atol=1e-5)


@pytest.mark.parametrize(
    ("formula", "prior"),
    [("y ~ s(x)", None), ("y ~ x", "lasso"), ("y ~ x + (1 | lot)", None), ("y ~ s(x) + (1 | lot)", None)],
)
def test_a_t_that_is_normal_prints_and_loads(formula, prior, tmp_path):
    rows = lots(0.3, n=60)
    fit = th.fit(rows, "student_t", formula=formula, prior=prior)
    low, high = fit.interval("df")
    assert fit.params["df"] == high == np.inf
    assert 2 < low < 100
    assert fit.aic == pytest.approx(th.fit(rows, formula=formula, prior=prior).aic + 2, abs=0.5)
    fit.save(tmp_path / "fit.json")
    assert str(th.load(tmp_path / "fit.json")) == str(fit)
