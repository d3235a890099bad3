import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from oracles import maximised
from scipy import integrate, special, stats
from sklearn.linear_model import Lasso, LogisticRegression, Ridge

import thetahat as th
from examples import UNIVARIATE, known, typical
from thetahat.estimators.bayes import conjugate, linear

RNG = np.random.default_rng(0)
X = th.gamma(4, 1.5).sample(12, seed=0)
COVARIATES = RNG.normal(size=(60, 6)) + RNG.normal(size=(60, 1)) + 3
TABLE = pd.DataFrame(COVARIATES, columns=[*"abcdef"]).assign(y=COVARIATES[:, :2] @ [1, -0.7] + RNG.normal(size=60))
ROWS = th.multivariate_normal([1, 2, 3], np.eye(3) + 0.5).sample(25, seed=0)


def values(mapping):
    return np.array(list(mapping.values()))


def test_a_flat_prior_gives_the_maximum_likelihood():
    for family in ("gamma", "student_t"):
        assert (
            th.fit(X, family, prior="flat").params
            == th.fit(X, family, prior={"scale": "flat"}).params
            == th.fit(X, family).params
        )


def test_the_mode_is_on_the_scale_that_is_named():
    fit = th.fit(X, "gamma", prior={"shape": th.lognormal(0, 0.3), "scale": "half_normal(2)"})
    priors = lambda a, s: stats.lognorm(0.3).logpdf(a) + stats.halfnorm(0, 2).logpdf(s)  # noqa: E731
    assert_allclose(
        values(fit.params),
        maximised(lambda a, s: stats.gamma(a, scale=s).logpdf(X).sum() + priors(a, s), [2, 2])[0],
        rtol=1e-6,
    )
    assert fit.loglik == pytest.approx(fit.distribution().logpdf(X).sum()) and "lognormal(meanlog=0" in repr(fit)
    squares = len(X) * X.var()
    assert th.fit(X, prior={"variance": "inverse_gamma(3, 2)"}).params["sd"] ** 2 == pytest.approx(
        (2 + squares / 2) / (3 + 6 + 1)
    )
    joint = th.fit(X, prior=th.normal_inverse_gamma(0, 2, 3, 2)).params
    assert (joint["mean"], joint["sd"] ** 2) == pytest.approx(
        (X.sum() / 14, (2 + squares / 2 + 12 / 14 * X.mean() ** 2) / (3 + 6 + 1.5))
    )


def test_a_mode_on_a_priors_bound():
    fit = th.fit(X, "gamma", prior={"scale": "uniform(3, 9)"})
    assert fit.status == "boundary" and fit.params == pytest.approx(th.fit(X, "gamma", fixed={"scale": 3}).params)


@pytest.mark.parametrize("rows", [60, 5])
def test_ridge_and_lasso_are_scikit_learns(rows):
    table, x = TABLE[:rows], COVARIATES[:rows]
    for prior, peer in (("normal(0, 0.5)", Ridge(4)), ("laplace(0, 0.5)", Lasso(2 / rows, tol=1e-14, max_iter=10**6))):
        fit = th.fit(table, formula="y ~ .", fixed={"sd": 1}, prior={"mean:*": prior})
        peer.fit(x, table.y)
        assert_allclose(values(fit.params)[:-1], [peer.intercept_, *peer.coef_], rtol=1e-6, atol=0)
    assert (values(fit.params) == 0).any()


def test_a_logistic_lasso():
    peer = LogisticRegression(l1_ratio=1, C=0.3, solver="saga", tol=1e-10, max_iter=10**5).fit(
        COVARIATES - 3, TABLE.y > 1
    )
    fit = th.fit((TABLE - 3).assign(y=TABLE.y > 1), "bernoulli", formula="y ~ .", prior={"p:*": "laplace(0, 0.3)"})
    assert_allclose(values(fit.params), [*peer.intercept_, *peer.coef_[0]], rtol=1e-5)


COUNTS = np.array([0, 3, 1, 4, 2])
CONJUGATE = [
    (X, {"prior": th.normal_inverse_gamma(3, 0.5, 2, 4)}),
    (X, {}),
    (X, {"fixed": {"sd": 2}, "prior": {"mean": "normal(1, 2)"}}),
    (X, {"fixed": {"mean": 5}, "prior": {"variance": "inverse_gamma(3, 9)"}}),
    (TABLE, {"formula": "y ~ a + b", "prior": th.normal_inverse_gamma([0, 1, 0], 3, 2, 4)}),
    (TABLE, {"formula": "y ~ a", "prior": {"sd": "flat"}}),
    (COUNTS > 1, {"family": "bernoulli", "prior": {"p": "beta(2, 3)"}}),
    (COUNTS, {"family": "binomial", "trials": 6}),
    (COUNTS, {"family": "poisson", "exposure": COUNTS + 0.5, "weights": COUNTS + 1, "prior": {"mean": "gamma(2, 3)"}}),
    (X, {"family": "exponential", "event": X < 7, "prior": {"scale": "inverse_gamma(3, 9)"}}),
]


@pytest.mark.parametrize(("data", "arguments"), CONJUGATE)
def test_each_exact_posterior_equals_the_numerical_route(data, arguments, monkeypatch):
    exact, rows = th.posterior(data, **arguments), TABLE[:2] if "formula" in arguments else None
    monkeypatch.setattr(conjugate, "supports", lambda *_: False)
    monkeypatch.setattr(linear, "supports", lambda *_: False)
    sampled = th.posterior(data, **arguments)
    assert (exact.method, sampled.method) == ("exact", "importance sampling") and sampled.ess >= 4000
    assert_allclose(sampled.log_evidence, exact.log_evidence, atol=0.01)
    for name, sd in exact.sd.items():
        assert_allclose(
            [sampled.mean[name], sampled.sd[name], *sampled.interval(name, 0.8)],
            [exact.mean[name], sd, *exact.interval(name, 0.8)],
            atol=0.04 * sd + 1e-12,
        )
    median = exact.predict(rows).quantile(0.8)
    assert_allclose(sampled.predict(rows).cdf(median), exact.predict(rows).cdf(median), atol=0.005)
    assert_allclose(sampled.predict(rows).variance(), exact.predict(rows).variance(), rtol=0.05)
    assert_allclose(
        sampled.interval(lambda d: d.mean(), rows=rows),
        exact.interval(lambda d: d.mean(), rows=rows),
        rtol=0.03,
        atol=0.03,
    )


def test_a_posterior_against_quadrature():
    def joint(shape, scale):
        prior = stats.lognorm(0.35, scale=np.exp(1.4)).logpdf(shape) + stats.gamma(3, scale=3).logpdf(scale)
        d = stats.weibull_min(shape[..., None], scale=scale[..., None])
        return np.exp(prior + np.where(X < 7, d.logpdf(X), d.logsf(X)).sum(axis=-1))

    grid = np.meshgrid(np.linspace(0.3, 12, 300), np.linspace(3, 40, 400))
    density, cell = joint(*grid), 11.7 / 299 * 37 / 399
    found = th.posterior(X, "weibull", event=X < 7, prior={"shape": th.lognormal(1.4, 0.35), "scale": "gamma(3, 3)"})
    assert found.log_evidence == pytest.approx(np.log(density.sum() * cell), abs=0.005)
    assert_allclose(values(found.mean), [np.average(each, weights=density) for each in grid], rtol=0.004)
    assert found.predict().sf(12) == pytest.approx(
        np.average(np.exp(-((12 / grid[1]) ** grid[0])), weights=density), rel=0.03
    )
    assert found.predict().cdf(found.predict().quantile(0.3)) == pytest.approx(0.3)


def test_a_gaussian_predicts_by_students_t():
    assert_allclose(
        th.fit(X).predict().quantile([0.025, 0.975]),
        stats.t.interval(0.95, 11, X.mean(), X.std(ddof=1) * np.sqrt(13 / 12)),
    )
    theirs = sm.OLS.from_formula("y ~ a + b", TABLE).fit().get_prediction(TABLE[:3]).conf_int(obs=True)
    assert_allclose(th.fit(TABLE, formula="y ~ a + b").predict(TABLE[:3]).quantile([[0.025], [0.975]]), theirs.T)


@pytest.mark.parametrize("name", UNIVARIATE)
def test_default_priors_serve_every_family(name):
    truth = typical(name)
    x = truth.sample(120, seed=5)
    found = th.posterior(x, name, **known(truth))
    assert found.ess >= 4000 and "Prior of" in repr(found)
    assert found.method != "NUTS"
    middle = truth.quantile(0.6)
    assert found.predict().cdf(middle) == pytest.approx(np.mean(x <= middle), abs=0.08)


@pytest.mark.parametrize("name", ["weibull", "student_t", "gompertz", "gamma3", "pareto"])
def test_default_priors_have_no_units(name):
    x = typical(name).sample(60, seed=5)
    assert th.posterior(x * 1e6, name).predict().cdf(x[:3] * 1e6) == pytest.approx(
        th.posterior(x, name).predict().cdf(x[:3]), abs=0.004
    )


def assert_uniform_ranks(found, truths):
    draws = found.draws(999, seed=0)
    for name, truth in truths.items():
        assert stats.kstest((draws[name] < truth).mean(axis=0), "uniform").pvalue > 0.01


@pytest.mark.parametrize(
    ("family", "n", "prior"),
    [
        ("weibull", 8, {"shape": th.lognormal(0.5, 0.4), "scale": th.lognormal(0, 0.5)}),
        ("student_t", 25, {"df": th.gamma(3, 2), "loc": th.normal(0, 1), "scale": th.lognormal(0, 0.5)}),
    ],
)
def test_simulation_based_calibration(family, n, prior, compiled):
    rng = np.random.default_rng(1)
    truths = {name: each.sample(150, rng) for name, each in prior.items()}
    x = getattr(th, family)(**truths).sample(n, rng).T.ravel()
    censoring = {"data": np.minimum(x, 1.3), "event": x < 1.3} if family == "weibull" else {"data": x}
    with compiled():
        assert_uniform_ranks(
            th.posterior(family=family, by=np.repeat(np.arange(150), n), prior=prior, **censoring), truths
        )


def test_simulation_based_calibration_of_a_logistic_regression(compiled):
    rng, prior = np.random.default_rng(2), {"p:Intercept": th.normal(0, 1), "p:z": th.normal(0, 1.5)}
    truths, z = {name: each.sample(150, rng) for name, each in prior.items()}, rng.normal(1, size=(20, 150))
    table = {
        "y": th.bernoulli(special.expit(truths["p:Intercept"] + truths["p:z"] * z)).sample(seed=rng),
        "z": z,
        "g": 0 * z + np.arange(150),
    }
    with compiled():
        assert_uniform_ranks(
            th.posterior({k: v.ravel() for k, v in table.items()}, "bernoulli", formula="y ~ z", by="g", prior=prior),
            truths,
        )


def test_two_peaks_get_their_shares():
    x = np.array([-5, -5.2, 5, 5.6])
    density = lambda loc: stats.cauchy(loc, 0.3).pdf(x).prod()  # noqa: E731
    left, right = (integrate.quad(density, *ends, points=[-5, 5])[0] for ends in ((-60, 0), (0, 60)))
    found = th.posterior(x, "cauchy", fixed={"scale": 0.3})
    assert np.mean(found.draws(20_000, seed=0)["loc"] < 0) == pytest.approx(left / (left + right), abs=0.01)


def skewed():
    """Two dozen sharply skewed coefficients, which no one proposal covers."""
    table = {"y": np.zeros(24), "g": np.arange(24)}
    return th.posterior(table, formula="y ~ 0 + C(g)", fixed={"sd": 6}, prior={"mean:*": "skew_normal(8, 0, 1)"})


def test_a_posterior_that_defeats_importance_sampling_goes_to_nuts(compiled):
    with compiled():
        found = skewed()
    grid = np.linspace(-1, 7, 4001)
    weights = stats.skewnorm(8).pdf(grid) * stats.norm(0, 6).pdf(grid)
    assert found.method == "NUTS" and np.isnan(found.log_evidence)
    assert_allclose(values(found.mean)[:-1], np.average(grid, weights=weights), atol=0.06)


def test_without_the_extra_the_message_says_what_to_install(monkeypatch, compiled):
    monkeypatch.setitem(sys.modules, "nutpie", None)
    with compiled(), pytest.raises(th.DataError, match="nuts extra"):
        skewed()


@pytest.mark.parametrize(
    ("data", "arguments"),
    [
        ([2.0], {}),
        ([1.0, 2.0], {"prior": {"sd": "flat"}}),
        (X, {"family": "student_t", "prior": {"df": "flat"}}),
        (X, {"family": "weibull", "event": 0 * X}),
        (TABLE.assign(y=TABLE.a > 3), {"family": "bernoulli", "formula": "y ~ a", "prior": "flat"}),
        (TABLE.assign(b=TABLE.a), {"formula": "y ~ a + b"}),
        (ROWS[:3], {"family": "multivariate_normal"}),
    ],
)
def test_an_improper_posterior_is_refused(data, arguments):
    with pytest.raises(th.DataError, match="improper"):
        th.posterior(data, **arguments)


def test_alarms_fire_as_often_as_they_should():
    truth = th.multivariate_normal(np.zeros(4), np.eye(4) + 0.5)
    fits = th.fit(truth.sample(31 * 4000, seed=0), "multivariate_normal", by=np.repeat(np.arange(4000), 31))
    new = truth.sample((25, 4000), seed=1)
    assert np.mean(fits.predict().pvalue(new) < 0.01) == pytest.approx(0.01, abs=0.0012)
    assert np.mean(fits.distribution().pvalue(new) < 0.01) == pytest.approx(0.046, abs=0.004)


def test_the_multivariate_evidence_is_the_product_of_predictives():
    prior = th.normal_inverse_wishart([0, 0, 0], 2, 6, 3 * np.eye(3))
    before = th.posterior(ROWS[:-1], "multivariate_normal", prior=prior)
    after = before.update(ROWS[-1:])
    assert after.log_evidence - before.log_evidence == pytest.approx(before.predict().logpdf(ROWS[-1]))
    drawn = after.draws(40_000, seed=0)
    for name in ("mean", "cov"):
        assert_allclose(
            [drawn[name].mean(axis=0), drawn[name].std(axis=0)], [after.mean[name], after.sd[name]], rtol=0.03
        )
    assert_allclose(
        th.fit(ROWS, "multivariate_normal", prior=prior).params["cov"], after.mean["cov"] * (31 - 4) / (31 + 5)
    )


def test_rows_with_gaps_have_a_posterior_and_a_predictive():
    rows = ROWS[:, :2].copy()
    rows[15:, 1] = np.nan
    found = th.posterior(rows, "multivariate_normal", missing="use")
    # With these gaps the first column's mean depends on that column alone, through a t with n − p degrees of freedom.
    assert found.method == "data augmentation" and found.mean["mean"][0] == pytest.approx(rows[:, 0].mean(), abs=0.02)
    assert found.mean["cov"][0, 0] == pytest.approx(25 * rows[:, 0].var() / 21, rel=0.03)
    slope = np.polyfit(*rows[:15].T, 1)[0]
    assert np.mean(found.draws(seed=0)["cov"][:, 0, 1] / found.draws(seed=0)["cov"][:, 0, 0]) == pytest.approx(
        slope, abs=0.03
    )
    assert 0 < th.fit(rows, "multivariate_normal", missing="use").predict().pvalue([9, np.nan]) < 1e-4


def test_the_categorical():
    found = th.posterior([*"aabac"], "categorical", prior={"p": th.dirichlet({"c": 3, "a": 1, "b": 2})})
    assert_allclose(found.predict().pdf([*"abc"]), np.array([4, 3, 4]) / 11)
    assert found.log_evidence == pytest.approx(np.log(1 / 6 * 2 / 7 * 2 / 8 * 3 / 9 * 3 / 10))


@pytest.mark.parametrize("verb", [th.fit, th.posterior])
@pytest.mark.parametrize(
    "arguments", [{"y": "a"}, {"y": "a", "family": "gamma", "by": "g", "weights": "w"}, {"formula": "y ~ a + C(g)"}]
)
def test_update_equals_one_fit_of_all_the_rows(verb, arguments):
    table = TABLE.assign(g=np.arange(60) // 20, w=np.arange(60) % 3 + 1, a=abs(TABLE.a))
    updated, whole = verb(table[:35], **arguments).update(table[35:]), verb(table, **arguments)
    pd.testing.assert_frame_equal(updated.to_frame(), whole.to_frame(), rtol=1e-6)


def test_update_keeps_knots_and_data_scaled_priors():
    first = th.fit(TABLE[:40], formula="y ~ cr(a, df=4)")
    assert first.update(TABLE[40:]).loglik != th.fit(TABLE, formula="y ~ cr(a, df=4)").loglik
    found = th.posterior(X, "inverse_gaussian")
    assert found.update(3 * X).priors["mean"].params == pytest.approx(found.priors["mean"].params)


def test_pooling_learns_the_prior():
    rng = np.random.default_rng(3)
    rates = th.gamma(2, 1.5).sample(3000, rng)
    sales = {"sku": np.repeat(np.arange(3000), 3), "units": th.poisson(rates).sample(3, rng).T.ravel()}
    found = th.posterior(sales, "poisson", y="units", by="sku", prior="pooled")
    prior, totals = found.priors["mean"].params, sales["units"].reshape(-1, 3).sum(axis=1)
    best = maximised(lambda a, s: stats.nbinom(a, 1 / (1 + 3 * s)).logpmf(totals).sum(), [2, 1])[0]
    assert_allclose(values(prior), best, rtol=2e-3)  # so many groups leave little to the prior's own prior
    stock = found.predict().quantile(0.95)
    assert_allclose(stock, stats.nbinom(prior["shape"] + totals, 1 - 1 / (4 + 1 / prior["scale"])).ppf(0.95))
    assert stock[totals == 0].min() >= 1


@pytest.mark.parametrize(
    ("family", "truth", "extra"),
    [
        ("binomial", th.beta(2, 5), {"trials": 4}),
        ("exponential", th.inverse_gamma(4, 3), {}),
        ("normal", th.normal(50, 2), {}),
    ],
)
def test_pooling_other_families(family, truth, extra):
    values = truth.sample(4000, seed=0)
    x = getattr(th, family)(values, *([3] if family == "normal" else extra.values())).sample(5, seed=1).T.ravel()
    pooled, alone = (
        th.posterior(x, family, by=np.repeat(np.arange(4000), 5), prior=prior, **extra) for prior in ("pooled", None)
    )
    name = next(iter(pooled.mean))
    low, high = pooled.interval(name, 0.9)
    assert np.mean((low < values) & (values < high)) == pytest.approx(0.9, abs=0.02)
    assert np.mean((pooled.mean[name] - values) ** 2) < 0.85 * np.mean((alone.mean[name] - values) ** 2)


def test_to_arviz():
    assert th.posterior(X).to_arviz(50).posterior["mean"].shape == (1, 50)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"prior": {"sigma": "flat"}}, "Unknown parameter"),
        ({"prior": {"sd": "poisson(2)"}}, "continuous"),
        ({"prior": {"sd": "uniform(-2, -1)"}}, "no probability"),
        ({"prior": {"sd": "__import__('os').getpid()"}}, "Cannot read"),
        ({"prior": {"sd": "flat", "variance": "flat"}}, "two priors"),
        ({"prior": "pooled"}, "needs by"),
        ({"prior": "flat", "debias": True}, "no meaning"),
    ],
)
def test_bad_priors(arguments, words):
    with pytest.raises(th.DataError, match=words):
        th.fit(X, **arguments)


@pytest.mark.parametrize("verb", [th.fit, th.posterior])
@pytest.mark.parametrize(
    "arguments", [{"y": "a"}, {"y": "a", "by": "g"}, {"y": ["a", "b"], "family": "multivariate_normal"}]
)
def test_update_refuses_data_that_has_changed(verb, arguments):
    table = {"a": TABLE.a.to_numpy().copy(), "b": TABLE.b.to_numpy(), "g": np.arange(60) % 2}
    first = verb(table, **arguments)
    table["a"][3] += 1
    with pytest.raises(th.DataError, match="has changed"):
        first.update(table)


@pytest.mark.parametrize("argument", [{"debias": True}, {"cov": "robust"}])
def test_a_posterior_refuses_what_is_for_a_fit(argument):
    with pytest.raises(th.DataError, match="are for fit"):
        th.posterior([1, 2, 4], **argument)
