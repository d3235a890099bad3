"""Groups without a conjugate prior are sampled in batches. Each must come out as quadrature gives it, or as alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import thetahat as th
from thetahat.estimators.bayes import numerical, weighted_draws
from thetahat.models import regression_densities

PRIOR = {"shape": "lognormal(0.5, 0.7)", "scale": "lognormal(3, 1)"}
SIZES = np.array([2, 3, 5, 8, 20, 60, 150])
BY = np.repeat(np.arange(len(SIZES)), SIZES)
LIFE = th.weibull(1.7, 40).sample(len(BY), seed=0)


def on_a_grid(x):
    """Return the shapes, the scales and their posterior masses, whose sum is the evidence."""
    log_shapes, log_scales = np.linspace(-3, 4, 180), np.linspace(-1.5, 8.5, 360)
    shape, scale = np.exp(np.meshgrid(log_shapes, log_scales))
    ratios = x[:, None, None] / scale
    log_masses = np.sum(np.log(shape / scale) + (shape - 1) * np.log(ratios) - ratios**shape, axis=0)
    log_masses += stats.norm(0.5, 0.7).logpdf(np.log(shape)) + stats.norm(3, 1).logpdf(np.log(scale))
    return shape, scale, np.exp(log_masses) * np.diff(log_shapes)[0] * np.diff(log_scales)[0]


@pytest.mark.parametrize("is_many", [False, True])
def test_each_group_agrees_with_quadrature(is_many, monkeypatch, compiled):
    if is_many:  # then they go in several parts, and each keeps only some of its draws
        monkeypatch.setattr(weighted_draws, "MANY_GROUPS", 2)
        monkeypatch.setattr(numerical, "GROUPS_A_PART", 2)
    with compiled():
        found = th.posterior(LIFE, "weibull", by=BY, prior=PRIOR)
    tails = found.predict().sf(90)
    for group in range(len(SIZES)):
        shape, scale, masses = on_a_grid(LIFE[group == BY])
        assert found.log_evidence[group] == pytest.approx(np.log(masses.sum()), abs=0.01)
        assert tails[group] == pytest.approx(np.average(np.exp(-((90 / scale) ** shape)), weights=masses), rel=0.03)
        for name, values in {"shape": shape, "scale": scale}.items():
            mean = np.average(values, weights=masses)
            sd = np.sqrt(np.average((values - mean) ** 2, weights=masses))
            assert (found.mean[name][group], found.sd[name][group]) == pytest.approx((mean, sd), abs=0.02 * sd)


def test_a_fit_of_many_groups_predicts_far_tails_from_fewer_draws(monkeypatch):
    by = np.repeat(np.arange(6), [4, 6, 10, 20, 60, 148])
    levels = np.array([1e-4, 0.05, 0.5, 0.95, 1 - 1e-4])
    full = th.posterior(LIFE, "weibull", by=by).predict()
    monkeypatch.setattr(weighted_draws, "MANY_GROUPS", 2)
    ends = th.fit(LIFE, "weibull", by=by).predict().quantile(levels.tolist()).T
    assert_allclose(full.cdf(ends[:3]), np.tile(levels[:3, None], 6), rtol=0.1)
    assert_allclose(full.sf(ends[2:]), np.tile(1 - levels[2:, None], 6), rtol=0.1)


def test_a_batch_changes_nothing_for_a_group():
    together = th.posterior(LIFE, "weibull", by=BY, prior=PRIOR)
    for group in (0, 3, 6):
        alone = th.posterior(LIFE[group == BY], "weibull", prior=PRIOR)
        assert_allclose([together.mean[name][group] for name in alone.mean], [*alone.mean.values()], rtol=1e-5)


def test_a_kernel_with_its_predictors_spelt_out_gives_the_same_likelihood(compiled, monkeypatch):
    monkeypatch.setattr(regression_densities, "ROWS_FOR_MANY_POINTS", 64)  # so that blocks cut groups in two
    rng = np.random.default_rng(0)
    table = {"y": LIFE, "x": rng.normal(size=len(LIFE)), "g": rng.integers(0, 16, len(LIFE))}
    model = th.fit(table, "weibull", formula="y ~ x", by="g").problem.model
    groups = np.array([1, 2, 5, 6, 7, 11, 15])
    points = model.starts(groups)[0].repeat(130, axis=0)
    points[:, : model.size] += 0.1 * rng.normal(size=(len(points), model.size))
    expected = model.sums(points, groups.repeat(130))[:, 0]
    monkeypatch.setattr(regression_densities, "_add_block", None)
    with compiled():
        assert_allclose(model.log_densities(points, groups), expected, rtol=1e-11)
