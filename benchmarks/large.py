"""Prints the tables of docs/large-data.md. Usage: large.py [FOLDER], where 4 GB of files are made or found."""

import json
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from harness import Race, markdown, rounded, run, shown

import thetahat as th
from thetahat.data.blocks import Blocks

CHUNK = 1_000_000
FORMULA = "y ~ " + " + ".join(f"x{i}" for i in range(1, 11)) + " + g"
ON_FILES = {
    "Normal, 2·10⁸ rows of Parquet": ("weibull.parquet", "normal", {}),
    "Weibull, the same": ("weibull.parquet", "weibull", {}),
    "Least squares, 2 GB of CSV, 11 covariates": ("regression.csv", "normal", {"formula": FORMULA}),
}
ON_THE_CLUSTER = {
    "Normal": ("normal", {"y": "life"}),
    "Gamma": ("gamma", {"y": "life"}),
    "Weibull": ("weibull", {"y": "life"}),
    "Censored Weibull": ("weibull", {"y": "life", "event": "failed"}),
    "Least squares, 11 covariates": ("normal", {"formula": FORMULA}),
    "Logistic, 11 covariates": ("bernoulli", {"formula": FORMULA.replace("y ~", "failed ~")}),
    "Normal, 10,000 groups": ("normal", {"y": "life", "by": "unit"}),
    "Weibull, 10,000 groups": ("weibull", {"y": "life", "by": "unit"}),
}


def simulated(seed: int, rows: int = CHUNK) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(10, rows))
    columns = {"y": x.sum(axis=0) + rng.normal(size=rows)} | {f"x{i + 1}": each for i, each in enumerate(x)}
    return pd.DataFrame(columns | {"g": rng.choice(list("abcde"), rows)})


def lifetimes(seed: int) -> pd.DataFrame:
    table, rng = simulated(seed, CHUNK // 2), np.random.default_rng([seed, 1])
    failed = rng.random(len(table)) < 1 / (1 + np.exp(-table["x1"]))
    return table.assign(life=rng.weibull(1.7, len(table)), failed=failed, unit=rng.integers(10_000, size=len(table)))


def make(folder: Path) -> None:
    if not (folder / "weibull.parquet").exists():
        with pyarrow.parquet.ParquetWriter(folder / "weibull.parquet", pa.schema({"x": pa.float64()})) as writer:
            for seed in range(200):
                writer.write(pa.table({"x": 3 * np.random.default_rng(seed).weibull(1.7, CHUNK)}))
    if not (folder / "regression.csv").exists():
        with (folder / "regression.csv").open("wb") as file:
            for seed in range(10):
                options = pyarrow.csv.WriteOptions(include_header=not seed)
                pyarrow.csv.write_csv(pa.Table.from_pandas(simulated(seed)), file, options)


def counting(name: str) -> list:
    """Lists what each call of a method of `Blocks` returns."""
    results, method = [], getattr(Blocks, name)
    setattr(Blocks, name, lambda *arguments: results.append(method(*arguments)) or results[-1])
    return results


def one_fit(path: str, family: str, arguments: dict) -> None:
    """In a process of its own, so that the peak is this fit's."""
    passes, began = counting("_each"), time.perf_counter()
    repr(th.fit(path, family, **arguments))
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    print(json.dumps([len(passes), time.perf_counter() - began, int(status["VmHWM"].split()[0]) / 1024]))


def on_files(folder: Path) -> None:
    import duckdb

    print("\n## Files\n\n| Fit and printout | Passes | Time | Peak memory |\n|---|--:|--:|--:|")
    for work, (name, *call) in ON_FILES.items():
        for _ in range(2):  # the first fills the caches
            done = subprocess.check_output([sys.executable, __file__, "--one", json.dumps([str(folder / name), *call])])
        passes, seconds, megabytes = json.loads(done)
        print(markdown([work, str(passes), shown(seconds), f"{megabytes:.0f} MB"]), flush=True)
    path = folder / "weibull.parquet"
    query = duckdb.read_parquet(str(path)).aggregate("avg(x), var_pop(x)")
    race = Race("Normal, 2·10⁸ rows", "DuckDB `avg`, `var_pop`", 0.67, lambda: th.fit(path), query.fetchall, warm_ups=1)
    run("Beside DuckDB", iter([race]))


def on_the_cluster() -> None:
    import dask.dataframe as dd
    import psutil
    from distributed import Client, LocalCluster, wait

    def moved() -> int:
        """Among the client, the scheduler and the workers, with their heartbeats."""
        return psutil.net_io_counters(pernic=True)["lo"].bytes_sent

    print("\n## Cluster\n\n| Fit | Passes | Time | All traffic | Received by the client |\n|---|--:|--:|--:|--:|")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster):
        wait(data := dd.from_map(lifetimes, range(20)).persist())
        results, shuffles = counting("fold"), counting("shuffled")
        for work, (family, arguments) in ON_THE_CLUSTER.items():
            for _ in range(2):
                results.clear(), shuffles.clear()
                before, began = moved(), time.perf_counter()
                th.fit(data, family, **arguments)
                seconds = time.perf_counter() - began
            sizes = (f"{rounded(size / 1e6)} MB" for size in (moved() - before, len(pickle.dumps(results))))
            passes = f"{len(results)}{' and a shuffle' * len(shuffles)}"
            print(markdown([work, passes, shown(seconds), *sizes]), flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        one_fit(*json.loads(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            make(folder := Path([*sys.argv[1:], scratch][0]))
            on_files(folder)
        on_the_cluster()
