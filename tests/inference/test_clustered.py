"""Cluster-robust errors, against statsmodels and against cases with a known answer."""

import numpy as np
import pandas as pd
import pytest
import scipy
import statsmodels.formula.api as smf

import thetahat as th


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(1)
    clinic = np.repeat(np.arange(8), 6)
    x, shared = rng.normal(size=48), rng.normal(size=8)[clinic]
    columns = {"x": x, "treated": clinic % 2, "y": x + shared + rng.normal(size=48)}
    columns |= {"count": rng.poisson(np.exp(1 + 0.3 * x + 0.5 * shared)), "clinic": [f"c{each}" for each in clinic]}
    return pd.DataFrame(columns).sample(frac=1, random_state=0, ignore_index=True)


@pytest.mark.parametrize(("family", "peer", "y"), [("normal", smf.ols, "y"), ("poisson", smf.poisson, "count")])
def test_errors_match_statsmodels(rows, family, peer, y):
    options = {"groups": pd.factorize(rows["clinic"])[0], "use_correction": False}
    theirs = peer(f"{y} ~ x + treated", rows).fit(cov_type="cluster", cov_kwds=options, disp=0)
    ours = th.fit(rows, family, formula=f"{y} ~ x + treated", cluster="clinic")
    np.testing.assert_allclose(
        [ours.se[f"mean:{name}"] for name in theirs.bse.index], theirs.bse * np.sqrt(8 / 7), 1e-6
    )


def test_a_mean_of_equal_clusters_has_the_t_interval_of_their_means(rows):
    means = rows.groupby("clinic")["y"].mean()
    expected = scipy.stats.ttest_1samp(means, 0).confidence_interval()
    fit = th.fit(rows, y="y", cluster="clinic")
    np.testing.assert_allclose(tuple(fit.interval("mean")), expected, rtol=1e-6)


def test_a_row_given_twice_in_its_cluster_changes_nothing(rows):
    once = th.fit(rows, "poisson", formula="count ~ x", cluster="clinic")
    twice = th.fit(pd.concat([rows, rows]), "poisson", formula="count ~ x", cluster="clinic")
    weighted = th.fit(rows.assign(w=2), "poisson", formula="count ~ x", cluster="clinic", weights="w")
    for fit in (twice, weighted):
        np.testing.assert_allclose(tuple(fit.interval("mean:x")), tuple(once.interval("mean:x")), rtol=1e-6)


def test_a_saved_model_keeps_its_intervals_and_needs_no_clusters_of_new_rows(rows, tmp_path):
    fit = th.fit(rows, "poisson", formula="count ~ x", cluster="clinic")
    fit.save(tmp_path / "model.json")
    loaded, new = th.load(tmp_path / "model.json"), rows[["x", "count"]]
    assert str(loaded) == str(fit)
    assert th.cross_entropy(new, loaded) == pytest.approx(-fit.loglik / 48)


def test_refusals(rows):
    with pytest.raises(th.DataError, match="at least two clusters"):
        th.fit(rows.assign(clinic="a"), y="y", cluster="clinic")
    with pytest.raises(th.DataError, match=r"'clinic'.*missing"):
        th.fit(rows.assign(clinic=rows["clinic"].where(rows.index > 0)), y="y", cluster="clinic")
    with pytest.raises(th.DataError, match="no meaning with a prior"):
        th.fit(rows, y="y", cluster="clinic", prior={"mean": "normal(0, 1)"})


@pytest.mark.parametrize(("clusters", "formula"), [(30, "y ~ x + C(g)"), (30, "y ~ C(g)"), (250, "y ~ x + C(g)")])
def test_a_level_that_is_one_cluster_is_not_taken_to_be_known_exactly(clusters, formula):
    """Its residuals add up to 0, so the sandwich sees none of its error. With 250 there is no jackknife."""
    rng = np.random.default_rng(0)
    rows = {"g": np.arange(6 * clusters) % clusters, "x": rng.normal(size=6 * clusters)}
    rows["y"] = rows["x"] + rng.normal(size=6 * clusters)
    fit = th.fit(rows, formula=formula, cluster="g")
    widths = [np.diff([*each.interval("mean:C(g)[T.1]")]) for each in (fit, th.fit(rows, formula=formula))]
    assert 0.75 < widths[0] / widths[1] < 1.5
    if "mean:x" in fit.params:
        assert np.diff([*fit.interval("mean:x")]) == pytest.approx(4 * fit.se["mean:x"], rel=0.15)
