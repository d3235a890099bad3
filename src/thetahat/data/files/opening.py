"""From a path to a table: which files are meant, and what kind each is."""

import codecs
import glob
import gzip
import os
import re
import sys
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from thetahat.data.files.blocked import FileTable
from thetahat.data.files.options import Codes, MissingValues, Options
from thetahat.data.files.partitions import Constant, folder_columns
from thetahat.data.files.scratch import Scratch
from thetahat.data.files.several import SeveralFiles
from thetahat.data.files.source import NoRows, Source, reading
from thetahat.data.files.text import TextFile
from thetahat.data.progress import tracked
from thetahat.errors import DataError

GZIP, PARQUET, WORKBOOKS = b"\x1f\x8b", b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
CHUNK = 2**20


def open_file(
    path: str | os.PathLike[str],
    *,
    encoding: str = "utf-8",
    decimal: str | None = None,
    sheet: str | int | None = None,
    na: Codes | Mapping[str, Codes] | None = None,
    skip: int = 0,
) -> FileTable:
    """Open delimited text, Parquet or a workbook, gzipped or not, as data for any verb.

    `path` may be a pattern such as "data/*.csv", a folder of Parquet files, or "-" for standard input.
    `decimal` is "." or ",". `sheet` is a sheet's name, or its number from 1.
    `na` lists codes for a missing value, such as [-9999, "?"], or is a dict of each column's codes.
    `skip` is the number of lines, or of a sheet's rows, to pass over at the top.
    """
    options, title = Options(encoding, decimal, sheet, MissingValues(na), skip), os.fspath(path)
    paths = None if title == "-" else _matches(title)
    table = _open_one(title, options, {}, is_one_of_many=False) if paths is None else _open_many(title, paths, options)
    for name in options.missing.by_column:
        table.find(name)
    return table


def _open_many(title: str, paths: list[str], options: Options) -> FileTable:
    files = []
    with_columns = zip(paths, folder_columns(title, paths), strict=True)
    for path, constants in tracked(with_columns, len(paths), f"Opening {title}"):
        with suppress(NoRows):
            files.append(_open_one(path, options, constants, is_one_of_many=True))
    if not files:
        raise DataError(f"The files of {title} have no rows of data.")
    return SeveralFiles(title, files)


def reads(path: str, file: Path) -> bool:
    """Whether an existing file is among those that `path` stands for."""
    if path == "-":
        return os.path.samestat(file.stat(), os.fstat(0))
    return any(os.path.exists(each) and file.samefile(each) for each in _matches(path) or [path])


def _matches(path: str) -> list[str] | None:
    """The files of a folder or a pattern, in the order of their names. None for the name of one file."""
    if os.path.isdir(path):
        # Writers put their own records in _SUCCESS, _metadata, _temporary/ and the like.
        inside = (name for name in glob.glob("**", root_dir=path, recursive=True) if f"{os.sep}_" not in os.sep + name)
        parts = [each for name in inside if os.path.isfile(each := os.path.join(path, name)) and _is_parquet(each)]
        if not parts:
            example = os.path.join(path, "*.csv")
            raise DataError(
                f"Cannot read {path}: it is a folder without Parquet files. Try a pattern like {example!r}."
            )
        return sorted(parts, key=_natural)
    if os.path.lexists(path) or not set(path) & set("*?["):
        return None
    # Excel keeps a lock file, ~$name.xlsx, beside a workbook that is open.
    found = [each for each in glob.glob(path, recursive=True) if os.path.isfile(each) and Path(each).name[:2] != "~$"]
    if not found:
        raise DataError(f"No file matches {path}.")
    return sorted(set(found), key=_natural)


def _natural(path: str) -> tuple[str, str]:
    """Puts part.2 before part.10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), path), path


def _is_parquet(path: str) -> bool:
    with reading(path), open(path, "rb") as stream:
        return path.endswith(".parquet") or stream.read(4) == PARQUET


def _open_one(path: str, options: Options, constants: dict[str, Constant], is_one_of_many: bool) -> FileTable:
    encoding = options.encoding
    title, scratch = "standard input" if path == "-" else path, Scratch()
    with reading(title, encoding):
        source = Source(title, _rereadable(path, title, scratch), scratch, options, is_one_of_many)
        if _signature(source).startswith(GZIP):
            with gzip.open(source.path) as packed:
                source.use_copy(_copy(iter(partial(packed.read, CHUNK), b""), title, scratch))
        signature = _signature(source)
        if signature in WORKBOOKS:
            from thetahat.data.files.workbook import Sheet

            return Sheet(source)
        if options.sheet is not None:
            raise DataError(f"--sheet is for workbooks, and {title} is not one.")
        if signature == PARQUET:
            from thetahat.data.files.parquet import ParquetFile

            if options.skip:
                raise DataError(f"--skip is for text and workbooks, and {title} is Parquet.")
            return ParquetFile(source, constants)
        if codecs.lookup(encoding).name not in ("utf-8", "utf-8-sig"):
            with source.path.open(encoding=encoding) as text:
                source.use_copy(_copy(map(str.encode, iter(partial(text.read, CHUNK), "")), title, scratch))
        return TextFile(source)


def _signature(source: Source) -> bytes:
    with source.open() as stream:
        return stream.read(4)


def _rereadable(path: str, title: str, scratch: Scratch) -> Path:
    """The file itself, or a copy if it is a pipe."""
    if path == "-":
        return _copy(iter(partial(sys.stdin.buffer.read, CHUNK), b""), title, scratch)
    if os.path.isfile(path):
        return Path(path)
    with open(path, "rb") as pipe:
        return _copy(iter(partial(pipe.read, CHUNK), b""), title, scratch)


def _copy(chunks: Iterable[bytes], title: str, scratch: Scratch) -> Path:
    path = scratch.make() / uuid.uuid4().hex
    with path.open("wb") as copy:
        copy.writelines(tracked(chunks, None, f"Reading {title}"))
    return path
