"""The temporary folder of an open file."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np

_alive: weakref.WeakValueDictionary[tuple[int, str], Scratch] = weakref.WeakValueDictionary()  # by process and name


class Scratch:
    """A temporary folder that is made on first use and deleted with this object.

    In the same process, a copy or an unpickled one is this very object, so that the folder lasts while any user does.
    In another process it shares the folder for as long as it can see it.
    """

    def __init__(self, name: str | None = None) -> None:
        self.lock = threading.Lock()
        self.name = name or f"thetahat-{uuid.uuid4().hex}"
        self.folder: Path | None = None  # until it is made
        _alive[os.getpid(), self.name] = self

    @classmethod
    def named(cls, name: str, folder: Path | None = None) -> Scratch:
        """Return this process's object of that name, or a new one. `folder` is one that was already made for it."""
        scratch = _alive.get((os.getpid(), name)) or cls(name)
        scratch.folder = scratch.folder or folder
        return scratch

    def __reduce__(self) -> tuple[Callable[[str, Path | None], Scratch], tuple[str, Path | None]]:
        return Scratch.named, (self.name, self.folder)

    def substitute(self) -> Scratch:
        """Return a scratch of this process's own, to stand in for one whose folder is gone. Its users all get one."""
        key = os.getpid(), f"for {self.name}"
        return _alive.setdefault(key, Scratch())

    def make(self) -> Path:
        """Return the folder, which is made if need be."""
        if self.folder is None:
            folder = Path(tempfile.gettempdir(), self.name).absolute()
            weakref.finalize(self, _remove, folder, os.getpid())  # first, for Ctrl-C may come between
            folder.mkdir(mode=0o700, exist_ok=True)
            self.folder = folder
        return self.folder

    def start_caching(self) -> None:
        """Make the folder if that can be done. Until then `cached` keeps nothing."""
        with suppress(OSError):  # a cache only saves time
            self.make()

    def path(self, key: str) -> Path:
        """Return where the file `key` belongs, or raise FileNotFoundError if there is no folder yet."""
        if self.folder is None:
            raise FileNotFoundError(key)
        return self.folder / key

    @contextmanager
    def writing(self, key: str) -> Iterator[IO[bytes]]:
        """Open the file `key` for writing, so that readers see it whole or not at all."""
        draft = self.path(uuid.uuid4().hex)
        try:
            with draft.open("wb") as stream:
                yield stream
            os.replace(draft, self.path(key))
        finally:
            draft.unlink(missing_ok=True)

    def cached(self, key: str, compute: Callable[[], list[np.ndarray]]) -> list[np.ndarray]:
        """Return the flat arrays that `compute` gives, from the folder if they were kept there before.

        The format is our own: `np.load` runs Python's parser, which before 3.11.8 can fail in two threads at once.
        """
        with suppress(OSError), self.path(key).open("rb") as stream:
            return [np.fromfile(stream, kind, count) for kind, count in json.loads(stream.readline())]
        arrays = compute()
        with suppress(OSError), self.writing(key) as draft:
            draft.write(json.dumps([(array.dtype.str, len(array)) for array in arrays]).encode() + b"\n")
            for array in arrays:
                array.tofile(draft)
        return arrays


def _remove(folder: Path, maker: int) -> None:
    """Delete the folder, unless this is a forked child, whose parent still needs it."""
    if os.getpid() == maker:
        shutil.rmtree(folder, ignore_errors=True)
