"""A file on disk, as it was when it was opened."""

import csv
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from thetahat.data.files.options import Options
from thetahat.data.files.scratch import Scratch
from thetahat.errors import DataError


@contextmanager
def reading(title: str, encoding: str = "utf-8") -> Iterator[None]:
    """Turn what can go wrong with a file into a DataError."""
    try:
        yield
    except UnicodeError as error:
        raise DataError(
            f"{title} is not {encoding} text. If it is a text file, name its encoding, "
            "such as --encoding cp1252 or --encoding utf-16."
        ) from error
    except (OSError, EOFError, zlib.error, csv.Error) as error:
        raise unreadable(title, getattr(error, "strerror", None) or error) from error


def unreadable(title: str, reason: object) -> DataError:
    return DataError(f"Cannot read {title}: {str(reason).strip().partition(chr(10))[0].rstrip('.')}.")


class NoRows(DataError):
    """A file or a sheet is empty, or has only a header."""


class Source:
    def __init__(self, title: str, path: Path, scratch: Scratch, options: Options, is_one_of_many: bool) -> None:
        self.options = options
        self.title, self.path, self.scratch = title, path.absolute(), scratch
        self.suffix = f" of {title}" if is_one_of_many else ""  # for "line 3"
        self._stamps = {self.path: _stamp(self.path)}

    @property
    def size(self) -> int:
        return self._stamps[self.path][0]

    def use_copy(self, path: Path) -> None:
        """Read from a copy from now on, and watch the original all the same."""
        self.path, self._stamps[path] = path, _stamp(path)

    def check(self) -> None:
        for path, stamp in self._stamps.items():
            with reading(self.title if len(self._stamps) == 1 else f"{self.title} or its temporary copy"):
                if _stamp(path) != stamp:
                    raise DataError(f"{self.title} has changed since it was opened. Open it again.")

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        self.check()
        with reading(self.title), self.path.open("rb") as stream:
            yield stream
        self.check()


def _stamp(path: Path) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns
