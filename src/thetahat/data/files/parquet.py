"""A Parquet file. Its blocks are runs of row groups, or slices of a huge one."""

import uuid
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from thetahat.data.files import arrow
from thetahat.data.files.blocked import TEXT, Block, FileTable, Labels, Loader, block_rows, text_labels
from thetahat.data.files.source import Source, reading, unreadable
from thetahat.data.files.spelling import tidy
from thetahat.errors import DataError

HUGE = 4  # a row group of more blocks than this is sliced
BUFFER_BYTES = 2**16  # for each column; without a buffer Arrow holds a row group's compressed bytes whole


class ParquetFile(FileTable):
    def __init__(self, source: Source) -> None:
        self.source, self.title = source, source.title
        with self._reader() as reader:
            self._stored = reader.schema_arrow.names
            self._types = [_plain(kind) for kind in reader.schema_arrow.types]
        self.names = [tidy(name) for name in self._stored]
        self._rows = self._metadata.num_rows

    def __len__(self) -> int:
        return self._rows

    def cells(self, names: Sequence[Hashable]) -> int:
        return self._rows * len(names)

    @property
    def is_worth_keeping(self) -> bool:
        return False  # a column can be read without the others

    def start_caching(self) -> None:
        self.source.scratch.start_caching()

    def loaders(self, names: Sequence[Hashable]) -> list[Loader]:
        columns, size = [self.stored_name(name) for name in names], block_rows(names)
        loaders: list[Loader] = []
        run: list[int] = []
        first = run_rows = 0
        for group in range(self._metadata.num_row_groups):
            rows = self._metadata.row_group(group).num_rows
            if run and run_rows + rows > size:
                loaders.append(partial(self._load_groups, columns, first - run_rows, run))
                run, run_rows = [], 0
            if rows > HUGE * size and columns:
                key = uuid.uuid4().hex
                for index, _ in enumerate(range(0, rows, size)):
                    loaders.append(partial(self._load_slice, columns, first, group, size, key, index))
            else:
                run, run_rows = [*run, group], run_rows + rows
            first += rows
        if run or not loaders:
            loaders.append(partial(self._load_groups, columns, first - run_rows, run))
        return loaders

    def read(self, names: Sequence[Hashable]) -> Iterator["ParquetBlock"]:
        """In one go, since a reader that goes on from where it was needs no slices kept."""
        columns, first = [self.stored_name(name) for name in names], 0
        with self._reader() as reader:
            for batch in reader.iter_batches(block_rows(names), columns=columns, use_threads=False):
                yield ParquetBlock(self, pa.Table.from_batches([batch]), first)
                first += batch.num_rows
        if not first:
            yield self._load_groups(columns, 0, [])

    def is_numeric(self, name: Hashable) -> bool:
        return self.level_type(name).kind in "biuf"

    def level_type(self, name: Hashable) -> np.dtype:
        kind = self.type(name)
        if pa.types.is_boolean(kind) or pa.types.is_integer(kind):
            return np.dtype(str(kind))
        if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
            return np.dtype(np.float32 if kind == pa.float32() else np.float64)
        if pa.types.is_date(kind):
            return np.dtype("datetime64[D]")
        return np.dtype(f"datetime64[{kind.unit}]") if pa.types.is_timestamp(kind) else TEXT

    def is_typed(self, name: Hashable) -> bool:
        return not pa.types.is_null(self.type(name))

    def locate(self, row: int) -> str:
        return f"row {row + 1}{self.source.suffix}"

    def type(self, name: Hashable) -> Any:
        return self._types[self.position(name)]

    def stored_name(self, name: Hashable) -> str:
        return self._stored[self.position(name)]

    @cached_property
    def _metadata(self) -> Any:
        with self._opened() as stream:
            return pq.ParquetFile(stream).metadata

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        self.source.check()
        try:
            with reading(self.title), pa.OSFile(str(self.source.path)) as stream:
                yield stream
        except pa.ArrowException as error:
            raise unreadable(self.title, error) from error
        self.source.check()

    @contextmanager
    def _reader(self) -> Iterator[Any]:
        with self._opened() as stream:
            yield pq.ParquetFile(stream, metadata=self._metadata, pre_buffer=False, buffer_size=BUFFER_BYTES)

    def _load_groups(self, columns: list[str], first: int, groups: list[int]) -> "ParquetBlock":
        with self._reader() as reader:
            return ParquetBlock(self, reader.read_row_groups(groups, columns, use_threads=False), first)

    def _load_slice(
        self, columns: list[str], first: int, group: int, size: int, key: str, index: int
    ) -> "ParquetBlock":
        """A row group can only be read from its start, so its slices are all put in the cache in one pass."""
        scratch = self.source.scratch
        with self._reader() as reader:
            slices = partial(reader.iter_batches, size, [group], columns, use_threads=False)
            with suppress(OSError):
                with scratch.lock:
                    if not scratch.path(f"{key} {index}").exists():
                        for number, batch in enumerate(slices()):
                            with scratch.writing(f"{key} {number}") as to, pa.ipc.new_stream(to, batch.schema) as out:
                                out.write(batch)
                with pa.OSFile(str(scratch.path(f"{key} {index}"))) as stream:
                    return ParquetBlock(self, pa.ipc.open_stream(stream).read_all(), first + index * size)
            batch = next(islice(slices(), index, None))
            return ParquetBlock(self, pa.Table.from_batches([batch]), first + index * size)


class ParquetBlock(Block):
    def __init__(self, file: ParquetFile, table: Any, first: int) -> None:
        super().__init__(file)
        self._file, self._table, self._first = file, table, first

    def __len__(self) -> int:
        return self._table.num_rows

    def numbers(self, name: Hashable) -> np.ndarray:
        column = self._column(name)
        if column.null_count == len(column):
            return np.full(len(column), np.nan)
        if not self.is_numeric(name):
            row, cell = next((row, cell) for row, cell in enumerate(column) if cell.is_valid)
            raise DataError(
                f"Column {self.find(name)!r} must hold numbers, but its type is {column.type} "
                f"({self.locate(row)} is {str(cell)!r})."
            )
        return arrow.floats(column)

    def labels(self, name: Hashable) -> Labels:
        column, kind = self._column(name), self._file.level_type(name)
        if column.null_count == len(column):
            return np.full(len(column), -1, dtype=np.intp), np.empty(0, kind)
        try:
            codes, distinct = arrow.encoded(column)
        except pa.ArrowNotImplementedError:
            raise DataError(f"Column {self.find(name)!r} cannot be labels: its type is {column.type}.") from None
        if kind == TEXT:
            codes, levels = text_labels(codes, [_spelled(cell) for cell in distinct.to_pylist()])
            return codes.astype(np.intp), levels
        stored = {"b": np.uint8, "M": np.int32 if pa.types.is_date32(column.type) else np.int64}.get(kind.kind, kind)
        values = arrow.values_of(distinct.cast(pa.from_numpy_dtype(stored)), stored, 0).astype(kind)
        is_present = values == values
        recoding = np.full(len(values) + 1, -1, dtype=np.intp)
        levels, recoding[:-1][is_present] = np.unique(values[is_present], return_inverse=True)
        return recoding[codes], levels

    def locate(self, row: int) -> str:
        return self._file.locate(self._first + row)

    def _column(self, name: Hashable) -> Any:
        column, kind = self._table[self._file.stored_name(name)], self._file.type(name)
        if pa.types.is_decimal(kind):
            column = column.cast(pa.string()).cast(pa.float64())  # through text, a decimal is rounded once
        elif column.type != kind:
            column = column.cast(kind)
        return arrow.joined(column)


def _plain(kind: Any) -> Any:
    """The type of a column's values, whichever way they are laid out."""
    if pa.types.is_dictionary(kind):
        return kind.value_type
    if isinstance(kind, pa.BaseExtensionType):
        return kind.storage_type
    return {"halffloat": pa.float32(), "date64[ms]": pa.date32()}.get(str(kind), kind)


def _spelled(cell: object) -> str:
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
