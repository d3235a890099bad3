"""Runs that head for a limit, or for infinity, end early and lose no peak."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import thetahat as th
from thetahat.families import catalog
from thetahat.models.objective import information, packed
from thetahat.models.plain import PlainModel
from thetahat.optimize.newton import maximize
from thetahat.optimize.verdict import find_maximum

EVEN = (np.arange(200) + 0.5) / 200
APPROACHED = [family for family in catalog.of_measurements() if any(limit.approach for limit in family.limits)]


@pytest.fixture
def evaluations(monkeypatch):
    """The name of the family in each evaluation of a likelihood."""
    names, sums = [], PlainModel.sums
    monkeypatch.setattr(PlainModel, "sums", lambda self, *at: names.append(self.family.name) or sums(self, *at))
    return names


@pytest.mark.parametrize("family", APPROACHED, ids=lambda family: family.name)
def test_each_path_leads_into_its_limit(family):
    x, group = stats.gamma(9).ppf(EVEN), np.zeros(1, int)
    model = th.fit(x, family).problem.model
    for limit, limiting in model.limits():
        with np.errstate(all="ignore"):
            theirs = find_maximum(limiting)
            if limit.approach is None or theirs.status[0]:
                continue
            point = model.near_limit(limit, theirs.params, 1e-4)
            distance = model.distances_to_limits(point, group)[model.approachable.index(limit)]
        assert distance == pytest.approx(1e-4)
        assert family(*model.values(point)[0]).logpdf(x).sum() == pytest.approx(theirs.loglik[0], abs=0.1)


def test_a_limit_ends_the_runs_that_it_draws_in(evaluations):
    x = stats.gamma(2.5).ppf(EVEN)
    fit = th.fit(x, "johnson_su")
    assert fit.status == "boundary"
    assert fit.loglik == pytest.approx(-stats.lognorm.nnlf(stats.lognorm.fit(x), x))
    assert len(evaluations) < 80 and "reflected_lognormal3" not in evaluations


def test_a_shallow_peak_beside_a_limit_is_kept():
    x = stats.t(24).ppf(EVEN)
    fit = th.fit(x, "student_t")
    best = optimize.minimize(lambda p: -stats.t.logpdf(x, *np.insert(np.exp(p), 1, 0)).sum(), [3, 0], method="Powell")
    assert fit.status == "converged" and fit.params["df"] > 1 / 0.03
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-4)


@pytest.mark.parametrize("family", ["burr", "generalized_gamma"])
def test_no_peak_is_kept_below_a_limit_with_a_corner(family):
    x = 1 + np.random.default_rng(0).gamma(1.5, 0.3, (300, 60))
    fits = th.fit(x.ravel(), family, by=np.repeat(np.arange(300), 60))
    least = x.min(axis=1, keepdims=True)
    shape = 1 / np.log(x / least).mean(axis=1, keepdims=True)
    assert np.all(fits.loglik >= stats.pareto(shape, scale=least).logpdf(x).sum(axis=1) - 1e-6)


def test_a_comparison_fits_a_limit_once(evaluations):
    x = stats.gamma(2.5).ppf(EVEN)
    alone = th.fit(x, "lognormal3")
    once = evaluations.count("lognormal3")
    ranked = th.compare(x, ["johnson_su", "lognormal3"])
    assert evaluations.count("lognormal3") == 2 * once
    assert ranked["lognormal3"].params == pytest.approx(alone.params)
    assert ranked["johnson_su"].loglik == pytest.approx(alone.loglik)


def test_a_ridge_to_infinity_is_followed_in_few_steps(evaluations):
    excess = stats.lomax(4).ppf(EVEN)
    with pytest.warns(th.FitWarning, match="mean goes to minus infinity and sd goes to infinity"):
        fit = th.fit(1 + excess, "normal", truncate=(1, None))
    assert fit.status == "no_maximum"
    assert fit.loglik == pytest.approx(stats.expon(0, excess.mean()).logpdf(excess).sum(), abs=1e-3)
    assert len(evaluations) < 40


def test_a_peak_far_along_a_curved_ridge_has_its_own_hessian():
    """The ridge of −(y − log s)² − (y − 12)²/100, where s is √(1 + x²), peaks at y = 12."""

    def sums(points, groups):
        x, y = points.T
        gap, slope, bend = y - np.log1p(x * x) / 2, x / (1 + x * x), (1 - x * x) / (1 + x * x) ** 2
        gradient = np.array([2 * gap * slope, -2 * gap - (y - 12) / 50])
        hessian = np.array([[2 * gap * bend - 2 * slope**2, 2 * slope], [2 * slope, np.full(len(x), -2.02)]])
        return packed(-(gap**2) - (y - 12) ** 2 / 100, gradient.T, hessian.T)

    start, group, reach = np.array([[[1.0, 0]]]), np.zeros(1, int), np.array([1e15, 80])
    run = maximize(sums, start, group, np.ones(1), reach, 40, is_stretched=np.array([True, False])).pick(0)
    assert run.is_peak
    assert_allclose(run.points, [[np.exp(12), 12]], rtol=1e-7)
    assert_allclose(information(run.sums, 2), information(sums(run.points, group), 2), rtol=1e-4)


def test_runs_that_meet_go_on_as_one_and_end_alike(monkeypatch):
    x, by = np.random.default_rng(2).standard_t(3, 6000), np.repeat(np.arange(100), 60)
    joined = th.fit(x, "student_t", by=by)
    monkeypatch.setattr(PlainModel, "has_plain_peaks", False)
    apart = th.fit(x, "student_t", by=by)
    assert_allclose(joined.loglik, apart.loglik, rtol=1e-11)
    assert_allclose(joined.se["scale"], apart.se["scale"], rtol=1e-7)


def test_a_surrogate_leads_to_the_peak_of_all_the_rows():
    x = np.random.default_rng(3).gumbel(size=200_000)
    assert tuple(th.fit(x, "gumbel").params.values()) == pytest.approx(stats.gumbel_r.fit(x), abs=1e-9)


def test_a_subsample_of_the_wrong_skew_does_not_end_the_search_at_shape_0():
    x = np.random.default_rng(4).normal(size=(12, 5000))
    fits = th.fit(x.ravel(), "skew_normal", by=np.repeat(np.arange(12), 5000))
    assert np.all(np.sign(fits.params["shape"]) == np.sign(stats.skew(x, axis=1)))
    assert abs(fits.params["shape"]).min() > 0.01
