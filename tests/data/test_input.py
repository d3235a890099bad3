import decimal
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import thetahat as th

VALUES = [3.0, 1.0, 4.0, 1.5, 9.0, 2.5]
SITES = ["b", "a", "b", "a", "b", "a"]


@pytest.mark.parametrize(
    "wrap",
    [
        list,
        tuple,
        np.array,
        pd.Series,
        pl.Series,
        pa.array,
        lambda v: pa.chunked_array([v[:2], v[2:]]),
        lambda v: {"x": v},
        lambda v: np.array(v)[:, None],
        lambda v: pd.Series(v, dtype="Float64"),
        lambda v: [decimal.Decimal(x) for x in v],
        lambda v: pl.LazyFrame({"x": v}),
        lambda v: np.array(v, ">f8"),
    ],
)
def test_containers(wrap):
    assert th.fit(wrap(VALUES), "gamma").params == th.fit(VALUES, th.gamma).params


@pytest.mark.parametrize(
    "table",
    [
        dict,
        pd.DataFrame,
        pl.DataFrame,
        pa.table,
        lambda c: pd.DataFrame(c).astype({"site": "category"}),
        lambda c: pl.DataFrame(c).cast({"site": pl.Categorical}),
    ],
)
def test_tables_and_groups(table):
    fits = th.fit(table({"site": SITES, "x": VALUES}), by="site")
    assert fits.keys() == ["a", "b"] and fits.n.tolist() == [3, 3]
    assert_allclose(fits.params["mean"], [5 / 3, 16 / 3])
    assert fits["b"].params["sd"] == pytest.approx(np.std(VALUES[::2]))
    assert_allclose(fits.distribution({"site": ["b", "b", "a"]}).mean(), [16 / 3, 16 / 3, 5 / 3])


@pytest.mark.parametrize("dtype", ["float32", "float16", "int16", "uint8", "uint64"])
@pytest.mark.parametrize("family", ["normal", "weibull", "gamma", "negative_binomial"])
def test_narrow_types_lose_nothing(dtype, family, compiled):
    x = np.random.default_rng(0).integers(100, 255, 40_000).astype(dtype)
    with compiled():
        narrow, wide = th.fit(x, family, weights=x), th.fit(x.astype(float), family, weights=x.astype(float))
    assert narrow.params == pytest.approx(wide.params, rel=1e-12) and narrow.n == wide.n


@pytest.mark.parametrize(
    ("data", "arguments", "words"),
    [
        ([], {}, "no rows"),
        ({"x": [1, np.nan, 2]}, {}, "Column 'x', row 1: the value is missing"),
        ({"x": [1, None, 2]}, {"family": "gamma"}, "row 1: the value is missing"),
        (np.ma.array([1, 2, 3], mask=[0, 1, 0]), {}, "row 1: the value is missing"),
        ({"x": [1, 2, np.inf]}, {}, "row 2: the value inf must be a finite number"),
        ({"x": [1, 2, np.inf]}, {"missing": "drop"}, "row 2: the value inf"),
        (
            {"x": [np.nan, 2, -3]},
            {"family": "gamma", "missing": "drop"},
            "row 2: the value -3 must be .* greater than 0",
        ),
        ({"x": [1, 2.5]}, {"family": "poisson"}, "row 1: the value 2.5 must be a whole number"),
        ({"x": [0, 2]}, {"family": "bernoulli"}, "row 1: the value 2 .* at most 1"),
        ({"x": [1, 7]}, {"family": "binomial", "trials": 5}, "row 1: the value 7 must be at most the number of trials"),
        ({"x": [1, "two"]}, {}, "row 1: 'two' is not a number"),
        ({"x": [1, 2], "w": [1, -1]}, {"weights": "w"}, "Column 'w', row 1: the value -1 must be"),
        ([1, 2], {"weights": [0, 0]}, "no rows left"),
        ([1, 2], {"weights": [1]}, "weights has 1 values"),
        ({"flow": [1, 2]}, {"y": "flwo"}, "Did you mean 'flow'"),
        ({"a": [1, 2], "b": [1, 2]}, {}, "choose with y among 'a', 'b'"),
        ({"a": [1, 2], "b": [1]}, {}, "differ in length"),
        ({"x": [1, 2], "g": ["a", None]}, {"by": "g"}, "Column 'g', row 1: the value is missing"),
        ([[1, 2], [np.nan, 3]], {"family": "multivariate_normal"}, "Column 0, row 1: the value is missing"),
        ([1, 2], {"family": "wiebull"}, "Did you mean 'weibull'"),
        ([1, 2], {"fixed": {"sigma": 1}}, "Unknown parameter"),
        ([1, 2], {"fixed": {"sd": -1}}, "greater than 0"),
        ([1, 2], {"family": "binomial"}, "needs trials"),
        ([1, 2], {"trials": 3}, "trials has no meaning"),
        ([1, 2], {"exposure": [1, 1]}, "exposure has no meaning"),
        ([1, 2], {"missing": "use"}, "is for multivariate_normal"),
        ([1, 2], {"event": [1, 2]}, "row 1: the value 2 .* for an event"),
        ([1, 2], {"upper": [1, 1]}, "row 1: the value 1 must be at least"),
        ([1, 2], {"truncate": (1.5, None)}, "row 0: the value 1 must be at least the low end"),
        ([1, 2], {"truncate": (None, 2), "event": [1, 0]}, "row 1: .* below it if censored"),
        ([0, 2], {"family": "weibull", "event": [1, 0]}, "row 0: the value 0 must be"),
        ([1, 2], {"family": "von_mises", "event": [1, 0]}, "no meaning for von_mises"),
    ],
)
def test_bad_input_is_named(data, arguments, words):
    with pytest.raises(th.DataError, match=words):
        th.fit(data, **arguments)


def test_dropped_rows_are_counted():
    fit = th.fit({"x": [1, np.nan, 2, 4], "w": [1, 1, None, 1]}, weights="w", missing="drop")
    assert (fit.n, fit.dropped, fit.params["mean"]) == (2, 2, 2.5) and "missing values: 2" in repr(fit)


@pytest.mark.parametrize("family", ["normal", "gamma"])
def test_bad_groups_stop_no_others_and_give_one_warning(family):
    table = {"x": [1, 2, 4, 5, 5, 7, np.nan], "g": [*"aaabbcd"]}
    with pytest.warns(th.FitWarning, match="1 converged, 3 no_maximum") as caught:
        fits = th.fit(table, family, by="g", missing="drop")
    assert len(caught) == 1 and fits.n.tolist() == [3, 2, 1, 0]
    assert_allclose(fits.distribution().mean(), [7 / 3, np.nan, np.nan, np.nan])
    with pytest.raises(th.DataError, match="no_maximum"):
        fits["b"].quantile(0.5)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from([-5, 0, 3, 10**12]), st.sampled_from("xy"), st.integers(-99, 99)), min_size=1)
)
def test_groups_equal_pandas(rows):
    table = pd.DataFrame(rows, columns=["a", "b", "x"])
    fits, expected = th.fit(table, by=["a", "b"], fixed={"sd": 1}), table.groupby(["a", "b"]).x.mean()
    assert fits.keys() == list(expected.index)
    assert_allclose(fits.params["mean"], expected, atol=1e-12)


def test_many_shuffled_groups(compiled):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"g": rng.integers(0, 900, 300_000), "x": rng.gamma(2, size=300_000)})
    with compiled():
        assert_allclose(th.fit(table, "exponential", by="g").params["scale"], table.groupby("g").x.mean(), rtol=1e-12)


def test_censored_data_from_scipy():
    data = stats.CensoredData(uncensored=VALUES, left=[2], right=[5, 6], interval=[[1, 3]])
    shape, _, scale = stats.weibull_min.fit(data, floc=0)
    assert th.fit(data, "weibull").params == pytest.approx({"shape": shape, "scale": scale}, rel=1e-4)


def test_exposure_multiplies_the_mean():
    fit = th.fit({"claims": [1, 0, 5], "years": [1, 0.5, 2.5]}, "poisson", exposure="years")
    assert fit.params["mean"] == pytest.approx(1.5)
    assert_allclose(fit.distribution({"years": [2, 4]}).mean(), [3, 6])
    with pytest.raises(th.DataError, match="years"):
        fit.distribution({"age": [1]})


@pytest.mark.parametrize("family", ["normal", "gamma", "weibull", "student_t", "poisson", "multivariate_normal"])
def test_a_plain_fit_adds_a_tenth_at_most_and_leaves_the_data_alone(family, compiled):
    x = np.random.default_rng(0).negative_binomial(5, 0.3, 4_000_000) + 1.0
    x = x.reshape(-1, 10) if family.startswith("multi") else x
    x.flags.writeable = False
    with compiled():
        th.fit(x, family)
        tracemalloc.start()
        th.fit(x, family)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10


def test_keys_keep_their_type():
    ids = pd.Series([2**53, 2**53, 2**53 + 1, 2**53 + 1, None], dtype="Int64")
    for keys in (ids, pl.Series(ids)):
        assert th.fit([1, 2, 3, 4, 5], by=keys, missing="drop").keys() == [2**53, 2**53 + 1]
    days = pd.to_datetime(["2020-01-01", "2021-01-01"] * 3)
    assert th.fit(VALUES, by=days.to_numpy())[days[1]].n == 3


def test_numbers_in_a_file_are_found_as_numbers(tmp_path):
    (tmp_path / "k.csv").write_text("g,c\n1,1\n1,2\n1,2\n1,10\n")
    assert_allclose(
        th.fit(tmp_path / "k.csv", "categorical", by="g")[1].distribution().pdf([1, 2, 10]), [0.25, 0.5, 0.25]
    )


def test_a_series_in_another_order_is_refused():
    table = pd.DataFrame({"x": VALUES, "w": range(6)})
    with pytest.raises(th.DataError, match="another order"):
        th.fit(table.sort_values("x"), y="x", weights=table.w)


def test_a_constant_dirichlet():
    with pytest.warns(th.FitWarning, match="rows are equal"):
        assert th.fit([[0.2, 0.8]] * 3, "dirichlet").status == "no_maximum"


def test_many_groups_of_integers_fit_as_their_floats_do():
    rng = np.random.default_rng(0)
    by = np.repeat(np.arange(8000), rng.integers(3, 30, 8000))
    counts = rng.poisson(rng.gamma(1.5, 3, 8000)[by]).astype(np.int16) + 1
    ours, floats = (th.fit(x, "poisson", by=by) for x in (counts, counts.astype(float)))
    assert np.array_equal(ours.loglik, floats.loglik)
    assert ours.params["mean"] == pytest.approx(np.bincount(by, counts) / np.bincount(by))
