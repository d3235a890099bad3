"""Regression with several responses, against one regression at a time, SciPy's densities and statsmodels' formulas."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import thetahat as th

FAMILY, FORMULA, RESPONSES = "multivariate_normal", "a + b + c ~ x + site", ["a", "b", "c"]
COV = np.array([[1, 0.6, -3], [0.6, 2, 1], [-3, 1, 50]])


def table(n=40, seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n), "site": np.resize(["n", "s"], n)})
    rows[RESPONSES] = rng.multivariate_normal([5, -1, 100], COV, n) + np.outer(rows["x"], [1, 0.5, -4])
    return rows.assign(w=rng.integers(1, 4, n), lot=np.arange(n) % 9, half=np.arange(n) < n / 2)


ROWS, NEW = table(), table(3, seed=1)
GAPPED = ROWS.assign(a=ROWS["a"].mask(ROWS.index % 4 == 0), b=ROWS["b"].mask(ROWS["c"] > 105))


def terms(rows):
    return np.column_stack([np.ones(len(rows)), rows["x"], rows["site"] == "s"])


def fit(rows=ROWS, formula=FORMULA, **options):
    return th.fit(rows, FAMILY, formula=formula, **options)


def matrix(params):
    return np.reshape([value for name, value in params.items() if name.startswith("mean[")], (3, -1)).T


def row_logliks(entries, rows):
    """Of the coefficients and then the lower triangle of cov, by SciPy."""
    cov = np.zeros((3, 3))
    cov[np.tril_indices(3)] = cov.T[np.tril_indices(3)] = entries[9:]
    residuals = rows[RESPONSES].to_numpy() - terms(rows) @ entries[:9].reshape(3, 3).T
    logliks = np.empty(len(rows))
    for gaps in np.unique(np.isnan(residuals), axis=0):
        own = (np.isnan(residuals) == gaps).all(axis=1)
        logliks[own] = stats.multivariate_normal(cov=cov[~gaps][:, ~gaps]).logpdf(residuals[own][:, ~gaps])
    return logliks


def entries_of(params):
    return np.append(matrix(params).T, params["cov"][np.tril_indices(3)])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"debias": True},
        {"weights": "w"},
        {"cov": "robust"},
        {"cluster": "lot"},
        {"weights": "w", "weighting": "sampling"},
    ],
    ids=str,
)
@pytest.mark.parametrize("right", ["x + site", "0 + site + x + offset(z)", "C(lot) + x"])
def test_each_response_agrees_with_its_own_regression(right, options):
    if "cluster" in options and "lot" in right:
        options = {"cluster": "w"}
    together, alone = fit(formula=f"a + b + c ~ {right}", **options), th.fit(ROWS, formula=f"b ~ {right}", **options)
    for result in (together, together.without_data()):
        ours = result.to_frame().set_index("parameter").filter(like="mean[b]", axis=0)
        theirs = alone.to_frame().iloc[:-1]
        columns = ["estimate", "se", "low", "high", "pvalue"]
        assert_allclose(ours[columns], theirs[columns], rtol=1e-6)
        assert_allclose([end[1, 1] for end in result.interval("cov")], alone.interval("variance"), rtol=1e-6)
        assert_allclose([result.r2[1], result.mse[1]], [alone.r2, alone.mse])
    assert_allclose(together.residuals()[:, 1], alone.residuals(), atol=1e-8)
    if "weighting" not in options:
        assert_allclose(together.predict(NEW).marginal("b").quantile(0.9), alone.predict(NEW).quantile(0.9))


@pytest.mark.parametrize("rows", [ROWS, GAPPED], ids=["complete", "gaps"])
def test_the_maximum_and_both_covariances(rows):
    found = fit(rows, missing="use")
    entries, steps = entries_of(found.params), 1e-3 * np.diag(np.sqrt(found.cov.diagonal()))

    def scores(at):
        return np.array([row_logliks(at + step, rows) - row_logliks(at - step, rows) for step in steps]) / 2

    assert found.loglik == pytest.approx(row_logliks(entries, rows).sum(), rel=1e-12)
    assert_allclose(scores(entries).sum(axis=1), 0, atol=1e-8)
    bread = -np.linalg.inv([(scores(entries + step) - scores(entries - step)).sum(axis=1) / 2 for step in steps])
    units = 1e6 * np.outer(steps.diagonal(), steps.diagonal())
    assert_allclose(found.cov / units, bread / 1e6, atol=1e-4)
    sandwich = bread @ scores(entries) @ scores(entries).T @ bread
    assert_allclose(fit(rows, missing="use", cov="robust").cov / units, sandwich / 1e6, atol=1e-4)


def test_a_response_given_the_others_is_the_regression_on_them():
    larger = th.fit(ROWS, formula="a ~ x + site + b + c")
    conditional = fit().predict(NEW).given(NEW[["b", "c"]]).marginal("a")
    assert_allclose(conditional.quantile([0.05, 0.9]), larger.predict(NEW).quantile([0.05, 0.9]))
    assert_allclose(conditional.logpdf(NEW["a"]), larger.predict(NEW).logpdf(NEW["a"]))
    filled = fit().impute(NEW.assign(a=np.nan, x=NEW["x"].mask(NEW.index == 2)))["a"]
    assert_allclose(filled, [*larger.distribution(NEW).mean()[:2], np.nan])


def test_wilks_test_and_the_anomaly_pvalue_are_hotellings():
    """Both test one term: here a slope, and then the indicator of a new row."""

    def hotelling(rows, column):
        design = np.column_stack([terms(rows), column])
        inverse, y = np.linalg.inv(design.T @ design), rows[RESPONSES].to_numpy()
        coefficients = inverse @ design.T @ y
        residuals, df = y - design @ coefficients, len(rows) - 4 - 3 + 1
        ratio = coefficients[-1] @ np.linalg.solve(residuals.T @ residuals, coefficients[-1]) / inverse[-1, -1]
        return stats.f.sf(ratio * df / 3, 3, df)

    test = fit().likelihood_ratio(fit(formula=f"{FORMULA} + z"))
    assert (test.df, test.pvalue) == (3, pytest.approx(hotelling(ROWS, ROWS["z"])))
    both = pd.concat([ROWS, NEW.head(1)])
    assert fit().predict(NEW).pvalue(NEW)[0] == pytest.approx(hotelling(both, np.arange(41) == 40))
    with pytest.raises(th.DataError, match="not nested"):
        fit(formula="a + b + c ~ z").likelihood_ratio(fit())
    assert th.fit(ROWS, FAMILY, y=RESPONSES).likelihood_ratio(fit()).df == 6


def test_the_interval_of_a_function():
    ours = fit().interval(lambda d: d.mean(), rows=NEW)
    theirs = th.fit(ROWS, formula="c ~ x + site").interval(lambda d: d.mean(), rows=NEW)
    assert ours.method == "exact"
    assert_allclose(np.array(ours)[..., 2], theirs)
    difference = th.fit(ROWS, formula="I(a - b) ~ x + site").interval(lambda d: d.mean(), rows=NEW)
    assert_allclose(fit().interval(lambda d: d.mean() @ [1, -1, 0], rows=NEW), difference)
    assert fit().interval(lambda d: d.variance()[0, 0, 1], rows=NEW).method == "BCa bootstrap"


PRIOR = th.normal_inverse_wishart(
    {"c": [90, 0, 1], "a": [4, 1, 0], "b": [0, 0, 0]}, [0.1, 2, 3], 6, np.diag([40, 3, 4])
)
PRIOR_MEAN, PRIOR_SCALE = np.array([[4, 0, 90], [1, 0, 0], [0, 0, 1]]), np.diag([3, 4, 40])


def log_joint(coefficients, cov):
    prior = stats.matrix_normal(PRIOR_MEAN, np.diag([10, 1 / 2, 1 / 3]), cov).logpdf(coefficients)
    likelihood = row_logliks(np.append(coefficients.T, cov[np.tril_indices(3)]), ROWS).sum()
    return likelihood + prior + stats.invwishart(6, PRIOR_SCALE).logpdf(cov)


def test_the_conjugate_posterior_obeys_bayes_rule():
    found = th.posterior(ROWS, FAMILY, formula=FORMULA, prior=PRIOR)
    centre, scale = matrix(found.mean), found.mean["cov"] * (46 - 3 - 1)
    among_terms = np.linalg.inv(terms(ROWS).T @ terms(ROWS) + np.diag([0.1, 2, 3]))
    density = stats.matrix_normal(centre, among_terms, COV).logpdf(PRIOR_MEAN) + stats.invwishart(46, scale).logpdf(COV)
    assert found.log_evidence == pytest.approx(log_joint(PRIOR_MEAN, COV) - density)

    later = found.without_data().update(NEW.head(1))
    assert later.log_evidence - found.log_evidence == pytest.approx(found.predict(NEW).logpdf(NEW)[0])
    draws = found.draws(20_000, seed=0)
    assert draws["mean[c]:x"].std() == pytest.approx(found.sd["mean[c]:x"], rel=0.02)
    assert_allclose(np.quantile(draws["mean[c]:x"], [0.025, 0.975]), found.interval("mean[c]:x"), rtol=0.02)

    mode = fit(prior=PRIOR)
    assert_allclose(matrix(mode.params), centre)
    assert mode.loglik == pytest.approx(row_logliks(entries_of(mode.params), ROWS).sum())
    stretch = optimize.minimize_scalar(lambda by: -log_joint(centre, by * mode.params["cov"]), bounds=(0.5, 2))
    assert stretch.x == pytest.approx(1, abs=1e-4)


def test_the_posterior_with_gaps_agrees_with_importance_sampling():
    rows = ROWS.assign(a=ROWS["a"].mask(ROWS.index < 3))
    found = th.posterior(rows, FAMILY, formula=FORMULA, missing="use")
    draws = th.posterior(ROWS[3:], FAMILY, formula=FORMULA).draws(40_000, seed=0)
    coefficients = np.stack([draws[name] for name in draws if name != "cov"], axis=-1).reshape(-1, 3, 3)
    others = th.multivariate_normal((coefficients @ terms(rows[:3]).T)[:, 1:].mT, draws["cov"][:, None, 1:, 1:])
    weights = special.softmax(others.logpdf(rows[["b", "c"]][:3].to_numpy()).sum(axis=1))
    for name, drawn in draws.items():
        assert np.all(abs(np.tensordot(weights, drawn, 1) - found.mean[name]) < 0.08 * found.sd[name])
    predictive = pickle.loads(pickle.dumps(found.without_data())).predict(NEW)
    assert_allclose(predictive.sample(40_000, seed=0).var(axis=0), predictive.variance().diagonal(0, 1, 2), rtol=0.05)


def test_units_origins_and_a_close_fit_change_nothing():
    moved = ROWS.assign(x=1e6 + ROWS["x"], a=1e-9 * ROWS["a"], b=ROWS["b"] + 1e7 * ROWS["x"], c=ROWS["c"] + 1e8)
    before, after = fit(), fit(moved[::-1])
    units = np.array([1e-9, 1, 1])
    assert_allclose(after.params["cov"] / np.outer(units, units), before.params["cov"], rtol=0, atol=2e-3)
    same_x = fit(ROWS.assign(x=moved["x"] - 1e6, b=moved["b"]))
    assert_allclose(after.params["cov"][1, 1], same_x.params["cov"][1, 1], rtol=1e-7)
    assert after.se["mean[c]:x"] == pytest.approx(before.se["mean[c]:x"], rel=1e-7)
    assert after.loglik == pytest.approx(same_x.loglik + 40 * np.log(1e9), abs=1e-5)


@pytest.mark.parametrize("options", [{}, {"debias": True}, {"by": "half", "weights": "w"}], ids=str)
def test_a_saved_fit_is_updated_exactly(options, tmp_path):
    fit(ROWS[:30], **options).save(tmp_path / "fit.json")
    updated, whole = th.load(tmp_path / "fit.json").update(ROWS[30:]), fit(**options)
    for name, value in whole.params.items():
        assert_allclose(updated.params[name], value)
        assert_allclose(updated.interval(name), whole.interval(name))
    assert_allclose(updated.r2, whole.r2)
    assert_allclose(updated.predict(NEW).pvalue(NEW), whole.predict(NEW).pvalue(NEW))


@pytest.mark.parametrize("structure", ["diagonal", "spherical", "pca(1)", "factor(1)"])
def test_a_structure_is_that_of_the_residuals(structure):
    found, full = fit(structure=structure, weights="w"), fit(weights="w")
    residuals = ROWS[RESPONSES].to_numpy() - terms(ROWS) @ matrix(full.params)
    expected = th.fit(residuals, FAMILY, weights=ROWS["w"].to_numpy(), structure=structure)
    assert_allclose(matrix(found.params), matrix(full.params))
    assert_allclose(found.params["cov"], expected.params["cov"], rtol=1e-5)
    assert found.aic == pytest.approx(expected.aic + 2 * 6)


@pytest.mark.parametrize("structure", ["diagonal", "shrunk"])
def test_more_responses_than_rows_keep_their_own_intervals(structure, tmp_path):
    rng, names = np.random.default_rng(5), [f"y{i}" for i in range(15)]
    rows = table(12).assign(**{name: rng.normal(size=12) for name in names})
    found = fit(rows, " + ".join(names) + " ~ x", structure=structure)
    alone = th.fit(rows, "normal", formula="y3 ~ x")
    assert_allclose(found.interval("mean[y3]:x")[:2], alone.interval("mean:x")[:2])
    assert_allclose(found.predict(NEW).marginal("y3").quantile(0.9), alone.predict(NEW).quantile(0.9))
    found.save(tmp_path / "model.json")
    assert_allclose(th.load(tmp_path / "model.json").predict(rows).pvalue(rows), found.predict(rows).pvalue(rows), 1e-6)


def test_ways_to_name_the_responses():
    expected = fit()
    assert fit(formula="cbind(a, b, c) ~ x + site").loglik == expected.loglik
    assert fit(formula="~ x + site", y=RESPONSES).loglik == expected.loglik
    assert fit(ROWS[[*RESPONSES, "x", "site"]], "a + b + c ~ .").loglik == expected.loglik
    logged = fit(ROWS.assign(**{"b 2": np.exp(ROWS["b"])}), "a + log(`b 2`) + c ~ x + site")
    assert logged.loglik == pytest.approx(expected.loglik - ROWS["b"].sum())
    assert logged.labels == ["a", "log(`b 2`)", "c"]


@pytest.mark.parametrize(
    ("rows", "status", "words"),
    [
        (ROWS.assign(x=3.0), "not_identified", "'Intercept' and 'x'"),
        (ROWS.assign(c=2 * ROWS["x"] + 0.1), "no_maximum", "fits 'c' exactly"),
        (ROWS.assign(c=ROWS["a"] + ROWS["x"]), "no_maximum", "'a' and 'c' are linearly dependent"),
        (ROWS[:5], "no_maximum", "at least 6 rows"),
        (ROWS.assign(a=ROWS["a"].mask(ROWS["site"] == "s")), "not_identified", r"For 'a'.*site\[T.s\]"),
        (ROWS.assign(a=ROWS["a"].mask(ROWS["half"]), b=ROWS["b"].where(ROWS["half"])), "not_identified", "No row has"),
    ],
)
def test_verdicts(rows, status, words):
    with pytest.warns(th.FitWarning, match=words):
        failed = fit(rows, missing="use")
    assert failed.status == failed.without_data().status == status
    assert status in repr(failed)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"formula": {"mean": FORMULA, "cov": "~ x"}}, "only the mean"),
        ({"formula": "a + a ~ x"}, "twice"),
        ({"formula": "a + b ~ x + (1 | lot)"}, "one response"),
        ({"link": "log"}, "identity"),
        ({"prior": {"mean:x": "normal(0, 1)"}}, "normal_inverse_wishart"),
        ({"structure": "diagonal", "cov": "robust"}, "full covariance"),
        ({"structure": "diagonal", "missing": "use"}, "complete rows"),
        ({"rows": GAPPED}, "Column 'a', row 0"),
        ({"rows": ROWS.assign(x=ROWS["x"].mask(ROWS.index == 7))}, "Column 'x', row 7"),
        ({"rows": GAPPED, "missing": "use", "debias": True}, "debias"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(th.DataError, match=words):
        fit(**options)


def test_changed_data_is_noticed():
    rows = {name: ROWS[name].to_numpy().copy() for name in [*RESPONSES, "x", "site"]}
    found = fit(rows)
    rows["x"][3] += 1
    with pytest.raises(th.DataError, match="has changed"):
        found.residuals()


@pytest.mark.parametrize(("kind", "panels"), [(None, 7), ("residuals", 3), ("qq", 1)])
def test_plots(kind, panels):
    assert len(fit(GAPPED, missing="use").plot(kind).axes) == panels
