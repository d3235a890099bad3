"""Times every family and every public method on awkward inputs, and prints the worst gaps first.

    sweep.py [SECTION[:TEXT] ...] [ROWS ...]

TEXT picks cases by name, and ROWS, such as 1e4, picks sizes. Each case goes to standard error as it finishes.
"""

import signal
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from harness import markdown, shown
from sweep_cases import SECTIONS, Case

SIZES = (10**2, 10**4, 10**6)
CAP, GRACE = 3.0, 6.0  # seconds; the second is for a call that has just imported or compiled something
FAR_AHEAD = 5  # a peer is stopped once it has taken this many times as long
LONG = 1.0  # seconds
NOTICEABLE = 1e-3  # seconds behind a peer


class Stopped(BaseException):
    pass


class Timing(NamedTuple):
    seconds: float
    is_capped: bool = False

    def __str__(self) -> str:
        return "over " * self.is_capped + shown(self.seconds)


class Result(NamedTuple):
    work: str
    rows: int
    ours: Timing
    peer: str = ""
    theirs: Timing | None = None

    @property
    def lag(self) -> float:
        return self.ours.seconds - self.theirs.seconds if self.theirs and not self.theirs.is_capped else 0.0

    def cells(self) -> list[str]:
        ratio = (
            f"{'over ' * self.theirs.is_capped}{self.theirs.seconds / self.ours.seconds:.2g}×" if self.theirs else ""
        )
        return [self.work, f"{self.rows:,}", self.peer, str(self.theirs or ""), str(self.ours), ratio]


def once(call: Callable[[], Any], cap: float) -> Timing:
    """Compiled kernels are modules too, so the count of modules tells whether time has gone into loading."""
    began, modules = time.perf_counter(), len(sys.modules)

    def stop(*_: Any) -> None:
        nonlocal modules
        if len(sys.modules) == modules:
            raise Stopped
        modules = len(sys.modules)
        signal.setitimer(signal.ITIMER_REAL, GRACE, 0.5)

    signal.signal(signal.SIGALRM, stop)
    try:
        signal.setitimer(signal.ITIMER_REAL, cap, 0.5)  # again, in case a library swallows it
        call()
    except Stopped:
        return Timing(time.perf_counter() - began, True)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    return Timing(time.perf_counter() - began)


def fastest(call: Callable[[], Any], cap: float) -> Timing:
    """Of three calls, or of the first long one that loads nothing."""
    timings = []
    for _ in range(3):
        modules = len(sys.modules)
        timings.append(once(call, cap))
        if len(sys.modules) == modules and (timings[-1].is_capped or timings[-1].seconds > 0.1):
            break
    return min(timings, key=lambda timing: (timing.is_capped, timing.seconds))


def measured(case: Case, rows: int) -> Result:
    ours = fastest(case.ours, CAP)
    if case.theirs is None:
        return Result(case.work, rows, ours)
    cap = min(CAP, max(0.02, FAR_AHEAD * ours.seconds / case.peer_scale))
    seconds, is_capped = fastest(case.theirs, cap)
    return Result(case.work, rows, ours, case.peer, Timing(seconds * case.peer_scale, is_capped))


def report(results: list[Result]) -> None:
    behind = sorted((each for each in results if each.lag > NOTICEABLE), key=lambda each: -each.lag)
    slow = sorted((each for each in results if each.ours.seconds > LONG), key=lambda each: -each.ours.seconds)
    for title, chosen in (("Behind a peer by over a millisecond", behind), ("Longer than a second", slow)):
        print(f"\n### {title}: {len(chosen)} of {len(results)}\n")
        print(markdown(["Work", "Rows", "Peer", "Peer's time", "Ours", "Ratio"]), "|---|--:|---|--:|--:|--:|", sep="\n")
        for each in chosen:
            print(markdown(each.cells()))


def main(arguments: list[str]) -> int:
    sizes = [int(float(each)) for each in arguments if each[0].isdigit()] or SIZES
    warnings.simplefilter("ignore")
    results, failures = [], 0
    for argument in [each for each in arguments if not each[0].isdigit()] or SECTIONS:
        section, _, pattern = argument.partition(":")
        for rows in sizes:
            for case in (case for case in SECTIONS[section](rows) if pattern.lower() in case.work.lower()):
                try:
                    results.append(measured(case, rows))
                    print(markdown(results[-1].cells()), file=sys.stderr, flush=True)
                except Exception as error:
                    failures += 1
                    print(f"FAILED: {case.work}, {rows:,} rows: {error!r}", flush=True)
    report(results)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
