"""Transforms that learn from weighted rows, and the log-likelihood of a transformed response."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import thetahat as th
from thetahat.models.streaming import subsample

rng = np.random.default_rng(3)
TABLE = pd.DataFrame({"x": rng.uniform(0, 5, 120), "g": rng.choice([*"ab"], 120), "seen": 1 * (rng.random(120) < 0.7)})
TABLE["t"] = np.exp(1 + np.sin(TABLE.x) + rng.normal(0, 0.3, 120))
TABLE["w"] = np.where(TABLE.x < 1, 9, rng.integers(0, 3, 120))
REPEATED = TABLE.loc[TABLE.index.repeat(TABLE.w)]
TRANSFORMS = [
    "center(x)",
    "scale(x)",
    "standardize(log1p(x)):g",
    "poly(x, 3)",
    "bs(x, df=6)",
    "bs(scale(x), df=4, degree=2)",
    "0 + cr(x, df=4)",
    "cc(x, df=4, constraints='center')",
]


@pytest.fixture
def streamed(monkeypatch):
    monkeypatch.setattr(subsample, "SUBSAMPLE", 60)
    return dd.from_pandas(TABLE, npartitions=2)


def values(fit):
    return np.array(list(fit.params.values()))


@pytest.mark.parametrize("formula", [*(f"t ~ {right}" for right in TRANSFORMS), "scale(t) ~ x"])
def test_a_weight_teaches_what_repeated_rows_do(formula):
    for by in (None, "seen"):
        weighted, repeated = (
            th.fit(TABLE, formula=formula, weights="w", by=by),
            th.fit(REPEATED, formula=formula, by=by),
        )
        assert_allclose(values(weighted), values(repeated), rtol=1e-8, atol=1e-12)
        assert_allclose(weighted.loglik, repeated.loglik)


def test_a_stream_learns_by_weight_too(streamed):
    for right in ("scale(x)", "poly(x, 2)", "bs(x, df=5)", "cr(x, df=4, constraints='center')"):
        fit = th.fit(streamed, formula=f"t ~ {right}", weights="w")
        assert not fit.problem.sample.source.is_in_memory
        assert_allclose(values(fit), values(th.fit(REPEATED, formula=f"t ~ {right}")), rtol=1e-8)


def test_weights_that_add_up_to_one_still_place_knots():
    shares = TABLE.w / TABLE.w.sum()
    small, large = (
        th.fit(TABLE, formula="t ~ bs(x, df=5) + scale(seen)", weights=w) for w in (shares, 1000.5 * shares)
    )
    assert small.status == "converged"
    assert_allclose(values(small), values(large), rtol=1e-8)


@pytest.mark.parametrize(
    "options", [{}, {"weights": "w"}, {"event": "seen"}, {"by": "g", "event": "seen", "weights": "w"}]
)
@pytest.mark.parametrize("response", ["log(t)", "log10(t)", "I(3 - 2 * log(t))"])
def test_a_normal_logarithm_has_the_lognormals_likelihood(response, options):
    if "event" in options and response.startswith("I"):
        response = "I(3 + 2 * log(t))"  # a falling transform would turn the censoring round
    logged = th.fit(TABLE, formula=f"{response} ~ x", **options)
    plain = th.fit(TABLE, "lognormal", formula="t ~ x", **options)
    assert_allclose([logged.loglik, logged.aic, logged.bic], [plain.loglik, plain.aic, plain.bic])


@pytest.mark.parametrize(("response", "power"), [("sqrt(t)", 0.5), ("I(1/t)", -1), ("square(t)", 2), ("scale(t)", 1)])
def test_a_power_has_box_and_coxs_likelihood(response, power):
    constant = len(TABLE) / 2 * np.log(2 * np.pi * np.e)  # which SciPy leaves out
    assert_allclose(th.fit(TABLE, formula=f"{response} ~ 1").loglik, stats.boxcox_llf(power, TABLE.t) - constant)


def test_the_jacobian_is_streamed_saved_and_updated(streamed, tmp_path):
    arguments = {"formula": "log(t) ~ x", "weights": "w", "by": "g"}
    expected = th.fit(TABLE, "lognormal", **arguments | {"formula": "t ~ x"}).loglik
    first = th.fit(TABLE[:70], **arguments)
    first.save(tmp_path / "fit.json")
    loaded = th.load(tmp_path / "fit.json")
    assert_allclose(loaded.loglik, first.loglik)
    for fit in (th.fit(streamed, **arguments), first.update(TABLE[70:]), loaded.update(TABLE[70:])):
        assert_allclose(fit.loglik, expected)


@pytest.mark.parametrize("response", ["abs(t - 3)", "floor(t)", "sqrt(w)"])
def test_without_a_jacobian_the_printout_says_whose_likelihood_it_is(response):
    fit = th.fit(TABLE, formula=f"{response} ~ x")
    made = TABLE.assign(made=TABLE.eval(response))
    assert_allclose(fit.loglik, th.fit(made, formula="made ~ x").loglik)
    assert "cannot be compared" in str(fit)
