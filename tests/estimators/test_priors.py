import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import thetahat as th

X = np.array([1.2, 2.3, 0.7, 3.1, 1.9, 4.5, 2.2, 0.9, 1.6, 2.8])
COUNTS, FLAGS = [2, 1, 3, 2, 2, 2, 1, 3, 2], [0, 1, 1, 1, 0, 1, 1, 1, 0]


@pytest.mark.parametrize(
    ("family", "data"),
    [("poisson", COUNTS), ("normal", X[:9]), ("exponential", COUNTS), ("bernoulli", FLAGS), ("categorical", FLAGS)],
)
def test_groups_that_look_alike_are_surer_than_alone_but_not_than_all_the_data(family, data):
    data, groups = np.tile(data, 4), np.arange(36) // 3
    pooled, alone = (th.posterior(data, family, by=groups, prior=prior) for prior in ("pooled", None))
    name, sd = next(iter(th.posterior(data, family).sd.items()))
    assert np.all(sd < pooled.sd[name].mean(axis=0))
    assert np.all(pooled.sd[name].mean(axis=0) < np.mean(alone.sd[name], axis=0))


def test_the_mode_of_corners():
    prior = stats.lognorm(0.1, scale=np.exp(2))
    best = optimize.minimize_scalar(lambda high: 10 * np.log(high - 0.7) - prior.logpdf(high), bounds=(4.5, 9)).x
    found = th.fit(X, "uniform", prior={"high": "lognormal(2, 0.1)"})
    assert found.params == pytest.approx({"low": 0.7, "high": best}, rel=1e-5)
    for prior, loc in [("normal(0, 0.1)", 0.1), ("laplace(0, 0.05)", 0), ("uniform(3, 4)", 3)]:
        found = th.fit(X, "laplace", prior={"loc": prior}, fixed={"scale": 1})
        assert found.params["loc"] == pytest.approx(loc, abs=1e-6)
    found = th.fit(X, "uniform", prior={"high": "uniform(6, 9)"})
    assert (found.status, found.params["high"]) == ("boundary", 6)
    with pytest.warns(th.FitWarning, match="th.posterior"):
        assert np.isnan(th.fit(X, "laplace", prior={"scale": "uniform(3, 4)"}).params["scale"])


def test_a_mode_is_printed_with_the_posteriors_intervals():
    columns = th.fit([0, 0, 1] + [0] * 2000, "poisson", prior={"mean": "gamma(1, 1)"}).table().columns
    assert_allclose(columns["low"] + columns["high"], stats.gamma(2, scale=1 / 2004).interval(0.95))
    fit = th.fit({"y": X, "t": np.arange(10)}, formula="y ~ t", prior={"mean:*": "normal(0, 1)"})
    assert fit.table().columns["low"][1] == fit.interval("mean:t").low
    assert "p-value" not in str(fit)
    assert "flat for the mode" in str(fit)


@pytest.mark.parametrize("seed", range(3))
def test_moments_that_do_not_exist_are_not_reported(seed):
    gamma, lognormal = (th.posterior(X[:3], family, seed=seed) for family in ("gamma", "lognormal"))
    assert np.isnan([gamma.mean["scale"], gamma.sd["scale"]]).all() and np.isinf([*lognormal.sd.values()]).all()
    assert gamma.mean["shape"] == pytest.approx(3.03, rel=0.02)
    assert "Heavy tails in scale" in str(gamma)
    assert_allclose([*lognormal.mean.values()], [*th.posterior(np.log(X[:3])).mean.values()], atol=0.05)


def test_an_unbounded_posterior_density_is_named():
    with pytest.warns(th.FitWarning, match="posterior density grows.*th.posterior"):
        th.fit([0] * 5, "bernoulli", prior={"p": "beta(0.5, 0.5)"})


def test_an_improper_posterior_exits_with_3(tmp_path):
    (file := tmp_path / "same.csv").write_text("x\n1\n1\n1\n")
    command = [sys.executable, "-c", "from thetahat.cli import main; main()", "posterior", file]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 3
    assert "improper" in done.stderr


@pytest.mark.parametrize(("family", "centre", "spread"), [("normal", "mean", "sd"), ("logistic", "loc", "scale")])
@pytest.mark.parametrize("width", [10, 14.5, 30])
def test_a_prior_far_from_the_data_has_a_peak_of_its_own(family, centre, spread, width):
    x = np.array([99.1, 100.4, 101.2, 98.7, 100.0, 99.6, 100.9, 100.3])
    centres, logs = np.meshgrid(np.arange(-60, 160, 0.1), np.arange(-3, 7, 0.03))
    density = {"normal": stats.norm, "logistic": stats.logistic}[family]
    height = sum(density.logpdf(each, centres, np.exp(logs)) for each in x) + stats.norm.logpdf(centres, 0, width)
    mass, prior = np.exp(height - height.max()), {centre: f"normal(0, {width})"}
    assert th.fit(x, family, prior=prior).params[centre] == pytest.approx(centres.ravel()[height.argmax()], abs=0.5)
    found = th.posterior(x, family, prior=prior)
    assert found.mean[centre] == pytest.approx((mass * centres).sum() / mass.sum(), abs=0.04 * found.sd[centre])


def test_a_corner_follows_a_distant_prior_too():
    x, grid = 100 + X, np.arange(-20, 120, 0.01)
    profile = -len(x) * np.log(abs(x[:, None] - grid).mean(axis=0)) + stats.norm.logpdf(grid, 0, 8)
    found = th.fit(x, "laplace", prior={"loc": "normal(0, 8)"})
    assert found.params["loc"] == pytest.approx(grid[profile.argmax()], abs=0.01)


@pytest.mark.parametrize(
    "prior",
    [th.von_mises(4, 11), th.von_mises(2, 1), th.von_mises(np.pi, 2), th.normal(2.9, 0.1), th.normal(0, 10)],
    ids=str,
)
@pytest.mark.parametrize("centre", [4, -3.1])
def test_a_prior_on_an_angle_goes_round_the_circle(prior, centre):
    angles, priors = np.random.default_rng(0).vonmises(centre, 3, 20), {"loc": prior, "kappa": "gamma(2, 2)"}
    loc, kappa = np.meshgrid((np.arange(1000) + 0.5) * np.pi / 500 - np.pi, (np.arange(600) + 0.5) / 40)
    of_loc = prior.to_scipy().pdf(loc)
    density = of_loc / (2 * np.pi * of_loc.mean()) * stats.gamma.pdf(kappa, 2, scale=2)
    resultant = np.exp(1j * angles).sum()
    density *= np.exp(kappa * (resultant * np.exp(-1j * loc)).real) / (2 * np.pi * np.i0(kappa)) ** 20
    posterior, mode = (verb(angles, "von_mises", prior=priors) for verb in (th.posterior, th.fit))
    assert posterior.log_evidence == pytest.approx(np.log(density.sum() * np.pi / 500 / 40), abs=0.03)
    assert abs(posterior.mean["loc"]) < np.pi + 0.05
    assert posterior.mean["kappa"] == pytest.approx(np.average(kappa, weights=density), 0.02)
    assert [*mode.params.values()] == pytest.approx([each.flat[density.argmax()] for each in (loc, kappa)], abs=0.03)


def test_a_prior_on_an_angle_that_lies_beyond_a_half_turn_is_refused():
    with pytest.raises(th.DataError, match="von_mises prior"):
        th.fit([3.9, 4.2, 4.4], "von_mises", prior={"loc": "uniform(0, 6.2832)"})
