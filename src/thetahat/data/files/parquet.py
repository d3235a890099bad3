"""A Parquet file. Its blocks are runs of row groups, or slices of a huge one."""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from thetahat.data.files.blocked import FileTable, Loader, block_rows, recently_cached
from thetahat.data.files.partitions import Constant
from thetahat.data.files.source import Source, reading, unreadable
from thetahat.data.files.typed import TypedBlock, level_type
from thetahat.data.progress import tracked
from thetahat.data.table import Table
from thetahat.data.text.parsing import holds_formatted_numbers
from thetahat.data.text.spelling import folded, tidy

HUGE = 4  # a row group of more blocks than this is sliced
BUFFER_BYTES = 2**16  # without a buffer Arrow holds a row group's compressed bytes whole
SAMPLE = 500  # cells that tell whether a column of text holds numbers
STRINGS = (pa.string(), pa.large_string())


class ParquetFile(FileTable):
    """An open Parquet file. `constants` are the further columns that the names of its folders give."""

    def __init__(self, source: Source, constants: dict[str, Constant]) -> None:
        self.source = source
        self.title = source.title
        with self._reader() as reader:
            schema = reader.schema_arrow
            self._rows = reader.metadata.num_rows
        self._stored = schema.names  # as the file spells them
        self._types = schema.types
        stored = set(map(folded, self._stored))
        self._constants: dict[Hashable, Constant] = {
            name: value for name, value in constants.items() if folded(name) not in stored
        }
        self._types += [pa.infer_type([value]) for value in self._constants.values()]
        self._categories = _categories(schema)
        self._numeric_texts: dict[Hashable, bool] = {}
        super().__init__(source.title, [*map(tidy, self._stored), *self._constants])
        self.indexes = [name for name in self._stored if re.fullmatch(r"__index_level_\d+__", name)]

    def __len__(self) -> int:
        return self._rows

    def cells(self, names: Sequence[Hashable]) -> int:
        return self._rows * len(names)

    @property
    def is_worth_keeping(self) -> bool:
        return False  # a column can be read without the others

    def loaders(self, names: Sequence[Hashable]) -> list[Loader]:
        size = block_rows(names)
        metadata = self._metadata
        loaders: list[Loader] = []
        run: list[int] = []  # the row groups that are gathered for the next block
        run_rows = 0
        first = 0  # the row at which this group starts
        for group in range(metadata.num_row_groups):
            rows = metadata.row_group(group).num_rows
            if run and run_rows + rows > size:
                loaders.append(partial(self._load_groups, names, range(first - run_rows, first), run))
                run, run_rows = [], 0
            if rows > HUGE * size:
                self.source.scratch.start_caching()
                for index, start in enumerate(range(first, first + rows, size)):
                    part = range(start, min(start + size, first + rows))
                    loaders.append(partial(self._load_slice, names, part, group, size, index))
            elif rows:
                run.append(group)
                run_rows += rows
            first += rows
        if run or not loaders:
            loaders.append(partial(self._load_groups, names, range(first - run_rows, first), run))
        return loaders

    def stream(self, names: Sequence[Hashable]) -> Iterator[Table]:
        """Yield the blocks from one reader that goes on from where it was, so that no slices need to be kept."""
        columns = self._columns(names)
        size = block_rows(names)
        first = 0
        if not (columns and self._rows):
            yield self._load_groups(names, range(self._rows), [])
            return
        with self._reader() as reader:
            batches = reader.iter_batches(size, columns=columns, use_threads=False)
            for batch in tracked(batches, -(-self._rows // size), f"Reading {self.title}"):
                yield self._block(names, range(first, first + len(batch)), pa.Table.from_batches([batch]))
                first += len(batch)

    def is_numeric(self, name: Hashable) -> bool:
        if not self.is_typed_text(name) or self.find(name) in self._constants:
            return self.level_type(name).kind in "biufc"
        if name not in self._numeric_texts:
            missing = self.source.options.missing.of(self.find(name))
            cells = self._first_cells(name).to_pylist()
            self._numeric_texts[name] = holds_formatted_numbers(
                [cell for cell in cells if cell and cell not in missing]
            )
        return self._numeric_texts[name]

    def is_typed_text(self, name: Hashable) -> bool:
        return self._types[self.position(name)] in STRINGS

    def is_logical(self, name: Hashable) -> bool:
        return self.level_type(name).kind == "b"

    def stated_order(self, name: Hashable) -> list[str]:
        if not (self._rows and self._categories & set(self._columns([name]))):
            return []
        return [tidy(str(level)) for level in self._first_cells(name).dictionary.to_pylist()]

    def _first_cells(self, name: Hashable) -> pa.Array:
        with self._reader() as reader:
            batches = reader.iter_batches(SAMPLE, columns=self._columns([name]), use_threads=False)
            return next((batch.column(0) for batch in batches), pa.nulls(0))

    def level_type(self, name: Hashable) -> np.dtype:
        return level_type(self._types[self.position(name)])

    def is_typed(self, name: Hashable) -> bool:
        return not pa.types.is_null(self._types[self.position(name)])

    def locate(self, row: int) -> str:
        return f"row {row + 1}{self.source.suffix}"

    @property
    @recently_cached
    def _metadata(self) -> pq.FileMetaData:
        with self._opened() as stream:
            return pq.ParquetFile(stream).metadata

    @contextmanager
    def _opened(self) -> Iterator[pa.OSFile]:
        self.source.check()
        try:
            with reading(self.title), pa.OSFile(str(self.source.path)) as stream:
                yield stream
        except pa.ArrowException as error:
            raise unreadable(self.title, error) from error
        self.source.check()

    @contextmanager
    def _reader(self, coded: list[str] | None = None) -> Iterator[pq.ParquetFile]:
        """Open the file for Arrow. The columns in `coded` are read as dictionaries."""
        with self._opened() as stream:
            yield pq.ParquetFile(
                stream, metadata=self._metadata, read_dictionary=coded, pre_buffer=False, buffer_size=BUFFER_BYTES
            )

    def _columns(self, names: Sequence[Hashable]) -> list[str]:
        """Return the stored names of these columns, without those that come from folders."""
        return [self._stored[self.position(name)] for name in names if self.find(name) not in self._constants]

    def _block(self, names: Sequence[Hashable], rows: range, stored: pa.Table | Mapping[str, pa.ChunkedArray]) -> Table:
        """Return a block of the columns that were read and of those that come from folders."""
        columns = {}
        for name in map(self.find, names):
            if name in self._constants:
                columns[name] = pa.chunked_array([pa.repeat(self._constants[name], len(rows))])
            else:
                columns[name] = stored[self._stored[self.position(name)]]
        return TypedBlock(self, columns, rows, self.source.options.missing)

    def _load_groups(self, names: Sequence[Hashable], rows: range, groups: list[int]) -> Table:
        texts = [name for name in names if self.is_typed_text(name)]
        with self._reader(coded=self._columns(texts)) as reader:
            return self._block(names, rows, reader.read_row_groups(groups, self._columns(names), use_threads=False))

    def _load_slice(self, names: Sequence[Hashable], rows: range, group: int, size: int, index: int) -> Table:
        with self._reader() as reader:
            slices = {column: self._slice(reader, column, group, size, index) for column in self._columns(names)}
        return self._block(names, rows, {column: pa.chunked_array([batch[column]]) for column, batch in slices.items()})

    def _slice(self, reader: pq.ParquetFile, column: str, group: int, size: int, index: int) -> pa.RecordBatch:
        """Return slice number `index`, of `size` rows, of one column of a huge row group.

        A row group can only be read from its start, so all of the column's slices go to the cache in one pass.
        """
        scratch = self.source.scratch
        key = f"{group} {size} {self._stored.index(column)}"
        slices = partial(reader.iter_batches, size, [group], [column], use_threads=False)
        with suppress(OSError):
            with scratch.lock:
                if not scratch.path(f"{key} {index}").exists():
                    for number, batch in enumerate(slices()):
                        with scratch.writing(f"{key} {number}") as draft, pa.ipc.new_stream(draft, batch.schema) as out:
                            out.write(batch)
            with pa.OSFile(str(scratch.path(f"{key} {index}"))) as stream:
                return pa.ipc.open_stream(stream).read_next_batch()
        return next(islice(slices(), index, None))


def _categories(schema: pa.Schema) -> set[str]:
    """Return the columns whose levels have an order: Arrow's ordered ones, and each category that pandas wrote."""
    dictionaries = [field for field in schema if pa.types.is_dictionary(field.type)]
    is_from_pandas = b"pandas" in (schema.metadata or {})
    return {field.name for field in dictionaries if field.type.ordered or is_from_pandas}
