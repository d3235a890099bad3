"""Dask's collections as a `Blocks`, and its scheduler as the one who works through the blocks."""

import logging
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np

from thetahat.data.alignment import require_aligned
from thetahat.data.blocks import Blocks
from thetahat.data.columns import is_listing
from thetahat.data.memory import Columns, as_column, as_table
from thetahat.data.native import with_decimals
from thetahat.data.selection import ROLES, Selection
from thetahat.errors import DataError

CONNECTING = 10  # seconds


def is_collection(data: Any) -> bool:
    values = data.values() if isinstance(data, dict) else [data]
    return any(hasattr(type(each), "__dask_graph__") and hasattr(each, "to_delayed") for each in values)


class Collection:
    """Columns from DataFrames, Series and arrays that are cut alike."""

    def __init__(self, data: Any) -> None:
        self.is_small = False  # once a pass has shown it
        self._columns: dict[Hashable, tuple[Any, Any]] = {}  # a collection, and the place in it if it has several
        given = data.items() if isinstance(data, Mapping) else [(None, data)]
        for name, each in sorted(given, key=lambda pair: not is_collection(pair[1])):
            self.add(name, each)

    def add(self, name: Hashable, data: Any) -> list[Hashable]:
        """Returns the names that its columns get."""
        data = data if is_collection(data) else self._cut_alike(name, data)
        if getattr(data, "ndim", 0) not in (1, 2):
            raise DataError("A Dask collection must be a DataFrame, a Series, or an array of one or two dimensions.")
        if hasattr(data, "rechunk") and data.ndim == 2:
            data = data.rechunk({1: -1})
        elif data.ndim == 2:
            data = with_decimals(data)
        own: dict[Hashable, tuple[Any, Any]]
        if data.ndim == 1:
            own = {(getattr(data._meta, "name", None) or "data") if name is None else name: (data, None)}
        elif hasattr(data, "rechunk"):
            own = {at if name is None else f"{name}{at + 1}": (data, at) for at in range(data.shape[1])}
        else:
            own = {column: (data, column) for column in data.columns}
        self._columns |= own
        return list(own)

    def _cut_alike(self, name: Hashable, values: Any) -> Any:
        """A column that is in memory, in partitions like the first one's."""
        import dask.array

        given, values = values, np.asarray(as_column(values, name))
        lengths = self.source(self.names[:1]).fold(lambda block, _: [len(block)], partial(sum, start=[]))
        if len(values) != sum(lengths):
            raise DataError(f"{name} has {len(values)} values, but the data has {sum(lengths)} rows")
        first = self._columns[self.names[0]][0]
        if hasattr(first, "index") and hasattr(getattr(given, "index", None), "equals"):
            require_aligned(first.index.compute(), given.index, name)
        return dask.array.from_array(values, (tuple(lengths),), name=False)

    @property
    def names(self) -> list[Hashable]:
        return list(self._columns)

    def find(self, name: Hashable) -> Hashable:
        return Columns(self._columns, 0).find(name)

    def _example(self, name: Hashable) -> Any:
        data, place = self._columns[name]
        return data._meta if place is None or hasattr(data, "rechunk") else data._meta[place]

    def is_numeric(self, name: Hashable) -> bool:
        import pandas as pd

        dtype = self._example(name).dtype
        return dtype.kind in "biufmM" or (isinstance(dtype, pd.ArrowDtype) and pd.api.types.is_numeric_dtype(dtype))

    def is_logical(self, name: Hashable) -> bool:
        return self._example(name).dtype.kind == "b"

    def ordered(self, name: Hashable, levels: np.ndarray) -> np.ndarray:
        stated = {level: at for at, level in enumerate(getattr(self._example(name).dtype, "categories", ()))}
        if set(levels.tolist()) <= stated.keys():
            return levels[np.argsort([stated[level] for level in levels.tolist()])]
        return Columns.ordered(name, levels)

    def _parts(self, names: Sequence[Hashable]) -> Iterator[tuple[Any, dict[Hashable, Any]]]:
        """Each collection, cut down to the columns in use, with their places."""
        for data in {id(self._columns[name][0]): self._columns[name][0] for name in names}.values():
            places = {name: self._columns[name][1] for name in names if self._columns[name][0] is data}
            yield data[[*places.values()]] if data.ndim == 2 and not hasattr(data, "rechunk") else data, places

    def source(self, names: Sequence[Hashable]) -> Blocks:
        import dask

        collections, places = zip(*self._parts(names), strict=True)
        blocks = [
            np.ravel(data.to_delayed()).tolist() if hasattr(data, "rechunk") else data.to_delayed()
            for data in collections
        ]
        if len({*map(len, blocks)}) > 1:
            raise DataError(f"The Dask collections have {[*map(len, blocks)]} partitions. Cut them alike.")
        table = dask.delayed(_Partition)
        return Blocks(self, [table(places, at, *own) for at, own in enumerate(zip(*blocks, strict=True))], on_dask=True)

    def gathered(self, names: Sequence[Hashable]) -> Columns:
        import dask

        collections, places = zip(*self._parts(names), strict=True)
        computed: dict[int, Any] = {}
        for are_arrays in (True, False):  # Dask warns if arrays and frames are computed together
            alike = {at: data for at, data in enumerate(collections) if hasattr(data, "rechunk") == are_arrays}
            computed |= dask.compute(alike)[0]
        return _Partition(places, None, *(computed[at] for at in range(len(collections))))


class _Partition(Columns):
    def __init__(self, places: Sequence[dict[Hashable, Any]], number: int | None, *parts: Any) -> None:
        if len({*map(len, parts)}) > 1:
            raise DataError(
                f"Partition {number} has {[*map(len, parts)]} rows in the Dask collections. Cut them alike."
            )
        _require_same_order(parts)
        columns: dict[Hashable, Any] = {}
        for own, part in zip(places, parts, strict=True):
            table: Any = as_table(part)
            columns |= {name: table._columns[table.names[0] if at is None else at] for name, at in own.items()}
        super().__init__(columns, len(parts[0]))
        self._number = number

    def locate(self, row: int) -> str:
        return f"row {row}" + f" of partition {self._number}" * (self._number is not None)


def _require_same_order(parts: Sequence[Any]) -> None:
    """Rows are paired by position, which is wrong where their indexes say otherwise. Two that merely count the rows
    from different starts agree."""
    indexes = [part.index for part in parts if hasattr(getattr(part, "index", None), "equals")]
    for first, other in pairwise(indexes):
        both_count = first.is_monotonic_increasing and other.is_monotonic_increasing
        if first.dtype == other.dtype and not (both_count or first.equals(other)):
            raise DataError(
                "The Dask collections have their index in different orders. Make them columns of one frame."
            )


def opened(data: Any, selection: Selection) -> tuple[Collection, Selection]:
    """With arguments that are collections as further columns."""
    table = Collection(data)

    def named(role: str, argument: Any) -> Any:
        if argument is None or np.isscalar(argument):
            return argument
        if is_listing(argument) and (role == "truncate" or (role in ("y", "by") and len(argument) <= len(table.names))):
            titles = ["truncate's low", "truncate's high"] * (role == "truncate")
            titles += [f"{role}{at + 1}" for at in range(len(argument))]
            return [named(title, each) for title, each in zip(titles, argument, strict=False)]
        names = table.add(role, argument)
        return names if names[1:] else names[0]

    return table, replace(selection, **{role: named(role, getattr(selection, role)) for role in ROLES})


@dataclass(eq=False)
class _Work:
    """Each task has a copy. A shared one would be a second dependency, and draw partitions to its worker."""

    function: Callable

    def on(self, block: Any, number: int) -> Any:
        try:
            return self.function(block() if callable(block) else block, number)
        except DataError as error:  # handed on, so that the first bad row is named whichever task ends first
            return error

    def of_each(self, blocks: list[Any]) -> list[Any]:
        import dask

        on = dask.delayed(self.on)
        return [on(block, number) for number, block in enumerate(blocks)]


def _unless_refused(merge: Callable, results: list[Any]) -> Any:
    return next((result for result in results if isinstance(result, DataError)), None) or merge(results)


def fold(blocks: list[Any], function: Callable, merge: Callable, fan_in: int) -> Any:
    """Workers merge too, so the client receives one result."""
    import dask

    results, merging = _Work(function).of_each(blocks), dask.delayed(partial(_unless_refused, merge))
    while len(results) > 1:
        results = [merging(results[first : first + fan_in]) for first in range(0, len(results), fan_in)]
    result = results[0].compute() if results else None
    if isinstance(result, DataError):
        raise result
    return result


def shuffled(blocks: list[Any], split: Callable) -> list[Any]:
    """The buckets stay on the workers for as long as the result refers to them."""
    import dask.bag

    pieces = dask.persist(*_Work(split).of_each(blocks))  # or the bag would rewrite the tasks of an earlier shuffle
    buckets = dask.bag.from_delayed(pieces).groupby(itemgetter(0), shuffle="tasks")
    return list(dask.persist(*buckets.map(_unnumbered).to_delayed()))  # a bag's own default would start processes


def _unnumbered(bucket: tuple[int, list]) -> list:
    return [piece for _, piece in bucket[1]]


@dataclass
class OnCluster:
    """A file that the workers read."""

    file: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["file"], name)


@contextmanager
def on_cluster(file: Any, address: str) -> Iterator[OnCluster]:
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
