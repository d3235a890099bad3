from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import differences
from scipy import stats

import thetahat as th
from thetahat.data.rows import Rows
from thetahat.models.moments import moments

RNG = np.random.default_rng(3)


def rows_of(n, p, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, p)) @ (np.eye(p) + 0.3 * rng.normal(size=(p, p))) + 10 * np.arange(p)


@pytest.mark.parametrize(("debias", "divisor"), [(False, "N,"), (True, "N−1")])
def test_the_divisor(debias, divisor):
    x = RNG.normal(5, 2, 10)
    fit, sd = th.fit(x, debias=debias), x.std(ddof=debias)
    assert fit.params == pytest.approx({"mean": x.mean(), "sd": sd})
    assert fit.se == pytest.approx({"mean": sd / np.sqrt(10), "sd": sd / np.sqrt(20)})
    assert fit.loglik == pytest.approx(stats.norm(x.mean(), x.std()).logpdf(x).sum())
    assert (fit.aic, fit.bic) == pytest.approx((4 - 2 * fit.loglik, 2 * np.log(10) - 2 * fit.loglik))
    assert f"divisor {divisor}" in repr(fit) and f"{sd**2:.6g}" in repr(fit)
    assert fit.distribution().variance() == pytest.approx(sd**2)


def test_a_known_mean_costs_no_row():
    x = RNG.normal(5, 2, 10)
    assert th.fit(x, fixed={"mean": 5}, debias=True).params["sd"] == pytest.approx(np.sqrt(np.mean((x - 5) ** 2)))
    assert th.fit(x, fixed={"variance": 4}).se["mean"] == pytest.approx(2 / np.sqrt(10))


@pytest.mark.parametrize("outlier", [0, 1e7])
def test_offset_data_loses_no_digits(outlier):
    x = 1e9 + RNG.normal(0, 1e-3, 20_001)
    x[10_000] += outlier
    exact = [Fraction(value) for value in x]
    mean = sum(exact) / len(x)
    assert th.fit(x).params["sd"] ** 2 == pytest.approx(float(sum((v - mean) ** 2 for v in exact) / len(x)), rel=1e-13)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_extreme_units(unit):
    x = RNG.normal(5, 2, 10)
    assert th.fit(x * unit).params["sd"] / unit == pytest.approx(x.std())
    assert th.fit(np.abs(x) * unit, "gamma").se["scale"] / unit == pytest.approx(th.fit(np.abs(x), "gamma").se["scale"])


def test_moments_merge_exactly():
    x = rows_of(50, 3) + 1e5
    whole, first, second = (
        moments(Rows.single({f"x{i}": c for i, c in enumerate(v.T)}, len(v))) for v in (x, x[:20], x[20:])
    )
    for merged, direct in zip(first.merged(second), whole, strict=True):
        assert_allclose(merged, direct, rtol=1e-7)


@pytest.mark.parametrize("p", [1, 3, 9])
@pytest.mark.parametrize(
    "layout",
    [np.ascontiguousarray, np.asfortranarray, pd.DataFrame, lambda x: {i: c.copy() for i, c in enumerate(x.T)}],
)
def test_multivariate_normal(p, layout):
    x, w = rows_of(30_000, p), RNG.integers(0, 3, 30_000)
    fit, cov = th.fit(layout(x), "multivariate_normal", weights=w), np.atleast_2d(np.cov(x.T, fweights=w, ddof=0))
    assert_allclose(fit.params["mean"], np.average(x, axis=0, weights=w), rtol=1e-10)
    assert_allclose(fit.params["cov"], cov, rtol=1e-9)
    assert fit.loglik == pytest.approx(w @ stats.multivariate_normal(fit.params["mean"], cov).logpdf(x))
    assert_allclose(th.fit(layout(x), "multivariate_normal", debias=True).params["cov"], np.cov(x.T), rtol=1e-9)


def assert_is_maximum(fit, loglik):
    """As in `oracles`, for parameters that are vectors and symmetric matrices."""
    p = len(fit.problem.sample.labels)
    lower, values = np.tril_indices(p), list(fit.params.values())
    flat = lambda parts: np.concatenate([v[lower] if np.ndim(v) == 2 else np.ravel(v) for v in parts])  # noqa: E731

    def at(vector):
        *first, triangle = np.split(vector, np.cumsum([np.size(v) for v in values[:-1]]))
        matrix = np.zeros((p, p))
        matrix[lower] = matrix.T[lower] = triangle
        return loglik(*first, matrix)

    se = flat(fit.se.values())
    gradient, hessian = differences(at, flat(values), 1e-3 * se)
    assert fit.status == "converged" and fit.loglik == pytest.approx(at(flat(values)), rel=1e-12)
    assert_allclose(gradient * se, 0, atol=1e-6)
    assert_allclose(np.linalg.inv(-hessian) / np.outer(se, se), fit.cov / np.outer(se, se), atol=1e-4)
    assert_allclose(np.sqrt(fit.cov.diagonal()), se)


def test_multivariate_normal_errors():
    x = rows_of(40, 3)
    assert_is_maximum(th.fit(x, "multivariate_normal"), lambda m, c: stats.multivariate_normal(m, c).logpdf(x).sum())


def test_rows_with_gaps():
    x = np.where(RNG.random((80, 3)) < 0.25, np.nan, rows_of(80, 3))
    x[0] = np.nan
    seen = ~np.isnan(x)
    patterns = [(s, x[(seen == s).all(axis=1)][:, s]) for s in np.unique(seen, axis=0) if s.any()]
    fit = th.fit(x, "multivariate_normal", missing="use")
    assert_is_maximum(
        fit, lambda m, c: sum(stats.multivariate_normal(m[s], c[s][:, s]).logpdf(v).sum() for s, v in patterns)
    )
    assert fit.dropped == (~seen).all(axis=1).sum()
    assert np.sum(fit.distribution().logpdf(x[1:])) == pytest.approx(fit.loglik)


def test_columns_never_seen_together():
    x = rows_of(20, 2)
    x[:10, 0] = x[10:, 1] = np.nan
    with pytest.warns(th.FitWarning, match="No row has both 0 and 1"):
        assert th.fit(x, "multivariate_normal", missing="use").status == "not_identified"


def test_dependent_columns_are_named():
    a, b, c = rows_of(20, 3).T
    with pytest.warns(th.FitWarning, match="'a', 'b' and 'sum' are linearly dependent"):
        fit = th.fit({"a": a, "b": b, "c": c, "sum": a + b}, "multivariate_normal")
    assert fit.status == "no_maximum" and fit.params["mean"][0] == pytest.approx(a.mean())


def test_multivariate_t():
    x = th.multivariate_t(4, [1, 2], [[2, 1], [1, 3]]).sample(300, seed=0)
    assert_is_maximum(th.fit(x, "multivariate_t"), lambda df, m, s: stats.multivariate_t(m, s, df[0]).logpdf(x).sum())
    assert th.fit(x, "multivariate_t", fixed={"df": 4}).se["df"] == 0


def test_multivariate_t_reaches_the_normal():
    x = RNG.random((200, 2))
    fit, normal = th.fit(x, "multivariate_t"), th.fit(x, "multivariate_normal")
    assert fit.status == "boundary" and fit.params["df"] == np.inf and fit.loglik == pytest.approx(normal.loglik)
    assert_allclose(fit.distribution().pvalue(x), normal.distribution().pvalue(x), rtol=1e-6)


def test_multivariate_distribution():
    mean, cov, x = [1, 2], [[2, 1], [1, 3]], RNG.normal(size=(5, 2))
    d = th.multivariate_normal(mean, cov)
    assert_allclose(d.logpdf(x), stats.multivariate_normal(mean, cov).logpdf(x))
    assert_allclose(d.pvalue([1 + 1.959964 * np.sqrt(2), np.nan]), 0.05, rtol=1e-6)
    assert_allclose(np.cov(d.sample(40_000, seed=0).T), cov, rtol=0.05)
    t = th.multivariate_t(3, mean, cov)
    assert np.mean(t.pvalue(t.sample(40_000, seed=0)) < 0.1) == pytest.approx(0.1, abs=0.006)


def test_new_rows_are_matched_by_name():
    table = pd.DataFrame(rows_of(30, 2), columns=["a", "b"])
    d = th.fit(table, "multivariate_normal").distribution()
    assert_allclose(d.pvalue(table[["b", "a"]]), d.pvalue(table.to_numpy()))


def test_dirichlet():
    x = th.dirichlet([2, 0.5, 7]).sample(100, seed=0)
    fit = th.fit(x, "dirichlet")
    gradient, hessian = differences(lambda a: stats.dirichlet(a).logpdf(x.T).sum(), fit.params["alpha"], 1e-4)
    assert_allclose(gradient, 0, atol=1e-6)
    assert_allclose(fit.cov, np.linalg.inv(-hessian), rtol=1e-3)
    with pytest.raises(th.DataError, match=r"row 0: the shares sum to 0\.9"):
        th.fit(0.9 * x, "dirichlet")


def test_categorical():
    fit = th.fit(["b", "a", "b", "c"], "categorical", weights=[1, 2, 3, 2])
    assert_allclose(fit.params["p"], [0.25, 0.5, 0.25])
    assert fit.loglik == pytest.approx(4 * np.log(0.25) + 4 * np.log(0.5))
    assert_allclose(fit.distribution().pdf(["b", "z"]), [0.5, 0])
    assert set(fit.distribution().sample(99, seed=0)) == {"a", "b", "c"}
    assert th.categorical({1: 0.5, 5: 0.5}).mean() == 3
