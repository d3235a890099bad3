"""From a path to a table: which files are meant, and what kind each is."""

import codecs
import glob
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from thetahat.data.files.blocked import FileTable
from thetahat.data.files.options import Codes, MissingValues, Options
from thetahat.data.files.partitions import Constant, folder_columns
from thetahat.data.files.several import SeveralFiles
from thetahat.data.files.source import STANDARD_INPUT, NoRows, Source, gunzipped, in_utf8, reading, title_of
from thetahat.data.files.text import TextFile
from thetahat.data.progress import tracked
from thetahat.errors import DataError

# The bytes that each kind of file begins with.
GZIP = b"\x1f\x8b"
PARQUET = b"PAR1"
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def open_file(
    path: str | os.PathLike[str],
    *,
    encoding: str = "utf-8",
    decimal: str | None = None,
    sheet: str | int | None = None,
    na: Codes | Mapping[str, Codes] | None = None,
    skip: int = 0,
) -> FileTable:
    r"""Open delimited text, Parquet or a workbook, gzipped or not, to pass as the data of any call.

    A path can be passed as data directly. This function is for files that need an option. The kind of file is told
    from its content, and the separator, the header and the decimal mark are found by themselves. Columns are read when
    they are needed, in blocks if the file is large, so the file must not change while it is in use.

    Args:
        path: A file, a pattern such as "data/*.csv", a folder of Parquet files, or "-" for standard input.
        encoding: The encoding of a text file, such as "cp1252" or "utf-16".
        decimal: The decimal mark, "." or ",". It is needed only where the numbers could be read both ways.
        sheet: The name of a workbook's sheet, or its number from 1. It is needed if several sheets have data.
        na: Codes for a missing value, such as [-9999, "?"], or a dict of each column's codes.
        skip: The number of lines, or of a sheet's rows, to pass over at the top.

    Returns:
        The open file. Its `names` are the columns, and `len` gives its rows. It can be pickled, and then reads the
        same file from the same path. Rows from standard input last only as long as the table that read them.

    Raises:
        DataError: If the file cannot be read, or could be read in more than one way.

    Example:
        >>> import pathlib, tempfile
        >>> import thetahat as th
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "gauge.csv")
        ...     _ = path.write_text("day;flow\n1;2,5\n2;-9999\n3;3,5\n4;3,0\n")
        ...     gauge = th.open_file(path, na=[-9999])
        ...     fit = th.fit(gauge, "normal", y="flow", missing="drop")
        >>> gauge.names
        ['day', 'flow']
        >>> round(float(fit.params["mean"]), 6)
        3.0
    """
    options = Options(encoding, decimal, sheet, MissingValues(na), skip)
    title = os.fspath(path)
    paths = None if title == STANDARD_INPUT else _matches(title)
    table = _open_one(title, options, {}, is_one_of_many=False) if paths is None else _open_many(title, paths, options)
    for name in options.missing.by_column:
        table.find(name)  # refuses a column that `na` names and the file lacks
    return table


def _open_many(title: str, paths: list[str], options: Options) -> FileTable:
    """Open the files of a pattern or a folder as one table, leaving out those without rows."""
    files = []
    with_columns = zip(paths, folder_columns(title, paths), strict=True)
    for path, constants in tracked(with_columns, len(paths), f"Opening {title}"):
        with suppress(NoRows):
            files.append(_open_one(path, options, constants, is_one_of_many=True))
    if not files:
        raise DataError(f"The files of {title} have no rows of data.")
    return SeveralFiles(title, files)


def reads(path: str, file: Path) -> bool:
    """Return whether an existing file is among those that `path` stands for."""
    if path == STANDARD_INPUT:
        return os.path.samestat(file.stat(), os.fstat(0))
    return any(os.path.exists(each) and file.samefile(each) for each in _matches(path) or [path])


def _matches(path: str) -> list[str] | None:
    """Return the files of a folder or a pattern, in the order of their names, or None for the name of one file."""
    if os.path.isdir(path):
        # Writers put their own records in _SUCCESS, _metadata, _temporary/ and the like.
        names = glob.glob("**", root_dir=path, recursive=True)
        inside = [os.path.join(path, name) for name in names if f"{os.sep}_" not in os.sep + name]
        parts = [each for each in inside if os.path.isfile(each) and _is_parquet(each)]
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
    """Return a key for sorting that puts part.2 before part.10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), path), path


def _is_parquet(path: str) -> bool:
    with reading(path), open(path, "rb") as stream:
        return path.endswith(".parquet") or stream.read(4) == PARQUET


def _open_one(path: str, options: Options, constants: dict[str, Constant], is_one_of_many: bool) -> FileTable:
    """Open one file as the kind that its first bytes show. `constants` are the columns that its folders name."""
    encoding = options.encoding
    title = title_of(path)
    with reading(title, encoding):
        source = Source(path, options, is_one_of_many)
        if _signature(source).startswith(GZIP):
            source.convert(gunzipped)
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
            source.convert(partial(in_utf8, encoding))
        return TextFile(source)


def _signature(source: Source) -> bytes:
    with source.open() as stream:
        return stream.read(4)
