"""Intervals and tests of Laplace regression, and cluster-robust intervals."""

from functools import partial

import numpy as np

import thetahat as th
from calibration.cells import Cell, missed, rejected


def unrelated(rows, slopes, rng, repeats):
    """Return many samples of Laplace noise, with covariates that have no effect."""
    columns = {f"x{i}": rng.normal(size=rows * repeats) for i in range(slopes)}
    return columns | {"y": rng.laplace(size=rows * repeats), "sample": np.repeat(np.arange(repeats), rows)}


def laplace_fits(data, slopes, **formulas):
    of_location = "y ~ " + " + ".join(f"x{i}" for i in range(slopes))
    return th.fit(data, "laplace", formula={"loc": of_location, **formulas}, by="sample", cov="model")


def laplace_with_scale(rows, slopes, rng, repeats):
    fits = laplace_fits(unrelated(rows, slopes, rng, repeats), slopes, scale="~ x0")
    return {name: missed(fits.interval(name), 0) for name in ("loc:x0", "scale:Intercept", "scale:x0")}


def laplace_tests(rows, fewer, slopes, rng, repeats):
    """The samples are too large for the test to simulate its own law, which would be exact."""
    data = unrelated(rows, slopes, rng, repeats)
    fits = laplace_fits(data, slopes)
    return {
        "terms": rejected(laplace_fits(data, fewer).likelihood_ratio(fits).pvalue),
        "scale": rejected(fits.likelihood_ratio(laplace_fits(data, slopes, scale="~ x0")).pvalue),
    }


def laplace(rows, slopes, rng, repeats):
    fits = laplace_fits(unrelated(rows, slopes, rng, repeats), slopes)
    truths = {"loc:Intercept": 0, "loc:x0": 0, "scale": 1}
    return {name: missed(fits.interval(name), truth) for name, truth in truths.items()}


def laplace_robust(rows, rng, repeats):
    """The noise is Gaussian, and its spread changes with the covariate."""
    data = unrelated(rows, 1, rng, repeats)
    data["y"] = rng.normal(0, np.exp(data["x0"] / 2))
    fits = th.fit(data, "laplace", formula="y ~ x0", by="sample")
    return {name: missed(fits.interval(name), 0) for name in ("loc:Intercept", "loc:x0")}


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
    for rows, slopes in [(20, 1), (50, 2), (100, 6), (300, 3)]:
        subject = f"laplace regression on {slopes} covariates, with a formula for the scale"
        yield Cell("Intervals", subject, rows, 2000, partial(laplace_with_scale, rows, slopes))
    for rows in (30, 300):
        subject = "laplace regression by default, on Gaussian noise"
        yield Cell("Intervals", subject, rows, 1000, partial(laplace_robust, rows))
    for rows, fewer, slopes in [(200, 20, 25), (500, 1, 14)]:
        subject = f"laplace regression on {fewer} or {slopes} covariates"
        yield Cell("Likelihood-ratio tests", subject, rows, 1000, partial(laplace_tests, rows, fewer, slopes))
    for family in ("normal", "poisson"):
        for sizes, treated in [([6] * 8, 4), ([2, 20, 5, 9] * 5, 5)]:
            subject = f"{family} regression in {len(sizes)} clusters"
            yield Cell("Intervals", subject, sum(sizes), 2000, partial(clustered, family, sizes, treated))
