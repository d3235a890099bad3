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
def test_a_t_that_is_normal_answers_as_the_normal_does(formula, prior, tmp_path):
    rows = lots(0.3, n=60)
    fit = th.fit(rows, "student_t", formula=formula, prior=prior)
    low, high = fit.interval("df")
    assert fit.params["df"] == high == np.inf
    assert 2 < low < 100
    assert fit.aic == pytest.approx(th.fit(rows, formula=formula, prior=prior).aic + 2, abs=0.5)
    fit.save(tmp_path / "fit.json")
    loaded = th.load(tmp_path / "fit.json")
    assert str(loaded) == str(fit)
    normal = th.fit(rows, formula=formula, prior=prior)
    np.testing.assert_allclose(loaded.predict(rows).quantile(0.9), normal.predict(rows).quantile(0.9), atol=0.05)
    for own, theirs in (("loc:Intercept", "mean:Intercept"), ("scale", "sd")):
        np.testing.assert_allclose([*loaded.interval(own)], [*normal.interval(theirs)], atol=0.01)
    if prior is None:
        np.testing.assert_allclose(fit.term_tests()["statistic"], normal.term_tests()["statistic"], 0.01)


@pytest.mark.parametrize("bend", [0, 1])
def test_a_band_allows_for_the_unknown_smoothness_with_random_effects_too(bend):
    """Where the curve is fitted as a line, a band that trusts that covers 72% of a gentle curve."""
    rows = lots(0, seed=2)
    rows["y"] = rows["y"] + (bend - 1) * np.sin(rows["x"])
    alone = th.fit(rows, formula="y ~ s(x)").smooths(at=[0.5, 3, 5])
    both = th.fit(rows, formula="y ~ s(x) + (1 | lot)").smooths(at=[0.5, 3, 5])
    np.testing.assert_allclose(both["se"], alone["se"], 0.03)


def test_a_given_prior_multiplies_the_marginal_likelihood():
    rows = lots(0.6, n=60)
    fit = th.fit(rows, formula="y ~ x + (1 | lot)", prior={"mean:x": "normal(0, 0.05)"})

    def log_posterior(values):
        intercept, slope, spread, sd = values
        cov = sd**2 * np.eye(60) + spread**2 * np.equal.outer(rows["lot"], rows["lot"])
        return scipy.stats.multivariate_normal(intercept + slope * rows["x"], cov).logpdf(rows["y"]) - slope**2 / 0.005

    values = np.array([*fit.params.values()])
    best = scipy.optimize.minimize(lambda at: -log_posterior(at), 1.1 * values)
    np.testing.assert_allclose(values, best.x, 1e-3)
    assert fit.loglik == pytest.approx(log_posterior(values) + values[1] ** 2 / 0.005)


@pytest.mark.parametrize("debias", [False, True])
def test_the_advice_for_separated_outcomes_works(debias):
    rows = lots(0.6, n=60)
    rows["passed"] = rows["x"] > 3
    with pytest.warns(th.FitWarning, match=r'a prior such as "normal\(0, 2.5\)"'):
        th.fit(rows, "bernoulli", formula="passed ~ x + (1 | lot)", debias=debias)
    fit = th.fit(rows, "bernoulli", formula="passed ~ x + (1 | lot)", debias=debias, prior={"p:x": "normal(0, 2.5)"})
    low, high = fit.interval("p:x")
    assert 0 < low < fit.params["p:x"] < high < 10


def test_a_spread_takes_no_prior():
    with pytest.raises(th.DataError, match="takes no prior"):
        th.fit(lots(0.6), formula="y ~ (1 | lot)", prior={"mean:sd(Intercept|lot)": "half_normal(1)"})


def test_a_smooth_of_what_is_given_to_whole_lots_is_told_from_their_effects():
    rows = lots(0.3)
    rows["dose"] = rows["lot"] / 3
    rows["y"] = rows["y"] + 3 * np.sin(2 * rows["dose"])
    fit = th.fit(rows, formula="y ~ s(dose) + (1 | lot)")
    band = fit.smooths(at=np.arange(10) / 3)
    truth = 3 * np.sin(2 * band["x"])
    assert np.all((band["low"] < truth - truth.mean()) & (truth - truth.mean() < band["high"]))


def test_the_test_of_a_smooth_of_whole_lots_rests_on_the_lots():
    rows = lots(0.6)
    rows["dose"] = rows["lot"] / 3
    fit = th.fit(rows, formula="y ~ s(dose) + (1 | lot)")
    (test,) = fit.term_tests().itertuples()
    assert test.df == 1  # a line, which leaves the ten lots 8 degrees of freedom
    assert test.pvalue == pytest.approx(scipy.stats.f.sf(test.statistic, 1, 8), abs=0.003)
