"""Writes values into the gaps of a user's table, and returns a table of the same kind."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Sized
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np

from thetahat.errors import DataError

if TYPE_CHECKING:
    import dask.array as da
    import dask.dataframe as dd
    import pandas as pd
    import xarray as xr
    from narwhals.typing import IntoFrame

    from thetahat.typing import Bools, Floats, Label

Rows = TypeVar("Rows")  # any kind of table, which comes back as the same kind


def with_gaps_filled(data: Rows, names: Sequence[Label], values: Floats, is_gap: Bools) -> Rows:
    """Return a copy of `data` in which each of the columns `names` that has a gap holds `values`.

    `values` and `is_gap` are (…, columns). A column without gaps stays as it is, and one with gaps becomes floats.
    """
    columns = {name: values[..., place] for place, name in enumerate(names) if is_gap[..., place].any()}
    return cast(Rows, _with_columns(data, columns))


def _with_columns(data: object, columns: Mapping[Label, Floats]) -> object:
    """Tell the libraries' tables apart by their attributes, so that none of the libraries is imported."""
    if isinstance(data, Mapping):
        return {name: _like_column(old, columns[name]) if name in columns else old for name, old in data.items()}
    if isinstance(data, tuple) and hasattr(data, "_replace"):  # a named tuple
        return data._replace(**{str(name): values.item() for name, values in columns.items()})
    if isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):
        return [{**record, **_gaps_of(record, columns, row)} for row, record in enumerate(data)]
    if isinstance(data, list | tuple):
        return _in_array(np.array(data, object), columns).tolist()
    if isinstance(data, np.ndarray):
        return _in_array(data, columns)
    if hasattr(data, "dims"):  # xarray's
        array = cast("xr.DataArray", data)
        return array.copy(data=_in_pandas(cast("pd.DataFrame", array.to_pandas()), columns).to_numpy())
    if hasattr(data, "iloc"):
        return _in_pandas(cast("pd.DataFrame | pd.Series", data), columns)
    return _in_frame(cast("IntoFrame", data), columns)


def _gaps_of(record: Mapping[Label, object], columns: Mapping[Label, Floats], row: int) -> dict[Label, float]:
    """Return the new values of those cells of one row that differ from them."""
    new = {name: values[row].item() for name, values in columns.items()}
    return {name: value for name, value in new.items() if not _equals(record.get(name), value)}


def _equals(cell: object, value: float) -> bool:
    return isinstance(cell, int | float) and cell == value


def _like_column(old: object, values: Floats) -> object:
    """Return new values for an entry of a dict, as a number, a list, a Series or an array, like the old ones."""
    if hasattr(old, "iloc"):
        series = cast("pd.Series", old)
        return type(series)(values, index=series.index, name=series.name)
    if isinstance(old, list | tuple):
        return values.tolist()
    return values.copy() if np.ndim(cast("np.ndarray", old)) else values.item()


def _in_array(array: np.ndarray, columns: Mapping[Label, Floats]) -> np.ndarray:
    """Return a plain, masked or structured array with new columns. Assigning to a masked cell unmasks it."""
    if array.dtype.names:
        kinds = [(name, float if name in columns else array.dtype[name]) for name in array.dtype.names]
        filled = array.astype(kinds)
    else:
        filled = array.astype(float if columns and array.dtype.kind in "biu" else array.dtype)
    for name, values in columns.items():
        if array.dtype.names:
            filled[str(name)] = values.reshape(array.shape)
        else:
            filled[..., cast(int, name)] = values.reshape(array.shape[:-1])
    return filled


def _in_pandas(data: pd.DataFrame | pd.Series, columns: Mapping[Label, Floats]) -> pd.DataFrame | pd.Series:
    filled = data.copy()
    if data.ndim == 1 and columns and data.dtype.kind in "biu":  # one row, of nullable integers
        filled = filled.astype(float)
    for name, values in columns.items():
        if data.ndim == 1:
            filled.loc[name] = values.item()
            continue
        filled[name] = values
        if data[name].dtype.kind == "f":  # single precision and nullable floats stay so
            filled[name] = filled[name].astype(data[name].dtype)
    return filled


def _in_frame(data: IntoFrame, columns: Mapping[Label, Floats]) -> object:
    """Return a data frame of any library that Narwhals knows, with new columns. A lazy one comes back lazy."""
    import narwhals as nw

    wrapped = nw.from_native(data, pass_through=True)
    if not isinstance(wrapped, nw.DataFrame | nw.LazyFrame):
        raise DataError(f"A {type(data).__name__} cannot be filled. Pass an array, a dict or a data frame.")
    frame = wrapped.collect() if isinstance(wrapped, nw.LazyFrame) else wrapped
    for label, values in columns.items():
        name = str(label)
        kind = frame.schema[name] if frame.schema[name].is_float() else nw.Float64()
        frame = frame.with_columns(nw.new_series(name, values, kind, backend=frame.implementation))
    return (frame.lazy() if isinstance(wrapped, nw.LazyFrame) else frame).to_native()


def is_dask(data: object) -> bool:
    """Return whether this is a Dask array or data frame."""
    return hasattr(data, "map_partitions") or (hasattr(data, "map_blocks") and not hasattr(data, "dims"))


def filled_lazily(data: Rows, names: Sequence[Label], impute: Callable[[Sized], object]) -> Rows:
    """Return a Dask collection whose every part is imputed. The columns `names` become floats in all the parts."""
    if hasattr(data, "map_blocks"):
        whole_rows = cast("da.Array", data).astype(float).rechunk({1: -1})
        return cast(Rows, whole_rows.map_blocks(_unless_empty, impute, dtype=float))
    frame = cast("dd.DataFrame", data)
    as_floats = frame.astype({name: float for name in names if name in frame.columns})
    return cast(Rows, as_floats.map_partitions(_unless_empty, impute, meta=as_floats.dtypes.to_dict()))


def _unless_empty(part: Sized, impute: Callable[[Sized], object]) -> object:
    return impute(part) if len(part) else part
