"""Eliminating a factor's levels gives what the dense search gives, failures included, and holds no square of them."""

import pickle
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import thetahat as th
from thetahat.estimators.bayes import many_levels
from thetahat.models import basis
from thetahat.models.streaming import subsample

pytestmark = pytest.mark.filterwarnings("ignore::thetahat.FitWarning")


def table(n=900, levels=30):
    rng = np.random.default_rng(1)
    g, h, x = np.arange(n) % levels, rng.integers(12, size=n), rng.normal(3, 1, n)
    eta = 0.3 * (x - 3) + rng.normal(0, 0.5, levels)[g]
    columns = {"g": pd.Categorical(g), "h": pd.Categorical(h), "x": x, "of_level": g % 7, "y": eta + rng.normal(size=n)}
    columns |= {"count": rng.poisson(np.exp(2 + eta)), "hours": np.exp(eta) * rng.weibull(2, n)}
    return pd.DataFrame(columns | {"failed": rng.random(n) < 0.8, "code": g})


def numbers(by_name):
    return np.array(list(by_name.values()))


@pytest.mark.parametrize(
    ("family", "arguments", "status"),
    [
        ("poisson", {"formula": "count ~ x + g + h"}, "converged"),
        ("poisson", {"formula": "count ~ 0 + g + x", "cluster": "h"}, "converged"),
        ("normal", {"formula": "y ~ x * g", "debias": True}, "converged"),
        ("normal", {"formula": {"mean": "y ~ x + g", "sd": "~ x + h"}}, "converged"),
        ("weibull", {"formula": "hours ~ x + g", "event": "failed"}, "converged"),
        ("poisson", {"formula": "I(count * (code != 5)) ~ x + g"}, "no_maximum"),
        ("poisson", {"formula": "I(count * (code != 0)) ~ x + g"}, "no_maximum"),
        ("poisson", {"formula": "count ~ x + of_level + g"}, "not_identified"),
        ("poisson", {"formula": "count ~ C(code // 3) + g"}, "not_identified"),
    ],
)
def test_elimination_agrees_with_the_dense_search(family, arguments, status, monkeypatch):
    dense = th.fit(table(), family, **arguments)
    monkeypatch.setattr(basis, "MANY_LEVELS", 10)
    fit = pickle.loads(pickle.dumps(th.fit(table(), family, **arguments)))
    assert (fit.status, fit.message) == (status, dense.message)
    assert fit.aic == pytest.approx(dense.aic, nan_ok=True)
    np.testing.assert_allclose(numbers(fit.params), numbers(dense.params), atol=1e-7)
    np.testing.assert_allclose(numbers(fit.se), numbers(dense.se), 1e-6)
    np.testing.assert_allclose(fit.cov, dense.cov, atol=1e-7)


def test_rows_in_blocks_are_eliminated_too(monkeypatch):
    dense = th.fit(table(), "poisson", formula="count ~ x + g + h")
    monkeypatch.setattr(basis, "MANY_LEVELS", 10)
    monkeypatch.setattr(subsample, "SUBSAMPLE", 256)
    fit = th.fit(dd.from_pandas(table(), npartitions=3), "poisson", formula="count ~ x + g + h")
    assert fit.problem.model.has_many_levels
    np.testing.assert_allclose(numbers(fit.se), numbers(dense.se), 1e-6)


@pytest.mark.parametrize(("family", "response"), [("poisson", "count"), ("normal", "y")])
def test_memory_is_linear_in_the_levels(family, response):
    levels = 3000
    data = table(4 * levels, levels)
    th.fit(data, family, formula=f"{response} ~ x + g")  # so that nothing is imported or compiled while tracing
    tracemalloc.start()
    fit = th.fit(data, family, formula=f"{response} ~ x + g")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert fit.status == "converged"
    assert peak < 8 * levels**2 / 4


def test_predictions_from_the_normal_approximation_are_near_the_sampled_ones(monkeypatch):
    data, formula = table(), "hours ~ x + g + h"
    sampled = th.fit(data, "weibull", formula=formula).predict(data[:20])
    monkeypatch.setattr(basis, "MANY_LEVELS", 10)
    fit = th.fit(data, "weibull", formula=formula)
    np.testing.assert_allclose(fit.predict(data[:20]).quantile(0.9), sampled.quantile(0.9), 0.04)
    assert fit.parameter_posterior.method == "normal approximation"
    np.testing.assert_allclose(numbers(fit.parameter_posterior.moments().sd)[:, 0], numbers(fit.se), 0.12)


@pytest.mark.parametrize(
    ("family", "formula", "debias"),
    [("normal", "y ~ x + g", False), ("normal", "y ~ g * x + h", True), ("lognormal", "hours ~ x + g + h", False)],
)
def test_a_gaussians_predictions_are_the_dense_ones(family, formula, debias, monkeypatch):
    data = table()
    dense = th.fit(data, family, formula=formula, debias=debias).predict(data[:50]).quantile(0.9)
    monkeypatch.setattr(basis, "MANY_LEVELS", 10)
    fit = th.fit(data, family, formula=formula, debias=debias)
    np.testing.assert_allclose(fit.predict(data[:50]).quantile(0.9), dense, 1e-7)
    assert isinstance(fit.parameter_posterior, many_levels.SparseLinearPosterior)
    assert fit.predict(data[:5]).sample(3, seed=0).shape == (3, 5)


@pytest.mark.parametrize(("family", "response"), [("normal", "y"), ("weibull", "hours")])
def test_a_saved_fit_is_small_and_keeps_its_predictions_and_cov(family, response, tmp_path):
    levels = 500
    data, path = table(6 * levels, levels), tmp_path / "fit.json"
    fit = th.fit(data, family, formula=f"{response} ~ x + g")
    fit.save(path)
    loaded = th.load(path)
    assert path.stat().st_size < 1000 * levels
    np.testing.assert_allclose(loaded.cov, fit.cov, 1e-8, 1e-14)
    np.testing.assert_allclose(loaded.predict(data[:5]).quantile(0.9), fit.predict(data[:5]).quantile(0.9), 1e-12)


def test_empty_levels_are_told_of_random_effects_and_firths_fit_needs_no_search():
    rng = np.random.default_rng(0)
    data = {"g": np.arange(500) % 250, "count": rng.poisson(1.0, 500)}
    with pytest.warns(th.FitWarning, match=r"write \(1 \| g\)"):
        th.fit(data, "poisson", formula="count ~ C(g)")
    fit = th.fit(data, "poisson", formula="count ~ C(g)", debias=True)
    assert fit.interval("mean:C(g)[T.1]").method == "wald"
    jeffreys = (np.bincount(data["g"], data["count"]) + 0.5) / 2  # the posterior mean of each level's rate
    np.testing.assert_allclose(fit.predict({"g": np.arange(250)}).mean(), jeffreys, 0.3)


def test_predictions_hold_with_few_rows_a_level():
    """The shape's estimate is then a sixth too high, and predictions about it miss far too often."""
    rng = np.random.default_rng(0)
    scales, g = np.exp(rng.normal(size=500)), np.arange(2500) % 500
    fit = th.fit({"g": g, "hours": scales[g] * rng.weibull(2, 2500)}, "weibull", formula="hours ~ C(g)")
    ends = fit.predict({"g": np.arange(500)}).quantile([0.05, 0.95])
    covered = np.diff(-np.exp(-((ends.T / scales) ** 2)), axis=0)
    assert covered.mean() == pytest.approx(0.9, abs=0.02)
