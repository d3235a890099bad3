"""Ctrl-C ends a command quietly, whatever a library makes of it."""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

INTERRUPTED = 130
AGAIN_AFTER = 0.05  # seconds


@contextmanager
def stoppable() -> Iterator[None]:
    """Libraries may turn the interrupt into an error of their own, and the compiler's callbacks swallow it."""
    presses, earlier_hook = [], sys.unraisablehook

    def interrupt(*_: object) -> None:
        presses.append(True)
        raise KeyboardInterrupt

    def swallowed(event: "sys.UnraisableHookArgs") -> None:
        if not presses:
            return earlier_hook(event)
        timer = threading.Timer(AGAIN_AFTER, _thread.interrupt_main)
        timer.daemon = True
        return timer.start()

    earlier = signal.getsignal(signal.SIGINT)
    if earlier is not signal.default_int_handler or threading.current_thread() is not threading.main_thread():
        yield  # as in a background job, which ignores Ctrl-C
        return
    signal.signal(signal.SIGINT, interrupt)
    sys.unraisablehook = swallowed
    try:
        yield
    except BaseException:
        if not presses:
            raise
        signal.signal(signal.SIGINT, earlier := signal.SIG_IGN)  # a second press must not cut the tidying short
        print("interrupted", file=sys.stderr)
        sys.exit(INTERRUPTED)
    finally:
        signal.signal(signal.SIGINT, earlier)
        sys.unraisablehook = earlier_hook
