"""Default priors depend on no origin, unit, coding or start, and yield to the data."""

import os
import signal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import thetahat as th
from thetahat import math as m
from thetahat.estimators.bayes import defaults, importance, nuts, nuts_densities
from thetahat.estimators.posteriors import prior_of
from thetahat.families.units import unit_powers

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"year": np.tile(np.arange(2005, 2020), 2), "site": np.repeat(["a", "b"], 15)})
TREND = np.where(TABLE.site == "a", 0.1, -0.1) * (TABLE.year - 2012)
TABLE["count"], TABLE["flag"] = RNG.poisson(2 * np.exp(TREND)), RNG.random(30) < special.expit(3 * TREND)
TABLE["size"], TABLE["w"] = RNG.gamma(3, np.exp(TREND)), RNG.integers(1, 4, 30)
NEW = pd.DataFrame({"year": [2019, 2019, 2006], "site": ["a", "b", "b"]})


def recoded(table):
    """In months since another origin, and with another baseline."""
    return table.assign(year=12 * (table.year - 2012), site=table.site.map({"a": "z", "b": "b"}))


@pytest.mark.parametrize(
    ("family", "arguments"),
    [
        ("poisson", {"formula": "count ~ year * site"}),
        ("bernoulli", {"formula": "flag ~ year * site"}),
        ("bernoulli", {"formula": "flag ~ year + I(year**2) + site", "link": "cloglog"}),
        ("gamma", {"formula": {"mean": "size ~ year * site", "shape": "~ year"}}),
        ("poisson", {"formula": "count ~ year + site", "prior": {"mean:year": "flat"}}),
    ],
)
def test_predictions_ignore_origin_units_and_coding(family, arguments):
    first, second = (th.posterior(table, family, **arguments) for table in (TABLE, recoded(TABLE)))
    assert_allclose(first.predict(NEW).cdf(0.9), second.predict(recoded(NEW)).cdf(0.9), atol=0.01)
    if family == "bernoulli":  # whose prior is proper
        assert first.log_evidence == pytest.approx(second.log_evidence, abs=0.02)


def test_the_prior_of_a_factor_is_the_documented_normal():
    """Two levels lie ±d about their average; d has the sd 3/√2, as each level has 3 and they are tied."""
    table = {"g": [*"aaaaabbbbbbbbbbbbbbb"], "y": [0] * 5 + [1, 0, 1] * 5}
    found = th.posterior(table, "bernoulli", formula="y ~ g")
    average_sd = special.logit(stats.beta(0.5, 0.5).ppf(0.999)) / stats.norm.ppf(0.999)
    average, half = np.meshgrid(*[np.arange(-20, 20, 0.05)] * 2)
    a, b = special.expit(average - half), special.expit(average + half)
    mass = stats.norm.pdf(average, 0, average_sd) * stats.norm.pdf(half, 0, 3 / np.sqrt(2))
    mass *= (1 - a) ** 5 * b**10 * (1 - b) ** 5
    assert found.log_evidence == pytest.approx(np.log(mass.sum() * 0.05**2), abs=0.01)
    assert found.mean["p:Intercept"] == pytest.approx(np.average(average - half, weights=mass), abs=0.03)


def test_a_users_prior_is_left_as_it_is():
    """Rows that say nothing of a slope leave it with just that prior, though the others are tied to it."""
    table = {"x": np.arange(2000.0, 2010), "y": [0, 1] * 5, "w": np.full(10, 1e-9)}
    found = th.posterior(table, "bernoulli", formula="y ~ x", weights="w", prior={"p:x": "normal(5, 2)"})
    assert (found.mean["p:x"], found.sd["p:x"], found.log_evidence) == pytest.approx((5, 2, 0), abs=0.03)


def test_weights_groups_and_updates_give_the_same_prior():
    arguments = {"family": "bernoulli", "formula": "flag ~ year * site"}
    repeated = TABLE.loc[TABLE.index.repeat(TABLE.w)]
    both = pd.concat([repeated.assign(part=0), TABLE.assign(part=1, year=TABLE.year * 3)])
    expected = th.posterior(repeated, **arguments).log_evidence
    for found in (
        th.posterior(TABLE, weights="w", **arguments),
        th.posterior(both, by="part", **arguments)[0],
        th.posterior(repeated[::2], **arguments).update(repeated[1::2]),
    ):
        assert found.log_evidence == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("wild", [1.0, 1e5])
def test_a_skewed_column_is_not_shrunk(wild):
    rng = np.random.default_rng(1)
    x = np.append(rng.lognormal(0, 2, 600), wild)
    table = {"x": x, "y": rng.poisson(np.exp(2 - x))}
    fit, found = (verb(table, "poisson", formula="y ~ x") for verb in (th.fit, th.posterior))
    assert found.mean["mean:x"] == pytest.approx(fit.params["mean:x"], abs=0.1 * fit.se["mean:x"])


def test_the_slope_of_a_skewed_column_is_covered_at_thirty_rows():
    rng = np.random.default_rng(1)
    x = rng.lognormal(0, 2, 1500)
    table = {"x": x, "y": rng.random(1500) < special.expit(1 - x), "g": np.arange(1500) // 30}
    low, high = th.posterior(table, "bernoulli", formula="y ~ x", by="g").interval("p:x")[:2]
    assert np.mean((low < -1) & (high > -1)) > 0.95 - 3 * np.sqrt(0.95 * 0.05 / 50)


def test_separated_outcomes_leave_doubt():
    x = np.array([-1.5, -1, -0.6, -0.3, -0.002, 0.003, 0.4, 0.7, 1, 1.6])
    chance = th.posterior({"x": x, "y": x > 0}, "bernoulli", formula="y ~ x").predict({"x": [0.3]}).mean()
    assert 0.7 < chance[0] < 0.95


def test_a_level_that_a_subsample_misses_has_its_prior_too():
    g = np.roll(["a"] * 20_000 + ["b"] * 3, 777)
    table = {"g": g, "y": np.random.default_rng(0).poisson(2.0 * (g == "a"))}
    model, prior = prior_of(th.fit(table, "poisson", formula="y ~ g", debias=True).problem)
    with np.errstate(all="ignore"):
        (normal,) = defaults.with_formula_defaults(prior, model, np.arange(1)).predictors
    assert_allclose(normal.precision[0], [[0, 0], [0, 1 / (2 * 3**2)]], atol=1e-6)  # of a difference of two levels


def test_a_level_that_one_group_lacks():
    table = pd.concat([TABLE.assign(part=0), TABLE[TABLE.site == "b"].assign(part=1)])
    assert (th.posterior(table, "poisson", formula="count ~ site", by="part").status == "converged").all()


@pytest.mark.parametrize(
    "truth",
    [th.inverse_gaussian(2e6, 3e6), th.rice(3e6, 1e6), th.gompertz(5e-7, 2e-7), th.generalized_pareto(0.2, 1e6)],
    ids=str,
)
def test_a_small_regression_needs_no_nuts(truth, monkeypatch):
    monkeypatch.setattr(nuts, "sample", lambda *_: pytest.fail("NUTS was needed"))
    y, x = truth.sample(20, seed=0), np.arange(20)
    big, small = (th.posterior({"x": x, "y": y / unit}, truth.family, formula="y ~ x") for unit in (1, 1e6))
    assert big.predict({"x": [9]}).cdf(1e6) == pytest.approx(small.predict({"x": [9]}).cdf(1), abs=0.005)


def family(params, logpdf, support=(0, None), **more):
    return th.Family("mine", dict(zip(params[::2], params[1::2], strict=True)), support, logpdf, **more)


RATE = family(["r", "positive"], lambda x, r: m.log(r) - r * x, logsf=lambda x, r: -r * x)
HAZARD = family(
    ["a", "positive", "b", "positive"],
    lambda x, a, b: m.log(a + b * x) - a * x - b * x**2 / 2,
    logsf=lambda x, a, b: -a * x - b * x**2 / 2,
)
POWER = family(
    ["k", "positive", "r", "positive"],
    lambda x, k, r: m.log(k * r) + (k - 1) * m.log(x) - r * x**k,
    logsf=lambda x, k, r: -r * x**k,
)
LOGARITHM = family(["b", "real"], lambda x, b: b - m.exp(b) * x, logsf=lambda x, b: -m.exp(b) * x)
FIVE = np.array([0.4, 1.1, 0.7, 2.9, 1.6])


def test_units_are_found_from_the_density():
    assert unit_powers(RATE) == {"r": -1}
    assert unit_powers(HAZARD) == {"a": -1, "b": -2}
    assert unit_powers(POWER) == pytest.approx({"r": np.nan}, nan_ok=True)
    for name in ("weibull", "normal", "pareto", "uniform", "gamma3"):
        built_in = getattr(th, name)
        assert unit_powers(built_in) == {name: 1 for name, domain in built_in.params.items() if domain.role != "shape"}
    assert unit_powers(th.beta) == unit_powers(th.poisson) == {}


@pytest.mark.parametrize(("mine", "factor"), [(RATE, 1e7), (HAZARD, 1e7), (POWER, 20), (LOGARITHM, 1e7)], ids=str)
def test_a_users_family_predicts_alike_in_any_units(mine, factor):
    medians = [th.posterior(FIVE * unit, mine).predict().quantile(0.5) / unit for unit in (1, factor)]
    assert medians[1] == pytest.approx(medians[0], rel=0.01)
    if len(mine.params) == 1:
        assert medians[0] == pytest.approx(stats.lomax(5, scale=FIVE.sum()).median(), rel=0.01)


def test_the_priors_of_a_curve_ignore_its_start():
    x = np.arange(1.0, 9)
    table = {"x": x, "y": 5 * x / (2 + x) + 0.3 * np.random.default_rng(0).normal(size=8)}
    near, far = (
        th.posterior(table, formula="y ~ top * x / (half + x)", start=start)
        for start in ({"top": 5, "half": 2}, {"top": 900, "half": 0.01})
    )
    for name in ("top", "half"):
        assert near.priors[name].params == pytest.approx(far.priors[name].params, rel=1e-4)


def test_ridge_counts_the_trace_of_its_hat_matrix_and_the_lasso_what_is_not_zero():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 8))
    table = pd.DataFrame(x).add_prefix("x").assign(y=2 * x[:, 0] + rng.normal(size=40))
    ridge = th.fit(table, formula="y ~ .", fixed={"sd": 1}, prior={"mean:*": "normal(0, 0.2)"})
    squares = np.linalg.svd(x - x.mean(axis=0), compute_uv=False) ** 2
    assert ridge.aic / 2 + ridge.loglik == pytest.approx(1 + np.sum(squares / (squares + 25)))
    lasso = th.fit(table, formula="y ~ .", prior={"mean:*": "laplace(0, 0.05)"})
    assert lasso.aic / 2 + lasso.loglik == pytest.approx(np.count_nonzero([*lasso.params.values()]))
    assert 0 in lasso.params.values()


def test_ctrl_c_ends_nuts(monkeypatch):
    real, calls = nuts_densities.value_and_gradient, iter(range(10**6))

    def interrupting(*arguments):
        if next(calls) == 50:
            os.kill(os.getpid(), signal.SIGINT)
        return real(*arguments)

    monkeypatch.setattr(importance, "LARGEST_SHAPE", -np.inf)
    monkeypatch.setattr(nuts_densities, "value_and_gradient", interrupting)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with pytest.raises(KeyboardInterrupt):
            th.posterior(TABLE, "gamma", y="size", by="site")
    finally:
        signal.signal(signal.SIGINT, earlier)


def test_too_many_draws_are_refused():
    with pytest.raises(th.DataError, match="draws"):
        th.posterior(FIVE).draws(10**10)
