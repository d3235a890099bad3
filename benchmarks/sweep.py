"""Times every family and every public method on awkward inputs, and prints the worst gaps first.

    sweep.py [SECTION[:TEXT] ...] [ROWS ...]

The sections fall into `basics` and `models`. TEXT picks cases by name, and ROWS, such as 1e4, picks sizes. Each case
goes to standard error as it finishes.
"""

import signal
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from harness import markdown, shown
from sweeps import commands, estimators, families, labels, learnt, mixtures, tables, tails, vectors
from sweeps.cases import Case

BASICS = [families.fits, families.misfits, families.censored, families.distributions, families.results]
BASICS += [tables.groups, tables.regressions, tables.comparisons, commands.commands]
MODELS = [vectors.structures, vectors.gaps, vectors.responses, labels.labels, labels.medians]
MODELS += [mixtures.mixtures, mixtures.clusters, learnt.effects, learnt.smooths, learnt.shrinkage]
MODELS += [tails.zeros, tails.thresholds, tails.grids, tails.reports, estimators.estimators, commands.model_commands]
SIZES = dict.fromkeys(BASICS, (10**2, 10**4, 10**6)) | dict.fromkeys(MODELS, (150, 50_000))
SIZES[estimators.separated] = (0,)  # its data sets have their own
SECTIONS = {section.__name__: [section] for section in SIZES}
SECTIONS |= {"basics": BASICS, "models": [section for section in SIZES if section not in BASICS]}
CAP, GRACE = 3.0, 6.0  # seconds; the second is for a call that has just imported or compiled something
FAR_AHEAD = 5  # a peer is stopped once it has taken this many times as long
LONG = 1.0  # seconds
NOTICEABLE = 1e-3  # seconds behind a peer
FITS, PROMPT = 10, 0.5  # what follows a fit may take as long as this many fits, or this many seconds
THE_FIT = "our fit"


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
        """The seconds behind a peer."""
        if self.peer == THE_FIT or not self.theirs or self.theirs.is_capped:
            return 0.0
        return self.ours.seconds - self.theirs.seconds

    @property
    def overrun(self) -> float:
        """The time of what follows a fit, over the time that it may take."""
        return self.ours.seconds / max(PROMPT, FITS * self.theirs.seconds) if self.peer == THE_FIT else 0.0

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


def after_fit(case: Case, rows: int) -> Result:
    """Of the first call that is in time or loads nothing, or else of the third."""
    for _ in range(3):
        modules, began = len(sys.modules), time.perf_counter()
        fit = case.after()
        fitting = Timing(time.perf_counter() - began)
        result = Result(case.work, rows, once(partial(case.ours, fit), CAP), THE_FIT, fitting)
        if result.ours.seconds <= PROMPT or len(sys.modules) == modules:
            break
    return result


def measured(case: Case, rows: int) -> Result:
    if case.after:
        return after_fit(case, rows)
    ours = fastest(case.ours, CAP)
    if case.theirs is None:
        return Result(case.work, rows, ours)
    cap = min(CAP, max(0.02, FAR_AHEAD * ours.seconds / case.peer_scale))
    seconds, is_capped = fastest(case.theirs, cap)
    return Result(case.work, rows, ours, case.peer, Timing(seconds * case.peer_scale, is_capped))


def report(results: list[Result]) -> None:
    behind = sorted((each for each in results if each.lag > NOTICEABLE), key=lambda each: -each.lag)
    slow = sorted((each for each in results if each.ours.seconds > LONG), key=lambda each: -each.ours.seconds)
    late = sorted((each for each in results if each.overrun > 1), key=lambda each: -each.overrun)
    for title, chosen in (
        ("Behind a peer by over a millisecond", behind),
        ("Longer than ten fits and than half a second", late),
        ("Otherwise longer than a second", [each for each in slow if each not in late]),
    ):
        print(f"\n### {title}: {len(chosen)} of {len(results)}\n")
        print(markdown(["Work", "Rows", "Peer", "Peer's time", "Ours", "Ratio"]), "|---|--:|---|--:|--:|--:|", sep="\n")
        for each in chosen:
            print(markdown(each.cells()))


def main(arguments: list[str]) -> int:
    sizes = [int(float(each)) for each in arguments if each[0].isdigit()]
    warnings.simplefilter("ignore")
    results, failures = [], 0
    for argument in [each for each in arguments if not each[0].isdigit()] or ["basics", "models"]:
        name, _, pattern = argument.partition(":")
        for section, rows in [(each, size) for each in SECTIONS[name] for size in sizes or SIZES[each]]:
            for case in (case for case in section(rows) if pattern.lower() in case.work.lower()):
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
