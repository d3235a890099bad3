"""The temporary folder of an open file."""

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
from typing import IO, Any

import numpy as np


class Scratch:
    """Made on first use and deleted with this object. A pickled copy shares the folder if it can see it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.name = f"thetahat-{uuid.uuid4().hex}"
        self._folder: Path | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=threading.Lock())

    def make(self) -> Path:
        if self._folder is None:
            folder = Path(tempfile.gettempdir(), self.name).absolute()
            weakref.finalize(self, _remove, folder, os.getpid())  # first, for Ctrl-C may come between
            folder.mkdir(mode=0o700, exist_ok=True)
            self._folder = folder
        return self._folder

    def start_caching(self) -> None:
        with suppress(OSError):  # a cache only saves time
            self.make()

    def path(self, key: str) -> Path:
        if self._folder is None:
            raise FileNotFoundError(key)
        return self._folder / key

    @contextmanager
    def writing(self, key: str) -> Iterator[IO[bytes]]:
        """A file that readers see whole or not at all."""
        draft = self.path(uuid.uuid4().hex)
        try:
            with draft.open("wb") as stream:
                yield stream
            os.replace(draft, self.path(key))
        finally:
            draft.unlink(missing_ok=True)

    def cached(self, key: str, compute: Callable[[], list[np.ndarray]]) -> list[np.ndarray]:
        """Of flat arrays. `np.load` would run Python's parser, which before 3.11.8 can fail in two threads at once."""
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
