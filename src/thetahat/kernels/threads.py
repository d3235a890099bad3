"""Shares independent pieces of work among the cores."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np

_cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
count = max(1, int(os.environ.get("THETAHAT_THREADS", _cores)))

WORTH_A_THREAD = 1e-4  # seconds
LONGEST_PIECE = 0.05  # seconds; Ctrl-C is noticed between pieces


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="thetahat")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def share(work: Callable[[slice], Any], items: int, seconds: float, most: int | None = None) -> None:
    """Calls `work` on slices of at most `most` that cover range(items). `seconds` estimates the whole."""
    if items <= 1 or (seconds < 2 * WORTH_A_THREAD and not most):
        work(slice(0, items))
        return
    pieces = max(min(int(seconds / WORTH_A_THREAD), 4 * count), int(seconds / LONGEST_PIECE), 1)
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
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def one_blas_thread(when: bool = True) -> AbstractContextManager:
    """BLAS's own threads spin after each call, on the cores that ours need."""
    return _controller().limit(limits=1, user_api="blas") if when else nullcontext()
