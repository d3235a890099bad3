"""Open a data file as a Table."""

import csv
import gzip
import os
import shutil
import sys
import zlib
from pathlib import Path

from thetahat.data.database import Database
from thetahat.data.parquet_file import ParquetFile
from thetahat.data.table import Table
from thetahat.data.text_file import TextFile
from thetahat.errors import DataError

GZIP, PARQUET, WORKBOOKS = b"\x1f\x8b", b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def open_file(path: str | os.PathLike[str], *, encoding: str = "utf-8", decimal: str | None = None) -> Table:
    """Open delimited text (gzipped or not) or Parquet, told apart by content. "-" is standard input."""
    if decimal not in (None, ".", ","):
        raise DataError(f"--decimal must be '.' or ',', not {decimal!r}.")
    title = "standard input" if path == "-" else os.fspath(path)
    try:
        database = Database(title)
        file = _rereadable(path, spare=database.folder / "piped")
        with file.open("rb") as stream:
            signature = stream.read(4)
        if signature == PARQUET:
            return ParquetFile(database, file)
        if signature in WORKBOOKS:
            raise DataError(f"{title} is a workbook or a zip archive, which cannot be read. Save the data as CSV.")
        with (gzip.open if signature.startswith(GZIP) else open)(file, "rt", encoding=encoding) as text:
            return TextFile(database, text, decimal)
    except UnicodeError as error:
        raise DataError(
            f"{title} is not {encoding} text. If it is a text file, name its encoding, "
            "such as --encoding cp1252 or --encoding utf-16."
        ) from error
    except LookupError as error:
        raise DataError(f"Unknown --encoding {encoding!r}. Common ones are utf-8, cp1252 and utf-16.") from error
    except (OSError, EOFError, zlib.error, csv.Error) as error:
        raise DataError(f"Cannot read {title}: {getattr(error, 'strerror', None) or error}.") from error


def _rereadable(path: str | os.PathLike[str], spare: Path) -> Path:
    """The file itself, or a copy if it is a pipe."""
    if path != "-" and os.path.isfile(path):
        return Path(path).absolute()
    with spare.open("wb") as copy:
        if path == "-":
            shutil.copyfileobj(sys.stdin.buffer, copy)
        else:
            with open(path, "rb") as pipe:
                shutil.copyfileobj(pipe, copy)
    return spare
