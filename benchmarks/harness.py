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
    warm_ups: int = WARM_UPS
    peer_times_itself: bool = False  # as one in another process does; `theirs` then gives the seconds and the result

    HEADER = "| Work | Peer | Peer's time | Ours | Ratio | Goal | |\n|---|---|--:|--:|--:|--:|---|"

    def cells(self) -> list[str]:
        ours, fit = timed(self.ours, self.warm_ups)
        theirs, result = self.theirs() if self.peer_times_itself else timed(self.theirs, 1)
        gap = self.ours_loglik(fit) - self.peer_loglik(result) if self.peer_loglik else 0.0
        ours, theirs = ours * self.ours_scale, theirs * self.peer_scale
        verdict = "**worse fit**" if gap < -1e-5 else "met" if theirs / ours >= self.goal else "**missed**"
        return [
            self.work,
            self.peer,
            shown(theirs),
            shown(ours),
            f"{rounded(theirs / ours)}×",
            f"{self.goal:g}×",
            verdict,
        ]


@dataclass
class Limit:
    """A measure that must stay under its goal."""

    work: str
    goal: float
    unit: str
    measure: Callable[[], float]

    HEADER = "| Measure | Ours | At most | |\n|---|--:|--:|---|"

    def cells(self) -> list[str]:
        found = self.measure()
        verdict = "met" if found <= self.goal else "**missed**"
        return [self.work, f"{rounded(found)}{self.unit}", f"{self.goal:g}{self.unit}", verdict]


def timed(call: Callable[[], Any], warm_ups: int) -> tuple[float, Any]:
    """The median of as many calls as fit in a second, and of at least three unless a call takes over two seconds."""
    times = []
    for _ in range(warm_ups):
        result = call()
    while sum(times) < SECONDS or (len(times) < 3 and times[0] < 2):
        began = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - began)
    return statistics.median(times), result


def shown(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def markdown(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def rounded(ratio: float) -> str:
    return f"{float(f'{ratio:.3g}'):,g}"


def run(title: str, rows: Iterator[Race | Limit]) -> None:
    for at, row in enumerate(rows):
        if not at:
            print(f"\n## {title}\n\n{row.HEADER}")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            print(markdown(row.cells()), flush=True)
