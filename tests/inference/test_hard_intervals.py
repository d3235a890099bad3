"""Intervals where the likelihood is awkward: no maximum, an end that moves, jumps, vectors and wrong families."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import thetahat as th

TEN = np.array([1.2, 2.3, 0.7, 3.1, 1.9, 4.5, 2.2, 0.9, 1.6, 2.8])
failing = pytest.mark.filterwarnings("ignore::thetahat.FitWarning")


@failing
@pytest.mark.parametrize("family", ["exponential", "weibull", "lognormal"])
def test_no_failures_bound_the_reliability_as_a_binomial_does(family):
    fit = th.fit([1000.0] * 10, family, event=[0] * 10)
    assert fit.interval(lambda d: d.sf(1000), side="lower").low == pytest.approx(0.05**0.1, rel=1e-4)


@failing
def test_a_group_without_failures_has_its_bound_beside_the_others():
    fits = th.fit(np.r_[TEN, TEN], "exponential", event=np.arange(20) < 10, by=np.arange(20) // 10)
    low, high = fits.interval("scale")
    assert (low[1], high[1]) == pytest.approx((TEN.sum() / np.log(40), np.inf), rel=1e-4)


@failing
def test_an_empty_level_leaves_the_other_intervals_and_bounds_its_own():
    table = {"x": np.r_[TEN, TEN[:4]], "g": [*"a" * 10, *"b" * 4], "y": [2, 4, 1, 6, 3, 9, 2, 0, 3, 5, 0, 0, 0, 0]}
    fit = th.fit(table, "poisson", formula="y ~ x + g")
    without = th.fit({name: column[:10] for name, column in table.items()}, "poisson", formula="y ~ x")
    assert fit.interval("mean:x") == pytest.approx(without.interval("mean:x"), rel=2e-3)
    low, high = fit.interval("mean:g[T.b]")
    expected = np.exp(high) * without.distribution({"x": TEN[:4]}).mean().sum()
    assert low == -np.inf and expected == pytest.approx(np.log(40), rel=0.2)


@pytest.mark.parametrize("truth", [th.weibull3(1.8, 100, 10), th.gev(-0.4, 0, 1)], ids=repr)
@failing
def test_an_end_that_moves_leaves_no_interval_open_to_its_spike(truth):
    x = truth.sample((200, 30), seed=0)
    fits = th.fit(x.ravel(), truth.family, by=np.repeat(np.arange(200), 30))
    usable = fits.status == "converged"
    low, high = np.array(fits.interval("shape"))[:, usable]
    assert np.mean((low < truth.params["shape"]) & (truth.params["shape"] < high)) > 0.91
    assert np.isfinite(low).mean() > 0.9
    if truth.family.irregular:
        assert np.mean(low > 0) > 0.9 and np.all((fits.interval("loc").high <= x.min(axis=1))[usable])


def test_a_whole_total_is_not_taken_for_a_quantity_that_jumps():
    table = {"g": np.arange(40) % 8, "y": th.poisson(20).sample(40, seed=0)}
    fit, total = th.fit(table, "poisson", formula="y ~ C(g)"), table["y"].sum()
    wanted = stats.gamma.ppf([0.025, 0.975], total + 0.5)
    assert_allclose(fit.interval(lambda d: d.mean().sum(), rows=table), wanted, rtol=1e-3)


def test_a_quantity_that_jumps_need_not_be_whole():
    fit = th.fit(th.negative_binomial(20, 2).sample(30, seed=0), "negative_binomial")
    assert_allclose(
        fit.interval(lambda d: 0.37 * d.quantile(0.9)), 0.37 * np.array(fit.interval(lambda d: d.quantile(0.9)))
    )


def test_a_gaussian_total_is_exact():
    fit = th.fit({"x": np.arange(10), "y": TEN}, formula="y ~ x")
    total = fit.interval(lambda d: d.mean().sum(), rows={"x": [0, 2, 10]})
    assert total.method == "exact"
    assert_allclose(total, 3 * np.ravel(fit.interval(lambda d: d.mean(), rows={"x": [4]})), rtol=1e-6)


def test_a_gaussian_with_a_fixed_parameter_is_exact():
    assert th.fit(TEN, fixed={"sd": 2}).interval("mean") == pytest.approx(
        stats.norm.interval(0.95, TEN.mean(), 2 / 10**0.5)
    )
    squares = ((TEN - 2) ** 2).sum()
    assert th.fit(TEN, fixed={"mean": 2}).interval("variance") == pytest.approx(
        squares / stats.chi2.isf([0.025, 0.975], 10)
    )


def test_each_variance_of_a_vector_has_its_own_columns_interval():
    x = np.c_[TEN, TEN[::-1] ** 2]
    low, high = th.fit(x, "multivariate_normal").interval("cov")
    for at, column in enumerate(x.T):
        assert (low[at, at], high[at, at]) == pytest.approx(th.fit(column).interval("variance"))


def test_robust_intervals_leave_rows_out():
    assert th.fit(TEN, cov="robust").interval("mean", 0.68) == pytest.approx(
        th.fit(TEN).interval("mean", 0.68), rel=0.01
    )
    x = np.exp(np.linspace(0, 2, 400))
    y = x * np.random.default_rng(0).normal(size=400)
    low, high = th.fit({"x": x, "y": y}, formula="y ~ x", cov="robust").interval("mean:x", 0.68)
    assert (high - low) / 2 == pytest.approx(sm.OLS(y, sm.add_constant(x)).fit().HC3_se[1], rel=0.015)


def test_the_variance_that_is_printed_can_be_looked_up():
    fit = th.fit(TEN[:5])
    assert fit.params["variance"] == pytest.approx(TEN[:5].var()) and [*fit.params] == ["mean", "sd"]
    assert f"variance {TEN[:5].var() - TEN[:5].var(ddof=1):+.3g}. debias removes it" in repr(fit)


def test_an_end_that_runs_to_a_limit_has_no_noise_of_rounding():
    """At its low end `c` is the shape of the Burr's limit, the Weibull. Row order changes only the rounding."""
    x = th.burr(3.3, 2.8, 2.3).sample(40, seed=3)
    fits = [th.fit(np.roll(x, shift), "burr") for shift in range(3)]
    lows = [fit.interval("c").low for fit in fits]
    assert lows == pytest.approx([lows[0]] * 3, rel=1e-4)
    scale = np.mean(x ** lows[0]) ** (1 / lows[0])
    fall = fits[0].loglik - stats.weibull_min.logpdf(x, lows[0], scale=scale).sum()
    assert np.sqrt(2 * fall) == pytest.approx(2, abs=0.1)
    assert all(fit.interval("scale").high == np.inf for fit in fits)
