"""A printed interval, `interval` and the p-value give one answer, and nested tests keep their level."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import thetahat as th
from thetahat.inference.intervals import large


def rows(n, seed=0, levels=3):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.normal(size=n), "year": 2000 + np.arange(n) % 7, "g": np.arange(n) % levels})
    mean = np.exp(0.4 * table.x)
    life, stop = mean * rng.weibull(2, n), rng.uniform(0.5, 3, n)
    counts = {"count": rng.poisson(3 * mean), "yes": rng.random(n) < mean / (1 + mean)}
    return table.assign(life=life, time=np.minimum(life, stop), seen=life <= stop, **counts)


@pytest.mark.parametrize(
    ("family", "response", "n", "options"),
    [
        ("weibull", "time", 16, {"event": "seen"}),
        ("gamma", "life", 12, {}),
        ("poisson", "count", 12, {}),
        ("bernoulli", "yes", 40, {"debias": True}),
        ("lognormal", "life", 8, {}),
        ("normal", "life", 15, {"cov": "robust"}),
        ("student_t", "life", 25, {}),
        ("poisson", "count", 30_000, {}),
    ],
)
def test_an_interval_at_the_level_of_the_pvalue_ends_at_zero(family, response, n, options):
    fit = th.fit(rows(n), family, formula=f"{response} ~ x + year", **options)
    table = fit.to_frame().set_index("parameter")
    for name, row in table.iterrows():
        assert fit.interval(name) == pytest.approx((row.low, row.high), rel=1e-3)
        if 1e-4 < row.pvalue < 0.8:
            assert min(map(abs, fit.interval(name, 1 - row.pvalue))) < 0.01 * row.se


def test_a_gaussian_of_many_terms_and_rows_stays_exact():
    table = rows(12_000, levels=40)
    ours, theirs = (
        th.fit(table, "lognormal", formula="life ~ x + C(g)"),
        smf.ols("np.log(life) ~ x + C(g)", table).fit(),
    )
    frame = ours.to_frame().dropna().set_index("parameter").rename(lambda name: name.partition(":")[2])
    assert_allclose(frame[["low", "high"]], theirs.conf_int().loc[frame.index], rtol=1e-7)
    assert_allclose(frame.pvalue, theirs.pvalues[frame.index], rtol=1e-5)


def test_a_large_fit_takes_walds_interval_only_where_it_is_the_profiles():
    table = rows(40_000).assign(rare=lambda t: t.index % 10_000 == 0)
    fit = th.fit(table, "poisson", formula="count ~ x + rare")
    common, rare = (fit.interval(name) for name in [*fit.params][1:])
    assert common.method == "wald" and rare.method == "profile"
    assert_allclose(common, fit.interval("mean:x", method="profile"), atol=0.05 * fit.se["mean:x"])


def test_the_stand_in_for_many_levels_is_near_r_star(monkeypatch):
    fit = th.fit(rows(240, levels=40), "gamma", formula="life ~ x + C(g)")
    wanted = {name: fit.interval(name) for name in ("mean:x", "shape")}
    monkeypatch.setattr(large, "BUDGET", 0)
    for name, ends in wanted.items():
        assert (ends.method, fit.interval(name).method) == ("r*", "adjusted wald")
        assert_allclose(fit.interval(name), ends, atol=0.5 * fit.se[name])


def test_nested_gaussians_have_the_f_test():
    table = rows(14)
    ours = th.fit(table, formula="life ~ x + C(g)").likelihood_ratio(th.fit(table, formula="life ~ x"))
    theirs = smf.ols("life ~ x + C(g)", table).fit().compare_f_test(smf.ols("life ~ x", table).fit())
    assert ours.pvalue == pytest.approx(theirs[1])
    held = th.fit(table.life, fixed={"mean": 1})
    assert th.fit(table.life).likelihood_ratio(held).pvalue == pytest.approx(stats.ttest_1samp(table.life, 1).pvalue)


def test_a_mean_vector_has_hotellings_test():
    x = rows(9)[["x", "life"]].to_numpy()
    gap = x.mean(axis=0) - [0, 1]
    f = 9 * gap @ np.linalg.solve(np.cov(x.T), gap) * 7 / 16
    found = th.fit(x, "multivariate_normal").likelihood_ratio(th.fit(x, "multivariate_normal", fixed={"mean": [0, 1]}))
    assert found.pvalue == pytest.approx(stats.f.sf(f, 2, 7))


def test_the_corrected_statistic_is_near_the_exact_test():
    """A log link makes the F test unavailable, but a factor's model is the same under any link."""
    table = rows(18, levels=6).assign(life=lambda t: 5 + t.life + 0.2 * t.g)
    found = th.fit(table, formula="life ~ C(g)", link="log").likelihood_ratio(th.fit(table, y="life"))
    exact = stats.f_oneway(*(each.life for _, each in table.groupby("g"))).pvalue
    assert stats.chi2.sf(found.statistic, 5) < 0.5 * exact
    assert found.pvalue == pytest.approx(exact, rel=0.2)


def test_dropping_one_term_gives_its_printed_pvalue():
    table = rows(15)
    larger, smaller = (th.fit(table, "gamma", formula=f"life ~ {right}") for right in ("x + year", "year"))
    assert larger.likelihood_ratio(smaller).pvalue == pytest.approx(larger.to_frame().pvalue[1], rel=1e-3)


def test_a_test_across_families_is_simulated():
    """The exponential's p-value within the gamma depends on the sample size alone, so it can be simulated here."""
    x = th.gamma(3, 1).sample(8, seed=2)
    found = th.fit(x, "gamma").likelihood_ratio(th.fit(x, "exponential"))
    others, by = np.random.default_rng(1).exponential(size=80_000), np.repeat(np.arange(10_000), 8)
    statistics = 2 * (th.fit(others, "gamma", by=by).loglik - th.fit(others, "exponential", by=by).loglik)
    exact = np.mean(statistics > found.statistic)
    assert found.pvalue == pytest.approx(exact, abs=3 * np.sqrt(exact / 999))


def test_a_mode_prints_the_interval_that_it_gives():
    fit = th.fit(rows(30), "poisson", formula="count ~ x + C(g)", prior={"mean:*": "normal(0, 1)"})
    row = fit.to_frame().iloc[1]
    assert (row.low, row.high) == fit.interval(row.parameter)
