"""The jobs, as scripts and as commands, against the truth and against another route."""

import io
import re
import runpy
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import optimize, stats
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.mixture import GaussianMixture
from statsmodels.stats.proportion import confint_proportions_2indep

import thetahat as th
from thetahat.cli import main
from thetahat.kernels import jit

EXAMPLES = Path(__file__).parent.parent / "examples"
SECTIONS = (EXAMPLES / "README.md").read_text("utf-8").split("\n## ")[1:]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return runpy.run_path(str(EXAMPLES / "simulated.py"))["write"](tmp_path_factory.mktemp("examples"))


@pytest.fixture
def run(folder, monkeypatch, capsys):
    """Runs a script, and then its commands. Gives the script's variables, and what each command printed."""
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(folder)

    def command(line):
        monkeypatch.setattr(sys, "argv", shlex.split(line))
        with pytest.raises(SystemExit) as stop:
            main()
        printed = capsys.readouterr()
        assert not stop.value.code, printed.err
        return printed.out

    def job(script):
        before = {*folder.iterdir()}
        names = runpy.run_path(str(EXAMPLES / script))
        assert "The truth" in capsys.readouterr().out
        assert {*folder.iterdir()} == before
        (section,) = (section for section in SECTIONS if f"({script})" in section)
        return SimpleNamespace(**names), [*map(command, re.findall(r"^thetahat .+", section, re.MULTILINE))]

    return job


def table(printed):
    return pd.read_csv(io.StringIO(printed))


def shows(printed, value):
    numbers = np.array(re.findall(r"\d+\.?\d*", printed), float)
    return np.isclose(numbers, value, rtol=2e-4).any()


def maximum(loglik, start):
    options = {"xatol": 1e-8, "fatol": 1e-10, "maxfev": 5000}
    return optimize.minimize(lambda values: -loglik(*values), start, method="Nelder-Mead", options=options).x


def test_floods(run):
    job, (ranked, fitted) = run("floods.py")
    assert job.low < job.simulated.FLOW.quantile(0.99) < job.high
    flood = stats.gumbel_r.ppf(0.99, *stats.gumbel_r.fit(job.floods.flow))
    assert job.best.quantile(0.99) == pytest.approx(flood)
    assert shows(ranked, flood)
    gev = stats.genextreme.fit(job.floods.flow, 0, loc=300, scale=80)
    assert shows(fitted, stats.genextreme.ppf(0.99, *gev))


def test_rain_grid(run):
    job, _ = run("rain_grid.py")
    days, threshold = job.rain.sel(lat=51, lon=5).values, job.threshold.sel(lat=51, lon=5).item()
    peaks = days[days > threshold]
    tail = stats.genpareto(*stats.genpareto.fit(peaks, floc=threshold))
    assert job.level.sel(lat=51, lon=5).item() == pytest.approx(tail.isf(30 / 100 / len(peaks)), rel=1e-3)
    assert job.level.count() == 10
    assert ((job.low < job.truth) & (job.truth < job.high)).sum() >= 8


def test_lifetimes(run):
    job, (fitted, informed) = run("lifetimes.py")
    hours, failed = job.units.hours.to_numpy(), job.units.failed.to_numpy()
    shape, _, scale = stats.weibull_min.fit(stats.CensoredData.right_censored(hours, ~failed), floc=0)
    assert job.life.distribution().params == pytest.approx({"shape": shape, "scale": scale}, rel=1e-5)
    assert job.life.params["shape"] < shape
    assert job.bound.low < job.b10(job.simulated.LIFE) < job.bound.high == np.inf
    assert shows(fitted, job.life.quantile(0.1))

    # The posterior on a grid in the logarithms, where the scale's prior is flat
    shapes, scales = (grid.ravel() for grid in np.meshgrid(np.geomspace(1, 15, 200), np.geomspace(500, 2000, 200)))
    weibull = stats.weibull_min(shapes, scale=scales)
    loglik = weibull.logpdf(hours[failed, None]).sum(axis=0) + weibull.logsf(hours[~failed, None]).sum(axis=0)
    weights = np.exp(loglik) * stats.norm.pdf(np.log(shapes), 1.4, 0.35)
    assert np.average(weibull.ppf(0.1) < job.informed_bound.low, weights=weights) == pytest.approx(0.05, abs=0.005)
    assert shows(informed, job.informed.mean["shape"])


def test_accelerated_life(run):
    job, (seal, winding) = run("accelerated_life.py")
    # From survreg and its predict, in R's survival
    assert [*job.seal.params.values()] == pytest.approx([1.612708064, -7.692852242, 0.523433511], rel=1e-6)
    assert job.seal.quantile(0.1, job.use) == pytest.approx([9368.58357])
    assert shows(seal, 9368.58357)
    # From R's optim, with each lot's effect summed out over a fine grid
    shape, _, energy, lot_sd = job.winding.params.values()
    assert [shape, energy, lot_sd] == pytest.approx([3.064825481, 0.695440276, 0.436023593], rel=1e-5)
    assert job.winding.loglik == pytest.approx(-732.139942727)
    assert shows(winding, job.bounds["winding"])
    assert all(job.bounds[mode] < job.true_lives[mode].quantile(0.1) for mode in job.bounds)

    lives = np.minimum(job.by_seal.sample((20_000, 1), seed=1), job.by_winding.sample((20_000, 1), seed=2))
    assert np.mean(lives < job.b10) == pytest.approx(0.1, abs=0.01)


def test_insurance(run, monkeypatch):
    monkeypatch.setattr(jit, "backend", "auto")  # as users have it: uncompiled, the quadrature tails take a minute
    job, (ranked, _, predicted) = run("insurance.py")
    loss, below_limit, deductible = (column.to_numpy() for _, column in job.claims.items())

    def loglik(meanlog, sdlog):
        d = stats.lognorm(sdlog, scale=np.exp(meanlog))
        return np.sum(np.where(below_limit, d.logpdf(loss), d.logsf(loss)) - d.logsf(deductible))

    assert job.sizes.ranking[0] == "lognormal"
    assert [*job.sizes.best.params.values()] == pytest.approx(maximum(loglik, [7, 1]), rel=1e-6)
    assert job.sizes.best.quantile(0.995) == pytest.approx(job.simulated.LOSS.quantile(0.995), rel=0.2)
    assert shows(ranked, job.sizes.best.quantile(0.995))

    peer = smf.negativebinomial("claims ~ C(age)", job.policies, exposure=job.policies.years).fit(disp=0)
    assert job.expected == pytest.approx(peer.predict(job.renewals).to_numpy(), rel=1e-3)
    assert job.expected == pytest.approx([*job.simulated.CLAIM_RATE.values()], rel=0.15)
    assert table(predicted)["mean"].to_numpy() == pytest.approx(job.expected)


def test_pure_premium(run, monkeypatch):
    monkeypatch.setattr(jit, "backend", "auto")  # as users have it
    job, (_, predicted) = run("pure_premium.py")
    assert abs(job.fit.params["power"] - job.simulated.POWER) < 3 * job.fit.se["power"]
    # From glum 3.4, for cost/years with the years as weights, at the fitted power.
    assert job.premium == pytest.approx([468.0083, 186.4888, 356.3684], rel=1e-6)
    assert table(predicted)["mean"].to_numpy() == pytest.approx(job.premium)


def test_stock(run):
    job, _ = run("stock.py")
    prior, groups = job.demand.priors["mean"].params, job.sales.groupby("sku").units
    assert prior == pytest.approx(job.simulated.DEMAND.params, rel=0.02)
    rate = 1 / prior["scale"] + groups.size()
    np.testing.assert_array_equal(job.stock, stats.nbinom.ppf(0.95, prior["shape"] + groups.sum(), rate / (rate + 1)))
    assert 0.95 < job.enough[groups.size() == 3].mean() < 0.98
    np.testing.assert_array_equal(pd.read_csv("stock.csv").sort_values("sku")["predictive quantile(0.95)"], job.stock)


def test_sensors(run):
    job, (_, scored, _) = run("sensors.py")
    assert np.flatnonzero(job.pvalues < 0.001).tolist() == [job.simulated.FAULTY_HOUR]
    assert table(scored)["pvalue"].to_numpy() == pytest.approx(job.pvalues, rel=0.05, abs=1e-6)
    assert job.drift == pytest.approx(th.kl(job.simulated.JULY, job.simulated.JUNE), rel=0.35)
    together = th.fit(pd.concat([job.june, job.today]), "multivariate_normal", y=job.sensors, missing="use")
    for updated in (job.updated, th.load("state.json")):
        assert updated.n == together.n == 744
        assert updated.params["cov"] == pytest.approx(together.params["cov"], rel=1e-6)


def test_dose_response(run):
    job, (_, predicted) = run("dose_response.py")
    dose, od = job.assay.dose.to_numpy(), job.assay.od.to_numpy()

    def loglik(top, ec50, h, intercept, slope):
        return stats.norm.logpdf(od, top * dose**h / (dose**h + ec50**h), np.exp(intercept + slope * dose)).sum()

    assert [*job.curve.params.values()] == pytest.approx(maximum(loglik, [2, 3, 1.3, -3.5, 0.08]), rel=1e-5)
    assert job.band == pytest.approx(job.simulated.response(5).quantile([0.025, 0.975]), abs=0.03)
    assert table(predicted)[["quantile(0.025)", "quantile(0.975)"]].to_numpy()[0] == pytest.approx(job.band, abs=0.003)


def test_ab_test(run):
    job, (contrasted, tested) = run("ab_test.py")
    counts = job.visits.groupby("page").bought.agg(["sum", "size"]).to_numpy().ravel()
    assert [*job.gain] == pytest.approx(confint_proportions_2indep(*counts, method="newcomb"), abs=1e-4)
    assert [*job.lift] == pytest.approx(confint_proportions_2indep(*counts, compare="ratio", method="score"), rel=0.005)
    assert shows(contrasted, job.gain.high)

    additive, crossed = (smf.logit(f"bought ~ page {sign} device", job.visits).fit(disp=0) for sign in "+*")
    ratio = job.ratios.iloc[1]
    assert ratio.estimate == pytest.approx(np.exp(-additive.params["page[T.old]"]))
    assert ratio.low < job.simulated.ODDS_RATIO < ratio.high
    assert job.by_device.term_tests().statistic.iloc[-1] == pytest.approx(2 * (crossed.llf - additive.llf))
    assert shows(tested, 2 * (crossed.llf - additive.llf))


def test_pipeline(run):
    job, _ = run("pipeline.py")
    rows, later = np.log(job.readings), np.log(job.later_readings)
    assert job.classifier.best_params_ == {"classifier__model": "gaussian"}
    peer = QuadraticDiscriminantAnalysis().fit(rows, job.pumps.state)
    assert job.classifier.predict_proba(job.later_readings) == pytest.approx(peer.predict_proba(later), abs=0.005)

    assert job.density.best_params_ == {"density__family": "mixture(multivariate_normal, 3)"}
    mixture = GaussianMixture(3, tol=1e-10, reg_covar=0, max_iter=1000, random_state=0).fit(rows)
    assert job.density.score_samples(job.later_readings) == pytest.approx(mixture.score_samples(later), abs=0.005)
    assert 0.003 < job.flagged < 0.03
