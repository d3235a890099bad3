"""Times our public call beside a peer's, in one process, warm, by the wall clock."""

import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

WARM_UPS = 8  # a repeated job is compiled by then
SECONDS = 1.0


@dataclass
class Race:
    work: str
    peer: str
    goal: float
    ours: Callable[[], Any]
    theirs: Callable[[], Any]
    peer_loglik: Callable[[Any], float] | None = None  # from the peer's result
    peer_scale: float = 1.0  # where the peer is timed on a share of the work
    ours_scale: float = 1.0
    ours_loglik: Callable[[Any], float] = lambda fit: fit.loglik


def timed(call: Callable[[], Any], warm_ups: int) -> tuple[float, Any]:
    """The median of as many calls as fit in a second. A call that takes longer than five is timed once."""
    times, began = [], time.perf_counter()
    for _ in range(warm_ups):
        result = call()
    if warm_ups == 1 and time.perf_counter() - began > 5:
        return time.perf_counter() - began, result
    while sum(times) < SECONDS:
        began = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - began)
    return statistics.median(times), result


def shown(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def run(races: Iterator[Race], pattern: str) -> None:
    for race in races:
        if pattern.lower() not in race.work.lower():
            continue
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ours, fit = timed(race.ours, WARM_UPS)
            theirs, result = timed(race.theirs, 1)
            gap = race.ours_loglik(fit) - race.peer_loglik(result) if race.peer_loglik else 0.0
        ours *= race.ours_scale
        ratio = theirs * race.peer_scale / ours
        verdict = "WORSE FIT" if gap < -1e-5 else "met" if ratio >= race.goal else "MISSED"
        times = f"{shown(theirs * race.peer_scale)} | {shown(ours)}"
        print(f"| {race.work} | {race.peer} | {times} | {ratio:.3g}× | {race.goal:g}× | {verdict} |", flush=True)
