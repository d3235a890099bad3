"""Families with a probability at one end of a density, and Pearson's type III, against independent routes."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from oracles import CompoundPoisson, assert_is_maximum, cox_snell, reference
from scipy import integrate, optimize, stats
from statsmodels.discrete.truncated_model import HurdleCountModel

import thetahat as th

TWEEDIE, RAIN = th.tweedie(3, 2, 1.4), th.zero_adjusted("gamma")(2, 3, 0.6)
LIFE = th.cured("weibull")(2, 3, 0.4)


def policies(n=300):
    rng = np.random.default_rng(0)
    x, years = rng.normal(size=n), rng.uniform(0.2, 2, n)
    return pd.DataFrame({"x": x, "years": years, "y": rng.gamma(2 * rng.poisson(years * np.exp(0.3 * x)), 1.5)})


def lives(n=200):
    life, stop = LIFE.sample(n, seed=1), np.random.default_rng(2).uniform(0, 12, n)
    return np.minimum(life, stop), life <= stop


@pytest.mark.parametrize("power", [1.002, 1.1, 1.5, 1.9, 1.998])
@pytest.mark.parametrize("events", [1e-6, 0.7, 30, 2000])
def test_the_tweedies_window_of_terms_is_as_good_as_all(power, events):
    params = (5, 5 ** (2 - power) / (events * (2 - power)), power)
    ours, theirs = th.tweedie(*params), CompoundPoisson(*params, most=4000)
    x = 5 / min(events, 1) * np.exp(np.array([-1, 0.02, 1]) * min(0.4, 4 / np.sqrt(events * (2 - power))))
    assert_allclose(ours.logpdf(x), theirs.logpdf(x), rtol=1e-9, atol=1e-9)
    assert_allclose([ours.cdf(x), ours.sf(x)], [theirs.cdf(x), theirs.sf(x)], rtol=1e-8)


def test_compiled_tweedie_tails_equal_numpys(compiled):
    x = np.array([0, 1e-9, 0.5, 3, 80])
    expected = TWEEDIE.logcdf(x), TWEEDIE.logsf(x)
    with compiled():
        assert_allclose([TWEEDIE.logcdf(x), TWEEDIE.logsf(x)], expected, rtol=1e-11)


def test_a_tweedie_regression_is_the_maximum_of_a_compound_poisson():
    table = policies()
    fit = th.fit(table, "tweedie", formula="y ~ x", exposure="years")

    def loglik(dispersion, power, **mean):
        rate = np.exp(mean["mean:Intercept"] + mean["mean:x"] * table.x.to_numpy())
        years = table.years.to_numpy()  # the cost per year is a mean of that many
        density = CompoundPoisson(rate, dispersion / years, power, most=40).logpdf(table.y.to_numpy() / years)
        return density.sum() - np.log(years[table.y > 0]).sum()

    assert_is_maximum(fit, loglik)


def test_exposure_gives_the_coefficients_of_a_weighted_glm():
    table = policies().assign(rate=lambda table: table.y / table.years)
    family = sm.families.Tweedie(var_power=1.5)
    peer = sm.GLM(table.rate, sm.add_constant(table.x), family, var_weights=table.years).fit(tol=1e-13)
    held = {"family": "tweedie", "fixed": {"power": 1.5}}
    totals = th.fit(table, formula="y ~ x", exposure="years", **held)
    rates = th.fit(table, formula="rate ~ x", weights="years", weighting="precision", **held)
    assert_allclose([*totals.params.values()][:2], peer.params, rtol=1e-6)
    assert totals.params == pytest.approx(rates.params, rel=1e-6)


def test_a_formula_for_the_power_keeps_it_between_1_and_2():
    table = policies().assign(side=lambda table: table.x > 0)
    fit = th.fit(table, "tweedie", formula={"mean": "y ~ side", "dispersion": "~ side", "power": "~ side"})
    apart = th.fit(table, "tweedie", y="y", by="side")
    assert_allclose(fit.distribution({"side": [False, True]}).params["power"], apart.params["power"], rtol=1e-6)


def test_without_zeros_the_limits_are_the_plain_families():
    x = th.lognormal(0, 1).sample(100, seed=0)
    gamma = th.fit(x, "gamma")
    for family, name, end in (
        ("tweedie", "power", 2),
        ("zero_adjusted(gamma)", "zero", 0),
        ("cured(gamma)", "cured", 0),
    ):
        fit = th.fit(x, family)
        assert (fit.status, fit.params[name]) == ("boundary", end)
        assert_allclose([fit.loglik, fit.quantile(0.9)], [gamma.loglik, gamma.quantile(0.9)], rtol=1e-7)


def test_the_two_parts_are_two_regressions():
    table = policies().assign(is_zero=lambda table: table.y == 0)
    fit = th.fit(table, "zero_adjusted(gamma)", formula={"mean": "y ~ x", "zero": "~ x"})
    sizes = th.fit(table[~table.is_zero], "gamma", formula="y ~ x")
    zeros = sm.Logit(table.is_zero, sm.add_constant(table.x)).fit(disp=0)
    assert_allclose([*fit.params.values()], [*sizes.params.values(), *zeros.params], rtol=1e-6)
    assert fit.loglik == pytest.approx(sizes.loglik + zeros.llf)


def test_the_hurdle_is_that_of_statsmodels():
    table = policies()
    table["y"] = th.zero_adjusted("poisson")(np.exp(0.5 + 0.4 * table.x), 0.3).sample(seed=1)
    fit = th.fit(table, "zero_adjusted(poisson)", formula="y ~ x")
    peer = HurdleCountModel(table.y, sm.add_constant(table.x)).fit(disp=0, method="newton")
    assert_allclose([*fit.params.values()][:2], peer.params[2:], rtol=1e-5)
    assert fit.params["zero"] == pytest.approx(np.mean(table.y == 0))


def test_a_hurdle_with_a_long_tail_ends_at_the_logarithmic_series():
    counts = np.array([0] * 20 + [1] * 30 + [2] * 6 + [3, 3, 4, 7, 15, 40])
    fit = th.fit(counts, "zero_adjusted(negative_binomial)")
    theta = optimize.brentq(lambda theta: stats.logser.mean(theta) - counts[20:].mean(), 0.1, 0.999)
    assert (fit.status, fit.params["size"]) == ("boundary", 0)
    assert_allclose(fit.distribution().sf([0, 1, 5, 60]), 42 / 62 * stats.logser.sf([0, 1, 5, 60], theta), rtol=1e-6)
    table = {"y": np.tile(counts, 2), "side": np.repeat([0, 1], 62)}
    regression = th.fit(table, fit.family, formula="y ~ side", exposure=2)
    assert (regression.status, regression.loglik) == ("boundary", pytest.approx(2 * fit.loglik))


def test_a_cured_fit_is_the_maximum_of_its_likelihood():
    hours, failed = lives()

    def loglik(shape, scale, cured):
        d = stats.weibull_min(shape, scale=scale)
        return np.log(np.where(failed, (1 - cured) * d.pdf(hours), cured + (1 - cured) * d.sf(hours))).sum()

    fit = th.fit(hours, "cured(weibull)", event=failed)
    assert_is_maximum(fit, loglik)
    assert th.weibull.is_limit_of(fit.family)
    with pytest.raises(th.DataError, match="needs censoring"):
        th.study(LIFE, n=20)
    assert fit.goodness_of_fit(repeats=19).repeats == 19
    assert_allclose(LIFE.quantile([0.3, 0.7]), [3 * np.log(2) ** 0.5, np.inf])
    assert np.isinf(LIFE.sample(4000, seed=0)).mean() == pytest.approx(0.4, abs=0.03)


@pytest.mark.parametrize("d", [TWEEDIE, RAIN, th.pearson3(5, 1, -1), th.log_pearson3(1, 0.4, -0.5)], ids=repr)
def test_risk_measures_are_areas_under_scipys_tail(d):
    theirs = reference(d)

    def area(low, high):
        return integrate.quad(lambda x: theirs.sf(np.array(x)), low, high, epsrel=1e-10)[0]

    assert d.limited_mean(4) == pytest.approx(theirs.mean() - area(4, 200), rel=1e-7)
    for p in (0.1, 0.95):
        assert d.tail_mean(p) == pytest.approx(d.quantile(p) + area(d.quantile(p), 200) / (1 - p), rel=1e-7)
    assert d.hazard(4) == pytest.approx(np.exp(theirs.logpdf(np.array(4.0))) / theirs.sf(np.array(4.0)))


@pytest.mark.parametrize("cured", [0.2, 0.8])
@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_risk_measures_of_a_cured_family(cured, unit):
    d = th.cured("exponential")(2 * unit, cured)
    limits = np.array([0.5, 3, 1000])
    expected = cured * limits + (1 - cured) * 2 * -np.expm1(-limits / 2)
    assert_allclose(d.limited_mean(limits * unit) / unit, expected, rtol=1e-7)
    assert d.limited_mean(np.inf) == d.tail_mean(0.1) == d.tail_mean(0.9) == d.mean() == np.inf
    assert d.hazard(2 * unit) * unit == pytest.approx((1 - cured) / 2 / (cured * np.e + 1 - cured))


def test_zero_has_a_probability():
    assert_allclose([RAIN.pdf(0), RAIN.cdf(0), RAIN.hazard(0), RAIN.pvalue(0), RAIN.cdf(-1e-9)], [0.6, 0.6, 0.6, 1, 0])
    assert RAIN.given(above=0).mean() == pytest.approx(6)
    assert RAIN.given(below=1e3).mean() == pytest.approx(RAIN.mean())
    assert TWEEDIE.quantile(TWEEDIE.cdf(0)) == 0 < TWEEDIE.quantile(TWEEDIE.cdf(0) + 1e-9)
    levels = np.linspace(0.001, 0.999, 1500)
    assert np.array_equal(TWEEDIE.quantile(levels) == 0, levels <= TWEEDIE.cdf(0))
    assert th.entropy(RAIN) == pytest.approx(stats.bernoulli.entropy(0.6) + 0.4 * stats.gamma.entropy(2, scale=3))
    with pytest.raises(th.DataError, match="probability at 0"):
        th.kl(RAIN, th.exponential(2))


def test_an_end_at_zero_includes_the_zeros_unless_the_row_is_above_it():
    x = RAIN.sample(100, seed=3)
    low, high = np.where(x < 1, 0, x), np.where(x < 1, 1, x)
    fit = th.fit(np.append(low, x), RAIN.family, upper=np.append(high, x), truncate=(0, None))
    d = reference(fit.distribution())
    assert fit.loglik == pytest.approx(np.where(x < 1, np.log(d.cdf(1)), d.logpdf(x)).sum() + d.logpdf(x).sum())
    only_positive = th.fit(np.append(x, np.zeros(50)), RAIN.family, event=np.arange(150) < 100)
    assert only_positive.params["zero"] == pytest.approx(np.sum(x == 0) / 150)


def test_the_tweedies_bias_counts_the_zeros():
    x = TWEEDIE.sample(80, seed=4)
    plain, corrected = th.fit(x, "tweedie"), th.fit(x, "tweedie", debias=True)
    at, se = np.array([*plain.params.values()]), np.array([*plain.se.values()])
    logs, step = np.linspace(-25, 4.5, 200, retstep=True)
    nodes, widths = np.append(0, np.exp(logs)), np.append(1, step * np.exp(logs))

    def log_densities(points):
        return np.array([CompoundPoisson(*point, most=50).logpdf(nodes) for point in points])

    bias = cox_snell(log_densities, 80 * widths * np.exp(log_densities([at])[0]), at, se)
    assert_allclose(at - [*corrected.params.values()], bias, atol=2e-3 * se.min())


@pytest.mark.parametrize("step", [None, 0.1])
def test_tied_zeros_do_not_count_against_the_fit(step):
    x = RAIN.sample(300, seed=5)
    x = np.round(x / step) * step if step else x
    assert th.fit(x, RAIN.family).goodness_of_fit(repeats=39).pvalue > 0.05
    assert th.fit(x, "zero_adjusted(exponential)").goodness_of_fit(repeats=39).pvalue < 0.05


@pytest.mark.parametrize("name", ["zero_adjusted(gamma)", "cured(weibull)", "zero_adjusted(poisson)"])
def test_saving_pickling_and_posteriors(name, tmp_path):
    x, failed = lives()
    arguments = {"data": x, "event": failed} if "cured" in name else {"data": np.round(RAIN.sample(200, seed=0))}
    fit = th.fit(family=name, **arguments)
    fit.save(tmp_path / "fit.json")
    for copy in (th.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert copy.family is fit.family and copy.params == fit.params
    posterior = th.posterior(family=name, **arguments)
    assert all(abs(posterior.mean[each] - fit.params[each]) < fit.se[each] for each in fit.params)
    assert posterior.predict().cdf(2) == pytest.approx(fit.distribution().cdf(2), abs=0.01)


def test_a_users_family_takes_a_share(tmp_path):
    waiting = th.Family("waiting", {"rate": "positive"}, (0, None), lambda x, rate: th.math.log(rate) - rate * x)
    fit = th.fit([0, 0, 0, 1, 3], th.zero_adjusted(waiting))
    assert fit.params == pytest.approx({"rate": 0.5, "zero": 0.6})
    fit.save(tmp_path / "fit.json")
    assert th.load(tmp_path / "fit.json", families=[waiting]).params == fit.params


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("zero_adjusted(normal)", "do not start at 0"),
        ("zero_adjusted(tweedie)", "such a share already"),
        ("zero_adjusted(bernoulli)", "share of zeros"),
        ("cured(poisson)", "not for lifetimes"),
        ("cured(mixture(weibull, 2))", "a mixture"),
        ("cured(weibull", "Cannot read"),
        ("mixture(tweedie, 2)", "a component cannot"),
    ],
)
def test_refusals_name_the_cause(text, reason):
    with pytest.raises(th.DataError, match=reason):
        th.fit([1.0, 2.0], text)


@pytest.mark.parametrize("skew", [-1.5, -0.0061, -0.0059, -1e-9, 0, 1e-4, 0.0059, 0.0061, 3])
def test_pearson3_is_smooth_through_skew_0(skew):
    d, p = th.pearson3(0, 1, skew), np.array([0.001, 0.3, 0.99, 1 - 1e-6])
    assert_allclose(d.cdf(d.quantile(p)), p, rtol=1e-8)
    assert integrate.quad(d.pdf, *d.quantile([0.3, 0.99]))[0] == pytest.approx(0.69)
    if abs(skew) < 1e-6:
        assert_allclose(d.quantile(p), stats.norm.ppf(p), atol=1e-8)


def test_pearson3_is_a_shifted_gamma_or_its_mirror_image():
    x = th.gamma3(6, 2, 10).sample(200, seed=0)
    shifted, right, left = th.fit(x, "gamma3"), th.fit(x, "pearson3"), th.fit(-x, "pearson3")
    assert_allclose([right.loglik, left.loglik], shifted.loglik)
    assert_allclose([right.params["skew"], -left.params["skew"]], 2 / shifted.params["shape"] ** 0.5, rtol=1e-6)
    assert th.fit(np.exp(x / 10), "log_pearson3").params["skew"] == pytest.approx(right.params["skew"], rel=1e-6)
