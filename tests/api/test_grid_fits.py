"""`dim`: each cell of an xarray grid has the fit that it would have alone."""

import numpy as np
import pytest
import xarray as xr

import thetahat as th


@pytest.fixture(params=["memory", "dask"])
def grid(request):
    values = th.gumbel(30, 5).sample((3, 40, 4), seed=0)
    values[0, :, :2] = np.nan  # on Dask, a whole tile
    coords = {"lat": [50, 51, 52], "lon": [*"abcd"], "year": ("time", 2000 + np.arange(40))}
    array = xr.DataArray(values, dims=["lat", "time", "lon"], coords=coords, name="flow")
    return array.chunk(lat=1, time=15, lon=2) if request.param == "dask" else array


def test_answers_are_on_the_coordinates(grid):
    cells, here = th.fit(grid, "gumbel", dim="time"), {"lat": 52, "lon": "b"}
    alone = th.fit(grid.sel(here).values, "gumbel")
    assert cells.status.dims == ("lat", "lon")
    assert cells.message == "Of 12 cells: 10 converged, 2 no_data."
    assert cells.to_dataset()["se(loc)"].sel(here).item() == pytest.approx(alone.se["loc"], rel=1e-4)
    assert cells.sel(**here).params == pytest.approx(alone.params)
    levels = cells.return_level([10, 100])
    assert levels.sel(here | {"years": 100}).item() == pytest.approx(alone.quantile(0.99))
    assert levels.isnull().sum() == 4
    assert [end.sel(here).item() for end in cells.interval("scale")] == pytest.approx([*alone.interval("scale")], 1e-4)


def test_a_trend_is_asked_about_one_year(grid):
    cells = th.fit(grid.to_dataset(), "gumbel", dim="time", formula="flow ~ year", weights=1 + np.arange(40) % 2)
    table = {"flow": grid[1, :, 3].values, "year": grid.year.values}
    alone = th.fit(table, "gumbel", formula="flow ~ year", weights=1 + np.arange(40) % 2)
    assert cells.quantile(0.9, {"year": 2050})[1, 3].item() == pytest.approx(alone.quantile(0.9, {"year": 2050}).item())
    with pytest.raises(th.DataError, match="needs the row"):
        cells.quantile(0.9)


def test_a_failed_cell_warns_and_leaves_the_others(grid):
    limits = xr.DataArray([25.0, 25.0, 1e3], coords={"lat": grid.lat})
    with pytest.warns(th.FitWarning, match="4 no_maximum"):
        cells = th.fit(grid, "generalized_pareto", dim="time", threshold=limits, fixed={"shape": 0})
    values = grid[1, :, 0].values
    assert cells.params["scale"][1, 0].item() == pytest.approx(values[values > 25].mean() - 25)
    assert cells.quantile([0.9, 0.99])[2].isnull().all()


def test_a_gap_is_named_by_its_coordinates(grid):
    gappy = grid.where(~((grid.lat == 51) & (grid.lon == "c") & (grid.year == 2007)))
    with pytest.raises(th.DataError, match="lat=51, lon=c, time=7"):
        th.fit(gappy, dim="time")
    assert th.fit(gappy, dim="time", missing="drop").n[1].values.tolist() == [40, 40, 39, 40]


def test_refusals(grid):
    elsewhere = xr.DataArray([1.0, 2.0, 3.0], coords={"lat": [1, 2, 3]})
    for words, call in {
        "dim=": lambda: th.fit(grid.compute()),
        "dimension": lambda: th.fit(grid, dim="day"),
        "use by": lambda: th.fit(grid.values, dim="time"),
        "by has no meaning": lambda: th.fit(grid, dim="time", by="year"),
        "not on the coordinates": lambda: th.fit(grid, dim="time", weights=elsewhere),
        "every cell is missing": lambda: th.fit(grid * np.nan, dim="time"),
        "dim is for fit": lambda: th.compare(grid, dim="time"),
    }.items():
        with pytest.raises(th.DataError, match=words):
            call()
