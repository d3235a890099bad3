"""`GridFit`: a fit in each cell of an xarray grid, whose answers come back on the grid's coordinates."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from thetahat.errors import DataError
from thetahat.families.periods import return_probability
from thetahat.report.protocols import USABLE

if TYPE_CHECKING:
    import xarray as xr

    from thetahat.families.family import Family
    from thetahat.report.protocols import Quantity
    from thetahat.results.fit import Fit, Fits
    from thetahat.typing import Bools, Data

NO_DATA = "no_data"  # the status of a cell that is all missing
Window: TypeAlias = tuple[slice, ...]
Arrays: TypeAlias = dict[str, np.ndarray]  # whose first axis is the cells'


class Tile(NamedTuple):
    """The fits of a window of the grid."""

    has_data: Bools  # for each of its cells, flat
    fits: Fits | None  # of those that have


class Tiling(Protocol):
    """What fits the windows of a grid."""

    @property
    def is_lazy(self) -> bool: ...

    def tiles(self) -> list[tuple[Window, object]]: ...

    def tile(self, window: Window) -> Tile: ...


class GridFit:
    """One fit for each cell of a grid, as `th.fit` returns it with `dim`. A cell without an estimate has NaN.

    On Dask the estimates are found at once. Each later question reads and fits the chunks again, so no rows are held.

    Attributes:
        family: The family that was fitted.
        params, se: For each parameter, a DataArray of its estimates or their standard errors.
        status: As `Fit.status`, or "no_data" where a cell is all missing.
        n, loglik, aic, bic: As those of a `Fit`.

    Example:
        >>> import xarray as xr
        >>> rain = xr.DataArray([[1.0, 2.0, 6.0], [2.0, 4.0, 9.0]], dims=["site", "day"], coords={"site": ["a", "b"]})
        >>> th.fit(rain, dim="day").params["mean"].sel(site="b").item()
        5.0
    """

    def __init__(self, tiling: Tiling, family: Family, cells: xr.DataArray) -> None:
        self.family = family
        self._tiling = tiling
        self._tiles = tiling.tiles()
        self._dims, self._shape, self._coords = cells.dims, cells.shape, dict(cells.coords)

        found = self._gathered(_summary)
        self.status, self.n = found.pop("status"), found.pop("n").fillna(0)
        self.loglik, self.aic, self.bic = (found.pop(name) for name in ("loglik", "aic", "bic"))
        names = [name.removeprefix("estimate ") for name in found if name.startswith("estimate ")]
        self.params = {name: found[f"estimate {name}"].rename(name) for name in names}
        self.se = {name: found[f"se {name}"].rename(name) for name in names}

    def _gathered(self, function: Callable[[Fits], Arrays], more: Mapping[str, ArrayLike] | None = None) -> dict:
        """Return the function's arrays on the grid. `more` has the name and the labels of a further axis."""
        import xarray as xr

        windows, tiles = zip(*self._tiles, strict=True)
        answer = partial(_of_tile, function)
        if self._tiling.is_lazy:
            import dask

            answers = dask.compute(*(dask.delayed(answer, pure=False)(tile) for tile in tiles))
        else:
            answers = tuple(map(answer, tiles))
        whole: Arrays = {}
        for window, arrays in zip(windows, answers, strict=True):
            for name, values in arrays.items():
                if name not in whole:
                    whole[name] = _blank((*self._shape, *values.shape[1:]), values)
                part = whole[name][(*window, ...)]
                part[...] = values.reshape(part.shape)
        if not whole:
            raise DataError("The grid has no values: every cell is missing.")

        def on_grid(name: str, values: np.ndarray) -> xr.DataArray:
            extra = [*(more or ["entry"])][: values.ndim - len(self._dims)]
            coords = self._coords | {dim: more[dim] for dim in extra if more}
            return xr.DataArray(values, coords, (*self._dims, *extra), name)

        return {name: on_grid(name, values) for name, values in whole.items()}

    @property
    def has_failures(self) -> bool:
        """Whether a cell has data but no estimate."""
        return not np.isin(self.status, [*USABLE, NO_DATA]).all()

    @property
    def message(self) -> str:
        """How many cells have each status.

        Example:
            >>> import xarray as xr
            >>> th.fit(xr.DataArray([[1.0, 2.0], [np.nan, np.nan]], dims=["site", "day"]), dim="day").message
            'Of 2 cells: 1 converged, 1 no_data.'
        """
        counts = zip(*np.unique(self.status, return_counts=True), strict=True)
        text = f"Of {self.status.size:,} cells: {', '.join(f'{count:,} {status}' for status, count in counts)}."
        return f"{text} For a cell's reason, see sel(...).message." if self.has_failures else text

    def apply(self, function: Callable[[Fits], ArrayLike]) -> xr.DataArray:
        """Return anything that `Fits` gives for each group, for each cell.

        Args:
            function: Takes the `Fits` of some cells, and returns a number or a row of numbers for each.

        Example:
            >>> import xarray as xr
            >>> grid = th.fit(xr.DataArray([[1.0, 3.0], [2.0, 6.0]], dims=["site", "day"]), dim="day")
            >>> grid.apply(lambda fits: fits.distribution().sf(4)).values.round(3).tolist()
            [0.023, 0.5]
        """
        return self._gathered(lambda fits: {"value": np.asarray(function(fits))})["value"]

    def quantile(self, p: float | Sequence[float], rows: Data = None) -> xr.DataArray:
        """Return each cell's quantile.

        Args:
            p: The probability below it. A list adds the dimension "quantile".
            rows: For a regression, the one row at which it is wanted, such as `{"year": 2030}`.

        Example:
            >>> import xarray as xr
            >>> th.fit(xr.DataArray([[1.0, 3.0]], dims=["site", "day"]), dim="day").quantile(0.5).values.tolist()
            [2.0]
        """
        return self._quantiles(p, rows, {"quantile": p}).rename(None)

    def return_level(self, years: float | Sequence[float], per_year: float = 1, rows: Data = None) -> xr.DataArray:
        """Return the level that each cell exceeds once in so many years, on average.

        Args:
            years: The return period. A list adds the dimension "years".
            per_year: How many values a cell has in a year.
            rows: As for `quantile`.

        Example:
            >>> import xarray as xr
            >>> th.fit(xr.DataArray([[1.0, 3.0]], dims=["site", "year"]), dim="year").return_level(2).values.tolist()
            [2.0]
        """
        p = return_probability(years, per_year).tolist()
        return self._quantiles(p, rows, {"years": years}).rename("return_level")

    def _quantiles(self, p: float | Sequence[float], rows: Data, axis: Mapping[str, ArrayLike]) -> xr.DataArray:
        return self._gathered(lambda fits: {"value": np.asarray(fits.quantile(p, _row(fits, rows)))}, axis)["value"]

    def interval(
        self, of: Quantity, level: float = 0.95, side: str = "both", rows: Data = None, method: str | None = None
    ) -> tuple[xr.DataArray, xr.DataArray]:
        """Return the low and the high end of each cell's interval.

        Args:
            of, level, side, method: As for `Fit.interval`.
            rows: As for `quantile`.

        Example:
            >>> import xarray as xr
            >>> low, high = th.fit(xr.DataArray([[1.0, 2.0, 6.0]], dims=["site", "day"]), dim="day").interval("mean")
            >>> round(high.item(), 2)
            9.57
        """

        def ends(fits: Fits) -> Arrays:
            low, high = fits.interval(of, level, side, _row(fits, rows) if callable(of) else rows, method)
            return {"low": low, "high": high}

        found = self._gathered(ends)
        return found["low"], found["high"]

    def sel(self, method: str | None = None, **coords: Hashable) -> Fit:
        """Return one cell's `Fit`, to print, plot or save.

        Args:
            method: "nearest" takes the nearest cell, as in xarray.
            coords: A label for each dimension.

        Example:
            >>> import xarray as xr
            >>> th.fit(xr.DataArray([[1.0, 3.0], [2.0, 6.0]], dims=["site", "day"]), dim="day").sel(site=1).params
            {'mean': 4.0, 'sd': 2.0}
        """
        numbers = self.status.copy(data=np.arange(self.status.size).reshape(self._shape))
        chosen = numbers.sel(coords, method=method)
        if chosen.size != 1:
            raise DataError(f"sel needs one label for each of {', '.join(map(str, self._dims))}.")
        place = np.unravel_index(chosen.item(), self._shape)
        fits = self._tiling.tile(tuple(slice(at, at + 1) for at in place)).fits
        if fits is None:
            raise DataError("That cell has no data.")
        return fits.at(0)

    def to_dataset(self) -> xr.Dataset:
        """Return the estimates, their errors as "se(name)", and the status and scores. `to_netcdf` saves them.

        Example:
            >>> import xarray as xr
            >>> [*th.fit(xr.DataArray([[1.0, 3.0]], dims=["site", "day"]), dim="day").to_dataset()]
            ['mean', 'sd', 'se(mean)', 'se(sd)', 'status', 'n', 'loglik', 'aic', 'bic']
        """
        import xarray as xr

        errors = {f"se({name})": values for name, values in self.se.items()}
        scores = {name: getattr(self, name) for name in ("status", "n", "loglik", "aic", "bic")}
        return xr.Dataset(self.params | errors | scores, attrs={"family": self.family.name})

    def __repr__(self) -> str:
        sizes = " × ".join(f"{size:,} {dim}" for dim, size in zip(self._dims, self._shape, strict=True))
        lines = [f"{self.family.name} fits on a grid of {sizes or 'one cell'}", self.message]
        is_usable = np.isin(self.status, USABLE)
        if is_usable.any():
            width = max(map(len, self.params))
            lines += ["", f"{'':{width}}  {'least':>10}  {'median':>10}  {'greatest':>10}"]
            for name, values in self.params.items():
                summary = np.nanquantile(values.values[is_usable], [0, 0.5, 1], method="nearest")
                lines.append(f"{name:{width}}" + "".join(f"  {each:>10.4g}" for each in summary))
        return "\n".join(lines)


def _summary(fits: Fits) -> Arrays:
    """Return what a grid holds of its fits. A cell that failed has no estimates."""
    is_usable = np.isin(fits.status, USABLE)
    arrays = {name: np.asarray(getattr(fits, name)) for name in ("status", "n", "loglik", "aic", "bic")}
    for name in fits.params:
        arrays[f"estimate {name}"] = np.where(is_usable, fits.params[name], np.nan)
        arrays[f"se {name}"] = np.where(is_usable, fits.se[name], np.nan)
    return arrays


def _row(fits: Fits, rows: Data) -> Data:
    if rows is None and fits.spec.formulas:
        raise DataError('A regression on a grid needs the row that it is asked about, such as rows={"year": 2030}.')
    return rows


def _blank(shape: tuple[int, ...], like: np.ndarray) -> np.ndarray:
    """Return what cells without data have: NaN, or their status."""
    return np.full(shape, NO_DATA, "U14") if like.dtype.kind in "UO" else np.full(shape, np.nan)


def _of_tile(function: Callable[[Fits], Arrays], tile: Tile) -> Arrays:
    """Return the function's arrays for all the cells of a tile, or none if it has no data."""
    if tile.fits is None:
        return {}
    arrays = {}
    for name, values in function(tile.fits).items():
        if values.ndim not in (1, 2) or len(values) != len(tile.fits):
            raise DataError(f"The answer has the shape {values.shape}; it must have one number or row for each cell.")
        arrays[name] = _blank((len(tile.has_data), *values.shape[1:]), values)
        arrays[name][tile.has_data] = values
    return arrays
