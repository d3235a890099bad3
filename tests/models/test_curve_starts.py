"""A curve's fit does not depend on a good start."""

import numpy as np
import pytest
from scipy import optimize

import thetahat as th

TIMES = np.linspace(0, 50, 40)
CURVES = [
    ("top * x / (x + k)", np.repeat([0.5, 1, 2, 4, 8, 16], 3), {"top": 200, "k": 3}, 8),
    ("c + a * exp(-x / tau)", 100 * TIMES, {"c": 20, "a": 60, "tau": 900}, 2),
    ("top / (1 + exp(-r * (x - mid)))", np.arange(1990.0, 2021), {"top": 3000, "r": 0.4, "mid": 2006}, 60),
    ("b + a / (1 + (half / x) ** h)", np.logspace(-9, -4, 22), {"b": 10, "a": 90, "half": 2e-7, "h": 1.3}, 3),
    ("b + a * exp(-((x - m) / s) ** 2)", np.linspace(400, 700, 80), {"b": 3, "a": 20, "m": 530, "s": 20}, 1),
]


@pytest.mark.parametrize(("curve", "x", "truth", "sd"), CURVES, ids=[each[0] for each in CURVES])
def test_a_start_of_ones_finds_what_scipy_does_from_the_truth(curve, x, truth, sd):
    def mean(coefficients):
        return eval(curve, {"exp": np.exp, "x": x} | dict(zip(truth, coefficients, strict=True)))

    true = np.array([*truth.values()], float)
    y = mean(true) + np.random.default_rng(0).normal(0, sd, len(x))
    theirs = optimize.least_squares(lambda factors: mean(factors * true) - y, np.ones(len(true)), ftol=1e-12)
    ours = th.fit({"x": x, "y": y}, formula=f"y ~ {curve}", start=dict.fromkeys(truth, 1))
    assert ours.status == "converged"
    assert ours.mse == pytest.approx(np.mean(theirs.fun**2), rel=1e-7)


def test_each_group_of_counts_finds_its_own_curve():
    rng, x, g = np.random.default_rng(1), np.tile(100 * TIMES, 2), np.repeat([0, 1], 40)
    table = {"x": x, "g": g, "k": rng.poisson(3 + 400 * np.exp(-x / np.array([200, 1500])[g]))}
    poor, good = (
        th.fit(table, "poisson", formula="k ~ c + a * exp(-x / tau)", start=start, by="g")
        for start in ({"c": 1, "a": 1, "tau": 0.01}, {"c": 3, "a": 400, "tau": 500})
    )
    assert poor.params["tau"] == pytest.approx(good.params["tau"])
    assert poor.se["tau"] == pytest.approx(good.se["tau"], rel=1e-5)
    assert np.array(poor.interval("tau")[:2]) == pytest.approx(np.array(good.interval("tau")[:2]), rel=1e-3)


def test_among_equal_fits_the_start_chooses():
    y = 20 * np.exp(-(((TIMES - 20) / 6) ** 2)) + np.random.default_rng(2).normal(0, 1, 40)
    for width in (2, -2):
        fit = th.fit(
            {"x": TIMES, "y": y}, formula="y ~ a * exp(-((x - m) / s) ** 2)", start={"a": 3, "m": 21, "s": width}
        )
        assert np.sign(fit.params["s"]) == np.sign(width)
