"""A file on disk, as it was when it was opened."""

import csv
import gzip
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from thetahat.data.files.options import Options
from thetahat.data.files.scratch import Scratch
from thetahat.data.progress import tracked
from thetahat.errors import DataError, RowsNeeded
from thetahat.kernels.threads import ForkSafeLock

STANDARD_INPUT = "-"
CHUNK = 2**20  # bytes

Conversion = Callable[[Path], Iterator[bytes]]  # reads a file, and yields the content of a copy that is easier to read

_restoring = ForkSafeLock()  # several threads may read blocks of one source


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
    """Return the error for a file that cannot be read, with the first line of the reason."""
    return DataError(f"Cannot read {title}: {str(reason).strip().partition(chr(10))[0].rstrip('.')}.")


class NoRows(DataError):
    """A file or a sheet is empty, or has only a header."""


class Stamp(NamedTuple):
    """What shows that a file has changed."""

    size: int
    modified: int


class Source:
    """The bytes of one file, which can be read again and again, and are refused once the file has changed.

    A pipe, a gzipped file and text in another encoding are read through a temporary copy. A pickle holds paths, not
    bytes. Where the copy is gone, an unpickled source makes its own from the file, which a pipe does not allow.

    Attributes:
        title: What messages call the file.
        suffix: What follows "line 3" in a message: the file's name, if it is one of many.
        path: Where the bytes are read from: the file or its latest copy.
        size: How many bytes there are at `path`.
    """

    def __init__(self, path: str, options: Options, is_one_of_many: bool) -> None:
        self.options = options
        self.title = title_of(path)
        self.suffix = f" of {self.title}" if is_one_of_many else ""
        self.scratch = Scratch()
        self._is_pipe = path == STANDARD_INPUT or not os.path.isfile(path)
        self._is_unpickled = False
        self._conversions: list[Conversion] = []
        self._original = self._copy_of_pipe(path) if self._is_pipe else Path(path).absolute()
        self.path = self._original
        self._stamps = {self.path: _stamp(self.path)}
        self.size = self._stamps[self.path].size

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _is_unpickled=True)

    def convert(self, conversion: Conversion) -> None:
        """Read from a converted copy from now on, and watch the original all the same."""
        self.path = self._copied(conversion(self.path), f"copy {len(self._conversions)}")
        self._stamps[self.path] = _stamp(self.path)
        self.size = self._stamps[self.path].size
        self._conversions.append(conversion)

    def check(self) -> None:
        """Raise a DataError if the file is not as it was when it was opened."""
        if self._is_unpickled and (self._is_pipe or self._conversions):
            with _restoring:
                if not self.path.exists():
                    self._copy_again()
        for path, stamp in self._stamps.items():
            self._require_unchanged(path, stamp)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the bytes, with a check before and after they are read."""
        self.check()
        with reading(self.title), self.path.open("rb") as stream:
            yield stream
        self.check()

    def _require_unchanged(self, path: Path, stamp: Stamp) -> None:
        with reading(self.title if len(self._stamps) == 1 else f"{self.title} or its temporary copy"):
            if _stamp(path) != stamp:
                raise DataError(f"{self.title} has changed since it was opened. Open it again.")

    def _copy_of_pipe(self, path: str) -> Path:
        with nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else open(path, "rb") as pipe:
            return self._copied(iter(partial(pipe.read, CHUNK), b""), "piped")

    def _copied(self, chunks: Iterable[bytes], key: str) -> Path:
        """Write the chunks to the temporary folder as the file `key`, unless that is there, and return its path."""
        with self.scratch.lock:
            path = self.scratch.make() / key
            if not path.exists():
                with self.scratch.writing(key) as copy:
                    copy.writelines(tracked(chunks, None, f"Reading {self.title}"))
        return path

    def _copy_again(self) -> None:
        """Repeat the conversions, in a folder of this process that all its unpickled twins share."""
        if self._is_pipe:
            raise RowsNeeded(
                f"The rows of {self.title} are gone: their temporary copy belonged to the process that read them. "
                "Save them to a file, and open that."
            )
        original_stamp = self._stamps[self._original]
        self._require_unchanged(self._original, original_stamp)
        self.scratch = self.scratch.substitute()
        path = self._original
        with reading(self.title, self.options.encoding):
            for step, conversion in enumerate(self._conversions):
                path = self._copied(conversion(path), f"copy {step}")
            self._stamps = {self._original: original_stamp, path: _stamp(path)}
        self.path = path


def title_of(path: str) -> str:
    """Return what messages call the file at this path."""
    return "standard input" if path == STANDARD_INPUT else path


def gunzipped(path: Path) -> Iterator[bytes]:
    """Yield the unpacked content of a gzipped file."""
    with gzip.open(path) as packed:
        yield from iter(partial(packed.read, CHUNK), b"")


def in_utf8(encoding: str, path: Path) -> Iterator[bytes]:
    """Yield, in UTF-8, the content of a text file that is in another encoding."""
    with path.open(encoding=encoding) as text:
        yield from map(str.encode, iter(partial(text.read, CHUNK), ""))


def _stamp(path: Path) -> Stamp:
    status = os.stat(path)
    return Stamp(status.st_size, status.st_mtime_ns)
