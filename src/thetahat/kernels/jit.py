"""Decides when a loop is worth compiling: when the job is large, long or repeated. Small jobs never wait."""

import inspect
import os
import sys
from collections.abc import Callable
from contextvars import ContextVar

from thetahat.kernels import cache
from thetahat.kernels.lazy import cached_property
from thetahat.kernels.threads import ForkSafeLock

LARGE = 100_000  # rows
REPEATED = 6  # jobs
PATIENCE = 0.5  # seconds of interpreted work, by estimate, so that the choice is the same in every run

_compiling = ForkSafeLock()
_job = 0
inside_a_job = ContextVar("inside_a_job", default=False)


def next_job() -> None:
    """Marks the start of a public call, unless it is made from inside another."""
    global _job
    _job += not inside_a_job.get()


class Compilable:
    def __init__(self, source: Callable[[], str], entry: str, arguments: str) -> None:
        self._write_source, self._entry, self._arguments = source, entry, arguments
        self._compiled: Callable | None = None
        self._seconds, self._jobs, self._last_job = 0.0, 0, -1

    def choose(self, rows: int, seconds: float) -> Callable | None:
        """The compiled function, or None if work on `rows` that would take `seconds` should run uncompiled."""
        if self._compiled is None and self._is_due(rows, seconds):
            with _compiling:
                if self._compiled is None and cache.is_numba_enabled():
                    self._compiled = cache.compiled(self._source, self._entry, self._arguments)
        return None if backend == "numpy" else self._compiled

    def _is_due(self, rows: int, seconds: float) -> bool:
        if backend != "auto":
            return backend == "numba"
        self._seconds += seconds
        self._jobs += self._last_job != _job
        self._last_job = _job
        if rows >= LARGE or self._jobs >= REPEATED or self._seconds >= PATIENCE:
            return True
        return "numba" in sys.modules and self._is_on_disk  # then loading takes a few milliseconds

    @cached_property
    def _source(self) -> str:
        return self._write_source()

    @cached_property
    def _is_on_disk(self) -> bool:
        with _compiling:  # the folder's name comes from LLVM
            return cache.folder_for(self._source, self._entry).exists()


def loop(function: Callable, arguments: str) -> Callable[[int, float], Callable]:
    """A plain Python loop, in a module of its own that Numba can compile. Call the result as `Compilable.choose`."""

    def source() -> str:
        return inspect.getsource(sys.modules[function.__module__]).replace("kernels.arrays", "kernels.native")

    program = Compilable(source, function.__name__, arguments)
    return lambda rows, seconds: program.choose(rows, seconds) or function


backend = os.environ.get("THETAHAT_BACKEND") or "auto"
if backend not in ("auto", "numpy", "numba"):
    raise ValueError(f"THETAHAT_BACKEND is {backend!r}; it must be auto, numpy or numba")
