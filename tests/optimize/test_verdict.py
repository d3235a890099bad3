"""Right, or saying why not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import assert_is_maximum, maximised
from scipy import special, stats

import thetahat as th
from thetahat import math as m

EVEN = (np.arange(40) + 0.5) / 40


@pytest.mark.parametrize(
    ("family", "x", "limit", "ends"),
    [
        ("student_t", EVEN, "normal", {"df": np.inf}),
        ("negative_binomial", stats.binom(10, 0.5).ppf(EVEN), "poisson", {"size": np.inf}),
        ("lomax", EVEN, "exponential", {"shape": np.inf, "scale": np.inf}),
        ("burr", EVEN, "weibull", {"d": np.inf}),
        ("gompertz", stats.lomax(2).ppf(EVEN), "exponential", {"shape": 0}),
        ("rice", stats.expon.ppf(EVEN), "rayleigh", {"nu": 0}),
        ("lognormal3", -stats.gamma(5).ppf(EVEN), "normal", {"loc": -np.inf}),
        ("zero_inflated_poisson", stats.binom(5, 0.5).ppf(EVEN), "poisson", {"zero": 0}),
        ("zero_inflated_negative_binomial", stats.binom(5, 0.5).ppf(EVEN), "poisson", {"zero": 0, "size": np.inf}),
    ],
)
def test_limits_are_recognised_and_usable(family, x, limit, ends):
    fit, simpler = th.fit(x, family), th.fit(x, limit)
    assert fit.status == "boundary" and fit.params.items() >= ends.items()
    assert fit.loglik == pytest.approx(simpler.loglik)
    assert fit.distribution().family.name == limit and fit.quantile(0.9) == pytest.approx(simpler.quantile(0.9))


def test_reflected_limits():
    x = 7 - stats.expon.ppf(EVEN)
    fit = th.fit(x, "skew_normal")
    scale = np.sqrt(np.mean((x - x.max()) ** 2))
    assert fit.params == pytest.approx({"shape": -np.inf, "loc": x.max(), "scale": scale})
    assert fit.quantile(0.1) == pytest.approx(x.max() - stats.halfnorm(0, scale).ppf(0.9))
    x = -(stats.expon.ppf(EVEN) ** 0.9)
    assert th.fit(x, "weibull3").quantile(0.1) == pytest.approx(stats.gumbel_l(*stats.gumbel_l.fit(x)).ppf(0.1))


@pytest.mark.parametrize(
    ("family", "value", "extra", "param"),
    [
        ("poisson", 0, {}, 0),
        ("negative_binomial", 0, {}, 0),
        ("zero_inflated_poisson", 0, {}, 0),
        ("geometric", 0, {}, 1),
        ("bernoulli", 1, {}, 1),
        ("binomial", 4, {"trials": 4}, 1),
    ],
)
def test_counts_that_never_vary(family, value, extra, param):
    fit = th.fit([value] * 5, family, **extra)
    assert (fit.status, fit.loglik, next(iter(fit.params.values()))) == ("boundary", 0, param)
    assert fit.quantile(0.5) == value


def test_groups_may_differ_in_their_limit():
    heavy = stats.t(2).ppf(EVEN)
    fits = th.fit(np.r_[EVEN, heavy], "student_t", by=np.repeat([0, 1], 40))
    assert fits.status.tolist() == ["boundary", "converged"]
    assert_allclose(fits.quantile([0.9, 0.99]), [th.fit(x, "student_t").quantile([0.9, 0.99]) for x in (EVEN, heavy)])


@pytest.mark.parametrize(
    ("x", "arguments", "status", "words"),
    [
        *(
            ([3.0] * 6, {"family": family}, "no_maximum", "values are equal")
            for family in ("normal", "gamma", "weibull", "gev", "student_t", "uniform", "laplace", "lognormal")
        ),
        ([3.0], {"family": "gamma"}, "no_maximum", "only one row"),
        ([1, 2, 3], {"family": "weibull", "event": [0, 0, 0]}, "no_maximum", "censored on the same side"),
        ([1, 2, 3], {"family": "weibull", "event": [0, 0, 1]}, "no_maximum", "shape goes to infinity"),
        ([5, 5, 5, 5, 1, 9], {"family": "cauchy"}, "no_maximum", "scale falls"),
        (stats.weibull_min(0.6).ppf(EVEN), {"family": "weibull3"}, "no_maximum", "without bound"),
        (stats.genextreme(1.5).ppf(EVEN), {"family": "gev"}, "no_maximum", "closes in on an observation"),
        (stats.lomax(2).ppf(EVEN), {"truncate": (0, None)}, "no_maximum", "mean goes to minus infinity"),
        (
            [0, 0, 5, 5, 5],
            {"family": "weibull", "upper": [5, 5, np.inf, np.inf, np.inf]},
            "not_identified",
            "shape and scale",
        ),
    ],
)
def test_failures_are_named(x, arguments, status, words):
    with pytest.warns(th.FitWarning, match=words) as caught:
        fit = th.fit(x, **arguments)
    assert len(caught) == 1 and fit.status == status and repr(fit).splitlines()[1].startswith(fit.status)
    assert not all(np.isfinite(list(fit.params.values())))
    with pytest.raises(th.DataError, match=fit.status):
        fit.distribution()


def test_the_best_of_several_peaks():
    x = np.r_[-20 + 0.3 * (EVEN[::4] - 0.5), 3 * EVEN[::5], 25 + EVEN[::5]]
    grid = np.linspace(-25, 30, 55_001)
    best = grid[stats.cauchy(grid[:, None], 0.5).logpdf(x).sum(axis=1).argmax()]
    assert th.fit(x, "cauchy", fixed={"scale": 0.5}).params["loc"] == pytest.approx(best, abs=1e-3)


def test_a_huge_gamma_shape():
    x = 1e7 * (1 + 1e-6 * stats.norm.ppf(EVEN))
    fit = th.fit(x, "gamma")
    assert fit.params["shape"] == pytest.approx(x.mean() ** 2 / x.var(), rel=1e-6)
    assert fit.se["shape"] == pytest.approx(fit.params["shape"] * np.sqrt(2 / 40), rel=1e-6)


def test_a_peak_at_the_end_of_a_curved_ridge():
    z = stats.norm.ppf(EVEN)
    fit = th.fit(np.expm1(0.002 * z), "lognormal3")
    assert fit.status == "converged" and fit.params["loc"] == pytest.approx(-1, rel=0.2)


def test_rare_failures_among_many_rows():
    life = th.weibull(2, 100).sample(100_000, seed=0)
    x, event = np.minimum(life, 1), life <= 1

    def loglik(shape, scale):
        return stats.weibull_min(shape, scale=scale).logpdf(x[event]).sum() - (~event).sum() * scale**-shape

    assert_is_maximum(th.fit(x, "weibull", event=event), loglik, rtol=0.02)


def test_a_censored_uniform_peaks_away_from_the_data():
    x, event = np.array([1, 2, 3, 4, 4, 4.0]), [1, 1, 1, 0, 0, 0]
    (high,), best = maximised(lambda high: 3 * np.log(high - 4) - 6 * np.log(high - 1), [8])
    fit = th.fit(x, "uniform", event=event)
    assert fit.params == pytest.approx({"low": 1, "high": high}, rel=1e-6) and fit.loglik == pytest.approx(best)


def test_quadrature_tails_compile(compiled):
    x = th.gamma(2, 3).sample(300, seed=0)
    arguments = {"family": "gamma", "event": x < 8, "truncate": (x.min(), None)}
    plain = th.fit(np.minimum(x, 8), **arguments)
    with compiled():
        assert th.fit(np.minimum(x, 8), **arguments).params == pytest.approx(plain.params, rel=1e-10)


def kumaraswamy(**more):
    def logpdf(x, a, b):
        return m.log(a * b) + (a - 1) * np.log(x) + (b - 1) * m.log1p(-(x**a))

    return th.Family("kumaraswamy", {"a": "positive", "b": "positive"}, (0, 1), logpdf, **more)


def test_a_users_family_gets_everything(compiled):
    family = kumaraswamy(logsf=lambda x, a, b: b * m.log1p(-(x**a)))
    assert family(2, 5).quantile(0.5) == pytest.approx(np.sqrt(1 - 0.5**0.2))
    assert family(2, 5).mean() == pytest.approx(5 * special.beta(1.5, 5))
    life = family(2, 5).sample(200, seed=0)
    x, event = np.minimum(life, 0.6), life < 0.6

    def loglik(a, b):
        return np.where(event, np.log(a * b * x ** (a - 1) / (1 - x**a)), 0).sum() + b * np.log1p(-(x**a)).sum()

    with compiled():
        assert_is_maximum(th.fit(x, family, event=event), loglik)
    with pytest.raises(th.DataError, match="logcdf"):
        th.fit(x, kumaraswamy(), event=event)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_a_users_family_needs_no_roles_or_start(unit):
    family = th.Family("mine", {"mu": "real", "s": "positive"}, (-np.inf, np.inf), th.logistic.logpdf)
    x = unit * th.logistic(30, 2).sample(100, seed=0)
    assert_allclose(list(th.fit(x, family).params.values()), list(th.fit(x, "logistic").params.values()), rtol=1e-7)


def test_a_users_formula_is_traced_afresh():
    power = 1.0
    family = th.Family("mine", {"s": "scale"}, (0, np.inf), lambda x, s: th.weibull.logpdf(x, power, s))
    assert th.fit([1, 2, 3], family).params["s"] == pytest.approx(2)
    power = 2.0
    assert th.fit([1, 2, 3], family).params["s"] == pytest.approx(np.sqrt(14 / 3))


@pytest.mark.parametrize("family", ["normal", "lognormal", "student_t", "gamma3", "uniform", "weibull", "poisson"])
def test_data_that_is_all_censored_has_no_maximum(family):
    x = th.poisson(20).sample(200, seed=0)
    with pytest.warns(th.FitWarning):
        fits = th.fit(x, family, event=0 * x, by=np.arange(200) // 5)
    assert set(fits.status) <= {"no_maximum", "not_identified" if family == "uniform" else ""}


@pytest.mark.parametrize(
    ("x", "arguments", "loose"),
    [
        ([0, 10], {"family": "cauchy"}, "loc"),
        ([4, 5, 6, 9, 20], {"family": "pareto", "truncate": (4, None)}, "scale"),
        ([1.2, 2.3, 3.1, 4.8, 9], {"family": "laplace", "truncate": (1.2, None)}, "loc"),
        ([0, 1], {"family": "uniform", "upper": [2, 3]}, "low"),
        ([1, 2, 1, 3], {"family": "zero_inflated_poisson", "truncate": (1, None)}, "zero"),
        ([0, 1, 1, 0, 1], {"family": "beta_binomial", "trials": 1}, "a"),
        ([0, 0], {"family": "binomial", "trials": 0}, "p"),
    ],
)
def test_flat_directions(x, arguments, loose):
    with pytest.warns(th.FitWarning, match=f"cannot determine {loose}"):
        fit = th.fit(x, **arguments)
    assert fit.status == "not_identified" and np.isnan(fit.params[loose])


def test_a_maximum_at_the_end_of_what_is_possible():
    fit = th.fit([1, 2, 3, 4], "weibull3", fixed={"shape": 1})
    assert fit.status == "boundary" and fit.params == pytest.approx({"shape": 1, "scale": 1.5, "loc": 1})
    assert th.fit([1, 1, 1], "poisson", truncate=(1, None)).params == {"mean": 0}


def test_a_limit_keeps_the_errors_that_it_determines():
    fit = th.fit(stats.lomax(2).ppf(EVEN), "gompertz")
    assert fit.se["rate"] == pytest.approx(fit.params["rate"] / np.sqrt(40))


@pytest.mark.parametrize(
    ("family", "fixed"), [("uniform", {"high": 2.5}), ("poisson", {"mean": 0}), ("weibull3", {"loc": 3})]
)
def test_fixed_values_that_exclude_a_row(family, fixed):
    with pytest.raises(th.DataError, match=f"row 0: the value 3 must be possible under {family} with"):
        th.fit([3, 4, 6], family, fixed=fixed)


def test_an_offset_weibull_is_a_gumbel_of_minima():
    x = np.array([1.2, 2.3, 3.1, 4.8, 7.5, 9])
    assert th.fit(x + 1e9, "weibull").loglik == pytest.approx(th.fit(-x, "gumbel").loglik, abs=1e-5)


def test_a_users_corner():
    family = th.Family(
        "from_zero", {"top": "maximum"}, (0, None), lambda x, top: m.where(x <= top, -m.log(top), -m.inf)
    )
    assert th.fit([1, 9, 4], family).params == {"top": 9}


@pytest.mark.parametrize(
    ("formulas", "words"),
    [
        ({"logpdf": lambda x, a, b: a * m.exp(-a * x) - (b - 1) ** 2}, "total probability"),
        ({"logpdf": th.weibull.logpdf, "logsf": lambda x, a, b: -x}, "do not match"),
        ({"logpdf": lambda x, b, a: x}, "order of params"),
        ({"logpdf": lambda x, a: x}, "is called with"),
    ],
)
def test_a_users_mistakes(formulas, words):
    with pytest.raises(th.DataError, match=words):
        th.fit([1, 2, 4, 9], th.Family("mine", {"a": "positive", "b": "positive"}, (0, None), **formulas))


def test_rounding_at_an_end_of_the_support_is_no_peak():
    x = np.array([0.17942, 4.37412, 4.37412, 4.37412, 4.37412])
    for scale in np.geomspace(0.01, 1, 60):
        fit = th.fit(x * scale, "generalized_pareto", event=[1, 1, 0, 0, 0])
        assert fit.params["shape"] == pytest.approx(5.1766, abs=1e-3)


def test_repeated_deductibles_and_limits_are_merged_without_changing_the_fit():
    rng = np.random.default_rng(0)
    low, limit, x = rng.choice([1.0, 2, 3], 900), rng.choice([5.0, 8], 900), rng.lognormal(1.5, 0.7, 900)
    low, limit, x = (each[x > low] for each in (low, limit, x))
    fit = th.fit(np.minimum(x, limit), "lognormal", event=x < limit, truncate=(low, None))
    truth = stats.lognorm(fit.params["sdlog"], scale=np.exp(fit.params["meanlog"]))
    assert [len(part.rows) for part in fit.problem.sample.parts[1:]] == [2, 3]
    assert fit.loglik == pytest.approx(
        (np.where(x < limit, truth.logpdf(x), truth.logsf(limit)) - truth.logsf(low)).sum(), 1e-12
    )


@pytest.mark.filterwarnings("ignore::thetahat.FitWarning")
def test_a_pattern_search_gives_up_once_it_is_far_beyond_any_peak(monkeypatch):
    from thetahat.optimize import nonsmooth

    x = 1 + stats.lomax(2).ppf(EVEN)  # whose half normal limit runs off to an exponential
    rounds, profile = [], nonsmooth._profile
    monkeypatch.setattr(nonsmooth, "_profile", lambda *arguments: rounds.append(1) or profile(*arguments))
    quick = th.fit(x, "skew_normal", truncate=(1, None))
    few = len(rounds)
    monkeypatch.setattr(nonsmooth, "HOPELESS", np.inf)
    full = th.fit(x, "skew_normal", truncate=(1, None))
    assert (quick.status, quick.message) == (full.status, full.message)
    assert few < 0.8 * (len(rounds) - few)
