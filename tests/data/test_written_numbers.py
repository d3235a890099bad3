"""Currencies, percentages, limits and codes for missing values, from every source of data."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import thetahat as th
from thetahat.data import table as tables
from thetahat.data.files import text
from thetahat.data.memory import as_table
from thetahat.models.streaming import posing

SOURCES = ["csv", "streamed csv", "sheet", "parquet", "pandas", "polars"]
FILES = SOURCES[:4]


@pytest.fixture(params=SOURCES)
def source(request, tmp_path, monkeypatch):
    """Puts columns into one kind of source."""

    def make(columns, **options):
        frame, path = pd.DataFrame(columns), tmp_path / "data.xlsx"
        if request.param == "pandas":
            return frame
        if request.param == "polars":
            return pl.DataFrame(columns)
        if request.param == "sheet":
            frame.to_excel(path, index=False)
        elif request.param == "parquet":
            frame.to_parquet(path)
        else:
            frame.to_csv(path, index=False)
        if request.param == "streamed csv":
            monkeypatch.setattr(text, "ARROW_BYTES", 0)
            monkeypatch.setattr(posing, "MOST_CELLS", 1)
            monkeypatch.setattr(tables, "BLOCK_CELLS", 24)
        return th.open_file(path, **options)

    return make


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$950", "$1,200", "-$30", "$-7"], [950, 1200, -30, -7]),
        (["$ 1,204.50", "($30.00)", "$ (7.25)", "$ -"], [1204.5, -30, -7.25, 0]),
        (["1.204,50 €", "30,00 €", "-7,25 €", "0"], [1204.5, 30, -7.25, 0]),
        (["£1,204.50", "30", "7.25-", "(1,000.00)"], [1204.5, 30, -7.25, -1000]),
        (["USD 12.5", "USD 3", "USD -1", "USD 8"], [12.5, 3, -1, 8]),
        (["$1.2M", "$300K", "$5", "($2k)"], [1.2e6, 3e5, 5, -2000]),
        (["12.5%", "3 %", "-1%", "0"], [0.125, 0.03, -0.01, 0]),
    ],
)
def test_formatted_numbers_are_numbers(source, cells, values):
    y = [1.0, 4, 2, 9]
    fit = th.fit(source({"x": cells, "y": y}), formula="y ~ x")
    assert_allclose([fit.params["mean:x"], fit.params["mean:Intercept"]], np.polyfit(values, y, 1))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["$5", "€6", "$7"], "'€6' is not in the unit of"),
        (["5%", "6", "7%"], "'6' is not in the unit of '5%'"),
        (["$5", "ask", "$7"], "'ask'"),
        (["<0.5", "0.8", "1.9"], "'<0.5' is a limit"),
    ],
)
def test_covariates_that_are_not_all_numbers(source, cells, message):
    with pytest.raises(th.DataError, match=message):
        th.fit(source({"x": cells, "y": [1.0, 4, 2]}), formula="y ~ x")


@pytest.mark.parametrize(
    "labels", [["<18", "18-64", ">64"], ["$", "$$", "$$$"], ["(1)", "(2)", "(3)"], ["5 mg", "10 mg", "20 mg"]]
)
def test_labels_that_resemble_formatted_numbers(source, labels):
    assert not as_table(source({"x": labels * 2, "y": [1.5] * 6})).is_numeric("x")


def test_measurements_with_a_unit_are_no_category(tmp_path):
    (path := tmp_path / "a.csv").write_text("x,y\n" + "".join(f"{k}.5 kg,{k % 7}\n" for k in range(20)))
    with pytest.raises(th.DataError, match=r"line 2: '0\.5 kg'"):
        th.fit(path, formula="y ~ x")


def test_digits_that_a_frame_types_as_text_stay_labels():
    assert not as_table(pd.DataFrame({"zip": ["01234", "90210"]})).is_numeric("zip")


@pytest.mark.parametrize("is_streamed", [False, True])
def test_files_in_different_currencies(tmp_path, monkeypatch, is_streamed):
    monkeypatch.setattr(posing, "MOST_CELLS", 1 if is_streamed else 10**6)
    for name, sign in [("a", "$"), ("b", "€")]:
        (tmp_path / f"{name}.csv").write_text(f"y\n{sign}5\n{sign}7\n", "utf-8")
    with pytest.raises(th.DataError, match=r"\$ in .*a.csv but € in .*b.csv"):
        th.fit(tmp_path / "*.csv")


def test_limits_in_a_response_are_censored(source):
    exact = np.round(np.random.default_rng(0).uniform(0.6, 5, 30), 2)
    cells = [*map(str, exact), "<0.5", "< 0.5", "≤1", ">6"]

    def loss(point):
        model = stats.lognorm(np.exp(point[1]), scale=np.exp(point[0]))
        return -(model.logpdf(exact).sum() + model.logcdf([0.5, 0.5, 1]).sum() + model.logsf(6))

    best = optimize.minimize(loss, [0, 0], method="BFGS").x
    data = source({"lead": cells, "day": list(range(len(cells)))})
    assert_allclose([*th.fit(data, "lognormal", y="lead").params.values()], [best[0], np.exp(best[1])], rtol=1e-5)


def test_a_strict_limit_of_a_count_is_left_out():
    fit = th.fit(["<5", "7", "6", ">8", "<=5"], "poisson")
    mean = fit.params["mean"]
    loglik = stats.poisson.logcdf([4, 5], mean).sum() + stats.poisson.logpmf([7, 6], mean).sum()
    assert fit.loglik == pytest.approx(loglik + stats.poisson.logsf(8, mean))


def test_an_update_keeps_limits():
    cells = ["<0.5", "0.8", "1.9", "1.1", ">3", "0.7", "<0.6", "2.2"]
    updated = th.fit(cells[:4], "lognormal").update(cells[4:6]).update(cells[6:])
    assert updated.params == pytest.approx(th.fit(cells, "lognormal").params)


CODED = {
    "-9999": [11.2, -9999, 12.9, 10.4],
    "-999.9": [-3.5, 2.5, -999.9, 7.0],
    "-999": [0, 52000, 31000, -999, 180000, -999, 4000],
    "999": [34, 71, 18, 45, 999, 52],
    "99": [1, 5, 99, 3, 2, 99, 4],
    "9999.9": [1012.5, 1009.1, 9999.9, 1020.3, 998.7, 1003.0],
}


@pytest.mark.parametrize("code", CODED)
def test_codes_for_missing_values_are_refused(source, code):
    with pytest.raises(th.DataError, match=f"{code} lies apart"):
        th.fit(source({"y": [float(value) for value in CODED[code]]}))


@pytest.mark.parametrize(
    "values",
    [
        [-9999, -5200, 3100, -800, 7400, 120],  # balances
        [999, 999, 450, 720, 310, 880, 640],
        [9, 19, 29, 9, 19, 999, 999],  # prices
        [0, 99, 0, 99, 0, 0, 0],
        [-99, -71, -64, -80, -77, -69],  # signal strengths
        [3, 1, 4, 1, 5, 99],
        [1200, 3400, -999, 5600, 800, 150],
    ],
)
def test_honest_nines_are_data(source, values):
    assert th.fit(source({"y": values})).params["mean"] == pytest.approx(np.mean(values))


@pytest.mark.parametrize("source", FILES, indirect=True)
def test_na(source):
    columns = {"y": [11.5, -999.9, 12.5, 99], "x": ["1", "?", "?", "?"], "g": ["a", "?", "b", "a"]}
    table = source(columns, na=[-999.9, "?"])
    assert_array_equal(table.numbers("y"), [11.5, np.nan, 12.5, 99])
    assert_array_equal(table.numbers("x"), [1, np.nan, np.nan, np.nan])
    assert table.labels("g")[0].tolist() == [0, -1, 1, 0]
    assert_array_equal(source(columns, na={"Y": 99}).numbers("y"), [11.5, -999.9, 12.5, np.nan])
    assert_array_equal(source(columns, na=[]).numbers("y"), columns["y"])
    with pytest.raises(th.DataError, match=r"-999\.9 lies apart"):
        source(columns, na="?").numbers("y")
    with pytest.raises(th.DataError, match="Unknown column"):
        source(columns, na={"z": []})


def test_codes_in_single_precision(tmp_path):
    pd.DataFrame({"y": np.float32([1.5, -999.9, 2.5])}).to_parquet(path := tmp_path / "a.parquet")
    with pytest.raises(th.DataError, match=r"--na=-999\.9,"):
        th.fit(path)
    assert th.fit(th.open_file(path, na=-999.9), missing="drop").params["mean"] == 2


def test_arrays_are_taken_as_they_are():
    assert th.fit({"y": np.array([1.0, 2, -9999])}).params["mean"] == pytest.approx(-3332)
