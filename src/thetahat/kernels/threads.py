"""Shares independent pieces of work among the cores."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

_cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_requested = os.environ.get("THETAHAT_THREADS", "").strip()
if _requested and not _requested.isdecimal():
    raise ValueError(f"THETAHAT_THREADS is {_requested!r}; it must be a whole number")
count = max(1, int(_requested or _cores))

WORTH_A_THREAD = 1e-4  # seconds
LONGEST_PIECE = 0.05  # seconds; Ctrl-C is noticed between pieces


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="thetahat")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


class ForkSafeLock:
    """A lock that a fork waits for. A child would inherit it held by a thread that it lacks, and so would hang."""

    def __init__(self) -> None:
        self._lock = lock = threading.RLock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


def share(work: Callable[[slice], object], items: int, seconds: float, most: int | None = None) -> None:
    """Call `work` on slices of at most `most` items that cover range(items), on several threads if that pays.

    `seconds` estimates the whole. The calling thread works too, so that a nested call cannot wait for a full pool.
    """
    if items <= 1 or (seconds < 2 * WORTH_A_THREAD and not most):
        work(slice(0, items))
        return
    for_balance = min(int(seconds / WORTH_A_THREAD), 4 * count)
    for_interruption = int(seconds / LONGEST_PIECE)
    pieces = max(for_balance, for_interruption, 1)
    size = min(-(-items // pieces), most or items)
    remaining = iter(range(0, items, size))

    def drain() -> None:
        try:
            with np.errstate(all="ignore"):
                for first in remaining:
                    work(slice(first, min(first + size, items)))
        finally:
            for _ in remaining:  # after a failure or Ctrl-C, leave the others nothing to start
                pass

    helpers = [_pool().submit(drain) for _ in range(min(count, pieces) - 1)]
    try:
        drain()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()


@cache
def _controller() -> "ThreadpoolController":
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


_limiting_blas = threading.Lock()


@contextmanager
def _limited_blas() -> Iterator[None]:
    """Limit BLAS to one thread, unless another caller is doing so.

    The limit is the whole process's. A second caller would take the first one's limit for the original setting, and
    restore that for good.
    """
    if not _limiting_blas.acquire(blocking=False):
        yield
        return
    try:
        with _controller().limit(limits=1, user_api="blas"):
            yield
    finally:
        _limiting_blas.release()


def one_blas_thread(when: bool = True) -> AbstractContextManager[None]:
    """Return a context in which BLAS has one thread. Its own spin after each call, on the cores that ours need."""
    return _limited_blas() if when else nullcontext()
