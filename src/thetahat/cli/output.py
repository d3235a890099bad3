"""Results as JSON and as files."""

import csv
import itertools
import json
import math
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import numpy as np

import thetahat as th
from thetahat.data.files.opening import reads
from thetahat.errors import DataError
from thetahat.families.traits import Response
from thetahat.report.tables import Columns
from thetahat.results.base import ByKey
from thetahat.results.saving.document import replacing

Record = dict[str, object]  # an object of the JSON output
SUFFIXES = {
    "output": (".csv", ".parquet"),
    "plot": (".png", ".svg", ".pdf"),
    "report": (".html", ".htm"),
    "save": (".json",),
}
STRETCH = 2**14
FORMULA_SIGNS = ("=", "+", "-", "@", "\t", "\r")
SIGNED_NUMBER = re.compile(r"[-+](\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


def strict_json(value: object) -> str:
    """Numbers that JSON lacks become the strings "inf", "-inf" and "nan"."""

    def plain(value: object) -> object:
        if isinstance(value, float):
            return value if math.isfinite(value) else str(value)
        if isinstance(value, dict):
            return {str(key): plain(each) for key, each in value.items()}
        if isinstance(value, np.ndarray | np.generic):
            return plain(value.tolist())
        return [plain(each) for each in value] if isinstance(value, list | tuple) else value

    return json.dumps(plain(value), allow_nan=False, default=str)


@contextmanager
def printing() -> Iterator[None]:
    """A reader that has seen enough, as `head` has, is no failure."""
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit would flush again
        if not isinstance(error, BrokenPipeError):
            raise DataError(f"Cannot write to standard output: {error.strerror}.") from None


def check_targets(source: str, **targets: Path | None) -> None:
    """Refuse output files that cannot or must not be written, before any work is wasted."""
    for flag, target in targets.items():
        if target is None:
            continue
        if target.suffix.lower() not in SUFFIXES[flag]:
            raise DataError(f"--{flag} is {str(target)!r}; it must end in {' or '.join(SUFFIXES[flag])}.")
        if target.exists() and reads(source, target):
            raise DataError(f"--{flag} would overwrite the data in {source}.")
        if not target.parent.is_dir():
            raise DataError(f"Cannot write {target}: the folder {target.parent} does not exist.")


def write_table(columns: Columns, target: Path) -> None:
    write_blocks([columns], target)


def write_blocks(blocks: Iterable[Columns], target: Path) -> int:
    """Write the blocks as one CSV or Parquet file, whole or not at all. Return the number of rows."""
    with replacing(target) as scratch:
        if target.suffix.lower() == ".parquet":
            return _write_parquet(blocks, scratch)
        with scratch.open("w", newline="", encoding="utf-8") as stream:
            return write_csv(blocks, stream, "\r\n")


def _write_parquet(blocks: Iterable[Columns], path: Path) -> int:
    import pyarrow as pa
    import pyarrow.parquet as pq

    tables = (
        pa.table({str(name): pa.array(values, from_pandas=True) for name, values in columns.items()})
        for columns in blocks
    )
    first, count = next(tables), 0
    schema = pa.schema([each.with_type(pa.string()) if each.type == pa.null() else each for each in first.schema])
    with path.open("wb") as stream, pq.ParquetWriter(stream, schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table.cast(schema))
            count += len(table)
    return count


def write_csv(blocks: Iterable[Columns], stream: TextIO, line_end: str) -> int:
    """Write the blocks under one header, and return the number of rows."""
    writer, count = csv.writer(stream, lineterminator=line_end), 0
    for at, columns in enumerate(blocks):
        if at == 0:
            writer.writerow(map(_inert, columns))
        for cells in _stretches(columns):
            inert = (each.tolist() if each.dtype.kind in "biuf" else map(_inert, each.tolist()) for each in cells)
            writer.writerows(zip(*inert, strict=True))
            count += len(cells[0])
    return count


def print_csv(blocks: Iterable[Columns]) -> None:
    """In UTF-8 whatever the system's code page, since it is data that will be read again."""
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    write_csv(blocks, sys.stdout, "\n")


def print_json_rows(heading: Record, blocks: Iterable[Columns]) -> None:
    """One object, whose "rows" are printed as they come."""
    before = f'{strict_json(heading)[:-1]}, "rows": ['
    for columns in blocks:
        for cells in _stretches(columns):
            rows = [dict(zip(columns, row, strict=True)) for row in zip(*(c.tolist() for c in cells), strict=True)]
            print(before + strict_json(rows)[1:-1], end="")
            before = ", "
    print("]}")


def _stretches(columns: Columns) -> Iterator[list[np.ndarray]]:
    """Few enough rows at a time that their cells can be Python objects."""
    arrays = [*map(np.asarray, columns.values())]
    return ([each[first : first + STRETCH] for each in arrays] for first in range(0, len(arrays[0]), STRETCH))


def _inert(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(cell, str) and cell.startswith(FORMULA_SIGNS) and not SIGNED_NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def records(columns: Columns) -> list[Record]:
    """Return a table for JSON, as a list of rows."""
    return [dict(zip(map(str, columns), row, strict=True)) for row in zip(*columns.values(), strict=True)]


def record(result: "th.Fit | th.Fits | th.Posterior | th.Posteriors", own: Record) -> Record:
    """Return what --json prints. With groups, each value in `own` has an entry for each."""
    shared: Record = {"family": result.family.name, "dropped": result.dropped}
    if result.family.response != Response.NUMBER:
        shared["labels"] = result.labels
    if not isinstance(result, ByKey):
        return own | {"message": result.message} | shared
    groups = [
        {"key": key, **{name: _of_group(values, at) for name, values in own.items()}, "message": result.at(at).message}
        for at, key in enumerate(result.keys())
    ]
    return {"groups": groups} | shared


def _of_group(values: object, at: int) -> object:
    """Return one group's entry of an array, or of each array in a dict."""
    if isinstance(values, dict):
        return {name: each[at] for name, each in values.items()}
    return np.asarray(values)[at]
