"""One table gives one answer, whichever library holds it and however its columns are typed."""

from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import thetahat as th
from thetahat.models.streaming import posing

K = np.arange(24) % 3
Y = K**2 + np.sin(np.arange(24))
DECIMALS = [Decimal(int(k)) for k in K]
MEANS = [Y[k::3].mean() for k in range(3)]

NUMBERS = {
    "sparse": lambda: pd.DataFrame({"y": Y, "k": pd.arrays.SparseArray(K * 1.0)}),
    "long": lambda: pd.DataFrame({"y": Y.astype(np.longdouble), "k": K.astype(np.longdouble)}),
    "big-endian frame": lambda: pd.DataFrame({"y": Y.astype(">f8"), "k": K.astype(">i4")}),
    "big-endian arrays": lambda: {"y": Y.astype(">f8"), "k": K.astype(">f4")},
    "Int128": lambda: pl.DataFrame({"y": Y, "k": K}).cast({"k": pl.Int128}),
    "decimal256": lambda: pa.table({"y": Y, "k": pa.array(DECIMALS, pa.decimal256(50, 2))}),
    "Decimals on Dask": lambda: dd.from_pandas(pd.DataFrame({"y": Y, "k": DECIMALS}), 2),
    "records": lambda: [{"y": y, "k": k} for y, k in zip(Y, K, strict=True)],
}


@pytest.mark.parametrize("make", NUMBERS.values(), ids=NUMBERS)
def test_types_of_numbers(make):
    assert th.fit(make(), formula="y ~ k").params["mean:k"] == pytest.approx(np.polyfit(K, Y, 1)[0])
    assert_allclose(th.fit(make(), y="y", by="k").params["mean"], MEANS)


@pytest.mark.parametrize(
    "labels",
    [
        pa.array(K + 10**12 + 1, pa.time64("ns")),
        pa.array(K + 10**18, pa.timestamp("ns")),
        pa.array(K + 8, pa.duration("ns")),
        pa.array(K + 8, pa.duration("s")),
        pa.array(1698537600 + 3600 * K, pa.timestamp("s", "Europe/Paris")),  # the clocks go back
        pa.array([10**18 + each for each in DECIMALS]),
        pa.DictionaryArray.from_arrays(K.astype("int8"), ["low", "mid", "high"], ordered=True),
    ],
    ids=lambda labels: str(labels.type),
)
@pytest.mark.parametrize("source", ["arrow", "polars", "parquet", "streamed"])
def test_types_of_labels(tmp_path, monkeypatch, labels, source):
    data = pa.table({"y": Y, "g": labels})
    if source == "polars":
        data = pl.from_arrow(data).cast(
            {"g": pl.Enum(labels.dictionary.to_pylist())} if hasattr(labels, "dictionary") else {}
        )
    elif source != "arrow":
        pq.write_table(data, data := tmp_path / "a.parquet", row_group_size=2)
        monkeypatch.setattr(posing, "MOST_CELLS", 1 if source == "streamed" else 10**6)
    assert_allclose(th.fit(data, y="y", by="g").params["mean"], MEANS)


def test_a_category_keeps_its_order_through_parquet(tmp_path):
    frame = pd.DataFrame({"y": Y, "g": pd.Categorical.from_codes(K, ["low", "mid", "high"])})
    for part, rows in enumerate([frame[K == 2], frame[K < 2]]):
        rows.to_parquet(tmp_path / f"{part}.parquet")
    assert th.fit(tmp_path, formula="y ~ g").params == pytest.approx(th.fit(frame, formula="y ~ g").params)


def test_folders_that_are_numbers(tmp_path):
    frame = pd.DataFrame({"y": Y, "year": 2020 + K})
    (folder := tmp_path / "run=7" / "data").mkdir(parents=True)
    frame.to_parquet(folder, partition_cols=["year"])
    for path in (folder, folder / "*" / "*"):
        assert th.open_file(path).names == ["y", "year"]
        assert th.fit(path, formula="y ~ .").params["mean:year"] == pytest.approx(np.polyfit(K, Y, 1)[0])


def test_xarray():
    xarray = pytest.importorskip("xarray")
    assert th.fit(xarray.DataArray(Y)).params["mean"] == pytest.approx(Y.mean())
    dataset = xarray.Dataset({"y": ("row", Y), "k": ("row", K)})
    assert_allclose(th.fit(dataset, y="y", by="k").params["mean"], MEANS)


def test_quantities_with_units_are_refused():
    quantity = pytest.importorskip("pint").Quantity(Y, "metre")
    for data in (quantity, {"y": quantity}):
        with pytest.raises(th.DataError, match="one unit"):
            th.fit(data)


def test_series_must_line_up():
    frame = pd.DataFrame({"y": Y, "k": K})
    shuffled = frame.sort_values("y")
    calls = [
        lambda: th.fit({"y": frame.y, "k": shuffled.k}, formula="y ~ k"),
        lambda: th.fit({"y": frame.y.drop(3), "k": frame.k.drop(7)}, formula="y ~ k"),
        lambda: th.fit({"y": frame.y}, weights=shuffled.k),
        lambda: th.fit(Y, by=frame.k, weights=shuffled.k),
        lambda: th.fit(frame.y, by=shuffled[["k", "y"]]),
    ]
    for call in calls:
        with pytest.raises(th.DataError, match="index"):
            call()


def test_lags_and_new_series_are_paired_by_position():
    y = pd.Series(Y, pd.date_range("2024-01-01", periods=len(Y)))
    for before in (y[:-1], pd.Series(Y[:-1])):
        slope = th.fit({"y": y[1:], "before": before}, formula="y ~ before").params["mean:before"]
        assert slope == pytest.approx(np.polyfit(Y[:-1], Y[1:], 1)[0])


def test_one_new_row():
    frame = pd.DataFrame({"y": Y, "k": K, "g": [*"ab"] * 12})
    fit = th.fit(frame, formula="y ~ k + g")
    expected = fit.distribution(frame[1:2]).mean()
    for row in (frame.iloc[1], list(frame.itertuples())[1], frame.to_records()[1], [{"k": 1, "g": "b"}]):
        assert_allclose(fit.distribution(row).mean(), expected)
