"""Data for Dask: its collections as columns that can be read in blocks, and files that a cluster's workers read."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from thetahat.data.alignment import require_aligned
from thetahat.data.blocks import File, TableBlocks
from thetahat.data.columns import is_listing
from thetahat.data.memory import Columns, as_column
from thetahat.data.native import with_decimals
from thetahat.data.selection import ROLES, Argument, Selection
from thetahat.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

    from thetahat.typing import Data, Label

CONNECTING = 10  # seconds

# For the columns that one collection gives: the name or number that each has in it, or None if it is the only one.
Places: TypeAlias = "dict[Label, Label | None]"


def is_collection(data: Data) -> bool:
    """Return whether the data is a Dask collection, or a dict with any. This does not import Dask."""
    values = data.values() if isinstance(data, dict) else [data]
    return any(hasattr(type(each), "__dask_graph__") and hasattr(each, "to_delayed") for each in values)


def _is_array(collection: object) -> bool:
    return hasattr(collection, "rechunk")


def _has_index(values: object) -> bool:
    """Return whether the values have a pandas index. A list's `index` is a method."""
    return hasattr(getattr(values, "index", None), "equals")


class _Column(NamedTuple):
    collection: Any  # a Dask DataFrame, Series or array, which share no typed base
    place: Label | None


class Collection:
    """Columns from Dask DataFrames, Series and arrays that are cut into partitions alike. It is their `Header`."""

    def __init__(self, data: Data) -> None:
        self.is_small = False  # once a pass has shown it
        self._columns: dict[Label, _Column] = {}
        given = data.items() if isinstance(data, Mapping) else [(None, data)]
        for name, each in sorted(given, key=lambda pair: not is_collection(pair[1])):  # the first sets the partitions
            self.add(name, each)

    def add(self, name: Label | None, data: Data) -> list[Label]:
        """Add a collection, or a column that is in memory. Return the names that its columns get."""
        collection: Any = data if is_collection(data) else self._cut_alike(name, data)
        if getattr(collection, "ndim", 0) not in (1, 2):
            raise DataError("A Dask collection must be a DataFrame, a Series, or an array of one or two dimensions.")
        places: Places
        if collection.ndim == 1:
            own_name = None if _is_array(collection) else collection.name
            places = {(own_name or "data") if name is None else name: None}
        elif _is_array(collection):
            collection = collection.rechunk({1: -1})
            places = {at if name is None else f"{name}{at + 1}": at for at in range(collection.shape[1])}
        else:
            collection = with_decimals(collection)
            places = {column: column for column in collection.columns}
        self._columns |= {each: _Column(collection, place) for each, place in places.items()}
        return list(places)

    def _cut_alike(self, name: Label, given: Data) -> object:
        """Return a column that is in memory as a Dask array, in partitions like the first column's."""
        import dask.array

        values = np.asarray(as_column(given, name))
        lengths = self.blocks(self.names[:1]).fold(lambda block, _: [len(block)], partial(sum, start=[])) or []
        if len(values) != sum(lengths):
            raise DataError(f"{name} has {len(values)} values, but the data has {sum(lengths)} rows")
        first = self._columns[self.names[0]].collection
        if hasattr(first, "index") and hasattr(given, "index") and _has_index(given):
            require_aligned(first.index.compute(), given.index, name)
        return dask.array.from_array(values, (tuple(lengths),), name=False)

    @property
    def names(self) -> list[Label]:
        return list(self._columns)

    def find(self, name: Label) -> Label:
        return Columns(dict.fromkeys(self._columns, np.empty(0)), 0).find(name)

    def _dtype(self, name: Label) -> np.dtype | pd.api.extensions.ExtensionDtype:
        collection, place = self._columns[name]
        return collection.dtype if place is None or _is_array(collection) else collection.dtypes[place]

    def is_numeric(self, name: Label) -> bool:
        import pandas as pd

        dtype = self._dtype(name)
        return dtype.kind in "biufmM" or (isinstance(dtype, pd.ArrowDtype) and pd.api.types.is_numeric_dtype(dtype))

    def is_logical(self, name: Label) -> bool:
        return self._dtype(name).kind == "b"

    def ordered(self, name: Label, levels: np.ndarray) -> np.ndarray:
        """Return the levels in the order of the column's categories if Dask knows them, and otherwise sorted."""
        stated = {level: at for at, level in enumerate(getattr(self._dtype(name), "categories", ()))}
        if set(levels.tolist()) <= stated.keys():
            return levels[np.argsort([stated[level] for level in levels.tolist()])]
        return Columns.ordered(name, levels)

    def _in_use(self, names: Sequence[Label]) -> tuple[list[Any], list[Places]]:
        """Return the collections that have these columns, with frames cut down to them, and their places in each."""
        columns = {name: self._columns[name] for name in names}
        distinct = {id(column.collection): column.collection for column in columns.values()}
        collections, all_places = [], []
        for collection in distinct.values():
            places = {name: column.place for name, column in columns.items() if column.collection is collection}
            is_frame = collection.ndim == 2 and not _is_array(collection)
            collections.append(collection[list(places.values())] if is_frame else collection)
            all_places.append(places)
        return collections, all_places

    def blocks(self, names: Sequence[Label]) -> TableBlocks:
        """Return these columns with a block for each partition. Nothing is computed yet."""
        import dask

        collections, places = self._in_use(names)
        partitions = [
            np.ravel(each.to_delayed()).tolist() if _is_array(each) else each.to_delayed() for each in collections
        ]
        counts = [len(each) for each in partitions]
        if len(set(counts)) > 1:
            raise DataError(f"The Dask collections have {counts} partitions. Cut them alike.")
        table = dask.delayed(_Partition)
        tables = [table(places, number, *parts) for number, parts in enumerate(zip(*partitions, strict=True))]
        return TableBlocks(tables, on_dask=True, header=self)

    def gathered(self, names: Sequence[Label]) -> Columns:
        """Return these columns in memory."""
        import dask

        collections, places = self._in_use(names)
        computed = {}
        for are_arrays in (True, False):  # Dask warns if arrays and frames are computed together
            alike = {at: each for at, each in enumerate(collections) if _is_array(each) == are_arrays}
            computed.update(dask.compute(alike)[0])
        return _Partition(places, None, *(computed[at] for at in range(len(collections))))


class _Partition(Columns):
    """One partition of each of several collections, as a table. Its `number` is None if it is all the rows."""

    def __init__(
        self, places: Sequence[Places], number: int | None, *parts: pd.DataFrame | pd.Series | np.ndarray
    ) -> None:
        lengths = [len(part) for part in parts]
        if len(set(lengths)) > 1:
            raise DataError(f"Partition {number} has {lengths} rows in the Dask collections. Cut them alike.")
        _require_same_order([part.index for part in parts if not isinstance(part, np.ndarray) and _has_index(part)])
        columns = {}
        for own, part in zip(places, parts, strict=True):
            for name, place in own.items():
                columns[name] = as_column(_column_of(part, place), name)
        super().__init__(columns, lengths[0])
        self._number = number

    def locate(self, row: int) -> str:
        return f"row {row}" if self._number is None else f"row {row} of partition {self._number}"


def _column_of(part: pd.DataFrame | pd.Series | np.ndarray, place: Label | None) -> pd.Series | np.ndarray:
    if place is None:
        return part
    if isinstance(part, np.ndarray):
        assert isinstance(place, int)
        return part[:, place]
    return part[place]


def _require_same_order(indexes: Sequence[pd.Index]) -> None:
    """Rows are paired by position, which is wrong where their indexes say otherwise.

    Two indexes that merely count the rows from different starts agree.
    """
    for first, other in pairwise(indexes):
        both_count = first.is_monotonic_increasing and other.is_monotonic_increasing
        if first.dtype == other.dtype and not (both_count or first.equals(other)):
            raise DataError(
                "The Dask collections have their index in different orders. Make them columns of one frame."
            )


def opened(data: Data, selection: Selection) -> tuple[Collection, Selection]:
    """Return the data's columns, and the selection with names alone: columns that it held are added to the others."""
    table = Collection(data)

    def named(title: str, argument: Any) -> Argument:
        if argument is None or np.isscalar(argument):
            return argument
        if title == "truncate" and is_listing(argument):
            titles = ["truncate's low", "truncate's high", *(f"truncate{at + 1}" for at in range(len(argument)))]
        elif title in ("y", "by") and is_listing(argument) and len(argument) <= len(table.names):
            titles = [f"{title}{at + 1}" for at in range(len(argument))]
        else:
            names = table.add(title, argument)
            return names if len(names) > 1 else names[0]
        return [named(own, each) for own, each in zip(titles, argument, strict=False)]

    return table, selection.with_roles({role: named(role, getattr(selection, role)) for role in ROLES})


@dataclass
class OnCluster:
    """A file that the workers read. In every other way it is the file."""

    file: File

    def __getattr__(self, name: str) -> object:
        if name == "file":  # while it is being unpickled
            raise AttributeError(name)
        return getattr(self.file, name)


@contextmanager
def on_cluster(file: File, address: str) -> Iterator[OnCluster]:
    """Connect to the Dask scheduler at `address`, and yield the file for its workers to read."""
    try:
        from distributed import Client
    except ImportError:
        raise DataError("--scheduler needs the dask extra. In a clone, run: pip install '.[dask]'") from None
    try:
        client = Client(address, timeout=CONNECTING)
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot reach the Dask scheduler at {address!r}: {error}") from None
    with client:
        if not client.nthreads():
            raise DataError(f"The Dask scheduler at {address!r} has no workers.")
        try:
            yield OnCluster(file)
        except KeyboardInterrupt:
            logging.getLogger("asyncio").disabled = True  # which would print the tasks that the client abandons
            raise
