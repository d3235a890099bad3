"""Bootstraps of vectors that draw no rows, against exact intervals and against refits of rows."""

import numpy as np
import pytest
from scipy import stats

import thetahat as th
from thetahat.inference.intervals import bootstrap, vectors


def rows(n, rng):
    x = rng.normal(size=(n, 1)) * [1, 2, -1, 1.5] + rng.normal(size=(n, 4))
    return dict(zip("abcd", x.T, strict=True))


def conditional_quantile(distribution):
    return distribution.given({"b": 1.0}).marginal("a").quantile(0.9)


def of_new_rows(problem, fitted, group, rng, exact):
    return (estimates for _, estimates in bootstrap.refitted(problem, fitted, group, rng))


def test_a_variance_gets_nearly_the_exact_interval():
    data = rows(60, np.random.default_rng(0))
    found = th.fit(data, "multivariate_normal").interval(lambda d: d.marginal("a").variance())
    exact = 60 * data["a"].var() / stats.chi2.ppf([0.975, 0.025], 59)
    assert [found.low, found.high] == pytest.approx(exact, rel=0.08)


@pytest.mark.parametrize(
    ("options", "at"),
    [({"structure": "pca(1)"}, None), ({"structure": "shrunk"}, None), ({"formula": "a + b ~ c"}, {"c": [1.0]})],
)
def test_the_interval_is_that_of_refitted_rows(options, at, monkeypatch):
    fit = th.fit(rows(60, np.random.default_rng(1)), "multivariate_normal", **options)
    found = np.ravel(list(fit.interval(conditional_quantile, rows=at)))
    monkeypatch.setattr(vectors, "refits", of_new_rows)
    expected = np.ravel(list(fit.interval(conditional_quantile, rows=at)))
    assert found == pytest.approx(expected, abs=0.1 * np.ptp(expected))


def test_factors_that_fit_any_covariance_give_its_interval():
    data = rows(200, np.random.default_rng(2))
    del data["d"]
    full, factor = (th.fit(data, "multivariate_normal", structure=each) for each in ("full", "factor(1)"))
    assert [*factor.interval(conditional_quantile)] == pytest.approx([*full.interval(conditional_quantile)], rel=0.01)


def test_a_function_that_mixes_up_a_batch_is_called_for_each_refit():
    fit = th.fit(rows(50, np.random.default_rng(3)), "multivariate_normal")
    alone = fit.interval(lambda d: d.mean()[..., 0] - d.mean().mean(axis=-1))
    assert [*fit.interval(lambda d: d.mean()[..., 0] - d.mean().mean())] == pytest.approx([*alone])
