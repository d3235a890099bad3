import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import thetahat as th
from examples import UNIVARIATE, known, typical

X = th.gamma(2, 3).sample(10, seed=0)


def b10(d):
    return d.quantile(0.1)


def test_the_gamma_bias_is_the_known_formula():
    a = th.fit(X, "gamma").params["shape"]
    slope, bend = special.polygamma([1, 2], a)
    fit = th.fit(X, "gamma", debias=True)
    assert fit.params["shape"] == pytest.approx(
        a - (a * slope - a * a * bend - 2) / (20 * (a * slope - 1) ** 2), rel=1e-6
    )
    assert fit.se["shape"] == pytest.approx(np.sqrt(a / (10 * (a * slope - 1))), rel=1e-6)
    assert fit.distribution().params["shape"] == a and fit.loglik == th.fit(X, "gamma").loglik
    assert fit.interval("shape") == th.fit(X, "gamma").interval("shape")
    assert "Estimated bias: shape +" in repr(th.fit(X, "gamma")) and "bias:" not in repr(
        th.fit(np.tile(X, 30), "gamma")
    )


def test_the_weibull_bias_is_the_known_multiple():
    factor = 18 * (np.pi**2 - 2 * special.zeta(3)) / np.pi**4
    assert th.fit(X, "weibull", debias=True).params["shape"] == pytest.approx(
        th.fit(X, "weibull").params["shape"] * (1 - factor / 10)
    )


@pytest.mark.parametrize("name", [name for name in UNIVARIATE if not getattr(th, name).irregular])
def test_every_regular_family_has_a_correction_and_intervals(name):
    truth = typical(name)
    x = truth.sample(3000, seed=5)
    plain, fit = (th.fit(x, name, debias=debias, **known(truth)) for debias in (False, True))
    param, (value, error) = next(iter(plain.params)), (next(iter(each.values())) for each in (plain.params, plain.se))
    assert_allclose(list(fit.se.values()), list(plain.se.values()), rtol=0.2)
    assert abs(fit.params[param] - value) < 0.3 * error
    assert_allclose((np.array(plain.interval(param, 0.68)) - value) / error, [-1, 1], atol=0.35)


@pytest.mark.parametrize(
    ("truth", "n", "options"),
    [
        (th.normal(1, 2), 5, {}),
        (th.uniform(1, 3), 5, {}),
        (th.pareto(3, 2), 12, {}),
        (th.laplace(1, 2), 11, {}),
        (th.beta(2, 5), 12, {}),
        (th.geometric(0.4), 15, {}),
        (th.weibull(2, 1), 20, {"censoring": th.uniform(0, 3)}),
    ],
    ids=repr,
)
def test_simulation_shows_the_bias_removed(truth, n, options):
    quantiles = [] if truth.discrete else [0.1]
    table = th.study(truth, n, 8000, quantiles=quantiles, intervals=0, **options).to_frame().query("quantity != 'sd'")
    plain, corrected = (table[table.estimator == name] for name in ("maximum likelihood", "debiased"))
    assert (abs(plain.bias) > 4 * plain.bias_se).any()
    assert (abs(corrected.bias.to_numpy()) < 3 * corrected.bias_se.to_numpy() + 0.15 * abs(plain.bias.to_numpy())).all()


def test_bias_under_truncation_and_a_formula():
    z, count = np.tile(np.linspace(-1, 1, 20), 2000), 2000
    life = th.weibull(2, np.exp(z / 2)).given(above=0.3).sample(seed=0)
    arguments = {"formula": "life ~ z", "truncate": (0.3, None), "by": np.repeat(np.arange(count), 20)}
    plain, fit = (th.fit({"life": life, "z": z}, "weibull", debias=debias, **arguments) for debias in (False, True))
    assert plain.params["shape"].mean() > 2.15 and fit.params["shape"].mean() == pytest.approx(2, abs=0.04)


def test_weights_are_repeated_rows():
    arguments, w = {"family": "weibull", "debias": True}, np.arange(10) % 3 + 1
    weighted, repeated = (
        th.fit(X, weights=w, event=X < 6, **arguments),
        th.fit(X.repeat(w), event=X.repeat(w) < 6, **arguments),
    )
    assert weighted.params == pytest.approx(repeated.params) and weighted.interval(b10) == pytest.approx(
        repeated.interval(b10)
    )


def test_says_when_the_data_cannot_support_a_correction():
    with pytest.warns(th.FitWarning, match="not corrected"):
        assert th.fit([1, 2], "gamma", debias=True).params == th.fit([1, 2], "gamma").params
    with pytest.warns(th.FitWarning, match="too sharply"):
        th.fit(th.gev(-0.6, 0, 1).sample(200, seed=0), "gev", debias=True)
    with pytest.raises(th.DataError, match="interval censoring"):
        th.fit(X, "gamma", upper=X + 1, debias=True)


def test_gaussian_intervals_are_exact():
    fit, s = th.fit(X), X.std(ddof=1)
    assert fit.interval("mean") == pytest.approx(stats.t.interval(0.95, 9, X.mean(), stats.sem(X)))
    assert fit.interval("variance", 0.9) == pytest.approx(9 * s * s / stats.chi2(9).ppf([0.95, 0.05]))
    tolerance = stats.nct(9, np.sqrt(10) * stats.norm.ppf(0.9)).ppf(0.95) / np.sqrt(10)
    assert fit.interval(b10, side="lower") == pytest.approx((X.mean() - tolerance * s, np.inf))
    assert {fit.interval(of).method for of in ("sd", b10, lambda d: d.variance())} == {"exact"}
    rows = np.c_[X, X[::-1] ** 2]
    assert_allclose(
        th.fit(rows, "multivariate_normal").interval("mean"), stats.t.interval(0.95, 9, rows.mean(0), stats.sem(rows))
    )


def test_the_mean_at_new_rows_is_students():
    table, rows = pd.DataFrame({"y": X, "t": np.arange(10.0)}), pd.DataFrame({"t": [-3.0, 4]})
    theirs = sm.OLS.from_formula("y ~ t", table).fit().get_prediction(rows).conf_int()
    assert_allclose(th.fit(table, formula="y ~ t").interval(lambda d: d.mean(), rows=rows), theirs.T, rtol=1e-7)


@pytest.mark.parametrize("k", [0, 3, 10])
def test_counts_have_exact_intervals(k):
    assert th.fit([k], "binomial", trials=10).interval("p") == pytest.approx(
        tuple(stats.binomtest(k, 10).proportion_ci())
    )
    low, high = stats.chi2.ppf(0.025, 2 * k) / 5 if k else 0, stats.chi2.ppf(0.975, 2 * k + 2) / 5
    fit = th.fit([k], "poisson", exposure=[2.5])
    assert fit.interval("mean") == pytest.approx((low, high))
    assert fit.interval(lambda d: d.pdf(0)) == pytest.approx(np.exp([-high, -low]))


def test_the_profile_is_where_the_likelihood_has_fallen():
    fit = th.fit(X, "weibull", event=X < 8)

    def profile(life):
        def loss(shape):
            d = stats.weibull_min(shape, scale=life / (-np.log(0.9)) ** (1 / shape))
            return -np.where(X < 8, d.logpdf(X), d.logsf(X)).sum()

        return -optimize.minimize_scalar(loss, bounds=(0.1, 9), options={"xatol": 1e-9}).fun

    for end in fit.interval(b10, method="profile"):
        assert 2 * (fit.loglik - profile(end)) == pytest.approx(stats.chi2(1).ppf(0.95), abs=2e-4)
    assert fit.interval("shape", method="wald") == pytest.approx(
        stats.norm.interval(0.95, fit.params["shape"], fit.se["shape"])
    )


def test_r_star_is_near_the_exact_interval():
    fit = th.fit(X, "lognormal")
    assert fit.interval("sdlog", method="r*") == pytest.approx(th.fit(np.log(X)).interval("sd"), rel=0.01)
    assert np.log(fit.interval(b10, method="r*")) == pytest.approx(th.fit(np.log(X)).interval(b10), abs=0.03)


def test_intervals_cover_at_ten_rows():
    row = th.study(th.weibull(2, 1), 10, 2000, quantiles=[0.1]).rows[-1]
    assert 0.015 < row["interval_above"] < 0.04 and 0.012 < row["interval_below"] < 0.035


def test_groups_lists_and_plain_python_functions():
    fits, alone = th.fit(np.r_[X, X**2], "gamma", by=np.repeat([0, 1], 10)), th.fit(X, "gamma")
    assert_allclose(np.array(fits.interval(b10))[:, 0], alone.interval(b10), rtol=1e-4)
    assert_allclose(np.array(alone.interval(lambda d: d.quantile([0.1, 0.5])))[:, 0], alone.interval(b10), rtol=1e-4)
    assert_allclose(np.exp(alone.interval(lambda d: math.log(d.quantile(0.1)))), alone.interval(b10), rtol=1e-4)


def test_an_end_that_the_data_cannot_close():
    low, high = th.fit(th.student_t(5, 0, 1).sample(30, seed=3), "student_t").interval("df")
    assert 0.5 < low < 10 and high == np.inf
    assert th.fit(np.arange(20) % 3, "negative_binomial").interval("size").high == np.inf


def test_an_end_point_is_calibrated_by_bootstrap():
    found = th.fit(X, "uniform", fixed={"low": 0}).interval("high", 0.9)
    assert found.method == "pivotal bootstrap" and found == pytest.approx(
        X.max() / np.array([0.95, 0.05]) ** 0.1, rel=0.02
    )


def test_a_counts_quantile():
    fit = th.fit(th.negative_binomial(20, 2).sample(30, seed=0), "negative_binomial")
    low, high = fit.interval(lambda d: d.quantile(0.9))
    assert low < fit.quantile(0.9) < high and (low, high) == pytest.approx(
        fit.interval(lambda d: d.quantile(0.9), method="bootstrap"), rel=0.3
    )


def test_changed_data_is_not_reread():
    x = X.copy()
    fit = th.fit(x, "gamma")
    x[0] *= 2
    with pytest.raises(th.DataError, match="has changed"):
        fit.interval("shape")


@pytest.mark.parametrize("truth", [th.normal(0, 2), th.multivariate_normal([0, 1], [[4, 1], [1, 2]])], ids=["1", "2"])
def test_the_gaussian_study_meets_its_theory(truth):
    study = th.study(truth, n=10)
    table = study.to_frame()
    assert (abs(table.bias - table.bias_theory) < 4 * table.bias_se).all()
    assert (abs(table.variance - table.variance_theory) < 4 * table.variance_se).all()
    assert_allclose(table[table.quantity.isin(["variance", "cov[0, 0]"])].bias_theory, [-0.4, 0])
    assert table.variance_theory[0] == 0.4 and "±" in repr(study) and study.plot().axes


TEN = np.array([1.2, 2.3, 0.7, 3.1, 1.9, 4.5, 2.2, 0.9, 1.6, 2.8])
HOURS, FAILED = np.array([310, 520, 640, 790, 880, 1000, 1000, 1000]), np.arange(8) < 5


@pytest.mark.parametrize(("family", "x"), [("pareto", TEN), ("beta", TEN / 5), ("lognormal", TEN**3), ("gev", TEN)])
def test_debiased_quantiles_stay_in_order_and_in_the_support(family, x):
    fit = th.fit(x, family, debias=True)
    with pytest.warns(th.FitWarning, match="only partly corrected"):
        quantiles = fit.quantile([1e-6, 1e-4, 1e-3, 0.01, 0.5, 0.9, 0.99, 0.999, 0.9999, 1 - 1e-6])
    assert np.all(np.diff(quantiles) > 0)
    assert fit.family.support.contains(quantiles).all()


def test_one_failure_cannot_support_a_correction():
    with pytest.warns(th.FitWarning, match="not corrected"):
        fit = th.fit(TEN, "exponential", event=np.arange(10) == 0, debias=True)
    assert fit.params["scale"] == pytest.approx(TEN.sum())


@pytest.mark.parametrize("time", [5000, 7000, 10_000, 20_000])
def test_the_interval_of_a_tiny_probability_ends_where_its_profile_does(time):
    fit = th.fit(HOURS, "weibull", event=FAILED)
    high = fit.interval(lambda d: d.sf(time), method="profile").high

    def minus_loglik(shape):
        d = stats.weibull_min(shape, scale=time / (-math.log(high)) ** (1 / shape))
        return -np.where(FAILED, d.logpdf(HOURS), d.logsf(HOURS)).sum()

    fall = fit.loglik + optimize.minimize_scalar(minus_loglik, bounds=(0.1, 10)).fun
    assert 2 * fall == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-3)
    assert fit.interval(lambda d: d.cdf(time), method="profile") == pytest.approx((1 - high, 1), abs=1e-5)


def test_an_end_may_lie_beyond_the_estimate():
    for level, side in ((0.55, "lower"), (0.52, "lower")):
        fit = th.fit(TEN, "normal")
        assert fit.interval("sd", level, side, method="r*").low == pytest.approx(
            fit.interval("sd", level, side).low, rel=0.02
        )
        assert fit.interval("sd", level, side, method="r*").low > fit.params["sd"]


def test_nonlinear_intervals_have_both_ends():
    x, by = np.tile([1, 4, 2, 7, 3, 9, 6, 1, 5, 5], 200), np.repeat(np.arange(200), 10)
    y = 0.63 * x**0.84 + np.random.default_rng(0).normal(0, 0.5, len(x))
    low, high = th.fit({"y": y, "x": x}, formula="y ~ a*x**h", start={"a": 1, "h": 1}, by=by).interval("h")
    assert 0.9 < np.mean((low < 0.84) & (high > 0.84)) < 0.99


def test_a_lognormal_has_the_exact_intervals_of_its_logs():
    ours, logs = th.fit(TEN, "lognormal"), th.fit(np.log(TEN))
    assert ours.interval("sdlog") == pytest.approx(logs.interval("sd"))
    assert ours.interval(b10).method == "exact"
    assert ours.interval(b10) == pytest.approx(np.exp(logs.interval(b10)))


def test_an_open_end_is_the_end_of_the_range():
    assert th.fit([0, 1, 0], "bernoulli").interval("p", side="lower").high == 1
    assert th.fit(TEN, "gamma").interval("shape", side="upper").low == 0


@pytest.mark.parametrize("failures", [[0.3], [0.2, 0.45], [0.1, 0.3, 0.4]])
def test_a_few_failures_give_a_far_but_finite_end(failures):
    x = np.array([*failures, *[0.5] * 8])
    fit = th.fit(x, "weibull", event=x < 0.5)
    high = fit.interval("scale", method="profile").high
    held = th.fit(x, "weibull", event=x < 0.5, fixed={"scale": high})
    assert 2 * (fit.loglik - held.loglik) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-3)
    assert fit.interval("scale").high >= 0.99 * high


def test_a_corners_interval_at_many_rows_is_the_exact_one():
    x = th.uniform(0, 1).sample(200_000, 0)
    exact = x.max() / np.array([0.975, 0.025]) ** (1 / len(x))
    found = th.fit(x, "uniform", fixed={"low": 0}).interval("high")
    np.testing.assert_allclose(np.subtract(found, x.max()), exact - x.max(), rtol=0.25)


def skewed_rows():
    rng = np.random.default_rng(3)
    x = rng.uniform(0, 1, 40)
    return {"x": x, "y": np.exp(3 + x + 0.6 * rng.normal(size=40)), "g": (3 * x).astype(int)}


@pytest.mark.parametrize(
    ("verb", "family", "method"),
    [(th.fit, "gumbel", each) for each in (None, "wald", "bootstrap")]
    + [(th.fit, "lognormal", "r*"), (th.fit, "exponential", None), (th.posterior, "gumbel", None)],
)
def test_a_function_may_index_its_own_arrays(verb, family, method):
    result, options = verb(skewed_rows(), family, y="y"), {"method": method} if method else {}
    curve = result.interval(lambda d: (q := d.quantile([0.5, 0.99])) / q[0], **options)
    largest = result.interval(lambda d: np.max(d.quantile([0.5, 0.99])) / d.quantile(0.5), **options)
    wanted = result.interval(lambda d: d.quantile(0.99) / d.quantile(0.5), **options)
    np.testing.assert_allclose(np.transpose(curve), [(1, 1), wanted], 1e-4)
    np.testing.assert_allclose(largest, wanted, 1e-4)


def test_an_exact_interval_takes_such_a_function_too():
    fit = th.fit(skewed_rows(), "lognormal", y="y")
    found = fit.interval(lambda d: (q := d.quantile([0.5, 0.9, 0.99]))[1:] / q[0])
    assert found.method == "exact"
    np.testing.assert_allclose(found, np.exp(np.outer(fit.interval("sdlog"), th.normal(0, 1).quantile([0.9, 0.99]))))


@pytest.mark.parametrize(
    "function",
    [
        lambda d: d.mean() / d.mean()[0],
        lambda d: d.mean() / d.mean().max(),
        lambda d: d.mean().sum(),
        lambda d: np.cumsum(d.mean(), axis=-1),
        lambda d: np.diff(d.mean()),
    ],
)
@pytest.mark.parametrize("verb", [th.fit, th.posterior])
def test_a_function_that_combines_groups_is_refused(verb, function):
    with pytest.raises(th.DataError, match="combines several groups"):
        verb(skewed_rows(), "lognormal", y="y", by="g").interval(function)


@pytest.mark.parametrize(
    ("verb", "family", "method", "closely"),
    [(th.fit, "gamma", each, 1e-4) for each in (None, "profile", "bootstrap")]
    + [(th.fit, "lognormal", "r*", 1e-4), (th.posterior, "lognormal", None, 0.02)],  # its draws against exact ends
)
def test_a_ratio_of_two_rows_has_the_interval_of_the_slope(verb, family, method, closely):
    result, options = verb(skewed_rows(), family, formula="y ~ x"), {"method": method} if method else {}
    slope = result.interval("mean:x" if family == "gamma" else "meanlog:x", **options)
    ratios = result.interval(lambda d: d.mean() / d.mean()[0], rows={"x": [0, 0.5, 1]}, **options)
    np.testing.assert_allclose(ratios, np.exp(np.outer(slope, [0, 0.5, 1])), closely)


def test_a_total_over_rows_has_one_interval():
    fit = th.fit(skewed_rows(), formula="y ~ x")
    total = fit.interval(lambda d: d.mean().sum(), rows={"x": [0, 0.2, 1]}, method="wald")
    np.testing.assert_allclose(total, 3 * np.ravel(fit.interval(lambda d: d.mean(), rows={"x": [0.4]}, method="wald")))
    counts = th.fit({"k": [3, 0, 7], "years": [1, 2, 4]}, "poisson", y="k", exposure="years")
    for method in (None, "profile"):
        total = counts.interval(lambda d: d.mean().sum(), rows={"years": [2, 3]}, method=method)
        np.testing.assert_allclose(total, 5 * np.array(counts.interval("mean", method=method)), 1e-4)


def test_a_group_of_zeros_has_its_own_interval_beside_others():
    counts = [0] * 15 + [1, 9, 4, 12, 0, 7, 3, 15, 2, 6, 5, 8, 1, 4, 10]
    fits = th.fit(counts, "negative_binomial", by=np.arange(30) // 15)
    allowed = stats.nbinom(0.01, 0.01 / 50.01)
    assert -30 * allowed.logpmf(0) < 3.84
    high = fits.interval(lambda d: d.sf(4)).high[0]
    assert high > allowed.sf(4) and high == pytest.approx(fits[0].interval(lambda d: d.sf(4)).high, 1e-2)


def test_a_function_may_bring_a_value_for_each_group_and_use_array_methods():
    fits, prices = th.fit(skewed_rows(), "gamma", y="y", by="g"), np.array([1.0, 2.0, 5.0])
    found = fits.interval(lambda d: (prices * d.mean()).clip(0) + d.mean().clip(max=0))
    np.testing.assert_allclose(fits.interval(lambda d: pd.Series(prices) * d.mean()), found, 1e-5)
    np.testing.assert_allclose(found, prices * fits.interval(lambda d: d.mean()), 1e-5)
