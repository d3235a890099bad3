"""Every family of one number: its fits, its distribution and what follows a fit."""

# ruff: noqa: B023

import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import thetahat as th
from sweeps.cases import Case, methods

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from examples import UNIVARIATE, known, typical

PEER_VALUES = 20_000  # SciPy's ufuncs cannot be stopped, so they are timed on this many


def in_scipy(truth):
    try:
        return truth.to_scipy()
    except NotImplementedError:
        return None


def scipy_fit(truth, data):
    frozen, family = in_scipy(truth), truth.family
    if frozen is None or truth.discrete:
        return ()
    held = {"floc": 0} if family.support.low == 0 else {}
    held |= {"fscale": 1} if family.support.high == 1 or family.support.circular else {}
    return "SciPy", lambda: frozen.dist.fit(data, **held)


def each_family(n):
    for name in UNIVARIATE:
        truth = typical(name)
        yield name, truth, truth.sample(n, 1), known(truth)


def fits(n):
    for name, truth, x, more in each_family(n):
        yield Case(f"fit {name}", partial(th.fit, x, name, **more), *scipy_fit(truth, x))
    rng = np.random.default_rng(2)
    shares, labels = rng.dirichlet([2, 3, 4, 1], n), rng.choice(["north", "south", "east"], n)
    x = (rng.normal(size=(n, 8)) + rng.normal(size=(n, 1))) / np.sqrt(rng.chisquare(5, (n, 1)))
    gappy = np.where(rng.random(x.shape) < 0.1, np.nan, x)
    yield Case("fit dirichlet", lambda: th.fit(shares, "dirichlet"))
    yield Case("fit categorical", lambda: th.fit(labels, "categorical"), "pandas", pd.Series(labels).value_counts)
    yield Case("fit multivariate_normal", lambda: th.fit(x, "multivariate_normal"), "NumPy", lambda: np.cov(x.T))
    yield Case("fit multivariate_normal with gaps", lambda: th.fit(gappy, "multivariate_normal", missing="use"))
    yield Case("fit multivariate_t", lambda: th.fit(x, "multivariate_t"))


def misfits(n):
    """Each family on data from another, where many end at a limit."""
    rng = np.random.default_rng(3)
    for shape, x in (("skewed", rng.gamma(2.5, 3, n)), ("left-skewed", 100 - rng.gamma(4, 2, n))):
        for name in UNIVARIATE:
            if not ((truth := typical(name)).discrete or name in ("beta", "von_mises")):
                yield Case(f"fit {name} to {shape} data", partial(th.fit, x, name), *scipy_fit(truth, x))


def censored(n):
    for name, truth, life, more in each_family(n):
        if name not in ("von_mises", "bernoulli"):
            stop = truth.quantile(np.random.default_rng(4).uniform(0.02, 0.38, min(n, 1000)))
            stop = np.resize(stop, n)
            x, event = np.minimum(life, stop), life <= stop
            peer = scipy_fit(truth, stats.CensoredData.right_censored(x, ~event))
            yield Case(f"fit {name}, 80% censored", partial(th.fit, x, name, event=event, **more), *peer)


def distributions(n):
    share, p = min(n, PEER_VALUES), np.random.default_rng(5).random(n)
    for name, truth, x, _ in each_family(n):
        frozen = in_scipy(truth)
        calls = [("logpdf", "logpmf" if truth.discrete else "logpdf", x), ("cdf", "cdf", x), ("quantile", "ppf", p)]
        for ours, theirs, values in calls:
            peer = ("SciPy", partial(getattr(frozen, theirs), values[:share]), n / share) if frozen else ()
            yield Case(f"{name}.{ours}", partial(getattr(truth, ours), values), *peer)
        peer = ("SciPy", partial(frozen.rvs, share, np.random.default_rng(0)), n / share) if frozen else ()
        yield Case(f"{name}.sample", partial(truth.sample, n), *peer)
        if n <= 100:
            yield Case(f"{name}.variance", truth.variance, *(("SciPy", frozen.var) if frozen else ()))
            yield Case(f"entropy of {name}", partial(th.entropy, truth), *(("SciPy", frozen.entropy) if frozen else ()))


def results(n):
    for name, _, x, more in each_family(n):
        untestable = {"goodness_of_fit": None} if name == "bernoulli" else {}  # which matches any frequencies
        yield from methods(name, partial(th.fit, x, name, **more), **untestable)
        yield Case(f"posterior {name}", lambda: repr(th.posterior(x, name, **more)))
        yield Case(f"debias {name}", lambda: th.fit(x, name, debias=True, **more))
