"""A predictive by small rules, against a plain average of SciPy's distributions over the same draws."""

import pickle

import numpy as np
import pytest
from scipy import stats

import thetahat as th
from thetahat.families import cubature, interpolated
from thetahat.models.effects.distributions import Averaged, AveragedFromFew

NEW = {"x": np.array([-3.0, -0.5, 0.0, 1.0, 4.0]), "years": np.array([1.0, 0.1, 1e5, 30.0, 1.0])}


def student(p, eta):
    return stats.t(p["df"], eta, p["scale"])


def gamma(p, eta):
    return stats.gamma(p["shape"], scale=np.exp(eta) / p["shape"])


def poisson(p, eta):
    return stats.poisson(np.exp(eta) * NEW["years"])


def fitted(family, n):
    rng = np.random.default_rng(n)
    x = rng.normal(size=n)
    values = {
        "student_t": x + rng.standard_t(3, n),
        "gamma": rng.gamma(3, np.exp(x / 2)),
        "poisson": rng.poisson(np.exp(1 + x / 2)),
    }
    exposure = "years" if family == "poisson" else None
    return th.fit({"x": x, "y": values[family], "years": np.ones(n)}, family, formula="y ~ x", exposure=exposure)


@pytest.mark.parametrize(
    ("family", "member", "n"),
    [
        ("student_t", student, 500),
        *(("gamma", gamma, n) for n in (10, 60)),
        *(("poisson", poisson, n) for n in (10, 500)),
    ],
)
@np.errstate(all="ignore")  # SciPy's, at the draws furthest out
def test_tails_and_densities_are_those_of_all_the_draws(family, member, n):
    fit = fitted(family, n)
    predictive = fit.predict(NEW)
    values, weights = fit.predictor.nodes(np.array([0]))
    intercept, slope = (each for name, each in values.items() if ":" in name)
    members = member(values, intercept + slope * NEW["x"])
    for p in (1e-6, 1e-3, 0.05, 0.5, 0.95, 1 - 1e-3, 1 - 1e-6):
        x = predictive.quantile(p)
        density = members.pmf(x) if predictive.discrete else members.pdf(x)
        assert predictive.cdf(x) == pytest.approx((weights * members.cdf(x)).sum(axis=0), rel=4e-3, abs=0)
        assert predictive.sf(x) == pytest.approx((weights * members.sf(x)).sum(axis=0), rel=4e-3, abs=0)
        assert predictive.pdf(x) == pytest.approx((weights * density).sum(axis=0), rel=4e-3, abs=0)
    if n > 10:
        mean = (weights * members.mean()).sum(axis=0)
        variance = (weights * (members.var() + (members.mean() - mean) ** 2)).sum(axis=0)
        assert predictive.mean() == pytest.approx(mean, rel=1e-4)
        assert predictive.variance() == pytest.approx(variance, rel=1e-3)


def test_a_row_is_predicted_the_same_alone_among_others_and_after_pickling():
    fit = fitted("gamma", 60)
    together = fit.predict(NEW)
    quantiles = together.quantile([0.01, 0.9])
    alone = [fit.predict({"x": [x]}).quantile([0.01, 0.9])[0] for x in NEW["x"]]
    assert np.array(alone) == pytest.approx(quantiles, rel=1e-10)
    assert pickle.loads(pickle.dumps(together)).quantile([0.01, 0.9]) == pytest.approx(quantiles, rel=1e-12)


def test_the_distribution_function_rises_where_one_rule_gives_way_to_another():
    log_sf = fitted("gamma", 60).predict({"x": [1.0]}).logsf(np.geomspace(2, 80, 1500))
    assert np.all(np.diff(log_sf) < 0)


def test_a_rule_averages_a_polynomial_exactly_and_doubts_a_step():
    rng = np.random.default_rng(0)
    first = rng.gamma(9, size=(1, 2048))
    second = first + rng.normal(size=(3, 2048))
    weights = rng.dirichlet(np.full(2048, 5.0), 1)
    grid = cubature.grid_of(2, 4)
    rules = cubature.rules_for([first, second], weights, grid)
    a, b = rules.nodes(grid)
    assert rules.average(grid, a * b**3)[0] == pytest.approx((weights * first * second**3).sum(axis=1), rel=1e-11)
    assert np.all(rules.average(grid, 1.0 * (b > 10))[1] > 1)


@pytest.mark.parametrize("family", ["gamma", "negative_binomial"])
def test_known_and_new_levels_have_the_predictives_of_all_the_nodes(family):
    rng = np.random.default_rng(2)
    lot = np.arange(240) % 12
    means = np.exp(1 + rng.normal(0, 0.5, 12))[lot]
    y = rng.gamma(3, means / 3)
    rows = {"lot": lot, "y": y if family == "gamma" else rng.poisson(y)}
    predictive = th.fit(rows, family, formula="y ~ (1 | lot)").predict({"lot": [0, 5, 99]})
    assert isinstance(predictive, AveragedFromFew)
    at_all_nodes = Averaged(predictive.spreading, predictive._rule)
    x = predictive.quantile([1e-4, 0.05, 0.5, 0.95, 1 - 1e-4]).T
    for name in ("logcdf", "logsf", "logpdf"):
        assert getattr(predictive, name)(x) == pytest.approx(getattr(at_all_nodes, name)(x), abs=4e-3)
    assert predictive.mean() == pytest.approx(at_all_nodes.mean(), rel=1e-4)
    assert predictive[1].cdf(x[:, 1]) == pytest.approx(predictive.cdf(x)[:, 1], rel=1e-10)


def test_rows_that_are_searched_in_parts_have_the_same_quantiles(monkeypatch):
    fit = fitted("gamma", 60)
    together = fit.predict(NEW).quantile([0.01, 0.9])
    for most in (3, 6):  # fewer than the rows, whose rules are then not kept, and fewer than the quantiles
        monkeypatch.setattr(interpolated, "MOST_KEPT", most)
        assert fit.predict(NEW).quantile([0.01, 0.9]) == pytest.approx(together, rel=1e-10)


@pytest.mark.parametrize("size", [1e150, 1e155, 1e160, 1e300])
def test_a_rule_doubts_a_spike_whose_square_overflows(size):
    draws = np.random.default_rng(0).normal(size=(1, 2048))
    grid = cubature.grid_of(1, 4)
    rules = cubature.rules_for([draws], np.full((1, 2048), 1 / 2048), grid)
    (nodes,) = rules.nodes(grid)
    for place in range(1, len(grid.places)):
        values = np.ones(nodes.shape)
        values[place] = size
        with np.errstate(all="ignore"):
            assert rules.average(grid, values)[1] > 1
