"""Decides when a loop is worth compiling: when the job is large, long or repeated. Small jobs never wait."""

import inspect
import os
import sys
from collections.abc import Callable
from contextvars import ContextVar

from thetahat.kernels import cache
from thetahat.kernels.cache import Compiled
from thetahat.kernels.lazy import cached_property
from thetahat.kernels.threads import ForkSafeLock

LARGE = 100_000  # rows
REPEATED = 6  # jobs
PATIENCE = 0.5  # seconds of interpreted work, by estimate, so that the choice is the same in every run

_compiling = ForkSafeLock()
_job = 0
inside_a_job = ContextVar("inside_a_job", default=False)


def next_job() -> None:
    """Mark the start of a public call, unless it is made from inside another."""
    global _job
    if not inside_a_job.get():
        _job += 1


class Compilable:
    """A function that is compiled once that pays, and keeps count of its use until then.

    `source` writes the module that defines it, `entry` is its name there, and `arguments` gives its types as
    `cache.compiled` takes them. If compiling is unusually slow, `cost` has its seconds, and the function first runs
    uncompiled for as long.
    """

    def __init__(self, source: Callable[[], str], entry: str, arguments: str, cost: float = 0.0) -> None:
        self._cost = cost
        self._write_source = source
        self._entry = entry
        self._arguments = arguments
        self._compiled: Compiled | None = None
        self._seconds = 0.0  # spent uncompiled so far, by estimate
        self._jobs = 0  # that have used it
        self._last_job = -1

    def choose(self, rows: int, seconds: float) -> Compiled | None:
        """Return the compiled function, or None if work on `rows` that would take `seconds` should run uncompiled."""
        if self._compiled is None and self._is_due(rows, seconds):
            with _compiling:
                if self._compiled is None and cache.is_numba_enabled():
                    self._compiled = cache.compiled(self._source, self._entry, self._arguments)
        return None if backend == "numpy" else self._compiled

    def _is_due(self, rows: int, seconds: float) -> bool:
        """Record this use, and return whether it is time to compile."""
        if backend != "auto":
            return backend == "numba"
        self._seconds += seconds
        if self._last_job != _job:
            self._jobs += 1
            self._last_job = _job
        is_worth_it = rows >= LARGE or self._jobs >= REPEATED or self._seconds >= PATIENCE
        if is_worth_it and self._seconds >= self._cost:
            return True
        return "numba" in sys.modules and self._is_on_disk  # then loading takes a few milliseconds

    @cached_property
    def _source(self) -> str:
        return self._write_source()

    @cached_property
    def _is_on_disk(self) -> bool:
        with _compiling:  # the folder's name comes from LLVM
            return cache.folder_for(self._source, self._entry).exists()


def loop(function: Compiled, arguments: str) -> Callable[[int, float], Compiled]:
    """Make a plain Python loop compilable. It must lie in a module of its own, all of which Numba can compile.

    The result takes a job's rows and its seconds in Python, and returns the loop: compiled, or as it is.
    """

    def source() -> str:
        return inspect.getsource(sys.modules[function.__module__]).replace("kernels.arrays", "kernels.native")

    program = Compilable(source, function.__name__, arguments)
    return lambda rows, seconds: program.choose(rows, seconds) or function


backend = os.environ.get("THETAHAT_BACKEND") or "auto"
if backend not in ("auto", "numpy", "numba"):
    raise ValueError(f"THETAHAT_BACKEND is {backend!r}; it must be auto, numpy or numba")
