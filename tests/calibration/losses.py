"""Intervals of Laplace regression, and cluster-robust ones."""

from functools import partial

import numpy as np

import thetahat as th
from calibration.cells import Cell, missed


def laplace(rows, slopes, rng, repeats):
    columns = {f"x{i}": rng.normal(size=rows * repeats) for i in range(slopes)}
    data = columns | {"y": rng.laplace(size=rows * repeats)}
    fits = th.fit(data, "laplace", formula="y ~ " + " + ".join(columns), by=np.repeat(np.arange(repeats), rows))
    truths = {"loc:Intercept": 0, "loc:x0": 0, "scale": 1}
    return {name: missed(fits.interval(name), truth) for name, truth in truths.items()}


def clustered(family, sizes, treated, rng, repeats):
    """A treatment without effect is given to the first few clusters, each of which has an effect of its own."""
    cluster = np.tile(np.repeat(np.arange(len(sizes)), sizes), repeats)
    sample = np.repeat(np.arange(repeats), sum(sizes))
    effect = rng.normal(0, 0.5, (repeats, len(sizes)))[sample, cluster]
    y = rng.normal(effect) if family == "normal" else rng.poisson(np.exp(1.5 + effect))
    data = {"y": y, "treated": 1.0 * (cluster < treated), "x": rng.normal(size=len(y)), "cluster": cluster}
    fits = th.fit(data, family, formula="y ~ treated + x", cluster="cluster", by=sample)
    return {name: missed(fits.interval(f"mean:{name}"), 0) for name in ("treated", "x")}


def cells():
    for rows, slopes in [(10, 1), (10, 3), (30, 1), (100, 4)]:
        subject = f"laplace regression on {slopes} covariates"
        yield Cell("Intervals", subject, rows, 2000, partial(laplace, rows, slopes), is_quick=rows == 30)
    for family in ("normal", "poisson"):
        for sizes, treated in [([6] * 8, 4), ([2, 20, 5, 9] * 5, 5)]:
            subject = f"{family} regression in {len(sizes)} clusters"
            yield Cell("Intervals", subject, sum(sizes), 2000, partial(clustered, family, sizes, treated))
