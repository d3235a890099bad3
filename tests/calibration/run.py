"""Run the cells, print each rate, and summarise. Fails if a rate is outside its band by more than chance allows."""

import argparse
import multiprocessing
import sys
import time
import warnings
import zlib
from typing import NamedTuple

import numpy as np

from calibration import (
    classification,
    clusters,
    intervals,
    losses,
    mixtures,
    paper,
    peaks,
    predictions,
    pvalues,
    random_effects,
    responses,
    smooths,
    structures,
)
from calibration.exceptions import EXCEPTIONS

LOW, HIGH = 0.035, 0.065
ERRORS = 2.5  # of Monte Carlo, by which a rate may lie outside the band
QUICK_SHARE = 0.3  # of the repeats
CELLS = [
    *intervals.cells(),
    *losses.cells(),
    *mixtures.cells(),
    *pvalues.cells(),
    *paper.cells(),
    *peaks.cells(),
    *predictions.cells(),
    *random_effects.cells(),
    *responses.cells(),
    *clusters.cells(),
    *smooths.cells(),
    *structures.cells(),
    *classification.cells(),
]


class Rate(NamedTuple):
    kind: str
    name: str
    value: float
    error: float
    unanswered: int
    is_discrete: bool

    @property
    def excess(self):
        """How far it lies outside the band."""
        return max(self.value - HIGH, 0 if self.is_discrete else LOW - self.value, 0)

    @property
    def verdict(self):
        if self.unanswered:
            return "unanswered"
        return "outside" if self.excess > ERRORS * self.error else "near" if self.excess else "inside"


def run(job):
    number, share = job
    cell, start = CELLS[number], time.process_time()
    warnings.simplefilter("ignore")
    found = cell.simulate(np.random.default_rng(zlib.crc32(cell.name.encode())), max(int(share * cell.repeats), 20))
    rates = []
    for quantity, misses in found.items():
        given = misses[~np.isnan(misses)]
        is_count = len(np.unique(given)) < 5  # then the error is that at the nominal rate, even if none was seen
        error = (np.sqrt(0.05 * 0.95) if is_count else given.std()) / np.sqrt(len(given))
        name = f"{cell.name}, {quantity}"
        rates.append(Rate(cell.kind, name, given.mean(), error, len(misses) - len(given), cell.is_discrete))
    return rates, time.process_time() - start


def summarise(rates):
    print("\n| Probability | Rates | Median | Middle 90% | In the band | Within noise of it | Outside |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for kind in dict.fromkeys(rate.kind for rate in rates):
        own = [rate for rate in rates if rate.kind == kind]
        low, middle, high = np.quantile([rate.value for rate in own], [0.05, 0.5, 0.95])
        inside, near = (sum(rate.verdict == verdict for rate in own) for verdict in ("inside", "near"))
        counts = f"{inside} | {near} | {len(own) - inside - near}"
        print(f"| {kind} | {len(own)} | {middle:.1%} | {low:.1%} to {high:.1%} | {counts} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run the cells whose names have one of these texts")
    parser.add_argument("--quick", action="store_true", help="a few cells, with fewer repeats")
    parser.add_argument("--share", type=float, help="multiplies the repeats")
    parser.add_argument("--processes", type=int)
    options = parser.parse_args()
    share, rates = options.share or (QUICK_SHARE if options.quick else 1), []
    wanted = [any(text in cell.name for text in options.only or [""]) for cell in CELLS]
    jobs = [(at, share) for at, cell in enumerate(CELLS) if wanted[at] and (cell.is_quick or not options.quick)]
    with multiprocessing.get_context("spawn").Pool(options.processes) as pool:
        for found, seconds in pool.imap(run, jobs):
            for rate in found:
                print(
                    f"{rate.value:6.1%} ± {rate.error:.1%}  {rate.verdict:10} {rate.name} ({seconds:.0f} s)", flush=True
                )
            rates += found
    summarise(rates)
    failed = [rate for rate in rates if rate.verdict in ("outside", "unanswered") and rate.name not in EXCEPTIONS]
    for rate in failed:
        print(f"FAILED {rate.name}: {rate.value:.1%}, with {rate.unanswered} unanswered")
    print(f"{len(rates) - len(failed)} passed, {len(failed)} failed")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
