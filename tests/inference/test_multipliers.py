"""The large-sample law of a test of fit, against tables and against refits, and refits that start near."""

import numpy as np
import pytest

import thetahat as th
from thetahat.inference import goodness


def case_of(fit):
    return goodness._allowing_for_rounding(fit.problem, fit.intervals.fitted, fit.group_index)


@pytest.mark.parametrize(
    ("family", "fixed", "points"),
    [
        ("normal", None, [0.631, 0.752]),
        ("exponential", None, [1.062, 1.321]),
        ("gumbel", None, [0.637, 0.757]),
        ("gumbel", {"loc": 0, "scale": 1}, [1.933, 2.492]),
    ],
)
def test_the_law_has_stephens_percentage_points(family, fixed, points):
    rng = np.random.default_rng(0)
    x = rng.exponential(size=3000) if family == "exponential" else rng.gumbel(size=3000)
    with np.errstate(all="ignore"):
        simulated = goodness._by_multipliers(case_of(th.fit(x, family, fixed=fixed)), 20_000, rng)
    assert np.quantile(simulated, [0.9, 0.95]) == pytest.approx(points, rel=0.07)


def fit_of(family, rng, n=1200):
    a = rng.normal(size=n)
    if family == "categorical":
        y = (np.outer(a, range(3)) + rng.gumbel(size=(n, 3))).argmax(axis=1)
        return th.fit({"a": a, "y": y}, family, formula="y ~ a")
    if family == "multivariate_normal":
        x = a[:, None] + rng.normal(size=(n, 3))
        x[rng.random(n) < 0.4, 0] = np.nan
        return th.fit(x, family, missing="use")
    if family == "poisson":
        return th.fit({"a": a, "y": rng.poisson(np.exp(1 + a / 2))}, family, formula="y ~ a")
    y, stop = np.exp(a / 2) * rng.weibull(2, n), rng.uniform(0, 3, n)
    return th.fit({"a": a, "y": np.minimum(y, stop)}, family, formula="y ~ a", event=y <= stop)


@pytest.mark.parametrize("family", ["poisson", "weibull", "categorical", "multivariate_normal"])
def test_the_law_is_that_of_refits(family):
    rng = np.random.default_rng(1)
    case = case_of(fit_of(family, rng))
    with np.errstate(all="ignore"):
        by_law, by_refits = goodness._by_multipliers(case, 9999, rng), goodness._by_refits(case, 200, 5000, rng)
    assert by_law.mean() == pytest.approx(by_refits.mean(), rel=0.12)
    assert np.mean(by_refits > np.quantile(by_law, 0.9)) == pytest.approx(0.1, abs=0.06)


def test_rare_events_and_irregular_fits_are_refitted():
    rng = np.random.default_rng(2)
    for fit in (th.fit(rng.poisson(0.03, 5000), "poisson"), th.fit(rng.random(2000), "uniform")):
        with np.errstate(all="ignore"):
            assert goodness._by_multipliers(case_of(fit), 99, rng) is None


def test_each_large_group_is_judged_by_its_own_fit():
    rng = np.random.default_rng(3)
    x = np.concatenate([1e6 * rng.weibull(2, 2000), rng.lognormal(size=2000), 1e-3 * rng.weibull(0.7, 2000)])
    pvalues = th.fit(x, "weibull", by=np.repeat([0, 1, 2], 2000)).goodness_of_fit(999).pvalue
    assert pvalues[1] == 0.001
    assert pvalues[[0, 2]].min() > 0.02


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("multivariate_normal", {"missing": "use"}),
        ("multivariate_normal", {"missing": "use", "structure": "factor(1)"}),
        ("multivariate_t", {}),
        (th.mixture("multivariate_normal", 2), {}),
        (th.mixture("multivariate_t", 2, shared=["df"]), {"structure": "pca(1)"}),
    ],
)
def test_refits_that_climb_from_the_truth_give_the_full_searchs_statistics(family, options, monkeypatch):
    rng = np.random.default_rng(4)
    x = 50 + 1e3 * (rng.standard_t(5, (120, 4)) + rng.normal(size=(120, 1)))
    if "missing" in options:
        x[:, 1:][rng.random((120, 3)) < 0.2] = np.nan
    if not isinstance(family, str):
        x[:50, 0] += 1.5e4
    case = case_of(th.fit(x, family, **options))
    with np.errstate(all="ignore"):
        found = goodness._by_refits(case, 4, 5000, np.random.default_rng(5))
        monkeypatch.setattr(goodness, "near_their_truth", lambda batch, *_: batch)
        assert found == pytest.approx(goodness._by_refits(case, 4, 5000, np.random.default_rng(5)), rel=0.02)


@pytest.mark.parametrize("formula", [None, "y ~ x"])
def test_a_mixture_of_one_number_climbs_to_the_full_searchs_statistics(formula, monkeypatch):
    rng = np.random.default_rng(6)
    rows = {"x": rng.normal(size=100), "y": 1e3 * (rng.normal(size=100) + 7 * (rng.random(100) < 0.4))}
    case = case_of(th.fit(rows, "mixture(normal, 2)", y="y", formula=formula))
    with np.errstate(all="ignore"):
        found = goodness._by_refits(case, 4, 5000, np.random.default_rng(7))
        monkeypatch.setattr(goodness, "climbed_from_truth", lambda *_: None)
        assert found == pytest.approx(goodness._by_refits(case, 4, 5000, np.random.default_rng(7)), rel=1e-3)
