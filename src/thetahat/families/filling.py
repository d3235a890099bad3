"""Writes values into the gaps of a user's table, and returns a table of the same kind."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from thetahat.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

    from thetahat.typing import Bools, Floats, Label

Rows = TypeVar("Rows")  # any kind of table, which comes back as the same kind


def with_gaps_filled(data: Rows, names: Sequence[Label], values: Floats, is_gap: Bools) -> Rows:
    """Return a copy of `data` in which each of the columns `names` that has a gap holds `values`.

    `values` and `is_gap` are (…, columns). A column without gaps stays as it is, and one with gaps becomes floats.
    """
    columns = {name: values[..., place] for place, name in enumerate(names) if is_gap[..., place].any()}
    return cast(Rows, _with_columns(data, columns))


def _with_columns(data: Any, columns: Mapping[Label, Floats]) -> object:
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
        return data.copy(data=_in_pandas(data.to_pandas(), columns).to_numpy())
    if hasattr(data, "iloc"):
        return _in_pandas(data, columns)
    return _in_frame(data, columns)


def _gaps_of(record: Mapping[Label, object], columns: Mapping[Label, Floats], row: int) -> dict[Label, float]:
    """Return the new values of those cells of one row that differ from them."""
    new = {name: values[row].item() for name, values in columns.items()}
    return {name: value for name, value in new.items() if not _equals(record.get(name), value)}


def _equals(cell: object, value: float) -> bool:
    return isinstance(cell, int | float) and cell == value


def _like_column(old: Any, values: Floats) -> object:
    """Return new values for an entry of a dict, as a number, a list, a Series or an array, like the old ones."""
    if hasattr(old, "iloc"):
        return type(old)(values, index=old.index, name=old.name)
    if isinstance(old, list | tuple):
        return values.tolist()
    return values.copy() if np.ndim(old) else values.item()


def _in_array(array: np.ndarray, columns: Mapping[Any, Floats]) -> np.ndarray:
    """Return a plain, masked or structured array with new columns. Assigning to a masked cell unmasks it."""
    if array.dtype.names:
        kinds = [(name, float if name in columns else array.dtype[name]) for name in array.dtype.names]
        filled = array.astype(kinds)
    else:
        filled = array.astype(float if columns and array.dtype.kind in "biu" else array.dtype)
    for name, values in columns.items():
        cells = name if array.dtype.names else (..., name)
        filled[cells] = values.reshape(np.shape(filled[cells]))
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


def _in_frame(data: Any, columns: Mapping[Any, Floats]) -> object:
    """Return a data frame of any library that Narwhals knows, with new columns. A lazy one comes back lazy."""
    import narwhals as nw

    wrapped = nw.from_native(data, pass_through=True)
    if not isinstance(wrapped, nw.DataFrame | nw.LazyFrame):
        raise DataError(f"A {type(data).__name__} cannot be filled. Pass an array, a dict or a data frame.")
    frame = wrapped.collect() if isinstance(wrapped, nw.LazyFrame) else wrapped
    for name, values in columns.items():
        kind = frame.schema[name] if frame.schema[name].is_float() else nw.Float64()
        frame = frame.with_columns(nw.new_series(name, values, kind, backend=frame.implementation))
    return (frame.lazy() if isinstance(wrapped, nw.LazyFrame) else frame).to_native()


def is_dask(data: object) -> bool:
    """Return whether this is a Dask array or data frame."""
    return hasattr(data, "map_partitions") or (hasattr(data, "map_blocks") and not hasattr(data, "dims"))


def filled_lazily(data: Any, names: Sequence[Label], impute: Callable[[Any], Any]) -> Any:
    """Return a Dask collection whose every part is imputed. The columns `names` become floats in all the parts."""
    if hasattr(data, "map_blocks"):
        return data.astype(float).rechunk({1: -1}).map_blocks(_unless_empty, impute, dtype=float)
    as_floats = data.astype({name: float for name in names if name in data.columns})
    return as_floats.map_partitions(_unless_empty, impute, meta=as_floats.dtypes.to_dict())


def _unless_empty(part: Any, impute: Callable[[Any], Any]) -> Any:
    return impute(part) if len(part) else part
