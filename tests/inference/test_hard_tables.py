"""Tables and tests of fits that are saved, lack estimates, or have an end that moves."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats

import thetahat as th

pytestmark = pytest.mark.filterwarnings("ignore::thetahat.FitWarning")


@pytest.fixture
def units():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"x": rng.normal(size=24), "lot": ["a", "b", "c"] * 8, "w": rng.uniform(1, 9, 24)})
    return table.assign(hours=100 * rng.weibull(2, 24), failed=rng.random(24) < 0.7)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("weibull", {"y": "hours", "event": "failed"}),
        ("weibull", {"formula": "hours ~ x", "event": "failed"}),
        ("normal", {"formula": "hours ~ x", "weights": "w", "weighting": "sampling"}),
    ],
)
def test_a_saved_fit_keeps_its_intervals(units, family, options, tmp_path):
    fit, path = th.fit(units, family, **options), tmp_path / "fit.json"
    fit.save(path)
    th.load(path).save(path)
    loaded, last = th.load(path), [*fit.params][-1]
    pd.testing.assert_frame_equal(loaded.to_frame(), fit.to_frame())
    assert_allclose(loaded.interval(last), fit.interval(last), rtol=1e-4)
    assert loaded.interval(last).method == fit.interval(last).method


def test_collinear_terms_count_once_in_a_test(units):
    larger = th.fit(units, formula="hours ~ x + I(2 * x) + lot")
    found = larger.likelihood_ratio(th.fit(units, formula="hours ~ lot"))
    assert found.df == 1
    assert found.pvalue == pytest.approx(smf.ols("hours ~ x + lot", units).fit().pvalues["x"])


def test_each_group_counts_the_levels_that_it_has(units):
    units["line"] = np.where(units.lot == "a", np.arange(24) // 3 % 2, np.arange(24) // 3 % 3)
    larger = th.fit(units, formula="hours ~ C(line)", by="lot")
    found = larger.likelihood_ratio(th.fit(units, y="hours", by="lot"))
    anova = [stats.f_oneway(*(line.hours for _, line in lot.groupby("line"))) for _, lot in units.groupby("lot")]
    assert found.df.tolist() == [1, 2, 2]
    assert_allclose(found.pvalue, [each.pvalue for each in anova])


def test_a_level_without_failures_is_tested(units):
    units["failed"] &= units.lot != "b"
    larger = th.fit(units, "exponential", formula="hours ~ lot", event="failed")
    found = larger.likelihood_ratio(th.fit(units, "exponential", y="hours", event="failed"))
    lots = units.groupby("lot")[["failed", "hours"]].sum()
    expected = lots.hours * lots.failed.sum() / lots.hours.sum()
    deviance = stats.power_divergence(lots.failed, expected, lambda_="log-likelihood")
    assert larger.status == "no_maximum"
    assert found.df == 2
    assert found.statistic == pytest.approx(deviance.statistic, rel=1e-4)
    assert deviance.pvalue / 3 < found.pvalue < 3 * deviance.pvalue


def test_the_shape_of_a_gev_regression_is_covered():
    rng = np.random.default_rng(2)
    table = pd.DataFrame({"sample": np.arange(500).repeat(25), "x": rng.uniform(-1, 1, 500 * 25)})
    table["y"] = table.x + stats.genextreme.rvs(-0.1, size=len(table), random_state=rng)
    low, high = th.fit(table, "gev", formula="y ~ x", by="sample").interval("shape")
    assert np.mean(high < 0.1) < 0.045
    assert np.mean(low > 0.1) < 0.045


@pytest.mark.parametrize("verb", [th.fit, th.posterior])
def test_groups_of_many_columns_print_short_lines(verb):
    table = pd.DataFrame(np.random.default_rng(3).normal(size=(120, 12))).add_prefix("c").assign(g=[1, 2] * 60)
    text = str(verb(table, "multivariate_normal", by="g"))
    assert max(map(len, text.splitlines())) < 250
    assert "to_frame() has every estimate" in text


@pytest.mark.parametrize("event", ["x > 0 & failed", "lot == 'a' | lot == 'b'", "0 < x < 1"])
def test_comparisons_are_joined_in_brackets(units, event):
    with pytest.raises(th.DataError, match="each in brackets"):
        th.fit(units, "weibull", y="hours", event=event)


def test_an_abbreviated_label_does_not_pass_for_an_absent_one(units):
    units["state"] = np.where(units.failed, "Failed", "Suspended")
    with pytest.raises(th.DataError, match="'Suspended', which does not equal 'S'"):
        th.fit(units, "weibull", y="hours", event="state != 'S'")
    joined = th.fit(units, "weibull", y="hours", event="(state == 'Failed') & (x > -1)")
    assert joined.params == th.fit(units, "weibull", y="hours", event=units.failed & (units.x > -1)).params


@pytest.mark.parametrize(
    ("family", "name", "x"),
    [("bernoulli", "p", [1] + [0] * 9), ("poisson", "mean", [0, 2, 1]), ("exponential", "scale", [3.0, 8, 1])],
)
def test_a_fixed_value_is_rejected_just_outside_the_exact_interval(family, name, x):
    fit = th.fit(x, family)
    for end in fit.interval(name):
        assert fit.likelihood_ratio(th.fit(x, family, fixed={name: end})).pvalue == pytest.approx(0.05)


def test_no_events_reject_a_rate():
    found = th.fit([0, 0], "poisson").likelihood_ratio(th.fit([0, 0], "poisson", fixed={"mean": 2}))
    assert found.pvalue == pytest.approx(2 * stats.poisson.pmf(0, 4))


@pytest.mark.parametrize("combine", [lambda p: p[1] - p[0], lambda p: p.sum(axis=0), lambda p: (p / p[1])[0]])
def test_rows_can_be_combined_under_separation(combine):
    x = np.arange(10.0)
    with pytest.warns(th.FitWarning):
        fit = th.fit({"x": x, "y": (x > 4) * 1}, "bernoulli", formula="y ~ x")
    found = fit.interval(lambda d: combine(d.mean()), rows={"x": [2.0, 7.0]})

    # On a grid: the lines under which the data has a probability of at least 2.5%
    level, slope = np.meshgrid(np.linspace(-30, 30, 1201), np.geomspace(0.01, 100, 900))
    loglik = sum(special.log_expit(np.sign(at) * (level + slope * at)) for at in x - 4.5)
    values = combine(special.expit([level - 2.5 * slope, level + 2.5 * slope]))[loglik > np.log(0.025)]
    assert found == pytest.approx((values.min(), values.max()), abs=0.01)
