"""`th.study`: circles, what it leaves out, and its input."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import thetahat as th


def by_row(study, column):
    return np.array(study.columns()[column])


@pytest.mark.parametrize("loc", [3.1, np.pi, -9])
def test_turning_the_circle_changes_nothing(loc):
    here, there = (th.study(th.von_mises(at, 3), 10, 100, intervals=40) for at in (0, loc))
    for column in ("bias", "rmse", "coverage", "interval_above", "bias_theory", "variance_theory"):
        assert_allclose(by_row(there, column), by_row(here, column), atol=2e-3, err_msg=column)
    assert there.rows[0]["coverage"] > 0.85


def test_the_quantiles_of_an_angle_are_angles():
    here, there = (th.study(th.von_mises(at, 3), 10, 30, quantiles=0.9, intervals=0) for at in (0, 3.1))
    assert_allclose(by_row(there, "bias"), by_row(here, "bias"), atol=2e-3)


@pytest.mark.parametrize("truth", [th.gamma(2, 3), th.uniform(1, 3), th.normal(0, 2), th.geometric(0.8)], ids=repr)
def test_the_rows_are_those_of_separate_fits(truth):
    study, x = th.study(truth, 5, 200, intervals=0, seed=1), truth.sample(1000, seed=1)
    for row in study.rows[:2]:
        with warnings.catch_warnings(action="ignore"):
            fits = th.fit(x, truth.family, by=np.arange(1000) // 5, debias=row["estimator"] == "debiased")
        assert row["mean"] == pytest.approx(fits.params[row["quantity"]].mean())
        assert row["uncorrected"] == np.mean(["not corrected" in fits[key].message for key in range(200)])


def test_it_says_what_it_left_out():
    study = th.study(th.uniform(0, 2), 10, 20, intervals=0, censoring=th.uniform(0, 5))
    assert study.notes[0].startswith("There are no debiased rows: debias needs")
    assert "Coverage" not in repr(study)
    study = th.study(th.weibull(2, 1), 5, 100, censoring=0.5, method="wald")
    row = study.rows[1]
    assert row["no_interval"] == pytest.approx(row["failed"]) == pytest.approx(np.exp(-5 / 4), abs=0.12)
    assert row["uncorrected"] > 0 and len(study.notes) == 3 and study.page().notes[1:] == study.notes
    assert f"{100 * row['uncorrected']:.3g}% of the estimates could not be corrected" in study.notes[1]


def test_labels_keep_their_order_even_if_never_drawn():
    study = th.study(th.categorical({"c": 0.3, "a": 0.0, "b": 0.7}), 10, 2000)
    assert study.columns()["quantity"][::2] == ["p[c]", "p[a]", "p[b]"]
    assert_allclose(by_row(study, "mean")[::2], [0.3, 0, 0.7], atol=0.01)
    assert_allclose(by_row(study, "variance")[::2], [0.021, 0, 0.021], rtol=0.1)
    assert by_row(study, "coverage").min() > 0.95


@pytest.mark.parametrize(
    "options",
    [
        {"level": 7},
        {"method": "best"},
        {"intervals": -1},
        {"quantiles": 2},
        {"censoring": "late"},
        {"censoring": np.nan},
        {"censoring": [1, 2]},
        {"censoring": th.uniform(0, [1, 2])},
    ],
    ids=repr,
)
def test_bad_input_is_refused_even_without_intervals(options):
    with pytest.raises(th.DataError):
        th.study(th.gamma(2, 3), 10, 10, **{"intervals": 0} | options)
