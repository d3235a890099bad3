"""Posteriors of mixtures, the choice of their number of components, their plots and their command line."""

import csv
import io
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import thetahat as th
from thetahat.api import mixture_trials
from thetahat.cli import main
from thetahat.estimators.bayes import ensemble
from thetahat.inference import component_tests

NORMALS = th.mixture("normal", 2)
X = NORMALS(0.35, 0, 1, 0.65, 5, 1.5).sample(150, seed=1)


def importance_from_the_prior(log_likelihoods, values):
    """Return the log evidence, and the posterior means of some values, from draws of the prior."""
    return special.logsumexp(log_likelihoods) - np.log(len(values)), special.softmax(log_likelihoods) @ values


@pytest.mark.parametrize("count", [2, 3])
def test_an_overlapping_posterior_is_that_of_ordered_draws_from_the_prior(count):
    x, rng = np.array([0, 1, 1, 2, 3, 3, 5, 6, 8, 9]), np.random.default_rng(0)
    means, weights = np.sort(rng.gamma(3, 1.5, (60_000, count))), rng.dirichlet(np.ones(count), 60_000)
    log_likelihoods = np.log((weights * stats.poisson.pmf(x[:, None, None], means)).sum(axis=2)).sum(axis=0)
    evidence, expected = importance_from_the_prior(log_likelihoods, np.column_stack([weights[:, 0], means]))

    posterior = th.posterior(x, th.mixture("poisson", count), prior={"mean": "gamma(3, 1.5)"})
    found = [posterior.mean[name] for name in ("weight_1", *(f"mean_{j + 1}" for j in range(count)))]
    assert found == pytest.approx(expected, rel=0.02)
    assert posterior.log_evidence == pytest.approx(evidence, abs=0.03)
    draws = posterior.draws(500, seed=0)
    assert np.all(draws["mean_1"] <= draws["mean_2"])


def test_the_ensemble_reaches_its_target_from_a_wrong_start():
    def log_density(points):  # a banana, whose first coordinate is standard normal
        return -(points[:, 0] ** 2) / 2 - (points[:, 1] - points[:, 0] ** 2) ** 2 / 2

    start = ensemble.Start(np.random.default_rng(0).normal(3, 0.1, (ensemble.WALKERS, 2)), 1.0)
    points, _, fault = ensemble.sample(log_density, start, seed=0)
    assert not fault
    assert stats.kstest(points[:, 0], "norm").statistic < 0.04
    assert stats.kstest(points[:, 1] - points[:, 0] ** 2, "norm").statistic < 0.04


def test_the_evidence_of_components_that_are_fitted_in_another_form():
    x, rng = np.array([0.5, 0.9, 1.3, 2, 6, 7.5, 9]), np.random.default_rng(0)
    shapes, scales = rng.lognormal(1, 0.4, (60_000, 2)), rng.lognormal(0.3, 0.6, (60_000, 2))
    weights = rng.dirichlet([1, 1], 60_000)
    densities = (weights * stats.gamma.pdf(x[:, None, None], shapes, scale=scales)).sum(axis=2)
    evidence, _ = importance_from_the_prior(np.log(densities).sum(axis=0), weights)
    posterior = th.posterior(
        x, "mixture(gamma, 2)", prior={"shape": "lognormal(1, 0.4)", "scale": "lognormal(0.3, 0.6)"}
    )
    assert posterior.log_evidence == pytest.approx(evidence, abs=0.03)


def test_default_priors_follow_the_units_also_in_a_regression():
    u = np.random.default_rng(0).normal(size=len(X))
    plain = th.posterior({"y": X + u, "u": u}, NORMALS, formula="y ~ u")
    moved = th.posterior({"y": 1e3 * (X + u) + 1e6, "u": u / 10 + 50}, NORMALS, formula="y ~ u")
    assert moved.mean["mean_2:u"] == pytest.approx(1e4 * plain.mean["mean_2:u"], rel=0.01)
    assert moved.log_evidence == pytest.approx(plain.log_evidence - len(X) * np.log(1e3), abs=0.05)
    assert plain.membership({"y": [0, 5], "u": [0, 0]}).round(1).tolist() == [[1, 0], [0, 1]]


def test_the_pvalue_of_components_is_the_share_of_larger_statistics(monkeypatch):
    monkeypatch.setattr(component_tests, "BATCHES", (49,))
    counts, rng = np.repeat([0, 1, 2, 3, 4, 6], [5, 5, 4, 3, 2, 1]), np.random.default_rng(0)
    test = th.fit(counts, "mixture(poisson, 2)").likelihood_ratio(th.fit(counts, "poisson"))

    # The null law, from a grid over the weight and the two means.
    samples, means = rng.poisson(counts.mean(), (400, 20)), np.linspace(0.001, 7, 36)
    tallies, each = (samples[..., None] == np.arange(15)).sum(axis=1), stats.poisson.pmf(np.arange(15), means[:, None])
    weights = np.linspace(0.025, 0.5, 20)[:, None, None, None]
    higher = (tallies @ np.log(weights * each + (1 - weights) * each[:, None]).reshape(-1, 15).T).max(axis=1)
    null = 2 * (higher - stats.poisson.logpmf(samples, samples.mean(axis=1, keepdims=True)).sum(axis=1))
    assert test.pvalue == pytest.approx(np.mean(null >= test.statistic), abs=0.12)  # two errors of 49 samples
    assert test.pvalue < stats.chi2.sf(test.statistic, test.df) - 0.2

    two = np.repeat([0, 1, 9, 12], 5)
    assert th.fit(two, "poisson").likelihood_ratio(th.fit(two, "mixture(poisson, 2)")).pvalue < 1e-6


@pytest.mark.parametrize("other", ["logistic", "mixture(normal, 3, shared=[sd])"])
def test_mixtures_that_are_not_nested_are_refused(other):
    with pytest.raises(th.DataError, match="not nested"):
        th.fit(X, NORMALS).likelihood_ratio(th.fit(X, other))


def test_compare_chooses_the_number_of_components_by_bic():
    comparison = th.compare(X, [th.mixture("normal", count) for count in (1, 2, 3)])
    assert (comparison.criterion, comparison.ranking[0]) == ("bic", "mixture(normal, 2)")
    assert th.compare(X, ["normal", NORMALS], criterion="aic").criterion == "aic"


def test_the_default_comparison_tries_mixtures_only_where_one_family_fits_badly(monkeypatch):
    monkeypatch.setattr(mixture_trials, "MOST_COMPONENTS", 2)
    monkeypatch.setattr(mixture_trials, "mixture_components", lambda _: ("normal",))
    comparison = th.compare(X)
    assert comparison.ranking[0] == "mixture(normal, 2)" and mixture_trials.TRIED in comparison.notes
    monkeypatch.setattr(mixture_trials, "mixture_components", None)  # which a trial would call
    assert th.compare(th.normal(0, 1).sample(150, seed=0)).criterion == "aicc"


def test_the_components_that_are_drawn_add_up_to_the_mixture():
    whole, *parts = th.fit(X, NORMALS).plot("components").axes[0].lines
    np.testing.assert_allclose(sum(part.get_ydata() for part in parts), whole.get_ydata())
    assert [part.get_label()[:9] for part in parts] == ["1: normal", "2: normal"]


def test_the_command_line_fits_compares_and_gives_memberships(tmp_path, capsys, monkeypatch):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["thetahat", *words])
        with pytest.raises(SystemExit) as stop:
            main()
        assert stop.value.code == 0
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"size": X}).to_csv("data.csv", index=False)
    run("fit", "data.csv", "--family", "mixture(normal, 2)", "--save", "fit.json")
    rows = list(csv.DictReader(io.StringIO(run("predict", "fit.json", "data.csv", "--plug-in"))))
    found = [[float(row[f"membership_{j}"]) for j in (1, 2)] for row in rows]
    np.testing.assert_allclose(found, th.fit(X, NORMALS).membership(), atol=1e-6)
    assert "mixture(normal, 2) is best" in run("compare", "data.csv", "--families", "normal,mixture(normal, 2)")


def test_a_fit_with_a_needless_component_predicts_also_once_it_is_saved():
    truth = th.mixture("normal", 2)(0.36, 55, 6, 0.64, 80, 6)
    fit = th.fit(np.round(truth.sample(150, seed=0)), "mixture(normal, 3)")  # ties give its likelihood spikes
    loaded = fit.without_data()
    assert fit.status == "converged" and loaded.parameter_posterior.method == ensemble.METHOD
    at = np.linspace(40, 95, 12)
    np.testing.assert_allclose(loaded.predict().cdf(at), fit.distribution().cdf(at), atol=0.02)
