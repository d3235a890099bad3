"""Rounded values in `compare` and in the test of fit."""

import numpy as np
import pytest
from scipy import stats

import thetahat as th
from thetahat.data.grids import grid_of
from thetahat.data.rows import Rows

FEW = ["normal", "laplace", "logistic"]


def step_of(x):
    grid = grid_of(Rows.single({"x": x}, len(x)))
    return grid and grid.step


@pytest.mark.parametrize(
    "record, step",
    [
        (lambda whole: whole / 10, 0.1),
        (lambda whole: whole + 0.5, 1),
        (lambda whole: (whole / 10).astype(np.float32), 0.1),
        (lambda whole: 1.7e9 + whole / 10, 0.1),
        (lambda whole: whole * 1e6, 1e6),
        (lambda whole: (whole - 32) / 1.8, 1 / 1.8),
        (lambda whole: np.round((whole - 32) / 1.8, 1), 1 / 1.8),
        (lambda whole: np.round(whole * 2.54), 2.54),
        (lambda whole: np.round(whole * 1.852), 1.852),
        (lambda whole: np.append(whole, 68.123), 1),
    ],
)
def test_finds_the_step_of_converted_and_offset_grids(record, step):
    whole = np.round(np.random.default_rng(0).normal(68, 4, 400))
    assert step_of(record(whole)) == pytest.approx(step, rel=0.01)


def test_sparse_counts_and_heaps_are_no_wider_grid():
    rng = np.random.default_rng(1)
    assert {step_of(rng.negative_binomial(0.3, 0.01, 40)) for _ in range(50)} <= {1, None}
    assert step_of(np.append(np.zeros(100), rng.gamma(2, 1, 100))) is None


def test_coarse_values_are_ranked_by_the_probabilities_of_their_intervals():
    x = np.round(np.random.default_rng(2).normal(7.4, 0.1, 500), 1)
    result = th.compare(x, FEW)
    cells = {}
    for name in FEW:
        frozen = result[name].distribution().to_scipy()
        cells[name] = np.log(frozen.cdf(x + 0.05) - frozen.cdf(x - 0.05))
        assert result[name].loglik == pytest.approx(cells[name].sum())
    errors = result.to_frame().set_index("family")["se"]
    assert errors["laplace"] == pytest.approx(stats.sem(cells["normal"] - cells["laplace"]))
    assert result.ranking[0] == "normal" and "steps of 0.1" in repr(result)
    assert th.compare(x, FEW, resolution=0)["normal"].loglik == th.fit(x).loglik
    values, counts = np.unique(x, return_counts=True)
    assert th.compare(values, FEW, weights=counts)["normal"].loglik == pytest.approx(result["normal"].loglik)


def test_fine_rounding_is_left_alone():
    x = np.round(np.random.default_rng(3).normal(7.4, 1, 3000), 2)
    assert th.compare(x, FEW)["normal"].loglik == th.fit(x).loglik


def test_a_value_that_rounds_to_zero_rules_no_family_out():
    x = np.round(np.random.default_rng(4).weibull(0.9, 400) * 4, 1)
    assert x.min() == 0 and th.compare(x, ["weibull", "half_normal"]).ranking[0] == "weibull"


def test_counts_and_densities_meet_on_whole_numbers():
    heights = np.round(np.random.default_rng(5).normal(170, 8, 300))
    for criterion in ("aicc", "kfold"):
        result = th.compare(heights, ["normal", "poisson"], criterion=criterion)
        assert result.ranking == [*result.close, "poisson"]
    assert result["poisson"].loglik == pytest.approx(stats.poisson.logpmf(heights, heights.mean()).sum())


def test_counts_get_a_family_of_counts():
    counts = np.random.default_rng(6).poisson(3, 3000)
    result = th.compare(counts, by=np.arange(3000) // 50)
    lowest = result.to_frame().query("delta == 0")["family"]
    assert lowest.isin(["normal", "weibull", "gamma"]).sum() > 3
    assert np.mean([best.family.support.whole for best in result.best.values()]) > 0.95


@pytest.mark.parametrize(
    "n, record",
    [
        (200, lambda x: np.round(np.round(3 * x) * 2.54, 1)),
        (200, lambda x: np.floor(x) + 0.5),
        (200, lambda x: np.log(np.round(np.exp(x / 8)))),
        (20_000, np.round),
    ],
)
def test_the_test_of_fit_keeps_its_level(n, record):
    runs = 40 if n < 1000 else 8
    x = record(np.random.default_rng(7).normal(20.2, 1, runs * n))
    pvalues = th.fit(x, by=np.arange(runs * n) // n).goodness_of_fit(19).pvalue
    assert abs(pvalues.mean() - 0.525) < 3 * 0.29 / runs**0.5


def test_a_heap_is_no_rounding():
    x = np.random.default_rng(9).normal(size=200)
    assert th.fit(np.minimum(x, 1)).goodness_of_fit(39).pvalue < 0.05


def test_a_fit_with_a_resolution_is_tested_like_one_without():
    x = np.round(np.random.default_rng(8).gamma(9, 0.5, 600))
    found, stated = (th.fit(x, resolution=step).goodness_of_fit(39) for step in (None, 1))
    assert found.statistic == pytest.approx(stated.statistic) and found.pvalue < 0.05
