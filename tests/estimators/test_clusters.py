"""Mixtures of multivariate normals and t's, against a likelihood that is written here with SciPy."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from streamed import assert_agree

import thetahat as th
from thetahat.estimators.clusters import ascent, errors, sources
from thetahat.optimize.verdict import find_maximum

NORMALS, STUDENTS = "multivariate_normal", "multivariate_t"


def clustered(rows=240, width=3, size=2, df=None, apart=2.0, seed=0):
    """Return rows of components that overlap, each with one common factor."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(size, rows, p=np.arange(2, size + 2) / np.arange(2, size + 2).sum())
    loadings = rng.uniform(0.6, 1.2, (size, width)) * rng.choice([-1, 1], (size, width))
    x = rng.normal(size=(rows, width)) + loadings[labels] * rng.normal(size=(rows, 1))
    if df:
        x /= np.sqrt(rng.chisquare(df, (rows, 1)) / df)
    return x + apart * labels[:, None]


def with_gaps(x):
    is_gap = np.random.default_rng(1).random(x.shape) < 0.15
    is_gap[:, 0] &= ~is_gap[:, 1:].all(axis=1)
    return np.where(is_gap, np.nan, x)


def loglik(params, x):
    """Return the log-likelihood of two components. Their matrices come from the loadings, if there are any."""
    terms, is_seen = np.empty((2, len(x))), ~np.isnan(x)
    for j in (0, 1):
        own = {name.removesuffix(f"_{j + 1}"): value for name, value in params.items()}
        centre, matrix = own.get("mean", own.get("loc")), own.get("cov", own.get("scatter"))
        if "loadings" in own:
            matrix = own["loadings"] @ own["loadings"].T + own["noise"] * np.eye(len(matrix))
        for seen in np.unique(is_seen, axis=0):
            rows, part = (is_seen == seen).all(axis=1), (centre[seen], matrix[np.ix_(seen, seen)])
            law = stats.multivariate_t(*part, own["df"]) if "df" in own else stats.multivariate_normal(*part)
            terms[j, rows] = np.log(own["weight"]) + law.logpdf(x[rows][:, seen])
    return special.logsumexp(terms, axis=0).sum()


def moved(fit, change):
    """Return the estimates after a change of their entries, which are in the order of `fit.cov`."""
    params, first = {}, 0
    for name, value in fit.params.items():
        step = np.zeros(np.shape(value))
        if name.startswith(("cov", "scatter")):
            row, column = np.tril_indices(len(step))
            step[row, column] = step[column, row] = change[first : first + len(row)]
            first += len(row)
        else:
            step = change[first : first + step.size].reshape(step.shape)
            first += step.size
        params[name] = value + step
    return params


MODELS = {
    "full": (NORMALS, [], {}),
    "gaps": (NORMALS, [], {"missing": "use"}),
    "diagonal": (NORMALS, [], {"structure": "diagonal"}),
    "spherical, gaps": (NORMALS, ["cov"], {"structure": "spherical", "missing": "use"}),
    "shared": (NORMALS, ["cov"], {}),
    "shared mean": (NORMALS, ["mean"], {}),
    "pca": (NORMALS, [], {"structure": "pca(2)"}),
    "factor": (NORMALS, ["cov"], {"structure": "factor(1)"}),
    "fixed": (NORMALS, [], {"fixed": {"mean_2": [0, 0, 0], "weight_2": 0.4}}),
    "t": (STUDENTS, [], {}),
    "t, gaps": (STUDENTS, ["df"], {"missing": "use"}),
    "t, factor": (STUDENTS, [], {"structure": "factor(1)", "fixed": {"df": 4}}),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_estimates_are_a_maximum_with_the_curvature_that_their_covariance_says(name):
    family, shared, options = MODELS[name]
    x = clustered(400, 4 if "(" in options.get("structure", "") else 3, df=4 if family == STUDENTS else None)
    x = with_gaps(x) if "missing" in options else x
    fit = th.fit(x, th.mixture(family, 2, shared=shared), **options)
    assert fit.status == "converged"
    assert fit.loglik == pytest.approx(loglik(fit.params, x), abs=1e-7)

    # A change of cov·v lowers the log-likelihood by vᵀ·cov·v/2, whatever v is.
    cov, rng, small = fit.cov, np.random.default_rng(2), 3e-3
    assert np.linalg.matrix_rank(cov, 1e-12) == fit.estimates.free
    for v in rng.normal(size=(3, len(cov))) / np.sqrt(np.maximum(cov.diagonal(), 1e-12)):
        change = small * cov @ v / np.sqrt(v @ cov @ v)
        ahead, behind = (loglik(moved(fit, sign * change), x) - loglik(fit.params, x) for sign in (1, -1))
        assert abs(ahead - behind) / (2 * small) < 1e-4
        assert -(ahead + behind) / small**2 == pytest.approx(1, rel=1e-3)
    by_cov = moved(fit, np.sqrt(cov.diagonal()))
    for title, error in fit.se.items():
        np.testing.assert_allclose(error, by_cov[title] - fit.params[title], 1e-6, 1e-12)


def test_one_component_is_the_single_family():
    x = clustered(df=5)
    for family, options in ((NORMALS, {}), (STUDENTS, {}), (NORMALS, {"structure": "factor(1)"})):
        single, lone = th.fit(x, family, **options), th.fit(x, th.mixture(family, 1), **options)
        assert lone.aic == pytest.approx(single.aic, abs=1e-6)
        for name, value in single.params.items():
            np.testing.assert_allclose(lone.params[f"{name}_1"], value, atol=1e-5)
    single, lone = th.fit(x[:12], NORMALS), th.fit(x[:12], th.mixture(NORMALS, 1))
    for name in ("mean", "cov"):
        np.testing.assert_allclose(lone.interval(f"{name}_1"), single.interval(name), 1e-6)
    np.testing.assert_allclose(lone.predict().pvalue(x[12:20]), single.predict().pvalue(x[12:20]), 1e-3)


def test_units_order_and_repeats_change_nothing():
    x, family = clustered(size=3, apart=3), th.mixture(NORMALS, 3)
    weights = np.random.default_rng(3).integers(0, 3, len(x))
    fit, scales = th.fit(x, family, weights=weights), np.array([1e-9, 1, 1e12])
    assert_agree(th.fit(np.repeat(x, weights, axis=0)[::-1], family), fit, 1e-6)
    assert fit.params["mean_1"][0] < fit.params["mean_2"][0] < fit.params["mean_3"][0]
    for factor, origin in ((scales, 1e6 * scales), (np.full(3, 1e-120), 0)):
        other = th.fit(x * factor + origin, family, weights=weights)
        assert other.loglik + weights.sum() * np.log(factor).sum() == pytest.approx(fit.loglik, abs=1e-5)
        np.testing.assert_allclose(other.se["cov_2"] / factor / factor[:, None], fit.se["cov_2"], 1e-5)
        pvalues = other.predict().pvalue(x[:5] * factor + origin)
        np.testing.assert_allclose(pvalues, fit.predict().pvalue(x[:5]), 1e-4)


def test_groups_are_fitted_as_they_are_alone():
    x, groups = np.vstack([clustered(120, seed=1), clustered(120, seed=2), np.ones((5, 3))]), np.arange(245) // 120
    with pytest.warns(th.FitWarning, match="constant"):
        fits = th.fit(x, th.mixture(NORMALS, 2), by=groups)
    alone = th.fit(x[120:240], th.mixture(NORMALS, 2))
    assert fits.status.tolist() == ["converged", "converged", "no_maximum"]
    assert_agree(fits[1], alone)
    np.testing.assert_allclose(np.array(fits.interval("cov_1"))[:, 1], alone.interval("cov_1"))
    np.testing.assert_allclose(fits.predict().pvalue(x[0])[1:], [alone.predict().pvalue(x[0]), np.nan])


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_component_does_not_collapse_on_a_few_close_or_tied_rows(unit):
    x = clustered(200, 2, apart=6)
    close = x[0] + 1e-4 * np.random.default_rng(4).normal(size=(4, 2))
    fit = th.fit(np.vstack([x, close, np.tile(x[1], (6, 1))]) * unit, th.mixture(NORMALS, 3))
    for j in (1, 2, 3):
        assert fit.params[f"weight_{j}"] == 0 or np.linalg.eigvalsh(fit.params[f"cov_{j}"])[0] > 1e-3 * unit**2


def test_spare_components_are_a_boundary():
    x = np.array([[0, 0], [1, 0], [0, 1], [1, 1.3], [2, 0.5]])
    fit, single = th.fit(x, th.mixture(NORMALS, 3)), th.fit(x, NORMALS)
    assert (fit.status, fit.params["weight_3"]) == ("boundary", 0)
    assert "supports 1 component, not 3" in fit.message
    assert np.isnan([fit.se["weight_1"], *fit.params["mean_2"]]).all()
    np.testing.assert_allclose(fit.distribution().logpdf(x), single.distribution().logpdf(x))
    assert fit.distribution().membership(x[0]).tolist() == [1, 0, 0]


def test_a_light_tailed_t_is_a_boundary_with_a_lower_bound():
    x = np.random.default_rng(5).uniform(size=(300, 2)) + 5 * (np.arange(300) % 2)[:, None]
    fit = th.fit(x, th.mixture(STUDENTS, 2))
    assert (fit.status, fit.params["df_1"]) == ("boundary", np.inf)
    assert fit.loglik == pytest.approx(th.fit(x, th.mixture(NORMALS, 2)).loglik, abs=1e-3)
    low, high = fit.interval("df_1")
    assert 5 < low < high == np.inf


def test_shrinkage_fits_components_with_fewer_rows_than_columns():
    x = clustered(40, 24, apart=6)
    fit = th.fit(x, th.mixture(NORMALS, 2), structure="shrunk")
    is_first = x.mean(axis=1) < 3
    alone = th.fit(x[is_first], NORMALS, structure="shrunk")
    np.testing.assert_allclose(fit.params["cov_1"], alone.params["cov"], 1e-4, 1e-6)
    assert fit.estimates.degrees_of_freedom < fit.estimates.free


def test_one_far_outlier_hides_no_cluster():
    rows = np.random.default_rng(1).normal(size=(300, 2))
    x = np.vstack([rows, 0.7 * rows[:150] + 6, [1e3, 1e3]])
    fit = th.fit(x, th.mixture(NORMALS, 2))
    assert fit.status == "converged"
    assert fit.loglik == pytest.approx(-2190.5065, abs=1e-3)  # where plain EM goes from the true partition


def test_a_shrunk_fit_that_still_drifts_reports_its_own_likelihood(monkeypatch):
    monkeypatch.setattr(ascent, "MOST_SHRUNK_ROUNDS", 2)
    x = clustered(80)
    fit = th.fit(x, th.mixture(NORMALS, 2), structure="shrunk")
    assert fit.loglik == pytest.approx(fit.distribution().logpdf(x).sum(), abs=1e-8)


def test_errors_without_the_joint_information_are_right_for_components_far_apart(monkeypatch):
    x, family = clustered(apart=30), th.mixture(NORMALS, 2)
    joint = th.fit(x, family).se
    monkeypatch.setattr(errors, "MOST_COORDINATES", 0)
    fit = th.fit(x, family)
    assert "component as known" in fit.message
    for name, error in joint.items():
        np.testing.assert_allclose(fit.se[name], error, 1e-5)


def test_a_small_far_component_is_found_among_many_rows(monkeypatch):
    monkeypatch.setattr(sources, "POOL", 2000)
    x = clustered(30_000, 2, apart=8)
    x[100:112] = 60 + np.random.default_rng(6).normal(size=(12, 2))
    assert th.fit(x, th.mixture(NORMALS, 3)).params["weight_3"] == pytest.approx(12 / len(x))


def test_the_compiled_loop_agrees_with_numpy(compiled):
    x, family = clustered(700, 5, 3), th.mixture(NORMALS, 3)
    with compiled():
        fit = th.fit(x, family)
        assert fit.se
    assert_agree(fit, th.fit(x, family), 1e-6)


@pytest.mark.parametrize("shared", [[], ["sd"]])
def test_many_values_get_the_answer_of_the_general_search(shared):
    x = 1e3 + th.mixture("normal", 2)(0.3, 0, 1, 0.7, 3, 1.5).sample(2600, seed=7)
    fits = th.fit(x, th.mixture("normal", 2, shared=shared), by=np.arange(len(x)) < 200)
    with np.errstate(all="ignore"):
        general = find_maximum(fits.problem.model)
    np.testing.assert_allclose(fits.loglik, general.loglik, 1e-11)
    np.testing.assert_allclose(fits.estimates.points, general.points, atol=1e-5)
    np.testing.assert_allclose(fits.cov, general.cov(slice(None)), 1e-4, 1e-9)


@pytest.mark.parametrize("name", ["t, gaps", "factor", "fixed"])
def test_a_saved_or_pickled_fit_answers_as_before(name, tmp_path):
    family, shared, options = MODELS[name]
    x = clustered(150, df=4)
    fit = th.fit(with_gaps(x) if "missing" in options else x, th.mixture(family, 2, shared=shared), **options)
    copies = [pickle.loads(pickle.dumps(fit))]
    fit.save(tmp_path / "fit.json")
    for copy in [*copies, th.load(tmp_path / "fit.json")]:
        assert str(copy) == str(fit)
        np.testing.assert_allclose(copy.predict().pvalue(x[:3]), fit.predict().pvalue(x[:3]))
        np.testing.assert_allclose(copy.interval(lambda d: d.mean()), fit.interval(lambda d: d.mean()))


def test_the_interval_of_the_mean_is_that_of_the_sample_mean():
    x = clustered()
    fit = th.fit(x, th.mixture(NORMALS, 2))
    np.testing.assert_allclose(fit.interval(lambda d: d.mean()), th.fit(x, NORMALS).interval("mean"), atol=1e-3)


def test_the_default_compare_finds_clusters_only_where_there_are_some():
    x = pd.DataFrame(with_gaps(clustered(width=2, apart=6)), columns=["a", "b"])
    assert th.compare(x, y=["a", "b"], missing="use").best.family.name == "mixture(multivariate_normal, 2)"
    assert th.compare(clustered(size=1), y=[0, 1, 2]).best.family.components is None


def test_plots_show_each_component():
    x = pd.DataFrame(with_gaps(clustered(width=2, apart=4)), columns=["a", "b"])
    figure = th.fit(x, th.mixture(NORMALS, 2), missing="use").plot()
    assert len(figure.axes) == 4
    assert [label[:11] for label in figure.axes[0].get_legend_handles_labels()[1]] == ["component 1", "component 2"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"debias": True}, "debias is not available"),
        ({"prior": "flat"}, "A prior is not available"),
        ({"cov": "robust"}, "robust"),
        ({"structure": "factor(3)"}, "more factors"),
        ({"fixed": {"mean_1": [0, 0]}}, "shape"),
        ({"fixed": {"weight": 0.6}}, "sum to 1.2"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(th.DataError, match=words):
        th.fit(clustered(), th.mixture(NORMALS, 2), **options)


def test_a_pair_that_is_never_seen_together_needs_a_structure():
    x = clustered(apart=5)
    x[::2, 0] = x[1::2, 1] = np.nan
    with pytest.warns(th.FitWarning, match="No row has both"):
        assert th.fit(x, th.mixture(NORMALS, 2), missing="use").status == "not_identified"
    assert th.fit(x, th.mixture(NORMALS, 2), missing="use", structure="diagonal").status == "converged"


def test_too_few_complete_rows_leave_no_maximum():
    x = np.random.default_rng(3).normal(size=(9, 6))
    x[3:, 1:][np.random.default_rng(4).random((6, 5)) < 0.2] = np.nan
    complete = np.isfinite(x).all(axis=1).sum()
    with pytest.warns(th.FitWarning, match=f"needs 7 distinct rows .* the data has {complete}"):
        assert th.fit(x, th.mixture("multivariate_normal", 2), missing="use").status == "no_maximum"
