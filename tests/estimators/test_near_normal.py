"""A fit of many rows predicts from few draws, if its posterior is nearly normal."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

import thetahat as th
from thetahat.estimators.bayes import near_normal
from thetahat.estimators.bayes.posterior import COMPONENTS
from thetahat.estimators.bayes.sampler_starts import Modes
from thetahat.models import regression_densities


def log_gammas(shape, k=6):
    """The log density of k independent logarithms of gammas, and its mode."""
    modes = Modes(np.full((1, k), np.log(shape)), np.eye(k)[None] / shape)
    return lambda points: stats.loggamma.logpdf(points, shape).sum(axis=1), modes


def test_the_weights_make_up_for_a_little_skewness():
    drawn = near_normal.sample(*log_gammas(100), seed=0)
    mean, sd = stats.loggamma.mean(100), stats.loggamma.std(100)  # the mode is a twentieth of sd above the mean
    assert_allclose(drawn.weights @ drawn.points, mean, atol=0.015 * sd)
    assert_allclose(np.sqrt(drawn.weights @ (drawn.points - mean) ** 2), sd, rtol=0.01)
    assert abs(drawn.log_mass) < 0.003


def test_a_skewed_posterior_is_declined():
    assert near_normal.sample(*log_gammas(4), seed=0) is None


def test_wide_and_narrow_rows_agree_with_the_full_posterior():
    rng = np.random.default_rng(0)
    rows = {"x": rng.normal(size=5200), "g": rng.choice([*"abcd"], 5200), "years": rng.uniform(0.5, 1, 5200)}
    rows["y"] = rng.poisson(rows["years"] * np.exp(0.3 * rows["x"] - 1))
    model = {"family": "poisson", "formula": "y ~ x + g", "exposure": "years"}
    new = {"x": [0, 2, -1], "g": [*"abc"], "years": [1, 1000, 1e6]}
    fit, posterior = th.fit(rows, **model), th.posterior(rows, **model)
    quick, full = fit.predict(new), posterior.predict(new)

    assert len(fit.parameter_posterior.weights[0]) == COMPONENTS < len(posterior.parameter_posterior.weights[0])
    # From all the posterior's draws: its own predictive keeps only as many as the quick one has.
    values, weights = posterior.parameter_posterior.values[0], posterior.parameter_posterior.weights[0]
    design = np.array([[1, 0, 0, 0, 0], [1, 2, 1, 0, 0], [1, -1, 0, 1, 0]])
    rates = new["years"] * np.exp(values @ design.T)
    mean = weights @ rates
    sd = np.sqrt(mean + weights @ (rates - mean) ** 2)
    assert np.all(abs(quick.mean() - mean) < 0.05 * sd)
    assert_allclose(np.sqrt(quick.variance()), sd, rtol=0.03)
    ends = full.quantile([0.025, 0.975]).T
    assert_allclose(quick.cdf(ends), full.cdf(ends), atol=0.008)


def test_a_rare_level_among_many_rows_has_its_own_skewed_posterior(monkeypatch):
    rng = np.random.default_rng(1)
    n = 30_000
    rows = {"g": rng.choice([*"abcde"], n), "shop": np.arange(n) % 2, "y": rng.poisson(2, n)}
    rows["g"][100:124] = "z"
    cells = []
    at_many_points = regression_densities.at_many_points

    def counted(model, points, group):
        cells.append(len(points) * model.parts[0].rows.sizes[group])
        return at_many_points(model, points, group)

    monkeypatch.setattr(regression_densities, "at_many_points", counted)
    flat = {f"mean:{term}": th.normal(0, 1000) for term in ["Intercept", *(f"g[T.{g}]" for g in "bcdez")]}
    posteriors = th.posterior(rows, "poisson", formula="y ~ g", by="shop", prior=flat)
    for shop in (0, 1):
        counts = rows["y"][100 + shop : 124 : 2]
        exact = stats.nbinom(counts.sum(), len(counts) / (len(counts) + 1))
        assert_allclose(posteriors[shop].predict({"g": ["z"]}).cdf(np.arange(8)), exact.cdf(np.arange(8)), atol=0.003)
    assert sum(cells) < 8192 * n / 4  # the fewest draws that importance sampling takes, on a quarter of the rows
