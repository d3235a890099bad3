import json

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, stats

import thetahat as th
from examples import UNIVARIATE, known, typical

CLOSED_FORMS = [name for name in UNIVARIATE if getattr(th, name).kl_divergence]


def by_scipy(p, q):
    """The entropy of p, and KL(p ‖ q)."""
    if p.discrete:
        x = np.arange(500)
        return stats.entropy(p.pdf(x)), stats.entropy(p.pdf(x), q.pdf(x))
    cuts = np.sort([*p.quantile([0, 0.01, 0.5, 0.99, 1]), np.clip(q.quantile(0.5), *p.quantile([0.01, 0.99]))])

    def expected(f):
        term = lambda x: np.nan_to_num(p.pdf(x) * f(x))  # noqa: E731
        with np.errstate(all="ignore"):
            return integrate.tanhsinh(term, cuts[:-1], cuts[1:]).integral.sum()

    return expected(lambda x: -p.logpdf(x)), expected(lambda x: p.logpdf(x) - q.logpdf(x))


@pytest.mark.parametrize("name", [*CLOSED_FORMS, "weibull", "laplace", "student_t", "negative_binomial"])
def test_closed_forms_and_our_quadrature_equal_scipys(name):
    p = typical(name)
    q = p.family(*(value * (1.4, 1.2, 0.8)[at] for at, value in enumerate(p.params.values())), **known(p))
    entropy, kl = by_scipy(p, q)
    assert (th.entropy(p), th.kl(p, q), th.cross_entropy(p, q)) == pytest.approx((entropy, kl, entropy + kl), rel=1e-7)


def test_entropies_equal_scipys():
    for name in {*UNIVARIATE} & {"gumbel", "gev", "pareto", "uniform", "cauchy", "lomax", "logistic", "gamma3"}:
        assert th.entropy(typical(name)) == pytest.approx(typical(name).to_scipy().entropy(), abs=1e-8)


def test_across_families_and_arrays():
    p, q = th.gamma([2, 5], 3), th.laplace([[4], [9]], 2)
    expected = [[by_scipy(th.gamma(a, 3), th.laplace(b, 2))[1] for a in (2, 5)] for b in (4, 9)]
    assert th.kl(p, q) == pytest.approx(np.array(expected), rel=1e-7)
    assert th.kl(th.gamma(1e12, 1), th.gamma(1e12, 1 + 1e-6)) == pytest.approx(0.5, rel=1e-4)


@pytest.mark.parametrize(
    "p, q",
    [
        (th.normal(50, 1), th.gamma(2500, 0.02)),
        (th.uniform(0, 1.001), th.uniform(0, 1)),
        (th.poisson(0.1), th.binomial(0.01, 100)),
        (th.cauchy(0, 1), th.normal(0, 1)),
        (th.student_t(2, 0, 1), th.normal(0, 1)),
        (th.bernoulli(0.5), th.bernoulli(1)),
        (th.categorical({"a": 0.5, "b": 0.5}), th.categorical({"a": 0.5, "c": 0.5})),
        ([1.0, 2.5, 3.1, 4.2, 5.7, 6.1, -1], th.gamma(2, 1)),
    ],
)
def test_infinite_where_supports_or_tails_demand_it(p, q):
    assert th.kl(p, q) == th.cross_entropy(p, q) == np.inf


def test_vectors_against_simulation():
    a, b = np.array([[2, 0.6], [0.6, 1]]), np.array([[1, -0.3], [-0.3, 1.5]])
    normals = th.multivariate_normal([0, 1], a), th.multivariate_normal([1, 0.5], b)
    ts = th.multivariate_t(7, [0, 1], a), th.multivariate_t(3, [1, 0.5], b)
    dirichlets = th.dirichlet([2, 3, 4]), th.dirichlet([1, 5, 2])
    for p, q in (normals, ts, (normals[0], ts[1]), (ts[0], normals[1]), dirichlets):
        x = p.to_scipy().rvs(200_000, random_state=1)
        x = x.T if p.name == "dirichlet" else x
        terms = p.to_scipy().logpdf(x) - q.to_scipy().logpdf(x)
        assert th.kl(p, q) == pytest.approx(terms.mean(), abs=4 * stats.sem(terms))
        assert th.entropy(p) == pytest.approx(p.to_scipy().entropy(), rel=1e-8)
    one = th.multivariate_t(1, [0], [[4]]), th.multivariate_t(5, [1], [[1]])
    assert th.kl(*one) == pytest.approx(th.kl(th.cauchy(0, 2), th.student_t(5, 1, 1)), rel=1e-8)


@pytest.mark.parametrize("name", ["weibull", "negative_binomial", "multivariate_t"])
def test_groups_without_an_estimate_get_nan(name):
    rng = np.random.default_rng(5)
    x = rng.standard_t(3, (40, 2)) if name == "multivariate_t" else 1.0 + rng.geometric(0.2, 40)
    with pytest.warns(th.FitWarning):
        fits = th.fit(x, name, by=[0] * 39 + [1], weights=[1] * 39 + [0])
    q = th.fit(x[:30], name)
    assert th.kl(fits, q) == pytest.approx([th.kl(fits[0], q), np.nan], nan_ok=True)


@pytest.mark.parametrize("name", ["gamma", "negative_binomial"])
def test_the_mle_minimises_cross_entropy_and_kl(name):
    x = typical(name).sample(200, seed=1)
    fit = th.fit(x, name)
    assert th.cross_entropy(x, fit) == pytest.approx(-fit.loglik / 200)
    for measure in (th.cross_entropy, th.kl):
        found = optimize.minimize(lambda v, f=measure: f(x, fit.family(*np.exp(v))), [1, 1], tol=1e-7)
        assert np.exp(found.x) == pytest.approx([*fit.params.values()], rel=1e-3)


def test_a_table_is_read_as_the_fit_read_its_own():
    rng = np.random.default_rng(2)
    table = {"z": rng.normal(size=80), "y": 1 + rng.gamma(3, size=80), "e": rng.random(80) < 0.8}
    table["w"] = rng.integers(0, 4, 80)
    for shape in ({"y": "y"}, {"formula": "y ~ z"}):
        fit = th.fit(table, "weibull", event="e", weights="w", truncate=(1, None), **shape)
        assert th.cross_entropy(table, fit) == pytest.approx(-fit.loglik / fit.n)
    fit, new = th.fit(table, formula="y ~ bs(z, df=4)"), {name: column[:20] for name, column in table.items()}
    assert th.cross_entropy(new, fit) == pytest.approx(-fit.distribution().logpdf(table["y"])[:20].mean())
    fit = th.fit(table, "multivariate_normal", y=["y", "z"])
    assert (
        th.cross_entropy(table, fit) == th.cross_entropy(table, fit.distribution()) == pytest.approx(-fit.loglik / 80)
    )


def test_one_column_is_scored_with_the_fits_truncation_and_censoring():
    x = np.random.default_rng(0).lognormal(0, 1, 3000)
    x = x[x > 2]
    fit = th.fit({"x": x}, "lognormal", truncate=(2, None))
    assert th.cross_entropy({"x": x}, fit) == th.cross_entropy(x, fit) == pytest.approx(-fit.loglik / fit.n)
    assert th.kl(x, fit) == pytest.approx(0, abs=0.05)
    censored = stats.CensoredData.right_censored(x, x > 5)
    fit = th.fit(censored, "weibull")
    for q in (fit, fit.distribution()):
        assert th.cross_entropy(censored, q) == pytest.approx(-fit.loglik / fit.n)
    with pytest.raises(th.DataError, match="censored"):
        th.cross_entropy(x, th.fit(x, "weibull", event=x < 5))


def test_mass_beyond_the_last_float_is_allowed_for():
    assert th.kl(th.beta(0.5, 0.3), th.uniform(0, 1)) == pytest.approx(-stats.beta(0.5, 0.3).entropy(), abs=5e-6)
    assert th.entropy(th.uniform(1e9, 1e9 + 1)) == pytest.approx(0)


def test_large_whole_measurements_have_a_continuous_entropy():
    x = np.random.default_rng(0).lognormal(8, 1, 500)
    assert th.entropy(x.round()) == pytest.approx(th.entropy(x), abs=0.02)


def test_discrete_data_is_exact():
    assert th.kl([0, 0, 1, 3], th.poisson(1)) == pytest.approx(
        np.sum([0.5, 0.25, 0.25] * np.log([0.5, 0.25, 0.25] / stats.poisson.pmf([0, 1, 3], 1)))
    )
    assert th.entropy([*"aabc"]) == th.entropy([0, 0, 1, 3]) == pytest.approx(1.5 * np.log(2))
    assert th.kl([*"aabc"], th.fit([*"aabc"], "categorical")) == pytest.approx(0, abs=1e-12)


def test_continuous_data_is_estimated():
    rng = np.random.default_rng(3)
    x = rng.normal(5, 2, 20_000)
    for values in (x, x.round(1), x.round(3)):
        assert th.entropy(values) == pytest.approx(stats.norm(5, 2).entropy(), abs=0.05)
    model = th.multivariate_normal([0, 0], [[1e6, 900], [900, 1]])
    assert th.kl(model.sample(20_000, seed=0), model) == pytest.approx(0, abs=0.03)


@pytest.mark.parametrize("case", ["large", "censored", "vector"])
def test_noise_is_what_samples_of_one_distribution_give(case):
    rng, n = np.random.default_rng(4), 500 if case == "large" else 30
    x, groups = rng.normal(size=(2, 3000 * n, 4 if case == "vector" else 1)), np.repeat(np.arange(3000), n)
    if case == "censored":
        p, q = (
            th.fit(np.minimum(v, 1), "exponential", event=v < 1, by=groups) for v in rng.exponential(size=x.shape[:2])
        )
    else:
        p, q = (th.fit(v, "multivariate_normal" if case == "vector" else "normal", by=groups) for v in x)
    noise = np.mean([th.kl_noise(p[at], q[at], 0.9) for at in range(5)])  # each pair has its own censoring
    assert noise == pytest.approx(np.quantile(th.kl(p, q), 0.9), rel=0.15)


def test_kl_between_fits_is_a_float_that_shows_its_noise():
    p, q = (th.fit(th.weibull(2, 1).sample(60, seed), "weibull") for seed in (1, 2))
    kl = th.kl(p, q)
    assert kl == th.kl(p.distribution(), q.distribution()) == float(str(kl)) == json.loads(json.dumps(kl))
    assert repr(kl).count(f"{kl.noise:.3g}") and kl.noise == pytest.approx(stats.chi2.ppf(0.95, 2) / 60, rel=0.25)


@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda: th.kl(th.poisson(1), th.normal(1, 1)), "mass function"),
        (lambda: th.kl(th.normal(0, 1), [1, 2]), "must be a distribution"),
        (lambda: th.kl(th.dirichlet([1, 2]), th.dirichlet([1, 2, 3])), "same columns"),
        (lambda: th.cross_entropy([1, np.nan], th.normal(0, 1)), "row 1"),
        (lambda: th.kl([1.5, 2.5], th.normal(0, 1)), "distinct rows"),
        (lambda: th.kl(th.weibull3(0.1, 1, 10), th.gamma(2, 5)), "floating point"),
        (lambda: th.entropy(th.rice(1e18, 1)), "floating point"),
        (lambda: th.kl_noise(th.fit([1, 2, 4]), th.fit([1, 2, 4], "gamma")), "one family"),
    ],
)
def test_refusals(call, cause):
    with pytest.raises(th.DataError, match=cause):
        call()


def test_groups_are_matched_by_key():
    table = pd.DataFrame({"g": ["lo"] * 3 + ["hi"] * 3, "y": [1, 2, 4, 10, 30, 35]})
    ordered = th.fit(table.assign(g=pd.Categorical(table["g"], ["lo", "hi"])), y="y", by="g")
    moved = th.fit(table.assign(y=table["y"] + 1), y="y", by="g")
    np.testing.assert_allclose(th.kl(ordered, moved), 0.5 / ordered.params["sd"] ** 2)


def test_two_regressions_meet_at_the_rows_of_the_first():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=50), "years": rng.uniform(1, 3, 50), "g": [0, 1] * 25})
    table["y"] = 1 + rng.poisson(table["years"] * np.exp(table["x"]))
    for by in ("g", None):
        p = th.fit(table, "poisson", formula="y ~ x", by=by)
        q = th.fit(table.sort_values("x")[5:], "poisson", formula="y ~ x", exposure="years", by=by)
        a, b = p.distribution(table).mean(), q.distribution(table).mean()
        np.testing.assert_allclose(th.kl(p, q), a * np.log(a / b) - a + b, 1e-6)
    with pytest.raises(th.DataError, match=r"p is of log\(y\) and q of y"):
        th.kl(th.fit(table, formula="log(y) ~ x"), th.fit(table, formula="y ~ x"))
