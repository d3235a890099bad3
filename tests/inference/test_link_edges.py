"""Maxima at which an identity or log link takes a probability or a rate to the end of its range."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import thetahat as th

X = np.linspace(0, 1, 30)


def arms(ill, link="identity"):
    return th.fit({"arm": ["a", "b"], "ill": ill}, "binomial", formula="ill ~ arm", trials=30, link=link)


@pytest.mark.parametrize(
    ("ill", "link", "expected"),
    [
        ([0, 7], "identity", [0, 7 / 30]),
        ([7, 0], "identity", [7 / 30, -7 / 30]),
        ([0, 30], "identity", [0, 1]),
        ([7, 30], "log", [np.log(7 / 30), np.log(30 / 7)]),
    ],
)
def test_each_arm_keeps_its_own_share(ill, link, expected, tmp_path):
    fit = arms(ill, link)
    assert fit.status == "boundary"
    assert_allclose([*fit.params.values()], expected, atol=1e-9)
    fit.save(tmp_path / "fit.json")
    assert_allclose(th.load(tmp_path / "fit.json").distribution({"arm": ["a", "b"]}).mean(), ill, atol=1e-7)


def test_a_log_link_still_has_no_maximum_without_events():
    with pytest.warns(th.FitWarning):
        assert arms([0, 30], "log").status == "no_maximum"


def test_a_rate_that_starts_at_zero_has_the_slope_of_a_line_through_the_origin():
    counts = np.random.default_rng(0).poisson(8 * np.maximum(X - 0.2, 0))
    for arguments in (
        {"formula": "k ~ x", "link": "identity"},
        {"formula": "k ~ a + b * x", "start": {"a": 1, "b": 1}},
    ):
        fit, slope = th.fit({"x": X, "k": counts}, "poisson", **arguments), counts.sum() / X.sum()
        assert fit.status == "boundary"
        assert_allclose([*fit.params.values()], [0, slope], atol=1e-8)
        assert_allclose([*fit.se.values()], [np.nan, np.sqrt(slope / X.sum())], rtol=1e-6)


def test_relative_risks_agree_with_a_constrained_optimiser():
    rng = np.random.default_rng(1)
    outcomes = 1 * (rng.random((12, 30)) < np.exp(-1.2 + 1.15 * X))
    table = {"x": np.tile(X, 12), "y": outcomes.ravel(), "g": np.repeat(np.arange(12), 30)}
    fits = th.fit(table, "bernoulli", formula="y ~ x", link="log", by="g")
    assert set(fits.status) == {"converged", "boundary"}
    for y, loglik in zip(outcomes, fits.loglik, strict=True):
        best = optimize.minimize(  # over the log risks at the two ends, which are then simply bounded
            lambda ends, y=y: -stats.bernoulli.logpmf(y, np.exp(ends[0] * (1 - X) + ends[1] * X)).sum(),
            [-1, -1],
            bounds=[(-9, -1e-9)] * 2,
            tol=1e-12,
        )
        assert loglik == pytest.approx(-best.fun, abs=1e-5)


def test_intervals_respect_the_edge():
    fit = arms([0, 7])
    assert_allclose(fit.interval("p:Intercept")[:2], [0, stats.beta.ppf(0.975, 1, 30)], atol=1e-5)

    def fall(difference):
        def deviance(p):
            return 2 * (fit.loglik - stats.binom.logpmf([0, 7], 30, [p, p + difference]).sum())

        return optimize.minimize_scalar(deviance, bounds=(0, 0.5), options={"xatol": 1e-10}).fun

    assert_allclose([*map(fall, fit.interval("p:arm[T.b]")[:2])], stats.chi2.ppf(0.95, 1), rtol=1e-3)
    assert fit.to_frame()["pvalue"].iloc[1] == pytest.approx(stats.chi2.sf(fall(0), 1), rel=1e-3)


def test_predictions_come_from_inside_the_range():
    none, some = arms([0, 7]).predict({"arm": ["a", "b"]}).mean()
    assert 0.3 < none < 2 and 6 < some < 9  # flat priors would give 30/32 and 30·8/32
