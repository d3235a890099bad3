"""Laplace regression, against the linear programme for the least absolute errors."""

import numpy as np
import pandas as pd
import pytest
import scipy

import thetahat as th


def table(n=41, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, n))
    return pd.DataFrame({"x": x, "z": z, "y": 1 + 2 * x + rng.laplace(size=n), "w": rng.integers(1, 4, n)})


def least_absolute(rows, weights=1):
    """Return the coefficients and the least sum, from the dual programme."""
    design = np.column_stack([np.ones(len(rows)), rows["x"], rows["z"]])
    limit = weights * np.ones(len(rows))
    found = scipy.optimize.linprog(-rows["y"], A_eq=design.T, b_eq=np.zeros(3), bounds=np.column_stack([-limit, limit]))
    return -found.eqlin.marginals, -found.fun


@pytest.mark.parametrize("n", [7, 41, 6000])
def test_it_solves_the_linear_programme(n):
    rows = table(n)
    coefficients, total = least_absolute(rows, rows["w"])
    fit = th.fit(rows, "laplace", formula="y ~ x + z", weights="w")
    assert fit.status == "converged"
    np.testing.assert_allclose(list(fit.params.values()), [*coefficients, total / fit.n], atol=1e-6)
    assert fit.loglik == pytest.approx(-fit.n * (1 + np.log(2 * total / fit.n)))


def test_tied_values_reach_the_least_sum():
    rows = table(300).round()
    fit = th.fit(rows, "laplace", formula="y ~ x + z")
    assert fit.status == "converged"
    assert fit.params["scale"] * 300 == pytest.approx(least_absolute(rows)[1])


def test_an_outlier_and_the_units_change_nothing_else():
    rows = table()
    fit = th.fit(rows, "laplace", formula="y ~ x + z")
    highest = np.argmax(fit.residuals())
    moved = rows.assign(y=1e6 + 1e3 * (rows["y"] + 1e5 * (rows.index == highest)), x=1e-4 * rows["x"] + 5)
    slope = th.fit(moved, "laplace", formula="y ~ x + z").params["loc:x"]
    assert slope == pytest.approx(1e7 * fit.params["loc:x"], rel=1e-6)


def test_errors_are_those_of_the_expected_information():
    rows = table()
    fit = th.fit(rows, "laplace", formula="y ~ x", cov="model")
    design = np.column_stack([np.ones(41), rows["x"]])
    expected = fit.params["scale"] * np.sqrt([*np.linalg.inv(design.T @ design).diagonal(), 1 / 41])
    np.testing.assert_allclose(list(fit.se.values()), expected)


def test_a_scale_by_level_gives_each_level_its_own_fit():
    rows = table(62).assign(g=np.repeat(["a", "b"], 31))
    joint = th.fit(rows, "laplace", formula={"loc": "y ~ g * x", "scale": "~ g"})
    assert joint.loglik == pytest.approx(th.fit(rows, "laplace", formula="y ~ x", by="g").loglik.sum())


def test_a_curve_and_a_prior_against_a_direct_search():
    rows = table()
    prior = {"b": "normal(0, 0.3)"}
    fit = th.fit(rows, "laplace", formula="y ~ b * x + b**2", start={"b": 1}, fixed={"scale": 1}, prior=prior)
    grid = np.linspace(0, 3, 30_001)[:, None]
    losses = abs(rows["y"].to_numpy() - grid * rows["x"].to_numpy() - grid**2).sum(axis=1) + grid[:, 0] ** 2 / 0.18
    assert fit.params["b"] == pytest.approx(grid[losses.argmin(), 0], abs=1e-4)


def test_the_posterior_against_a_grid():
    rows = table(15)
    posterior = th.posterior(rows, "laplace", formula="y ~ 0 + x", fixed={"scale": 1})
    grid = np.linspace(-3, 7, 2001)
    density = np.exp(-abs(rows["y"].to_numpy() - grid[:, None] * rows["x"].to_numpy()).sum(axis=1))
    assert posterior.mean["loc:x"] == pytest.approx(grid @ density / density.sum(), abs=0.01)


def test_a_saved_fit_prints_and_predicts_the_same(tmp_path):
    rows = table()
    fit = th.fit(rows, "laplace", formula="y ~ x", debias=True)
    fit.save(tmp_path / "model.json")
    loaded = th.load(tmp_path / "model.json")
    assert str(loaded) == str(fit)
    np.testing.assert_allclose(loaded.predict(rows[:2]).quantile(0.9), fit.predict(rows[:2]).quantile(0.9), rtol=1e-6)


def test_the_likelihood_ratio_of_many_terms_keeps_its_level(compiled):
    """An uncorrected F test rejects 11% of these samples, and its p-values have the mean 0.37."""
    rng, terms = np.random.default_rng(0), [f"x{i}" for i in range(25)]
    rows = {name: rng.laplace(size=200 * 150) for name in ["y", *terms]} | {"sample": np.arange(200 * 150) // 200}
    with compiled():  # uncompiled, these Newton steps take half a minute
        small, large = (
            th.fit(rows, "laplace", formula="y ~ " + " + ".join(terms[:k]), by="sample", cov="model") for k in (20, 25)
        )
    assert scipy.stats.kstest(small.likelihood_ratio(large).pvalue, "uniform").pvalue > 0.01


def test_failures_are_named():
    rows = table()
    with pytest.warns(th.FitWarning):
        assert th.fit(rows.assign(y=rows["x"]), "laplace", formula="y ~ x").status == "no_maximum"
    with pytest.warns(th.FitWarning):
        assert th.fit(rows.assign(z=rows["x"]), "laplace", formula="y ~ x + z").status == "not_identified"
    with pytest.warns(th.FitWarning, match="far out"):
        th.fit(rows.assign(y=rows["y"].where(rows.index > 0, 1e20)), "laplace", formula="y ~ x")
    with pytest.raises(th.DataError, match="censored"):
        th.fit(rows.assign(seen=1), "laplace", formula="y ~ x", event="seen")


def test_default_errors_are_those_of_a_median():
    """For standard normal noise and covariates, a coefficient's error is √(π/2n). The Laplace's own is 2/π of that."""
    rows = table(20_000).assign(y=np.random.default_rng(1).normal(size=20_000))
    robust = th.fit(rows, "laplace", formula="y ~ x")
    assert robust.se["loc:x"] == pytest.approx(np.sqrt(np.pi / 2 / 20_000), rel=0.1)
    assert 'Pass cov="robust"' in str(th.fit(rows, "laplace", formula="y ~ x", cov="model")).replace("\n", " ")
    assert "robust" not in str(th.fit(table(20_000), "laplace", formula="y ~ x", cov="model"))


def test_the_default_takes_any_frequencies_and_says_how_to_trust_the_family():
    rows = table().assign(w=lambda rows: rows["w"] / 2)
    fit = th.fit(rows, "laplace", formula="y ~ x", weights="w")
    assert fit.se == th.fit(rows, "laplace", formula="y ~ x", weights="w", weighting="frequency", cov="robust").se
    with pytest.raises(th.DataError, match='unless it is given cov="model"'):
        fit.likelihood_ratio(th.fit(rows, "laplace", formula="y ~ x + z", weights="w"))


def test_robust_intervals_ignore_units_wild_values_and_debias():
    rows = table(200)
    expected = th.fit(rows, "laplace", formula="y ~ x", cov="robust").interval("loc:x")[:2]
    wild = rows.assign(y=1e3 * (rows["y"] + 1e4 * (rows["y"] - 2 * rows["x"] > 5)))
    found = th.fit(wild, "laplace", formula="y ~ x", cov="robust", debias=True).interval("loc:x")[:2]
    np.testing.assert_allclose(found, 1e3 * np.array(expected), rtol=0.01)
