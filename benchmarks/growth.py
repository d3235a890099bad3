"""How a fit's time and memory grow with the data."""

import subprocess
import sys
import tempfile
import tracemalloc
from functools import partial

import numpy as np
import polars as pl
from harness import WARM_UPS, Limit, timed

import thetahat as th

# VmHWM starts afresh in a new program, which getrusage's peak does not.
PEAK_OF_A_FILE = """
import re, sys, thetahat
thetahat.fit(sys.argv[1], "weibull", y="x")
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def plain(family, n):
    x = th.weibull(1.7, 40).sample(n, seed=0)
    return partial(th.fit, x, family), x.nbytes


def grouped(family, n):
    by = np.random.default_rng(1).permutation(n) // 50
    return partial(th.fit, th.weibull(1.7, 40).sample(n, seed=0), family, by=by), None


def regression(family, n):
    rng = np.random.default_rng(2)
    table = {f"x{i}": rng.normal(size=n) for i in range(20)}
    table["y"] = 1.0 * rng.poisson(np.exp(0.3 * table["x0"]))
    return partial(th.fit, table, family, formula="y ~ ."), 21 * 8 * n


def added_share(build, family, n):
    """NumPy reports its arrays to tracemalloc, and the compiled loops allocate nothing that grows with the rows."""
    fit, size = build(family, n)
    fit()
    tracemalloc.start()
    fit()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / size


def peak_from_a_file(blocks):
    with tempfile.TemporaryDirectory() as folder:
        block = pl.LazyFrame({"x": th.weibull(1.7, 40).sample(10**6, seed=0)})
        pl.concat([block] * blocks).sink_parquet(f"{folder}/large.parquet", compression="uncompressed")
        command = [sys.executable, "-c", PEAK_OF_A_FILE, f"{folder}/large.parquet"]
        return int(subprocess.run(command, check=True, capture_output=True).stdout) / 2**20


def tenfold(build, family, n):
    few, many = (timed(build(family, size)[0], warm_ups)[0] for size, warm_ups in ((n, WARM_UPS), (10 * n, 1)))
    return many / few


def limits():
    for family in ("normal", "gamma", "weibull", "student_t", "gev"):
        yield Limit(
            f"Memory added by {family}, 10⁷ rows", 0.1, "× the data", partial(added_share, plain, family, 10**7)
        )
    for family in ("normal", "poisson"):
        work = f"Memory added by {family} regression, 10⁶ × 20"
        yield Limit(work, 0.5, "× the data", partial(added_share, regression, family, 10**6))
    yield Limit("Peak memory of weibull from a file of 2·10⁸ rows", 1, " GB", partial(peak_from_a_file, 200))
    for work, build, family, n in (
        ("normal, 10⁶ to 10⁷ rows", plain, "normal", 10**6),
        ("weibull, 10⁶ to 10⁷ rows", plain, "weibull", 10**6),
        ("normal, 10⁴ to 10⁵ groups", grouped, "normal", 500_000),
        ("weibull, 10⁴ to 10⁵ groups", grouped, "weibull", 500_000),
        ("poisson regression, 10⁵ to 10⁶ rows", regression, "poisson", 10**5),
    ):
        yield Limit(f"Time of {work}", 12, "×", partial(tenfold, build, family, n))
