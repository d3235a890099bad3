"""`th.fit` with `dim`: a fit in each cell of an xarray grid. Nothing imports this until it is given one.

The grid is cut into tiles: one in memory, or a tile for each Dask chunk. A tile's cells are the groups of one fit.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np

from thetahat.data.selection import ROLES, Argument
from thetahat.errors import DataError, FitWarning, unknown
from thetahat.families.traits import Response
from thetahat.inference.estimation import estimate
from thetahat.kernels import threads
from thetahat.models.streaming.posing import pose
from thetahat.results.capacity import require_holdable
from thetahat.results.fit import Fits
from thetahat.results.grid import GridFit, Tile

if TYPE_CHECKING:
    import xarray as xr

    from thetahat.models.specification import Specification
    from thetahat.typing import Bools, Data

CELL = "grid cell"  # the column of a tile's groups
TILE_VALUES = 2**23  # in a tile on Dask, unless one cell has more


def fit_grid(data: Data, dim: Hashable, spec: Specification) -> GridFit:
    """Return the fits along `dim` of a DataArray, or of the variables of a Dataset."""
    if not type(data).__module__.startswith("xarray."):
        raise DataError("dim names a dimension of an xarray DataArray or Dataset. For the groups of a table, use by.")
    grid = cast("xr.DataArray | xr.Dataset", data)
    _check(grid, dim, spec)
    columns, spec = _columns(grid, dim, spec)
    if spec.prior == "pooled" and columns.chunks:
        raise DataError('prior="pooled" needs all the cells together. Load the grid into memory first, with load().')
    cells = next(iter(columns.data_vars.values())).isel({dim: 0}, drop=True)
    cells = cells.drop_vars([name for name in cells.coords if dim in columns[name].dims])
    result = GridFit(_Fitter(columns, dim, cells.dims, spec), spec.family, cells)
    if result.has_failures:
        warnings.warn(result.message, FitWarning, stacklevel=4)
    return result


def _check(data: xr.DataArray | xr.Dataset, dim: Hashable, spec: Specification) -> None:
    if not isinstance(dim, Hashable) or dim not in data.dims:
        raise unknown("dimension", dim, list(data.dims))
    if not all(data.sizes.values()):
        raise DataError("The grid has no values.")
    if spec.selection.by is not None:
        raise DataError("by has no meaning with dim: each cell of the grid is a group already.")
    if spec.family.response is not Response.NUMBER or spec.family.bind is not None:
        raise DataError(f"dim is for families of one number, not for {spec.family.name}.")


def _columns(data: xr.DataArray | xr.Dataset, dim: Hashable, spec: Specification) -> tuple[xr.Dataset, Specification]:
    """Return the variables in use, the widest first, and the specification with each array replaced by its name."""
    import xarray as xr

    selection = spec.selection
    if isinstance(data, xr.DataArray):
        name = "data" if data.name is None else data.name
        data = data.to_dataset(name=name)
        if selection.y is None and not any(text.partition("~")[0].strip() for text in spec.formulas.values()):
            selection = replace(selection, y=name)
    elif selection.y is None and not spec.formulas:
        raise DataError(f"Choose the variable to fit with y, among {', '.join(map(repr, data.data_vars))}.")
    arrays: dict[Hashable, xr.DataArray] = {}

    def by_name(title: str, given: Argument) -> Argument:
        if given is None or np.isscalar(given):
            return given
        arrays[f"{title} array"] = _on_grid(given, title, data, dim)
        return f"{title} array"

    named = {role: by_name(role, getattr(selection, role)) for role in ROLES if role not in ("by", "truncate")}
    ends = zip(("low", "high"), selection.truncate or (), strict=False)
    selection = replace(selection.with_roles(named), truncate=tuple(by_name(*end) for end in ends) or None, by=CELL)

    texts = [each for each in (*spec.formulas.values(), *named.values(), *(selection.truncate or ())) if each]
    for name in data.variables:
        if any(re.search(rf"(?<!\w){re.escape(str(name))}(?!\w)", str(text)) for text in texts):
            arrays[name] = data[name]
    along = [each for each in arrays.values() if dim in each.dims]
    if not along:
        raise DataError(f"No variable along {dim!r} is named. The grid has {', '.join(map(repr, data.variables))}.")
    widest = max(along, key=lambda each: each.ndim)
    for name, each in arrays.items():
        if extra := set(each.dims) - set(widest.dims):
            raise DataError(f"{name} has the dimension {extra.pop()!r}, which the values to fit lack.")
    variables = {name: each.variable for name, each in sorted(arrays.items(), key=lambda item: item[1] is not widest)}
    columns = xr.Dataset({f"column {name}": each for name, each in variables.items()}, widest.coords)
    return columns, replace(spec, selection=selection)


def _on_grid(given: Argument, title: str, data: xr.Dataset, dim: Hashable) -> xr.DataArray:
    """Return an argument as an array on the data's coordinates. A plain array runs along `dim`."""
    import xarray as xr

    if not isinstance(given, xr.DataArray):
        if np.asarray(given).shape != (data.sizes[dim],):
            raise DataError(f"{title} must be a number, a name, a DataArray, or one value for each {dim!r}.")
        return xr.DataArray(np.asarray(given), dims=[dim])
    try:
        xr.align(data, given, join="exact", copy=False)
    except ValueError as error:
        raise DataError(f"{title} is not on the coordinates of the data: {error}") from None
    return given


@dataclass
class _Fitter:
    """Fits any window of the grid. It is the `Tiling` of a `GridFit`."""

    columns: xr.Dataset
    dim: Hashable
    dims: tuple[Hashable, ...]  # of the cells
    spec: Specification

    @property
    def is_lazy(self) -> bool:
        return any(each.chunks for each in self.columns.data_vars.values())

    def tiles(self) -> list[tuple[tuple[slice, ...], object]]:
        """Return each tile's window, and its `Tile`: on Dask, as a delayed one."""
        if not self.is_lazy:
            whole = tuple(slice(None) for _ in self.dims)
            return [(whole, self.tile(whole))]
        import dask

        # Each tile must hold its cells' whole series. Dask cuts the other dimensions further if that is too large.
        leader = next(each for each in self.columns.data_vars.values() if each.chunks)
        leader = leader.broadcast_like(next(iter(self.columns.data_vars.values()))).transpose(*self.dims, self.dim).data
        leader = leader.rechunk({leader.ndim - 1: -1})
        if np.prod(leader.chunksize) > TILE_VALUES:
            leader = leader.rechunk((*["auto"] * len(self.dims), -1), block_size_limit=TILE_VALUES * leader.itemsize)
        columns = self.columns.chunk(dict(zip((*self.dims, self.dim), leader.chunks, strict=True)))
        blocks = {name: each.data.to_delayed() for name, each in columns.data_vars.items()}
        bounds = [np.cumsum((0, *sizes)).tolist() for sizes in leader.chunks[:-1]]

        tiles: list[tuple[tuple[slice, ...], object]] = []
        for place in np.ndindex(leader.numblocks[:-1]):
            window = tuple(slice(ends[at], ends[at + 1]) for ends, at in zip(bounds, place, strict=True))
            position = dict(zip(self.dims, place, strict=True)) | {self.dim: 0}
            own = {name: each[tuple(position[dim] for dim in columns[name].dims)] for name, each in blocks.items()}
            frame = self._in(window).drop_vars(blocks)
            dims = {name: columns[name].dims for name in blocks}
            fitting = partial(_tile_of_blocks, replace(self, columns=frame), dims)
            tiles.append((window, dask.delayed(fitting, pure=False)(own)))
        return tiles

    def _in(self, window: tuple[slice, ...]) -> xr.Dataset:
        return self.columns.isel(dict(zip(self.dims, window, strict=True)))

    def tile(self, window: tuple[slice, ...]) -> Tile:
        """Return the fit of the cells in a window."""
        return self.fitted(self._in(window).compute())

    def fitted(self, columns: xr.Dataset) -> Tile:
        """Return the fit of variables in memory. A cell in which one of them is all missing is left out."""
        sizes = {dim: columns.sizes[dim] for dim in (*self.dims, self.dim)}
        values = {}
        for name, each in columns.data_vars.items():
            spread = each.variable.set_dims(sizes).transpose(*sizes).values
            values[str(name).removeprefix("column ")] = spread.reshape(-1, sizes[self.dim])
        has_data = self._cells_with_data(values)
        if not has_data.any():
            return Tile(has_data, None)

        table = {name: (each if has_data.all() else each[has_data]).ravel() for name, each in values.items()}
        table[CELL] = np.repeat(np.flatnonzero(has_data), sizes[self.dim])
        with threads.one_blas_thread(when=bool(self.spec.formulas)), np.errstate(all="ignore"):
            try:
                problem = pose(table, self.spec)
                require_holdable(problem)
                return Tile(has_data, Fits(problem, estimate(problem)))
            except DataError as error:
                raise DataError(self._on_coordinates(str(error), has_data, columns)) from None

    def _cells_with_data(self, values: dict[str, np.ndarray]) -> Bools:
        selection = self.spec.selection
        has_data = np.ones(len(next(iter(values.values()))), bool)
        for name, each in values.items():
            if each.dtype.kind == "f" and name != selection.upper:  # where a blank is an open end
                has_data &= ~np.isnan(each).all(axis=1)
        return has_data

    def _on_coordinates(self, message: str, has_data: Bools, columns: xr.Dataset) -> str:
        """Return a message with the grid's coordinates in the place of a row of the tile's table."""
        dims = (*self.dims, self.dim)

        def place(row: re.Match[str]) -> str:
            cell, step = divmod(int(row[1].replace(",", "")), columns.sizes[self.dim])
            flat = np.flatnonzero(has_data)[cell] * columns.sizes[self.dim] + step
            at = np.unravel_index(flat, [columns.sizes[dim] for dim in dims])
            return "at " + ", ".join(f"{dim}={columns[dim].values[i]}" for dim, i in zip(dims, at, strict=True))

        return re.sub(r"\b(?:row|index|position) (\d+(?:,\d{3})*)", place, message, count=1)


def _tile_of_blocks(fitter: _Fitter, dims: dict[Hashable, tuple], blocks: dict[Hashable, np.ndarray]) -> Tile:
    """Return the fit of one chunk of each variable. The `fitter` has only the tile's coordinates."""
    return fitter.fitted(fitter.columns.assign({name: (dims[name], block) for name, block in blocks.items()}))
