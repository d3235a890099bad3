"""A pooled prior is learnt from the groups, and its uncertainty reaches all that follows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import thetahat as th
from thetahat.estimators.bayes.pooled_vectors import Evidence
from thetahat.models.moments import Moments

UNITS, ROWS = np.array([0, 9, 4, 21, 6, 11]), 3


@pytest.fixture(scope="module")
def counts():
    """The pooled Poisson posterior; and by quadrature, each group's gammas and their weights."""
    table = {"sku": np.arange(6), "units": UNITS}
    found = th.posterior(table, "poisson", y="units", by="sku", exposure=ROWS, prior="pooled")
    strength, log_mean = (each.reshape(-1, 1) for each in np.meshgrid(np.arange(-9, 9, 0.1), np.arange(-3, 7, 0.05)))
    shape, shrunk = UNITS.mean() * np.exp(strength), special.expit(strength)
    rate = shape / np.exp(log_mean)
    weights = stats.nbinom(shape, rate / (rate + ROWS)).pmf(UNITS).prod(axis=1, keepdims=True)
    weights *= stats.beta(0.5, 1).pdf(shrunk) * shrunk * (1 - shrunk)
    return found, stats.gamma(shape + UNITS, scale=1 / (rate + ROWS)), (weights / weights.sum()).ravel()


def test_moments_and_intervals_are_the_hierarchical_models(counts):
    found, gammas, weights = counts
    mean = weights @ gammas.mean()
    sd = np.sqrt(weights @ gammas.moment(2) - mean**2)
    assert_allclose((found.mean["mean"] - mean) / sd, 0, atol=0.04)
    assert_allclose(found.sd["mean"], sd, rtol=0.04)
    for end, share in zip(found.interval("mean")[:2], (0.025, 0.975), strict=True):
        assert_allclose(weights @ gammas.cdf(end), share, atol=0.005)


def test_predictions_are_the_hierarchical_models(counts):
    found, gammas, weights = counts
    shape, scale = gammas.args[0], gammas.kwds["scale"]
    assert_allclose(found.predict().cdf(2), weights @ stats.nbinom(shape, 1 / (1 + scale)).cdf(2), atol=0.015)


def test_shares_are_the_hierarchical_models():
    wins, trials = np.array([1, 7, 4, 12, 3]), 20
    found = th.posterior(wins, "binomial", by=np.arange(5), trials=trials, prior="pooled")
    shrunk, centre = (each.reshape(-1, 1) for each in np.meshgrid(*[np.arange(0.001, 1, 0.002)] * 2))
    shrunk = shrunk**2  # which is then beta(½, 1)
    a, b = (trials * shrunk / (1 - shrunk) * share for share in (centre, 1 - centre))
    weights = stats.betabinom(trials, a, b).pmf(wins).prod(axis=1) * stats.beta(0.5, 0.5).pdf(centre[:, 0])
    assert_allclose(found.mean["p"], weights @ ((a + wins) / (a + b + trials)) / weights.sum(), atol=0.003)


def test_groups_that_look_alike_share_their_doubt():
    """The average of their means is no surer than the mean of all the rows."""
    y = np.random.default_rng(0).normal(size=200)
    found = th.posterior(y, by=np.arange(200) // 5, prior="pooled")
    together = found.draws(2000, seed=0)["mean"].mean(axis=1)
    apart = np.mean([found[key].draws(2000, seed=key)["mean"] for key in found], axis=0)
    assert_allclose([together.std(), apart.std()], y.std() / np.sqrt(200), rtol=0.12)


def simulated(family, rng, count, strength):
    """Groups of 5 rows whose parameters come from a conjugate prior that is worth `strength` rows."""
    if family in ("normal", "multivariate_normal"):
        shape = (count,) if family == "normal" else (count, 2)
        truth = rng.normal(0, strength**-0.5, shape)
        return "mean", truth, np.repeat(truth, 5, axis=0) + rng.normal(size=(5 * count, *shape[1:]))
    if family == "categorical":
        truth = rng.dirichlet(strength * np.array([0.3, 0.3, 0.4]), count)
        return "p", truth, (rng.random((5 * count, 1)) > np.repeat(truth, 5, axis=0).cumsum(axis=1)).sum(axis=1)
    name, truth = {
        "poisson": ("mean", rng.gamma(2 * strength, 1 / strength, count)),
        "exponential": ("scale", strength / rng.gamma(strength, 1, count)),
        "bernoulli": ("p", rng.beta(0.4 * strength, 0.6 * strength, count)),
    }[family]
    return name, truth, getattr(th, family)(np.repeat(truth, 5)).sample(seed=rng)


FAMILIES = ["normal", "poisson", "exponential", "bernoulli", "categorical", "multivariate_normal"]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("count", "strength", "repeats"), [(8, 3, 30), (120, 8, 12)])
def test_intervals_cover(family, count, strength, repeats):
    """The groups of one data set err together, so the simulation's error is that between data sets."""
    rng, covered = np.random.default_rng(0), []
    for _ in range(repeats):
        name, truth, y = simulated(family, rng, count, strength)
        found = th.posterior(y, family, by=np.arange(5 * count) // 5, prior="pooled")
        low, high = (
            found.interval(name)[:2] if count > 100 else np.quantile(found.draws(512, 0)[name], [0.025, 0.975], 0)
        )
        covered.append(np.mean((low < truth) & (truth < high)))
    assert np.mean(covered) == pytest.approx(0.95, abs=3 * stats.sem(covered))
    assert stats.sem(covered) < 0.03


@pytest.mark.parametrize("family", FAMILIES)
def test_intervals_draws_updates_and_files_agree(family, tmp_path):
    y = simulated(family, np.random.default_rng(1), 4, 100)[2].reshape(20, -1)
    table = {f"y{at}": column for at, column in enumerate(y.T)}
    arguments = {"family": family, "y": [*table], "by": "g", "prior": "pooled"}
    table["g"] = np.arange(20) // 5
    found = th.posterior(table, **arguments)
    found.save(tmp_path / "all.json")
    first, rest = ({name: column[half::2] for name, column in table.items()} for half in (0, 1))
    th.posterior(first, **arguments).save(tmp_path / "first.json")
    others = [th.load(tmp_path / "all.json"), th.load(tmp_path / "first.json").update(rest), th.fit(table, **arguments)]
    for name, drawn in found.draws(20_000, seed=0).items():
        low, high = found.interval(name, 0.8)[:2]
        assert_allclose([np.mean(drawn < low, axis=0), np.mean(drawn > high, axis=0)], 0.1, atol=0.015)
        for other in others:
            assert_allclose(other.interval(name, 0.8)[:2], (low, high), rtol=1e-3, atol=1e-4)


def test_pooling_ignores_units_and_origin():
    y, groups = simulated("normal", np.random.default_rng(0), 6, 3)[2], np.arange(30) // 5
    plain, moved = (th.posterior(each, by=groups, prior="pooled") for each in (y, 1e9 + 1e4 * y))
    assert_allclose(moved.interval("mean").high, 1e9 + 1e4 * plain.interval("mean").high, atol=0.1, rtol=0)


def test_groups_of_tied_values_keep_a_spread():
    y = np.random.default_rng(0).choice([3.0, 4, 5], 120, p=[0.1, 0.8, 0.1])
    low, high = th.posterior(y, by=np.arange(120) // 3, prior="pooled").interval("mean")[:2]
    assert np.mean((low < 4) & (high > 4)) > 0.85
    assert (high - low).min() > 0.02


def test_the_gradient_of_the_multivariate_evidence():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(7, 4, 3))
    evidence, point = (
        Evidence(Moments(np.arange(4.0, 11), rng.normal(size=(7, 3)), rows.mT @ rows)),
        rng.normal(size=11),
    )
    expected = optimize.approx_fprime(point, lambda at: evidence.log_density(at[None])[0])
    assert_allclose(evidence.gradient(point), expected, rtol=1e-3, atol=1e-3)
